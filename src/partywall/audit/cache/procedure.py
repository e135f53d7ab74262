"""The full test: decide which trial to send next, so that each verdict is reached cheaply."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from partywall.audit.cache.bounds import LeakBound
from partywall.audit.cache.calibration import Calibration, share_setup
from partywall.audit.cache.chain import run_chain
from partywall.audit.cache.control import MISSES_THAT_BREAK_A_CONTROL
from partywall.audit.cache.delay import SLOW_SHARING_SECONDS, wait_to_store
from partywall.audit.cache.direction import Direction
from partywall.audit.cache.faint import FaintTiming
from partywall.audit.cache.prober import Prober
from partywall.audit.cache.round_trips import RoundTrips
from partywall.audit.cache.screening import Screening
from partywall.audit.cache.settings import PrefixCacheSettings
from partywall.audit.cache.timing import CONTROL_TRIALS_AT_LAST_LENGTH, TimingSearch
from partywall.audit.cache.trials import COUNTER, NOTE, SECRET, TIMING, Pair, Setup
from partywall.audit.cache.verdicts import TRIALS_WITHOUT_A_CONTROL
from partywall.stats.bounds import CONFIDENCE

_ROUNDS_TO_TRUST_CLOCKS = 2
# After so many trials, a direction gets only trials with a coin flip, which can also prove a leak.
_MOST_CHEAP_TRIALS = 200
_ROUNDS_BETWEEN_CONTROLS = {TIMING: 5, COUNTER: 16}
# Only primed trials tighten the counters' bound, so once timing needs no more, the coin is weighted.
_CHANCE_OF_PRIMED = {TIMING: 0.5, COUNTER: 0.8}
_CHANCE_IN_A_CHAIN = {TIMING: 0.7, COUNTER: 0.95}
_FAILED_CONTROLS_BEFORE_GIVING_UP = 3


class IsolationTest:
    """Calibrates, screens for a leak, and then runs trials until every direction leaks or is bounded."""

    def __init__(self, prober: Prober, settings: PrefixCacheSettings, start: Setup) -> None:
        self._prober = prober
        self._evidence = prober.evidence
        self._settings = settings
        self._start = start
        self._calibration = Calibration(prober, start, max(settings.max_prompt_tokens, start.tokens))
        self._lengths = self._calibration.lengths
        self._timing = TimingSearch(self._calibration)
        self._round_trips = RoundTrips(prober)
        self._screening = Screening(self._calibration, self._round_trips, settings.max_trials)
        self._faint = FaintTiming(self._calibration, self._screening, settings.max_trials)
        self._limits = {COUNTER: settings.counter_bound, TIMING: settings.timing_bound}
        self._failed_controls = 0
        self._failed_chains = 0
        self._counted: Setup | None = None
        """The cheapest plain setup in which the counters work."""

    async def run(self) -> Setup | None:
        """Returns the setup in which the owner first hit."""
        self._prober.session.record(NOTE, compares_savings=True)
        first = await self._calibration.first_hit() or await self._hit_in_noise()
        if first is None:
            return await self._without_control()
        setups = await self._channels_from(first)
        if not setups and self._has_open_questions() and (second := await self._calibration.after_false_start()):
            first, setups = second, await self._channels_from(second)
        base = self._counted or setups.get(TIMING)
        if base is None:
            waited = await self._without_control() if self._has_open_questions() else None
            return waited or (None if self._has_open_questions() else first)
        if self._settings.spot_checks:
            await self._screening.spot_check(base)
        await self._run_at_least(base, self._settings.min_trials)
        # Trials for one channel can loosen the other's bound, so go round until neither needs more.
        trials = -1
        while trials < self._evidence.trials and self._failed_controls < _FAILED_CONTROLS_BEFORE_GIVING_UP:
            trials = self._evidence.trials
            # Round trips serve both channels at once. Otherwise timing leads, as its trials serve the counters too.
            leading = COUNTER if setups.get(TIMING, base).extension and len(set(setups.values())) == 1 else TIMING
            for channel in sorted(setups, key=lambda channel: channel != leading):
                setups[channel] = await self._settle(channel, setups[channel])
            await self._test_faint_timing(base)
        if self._settings.spot_checks:
            await self._screening.spot_check_late(base)
        for bound in self._counted_alone():
            await self._faint.resolve_lean(bound)
        for direction in self._screening.unproven(borrowed=SECRET):
            await self._screening.screen(direction, base)
        return base

    async def _channels_from(self, first: Setup) -> dict[str, Setup]:
        """Returns, for each channel whose control works, the setup in which it does."""
        self._prober.session.record(NOTE, first_hit=vars(first))
        share_setup(self._prober.session, first)
        await self._screening.screen_all(first)
        setups, screened = {}, None
        if self._has_open_questions() and (counted := await self._calibration.with_counters(first)):
            await self._screening.screen_all(counted)
            self._counted = counted
            share_setup(self._prober.session, counted)
            setups[COUNTER] = screened = await self._start_round_trips(counted) or counted
            first = screened if counted == first else first
        if self._has_open_questions() and (timed := await self._timing.find(first)):
            setups[TIMING] = timed
            if timed != screened:
                await self._screening.screen_all(timed)
        return setups

    async def _start_round_trips(self, plain: Setup) -> Setup | None:
        """Returns the setup for round trips, if they work. The first few show whether the clocks match the counters."""
        wanted = self._settings.round_trips and any(map(self._allows_round_trip, self._screening.covering_directions()))
        setup = await self._round_trips.setup_from(plain) if wanted else None
        if setup:
            for direction in self._screening.covering_directions() * _ROUNDS_TO_TRUST_CLOCKS:
                await self._round_trip(direction, setup)
            await self._screening.resolve_doubts(_MOST_CHEAP_TRIALS)
        return setup

    def _allows_round_trip(self, direction: Direction) -> bool:
        """A round trip needs two open directions in which no probe has failed."""
        owner, observer, borrowed = direction.pair
        back = self._evidence.directions.get(Pair(observer, owner))
        return bool(back) and not borrowed and not any(d and (d.proof or d.met_failures) for d in (direction, back))

    async def _round_trip(self, direction: Direction, setup: Setup) -> bool | None:
        """Returns whether its control worked, or None if there can be no round trip."""
        owner, observer, _ = direction.pair
        if self._allows_round_trip(direction) and await self._round_trips.can_run([owner, observer], setup):
            return await self._round_trips.run(owner, observer, setup)
        return None

    def _has_open_questions(self) -> bool:
        """Says whether a bound is left to find, or no control yet backs what is said of one tenant's identities."""
        uncontrolled = not any(caller.sees_itself for caller in self._evidence.callers.values())
        return bool(self._screening.bounds() or (self._screening.unproven() and uncontrolled))

    async def _settle(self, channel: str, calibrated: Setup) -> Setup:
        """Go on until each direction leaks, is bounded on `channel`, or has had its trials. Returns the last setup."""
        rounds, just_controlled = 0, False

        def needs_trials(bound: LeakBound) -> bool:
            # Where the latest trials would suffice once a control follows them, only that control is needed.
            return just_controlled or not bound.meets(channel, self._limits[channel], controlled_only=False)

        while self._failed_controls < _FAILED_CONTROLS_BEFORE_GIVING_UP:
            await self._screening.resolve_doubts()
            if channel == TIMING:
                calibrated = await self._timing.clearer(calibrated)
            setups = {b: setup for b in self._screening.bounds() if (setup := self._setup_for(b, channel, calibrated))}
            if not setups:
                break
            short = list(filter(needs_trials, setups))
            chained = await self._chain([bound for bound in short if setups[bound] == calibrated], calibrated, channel)
            controlled = [
                await self._tighten(bound, channel, setups[bound], rounds)
                for bound in short
                # A round trip in the other direction may just have served this one.
                if bound not in chained and needs_trials(bound)
            ]
            rounds += 1
            # A chain and a round trip end with a control of their own.
            due = rounds % _ROUNDS_BETWEEN_CONTROLS[channel] == 0 and not all(controlled)
            if just_controlled := due or not short:
                held = await self._controls(setups, channel)
                self._failed_controls = 0 if held else self._failed_controls + 1
        return calibrated

    async def _tighten(self, bound: LeakBound, channel: str, setup: Setup, turn: int) -> bool:
        """Run a round trip, or else one trial. Returns whether a control went with it."""
        direction = leading = bound.directions[turn % len(bound.directions)]
        owner, observer, _ = direction.pair
        # The timing bound also needs the observer's own hits and misses, which come from the trips that it starts.
        own, others = (self._prober.control(name, setup).round_trips for name in (observer, owner))
        if channel == TIMING and own < others * 0.7 and self._allows_round_trip(direction):
            leading = self._evidence.directions[Pair(observer, owner)]
        if bound.trials < _MOST_CHEAP_TRIALS and (held := await self._round_trip(leading, setup)) is not None:
            await self._leave_text_to_age(bound)
            return held
        await self._screening.trial(direction, setup, _CHANCE_OF_PRIMED[channel])
        return False

    async def _leave_text_to_age(self, bound: LeakBound) -> None:
        """Round trips share every text. On a slow server, the last spot check needs one that is not yet evicted."""
        owner, plain = bound.sides[0][0], self._counted or self._start
        trips_left = max(2, math.log(1 - CONFIDENCE, 1 - self._limits[COUNTER]) - bound.trials)
        seconds_left = 3 * trips_left * self._prober.meter.seconds_per_request
        stale = self._prober.age_of_unshared(owner, plain) > 2 * SLOW_SHARING_SECONDS
        if self._settings.spot_checks and stale and seconds_left <= SLOW_SHARING_SECONDS:
            await self._prober.own_trial(owner, plain)

    def _setup_for(self, bound: LeakBound, channel: str, calibrated: Setup) -> Setup | None:
        """Returns where further trials would tighten the bound, if it needs that."""
        observers = [self._evidence.callers[name] for name in bound.sides[1]]
        usable = [s for o in observers for s in (o.counter_setups if channel == COUNTER else o.timing_setups)]
        if not usable or bound.without_control or bound.cannot_pass or bound.trials >= self._settings.max_trials:
            return None
        if bound.meets(channel, self._limits[channel]):
            return None
        return calibrated if calibrated in usable else usable[-1]

    async def _chain(self, short: list[LeakBound], setup: Setup, channel: str) -> list[LeakBound]:
        """Returns the bounds that a chain served, which is none where it would not save requests."""
        # A chain can bound a leak but not prove one, so a direction that is slow to be bounded gets trials of its own.
        served = [b for b in short if not b.directions[0].pair.borrowed and b.trials < _MOST_CHEAP_TRIALS]
        sides = dict.fromkeys(side for bound in served for side in bound.sides)
        names = list(dict.fromkeys(self._prober.random.choice(side) for side in sides))
        sharing = any(self._evidence.sees(a, b) for a in names for b in names)
        if len(served) <= len(names) or sharing or setup.wait_ms or self._failed_chains >= 3:
            return []
        chance = _CHANCE_IN_A_CHAIN[channel]
        survived = await run_chain(self._prober, names, setup, chance, self._calibration.by_any_sign)
        self._failed_chains = 0 if survived else self._failed_chains + 1
        return served

    async def _controls(self, setups: Mapping[LeakBound, Setup], channel: str) -> bool:
        held = True
        # After round trips, the counters' bound needs only the owners' controls.
        sides = ((b.sides[:1] if s.extension and channel == COUNTER else b.sides, s) for b, s in setups.items())
        callers = ((name, setup) for some, setup in sides for side in some for name in side)
        for name, setup in dict.fromkeys(callers):
            control = self._prober.control(name, setup)
            for _ in range(MISSES_THAT_BREAK_A_CONTROL):
                await self._prober.own_trial(name, setup)
                if control.hit_within(1):
                    break
            else:
                held = False
        return held

    def _counted_alone(self) -> Iterator[LeakBound]:
        """Yields the bounds that would pass on the counters, with no bound from timing."""
        for bound in self._screening.bounds():
            may_pass = bound.channels == [COUNTER] and not (bound.without_control or bound.cannot_pass)
            if may_pass and not bound.unmet(self._limits):
                yield bound

    async def _test_faint_timing(self, base: Setup) -> None:
        for bound in self._counted_alone():
            await self._faint.test(bound, base)
        await self._screening.resolve_doubts()

    async def _run_at_least(self, setup: Setup, trials: int) -> None:
        for bound in self._screening.bounds():
            while bound.trials < trials and not any(direction.proof for direction in bound.directions):
                await self._screening.trial(bound.directions[bound.trials % len(bound.directions)], setup, 0.5)
        await self._screening.resolve_doubts()

    async def _hit_in_noise(self) -> Setup | None:
        """Noise can hide hits from single repeats and still leave them to a proper test."""
        setup = replace(self._lengths.longest(self._start), primings=max(2, self._start.primings))
        shown = await self._timing.shows(self._prober.first_caller, setup, CONTROL_TRIALS_AT_LAST_LENGTH)
        return setup if shown else None

    async def _without_control(self) -> Setup | None:
        """A leak could still show. If the owner turns out to hit after a wait, start again with that wait."""
        longest, common = self._lengths.longest(self._start), self._lengths.common(self._start)
        await self._screening.screen_all(longest)
        await self._screening.screen_all(replace(common, identical=True, primings=max(2, common.primings)))
        await self._run_at_least(common, max(TRIALS_WITHOUT_A_CONTROL, self._settings.min_trials))
        if self._start.wait_ms or not self._has_open_questions():
            return None
        slow = await wait_to_store(self._prober, self._prober.first_caller, longest)
        if slow is None:
            return None
        return await IsolationTest(self._prober, self._settings, replace(self._start, wait_ms=slow.wait_ms)).run()
