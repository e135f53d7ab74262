"""Call an entry point as its framework would, for one caller."""

from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.components import DATA_BY_TYPE, Components
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.keys import constants_in, input_named
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.values import (
    CALLABLES,
    CLASS,
    CONSTANT,
    EXTERNAL,
    FUNCTION,
    IDS,
    INSTANCE,
    OPAQUE,
    PARTIAL,
    SCOPE,
    UNKNOWN,
    Data,
    EntryPoint,
    Obj,
    Value,
    tainted,
    value_of,
)
from partywall.scan.knowledge.words import is_about_history, role_of
from partywall.scan.sources import Site

_DECLARED_INPUTS = ("Query", "Header", "Cookie", "Form", "Body", "Path")


@dataclass
class Handlers(AnalysisPart):
    _classes: Classes
    _components: Components
    _stores: LibraryStores

    def __post_init__(self) -> None:
        super().__post_init__()
        self._instances: dict[Obj, Value] = {}

    def call(self, entry: EntryPoint) -> Value:
        if entry.is_hosted:
            return self._call_hosted(entry)
        if not entry.handler.refs:
            module = self._program.module(entry.site.source)
            scope = self._heap.new(SCOPE, Site(entry.site.source, module))
            self._interpreter.run(module.body, Frame(entry.site.source, scope, scope))
            return UNKNOWN
        if entry.handler.may_be(*EXTERNAL):
            given = [] if is_about_history(entry.name) else [tainted(Data.TEXT)]
            return self._interpreter.call(entry.handler, CallArguments(given), entry.site)
        return self._call_function(entry)

    def _call_hosted(self, entry: EntryPoint) -> Value:
        """The platform keeps each thread's state itself, so only what the agent's own code keeps can be shared."""
        agent, site = entry.handler, entry.site
        if agent.may_be(*CALLABLES):
            agent = self._interpreter.call(agent, CallArguments(supply=self._from_request), site)
        if agent.may_be(INSTANCE):
            asked = CallArguments(supply=self._from_request)
            return self._interpreter.call_method(agent, "_run_async_impl", asked, site)
        return self._interpreter.call_method(agent, "invoke", CallArguments([tainted(Data.TEXT)]), site)

    def _call_function(self, entry: EntryPoint) -> Value:
        components = list(entry.inputs or ())

        def supply(parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
            if components:
                return self._components.value_of(components.pop(0).obj, parameter.name)
            if entry.inputs is not None and default:
                return default
            return self._from_request(parameter, default, function)

        arguments = CallArguments(supply=supply)
        for cls in entry.handler.objects(CLASS):
            return self._interpreter.call_method(self._instance_of(cls), entry.name, arguments, entry.site)
        result = self._interpreter.call(entry.handler, arguments, entry.site)
        self._components.fill(entry.outputs, result, entry.site)
        if entry.framework.script and any(obj.detail.cache for obj in entry.handler.objects(FUNCTION)):
            # The missing script would not ask for a chat if it had nothing to say to it.
            self._stores.talk_to(result, entry.site)
        return result

    def _instance_of(self, cls: Obj) -> Value:
        """The caller's own instance of a view or consumer. Its methods see each other's attributes."""
        if cls not in self._instances:
            handler = self._instances[cls] = self._classes.instantiate(cls, CallArguments(), cls.site)
            # The page sets a declared field to what the caller types.
            for name in cls.detail.fields:
                if role_of(name) != "identity":
                    self._interpreter.set_attribute(handler, name, tainted(input_named(name)), cls.site)
            self._heap.places.handler_instances.update(handler.objects(INSTANCE))
        return self._instances[cls]

    def _from_request(self, parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
        scope, site, declared = function.detail.scope, function.site, parameter.annotation
        annotation = self._interpreter.evaluate(declared, Frame(site.source, scope, scope)) if declared else UNKNOWN
        fallback = default or UNKNOWN
        for marker in annotation.join(fallback).objects(OPAQUE):
            if marker.name.endswith((".Depends", ".Security")):
                return self._dependency(marker.detail.get(0, "dependency"), annotation, parameter.name, site)
            if marker.name.endswith(_DECLARED_INPUTS) and marker in fallback.objects(OPAQUE):
                fallback = marker.detail.get(0, "default")
        for model in annotation.objects(CLASS):
            if model.detail.fields:
                return self._body(model, site)
        spelt = [ir.dotted(node) for node in ir.walk(declared)] if declared else []
        if any("sockets" in self._knowledge.traits(name) for name in (parameter.name, *spelt)):
            return tainted(Data.SOCKET)
        kind = next((DATA_BY_TYPE[name] for name in spelt if name in DATA_BY_TYPE), input_named(parameter.name))
        return tainted(kind).join(constants_in(fallback))

    def _dependency(self, provider: Value, annotation: Value, parameter: str, site: Site) -> Value:
        provider = provider if provider.refs else annotation.only(CLASS)
        is_identity = role_of(parameter) == "identity"
        if provider.may_be(FUNCTION, CLASS, PARTIAL, INSTANCE):
            value = self._interpreter.call(provider, CallArguments(supply=self._from_request), site)
            # One of several fixed names that a dependency picks for the request is the caller's account.
            is_account = len(value.objects(CONSTANT)) > 1 and not value.taints
            return value.join(tainted(*IDS)) if is_identity or is_account else value
        return tainted(*IDS) if is_identity else tainted(Data.FRESH)

    def _body(self, model: Obj, site: Site) -> Value:
        body = self._heap.new(INSTANCE, site, model.name, model)
        for name in model.detail.fields:
            default = self._classes.field_default(model, name, site)
            body.slots[name] = tainted(input_named(name)).join(constants_in(default))
        return value_of(body)
