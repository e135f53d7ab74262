"""The limits on a client's connection that uvicorn lacks, and that an ASGI app cannot keep for itself."""

import asyncio
import logging
import sys
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from partywall.gateway.layer import EnforcementLayer
from partywall.gateway.request import REQUEST_TIMEOUT
from partywall.policy.refusal import RefusedError, error_body

MAX_HEAD_BYTES = 65_536
# The layer logs each request's end itself, and uvicorn's messages could quote a request.
_SILENT = logging.Logger(__name__, logging.CRITICAL)
_TOO_LARGE = (431, "head_too_large", f"The headers are over the limit of {MAX_HEAD_BYTES:,} bytes.")


class LimitedProtocol(HttpToolsProtocol):
    _head_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0
    _ignoring = _stuck = _in_head = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.logger, self.access_log = _SILENT, False
        self._limits = cast(EnforcementLayer, self.config.app).state.settings.limits
        self.timeout_keep_alive = cast(int, self._limits.idle_seconds)
        super().connection_made(transport)
        self._head_timer = self.loop.call_later(self._limits.read_seconds, self._head_is_late)
        self._reader_timer = self.loop.call_later(self._limits.read_seconds, self._check_reader)

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._head_timer, self._reader_timer, self.timeout_keep_alive_task)):
            timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._ignoring:
            return
        self._data = data
        self._head_bytes += len(data)
        super().data_received(data)
        del self._data
        # The parser gathers an unfinished header or trailer by itself, without bound.
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(*_TOO_LARGE)
        elif self._is_idle and not self._head_timer:
            self._head_timer = self.loop.call_later(self._limits.read_seconds, self._head_is_late)

    def on_message_begin(self) -> None:
        if not self._is_idle:
            # The request is pipelined. Closing after the current reply tells the client to send it again.
            self.cycle.keep_alive, self._ignoring = False, True
            raise BlockingIOError
        self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # The count of received bytes may include the start of the body.
        if self._head_bytes > MAX_HEAD_BYTES and self._parsed_head_bytes > MAX_HEAD_BYTES:
            self._refuse(*_TOO_LARGE)
            raise OverflowError
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._head_bytes, self._in_head = None, 0, False
        super().on_headers_complete()
        if not self.parser.should_upgrade():
            # Trailers would be added to the request's headers, where they could name another tenant.
            self.headers = []

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        return self.scope["method"] != "CONNECT"

    def handle_websocket_upgrade(self) -> None:
        """Java's client offers HTTP/2 with every request. The parser stops there, so it is given the head again."""
        rest = self._data[cast(Any, sys.exception()).args[0] :]
        lines = b"".join(b"%b: %b\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        self.parser = type(self.parser)(self)
        super().data_received(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (self.scope["method"].encode(), self.url, lines, rest))

    def resume_writing(self) -> None:
        self._stuck = False
        super().resume_writing()

    def shutdown(self) -> None:
        # A connection that was accepted a moment ago has a request on its way.
        if self.cycle is not None:
            super().shutdown()

    def send_400_response(self, msg: str) -> None:
        if not self._ignoring:
            self._refuse(400, "bad_request", "The request is not valid HTTP/1.1.")

    @property
    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    @property
    def _parsed_head_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) for name, value in self.headers)

    def _head_is_late(self) -> None:
        if self._in_head:
            self._refuse(*REQUEST_TIMEOUT)
        self.transport.close()

    def _check_reader(self) -> None:
        """A close waits until all is written, which is never if the client does not read."""
        was_stuck, self._stuck = self._stuck, self.flow.write_paused or self.transport.is_closing()
        if was_stuck and self._stuck:
            self.transport.abort()
        else:
            self._reader_timer = self.loop.call_later(self._limits.read_seconds, self._check_reader)

    def _refuse(self, status: int, code: str, message: str) -> None:
        if not self._ignoring and (self._is_idle or not self.cycle.response_started):
            body = error_body(RefusedError(status, code, message), "", {})
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
        if not self._is_idle:
            self.cycle.disconnected = True
        self._ignoring = True
        self.transport.close()
