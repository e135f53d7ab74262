"""Work out a whole flow from one visit."""

from dataclasses import replace
from typing import Any

from partywall.config.templates import placeholders
from partywall.errors import InputError
from partywall.workflows.har import words
from partywall.workflows.har.credentials import RecordedKeys
from partywall.workflows.har.documents import add_document_routes, add_store, find_store
from partywall.workflows.har.draft import DraftStep, FlowDraft, Placeholder
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.locations import Location, map_leaves
from partywall.workflows.har.messages import add_messages
from partywall.workflows.har.requests import RequestWriter
from partywall.workflows.har.routes import add_routes
from partywall.workflows.har.sign_in import add_sign_in
from partywall.workflows.har.values import Tracer
from partywall.workflows.har.visit import RecordedVisit, has_password


def infer_flow(visit: RecordedVisit, credentials: RecordedKeys) -> FlowDraft:
    draft = FlowDraft()
    tracer = Tracer(visit, draft, credentials)
    writer = RequestWriter(visit, draft, tracer)
    store = find_store(visit)
    if not (visit.turns or store):
        raise InputError("The visit searches, but neither stores a document nor chats.", "Record one that does.")
    first = min([*(turn.carrier for turn in visit.turns), *filter(None, [store])], key=lambda entry: entry.index)
    first = first.socket or first
    add_sign_in(visit, draft, credentials, first)
    if visit.turns:
        add_messages(visit, draft, tracer)
    if store:
        add_store(store, visit, draft)
    writer.write_pending()
    if store:
        add_document_routes(store, visit, draft, writer)
    if visit.turns:
        add_routes(visit, draft, writer)
    writer.write_pending()
    _share_headers(draft, _own_headers(visit, draft, credentials, first))
    for step in [step for step in draft.steps if step.initial and "when" not in step.settings]:
        _split_first_message(draft, step)
    _note_gaps(visit, draft, credentials)
    return draft


def _own_headers(visit: RecordedVisit, draft: FlowDraft, credentials: RecordedKeys, first: Recorded) -> dict[str, str]:
    """The headers that the browser added, and that the app may insist on."""
    headers = {"origin": first.headers["origin"]} if first.headers.get("origin", "").startswith("http") else {}
    if cookies := credentials.session_cookies(first, [step.entry for step in draft.steps]):
        headers["cookie"] = Placeholder(f"{cookies[0]}={{{{api_key}}}}")
        draft.needs_key = True
        draft.warn(f"The user is known by the cookie {cookies[0]}, so each key variable must hold a user's cookie.")
    return headers


def _share_headers(draft: FlowDraft, shared: dict[str, Any]) -> None:
    """Say once what every call of the page sends."""
    requests = [step.request for step in draft.steps if step.request and "url" in step.request]
    calls = [step.request or {} for step in draft.steps if step.phase != "login" and step.entry.protocol == "http"]
    calls = [request for request in calls if "url" in request]
    fresh = [Placeholder.of(name) for step in draft.steps for name in step.fresh]
    for name, value in list(calls[0].get("headers", {}).items()) if calls else ():
        everywhere = all(request.get("headers", {}).get(name) == value for request in calls)
        if everywhere and name not in ("accept", "content-type") and not name.startswith("hx-") and value not in fresh:
            shared[name] = value
    for request in requests:
        own = {name: value for name, value in request.get("headers", {}).items() if shared.get(name) != value}
        if own:
            request["headers"] = own
        else:
            request.pop("headers", None)
    if shared:
        draft.settings["headers"] = shared


def _split_first_message(draft: FlowDraft, step: DraftStep) -> None:
    """Send the first message as it was recorded, with a null or an empty id where later ones have the app's."""

    def as_first(_at: Location, value: Any) -> Any:
        for name, recorded in step.initial.items() if isinstance(value, str) else ():
            initial = Placeholder.of("null") if recorded is None else recorded
            if value == Placeholder.of(name):
                return initial
            value = value.replace(Placeholder.of(name), str(initial))
        return value

    first = replace(step, request=map_leaves(step.request, as_first), settings=step.settings | {"when": "first"})
    step.settings["when"] = "later"
    draft.steps.insert(draft.steps.index(step), first)


def _note_gaps(visit: RecordedVisit, draft: FlowDraft, credentials: RecordedKeys) -> None:
    for number in visit.unseen:
        draft.warn(f"No request carries typed text number {number}.")
    if refused := [turn.carrier for turn in visit.turns if turn.carrier.failed]:
        draft.warn(f"{refused[0].label} failed in the visit, with {refused[0].status}. Record one that gets answers.")
    remembers = {"conversation", "transcript"} & placeholders([step.request for step in draft.steps])
    if visit.turns and not (remembers or visit.pair[0].text in visit.pair[1].carrier.received):
        draft.warn("No message names a conversation. If the model is sent no history, add stateless = true to [app].")
    if len(visit.turns) == 1:
        draft.warn("One message cannot show which ids change. Two in one conversation give a surer result.")
    if any(has_password(entry) and not credentials.can_replay(entry) for entry in visit.entries):
        draft.warn("The keys replace the recorded sign-in. To sign in by password instead, leave out --key-env.")
    if any(entry.route_words & words.SIGN_IN and entry.method == "POST" for entry in visit.elsewhere):
        draft.warn("The visit signed in at another host. Only the app's own origin is kept.")
    signs_in = credentials.keys or draft.needs_key or draft.user_secrets
    if not signs_in and not visit.shows_credentials:
        draft.warn("The recording shows no credential, so the users are anonymous. If they sign in, add --key-env.")
