"""Lay out the steps that start a conversation, send a message and fetch its answer."""

from partywall.audit.drivers.replies import meets
from partywall.workflows.har import words
from partywall.workflows.har.answer_text import assistant_texts, find_answer
from partywall.workflows.har.conversation import conversation_param, is_named_conversation
from partywall.workflows.har.delivery import QUIET_SECONDS, Delivery, find_delivery
from partywall.workflows.har.draft import DraftStep, FlowDraft, Placeholder
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.locations import is_id_at, name_at
from partywall.workflows.har.placement import capture_for
from partywall.workflows.har.sources import ValueSource, sources_in, trace
from partywall.workflows.har.values import Tracer
from partywall.workflows.har.visit import RecordedVisit, TypedText, has_password, holds, is_background, is_upload

_OPENS = words.CONVERSATION | words.SESSION | {"new", "start", "init", "initialize", "initialized", "reset"}


def add_messages(visit: RecordedVisit, draft: FlowDraft, tracer: Tracer) -> None:
    first, later = visit.pair
    delivery = find_delivery(visit, later)
    differ = first.carrier.route != later.carrier.route
    first_delivery = find_delivery(visit, first)
    fetched_alike = delivery.entry.route == first_delivery.entry.route
    carrier = _add_turn(visit, draft, later, delivery, "later" if differ and not fetched_alike else None)
    if differ and fetched_alike:
        carrier.counterpart, carrier.settings["when"] = None, "later"
        draft.add(first.carrier, "send", first, when="first")
    elif differ:
        _add_turn(visit, draft, first, first_delivery, "first")
    tracer.answers = [each.answer.text for each in (first_delivery, delivery) if each.answer]
    tracer.answers += [text for entry in (*first.after, *later.after) for text in assistant_texts(entry.body)]
    _add_saves(visit, draft, tracer.answers)
    # A browser sometimes exports a stream without its body, and then the other message shows where the answer is.
    answers = [each.answer for each in (delivery, first_delivery) if each.answer]
    agree = len({answer.path for answer in answers}) == 1 and (len(answers) == 2 or fetched_alike)
    if agree and answers[0].path and answers[0].is_likely:
        draft.settings["reply"] = answers[0].path
    elif not answers:
        draft.warn("The recording does not show where the answer is, so all that comes back is searched.")
    _wait_for_greeting(draft, delivery)
    _add_conversation(visit, draft, carrier, tracer.credentials.key)
    _add_openings(visit, draft, first)


def _wait_for_greeting(draft: FlowDraft, delivery: Delivery) -> None:
    """A greeting that ends as an answer does would be taken for the first answer, and each answer for the next."""
    until = delivery.waiting.get("until")
    for step in draft.in_phase("start"):
        on_socket = step.entry.protocol != "http"
        if on_socket and until and meets([until], step.entry.text.encode(errors="replace"), {}):
            step.settings |= {"until": until, "quiet_seconds": QUIET_SECONDS}


def _add_turn(
    visit: RecordedVisit, draft: FlowDraft, turn: TypedText, delivery: Delivery, when: str | None
) -> DraftStep:
    def add(entry: Recorded, phase: str) -> DraftStep:
        return draft.add(
            entry, phase, turn, None if when else visit.counterpart(entry), **({"when": when} if when else {})
        )

    carrier = add(turn.carrier, "send")
    if turn.carrier.socket:
        carrier.settings["on"] = _add_channel(visit, draft, turn, turn.carrier.socket)
    channels = {entry: _add_channel(visit, draft, turn, entry) for entry in delivery.listeners}
    for entry in delivery.leading:
        add(entry, "answer")
    if delivery.entry is turn.carrier:
        carrier.settings |= delivery.waiting
    elif delivery.entry.protocol != "http" or delivery.entry in channels:
        name = channels.get(delivery.entry) or _add_channel(visit, draft, turn, delivery.entry)
        wait = Recorded("GET", delivery.entry.url, index=turn.after[-1].index if turn.after else turn.carrier.index)
        add(wait, "answer").settings |= {"on": name} | delivery.waiting
    else:
        add(delivery.entry, "answer").settings |= delivery.waiting
    return carrier


def _add_channel(visit: RecordedVisit, draft: FlowDraft, turn: TypedText, opening: Recorded) -> str:
    """Open a stream where the page did, and send the frames that came before the first message."""
    if held := draft.step_of(opening):
        return str(held.settings["open"])
    first, counterpart = visit.pair[0], visit.counterpart(opening)
    phase = "answer" if opening.index > turn.carrier.index else "send" if counterpart else "start"
    if phase == "start" and opening.index > first.carrier.index:
        ids = [str(param.value) for param in opening.params if opening.is_id(param.value)]
        needs_reply = any(each in first.carrier.text and each not in first.carrier.sent for each in ids)
        phase = "answer" if needs_reply and first.carrier.route == turn.carrier.route else "send"
    if phase == "start" and opening is not turn.carrier.socket and not conversation_param(visit, [opening]):
        phase = "login"
    name = draft.new_name("stream" if opening.protocol == "http" else "socket")
    step = draft.add(opening, phase, turn, counterpart, open=name)
    step.settings |= {} if opening.protocol == "http" else {"protocol": opening.protocol}
    end = len(visit.entries) if phase == "answer" else (first if phase != "send" else turn).carrier.index
    for frame in visit.entries[opening.index : end]:
        if frame.socket is opening and not is_background(frame):
            draft.add(frame, phase, on=name)
    return name


