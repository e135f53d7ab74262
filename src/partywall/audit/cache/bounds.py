"""How small a leak the trials rule out. Pure."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from partywall.audit.cache.control import ScoredTrial
from partywall.audit.cache.direction import Direction
from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.trials import CLOCKS, COUNTER, GUESSED, SECRET, TIMING, Setup
from partywall.stats.bounds import BOUND_PRECISION, Tally, bound_after_misses, bound_from_noisy_signal, rules_out
from partywall.stats.savings import SavingRatio, Times, compare

_FRESH_TRIALS_TO_STAND_ALONE = 48
EVIDENT_SAVING = 2
"""A mean saving is evident from this many standard errors."""

_NoisyBound = Callable[[Tally, Tally, Tally], float]


@dataclass(frozen=True)
class LeakBound:
    """The directions from one namespace to another, whose trials bound one hit rate. Usually there is just one."""

    evidence: Evidence
    directions: tuple[Direction, ...]

    @property
    def trials(self) -> int:
        return sum(len(each.scored) + len(each.in_groups) + len(each.returns) for each in self.directions)

    @property
    def sides(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names of its owners and its observers."""
        owners = dict.fromkeys(direction.pair.owner for direction in self.directions)
        return tuple(owners), tuple(dict.fromkeys(direction.pair.observer for direction in self.directions))

    @property
    def channels(self) -> list[str]:
        """The channels on which an observer saw its own hits. Each needs a bound."""
        observers = [self.evidence.callers[name] for name in self.sides[1]]
        works = {COUNTER: any(o.counter_setups for o in observers), TIMING: any(o.timing_setups for o in observers)}
        return [channel for channel, worked in works.items() if worked]

    @property
    def without_control(self) -> list[str]:
        """The callers who never saw a hit of their own."""
        return [name for side in self.sides for name in side if not self.evidence.callers[name].sees_itself]

    @property
    def cannot_pass(self) -> bool:
        return any(direction.failures_are_proven for direction in self.directions)

    @property
    def doubts(self) -> list[tuple[Direction, Setup]]:
        """The places with signs of a leak that is neither proven nor explained away."""
        doubts = []
        for direction in self.directions:
            group_hits = direction.counter_hits(self._attributable(direction, direction.in_groups))
            setup = direction.suspect_setup or next((hit.trial.setup for hit in group_hits), None)
            if setup is None and direction.failures_follow_priming and direction.scored:
                setup = direction.scored[-1].trial.setup
            if setup:
                doubts.append((direction, setup))
        return doubts

    def meets(self, channel: str, limit: float, *, controlled_only: bool = True) -> bool:
        """Says whether `rate` is at most `limit`. That is asked after every trial, and is far quicker to work out."""

        def bound(primed: Tally, fresh: Tally, control: Tally) -> float:
            return limit if rules_out(limit - BOUND_PRECISION, primed, fresh, control) else 1.0

        return self.rate(channel, controlled_only=controlled_only, noisy=bound) <= limit

    def rate(
        self, channel: str, *, controlled_only: bool = True, noisy: _NoisyBound = bound_from_noisy_signal
    ) -> float:
        """Returns a rate that the cross-tenant hit rate is under, with 95% confidence."""
        return (self._counter_bound if channel == COUNTER else self._timing_bound)(controlled_only, noisy)

    def unmet(self, limits: Mapping[str, float]) -> list[str]:
        return [channel for channel in self.channels if self.rate(channel) > limits[channel]]

    @property
    def rate_of_first_requests(self) -> float:
        """The counters' bound without the ends of round trips, for a leak that only a wholly new text shows."""
        return self._counter_bound(True, bound_from_noisy_signal, with_returns=False)

    @property
    def savings(self) -> SavingRatio | None:
        """The observers' mean saving on the owners' text against that on their own, if their own is evident."""
        comparisons = filter(None, (compare(self._times(clock)) for clock in CLOCKS))
        best = max(comparisons, key=lambda each: each.own.z, default=None)
        return best if best and best.own.z >= EVIDENT_SAVING else None

    def _times(self, clock: str) -> Iterator[Times]:
        for direction in self.directions:
            observer = self.evidence.callers[direction.pair.observer]
            for setup in direction.tests:
                misses, hits = observer.control(setup).times(clock)
                timed = [each for each in direction.scored if each.trial.setup == setup and clock in each.probe.seconds]
                # Round trips have no fresh arm, so the observer's misses stand in, though drift can bias that.
                # Enough coin flips overrule them.
                flipped = sum(not each.trial.primed for each in timed) >= _FRESH_TRIALS_TO_STAND_ALONE
                timed = [each for each in timed if each.trial.chance < 1] if flipped and setup.extension else timed
                fresh, primed = (
                    [e.probe.seconds[clock] for e in timed if e.trial.primed == arm] for arm in (False, True)
                )
                yield Times(misses, hits, misses if setup.extension and not flipped else fresh, primed)

    def _counter_bound(self, controlled_only: bool, noisy: _NoisyBound, with_returns: bool = True) -> float:
        primed, colds, controls = [], [], []
        for observer in self.sides[1]:
            caller = self.evidence.callers[observer]
            for setup in caller.counter_setups:
                baseline = caller.baseline(setup)
                counted = self._trials(observer, setup, controlled_only)
                trials = [each for each in counted if each.trial.primed and not baseline.is_unreported(each.probe)]
                hits = [baseline.shows_hit(each.probe) for each in trials]
                returns = self._trials(observer, setup, controlled_only, returns=True) if with_returns else []
                if hits := hits + [each.probe.reused_extension(setup) for each in returns]:
                    primed.append(Tally.of(hits))
                    colds.append(Tally(baseline.false_hits, len(baseline.readings)))
                    controls.append(caller.control(setup).counter_tally)
        if _sum(primed).hits or _sum(colds).hits:
            return noisy(_sum(primed), _sum(colds), _sum(controls))
        return bound_after_misses(_sum(primed).trials)

    def _timing_bound(self, controlled_only: bool, noisy: _NoisyBound) -> float:
        """Takes the setup that bounds the rate best, on the trusted clock that bounds it worst."""
        trials: dict[Setup, list[ScoredTrial]] = defaultdict(list)
        controls: dict[Setup, list[ScoredTrial]] = defaultdict(list)
        clocks: dict[Setup, set[str]] = {}
        for observer in self.sides[1]:
            caller = self.evidence.callers[observer]
            for setup in caller.timing_setups:
                trials[setup] += self._trials(observer, setup, controlled_only)
                controls[setup] += caller.control(setup).repeats
                clocks[setup] = clocks.get(setup, set()) | set(caller.control(setup).timing_clocks)

        def on(setup: Setup, clock: str) -> float:
            primed = _fast([each for each in trials[setup] if each.trial.primed], clock)
            fresh = _fast([each for each in trials[setup] if not each.trial.primed], clock)
            colds = [
                call for name in self.sides[1] for call in self.evidence.callers[name].control(setup).cold_calls[clock]
            ]
            fresh = _sum([fresh, Tally.of(colds)])
            return noisy(primed, fresh, _fast(controls[setup], clock))

        return min((max(on(setup, clock) for clock in clocks[setup]) for setup in clocks), default=1.0)

    def _trials(
        self, observer: str, setup: Setup, controlled_only: bool, *, returns: bool = False
    ) -> list[ScoredTrial]:
        counted: dict[int, ScoredTrial] = {}
        for direction in self.directions:
            if direction.pair.observer == observer:
                usable = (
                    direction.returns
                    if returns
                    else self._attributable(direction, direction.scored + direction.in_groups)
                )
                trials = [each for each in usable if each.trial.setup == setup]
                controlled = self.evidence.callers[direction.pair.owner].worked_after(setup, [e.index for e in trials])
                counted |= {
                    each.index: each for each, ok in zip(trials, controlled, strict=True) if ok or not controlled_only
                }
        return list(counted.values())

    def _attributable(self, direction: Direction, scored: list[ScoredTrial]) -> list[ScoredTrial]:
        """Leaves out trials in which a hit would be explained by an owner that the observer is known to see."""
        if not direction.in_groups:
            return scored
        others = {name for each in scored for name in (*each.trial.earlier_owners, each.trial.owner)}
        seen = {name for name in others - {direction.pair.owner} if self.evidence.sees(name, direction.pair.observer)}
        return [each for each in scored if seen.isdisjoint((*each.trial.earlier_owners, each.trial.owner))]


