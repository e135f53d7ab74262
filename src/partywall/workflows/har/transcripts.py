"""Recognise a transcript that the client holds and sends again with each message."""

from typing import Any

from partywall.wire.fields import leaves
from partywall.workflows.har import words
from partywall.workflows.har.answer_text import speaker
from partywall.workflows.har.draft import Placeholder
from partywall.workflows.har.entries import fold
from partywall.workflows.har.locations import Location, map_leaves
from partywall.workflows.har.visit import holds

_EARLIER = Placeholder("{{*transcript}}")
_LIST_NAMES = frozenset({"history", "message", "conversation", "transcript", "turn"})


class TranscriptFinder:
    def __init__(self, text: str, earlier: list[str]) -> None:
        self._text, self._earlier = text, earlier
        self.found = False
        self.turn: list[Any] | None = None
        """What one exchange adds, where the recording shows it."""

    def spliced(self, value: Any, name: str = "") -> Any:
        """The body with a placeholder in the place of the earlier turns."""
        if isinstance(value, dict):
            return {key: self.spliced(item, key) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        items = [self.spliced(item, name) for item in value] if self._is_wrapper(value) else None
        return items or (self._after_turns(value) if self._earlier else self._before_turns(value, name))

    def _is_wrapper(self, items: list[Any]) -> bool:
        """Whether one item holds the whole transcript, as a list of a function's arguments does."""
        holders = [item for item in items if any(_has(item, text) for text in self._earlier)]
        if len(holders) != 1 or speaker(holders[0]):
            return False
        inner = [at for at, value in leaves(holders[0]) if any(_has(value, text) for text in self._earlier)]
        return any(sum(isinstance(step, int) for step in at) > isinstance(holders[0], list) for at in inner) or (
            isinstance(holders[0], list) and any(map(speaker, holders[0]))
        )

    def _after_turns(self, items: list[Any]) -> list[Any]:
        starts: list[tuple[int, str]] = []
        for text in [*self._earlier, self._text]:
            after = starts[-1][0] + 1 if starts else 0
            ours = (n for n in range(after, len(items)) if speaker(items[n]) != "assistant" and _has(items[n], text))
            if (number := next(ours, None)) is not None:
                starts.append((number, text))
        earlier = [start for start in starts if start[1] != self._text]
        if not earlier:
            return items
        end = starts[-1][0] if len(earlier) < len(starts) else len(items)
        self.found = True
        self.turn = self.turn or _turn_template(items[earlier[-1][0] : end], earlier[-1][1])
        return [*items[: earlier[0][0]], _EARLIER, *items[end:]]

    def _before_turns(self, items: list[Any], name: str) -> list[Any]:
        """With one typed text, only the list's shape and name can tell."""
        ours = [n for n, item in enumerate(items) if speaker(item) == "user" and _has(item, self._text)]
        if not words.split(name) & (_LIST_NAMES | ({"input"} if ours else set())) or (items and not ours):
            return items
        self.found = True
        if not ours:
            return [_EARLIER]
        asked = _template(items[ours[0]], self._text, [])
        self.turn = [asked, map_leaves(asked, _as_answer)]
        return [*(item for item in items[: ours[0]] if not speaker(item)), _EARLIER, *items[ours[0] :]]


def _has(item: Any, text: str) -> bool:
    return any(isinstance(value, str) and holds(fold(value), text) for _, value in leaves(item))


def _turn_template(items: list[Any], text: str) -> list[Any]:
    seen: list[str] = []
    return [_template(item, text, seen) for item in items]


def _template(value: Any, text: str, seen: list[str], name: str = "", role: str | None = None) -> Any:
    if isinstance(value, dict):
        return {key: _template(item, text, seen, key, speaker(value) or role) for key, item in value.items()}
    if isinstance(value, list):
        return [_template(item, text, seen, name, role) for item in value]
    if generated := "null" if value is None else words.time_format(value):
        return Placeholder.of(generated)
    if not isinstance(value, str) or not value:
        return value
    if words.is_random(value):
        return Placeholder.of("uuid")
    if role != "assistant" and holds(fold(value), text) and (role == "user" or not seen):
        seen.append(text)
        return Placeholder(fold(value).replace(text, "{{message}}"))
    is_text = " " in value or not name or words.split(name) & (words.ANSWER | words.TEXT | {"ai"})
    return Placeholder.of("answer") if is_text and seen and role != "user" else value


def _as_answer(_at: Location, value: Any) -> Any:
    return {"user": "assistant", "human": "ai", "{{message}}": Placeholder.of("answer")}.get(value, value)
