"""Find the routes of the visit that list, show or delete conversations."""

import re

from partywall.workflows.har import words
from partywall.workflows.har.conversation import is_named_conversation
from partywall.workflows.har.draft import PER_MESSAGE, DraftStep, FlowDraft
from partywall.workflows.har.entries import Recorded, fold
from partywall.workflows.har.requests import RequestWriter
from partywall.workflows.har.values import UntracedError
from partywall.workflows.har.visit import RecordedVisit, TypedText, holds, is_background

_READS = words.LISTING | words.SEARCH | {"get", "load", "fetch"}
_QUERY_NAMES = words.word_set("q query search term text keyword question s")
_MOST_ROUTES = 8


def add_routes(visit: RecordedVisit, draft: FlowDraft, writer: RequestWriter) -> None:
    _name_other_conversations(visit, draft)
    # A history that is polled for the answer is a page to read as well.
    sent = [step for step in draft.steps if not _polls_a_history(step)]
    used = {step.entry.route for step in sent if step.phase in PER_MESSAGE or "open" in step.settings}
    used |= {step.entry.route for step in draft.steps if step.phase.startswith("documents")}
    usable = [each for each in visit.entries if not (each.failed or each.socket)]
    # A log or a page of statistics that shows what was typed may show it to others too.
    usable = [each for each in usable if not is_background(each) or (each.method == "GET" and _quotes(each, visit))]
    routes: dict[str, list[Recorded]] = {}
    for entry in (each for each in usable if each.route not in used and each.protocol == "http"):
        routes.setdefault(entry.route, []).append(entry)
    for entries in routes.values():
        entry = max(reversed(entries), key=lambda each: _shown(each, visit))
        if deletes(entry):
            _add_cleanup(entry, draft, writer)
        elif reads(entry) and len(draft.in_phase("read")) < _MOST_ROUTES:
            shows_all = _shown(entry, visit) >= min(2, len(visit.turns)) and not entry.route_words & words.SEARCH
            query = query_of(entry, visit)
            is_wanted = (
                shows_all
                or (query and entry.route_words & (words.SEARCH | words.CONVERSATION))
                or _may_show(entry, visit, draft)
            )
            step = add_route(entry, "read", draft, writer, query) if is_wanted else None
            # A list of titles need not show a user its own canary.
            if step and not (shows_all and len(visit.turns) > 1):
                step.settings["optional"] = True
    if not draft.in_phase("read"):
        draft.warn("The visit shows no list or history of conversations. If the app has one, open it while recording.")
    if not draft.in_phase("cleanup") and draft.in_phase("read"):
        draft.warn("The visit deletes no conversation, so those of the audit stay. Delete one while recording.")


def _name_other_conversations(visit: RecordedVisit, draft: FlowDraft) -> None:
    """The visitor may have opened or deleted an older conversation. The audit uses that route on its own only."""
    if not draft.conversation_ids:
        return
    for param in (param for entry in visit.entries for param in entry.params if param.location[0] != "header"):
        named = is_named_conversation(param.name) and words.split(param.name) & words.CONVERSATION
        if named and words.is_variable_segment(str(param.value)):
            draft.conversation_ids.add(str(param.value))


def _shown(entry: Recorded, visit: RecordedVisit) -> int:
    return sum(holds(entry.received, turn.text) for turn in visit.turns)


def _quotes(entry: Recorded, visit: RecordedVisit) -> bool:
    """Say whether the reply has the start of a message that the request did not send, as a title does."""
    return any(turn.text[:16] in entry.received and turn.text[:16] not in entry.sent for turn in visit.turns)


def query_of(entry: Recorded, visit: RecordedVisit) -> TypedText | None:
    for typed in visit.searches:
        if typed.carrier.route == entry.route and typed.text in entry.sent:
            return typed
    asked = (param for param in entry.params if param.location[0] != "header" and param.name.lower() in _QUERY_NAMES)
    text = next((param.value for param in asked if isinstance(param.value, str) and param.value.strip()), None)
    is_search = entry.method == "GET" or (entry.route_words & words.SEARCH and not re.match(r"[^{]*\{", text or ""))
    return TypedText(fold(text), entry) if text and is_search else None


def _polls_a_history(step: DraftStep) -> bool:
    same_each_time = step.counterpart is not None and step.counterpart.url == step.entry.url
    return step.phase == "answer" and step.entry.method == "GET" and same_each_time and not step.entry.is_stream


def deletes(entry: Recorded) -> bool:
    return entry.method == "DELETE" or (entry.method == "POST" and bool(entry.route_words & words.REMOVAL))


def reads(entry: Recorded) -> bool:
    asks = isinstance(entry.body, dict) and str(entry.body.get("query", "")).lstrip().startswith(("query", "{"))
    return entry.method == "GET" or (entry.method == "POST" and bool(asks or entry.route_words & _READS - {"message"}))


def _may_show(entry: Recorded, visit: RecordedVisit, draft: FlowDraft) -> bool:
    ids = [value for value in draft.conversation_ids if len(value) >= 6]
    about_ours = any(value in entry.url or (value in entry.text and not entry.is_page) for value in ids)
    about_ours = about_ours or _quotes(entry, visit)
    last = words.split(entry.path.rstrip("/").rpartition("/")[2])
    lists = last & (words.CONVERSATION | words.SESSION | words.LISTING) and not entry.route_words & words.SIGN_IN
    is_list = lists and not entry.is_page and (entry.status is None or "[" in entry.text or not entry.text)
    return bool(about_ours or is_list) and not entry.route_words & words.DOCUMENT


def _add_cleanup(entry: Recorded, draft: FlowDraft, writer: RequestWriter) -> None:
    if draft.in_phase("cleanup") or entry.route_words & (words.DOCUMENT | {"message", "account"}):
        return
    step = add_route(entry, "cleanup", draft, writer)
    if step and not step.addresses("conversation"):
        draft.steps.remove(step)
        draft.warn(f"{entry.label} is left out, since it may delete more than the audit's own conversations.")


def add_route(
    entry: Recorded, phase: str, draft: FlowDraft, writer: RequestWriter, typed: TypedText | None = None
) -> DraftStep | None:
    step = draft.add(entry, phase, typed)
    try:
        writer.write(step)
    except UntracedError:
        draft.steps.remove(step)
        draft.warn(f"{entry.label} is left out, since no step of the flow gives its id.")
        if reads(entry):
            draft.settings.setdefault("untested", []).append(f"{entry.label} (capture its id, and add the route)")
        return None
    return step
