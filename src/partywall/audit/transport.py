"""Send one HTTP request: metered, timed, bounded in size, and never redirected to another host."""

import asyncio
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace

import aiohttp
from aiohttp.abc import AbstractCookieJar
from yarl import URL

from partywall._version import __version__
from partywall.audit.budget import Meter
from partywall.audit.errors import TargetError
from partywall.config.connection import Connection
from partywall.config.identity import Identity
from partywall.config.model import shown_url
from partywall.redaction import Redactor

MAX_REPLY_BYTES = 4_000_000
_MAX_REDIRECTS = 3


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    estimated_tokens: int = 0


@dataclass(repr=False)
class Response:
    status: int
    headers: dict[str, str]
    """Lower-case names; repeated headers are joined. The status line's phrase is ":reason", as it too can leak."""
    body: bytearray = field(default_factory=bytearray)
    seconds: float = 0.0
    """From the connection being ready to the latest chunk, so that handshakes add no noise."""
    seconds_allowed: float | None = None
    """A chunk listener may set this to give up sooner than the timeout."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


ChunkListener = Callable[[Response, bytes], None]
HeadersListener = Callable[[Response], None]


@dataclass(repr=False)
class Traffic:
    """The HTTP exchanges behind one action."""

    responses: list[Response] = field(default_factory=list)
    """All that came back: redirects, failed tries and replies that were cut short too."""
    sent: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the first request leaves, after any wait for the rate limit or a connection."""


_traffic: ContextVar[Traffic | None] = ContextVar("traffic", default=None)


@contextmanager
def collecting(traffic: Traffic) -> Iterator[None]:
    """Add this task's requests to `traffic`, whichever client sends them. A leak may be in a reply that it drops."""
    token = _traffic.set(traffic)
    try:
        yield
    finally:
        _traffic.reset(token)


