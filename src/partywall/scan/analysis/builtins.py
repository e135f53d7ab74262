"""A language's own functions and methods. Its calls.toml says which operation each of them is."""

from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.inputs import Inputs
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import combine
from partywall.scan.analysis.values import (
    CALLABLES,
    DICT,
    INSTANCE,
    LIST,
    SESSION,
    UNKNOWN,
    Data,
    Ref,
    StoredData,
    Value,
    tainted,
    union,
    value_of,
)
from partywall.scan.sources import Site

_WITH_A_CALLBACK = ("map", "filter", "find", "test", "reduce")


@dataclass
class Builtins(AnalysisPart):
    _containers: Containers
    _inputs: Inputs

    def function(self, operation: str, arguments: CallArguments, site: Site) -> Value | None:
        """The result of one of the operations under [functions], or None if nothing special is known of this call."""
        first, containers = arguments.get(0), self._containers
        if operation == "measure":
            return UNKNOWN
        if operation == "text":
            return combine(self._heap, [first], site)
        if operation in ("dict", "defaultdict", "cache"):
            return self._mapping(operation, arguments, site)
        if operation in ("copy", "deepcopy"):
            return containers.copy(first, site, deep=operation == "deepcopy")
        if operation == "pick":
            return containers.pick_one(containers.iterate(first), site)
        if operation in ("type", "getattr", "setattr", "cast"):
            return self._reflection(operation, arguments, site)
        return self._heap.new_list(site, self._items(operation, arguments, site))

    def _items(self, operation: str, arguments: CallArguments, site: Site) -> Value:
        first, iterate = arguments.get(0), self._containers.iterate
        if operation in ("enumerate", "zip"):
            columns = [UNKNOWN, first] if operation == "enumerate" else arguments.positional
            return self._containers.new_tuple([iterate(column) for column in columns], site)
        if operation in ("filter", "map"):
            items = iterate(arguments.get(1))
            mapped = self._interpreter.call(first, CallArguments([items]), site)
            return mapped if operation == "map" else items
        return union(map(iterate, arguments.positional)) if operation == "chain" else iterate(first)

    def _reflection(self, operation: str, arguments: CallArguments, site: Site) -> Value | None:
        first, name = arguments.get(0), arguments.get(1).literal
        if operation == "type":
            return union(value_of(instance.detail) for instance in first.objects(INSTANCE))
        if operation == "cast":
            return arguments.get(1)
        if not isinstance(name, str):
            return Value((), first.taints)
        if operation == "getattr":
            return self._interpreter.attribute(first, name, site).join(arguments.get(2))
        self._interpreter.set_attribute(first, name, arguments.get(2), site)
        return UNKNOWN

    def _mapping(self, operation: str, arguments: CallArguments, site: Site) -> Value:
        result = self._heap.new(DICT, site, detail=arguments.get(0) if operation == "defaultdict" else None)
        if operation != "cache":
            self._containers.copy_into(result, arguments.get(0).join(arguments.spread))
            result.slots.update(arguments.named.items())
        return value_of(result)

    def method(self, ref: Ref, operation: str, arguments: CallArguments, site: Site) -> Value:
        """The result of one of the operations under [methods]."""
        holder, containers = Value((ref,)), self._containers
        if operation in _WITH_A_CALLBACK:
            return self._with_callback(ref, operation, arguments, site)
        if operation == "concat":
            return self._heap.new_list(site, self._concatenated([holder, *arguments.all()]))
        if operation == "clear":
            self._heap.clear(ref)
        elif operation == "copy":
            return containers.copy(holder, site)
        elif ref.obj.kind in (DICT, SESSION):
            return self.mapping_method(ref, operation, arguments, site)
        elif operation in ("append", "insert"):
            containers.add(holder, arguments.get(1) if operation == "insert" else union(arguments.all()), site)
        elif operation in ("extend", "update"):
            containers.add(holder, containers.iterate(arguments.get(0)), site)
        elif operation == "dequeue" and ref.shared:
            return self._next_job(containers.iterate(holder))
        elif operation in ("pop", "dequeue"):
            return containers.iterate(holder)
        return UNKNOWN

    def _next_job(self, jobs: Value) -> Value:
        """Whoever takes a job off a queue works for the caller who left it there."""
        own = frozenset(taint.data if type(taint) is StoredData else taint for taint in self._heap.flatten([jobs]))
        return Value(jobs.only(*CALLABLES).refs, own)

    def _with_callback(self, ref: Ref, operation: str, arguments: CallArguments, site: Site) -> Value:
        holder, containers = Value((ref,)), self._containers
        items = containers.values(holder) if ref.obj.kind is DICT else containers.iterate(holder)
        given = [arguments.get(1), items] if operation == "reduce" else [items]
        with self._heap.conditionally():
            result = self._interpreter.call(arguments.get(0), CallArguments(given), site)
        if operation in ("map", "filter"):
            return self._heap.new_list(site, result if operation == "map" else items)
        return {"find": items, "reduce": result}.get(operation, UNKNOWN)

    def _concatenated(self, values: list[Value]) -> Value:
        return union(self._containers.iterate(value) if value.may_be(LIST) else value for value in values)

    def mapping_method(self, ref: Ref, operation: str, arguments: CallArguments, site: Site) -> Value:
        holder, containers = Value((ref,)), self._containers
        key, given = arguments.get(0, "key"), arguments.get(1, "default", "value")
        key_node = site.node.arguments[0] if isinstance(site.node, ir.Call) and site.node.arguments else None
        if operation == "set" and len(arguments.positional) == 1 and not arguments.named:
            key, given = UNKNOWN, key
        if operation in ("set", "setdefault"):
            with self._heap.conditionally():
                containers.set_item(holder, key, key_node, given, site)
            return containers.item(holder, key, key_node, site)
        if operation == "get" and ref.obj.kind is SESSION and self._inputs.may_be_unset(ref.obj, key.literal, site):
            return tainted(Data.IDENTITY).join(given)
        if operation in ("get", "pop"):
            return containers.item(holder, key, key_node, site).join(given)
        if operation == "update":
            for slot, value in self._mapping("dict", arguments, site).refs[0].obj.slots.items():
                self._heap.store(ref, slot, value, site)
        elif operation == "keys":
            return self._heap.new_list(site, containers.keys_of(ref))
        elif operation in ("values", "items"):
            values = containers.values(holder).join(Value((), self._heap.listed(ref)))
            items = values if operation == "values" else containers.new_tuple([containers.keys_of(ref), values], site)
            return self._heap.new_list(site, items)
        return UNKNOWN
