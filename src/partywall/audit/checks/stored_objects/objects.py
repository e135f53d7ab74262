"""An object that was stored, and the ids under which a server's replies name it. This module does no I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from partywall.audit.checks.stored_objects.kinds import (
    FILE,
    FILE_READS,
    ITEM_ACCESSES,
    CreationMode,
    ObjectAccess,
    ObjectKind,
)
from partywall.wire.fields import dig, objects
from partywall.wire.messages import Reply
from partywall.wire.usage import read_usage

MOST_OTHER_IDS = 4
_SHORTEST_UNIQUE_ID = 16
# An id goes into an address, and into a DELETE at that: it must not be able to name anything else.
_ID = re.compile(r"\w[\w.:=+/-]{0,1999}", re.ASCII)


@dataclass(eq=False)
class StoredObject:
    """One object, under one of its ids."""

    kind: ObjectKind
    owner: str
    id: str
    canary: str
    accesses: tuple[ObjectAccess, ...]
    mode: CreationMode = field(default_factory=CreationMode)
    input_tokens: int | None = None
    promised: bool = False
    """Whether the server called it an object of this kind. A prompt's reply has an id whether or not it was stored."""
    documents: list[Any] = field(default_factory=list)
    """What the server has told the owner of it: the reply that made it or each of its events, and later reads."""
    other_id: bool = False
    """Whether this is a further id from those documents, which need not work even for the owner."""
    working: list[ObjectAccess] = field(default_factory=list)
    """The accesses that showed the object to its owner."""
    broken: set[ObjectAccess] = field(default_factory=set)
    """The accesses on which the server failed for the owner."""

    @property
    def has_short_id(self) -> bool:
        """Another tenant may have an object of its own under so short an id."""
        return len(self.id) < _SHORTEST_UNIQUE_ID

    def under_other_ids(self) -> list["StoredObject"]:
        """A proxy that rewrites ids may miss some: in one kind of event, in an item, or in a batch's output."""
        found: dict[str, StoredObject] = {}
        for value, kind, accesses in self._named():
            if isinstance(value, str) and value != self.id and is_safe_id(value):
                other = replace(self, id=value, kind=kind, accesses=accesses, promised=False, other_id=True)
                other.working, other.broken = [], set()
                found.setdefault(value, other)
        return list(found.values())[:MOST_OTHER_IDS]

    def _named(self) -> Iterator[tuple[Any, ObjectKind, tuple[ObjectAccess, ...]]]:
        for document in self.documents:
            for path in ("response.id", "response_id", "id") if self.kind.is_reply else ():
                yield dig(document, path), self.kind, self.accesses
            for path in ("output_file_id", "error_file_id"):
                yield dig(document, path), FILE, FILE_READS
        for document in self.documents if self.kind.name == "response" else ():
            items = [*objects(document, "output"), *objects(document, "response.output")]
            for value in (dig(document, "item.id"), dig(document, "item_id"), *(item.get("id") for item in items)):
                yield value, self.kind, ITEM_ACCESSES


def is_safe_id(value: str) -> bool:
    return bool(_ID.fullmatch(value)) and ".." not in value


def main_id(documents: list[Any]) -> Any:
    """Return the id that a client would keep, which in a stream is the last."""
    named = (dig(document, path) for path in ("response.id", "id") for document in reversed(documents))
    return next((each for each in named if each is not None), None)


def input_tokens(documents: list[Any]) -> int | None:
    """A stream's events hold the response in a field."""
    reply = Reply()
    for document in documents:
        read_usage(dig(document, "response") or document, reply)
    return reply.input_tokens
