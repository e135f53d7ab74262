"""Keep a partition's values and the upstream's keys out of replies."""

import re
from functools import lru_cache
from typing import Any

from partywall.policy.apis import names
from partywall.policy.keyring import Partition
from partywall.redaction import MASK, Redactor

FRAGMENT = 8
"""No run of this many characters of a value passes, however the stream divides it."""

_MARKER = re.compile(rb"\[([a-z2-7]{26})(?:[a-z2-7]{13})?\](?:\\n)?")
_SHORTEST_KEY = 8
_LONGEST_WORD = 16
_LONGEST_SEARCHED_ERROR = 32_768
_LONG_RUN = re.compile(f"[a-z2-7]{{{FRAGMENT}}}")
# Generated text in any API's events, and the objects that lead to it.
_TEXT_FIELDS = names("""
    choices delta content text reasoning_content reasoning thinking refusal tool_calls function function_call arguments
    partial_json message
""")


@lru_cache(maxsize=4096)
def hidden_values(partition: Partition, keys: tuple[str, ...]) -> tuple[bytes, ...]:
    """Return what no reply may show. A placeholder key, such as "anything", is a word too, so only errors mask it."""
    real_keys = (key for key in keys if len(key) >= (_LONGEST_WORD if key.isalpha() else _SHORTEST_KEY))
    spellings = {form for key in real_keys for form in (key, key.replace("/", "\\/"))}
    return tuple(text.encode() for text in (partition.stem, partition.salt, *spellings))


def conceal(data: bytes, hidden: tuple[bytes, ...]) -> bytes:
    """A whole marker vanishes, so that an echoed prompt reads as it was sent. Anything else is masked."""
    for value in hidden:
        # On bytes, `find` is several times faster than `in`.
        if data.find(value) >= 0:
            data = _without_markers(data, value).replace(value, MASK.encode())
    return data


def _without_markers(data: bytes, stem: bytes) -> bytes:
    return _MARKER.sub(lambda found: b"" if found[1] == stem else found[0], data)


def conceal_in_error(data: bytes, partition: Partition, keys: tuple[str, ...]) -> bytes:
    """Errors quote requests, shortened or encoded. That search is slow, so it covers only a long one's ends."""
    redactor = _redactor(partition, keys)
    data = conceal(data, hidden_values(partition, keys))
    half = _LONGEST_SEARCHED_ERROR // 2
    start, middle, end = (data, b"", b"") if len(data) <= 2 * half else (data[:half], data[half:-half], data[-half:])
    start, end = (redactor.foreign(part.decode("latin-1")).encode("latin-1") for part in (start, end))
    return start + middle + end


@lru_cache(maxsize=64)
def _redactor(partition: Partition, keys: tuple[str, ...]) -> Redactor:
    return Redactor((partition.salt, partition.stem, *keys))


def drop_spelling_logprobs(node: Any, stem: str) -> bool:
    """Log-probabilities repeat the text token by token. Empty those that spell the marker, and say if any did."""
    if not isinstance(node, dict | list):
        return False
    if isinstance(node, dict) and isinstance(logprobs := node.get("logprobs"), dict | list):
        entries = (logprobs.get("content") or logprobs.get("tokens")) if isinstance(logprobs, dict) else logprobs
        tokens = (entry.get("token") if isinstance(entry, dict) else entry for entry in _listed(entries))
        text = "".join(map(str, tokens))
        if any(stem[start : start + FRAGMENT] in text for start in range(len(stem) - FRAGMENT + 1)):
            node["logprobs"] = [] if isinstance(logprobs, list) else None
            return True
        return False
    return sum(drop_spelling_logprobs(item, stem) for item in (node.values() if isinstance(node, dict) else node)) > 0


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class StreamRedactor:
    """Blanks a value that arrives a few characters at a time. It holds nothing back, so streams stay live."""

    __slots__ = ("_tails", "_value")

    def __init__(self, value: str) -> None:
        self._value = value
        self._tails: dict[object, str] = {}

    def redact(self, node: dict[str, Any], channel: object = None) -> bool:
        """Edit one event in place, and return whether it changed. Each choice and tool call is a channel of its own."""
        changed = False
        if type(index := node.get("index")) is int:
            channel = (channel, index)
        for name in _TEXT_FIELDS.intersection(node):
            kind = type(value := node[name])
            if kind is str:
                if (clean := self._redact_text(value, (channel, name))) is not value:
                    node[name], changed = clean, True
            elif kind is dict:
                changed |= self.redact(value, channel)
            elif kind is list:
                for inner in value:
                    changed |= type(inner) is dict and self.redact(inner, channel)
        if changed and node.get("logprobs"):
            node["logprobs"] = [] if isinstance(node["logprobs"], list) else None
        return changed

    def _redact_text(self, text: str, channel: object) -> str:
        tail = self._tails.get(channel, "")
        seen = tail + text
        self._tails[channel] = seen[1 - FRAGMENT :]
        if not _LONG_RUN.search(seen):
            return text
        starts = [at for at in range(len(seen) - FRAGMENT + 1) if seen[at : at + FRAGMENT] in self._value]
        if not starts:
            return text
        hidden = {place for start in starts for place in range(start, start + FRAGMENT)}
        return "".join("*" if place in hidden else letter for place, letter in enumerate(text, len(tail)))
