"""Show in a few requests whether one tenant's text is cached for that tenant, and for no other.

It finds faults that strike every time, and gives no bound. `SHARED` is a sign, which the full test must confirm.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from partywall.audit.budget import Meter
from partywall.audit.cache.baseline import SMALLEST_HIT_TOKENS, Baseline
from partywall.audit.cache.classifier import HitClassifier
from partywall.audit.cache.lengths import Lengths
from partywall.audit.cache.sender import UNSUPPORTED, Endpoints, Sender
from partywall.audit.cache.trials import Placement, Reading, Setup, Trial
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError

_ROUNDS_BY_COUNTER = 2
_ROUNDS_BY_TIME = 4
_ROUNDS_IN_DOUBT = 8
_SLOWEST_OWN_HIT = 0.7
_LEAST_SAVING_SECONDS = 0.002
_SHARE_OF_SAVING = 0.6
_OWNER, _OTHER = "owner", "other"


class UnsupportedError(TargetError):
    """The upstream refused even the shortest request of this kind."""


class QuickResult(Enum):
    APART = "the owner hit and the other tenant missed, every time"
    SHARED = "the other tenant seemed to hit"
    NO_HIT = "the owner did not hit its own text"
    NOT_RENDERED = "the template leaves the text out"


@dataclass(frozen=True)
class Round:
    """One fresh text, sent by its owner, by the owner again, and by the other tenant."""

    cold: Reading
    own: Reading
    other: Reading
    overhead: int = 0
    """The tokens of a request without the text. A tenant may find these in its own cache."""

    @property
    def classifier(self) -> HitClassifier:
        """Any reuse past the overhead counts. A clock is trusted if the owner's repeat was much quicker on it."""
        cold = replace(self.cold, cached=max(self.cold.reused, self.overhead))
        baseline = Baseline(max((cold.input or 0) - self.overhead, 4 * SMALLEST_HIT_TOKENS), (cold,), least_share=0)
        clock = "server" if all("server" in each.seconds for each in (cold, self.own, self.other)) else "total"
        miss, hit = cold.seconds[clock], self.own.seconds[clock]
        quick = hit < min(miss * _SLOWEST_OWN_HIT, miss - _LEAST_SAVING_SECONDS)
        return HitClassifier(baseline, {clock: hit / miss} if quick else {}, _SHARE_OF_SAVING)

    def counts_hit(self, reading: Reading) -> bool:
        return self.classifier.baseline.shows_hit(replace(reading, cached=reading.reused))

    def is_fast(self, reading: Reading) -> bool:
        return any(self.classifier.fast(reading).values())

    @property
    def owner_hit(self) -> bool:
        return self.counts_hit(self.own) or self.is_fast(self.own)


def judge(rounds: Sequence[Round], spare_rounds: int = 0) -> QuickResult | None:
    """Returns None while more rounds are needed. Time is noisy, so it takes more of them than counters do."""
    if any(each.counts_hit(each.other) for each in rounds):
        return QuickResult.SHARED
    counted = [each for each in rounds if each.counts_hit(each.own)]
    controlled = max(counted, [each for each in rounds if each.is_fast(each.own)], key=len)
    if len(rounds) - len(controlled) > spare_rounds:
        tiny = all(r.cold.input is not None and r.cold.input < r.overhead + SMALLEST_HIT_TOKENS for r in rounds)
        return QuickResult.NOT_RENDERED if tiny else QuickResult.NO_HIT
    by_counter, misses = controlled is counted, Baseline(0, tuple(each.cold for each in rounds))
    # One slow first request makes both later ones look fast, so a hit must beat the other rounds' misses too.
    fast = sum(each.is_fast(each.other) and misses.is_quick(each.other) for each in rounds)
    # Where the counters say miss, two fast replies are more often a busy machine than a tier that they do not count.
    needed = _ROUNDS_IN_DOUBT if by_counter and fast >= 2 else _ROUNDS_BY_TIME
    if fast >= needed / 2:
        return QuickResult.SHARED
    return QuickResult.APART if len(controlled) >= (_ROUNDS_BY_COUNTER if by_counter and not fast else needed) else None


@dataclass
class QuickTest:
    """The quick test of one upstream. Once the owner has hit, later runs keep that length and number of primings."""

    lengths: Sequence[int]
    """The lengths of text to try, in tokens, shortest first."""
    most_primings: int = 1
    """How often the owner may have to send a text before it is cached."""
    spare_rounds: int = 0
    """How many rounds may be made up for in which the owner did not hit."""
    public_prefix: str = ""
    """A text that all tenants may share. The fresh text comes after it."""
    found: Setup | None = None

    async def run(self, owner: Endpoint, other: Endpoint, meter: Meter, placement: Placement) -> QuickResult:
        callers = {_OWNER: Endpoints(owner, owner), _OTHER: Endpoints(other, other)}
        sender = Sender(callers, meter, random.Random(), self.public_prefix)
        start = replace(self.found or Setup(self.lengths[0], self.most_primings, stream=False), placement=placement)
        try:
            await sender.warm_up(_OTHER, start)
        except TargetError as error:
            if error.status in UNSUPPORTED:
                raise UnsupportedError(error.problem, error.remedy, status=error.status) from None
            raise
        await sender.learn_lengths(start)

        async def attempt(setup: Setup) -> QuickResult | None:
            result = await self._rounds(sender, setup)
            return None if result is QuickResult.NO_HIT else result

        lengths = Lengths(start.tokens if self.found else self.lengths[-1], self.lengths)
        return await lengths.search(start, attempt) or QuickResult.NO_HIT

    async def _rounds(self, sender: Sender, setup: Setup) -> QuickResult:
        def owner_hit(trial: Trial, own: Reading) -> bool:
            return bool(trial.priming and Round(trial.priming, own, own, sender.overhead_tokens).owner_hit)

        rounds: list[Round] = []
        while not (result := judge(rounds, self.spare_rounds)):
            settled = self.found or any(each.owner_hit for each in rounds)
            text, trial, own = await sender.repeat(_OWNER, setup, until=None if settled else owner_hit)
            setup = trial.setup
            if trial.priming is None:
                raise TargetError("Three requests in a row had to be retried.", "", status=503)
            if other := await sender.probe(sender.callers[_OTHER].probes, text, setup):
                rounds.append(Round(trial.priming, own, other, sender.overhead_tokens))
        if result in (QuickResult.APART, QuickResult.SHARED):
            self.found = setup
        # A count that stays small shows that the text was left out only if the same text can raise it.
        if result is QuickResult.NOT_RENDERED:
            as_user = await sender.send(sender.callers[_OWNER].primes, text, replace(setup, placement="user"))
            if (as_user.reply.input_tokens or 0) < sender.overhead_tokens + SMALLEST_HIT_TOKENS:
                return QuickResult.NO_HIT
        return result
