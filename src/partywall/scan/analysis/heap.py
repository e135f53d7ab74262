"""Reads and writes of objects. This is where a caller's data becomes stored data, and stored data an exposure."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.footprints import Audience, Exposure, Footprint, RequestState
from partywall.scan.analysis.places import Places
from partywall.scan.analysis.sharing import raced, shared_through
from partywall.scan.analysis.values import (
    BASE,
    BY_TEXT,
    CHOICE,
    CONSTANT,
    CONTENT,
    DICT,
    INSTANCE,
    ITEMS,
    LIST,
    NAME,
    NO_TAINTS,
    OPAQUE,
    OWN,
    PARTIAL,
    PARTS,
    SESSION,
    TUPLE,
    UNKNOWN,
    Cause,
    Data,
    EntryPoint,
    Obj,
    ObjKind,
    Place,
    Ref,
    StoredData,
    Taint,
    Taints,
    Value,
    Write,
    is_mutable,
    is_record,
    is_service,
    merged,
    value_of,
)
from partywall.scan.knowledge.words import is_content, names_a_measure
from partywall.scan.sources import Site

_HOLDS_DATA = frozenset({LIST, TUPLE, DICT, INSTANCE, OPAQUE, NAME})
# A request body may hold a list of turns, each with a list of parts, each a record.
_MAX_DEPTH = 8
_MAX_OBJECTS = 64
_TURN = frozenset({Data.TURN})


class Heap:
    def __init__(self) -> None:
        self.places = Places()
        self.request: RequestState | None = None
        self.cause: tuple[Cause, Site] | None = None
        """Set while a cached function or a default argument is evaluated."""
        self.is_per_caller = False
        """Whether what is made now belongs to one request."""
        self.footprint = Footprint(0)
        self.clock = 1
        self.changed: dict[Hashable, int] = {}
        """When requests last changed each thing that outlives them."""
        self.keyed: dict[Obj, tuple[Site, EntryPoint]] = {}
        """Shared dicts in which requests file things under their caller's key, and the first write to each."""
        self.digests: dict[Obj, Any] = {}
        """What `summaries` has worked out about objects, until they change."""
        self.digested: set[Obj] = set()
        """The objects that those digests cover."""
        self._writes: dict[Hashable, Write] = {}
        self._causes: set[Hashable] = set()

    @contextmanager
    def during(self, request: RequestState | None, cause: tuple[Cause, Site] | None = None) -> Iterator[None]:
        before = self.request, self.cause, self.is_per_caller
        self.request, self.cause = request, cause
        self.is_per_caller = request is not None and (cause is None or cause[0] is not Cause.CACHE)
        try:
            yield
        finally:
            self.request, self.cause, self.is_per_caller = before

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        """For code that may not run in this request, so that what it resets cannot be counted on."""
        request = self.request
        before = request.reset if request else {}
        yield
        if request:
            request.reset = before

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def new(self, kind: ObjKind, site: Site, name: str = "", detail: Any = None) -> Obj:
        obj = Obj(kind, site, not self.is_per_caller, name, detail)
        obj.cause = self.cause
        if self.is_per_caller:
            obj.allocated_at = self.clock
        return obj

    def new_list(self, site: Site, items: Value) -> Value:
        obj = self.new(LIST, site)
        obj.slots[ITEMS] = items
        _own_records(obj, items)
        return value_of(obj)

    def new_partial(self, callee: Value, bound: CallArguments, site: Site) -> Value:
        return value_of(self.new(PARTIAL, site, detail=(callee, bound)))

    def depend_on(self, thing: Hashable) -> None:
        self.footprint.dependencies.setdefault(thing, self.clock)

    def note_change(self, *things: Hashable, cause: Hashable = None) -> None:
        """The walks that depend on any of these things become stale. The same `cause` counts once."""
        if cause is None or cause not in self._causes:
            self._causes.add(cause)
            self.changed.update(dict.fromkeys(things, self.tick()))

    def load(self, holder: Ref, key: Hashable) -> Value | None:
        obj, via = holder
        value, request = obj.slots.get(key), self.request
        if key is OWN or obj.kind is SESSION:
            if request and (value is None or all(ref.obj.kind is CONSTANT for ref in value.refs)):
                self.depend_on((obj, key))
            return value
        if request and (obj.shared or via):
            self.footprint.dependencies.setdefault((obj, key), self.clock)
            if value and request.reset and (obj, key) in request.reset:
                return raced(value if key is ITEMS else request.reset[obj, key])
        if via is None or value is None:
            return value
        value = shared_through(value, via)
        return raced(value) if via.raced else value

    def store(
        self,
        holder: Ref,
        key: Hashable,
        value: Value,
        site: Site,
        *,
        replaces: bool = False,
        place: Place | None = None,
    ) -> None:
        """Add to what a slot may hold. `replaces` makes it a strong update, unless callers share the slot."""
        obj, request = holder.obj, self.request
        if request is None:
            if obj.kind is SESSION:
                # At start-up this reaches one caller's session at most.
                return
            self.places.declared.setdefault((obj, key), site)
            _own_records(obj, value)
        elif obj.kind is SESSION or key is OWN:
            value, replaces = self._store_private(request, holder, key, value, site), False
        elif holder.shared:
            if isinstance(key, str) and names_a_measure(key):
                return
            if key is CHOICE and value.may_be(OPAQUE):
                # A client or a tokenizer that is kept for each model holds nothing of the request that made it.
                value = Value(value.refs)
            value, replaces = self._store_shared(request, holder, key, value, site, place), False
        else:
            self.note_local_write(obj, key, value)
        obj.slots[key] = value if replaces else obj.slots.get(key, UNKNOWN).join(value)

    def note_local_write(self, obj: Obj, key: Hashable, value: Value) -> None:
        if 0 < obj.allocated_at < self.footprint.started_at:
            self.footprint.written[obj, key] = None
        # An object's digest covers those inside it, and only this much is worth finding all its holders for.
        if obj in self.digested and _adds_shared_data(value, obj.slots.get(key, UNKNOWN)):
            self.digests.clear()
            self.digested.clear()
        self.digests.pop(obj, None)

    def _store_private(self, request: RequestState, holder: Ref, key: Hashable, value: Value, site: Site) -> Value:
        for obj, via in value.refs:
            if obj.shared and obj.kind in (LIST, DICT):
                self.places.templates.setdefault(obj, site)
            elif not obj.shared and via is None and (is_mutable(obj) or PARTS in obj.slots):
                self.places.private.add(obj)
                if holder.shared or holder.obj.kind is SESSION:
                    obj.allocated_at = 0
        if holder.obj.kind is SESSION:
            request.session_keys |= {key}
        elif not holder.shared:
            self.note_local_write(holder.obj, key, value)
            return value
        elif holder.obj.kind is DICT:
            self.keyed.setdefault(holder.obj, (site, request.entry))
        if value.refs or value.taints:
            self.note_change((holder.obj, key), holder.obj, cause=(holder.obj, key, site))
        return value

    def _store_shared(
        self, request: RequestState, holder: Ref, key: Hashable, value: Value, site: Site, place: Place | None
    ) -> Value:
        cell, by_id = (holder.obj, key), place is not None
        place = self.places.of_id(holder.obj, key, place) if place else self.places.of_write(holder, key, value, site)
        taints = self.flatten([value])
        keeps_old = any(type(taint) is StoredData and taint.write.place.site == place.site for taint in taints)
        write = self.write_to(place, site, request.entry, taints, grows=key in (ITEMS, BY_TEXT) or keeps_old)
        write.may_name_owner = _may_name_owner(value)
        if value.taints or any(obj.kind is not CONSTANT for obj, _ in value.refs):
            self.note_change(cell, holder.obj, cause=(write, key, holder.obj if holder.obj.shared else None))
        for obj, _ in value.refs:
            obj.allocated_at = 0
        value = shared_through(value, write)
        if not write.grows and not by_id and not any(obj.shared for obj, _ in value.refs if is_mutable(obj)):
            request.reset = request.reset | {cell: value}
        elif cell in request.reset and key is not ITEMS:
            request.reset = request.reset | {cell: request.reset[cell].join(value)}
        return _without_repeats(value, holder.obj.slots.get(key))

    def write_to(self, place: Place, site: Site, entry: EntryPoint, taints: Taints, *, grows: bool) -> Write:
        data = frozenset(taint for taint in taints if isinstance(taint, Data))
        alike = (place.site, place.cause, place.name, id(place.library), site, data, grows, entry.is_administrative)
        return self._writes.get(alike) or self._writes.setdefault(alike, Write(place, site, entry, data, grows))

    def clear(self, holder: Ref) -> None:
        if self.request and holder.shared:
            self.request.reset = self.request.reset | {(holder.obj, ITEMS): UNKNOWN}

    def flatten(self, values: Iterable[Value]) -> Taints:
        """All the data that these values hold, except what is filed under other callers' keys.

        An object that is no record is taken to show its own attributes, but not those of the services that it uses.
        """
        found: set[Taints] = set()
        seen: set[Ref] = set()
        for depth in range(_MAX_DEPTH):
            below: list[Value | None] = []
            for value in values:
                if value.taints:
                    found.add(value.taints)
                for ref in value.refs:
                    obj = ref.obj
                    if obj.kind not in _HOLDS_DATA or ref in seen:
                        continue
                    if obj.kind is OPAQUE or obj.kind is NAME:
                        if obj.slots or obj.library:
                            seen.add(ref)
                            below += (self.load(ref, ITEMS), None if ref.shared else obj.slots.get(OWN))
                    elif len(seen) < _MAX_OBJECTS and not (depth and ref.shared and is_service(obj)):
                        seen.add(ref)
                        below += self._contents(ref)
                        found.add(_TURN if _is_turn(obj) else NO_TAINTS)
            if not below:
                break
            values = [value for value in below if value]
        return reduce(merged, found, NO_TAINTS)

    def _contents(self, ref: Ref) -> list[Value | None]:
        slots = ref.obj.slots
        if not ref.shared:
            return [value for key, value in slots.items() if key is not BASE] if BASE in slots else [*slots.values()]
        self.depend_on(ref.obj)
        return [self.load(ref, key) for key in slots if key is not BASE]

    def shown(self, values: list[Value]) -> Taints:
        """The same for what is sent to a user, who gets a whole dict with everyone's entries."""
        records = [ref for value in values for ref in value.refs if ref.obj.kind is DICT]
        inner = [ref for obj, _ in records if not obj.shared for value in obj.slots.values() for ref in value.refs]
        return self.flatten(values).union(*(self.listed(ref) for ref in records + inner if ref.obj.kind is DICT))

    def listed(self, ref: Ref) -> Taints:
        """What a reader of a whole dict gets of the entries that callers filed under their own keys."""
        if not ref.shared or not self.request:
            return NO_TAINTS
        self.depend_on(ref.obj)
        if ref.obj not in self.keyed:
            return NO_TAINTS
        site, entry = self.keyed[ref.obj]
        place = ref.via.place if ref.via else self.places.of_object(ref.obj)
        own = self.flatten([ref.obj.slots.get(OWN, UNKNOWN)])
        write = self.write_to(place._replace(cause=Cause.LISTING), site, entry, own, grows=True)
        return frozenset(StoredData(data, write) for data in write.data)

    def expose(self, taints: Taints, audience: Audience, site: Site, *, is_guessed: bool = False) -> None:
        if self.request:
            for taint in taints:
                if type(taint) is StoredData and _is_content(taint):
                    self.footprint.exposures.add(Exposure(taint, audience, site, is_guessed))

    def note_filter(self, taints: Iterable[Taint]) -> None:
        self.footprint.filtered.update(taint.write.place.identity for taint in taints if type(taint) is StoredData)


