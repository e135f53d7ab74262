"""The functions that are being walked."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from partywall.scan import ir
from partywall.scan.analysis.values import Value
from partywall.scan.sources import Site


class CallStack:
    def __init__(self) -> None:
        self.functions: list[ir.Function] = []
        self.counts: dict[Hashable, int] = {}
        """How often each function has been walked with no summary, since the last that has one was entered."""
        self.returns: list[tuple[Value, Site]] = []
        """What the outermost function has returned, and where."""
        self.walked: set[ir.Node] = set()
        """Every function that has been walked."""
        self.reached: set[ir.Node] = set()
        """Those of them that a request reached."""

    @contextmanager
    def fresh(self) -> Iterator[None]:
        before = self.functions, self.counts, self.returns
        self.functions, self.counts, self.returns = [], {}, []
        try:
            yield
        finally:
            self.functions, self.counts, self.returns = before
