"""The functions that are being walked."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from partywall.scan import ir
from partywall.scan.analysis.values import Value
from partywall.scan.sources import Site


class CallStack:
    def __init__(self) -> None:
        self.functions: list[ir.Function] = []
        self.counts = Counter[ir.Function]()
        """How often each function has been walked with no summary."""
        self.results: dict[tuple[ir.Function, Site], Value] = {}
        """What such a walk last gave, by the function and the site of the call or of a shared argument."""
        self.returns: list[tuple[Value, Site]] = []
        """What the outermost function has returned, and where."""
        self.walked: set[ir.Node] = set()
        """Every function that has been walked."""
        self.reached: set[ir.Node] = set()
        """Those of them that a request reached."""

    @contextmanager
    def fresh(self) -> Iterator[None]:
        before = self.functions, self.counts, self.results, self.returns
        self.functions, self.counts, self.results, self.returns = [], Counter(), {}, []
        try:
            yield
        finally:
            self.functions, self.counts, self.results, self.returns = before
