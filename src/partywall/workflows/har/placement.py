"""Decide which step of the flow captures a value: one for each user, each conversation or each message."""

from typing import Any

from partywall.workflows.har import words
from partywall.workflows.har.conversation import is_named_conversation
from partywall.workflows.har.draft import PER_MESSAGE, DraftStep, FlowDraft
from partywall.workflows.har.sources import ValueSource
from partywall.workflows.har.visit import RecordedVisit, has_password

_COLLECTIONS = words.word_set("collection knowledge kb folder index dataset notebook space library store")


def capture_for(visit: RecordedVisit, draft: FlowDraft, source: ValueSource, user: DraftStep, name: str) -> str:
    """Capture a value for the step that uses it, and return its name. `name` is taken as it is."""
    step = _place(visit, draft, source, user, name)
    capture = source.capture
    if step.phase in PER_MESSAGE and (source.entry is not step.entry or step.entry.method == "GET"):
        # The first message has no reply before it, and a later reply need not repeat the value.
        capture = _optional(capture)
    step.captures[name] = capture
    if step.settings.get("when") == "first" and name != "conversation" and user.phase == "send":
        user.captures[name] = _optional(source.capture)
    return name


def name_given(draft: FlowDraft, source: ValueSource) -> str | None:
    """Return the name under which a step captures this value already."""
    held = draft.step_of(source.entry)
    captures = held.captures if held else {}
    return next((name for name, each in captures.items() if each in (source.capture, _optional(source.capture))), None)


def _place(visit: RecordedVisit, draft: FlowDraft, source: ValueSource, user: DraftStep, name: str) -> DraftStep:
    """Find or add the step that gives a value, at the point where the page sent it."""
    entry = source.entry
    if user.phase == "login" or name == "token":
        return draft.add(entry, "login")
    if "open" in user.settings and entry.route_words & words.SOCKET_SETUP:
        return draft.add(entry, user.phase)
    held = draft.step_of(entry)
    if held and (held.phase != "login" or name != "conversation"):
        return held
    if user.phase.startswith("documents") and entry.method != "GET" and not entry.route_words & words.SIGN_IN:
        is_collection = words.split(name) & _COLLECTIONS or entry.route_words & _COLLECTIONS
        return draft.add(entry, "documents.create_collection" if is_collection else "documents.store")
    first, later = visit.pair if visit.turns else (None, None)
    if first and later and name == "conversation" and entry.index < first.carrier.index:
        titled = any(
            isinstance(s.value, str) and len(s.value) >= 8 and first.text.startswith(s.value.rstrip(".… "))
            for s in entry.params
        )
        return draft.add(entry, "send", first, when="first") if titled else draft.add(entry, "start")
    if later and first is not later and entry in later.before and not entry.route_words & words.USER:
        counterpart = visit.counterpart(entry)
        phase = "start" if name == "conversation" and counterpart else "send"
        return draft.add(entry, phase, later, counterpart, **({} if counterpart else {"when": "later"}))
    signs_in = entry.route_words & (words.SIGN_IN | words.USER) or has_password(entry)
    of_conversation = any(
        str(param.value) in draft.conversation_ids and is_named_conversation(param.name) for param in entry.params
    )
    creates = entry.method != "GET" and not signs_in and not (words.split(name) & words.SECRET or words.is_csrf(name))
    return draft.add(entry, "start" if first and (of_conversation or creates) else "login")


def _optional(capture: Any) -> dict[str, Any]:
    return (capture if isinstance(capture, dict) else {"from": capture}) | {"optional": True}
