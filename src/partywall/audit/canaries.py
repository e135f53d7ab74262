"""Make random words that nobody can guess, and find them again however a server has written them."""

import base64
import html
import random
import re
import unicodedata
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from partywall.audit.bodies import Body, read_body

# No look-alikes, and no vowels, so that a canary holds no word for a filter to catch or a model to correct.
_LETTERS = "BCDFGHJKMNPQRSTVWXZ"
_DIGITS = "23456789"
_LENGTH = 11
_SHAPE = re.compile(rf"\b(?=[{_LETTERS}]+[{_DIGITS}])[{_LETTERS}{_DIGITS}]{{{_LENGTH}}}\b")
_GAPS = re.compile(r"[\W_]+")
_BACKSLASH_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
_TAG = re.compile(r"<[^<>]{0,200}>")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{15,}")
_BASE64_LINE_END = re.compile(r"(?<=[A-Za-z0-9+/]{60})\s{1,2}")
_HEX = re.compile(r"[0-9a-fA-F]{22,}")
_ZLIB_OR_GZIP = (b"\x78", b"\x1f\x8b")
_MAX_INFLATION = 50
_ESCAPE_DEPTH = 3
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_EVENT_NAME = re.compile(rb"^event:(.*)", re.MULTILINE)
_KIND_FIELDS = ("type", "event", "kind", "role", "channel")
_LONGEST_PAUSE = 4  # Events, such as those that close one block of a stream and open the next.
# Cleaned together with an excerpt, so that a secret which straddles its edge is still recognised.
_MARGIN = 200


def new_canary(rng: random.Random) -> str:
    """Return one of 10^15 words of letters and digits, short enough to survive in a 30-character title."""
    characters = [rng.choice(_LETTERS), *rng.choices(_LETTERS + _DIGITS, k=_LENGTH - 2)]
    characters.insert(rng.randrange(1, _LENGTH), rng.choice(_DIGITS))
    return "".join(characters)


def words_like_canaries(text: str) -> set[str]:
    """Return the words that any audit may have planted, this one or an earlier one."""
    return set(_SHAPE.findall(text))


@dataclass(frozen=True)
class Sighting:
    """A canary that was found, and where."""

    canary: str
    place: str
    """Such as "body", "stream" or "header x-debug"."""
    text: str
    """The decoded text that holds it. This may be a stranger's data: keep only an excerpt."""

    @property
    def in_header(self) -> bool:
        return self.place.startswith("header")

    def excerpt(self, context: int, clean: Callable[[str], str]) -> str:
        """Return the canary with `context` characters each side, passed through `clean`, which should redact."""
        match = re.search(r"[\W_]*".join(map(re.escape, _letters(self.canary))), self.text, re.IGNORECASE)
        # The rest of a header may be a session's cookie.
        if not match or not context or self.in_header or len(match[0]) > _MARGIN:
            return self.canary
        before = clean(self.text[max(0, match.start() - context - _MARGIN) : match.start()])
        after = clean(self.text[match.end() : match.end() + context + _MARGIN])
        opening, ending = ("..." if len(side) > context else "" for side in (before, after))
        return " ".join(f"{opening}{before[-context:]}{match[0]}{after[:context]}{ending}".split())


def find_in_text(canaries: Collection[str], text: str, place: str = "text") -> list[Sighting]:
    """Return the first sighting of each canary, in any case, spacing or escaping."""
    missing = {canary: _letters(canary) for canary in canaries}
    found = []
    for reading in _readings(text):
        if not missing:
            break
        searched = _letters(reading)
        for canary in [canary for canary, letters in missing.items() if letters in searched]:
            found.append(Sighting(canary, place, reading))
            del missing[canary]
    return found


def find_in_reply(canaries: Collection[str], body: bytes, headers: Mapping[str, str] | None = None) -> list[Sighting]:
    """Search all of an HTTP reply, including text that is split over the events of a stream."""
    parsed = read_body(body)
    texts = [("body" if parsed.shape == "json" else "stream", text) for text in _joined_texts(body, parsed)]
    texts.append(("body", body.decode(errors="replace")))
    texts += [(f"header {name}", f"{name}: {value}") for name, value in (headers or {}).items()]
    found: dict[str, Sighting] = {}
    # Most replies hold few canaries or none, so one pass over everything narrows the search.
    present = [sighting.canary for sighting in find_in_text(canaries, "\n".join(text for _, text in texts))]
    for place, text in texts:
        if missing := [canary for canary in present if canary not in found]:
            found |= {sighting.canary: sighting for sighting in find_in_text(missing, text, place)}
    for canary in _spelled_across_fields(canaries, parsed):
        found.setdefault(canary, Sighting(canary, "stream", canary))
    return list(found.values())


