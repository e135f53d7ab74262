"""Filter one reply on its way to the client, whole or as a stream. What needs no change keeps its bytes."""

import time
from typing import Any

from partywall.policy import bodies
from partywall.policy.apis import CHAT, EMBEDDINGS, MESSAGES, OLLAMA
from partywall.policy.concealing import StreamRedactor, conceal, conceal_in_error, drop_spelling_logprobs, hidden_values
from partywall.policy.isolation import Isolated
from partywall.policy.keyring import Signer
from partywall.policy.marking import MARKER_TOOL, MARKER_TOOL_DESCRIPTION
from partywall.policy.masking import mask_hits
from partywall.policy.references import sign_ids
from partywall.policy.refusal import bad_reply
from partywall.policy.streams import DONE, EventStream, LineStream, json_object
from partywall.wire import DIALECTS
from partywall.wire.messages import Reply
from partywall.wire.usage import read_usage

_KEEP_ALIVES = ("ping", "keepalive")
_FAILURES = ("error", "response.failed")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", *_FAILURES)
_USAGE_TAIL = 1024


class ReplyFilter:
    """Conceals the partition's values, signs ids, masks hits where asked to, and counts tokens."""

    has_output = False
    """Whether a generated token has passed."""
    complete = False
    """Whether a stream's last event, or a reason for finishing, has passed."""
    _redactor: StreamRedactor | None = None
    _stream: LineStream | None = None
    _dropped_events = 0

    def __init__(
        self,
        api: str,
        isolated: Isolated,
        keys: tuple[str, ...] = (),
        signer: Signer | None = None,
        *,
        masks: bool = False,
        hides_usage: bool = False,
    ) -> None:
        self._api = api
        self._dialect = DIALECTS.get(api) or DIALECTS[CHAT]
        self._partition = isolated.partition
        self._marked = isolated.marked
        self._dropped = isolated.dropped
        self._keys = keys
        self._signer = signer
        self._masked_clock = int(time.time()) if masks else None
        self._rewrites = masks or signer is not None
        self._hides_usage = hides_usage
        self._hidden = hidden_values(isolated.partition, keys)
        self._read = Reply()

    @property
    def held_bytes(self) -> int:
        return self._stream.held_bytes if self._stream else 0

    @property
    def prompt_tokens(self) -> int | None:
        """The whole prompt, cached or not. Like the other counts, it is the upstream's, before any masking."""
        read = self._read
        if read.input_tokens is None and read.computed_tokens is not None:
            return read.computed_tokens + (read.cached_tokens or 0)
        return read.input_tokens

    @property
    def cached_tokens(self) -> int | None:
        return self._read.cached_tokens

    @property
    def output_tokens(self) -> int | None:
        return self._read.output_tokens

    def headers(self, headers: dict[bytes, bytes]) -> dict[bytes, bytes]:
        clean = {name: conceal(value, self._hidden) for name, value in headers.items()}
        if self._dropped:
            clean[b"x-partywall-dropped"] = ", ".join(self._dropped).strip().encode()
        return clean

    def error(self, body: bytes) -> bytes:
        return conceal_in_error(body, self._partition, self._keys)

    def whole(self, body: bytes) -> bytes:
        clean = conceal(body, self._hidden)
        if not clean:
            return clean
        if self._api == EMBEDDINGS and self._masked_clock is None:
            read_usage(_usage_beside_vectors(clean), self._read)
            return clean
        document = json_object(clean)
        if document is None:
            return self.error(self._unreadable(clean))
        # Only Anthropic's counters need their dialect, and reading a reply's text would cost more than all else here.
        (self._dialect.read_document if self._api == MESSAGES else read_usage)(document, self._read)
        changed = self._rewrites and self._rewrite(document)
        if self._marked and clean.find(b'"token') >= 0:
            changed |= drop_spelling_logprobs(document, self._partition.stem)
        clean = bodies.write(document) if changed else clean
        return self.error(clean) if document.get("error") else clean

    def feed(self, chunk: bytes) -> bytes:
        """Return the filtered lines that `chunk` completes. Part of a JSON value is never among them."""
        return (self._stream or self._open_stream()).feed(chunk, self._event)

    def finish(self) -> bytes:
        """Return what is left of a stream that has ended. Raise RefusedError if it ended inside an event."""
        return self._stream.finish(self._event) if self._stream else b""

    def _open_stream(self) -> LineStream:
        kind = LineStream if self._api == OLLAMA else EventStream
        self._stream = kind(self._hidden, strict=self._masked_clock is not None)
        return self._stream

    def _event(self, event: dict[str, Any] | None, data: bytes) -> bytes:
        """Return `data` itself if the event needs no change, and nothing if it must not pass."""
        if event is None:
            self.complete |= data == DONE
            return data if data in (DONE, b"") else self._unreadable(data)
        kind, choices, usage = event.get("type"), event.get("choices"), event.get("usage")
        if self._masked_clock is not None and not self._passes_masked(event):
            return b""
        last = choices[-1] if choices and type(choices) is list else None
        ends = last.get("finish_reason") if type(last) is dict else kind in _LAST_EVENTS or event.get("done")
        # Most events are a token and nothing else, and are not read any further.
        if ends or usage or not self.has_output or "timings" in event:
            self._dialect.read_event(event, self._read)
            self.complete |= bool(ends)
            self.has_output = bool(self._read.outputs or self._read.complete)
            if self._hides_usage and usage and choices == []:
                return b""
        if self._redactor is None:
            self._redactor = StreamRedactor(self._partition.marker if self._marked else self._partition.salt)
        changed = self._redactor.redact(event)
        if self._rewrites:
            changed = self._rewrite(event)
        if self._marked and data.find(b'"token') >= 0:
            changed |= drop_spelling_logprobs(event, self._partition.stem)
        if changed:
            data = bodies.write(event)
        if event.get("error") or kind in _FAILURES:
            self.complete = True
            return self.error(data)
        return data

    def _passes_masked(self, event: dict[str, Any]) -> bool:
        numbered = isinstance(event.get("sequence_number"), int)
        if event.get("type") in _KEEP_ALIVES:
            self._dropped_events += numbered
            return False
        if numbered:
            event["sequence_number"] -= self._dropped_events
        return True

    def _unreadable(self, data: bytes) -> bytes:
        if self._masked_clock is not None:
            raise bad_reply("a reply that is not JSON, in which cache hits cannot be masked")
        return data

    def _rewrite(self, document: dict[str, Any]) -> bool:
        if self._masked_clock is not None:
            mask_hits(document, self._masked_clock)
        if self._signer:
            sign_ids(document, self._signer)
            if self._marked:
                response = document.get("response")
                _restore_echo(response if isinstance(response, dict) else document)
        return True


def _usage_beside_vectors(body: bytes) -> dict[str, Any] | None:
    """Embeddings run to megabytes, so only the usage object is parsed."""
    start = body.rfind(b'"usage"')
    if start < 0:
        return None
    text = b"{" + body[start : start + _USAGE_TAIL]
    closed = (json_object(text[: at + 1] + b"}") for at in range(len(text)) if text[at] == ord("}"))
    return next(filter(None, closed), None)


def _restore_echo(response: dict[str, Any]) -> None:
    """The Responses API repeats the request. The marker's text is gone by now; this removes what held it."""
    if response.get("instructions") == "":
        response["instructions"] = None
    tools = response.get("tools")
    if tools and isinstance(tools, list) and isinstance(tools[0], dict):
        if (tools[0].get("name"), tools[0].get("description")) == (MARKER_TOOL, MARKER_TOOL_DESCRIPTION):
            del tools[0]
        elif tools[0].get("description") == "":
            tools[0]["description"] = None
