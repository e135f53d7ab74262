"""The values that fill one action's requests, and where each value that a reply gives is kept."""

import random
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from partywall.audit.drivers.actions import Chat
from partywall.audit.drivers.client import AppClient
from partywall.audit.drivers.encoding import fresh_id
from partywall.audit.drivers.ids import is_credential, names_a_user
from partywall.audit.drivers.replies import captured, is_id
from partywall.audit.drivers.transcript import TranscriptEntry
from partywall.audit.transport import Response
from partywall.config.flow import AppRequest, Capture, LoginRequest
from partywall.config.templates import fill, fill_text, placeholders


@dataclass(repr=False)
class ActionValues:
    client: AppClient
    chat: Chat
    given: dict[str, Any] = field(default_factory=dict)
    """The values of this action alone, such as its message."""
    borrowed: dict[str, Any] = field(default_factory=dict)

    @property
    def all(self) -> dict[str, Any]:
        client, chat = self.client, self.chat
        values = client.app.values | client.values | client.captured | chat.values
        # A CSRF cookie may change with every reply, so it is read when it is needed.
        cookies = client.cookies
        for name, capture in _cookie_captures(client) if cookies else ():
            values[name] = captured(capture, b"", {}, cookies) or values.get(name)
        values |= {"conversation": chat.id, "transcript": chat.turns} | self.given | self.borrowed
        return {name: value for name, value in values.items() if value is not None}

    def make_fresh(self, step: str, request: AppRequest, rng: random.Random) -> None:
        for name, kind in request.fresh.items():
            previous = self.all.get(name)
            self._keep(step, name, fresh_id(kind, rng, previous + 1 if type(previous) is int else 1))

    def capture(self, step: str, request: AppRequest, response: Response, entry: TranscriptEntry) -> dict[str, Capture]:
        """Keep the values that the reply has, and return the required ones that it lacks."""
        missing, raw = {}, bytes(response.body)
        # Location and a session's id may have come with a redirect.
        headers = {name: value for each in (*entry.responses, response) for name, value in each.headers.items()}
        for name, capture in self._captures(step, request).items():
            value = captured(capture, raw, headers, self.client.cookies)
            if value is not None and capture.source.lower().endswith("location") and not capture.regex:
                value = urljoin(headers.get(":url", ""), str(value))
            if value is not None and (is_id(value) or name not in ("conversation", "token")):
                entry.captured[name] = value
                self.borrowed.pop(name, None)
                self._keep(step, name, value)
            elif not capture.optional:
                missing[name] = capture
        return missing

    def _captures(self, step: str, request: AppRequest) -> dict[str, Capture]:
        app, captures = self.client.app, dict(request.capture)
        for name, capture in request.capture.items():
            if placeholders([capture.source, capture.regex]):
                source = fill(capture.source, self.all) if capture.source.startswith("$") else capture.source
                regex = capture.regex and fill_text(capture.regex, self.all, re.escape)
                captures[name] = capture.model_copy(update={"source": source, "regex": regex})
        if isinstance(request, LoginRequest) and request.token:
            captures["token"] = Capture.model_validate(request.token)
        # Only start's first id counts: a later reply's id at the same path may be the message's.
        names_it = (step == "start" and "conversation" not in self.given) or (step == "send" and not app.start)
        if app.conversation and names_it:
            captures.setdefault("conversation", Capture.model_validate({"from": app.conversation, "optional": True}))
        return captures

    def _keep(self, step: str, name: str, value: Any) -> None:
        app, of_user = self.client.app, step == "login" or name == "token"
        secret = is_credential(name, app, of_user=of_user) or (of_user and not names_a_user(name, app))
        if secret and isinstance(value, str) and (name == "token" or len(value) >= 8):
            self.client.redactor.add(value)
        if name == "conversation":
            self.given[name] = value
            if step == "start" or self.chat.own:
                self.chat.id = value
        else:
            (self.client.captured if of_user else self.chat.values)[name] = value


def _cookie_captures(client: AppClient) -> list[tuple[str, Capture]]:
    captures = (item for _, request in client.app.requests() for item in request.capture.items())
    return [(name, each) for name, each in captures if each.source.startswith("cookie:") and name != "conversation"]
