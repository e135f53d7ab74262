"""Run the gateway's layer and controller inside a host's server, around the host's app."""

import asyncio
import os
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

from partywall.config.file import DEFAULT_PATH
from partywall.config.gateway import Upstream
from partywall.errors import InputError
from partywall.gateway.layer import EnforcementLayer
from partywall.gateway.log import Log
from partywall.gateway.request import AsgiApp, Message, Receive, Send
from partywall.gateway.transport import UpstreamTransport
from partywall.middleware._transport import AppTransport
from partywall.workflows.gateway.controller import Controller
from partywall.workflows.gateway.proof import quick_proof


class IsolationMiddleware:
    """Authenticates every request, and lets only the gateway's routes reach `app`, isolated by tenant.

    `config` is the path of a file with a `[gateway]` table. By default it is the variable PARTYWALL_CONFIG, or
    else partywall.toml.
    """

    def __init__(self, app: AsgiApp, config: str | os.PathLike[str] | None = None) -> None:
        self._app = app
        self._path = Path(config or os.environ.get("PARTYWALL_CONFIG") or DEFAULT_PATH)
        self._layer: EnforcementLayer | None = None
        self._starting = asyncio.Lock()
        self._resources = AsyncExitStack()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # Some servers send no lifespan events.
            await (self._layer or await self._start(scope))(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._run_lifespan(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})

    async def _run_lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        """The proof needs an app that has started, so the layer starts after it and stops before it."""

        async def receive_event() -> Message:
            if (event := await receive())["type"] == "lifespan.shutdown":
                await self._resources.aclose()
                self._layer = None
            return event

        async def send_event(event: Message) -> None:
            if event["type"] == "lifespan.startup.complete":
                try:
                    await self._start(scope)
                except InputError as error:
                    event = {"type": "lifespan.startup.failed", "message": f"partywall: {error}"}
            await send(event)

        await self._app(scope, receive_event, send_event)

    async def _start(self, scope: Message) -> EnforcementLayer:
        transport = AppTransport(self._app, scope)

        def connect(upstream: Upstream) -> UpstreamTransport:
            return transport

        async with self._starting, AsyncExitStack() as stack:
            if self._layer is None:
                if not self._path.exists():
                    remedy = "Name yours in PARTYWALL_CONFIG, or in the middleware's config argument."
                    raise InputError(f"The configuration {self._path} does not exist.", remedy)
                # The host owns standard error, and each message is in the log as well.
                log = stack.enter_context(closing(Log()))
                controller = Controller(self._path, partial(quick_proof, connect=connect), log, lambda message: None)
                if len(controller.state.settings.upstreams) > 1:
                    raise InputError("The middleware has one upstream, the app that it wraps.", "Remove the others.")
                await stack.enter_async_context(controller.running())
                await controller.first_proofs(asyncio.Event())
                layer = EnforcementLayer(controller.state, controller, connect)
                controller.subscribers.append(layer.update)
                stack.push_async_callback(layer.close)
                self._layer, self._resources = layer, stack.pop_all()
            return self._layer
