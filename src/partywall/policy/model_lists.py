"""The list of models that one caller may see, in the shapes that the OpenAI, Anthropic and Ollama clients read."""

from typing import Any
from urllib.parse import unquote

import orjson

from partywall.policy.apis import OLLAMA, names
from partywall.policy.refusal import bad_reply
from partywall.policy.routes import Route
from partywall.policy.screening import unknown_model

Entry = dict[str, Any]
_EPOCH = "1970-01-01T00:00:00Z"
# Engines add file paths, and the parent of an adapter.
_SHOWN = names("id created owned_by display_name created_at max_model_len max_input_tokens max_tokens")
_SHOWN_BY_OLLAMA = names("modified_at size digest capabilities")
_DETAILS = names("format family families parameter_size quantization_level")


def entry(model: str) -> Entry:
    openai = {"id": model, "object": "model", "created": 0, "owned_by": "operator"}
    return openai | {"type": "model", "display_name": model, "created_at": _EPOCH}


def entries_in(listing: bytes) -> list[Entry]:
    try:
        document = orjson.loads(listing)
        if "data" in document:
            return [entry(m["id"]) | _only(m, _SHOWN) for m in document["data"] or () if isinstance(m["id"], str)]
        return [
            entry(str(m["name"])) | _only(m, _SHOWN_BY_OLLAMA) | {"details": _only(m.get("details") or {}, _DETAILS)}
            for m in document["models"] or ()
        ]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        raise bad_reply("a list of models that is not in the API's shape") from None


def answer(entries: list[Entry], route: Route) -> Entry:
    """Return the whole list, or the one model that the path names."""
    if route.api == OLLAMA:
        unknown = {"modified_at": _EPOCH, "size": 0, "digest": "", "details": {}}
        shown = _SHOWN_BY_OLLAMA | {"details"}
        return {"models": [{"name": m["id"], "model": m["id"]} | unknown | _only(m, shown) for m in entries]}
    if not route.subject:
        ends = {"first_id": entries[0]["id"], "last_id": entries[-1]["id"]} if entries else {}
        return {"object": "list", "data": entries, "has_more": False, **ends}
    wanted = unquote(route.subject)
    for found in entries:
        if found["id"] == wanted:
            return found
    raise unknown_model(wanted)


def _only(item: Entry, shown: frozenset[str]) -> Entry:
    return {name: item[name] for name in item if name in shown}
