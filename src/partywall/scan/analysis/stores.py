"""Library objects and services that keep conversations or documents."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from partywall.config.scan import Service, Stateful
from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments, LibraryCall, opaque
from partywall.scan.analysis.assumed_stores import MISSING_HISTORY
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.files import Files
from partywall.scan.analysis.footprints import Audience
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import combine, keys_for
from partywall.scan.analysis.values import (
    BASE,
    CALLABLES,
    CLASS,
    CONTENT,
    DICT,
    FACTORY,
    INSTANCE,
    ITEMS,
    LIST,
    NAME,
    NO_TAINTS,
    OPAQUE,
    PARTS,
    TUPLE,
    UNKNOWN,
    Cause,
    Data,
    Obj,
    Place,
    Ref,
    Taints,
    Value,
    constant,
    is_none,
    keeps,
    tainted,
    union,
    value_of,
)
from partywall.scan.knowledge import UNKNOWN_PACKAGE, ends_with
from partywall.scan.sources import Site

_MAX_NESTING = 3
_MAX_SEARCHED = 24


@dataclass
class LibraryStores(AnalysisPart):
    _containers: Containers
    _files: Files

    def __post_init__(self) -> None:
        super().__post_init__()
        self._by_id: dict[Hashable, Obj] = {}

    def parts_of(self, values: Iterable[Value], depth: int = _MAX_NESTING) -> Value:
        """The stores and callbacks among these values, and those that they were built from."""
        found: dict[Ref, None] = {}
        seen: set[Ref] = set()
        for level in range(depth, -1, -1):
            below: list[Value] = []
            for ref in [ref for value in values for ref in value.refs]:
                obj = ref.obj
                if obj.kind is OPAQUE or obj.kind is NAME:
                    found.update(dict.fromkeys(self.behind(ref).refs))
                elif obj.kind in CALLABLES:
                    found[ref] = None
                elif level and obj.slots and ref not in seen and len(seen) < _MAX_SEARCHED:
                    seen.add(ref)
                    below += [self._heap.load(ref, key) or UNKNOWN for key in self._searched_slots(obj)]
            if not (values := below):
                break
        return Value(tuple(found)) if found else UNKNOWN

    def _searched_slots(self, obj: Obj) -> list[Hashable]:
        if obj.kind is DICT and obj.shared:
            # A shared dict may be a registry, so only what it names as a memory counts.
            return [key for key in obj.slots if isinstance(key, str) and "holders" in self._knowledge.traits(key)]
        return [*obj.slots] if obj.kind in (LIST, TUPLE, DICT) else [BASE] if BASE in obj.slots else []

    def behind(self, ref: Ref) -> Value:
        """The same for one library object, which may be reached through a chain of attributes."""
        found = UNKNOWN
        obj: Obj | None = ref.obj
        while obj:
            if obj.library:
                found = found.join(Value((Ref(obj, ref.via),)))
            if PARTS in obj.slots:
                found = found.join(self._heap.load(Ref(obj, ref.via), PARTS) or UNKNOWN)
            obj = obj.owner if obj.kind is NAME else None
        return found

    def make(self, call: LibraryCall, receiver: Ref, parts: Value) -> Value | None:
        """The object that a call makes, if it is one that keeps something itself."""
        name, arguments, site = call.name, call.arguments, call.site
        rows = self._knowledge.stateful(name)
        if not rows:
            return None
        row = next((row for row in rows if not row.only_with or _given(arguments, row.only_with)), None)
        if row is None or self.holders(arguments):
            return None
        for store in (part for part in parts.refs if keeps(part) == "histories" and row.keeps == "history"):
            if selected := self._select(store, arguments, site):
                return Value(tuple(selected))
        ids = _given(arguments, row.ids)
        if row.keeps != "histories" and (row.stored == "outside" or (ids and row.stored == "outside-with-id")):
            made = self.select_by_id(row, ids + self._own_server(arguments, receiver), None, name, site)
        else:
            made = self._new_store(row, call, parts)
        if "appends_to_its_history" in call.traits and self._heap.request:
            history = arguments.named.get("history", UNKNOWN)
            turn = self._heap.new(DICT, site)
            turn.slots["role"] = tainted(Data.TEXT)
            self._containers.add(history, value_of(turn), site)
            self._heap.expose(self._heap.flatten([history]), "model", site)
        if row.keeps == "documents":
            # An index built over a store writes to that store.
            stores = (ref for ref in parts.refs if keeps(ref) == "documents" and "from_" in name)
            documents = self._heap.flatten(
                [UNKNOWN if 0 in row.ids else arguments.get(0, "documents", "texts", "nodes")]
            )
            for ref in (*made.refs, *stores):
                self._write(ref, documents, site)
        return made

    def _new_store(self, row: Stateful, call: LibraryCall, parts: Value) -> Value:
        obj = self._heap.new(OPAQUE, call.site, call.name, call.arguments)
        obj.library = row
        obj.slots[FACTORY] = union(_given(call.arguments, row.factory))
        # A team of agents is reported once, not once for each member.
        kept = (ref for ref in parts.refs if not (obj.shared and keeps(ref) == row.keeps == "history"))
        obj.slots[PARTS] = Value(tuple(ref for ref in kept if ref not in obj.slots[FACTORY].refs))
        return value_of(obj)

    def _own_server(self, arguments: CallArguments, receiver: Ref) -> list[Value]:
        """A store at an address, or behind a key, that the caller supplied is theirs alone."""
        given = [value for name, value in arguments.named.items() if "connections" in self._knowledge.traits(name)]
        clients = union([Value((receiver,)), *given]).objects(OPAQUE)
        settings = [value for value in given if all(obj.library for obj in value.objects(OPAQUE))]
        settings += [value for client in clients for value in client.detail.all()]
        return [
            Value((), value.taints) for value in settings if not value.taints.isdisjoint((Data.IDENTITY, Data.TEXT))
        ]

    def holders(self, arguments: CallArguments) -> list[Value]:
        given = (value for name, value in arguments.named.items() if "holders" in self._knowledge.traits(name))
        return [value for value in given if not value.refs or value.may_be(OPAQUE, NAME, INSTANCE)]

    def select_by_id(
        self, row: Stateful | Service, ids: Sequence[Value], store: Ref | None, name: str, site: Site
    ) -> Value:
        """The conversations that an id may select, in one object's memory or, with no `store`, outside the process."""
        key = combine(self._heap, ids, site) if ids else value_of(constant(name, site))
        found = UNKNOWN
        for slot, place in keys_for(key, is_id=True):
            if place is None or (store and not store.shared):
                obj = opaque(site, name, shared=False)
            else:
                # Files that merely spell the same id may well be different apps.
                address = (store.obj.site if store else place.site.source, row.library, slot)
                obj = self._by_id.setdefault(address, opaque(site, name, shared=True))
                self._heap.places.by_id.setdefault(obj, _described(place, row, ids, store, site))
            obj.library = obj.library or (
                row if row.keeps != "histories" else row.model_copy(update={"keeps": "history"})
            )
            found = found.join(value_of(obj))
        return found

    def use(self, stores: Sequence[Ref], call: LibraryCall, taints: Taints) -> Taints:
        """Apply a method to the stores behind an object, and return what it reads from them."""
        traits, site, read = call.traits, call.site, NO_TAINTS
        for store in stores:
            has_many = keeps(store) == "histories"
            for ref in self._select(store, call.arguments, site, writes="writes" in traits) if has_many else [store]:
                row = ref.obj.library
                talks = "talks" in traits or (row is MISSING_HISTORY and not taints.isdisjoint(CONTENT))
                ingests = "ingests" in traits and Data.UPLOAD in taints and keeps(ref) == "documents"
                if "resets" in traits:
                    self._heap.clear(ref)
                elif "writes" in traits or ingests:
                    self._write(ref, taints, site)
                elif talks and keeps(ref) in ("history", None):
                    self._talk(ref, taints, site, replays=isinstance(row, Stateful) and _replaces(row, call))
                elif talks or "reads" in traits or row is MISSING_HISTORY:
                    read |= self._heap.flatten([Value((ref,))])
        return read

    def _select(self, store: Ref, arguments: CallArguments, site: Site, *, writes: bool = False) -> list[Ref]:
        row = store.obj.library
        assert isinstance(row, Stateful)
        ids = self.ids_in(arguments, row.ids)
        factory = store.obj.slots.get(FACTORY, UNKNOWN)
        if factory.may_be(*CALLABLES, CLASS) or any(self._knowledge.stateful(f.name) for f in factory.objects(NAME)):
            histories = self._interpreter.call(factory, CallArguments(ids or [UNKNOWN]), site)
            lists = [self._interpreter.attribute(Value((ref,)), "messages", site) for ref in histories.refs]
            return [*union(lists).only(LIST).refs, *(ref for ref in histories.refs if ref.obj.library)]
        within = None if row.stored == "outside" else store
        keys = [ids, *([one] for one in ids if writes and row.ids_are_filters and len(ids) > 1)] if ids else []
        return [ref for key in keys for ref in self.select_by_id(row, key, within, store.obj.name, site).refs]

    def ids_in(self, arguments: CallArguments, names: Sequence[str | int]) -> list[Value]:
        """The ids that a call names, outright or inside its configuration."""
        found: dict[Hashable, Value] = {}
        level: list[tuple[str | int, Value]] = [*arguments.named.items(), *enumerate(arguments.positional)]
        for _ in range(_MAX_NESTING + 1):
            below: list[tuple[str | int, Value]] = []
            for name, value in level:
                if isinstance(name, str) and name in names and not _is_absent(value):
                    found[name] = found.get(name, UNKNOWN).join(value)
                for ref in value.refs:
                    if ref.obj.kind is DICT:
                        slots = (slot for slot in ref.obj.slots if isinstance(slot, str))
                        below += [(slot, self._heap.load(ref, slot) or UNKNOWN) for slot in slots]
                    elif ref.obj.kind is LIST and name in ("AND", "OR"):
                        below.append((name, self._containers.iterate(Value((ref,)))))
                    elif ref.obj.kind is OPAQUE and "configurations" in self._knowledge.traits(ref.obj.name):
                        below += ref.obj.detail.named.items()
            level = below
        return list(found.values())

    def call_service(self, call: LibraryCall, taints: Taints, *, is_shared: bool = False) -> Taints:
        """If the call is to a service that keeps conversations, make it, and return what it reads."""
        name, site = call.name, call.site
        row = self._knowledge.service(name)
        if row is None and call.origin in ("project", "library") and isinstance(site.node, ir.Call):
            # A client whose construction was not seen is known by the variable that holds it.
            name = f"{UNKNOWN_PACKAGE}.{ir.dotted(site.node)}"
            row = self._knowledge.service(name)
        if row is None or (row.only_with and not _given(call.arguments, row.only_with)):
            return NO_TAINTS
        # A namespace is a tuple of ids.
        ids = [
            part for value in _given(call.arguments, row.ids) for part in self._containers.unpacked(value) or [value]
        ]
        if row.default_id and is_shared and not ids:
            ids = [value_of(constant(row.default_id, site))]
        if row.keeps == "documents":
            ids = [self._files.normalised(path) for path in ids]
        threads = [ref for ref in self.parts_of(ids, 0).refs if keeps(ref) == "history"]
        if ids and not threads:
            threads = list(self.select_by_id(row, ids, None, name, site).refs)
        for ref in threads:
            if ends_with(name, row.talks):
                self._talk(ref, taints, site)
            elif ends_with(name, row.writes):
                self._write(ref, taints, site)
        is_filtered = Data.IDENTITY in self._heap.flatten([call.arguments.named.get("filter", UNKNOWN)])
        return (
            self._heap.flatten([Value(tuple(threads))]) if ends_with(name, row.reads) and not is_filtered else NO_TAINTS
        )

    def talk_to(self, value: Value, site: Site) -> None:
        for ref in self.parts_of([value]).refs:
            if keeps(ref) == "history":
                self._talk(ref, frozenset({Data.TEXT}), site)

    def _write(self, ref: Ref, taints: Taints, site: Site) -> None:
        own = frozenset(taint for taint in taints if taint in CONTENT or taint in (Data.TURN, Data.IDENTITY))
        if not own.isdisjoint(CONTENT):
            self._heap.store(ref, ITEMS, Value((), own), site)

    def _talk(self, ref: Ref, taints: Taints, site: Site, replays: bool = False) -> None:
        audience: Audience = "replay" if replays else "model"
        if not taints.isdisjoint((*CONTENT, Data.FRESH)):
            self._write(ref, frozenset({Data.TEXT, Data.REPLY}), site)
        self._heap.expose(self._heap.flatten([Value((ref,))]), audience, site)

    def replace_contents(self, holder: Ref, name: str, value: Value, site: Site) -> bool:
        """Handles `agent.messages = ...` and `chain.memory = ...`. Says whether the assignment was one of those."""
        parts = self.parts_of([value], 0)
        if self._knowledge.traits(name).isdisjoint(("contents", "holders")):
            # Such as `graph.checkpointer = saver`, after the graph was compiled.
            given = tuple(ref for ref in parts.refs if keeps(ref) == "histories")
            if given and self._knowledge.origin(holder.obj.name) == "model":
                self._heap.store(holder, PARTS, Value(given), site)
            return False
        stores = [ref for ref in self.behind(holder).refs if keeps(ref) == "history"]
        for ref in stores:
            self._heap.clear(ref)
            if not ref.shared:
                self._heap.store(ref, ITEMS, Value((), self._heap.flatten([value])), site)
        if parts.refs and self._knowledge.origin(holder.obj.name) == "model":
            self._heap.store(holder, PARTS, parts, site)
        return bool(stores)


