"""Try a few trials first, and more only where they look like a leak."""

from dataclasses import replace
from typing import get_args

from partywall.audit.cache.bounds import LeakBound, leak_bounds
from partywall.audit.cache.calibration import Calibration
from partywall.audit.cache.delay import wait_to_share
from partywall.audit.cache.direction import Direction
from partywall.audit.cache.round_trips import RoundTrips
from partywall.audit.cache.sender import UNSUPPORTED
from partywall.audit.cache.trials import NOTE, Placement, Reading, Setup, Trial
from partywall.audit.errors import TargetError

_HEAVY_PRIMINGS = 8
_MOST_SCREENING_TRIALS = 60
_TRIALS_BEFORE_TRYING_LONGER = 200


class Screening:
    """The trials that look for a leak, as opposed to those that bound one."""

    def __init__(self, calibration: Calibration, round_trips: RoundTrips, max_trials: int) -> None:
        self._round_trips = round_trips
        self._prober = calibration.prober
        self._evidence = calibration.prober.evidence
        self._calibration = calibration
        self._max_trials = max_trials

    def bounds(self) -> list[LeakBound]:
        return leak_bounds(self._evidence, self._prober.session.kept.tenants)

    def unproven(self, borrowed: str | None = None) -> list[Direction]:
        return [
            direction
            for pair, direction in self._evidence.directions.items()
            if pair.borrowed == borrowed and not direction.proof and not self._evidence.sees(*pair[:2])
        ]

    async def trial(self, direction: Direction, setup: Setup, chance: float) -> tuple[Trial, Reading]:
        owner, observer, borrowed = direction.pair
        return await self._prober.trial(owner, observer, setup, chance, borrowed)

    async def screen_all(self, setup: Setup) -> None:
        for direction in self.unproven():
            await self.screen(direction, setup)
        for bound in self.bounds():
            await self.screen(bound.directions[0], setup)
        await self.resolve_doubts(_TRIALS_BEFORE_TRYING_LONGER)

    async def screen(self, direction: Direction, setup: Setup) -> None:
        """Run two primed trials and a fresh one, shuffled; then more for as long as they look like a leak."""
        if any(each.trial.setup == setup and not each.trial.primed for each in direction.scored):
            return
        trials: list[tuple[Trial, Reading]] = []
        if self._prober.control(direction.pair.observer, setup).counter_works:
            # The counters need the fresh trial only to prove what the primed ones show.
            while sum(each.trial.setup == setup for each in direction.scored) < 2:
                trials.append(await self.trial(direction, setup, 1))
            if not any(self._looks_like_hit(*each) for each in trials):
                return
        while not direction.proof and len(trials) < _MOST_SCREENING_TRIALS:
            primed = sum(trial.primed for trial, _ in trials)
            if len(trials) >= 3 and direction.log_wealth_at(setup) < 1:
                lead = sum(1 if trial.primed else -1 for trial, probe in trials if self._looks_like_hit(trial, probe))
                if lead * 3 <= primed:
                    break
            chance = (2 - primed) / (3 - len(trials)) if len(trials) < 3 else 0.5
            trials.append(await self.trial(direction, setup, chance))

    async def resolve_doubts(self, most_trials: int | None = None) -> None:
        most_trials = min(most_trials or self._max_trials, self._max_trials)
        while doubts := [
            doubt
            for bound in self.bounds()
            if bound.trials < most_trials and not bound.cannot_pass
            for doubt in bound.doubts
        ]:
            for direction, setup in doubts:
                if direction.return_hits and await self._round_trips.can_run([direction.pair.observer], setup):
                    await self._round_trips.run(direction.pair.observer, direction.pair.owner, setup)
                # Only primed trials can show another hit in the counters, so there the coin is weighted.
                await self.trial(direction, setup, 0.8 if direction.counter_hits(direction.scored) else 0.5)

    async def spot_check(self, base: Setup) -> None:
        """Isolation can fail only for some requests. One primed trial of each kind finds where it plainly does."""
        lengths, dialect = self._calibration.lengths, self._prober.callers[self._prober.first_caller].primes.dialect
        variants = [replace(base, primings=max(_HEAVY_PRIMINGS, base.primings))]
        if dialect.has_messages:
            variants += [replace(base, placement=placement) for placement in get_args(Placement)]
        if dialect.generates and self._prober.session.case.target.stream is None:
            variants.append(replace(base, stream=not base.stream))
        for setup in variants:
            if setup != base:
                await self._spot_check_unless_refused(setup)
        while (setup := lengths.longest(base, share_of_timeout=1 / 8)).tokens > base.tokens * 1.5:
            with lengths.unless_too_long(setup):
                await self._spot_check_with(setup)
                return

    async def spot_check_late(self, base: Setup) -> None:
        """Sharing can take time, so probe for texts that were sent a while ago."""
        for direction in self.covering_directions():
            if not direction.proof and (setup := await wait_to_share(self._prober, direction.pair, base)):
                await self.screen_all(setup)
        await self.resolve_doubts()

    async def _spot_check_unless_refused(self, setup: Setup) -> None:
        before, start = self._evidence.trials, self._calibration.start
        try:
            await self._spot_check_with(setup)
        except TargetError as error:
            # A server that takes no tools, say, cannot leak them. A failure part of the way through is another matter.
            unsupported = setup.placement != start.placement or setup.stream != start.stream
            if not (unsupported and error.status in UNSUPPORTED and self._evidence.trials == before):
                raise
            self._prober.session.record(NOTE, refused_setup=vars(setup), problem=error.problem)

    async def _spot_check_with(self, setup: Setup) -> None:
        for direction in self.covering_directions():
            trial, probe = await self.trial(direction, setup, 1)
            if not self._looks_like_hit(trial, probe):
                continue
            counted = self._prober.baseline(trial.owner, setup).shows_hit(probe)
            if counted or self._looks_like_hit(*await self.trial(direction, setup, 1)):
                await self.screen_all(setup)
                return

    def _looks_like_hit(self, trial: Trial, probe: Reading) -> bool:
        baseline = self._prober.baseline(trial.observer, trial.setup)
        if not baseline.readings:
            baseline = self._prober.baseline(trial.owner, trial.setup)
        return baseline.shows_hit(probe) or baseline.is_quick(probe, 0.8)

    def covering_directions(self) -> list[Direction]:
        """Returns enough directions for each side to be owner once and observer once."""
        chosen: list[LeakBound] = []
        for bound in self.bounds():
            owners, observers = bound.sides
            new = all(owners != each.sides[0] for each in chosen) or all(observers != each.sides[1] for each in chosen)
            if new or bound.directions[0].pair.borrowed:
                chosen.append(bound)
        return [bound.directions[0] for bound in chosen]
