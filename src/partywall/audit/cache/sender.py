"""Make fresh texts, send them, and decide which replies are samples."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from partywall.audit.budget import Meter
from partywall.audit.cache.trials import Placement, Reading, Setup, Trial
from partywall.audit.endpoint import Endpoint, Exchange
from partywall.audit.errors import TargetError
from partywall.audit.text import fresh_text, random_hex
from partywall.wire.messages import Prompt, Tool, Turn

UNSUPPORTED = (400, 404, 405, 413, 422, 500, 501)
"""How servers turn down a kind of request. Some chat templates raise, which comes back as 500."""
_RETRIED_BEFORE_PAUSING = 2
_RETRIED_BEFORE_GIVING_UP = 12
_SHORT_WORDS = 4
_SAMPLE_WORDS = 40

HitTest = Callable[[Trial, Reading], bool]
"""Says whether a trial's probe looks like a hit."""


class Endpoints(NamedTuple):
    """Where one caller primes and where it probes. They differ only when a trial crosses routes."""

    primes: Endpoint
    probes: Endpoint


def reading_of(exchange: Exchange) -> Reading:
    reply = exchange.reply
    clocks = {
        "first_token": exchange.first_token_seconds,
        "server": reply.server_seconds,
        "total": exchange.total_seconds,
    }
    seconds = {clock: round(value, 6) for clock, value in clocks.items() if value is not None}
    return Reading(seconds, reply.input_tokens, reply.cached_tokens, reply.computed_tokens, reply.written_tokens)


def prompt_with(text: str, question: str, placement: Placement = "system") -> Prompt:
    """The shared text ends at a message boundary and a breakpoint, as some providers cache only there."""
    ask = Turn("user", question)
    if placement == "tools":
        return Prompt((ask,), tools=(Tool("look_up", text, breakpoint=True),))
    if placement == "user":
        return Prompt((Turn("user", text, breakpoint=True), Turn("assistant", "OK"), ask))
    return Prompt((Turn("system", text, breakpoint=True), ask))