def _is_absent(value: Value) -> bool:
    return bool(value.refs) and not value.taints and all(is_none(obj) or obj.detail is False for obj, _ in value.refs)


def _given(arguments: CallArguments, parameters: Sequence[str | int]) -> list[Value]:
    """The arguments that are given. A position stands in for the first name."""
    named, positional = arguments.named, arguments.positional
    values = [named[name] for name in parameters if isinstance(name, str) and name in named]
    if parameters and parameters[0] not in named:
        values += [positional[at] for at in parameters if isinstance(at, int) and at < len(positional)]
    return [value for value in values if not _is_absent(value)]


def _replaces(row: Stateful, call: LibraryCall) -> bool:
    named = call.arguments.named
    is_declined = any(named[name].literal is False for name in row.replaced_by if name in named)
    return not is_declined and (call.method in row.replaced_by or bool(_given(call.arguments, row.replaced_by)))


def _described(place: Place, row: Stateful | Service, ids: Sequence[Value], store: Ref | None, site: Site) -> Place:
    if row.keeps == "documents":
        return place._replace(site=site, library=row)
    if place.cause is Cause.CONSTANT and len(ids) > 1:
        place = keys_for(ids[-1], is_id=True)[0].place or place
    return place._replace(library=row, related=(("store", store.obj.site),) if store else ())
