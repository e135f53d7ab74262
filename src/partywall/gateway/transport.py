"""How the layer reaches an upstream, and the way to do so over HTTP."""

import asyncio
import heapq
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from partywall.config.gateway import Upstream
from partywall.errors import InputError
from partywall.policy.keyring import Scope
from partywall.policy.policy import Forward
from partywall.policy.refusal import RefusedError, bad_reply

MAX_IDLE_CONNECTIONS = 128
# This is under the five seconds after which uvicorn and llama.cpp drop an idle connection.
_IDLE_SECONDS = 4
# A longer body is not copied in order to leave in one write with its headers.
_JOINED_BYTES = 65_536
_CONNECTING = aiohttp.ClientTimeout(sock_connect=10)
# Some servers close a connection just after a stream, although they said that they would keep it.
_REUSE_DELAY_SECONDS = 0.02
# A compressed reply could not be searched for salts and keys.
FIXED_HEADERS = {"accept-encoding": "identity", "content-type": "application/json"}
_ROUTING_HEADERS = ("host", "proxy-authorization")


class UpstreamReply(Protocol):
    status: int
    headers: dict[bytes, bytes]
    ended: bool
    framed: bool
    """The end of a reply that is not framed looks the same as a broken connection."""

    async def read(self) -> bytes: ...

    def close(self) -> None:
        """Closing an unfinished reply is what tells the upstream to stop generating."""


class UpstreamTransport(Protocol):
    async def send(self, forward: Forward, owner: Scope) -> UpstreamReply: ...

    async def close_idle(self, *, all_of_them: bool = False) -> bool:
        """Returns whether any request is still open."""


Connect = Callable[[Upstream], UpstreamTransport]


class HttpTransport:
    """Each owner has its own connections, so that a stray or late reply can never reach another. Nothing is resent.

    It uses aiohttp's connector, writer and parser without a session, whose pool knows no owners.
    """

    def __init__(self, settings: Upstream) -> None:
        self._settings, self._proxy, self._url = settings, settings.proxy_for(settings.url), URL(settings.url).origin()
        self._proxied_origin = str(self._url) if self._proxy and self._url.scheme == "http" else ""
        self._connector: aiohttp.TCPConnector | None = None
        self._idle: dict[Scope, deque[tuple[float, Connection]]] = {}
        self._open = 0

    @cached_property
    def _origin(self) -> aiohttp.ClientRequest:
        """Certificates are read at the first request, so that no failure here can stop a reload half-way."""
        proxy, tls = URL(self._proxy) if self._proxy else None, self._settings.tls_context() or True
        return aiohttp.ClientRequest("GET", self._url, loop=asyncio.get_running_loop(), proxy=proxy, ssl=tls)

    async def send(self, forward: Forward, owner: Scope) -> UpstreamReply:
        connection = self._take_idle(owner)
        self._open += 1
        try:
            connection = connection or await self._connect()
            message, body = await self._exchange(cast(ResponseHandler, connection.protocol), forward)
        except BaseException as error:
            self.release(owner, connection, None)
            if isinstance(error, aiohttp.ClientError | HttpProcessingError | aiohttp.EofStream | OSError):
                raise bad_reply("no valid HTTP reply") from None
            raise
        reply = _HttpReply(message, body, partial(self.release, owner, connection))
        if forward.streams:
            closes = self._settings.backend == "llamacpp" or reply.headers.get(b"server") == b"llama.cpp"
            reply.reuse_after = None if closes else _REUSE_DELAY_SECONDS
        return reply

    def release(self, owner: Scope, connection: Connection | None, reuse_after: float | None) -> None:
        """Keeps the connection for `owner`, to be used after `reuse_after` seconds. With None, it is closed."""
        self._open -= 1
        transport = connection and connection.transport
        if connection and transport and reuse_after is not None and not transport.get_write_buffer_size():
            self._idle.setdefault(owner, deque()).append((time.monotonic() + reuse_after, connection))
        elif connection:
            _abort(connection)

    async def close_idle(self, *, all_of_them: bool = False) -> bool:
        newest = heapq.nlargest(MAX_IDLE_CONNECTIONS + 1, (since for idle in self._idle.values() for since, _ in idle))
        cutoff = max([time.monotonic() - _IDLE_SECONDS, *newest[MAX_IDLE_CONNECTIONS:]])
        for owner, idle in list(self._idle.items()):
            while idle and (all_of_them or idle[0][0] <= cutoff):
                _abort(idle.popleft()[1])
            if not idle:
                del self._idle[owner]
        if all_of_them and not self._open and (connector := self._connector):
            self._connector = None
            await connector.close()
        return bool(self._open)

    def _take_idle(self, owner: Scope) -> Connection | None:
        idle, now = self._idle.get(owner), time.monotonic()
        while idle and idle[0][0] <= now:
            since, connection = idle.popleft()
            protocol = cast(ResponseHandler, connection.protocol)
            # Bytes that came while the connection was idle would be read as the reply.
            if protocol.is_connected() and not protocol.should_close and since > now - _IDLE_SECONDS:
                return connection
            _abort(connection)
        return None

    async def _connect(self) -> Connection:
        self._connector = self._connector or aiohttp.TCPConnector(limit=0)
        try:
            return await self._connector.connect(self._origin, [], _CONNECTING)
        except (aiohttp.ClientSSLError, InputError):
            raise RefusedError(502, "upstream_tls", "The gateway could not set up TLS with the upstream.") from None
        except (aiohttp.ClientError, OSError):
            raise RefusedError(502, "upstream_unreachable", "The gateway cannot reach the upstream.") from None

    async def _exchange(
        self, protocol: ResponseHandler, forward: Forward
    ) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
        headers = CIMultiDict(
            [(name.decode(), text.decode(errors="replace")) for name, text in forward.headers.items()]
        )
        # These are the host, and the credentials for a proxy.
        headers.update([(name, text) for name in _ROUTING_HEADERS if (text := self._origin.headers.get(name))])
        headers.update(FIXED_HEADERS)
        if forward.method == "POST":
            headers["content-length"] = str(len(forward.body))
        protocol.set_response_params(
            read_until_eof=True, auto_decompress=False, read_bufsize=32_768, max_field_size=65_536
        )
        writer = StreamWriter(protocol, asyncio.get_running_loop())
        await writer.write_headers(f"{forward.method} {self._proxied_origin}{forward.target} HTTP/1.1", headers)
        if len(forward.body) > _JOINED_BYTES:
            writer.send_headers()
        # An upstream may answer, with a refusal, before it has read a large body.
        await writer.write(forward.body, drain=False)
        while 100 <= (reply := await protocol.read())[0].code < 200 and reply[0].code != 101:
            pass
        return reply


def _abort(connection: Connection) -> None:
    """An orderly close would wait for a peer that may never read."""
    if connection.transport:
        connection.transport.abort()
    connection.close()


class _HttpReply:
    reuse_after: float | None = 0

    def __init__(
        self, message: RawResponseMessage, body: aiohttp.StreamReader, release: Callable[[float | None], None]
    ) -> None:
        self._body, self._release = body, release
        self.status, self.ended = message.code, False
        self.headers = {name.lower(): value for name, value in message.raw_headers}
        self.framed = b"content-length" in self.headers or b"transfer-encoding" in self.headers

    async def read(self) -> bytes:
        try:
            piece = await self._body.readany()
        except (aiohttp.ClientError, HttpProcessingError, OSError):
            raise bad_reply("only part of its reply") from None
        self.ended = self._body.at_eof()
        return piece

    def close(self) -> None:
        self._release(self.reuse_after if self.ended else None)