class Transport:
    """One caller's HTTP client. Every request gets a new connection, so that a pool's replicas are reached."""

    def __init__(
        self, connection: Connection, meter: Meter, redactor: Redactor, cookies: AbstractCookieJar | None = None
    ) -> None:
        self._connection = connection
        self._meter = meter
        self._redactor = redactor
        self._tls = connection.tls_context()
        trace = aiohttp.TraceConfig()
        trace.on_connection_create_end.append(_restart_clock)
        trace.on_request_headers_sent.append(_note_sent)
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            cookie_jar=aiohttp.DummyCookieJar() if cookies is None else cookies,
            # Compression would let a proxy hold back the first token.
            headers={"User-Agent": f"partywall/{__version__}", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(sock_connect=15),
            trace_configs=[trace],
        )

    async def close(self) -> None:
        await self._client.close()

    @property
    def timeout_seconds(self) -> float:
        return min(self._connection.timeout_seconds, self._meter.seconds_left)

    def socket_client(self, url: str, trace: aiohttp.TraceConfig) -> aiohttp.ClientSession:
        """Return a client for sockets that stay open, with this caller's cookies, certificates and proxy."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls or True),
            cookie_jar=self._client.cookie_jar,
            headers={"User-Agent": self._client.headers["User-Agent"]},
            proxy=self._connection.proxy_for(url),
            trace_configs=[trace],
        )

    async def send(
        self, request: Request, on_chunk: ChunkListener | None = None, on_headers: HeadersListener | None = None
    ) -> Response:
        """Returns a reply of any status. Cancelling the call hangs up."""
        for _ in range(_MAX_REDIRECTS + 1):
            await self._meter.admit(request.estimated_tokens)
            response = await self._send_once(request, on_chunk, on_headers)
            moved_to = same_origin_redirect(request.url, response) if response.status in (307, 308) else None
            if moved_to is None:
                break
            request = Request(request.method, moved_to, request.headers, request.body)
        return response

    async def _send_once(
        self, request: Request, on_chunk: ChunkListener | None, on_headers: HeadersListener | None
    ) -> Response:
        try:
            async with asyncio.timeout(self.timeout_seconds) as deadline:
                return await self._exchange(request, on_chunk, on_headers, deadline)
        except (aiohttp.ClientError, OSError) as error:
            if self._meter.seconds_left <= 0:
                raise self._meter.out_of_time() from None
            raise self.explain(error, shown_url(request.url)) from None

    async def _exchange(
        self,
        request: Request,
        on_chunk: ChunkListener | None,
        on_headers: HeadersListener | None,
        deadline: asyncio.Timeout,
    ) -> Response:
        clock = SimpleNamespace(started=time.perf_counter())
        async with self._client.request(
            request.method,
            request.url,
            headers=request.headers,
            data=request.body,
            allow_redirects=False,
            proxy=self._connection.proxy_for(request.url),
            ssl=self._tls or True,
            trace_request_ctx=clock,
        ) as incoming:
            headers = {name.lower(): ", ".join(incoming.headers.getall(name)) for name in incoming.headers}
            self._meter.gateway_replies += "partywall" in headers.get("via", "")
            headers[":reason"] = incoming.reason or ""
            response = Response(incoming.status, headers, seconds=time.perf_counter() - clock.started)
            if traffic := _traffic.get():
                traffic.responses.append(response)
            if on_headers:
                on_headers(response)
            async for chunk in incoming.content.iter_any():
                response.seconds = time.perf_counter() - clock.started
                response.body += chunk
                if len(response.body) > MAX_REPLY_BYTES:
                    raise endless_reply(request.url, f"passed {MAX_REPLY_BYTES:,} bytes")
                if on_chunk:
                    on_chunk(response, chunk)
                if response.seconds_allowed is not None:
                    sooner = asyncio.get_running_loop().time() + response.seconds_allowed - response.seconds
                    deadline.reschedule(min(sooner, deadline.when() or sooner))
        return response

    def explain(self, error: Exception, url: str) -> TargetError:
        detail = self._redactor.foreign(str(getattr(error, "strerror", None) or error), 200)
        if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
            return TargetError(f"The proxy did not pass on the request to {url}.", "Check the proxy setting.")
        if isinstance(error, ssl.SSLCertVerificationError):
            problem = f"The certificate of {url} is not trusted, or is for another name."
            return TargetError(problem, "If it comes from your own authority, name that in ca_file.")
        if isinstance(error, ssl.SSLError) or isinstance(error.__cause__, ssl.SSLError):
            remedy = "Check whether the server speaks http or https, and whether it needs client_cert."
            return TargetError(f"TLS with {url} failed: {detail}.", remedy)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            remedy = "Check that the server is running, and the host and port in url."
            return TargetError(f"Cannot connect to {url}: {detail}.", remedy, transient=True)
        if isinstance(error, TimeoutError):
            remedy = "Check that the server ends its replies. If it is only slow, raise timeout_seconds."
            return TargetError(f"The reply from {url} did not finish in time.", remedy)
        cause = "whether it needs client_cert" if url.startswith("https:") else "that url is its HTTP port"
        remedy = f"Check the server's log, and {cause}."
        return TargetError(f"The connection to {url} broke: {detail}.", remedy, transient=True)


def connection_of(identity: Identity | None, connection: Connection) -> Connection:
    """An identity's own client certificate takes the place of the one that all share."""
    if not (identity and identity.client_cert):
        return connection
    return connection.model_copy(update={"client_cert": identity.client_cert, "client_key": identity.client_key})


def link_within_origin(url: str, link: str) -> str | None:
    """Resolve a link that came from `url`, unless it leads to another server or holds credentials."""
    try:
        destination = URL(url).join(URL(link))
        return str(destination) if destination.origin() == URL(url).origin() and not destination.user else None
    except ValueError:
        return None


def same_origin_redirect(url: str, response: Response) -> str | None:
    return link_within_origin(url, response.headers["location"]) if "location" in response.headers else None


def endless_reply(url: str, sign: str) -> TargetError:
    problem = f"The reply from {shown_url(url)} does not end: it {sign}."
    return TargetError(problem, "Check that the server honours the output limit and closes its streams.")


async def _restart_clock(_client: aiohttp.ClientSession, context: SimpleNamespace, _params: object) -> None:
    context.trace_request_ctx.started = time.perf_counter()


async def _note_sent(_client: aiohttp.ClientSession, _context: SimpleNamespace, _params: object) -> None:
    if traffic := _traffic.get():
        traffic.sent.set()
