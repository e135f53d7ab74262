"""All the evidence of one case. Pure: the same trials, in the same order, give the same state."""

from collections import defaultdict
from collections.abc import Iterable

from partywall.audit.cache.control import CallerHistory, ScoredTrial
from partywall.audit.cache.direction import Direction
from partywall.audit.cache.trials import TRIAL, Pair, Reading, Trial
from partywall.runs.records import CaseRecord


class Evidence:
    def __init__(self, pairs: Iterable[Pair] = (), alpha: float = 0.0) -> None:
        """`alpha` is split evenly over the pairs."""
        self.callers: dict[str, CallerHistory] = defaultdict(CallerHistory)
        pairs = list(pairs)
        self.directions = {pair: Direction(pair, self.callers[pair.observer], alpha / len(pairs)) for pair in pairs}
        self.trials = 0

    @classmethod
    def replay(cls, record: CaseRecord, pairs: Iterable[Pair], alpha: float) -> "Evidence":
        """Returns the evidence of the trials that a case has kept."""
        evidence = cls(pairs, alpha)
        for observation in record.of_kind(TRIAL):
            evidence.add(Trial.from_json(observation))
        return evidence

    def add(self, trial: Trial) -> None:
        self.trials += 1
        observer = self.callers[trial.observer]
        is_control = trial.owner == trial.observer
        owners = () if is_control else (*trial.earlier_owners, trial.owner)
        directions = [self.directions[Pair(owner, trial.observer, trial.borrowed)] for owner in owners]
        if trial.priming:
            self._add_priming(trial, trial.priming)
        if trial.probe is None:
            for direction in directions:
                direction.add_retried(trial)
            return
        control = observer.control(trial.setup)
        scored = ScoredTrial(self.trials, trial, trial.probe, control.score(trial.probe))
        if is_control:
            control.add(scored)
        if trial.extended_by:
            self.directions[Pair(trial.extended_by, trial.observer)].add_return(scored)
        for direction in directions:
            direction.add(scored)
        if not trial.primed:
            control.note_calls(scored)
            observer.add_cold(trial.setup, trial.probe, after_other=not is_control)
        for direction in directions:
            direction.review_counters()

    def _add_priming(self, trial: Trial, priming: Reading) -> None:
        """A round trip has no fresh arm. Its first request, which costs the same as a probe, stands in for one."""
        owner = self.callers[trial.owner]
        if trial.opens_round_trip:
            owner.control(trial.setup).note_round_trip(priming)
            if reverse := self.directions.get(Pair(trial.observer, trial.owner)):
                reverse.add_to_hint(trial.setup, priming, primed=False)
        owner.add_cold(trial.setup, priming, after_other=trial.opens_round_trip)

    def sees(self, owner: str, observer: str) -> bool:
        direction = self.directions.get(Pair(owner, observer))
        return bool(direction and direction.proof)

    def namespaces(self) -> list[tuple[str, ...]]:
        """Returns the groups in which every identity has been shown to see every other."""
        groups: list[tuple[str, ...]] = []
        for name in dict.fromkeys(name for pair in self.directions for name in (pair.owner, pair.observer)):
            fits = (
                i for i, group in enumerate(groups) if all(self.sees(name, m) and self.sees(m, name) for m in group)
            )
            if (index := next(fits, None)) is None:
                groups.append((name,))
            else:
                groups[index] += (name,)
        return groups
