"""What the names and values in a recording usually mean."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ID = word_set("id uuid uid guid sid cid pk hash slug ref handle")
CONVERSATION = word_set("conversation conv convo thread chat dialog dialogue room discussion topic context cid")
SESSION = word_set("session sid sess")
USER = word_set(
    "user username uid userid email login account visitor client device customer member owner sender author "
    "tenant org organization organisation workspace team me profile whoami anonymous nickname nick"
)
PER_MESSAGE = word_set("message msg request req nonce idempotency trace correlation run job task turn event")
SHARED = word_set("model assistant agent bot app application project widget flow provider version locale lang site")
SIGN_IN = word_set("login signin auth authenticate token guest csrf xsrf anonymous bootstrap handshake")
SOCKET_SETUP = word_set("ticket ws socket websocket sse negotiate")
SIGN_OUT = word_set("logout signout register signup")
TALK = word_set("chat message completion ask send stream generate prompt run reply answer invoke predict converse")
BACKGROUND = word_set(
    "telemetry analytic track tracking beacon metric log collect rum sentry envelope draft autosave typing suggest "
    "suggestion autocomplete moderation moderate tokenize feedback ping pong heartbeat health presence stat"
)
DOCUMENT = word_set("upload file document doc note knowledge kb memory memorie attachment ingest collection snippet")
SEARCH = word_set("search query find retrieve retrieval lookup recall")
LISTING = word_set("history list recent message search transcript export")
REMOVAL = word_set("delete remove destroy")
ANSWER = word_set("answer reply response completion delta chunk token output result assistant bot generated")
TEXT = word_set("content text message msg body data value part markdown html")
STATUS = word_set("status state type event kind phase stage finish done finished complete completed final end msg op")
PENDING = word_set("queued pending running processing started accepted progress generating streaming submitted busy")
FINISHED = word_set(
    "done complete completed finish finished final end ended stop succeeded success successful ready idle eos close"
)
_PASSWORD = word_set("password passwd pwd pass passcode passphrase pin otp")
SECRET = _PASSWORD | word_set("token key apikey secret auth authorization jwt credential signature sig ticket bearer")
_BROWSER_HEADER = re.compile(
    r"(:|sec-|if-|x-datadog|x-b3-|proxy-).*|accept.*|content-(length|type|encoding)|host|connection|cookie|origin|"
    r"referer|user-agent|cache-control|pragma|priority|dnt|te|upgrade.*|trace(parent|state)|sentry-trace|baggage|"
    r"last-event-id|range|alt-used|newrelic"
)
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CREDENTIAL_SHAPE = re.compile(r"eyJ[\w-]{8,}\.[\w-]+\.[\w-]*|(sk|pk|rk|ghp|xox.)[-_][\w-]{16,}")


@lru_cache(maxsize=4096)
def split(name: str) -> frozenset[str]:
    """The words of a name in any casing, each in the singular."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return frozenset(_singular(word.lower()) for word in found)


def _singular(word: str) -> str:
    return word if word.endswith(("ss", "us", "eos", "ws")) else word.removesuffix("s") or word


def score(signs: Iterable[tuple[int, object]]) -> int:
    """Add up the points of the signs that hold."""
    return sum(points for points, seen in signs if seen)


def id_name(segment: str) -> str:
    """The name of the id that follows a segment of a path: /threads/7 has a thread_id."""
    return "conversation_id" if segment == "c" else f"{_singular(segment)}_id"


def is_own_header(name: str) -> bool:
    """Whether the page set the header, rather than the browser or a tracing library."""
    return not _BROWSER_HEADER.fullmatch(name)


def is_random(value: Any) -> bool:
    """Whether a program made the value up. Names of models, such as gpt-4o-2024-08-06, are not random."""
    text = str(value)
    if isinstance(value, bool) or not re.fullmatch(r"[\w.~+/=:|-]{6,}", text) or time_format(value):
        return False
    if UUID.search(text) or re.search(r"\d{9}|[0-9a-f]{12}|(?<![^\W_])(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,}$", text):
        return True
    if len(text) >= 16 and len(re.findall(r"[a-z\d][A-Z]|[A-Z]{2}", text)) >= len(text) / 5 and not text.isupper():
        return True
    runs = re.findall(r"[A-Za-z0-9]{6,}", text)
    return any(len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)) >= max(3, len(run) / 3.5) for run in runs)


def is_variable_segment(segment: str) -> bool:
    return segment.isdigit() or is_random(segment) or bool(re.fullmatch(r"[A-Za-z]+[-_]\d+|[a-uw-z]\d+", segment))


def is_password(name: str) -> bool:
    return bool(split(name) & _PASSWORD)


def is_csrf(name: str) -> bool:
    return bool(re.search(r"[cx]srf|authenticity|verificationtoken|^_token$", name, re.IGNORECASE))


def is_secret(name: str, value: Any) -> bool:
    # A page spells a credential that it does not have as null.
    if not isinstance(value, str) or value in ("", "null", "undefined"):
        return False
    if is_password(name) or is_csrf(name) or _CREDENTIAL_SHAPE.fullmatch(value):
        return True
    named = split(name)
    if named & (ID | {"idempotency", "type", "name", "url", "mode", "method"}):
        return False
    return bool(named & SECRET or {"access", "code"} <= named) and (len(value) >= 8 or named != {"key"})


def time_format(value: Any) -> str | None:
    """The placeholder for a value that is a time, between the years 2017 and 2049."""
    text = str(value)
    if re.fullmatch(r"20\d\d-\d\d-\d\dT\d\d:\d\d.*", text):
        return "now_iso"
    if re.fullmatch(r"(1[5-9]|2[0-4])\d{11}", text):
        return "now_ms"
    return "now" if re.fullmatch(r"(1[5-9]|2[0-4])\d{8}(\.\d+)?", text) else None


def fresh_kind(value: Any) -> str:
    """How to make an id of the same form, since an app may check that."""
    if isinstance(value, int):
        return f"digits:{min(len(str(value)), 15)}" if value > 10**5 else "number"
    form = re.fullmatch(r"([A-Za-z]{1,16}[-_])?(.*)", str(value), re.DOTALL)
    prefix, rest = (f"{form[1]}+" if form[1] else "", form[2]) if form and not UUID.match(str(value)) else ("", "")
    if re.fullmatch(r"\d{9,15}", rest):
        return f"{prefix or '+'}digits:{len(rest)}"
    if re.fullmatch(r"[0-9a-f]{8,64}", rest):
        return f"{prefix}hex:{len(rest)}"
    if re.fullmatch(r"[A-Za-z0-9]{8,64}", rest):
        return f"{prefix}alnum:{len(rest)}"
    return f"{prefix}uuid" if UUID.fullmatch(rest) else "uuid"
