"""Find entry points: by decorator, by registration, by export and by convention."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from partywall.config.scan import Framework
from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments, LibraryCall
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.components import Components
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.missing_code.objects import MissingObjects
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.values import (
    CALLABLES,
    FUNCTION,
    INSTANCE,
    LIST,
    NAME,
    OPAQUE,
    PARTIAL,
    UNKNOWN,
    Data,
    EntryPoint,
    Obj,
    Ref,
    Value,
    function_in,
    tainted,
    union,
    value_of,
)
from partywall.scan.knowledge import UNKNOWN_PACKAGE, comes_from, ends_with, has_signature
from partywall.scan.knowledge.words import is_administrative
from partywall.scan.sources import Site, Source

Decorator = tuple[str, CallArguments, Site]
_HANDLER_KEYWORDS = (
    "fn",
    "callback",
    "endpoint",
    "view_func",
    "handler",
    "view",
    "runnable",
    "agent",
    "transform",
    "fetch",
    "userMessage",
)
_WIDGET_CALLBACKS = ("on_click", "on_change", "on_submit")
_BINDERS = ("bind", "on_click", "watch")


@dataclass
class Entries(AnalysisPart):
    _classes: Classes
    _components: Components
    _containers: Containers
    _missing_objects: MissingObjects
    _stores: LibraryStores

    def __post_init__(self) -> None:
        super().__post_init__()
        self.found: list[EntryPoint] = []
        self.uncounted: set[EntryPoint] = set()
        """Those that say nothing of the app: a script that shows nothing, and a handler whose code is missing."""
        self.seen: set[Hashable] = set()
        self.registrations: set[ir.Node] = set()
        """The calls that were given a handler."""
        self.start_up_hooks: list[tuple[Value, Site]] = []
        self.methods: dict[ir.Node, Framework] = {}
        """Decorated methods, which become entry points once their class has an instance."""
        self.classes: dict[Source, list[Obj]] = {}
        self._classes.on_shared_instance = self._note_instance

    def note_function(self, function: Obj, decorators: Sequence[Decorator], *, in_class: bool) -> None:
        site, traits, origin = function.site, self._knowledge.traits, self._knowledge.origin
        rows = self._program.frameworks_of(site.source)
        if not rows:
            return
        if not in_class and any("startup" in traits(name) for name in (function.name, *(d[0] for d in decorators))):
            if self._heap.request is None:
                self.start_up_hooks.append((value_of(function), site))
            return
        for name, arguments, _ in decorators:
            # With a path to serve, it is a route even on an app that some other library made.
            is_route = str(arguments.get(0).literal).startswith("/")
            spelt = f"{UNKNOWN_PACKAGE}.{name}" if is_route and origin(name) in ("model", "other") else name
            if row := self._framework_of_call(spelt, site.source, decorates=True):
                if in_class:
                    self.methods[site.node] = row
                else:
                    components = self._components.of_event(name, arguments, site)
                    self.add(row, value_of(function), site, function.name, site.node, *components)
                return
        if function.detail.scope.detail is None and function.name != "lambda":
            self._note_signature(function, rows, in_class=in_class)

    def _note_signature(self, function: Obj, rows: Sequence[Framework], *, in_class: bool) -> None:
        site, name, parameters = function.site, function.name, function.detail.node.parameters
        if in_class and function.detail.node.binding not in ("method", "classmethod"):
            return
        row = next((row for row in rows if has_signature(row, name, parameters)), None)
        # One that other code calls is a helper, and gets its arguments from there.
        if row and in_class and f".{name}" not in site.source.text and not name.startswith("_"):
            self.methods[site.node] = row
        elif row and not in_class and name not in self._program.called_by_functions(site.source):
            self.add(row, value_of(function), site, name, site.node)

    def note_class(self, cls: Obj) -> None:
        if cls.shared:
            self.classes.setdefault(cls.site.source, []).append(cls)

    def _note_instance(self, instance: Obj) -> None:
        cls: Obj = instance.detail
        if not self._program.frameworks_of(cls.site.source):
            return
        by_base = self.framework_of_class(cls)
        for method in (obj for owner in cls.detail.hierarchy for obj in defined_in(owner, None)):
            row = self.methods.get(method.site.node) or (
                by_base if by_base and ends_with(method.name, by_base.methods) else None
            )
            if not row and not by_base and "startup" not in self._knowledge.traits(method.name):
                continue
            bound = self._heap.new_partial(value_of(method), CallArguments([value_of(instance)]), method.site)
            if "startup" in self._knowledge.traits(method.name):
                self.start_up_hooks.append((bound, method.site))
            elif row:
                self.add(row, bound, method.site, f"{cls.name}.{method.name}", method.site.node)

    def note_call(self, call: LibraryCall) -> bool:
        """Says whether the call is one that registers handlers."""
        name, arguments, site, traits = call.name, call.arguments, call.site, self._knowledge.traits
        if self._heap.request is None:
            hooks = [value for key, value in arguments.named.items() if "startup" in traits(key)]
            hooks += arguments.positional if "startup" in call.traits else []
            self.start_up_hooks += [(hook, site) for hook in hooks if hook.may_be(*CALLABLES)]
        else:
            self._note_widget(name, arguments, site)
        if not (self._program.frameworks_of(site.source) or self._program.language.registers_by_call):
            return False
        row = self._framework_of_call(name.removesuffix(".__call__"), site.source, decorates=name.endswith("__call__"))
        if row is None:
            return False
        self._register(row, call)
        return call.origin == "framework"

    def _register(self, row: Framework, call: LibraryCall) -> None:
        site, handlers = call.site, self._handlers_in(call.arguments)
        components = self._components.of_event(call.name, call.arguments, site)
        for given in handlers.refs:
            called = given.obj.kind is INSTANCE and self._classes.method(given, "__call__", site)
            ref = called.refs[0] if called and called.refs else given
            if function := function_in(ref.obj):
                self.registrations.add(site.node)
                # The same function may serve several objects, or several sets of components.
                # So may a closure that a wrapper makes around each route's own function.
                is_wrapper = _wraps_a_function(function)
                is_one = ref.obj is function and row.name != "Gradio" and not is_wrapper
                key = function.site.node if is_one else (site, function.site)
                self.add(row, Value((ref,)), site if is_wrapper else function.site, function.name, key, *components)
            elif (ref.obj.kind is NAME or "servers" in call.traits) and self._stores.behind(ref).refs:
                self.add(row, Value((ref,)), site, ref.obj.label, site)
            elif self._missing_objects.is_method(ref) and (site, ref.obj) not in self.seen:
                self.add(row, Value((ref,)), site, ref.obj.label, (site, ref.obj))
                self.uncounted.add(self.found[-1])

    def _handlers_in(self, arguments: CallArguments) -> Value:
        named = (value for key, value in arguments.named.items() if key in _HANDLER_KEYWORDS or key.startswith("on_"))
        handlers = union([*arguments.positional[:3], *arguments.positional[3:][-1:], *named])
        lists = arguments.get(0).join(arguments.named.get("lazy", UNKNOWN)).only(LIST)
        handlers = handlers.join(self._containers.iterate(lists))
        return with_wrapped(handlers) if self._program.language.registers_by_call else handlers

    def _note_widget(self, name: str, arguments: CallArguments, site: Site) -> None:
        """A script's call to its framework shows that it is a page, and may name a function to call back."""
        request = self._heap.request
        if request is None or not request.entry.framework.script:
            return
        if comes_from(name, request.entry.framework.packages):
            self.uncounted.discard(request.entry)
        for callback in (arguments.named[key] for key in _WIDGET_CALLBACKS if key in arguments.named):
            given = self._containers.unpacked(arguments.named.get("args", UNKNOWN))
            with self._heap.conditionally():
                self._interpreter.call(callback, CallArguments(given), site)
        if name.startswith("panel."):
            callback = arguments.get(0) if name.endswith(_BINDERS) else arguments.named.get("callback", UNKNOWN)
            typed = CallArguments(supply=lambda parameter, *_: tainted(Data.TEXT))
            with self._heap.conditionally():
                reply = self._interpreter.call(callback, typed, site) if callback.may_be(*CALLABLES) else UNKNOWN
            self._heap.expose(self._heap.flatten([reply]), "user", site)

    def _framework_of_call(self, name: str, source: Source, *, decorates: bool) -> Framework | None:
        candidates = self._knowledge.frameworks_calling(name, decorates)
        matching = [row for row in candidates if any(row is used for used in self._program.frameworks_of(source))]
        if self._program.language.registers_by_call:
            matching += [row for row in candidates if comes_from(name, row.packages)]
        if not matching or self._knowledge.origin(name) not in ("framework", "project", "library"):
            return None
        if comes_from(name, ("click", "typer")):
            return None
        known = (row for row in self._knowledge.frameworks if comes_from(name, row.packages))
        return next((row for row in known if ends_with(name, row.decorators + row.registrars)), matching[0])

    def framework_of_class(self, cls: Obj) -> Framework | None:
        bases = [base.name for base in cls.detail.external_bases]
        rows = self._program.frameworks_of(cls.site.source)
        return next((row for row in rows if any(ends_with(base, row.bases) for base in bases)), None)

    def add(
        self,
        row: Framework,
        handler: Value,
        site: Site,
        name: str,
        key: Hashable,
        inputs: tuple[Ref, ...] | None = None,
        outputs: tuple[Ref, ...] = (),
        *,
        is_hosted: bool = False,
    ) -> None:
        if key not in self.seen:
            self.seen.add(key)
            flags = _is_for_administrators(site), self._program.serves_one_user(row, site.source)
            self.found.append(EntryPoint(row, site, name, handler, *flags, inputs, outputs, is_hosted=is_hosted))
            for partial in handler.objects(PARTIAL):
                receivers = partial.detail[1].get(0).objects(INSTANCE)
                self._heap.places.handler_instances.update(
                    obj for obj in receivers if row.name != "Gradio" or not obj.label
                )


