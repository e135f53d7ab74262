"""Find hits that show only some time after the text was sent, as with a slow write or a copy between replicas."""

from dataclasses import replace

from partywall.audit.cache.baseline import Baseline
from partywall.audit.cache.prober import Prober
from partywall.audit.cache.trials import Pair, Reading, Setup, Trial

_SHORTEST_WAIT_MS = 125
_SLOW_WRITE_MS = 2000
# An older text would more likely have been evicted.
SLOW_SHARING_SECONDS = 16
_QUICK = 0.7


async def wait_to_store(prober: Prober, name: str, setup: Setup) -> Setup | None:
    """Returns `setup` with a wait after which the caller seems to hit its own text."""
    if not _seems_hit(prober, *await prober.own_trial(name, replace(setup, wait_ms=_SLOW_WRITE_MS))):
        return None
    return await _shortest_wait(prober, Pair(name, name), setup, _SLOW_WRITE_MS)


async def wait_to_share(prober: Prober, pair: Pair, setup: Setup) -> Setup | None:
    """Returns `setup` with a longer wait, after which the observer seems to hit. That is only a hint."""
    late = await prober.late_trial(pair, setup, SLOW_SHARING_SECONDS)
    if late is None or not _seems_hit(prober, *late):
        return None
    # Rule out noise with another old text before spending time on waits.
    again = None if _is_counted(prober, *late) else await prober.late_trial(pair, setup, SLOW_SHARING_SECONDS)
    if again and not _seems_hit(prober, *again):
        return None
    return await _shortest_wait(prober, pair, setup, late[0].setup.wait_ms)


async def _shortest_wait(prober: Prober, pair: Pair, setup: Setup, enough_ms: int) -> Setup | None:
    wait_ms = max(_SHORTEST_WAIT_MS, setup.wait_ms * 2)
    while wait_ms <= min(enough_ms * 2, SLOW_SHARING_SECONDS * 1000):
        candidate = replace(setup, wait_ms=wait_ms)
        for _ in range(2):
            if not _seems_hit(prober, *await prober.trial(pair.owner, pair.observer, candidate, 1, pair.borrowed)):
                break
        else:
            return candidate
        wait_ms *= 2
    return None


def _is_counted(prober: Prober, trial: Trial, probe: Reading) -> bool:
    return prober.baseline(trial.observer, trial.setup).shows_credible_hit(probe)


def _seems_hit(prober: Prober, trial: Trial, probe: Reading) -> bool:
    baselines = [prober.baseline(trial.observer, trial.setup)]
    if trial.priming:
        # Drift can make a probe quicker than older fresh prompts, but hardly than the one just before it.
        baselines.append(Baseline(trial.setup.tokens, (trial.priming,)))
    return _is_counted(prober, trial, probe) or all(baseline.is_quick(probe, _QUICK) for baseline in baselines)
