"""Measure a cache's granularity and lifetime, with one identity's own text."""

import math

from partywall.audit.cache.prober import Prober
from partywall.audit.cache.trials import MEASURED, Setup
from partywall.audit.text import random_words

_EXTRA_WORDS = (0, 1, 3, 10, 23, 71, 140, 300)
_WAITS = 6


async def measure_granularity(prober: Prober, name: str, setup: Setup) -> None:
    """Hits on texts of many lengths differ by multiples of the block size."""
    if not prober.control(name, setup).counter_works:
        prober.session.record(MEASURED, summary="Granularity was not measured: that needs hit counters.", figures={})
        return
    counts = []
    for extra in _EXTRA_WORDS:
        text = f"{prober.text(setup.tokens)} {random_words(prober.session.random, extra)}"
        await prober.prime(name, text, setup)
        if (probe := await prober.probe(prober.callers[name].probes, text, setup)) and probe.cached:
            counts.append(probe.cached)
    if step := math.gcd(*(count - counts[0] for count in counts)):
        summary = f"Hits come in steps of {step:,} tokens." if step > 1 else "Hits are counted to the token."
        prober.session.record(MEASURED, summary=summary, figures={"granularity_tokens": step})
    else:
        prober.session.record(MEASURED, summary="Hits did not grow over 300 more words.", figures={})


async def measure_lifetime(prober: Prober, name: str, setup: Setup, longest_seconds: float) -> None:
    """Each wait has its own text, since a hit renews an entry."""
    alive = 0.0
    for halvings in reversed(range(_WAITS)):
        wait = longest_seconds / 2**halvings
        if 2 * wait >= prober.meter.seconds_left:
            break
        prober.session.progress(f"waiting {wait:g} s to measure the lifetime")
        if not (await _hits_after(prober, name, setup, wait) or await _hits_after(prober, name, setup, wait)):
            summary = f"An unused entry lived between {alive:g} and {wait:g} s."
            figures = {"lifetime_seconds": {"at_least": alive, "under": wait}}
            prober.session.record(MEASURED, summary=summary, figures=figures)
            return
        alive = wait
    summary = f"An unused entry lived at least {alive:g} s."
    prober.session.record(MEASURED, summary=summary, figures={"lifetime_seconds": {"at_least": alive}})


async def _hits_after(prober: Prober, name: str, setup: Setup, seconds: float) -> bool:
    control, text = prober.control(name, setup), prober.text(setup.tokens)
    await prober.prime(name, text, setup)
    await prober.meter.pause(seconds)
    probe = await prober.probe(prober.callers[name].probes, text, setup)
    return probe is not None and control.is_hit(probe, control.score(probe))
