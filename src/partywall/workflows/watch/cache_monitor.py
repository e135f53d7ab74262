"""Watch one target's prompt cache."""

from dataclasses import asdict
from itertools import count

from partywall.audit.cache.prober import endpoints_of
from partywall.audit.cache.settings import PrefixCacheSettings
from partywall.audit.errors import PromptTooLongError
from partywall.audit.judging import advised_for_gateway
from partywall.audit.pairs import tenant_pairs
from partywall.audit.session import Session
from partywall.findings import Finding
from partywall.workflows.watch.burst import PATIENCE_AFTER_A_COUNTED_HIT, run_burst
from partywall.workflows.watch.cache_verdicts import SAMPLES_WITHOUT_A_CACHE, CacheVerdicts
from partywall.workflows.watch.calibration import Calibrated, calibrate
from partywall.workflows.watch.direction import WatchedDirection
from partywall.workflows.watch.status import Status

SAMPLE = "look"
_MOST_ROUNDS = 30
# A control passes once its successes lead by one, and fails once its failures lead by this many.
_LEAD_OF_FAILURES = 6
_MOST_TRIES = 20
# Where a cache has only just appeared, a burst has no examples of hits to learn from.
_PATIENCE_WITH_A_NEW_CACHE = 16
# Calibration is costly where nothing caches, so it is repeated ever more rarely. These count failed probes.
_EARLY_RECALIBRATIONS = (2, 4, 8, 16, 32, 64, 128)
_LATE_RECALIBRATIONS_EVERY = 256


