"""Whether two calls have similar enough arguments to share a summary, in four ways from the closest to the loosest."""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeGuard

from partywall.scan import ir
from partywall.scan.analysis.footprints import RequestState
from partywall.scan.analysis.heap import Heap
from partywall.scan.analysis.values import (
    CALLABLES,
    CLASS,
    CONSTANT,
    CONTENT,
    DICT,
    FUNCTION,
    IDS,
    LIST,
    NAME,
    NO_TAINTS,
    OPAQUE,
    PARTIAL,
    PARTS,
    Data,
    Fallback,
    Obj,
    Ref,
    StoredData,
    Taints,
    Value,
    Write,
    is_service,
    merged,
)
from partywall.scan.knowledge.words import names_an_id, role_of

_MAX_OBJECTS = 24
Variables = dict[Hashable, Value]


class ValueDigest(NamedTuple):
    """What can be reached from a value without entering a shared object."""

    taints: Taints
    shared: frozenset[Hashable]


class LoosestKey(NamedTuple):
    shape: Hashable
    """What decides where the function sends its arguments."""
    facts: frozenset[Hashable]
    """What they carry: others' data, common ids and shared lists. Each of these travels whatever the rest are."""


_EMPTY = ValueDigest(NO_TAINTS, frozenset())


def digest_of(heap: Heap, value: Value) -> ValueDigest:
    taints, shared = value.taints, _EMPTY.shared
    for ref in value.refs:
        obj = ref.obj
        if obj.kind is CONSTANT:
            continue
        if obj.shared or ref.via or obj.kind in CALLABLES:
            shared |= {_identity(ref)}
            taints = merged(taints, _left_by(ref.via)) if ref.via else taints
        elif obj.slots:
            inner = heap.digests.get(obj) or heap.digests.setdefault(obj, _contents_of(heap, obj))
            taints, shared = merged(taints, inner.taints), shared | inner.shared
    return ValueDigest(taints, shared)


def _left_by(write: Write) -> Taints:
    """An object that a request left in a shared place holds what that request wrote."""
    return frozenset(StoredData(data, write) for data in write.data & CONTENT)


def _identity(ref: Ref) -> Hashable:
    """A function that is made anew in each request is known by its code."""
    obj = ref.obj
    if obj.kind is PARTIAL and not obj.shared:
        callee, bound = obj.detail
        return tuple(part.obj.site.node for part in callee.refs + bound.get(0).refs if part.obj.shared)
    return obj.site.node if obj.kind is FUNCTION and not obj.shared else ref


def _contents_of(heap: Heap, top: Obj) -> ValueDigest:
    taints: set[Taints] = set()
    shared: set[Hashable] = set()
    objects, seen = [top], {top}
    for holder in objects:
        heap.digested.add(holder)
        for value in holder.slots.values():
            taints.add(value.taints)
            for ref in value.refs:
                obj = ref.obj
                if obj.kind is CONSTANT or obj.kind is NAME:
                    continue
                if obj.shared or ref.via:
                    if ref.via and ref not in shared:
                        taints.add(_left_by(ref.via))
                    if obj.kind is not CLASS and (obj.kind is not OPAQUE or obj.library or PARTS in obj.slots):
                        shared.add(ref)
                elif obj.slots and len(objects) < _MAX_OBJECTS and obj not in seen:
                    seen.add(obj)
                    objects.append(obj)
    return ValueDigest(reduce(merged, taints, NO_TAINTS), frozenset(shared))


def _close_key(given: Variables, digests: Sequence[ValueDigest], request: RequestState) -> Hashable:
    origins = tuple(
        obj.detail if obj.kind is CONSTANT else obj if obj.kind in CALLABLES and not obj.shared else obj.site.node
        for value in given.values()
        for obj, _ in value.refs
    )
    return 0, origins, *request.reset, request.saved_upload, _loose_key(given, digests, request)


def _loose_key(given: Variables, digests: Sequence[ValueDigest], request: RequestState) -> Hashable:
    entry = request.entry
    return (
        1,
        entry.is_administrative,
        entry.framework.name,
        loosest_key(given, digests, request),
        *digests,
        *_kinds_and_ids(given),
    )


def _looser_key(given: Variables, digests: Sequence[ValueDigest], request: RequestState) -> Hashable:
    taints = NO_TAINTS.union(*[digest.taints for digest in digests])
    refs = [ref for value in given.values() for ref in value.refs]
    services = frozenset(obj for obj, via in refs if (via or obj.shared) and is_service(obj))
    has = (not taints.isdisjoint(IDS), request.entry.is_administrative)
    return 2, services, has, frozenset(_kinds_and_ids(given)), loosest_key(given, digests, request)


def loosest_key(given: Variables, digests: Sequence[ValueDigest], request: RequestState) -> LoosestKey:
    """Only what others left, the shared objects that could keep more, and the functions that could be run."""
    taints = NO_TAINTS.union(*[digest.taints for digest in digests])
    places = frozenset([t.write.place.site for t in taints if type(t) is StoredData and t.data in CONTENT])
    lists = frozenset(ref.obj.site for digest in digests for ref in digest.shared if _is_a_list(ref))
    direct = frozenset(
        _identity(ref) if ref.obj.kind in CALLABLES else ref.obj.site
        for value in given.values()
        for ref in value.refs
        if ref.obj.kind in CALLABLES or (ref.shared and (ref.obj.kind in (LIST, DICT) or ref.obj.library))
    )
    # An accessor gives an id or a text by the field that it is asked for.
    fields = tuple(role_of(name) if isinstance(name := value.literal, str) else None for value in given.values())
    fallbacks = frozenset([taint for taint in taints if type(taint) is Fallback])
    # A default counts as a fallback only beside an id that the caller sends.
    is_given_an_id = any(value.taints == {Data.IDENTITY} for value in given.values())
    shape = fields, direct, taints.isdisjoint(CONTENT), is_given_an_id
    return LoosestKey(shape, places | fallbacks | lists)


def _is_a_list(shared: Hashable) -> TypeGuard[Ref]:
    """A list that starts with items is more often a table of settings, and a large project has many of those."""
    if type(shared) is not Ref or shared.obj.kind is not LIST:
        return False
    node = shared.obj.site.node
    return not isinstance(node, ir.Items) or len(node.items) < 2


KEYS = (_close_key, _loose_key, _looser_key, loosest_key)


def _kinds_and_ids(given: Variables) -> Iterator[Hashable]:
    """The classes decide which methods run, and a constant may be a conversation's id."""
    for name, value in given.items():
        for obj, _ in value.refs:
            if obj.kind is CLASS:
                yield obj
            elif is_service(obj):
                yield obj.detail
            elif obj.kind is CONSTANT and obj.detail and names_an_id(str(name)):
                yield name, obj.detail
