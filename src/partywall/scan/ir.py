"""The intermediate representation that every language is lowered to, and that the analysis reads.

It keeps only what moves data. A promise is its value, so `await` is dropped. Any node may stand as a statement.
The names of its classes go into the fingerprints of findings in JavaScript, so they must not change.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, Protocol

CONSTRUCTOR = "__init__"
DEFAULT_EXPORT = "default"
PROVIDER = "(provider)"
"""The decorator of a class that a dependency container makes one instance of."""


class Span(Protocol):
    """Where a node is in its file. The names are those of Python's syntax trees, whose nodes serve as they are."""

    @property
    def lineno(self) -> int:
        """The first line, from 1."""

    @property
    def col_offset(self) -> int:
        """The bytes of UTF-8 before it on that line."""

    @property
    def end_lineno(self) -> int | None:
        """The last line."""


class Position(NamedTuple):
    """A span for a front end whose parser has none of that shape."""

    lineno: int
    col_offset: int
    end_lineno: int


@dataclass(slots=True, eq=False)
class Node:
    span: Span


Block = Sequence[Node]


@dataclass(slots=True, eq=False)
class Constant(Node):
    """A string, number or truth value. Null and undefined are None."""

    value: object


@dataclass(slots=True, eq=False)
class Name(Node):
    name: str
    outer: bool = False
    """As a target: it is the nearest variable of this name that exists, or else the module's, and not a new one."""
    enclosed: bool = False
    """With `outer`: it is an enclosing function's, even if that has not assigned it yet."""


@dataclass(slots=True, eq=False)
class Attribute(Node):
    holder: Node
    name: str


@dataclass(slots=True, eq=False)
class Index(Node):
    holder: Node
    key: Node


@dataclass(slots=True, eq=False)
class Slice(Node):
    """Some of a list's items. As a target, they are replaced."""

    holder: Node
    to_the_end: bool


@dataclass(slots=True, eq=False)
class Spread(Node):
    """All the items of a value, among a call's arguments or a list's items. As a target, it takes the rest."""

    value: Node


@dataclass(slots=True, eq=False)
class Call(Node):
    """A call, or `new`. A keyword with no name spreads a mapping."""

    callee: Node
    arguments: Sequence[Node] = ()
    keywords: Sequence[tuple[str | None, Node]] = ()


@dataclass(slots=True, eq=False)
class Super(Node):
    """The receiver of the enclosing method, seen as its base class. It stands only in `Call(Attribute(Super))`."""


@dataclass(slots=True, eq=False)
class Items(Node):
    """A list or a set. A `fixed` one is a tuple, which keeps its items apart. As a target, it unpacks by position."""

    items: Sequence[Node]
    fixed: bool = False


@dataclass(slots=True, eq=False)
class Record(Node):
    """A dict or an object literal. An entry with no key spreads another."""

    entries: Sequence[tuple[Node | None, Node]]


Operator = Literal["join", "format", "pipe", "either", "equal", "test"]


@dataclass(slots=True, eq=False)
class Operation(Node):
    """A value computed from others.

    `join` is arithmetic and concatenation, `format` a template string, and `pipe` is `|`. `either` is one of its
    operands. `equal` compares the first two. `test` gives nothing of its operands, and with none is an unknown value.
    """

    operator: Operator
    operands: Sequence[Node]


@dataclass(slots=True, eq=False)
class Comprehension(Node):
    """A list, or with `keyed` a dict, of `item`, which is evaluated after `steps` in a scope of its own."""

    steps: Block
    item: Node
    keyed: bool = False


@dataclass(slots=True, eq=False)
class Each(Node):
    """Any one item of a value. A loop is an assignment of this, followed by `Branches`."""

    value: Node


@dataclass(slots=True, eq=False)
class Import(Node):
    """A module, or one `member` of it. Assigned to a `Name`, it is looked up when the name is first used."""

    specifier: str
    """What `Modules.resolve` is given."""
    member: str | None
    external_name: str
    """The dotted name by which it is known if it is not among the scanned files."""


