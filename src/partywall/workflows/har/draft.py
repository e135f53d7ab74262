"""The configuration while it is being worked out."""

import re
from dataclasses import dataclass, field
from typing import Any

from partywall.config.templates import placeholders
from partywall.workflows.har import words
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.visit import TypedText

PER_MESSAGE = ("send", "answer", "save")
_RESERVED = words.word_set(
    "message answer conversation identity tenant api_key token owner transcript uuid null now location document "
    "text query filename"
)


class Placeholder(str):
    """Text that is a template already, unlike the text of a recording."""

    __slots__ = ()

    @classmethod
    def of(cls, name: str) -> "Placeholder":
        return cls(f"{{{{{name}}}}}")


@dataclass(eq=False)
class DraftStep:
    entry: Recorded
    phase: str
    turn: TypedText | None = None
    """The typed text that this request was sent for."""
    counterpart: Recorded | None = None
    """The request that did the same for the first message."""
    request: dict[str, Any] | None = None
    """Its address, headers and body, once their values have been traced."""
    settings: dict[str, Any] = field(default_factory=dict)
    captures: dict[str, Any] = field(default_factory=dict)
    fresh: dict[str, str] = field(default_factory=dict)
    initial: dict[str, Any] = field(default_factory=dict)
    """What the first message sends in the place of values that only a reply can give."""

    @property
    def table(self) -> dict[str, Any]:
        named = {"fresh": self.fresh, "capture": self.captures}
        return (self.request or {}) | {key: value for key, value in named.items() if value} | self.settings

    def addresses(self, *names: str) -> bool:
        """Say whether it acts on one of these values. A header with the page's address only mentions one."""
        request = self.request or {}
        in_header = any(Placeholder.of(name) in request.get("headers", {}).values() for name in names)
        return in_header or not placeholders([request.get("url"), request.get("body")]).isdisjoint(names)


@dataclass(eq=False)
class FlowDraft:
    steps: list[DraftStep] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    conversation_ids: set[str] = field(default_factory=set, repr=False)
    names: dict[str, str] = field(default_factory=dict, repr=False)
    """The placeholder that stands for each other recorded id. A short one is keyed by its field's name too."""
    user_values: dict[str, Any] = field(default_factory=dict, repr=False)
    """Fields that name the user, with what the recorded user sent."""
    user_secrets: list[str] = field(default_factory=list)
    """Values that each user supplies in a variable."""
    needs_key: bool = False
    warnings: list[str] = field(default_factory=list)
    """What the operator should check."""
    _taken: set[str] = field(default_factory=set)

    def add(
        self,
        entry: Recorded,
        phase: str,
        turn: TypedText | None = None,
        counterpart: Recorded | None = None,
        **settings: Any,
    ) -> DraftStep:
        step = next((each for each in self.steps if each.entry is entry and each.phase == phase), None)
        if step is None:
            step = DraftStep(entry, phase, turn, counterpart)
            self.steps.append(step)
        step.settings |= settings
        return step

    def step_of(self, entry: Recorded) -> DraftStep | None:
        own = (step for step in self.steps if step.entry is entry)
        return next(own, None) or next((step for step in self.steps if step.counterpart is entry), None)

    def in_phase(self, phase: str) -> list[DraftStep]:
        return sorted((step for step in self.steps if step.phase == phase), key=lambda step: step.entry.index)

    def new_name(self, field_name: str) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", field_name)
        base = "_".join(re.findall(r"[a-z][a-z0-9]*", spaced.lower())).removeprefix("x_")[:40] or "value"
        base = f"app_{base}" if base in _RESERVED else base
        name = next(each for n in range(1, 10**6) if (each := f"{base}_{n}" if n > 1 else base) not in self._taken)
        self._taken.add(name)
        return name

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
