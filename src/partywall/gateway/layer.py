"""The ASGI layer that both the gateway and the middleware run: admit a request, apply the policy, relay the reply."""

import asyncio
import pickle
import time
import traceback
from collections import Counter
from contextlib import suppress
from typing import Protocol

import orjson

from partywall.gateway.log import event_record
from partywall.gateway.memory import MemoryTrimmer
from partywall.gateway.offload import INLINE_BYTES, Offloader
from partywall.gateway.relay import Relay
from partywall.gateway.request import JSON, ClientRequest, Message, Receive, Record, Send
from partywall.gateway.state import State
from partywall.gateway.transport import Connect, HttpTransport, UpstreamTransport
from partywall.policy import model_lists
from partywall.policy.callers import Caller
from partywall.policy.policy import Forward, Policy
from partywall.policy.refusal import RefusedError, unauthorised
from partywall.policy.routes import Route, find_route

_OWN_ROUTES = {("GET", "/health"), ("HEAD", "/health"), ("GET", "/metrics"), ("POST", "/proof")}
_METRICS = {b"content-type": b"text/plain; version=0.0.4; charset=utf-8"}
_SWEEP_SECONDS = 0.25
_BATCH_SECONDS = 0.02


class ControlPlane(Protocol):
    """The controller, or a worker's channel to it."""

    def record(self, records: list[Record]) -> None: ...

    async def metrics(self) -> bytes: ...

    def prove_all(self) -> None: ...


