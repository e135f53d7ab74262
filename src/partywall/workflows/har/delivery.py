"""Work out how an answer arrives: in the reply, by polling, on a second stream or on a socket."""

from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any

from partywall.workflows.har import words
from partywall.workflows.har.answer_text import FoundAnswer, find_answer
from partywall.workflows.har.completion import ANY_END, end_of_poll, end_of_stream, is_pending
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.visit import RecordedVisit, TypedText, holds, is_background

QUIET_SECONDS = 2
_QUIET_SECONDS_RANGE = (0.5, 30)


@dataclass
class Delivery:
    entry: Recorded
    """The request whose reply holds the answer, or that opened the stream which does."""
    answer: FoundAnswer | None
    waiting: dict[str, Any] = field(default_factory=dict)
    """The settings that say how long to wait for it."""
    leading: list[Recorded] = field(default_factory=list)
    """The requests between the message and its answer that set the work going."""
    listeners: list[Recorded] = field(default_factory=list)
    """Streams that were already open."""


def find_delivery(visit: RecordedVisit, turn: TypedText) -> Delivery:
    carrier = turn.carrier
    if carrier.socket:
        frames = [carrier, *(each for each in turn.after if each.socket is carrier.socket)]
        received = _joined(frames)
        if answer := find_answer(received, turn.text):
            return Delivery(carrier, answer, _wait_on(received, answer, 1))
    own = find_answer(carrier, turn.text)
    # An EventSource is closed by the page, so the server may leave it open.
    is_event_source = carrier.method == "GET" and carrier.is_stream
    # What a reloaded page fetches is no part of the answer.
    until_reload = takewhile(lambda each: not each.loads_a_page, turn.after)
    after = [each for each in until_reload if not (each.redirected or each.failed or is_background(each))]
    fetched = [each for each in after if _follows_from(each, turn, visit)]
    if own and _is_complete(own, turn, visit) and (own.named or len(carrier.events) > 1 or not fetched):
        return Delivery(carrier, own, _wait_on(carrier, own, 1) if is_event_source else {})
    listeners = _listeners(visit, turn)
    related = words.TALK | words.LISTING | words.CONVERSATION | {"result", "poll", "update", "status", "response"}
    others = [each for each in after if not each.is_page and (each.route_words & related or turn.text in each.received)]
    by_route: dict[str, Recorded] = {}
    for entry in [*fetched, *listeners, *others]:
        by_route.setdefault(entry.route, entry)
    for entry in by_route.values():
        delivery = _on_stream(entry, visit, turn) if entry.is_stream else _by_request(entry, after, turn)
        if delivery and (delivery.answer or entry not in listeners):
            between = [each for each in after if each.index < delivery.entry.index and each.route != entry.route]
            delivery.leading = [each for each in between if each.method != "GET" and not each.socket]
            delivery.listeners = listeners
            return delivery
    if listeners and not (own and own.is_likely and not is_pending(carrier)):
        return Delivery(listeners[-1], None, _wait_on(listeners[-1], None, 1), listeners=listeners)
    waiting = _wait_on(carrier, None, 1) if carrier.socket or is_event_source else {}
    return Delivery(carrier, None if is_pending(carrier) else own, waiting)


def _is_complete(answer: FoundAnswer, turn: TypedText, visit: RecordedVisit) -> bool:
    """A reply that says the same to every message is only an acknowledgement."""
    others = [find_answer(other.carrier, other.text) for other in visit.turns if other.text != turn.text]
    repeats = not answer.named and any(other and other.text == answer.text for other in others)
    return answer.is_likely and not is_pending(turn.carrier) and not (repeats and len(turn.carrier.events) <= 1)


def _follows_from(entry: Recorded, turn: TypedText, visit: RecordedVisit) -> bool:
    """Whether it is a new stream, or asks for something that only this message's reply named."""
    if entry.is_stream:
        return not entry.socket
    given = f"{turn.carrier.text} {turn.carrier.reply_headers.get('location', '')} {turn.carrier.final_url}"
    asked = " ".join(other.carrier.sent for other in visit.turns)
    ids = (str(param.value) for param in entry.params if entry.is_id(param.value))
    return any(holds(given, value) and not holds(asked, value) for value in ids)


def _listeners(visit: RecordedVisit, turn: TypedText) -> list[Recorded]:
    earlier = visit.entries[: turn.carrier.index]
    opened = [each for each in earlier if each.is_stream and each.method == "GET" and not each.failed]
    wanted = [each for each in opened if not is_background(each) and not each.route_words & {"hmr", "reload"}]
    ours = [each for each in wanted if each is not turn.carrier.socket and each.route != turn.carrier.route]
    reopened = {each.route for each in turn.after if each.is_stream} & {each.route for each in turn.before}
    before_any = {each.route for each in ours if each.index < visit.turns[0].carrier.index}
    return list({each.route: each for each in ours if each.route in before_any or each.route not in reopened}.values())


def _on_stream(entry: Recorded, visit: RecordedVisit, turn: TypedText) -> Delivery | None:
    if entry.socket:
        return None
    received = _joined([entry, *(each for each in visit.entries if each.socket is entry)])
    answer = find_answer(received, turn.text)
    reopened = next((each.index for each in visit.entries[entry.index + 1 :] if each.route == entry.route), 10**9)
    messages = sum(entry.index < each.carrier.index < reopened for each in visit.turns)
    return Delivery(entry, answer, _wait_on(received, answer, messages if entry.index < turn.carrier.index else 1))


def _by_request(entry: Recorded, after: list[Recorded], turn: TypedText) -> Delivery | None:
    polls = [each for each in after if each.route == entry.route]
    answers = [(each, answer) for each in polls if (answer := find_answer(each, turn.text)) and answer.is_likely]
    if not answers:
        return None
    final, answer = max(reversed(answers), key=lambda pair: (not is_pending(pair[0]), pair[1].score))
    if len(final.events) > 1 or (entry.method != "GET" and len(polls) == 1):
        return Delivery(entry, answer)
    until = end_of_poll(final, [each for each in [*polls, turn.carrier] if each.index < final.index], answer, turn.text)
    return Delivery(entry, answer, {"until": until} if until else {})


def _wait_on(stream: Recorded, answer: FoundAnswer | None, messages: int) -> dict[str, Any]:
    until = answer and end_of_stream(stream.events, answer, messages)
    return {"until": until} if until else {"until": ANY_END, "quiet_seconds": _quiet_seconds(stream)}


def _quiet_seconds(stream: Recorded) -> float:
    """Wait three times the longest pause within the recorded answer, where its frames have times."""
    if not (stream.socket and stream.arrivals) or stream.arrivals[-1] == stream.started:
        return QUIET_SECONDS
    pause = max((later - earlier for earlier, later in pairwise(stream.arrivals)), default=0)
    return min(max(round(3 * pause, 1), _QUIET_SECONDS_RANGE[0]), _QUIET_SECONDS_RANGE[1])


def _joined(parts: list[Recorded]) -> Recorded:
    return replace(parts[0], text="".join(part.text for part in parts))
