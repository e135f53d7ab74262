"""What a check can ask a driver to do. `borrowed` values are another user's ids, sent in place of one's own."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self


@dataclass(eq=False)
class Chat:
    """A conversation, as one user's client holds it."""

    id: str | int | None
    follows_server: bool = False
    """Whether to take the id that each reply gives."""
    sends_null: bool = False
    """Whether a missing id is sent as JSON's null, instead of being left out."""
    alias: str | int | None = None
    """Another id that a reply gave for it."""
    own: bool = False
    """Whether the driver made it. Otherwise a scenario has chosen its id."""
    started: bool = False
    opening: str | None = None
    """Its first message, which a model endpoint is sent again before each later one."""
    messages: int = 0
    values: dict[str, Any] = field(default_factory=dict, repr=False)
    """What its requests have captured or made."""
    turns: list[Any] = field(default_factory=list, repr=False)
    """The transcript that the client resends."""
    unfinished: dict[str, Any] | None = field(default=None, repr=False)
    """The values of a message whose answer was never fetched."""
    connections: dict[str, Any] = field(default_factory=dict, repr=False)
    """What the driver keeps open for it, by name."""

    def copy(self) -> Self:
        """Copy it as it stands now. The copy shares its connections."""
        return replace(self, values=dict(self.values), turns=list(self.turns))


@dataclass(frozen=True)
class AppRoute:
    """A place where the app takes ids."""

    index: int
    label: str
    takes: frozenset[str]
    """The names of the values that it sends."""
    step: str = "read"
    action: Literal["log in", "start", "say", "read"] = "read"
    """The action that reaches it."""
    optional: bool = False
    """Whether the app may lack it."""
    request: Any = field(default=None, compare=False, repr=False)
    """The driver's own description of it."""


@dataclass(frozen=True)
class LogIn:
    borrowed: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Start:
    conversation: Chat
    borrowed: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Say:
    conversation: Chat
    message: str
    max_tokens: int = 24
    """The output limit, where the caller sets one."""
    borrowed: Mapping[str, Any] = field(default_factory=dict)
    pause: float = 0
    """Seconds between sending the message and fetching its answer, in which others may get there first."""
    call_id: str | None = None
    """A JSON-RPC id to send in place of a random one."""


@dataclass(frozen=True)
class Read:
    conversation: Chat
    route: AppRoute
    borrowed: Mapping[str, Any] = field(default_factory=dict)
    read_until: asyncio.Event | None = None
    """Keep polling or listening until this is set."""


@dataclass(frozen=True)
class Listen:
    """Keep the conversation's connections open for a time, and take what arrives."""

    conversation: Chat
    seconds: float


@dataclass(frozen=True)
class RunStep:
    """Send the requests of any other step. What they capture goes into the conversation's values."""

    conversation: Chat
    step: str
    values: Mapping[str, Any] = field(default_factory=dict)
    borrowed: Mapping[str, Any] = field(default_factory=dict)
    index: int | None = None
    """Send only this one of its requests."""


@dataclass(frozen=True)
class CleanUp:
    """Collect the conversation's unfinished answer, and delete it where there is a way."""

    conversation: Chat


Action = LogIn | Start | Say | Read | Listen | RunStep | CleanUp
