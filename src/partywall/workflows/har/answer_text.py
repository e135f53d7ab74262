"""Find the answer's text in one reply."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from partywall.workflows.har import words
from partywall.workflows.har.entries import Recorded, fold
from partywall.workflows.har.locations import Location, json_path_of, name_at

_ASKED = frozenset({"prompt", "question", "query", "input", "user", "human", "request", "q"})
_LABELS = frozenset(
    {"error", "title", "name", "role", "url", "preview", "last", "reasoning", "thinking", "object", "system"}
)
_NOT_ANSWERS = words.ID | _ASKED | _LABELS | (words.STATUS - {"msg", "final"})
_LIKELY_SCORE = 4
_SPEAKER = frozenset({"role", "sender", "author", "from", "type", "speaker", "who", "kind"})


@dataclass(frozen=True)
class FoundAnswer:
    location: Location | None
    """None where the reply is plain text or a page."""
    text: str
    score: int
    named: bool = False
    """Whether the reply calls it an answer, or says that the assistant wrote it."""

    @property
    def is_likely(self) -> bool:
        return self.score >= _LIKELY_SCORE

    @property
    def path(self) -> str | None:
        return None if self.location is None else json_path_of(self.location)


def speaker(item: Any) -> str | None:
    """Whether an object is a message of the user or of the assistant."""
    for name, value in item.items() if isinstance(item, dict) else ():
        said = words.split(value) if name.lower() in _SPEAKER and isinstance(value, str) else frozenset()
        if said & {"user", "human"} or (value is True and "user" in words.split(name)):
            return "user"
        if said & {"assistant", "ai", "bot", "model", "agent", "answer", "reply"}:
            return "assistant"
    return None


def assistant_texts(body: Any) -> list[str]:
    """Return what a request says that the assistant wrote last."""
    texts = newest_texts(body)
    return [fold(text) for at, text, spoken in texts if spoken and words.split(name_at(at)) & words.TEXT and text]


def find_answer(entry: Recorded, typed: str) -> FoundAnswer | None:
    pieces: dict[Location, list[str]] = defaultdict(list)
    spoken: set[Location] = set()
    for event in entry.events:
        if event.name and words.split(event.name) & {"user", "error", "ping"}:
            continue
        for location, text, by_assistant in newest_texts(event.document, typed):
            pieces[location].append(text)
            spoken |= {location} if by_assistant else set()
    if not entry.events:
        text = fold(entry.text)
        return FoundAnswer(None, text, _LIKELY_SCORE if " " in text else 1) if text else None
    answers = [_scored(location, texts, location in spoken, typed) for location, texts in pieces.items()]
    return max(filter(None, answers), key=lambda answer: (answer.score, len(answer.text)), default=None)


def newest_texts(
    value: Any, typed: str = "", at: Location = (), by_assistant: bool = False
) -> Iterator[tuple[Location, str, bool]]:
    """In a list of messages, only the last can be the answer."""
    if isinstance(value, str):
        yield at, value, by_assistant
    elif isinstance(value, dict) and speaker(value) != "user":
        # An exchange may be one object, with the question in one field and the answer beside it.
        is_pair = any(item == typed and words.split(key) & _ASKED for key, item in value.items())
        for key, item in value.items():
            beside = is_pair and isinstance(item, str) and " " in item
            yield from newest_texts(item, typed, (*at, key), by_assistant or beside or speaker(value) == "assistant")
    elif isinstance(value, list) and value:
        newest_first = len(value) >= 4 and (speaker(value[0]), speaker(value[-1])) == ("assistant", "user")
        index = 0 if name_at(at) == "choices" or (newest_first and len(value) % 2 == 0) else -1
        yield from newest_texts(value[index], typed, (*at, index), by_assistant)


def _scored(location: Location, pieces: list[str], spoken: bool, typed: str) -> FoundAnswer | None:
    text, own = fold("".join(pieces)), words.split(name_at(location))
    around = {word for step in location if isinstance(step, str) for word in words.split(step)}
    if not text or own & _NOT_ANSWERS or words.is_random(text) or words.time_format(text):
        return None
    if "model" in own and " " not in text:
        return None
    named = spoken or bool(own & (words.ANSWER - {"token", "chunk", "delta", "result"}))
    signs = (
        (4, own & words.ANSWER),
        (2, own & words.TEXT or not location),
        (2, (around - own) & words.ANSWER),
        (3, spoken),
        (2, " " in text),
        (2, len(set(pieces)) > 2),
        (-3, around & {"source", "citation", "document", "suggestion", "meta", "metadata"}),
    )
    score = words.score(signs)
    if score < 2 or (text == typed and not named and len(pieces) == 1 and not around & words.ANSWER):
        return None
    keyed_by_id = any(isinstance(step, str) and words.is_random(step) for step in location)
    return FoundAnswer(location if location and not keyed_by_id else None, text, score, named)