class Sender:
    """Sends the requests of named callers. It keeps no evidence, so it can run without end."""

    def __init__(
        self, callers: Mapping[str, Endpoints], meter: Meter, rng: random.Random, public_prefix: str = ""
    ) -> None:
        """`public_prefix` opens the system text of every request. Fresh prompts hit it too, so that is no leak."""
        self._public_prefix = public_prefix
        self.callers = callers
        self.meter = meter
        self.random = rng
        self.reports_counters = False
        self.overhead_tokens = 0
        """The tokens of a request without the text."""
        self.tokens_per_word = 1.0
        self._words: dict[int, int] = {}
        self._retried_in_a_row = 0
        self._pause_seconds = 0.0

    @property
    def first_caller(self) -> str:
        return next(iter(self.callers))

    async def start(self, setup: Setup) -> None:
        """Try every key, load the model, and learn how many tokens a word is."""
        for name in self.callers:
            await self.warm_up(name, setup)
        await self.learn_lengths(setup)

    async def warm_up(self, name: str, setup: Setup) -> None:
        for endpoint in dict.fromkeys(self.callers[name]):
            await self.send(endpoint, fresh_text(self.random, _SHORT_WORDS), setup)

    async def learn_lengths(self, setup: Setup) -> None:
        endpoint, sizes = self.callers[self.first_caller].primes, (_SHORT_WORDS, _SHORT_WORDS + _SAMPLE_WORDS)
        short, long = [(await self.send(endpoint, fresh_text(self.random, words), setup)).reply for words in sizes]
        self.reports_counters = long.cached_tokens is not None or long.computed_tokens is not None
        self.overhead_tokens = short.input_tokens or 0
        if short.input_tokens and long.input_tokens and long.input_tokens > short.input_tokens:
            self.tokens_per_word = min(max((long.input_tokens - short.input_tokens) / _SAMPLE_WORDS, 0.5), 10)

    def text(self, tokens: int) -> str:
        words = self._words.setdefault(tokens, round(tokens / self.tokens_per_word))
        return fresh_text(self.random, words)

    def prompt(self, text: str, setup: Setup, extension: str | None = None) -> Prompt:
        """If the setup has an extension and none is given, a fresh one is made."""
        question = "Say OK." if setup.identical else f"{random_hex(self.random, 6)} Say OK."
        prefix, in_system = self._public_prefix, setup.placement == "system"
        prompt = prompt_with(f"{prefix}\n{text}" if prefix and in_system else text, question, setup.placement)
        *turns, last = prompt.turns
        if prefix and not in_system:
            turns.insert(0, Turn("system", prefix))
        if setup.extension:
            turns += [Turn("user", extension or self.text(setup.extension), breakpoint=True), Turn("assistant", "OK")]
        return replace(prompt, turns=(*turns, last))

    async def ask(self, endpoint: Endpoint, prompt: Prompt, setup: Setup, body: Any = None) -> Exchange:
        """Every request passes through here."""
        return await endpoint.ask(prompt, stream=setup.stream, body=body)

    async def send(self, endpoint: Endpoint, text: str, setup: Setup) -> Exchange:
        return await self.ask(endpoint, self.prompt(text, setup), setup)

    async def prime(self, name: str, text: str, setup: Setup) -> Reading | None:
        """Returns the first request's reading, unless that was retried."""
        first = await self.send(self.callers[name].primes, text, setup)
        self._refine_length(setup, first)
        for _ in range(setup.primings - 1):
            await self.send(self.callers[name].primes, text, setup)
        await self.wait(setup)
        return None if first.retried else reading_of(first)

    async def wait(self, setup: Setup) -> None:
        if setup.wait_ms:
            await self.meter.pause(setup.wait_ms / 1000)

    async def sample(self, endpoint: Endpoint, prompt: Prompt, setup: Setup, body: Any = None) -> Exchange | None:
        """Returns None for a request that was retried, since it may hit what its own first try stored."""
        if self._retried_in_a_row >= _RETRIED_BEFORE_PAUSING:
            await self.meter.pause(self._pause_seconds)
        exchange = await self.ask(endpoint, prompt, setup, body)
        if exchange.waited_seconds is None:
            self._retried_in_a_row = 0
            return exchange
        self._retried_in_a_row += 1
        self._pause_seconds = exchange.waited_seconds
        if self._retried_in_a_row >= _RETRIED_BEFORE_GIVING_UP:
            problem = f"{self._retried_in_a_row} probes in a row had to be retried, and a retry is no sample."
            raise TargetError(problem, "Check the server's log, or set requests_per_second under [budget].", status=503)
        return None

    async def probe(self, endpoint: Endpoint, text: str, setup: Setup, extension: str | None = None) -> Reading | None:
        exchange = await self.sample(endpoint, self.prompt(text, setup, extension), setup)
        return reading_of(exchange) if exchange else None

    async def flip(
        self, owner: str, observer: str, setup: Setup, chance: float, endpoint: Endpoint | None = None
    ) -> tuple[Trial, str]:
        """Run one trial, which is primed with probability `chance`. Also returns the text that the owner sent."""
        if self._retried_in_a_row >= _RETRIED_BEFORE_PAUSING and self._retried_in_a_row % 2 == 0:
            # A limit on every nth request can fall in step with the trials. One more request breaks the step.
            await self.warm_up(owner, setup)
        primed = self.random.random() < chance
        text, decoy = self.text(setup.tokens), self.text(setup.tokens)
        priming = await self.prime(owner, sent := text if primed else decoy, setup)
        probe = await self.probe(endpoint or self.callers[observer].probes, text, setup)
        return Trial(owner, observer, setup, primed, chance, priming, probe), sent

    async def send_cold(self, name: str, setup: Setup) -> tuple[str, Reading | None]:
        """Send fresh text once, and again with other text if that needed a retry."""
        for _ in range(_RETRIED_BEFORE_PAUSING + 1):
            text = self.text(setup.tokens)
            if reading := await self.prime(name, text, replace(setup, primings=1)):
                break
        return text, reading

    async def repeat(self, name: str, setup: Setup, until: HitTest | None = None) -> tuple[str, Trial, Reading]:
        """Send a fresh text, then repeat it `setup.primings` times or until it hits. The trial says how often."""
        text, cold = await self.send_cold(name, setup)
        for primings in range(1, setup.primings + 1):
            probe = reading_of(await self.send(self.callers[name].probes, text, setup))
            trial = Trial(name, name, replace(setup, primings=primings), True, 1, cold, probe)
            if until and until(trial, probe):
                break
        return text, trial, probe

    def _refine_length(self, setup: Setup, cold: Exchange) -> None:
        is_longest = setup.tokens == max(self._words, default=0)
        if cold.reply.input_tokens and is_longest and not setup.extension:
            measured = (cold.reply.input_tokens - self.overhead_tokens) / max(
                self._words[setup.tokens] - _SHORT_WORDS, 1
            )
            # A larger gap means a truncated prompt or a template that drops the text, not a better estimate.
            if 0.75 < measured / self.tokens_per_word < 1.33:
                self.tokens_per_word = measured
