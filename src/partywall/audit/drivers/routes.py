"""List the places where an app takes ids: those in its flows, and those that its replies point to."""

import re
from collections.abc import Iterator
from typing import Any

from partywall.audit.drivers.actions import AppRoute
from partywall.audit.drivers.replies import first_event_id
from partywall.audit.drivers.runner import StepReply
from partywall.audit.transport import link_within_origin
from partywall.config.app import App
from partywall.config.flow import AppRequest
from partywall.config.templates import placeholders

IMPLIED = "implied"
"""The step of a route that the app pointed to, and that nobody configured."""
_WHOLE_STEPS: dict[str, Any] = {"login": "log in", "start": "start", "send": "say"}


def list_routes(app: App, implied: list[AppRequest], own_fields: set[str]) -> list[AppRoute]:
    """The routes of `read` come first, since kept runs know them by number."""
    found: list[AppRoute] = []

    def add(step: str, request: AppRequest, takes: set[str], action: Any = "read") -> None:
        optional = request.optional or step in ("resume", IMPLIED)
        label = request.label_in(step)
        found.append(AppRoute(len(found), label, frozenset(takes | own_fields), step, action, optional, request))

    for step, request in [*app.requests("read", "resume", "answer", "cleanup"), *((IMPLIED, each) for each in implied)]:
        if "message" not in request.placeholders and (request.url or request.body or request.event):
            add(step, request, app.placeholders_of(request))
    for step, action in _WHOLE_STEPS.items():
        if not (requests := app.step(step)):
            continue
        main = next((each for each in requests if "message" in each.placeholders), requests[0])
        add(step, main, app.uses(step) | (app.uses("answer") if _asks_in_answer(app, step) else set()), action)
        # A refusal of one request would hide the others, so each is also tried alone.
        for request in requests:
            alone = request.open or (request is not main and request.url and step != "login")
            if alone and "message" not in request.placeholders:
                add(step, request, app.placeholders_of(request))
    return found


def _asks_in_answer(app: App, step: str) -> bool:
    return step == "send" and any("message" in request.placeholders for request in app.answer)


def implied_by(reply: StepReply) -> Iterator[tuple[AppRequest, dict[str, str]]]:
    """Find the routes that HTTP and server-sent events themselves define, each with the id that it takes."""
    request, headers = reply.request, reply.response.headers
    address = headers.get(":url")
    if not address or not request.url:
        return
    location = headers.get("location") or headers.get("content-location") or headers.get("operation-location")
    if (location or reply.redirected) and (link := link_within_origin(address, location) if location else address):
        name = f"{reply.step}_location"
        yield AppRequest(url="{{" + name + "}}", method="GET", headers=request.headers), {name: link}
    event = first_event_id(bytes(reply.response.body))
    if event and event.isprintable() and "message" not in placeholders([request.url, request.headers]):
        own = {
            name: value
            for name, value in request.headers.items()
            if not re.fullmatch("accept|last-event-id", name, re.I)
        }
        resuming = own | {"Accept": "text/event-stream", "Last-Event-ID": "{{last_event_id}}"}
        query = request.body if request.method_in(reply.step) == "GET" and "message" not in request.placeholders else {}
        yield AppRequest(url=request.url, method="GET", headers=resuming, body=query), {"last_event_id": event}
