"""Confirm a suspicion with fresh, randomised trials. The sample that raised it is no part of the evidence."""

import math
from dataclasses import dataclass

from partywall.audit.cache.prober import Prober
from partywall.audit.cache.trials import CHANNELS, Setup
from partywall.stats.sequential import SequentialTest
from partywall.workflows.watch.controls import RecentControls
from partywall.workflows.watch.direction import WatchedDirection

PATIENCE_AFTER_A_COUNTED_HIT = 40
_MOST_TRIALS = 300
_EXAMPLES = 4
_LOG_WEALTH_ENCOURAGING = math.log(2)
_LOG_WEALTH_SUSPECT = math.log(20)


@dataclass(frozen=True)
class Burst:
    trials: int
    log_wealth: float
    channel: str
    alarm: bool

    @property
    def leans_to_a_leak(self) -> bool:
        return self.log_wealth >= _LOG_WEALTH_SUSPECT


async def run_burst(
    prober: Prober, setup: Setup, direction: WatchedDirection, controls: RecentControls, patience: int
) -> Burst:
    """Go on until the alarm, or for `patience` trials and then as long as the evidence is encouraging."""
    test = SequentialTest(CHANNELS)
    for primed, readings in ((False, controls.colds), (True, controls.repeats)):
        for reading in list(readings)[-_EXAMPLES:]:
            test.learn(controls.classifier.values(reading), primed)
    trials = 0
    try:
        while trials < _MOST_TRIALS and test.log_wealth < direction.detector.log_wealth_needed:
            if trials >= patience and max(test.log_wealth_by_channel.values()) < _LOG_WEALTH_ENCOURAGING:
                break
            trial, _ = await prober.flip(direction.owner, direction.observer, setup, 0.5)
            prober.record(trial)
            if trial.probe:
                trials += 1
                test.observe(controls.classifier.values(trial.probe), trial.primed, trial.chance)
                if trial.primed and controls.counts_hit(trial.probe):
                    patience = max(patience, trials + PATIENCE_AFTER_A_COUNTED_HIT)
    finally:
        # A burst that an outage cuts short must pay its losses too, or the rate of false alarms would not hold.
        alarm = direction.detector.settle(test.log_wealth)
    return Burst(trials, test.log_wealth, test.best_channel, alarm)