class CacheMonitor:
    every = 1

    def __init__(self, session: Session, settings: PrefixCacheSettings, false_alarms_per_direction: float) -> None:
        self.session = session
        self.bursts = 0
        self._settings = settings
        self._directions = [
            WatchedDirection(*pair, false_alarms_per_direction) for pair in tenant_pairs(session.kept.tenants)
        ]
        self._callers = endpoints_of(session)
        self._by_owner = {name: [d for d in self._directions if d.owner == name] for name in self._callers}
        self._rounds = count()
        self._calibrated: Calibrated | None = None
        self._failed_probes = 0
        self._may_burst: set[WatchedDirection] = set()

    def remember(self, leaks: list[Finding]) -> None:
        for direction in self._directions:
            for leak in leaks:
                if (leak.owner, leak.observer) == (direction.owner, direction.observer):
                    direction.doubt(leak)

    def forget_samples(self) -> list[Finding]:
        for direction in self._directions:
            direction.samples.clear()
        for controls in self._calibrated.controls.values() if self._calibrated else ():
            controls.forget_controls()
        return [direction.leak for direction in self._directions if direction.leak]

    async def probe(self, seconds: float) -> Status:
        for direction in self._directions:
            direction.detector.advance(seconds)
        self._may_burst = {direction for direction in self._directions if not direction.leak}
        calibrated = await self._current_calibration()
        try:
            failed_controls = await self._sample_until_settled(calibrated)
        except PromptTooLongError:
            self._calibrated = None
            raise
        failed = bool(failed_controls) and self.session.case.target.caching
        self._failed_probes = self._failed_probes + 1 if failed else 0
        if failed:
            self.forget_samples()
        return self._verdicts(calibrated).status(self._directions, failed_controls)

    def _verdicts(self, calibrated: Calibrated) -> CacheVerdicts:
        return CacheVerdicts(self.session.kept, calibrated, self.session.case.target.caching)

    async def _current_calibration(self) -> Calibrated:
        failed = self._failed_probes
        is_due = failed in _EARLY_RECALIBRATIONS or (failed > 0 and failed % _LATE_RECALIBRATIONS_EVERY == 0)
        if self._calibrated is None or is_due:
            self._failed_probes += is_due
            fresh = await calibrate(self.session, self._callers, self._settings)
            # If the cache is only away for now, the old calibration will see it return.
            if self._calibrated is None or fresh.found_hits:
                self._calibrated = fresh
                self.forget_samples()
        return self._calibrated

    async def _sample_until_settled(self, calibrated: Calibrated) -> list[str]:
        """Run one round, or more while a verdict wants them. Returns the identities whose control failed."""
        for _ in range(_MOST_ROUNDS * max(map(len, self._by_owner.values()))):
            number, failed_controls = next(self._rounds), []
            sampled = [directions[number % len(directions)] for directions in self._by_owner.values()]
            for direction in sampled:
                had_leak = direction.leak is not None
                if not await self._sample_until_controlled(calibrated, direction):
                    failed_controls.append(direction.owner)
                if direction.leak and not had_leak:
                    # The alarm must not wait for the other directions, and their earlier samples no longer count.
                    self.forget_samples()
                    return []
            expects_cache = self.session.case.target.caching or not failed_controls
            if failed_controls and expects_cache:
                break
            for direction in self._directions:
                direction.review(calibrated.controls[direction.observer], expects_cache)
            still_leaks = any(direction.in_doubt and not direction.samples for direction in sampled)
            if still_leaks or not any(
                self._wants_more(calibrated, direction, expects_cache) for direction in self._directions
            ):
                break
        return failed_controls

    def _wants_more(self, calibrated: Calibrated, direction: WatchedDirection, expects_cache: bool) -> bool:
        if expects_cache:
            return direction.wants_more_samples(calibrated.controls[direction.observer])
        return direction.in_doubt or len(direction.samples) < SAMPLES_WITHOUT_A_CACHE

    async def _sample_until_controlled(self, calibrated: Calibrated, direction: WatchedDirection) -> bool:
        # A control that has been failing gets fewer tries, and one that never worked gets one.
        tolerance = 1 if not calibrated.found_hits else 2 if self._failed_probes else _LEAD_OF_FAILURES
        lead, leak = 0, direction.leak
        for _ in range(_MOST_TRIES):
            held = await self._sample(calibrated, direction)
            lead += 0 if held is None else 1 if held else -1
            if lead > 0 or lead <= -tolerance or direction.leak is not leak:
                break
        return lead > 0

    async def _sample(self, calibrated: Calibrated, direction: WatchedDirection) -> bool | None:
        """Returns whether the owner's control worked, or None if a retry or missing counters spoiled the sample.

        The control repeats the owner's text before the observer sends it, so it cannot evict what is looked for.
        """
        prober, controls = calibrated.prober, calibrated.controls[direction.observer]
        text, cold, repeat = await calibrated.prime_and_repeat(direction.owner)
        probe = await prober.probe(prober.callers[direction.observer].probes, text, calibrated.setup)
        held = calibrated.controls[direction.owner].add(cold, repeat) if cold else None
        if probe is None:
            return None
        suspicious, counted = controls.suspects(probe), controls.counts_hit(probe)
        if held and not suspicious and controls.cannot_judge(probe):
            return None
        readings = {"priming": cold and asdict(cold), "repeat": asdict(repeat), "probe": asdict(probe)}
        self.session.record(
            SAMPLE, owner=direction.owner, observer=direction.observer, control=held, suspicious=suspicious, **readings
        )
        direction.add(suspicious, controls)
        patience = max(direction.patience(controls), PATIENCE_AFTER_A_COUNTED_HIT * counted)
        if not calibrated.found_hits and controls.suspects(repeat):
            patience = max(patience, _PATIENCE_WITH_A_NEW_CACHE)
        if counted:
            direction.doubt()
        if suspicious and direction in self._may_burst:
            await self._confirm(calibrated, direction, patience)
        return held

    async def _confirm(self, calibrated: Calibrated, direction: WatchedDirection, patience: int) -> None:
        self._may_burst.remove(direction)
        self.bursts += 1
        gateway_replies = self.session.meter.gateway_replies
        burst = await run_burst(
            calibrated.prober, calibrated.setup, direction, calibrated.controls[direction.observer], patience
        )
        if burst.alarm:
            leak = self._verdicts(calibrated).leak(direction, burst)
            # Only this burst's replies count, since a failover may have led around the gateway.
            through_gateway = self.session.meter.gateway_replies > gateway_replies
            direction.doubt(advised_for_gateway(leak) if through_gateway else leak)
        elif burst.leans_to_a_leak:
            direction.doubt()