def _adds_shared_data(new: Value, old: Value) -> bool:
    shared = (ref for ref in new.refs if ref.via or (ref.obj.shared and ref.obj.kind is LIST))
    return StoredData in map(type, new.taints - old.taints) or any(ref not in old.refs for ref in shared)


def _may_name_owner(value: Value) -> bool:
    records = value.objects(DICT)
    return not records or any(key not in ("role", "content", "parts") for record in records for key in record.slots)


def _is_turn(obj: Obj) -> bool:
    slots = obj.slots
    # An account has a role too.
    has_speaker = "role" in slots and ("email" not in slots or any(is_content(str(key)) for key in slots))
    return (has_speaker or "messages" in slots) and (obj.kind is DICT or is_record(obj))


def _without_repeats(new: Value, old: Value | None) -> Value:
    """Each walk of a lazy initialiser makes another instance. The first can stand for them all."""
    made_at = {obj.site for obj, _ in old.refs if is_service(obj)} if old else ()
    return Value(tuple(ref for ref in new.refs if ref.obj.site not in made_at), new.taints) if made_at else new


def _is_content(stored: StoredData) -> bool:
    """Whatever a request puts in a chat message is content, even if we cannot tell where it came from."""
    return stored.data in CONTENT or (stored.data is Data.FRESH and Data.TURN in stored.write.data)


def _own_records(holder: Obj, items: Value) -> None:
    """A record that has no name of its own is known by the list that it is in."""
    if holder.shared and holder.kind is LIST:
        for record in items.objects(DICT):
            record.owner = record.owner or (None if record.label else holder)