def _add_saves(visit: RecordedVisit, draft: FlowDraft, answers: list[str]) -> None:
    """Some pages store each message themselves, before or after its answer, and the history is empty without that."""
    first, later = visit.pair
    taken = {step.entry.route for step in draft.steps}

    def saves(entry: Recorded, turn: TypedText, texts: list[str]) -> bool:
        writes = entry.method in ("POST", "PUT", "PATCH") and not (is_background(entry) or entry.failed)
        asks_again = entry.is_stream and find_answer(entry, turn.text)
        is_other = asks_again or entry.route in taken or entry.route_words & (words.DOCUMENT | words.SEARCH)
        return writes and not is_other and any(holds(entry.sent, text) for text in texts)

    for entry in later.before if first is not later else ():
        if saves(entry, later, [later.text]) and visit.counterpart(entry):
            draft.add(entry, "send", later, visit.counterpart(entry), optional=True)
    for turn in (later, first):
        for entry in turn.after:
            if saves(entry, turn, [turn.text, *(text for text in answers if len(text) > 8)]):
                when = {"when": "first"} if turn is not later else {}
                draft.add(entry, "save", turn, visit.counterpart(entry), optional=True, **when)
        taken |= {step.entry.route for step in draft.in_phase("save")}


def _add_conversation(visit: RecordedVisit, draft: FlowDraft, carrier: DraftStep, key: str | None) -> None:
    needed = [carrier.entry, *(step.entry for step in draft.steps if step is not carrier and step.phase != "login")]
    if not (found := conversation_param(visit, needed, key)):
        _guess_conversation(visit, draft, carrier)
        return
    entry, param = found
    first = visit.pair[0].carrier
    firsts = [each for each in first.params if each.location == param.location and first.route == entry.route]
    for each in (param, *(each for each in firsts if each.value and words.is_variable_segment(str(each.value)))):
        draft.conversation_ids.add(str(each.value))
    if source := trace(param._replace(name="conversation_id"), visit.entries[: entry.index]):
        _capture_conversation(visit, draft, source, carrier)
        if firsts and firsts[0].value != param.value and str(firsts[0].value) not in draft.conversation_ids:
            carrier.initial["conversation"] = firsts[0].value
    elif carrier.entry.status is None:
        draft.warn(f"{param.name} is taken to be the client's choice. If the app issues it, record a HAR file instead.")
    if not source and (kind := words.fresh_kind(param.value)) != "uuid":
        draft.settings["id_kind"] = "digits:9" if kind == "number" else kind


def _capture_conversation(visit: RecordedVisit, draft: FlowDraft, source: ValueSource, carrier: DraftStep) -> None:
    if not source.listed:
        capture_for(visit, draft, source, carrier, "conversation")
        return
    made = [each for each in visit.entries if each.method == "POST" and each.route_words & words.CONVERSATION]
    for entry in (each for each in made if each.path == source.entry.path):
        if ids := [str(value) for at, value in entry.fields if is_id_at(at) and value]:
            draft.add(entry, "start").captures["conversation"] = sources_in(entry, ids[0], in_text=False)[0].capture
            return
    draft.warn("The visit continued an old conversation. If the app issues the ids, record one that starts a new one.")


def _guess_conversation(visit: RecordedVisit, draft: FlowDraft, carrier: DraftStep) -> None:
    """One message cannot show an id being sent back, but its reply may offer one."""
    entry = carrier.entry
    offered = [(name_at(at), value) for at, value in entry.fields if is_named_conversation(name_at(at)) and value]
    if len(visit.turns) == 1 and offered and isinstance(entry.body, dict):
        name, value = offered[0]
        name = next((key for key, held in entry.body.items() if is_named_conversation(key) and not held), name)
        if name in entry.body:
            carrier.initial["conversation"] = entry.body[name]
        entry.body[name] = Placeholder.of("conversation")
        draft.conversation_ids.add(str(value))
        carrier.captures["conversation"] = sources_in(entry, str(value), in_text=False)[0].capture
        draft.warn(f"The reply's id is taken to go back as {name}. Record two messages to be sure.")
    for param in entry.params:
        if is_named_conversation(param.name) and param.value and param.location[0] != "path":
            draft.warn(f"{param.name} looks like a constant, so every user sends it as it was recorded.")


def _add_openings(visit: RecordedVisit, draft: FlowDraft, first: TypedText) -> None:
    """A conversation may be opened by a request whose reply nothing uses."""
    for entry in first.before:
        named, ours = entry.route_words, any(str(param.value) in draft.conversation_ids for param in entry.params)
        writes = entry.method in ("POST", "PUT") and not (entry.failed or entry.socket or is_background(entry))
        elsewhere = named & (words.REMOVAL | words.LISTING | words.DOCUMENT) or is_upload(entry) or has_password(entry)
        other_ids = not ours and any(words.is_variable_segment(part) for part in entry.path.split("/"))
        known = any(step.entry.route == entry.route for step in draft.steps)
        if writes and (ours or named & _OPENS) and not (elsewhere or other_ids or known):
            titled = holds(entry.sent, first.text[:12].rpartition(" ")[0] or first.text)
            if titled:
                draft.add(entry, "send", first, when="first")
            else:
                draft.add(entry, "start")
