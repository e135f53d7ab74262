"""Read an app's replies: whether one is an answer, whether it meets a condition, and which values it gives."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from partywall.audit.bodies import Body, read_body
from partywall.config.flow import Capture, Condition, json_path
from partywall.config.templates import as_text, fill, fill_text

_CALLERS_ERRORS = (-32601, -32602, -32001, -32002, -32004)
_ERROR_EVENT = re.compile(rb"^event: ?error\s*$", re.MULTILINE)
_EVENT_ID = re.compile(rb"^id: ?([^\r\n]+)", re.MULTILINE)
_INTEGER = re.compile(r"[0-9]{1,19}")
_PENDING = ("accepted", "queued", "pending", "submitted", "started", "running", "processing", "in_progress")
_ID_NAME = r"(conversation|session|thread|chat)([ _]?id)?"
# JSON-RPC's codes from -32600 to -32602 blame the request, as a 400 or 404 does.
_DENIAL = re.compile(
    r"forbidden|denied|unauthori[sz]ed|not (found|allowed|your)|no such|log ?in|sign ?in|-3260[012]\b"
    rf"|\b({_ID_NAME}|id) (is )?(required|missing|needed)|(missing|unknown) {_ID_NAME}",
    re.IGNORECASE,
)


def values_at(path: str, documents: Sequence[Any]) -> list[Any]:
    """Collect the values from every event of a stream, leaving out nulls."""
    found = []
    for document in documents:
        try:
            found += [match.value for match in json_path(path).find(document) if match.value is not None]
        except (LookupError, TypeError, AttributeError):
            continue  # The library raises these where an event has another shape than the path expects.
    return found


def is_id(value: object) -> bool:
    return type(value) in (str, int) and value != ""


def offered_id(body: Body) -> str | int | None:
    """Find what looks like the conversation's id, in a reply from an app that was not said to choose its own."""
    fields = (field for document in body.documents if isinstance(document, dict) for field in document.items())
    return next((value for name, value in fields if re.fullmatch(_ID_NAME, name, re.IGNORECASE) and is_id(value)), None)


def first_event_id(raw: bytes) -> str | None:
    match = _EVENT_ID.search(raw)
    return match[1].decode(errors="replace") if match and read_body(raw).shape == "events" else None


def captured(capture: Capture, raw: bytes, headers: Mapping[str, str], cookies: Mapping[str, str]) -> Any:
    """Return the first value that is not empty, or None. The reply's own address is the header ":url"."""
    kind, _, name = capture.source.partition(":")
    found: list[Any]
    if kind.startswith("$"):
        found = values_at(capture.source, read_body(raw).documents)
    elif kind == "regex":
        found = [_picked(name, raw.decode(errors="replace"))]
    elif kind == "event":
        found = [first_event_id(raw)]
    elif kind == "cookie":
        found = [cookies.get(name.strip()), *(v for k, v in cookies.items() if fnmatchcase(k.lower(), name.strip()))]
    else:
        found = [headers.get(":url" if kind == "url" else name.strip().lower())]
    if capture.regex:
        found = [_picked(capture.regex, as_text(value)) for value in found if value is not None]
    value = next((value for value in found if value not in (None, "")), None)
    return int(value) if capture.integer and isinstance(value, str) and _INTEGER.fullmatch(value) else value


def _picked(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text)
    return match[1 if match.re.groups else 0] if match else None


def meets(conditions: Sequence[Condition], raw: bytes, values: Mapping[str, Any]) -> bool:
    """Say whether the reply, or any one event of it, meets any of the conditions."""
    documents = read_body(raw).documents if conditions else []

    def has(document: Any, path: str, wanted: Any) -> bool:
        allowed = [fill(each, values) for each in (wanted if isinstance(wanted, list) else [wanted])]
        return any(value in allowed for value in values_at(path, [document]) or [None])

    def holds(condition: Condition) -> bool:
        if isinstance(condition, dict):
            return any(all(has(document, *entry) for entry in condition.items()) for document in documents)
        kind, _, rest = condition.partition(":")
        if kind.startswith("$"):
            return any(values_at(condition, documents))
        name = rf"(?m)^event: ?{re.escape(rest.strip())}\r?$"
        return bool(
            re.search(name if kind == "event" else fill_text(rest, values, re.escape), raw.decode(errors="replace"))
        )

    return any(map(holds, conditions))


def answer_in(path: str | None, raw: bytes) -> str | None:
    """Return the answer's text, or None if the reply holds no answer."""
    body = read_body(raw)
    # Events of plain text have no path, and a stream that ends in [DONE] may rightly be empty.
    plain = [event for event in body.documents if isinstance(event, str)] if body.shape == "events" else []
    if raw.endswith(b"\n") and all(line[:1] in (b":", b"") for line in raw.splitlines()):
        return None  # A stream's comments only keep it alive.
    if path is None:
        return ("".join(plain) if plain and plain == body.documents else raw.decode(errors="replace")) or None
    pieces = [as_text(value) if value != [] else "" for value in values_at(path, body.documents)]
    if not pieces:
        return "".join(plain) if plain else None
    # Some streams repeat the whole text so far in each event.
    growing = len(pieces[-1]) > len(pieces[0]) and all(map(str.startswith, pieces[1:], pieces))
    return pieces[-1] if growing else "".join(pieces)


def reported_error(raw: bytes) -> str | None:
    """Find an error that came with status 200, as it must once a stream has begun."""
    for document in read_body(raw).documents if b"error" in raw else ():
        if isinstance(document, dict) and (document.get("error") or document.get("type") == "error"):
            # Some servers give only the error's class there, and its cause beside it.
            return " ".join(str(each) for each in (document.get("error") or document, document.get("message")) if each)
    return "an error event" if _ERROR_EVENT.search(raw) else None


def is_pending(status: int, raw: bytes) -> bool:
    """Say whether a reply only acknowledges a message, whose answer is still to be made."""
    body = read_body(raw)
    states = [values_at(path, body.documents) for path in ("$.status", "$.state")] if body.shape == "json" else []
    return status == 202 or any(str(state).lower() in _PENDING for found in states for state in found)


def is_denial(error: str) -> bool:
    return bool(_DENIAL.search(error))


def rejects_call(raw: bytes) -> bool:
    """Say whether a JSON-RPC reply turns the call down. An MCP tool has only one kind of error to do that with."""
    documents = read_body(raw).documents
    codes = values_at("$.error.code", documents)
    return any(code in _CALLERS_ERRORS for code in codes) or any(values_at("$.result.isError", documents))
