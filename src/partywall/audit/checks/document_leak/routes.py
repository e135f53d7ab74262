"""The ways in which a user can get at a document, and which ids each one takes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from partywall.audit.checks.document_leak.texts import Phrasing
from partywall.audit.drivers.client import is_own_field
from partywall.config.app import App
from partywall.config.flow import AppRequest

CHAT = "chat"
CHAT_STEPS = ("start", "send", "answer")
DELETING_STEPS = ("delete", "delete_collection")


@dataclass(frozen=True)
class DocumentRoute:
    """A step of `[app.documents]`, one request of it, or the chat."""

    step: str
    index: int | None
    """Which of the step's requests it is, or None for the whole step."""
    label: str
    takes: frozenset[str]
    optional: bool = False

    @property
    def asks(self) -> bool:
        """Whether it carries a query."""
        return self.step in ("search", CHAT)

    @property
    def phrasings(self) -> tuple[Phrasing, ...]:
        """The ways of asking, of which one should find a document."""
        return (Phrasing.QUESTION, Phrasing.KEYWORD) if self.step == "search" else (Phrasing.QUESTION,)


def requests_of(app: App, *steps: str) -> list[DocumentRoute]:
    return [
        DocumentRoute(step, index, _label(request, step), frozenset(app.placeholders_of(request)), request.optional)
        for step in steps
        for index, request in enumerate(app.step(step))
    ]


def whole_step(app: App, step: str) -> DocumentRoute:
    labels = [_label(request, step) for request in app.step(step)]
    return DocumentRoute(step, None, ", then ".join(labels), frozenset(app.uses(step)))


def read_routes(app: App) -> list[DocumentRoute]:
    """The chat comes last, since it costs the most."""
    chat = DocumentRoute(CHAT, None, "the chat", frozenset(app.uses(*CHAT_STEPS)))
    uses_chat = app.has_chat and app.documents and app.documents.chat
    return requests_of(app, "search", "list", "fetch") + [chat] * bool(uses_chat)


def _label(request: AppRequest, step: str) -> str:
    """Name a route without its host, so that it is the same route after the app has moved."""
    return re.sub(r"https?://[^/\s]+", "", request.label_in(step), count=1)


def singly_and_together(ids: Mapping[str, Any], taken: Collection[str]) -> list[dict[str, Any]]:
    """Return each of the ids that a route takes, and then all of them."""
    wanted = {name: value for name, value in ids.items() if name in taken or is_own_field(name)}
    return [{name: value} for name, value in wanted.items()] + [wanted] * (len(wanted) > 1)
