"""Find requests in which the clocks show a caller's own hits."""

from dataclasses import replace

from partywall.audit.cache.calibration import MOST_PRIMINGS, Calibration
from partywall.audit.cache.trials import Setup

_CONTROL_TRIALS = 32
CONTROL_TRIALS_AT_LAST_LENGTH = 60


class TimingSearch:
    """Hits may be too close to misses in a short prompt, or too rare in a pool that was not primed throughout."""

    def __init__(self, calibration: Calibration) -> None:
        self._calibration = calibration
        self._prober = calibration.prober
        self._lengths = calibration.lengths
        self._callers = calibration.prober.evidence.callers
        self._primed_more = False
        self._seemed_faster: Setup | None = None
        self._left_as_faint: set[Setup] = set()

    async def find(self, setup: Setup) -> Setup | None:
        """Returns `setup`, or a costlier one, if timing shows there."""
        found, names = None, list(self._prober.callers)
        candidate: Setup | None = setup
        while candidate:
            last = candidate.tokens >= self._lengths.longest(setup).tokens * 0.9
            limit = CONTROL_TRIALS_AT_LAST_LENGTH if last else _CONTROL_TRIALS
            shown = [await self.shows(name, candidate, limit) for name in names]
            if any(shown):
                # A caller that was given up on before another's timing showed gets its full share of trials.
                shown = [await self.shows(name, candidate, limit) for name in names]
                found = candidate
            if all(shown):
                break
            candidate = await self._next_setup(names[shown.index(False)], candidate)
        return found

    async def clearer(self, setup: Setup) -> Setup:
        """Returns `setup`, unless its timing has proved faint and another shows promise. Each is left only once."""
        faint = [name for name in self._prober.callers if self._prober.control(name, setup).is_faint]
        if not faint or setup in self._left_as_faint:
            return setup
        self._left_as_faint.add(setup)
        candidate = await self._next_setup(faint[0], setup)
        return (candidate and await self.find(candidate)) or setup

    async def shows(self, name: str, setup: Setup, limit: int) -> bool:
        """Run the test itself, with the owner as observer, for up to `limit` coin flips."""
        control = self._prober.control(name, setup)
        # A longer text is only tried because it seemed faster, and a few unlucky flips should not undo that.
        patience = 12 if setup == self._seemed_faster else 6
        while not control.clocks and control.coin_flips < limit:
            hopeless = control.coin_flips >= patience and max(control.test.log_wealth_by_channel.values()) <= 0
            if hopeless and not any(caller.timing_setups for caller in self._callers.values()):
                break
            await self._prober.trial(name, name, setup, 0.5)
        return bool(control.clocks)

    async def _next_setup(self, name: str, setup: Setup) -> Setup | None:
        baseline = self._prober.baseline(name, setup)
        repeats = [repeat.probe for repeat in self._prober.control(name, setup).repeats]
        much_faster = sum(baseline.is_quick(probe, 0.5) for probe in repeats)
        no_faster = sum(not baseline.is_quick(probe, 1.0) for probe in repeats)
        if min(much_faster, no_faster) >= 2 and not (self._callers[name].counter_setups or self._primed_more):
            self._primed_more = True
            return replace(setup, primings=min(setup.primings * 2, MOST_PRIMINGS))
        floor = setup.tokens
        while (candidate := self._lengths.longer(setup, floor)).tokens > floor * 1.1:
            with self._lengths.unless_too_long(candidate):
                if found := await self._seems_faster(name, candidate):
                    self._seemed_faster = found
                    return found
                floor = candidate.tokens
        return None

    async def _seems_faster(self, name: str, setup: Setup) -> Setup | None:
        """Noise at the shorter length may have asked for more primings than are needed, so try fewer first."""
        fewest = setup.primings if self._callers[name].counter_setups else self._calibration.start.primings
        for primings in dict.fromkeys((fewest, setup.primings)):
            candidate = replace(setup, primings=primings)
            quick = [self._calibration.by_time(*await self._prober.own_trial(name, candidate)) for _ in range(2)]
            if all(quick) or (any(quick) and primings == setup.primings):
                return candidate
        return None