def with_wrapped(handlers: Value) -> Value:
    """A library's wrapper, as in `asyncHandler(chat)`, is taken to call the function that it was given."""
    given = (value for obj in handlers.objects(OPAQUE) if not obj.library for value in obj.detail.positional)
    wrapped = (ref for value in given for ref in with_wrapped(value).only(*CALLABLES).refs)
    return handlers.join(Value(tuple(wrapped))) if handlers.may_be(OPAQUE) else handlers


def _wraps_a_function(function: Obj) -> bool:
    scope: Obj = function.detail.scope
    maker = scope.site.node
    parameters = maker.parameters if isinstance(maker, ir.Function) else ()
    return any(scope.slots.get(parameter.name, UNKNOWN).may_be(*CALLABLES) for parameter in parameters)


def defined_in(holder: Obj, source: Source | None) -> list[Obj]:
    """The functions of a module or a class, without those that it imports from other files than `source`."""
    found = (obj for value in list(holder.slots.values()) for obj in value.objects(FUNCTION))
    return [obj for obj in found if source in (None, obj.site.source)]


def _is_for_administrators(site: Site) -> bool:
    """By the name of its file, or a word in its decorators or its signature."""
    node, first, last = site.node, site.line, site.line
    if isinstance(node, ir.Function):
        first = min([first, *(decorator.span.lineno for decorator in node.decorators)])
        last = max([last, *(part.span.end_lineno or 0 for p in node.parameters for part in (p, p.default or p))])
    return is_administrative(" ".join([site.source.path.stem, *site.source.lines[first - 1 : last]]))
