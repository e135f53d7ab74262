"""What an object is, when the analysis did not see it made: by its declared type, or else by the method called on it.

This is how calls get past dependency containers, registries of classes that are loaded by name, and queues.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.imports import Imports
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.values import (
    CLASS,
    CONSTANT,
    CONTENT,
    DICT,
    EXTERNAL,
    FUNCTION,
    INSTANCE,
    LIST,
    NAME,
    OPAQUE,
    PARTS,
    UNKNOWN,
    Data,
    Obj,
    Ref,
    StoredData,
    Taints,
    Value,
    tainted,
    value_of,
)
from partywall.scan.knowledge.words import is_conversational, names_a_prompt
from partywall.scan.sources import Site, Source

# A name that more classes than this have says too little, unless the method is abstract and they inherit it.
_MAX_METHODS_OF_ONE_NAME = 12
_MAX_FILES = 60
_LISTS_OF_TURNS = ("messages", "message_list", "chat_history", "conversation_history", "turns")
_WRAPPING_TYPES = ("Optional", "Annotated", "Union", "Awaitable", "Promise")


@dataclass
class Inference(AnalysisPart):
    _classes: Classes
    _imports: Imports

    def __post_init__(self) -> None:
        super().__post_init__()
        self._declared: dict[ir.Node, Obj | None] = {}
        self._assumed: dict[Obj, Value] = {}
        self._methods_in = cache(self._find_methods)

    def typed(self, value: Value, annotation: ir.Node, source: Source, scope: Obj) -> Value:
        """The value, with an instance of its declared class if nothing better is known of it."""
        for obj, _ in value.refs:
            if obj.kind not in (CONSTANT, NAME, OPAQUE) or obj.library or PARTS in obj.slots:
                return value
        if annotation not in self._declared:
            self._declared[annotation] = self._class_in(annotation, Frame(source, scope, scope))
        cls = self._declared[annotation]
        # An argument that is plainly left out stays so.
        if cls is None or (value.refs and not value.taints and not value.may_be(*EXTERNAL)):
            return value
        return self.instance_of(cls, Site(source, annotation)).join(Value((), value.taints))

    def as_turns(self, name: str, value: Value, site: Site) -> Value:
        """Turns that come back from a database have lost their taints, but the name still says what they are."""
        is_unknown = all(not ref.shared and ref.obj.kind in EXTERNAL and not ref.obj.library for ref in value.refs)
        taints = self._heap.flatten([value])
        self._expose_turns(taints, site)
        own = value.objects(LIST) if self._program.is_in_large_project(site.source) else []
        if own and not any(ref.shared for ref in value.refs if ref.obj.kind is LIST):
            return value.join(tainted(Data.TEXT, Data.TURN))
        if taints.isdisjoint(CONTENT) and not (is_unknown and StoredData not in map(type, taints)):
            return value
        return value.join(
            tainted(Data.TEXT, Data.TURN) if name.lower().endswith(_LISTS_OF_TURNS) else tainted(Data.TEXT)
        )

    def note_prompt(self, name: str, value: Value, site: Site) -> None:
        """In a large project the path to a model is easily lost, so others' turns count once named as a prompt."""
        if self._heap.request and names_a_prompt(name) and self._program.is_in_large_project(site.source):
            # To name a shared list is not yet to read it.
            read = (ref for ref in value.refs if (ref.via if ref.obj.kind is DICT else _is_own_list(ref)))
            self._expose_turns(self._heap.flatten([Value(tuple(read), value.taints)]), site)

    def _expose_turns(self, taints: Taints, site: Site) -> None:
        grown = (taint for taint in taints if type(taint) is StoredData and taint.write.grows)
        turns = frozenset(t for t in grown if Data.TURN in t.write.data or is_conversational(t.write.place.name))
        if turns and self._program.is_in_large_project(site.source):
            self._heap.expose(turns, "helper", site, is_guessed=True)

    def _class_in(self, annotation: ir.Node, frame: Frame) -> Obj | None:
        for name in _type_names(annotation):
            for cls in self._interpreter.evaluate(name, frame).objects(CLASS):
                if _is_service_class(cls):
                    return cls
        return None

    def attribute(self, instance: Obj, name: str) -> Value:
        """An attribute that the class declares, but that nothing was seen to set."""
        for cls in instance.detail.detail.hierarchy:
            for field in cls.detail.node.fields:
                if field.name == name and field.annotation:
                    return self.typed(UNKNOWN, field.annotation, cls.site.source, cls.detail.scope)
        return UNKNOWN

    def instance_of(self, cls: Obj, site: Site) -> Value:
        """One instance stands for all that were not seen made. Unless known to be shared, it is the caller's own."""
        if self._heap.request is None:
            return self._classes.instantiated.get(cls.site.node, UNKNOWN)
        if cls not in self._assumed and (only := self._only_instance(cls)):
            self._assumed[cls] = only
        if cls not in self._assumed:
            self._assumed[cls] = UNKNOWN
            with self._heap.during(self._heap.request), self._heap.conditionally():
                made = self._interpreter.call(value_of(cls), CallArguments(supply=self._injected), site)
            for obj, _ in made.refs:
                obj.allocated_at = 0
            self._assumed[cls] = made
        return self._assumed[cls]

    def _only_instance(self, cls: Obj) -> Value | None:
        """The instance that is made at the top of a file, if no other line makes one."""
        made = self._classes.instantiated.get(cls.site.node)
        site = made.refs[0].obj.site if made else None
        # A line inside a function may run in requests too.
        if site is None or not isinstance(site.node, ir.Call) or site.text[:1].isspace() or cls.name not in site.text:
            return None
        making = re.compile(rf"{re.escape(cls.name)}\((?<!class {re.escape(cls.name)}\()")
        root = self._program.project_root(cls.site.source)
        project = self._program.sources_in(root) if root else [cls.site.source]
        return made if sum(len(making.findall(s.text)) for s in project if not s.is_test) == 1 else None

    def resolved(self, cls: Obj, site: Site) -> Value | None:
        """What a dependency container gives when it is asked for a class."""
        return self.instance_of(cls, site) if _is_service_class(cls) else None

    def _injected(self, parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
        """The constructor's own parameters are then filled in by their types."""
        return default if default and default.may_be(LIST, DICT, INSTANCE) else UNKNOWN

    def is_defined(self, name: str) -> bool:
        """Whether the project has a function of this name, and the name is not one that everything has."""
        knowledge = self._knowledge
        is_common = name.startswith("__") or name in knowledge.methods or "common_methods" in knowledge.traits(name)
        return not is_common and bool(self._program.sources_defining(name))

    def methods_named(self, name: str, site: Site, base: Obj | None) -> list[Obj]:
        """The project's methods of this name. With `base`, only those that override its method."""
        sources = [s for s in self._program.sources_defining(name) if self._program.are_one_project(site.source, s)]
        methods = [method for source in sources[:_MAX_FILES] for method in self._methods_in(source, name)]
        overriding = [method for method in methods if base and method.owner and base in method.owner.detail.hierarchy]
        if overriding:
            return overriding[:_MAX_FILES]
        # What implements a protocol need not inherit from it.
        if base and not any("Protocol" in external.name for external in base.detail.external_bases):
            return []
        given = site.node.keywords if isinstance(site.node, ir.Call) else ()
        fitting = [method for method in methods if _accepts(method.detail.node, [key for key, _ in given if key])]
        return fitting if len(fitting) <= _MAX_METHODS_OF_ONE_NAME else []

    def bind(self, method: Obj, site: Site) -> Value:
        instance = self.instance_of(method.owner, method.site) if method.owner else UNKNOWN
        return self._classes.bound(method, instance.refs[0], site) if instance.refs else UNKNOWN

    def _find_methods(self, source: Source, name: str) -> list[Obj]:
        classes = (obj for value in self._imports.scope_of(source).slots.values() for obj in value.objects(CLASS))
        methods = dict.fromkeys(obj for cls in classes for obj in cls.slots.get(name, UNKNOWN).objects(FUNCTION))
        return [method for method in methods if method.site.source is source and not is_abstract(method)]


def is_abstract(function: Obj) -> bool:
    body = function.detail.node.body
    if len(body) != 1:
        return not body
    return isinstance(body[0], ir.Throw) or (isinstance(body[0], ir.Return) and body[0].value is None)


def _is_own_list(ref: Ref) -> bool:
    return ref.obj.kind is LIST and not ref.shared


def _accepts(function: ir.Function, keywords: list[str]) -> bool:
    names = {parameter.name for parameter in function.parameters}
    return names.issuperset(keywords) or any(parameter.kind == "keywords" for parameter in function.parameters)


def _is_service_class(cls: Obj) -> bool:
    """Whether an instance has behaviour worth following. A plain record is known well enough by its taints."""
    members = (value for base in cls.detail.hierarchy for value in base.slots.values())
    return not cls.detail.fields and any(value.may_be(FUNCTION) for value in members)


def _type_names(annotation: ir.Node) -> Iterator[ir.Node]:
    if isinstance(annotation, ir.Name | ir.Attribute):
        if annotation.name[:1].isupper():
            yield annotation
    elif isinstance(annotation, ir.Index):
        is_wrapper = ir.dotted(annotation.holder).endswith(_WRAPPING_TYPES)
        yield from _type_names(annotation.key if is_wrapper else annotation.holder)
    elif isinstance(annotation, ir.Operation | ir.Items):
        for part in annotation.operands if isinstance(annotation, ir.Operation) else annotation.items:
            yield from _type_names(part)
