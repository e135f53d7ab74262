"""Find the sign that a polled or streamed answer is complete."""

import re
from collections import Counter
from typing import Any

from partywall.wire.fields import leaves
from partywall.workflows.har import words
from partywall.workflows.har.answer_text import FoundAnswer, newest_texts, speaker
from partywall.workflows.har.entries import Event, Recorded
from partywall.workflows.har.locations import Location, json_path_of, name_at

_EVENT_NAME: Location = ("event:",)
ANY_END = r'regex:\[DONE\]|"done": ?true|(event: ?|"(type|event|status)": ?")(\w+_)?(done|end|complete|finish|final)'


def _states(document: Any) -> dict[Location, Any]:
    """The fields of a reply or an event that say what kind it is, or how far the work has come."""
    return {
        location: value
        for location, value in leaves(document)
        if 0 < len(location) <= 3
        and all(isinstance(step, str) for step in location)
        and words.split(name_at(location)) & (words.STATUS | words.PENDING)
        and (isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"[A-Za-z_.:-]{1,40}", value)))
    }


def _is_final(location: Location, value: Any) -> bool:
    if isinstance(value, str):
        return bool(words.split(value) & words.FINISHED)
    return bool(words.split(name_at(location)) & (words.FINISHED if value else words.PENDING))


def is_pending(entry: Recorded) -> bool:
    states = _states(entry.events[-1].document) if len(entry.events) == 1 else {}
    waiting = (words.split(v if isinstance(v, str) else name_at(at) * v) & words.PENDING for at, v in states.items())
    return entry.status == 202 or any(waiting)


def end_of_poll(final: Recorded, earlier: list[Recorded], answer: FoundAnswer, typed: str) -> Any:
    """The condition under which a polled route shows the whole answer."""
    if not final.events or (answer.location is None and isinstance(final.events[-1].document, str)):
        return _end_of_page(final, earlier)
    document = final.events[-1].document
    now, before = _states(document), [_states(each.events[-1].document) for each in earlier if each.events]
    changed = {at: value for at, value in now.items() if before and before[0].get(at, value) != value}
    finished = {at: value for at, value in now.items() if _is_final(at, value)}
    condition = dict(list((changed or finished).items())[:1]) | _newest_message(document, answer, typed)
    vanished = [name_at(at) for states in before for at, value in states.items() if value is True and at not in now]
    if vanished and not (changed or finished):
        return rf'regex:\A(?![\s\S]*"{vanished[0]}": ?true)'
    return {json_path_of(at): value for at, value in condition.items()} or answer.path


def _newest_message(document: Any, answer: FoundAnswer, typed: str) -> dict[Location, Any]:
    """In a polled history, the last message is the assistant's, and the one before it is ours."""
    location = answer.location or ()
    if -1 not in location:
        return {}
    at, messages = location[: location.index(-1)], document
    for step in at:
        messages = messages[step]
    last = messages[-1] if isinstance(messages[-1], dict) else {}
    found = {(*at, -1, name): value for name, value in last.items() if speaker({name: value})}
    found |= {(*at, -1, *inner): value for inner, value in _states(last).items() if _is_final(inner, value)}
    for back in (-1, -2)[: len(messages)]:
        ours = [inner for inner, value in leaves(messages[back]) if value == typed and (*at, back, *inner) != location]
        found |= {(*at, back, *inner): "{{message}}" for inner in ours[:1]}
    return found


def _end_of_page(final: Recorded, earlier: list[Recorded]) -> str | None:
    """A fragment of HTML keeps asking to be polled until it is complete."""
    signs = ("hx-trigger", "hx-get", "http-equiv")
    waiting = next((s for s in signs if any(s in each.text for each in earlier) and s not in final.text), None)
    return waiting and rf"regex:\A(?![\s\S]*{waiting})"


def _is_an_end(location: Location, value: Any, answer: FoundAnswer) -> bool:
    word = re.fullmatch(r"([\[<_*|]*)([A-Za-z]+)[\]>_*|]*", value) if isinstance(value, str) else None
    return bool(word and word[2].lower() in words.FINISHED and (word[1] or location != answer.location))


def end_of_stream(events: list[Event], answer: FoundAnswer, messages: int) -> Any:
    """The condition that marks the end of each of the `messages` answers on a stream that may stay open."""
    signs = [_end_signs(event, answer) for event in events]
    counts = Counter(sign for each in signs for sign in each)
    places = [{location for location, text, _ in newest_texts(event.document) if text} for event in events]
    holding = [number for number, each in enumerate(places) if (answer.location or ()) in each]
    candidates = [sign for each in signs[holding[-1] if holding else 0 :] for sign in each if counts[sign] <= messages]
    final = [sign for sign in candidates if _is_final(*sign)]
    closing = [sign for sign in signs[-1] if sign in candidates and counts[sign] == messages] if signs else []
    for location, value in (final or closing)[-1:]:
        if location == _EVENT_NAME:
            return f"event:{value}"
        return f"regex:{re.escape(value)}" if not location else {json_path_of(location): value}
    return answer.path if len(holding) == messages else None


def _end_signs(event: Event, answer: FoundAnswer) -> list[tuple[Location, Any]]:
    # A field of any name may say "done". In the answer's own field it takes brackets, since it may be a word of that.
    said = [
        (location, value)
        for location, value in leaves(event.document)
        if location and all(isinstance(step, str) for step in location) and _is_an_end(location, value, answer)
    ]
    signs = list((_states(event.document) | dict(said)).items())[::-1]
    if isinstance(event.document, str) and re.fullmatch(r"\W+[A-Za-z_]+\W+|[A-Z_]{3,}", event.document):
        signs.append(((), event.document))
    return signs + ([(_EVENT_NAME, event.name)] if event.name else [])
