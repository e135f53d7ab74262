"""A channel is a connection whose frames arrive over time. An ordinary HTTP reply is one that soon ends."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from partywall.audit.bodies import as_event
from partywall.audit.errors import CheckStoppedError, TargetError
from partywall.audit.tasks import cancel_all
from partywall.audit.transport import Request, Response, Traffic, Transport, collecting, same_origin_redirect
from partywall.config.flow import AppRequest

_MAX_REDIRECTS = 3
_MAX_BYTES = 16_000_000
_TICK_SECONDS = 0.05
_EVENT_FIELD = re.compile(rb"\s*(data|event|id|retry|):")
_INDENTED_JSON = re.compile(rb"\s*[\[{]\s*\n")
_NOT_A_COMMENT = re.compile(rb"^[^:\s]", re.MULTILINE)


class Channel(ABC):
    """Frames are kept as server-sent events, so that one reader serves every protocol."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.response = Response(200, {})
        """Its body is all that has arrived."""
        self.traffic = Traffic()
        """The HTTP replies that the connection took, such as redirects."""
        self.ended = False
        self._taken = 0
        self._error: Exception | None = None
        self._changed = asyncio.Event()

    @abstractmethod
    async def connect(self, request: Request, step: AppRequest, body: Any) -> None:
        """Return once the app has accepted the connection. `body` is the step's, filled in."""

    @abstractmethod
    async def send(self, step: AppRequest, body: Any) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """Disconnect. It may be called twice, or after a failed `connect`."""

    def deliver(self, data: str | bytes, event: str | None = None) -> None:
        if len(self.response.body) > _MAX_BYTES:
            self.end(TargetError(f"A connection passed {_MAX_BYTES:,} bytes.", "Check what the app sends on it."))
        else:
            self.response.body += as_event(data.encode(errors="replace") if isinstance(data, str) else data, event)
            self.notify()

    def end(self, error: Exception | None = None) -> None:
        self.ended, self._error = True, self._error or error
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    @property
    def is_stream(self) -> bool:
        return True

    @property
    def complete(self) -> int:
        """The length of the body up to the end of its last whole frame."""
        body = self.response.body
        if self.ended:
            return len(body)
        if _INDENTED_JSON.match(body):
            return 0
        ends = (b"\n\n", b"\r\n\r\n") if _EVENT_FIELD.match(body) else (b"\n",)
        return max((found + len(end) for end in ends if (found := body.rfind(end)) >= 0), default=0)

    def take(self) -> Response | None:
        """Return the frames that no transcript has yet."""
        start, self._taken = self._taken, max(self._taken, self.complete)
        return Response(200, {}, self.response.body[start : self._taken]) if self._taken > start else None

    async def watch(self, start: int, enough: Callable[[bytes], bool], silent: Callable[[float], bool] | None) -> None:
        """Show `enough` each new run of frames, and `silent` the seconds since the last, until either says yes."""
        heard = time.monotonic()
        while True:
            changed, end = self._changed, self.complete
            if end > start:
                frames, start = bytes(self.response.body[start:end]), end
                heard = time.monotonic() if _NOT_A_COMMENT.search(frames) else heard
                if enough(frames):
                    return
            if self._error:
                raise self._error
            if self.ended or (silent and silent(time.monotonic() - heard)):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS if silent else None):
                    await changed.wait()


class HttpChannel(Channel):
    """It follows redirects within the origin. The reply's last address is kept as its header ":url"."""

    _task: asyncio.Task[None] | None = None
    _accepted = False
    redirects = 0

    async def connect(self, request: Request, step: AppRequest, body: Any) -> None:
        self._task = asyncio.create_task(self._receive(request))
        while not (self._accepted or self.ended):
            await self._changed.wait()
        if self._error and not self._accepted:
            raise self._error

    async def send(self, step: AppRequest, body: Any) -> None:
        raise TargetError(f"Nothing can be sent on the HTTP stream {step.on}.", "Give that request a url, not on.")

    async def close(self) -> None:
        if self._task and not self._task.done():
            await cancel_all(self._task)

    @property
    def is_stream(self) -> bool:
        kind = self.response.headers.get("content-type", "")
        return bool(re.search("event-stream|ndjson|jsonl", kind) or _EVENT_FIELD.match(self.response.body))

    async def _receive(self, request: Request) -> None:
        def on_headers(response: Response) -> None:
            self.response, self._accepted = response, response.ok
            response.headers[":url"] = request.url
            self.notify()

        try:
            with collecting(self.traffic):
                while True:
                    response = await self.transport.send(request, lambda *_: self.notify(), on_headers)
                    moved = response.status in (301, 302, 303) and self.redirects < _MAX_REDIRECTS
                    if not (moved and (url := same_origin_redirect(request.url, response))):
                        break
                    headers = {name: value for name, value in request.headers.items() if name != "content-type"}
                    request, self.redirects = (
                        replace(request, method="GET", url=url, headers=headers, body=None),
                        self.redirects + 1,
                    )
        except (CheckStoppedError, ValueError) as error:
            self.end(error)
        finally:
            self.end()
