"""Run the layer on uvicorn, and stop without failing a request."""

import asyncio
import select
import socket
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import uvicorn

from partywall.config.gateway import Gateway, split_address
from partywall.errors import InputError
from partywall.gateway.connection import LimitedProtocol
from partywall.gateway.layer import ControlPlane, EnforcementLayer
from partywall.gateway.request import Record
from partywall.gateway.state import State
from partywall.gateway.transport import Connect, HttpTransport

BACKLOG = 4096
_UNSENT_BYTES = 32_768
_T = TypeVar("_T")


def run_on_fast_loop(job: Coroutine[Any, Any, _T]) -> _T:
    with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
        return runner.run(job)


def bind(address: str) -> socket.socket:
    """The socket does not listen yet, so that clients and health checks wait for a gateway that is ready."""
    try:
        family, kind, protocol, _, sockaddr = socket.getaddrinfo(*split_address(address), type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        try:
            listener.setsockopt(socket.SOL_SOCKET, getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR), 1)
            if hasattr(socket, "TCP_NOTSENT_LOWAT"):
                # The kernel would otherwise take megabytes, and a slow reader would look like one that has stopped.
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
            listener.bind(sockaddr)
        except OSError:
            listener.close()
            raise
    except OSError as error:
        raise InputError(f"Cannot listen on {address}: {error.strerror}.", "Change gateway.listen.") from None
    return listener


def url_of(listener: socket.socket, settings: Gateway) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def server_config(app: Any, settings: Gateway, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=LimitedProtocol,
        ws="none",
        interface="asgi3",
        workers=settings.workers,
        backlog=BACKLOG,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        log_config=None,
        # A front proxy is recognised by the address that it connects from, which no header may change.
        proxy_headers=False,
        server_header=False,
        date_header=False,
        **options,
    )


async def stop_listening(server: uvicorn.Server, settings: Gateway) -> None:
    """Prepares uvicorn's shutdown so that a proxy in front loses no request, and moves on to another replica."""
    deadline = time.monotonic() + 1
    for listener in server.servers:
        # Closing resets the connections that wait to be accepted.
        while select.select(listener.sockets, [], [], 0)[0] and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0)
        listener.close()
    await asyncio.sleep(0.01)
    # For this long, a kept connection is closed by its next reply, and not under a request that is on its way.
    grace = settings.limits.shutdown_seconds
    server.config.timeout_lame_duck = int(grace >= 1 and bool(server.server_state.connections))
    server.config.timeout_graceful_shutdown = grace - server.config.timeout_lame_duck  # type: ignore[assignment]


@asynccontextmanager
async def serving(listener: socket.socket, layer: EnforcementLayer) -> AsyncIterator[uvicorn.Server]:
    """Serves on the running loop, whose signals it leaves alone. Requests that are open at the end are cut."""
    server = uvicorn.Server(config := server_config(layer, layer.state.settings, lifespan="off"))
    config.load()
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield server
    finally:
        server.servers[0].close()
        await cut_connections(server)
        await layer.close()


async def cut_connections(server: uvicorn.Server) -> None:
    for task in server.server_state.tasks:
        task.cancel()
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    await asyncio.gather(*server.server_state.tasks, return_exceptions=True)


class RecordKeeper:
    """Stands in for the controller in a temporary gateway."""

    def __init__(self) -> None:
        self.records: list[Record] = []

    def record(self, records: list[Record]) -> None:
        self.records += records

    async def metrics(self) -> bytes:
        return b""

    def prove_all(self) -> None:
        pass


@asynccontextmanager
async def temporary_gateway(
    state: State, control: ControlPlane | None = None, connect: Connect = HttpTransport
) -> AsyncIterator[str]:
    """Runs a gateway in this process, on a free loopback port, without proofs or a log. Yields its address."""
    with bind("127.0.0.1:0") as listener:
        url = url_of(listener, state.settings)
        async with serving(listener, EnforcementLayer(state, control or RecordKeeper(), connect)):
            yield url
