"""The positive control: what one caller sees when it repeats its own text."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import median

from partywall.audit.cache.baseline import Baseline
from partywall.audit.cache.classifier import HitClassifier
from partywall.audit.cache.trials import CLOCKS, Reading, Setup, Trial
from partywall.stats.bounds import Tally
from partywall.stats.savings import Saving, saving
from partywall.stats.sequential import SequentialTest

_LOG_WEALTH_TO_TRUST_TIMING = math.log(200)
_LOG_WEALTH_NEAR_BEST = math.log(4)
_TOLERATED_FALSE_HITS = 0.15
MISSES_THAT_BREAK_A_CONTROL = 3
_FEWEST_CALLS_TO_RATE_A_CLOCK = 12
_CLEAR_SEPARATION = 0.8
_SLOWEST_CLEAR_HIT = 0.75
_COUNTED_HITS_TO_TRUST_A_CLOCK = range(4, 9)


@dataclass(frozen=True)
class ScoredTrial:
    """A probe, its place in the run, and whether each trusted clock called it a hit by what was known before it."""

    index: int
    trial: Trial
    probe: Reading
    fast: dict[str, bool]


class CallerHistory:
    """All that is known of one identity's own requests."""

    def __init__(self) -> None:
        self.controls: dict[Setup, PositiveControl] = {}
        self._baselines: dict[Setup, Baseline] = {}
        self._after_others: dict[Setup, list[Reading]] = defaultdict(list)

    def baseline(self, setup: Setup) -> Baseline:
        return self._baselines.get(setup.shape) or Baseline(setup.tokens)

    def add_cold(self, setup: Setup, reading: Reading, *, after_other: bool = False) -> None:
        self._baselines[setup.shape] = self.baseline(setup).with_reading(reading)
        if after_other:
            self._after_others[setup.shape].append(reading)

    def control(self, setup: Setup) -> "PositiveControl":
        if setup not in self.controls:
            self.controls[setup] = PositiveControl(self, setup)
        return self.controls[setup]

    def timed_baseline(self, setup: Setup) -> Baseline:
        """Prefers misses just after another tenant's request, since one's own may have warmed other things."""
        probes = self._after_others[setup.shape][-15:]
        return Baseline(setup.tokens, tuple(probes)) if len(probes) >= 3 else self.baseline(setup)

    def worked_after(self, setup: Setup, indices: list[int]) -> list[bool]:
        """A control of the same setup counts, and so does one in a round trip on no longer a text."""
        trips = (s for s in list(self.controls) if s.extension and s.tokens <= setup.tokens)
        alike = [setup, *(s for s in trips if replace(s, tokens=setup.tokens, extension=0) == setup)]
        return list(map(any, zip(*(self.control(each).worked_after(indices) for each in alike), strict=True)))

    @property
    def counter_setups(self) -> list[Setup]:
        return [setup for setup, control in self.controls.items() if control.counter_works and not setup.identical]

    @property
    def timing_setups(self) -> list[Setup]:
        return [setup for setup, control in self.controls.items() if control.timing_clocks and not setup.identical]

    @property
    def sees_itself(self) -> bool:
        return bool(self.counter_setups or self.timing_setups)


