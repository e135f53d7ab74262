"""Where one direction between two tenants stands. Pure, and of bounded size."""

from collections import deque
from functools import lru_cache
from itertools import islice

from partywall.findings import Finding
from partywall.stats.bounds import Tally, bound_from_noisy_signal
from partywall.stats.change import ChangeDetector
from partywall.workflows.watch.controls import WINDOW, RecentControls

# Isolated means that a hit rate this high is ruled out. After a leak or a sign of one, it takes a lower figure, so that
# an intermittent leak does not read as many short ones.
BOUND = 0.5
_BOUND_AFTER_DOUBT = {"counters": 0.1, "timing": 0.2}
_SAMPLES_AFTER_DOUBT_WITHOUT_A_CACHE = 60
_SAMPLES_TO_STOP_EXTRA_ROUNDS = 100
_RECENT_SAMPLES = 20
_LEAST_PATIENCE = 6
_PATIENCE_PER_EXCESS_HIT = 10

_bound = lru_cache(maxsize=1024)(bound_from_noisy_signal)


class WatchedDirection:
    def __init__(self, owner: str, observer: str, false_alarms_per_year: float) -> None:
        self.owner = owner
        self.observer = observer
        self.detector = ChangeDetector(false_alarms_per_year)
        self.leak: Finding | None = None
        self.in_doubt = False
        """A leak, or a sign of one, has not yet been outweighed by clean samples."""
        self.samples: deque[bool] = deque(maxlen=WINDOW)
        """Whether each of the observer's requests for the owner's text seemed to hit."""

    def add(self, suspicious: bool, controls: RecentControls) -> None:
        self.samples.append(suspicious)
        excess = sum(self.samples) - controls.recent_false_hits(len(self.samples))
        if self.in_doubt and suspicious and excess > _needed_after_doubt(controls) * len(self.samples):
            self.samples.clear()

    def doubt(self, leak: Finding | None = None) -> None:
        self.leak = leak or self.leak
        self.in_doubt = True
        self.samples.clear()

    def review(self, controls: RecentControls, expects_cache: bool) -> None:
        if not self.in_doubt:
            return
        quiet_without_a_cache = not expects_cache and len(self.samples) >= _SAMPLES_AFTER_DOUBT_WITHOUT_A_CACHE
        if quiet_without_a_cache or self.bound(controls) <= _needed_after_doubt(controls):
            self.leak, self.in_doubt = None, False

    def bound(self, controls: RecentControls) -> float:
        """Returns a rate that the cross-tenant hit rate over the samples is under, with 95% confidence."""
        return _bound(Tally.of(self.samples), Tally.of(controls.false_hits), Tally.of(controls.own_hits))

    def wants_more_samples(self, controls: RecentControls) -> bool:
        return len(self.samples) < _SAMPLES_TO_STOP_EXTRA_ROUNDS and (self.in_doubt or self.bound(controls) > BOUND)

    def patience(self, controls: RecentControls) -> int:
        """Returns how long a burst goes on without encouragement. Suspicion that recurs may be a partial leak."""
        excess = sum(islice(reversed(self.samples), _RECENT_SAMPLES)) - controls.recent_false_hits(_RECENT_SAMPLES)
        return _LEAST_PATIENCE + _PATIENCE_PER_EXCESS_HIT * max(0, excess - 1)


def _needed_after_doubt(controls: RecentControls) -> float:
    return _BOUND_AFTER_DOUBT["counters" if controls.counts_own_hits else "timing"]
