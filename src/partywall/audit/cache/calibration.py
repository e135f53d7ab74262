"""Find the cheapest requests in which each caller sees its own hits.

1. Lengthen a text until a repeat of it hits: first by the counters, then by any sign.
2. If none does, prime heavily, for a large pool or a cache that admits only popular prompts.
3. Prime more until the hit recurs, so that every replica is likely to be reached.
4. Confirm the result for every caller.

`timing` then looks for a setup in which the clocks show those hits.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from partywall.audit.cache.baseline import Baseline
from partywall.audit.cache.classifier import HitClassifier
from partywall.audit.cache.lengths import COMMON_TOKENS, LENGTHS, LONG_TOKENS, Lengths
from partywall.audit.cache.prober import Prober
from partywall.audit.cache.sender import HitTest
from partywall.audit.cache.trials import NOTE, Reading, Setup, Trial
from partywall.audit.session import Session

MOST_PRIMINGS = 24
_EFFORT_TOKENS = 40_000
_HITS_THAT_RULE_OUT_LUCK = 4
_PRIMINGS_THAT_NOISE_MAY_EXPLAIN = 6
_HITS_TO_TRUST_COUNTERS = 3
_HITS_TO_TRUST_A_CLOCK = 6


def share_setup(session: Session, setup: Setup) -> None:
    """Leaves a setup in which callers saw their own hits for the later checks of the same target."""
    session.learned[_setup_key(session)] = setup


def shared_setup(session: Session) -> Setup | None:
    return session.learned.get(_setup_key(session))


def _setup_key(session: Session) -> tuple[str, ...]:
    target = session.case.target
    return "cache setup", target.name, target.api, target.model


class Calibration:
    def __init__(
        self,
        prober: Prober,
        start: Setup,
        most_tokens: int,
        steps: Sequence[int] = LENGTHS,
        effort_tokens: int = _EFFORT_TOKENS,
        *,
        clear_hits_only: bool = False,
    ) -> None:
        """`effort_tokens` is the most that is spent on repeating one text that has shown no hit.

        With `clear_hits_only`, a slightly quicker repeat is not followed up: only a statistical test could use it.
        """
        self._clear_hits_only = clear_hits_only
        self._showed_nothing: set[tuple[str, Setup]] = set()
        self.prober = prober
        self.start = start
        self._effort_tokens = effort_tokens
        context = prober.session.case.target.context_tokens or math.inf
        self.lengths = Lengths(
            int(min(most_tokens, context * 0.95 - prober.overhead_tokens - 32)),
            steps,
            self._tokens_within,
            lambda tokens: prober.session.record(NOTE, refused_tokens=tokens),
        )

    async def first_hit(self) -> Setup | None:
        """Returns the cheapest setup found in which every caller that ever hits, hits reliably."""
        first, *others = self.prober.callers
        setup = None
        if self.prober.reports_counters:
            setup = await self._lengthen(first, self.start, self.by_counter, up_to=COMMON_TOKENS)
        setup = setup or await self._lengthen(first, self.start, self.by_any_sign)
        setup = setup or await self._prime_heavily(self.by_any_sign)
        for name in others:
            if setup is None:
                setup = await self._lengthen(name, self.lengths.longest(self.start), self.by_any_sign)
            elif not await self._recurs(name, setup, self.by_any_sign):
                setup = await self._lengthen(name, setup, self.by_any_sign) or setup
        return await self._confirm(setup)

    async def after_false_start(self) -> Setup | None:
        """Noise can pass for a first hit, and end the search before it has tried many primings."""
        return await self._confirm(await self._prime_heavily(self._by_clear_sign))

    async def with_counters(self, setup: Setup) -> Setup | None:
        """Counters may need a longer prompt than timing does, or appear only in replies that are not streamed."""
        if self._counters_work(setup):
            return setup
        start = replace(setup, stream=setup.stream and self.prober.session.case.target.must_stream)
        for name in self.prober.callers:
            if await self._counts_a_long_hit(name, start):
                return await self._confirm(await self._lengthen(name, start, self.by_counter, up_to=LONG_TOKENS))
        return None

    async def classifier(self, setup: Setup, least_share: float, share_of_saving: float) -> HitClassifier | None:
        """Returns a rule for single probes, if the first caller's hits stand clear of every miss on some channel."""
        name = self.prober.first_caller
        while True:
            baseline = replace(self.prober.baseline(name, setup), least_share=least_share)
            repeats = [each.probe for each in self.prober.control(name, setup).repeats]
            if (counted := sum(map(baseline.shows_hit, repeats))) >= _HITS_TO_TRUST_COUNTERS:
                return HitClassifier(baseline)
            fewest_misses = len(repeats) - counted
            for clock in ("server", "first_token"):
                hits = [each.seconds[clock] for each in repeats if baseline.is_clearly_quick(each, clock)]
                if len(hits) >= _HITS_TO_TRUST_A_CLOCK:
                    speed = median(hits) / median(baseline.recent_times(clock))
                    return HitClassifier(baseline, {clock: speed}, share_of_saving)
                fewest_misses = min(fewest_misses, len(repeats) - len(hits))
            # One repeat may be late, as on a busy server.
            if fewest_misses > 1:
                return None
            await self.prober.own_trial(name, setup)

    def by_counter(self, trial: Trial, probe: Reading) -> bool:
        return self._baseline(trial).shows_hit(probe)

    def by_time(self, trial: Trial, probe: Reading) -> bool:
        baseline = self._baseline(trial)
        if self._clear_hits_only:
            return any(baseline.is_clearly_quick(probe, clock) for clock in probe.seconds)
        return baseline.is_quick(probe)

    def by_any_sign(self, trial: Trial, probe: Reading) -> bool:
        return self.by_counter(trial, probe) or self.by_time(trial, probe)

    def _by_clear_sign(self, trial: Trial, probe: Reading) -> bool:
        return self.by_counter(trial, probe) or self._baseline(trial).is_quick(probe, 0.6)

    async def _lengthen(self, name: str, start: Setup, is_hit: HitTest, up_to: float = math.inf) -> Setup | None:
        async def attempt(setup: Setup) -> Setup | None:
            return await self._find_primings(name, setup, self._light_primings(setup.tokens), is_hit)

        return await self.lengths.search(start, attempt, up_to)

    async def _prime_heavily(self, is_hit: HitTest) -> Setup | None:
        shortest = replace(self.start, tokens=min(self.start.tokens, self.lengths.most_tokens))
        for setup in dict.fromkeys((shortest, self.lengths.common(self.start), self.lengths.longest(self.start))):
            primings = self._heavy_primings(setup.tokens)
            if primings > self._light_primings(setup.tokens) and (
                found := await self._find_primings(self.prober.first_caller, setup, primings, is_hit)
            ):
                return found
        return None

    async def _find_primings(self, name: str, start: Setup, most: int, is_hit: HitTest) -> Setup | None:
        """Repeat one text up to `most` times. A hit that then does not recur means a pool, so prime more."""
        most = max(most, start.primings)
        found = await self._repeat_until_hit(name, replace(start, primings=most), is_hit)
        if found is None:
            return None
        control = self.prober.control(name, found)
        may_be_noise = not control.counter_tally.hits
        if not may_be_noise:
            most, is_hit = max(most, MOST_PRIMINGS), self.by_counter
        elif any(self.prober.baseline(name, found).is_quick(repeat.probe, 0.5) for repeat in control.repeats):
            most = max(most, self._heavy_primings(start.tokens))
        primings = max(found.primings, start.primings)
        while not await self._recurs(name, replace(start, primings=primings), is_hit):
            if primings >= most:
                return None
            primings = min(primings * 2, most)
            if may_be_noise and primings >= _PRIMINGS_THAT_NOISE_MAY_EXPLAIN:
                may_be_noise = False
                if setup := await self._without_more_primings(name, start, is_hit):
                    return setup
        return replace(start, primings=primings)

    async def _repeat_until_hit(self, name: str, setup: Setup, is_hit: HitTest) -> Setup | None:
        primes, probes = self.prober.callers[name]
        if primes is not probes:
            # Across routes, a second probe would hit the first one's entry, so only the last request probes.
            return replace(setup, primings=1) if is_hit(*await self.prober.own_trial(name, setup)) else None
        if (name, setup) in self._showed_nothing:
            return None
        _, trial, probe = await self.prober.repeat(name, setup, until=is_hit)
        hit = is_hit(trial, probe)
        if not self.by_any_sign(trial, probe):
            self._showed_nothing.add((name, setup))
        self.prober.keep(trial)
        return trial.setup if hit else None

    async def _without_more_primings(self, name: str, start: Setup, is_hit: HitTest) -> Setup | None:
        """Noise hides hits just as a pool does, but a longer text cures only noise, and costs far less."""
        for setup in dict.fromkeys((start, self.lengths.longer(start, start.tokens))):
            with self.lengths.unless_too_long(setup):
                if await self._recurs(name, setup, is_hit, _HITS_THAT_RULE_OUT_LUCK):
                    return setup
        return None

    async def _recurs(self, name: str, setup: Setup, is_hit: HitTest, times: int = 2) -> bool:
        # Needing several primings suggests a pool, where two hits in a row can be luck.
        for _ in range(times if setup.primings == 1 else _HITS_THAT_RULE_OUT_LUCK):
            if not is_hit(*await self.prober.own_trial(name, setup)):
                return False
        return True

    async def _confirm(self, setup: Setup | None) -> Setup | None:
        if setup is None:
            return None
        for name in self.prober.callers:
            control = self.prober.control(name, setup)
            while len(control.repeats) < (5 if self._counters_work(setup) and not control.counter_works else 2):
                await self.prober.own_trial(name, setup)
        return setup

    async def _counts_a_long_hit(self, name: str, start: Setup) -> bool:
        while (setup := self.lengths.longest(start)).tokens > start.tokens:
            with self.lengths.unless_too_long(setup):
                return self.by_counter(*await self.prober.own_trial(name, setup))
        return self.by_counter(*await self.prober.own_trial(name, start))

    def _light_primings(self, tokens: int) -> int:
        return max(2 if tokens < 10_000 else 1, min(4, self._effort_tokens // 2 // tokens))

    def _heavy_primings(self, tokens: int) -> int:
        return min(MOST_PRIMINGS, self._effort_tokens // tokens)

    def _baseline(self, trial: Trial) -> Baseline:
        baseline = self.prober.baseline(trial.observer, trial.setup)
        if trial.priming is None or trial.priming in baseline.readings[-1:]:
            return baseline
        return baseline.with_reading(trial.priming)

    def _counters_work(self, setup: Setup) -> bool:
        return any(self.prober.control(name, setup).counter_works for name in self.prober.callers)

    def _tokens_within(self, share_of_timeout: float) -> float:
        """Returns the longest prompt that should be answered in that time, judging by the longest so far."""
        caller = self.prober.evidence.callers[self.prober.first_caller]
        measured = [setup for setup in caller.controls if caller.baseline(setup).readings]
        if not measured:
            return math.inf
        setup = max(measured, key=lambda setup: setup.tokens)
        seconds = min(caller.baseline(setup).recent_times("total"))
        allowed = self.prober.session.case.target.timeout_seconds * share_of_timeout
        return max(setup.tokens, setup.tokens * allowed / max(seconds, 1e-6))