class EnforcementLayer:
    def __init__(self, state: State, control: ControlPlane, connect: Connect = HttpTransport) -> None:
        """Needs a running event loop. Await `close` when the server has stopped."""
        self._control, self._connect = control, connect
        self._requests: set[ClientRequest] = set()
        self._in_flight: Counter[str] = Counter()
        self._records: list[Record] = []
        self._offloader = Offloader()
        self._transports: dict[str, UpstreamTransport] = {}
        self._retired: list[UpstreamTransport] = []
        self.update(state)
        self._sweeper = asyncio.create_task(self._sweep())

    def update(self, state: State) -> None:
        """Requests that are being relayed end under the old state."""
        old = self.state if self._transports else None
        if not (old and old.settings == state.settings and old.secrets == state.secrets):
            self._policy = Policy(state.settings, state.secrets)
            self._pickled = pickle.dumps((state.settings, state.secrets))
            previous, self._transports = self._transports, {}
            for upstream in state.settings.upstreams:
                same = old and upstream in old.settings.upstreams
                self._transports[upstream.label] = previous.pop(upstream.label) if same else self._connect(upstream)
            self._retired += previous.values()
        self._outcomes = state.outcomes
        self.state: State = state

    async def close(self) -> None:
        self._sweeper.cancel()
        await self._offloader.close_idle(all_of_them=True)
        for transport in (*self._transports.values(), *self._retired):
            await transport.close_idle(all_of_them=True)
        self.flush()

    def flush(self) -> None:
        records, self._records = self._records, []
        if records:
            self._control.record(records)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        request = ClientRequest(scope, receive, send, self.state.settings.limits)
        self._requests.add(request)
        try:
            await request.run(self._handle(request))
        except asyncio.CancelledError:
            request.refusal = RefusedError(503, "shutdown", "")
            raise
        except Exception as error:
            with suppress(RefusedError, OSError):
                await request.run(request.refuse(error if isinstance(error, RefusedError) else self._fault(error)))
        finally:
            self._requests.remove(request)
            if request.caller or request.refusal:
                self._queue_record(request.record())

    async def _handle(self, request: ClientRequest) -> None:
        if (request.method, request.path) in _OWN_ROUTES:
            await self._answer_own_route(request)
            return
        request.caller = caller = self._policy.callers.authenticate(request.headers, request.peer, time.time())
        request.route = route = find_route(request.method, request.path)
        if request.headers.get(b"content-encoding", b"identity") != b"identity":
            raise RefusedError(415, "compressed_body", "The gateway takes no compressed bodies.")
        if self._in_flight[tenant := caller.tenant] >= caller.concurrency:
            message = f"Your tenant has reached its limit of {caller.concurrency:,} requests at once."
            raise RefusedError(429, "too_many_requests", message)
        self._in_flight[tenant] += 1
        try:
            if route.kind == "models":
                await self._answer_models(request, route, caller)
                return
            request.forward = forward = await self._decide(request, route, caller)
            if not self._serves(forward.destination.name, route.api):
                message = "This model is not served on this route: its isolation is not proven."
                raise RefusedError(503, "isolation_not_proven", message)
            await Relay(request, forward, self._transports[forward.destination.name]).run()
        finally:
            self._in_flight[tenant] -= 1
            if not self._in_flight[tenant]:
                self._in_flight.pop(tenant)

    def _serves(self, upstream: str, api: str | None = None) -> bool:
        return self._outcomes[upstream].allows_serving(required=self.state.settings.proof.required, api=api)

    async def _decide(self, request: ClientRequest, route: Route, caller: Caller) -> Forward:
        admitted_by, raw = self._policy, await request.read_body()
        if (policy := self._policy) is not admitted_by:
            # A key may have been revoked while the body arrived.
            request.caller = caller = policy.callers.authenticate(request.headers, request.peer, time.time())
        if route.kind == "stored":
            return policy.stored(request.method, route, caller, request.query, request.headers)
        if len(raw) <= INLINE_BYTES:
            prepared = policy.prepare(route, caller, raw)
        else:
            prepared = await self._offloader.prepare(policy, self._pickled, route, caller, raw)
            if policy.settings.upstreams != self._policy.settings.upstreams:
                raise RefusedError(503, "reloaded", "The gateway's upstreams changed meanwhile. Send it again.")
        return policy.forward(route, caller, request.query, request.headers, prepared)

    async def _answer_models(self, request: ClientRequest, route: Route, caller: Caller) -> None:
        policy, transports, entries = self._policy, dict(self._transports), []
        await request.read_body()
        policy.check_model_query(request.query)
        for destination in policy.destinations:
            if destination.settings.models or caller.models is not None:
                listed = list(map(model_lists.entry, destination.settings.models or sorted(caller.models or ())))
            else:
                forward = policy.model_listing(destination, caller, request.headers, route.api)
                status, headers, body = await Relay(request, forward, transports[destination.name]).fetch()
                if status != 200:
                    await request.reply(status, headers, body)
                    return
                listed = model_lists.entries_in(body)
            entries += [entry for entry in listed if policy.destination_of(entry["id"], caller) is destination]
        await request.reply(200, JSON, orjson.dumps(model_lists.answer(entries, route)))

    async def _answer_own_route(self, request: ClientRequest) -> None:
        if request.headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in request.headers:
            raise RefusedError(400, "bad_request", "This route takes no body.")
        is_admin = self._policy.callers.is_admin(request.headers)
        if request.path == "/health":
            status = 200 if any(map(self._serves, self._outcomes)) else 503
            await request.reply(status, JSON, orjson.dumps(self.state.health(in_detail=is_admin)))
        elif request.path == "/metrics" and (is_admin or self.state.secrets.admin_key is None):
            self.flush()
            await request.reply(200, _METRICS, await self._control.metrics())
        elif is_admin:
            self._control.prove_all()
            await request.reply(202, JSON, b'{"status":"started"}')
        else:
            raise unauthorised("This route needs the key that admin_key_env names.")

    def _fault(self, error: Exception) -> RefusedError:
        # The error's own text could quote a prompt.
        where = traceback.format_tb(error.__traceback__)[-1]
        self._queue_record(event_record("error", "fault", kind=type(error).__name__, where=where))
        return RefusedError(500, "gateway_fault", "The gateway failed, and has logged why.")

    def _queue_record(self, record: Record) -> None:
        """Records are handed over in batches, which costs less."""
        if not self._records:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._records.append(record)

    async def _sweep(self) -> None:
        trimmer = MemoryTrimmer()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for request in self._requests:
                request.check(now)
            await self._offloader.close_idle()
            for transport in list(self._transports.values()):
                await transport.close_idle()
            for transport in list(self._retired):
                if not await transport.close_idle(all_of_them=True):
                    self._retired.remove(transport)
            trimmer.observe(len(self._requests))
