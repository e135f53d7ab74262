"""Write the identities of the configuration. Their credentials stay in variables."""

import re
import secrets
import uuid
from typing import Any

from partywall.config.secrets import token_claims
from partywall.wire.fields import leaves
from partywall.workflows.har import words
from partywall.workflows.har.credentials import RecordedKeys
from partywall.workflows.har.draft import FlowDraft
from partywall.workflows.har.locations import Location
from partywall.workflows.har.visit import RecordedVisit


def identities(visit: RecordedVisit, draft: FlowDraft, credentials: RecordedKeys) -> list[dict[str, Any]]:
    variables = list(credentials.keys)
    names = [re.sub(r"_?(API_?)?(KEY|TOKEN)_?", "", name.upper()).lower() for name in variables]
    if len(set(names)) < len(names) or not all(names):
        names = []
    names += [f"user_{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"[len(names) : max(2, len(variables))]]
    if variables or draft.needs_key:
        variables += [f"{name.upper()}_KEY" for name in names[len(variables) :]]
    users: list[dict[str, Any]] = [{"name": name} for name in names]
    for user, variable in zip(users, variables, strict=False):
        user["api_key_env"] = variable
    for user in users if draft.user_secrets else ():
        user["values_env"] = {name: f"{user['name']}_{name}".upper() for name in draft.user_secrets}
    for field, recorded in draft.user_values.items():
        for user, value in zip(users, _values(field, recorded, users, visit, draft, credentials), strict=True):
            user.setdefault("values", {})[field] = value
    return users


def _values(
    field: str,
    recorded: Any,
    users: list[dict[str, Any]],
    visit: RecordedVisit,
    draft: FlowDraft,
    credentials: RecordedKeys,
) -> list[Any]:
    """Each user's value of a field that names the user, and that no reply gave."""
    text, keys = str(recorded), [credentials.keys.get(user.get("api_key_env", "")) or "" for user in users]
    tokens = [credentials.key or "", *(entry.headers.get("authorization", "") for entry in visit.entries)]
    claim = next((name for token in tokens for name, value in _claims(token).items() if str(value) == text), None)
    if claim and all(claim in _claims(key) for key in keys):
        return [_claims(key)[claim] for key in keys]
    names = [user["name"] for user in users]
    signed_in = credentials.keys or draft.needs_key or draft.user_secrets
    of_browser = words.split(field) & (words.SESSION | words.CONVERSATION | {"device", "client", "visitor"})
    if words.is_variable_segment(text) and (of_browser or not signed_in):
        return [_like(recorded) for _ in users]
    if not signed_in:
        return [f"{name}@example.com" if "@" in text else name for name in names]
    draft.warn(f"No reply gives {field}, which names the user. Check its value under each [[identity]].")
    if own := next((name for name in names if name in text.lower()), None):
        return [re.sub(re.escape(own), name, text, flags=re.IGNORECASE) for name in names]
    owner = next((user for user in users if user.get("api_key_env") == credentials.recorded_variable), users[0])
    return [recorded if user is owner else user["name"] for user in users]


def _like(recorded: Any) -> Any:
    """A new id of the same form. The recorded one may be all that protects its visitor's conversations."""
    if isinstance(recorded, int):
        return secrets.randbelow(10**9)
    if words.UUID.search(recorded):
        return words.UUID.sub(str(uuid.uuid4()), recorded)
    prefix = re.match(r"(?:[a-z]+[-_])?", recorded)
    return (prefix[0] if prefix else "") + secrets.token_hex(max(4, len(recorded) // 2))


def _claims(token: str) -> dict[Location, Any]:
    return dict(leaves(token_claims(token)))
