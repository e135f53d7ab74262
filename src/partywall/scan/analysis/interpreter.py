"""What the parts of the analysis ask of the whole, when they must run some of the program's code."""

from dataclasses import dataclass
from typing import Protocol

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.heap import Heap
from partywall.scan.analysis.values import UNKNOWN, Obj, Value
from partywall.scan.knowledge import Knowledge
from partywall.scan.program import Program
from partywall.scan.sources import Site, Source


@dataclass(slots=True)
class Frame:
    """The variables of the code that is being walked."""

    source: Source
    scope: Obj
    closure: Obj
    """The scope that functions defined here will see. It differs from `scope` in a class body."""
    receiver: Value = UNKNOWN
    defining_class: Obj | None = None
    result: Value = UNKNOWN
    caught: Value = UNKNOWN
    """Inside a handler: its error."""
    undo: dict[str, Value | None] | None = None
    """Inside a branch: what each variable that it assigned was before."""

    def bind(self, name: str, value: Value) -> None:
        slots = self.scope.slots
        if self.undo is not None and name not in self.undo:
            self.undo[name] = slots.get(name)
        slots[name] = value


class Interpreter(Protocol):
    program: Program
    knowledge: Knowledge
    heap: Heap

    def evaluate(self, node: ir.Node, frame: Frame) -> Value: ...

    def run(self, block: ir.Block, frame: Frame) -> bool:
        """Says whether every way through the block returns or throws."""

    def call(self, callee: Value, arguments: CallArguments, site: Site) -> Value: ...

    def call_method(self, receiver: Value, name: str, arguments: CallArguments, site: Site) -> Value: ...

    def attribute(self, holder: Value, name: str, site: Site) -> Value: ...

    def set_attribute(self, holder: Value, name: str, value: Value, site: Site, *, replaces: bool = False) -> None: ...

    def external(self, name: str, site: Site) -> Value:
        """Something that is defined outside the scanned files."""


@dataclass
class AnalysisPart:
    """A subclass declares the other parts that it uses as its fields."""

    _interpreter: Interpreter

    def __post_init__(self) -> None:
        self._program = self._interpreter.program
        self._knowledge = self._interpreter.knowledge
        self._heap = self._interpreter.heap