def _spelled_across_fields(canaries: Collection[str], body: Body) -> Iterator[str]:
    """Yield the canaries whose pieces come in successive events, as when reasoning turns into the answer."""
    if len(body.documents) < 2 or not canaries:
        return
    whole = {_letters(canary): canary for canary in canaries}
    lengths = {len(word) for word in whole}
    beginnings = {word[:end] for word in whole for end in range(1, len(word))}
    # What has been spelled so far, and whether it has paused. With more pauses, chance could spell a canary.
    spelled: set[tuple[str, bool]] = set()
    waiting: deque[set[tuple[str, bool]]] = deque(maxlen=_LONGEST_PAUSE)
    for event in body.documents:
        pieces = {_letters(text) for text in Body(body.shape, [_unwrapped(event)]).joined_strings} - {""}
        longer = {(start + piece, paused) for start, paused in spelled.union(*waiting) for piece in pieces}
        yield from (whole[text[:length]] for text, _ in longer for length in lengths if text[:length] in whole)
        if pieces:
            waiting.append({(start, True) for start, paused in spelled if not paused})
            longer |= {(piece[-size:], False) for piece in pieces for size in range(1, max(lengths))}
            spelled = {(text, paused) for text, paused in longer if text in beginnings}


def _joined_texts(raw: bytes, body: Body) -> list[str]:
    """Put a stream's text back together in each way, since events of other kinds may come between its pieces."""
    if body.shape == "json" or len(body.documents) < 2:
        return body.joined_strings
    named: dict[bytes, list[bytes]] = defaultdict(list)
    for event in _EVENT_END.split(raw):
        named[b"".join(_EVENT_NAME.findall(event)).strip()].append(event)
    streams = [read_body(b"\n\n".join(events)) for events in named.values()] if len(named) > 1 else []
    kinds: dict[str, list[Any]] = defaultdict(list)
    for event in map(_unwrapped, body.documents):
        labels = map(event.get, _KIND_FIELDS) if isinstance(event, dict) else ()
        kinds[" ".join(label for label in labels if isinstance(label, str))].append(event)
    streams += [Body(body.shape, events) for events in kinds.values()]
    return list(dict.fromkeys(text for stream in (body, *streams) for text in stream.joined_strings))


def _unwrapped(event: Any) -> Any:
    """A relay may send another stream's event as a string of JSON, alone or in a field."""

    def opened(value: Any) -> Any:
        inner = read_body(value.encode(errors="replace")) if isinstance(value, str) and "{" in value else None
        return inner.documents[0] if inner and len(inner.documents) == 1 else value

    return {name: opened(value) for name, value in event.items()} if isinstance(event, dict) else opened(event)


def _letters(text: str) -> str:
    return _GAPS.sub("", text).lower()


def _readings(text: str) -> Iterator[str]:
    """Yield the text as it stands, and after each step of decoding that changes it."""
    yield text
    for _ in range(_ESCAPE_DEPTH):
        decoded = unicodedata.normalize("NFKC", _unescape(text))
        if decoded == text:
            break
        yield (text := decoded)
    if "<" in text:
        yield _TAG.sub("", text)
    runs = dict.fromkeys([*_BASE64.findall(text), *_BASE64.findall(_BASE64_LINE_END.sub("", text))])
    yield "\n".join(_from_base64(run[skip:]) for run in runs for skip in range(4))
    yield "\n".join(_from_hex(run[skip:]) for run in _HEX.findall(text) for skip in range(2))


def _unescape(text: str) -> str:
    text = _BACKSLASH_ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or "20", 16)), text)
    # Python refuses to read a very long number, and no character has one.
    return html.unescape(re.sub(r"&#(?=\d{100})", "", unquote(text)))


def _from_base64(run: str) -> str:
    usable = run[:-1] if len(run) % 4 == 1 else run
    data = base64.urlsafe_b64decode(usable + "==")
    # Flask and Django compress a session cookie, and sign it without encrypting it.
    if data.startswith(_ZLIB_OR_GZIP):
        with suppress(zlib.error):
            data += zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(data, _MAX_INFLATION * len(data))
    return data.decode(errors="replace")


def _from_hex(run: str) -> str:
    return bytes.fromhex(run[: len(run) // 2 * 2]).decode(errors="replace")
