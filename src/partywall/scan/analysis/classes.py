"""The project's own classes: their instances and their methods."""

from collections.abc import Callable
from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.keys import field_of
from partywall.scan.analysis.values import (
    BASE,
    CLASS,
    DICT,
    FUNCTION,
    INSTANCE,
    ITEMS,
    LIST,
    NAME,
    OPAQUE,
    SCOPE,
    UNKNOWN,
    Data,
    Obj,
    Ref,
    Value,
    is_record,
    tainted,
    union,
    value_of,
)
from partywall.scan.sources import Site

_BUILT_IN_BASES = {"list": LIST, "dict": DICT, "defaultdict": DICT}


@dataclass(slots=True)
class ClassInfo:
    node: ir.Class
    scope: Obj
    hierarchy: list[Obj]
    """The class, and then the project's classes that it inherits from."""
    external_bases: list[Obj]
    fields: list[str]
    """For a dataclass or a model: the attributes that each instance gets its own copy of."""
    cache: Site | None = None


@dataclass
class Classes(AnalysisPart):
    _containers: Containers

    def __post_init__(self) -> None:
        super().__post_init__()
        self.instantiated: dict[ir.Node, Value] = {}
        """The first instance that start-up made of each class."""
        self.on_shared_instance: Callable[[Obj], None] = lambda instance: None

    def define(self, node: ir.Class, frame: Frame) -> Obj:
        site = Site(frame.source, node)
        bases = union([self._interpreter.evaluate(base, frame) for base in node.bases])
        scope = self._heap.new(SCOPE, site, detail=frame.scope)
        self._interpreter.run(node.body, Frame(frame.source, scope, frame.closure))
        obj = self._heap.new(CLASS, site, node.name)
        own = [base.detail for base in bases.objects(CLASS)]
        hierarchy = list(dict.fromkeys([obj, *bases.objects(CLASS), *(cls for base in own for cls in base.hierarchy)]))
        external = list(dict.fromkeys([*bases.objects(NAME), *(name for base in own for name in base.external_bases)]))
        obj.detail, obj.slots = ClassInfo(node, frame.closure, hierarchy, external, []), scope.slots
        for name, value in obj.slots.items():
            if declared := self._heap.places.declared.get((scope, name)):
                self._heap.places.declared[obj, name] = declared
            for member, _ in value.refs:
                if member.kind is FUNCTION and member.owner is None:
                    member.owner = obj
        traits = self._knowledge.traits
        markers = [ir.dotted(decorator) for decorator in node.decorators]
        inherited = [name for base in own for name in base.fields]
        if inherited or any("records" in traits(name) for name in (*markers, *(base.name for base in external))):
            obj.detail.fields = list(dict.fromkeys(inherited + [field.name for field in node.fields]))
        if any("caches" in traits(name.removesuffix("Meta")) for name in markers):
            obj.detail.cache = site
        return obj

    def instantiate(self, cls: Obj, arguments: CallArguments, site: Site) -> Value:
        call = self._interpreter.call
        creator = self.method(Ref(cls), "__new__", site)
        made = call(creator, CallArguments([value_of(cls)]), site) if creator else UNKNOWN
        ref = next((ref for ref in made.refs if ref.obj.kind is INSTANCE), None) or self._allocate(cls, site)
        instance = Value((ref,))
        if self._heap.request is None:
            self.instantiated.setdefault(cls.site.node, instance)
        self._fill_fields(instance, cls, arguments, site)
        # A singleton's constructor guards itself, and sets things up only once.
        with self._heap.conditionally():
            if constructor := self.method(ref, ir.CONSTRUCTOR, site):
                call(constructor, arguments, site)
            elif not cls.detail.fields:
                ref.obj.slots[ITEMS] = Value((), self._heap.flatten(arguments.all()))
            if finisher := self.method(ref, "__post_init__", site):
                call(finisher, CallArguments(), site)
        if ref.obj.shared:
            self.on_shared_instance(ref.obj)
        return instance

    def _allocate(self, cls: Obj, site: Site) -> Ref:
        obj = self._heap.new(INSTANCE, site, cls.name, cls)
        for base in cls.detail.external_bases:
            if kind := _BUILT_IN_BASES.get(self._knowledge.operation(base.name) or ""):
                obj.slots[BASE] = value_of(self._heap.new(kind, site))
            elif self._knowledge.origin(base.name) != "standard" or "Handler" in base.name:
                obj.slots[BASE] = self._interpreter.call(value_of(base), CallArguments(), site)
            else:
                continue
            break
        return Ref(obj)

    def _fill_fields(self, instance: Value, cls: Obj, arguments: CallArguments, site: Site) -> None:
        spread = arguments.spread
        for position, name in enumerate(cls.detail.fields):
            value = arguments.get(position, name)
            if value is UNKNOWN:
                value = self.field_default(cls, name, site)
                if spread is not UNKNOWN:
                    value = value.join(Value(spread.refs, field_of(spread.taints, name, site)))
            self._interpreter.set_attribute(instance, name, value, site, replaces=True)

    def field_default(self, cls: Obj, name: str, site: Site) -> Value:
        declared = next((owner.slots[name] for owner in cls.detail.hierarchy if name in owner.slots), UNKNOWN)
        for obj in declared.objects(OPAQUE):
            if obj.name.lower().endswith(("field", "privateattr")):
                given: CallArguments = obj.detail
                factory = given.named.get("default_factory")
                return (
                    self._interpreter.call(factory, CallArguments(), obj.site) if factory else given.get(0, "default")
                )
        return self._containers.copy(declared, site, deep=True) if declared.may_be(LIST, DICT) else declared

    def method(self, ref: Ref, name: str, site: Site) -> Value | None:
        """A method or a class's attribute that the project itself defines."""
        cls = ref.obj if ref.obj.kind is CLASS else ref.obj.detail
        return self._inherited(ref, cls.detail.hierarchy, name, site)

    def attribute(self, ref: Ref, name: str, site: Site) -> Value:
        obj = ref.obj
        if name == "__class__" and obj.kind is INSTANCE:
            return value_of(obj.detail)
        own = self._heap.load(ref, name) if obj.kind is INSTANCE else None
        if own and not ref.shared:
            return own
        # Until some request assigns it, a shared instance's attribute is still its class's.
        inherited = None if own and (obj, name) in self._heap.places.declared else self.method(ref, name, site)
        if inherited and obj.kind is INSTANCE and self._is_column(inherited):
            given = obj.slots.get(ITEMS, UNKNOWN).taints
            inherited = Value((), field_of(given, name, site)) if given else UNKNOWN
        if own or inherited:
            return (own or UNKNOWN).join(inherited or UNKNOWN)
        if obj in self._heap.places.handler_instances and "handler_fields" in self._knowledge.traits(name):
            return tainted(Data.TEXT)
        base = self._heap.load(ref, BASE)
        return self._interpreter.attribute(base, name, site) if base else UNKNOWN

    def _is_column(self, declared: Value) -> bool:
        """A model's field is declared on its class, but each instance has its own value."""
        return any("columns" in self._knowledge.traits(obj.name) for obj in declared.objects(OPAQUE))

    def _inherited(self, receiver: Ref, classes: list[Obj], name: str, site: Site) -> Value | None:
        for cls in classes:
            if value := cls.slots.get(name):
                if value.refs and value.refs[0].obj.kind is FUNCTION:
                    return self.bound(value.refs[0].obj, receiver, site)
                return self._heap.load(Ref(cls), name)
        if receiver.obj.kind is CLASS:
            self._heap.depend_on((classes[0] if classes else None, name))
        return None

    def bound(self, function: Obj, receiver: Ref, site: Site) -> Value:
        binding, is_class = function.detail.node.binding, receiver.obj.kind is CLASS
        if binding == "plain" or (is_class and binding != "classmethod"):
            return value_of(function)
        first = value_of(receiver.obj.detail) if binding == "classmethod" and not is_class else Value((receiver,))
        if binding == "property":
            return self._interpreter.call(value_of(function), CallArguments([first]), site)
        if binding == "cached_property":
            if function.name not in receiver.obj.slots:
                with self._heap.conditionally():
                    made = self._interpreter.call(value_of(function), CallArguments([first]), site)
                    self._interpreter.set_attribute(first, function.name, made, function.site)
            return self._heap.load(receiver, function.name) or UNKNOWN
        return self._heap.new_partial(value_of(function), CallArguments([first]), site)

    def call_super(self, name: str, arguments: CallArguments, frame: Frame, site: Site) -> Value:
        if frame.defining_class is None or not frame.receiver.refs:
            return UNKNOWN
        receiver = frame.receiver.refs[0]
        if receiver.obj.kind not in (INSTANCE, CLASS):
            return UNKNOWN
        if inherited := self._inherited(receiver, frame.defining_class.detail.hierarchy[1:], name, site):
            return self._interpreter.call(inherited, arguments, site)
        if name == "__new__" and receiver.obj.kind is CLASS:
            return Value((self._allocate(receiver.obj, site),))
        base = self._heap.load(receiver, BASE)
        if name == ir.CONSTRUCTOR and is_record(receiver.obj):
            for field, value in arguments.named.items():
                self._interpreter.set_attribute(Value((receiver,)), field, value, site)
        return (
            self._interpreter.call_method(base, name, arguments, site) if base and name != ir.CONSTRUCTOR else UNKNOWN
        )
