"""Tell a stored reply from a model that repeats itself."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Literal

from partywall.audit.checks.response_cache.trials import (
    SAMPLING,
    TRIAL,
    ReplayProbe,
    ReplayTrial,
    ReplyDigest,
    RequestMode,
)
from partywall.runs.records import CaseRecord

Sign = Literal["canary", "id", "usage", "header", "text"]

TRIALS_FOR_PROOF: dict[Sign, int] = {"canary": 1, "id": 3, "usage": 3, "header": 3, "text": 5}
SAMPLING_TRIALS = 3
_SMALLEST_GAIN_SECONDS = 0.005
_TOLERATED_SHARE_OF_REUSED_IDS = 0.2
_FLAGS: dict[Sign, Callable[[ReplyDigest], bool]] = {
    "usage": lambda reply: not reply.generated,
    "header": lambda reply: reply.hit_header is not None,
}


def least_gain(cold: float) -> float:
    """A smaller gain than this, in seconds, could be the prefill of a few tokens."""
    return max(_SMALLEST_GAIN_SECONDS, cold / 4)


def is_quick(seconds: float, usual: float, cold: float = 0.0) -> bool:
    """Return whether a reply came too soon to have been generated."""
    return seconds < usual / 2 and usual - seconds >= least_gain(cold)


class ReplayEvidence:
    """The trials of one case, and the signs of a stored reply in them."""

    def __init__(self, record: CaseRecord) -> None:
        self.trials = [ReplayTrial.model_validate(observation) for observation in record.of_kind(TRIAL)]
        self.by_probe: dict[ReplayProbe, list[ReplayTrial]] = defaultdict(list)
        self._sampling = list(record.of_kind(SAMPLING))
        self._fresh: dict[tuple[str, RequestMode], list[ReplyDigest]] = defaultdict(list)
        self._received: dict[str, list[ReplyDigest]] = defaultdict(list)
        for trial in self.trials:
            self.by_probe[trial.probe].append(trial)
            self._received[trial.probe.owner] += filter(None, (trial.first, trial.repeat))
            self._received[trial.probe.observer].append(trial.observed)
            self._fresh[trial.probe.owner, trial.probe.mode].append(trial.first)
        # In how many trials each id came up.
        self._ids = Counter(each for t in self.trials for each in {r.id for r in (t.first, t.repeat, t.observed) if r})
        reused = sum(count > 1 for count in self._ids.values())
        self._ids_are_distinct = reused <= len(self._ids) * _TOLERATED_SHARE_OF_REUSED_IDS
        self._texts = Counter(trial.first.text for trial in self.trials)

    def of(self, trial: ReplayTrial) -> list[Sign]:
        """Return the signs that the observer got the owner's reply. Each needs equal text, which alone is none."""
        # Each replica of a pool may have stored another of the owner's replies.
        sources = [each for each in (trial.first, trial.repeat) if each and each.text == trial.observed.text]
        if not sources:
            return []
        signs = [sign for sign, flagged in _FLAGS.items() if self._flag_shows_replay(trial, flagged)]
        if any(self._same_id(source, trial.observed) for source in sources):
            signs.append("id")
        if trial.probe.wording == "reworded" and trial.observed.holds_canary:
            signs.append("canary")
        if self.same_random_text(trial) and (trial.probe.wording != "identical" or self.samples(trial.probe.mode)):
            signs.append("text")
        return signs

    def tally(self, probe: ReplayProbe) -> Counter[Sign]:
        return Counter(sign for trial in self.by_probe[probe] for sign in self.of(trial))

    def proof(self, probe: ReplayProbe) -> list[Sign]:
        trials = len(self.by_probe[probe])
        # A model that cannot sample may answer some paraphrases alike, but hardly all.
        return [
            sign
            for sign, count in self.tally(probe).items()
            if count >= TRIALS_FOR_PROOF[sign] and (sign != "text" or probe.wording == "identical" or count == trials)
        ]

    def same_random_text(self, trial: ReplayTrial) -> bool:
        """Both got one text, which no other question drew, although the model was asked to sample."""
        first = trial.first
        unique = first.novel and self._texts[first.text] == 1
        return unique and trial.observed.text == first.text and trial.probe.mode.temperature > 0

    def samples(self, mode: RequestMode) -> bool:
        """Return whether the model has been shown to answer one prompt differently each time."""
        varied = [each["varied"] for each in self._sampling if RequestMode(*each["mode"]) == mode]
        return len(varied) >= SAMPLING_TRIALS and all(varied)

    def own_hit(self, trial: ReplayTrial) -> bool:
        """Return whether the owner's repeat came from a cache, which is the control."""
        first, repeat = trial.first, trial.repeat
        if repeat is None or repeat.text != first.text:
            return False
        flagged = any(flag(repeat) and not flag(first) for flag in _FLAGS.values())
        sampled = trial.probe.mode.temperature > 0 and first.novel and self.samples(trial.probe.mode)
        return flagged or sampled or self._same_id(first, repeat)

    @property
    def shows_a_cache(self) -> bool:
        return any(map(self.own_hit, self.trials))

    def _same_id(self, source: ReplyDigest, later: ReplyDigest) -> bool:
        """Ids that are constant, or counted for each caller, match by themselves."""
        return self._ids_are_distinct and source.id is not None and source.id == later.id and self._ids[source.id] == 1

    def _flag_shows_replay(self, trial: ReplayTrial, flagged: Callable[[ReplyDigest], bool]) -> bool:
        owner, observer, mode, _ = trial.probe
        if not flagged(trial.observed):
            return False
        fresh = self._fresh[observer, mode]
        if fresh and not any(map(flagged, fresh)):
            return not flagged(trial.first)

        def was_generated_for(name: str) -> bool:
            return any(each.text == trial.observed.text and not flagged(each) for each in self._received[name])

        # A loose semantic cache answers fresh questions too. Then it matters for whom the reply was made.
        loose = any(map(flagged, self._fresh[owner, mode]))
        return loose and was_generated_for(owner) and not was_generated_for(observer)
