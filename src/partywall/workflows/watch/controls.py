"""What one identity's own hits and misses have looked like lately. Pure, and of bounded size."""

from collections import deque
from collections.abc import Mapping
from itertools import islice

from partywall.audit.cache.baseline import Baseline
from partywall.audit.cache.classifier import HitClassifier
from partywall.audit.cache.trials import Reading

WINDOW = 200
# Few, so that the baseline soon follows a failover to a faster or slower machine.
_READINGS = 7
_QUICK_ON_AN_UNTRUSTED_CLOCK = 0.6
# Load adds the same delay to hits and misses, so hits that were very fast in calibration will not always be.
_FASTEST_HIT_EXPECTED = 0.5


class RecentControls:
    def __init__(self, tokens: int, speeds: Mapping[str, float]) -> None:
        """`speeds` gives a hit's time as a fraction of a miss's, on each clock that calibration came to trust."""
        self.speeds = {clock: max(speed, _FASTEST_HIT_EXPECTED) for clock, speed in speeds.items()}
        self.colds: deque[Reading] = deque(maxlen=_READINGS)
        self.repeats: deque[Reading] = deque(maxlen=_READINGS)
        self.false_hits: deque[bool] = deque(maxlen=WINDOW)
        self.own_hits: deque[bool] = deque(maxlen=WINDOW)
        self.counts_own_hits = False
        self._false_counts: deque[bool] = deque(maxlen=WINDOW)
        self._baseline = Baseline(tokens)

    def add(self, cold: Reading, repeat: Reading) -> bool:
        """Says whether this control worked: the repeat was a hit, and the first request was not."""
        held = self.classifier.is_hit(repeat) and not self.classifier.is_hit(cold)
        if self.colds:
            self.false_hits.append(self.suspects(cold))
            self.own_hits.append(self.classifier.is_hit(repeat))
            self._false_counts.append(self._baseline.shows_hit(cold))
            self.counts_own_hits = self._baseline.shows_hit(repeat) if held else self.counts_own_hits
        self.colds.append(cold)
        self.repeats.append(repeat)
        self._baseline = Baseline(self._baseline.tokens, tuple(self.colds))
        return held

    def forget_controls(self) -> None:
        self.false_hits.clear()
        self.own_hits.clear()

    def suspects(self, reading: Reading) -> bool:
        """Where no clock is trusted, a much quicker reply still deserves a burst."""
        return self.classifier.is_hit(reading) or (
            not self.speeds and self._is_quick(reading) and self._hits_may_be_quick()
        )

    def cannot_judge(self, reading: Reading) -> bool:
        """Hits show only in the counters, and this reply came without them."""
        return self.counts_own_hits and not self.speeds and self._baseline.is_unreported(reading)

    def counts_hit(self, reading: Reading) -> bool:
        """Only counters count that have lately called no fresh text a hit."""
        return self._baseline.shows_hit(reading) and not any(self._false_counts)

    def recent_false_hits(self, samples: int) -> int:
        return sum(islice(reversed(self.false_hits), samples))

    @property
    def classifier(self) -> HitClassifier:
        return HitClassifier(self._baseline, self.speeds)

    def _hits_may_be_quick(self) -> bool:
        """Where the counters show that one's own hits save no time, a quick reply is noise, and bursts are costly."""
        return not self.counts_own_hits or 2 * sum(map(self._is_quick, self.repeats)) > len(self.repeats)

    def _is_quick(self, reading: Reading) -> bool:
        return self._baseline.is_quick(reading, _QUICK_ON_AN_UNTRUSTED_CLOCK)
