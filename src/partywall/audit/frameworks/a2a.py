"""Recognise an Agent2Agent server by its card, or else by how it answers JSON-RPC."""

import uuid
from typing import Any

from yarl import URL

from partywall.audit.frameworks.recognition import Recognition, flows
from partywall.audit.frameworks.site import Site
from partywall.errors import InputError

_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_SUPPORTED = ("JSONRPC 1", "HTTP+JSON 1", "JSONRPC 0")
_TASK_NOT_FOUND = -32001


async def recognise(site: Site) -> Recognition | None:
    for path in ("", *_CARDS):
        card = (await site.get(path)).json
        if isinstance(card, dict) and "name" in card and (interfaces := _interfaces(card)):
            variant = next((name for name in _SUPPORTED if name in interfaces), None)
            if not variant:
                remedy = "Serve the agent over JSON-RPC too, or describe its requests under [app]."
                raise InputError(f"The A2A agent offers only {', '.join(interfaces)}.", remedy)
            url = _endpoint(site.url if path else site.url.origin(), URL(interfaces[variant]))
            return _recognition(variant, url, f", with the agent {card['name']}")
    for variant, method, version in (("JSONRPC 1", "GetTask", "1.0"), ("JSONRPC 0", "tasks/get", "0.3")):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": str(uuid.uuid4())}}
        reply = await site.post("", call, {"A2A-Version": version})
        if reply.get("error", "code") == _TASK_NOT_FOUND and "task" in str(reply.get("error")).lower():
            return _recognition(variant, reply.url)
    return None


def _interfaces(card: dict[str, Any]) -> dict[str, str]:
    """The address of each binding and major version that the card offers."""
    if current := card.get("supportedInterfaces"):
        return {f"{each['protocolBinding']} {each.get('protocolVersion', '1')[0]}": each["url"] for each in current}
    if "url" not in card or "capabilities" not in card:
        return {}
    first = {"transport": card.get("preferredTransport", "JSONRPC"), "url": card["url"]}
    return {f"{each['transport']} 0": each["url"] for each in (*card.get("additionalInterfaces", ()), first)}


def _endpoint(base: URL, declared: URL) -> URL:
    """Only the configured host is contacted. A card that names another may not know the path of a proxy either."""
    prefix = base.path.rstrip("/")
    knows_path = declared.path.startswith(prefix) or (declared.host, declared.port) == (base.host, base.port)
    return base.with_path(declared.path if knows_path else prefix + declared.path)


def _recognition(variant: str, url: URL, agent: str = "") -> Recognition:
    return Recognition(f"A2A {variant[-1]}.x over {variant[:-2]}{agent}", flows("a2a", url, variant))
