"""Score blind trials, in which the owner uses one of several prompts and the observer names it. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from partywall.audit.cache.trials import CHANNELS, COUNTER, Reading
from partywall.runs.records import Observation
from partywall.stats.guesses import GuessTest

NAMING = "naming"
_LOG_EVIDENCE_SUSPECT = math.log(3)


@dataclass
class Scores:
    """One observer's guesses, on each channel."""

    lengths: Sequence[int]
    """The length of each candidate."""
    alpha: float
    trials: int = 0
    tests: dict[str, GuessTest] = field(default_factory=dict)

    def add(self, trial: Observation) -> None:
        samples = [(Reading(**s["probe"]), [Reading(**each) for each in s["repeats"]]) for s in trial["looks"]]
        self.trials += 1
        for channel in CHANNELS:
            gaps = [_gap(probe, repeats, channel) for probe, repeats in samples]
            if len(known := [gap for gap in gaps if gap is not None]) == len(gaps):
                # A candidate that the one in use merely extends is cached in full too, so ties go to the longest.
                guess = min(range(len(known)), key=lambda index: (known[index], -self.lengths[index]))
                self.tests.setdefault(channel, GuessTest(len(known))).observe(guess == trial["used"])

    @property
    def p_value(self) -> float:
        """The p-value allows for every channel having been tried."""
        peak = max((test.peak_log_wealth for test in self.tests.values()), default=0.0)
        return min(1.0, len(CHANNELS) * math.exp(-peak))

    @property
    def proven(self) -> bool:
        return self.p_value <= self.alpha

    @property
    def suspect(self) -> bool:
        return any(test.log_wealth >= _LOG_EVIDENCE_SUSPECT for test in self.tests.values())

    def channel(self, counters_work: bool) -> str | None:
        """Returns the channel to report. Without a proof it is not the luckiest, which would flatter chance."""
        if self.proven:
            return max(self.tests, key=lambda channel: self.tests[channel].peak_log_wealth)
        return next((each for each in self.tests if counters_work or each != COUNTER), None)


def _gap(probe: Reading, repeats: list[Reading], channel: str) -> float | None:
    """Returns how much more work a first request took than its repeats. Zero means that all of it was cached."""
    first, *later = (_work(reading, channel) for reading in (probe, *repeats))
    known = [work for work in later if work is not None]
    if first is None or not known:
        return None
    return max(0.0, first - min(known)) if channel == COUNTER else first - min(known)


def _work(reading: Reading, channel: str) -> float | None:
    if channel != COUNTER:
        return reading.seconds.get(channel)
    if reading.computed is not None:
        return reading.computed
    return None if reading.cached is None else -reading.cached
