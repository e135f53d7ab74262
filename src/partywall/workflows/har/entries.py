"""One recorded request with its reply, whether it came from a HAR file, a WebSocket frame or a curl command."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from partywall.audit.bodies import read_body
from partywall.wire.fields import leaves
from partywall.workflows.har import words
from partywall.workflows.har.locations import Location, name_at
from partywall.workflows.har.request_bodies import SentFile

MAX_REQUESTS = 20_000
ABSENT = object()
_ASSET_TYPE = re.compile(r"javascript|ecmascript|css|image/|font|video/|audio/|wasm")
_ASSET_PATH = re.compile(r"\.(m?js|css|map|png|jpe?g|gif|svg|ico|webp|woff2?|ttf|wasm|webmanifest)$")
_FILE_NAME = re.compile(r"\.[a-z]{2,6}$")
# Where every call shares one address, one of these fields says which call it is.
_VERBS = ("method", "operationName", "type", "action", "event", "op", "command", "output")


class Event(NamedTuple):
    """A server-sent event, a frame, a line of JSON, or a whole JSON reply."""

    name: str | None
    document: Any


class Parameter(NamedTuple):
    """One value in a request. Its location begins with path, query, header or body."""

    location: Location
    name: str
    value: Any

    @property
    def text(self) -> str:
        return fold(self.value.content if isinstance(self.value, SentFile) else str(self.value))


@dataclass(eq=False)
class Recorded:
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """The names are in lower case, here and in the reply's."""
    body: Any = field(default=None, repr=False)
    encoding: str = "json"
    status: int | None = None
    """None where no reply was recorded."""
    reply_headers: dict[str, str] = field(default_factory=dict, repr=False)
    cookies_set: dict[str, str] = field(default_factory=dict, repr=False)
    text: str = field(default="", repr=False)
    media_type: str = ""
    started: float = 0
    index: int = 0
    protocol: str = "http"
    socket: "Recorded | None" = None
    """For a frame, the request that opened its connection. Its reply is what arrived before the next frame."""
    event: str | None = None
    final_url: str | None = None
    """Where its redirects ended. The reply is then the one from there."""
    issued: frozenset[str] = field(default=frozenset(), repr=False)
    """The ids that the app issued during the visit, whatever they look like."""
    redirected: bool = False
    """Whether the browser sent it only because another reply redirected."""
    arrivals: list[float] = field(default_factory=list, repr=False)
    """For a frame, when each frame of its reply came."""

    @cached_property
    def origin(self) -> str:
        return origin_of(self.url)

    @cached_property
    def path(self) -> str:
        return urlsplit(self.url).path or "/"

    @cached_property
    def query(self) -> list[tuple[str, str]]:
        return parse_qsl(urlsplit(self.url).query, keep_blank_values=True)

    @cached_property
    def cookies(self) -> dict[str, str]:
        pairs = (pair.strip().partition("=") for pair in self.headers.get("cookie", "").split(";"))
        return {name: unquote(value) for name, _, value in pairs if name}

    @cached_property
    def verb(self) -> str:
        fields = self.body if isinstance(self.body, dict) else {}
        graph = re.match(r"\s*(?:mutation|query|subscription)\b[^{]*\{\s*(\w+)", str(fields.get("query")))
        return (
            self.event
            or (graph and graph[1])
            or next((fields[name] for name in _VERBS if isinstance(fields.get(name), str)), "")
        )

    @cached_property
    def route(self) -> str:
        """The method and path without ids. Requests that do the same thing have the same route."""
        path = "/".join("*" if self.is_id(part) else part for part in self.path.split("/"))
        return f"{self.method} {path} {'' if words.is_random(self.verb) else self.verb}".strip()

    def is_id(self, value: object) -> bool:
        return words.is_variable_segment(str(value)) or str(value) in self.issued

    @cached_property
    def route_words(self) -> frozenset[str]:
        return words.split(self.route.partition(" ")[2])

    @cached_property
    def params(self) -> list[Parameter]:
        found = [Parameter(("body", *at), name_at(at), value) for at, value in leaves(self.body)]
        if self.socket:
            return found
        parts = [unquote(part) for part in self.path.split("/")]
        found += [Parameter(("path", n), words.id_name(parts[n - 1]), part) for n, part in enumerate(parts) if part]
        found += [Parameter(("query", name), name, value) for name, value in self.query]
        return found + [
            Parameter(("header", name), name, v) for name, v in self.headers.items() if words.is_own_header(name)
        ]

    def params_in(self, part: str) -> list[Parameter]:
        return [param for param in self.params if param.location[0] == part]

    @cached_property
    def sent(self) -> str:
        """All that the request says, with white space folded."""
        return fold(" ".join(param.text for param in self.params))

    @cached_property
    def events(self) -> list[Event]:
        if self.is_page or self.is_asset:
            return []
        body = read_body(self.text.encode(errors="replace"))
        if body.shape != "events":
            return [Event(None, document) for document in body.documents]
        found = []
        for block in re.split(r"\r?\n\r?\n", self.text):
            name = re.search(r"^event: ?(\S+)", block, re.MULTILINE)
            documents = read_body(block.encode(errors="replace")).documents or ([""] if name else [])
            found += [Event(name[1] if name else None, document) for document in documents]
        return found

    @cached_property
    def fields(self) -> list[tuple[Location, Any]]:
        """Every value in the reply's JSON, in order."""
        return [leaf for event in self.events for leaf in leaves(event.document)]

    @cached_property
    def received(self) -> str:
        return fold(" ".join(str(value) for _, value in self.fields) or self.text)

    @property
    def is_asset(self) -> bool:
        is_file = _FILE_NAME.search(self.path) and not re.search(r"json|html|stream|^$", self.media_type)
        return self.method == "GET" and bool(
            _ASSET_TYPE.search(self.media_type) or _ASSET_PATH.search(self.path) or is_file
        )

    @property
    def is_page(self) -> bool:
        return "html" in self.media_type and self.text.lstrip()[:1] in ("<", "")

    @property
    def loads_a_page(self) -> bool:
        is_whole = re.match(r"\s*<(!doctype|html)", self.text, re.IGNORECASE)
        return self.method == "GET" and self.is_page and not self.redirected and bool(is_whole)

    @property
    def is_stream(self) -> bool:
        return self.protocol != "http" or "event-stream" in self.media_type + self.headers.get("accept", "")

    @property
    def failed(self) -> bool:
        return (self.status or 0) >= 400

    @property
    def label(self) -> str:
        """A name for messages. It leaves out the query and the ids, which may be credentials."""
        return " ".join(self.route.split()[:2])


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    scheme = {"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix({"http": ":80", "https": ":443"}.get(scheme, ""))
    return f"{scheme}://{host}"


def fold(text: str) -> str:
    return " ".join(text.split())


def at_same_place(param: Parameter, entry: Recorded | None) -> Any:
    """The value that another request has there. A transcript grows, so a list's last item stands for the list."""
    params = entry.params if entry else []
    if param.location[0] == "header":
        # The param has the header's value without its scheme.
        return next((each.value.rpartition(" ")[2] for each in params if each.location == param.location), ABSENT)
    keys = [step for step in param.location if isinstance(step, str)]
    alike = [each.value for each in params if [step for step in each.location if isinstance(step, str)] == keys]
    exact = [each.value for each in params if each.location == param.location]
    return (exact or (alike if param.location[0] == "body" else []) or [ABSENT])[-1]
