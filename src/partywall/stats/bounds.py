"""How large a hit rate could have gone unseen. Both bounds hold at any stopping time."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

CONFIDENCE = 0.95
_HALVINGS = 14
BOUND_PRECISION = 2**-_HALVINGS


class Tally(NamedTuple):
    """How many trials looked like a hit, of how many."""

    hits: int
    trials: int

    @classmethod
    def of(cls, calls: Collection[bool]) -> "Tally":
        return cls(sum(calls), len(calls))


def bound_after_misses(trials: int) -> float:
    """Returns the bound from a signal that shows every hit and nothing else, and has shown none."""
    return 1 - math.pow(1 - CONFIDENCE, 1 / trials) if trials else 1.0


@lru_cache(maxsize=256)
def rules_out(rate: float, primed: Tally, fresh: Tally, control: Tally) -> bool:
    """Says whether a noisy signal excludes a hit rate of `rate` or more.

    At that rate, primed trials look like hits at least as often as `(1 - rate) * fresh + rate * control`. The test is
    universal inference (Wasserman, Ramdas and Balakrishnan, 2020): a mixture's likelihood for "no leak", over the best
    likelihood under that inequality. A control that looks like fresh trials therefore excludes nothing.
    """
    both_arms = Tally(primed.hits + fresh.hits, primed.trials + fresh.trials)
    no_leak = _log_beta_mixture(both_arms, 0.5, 4) + _log_beta_mixture(control, 4, 0.5)
    leak = _log_best_likelihood(((primed, 1.0), (fresh, rate - 1), (control, -rate)))
    return no_leak - leak >= -math.log(1 - CONFIDENCE)


@lru_cache(maxsize=256)
def bound_from_noisy_signal(primed: Tally, fresh: Tally, control: Tally) -> float:
    """Returns the smallest rate that `rules_out` excludes, or 1."""
    return _first_true(lambda rate: rules_out(rate, primed, fresh, control), 1.0, steps=_HALVINGS)


def _log_beta_mixture(tally: Tally, a: float, b: float) -> float:
    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    return log_beta(a + tally.hits, b + tally.trials - tally.hits) - log_beta(a, b)


def _log_best_likelihood(terms: tuple[tuple[Tally, float], ...]) -> float:
    """Bounds from above the largest log-likelihood with `sum(weight * probability) >= 0`, by its Lagrange dual."""

    def slack(multiplier: float) -> float:
        return sum(weight * _tilted_estimate(tally, multiplier * weight) for tally, weight in terms)

    multiplier = _first_true(lambda value: slack(value) >= 0, 1e3 * (1 + sum(t.trials for t, _ in terms)), steps=40)
    fitted = (_log_likelihood(tally, _tilted_estimate(tally, multiplier * weight)) for tally, weight in terms)
    return sum(fitted) + multiplier * slack(multiplier)


def _tilted_estimate(tally: Tally, tilt: float) -> float:
    """Returns the probability p that maximises the log-likelihood plus `tilt * p`."""
    if tilt > 0:
        return 1 - _tilted_estimate(Tally(tally.trials - tally.hits, tally.trials), -tilt)
    if not tally.hits:
        return 0.0
    total = tally.trials - tilt
    return min(1.0, 2 * tally.hits / (total + math.sqrt(max(0.0, total**2 + 4 * tilt * tally.hits))))


def _log_likelihood(tally: Tally, probability: float) -> float:
    outcomes = ((tally.hits, probability), (tally.trials - tally.hits, 1 - probability))
    return sum(count * math.log(max(chance, 1e-300)) for count, chance in outcomes if count)


def _first_true(holds: Callable[[float], bool], high: float, steps: int) -> float:
    low = 0.0
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
