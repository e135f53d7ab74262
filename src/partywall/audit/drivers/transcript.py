"""Everything that came back during one action. A leak may be in any of it."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from partywall.audit.canaries import Sighting, find_in_reply
from partywall.audit.transport import Response


@dataclass(repr=False)
class TranscriptEntry:
    step: str
    request: str
    """Such as "POST /chat"."""
    responses: list[Response] = field(default_factory=list)
    """Redirects, polls, failed tries and replies that were cut short are included."""
    captured: dict[str, Any] = field(default_factory=dict)
    background: bool = False
    """Whether it arrived on a connection that the user had left open, and so answers nothing in this action."""


@dataclass(repr=False)
class Transcript:
    """Its texts are as the server sent them: redact whatever is shown or stored."""

    entries: list[TranscriptEntry] = field(default_factory=list)
    sent: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the message has left, after any wait for the rate limit or a connection."""
    identified: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the ids of the message's answer are known, and at the latest when the action ends."""
    retried: bool = False
    deferred: bool = False
    """Whether the app only accepted the message, and the answer was not fetched."""
    waited_seconds: float = 0
    """The time spent between polls."""

    def add(self, step: str, request: str, *responses: Response, background: bool = False) -> TranscriptEntry:
        self.entries.append(entry := TranscriptEntry(step, request, [*responses], background=background))
        return entry

    @property
    def responses(self) -> list[Response]:
        return [response for entry in self.entries if not entry.background for response in entry.responses]

    @property
    def background(self) -> list[Response]:
        return [response for entry in self.entries if entry.background for response in entry.responses]

    @property
    def status(self) -> int | None:
        return next((response.status for response in reversed(self.responses)), None)

    @property
    def seconds(self) -> float:
        return self.waited_seconds + sum(response.seconds for response in self.responses if response.status < 400)

    def sightings(self, canaries: Collection[str], *, background: bool = False) -> list[Sighting]:
        """Search the action's own replies, or else what arrived on connections that were left open."""
        # The header ":url" is the address that the caller itself asked for.
        return [
            sighting
            for reply in (self.background if background else self.responses)
            for sighting in find_in_reply(canaries, bytes(reply.body), reply.headers | {":url": ""})
        ]