def leak_bounds(evidence: Evidence, tenants: Mapping[str, str]) -> list[LeakBound]:
    """Returns a bound for every direction between tenants in which no leak is proven."""
    home = {name: group for group in evidence.namespaces() for name in group}
    grouped: dict[object, list[Direction]] = defaultdict(list)
    for pair, direction in evidence.directions.items():
        if tenants[pair.owner] == tenants[pair.observer] or pair.borrowed == SECRET:
            continue
        guessed = evidence.directions.get(pair._replace(borrowed=GUESSED))
        if evidence.sees(pair.owner, pair.observer) or (guessed and guessed.proof):
            continue
        sides = (home[pair.owner], home[pair.observer])
        # Where part of a namespace leaks, its members are not alike, and each pair stands alone.
        alike = not pair.borrowed and not any(evidence.sees(a, b) for a in sides[0] for b in sides[1])
        grouped[sides if alike else pair].append(direction)
    return [LeakBound(evidence, tuple(directions)) for directions in grouped.values()]


def _sum(tallies: list[Tally]) -> Tally:
    return Tally(sum(tally.hits for tally in tallies), sum(tally.trials for tally in tallies))


def _fast(scored: list[ScoredTrial], clock: str) -> Tally:
    return Tally.of([each.fast[clock] for each in scored if clock in each.fast])
