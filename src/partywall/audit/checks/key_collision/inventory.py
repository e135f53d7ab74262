"""Ask an engine for its version and its adapters."""

from typing import Any

from partywall.audit.checks.key_collision.observations import ENGINE
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError
from partywall.audit.session import Session
from partywall.audit.side_routes import document_of, engine_url
from partywall.catalogue import ADVISORIES_AS_OF, PROVIDERS
from partywall.wire.fields import dig, objects

MOST_ADAPTERS = 2
_VERSION_ROUTES = [(each.title, each.version_route) for each in PROVIDERS.values() if each.version_route]
# These serve /version too, with numbers of their own.
_OTHER_OWNERS = {each.owned_by: each.title for each in PROVIDERS.values() if each.owned_by}


async def take_inventory(session: Session, endpoint: Endpoint) -> list[str]:
    """Records the engine's version, and returns the target's adapters. No other model is called unasked."""
    models = objects(await _get(endpoint, endpoint.url_of("/models")), "data")
    other = next((name for owner, name in _OTHER_OWNERS.items() if dig(models, "0.owned_by") == owner), None)
    for engine, route in _VERSION_ROUTES:
        if isinstance(version := dig(await _get(endpoint, engine_url(endpoint, route)), "version"), str):
            shown = session.redactor.foreign(version, 60)
            session.record(ENGINE, engine=other or engine, version=shown, as_of=ADVISORIES_AS_OF.isoformat())
            break
    own = next((model for model in models if model.get("id") == endpoint.model), {})
    base = own.get("parent") or endpoint.model
    family = [model.get("id") for model in models if base in (model.get("parent"), model.get("id"))]
    names = [name for name in family if isinstance(name, str) and name != endpoint.model and len(name) <= 200]
    return names[:MOST_ADAPTERS]


async def _get(endpoint: Endpoint, url: str) -> Any:
    """Return a route's JSON, or None. The finding says when the version is not known, so a failure hides nothing."""
    try:
        return document_of(await endpoint.request("GET", url))
    except TargetError:
        return None
