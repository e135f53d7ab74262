"""Lists, tuples, dicts and sessions: their items, and the functions and methods that work on them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import SlotKey, combine, common_id, fallback_to, field_of, input_named, keys_for
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.values import (
    ANY_KEY,
    BY_TEXT,
    CHOICE,
    CLASS,
    DICT,
    EXTERNAL,
    FUNCTION,
    INSTANCE,
    ITEMS,
    LIST,
    NAME,
    OPAQUE,
    OWN,
    PARTS,
    SESSION,
    TUPLE,
    UNKNOWN,
    Data,
    Obj,
    Ref,
    Slot,
    StoredData,
    Value,
    constant,
    has_turns,
    tainted,
    union,
    value_of,
)
from partywall.scan.knowledge.words import is_conversational, names_a_caller, names_a_model, names_an_id, role_of
from partywall.scan.sources import Site

MAPPINGS = (DICT, SESSION, OPAQUE, NAME, INSTANCE)
_MAX_COPY_DEPTH = 5


@dataclass
class Containers(AnalysisPart):
    _stack: CallStack

    def new_tuple(self, items: Sequence[Value], site: Site) -> Value:
        result = self._heap.new(TUPLE, site)
        result.slots.update(enumerate(items))
        return value_of(result)

    def copy(self, value: Value, site: Site, *, deep: bool = False) -> Value:
        return self._copy(value, site, _MAX_COPY_DEPTH if deep else 1, {})

    def _copy(self, value: Value, site: Site, depth: int, clones: dict[Ref, Ref]) -> Value:
        for ref in value.refs:
            obj = ref.obj
            if depth == 0 or obj.kind not in (LIST, DICT, INSTANCE, OPAQUE):
                if obj.shared and obj.kind in (LIST, DICT):
                    self._heap.places.templates.setdefault(obj, site)
            elif ref not in clones:
                clone = self._heap.new(obj.kind, site, obj.name, obj.detail)
                clone.library, clones[ref] = obj.library, Ref(clone)
                # An opaque object's attributes are names that lead back to it, so the clone makes its own.
                for slot in (slot for slot in obj.slots if obj.kind is not OPAQUE or isinstance(slot, Slot)):
                    clone.slots[slot] = self._copy(self._heap.load(ref, slot) or UNKNOWN, site, depth - 1, clones)
        return Value(tuple(clones.get(ref, ref) for ref in value.refs), value.taints)

    def copy_into(self, target: Obj, source: Value) -> None:
        if source.taints:
            target.slots[ITEMS] = Value((), source.taints)
        for ref in source.refs:
            if ref.obj.kind is DICT:
                if ref.shared:
                    self._heap.depend_on(ref.obj)
                target.slots.update({slot: self._heap.load(ref, slot) or UNKNOWN for slot in ref.obj.slots})

    def keys_of(self, mapping: Ref) -> Value:
        own = self._heap.load(mapping, OWN) if mapping.shared else None
        if own and mapping.obj in self._heap.keyed and self._are_conversations(own):
            return Value((Ref(Obj(ANY_KEY, mapping.obj.site, False)),), frozenset({Data.FRESH}))
        return UNKNOWN

    def _are_conversations(self, entries: Value) -> bool:
        """A table of models or tools may be filled by the first request too."""
        if entries.may_be(LIST) or any(obj.library or PARTS in obj.slots for obj, _ in entries.refs):
            return True
        inner = (
            value
            for obj in entries.objects(DICT, INSTANCE)
            for key, value in obj.slots.items()
            if is_conversational(str(key))
        )
        return any(value.may_be(LIST, OPAQUE) for value in inner) or has_turns(self._heap.flatten([entries]))

    def pick_one(self, items: Value, site: Site) -> Value:
        """Taking the first, last or largest of all callers' keys gives an id that anyone can fall back to."""
        if items.may_be(ANY_KEY):
            return tainted(Data.IDENTITY, fallback_to(common_id("the most recent id", site)))
        return items

    def add(self, holder: Value, items: Value, site: Site) -> None:
        for ref in holder.refs:
            if ref.obj.kind is LIST:
                self._heap.store(ref, ITEMS, items, site)

    def iterate(self, value: Value) -> Value:
        result = Value((), value.taints) if value.taints else UNKNOWN
        for ref in value.refs:
            kind = ref.obj.kind
            if kind is LIST:
                result = result.join(self._heap.load(ref, ITEMS) or UNKNOWN)
            elif kind is TUPLE:
                result = result.join(self._values(ref))
            elif kind is DICT:
                result = result.join(self.keys_of(ref))
            elif kind is OPAQUE or kind is NAME:
                result = result.join(Value((), self._heap.flatten([Value((ref,))])))
            elif kind is INSTANCE:
                result = result.join(Value((ref,)))
        return result

    def values(self, mapping: Value) -> Value:
        return union(self._values(ref) for ref in mapping.refs)

    def _values(self, ref: Ref, own: bool = True) -> Value:
        if ref.shared:
            self._heap.depend_on(ref.obj)
        slots = [slot for slot in ref.obj.slots if own or slot not in (OWN, BY_TEXT)]
        return union([self._heap.load(ref, slot) or UNKNOWN for slot in slots])

    def unpacked(self, value: Value) -> list[Value]:
        size = max((len(obj.slots) for obj in value.objects(TUPLE)), default=0)
        return [self.element(value, index) for index in range(size)]

    def element(self, value: Value, index: int) -> Value:
        """One of the values that are unpacked from a sequence."""
        tuples = [ref for ref in value.refs if ref.obj.kind is TUPLE and index in ref.obj.slots]
        others = Value(tuple(ref for ref in value.refs if ref not in tuples), value.taints)
        return union(self._heap.load(ref, index) or UNKNOWN for ref in tuples).join(self.iterate(others))

    def in_session(self, ref: Ref, key: Hashable) -> Value:
        if key == "session_key":
            # Django's is None until the session is first saved.
            return tainted(Data.IDENTITY)
        # What the code never stored there was put there by the framework, for this caller.
        return self._heap.load(ref, key) or tainted(input_named(key if isinstance(key, str) else ""), Data.FRESH)

    def item(self, holder: Value, key: Value, key_node: ir.Node | None, site: Site) -> Value:
        literal, result = key.literal, UNKNOWN
        if holder.taints:
            self.note_selection(holder, key)
            result = Value((), field_of(holder.taints, literal, site) if isinstance(literal, str) else holder.taints)
        for ref in holder.refs:
            obj = ref.obj
            if obj.kind is LIST or obj.kind is TUPLE:
                whole = Value((ref,))
                found = self.element(whole, literal) if isinstance(literal, int) else self.iterate(whole)
                found = self.pick_one(found, site)
            elif obj.kind is NAME and obj.name.startswith("typing"):
                found = self.iterate(key) if obj.name.endswith("Annotated") else key
            elif obj.kind is NAME and "environments" in self._knowledge.traits(obj.name):
                found = setting(key.literal, site)
            elif _defines(obj, "__getitem__"):
                found = self._interpreter.call_method(Value((ref,)), "__getitem__", CallArguments([key]), site)
            elif obj.kind in MAPPINGS:
                found = union([self._entry(ref, slot, key, site) for slot in self._keys(key, key_node, site)])
            else:
                found = Value((ref,)) if obj.kind is CLASS else UNKNOWN
            result = result.join(found)
        return result

    def note_selection(self, holder: Value, key: Value) -> None:
        """What was loaded from a file has lost its shape. If a caller's key selects from it, it is keyed."""
        if holder.taints and key.taints and [found.slot for found in keys_for(key, is_id=True)] == [OWN]:
            rows = ((taint, taint.write.place.library) for taint in holder.taints if isinstance(taint, StoredData))
            self._heap.note_filter(taint for taint, row in rows if row and row.keeps == "anything")

    def _keys(self, key: Value, node: ir.Node | None, site: Site) -> list[SlotKey]:
        if tuples := key.objects(TUPLE):
            key = combine(self._heap, list(tuples[0].slots.values()), site)
        name = node.name if isinstance(node, ir.Name | ir.Attribute) else ""
        # However it was worked out, many callers have the same model.
        if names_a_model(name) and (key.taints or not key.literal) and self._heap.request:
            return [SlotKey(CHOICE)]
        return keys_for(key, is_id=names_an_id(name))

    def _entry(self, ref: Ref, key: SlotKey, key_value: Value, site: Site) -> Value:
        obj = ref.obj
        if obj.kind is SESSION:
            return self.in_session(ref, key.slot)
        found = self._heap.load(ref, key.slot)
        if found is None and obj.kind is DICT and obj.detail:
            made = self._interpreter.call(obj.detail, CallArguments(), site)
            for new, _ in made.refs:
                new.label = new.label or obj.label
            self._heap.store(ref, key.slot, made, site, place=key.place)
            found = self._heap.load(ref, key.slot)
        if found is None and obj.kind in EXTERNAL and isinstance(key.slot, str) and key.place is None:
            return self._interpreter.attribute(Value((ref,)), key.slot, site)
        found = found or UNKNOWN
        if obj.kind is not DICT:
            return found
        if key.slot in (OWN, CHOICE) and Data.IDENTITY not in key_value.taints:
            # A registry: the caller picks one of the objects that were put there for everyone.
            return found.join(self._values(ref, own=False))
        if key_value.literal is None:
            # So is a table of code, though the key seems to be an id, or only some of its values are known.
            code = (each for value in obj.slots.values() for each in value.refs if each.obj.kind in (FUNCTION, CLASS))
            found = found.join(Value(tuple(each for each in code if each.obj.shared)))
        return found.join(self._heap.load(ref, ITEMS) or UNKNOWN) if key.slot is not OWN else found

    def set_item(
        self, holder: Value, key: Value, key_node: ir.Node | None, value: Value, site: Site, *, replaces: bool = False
    ) -> None:
        for ref in holder.refs:
            obj = ref.obj
            if obj.kind is LIST and Data.IDENTITY not in key.taints:
                self._heap.store(ref, ITEMS, value, site)
            elif _defines(obj, "__setitem__"):
                self._interpreter.call_method(Value((ref,)), "__setitem__", CallArguments([key, value]), site)
            elif obj.kind in MAPPINGS:
                keys = self._keys(key, key_node, site)
                if self._heap.request is None and keys == [SlotKey(OWN)] and self._is_for_one_id(key_node, value):
                    continue
                for new, _ in value.refs:
                    new.label = new.label or (key.literal if isinstance(key.literal, str) else obj.label)
                for slot, place in keys:
                    only = replaces and len(keys) == len(holder.refs) == 1 and slot is not OWN
                    self._heap.store(ref, slot, value, site, replaces=only, place=place)
                is_file_name = Data.UPLOAD in key.taints and Data.IDENTITY not in key.taints
                if obj.kind is DICT and (is_file_name or (key.taints == {Data.TEXT} and _names_a_text(key_node))):
                    self._heap.store(ref, BY_TEXT, Value((), self._heap.flatten([key, value])), site)

    def _is_for_one_id(self, key: ir.Node | None, value: Value) -> bool:
        """Start-up makes nothing that users share when it restores each saved id, or runs a job for one of them."""
        if not value.refs or not isinstance(key, ir.Name | ir.Attribute):
            return False
        if all(obj.kind in (LIST, DICT) and not obj.label for obj, _ in value.refs):
            return names_an_id(key.name)
        function = self._stack.functions[-1] if self._stack.functions else None
        if function is None or not names_a_caller(key.name) or all(p.name != key.name for p in function.parameters):
            return False
        made_here = {node for statement in function.body for node in ir.walk(statement)}
        return all(obj.site.node in made_here for obj, _ in value.refs)


def setting(name: object, site: Site) -> Value:
    """An environment variable or a secret."""
    return value_of(constant((name,), site, str(name))) if name else UNKNOWN


def _defines(obj: Obj, method: str) -> bool:
    return obj.kind is INSTANCE and any(method in cls.slots for cls in obj.detail.detail.hierarchy)


def _names_a_text(node: ir.Node | None) -> bool:
    return isinstance(node, ir.Name | ir.Attribute) and role_of(node.name) == "text"
