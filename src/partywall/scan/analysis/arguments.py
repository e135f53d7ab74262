"""The arguments of a call, and what is known of a call to a library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from partywall.scan import ir
from partywall.scan.analysis.values import OPAQUE, UNKNOWN, Obj, Value
from partywall.scan.sources import Site

Supply = Callable[[ir.Parameter, Value | None, Obj], Value]


@dataclass(slots=True)
class CallArguments:
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    spread: Value = UNKNOWN
    """What was spread into the call, where it could not be told apart."""
    supply: Supply | None = None
    """Fills the parameters that are left, as a framework does: from the parameter, its default and its function."""

    def given(self) -> list[Value]:
        return [*self.positional, *self.named.values()]

    def all(self) -> list[Value]:
        return [*self.positional, *self.named.values(), self.spread]

    def get(self, position: int, *names: str) -> Value:
        if position < len(self.positional):
            return self.positional[position]
        for name in names:
            if name in self.named:
                return self.named[name]
        return UNKNOWN


class LibraryCall(NamedTuple):
    name: str
    method: str
    traits: frozenset[str]
    origin: str
    arguments: CallArguments
    site: Site


def opaque(site: Site, name: str, *, shared: bool) -> Obj:
    """An object that no call in the program made, such as a table or a conversation on a server."""
    return Obj(OPAQUE, site, shared, name, CallArguments())
