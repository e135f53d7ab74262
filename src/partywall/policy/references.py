"""Sign the ids of stored responses, items and messages on the way out, and check them on the way in."""

from collections.abc import Callable
from typing import Any

from partywall.policy.keyring import Signer
from partywall.policy.refusal import RefusedError, shown
from partywall.policy.screening import stored_object

ScopeId = Callable[[str], str]

# An upstream fills in an item that has an id but none of these from its store.
_ITEM_CONTENT = ("content", "arguments", "input", "output", "encrypted_content", "action", "result", "tools")
_MESSAGE_HOLDERS = ("thread", "diagnostics")
_ENCRYPTED_KINDS = ("reasoning", "compaction")
_ID_FIELDS = ("id", "item_id", "response_id", "previous_response_id", "approval_request_id", "first_id", "last_id")


def not_found(signed_id: object, field: str | None = None) -> RefusedError:
    """Return the refusal of an id, which is the same for another's id as for one that never existed."""
    return RefusedError(404, "not_found", f"No response or item with id '{shown(signed_id)}' was found.", field)


def open_references(
    body: dict[str, Any], signer: Signer | None, scope_id: ScopeId, *, may_refer: bool, looks_up: bool
) -> None:
    """Give the upstream its own ids back. Without a signer, the ids of responses pass as they are.

    `looks_up` says whether the upstream may look an item up by its id although the item is sent whole.
    """
    if signer:
        _open(body, "previous_response_id", signer)
        if isinstance(options := body.get("prompt_cache_options"), dict):
            _open(options, "comparison_response_id", signer)
    if not may_refer and isinstance(body.get("prompt"), str):
        raise stored_object("prompt")
    items = body.get("input")
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict):
            _open_item(item, signer, scope_id, may_refer, looks_up)


def keeps_message(body: dict[str, Any]) -> bool:
    """Whether a Messages request asks for a reply whose id a later request can name."""
    return any(body.get(name) is not None for name in _MESSAGE_HOLDERS)


def open_message_ids(body: dict[str, Any], signer: Signer) -> tuple[str, ...]:
    """Give the upstream back each message id that has a good signature, and return those ids."""
    opened: tuple[str, ...] = ()
    for holder in map(body.get, _MESSAGE_HOLDERS):
        if isinstance(holder, dict) and (raw_id := signer.verify(holder.get("previous_message_id"))):
            holder["previous_message_id"] = raw_id
            opened += (raw_id,)
    return opened


def _open(holder: dict[str, Any], name: str, signer: Signer) -> None:
    if (signed_id := holder.get(name)) is not None:
        holder[name] = signer.verify(signed_id)
        if holder[name] is None:
            raise not_found(signed_id, name)


def _open_item(item: dict[str, Any], signer: Signer | None, scope_id: ScopeId, may_refer: bool, looks_up: bool) -> None:
    for name in ("id", "approval_request_id"):
        if item.get(name) is None:
            continue
        if raw_id := signer and signer.verify(item[name]):
            item[name] = raw_id
        elif not may_refer:
            if not (name == "id" and isinstance(item[name], str) and _is_sent_whole(item)):
                raise stored_object(f"input.{name}")
            # Encrypted content is bound to its id. Any other id keeps only its prefix, which the API checks.
            encrypted = item.get("type") in _ENCRYPTED_KINDS and item.get("encrypted_content")
            # Compaction repeats items, whose ids are then signed. So an item never keeps the id of a response.
            if (looks_up and not encrypted) or item[name].startswith("resp"):
                item[name] = f"{item[name].partition('_')[0][:8]}_{scope_id(item[name])[:32]}"


def _is_sent_whole(item: dict[str, Any]) -> bool:
    """An item with neither type nor role is a reference, whatever else it holds."""
    kind = item.get("type") or ("message" if item.get("role") else "item_reference")
    has_content = bool(item.get("summary")) or any(item.get(name) is not None for name in _ITEM_CONTENT)
    return kind != "item_reference" and has_content


def sign_ids(document: dict[str, Any], signer: Signer) -> None:
    """Sign the ids in a response, a message, a list of items, or an event about one of those."""
    for name in _ID_FIELDS:
        if (raw_id := document.get(name)) and isinstance(raw_id, str):
            document[name] = signer.sign(raw_id)
    for name in ("response", "message", "item", "output", "data"):
        value = document.get(name)
        for inner in value if isinstance(value, list) else (value,):
            if isinstance(inner, dict):
                sign_ids(inner, signer)
