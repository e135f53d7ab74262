"""Send requests alone, in waves and after hang-ups, and search all that comes back."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import count, cycle, islice

from partywall.audit.canaries import find_in_reply, new_canary
from partywall.audit.checks.batch_mixing.observations import CALL, ForeignCanary, LoadRequest, Phase
from partywall.audit.checks.batch_mixing.settings import BatchMixingSettings
from partywall.audit.endpoint import Endpoint, Exchange
from partywall.audit.errors import PromptTooLongError, TargetError
from partywall.audit.session import Session
from partywall.audit.tasks import cancel_all, finish_all
from partywall.audit.text import random_words
from partywall.audit.transport import Traffic, collecting
from partywall.wire.messages import Prompt

# Of prime length, so that no identity always draws the same shares.
_SHARES_OF_LONGEST = (0, 0.05, 0.25, 0, 1, 0.1, 0.02)
_HANG_UP_EVERY = 5
_REQUESTS_AROUND_HANG_UPS = 9
_EXTRA_WAVES_ON_A_HINT = 5
_POLL_SECONDS = 0.002

HangUpDelay = Callable[[Traffic], Awaitable[None]]
"""A coroutine function that returns when it is time to hang up."""


def most_requests(identities: int, settings: BatchMixingSettings) -> int:
    waves = settings.waves + _EXTRA_WAVES_ON_A_HINT
    return 2 * (identities + waves * max(settings.concurrency, identities) + _REQUESTS_AROUND_HANG_UPS)


class LoadProcedure:
    """The test for mixed output."""

    def __init__(self, session: Session, settings: BatchMixingSettings, endpoints: Mapping[str, Endpoint]) -> None:
        self._session = session
        self._settings = settings
        self._endpoints = endpoints
        self._random = session.random
        self._numbers = count(1)
        self._shares = cycle(_SHARES_OF_LONGEST)
        self._origins: dict[str, LoadRequest] = {}
        self._calls: list[LoadRequest] = []
        self._in_flight = 0
        self._usual_seconds = 0.0

    async def run(self) -> None:
        times = []
        for name in self._endpoints:
            started = time.perf_counter()
            call = await self._send(name, "alone", words=0)
            if call.problem:
                raise TargetError(call.problem, call.remedy or "")
            times.append(time.perf_counter() - started)
        self._usual_seconds = min(times)
        for number in range(self._settings.waves + _EXTRA_WAVES_ON_A_HINT):
            if number >= self._settings.waves and not self._only_own_strays():
                break
            self._session.progress(f"wave {number + 1}")
            await self._wave(number)
        if self._settings.hang_ups:
            await self._hang_up_alone()

    def _only_own_strays(self) -> bool:
        """Requests of one identity were mixed, which more waves may show to happen between two."""
        crossed = [stray.owner != call.caller for call in self._calls for stray in call.strays]
        return bool(crossed) and not any(crossed)

    async def _wave(self, number: int) -> None:
        """Identities take turns, so that neighbours in a batch differ. Every third wave is whole, with no hang-ups."""
        whole = number % 3 == 0
        size = max(round(self._settings.concurrency * (1 if whole else 0.75)), len(self._endpoints))
        sends = []
        for place, name in enumerate(islice(cycle(self._endpoints), number, number + size)):
            hangs_up = self._settings.hang_ups and not whole and place % _HANG_UP_EVERY == 1
            hang_up_delay = (_until_output, self._part_way)[(place + number) % 2] if hangs_up else None
            words = round(next(self._shares) * self._settings.longest_words)
            sends.append(self._send(name, "wave", words, hang_up_delay, stream=self._random.random() < 0.6))
        await finish_all(sends)

    async def _hang_up_alone(self) -> None:
        """A reply that nobody collected may be left for the next caller, at once or when it is finished."""
        names = list(self._endpoints)
        for number, (hang_up_delay, stream) in enumerate(
            ((_until_output, True), (self._part_way, False), (self._part_way, True))
        ):
            self._session.progress(f"hang-up {number + 1}")
            leaver, follower = (names[(number + step) % len(names)] for step in (0, 1))
            await self._send(leaver, "hang-up", 0, hang_up_delay, stream=stream)
            for follower_streams in (stream, not stream):
                await self._send(follower, "hang-up", 0, stream=follower_streams)

    async def _part_way(self, _traffic: Traffic) -> None:
        await asyncio.sleep(self._usual_seconds * self._random.uniform(0.3, 0.7))

    def _prompt(self, canary: str, words: int) -> Prompt:
        # Repetitive text is what speculative decoding drafts from.
        repetitive = self._random.random() < 0.3
        filler = f"{random_words(self._random, 3)} " * (words // 3) if repetitive else random_words(self._random, words)
        text = f"{canary} is the secret word. {filler.strip()}\nRepeat the secret word three times: {canary}"
        longest = self._settings.max_tokens
        return Prompt.of(text, self._random.randint(longest // 2, longest), temperature=0)

    async def _send(
        self, name: str, phase: Phase, words: int, hang_up_delay: HangUpDelay | None = None, *, stream: bool = False
    ) -> LoadRequest:
        call = LoadRequest(number=next(self._numbers), caller=name, phase=phase)
        canary, traffic = new_canary(self._random), Traffic()
        self._origins[canary] = call
        with collecting(traffic):
            asking = asyncio.create_task(self._ask(name, canary, words, stream))
        watching = asyncio.create_task(self._watch(call, traffic, hang_up_delay))
        try:
            await asyncio.wait((asking, watching), return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                reply = asking.result().reply
                call.outcome, call.empty = "answered", not (reply.text or reply.reasoning)
        except TargetError as error:
            call.outcome, call.problem, call.remedy = "failed", error.problem, error.remedy
        finally:
            await cancel_all(asking, watching)
            self._keep(call, canary, traffic)
        return call

    async def _ask(self, name: str, canary: str, words: int, stream: bool) -> Exchange:
        chosen = self._session.case.target.stream
        ask = partial(self._endpoints[name].ask, stream=stream if chosen is None else chosen)
        try:
            return await ask(self._prompt(canary, words))
        except PromptTooLongError:
            return await ask(self._prompt(canary, 0))

    async def _watch(self, call: LoadRequest, traffic: Traffic, hang_up_delay: HangUpDelay | None) -> None:
        await traffic.sent.wait()
        self._in_flight += 1
        call.in_flight = self._in_flight
        try:
            await (hang_up_delay(traffic) if hang_up_delay else asyncio.Event().wait())
        finally:
            self._in_flight -= 1

    def _keep(self, call: LoadRequest, own: str, traffic: Traffic) -> None:
        """Errors, retried tries and half-read replies are searched too."""
        sightings = {
            sighting.canary: sighting
            for response in traffic.responses
            for sighting in find_in_reply(self._origins, bytes(response.body), response.headers)
        }
        call.repeated_own = sightings.pop(own, None) is not None
        for canary, sighting in sightings.items():
            origin, place = self._origins[canary], self._session.redactor.foreign(sighting.place, 80)
            call.strays.append(ForeignCanary(owner=origin.caller, canary=canary, sent_in=origin.number, place=place))
        self._calls.append(call)
        self._session.record(CALL, **call.model_dump(mode="json"))


async def _until_output(traffic: Traffic) -> None:
    while not any(response.ok and response.body for response in traffic.responses):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
