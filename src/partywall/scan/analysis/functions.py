"""Calls of the project's own functions and classes."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.inference import Inference
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.keys import PERSONAL, field_of, input_named, is_constant
from partywall.scan.analysis.matching import Variables
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.summaries import Summaries
from partywall.scan.analysis.values import (
    CLASS,
    CONSTANT,
    DICT,
    FUNCTION,
    INSTANCE,
    ITEMS,
    SCOPE,
    UNKNOWN,
    Cause,
    Data,
    Obj,
    Ref,
    Value,
    constant,
    function_in,
    is_mutable,
    tainted,
    union,
    value_of,
)
from partywall.scan.knowledge.words import names_an_id, names_turns, role_of
from partywall.scan.sources import Site

_MAX_DEPTH = 150
_WALKS_IN_ONE_STACK, _WALKS_IN_ALL_STACKS = 6, 40
# The work that a scan may do, in lines walked: this much, and this many times the lines of the functions it reaches.
_FREE_LINES, _MAX_MEAN_WALKS = 100_000, 100


@dataclass(slots=True)
class Closure:
    node: ir.Function
    scope: Obj
    defaults: dict[str, Value]
    cache: Site | None = None
    """Where it was told to hand every caller the same result."""


@dataclass
class Functions(AnalysisPart):
    _containers: Containers
    _classes: Classes
    _inference: Inference
    _stack: CallStack

    def __post_init__(self) -> None:
        super().__post_init__()
        self.summaries = Summaries(self._heap)
        self._caches: dict[Hashable, Obj] = {}
        self._names_in = cache(_names_in)
        self._walks_for_all = Counter[ir.Function]()
        self._lines_left = _FREE_LINES

    def define(self, node: ir.Function, frame: Frame) -> Obj:
        site, defaults = Site(frame.source, node), {}
        for parameter in node.parameters:
            if isinstance(parameter.default, ir.Constant):
                defaults[parameter.name] = value_of(
                    constant(parameter.default.value, Site(frame.source, parameter.default), parameter.name)
                )
            elif parameter.default:
                defaults[parameter.name] = self._default(parameter.name, parameter.default, frame, site)
        return self._heap.new(FUNCTION, site, node.name, Closure(node, frame.closure, defaults))

    def _default(self, name: str, node: ir.Node, frame: Frame, function: Site) -> Value:
        with self._heap.during(self._heap.request, self._heap.cause or (Cause.DEFAULT, function)):
            value = self._interpreter.evaluate(node, frame)
        for obj, _ in value.refs:
            obj.label = obj.label or name
        return value

    def call(self, obj: Obj, arguments: CallArguments, site: Site) -> Value:
        if obj.kind is CLASS and ir.PROVIDER in map(ir.dotted, obj.detail.node.decorators):
            return self._provided(obj)
        run = self._classes.instantiate if obj.kind is CLASS else self._call_function
        key = self._cache_key(obj, arguments) if obj.detail.cache else None
        if key is None:
            return run(obj, arguments, site)
        if key not in self._caches:
            with self._heap.during(self._heap.request, (Cause.CACHE, obj.detail.cache)), self._heap.conditionally():
                kept = self._caches[key] = self._heap.new(SCOPE, obj.site)
                kept.slots[obj.name] = UNKNOWN
                self._heap.store(Ref(kept), obj.name, run(obj, arguments, site), obj.site)
        result = self._caches[key].slots[obj.name]
        copies = "copying_caches" in self._knowledge.traits(ir.dotted(obj.detail.cache.node))
        return self._containers.copy(result, site, deep=True) if copies else result

    def _provided(self, cls: Obj) -> Value:
        if cls.site.node not in self._classes.instantiated:
            with self._heap.during(None), self._stack.fresh():
                made = self._classes.instantiate(cls, CallArguments(), cls.site)
            self._heap.places.handler_instances.update(made.objects(INSTANCE))
        return self._classes.instantiated[cls.site.node]

    def _cache_key(self, obj: Obj, arguments: CallArguments) -> Hashable | None:
        """What a cached call is filed under, or None if that includes something of the caller's own."""
        given = dict(arguments.named)
        if obj.kind is FUNCTION:
            names = [parameter.name for parameter in obj.detail.node.parameters if parameter.kind == "plain"]
            given |= zip(names, arguments.positional, strict=False)
            if arguments.supply:
                # A framework fills these from the request.
                given |= {name: tainted(input_named(name)) for name in names if name not in given and role_of(name)}
        # Streamlit leaves parameters that start with an underscore out of the key.
        hashed = [value for name, value in given.items() if not name.startswith("_")]
        ids = [value for name, value in given.items() if not name.startswith("_") and names_an_id(name)]
        if Data.FRESH in self._heap.flatten(ids) or not self._heap.flatten(hashed).isdisjoint(PERSONAL - {Data.FRESH}):
            return None
        if any(not ref.shared and ref.obj.kind is INSTANCE for value in hashed for ref in value.refs):
            return None
        # A literal selects the same entry wherever it is spelt.
        fixed = (obj for value in hashed for obj, _ in value.refs if is_constant(obj))
        return obj.site, *(each.detail if each.kind is CONSTANT else each.site for each in fixed)

    def _call_function(self, obj: Obj, arguments: CallArguments, site: Site) -> Value:
        node, stack, request = obj.detail.node, self._stack, self._heap.request
        # What a polling loop passes is a user's, and is followed as a request.
        if request is None and site.source.polls_for_messages and _takes_arguments(node):
            return UNKNOWN
        if len(stack.functions) >= _MAX_DEPTH:
            self._program.problems.setdefault(site.source, f"is reached by calls more than {_MAX_DEPTH} deep")
        if node in stack.functions or len(stack.functions) >= _MAX_DEPTH:
            return Value((), self._heap.flatten(arguments.all()[node.binding != "plain" :]))
        stack.functions.append(node)
        try:
            if not request or not self._heap.is_per_caller:
                return self._call_for_all(obj, arguments, site)
            given = self._bind(obj, arguments, site)
            walk = partial(self._walk, obj, given, arguments.get(0))
            if len(stack.functions) == 1:
                return walk()
            inputs = given if obj.shared else self._captured(obj) | given
            is_large = self._program.is_in_large_project(obj.site.source)
            return self.summaries.call(obj, inputs, request, walk, is_large=is_large)
        finally:
            stack.functions.pop()

    def _call_for_all(self, obj: Obj, arguments: CallArguments, site: Site) -> Value:
        """A call at start-up or under a cache. It makes shared objects, which no summary can copy.

        After a function's first few walks, only a new caller, container or function among the arguments earns another.
        Each counts by itself, because the number of their combinations grows with every level of calls.
        """
        node, stack = obj.detail.node, self._stack
        given = (ref.obj for value in arguments.all() for ref in value.refs if ref.shared)
        keys = [(node, at) for at in (site, *(each.site for each in given if is_mutable(each) or function_in(each)))]
        is_first_few = stack.counts[node] < _WALKS_IN_ONE_STACK and self._walks_for_all[node] < _WALKS_IN_ALL_STACKS
        if not is_first_few and all(key in stack.results for key in keys):
            taints = self._heap.flatten(arguments.all()[node.binding != "plain" :])
            return union(stack.results[key] for key in keys[1:] or keys).join(Value((), taints))
        stack.counts[node] += 1
        self._walks_for_all[node] += 1
        result = self._walk(obj, self._bind(obj, arguments, site), arguments.get(0))
        stack.results.update(dict.fromkeys(keys, result))
        return result

    def _captured(self, function: Obj) -> Variables:
        """The request's variables that a closure names, and those that the closures among them name."""
        found: Variables = {}
        closures = [function]
        for closure in closures:
            for name, value in self._outer_variables(closure.detail):
                found[f"outer {name}"] = found.get(f"outer {name}", UNKNOWN).join(value)
                closures += [obj for obj in value.objects(FUNCTION) if not obj.shared and obj not in closures]
        return found

    def _outer_variables(self, closure: Closure) -> Iterator[tuple[str, Value]]:
        scope = closure.scope
        while scope and not scope.shared:
            yield from ((name, scope.slots[name]) for name in self._names_in(closure.node) if name in scope.slots)
            scope = scope.detail

    def _can_afford(self, node: ir.Function) -> bool:
        """Each function that is reached adds to the work that is allowed, which so stays in proportion to the code."""
        lines = (node.span.end_lineno or node.span.lineno) - node.span.lineno + 1
        if node not in self._stack.walked:
            self._lines_left += lines * _MAX_MEAN_WALKS
        elif self._lines_left < lines:
            return False
        self._lines_left -= lines
        return True

    def _walk(self, obj: Obj, given: Variables, receiver: Value) -> Value:
        closure: Closure = obj.detail
        node, source, typed = closure.node, obj.site.source, self._inference.typed
        self._program.check_deadline()
        if not self._can_afford(node):
            self._program.problems.setdefault(source, "is called in more ways than the scanner can follow")
            return Value((), self._heap.flatten(given.values()))
        self._stack.walked.add(node)
        scope = self._heap.new(SCOPE, obj.site, detail=closure.scope)
        scope.slots = given
        if self._heap.request:
            self._stack.reached.add(node)
            for parameter in node.parameters:
                if names_turns(parameter.name):
                    given[parameter.name] = self._inference.as_turns(parameter.name, given[parameter.name], obj.site)
                elif parameter.annotation:
                    given[parameter.name] = typed(given[parameter.name], parameter.annotation, source, closure.scope)
        frame = Frame(source, scope, scope, receiver, obj.owner)
        self._interpreter.run(node.body, frame)
        if node.returns and self._heap.request:
            return typed(frame.result, node.returns, source, closure.scope)
        return frame.result

    def _bind(self, obj: Obj, arguments: CallArguments, site: Site) -> Variables:
        closure: Closure = obj.detail
        given: Variables = {}
        named, spread, position = dict(arguments.named), arguments.spread, 0
        for parameter in closure.node.parameters:
            name, kind = parameter.name, parameter.kind
            if kind == "plain" and position < len(arguments.positional):
                given[name], position = arguments.positional[position], position + 1
            elif kind == "rest":
                supplied = arguments.supply(parameter, None, obj) if arguments.supply else spread
                given[name] = self._heap.new_list(site, union(arguments.positional[position:]).join(supplied))
            elif kind == "keywords":
                keywords = self._heap.new(DICT, site)
                keywords.slots.update(named.items())
                if spread.taints:
                    keywords.slots[ITEMS] = Value((), spread.taints)
                given[name] = value_of(keywords)
            elif name in named:
                given[name] = named.pop(name)
            elif arguments.supply:
                given[name] = arguments.supply(parameter, closure.defaults.get(name), obj)
            elif spread is UNKNOWN:
                given[name] = closure.defaults.get(name, UNKNOWN)
            else:
                default = closure.defaults.get(name, UNKNOWN)
                refs = spread.refs + tuple(ref for ref in default.refs if is_mutable(ref.obj))
                given[name] = Value(refs, field_of(spread.taints, name, site))
        return given


def _names_in(function: ir.Function) -> list[str]:
    names: list[str] = []
    for node in (node for statement in function.body for node in ir.walk(statement)):
        if isinstance(node, ir.Name):
            names.append(node.name)
        elif isinstance(node, ir.Function):
            names += _names_in(node)
    own = {parameter.name for parameter in function.parameters}
    return [name for name in dict.fromkeys(names) if name not in own]


def _takes_arguments(function: ir.Function) -> bool:
    return function.name != ir.CONSTRUCTOR and len(function.parameters) > (function.binding != "plain")
