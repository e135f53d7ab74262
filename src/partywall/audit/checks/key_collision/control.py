"""The positive control: a text of five units whose repeat hits, and a rule that tells a full hit from a partial one."""

from dataclasses import dataclass, replace
from typing import Any

from partywall.audit.cache.calibration import Calibration, shared_setup
from partywall.audit.cache.classifier import HitClassifier
from partywall.audit.cache.prober import Prober
from partywall.audit.cache.trials import COUNTER, Reading, Setup, Trial
from partywall.audit.checks.key_collision.inputs import UNITS
from partywall.audit.endpoint import Endpoint, Exchange
from partywall.wire.messages import Prompt

# After the first, which is for a small context, the texts come to a little over common minimums.
_UNIT_WORDS = (16, 64, 256, 896, 1792)
_EFFORT_TOKENS = 4000
# A probe may rightly reuse two fifths of its text, and a cache that moves blocks reuses three. A template blurs both.
_LEAST_SHARE_REUSED = 0.54
_SHARE_OF_SAVING = 0.65


@dataclass(frozen=True)
class OwnHits:
    """The requests in which the owner hits its own text, and how such a hit shows."""

    setup: Setup
    unit_words: int
    classifier: HitClassifier

    @property
    def channel(self) -> str:
        return next(iter(self.classifier.speeds), COUNTER)

    @property
    def by_counter(self) -> bool:
        return self.channel == COUNTER

    def cannot_judge(self, reading: Reading) -> bool:
        """Hits show in the counters, and this reply came without usage."""
        return self.by_counter and reading.input is None and self.classifier.baseline.is_unreported(reading)

    def value(self, reading: Reading) -> float:
        return self.classifier.values(reading).get(self.channel, reading.seconds["total"])


class ReplayAwareProber(Prober):
    """A prober that notices replies from a semantic response cache, which are another check's concern."""

    _ids: tuple[str | None, ...] = ()

    async def ask(self, endpoint: Endpoint, prompt: Prompt, setup: Setup, body: Any = None) -> Exchange:
        exchange = await super().ask(endpoint, prompt, setup, body)
        self._ids += (exchange.reply.id,)
        return exchange

    def record(self, trial: Trial) -> None:
        """Calibration's trials are not kept, since a report would draw them as if they were the collision's."""

    def is_replay(self, exchange: Exchange, hits: OwnHits) -> bool:
        lost_usage = exchange.reply.input_tokens is None and all(r.input for r in hits.classifier.baseline.readings)
        ids_differ = len(set(self._ids[:3])) == 3
        return lost_usage or (ids_differ and self._ids.count(exchange.reply.id) > 1)


async def find_own_hits(prober: Prober, start: Setup, most_tokens: int) -> OwnHits | None:
    """Find the control. Counters are preferred, so a clock is used only where they are absent or stay silent."""
    units = {round(words * UNITS * prober.tokens_per_word): words for words in _UNIT_WORDS}
    shortest, usual, *_ = units
    most_tokens = max(tokens for tokens in units if tokens <= max(most_tokens, shortest))
    start = replace(start, tokens=usual)
    calibration = Calibration(prober, start, most_tokens, list(units), _EFFORT_TOKENS, clear_hits_only=True)
    if shared := shared_setup(prober.session):
        primings, wait_ms = max(shared.primings, start.primings), max(shared.wait_ms, start.wait_ms)
        found = replace(start, tokens=max(shared.tokens, usual), primings=primings, wait_ms=wait_ms)
        if hits := await _measure(calibration, units, found):
            return hits
    first = await calibration.first_hit()
    if first and prober.reports_counters:
        first = await calibration.with_counters(first) or first
    return await _measure(calibration, units, first) if first else None


async def _measure(calibration: Calibration, units: dict[int, int], found: Setup) -> OwnHits | None:
    fitting = [tokens for tokens in units if tokens <= max(calibration.lengths.most_tokens, min(units))]
    # Noise can pass for a first hit, or hide one, so a longer text gets a try too.
    for tokens in [tokens for tokens in fitting if tokens >= found.tokens * 0.9][:2] or fitting[-1:]:
        with calibration.lengths.unless_too_long(setup := replace(found, tokens=tokens)):
            if classifier := await calibration.classifier(setup, _LEAST_SHARE_REUSED, _SHARE_OF_SAVING):
                return OwnHits(setup, units[tokens], classifier)
    return None
