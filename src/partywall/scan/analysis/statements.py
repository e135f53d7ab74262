"""Assignments, definitions and control flow. Every branch is taken, and what the branches leave is joined."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.entries import Decorator, Entries
from partywall.scan.analysis.expressions import Expressions
from partywall.scan.analysis.functions import Functions
from partywall.scan.analysis.imports import DeferredImport, Imports
from partywall.scan.analysis.inference import Inference
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.keys import field_of
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.values import (
    CONTAINERS,
    DICT,
    EXTERNAL,
    FUNCTION,
    IDS,
    INSTANCE,
    LIST,
    NO_TAINTS,
    UNKNOWN,
    Data,
    Ref,
    Value,
    union,
    value_of,
)
from partywall.scan.knowledge.words import names_turns, role_of
from partywall.scan.sources import Site

# The value of a statement after which nothing more of its block runs.
_EXITS = Value()
_NOT_CONTENT = IDS | {Data.SETTING}
_RAW_INPUT = {Data.TEXT, Data.SETTING}


@dataclass
class Statements(AnalysisPart):
    _classes: Classes
    _containers: Containers
    _entries: Entries
    _expressions: Expressions
    _functions: Functions
    _imports: Imports
    _inference: Inference
    _stack: CallStack

    def __post_init__(self) -> None:
        super().__post_init__()
        self._evaluate = self._expressions.evaluate
        # Any node may stand as a statement, and some statements as values, so both parts share one table.
        self._handlers: dict[type, Callable[[Any, Frame], Value]] = self._expressions.handlers
        self._handlers |= {
            ir.Assign: self._assignment,
            ir.Branches: self._branches,
            ir.Caught: lambda node, frame: frame.caught,
            ir.Class: self._class,
            ir.Extend: self._extend,
            ir.Function: self._function,
            ir.ImportAll: self._import_all,
            ir.Main: self._main,
            ir.Return: self._return,
            ir.Throw: self._throw,
            ir.Try: self._try,
        }

    def run(self, block: ir.Block, frame: Frame) -> bool:
        handlers = self._handlers
        for node in block:  # noqa: SIM110 - any() would double the depth of the stack
            if handlers[type(node)](node, frame) is _EXITS:
                return True
        return False

    def _assignment(self, node: ir.Assign, frame: Frame) -> Value:
        first = node.targets[0] if type(node.value) is ir.Import and len(node.targets) == 1 else None
        # Branches join what they assign, which needs the values themselves.
        if type(first) is ir.Name and frame.undo is None and not first.outer and first.name not in frame.scope.slots:
            frame.bind(first.name, DeferredImport(Site(frame.source, node.value)))
            return UNKNOWN
        value = self._handlers[type(node.value)](node.value, frame)
        if node.annotation and self._heap.request:
            value = self._inference.typed(value, node.annotation, frame.source, frame.scope)
        for target in node.targets:
            self._assign(target, value, frame)
        return value

    def _assign(self, target: ir.Node, value: Value, frame: Frame) -> None:
        if type(target) is ir.Name:
            self._assign_name(target, value, frame)
        elif isinstance(target, ir.Attribute):
            holder, site = self._evaluate(target.holder, frame), Site(frame.source, target)
            self._inference.note_prompt(target.name, value, site)
            self._expressions.add_to_plain_data(target, holder, [value], frame)
            self._interpreter.set_attribute(holder, target.name, value, site, replaces=frame.undo is None)
        elif isinstance(target, ir.Index):
            holder, key = self._evaluate(target.holder, frame), self._evaluate(target.key, frame)
            site = Site(frame.source, target)
            self._expressions.add_to_plain_data(target, holder, [value], frame)
            self._containers.set_item(holder, key, target.key, value, site, replaces=frame.undo is None)
        elif isinstance(target, ir.Slice):
            holder = self._evaluate(target.holder, frame)
            if target.to_the_end and not self._heap.flatten([value]):
                for ref in holder.refs:
                    self._heap.clear(ref)
            self._expressions.add_to_plain_data(target.holder, holder, [value], frame)
            self._containers.add(holder, self._containers.iterate(value), Site(frame.source, target))
        elif isinstance(target, ir.Items):
            for index, element in enumerate(target.items):
                self._assign(element, self._containers.element(value, index), frame)
        elif isinstance(target, ir.Spread):
            self._assign(target.value, value, frame)

    def _assign_name(self, target: ir.Name, value: Value, frame: Frame) -> None:
        name, scope = target.name, frame.scope
        for obj, _ in value.refs:
            obj.label = obj.label or name
        if value.taints and value.taints <= _RAW_INPUT and role_of(name) == "identity":
            value = Value(value.refs, field_of(value.taints, name, Site(frame.source, target)))
        if value.taints <= _NOT_CONTENT and not value.may_be(*CONTAINERS):
            is_turns = (
                self._heap.is_per_caller and names_turns(name) and self._program.is_in_large_project(frame.source)
            )
            value = self._inference.as_turns(name, value, Site(frame.source, target)) if is_turns else value
        elif not value.may_be(DICT, INSTANCE) and not target.outer:
            self._inference.note_prompt(name, value, Site(frame.source, target))
        while target.outer and name not in scope.slots and scope.detail is not None:
            if target.enclosed and not isinstance(scope.detail.site.node, ir.Function):
                break
            scope = scope.detail
        if scope is not frame.scope:
            self._heap.store(Ref(scope), name, value, Site(frame.source, target))
            return
        if scope.shared and not value.may_be(FUNCTION):
            self._heap.places.declared.setdefault((scope, name), Site(frame.source, target))
        frame.bind(name, value)

    def _extend(self, node: ir.Extend, frame: Frame) -> Value:
        old, added = self._evaluate(node.target, frame), self._evaluate(node.value, frame)
        if old.may_be(LIST):
            self._containers.add(old, self._containers.iterate(added), Site(frame.source, node))
        else:
            self._assign(node.target, Value((), self._heap.flatten([old, added])), frame)
        return UNKNOWN

    def _function(self, node: ir.Function, frame: Frame) -> Value:
        obj = self._functions.define(node, frame)
        decorators = [self._decorator(decorator, frame) for decorator in node.decorators]
        for name, _, site in decorators:
            if "caches" in self._knowledge.traits(name):
                obj.detail.cache = site
        self._entries.note_function(obj, decorators, in_class=frame.scope is not frame.closure)
        return value_of(obj)

    def _decorator(self, node: ir.Node, frame: Frame) -> Decorator:
        """Decorators are known by name, and otherwise taken to leave the function as it is."""
        callee = self._evaluate(node.callee if isinstance(node, ir.Call) else node, frame)
        arguments = self._expressions.arguments(node, frame) if isinstance(node, ir.Call) else CallArguments()
        names = [obj.name for obj in callee.objects(*EXTERNAL)]
        return names[0] if names else ir.dotted(node), arguments, Site(frame.source, node)

    def _class(self, node: ir.Class, frame: Frame) -> Value:
        obj = self._classes.define(node, frame)
        self._entries.note_class(obj)
        return value_of(obj)

    def _import_all(self, node: ir.ImportAll, frame: Frame) -> Value:
        self._imports.import_all(node, frame)
        return UNKNOWN

    def _main(self, node: ir.Main, frame: Frame) -> Value:
        """Outside a file that starts a server, such a block is a command line or a demonstration."""
        if self._program.frameworks_of(frame.source):
            self._join(frame, (partial(self.run, node.body, frame), lambda: False))
        return UNKNOWN

    def _return(self, node: ir.Return, frame: Frame) -> Value:
        # A generator stands for what it yields, which also suits context managers and dependencies.
        if node.value:
            value = self._evaluate(node.value, frame)
            frame.result = frame.result.join(value)
            if len(self._stack.functions) == 1 and self._heap.request:
                self._stack.returns.append((value, Site(frame.source, node)))
        return _EXITS if node.exits else UNKNOWN

    def _throw(self, node: ir.Throw, frame: Frame) -> Value:
        values = [self._evaluate(value, frame) for value in node.values]
        if self._heap.request:
            self._heap.footprint.thrown |= self._heap.flatten(values) - _NOT_CONTENT
        return _EXITS

    def _branches(self, node: ir.Branches, frame: Frame) -> Value:
        for test in node.tests:
            self._evaluate(test, frame)
        return self._join(frame, [partial(self.run, block, frame) if block else None for block in node.blocks])

    def _try(self, node: ir.Try, frame: Frame) -> Value:
        footprint, outer_error = self._heap.footprint, frame.caught
        earlier, footprint.thrown = footprint.thrown, NO_TAINTS
        exits = self.run(node.body, frame)
        frame.caught = Value((), footprint.thrown) if footprint.thrown else UNKNOWN
        footprint.thrown = earlier if node.catches_all else earlier | footprint.thrown
        outcome = self._join(frame, [lambda: exits, *(partial(self.run, block, frame) for block in node.handlers)])
        frame.caught = outer_error
        return _EXITS if self.run(node.final, frame) else outcome

    def _join(self, frame: Frame, branches: Iterable[Callable[[], bool] | None]) -> Value:
        """Each branch walks one way through a statement, and says whether that way returns or throws."""
        slots, outer_undo, request = frame.scope.slots, frame.undo, self._heap.request
        reset_before = request.reset if request else {}
        outcomes: list[dict[str, Value]] = []
        resets = []
        for branch in branches:
            undo: dict[str, Value | None] = {}
            frame.undo = undo
            if branch is None or not branch():
                outcomes.append({name: slots[name] for name in undo} if undo else {})
                resets.append(request.reset if request else reset_before)
            for name, old in undo.items():
                if old is None:
                    del slots[name]
                else:
                    slots[name] = old
            if request:
                request.reset = reset_before
        frame.undo = outer_undo
        for name in {name: None for outcome in outcomes for name in outcome}:
            frame.bind(name, union([outcome.get(name) or self._before(frame, name) for outcome in outcomes]))
        if request and any(reset is not reset_before for reset in resets):
            common = [cell for cell in resets[0] if all(cell in reset for reset in resets)]
            request.reset = {cell: union(reset[cell] for reset in resets) for cell in common}
        return UNKNOWN if outcomes else _EXITS

    def _before(self, frame: Frame, name: str) -> Value:
        value = frame.scope.slots.get(name, UNKNOWN)
        return self._imports.variable(frame.scope, name) or UNKNOWN if type(value) is DeferredImport else value
