"""Take apart a reply whose shape is not known: JSON, server-sent events, JSON lines or text."""

import codecs
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from partywall.wire.events import EventSplitter

_EVENT_DATA = re.compile(rb"^data:", re.MULTILINE)
# The Vercel AI SDK puts a type code before each line's JSON.
_TYPE_CODE = re.compile(rb"^\w:")
_OBJECT_START = re.compile(r"\s*(?=\{)")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class Body:
    """A reply's body, as the JSON values in it."""

    shape: Literal["json", "events", "lines", "text"]
    documents: list[Any]
    """The JSON value, or one for each event or line. An event that is not JSON is its text."""

    @property
    def joined_strings(self) -> list[str]:
        """The strings found at each path, joined in order. This puts a streamed text back together."""
        found: dict[tuple[str, ...], list[str]] = defaultdict(list)
        pending: list[tuple[tuple[str, ...], Any]] = [((), self.documents)]
        while pending:
            path, value = pending.pop()
            if isinstance(value, str):
                found[path].append(value)
            elif isinstance(value, list):
                pending += [(path, item) for item in reversed(value)]
            elif isinstance(value, dict):
                pending += [((*path, key), item) for key, item in value.items()]
        return ["".join(pieces) for pieces in found.values()]


def read_body(raw: bytes) -> Body:
    """Parse a body by its bytes, since content types are often wrong. One that was cut short gives what it has."""
    raw = raw.removeprefix(codecs.BOM_UTF8)
    if (document := _parse(raw)) is not None:
        return Body("json", [document])
    if _EVENT_DATA.search(raw):
        splitter = EventSplitter()
        events = [*splitter.feed(raw), *splitter.finish()]
        return Body("events", [_parse(event) or event.decode(errors="replace") for event in events])
    lines = [value for line in raw.splitlines() for value in _values_in(_TYPE_CODE.sub(b"", line))]
    return Body("lines", lines) if lines else Body("text", [])


def as_event(data: bytes, name: str | None = None) -> bytes:
    """Write a socket's frame as a server-sent event, so that `read_body` serves every protocol."""
    heading = f"event: {' '.join(name.split())}\n".encode(errors="replace") if name else b""
    return heading + b"".join(b"data: %s\n" % line for line in data.splitlines() or [b""]) + b"\n"


def _values_in(line: bytes) -> list[Any]:
    """Return the line's JSON values. Some servers stream objects with nothing between them."""
    if (value := _parse(line)) is not None:
        return [value]
    text, end, values = line.decode(errors="replace"), 0, []
    with suppress(ValueError, RecursionError):
        while start := _OBJECT_START.match(text, end):
            value, end = _DECODER.raw_decode(text, start.end())
            values.append(value)
    return values


def _parse(raw: bytes) -> Any:
    """Return the JSON value or None. A bare number gives None too, since in a stream it is a piece of text."""
    if not raw.lstrip().startswith((b"{", b"[", b'"')):
        return None
    try:
        return json.loads(raw.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
