"""Decide whether a key tells callers apart."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeGuard

from partywall.scan.analysis.heap import Heap
from partywall.scan.analysis.values import (
    CHOICE,
    CONSTANT,
    CONTENT,
    IDS,
    NAME,
    OPAQUE,
    OWN,
    Cause,
    Data,
    Fallback,
    Obj,
    Place,
    StoredData,
    Taint,
    Taints,
    Value,
    constant,
    value_of,
)
from partywall.scan.knowledge.words import is_conversational, role_of
from partywall.scan.sources import Site

PERSONAL = CONTENT | IDS
_BY_ROLE = {
    "text": Data.TEXT,
    "identity": Data.IDENTITY,
    "address": Data.IDENTITY,
    "setting": Data.SETTING,
    "upload": Data.UPLOAD,
}


class SlotKey(NamedTuple):
    slot: Hashable
    place: Place | None = None
    """Set when the key is an id, and all callers may have the same one."""


def input_named(name: str) -> Data:
    return _BY_ROLE[role_of(name) or "text"]


def field_of(taints: Taints, name: str, site: Site) -> Taints:
    """The taints of one field of the caller's input: `body["user_id"]` is an identity, though `body` is text."""
    if Data.SOCKET in taints:
        taints = taints - {Data.SOCKET} | {Data.TEXT}
    role = role_of(name)
    if role != "text" and not is_conversational(name) and any(map(_is_listed, taints)):
        # A page that lists conversations by their ids and dates shows none of their words.
        taints = frozenset(taint for taint in taints if not _is_listed(taint) or taint.data not in CONTENT)
    if role is None or not taints:
        return taints
    if role == "address" and not taints.isdisjoint((Data.TEXT, Data.IDENTITY)):
        return frozenset({Data.IDENTITY, fallback_to(common_id("the client's address", site))})
    if role == "text" and Data.IDENTITY in taints:
        return taints | {Data.TEXT}
    vague = {Data.TEXT, Data.SETTING} if role in ("text", "upload") else {Data.SETTING, *CONTENT}
    if role == "identity":
        vague.remove(Data.UPLOAD)
    return taints if taints.isdisjoint(vague) else taints - vague | {_BY_ROLE[role]}


def _is_listed(taint: Taint) -> TypeGuard[StoredData]:
    return type(taint) is StoredData and taint.write.place.cause is Cause.LISTING


def common_id(description: str, site: Site) -> Obj:
    """An id that is not spelt out, but that several callers can end up with."""
    return constant((description,), site, description)


def fallback_to(fixed: Obj) -> Fallback:
    return Fallback(_spelling(fixed), _place_of(fixed, Cause.FALLBACK))


def is_constant(obj: Obj) -> bool:
    """Whether it is a value that is fixed for the life of the process, and could serve as an id."""
    if obj.kind is CONSTANT:
        return obj.detail is not None and obj.detail != "" and not isinstance(obj.detail, bool)
    last = obj.name.rpartition(".")[2]
    if obj.kind is NAME:
        owner = obj.owner if last in ("hex", "id") or last.endswith("_id") else None
        is_fixed = owner is not None and (
            is_constant(owner) or (owner.shared and owner.label in ("settings", "config"))
        )
        return last.isupper() or is_fixed
    return obj.kind is OPAQUE and obj.shared


def constants_in(default: Value) -> Value:
    """A default matters only as an id that callers may fall back to."""
    return Value(tuple(ref for ref in default.refs if is_constant(ref.obj) and ref.obj.detail is not ...))


def _fallbacks(value: Value) -> set[Fallback]:
    found = {taint for taint in value.taints if isinstance(taint, Fallback)}
    if Data.IDENTITY in value.taints and Data.FRESH not in value.taints:
        found.update(fallback_to(obj) for obj, _ in value.refs if is_constant(obj) and obj.detail != 0)
    return found


def combine(heap: Heap, parts: Sequence[Value], site: Site) -> Value:
    """A value computed from all of `parts`, such as a formatted string."""
    taints = heap.flatten(parts)
    if Data.IDENTITY in taints:
        fallbacks = [_fallbacks(part) for part in parts if not part.taints.isdisjoint(IDS)]
        # One part that is certainly the caller's own keeps the whole apart from other callers'.
        kept = set().union(*fallbacks) if all(fallbacks) else set()
        return Value((), frozenset(taint for taint in taints if not isinstance(taint, Fallback)) | kept)
    if taints or not parts or not all(part.refs and all(is_constant(obj) for obj, _ in part.refs) for part in parts):
        return Value((), taints)
    if len(parts) == 1:
        return parts[0]
    spelling = tuple(_spelling(part.refs[0].obj) for part in parts)
    return value_of(constant((hash(spelling),), site))


def _spelling(fixed: Obj) -> Hashable:
    return fixed.detail if fixed.kind is CONSTANT else fixed


def keys_for(key: Value, *, is_id: bool) -> list[SlotKey]:
    """The slots that a key may select. Whatever cannot be shown to be common to callers counts as the caller's own."""
    if not key.taints.isdisjoint(PERSONAL):
        first = min(_fallbacks(key), key=lambda fallback: _order(fallback.place), default=None)
        return [SlotKey(OWN), SlotKey(*first)] if first else [SlotKey(OWN)]
    stored = [taint for taint in key.taints if isinstance(taint, StoredData) and taint.data in PERSONAL]
    # A variable that holds the last caller's identity is an id, whatever it is called.
    pointers = [write.place for data, write in stored if is_id or (data is Data.IDENTITY and not write.grows)]
    if pointers:
        place = min(pointers, key=lambda place: (place.site.line, place.name, place.site.position))
        return [SlotKey(place.site, place if place.cause is Cause.CACHE else place._replace(cause=Cause.POINTER))]
    if key.taints == {Data.SETTING}:
        return [SlotKey(CHOICE)]
    constants = [obj for obj, _ in key.refs if is_constant(obj)]
    if key.taints or not constants:
        return [SlotKey(OWN)]
    return [SlotKey(_spelling(obj), _place_of(obj, Cause.CONSTANT) if is_id else None) for obj in constants]


def _order(place: Place) -> tuple[object, ...]:
    return place.site.line, place.site.position, place.name


def _place_of(fixed: Obj, cause: Cause) -> Place:
    made = fixed.owner if fixed.kind is NAME and fixed.owner else fixed
    name = repr(made.detail) if isinstance(made.detail, str) else made.label or made.name.rpartition(".")[2] or "the id"
    return Place(cause, made.site, name)