@dataclass(slots=True, eq=False)
class ImportAll(Node):
    """Binds every variable of a module."""

    specifier: str
    external_name: str


@dataclass(slots=True, eq=False)
class Assign(Node):
    """Its value is the one that it assigns. A target is a Name, Attribute, Index, Slice, Items or Spread."""

    targets: Sequence[Node]
    value: Node
    annotation: Node | None = None


@dataclass(slots=True, eq=False)
class Extend(Node):
    """`target += value`."""

    target: Node
    value: Node


@dataclass(slots=True, eq=False)
class Return(Node):
    """A yield is a return that does not exit."""

    value: Node | None
    exits: bool = True


@dataclass(slots=True, eq=False)
class Throw(Node):
    """A `raise` or a `throw`. The values are the error and its cause."""

    values: Sequence[Node]


@dataclass(slots=True, eq=False)
class Caught(Node):
    """The error that the enclosing handler was entered with."""


@dataclass(slots=True, eq=False)
class Branches(Node):
    """The tests are evaluated, and then one of the blocks runs. Where none need run, one of them is empty."""

    tests: Sequence[Node]
    blocks: Sequence[Block]


@dataclass(slots=True, eq=False)
class Try(Node):
    body: Block
    handlers: Sequence[Block]
    final: Block = ()
    catches_all: bool = False
    """Whether no error of the body can get past the handlers."""


@dataclass(slots=True, eq=False)
class Main(Node):
    """Code that runs only when its file is the program. It counts if the file uses a framework."""

    body: Block


@dataclass(slots=True, eq=False)
class Parameter(Node):
    name: str
    default: Node | None = None
    annotation: Node | None = None
    kind: Literal["plain", "keyword", "rest", "keywords"] = "plain"


Binding = Literal["plain", "method", "classmethod", "property", "cached_property"]


@dataclass(slots=True, eq=False)
class Function(Node):
    """A function as a value. Unless its binding is plain, its first parameter is the receiver: `self` or `this`."""

    name: str
    parameters: Sequence[Parameter]
    lower_body: Callable[[], Block]
    """Most functions are never reached, so a body is lowered when it is first needed."""
    decorators: Sequence[Node] = ()
    binding: Binding = "plain"
    returns: Node | None = None
    _body: Block | None = None

    @property
    def body(self) -> Block:
        if self._body is None:
            self._body = self.lower_body()
        return self._body


class Field(NamedTuple):
    name: str
    annotation: Node | None


@dataclass(slots=True, eq=False)
class Class(Node):
    """A class as a value. What its body assigns belongs to the class; an instance's own is set by CONSTRUCTOR."""

    name: str
    bases: Sequence[Node]
    body: Block
    decorators: Sequence[Node] = ()
    fields: Sequence[Field] = ()
    """The attributes that are declared with a type."""


@dataclass(slots=True, eq=False)
class Module(Node):
    body: Block
    exports: frozenset[str] | None = None
    """The variables that it exports, or None in a language where all of them are."""


def unknown(span: Span) -> Node:
    return Operation(span, "test", ())


def last_of(nodes: Sequence[Node]) -> Node:
    """A node that evaluates them all, and has the value of the last."""
    *earlier, last = nodes
    return Operation(last.span, "either", [Operation(last.span, "test", earlier), last]) if earlier else last


def dotted(node: Node | None) -> str:
    """How an expression is spelt, without its arguments: `client.chats.create`."""
    parts = []
    while isinstance(node, Attribute | Call):
        if isinstance(node, Attribute):
            parts.append(node.name)
        node = node.callee if isinstance(node, Call) else node.holder
    if isinstance(node, Name):
        parts.append(node.name)
    return ".".join(reversed(parts))


def walk(node: Node) -> Iterator[Node]:
    """The node and all those inside it, in the order of the source, without entering the bodies of functions."""
    pending: list[object] = [node]
    while pending:
        part = pending.pop()
        if isinstance(part, Node):
            yield part
            pending += [getattr(part, field.name) for field in reversed(fields(part)[1:]) if field.name != "_body"]
        elif isinstance(part, list | tuple):
            pending += reversed(part)
