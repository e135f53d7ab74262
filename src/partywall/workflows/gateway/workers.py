"""Several workers under uvicorn's supervisor. Each has a socket to the controller, and shares no file with it."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import warnings
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import uvicorn
from uvicorn.supervisors.multiprocess import Multiprocess

from partywall.gateway import channel
from partywall.gateway.layer import EnforcementLayer
from partywall.gateway.request import Message, Receive, Record, Send
from partywall.gateway.server import BACKLOG, cut_connections, server_config, stop_listening
from partywall.gateway.state import State
from partywall.workflows.gateway.controller import Controller


def tune_process() -> None:
    """Call this once a process that is the gateway's own has loaded what it needs."""
    # Libraries would write to standard error, and a reader that stalls there would stall the loop.
    logging.disable()
    warnings.simplefilter("ignore")
    # What is loaded by now stays, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(5000)
    # A thread that screens a large body then holds the loop up for a millisecond at a time.
    sys.setswitchinterval(0.001)


class _Worker:
    """The app of a worker process. It is also the layer's channel to the controller."""

    def __init__(self, registry: socket.socket) -> None:
        self._registry = registry
        self._awaiting_metrics: deque[asyncio.Future[bytes]] = deque()

    @property
    def state(self) -> State:
        return self._layer.state

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._layer(scope, receive, send)
        else:
            await self._run_lifespan(receive, send)

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        """Follows the controller from the lifespan's start to its end."""
        # uvicorn's signal handler is the only reference that it gives an app to its server.
        server: uvicorn.Server = cast(Any, signal.getsignal(signal.SIGTERM)).__self__
        # A terminal or a service manager signals the whole group. The controller decides what follows.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        try:
            near, far = socket.socketpair()
            with far:
                socket.send_fds(self._registry, [b"."], [far.fileno()])
            reader, self._writer = await asyncio.open_connection(sock=near)
            self._layer: EnforcementLayer = EnforcementLayer(await channel.receive(reader), self)
        except (EOFError, OSError):
            # A failed lifespan would make the supervisor give up on every worker, and not only replace this one.
            os._exit(1)
        tune_process()
        await receive()
        await send({"type": "lifespan.startup.complete"})
        with suppress(EOFError, OSError):
            while (message := await channel.receive(reader)) is not None:
                if isinstance(message, State):
                    self._layer.update(message)
                elif not (waiting := self._awaiting_metrics.popleft()).done():
                    waiting.set_result(message)
        while not server.started:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await stop_listening(server, self.state.settings)
        server.should_exit = True
        await receive()
        await cut_connections(server)
        await self._layer.close()
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()
        await send({"type": "lifespan.shutdown.complete"})

    def record(self, records: list[Record]) -> None:
        _write(self._writer, records)

    async def metrics(self) -> bytes:
        self._awaiting_metrics.append(answer := asyncio.get_running_loop().create_future())
        _write(self._writer, "metrics")
        return cast(bytes, await answer)

    def prove_all(self) -> None:
        _write(self._writer, "prove")


class _Supervisor(Multiprocess):
    on_death: Any

    def keep_subprocess_alive(self) -> None:
        # uvicorn's ping waits out its timeout for a worker that dies meanwhile, so it is sent only after a death.
        if all(worker.process.is_alive() for worker in self.processes):
            return
        before = list(self.processes)
        # A worker that cannot be started now, for lack of descriptors or memory, is started in a later round.
        with suppress(OSError):
            super().keep_subprocess_alive()
        for process in before:
            if process not in self.processes:
                self.on_death(process.exitcode)

    def terminate_all(self) -> None:
        """The workers stop when the controller tells them to. The port closes when the last of them lets it go."""
        self.sockets[0].close()


class Workers:
    def __init__(self, listener: socket.socket, controller: Controller) -> None:
        """Takes over the process's signal handlers, so set your own afterwards."""
        self._controller, self._stopping = controller, False
        self._registry, far = socket.socketpair(type=socket.SOCK_DGRAM)
        self._channels: set[asyncio.Task[None]] = set()
        self._writers: set[asyncio.StreamWriter] = set()
        config = server_config(_Worker(far), controller.state.settings, lifespan="on", timeout_worker_healthcheck=30)
        self._supervisor = _Supervisor(config, [listener])

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop, supervisor, announce = asyncio.get_running_loop(), self._supervisor, self._controller.announce
        # This keeps the working folder off the workers' module path.
        os.environ["PYTHONSAFEPATH"] = "1"
        supervisor.on_death = lambda status: loop.call_soon_threadsafe(
            lambda: announce("error", "worker_died", "A worker died, and was replaced.", status=status)
        )
        supervisor.sockets[0].listen(BACKLOG)
        self._controller.subscribers.append(self._broadcast)
        loop.add_reader(self._registry, self._admit)
        supervising = asyncio.create_task(asyncio.to_thread(supervisor.run))
        try:
            yield
        finally:
            supervisor.should_exit.set()
            supervisor.sockets[0].close()
            self._stopping = True
            self._broadcast(None)
            await supervising
            await asyncio.gather(*self._channels)

    def _broadcast(self, state: State | None) -> None:
        for writer in self._writers:
            _write(writer, state)

    def _admit(self) -> None:
        for descriptor in socket.recv_fds(self._registry, 1, 1)[1]:
            self._channels.add(task := asyncio.create_task(self._serve_worker(socket.socket(fileno=descriptor))))
            task.add_done_callback(self._channels.discard)

    async def _serve_worker(self, near: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=near)
        self._writers.add(writer)
        _write(writer, self._controller.state)
        if self._stopping:
            _write(writer, None)
        with suppress(EOFError, OSError):
            while True:
                match await channel.receive(reader):
                    case "metrics":
                        _write(writer, await self._controller.metrics())
                    case "prove":
                        self._controller.prove_all()
                    case records:
                        self._controller.record(records)
        self._writers.remove(writer)
        writer.close()


def _write(writer: asyncio.StreamWriter, message: object) -> None:
    if not writer.is_closing():
        writer.writelines(channel.frame(message))
