"""What a walk leaves behind: the state of its request, and what it read, wrote and exposed."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from partywall.scan.analysis.values import NO_TAINTS, EntryPoint, Obj, StoredData, Taints, Value
from partywall.scan.sources import Site

# The kinds of sink. A helper is code that was not scanned.
# In a replay, the call itself first replaces the history with the caller's.
Audience = Literal["model", "user", "helper", "replay", "broadcast"]
Cell = tuple[Obj, Hashable]


class Exposure(NamedTuple):
    stored: StoredData
    audience: Audience
    site: Site
    is_guessed: bool = False
    """Whether a call on the way to it, or what it does, is known by its names alone."""


@dataclass(slots=True)
class RequestState:
    """What a request has done so far that bears on the rest of it."""

    entry: EntryPoint
    reset: dict[Cell, Value] = field(default_factory=dict)
    """Shared slots that every path to this point has overwritten. Replaced, never changed, so branches can save it."""
    session_keys: frozenset[Hashable] = frozenset()
    """What it has put in the caller's session."""
    saved_upload: bool = False
    fetched: Taints = NO_TAINTS
    """What its last SQL statement selected."""


class Footprint:
    """What one walk of a function or an entry point read, wrote and exposed."""

    __slots__ = ("callees", "dependencies", "exposures", "filtered", "is_stale", "started_at", "thrown", "written")

    def __init__(self, started_at: int) -> None:
        self.started_at = started_at
        self.exposures: set[Exposure] = set()
        # Places whose records it selects by the caller's identity.
        self.filtered: set[tuple[Site, str]] = set()
        # What it read that another request could change, and when.
        self.dependencies: dict[Hashable, int] = {}
        # The slots that it changed of objects which its caller made.
        self.written: dict[Cell, None] = {}
        # The data in the errors that it threw and did not catch.
        self.thrown = NO_TAINTS
        self.callees: set[Footprint] = set()
        self.is_stale = False

    def include(self, callee: "Footprint", *, is_guessed: bool = False) -> None:
        self.callees.add(callee)
        if callee.exposures:
            self.exposures.update(
                (seen._replace(is_guessed=True) for seen in callee.exposures) if is_guessed else callee.exposures
            )
        self.filtered |= callee.filtered
        if callee.thrown:
            self.thrown |= callee.thrown
