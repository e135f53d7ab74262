"""One client's request over ASGI: reading it and writing its reply within the limits, and what the log says of it."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, cast
from urllib.parse import quote

from partywall.config.gateway import Limits
from partywall.policy.callers import Caller, presented_key
from partywall.policy.policy import Forward
from partywall.policy.refusal import RefusedError, error_body, error_event
from partywall.policy.routes import Route

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApp = Callable[[Message, Receive, Send], Awaitable[None]]
Record = dict[str, Any]

JSON = {b"content-type": b"application/json"}
CLIENT_LEFT = 499
_CLOSE = {b"connection": b"close"}
_SLICE_BYTES = 16_384
_LINGER_SECONDS = 0.5
_REFUSAL_HEADERS = {401: {b"www-authenticate": b"Bearer"}, 429: {b"retry-after": b"1"}}
_NAME = re.compile(rb"[!-~]{1,200}")
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-([0-9a-f]{32})-")

# What a request is waiting for decides what its deadline means.
REQUEST_TIMEOUT = (408, "request_timeout", "The request did not arrive in time.")
_UPSTREAM_TIMEOUT = (504, "timeout", "The upstream did not answer in time.")
_READER_TIMEOUT = (CLIENT_LEFT, "client_too_slow", "")


class ClientRequest:
    # The class holds the defaults, which keeps an instance cheap.
    route: Route | None = None
    caller: Caller | None = None
    forward: Forward | None = None
    refusal: RefusedError | None = None
    status = 0
    """The status is zero until the reply begins."""
    first_token: float | None = None
    overran = False
    upstream_id: bytes | None = None
    _body_is_read = _streams = False
    _interruption: RefusedError | None = None
    _watcher: asyncio.Task[None] | None = None

    def __init__(self, scope: Message, receive: Receive, send: Send, limits: Limits) -> None:
        self.method: str = scope["method"]
        path = scope["raw_path"].decode("latin-1") if scope.get("raw_path") else quote(scope["path"])
        self.path: str = path.removeprefix(scope.get("root_path", ""))
        self.query: str = scope["query_string"].decode("latin-1")
        self.peer: str = (scope.get("client") or ("0.0.0.0",))[0]
        self.headers: dict[bytes, bytes] = dict(pairs := scope["headers"])
        if len(self.headers) < len(pairs):
            self.headers = {}
            for name, value in pairs:
                self.headers[name] = self.headers[name] + b", " + value if name in self.headers else value
        # A counter would tell each tenant how busy the others are.
        self.id = os.urandom(16).hex().encode()
        self.limits, self._receive, self._send = limits, receive, send
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        self.started = time.monotonic()
        self._final_deadline = self.started + limits.request_seconds
        self._deadline, self._expiry = self.started + limits.read_seconds, REQUEST_TIMEOUT

    async def run(self, work: Awaitable[None]) -> None:
        """Awaits `work`, and raises RefusedError if a deadline passes or the client leaves meanwhile."""
        try:
            await work
        except asyncio.CancelledError:
            interruption, self._interruption = self._interruption, None
            if interruption and not self._task.uncancel():
                raise interruption from None
            raise
        finally:
            if self._watcher:
                self._watcher.cancel()

    def check(self, now: float) -> None:
        """Keeps the deadline. One sweep over all requests costs less than a timer and a watching task for each."""
        if now > self._deadline:
            self._interrupt(RefusedError(*self._expiry))
        elif self._body_is_read:
            self._watch_client()

    def await_upstream(self, seconds: float) -> None:
        self._deadline, self._expiry = min(time.monotonic() + seconds, self._final_deadline), _UPSTREAM_TIMEOUT

    async def read_body(self) -> bytes:
        parts: list[bytes] = []
        size, declared = 0, int(self.headers.get(b"content-length", 0))
        while max(size, declared) <= self.limits.body_bytes:
            if self._body_is_read:
                self.await_upstream(self.limits.request_seconds)
                return b"".join(parts)
            message = await self._receive()
            if message["type"] != "http.request":
                raise RefusedError(CLIENT_LEFT, "client_left", "")
            parts.append(message.get("body", b""))
            size += len(parts[-1])
            self._body_is_read = not message.get("more_body")
        raise RefusedError(413, "body_too_large", f"The body is over the limit of {self.limits.body_bytes:,} bytes.")

    async def reply(self, status: int, headers: dict[bytes, bytes], body: bytes) -> None:
        await self._begin(status, headers, (b"content-length", b"%d" % len(body)))
        await self.write(body, last=True)

    async def begin_stream(self, status: int, headers: dict[bytes, bytes]) -> None:
        self._streams = True
        self._watch_client()
        # This header keeps nginx from buffering the stream.
        await self._begin(status, headers, (b"x-accel-buffering", b"no"))

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Writes in slices, so that a slow reader keeps its tenant's place, and each slice renews its time."""
        for start in range(0, len(data) or last, _SLICE_BYTES):
            if start:
                self._watch_client()
            self._deadline = min(time.monotonic() + self.limits.read_seconds, self._final_deadline)
            self._expiry, end = _READER_TIMEOUT, start + _SLICE_BYTES
            more = not last or end < len(data)
            if self._watcher and not more:
                # A server reports the end of the reply as it does a client that has left.
                self._watcher.cancel()
            await self._send({"type": "http.response.body", "body": data[start:end], "more_body": more})

    async def refuse(self, refusal: RefusedError) -> None:
        """A reply that has begun is left unfinished, so that no client takes it for whole."""
        # SDKs hang up as soon as they have read a stream's last event.
        if not (refusal.code == "client_left" and self._streams and self.forward and self.forward.reply.complete):
            self.refusal = refusal
        if refusal.status == CLIENT_LEFT or (self.status and not self._streams):
            return
        self._final_deadline = time.monotonic() + self.limits.read_seconds
        body = (error_event if self.status else error_body)(refusal, self.path, self.headers)
        headers = JSON | _REFUSAL_HEADERS.get(refusal.status, {})
        if self.status:
            await self.write(body)
        elif self._body_is_read:
            await self.reply(refusal.status, headers, body)
        else:
            await self._begin(refusal.status, headers | _CLOSE, (b"content-length", b"%d" % len(body)))
            await self.write(body)
            # Closing while the client still sends would reset the connection before it reads the refusal.
            with suppress(TimeoutError):
                while (await asyncio.wait_for(self._receive(), _LINGER_SECONDS)).get("more_body"):
                    pass
            await self.write(b"", last=True)

    def record(self) -> Record:
        """Returns the request's line in the log, which never holds a prompt, a key or a salt."""
        caller, forward, refusal, headers = self.caller, self.forward, self.refusal, self.headers
        cached = forward and forward.reply.cached_tokens
        record = {
            "time": datetime.now(UTC),
            "event": "request",
            "request_id": self.id.decode(),
            "tenant": caller and caller.tenant,
            "user": caller and caller.user,
            "route": self.route and self.route.name,
            "model": forward and forward.model and self._loggable(forward.model.encode()),
            "upstream": forward and forward.destination.name,
            "status": refusal.status if refusal else self.status,
            "error": refusal and refusal.code,
            "cache": "unknown" if cached is None else "hit" if cached else "miss",
            "prompt_tokens": forward and forward.reply.prompt_tokens,
            "cached_tokens": cached,
            "output_tokens": forward and forward.reply.output_tokens,
            "first_token_milliseconds": self.first_token and int((self.first_token - self.started) * 1000),
            "milliseconds": int((time.monotonic() - self.started) * 1000),
        }
        if refusal and (field := self.path if refusal.code == "unknown_route" else refusal.field):
            record["field"] = self._loggable(field.replace(", ", ",").encode()[:200])
        if forward and forward.dropped:
            record["dropped"] = forward.dropped
        if forward and forward.public:
            record["public_prefix"] = True
        if self.overran:
            record["overran"] = True
        if self.upstream_id:
            record["upstream_request_id"] = self._loggable(self.upstream_id)
        if b"x-request-id" in headers:
            record["client_request_id"] = self._loggable(headers[b"x-request-id"])
        if b"traceparent" in headers and (trace := _TRACEPARENT.match(headers[b"traceparent"])):
            record["trace_id"] = trace[1].decode()
        return record

    def _loggable(self, name: bytes) -> str | None:
        """Some engines take any text as a model, and a client that swaps two arguments sends a prompt or its key."""
        key = self.caller and presented_key(self.headers)
        return name.decode() if _NAME.fullmatch(name) and not (key and len(key) > 7 and key in name) else None

    def _begin(self, status: int, headers: dict[bytes, bytes], framing: tuple[bytes, bytes]) -> Awaitable[None]:
        pairs = [*headers.items(), framing]
        if b"x-request-id" not in headers:
            pairs.append((b"x-request-id", self.id))
        elif headers[b"x-request-id"] != self.id:
            self.upstream_id = headers[b"x-request-id"]
        if status < 300 or self.refusal:
            pairs.append((b"via", b"1.1 partywall"))
        self.status, self._deadline, self._expiry = status, time.monotonic() + self.limits.read_seconds, _READER_TIMEOUT
        return self._send({"type": "http.response.start", "status": status, "headers": pairs})

    def _watch_client(self) -> None:
        self._watcher = self._watcher or asyncio.create_task(self._interrupt_when_gone())

    async def _interrupt_when_gone(self) -> None:
        await self._receive()
        self._interrupt(RefusedError(CLIENT_LEFT, "client_left", ""))

    def _interrupt(self, refusal: RefusedError) -> None:
        if self._interruption is None:
            self._interruption = refusal
            self._task.cancel()
