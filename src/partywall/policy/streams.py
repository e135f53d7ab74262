"""Hand each event of a stream to a filter as soon as it is whole, and keep the bytes of those that it leaves alone."""

from collections.abc import Callable
from typing import Any

import orjson

from partywall.policy.concealing import conceal
from partywall.policy.refusal import bad_reply
from partywall.wire.events import EventSplitter

DONE = b"[DONE]"
EventFilter = Callable[[dict[str, Any] | None, bytes], bytes]
"""It takes an event's JSON object, if it is one, and its bytes. It returns those same bytes, new ones, or none."""


def json_object(data: bytes) -> dict[str, Any] | None:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return document if type(document) is dict else None


class LineStream:
    """A stream with one JSON object on each line, as Ollama sends.

    A strict stream is framed anew, since the number of comments or blank lines would tell how long a prefill took.
    """

    def __init__(self, hidden: tuple[bytes, ...], *, strict: bool) -> None:
        self._hidden = hidden
        self._strict = strict
        self._partial = bytearray()

    @property
    def held_bytes(self) -> int:
        return len(self._partial)

    def feed(self, chunk: bytes, apply: EventFilter) -> bytes:
        if self._partial or not chunk.endswith(b"\n"):
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if not end:
                self._partial += chunk
                return b""
            chunk, self._partial = bytes(self._partial) + chunk[:end], bytearray(chunk[end:])
        return self._lines(conceal(chunk, self._hidden).splitlines(keepends=True), apply)

    def finish(self, apply: EventFilter) -> bytes:
        rest, self._partial = conceal(bytes(self._partial), self._hidden), bytearray()
        clean = self._last_line(rest, apply)
        if clean is None:
            raise bad_reply("a stream that ended in the middle of an event")
        return clean

    def _last_line(self, line: bytes, apply: EventFilter) -> bytes | None:
        """Filter a line that had no line end, or return None if it is not whole."""
        return self._lines([line], apply) if not line.strip() or json_object(line) is not None else None

    def _lines(self, lines: list[bytes], apply: EventFilter) -> bytes:
        for number, line in enumerate(lines):
            data = line.strip()
            clean = apply(json_object(data), data)
            if clean is not data or self._strict:
                lines[number] = clean and clean + b"\n"
        return b"".join(lines)


class EventStream(LineStream):
    """A stream of server-sent events. Nearly all have one data line, which passes without waiting for the next."""

    _name = b""
    _long_event: EventSplitter | None = None
    """This collects an event whose JSON runs over several data lines."""
    _long_event_bytes = 0

    @property
    def held_bytes(self) -> int:
        return len(self._partial) + self._long_event_bytes

    def _last_line(self, line: bytes, apply: EventFilter) -> bytes | None:
        if self._long_event:
            data = b"".join(self._long_event.feed(line) + self._long_event.finish())
            return None if json_object(data) is None else self._joined(data, apply)
        field, _, data = line.strip().partition(b":")
        whole = not field or (field == b"data" and (data.strip() == DONE or json_object(data) is not None))
        return self._lines([line], apply) if whole else None

    def _lines(self, lines: list[bytes], apply: EventFilter) -> bytes:
        for number, line in enumerate(lines):
            if self._long_event:
                lines[number] = self._collect(self._long_event, line, apply)
            elif line.startswith(b"data:"):
                lines[number] = self._data_line(line, apply)
            elif self._strict:
                lines[number] = self._keep_event_name(line)
        return b"".join(lines)

    def _data_line(self, line: bytes, apply: EventFilter) -> bytes:
        data = line[5:].strip()
        event = json_object(data)
        if event is None and data.startswith(b"{"):
            self._long_event = EventSplitter()
            return self._collect(self._long_event, line, apply)
        if self._strict:
            return self._framed(event, data, apply)
        clean = apply(event, data)
        return line if clean is data else clean and b"data: " + clean + line[len(line.rstrip()) :]

    def _collect(self, splitter: EventSplitter, line: bytes, apply: EventFilter) -> bytes:
        self._long_event_bytes += len(line)
        if events := splitter.feed(line):
            return self._joined(events[0], apply)
        if line.startswith(b"data:") or not line.strip():
            return b""
        return self._keep_event_name(line) if self._strict else line.rstrip() + b"\n"

    def _joined(self, data: bytes, apply: EventFilter) -> bytes:
        self._long_event, self._long_event_bytes = None, 0
        if self._strict:
            return self._framed(json_object(data), data.replace(b"\n", b""), apply)
        clean = apply(json_object(data), data)
        return b"data: %b\n\n" % clean.replace(b"\n", b"\ndata: ") if clean else b"\n"

    def _keep_event_name(self, line: bytes) -> bytes:
        """Keep an event's name for its new frame, and drop the line."""
        field, _, value = line.strip().partition(b":")
        if field == b"event":
            self._name = value.strip()
        elif field not in (b"", b"id", b"retry"):
            raise bad_reply("a stream that is not of events, in which cache hits cannot be masked")
        return b""

    def _framed(self, event: dict[str, Any] | None, data: bytes, apply: EventFilter) -> bytes:
        name, self._name = self._name, b""
        if name == b"ping" or not (clean := apply(event, data)):
            return b""
        return b"event: %b\ndata: %b\n\n" % (name, clean) if name else b"data: %b\n\n" % clean
