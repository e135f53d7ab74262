"""Carry one reply from the upstream to the client: whole or streamed, at once or shifted to the cold time."""

import asyncio
import re
import time

import orjson

from partywall.config.gateway import Normalise
from partywall.gateway.request import ClientRequest
from partywall.gateway.transport import UpstreamReply, UpstreamTransport
from partywall.policy.pacing import cold_seconds
from partywall.policy.policy import Forward
from partywall.policy.refusal import bad_reply

_BUSY_WAIT_SECONDS = 0.002
_INLINE_BYTES = 262_144
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_PACED_BYTES = 4_000_000


class Relay:
    __slots__ = ("_forward", "_request", "_sent", "_settings", "_transport")

    def __init__(self, request: ClientRequest, forward: Forward, transport: UpstreamTransport) -> None:
        self._request, self._forward, self._transport = request, forward, transport
        self._settings = forward.destination.settings
        self._sent = time.monotonic()

    async def run(self) -> None:
        forward, reply = self._forward, await self._send()
        normalise = self._settings.normalise if forward.body and reply.status < 300 else None
        try:
            headers = self._reply_headers(reply)
            if reply.status < 300 and forward.is_stream(headers.get(b"content-type", b"")):
                await (self._shift(reply, headers, normalise) if normalise else self._stream(reply, headers))
                return
            body = await self._read_all(reply)
        finally:
            reply.close()
        if normalise:
            await self._wait_exactly_until(
                self._cold_moment(normalise, time.monotonic(), forward.reply.output_tokens or 0)
            )
        await self._request.reply(reply.status, headers, body)

    async def fetch(self) -> tuple[int, dict[bytes, bytes], bytes]:
        """Returns the filtered reply, for the gateway's own use."""
        reply = await self._send()
        try:
            return reply.status, self._reply_headers(reply), await self._read_all(reply)
        finally:
            reply.close()

    async def _send(self) -> UpstreamReply:
        request = self._request
        request.await_upstream(self._settings.timeout_seconds)
        # vLLM keys running requests by this header, so a client must not choose it.
        self._forward.headers.setdefault(b"x-request-id", request.id)
        return await self._transport.send(self._forward, request.caller.owner if request.caller else ())

    def _reply_headers(self, reply: UpstreamReply) -> dict[bytes, bytes]:
        if 300 <= reply.status < 400:
            raise bad_reply("a redirect, which the gateway does not follow")
        if not 200 <= reply.status < 600:
            raise bad_reply("no valid HTTP reply")
        if reply.headers.get(b"content-encoding", b"identity") != b"identity":
            raise bad_reply("a compressed reply, which the gateway did not ask for")
        forward = self._forward
        headers = forward.reply.headers(forward.destination.reply_headers(forward.access, reply.headers))
        if _CONTROL.search(b"".join(headers.values())):
            raise bad_reply("no valid HTTP reply")
        return headers

    async def _read_all(self, reply: UpstreamReply) -> bytes:
        pieces, size = [], 0
        while not reply.ended:
            self._request.await_upstream(self._settings.timeout_seconds)
            pieces.append(await reply.read())
            self._check_size(size := size + len(pieces[-1]))
        body = b"".join(pieces)
        if size > _INLINE_BYTES:
            return await asyncio.to_thread(self._filter, reply, body)
        return self._filter(reply, body)

    def _filter(self, reply: UpstreamReply, body: bytes) -> bytes:
        if reply.status >= 300:
            return self._forward.reply.error(body)
        if not reply.framed and reply.status != 204:
            try:
                orjson.loads(body)
            except orjson.JSONDecodeError:
                raise bad_reply("only part of its reply") from None
        return self._forward.reply.whole(body)

    async def _next_events(self, reply: UpstreamReply) -> bytes:
        request, reply_filter = self._request, self._forward.reply
        events = reply_filter.feed(await reply.read())
        self._check_size(reply_filter.held_bytes)
        if request.first_token is None and reply_filter.has_output:
            request.first_token = time.monotonic()
        return events

    async def _end_stream(self, reply: UpstreamReply) -> None:
        rest = self._forward.reply.finish()
        if not (reply.framed or self._forward.reply.complete):
            raise bad_reply("only part of its reply")
        await self._request.write(rest, last=True)

    async def _stream(self, reply: UpstreamReply, headers: dict[bytes, bytes]) -> None:
        await self._request.begin_stream(reply.status, headers)
        while not reply.ended:
            self._request.await_upstream(self._settings.timeout_seconds)
            await self._request.write(await self._next_events(reply))
        await self._end_stream(reply)

    async def _shift(self, reply: UpstreamReply, headers: dict[bytes, bytes], normalise: Normalise) -> None:
        """All up to the first token leaves at the cold time. The rest keeps its pace: a burst would reveal the hit."""
        request, opening = self._request, bytearray()
        while not (reply.ended or request.first_token):
            request.await_upstream(self._settings.timeout_seconds)
            opening += await self._next_events(reply)
            self._check_size(len(opening))
        arrived = time.monotonic()
        release = self._cold_moment(normalise, arrived)
        pieces: asyncio.Queue[tuple[float, bytes] | None] = asyncio.Queue()
        reader = asyncio.create_task(self._read_ahead(reply, pieces))
        reader.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            await self._wait_exactly_until(release)
            await request.begin_stream(reply.status, headers)
            await request.write(bytes(opening))
            request.await_upstream(self._settings.timeout_seconds)
            while piece := await pieces.get():
                pieces.task_done()
                await self._wait_until(piece[0] + max(release - arrived, 0))
                await request.write(piece[1])
                request.await_upstream(self._settings.timeout_seconds)
            await reader
        finally:
            if not (reader.cancel() or reader.cancelled()):
                reader.exception()
        await self._end_stream(reply)

    async def _read_ahead(self, reply: UpstreamReply, pieces: "asyncio.Queue[tuple[float, bytes] | None]") -> None:
        """A delayed stream keeps its pace only if each piece is read, and timed, when it arrives."""
        held = 0
        while not reply.ended:
            events = await self._next_events(reply)
            held = len(events) + (held if pieces.qsize() else 0)
            pieces.put_nowait((time.monotonic(), events))
            if held > _PACED_BYTES:
                await pieces.join()

    def _cold_moment(self, normalise: Normalise, arrived: float, output_tokens: int = 1) -> float:
        moment = self._sent + cold_seconds(normalise, len(self._forward.body), output_tokens)
        self._request.overran = arrived > moment
        return moment

    async def _wait_until(self, moment: float) -> None:
        self._request.await_upstream(self._request.limits.request_seconds)
        if (seconds := moment - time.monotonic()) > 0:
            await asyncio.sleep(seconds)

    async def _wait_exactly_until(self, moment: float) -> None:
        """Timers count whole milliseconds, and when a wait begins decides its rounding. So it ends in a busy wait."""
        await self._wait_until(moment - _BUSY_WAIT_SECONDS)
        while time.monotonic() < moment:  # noqa: ASYNC110
            await asyncio.sleep(0)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._request.limits.reply_bytes):
            raise bad_reply(f"a reply over the limit of {limit:,} bytes")
