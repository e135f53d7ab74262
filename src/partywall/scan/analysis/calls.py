"""Decide what a call or an attribute means, by the kind of object that it is on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.builtins import Builtins
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.containers import MAPPINGS, Containers
from partywall.scan.analysis.files import Files
from partywall.scan.analysis.functions import Functions
from partywall.scan.analysis.imports import Imports
from partywall.scan.analysis.inference import Inference, is_abstract
from partywall.scan.analysis.inputs import Inputs
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import combine, field_of
from partywall.scan.analysis.libraries import Libraries
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.values import (
    BASE,
    CALLABLES,
    CLASS,
    CONSTANT,
    CONTAINERS,
    DICT,
    EXTERNAL,
    FUNCTION,
    INSTANCE,
    MODULE,
    NAME,
    OPAQUE,
    PARTIAL,
    SCOPE,
    SESSION,
    UNKNOWN,
    Data,
    Obj,
    Ref,
    Value,
    function_in,
    has_content,
    is_record,
    union,
)
from partywall.scan.sources import Site

_SETTABLE = (CLASS, FUNCTION, SCOPE, *MAPPINGS)


@dataclass
class Calls(AnalysisPart):
    _builtins: Builtins
    _classes: Classes
    _containers: Containers
    _files: Files
    _functions: Functions
    _imports: Imports
    _inference: Inference
    _inputs: Inputs
    _libraries: Libraries
    _stores: LibraryStores

    def attribute(self, holder: Value, name: str, site: Site) -> Value:
        result = UNKNOWN
        if holder.taints:
            if special := self._inputs.field(holder, name, site):
                return special
            result = Value((), field_of(holder.taints, name, site))
        for ref in holder.refs:
            result = result.join(self._attribute_of(ref, name, site))
        return result

    def _attribute_of(self, ref: Ref, name: str, site: Site) -> Value:
        obj = ref.obj
        kind = obj.kind
        if kind is NAME or kind is OPAQUE:
            return self._libraries.attribute(ref, name, site)
        if kind is INSTANCE or kind is CLASS:
            found = self._classes.attribute(ref, name, site)
            return self._inference.attribute(obj, name) if found is UNKNOWN and kind is INSTANCE else found
        if kind is MODULE:
            member = self._imports.member(obj.detail, name, site)
            return member or self._imports.external(f"project.{obj.name}.{name}", site)
        if kind is SESSION:
            return self._containers.in_session(ref, name)
        if kind is CONSTANT:
            return Value((ref,)) if name == "parent" else UNKNOWN
        # A decorator may have made it a task or a runnable.
        if kind is FUNCTION and not self._knowledge.traits(name).isdisjoint(("task_calls", "talks")):
            return Value((ref,))
        found = (self._heap.load(ref, name) if kind is FUNCTION or kind is DICT else None) or UNKNOWN
        methods = found.objects(FUNCTION)
        return self._classes.bound(methods[0], ref, site) if methods and kind is DICT else found

    def set_attribute(self, holder: Value, name: str, value: Value, site: Site, *, replaces: bool = False) -> None:
        for obj, _ in value.refs:
            if not obj.label and obj.kind is not NAME:
                obj.label = name
                # A function's owner is the class that defines it.
                if obj.kind is not FUNCTION:
                    obj.owner = next((owner for owner in holder.objects(INSTANCE) if owner.shared == obj.shared), None)
        for ref in holder.refs:
            kind = ref.obj.kind
            if kind is MODULE:
                self.set_attribute(self._imports.variables_of(ref.obj), name, value, site)
            elif kind in _SETTABLE and not (kind in EXTERNAL and self._stores.replace_contents(ref, name, value, site)):
                self._heap.store(ref, name, value, site, replaces=replaces and len(holder.refs) == 1)

    def call_method(self, receiver: Value, name: str, arguments: CallArguments, site: Site) -> Value:
        operation = self._knowledge.methods.get(name, "")
        if operation in ("get", "setdefault"):
            self._containers.note_selection(receiver, arguments.get(0))
        result, others = UNKNOWN, []
        for ref in receiver.refs:
            obj = ref.obj
            if obj.kind is CONSTANT:
                if of_path := self._files.path_method(receiver, name, arguments, site):
                    return of_path
            elif obj.kind in CONTAINERS and not _has_method(obj, name):
                result = result.join(self._builtins.method(ref, operation, arguments, site))
            else:
                others.append(ref)
        if operation == "text" and not any(ref.obj.kind in (INSTANCE, MODULE, NAME, CLASS) for ref in others):
            return combine(self._heap, [receiver, *arguments.given()], site)
        if operation in ("get", "pop") and receiver.taints and self._is_plain(receiver, others, arguments):
            field = arguments.get(0).literal
            taints = field_of(receiver.taints, field, site) if isinstance(field, str) else receiver.taints
            return result.join(Value((), taints)).join(arguments.get(1, "default"))
        if others or not receiver.may_be(*CONTAINERS):
            return result.join(self._call_member(Value(tuple(others), receiver.taints), name, arguments, site))
        return result

    def _call_member(self, receiver: Value, name: str, arguments: CallArguments, site: Site) -> Value:
        callee = self.attribute(receiver, name, site)
        if receiver.may_be(FUNCTION) and "talks" in self._knowledge.traits(name):
            # A runnable hands its input to the function under whatever name that has for it.
            arguments = replace(arguments, spread=Value((), self._heap.flatten(arguments.all())))
        instances = receiver.objects(INSTANCE)
        if instances and not callee.refs:
            base = union(self._heap.load(ref, BASE) or UNKNOWN for ref in receiver.refs)
            if base.may_be(*CONTAINERS):
                return self.call_method(base, name, arguments, site)
        # What a record inherits, such as `model_dump`, gives its fields.
        if receiver.refs and (not callee.refs or (any(map(is_record, instances)) and callee.may_be(NAME))):
            callee = Value((), self._heap.flatten([receiver]) | callee.taints)
        guessed = self._call_by_name(receiver, callee, name, arguments, site) if self._heap.is_per_caller else None
        return self.call(callee, arguments, site).join(guessed or UNKNOWN)

    def _call_by_name(
        self, receiver: Value, callee: Value, name: str, arguments: CallArguments, site: Site
    ) -> Value | None:
        """Where the target of a call with a user's text is unknown or abstract, any method of that name may be it."""
        targets = [function for obj, _ in callee.refs if (function := function_in(obj))]
        if targets and not (all(map(is_abstract, targets)) and targets[0].owner):
            return None
        if not targets and (not self._inference.is_defined(name) or not all(map(self._is_unknown, receiver.refs))):
            return None
        if not has_content(self._heap.flatten([*arguments.all(), Value((), receiver.taints)])):
            return None
        methods = self._inference.methods_named(name, site, targets[0].owner if targets else None)
        if not methods:
            return None

        def call_each() -> Value:
            with self._heap.conditionally():
                return union([self.call(self._inference.bind(method, site), arguments, site) for method in methods])

        footprint, result = self._functions.summaries.record(call_each)
        self._heap.footprint.include(footprint, is_guessed=True)
        return result

    def _is_unknown(self, ref: Ref) -> bool:
        obj = ref.obj
        return obj.kind is INSTANCE or (obj.kind in EXTERNAL and self._knowledge.may_hold_project_objects(obj.name))

    def _is_plain(self, receiver: Value, objects: Sequence[Ref], arguments: CallArguments) -> bool:
        """Whether a look-up can only be of a field of the caller's input, as in what `json.loads` made of it."""
        field = arguments.get(0).literal
        if objects and (Data.TEXT not in receiver.taints or not isinstance(field, str)):
            return False
        return not arguments.get(0).may_be(CLASS) and all(
            ref.obj.kind in EXTERNAL and not (ref.shared or field in ref.obj.slots or self._stores.behind(ref).refs)
            for ref in objects
        )

    def call(self, callee: Value, arguments: CallArguments, site: Site) -> Value:
        result, called = UNKNOWN, set()
        for ref in callee.refs:
            obj = ref.obj
            if obj.kind is NAME or obj.kind is OPAQUE:
                value = self._libraries.call(ref, callee.taints, arguments, site)
            elif obj.kind is FUNCTION or obj.kind is CLASS:
                if obj.site in called:
                    continue
                value = self._functions.call(obj, arguments, site)
            elif obj.kind is PARTIAL:
                function, bound = obj.detail
                named = bound.named | arguments.named if bound.named else arguments.named
                merged = CallArguments(
                    bound.positional + arguments.positional, named, arguments.spread, arguments.supply
                )
                value = self.call(function, merged, site)
            elif obj.kind is INSTANCE:
                method = self._classes.method(ref, "__call__", site) or self._heap.load(ref, BASE)
                value = self.call(method or UNKNOWN, arguments, site) if self._heap.request else UNKNOWN
            elif obj.kind is MODULE and (default := self._imports.member(obj.detail, ir.DEFAULT_EXPORT, site)):
                value = self.call(default, arguments, site)
            else:
                continue
            called.add(obj.site)
            result = result.join(value)
        return result if called else self._libraries.call_unknown(callee.taints, arguments, site)


def _has_method(container: Obj, name: str) -> bool:
    """A session may hold anything under the name, and an object literal a function."""
    held = container.slots.get(name)
    return held is not None and (container.kind is SESSION or held.may_be(*CALLABLES))
