"""Evaluate the nodes that only compute a value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.files import Files
from partywall.scan.analysis.imports import DeferredImport, Imports
from partywall.scan.analysis.inference import Inference
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.keys import combine
from partywall.scan.analysis.libraries import Libraries
from partywall.scan.analysis.values import (
    CLASS,
    CONTAINERS,
    CONTENT,
    DICT,
    EXTERNAL,
    FUNCTION,
    IDS,
    INSTANCE,
    ITEMS,
    LIST,
    MODULE,
    NAME,
    SCOPE,
    TUPLE,
    UNKNOWN,
    Data,
    StoredData,
    Value,
    constant,
    is_record,
    tainted,
    union,
    value_of,
)
from partywall.scan.knowledge.words import role_of
from partywall.scan.sources import Site

_ADDING = ("append", "extend", "insert", "update")


@dataclass
class Expressions(AnalysisPart):
    _classes: Classes
    _containers: Containers
    _files: Files
    _imports: Imports
    _inference: Inference
    _libraries: Libraries

    def __post_init__(self) -> None:
        super().__post_init__()
        self._constants: dict[ir.Node, Value] = {}
        self.handlers: dict[type, Callable[[Any, Frame], Value]] = {
            ir.Attribute: self._attribute,
            ir.Call: self._call,
            ir.Comprehension: self._comprehension,
            ir.Constant: self._constant,
            ir.Each: self._each,
            ir.Import: lambda node, frame: self._imports.resolve(Site(frame.source, node)),
            ir.Index: self._index,
            ir.Items: self._items,
            ir.Name: self._name,
            ir.Operation: self._operation,
            ir.Record: self._record,
            ir.Slice: self._slice,
            ir.Spread: self._each,
            ir.Super: lambda node, frame: UNKNOWN,
        }

    def evaluate(self, node: ir.Node, frame: Frame) -> Value:
        return self.handlers[type(node)](node, frame)

    def _constant(self, node: ir.Constant, frame: Frame) -> Value:
        known = self._constants.get(node)
        if known is None:
            known = self._constants[node] = value_of(constant(node.value, Site(frame.source, node)))
        return known

    def _name(self, node: ir.Name, frame: Frame) -> Value:
        name, scope = node.name, frame.scope
        value = scope.slots.get(name)
        if value is not None and type(value) is not DeferredImport:
            return value
        while value is None:
            scope = scope.detail
            if scope is None:
                return self._imports.undefined(name, Site(frame.source, node))
            value = scope.slots.get(name)
        # Functions, classes and libraries are not assigned anew, so no walk depends on them.
        if len(value.refs) == 1 and value.refs[0].obj.kind in (FUNCTION, CLASS, NAME, MODULE):
            return value
        return self._imports.variable(scope, name) or UNKNOWN

    def _attribute(self, node: ir.Attribute, frame: Frame) -> Value:
        return self._interpreter.attribute(self.evaluate(node.holder, frame), node.name, Site(frame.source, node))

    def _each(self, node: ir.Each | ir.Spread, frame: Frame) -> Value:
        return self._containers.iterate(self.evaluate(node.value, frame))

    def _index(self, node: ir.Index, frame: Frame) -> Value:
        holder, key = self.evaluate(node.holder, frame), self.evaluate(node.key, frame)
        return self._containers.item(holder, key, node.key, Site(frame.source, node))

    def _slice(self, node: ir.Slice, frame: Frame) -> Value:
        holder, site = self.evaluate(node.holder, frame), Site(frame.source, node)
        if holder.may_be(LIST, TUPLE):
            return self._heap.new_list(site, self._containers.iterate(holder))
        return combine(self._heap, [holder], site)

    def _call(self, node: ir.Call, frame: Frame) -> Value:
        site, callee = Site(frame.source, node), node.callee
        if type(callee) is not ir.Attribute:
            return self._interpreter.call(self.evaluate(callee, frame), self.arguments(node, frame), site)
        if type(callee.holder) is ir.Super:
            return self._classes.call_super(callee.name, self.arguments(node, frame), frame, site)
        receiver = self.evaluate(callee.holder, frame)
        arguments = self.arguments(node, frame)
        if self._knowledge.methods.get(callee.name) in _ADDING:
            self.add_to_plain_data(callee.holder, receiver, arguments.given(), frame)
            if not any(ref.shared for ref in receiver.refs):
                added = union(arguments.all())
                items = self._containers.iterate(added) if added.may_be(LIST) else added
                self._inference.note_prompt(_last_word(callee.holder), items, site)
        return self._interpreter.call_method(receiver, callee.name, arguments, site)

    def add_to_plain_data(self, node: ir.Node, holder: Value, added: list[Value], frame: Frame) -> None:
        """What is known only by its taints has no object to change, so its variable takes what others left."""
        if holder.may_be(*CONTAINERS, INSTANCE) or not self._heap.is_per_caller:
            return
        field = None
        while isinstance(node, ir.Attribute | ir.Index):
            field, node = node.name if isinstance(node, ir.Attribute) else None, node.holder
        old = frame.scope.slots.get(node.name) if isinstance(node, ir.Name) else None
        if not isinstance(node, ir.Name) or old is None or type(old) is DeferredImport or old.may_be(CLASS):
            return
        stored = Value((), frozenset(taint for taint in self._heap.flatten(added) if type(taint) is StoredData))
        if stored.taints and not old.may_be(INSTANCE):
            frame.bind(node.name, old.join(stored))
        for ref in old.refs if stored.taints and field else ():
            if is_record(ref.obj) and not ref.shared:
                self._heap.store(ref, field, stored, Site(frame.source, node))

    def arguments(self, node: ir.Call, frame: Frame) -> CallArguments:
        result, handlers = CallArguments([], {}), self.handlers
        for argument in node.arguments:
            value = handlers[type(argument)](argument, frame)
            if type(argument) is ir.Spread:
                result.spread = result.spread.join(value)
            else:
                result.positional.append(value)
        for keyword, argument in node.keywords:
            value = handlers[type(argument)](argument, frame)
            if keyword:
                result.named[keyword] = value
                continue
            unpacked = self._heap.new(DICT, Site(frame.source, node))
            self._containers.copy_into(unpacked, value)
            result.named.update((name, item) for name, item in unpacked.slots.items() if isinstance(name, str))
            result.spread = result.spread.join(unpacked.slots.get(ITEMS, UNKNOWN))
        return result

    def _operation(self, node: ir.Operation, frame: Frame) -> Value:
        handlers, operator = self.handlers, node.operator
        values = [handlers[type(operand)](operand, frame) for operand in node.operands]
        if operator == "either":
            return union(values)
        if operator == "equal":
            self._compare(values[0], values[1], node)
        if operator in ("test", "equal"):
            return UNKNOWN
        site = Site(frame.source, node)
        self._files.note_path(values, site)
        if operator == "format":
            return combine(self._heap, values, site)
        whole = union(values)
        if operator == "pipe" and whole.may_be(*EXTERNAL):
            return self._libraries.pipe(values, site)
        if operator == "pipe" and whole.may_be(DICT):
            return self._containers.copy(whole, site)
        if whole.may_be(LIST):
            return self._heap.new_list(site, union(map(self._containers.iterate, values)))
        # Arithmetic on a counter gives another number each time.
        if whole.refs and isinstance(whole.refs[0].obj.detail, int) and not whole.taints:
            return UNKNOWN
        return combine(self._heap, values, site)

    def _compare(self, left: Value, right: Value, node: ir.Operation) -> None:
        """`record["user"] == user` picks the caller's own records out of a shared list."""
        for kept, asked in ((left, right), (right, left)):
            ids = [
                taint
                for taint in kept.taints
                if type(taint) is StoredData and taint.data in IDS and taint.write.may_name_owner
            ]
            if ids and not asked.taints.isdisjoint(IDS):
                is_plain_id = Data.IDENTITY in asked.taints and asked.taints.issubset(IDS | {Data.SETTING})
                if is_plain_id or any(role_of(_last_word(side)) == "identity" for side in node.operands):
                    self._heap.note_filter(ids)

    def _items(self, node: ir.Items, frame: Frame) -> Value:
        items, site = [self.evaluate(item, frame) for item in node.items], Site(frame.source, node)
        return self._containers.new_tuple(items, site) if node.fixed else self._heap.new_list(site, union(items))

    def _record(self, node: ir.Record, frame: Frame) -> Value:
        result = self._heap.new(DICT, Site(frame.source, node))
        for key_node, value_node in node.entries:
            value = self.evaluate(value_node, frame)
            if key_node is None:
                self._containers.copy_into(result, value)
            elif type(key_node) is ir.Constant:
                result.slots[key_node.value] = value
                for obj, _ in value.refs:
                    obj.label = obj.label or str(key_node.value)
            else:
                key = self.evaluate(key_node, frame).literal
                slot = ITEMS if key is None else key
                result.slots[slot] = result.slots.get(slot, UNKNOWN).join(value)
        said = result.slots.get("content")
        # Whatever a request stores as the user's turn is their text, even if its taints were lost on the way.
        is_users = said and self._heap.is_per_caller and result.slots.get("role", UNKNOWN).literal == "user"
        if said and is_users and not said.refs and said.taints.isdisjoint(CONTENT):
            result.slots["content"] = said.join(tainted(Data.TEXT))
        return value_of(result)

    def _comprehension(self, node: ir.Comprehension, frame: Frame) -> Value:
        site = Site(frame.source, node)
        scope = self._heap.new(SCOPE, site, detail=frame.scope)
        inner = Frame(frame.source, scope, scope)
        self._interpreter.run(node.steps, inner)
        item = self.evaluate(node.item, inner)
        if not node.keyed:
            return self._heap.new_list(site, item)
        result = self._heap.new(DICT, site)
        result.slots[ITEMS] = item
        return value_of(result)


def _last_word(node: ir.Node) -> str:
    """The name of the field or variable that an expression reads: `user` in `str(row.get("user"))`."""
    while isinstance(node, ir.Call | ir.Index):
        node = node.key if isinstance(node, ir.Index) else node.arguments[0] if node.arguments else node.callee
    return str(node.value) if isinstance(node, ir.Constant) else ir.dotted(node).rpartition(".")[2]
