"""Find the cheapest requests in which each identity sees its own hits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from partywall.audit.cache.calibration import Calibration
from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.prober import Prober
from partywall.audit.cache.sender import Endpoints, reading_of
from partywall.audit.cache.settings import PrefixCacheSettings
from partywall.audit.cache.timing import TimingSearch
from partywall.audit.cache.trials import Reading, Setup
from partywall.audit.endpoint import streams_by_default
from partywall.audit.session import Session
from partywall.workflows.watch.controls import RecentControls

_WARM_UP_ROUNDS = 3
_COIN_FLIPS_BESIDE_COUNTERS = 20


@dataclass(frozen=True)
class Calibrated:
    """How a target is probed, and what each identity's own hits look like there."""

    prober: Prober
    setup: Setup
    controls: dict[str, RecentControls]
    found_hits: bool

    async def prime_and_repeat(self, name: str) -> tuple[str, Reading | None, Reading]:
        """Returns a fresh text, its cold reading unless that was retried, and the reading of a repeat."""
        text = self.prober.text(self.setup.tokens)
        cold = await self.prober.prime(name, text, self.setup)
        return text, cold, reading_of(await self.prober.send(self.prober.callers[name].probes, text, self.setup))


async def calibrate(session: Session, callers: Mapping[str, Endpoints], settings: PrefixCacheSettings) -> Calibrated:
    target, prober = session.case.target, Prober(session, callers, Evidence(), public_prefix=settings.public_prefix())
    start = Setup(settings.prompt_tokens, settings.primings, streams_by_default(target), settings.placements[0])
    await prober.start(start)
    calibration = Calibration(prober, start, max(settings.max_prompt_tokens, start.tokens))
    found = await _find_setup(calibration) if target.caching else None
    setup = found or await _setup_without_a_cache(calibration)
    speeds = {name: prober.control(name, setup).speeds for name in callers}
    # If noise hid one identity's hits, it starts with another's speeds. Its controls test those at every probe.
    fallback = next(filter(None, speeds.values()), {})
    controls = {name: RecentControls(setup.tokens, own or fallback) for name, own in speeds.items()}
    calibrated = Calibrated(prober, setup, controls, found is not None)
    for name in list(callers) * _WARM_UP_ROUNDS:
        _, cold, repeat = await calibrated.prime_and_repeat(name)
        if cold:
            controls[name].add(cold, repeat)
    return calibrated


async def _find_setup(calibration: Calibration) -> Setup | None:
    """One setup serves every probe: if it can, one in which both counters and timing show a hit."""
    first, timing = await calibration.first_hit(), TimingSearch(calibration)
    if first is None:
        return None
    counted = await calibration.with_counters(first)
    if counted is None:
        return await timing.find(first)
    # Counters can hide a hit that timing shows. But a second signal is not worth a long search or a long prompt.
    for setup in dict.fromkeys((counted, calibration.lengths.common(counted))):
        with calibration.lengths.unless_too_long(setup):
            for name in calibration.prober.callers:
                if not await timing.shows(name, setup, _COIN_FLIPS_BESIDE_COUNTERS):
                    break
            else:
                return setup
    return counted


async def _setup_without_a_cache(calibration: Calibration) -> Setup:
    """Nothing caches now. A failover may change that, so use a length at which most caches work."""
    prober, start = calibration.prober, calibration.start
    while True:
        setup = replace(calibration.lengths.common(start), primings=max(2, start.primings))
        with calibration.lengths.unless_too_long(setup):
            await prober.send(prober.callers[prober.first_caller].primes, prober.text(setup.tokens), setup)
            return setup
