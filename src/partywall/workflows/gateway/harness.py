"""A temporary gateway with two made-up tenants, in front of one real upstream."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from partywall.audit.budget import Meter
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError
from partywall.catalogue import BACKENDS
from partywall.config.audit import Budget
from partywall.config.gateway import Gateway, Upstream
from partywall.config.gateway_auth import Tenant
from partywall.config.identity import Credentials, Identity
from partywall.config.target import Target
from partywall.errors import InputError
from partywall.gateway.layer import ControlPlane
from partywall.gateway.loading import upstream_secrets
from partywall.gateway.server import temporary_gateway
from partywall.gateway.state import State
from partywall.gateway.transport import Connect, HttpTransport
from partywall.policy.callers import Secrets, digest
from partywall.policy.policy import Policy
from partywall.policy.refusal import RefusedError
from partywall.redaction import Redactor

TENANTS = ("proof-a", "proof-b")
_VERSION_SECONDS = 5
_VERSION_BYTES = 65_536


@dataclass
class Harness:
    url: str
    upstream: Upstream
    state: State
    keys: dict[str, str]
    meter: Meter
    tokens: int
    """The shortest text that is worth trying."""
    model: str = "default"
    new_endpoint: Callable[[Target, Identity, Credentials, Meter, Redactor], Endpoint] = Endpoint

    @property
    def apis(self) -> tuple[str, ...]:
        return BACKENDS[self.upstream.backend].proof_apis

    @property
    def identities(self) -> list[dict[str, Any]]:
        return [{"name": name, "headers": {"x-api-key": key}} for name, key in self.keys.items()]

    def target(self, api: str) -> dict[str, Any]:
        return {"name": self.upstream.label, "url": self.url, "api": api, "model": self.model}

    @asynccontextmanager
    async def endpoints(self, api: str) -> AsyncIterator[list[Endpoint]]:
        target = Target.model_validate(self.target(api))
        identities = map(Identity.model_validate, self.identities)
        endpoints = [self.new_endpoint(target, each, each.credentials(), self.meter, Redactor()) for each in identities]
        try:
            yield endpoints
        finally:
            for endpoint in endpoints:
                await endpoint.close()

    async def engine_version(self, connect: Connect) -> str | None:
        """Asks past the gateway, which does not serve that route. Returns None where the engine does not say."""
        policy = Policy(self.state.settings, self.state.secrets)
        (destination,) = policy.destinations
        if destination.version_target is None:
            return None
        caller = policy.callers.authenticate({b"x-api-key": self.keys[TENANTS[0]].encode()}, "127.0.0.1", 0)
        forward = replace(policy.model_listing(destination, caller, {}), target=destination.version_target)
        transport, reply, body = connect(self.upstream), None, b""
        try:
            async with asyncio.timeout(_VERSION_SECONDS):
                reply = await transport.send(forward, caller.owner)
                while not reply.ended and len(body) < _VERSION_BYTES:
                    body += await reply.read()
            return str(orjson.loads(body)["version"])
        except (RefusedError, TimeoutError, orjson.JSONDecodeError, LookupError, TypeError):
            return None
        finally:
            if reply:
                reply.close()
            await transport.close_idle(all_of_them=True)


@asynccontextmanager
async def harness_for(
    settings: Gateway, upstream: Upstream, control: ControlPlane | None = None, connect: Connect = HttpTransport
) -> AsyncIterator[Harness]:
    """The gateway has a secret of its own, so it touches no real tenant's partition."""
    keys = {name: secrets.token_hex(16) for name in TENANTS}
    upstream_key, headers = upstream_secrets(upstream)
    held = Secrets(
        secrets.token_hex(32),
        key_digests=tuple((digest(key), name, None) for name, key in keys.items()),
        upstream_keys={upstream.label: upstream_key} if upstream_key else {},
        upstream_headers={upstream.label: headers},
    )
    tenants = [Tenant(name=name, api_key_sha256=(digest(key).hex(),)) for name, key in keys.items()]
    # Normalisation would hide the hits that the proof looks for.
    bare = upstream.model_copy(update={"normalise": None, "models": (), "name": upstream.label})
    state = State(Gateway.model_validate({"upstream": [bare], "tenant": tenants}), held)
    tokens = settings.proof.prompt_tokens or BACKENDS[upstream.backend].proof_tokens
    async with temporary_gateway(state, control, connect) as url:
        harness = Harness(f"{url}/v1", upstream, state, keys, Meter(Budget(seconds=settings.proof.seconds)), tokens)
        harness.model = upstream.proof_model or next(iter(upstream.models), None) or await _first_listed_model(harness)
        yield harness


async def _first_listed_model(harness: Harness) -> str:
    if BACKENDS[harness.upstream.backend].paid:
        problem = f"No model of upstream {harness.upstream.label} is named, and a guess could be a costly one."
        raise InputError(problem, "Set proof_model.")
    async with harness.endpoints("openai-chat") as (endpoint, _):
        with suppress(TargetError, orjson.JSONDecodeError, LookupError, TypeError):
            return str(orjson.loads((await endpoint.request("GET", f"{harness.url}/models")).body)["data"][0]["id"])
    # A server without a list usually takes any name.
    return harness.model