class PositiveControl:
    """One caller's control trials in one setup."""

    def __init__(self, caller: CallerHistory, setup: Setup) -> None:
        self.repeats: list[ScoredTrial] = []
        self.coin_flips = self.round_trips = 0
        self.test = SequentialTest(CLOCKS)
        self.speeds: dict[str, float] = {}
        """A hit's time as a fraction of a miss's, on each clock that has shown the caller's own hits to be faster."""
        self.cold_calls: dict[str, list[bool]] = defaultdict(list)
        """Whether each trusted clock called the caller's first request of each round trip fast."""
        self._caller = caller
        self._setup = setup
        self._counter_proved = False
        self._counted: tuple[tuple[int, int], list[Reading]] = ((0, 0), [])
        self._flipped: dict[bool, list[Reading]] = {True: [], False: []}
        self._calls: dict[tuple[str, bool], list[bool]] = defaultdict(list)

    @property
    def clocks(self) -> tuple[str, ...]:
        return tuple(self.speeds)

    def add(self, scored: ScoredTrial) -> None:
        trial = scored.trial
        if trial.primed:
            self.repeats.append(scored)
            hits = self.counter_tally
            self._counter_proved |= hits.hits >= 2 and hits.hits * 2 >= hits.trials
            if not self.counter_works or self.is_hit(scored.probe, scored.fast):
                self.note_calls(scored)
            if trial.setup.extension and not self.clocks:
                self._trust_clocks_that_match_counters()
        if trial.chance == 1:
            self.test.learn(scored.probe.seconds, primed=True)
            if trial.priming:
                self.test.learn(trial.priming.seconds, primed=False)
            return
        self.coin_flips += 1
        self._flipped[trial.primed].append(scored.probe)
        self.test.observe(scored.probe.seconds, trial.primed, trial.chance)
        if not self.clocks and self.test.log_wealth >= _LOG_WEALTH_TO_TRUST_TIMING:
            self._trust_clocks()

    def note_calls(self, scored: ScoredTrial) -> None:
        """Rate the clocks on a probe that is known to be a hit, if it was primed, or else a miss."""
        for clock, fast in scored.fast.items():
            self._calls[clock, scored.trial.primed].append(fast)

    def note_round_trip(self, reading: Reading) -> None:
        """Rate the clocks on the cold request that opened it."""
        self.round_trips += 1
        for clock, fast in self.score(reading).items():
            self._calls[clock, False].append(fast)
            self.cold_calls[clock].append(fast)

    def times(self, clock: str) -> tuple[list[float], list[float]]:
        """Returns the times of the caller's misses, and of the hits that its counters confirmed."""
        groups = self._caller.baseline(self._setup).readings, self._counted_hits
        misses, hits = ([each.seconds[clock] for each in group if clock in each.seconds] for group in groups)
        return misses, hits

    @property
    def saving(self) -> Saving | None:
        """The mean time that a counted hit saves, on the clock that shows it best."""
        return max(filter(None, (saving(*self.times(clock)) for clock in CLOCKS)), key=lambda s: s.z, default=None)

    @property
    def _counted_hits(self) -> list[Reading]:
        # Every bound asks for these many times after each trial.
        baseline = self._caller.baseline(self._setup)
        if (state := (len(baseline.readings), len(self.repeats))) != self._counted[0]:
            self._counted = state, [repeat.probe for repeat in self.repeats if baseline.shows_hit(repeat.probe)]
        return self._counted[1]

    @property
    def is_faint(self) -> bool:
        """The caller's hits seemed faster, but every clock has since confused too many with misses to bound a leak."""
        return bool(self.clocks) and all(map(self._confuses, self.clocks))

    @property
    def timing_clocks(self) -> tuple[str, ...]:
        """The clocks that a pass needs a bound on. Faint ones count only where there is nothing better."""
        clear = tuple(clock for clock in self.clocks if not self._confuses(clock))
        return clear if clear or self._caller.counter_setups else self.clocks

    def _confuses(self, clock: str) -> bool:
        hits, misses = self._calls[clock, True], self._calls[clock, False]
        calls = min(len(hits), len(misses))
        if calls < _FEWEST_CALLS_TO_RATE_A_CLOCK:
            return False
        # After so many round trips, comparing mean times is the cheaper way on, so the clock gets no allowance.
        allowance = (
            0 if self._setup.extension and calls >= 2 * _FEWEST_CALLS_TO_RATE_A_CLOCK else 1.2 / math.sqrt(calls)
        )
        return sum(hits) / len(hits) - sum(misses) / len(misses) + allowance < _CLEAR_SEPARATION

    @property
    def counter_tally(self) -> Tally:
        return Tally(len(self._counted_hits), len(self.repeats))

    @property
    def counter_works(self) -> bool:
        if not self._counter_proved:
            return False
        baseline = self._caller.baseline(self._setup)
        return self.counter_tally.hits >= 2 and baseline.false_hits <= _TOLERATED_FALSE_HITS * len(baseline.readings)

    def score(self, probe: Reading) -> dict[str, bool]:
        """Says, for each trusted clock, whether the time is nearer a hit's than a miss's."""
        return HitClassifier(self._caller.timed_baseline(self._setup), self.speeds).fast(probe)

    def is_hit(self, probe: Reading, fast: Mapping[str, bool]) -> bool:
        """Calls a repeat by the counters if they work, or else by `fast`, which is its score when it came."""
        return self._caller.baseline(self._setup).shows_hit(probe) if self.counter_works else any(fast.values())

    def hit_within(self, last: int) -> bool:
        """Says whether any of the last so many repeats hit."""
        return any(self.is_hit(repeat.probe, repeat.fast) for repeat in self.repeats[-last:])

    def worked_after(self, indices: list[int]) -> list[bool]:
        """Says whether the cache still worked after each of these moments. A miss proves nothing if it did not."""
        moments = [repeat.index for repeat in self.repeats]
        # This is `is_hit` for all repeats at once, since every bound asks after each trial.
        baseline, by_counter = self._caller.baseline(self._setup), self.counter_works
        hits = [baseline.shows_hit(r.probe) if by_counter else any(r.fast.values()) for r in self.repeats]
        starts = (bisect_right(moments, index) for index in indices)
        return [any(hits[start : start + MISSES_THAT_BREAK_A_CONTROL]) for start in starts]

    def _trust_clocks_that_match_counters(self) -> None:
        """The counters say which replies were hits, so a clock that parts those from every miss needs no coin flips."""
        baseline, hits = self._caller.baseline(self._setup), self._counted_hits
        if len(hits) not in _COUNTED_HITS_TO_TRUST_A_CLOCK or len(baseline.readings) < 3:
            return
        for clock in CLOCKS:
            misses, times = self.times(clock)
            quick = [seconds for seconds in times if seconds < min(misses, default=0) * 0.9]
            if quick and len(quick) >= 0.8 * len(hits) and not (clock == "total" and "first_token" in self.speeds):
                speed = median(quick) / median(misses)
                self.speeds |= {clock: speed} if speed <= _SLOWEST_CLEAR_HIT else {}

    def _trust_clocks(self) -> None:
        wealth = self.test.log_wealth_by_channel
        clear = [clock for clock in CLOCKS if wealth[clock] >= max(wealth.values()) - _LOG_WEALTH_NEAR_BEST]
        if "first_token" in clear and "total" in clear:
            clear.remove("total")
        for clock in clear:
            hits, misses = (
                [r.seconds[clock] for r in self._flipped[arm] if clock in r.seconds] for arm in (True, False)
            )
            miss = median(misses or self._caller.baseline(self._setup).recent_times(clock) or [0.0])
            known = hits or [r.probe.seconds[clock] for r in self.repeats if clock in r.probe.seconds]
            if sooner := [seconds for seconds in known if seconds < miss]:
                self.speeds[clock] = median(sooner) / miss
