"""The interface that every API dialect provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import parse_qs, urlsplit, urlunsplit

from partywall.wire.messages import Prompt, Reply, Turn

Quirks = frozenset[str]
"""Ways in which one server departs from its dialect, told by its address or learned from its refusals."""

OTHER_BASE = "other-base"
NO_SYSTEM_ROLE = "no-system-role"
NO_TEMPERATURE = "no-temperature"
LONGER_OUTPUT = "longer-output"
LEAST_OUTPUT_TOKENS = 16
"""The lowest output limit that OpenAI's Responses API takes, and so the routers and clouds that pass prompts to it."""
OUTPUT_LIMIT = re.compile(r"max[a-z_ ]{0,12}tokens|output (tokens|limit)", re.IGNORECASE)
_TOO_LOW = re.compile(r"minimum|at least|>=|greater|less than|below|range|too (small|low)|\b16\b", re.IGNORECASE)
# A server may quote the address that it does not serve, and that is no word about the model.
_ABOUT_MODEL = re.compile(r"(?<!/)(model|deployment)", re.IGNORECASE)
_ROUTES = ("/chat/completions", "/completions", "/responses", "/embeddings", "/messages", "/api/chat")


@dataclass(frozen=True)
class Call:
    """What to ask of which model, and the ways of the server that will be asked."""

    prompt: Prompt
    model: str
    stream: bool = False
    quirks: Quirks = field(default_factory=frozenset)

    @property
    def max_tokens(self) -> int:
        return max(self.prompt.max_tokens, LEAST_OUTPUT_TOKENS if LONGER_OUTPUT in self.quirks else 1)

    @property
    def turns(self) -> list[Turn]:
        """The prompt's turns, in roles that this server takes."""
        turns: list[Turn] = []
        for turn in self.prompt.turns:
            if turn.role == "system" and NO_SYSTEM_ROLE in self.quirks:
                turns += [Turn("user", turn.text, turn.breakpoint), Turn("assistant", "OK")]
            else:
                turns.append(turn)
        return turns


@dataclass(frozen=True)
class Refused:
    """A server's refusal of a call."""

    call: Call
    base: str
    status: int
    message: str
    first_contact: bool
    """Nothing has been answered yet, so the address or the key's header may be what is wrong."""

    @property
    def is_about_route(self) -> bool:
        return means_no_route(self.status, self.message)

    @property
    def wants_longer_output(self) -> bool:
        is_low = self.status in (400, 422) and self.call.max_tokens < LEAST_OUTPUT_TOKENS
        return bool(is_low and OUTPUT_LIMIT.search(self.message) and _TOO_LOW.search(self.message))


class Dialect(ABC):
    """One API: how to address it, write a request to it and read its reply."""

    api: ClassVar[str]
    route: ClassVar[str]
    generates: ClassVar[bool] = True
    has_messages: ClassVar[bool] = True
    aws_service: ClassVar[str | None] = None
    """The name under which requests are signed, for an identity that has AWS keys."""

    @abstractmethod
    def body(self, call: Call) -> dict[str, Any]: ...

    @abstractmethod
    def read_document(self, document: dict[str, Any], reply: Reply) -> None:
        """Read a whole reply. Leaves `reply.complete` false if it is not this API's shape."""

    def read_event(self, event: dict[str, Any], reply: Reply) -> None:
        """Read one event of a stream. Sets `reply.complete` on the last."""
        self.read_document(event, reply)

    def headers(self, api_key: str | None, quirks: Quirks) -> dict[str, str]:
        return {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def url(self, base: str, call: Call) -> str:
        return self.url_of(base, self.route, call.quirks)

    def url_of(self, base: str, route: str, quirks: Quirks) -> str:
        """Join `route` to a base given with or without /v1, a trailing slash or a route of its own."""
        path = self.base_path(path_without_route(base), OTHER_BASE in quirks)
        return urlunsplit(urlsplit(base)._replace(path=path + route))

    def base_path(self, path: str, other: bool) -> str:
        if other:
            return path.removesuffix("/v1") if path.endswith("/v1") or not path else path + "/v1"
        return path or "/v1"

    def quirks_of(self, base: str, model: str) -> Quirks:
        """Return the quirks that the address shows, before anything is asked."""
        return frozenset()

    def quirks_shown(self, reply: Reply) -> Quirks:
        """Return the quirks that a successful reply shows."""
        return frozenset()

    def quirks_after(self, refused: Refused) -> Iterator[str]:
        """Yield the quirks that might avoid this refusal, likeliest first."""
        if refused.is_about_route:
            yield OTHER_BASE


def means_no_route(status: int | None, message: str) -> bool:
    """Whether a refusal says that the server lacks the route, and not only the model that was asked for."""
    return status in (404, 405) and not _ABOUT_MODEL.search(message)


def path_without_route(base: str) -> str:
    path = urlsplit(base).path.rstrip("/")
    return path.removesuffix(next((known for known in _ROUTES if path.endswith(known)), ""))


def with_default_query(url: str, name: str, value: str) -> str:
    parts = urlsplit(url)
    if name in parse_qs(parts.query):
        return url
    return urlunsplit(parts._replace(query=f"{parts.query}&{name}={value}".lstrip("&")))
