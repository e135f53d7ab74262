"""The evidence that one identity can see what another sent."""

import math
from collections import Counter
from itertools import groupby

from partywall.audit.cache.classifier import HitClassifier
from partywall.audit.cache.control import CallerHistory, ScoredTrial
from partywall.audit.cache.trials import CHANNELS, CLOCKS, COUNTER, Pair, Reading, Setup, Trial
from partywall.stats.sequential import SequentialTest, log_sum

_LOG_WEALTH_SUSPECT = math.log(3)
_COLD_READINGS_TO_TRUST_A_COUNTER_ALONE = 12
_TRIALS_THAT_OUTWEIGH_A_GROUP_HINT = 60
_LOG_WEALTH_OF_A_HINT = math.log(12)
_COIN_FLIPS_THAT_OUTWEIGH_A_HINT = 40
_RETURN_HITS_FOR_PROOF = 3


class Direction:
    """The trials in which one observer probed for one owner's text, and the tests on them."""

    def __init__(self, pair: Pair, observer: CallerHistory, alpha: float) -> None:
        self.pair = pair
        self.alpha = alpha
        self.scored: list[ScoredTrial] = []
        """Trials of this pair alone. Only these can show a leak."""
        self.in_groups: list[ScoredTrial] = []
        """Trials with several owners. They can bound a leak, but not say whose text was seen."""
        self.returns: list[ScoredTrial] = []
        """The ends of round trips, in which the observer sent the owner's extension."""
        self.retried: Counter[bool] = Counter()
        self.tests: dict[Setup, SequentialTest] = {}
        self.log_wealth_trace: list[float] = []
        self._observer = observer
        self._group_test = SequentialTest(CHANNELS, two_sided=True)
        self._hints: dict[Setup, SequentialTest] = {}
        self._failures = SequentialTest(["failed"])
        self._unreported: Counter[Setup] = Counter()
        self._proved_by_counter = False

    def add(self, scored: ScoredTrial) -> None:
        trial = scored.trial
        baseline = self._observer.baseline(trial.setup)
        values = HitClassifier(baseline).values(scored.probe)
        unreported = baseline.is_unreported(scored.probe)
        self._failures.observe({"failed": -unreported}, trial.primed, trial.chance)
        if unreported and trial.primed:
            self._unreported[trial.setup] += 1
        if trial.earlier_owners:
            self.in_groups.append(scored)
            self._group_test.observe(values, trial.primed, trial.chance)
            return
        self.scored.append(scored)
        if trial.opens_round_trip or trial.setup in self._hints:
            self.add_to_hint(trial.setup, scored.probe, primed=trial.primed)
        self._test_for(trial.setup).observe(values, trial.primed, trial.chance)
        # Each further setup is staked half as much as the one before, so all stakes together stay under 1.
        stakes = (test.log_wealth - rank * math.log(2) for rank, test in enumerate(self.tests.values(), 1))
        self.log_wealth_trace.append(log_sum(stakes))

    def add_return(self, scored: ScoredTrial) -> None:
        self.returns.append(scored)
        self.review_counters()

    def add_to_hint(self, setup: Setup, reading: Reading, *, primed: bool) -> None:
        """No coin chooses the arms of round trips, so a difference between them is a hint and never a proof."""
        if setup not in self._hints:
            self._hints[setup] = SequentialTest(CLOCKS, two_sided=True)
        self._hints[setup].observe(reading.seconds, primed)

    def add_retried(self, trial: Trial) -> None:
        self.retried[trial.primed] += 1
        self._failures.observe({"failed": -1}, trial.primed, trial.chance)

    def review_counters(self) -> None:
        """Call when the latest trial's cold readings are in the baseline."""
        self._proved_by_counter = self._proved_by_counter or self._counters_prove_it() or self.proved_by_returns

    @property
    def return_hits(self) -> list[ScoredTrial]:
        """The returns that hit the owner's extension, by counters that never call a fresh prompt a hit."""
        hits = [each for each in self.returns if each.probe.reused_extension(each.trial.setup)]
        return [each for each in hits if not self._observer.baseline(each.trial.setup).false_hits]

    @property
    def proved_by_returns(self) -> bool:
        return len(self.return_hits) >= _RETURN_HITS_FOR_PROOF

    @property
    def met_failures(self) -> bool:
        """A probe was retried, or came without counters. Only coin flips can tell whether that follows the priming."""
        return bool(self.retried or self._unreported)

    @property
    def p_value(self) -> float:
        return math.exp(-max([0.0, *self.log_wealth_trace]))

    @property
    def proof(self) -> str | None:
        """The channel that shows sharing, if one does."""
        if self._proved_by_counter:
            return COUNTER
        return self.tests[self.strongest_setup].best_channel if self.p_value <= self.alpha else None

    @property
    def strongest_setup(self) -> Setup:
        if self._proved_by_counter and (hits := self.counter_hits(self.scored) or self.return_hits):
            return hits[-1].trial.setup
        return max(self.tests, key=lambda setup: self.tests[setup].peak_log_wealth)

    def counter_hits(self, scored: list[ScoredTrial]) -> list[ScoredTrial]:
        """Returns the primed probes that the counters credibly called hits."""
        hits = []
        for setup, trials in groupby(scored, key=lambda each: each.trial.setup):
            baseline = self._observer.baseline(setup)
            hits += [each for each in trials if each.trial.primed and baseline.shows_credible_hit(each.probe)]
        return hits

    def log_wealth_at(self, setup: Setup) -> float:
        """Returns the evidence on the channel that has gained most."""
        return max(self.tests[setup].log_wealth_by_channel.values()) if setup in self.tests else 0.0

    @property
    def suspect_setup(self) -> Setup | None:
        """The setup in which the evidence leans towards a leak without proving one. No pass is given while it does."""
        if hits := self.counter_hits(self.scored) or self.return_hits:
            return hits[-1].trial.setup
        leaning = [setup for setup, test in self.tests.items() if test.log_wealth >= _LOG_WEALTH_SUSPECT]
        leaning.sort(key=self.log_wealth_at, reverse=True)
        hinted = self._group_test.log_wealth >= _LOG_WEALTH_SUSPECT
        if hinted and len(self.scored) < _TRIALS_THAT_OUTWEIGH_A_GROUP_HINT:
            leaning.append(self.in_groups[-1].trial.setup)
        for setup, hint in self._hints.items():
            flips = (each.trial.setup == setup and each.trial.chance < 1 for each in self.scored)
            if hint.log_wealth >= _LOG_WEALTH_OF_A_HINT and sum(flips) < _COIN_FLIPS_THAT_OUTWEIGH_A_HINT:
                leaning.append(setup)
        return leaning[0] if leaning else None

    @property
    def failures_follow_priming(self) -> bool:
        """If it is hits that fail, or come without counters, the other probes are no fair sample."""
        only_when_primed = sum(n for s, n in self._unreported.items() if self._observer.baseline(s).always_reported)
        return self.failures_are_proven or self._failures.log_wealth >= _LOG_WEALTH_SUSPECT or only_when_primed >= 2

    @property
    def failures_are_proven(self) -> bool:
        """No further trial can lead to a pass."""
        return self._failures.p_value <= self.alpha

    def _counters_prove_it(self) -> bool:
        hits = self.counter_hits(self.scored)
        if len(hits) < 2:
            return False
        setup = hits[-1].trial.setup
        baseline = self._observer.baseline(setup)
        covering = [hit for hit in hits if hit.trial.setup == setup and baseline.covers_text(hit.probe)]
        decoy_missed = any(each.trial.setup == setup and not each.trial.primed for each in self.scored)
        # The fresh texts with which the observer opened round trips are decoys too.
        decoy_missed |= self._observer.control(setup).round_trips >= 3
        if self._observer.counter_setups:
            return len(covering) >= 2 and decoy_missed
        # No control has tested this counter, so it needs more hits, and more fresh prompts without one.
        return len(covering) >= 4 and decoy_missed and len(baseline.readings) >= _COLD_READINGS_TO_TRUST_A_COUNTER_ALONE

    def _test_for(self, setup: Setup) -> SequentialTest:
        if setup not in self.tests:
            # The owner does the same in both arms, so primed probes being slower would tell its text just as well.
            self.tests[setup] = test = SequentialTest(CHANNELS, two_sided=True)
            for cold in self._observer.baseline(setup).readings[-4:]:
                test.learn(cold.seconds, primed=False)
            for repeat in self._observer.control(setup).repeats[-4:]:
                test.learn(repeat.probe.seconds, primed=True)
        return self.tests[setup]
