"""Names and calls that lead outside the scanned files, and the objects that those calls return."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments, LibraryCall
from partywall.scan.analysis.builtins import Builtins
from partywall.scan.analysis.containers import Containers, setting
from partywall.scan.analysis.effects import Effects
from partywall.scan.analysis.entries import Entries
from partywall.scan.analysis.files import Files
from partywall.scan.analysis.inference import Inference
from partywall.scan.analysis.inputs import Inputs
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import combine, common_id
from partywall.scan.analysis.missing_code.functions import MissingFunctions
from partywall.scan.analysis.missing_code.objects import MissingObjects
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.tables import Tables
from partywall.scan.analysis.values import (
    CALLABLES,
    CLASS,
    CONSTANT,
    DICT,
    FUNCTION,
    ITEMS,
    NAME,
    NO_TAINTS,
    OPAQUE,
    OWN,
    PARTS,
    UNKNOWN,
    Data,
    Obj,
    Ref,
    Taints,
    Value,
    keeps,
    root_of,
    value_of,
)
from partywall.scan.knowledge import UNKNOWN_PACKAGE
from partywall.scan.knowledge.words import gives_an_answer
from partywall.scan.sources import Site

_MAX_NAME_PARTS = 8
_ADDS = re.compile(r"add[_A-Z]")


@dataclass
class Libraries(AnalysisPart):
    _builtins: Builtins
    _containers: Containers
    _effects: Effects
    _entries: Entries
    _files: Files
    _inference: Inference
    _inputs: Inputs
    _missing_functions: MissingFunctions
    _missing_objects: MissingObjects
    _stores: LibraryStores
    _tables: Tables

    def attribute(self, ref: Ref, name: str, site: Site) -> Value:
        obj, in_request = ref.obj, self._heap.request is not None
        if obj.kind is NAME and "application_names" in self._knowledge.traits(obj.name):
            return self._interpreter.attribute(self._inputs.application(site), name, site)
        if in_request and "all_connections" in self._knowledge.traits(f"{obj.name}.{name}"):
            return self._effects.connections_of(root_of(ref).obj)
        if name not in obj.slots:
            full = _extended(obj.name, name)
            if special := self._inputs.named(full, site):
                return special
            child = Obj(NAME, site, obj.shared, full)
            child.owner, child.label = obj, name
            obj.slots[name] = value_of(child)
            self._missing_objects.note_attribute(ref, name)
        value = self._heap.load(ref, name) or UNKNOWN
        if in_request and "contents" in self._knowledge.traits(name):
            histories = (part for part in self._stores.behind(ref).refs if keeps(part) == "history")
            return Value(value.refs, value.taints | self._heap.flatten([Value(tuple(histories))]))
        return value

    def pipe(self, values: Sequence[Value], site: Site) -> Value:
        """`prompt | model`: one object that stands for them all."""
        names = [obj.name for value in values for obj in value.objects(OPAQUE, NAME)]
        name = next((name for name in names if self._knowledge.origin(name) == "model"), names[0])
        call = self._describe(name, CallArguments(list(values)), site)
        return self._result(call, self._stores.parts_of(values), self._heap.flatten(values))

    def _describe(self, name: str, arguments: CallArguments, site: Site) -> LibraryCall:
        knowledge = self._knowledge
        if self._program.language.options_are_keywords:
            arguments = replace(arguments, named=self._options_in(arguments) | arguments.named)
        return LibraryCall(
            name, name.rpartition(".")[2], knowledge.traits(name), knowledge.origin(name), arguments, site
        )

    def _options_in(self, arguments: CallArguments) -> dict[str, Value]:
        records = (ref for value in arguments.positional for ref in value.refs if ref.obj.kind is DICT)
        fields = ((ref, key) for ref in records for key in ref.obj.slots if isinstance(key, str))
        return {key: self._heap.load(ref, key) or UNKNOWN for ref, key in fields}

    def call_unknown(self, receiver: Taints, arguments: CallArguments, site: Site) -> Value:
        """A method of a value that we know only by its taints, such as the request."""
        spelt = ir.dotted(site.node) if isinstance(site.node, ir.Call) else ""
        call = self._describe(f"{UNKNOWN_PACKAGE}.{spelt}", arguments, site)
        known = self._framework_call(call) or self._tables.call(call, None, receiver)
        if "callback_methods" in call.traits:
            call = call._replace(arguments=CallArguments([*arguments.positional, Value((), receiver)]))
        return known or Value((), self._effects.of_unknown_method(call, receiver) | self._run_given(call))

    def call(self, ref: Ref, receiver_taints: Taints, arguments: CallArguments, site: Site) -> Value:
        obj, stores, missing = ref.obj, self._stores, self._missing_objects
        call = self._describe(_extended(obj.name, "__call__") if obj.kind is OPAQUE else obj.name, arguments, site)
        if known := self._plain_call(ref, call) or self._framework_call(call):
            return known
        if rows := self._tables.call(call, obj.owner, receiver_taints):
            return rows
        missing.note_arguments(call)
        given = call.arguments.all()
        taints = self._heap.flatten(given) | receiver_taints
        receiver, behind = root_of(ref), stores.behind(ref).join(missing.collection_named_by(call))
        parts = behind if call.origin in ("framework", "standard") else behind.join(stores.parts_of(given))
        if made := stores.make(call, receiver, parts):
            return Value(made.refs, taints | self._effects.saved_upload(call, taints))
        if self._adds_a_component(call, receiver):
            added = Value(tuple(part for part in parts.refs if part.obj is not receiver.obj))
            self._heap.store(receiver, PARTS, added, site, replaces=True)
        if self._heap.request is None:
            return self._result(call, parts, NO_TAINTS)
        call = self._with_implied_details(call, receiver.obj, behind, taints)
        if call.origin == "project":
            call = missing.interpret_call(call, parts.refs[len(behind.refs) :], taints)
            taints |= missing.stored_beside(ref, call)
        used = self._stores_used(call, parts, behind)
        if call.origin == "project":
            used = used.join(missing.store_behind(ref, call))
        if "http_calls" in call.traits and Data.TEXT in taints:
            missing.talk_over_http(call)
        taints = self._effects.of_call(call, used, taints | self._run_given(call))
        if call.origin == "project":
            taints |= self._missing_functions.use_database(call)
        return self._result(call, parts if call.traits.isdisjoint(("talks", "reads")) else UNKNOWN, taints)

    def _with_implied_details(self, call: LibraryCall, receiver: Obj, behind: Value, taints: Taints) -> LibraryCall:
        if receiver.kind is OPAQUE and receiver.name.endswith(".with_config"):
            bound: CallArguments = receiver.detail
            named = {**bound.named, "bound": bound.get(0)} | call.arguments.named
            call = call._replace(arguments=replace(call.arguments, named=named))
        # A library has more ways to ask than any list holds.
        is_asked = call.origin == "model" and Data.TEXT in taints and "history" in map(keeps, behind.refs)
        return call._replace(traits=call.traits | {"talks"}) if is_asked and gives_an_answer(call.method) else call

    def _stores_used(self, call: LibraryCall, parts: Value, behind: Value) -> Value:
        if call.method == "dump":
            return self._stores.parts_of([call.arguments.get(1, "fp", "file")])
        # `Runner.run(agent, session=...)` acts on its arguments.
        return parts if "talks" in call.traits and call.origin in ("model", "project") else behind

    def _run_given(self, call: LibraryCall) -> Taints:
        """A function that a request hands to some other code is most likely run by it, with the arguments after it."""
        if call.origin in ("model", "framework") or not self._heap.is_per_caller:
            return NO_TAINTS
        arguments = call.arguments
        for position, value in enumerate(arguments.positional):
            if value.may_be(*CALLABLES):
                rest = CallArguments(arguments.positional[position + 1 :], arguments.named, arguments.spread)
                with self._heap.conditionally():
                    return self._heap.flatten([self._interpreter.call(value.only(*CALLABLES), rest, call.site)])
        return NO_TAINTS

    def _adds_a_component(self, call: LibraryCall, receiver: Ref) -> bool:
        """Whether it is a call such as `graph.add_node(...)`, on an object that is still being built."""
        adds_a_part = call.origin == "model" and bool(_ADDS.match(call.method)) and "writes" not in call.traits
        return adds_a_part and receiver.obj.kind is OPAQUE and not (self._heap.request and receiver.shared)

    def _plain_call(self, ref: Ref, call: LibraryCall) -> Value | None:
        arguments, site, method = call.arguments, call.site, call.method
        if operation := "dict" if "mappings" in call.traits else self._knowledge.operation(call.name):
            return self._builtins.function(operation, arguments, site)
        if "moves" in call.traits and arguments.get(1).may_be(CONSTANT):
            return self._files.move(arguments.get(0), arguments.get(1), site)
        if "constants" in call.traits:
            return setting(arguments.get(0).literal, site)
        if "caches" in call.traits and (functions := arguments.get(0).objects(FUNCTION)):
            plain = functions[0]
            return value_of(self._heap.new(FUNCTION, plain.site, plain.name, replace(plain.detail, cache=site)))
        if "process_constants" in call.traits:
            return value_of(common_id(f"{method}()", site))
        if "views" in call.traits:
            return arguments.get(0)
        if "joiners" in call.traits:
            return combine(self._heap, arguments.given(), site)
        if call.name == "shelve.open":
            return self._files.shelf(arguments.get(0, "filename"), site)
        if "wrappers" in call.traits:
            return self._heap.new_partial(
                arguments.get(0), CallArguments(arguments.positional[1:], arguments.named), site
            )
        return self._as_container(ref, call) if ref.obj.kind is NAME and ref.obj.owner else None

    def _as_container(self, ref: Ref, call: LibraryCall) -> Value | None:
        """Whatever is used as a dict or a list is one, such as the result of json.load."""
        assert ref.obj.owner
        arguments, site, owner = call.arguments, call.site, Ref(ref.obj.owner, ref.via)
        method = self._knowledge.methods.get(call.method) if call.method not in ("add", "getlist") else None
        has_key = method == "get" and (OWN in owner.obj.slots or arguments.get(0).literal in owner.obj.slots)
        if has_key or method == "setdefault":
            return self._builtins.mapping_method(owner, method or "get", arguments, site)
        if method in ("append", "extend") and len(arguments.positional) == 1 and not self._stores.behind(ref).refs:
            added = arguments.get(0) if method == "append" else self._containers.iterate(arguments.get(0))
            self._heap.store(owner, ITEMS, added, site)
            self._entries.note_call(call)
            return UNKNOWN
        return None

    def _framework_call(self, call: LibraryCall) -> Value | None:
        if "resolvers" in call.traits and (classes := call.arguments.get(0).objects(CLASS)):
            return self._inference.resolved(classes[0], call.site)
        # Gradio's `submit` registers a function, where an executor's runs it.
        runs = not self._entries.note_call(call) and "runners" in call.traits
        return self._inputs.source(call) or (self._run_callback(call) if runs else None)

    def _run_callback(self, call: LibraryCall) -> Value | None:
        arguments = call.arguments
        given = [arguments.named["target"]] if "target" in arguments.named else arguments.positional
        for position, candidate in enumerate(given[:2]):
            external = (NAME, OPAQUE) if "target" in arguments.named else (NAME,)
            is_external = candidate.may_be(*external) or "history" in map(keeps, candidate.refs)
            if candidate.may_be(*CALLABLES) or (self._heap.request and is_external):
                rest = self._containers.unpacked(arguments.named.get("args", UNKNOWN)) or given[position + 1 :]
                named = {name: value for name, value in arguments.named.items() if name not in ("target", "args")}
                return self._interpreter.call(candidate, CallArguments(rest, named), call.site)
        return None

    def _result(self, call: LibraryCall, parts: Value, taints: Taints) -> Value:
        if not taints and self._knowledge.is_pure(call.name) and "decoders" not in call.traits:
            fixed = combine(self._heap, call.arguments.positional, call.site)
            if fixed.refs:
                return fixed
        obj = self._heap.new(OPAQUE, call.site, call.name.removesuffix(".__call__"), call.arguments)
        # What is read from a file is a copy, so changing it does not change the file.
        if built_from := tuple(part for part in parts.refs if keeps(part) != "anything"):
            self._heap.store(Ref(obj), PARTS, Value(built_from), call.site)
        if "applications" in call.traits:
            self._inputs.note_application(obj)
        return Value((Ref(obj),), taints)


def _extended(name: str, part: str) -> str:
    """Names keep their package and their end, so that long chains of calls stay few."""
    if name.count(".") >= _MAX_NAME_PARTS:
        parts = name.split(".")
        name = ".".join(parts[:3] + parts[-3:])
    return f"{name}.{part}"
