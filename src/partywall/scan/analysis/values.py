"""What the analysis computes with: objects, references to them, and taints that say where data came from."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, StrEnum, auto
from functools import reduce
from typing import Any, NamedTuple

from partywall.config.scan import Framework, Service, Stateful
from partywall.scan.sources import Site

_FEW_REFS, _MAX_REFS = 6, 24


class Data(StrEnum):
    """A kind of data that belongs to the caller who is being followed."""

    __hash__ = str.__hash__

    TEXT = auto()
    UPLOAD = auto()
    REPLY = auto()
    """A model's answer."""
    RESULT = auto()
    """What code that we cannot see made of the caller's text."""
    TURN = auto()
    """Shaped like a chat message."""
    IDENTITY = auto()
    SETTING = auto()
    """Chosen by the caller from a few values, so it is neither private nor a key."""
    FRESH = auto()
    """May differ in each request, like a new UUID."""
    SOCKET = auto()
    """The caller's open connection."""


CONTENT = frozenset({Data.TEXT, Data.UPLOAD, Data.REPLY, Data.RESULT})
IDS = frozenset({Data.IDENTITY, Data.FRESH})


class Cause(StrEnum):
    """Why a place is common to all callers."""

    PROCESS = auto()
    DEFAULT = auto()
    CACHE = auto()
    CONSTANT = auto()
    FALLBACK = auto()
    TEMPLATE = auto()
    POINTER = auto()
    LISTING = auto()


class Place(NamedTuple):
    """The shared object or id that a finding is about."""

    cause: Cause
    site: Site
    name: str
    library: Stateful | Service | None = None
    related: tuple[tuple[str, Site], ...] = ()

    @property
    def identity(self) -> tuple[Site, str]:
        """The attributes of one object share its site, but are apart."""
        return self.site, self.name.partition("[")[0]


@dataclass(eq=False)
class EntryPoint:
    framework: Framework
    site: Site
    name: str
    handler: "Value"
    is_administrative: bool = False
    serves_one_user: bool = False
    inputs: "tuple[Ref, ...] | None" = None
    """The page's components that fill the handler's parameters, where they are listed."""
    outputs: "tuple[Ref, ...]" = ()
    is_guessed: bool = False
    """Whether it is no handler, but a function that is taken to be called by one."""
    is_hosted: bool = False
    """Whether the handler is an agent, or makes one, that a platform serves."""


@dataclass(eq=False, slots=True)
class Write:
    """A request's write to a shared place. There is one of these for all the requests that write alike."""

    place: Place
    site: Site
    entry: EntryPoint
    data: frozenset[Data]
    grows: bool
    may_name_owner: bool = True
    """False if it stored only records with no field for an id, which no comparison can then pick out by owner."""
    raced: bool = False
    """Seen by a request that had first reset the place, so only an overlapping request can have made it."""
    _opposite: "Write | None" = None

    def with_race(self, raced: bool) -> "Write":
        if raced is self.raced:
            return self
        self._opposite = self._opposite or replace(self, raced=raced, _opposite=self)
        return self._opposite


class StoredData(NamedTuple):
    """Data that some caller left in a shared place."""

    data: Data
    write: Write


class Fallback(NamedTuple):
    """An id that is a constant for callers who send none. Each walk of the line that spells it gives an equal one."""

    slot: Hashable
    place: Place


Taint = Data | StoredData | Fallback
Taints = frozenset[Taint]
NO_TAINTS: Taints = frozenset()


def merged(first: Taints, second: Taints) -> Taints:
    """Their union. Many values carry the same large set, so it is not copied unless it grows."""
    if first is second or not second:
        return first
    if len(first) < len(second):
        first, second = second, first
    return first if second <= first else first | second


def has_content(taints: Taints) -> bool:
    """Whether they include content, be it this caller's or what another stored."""
    return any((taint.data if isinstance(taint, StoredData) else taint) in CONTENT for taint in taints)


def has_turns(taints: Taints) -> bool:
    return Data.TURN in taints or Data.REPLY in taints


class ObjKind(IntEnum):
    CONSTANT = auto()
    LIST = auto()
    TUPLE = auto()
    DICT = auto()
    SESSION = auto()
    SCOPE = auto()
    MODULE = auto()
    FUNCTION = auto()
    PARTIAL = auto()
    CLASS = auto()
    INSTANCE = auto()
    ANY_KEY = auto()
    """A key of a store that holds every caller's conversations."""
    NAME = auto()
    """Something outside the scanned files, known by its dotted name."""
    OPAQUE = auto()
    """What a call to such a name returned."""


# Looking a member up on its enum is slow, and these are compared all the time.
CONSTANT, LIST, TUPLE, DICT, SESSION, SCOPE, MODULE, FUNCTION, PARTIAL, CLASS, INSTANCE, ANY_KEY, NAME, OPAQUE = ObjKind
CALLABLES = (FUNCTION, PARTIAL)
CONTAINERS = (LIST, TUPLE, DICT, SESSION)
EXTERNAL = (NAME, OPAQUE)


class Slot(Enum):
    """Slots that no source code can name."""

    __hash__ = object.__hash__

    ITEMS = auto()
    OWN = auto()
    """Whatever is stored under a key that belongs to the caller."""
    BY_TEXT = auto()
    """Whatever is stored under a user's text or their file's name. Only a reader of the whole dict gets another's."""
    CHOICE = auto()
    """Whatever is stored under a setting."""
    PARTS = auto()
    """The stateful objects and the callbacks that a library object was built from."""
    FACTORY = auto()
    BASE = auto()


ITEMS, OWN, BY_TEXT, CHOICE, PARTS, FACTORY, BASE = Slot


class Obj:
    """One abstract object. `shared` says that it was made once for the whole process."""

    __slots__ = (
        "allocated_at",
        "cause",
        "detail",
        "kind",
        "label",
        "library",
        "name",
        "owner",
        "shared",
        "site",
        "slots",
    )

    def __init__(self, kind: ObjKind, site: Site, shared: bool, name: str = "", detail: Any = None) -> None:
        self.kind = kind
        self.site = site
        self.shared = shared
        self.name = name
        # A constant's value, a Closure, a ClassInfo, an instance's class, a scope's parent, an opaque call's arguments.
        self.detail = detail
        self.slots: dict[Hashable, Value] = {}
        # The variable that first held it, and the object that it is an attribute of.
        self.label = ""
        self.owner: Obj | None = None
        self.cause: tuple[Cause, Site] | None = None
        self.library: Stateful | Service | None = None
        # When a request made it, by the heap's clock. It is 0 for one that outlives the request.
        self.allocated_at = 0


class Ref(NamedTuple):
    """An object made in a request is shared only for those who reach it `via` a write to a shared place."""

    obj: Obj
    via: Write | None = None

    @property
    def shared(self) -> bool:
        return self.obj.shared or self.via is not None


class Value:
    """The objects that an expression may point to, and the taints that it may carry. It is immutable."""

    __slots__ = ("refs", "taints")

    def __init__(self, refs: tuple[Ref, ...] = (), taints: Taints = NO_TAINTS) -> None:
        self.refs = refs
        self.taints = taints

    def join(self, other: "Value") -> "Value":
        if other is self or other is UNKNOWN:
            return self
        if self is UNKNOWN:
            return other
        refs = self.refs or other.refs
        if self.refs and other.refs and len(both := dict.fromkeys(refs + other.refs)) > len(refs):
            refs = _widened(both) if len(both) > _FEW_REFS else tuple(both)
        return Value(refs, merged(self.taints, other.taints))

    def objects(self, *kinds: ObjKind) -> list[Obj]:
        return [obj for obj, _ in self.refs if obj.kind in kinds]

    def only(self, *kinds: ObjKind) -> "Value":
        """The references to objects of these kinds, with no taints."""
        return Value(tuple(ref for ref in self.refs if ref.obj.kind in kinds))

    def may_be(self, *kinds: ObjKind) -> bool:
        for obj, _ in self.refs:  # noqa: SIM110 - twice as fast as any()
            if obj.kind in kinds:
                return True
        return False

    @property
    def literal(self) -> Any:
        return self.refs[0].obj.detail if len(self.refs) == 1 and self.refs[0].obj.kind is CONSTANT else None


UNKNOWN = Value()


def _widened(given: Iterable[Ref]) -> tuple[Ref, ...]:
    """Keep one of the objects that requests made at each site. If too many are left, drop constants first."""
    by_origin: dict[Hashable, Ref] = {}
    for ref in given:
        obj, via = ref
        if obj.shared:
            by_origin[ref] = ref
        else:
            by_origin[obj.site.node, via, obj.detail[0].refs if obj.kind is PARTIAL else obj.name] = ref
    refs = tuple(by_origin.values())
    if len(refs) > _MAX_REFS:
        constants = [ref for ref in refs if ref.obj.kind is CONSTANT]
        refs = (*constants[:2], *(ref for ref in refs if ref.obj.kind is not CONSTANT))
    return refs if len(refs) <= _MAX_REFS else refs[: _MAX_REFS // 2] + refs[-_MAX_REFS // 2 :]


def joined(refs: Iterable[Ref], taints: Taints) -> Value:
    distinct = dict.fromkeys(refs)
    return Value(_widened(distinct) if len(distinct) > _FEW_REFS else tuple(distinct), taints)


def value_of(obj: Obj) -> Value:
    return Value((Ref(obj),))


def tainted(*taints: Taint) -> Value:
    return Value((), frozenset(taints))


def constant(detail: object, site: Site, label: str = "") -> Obj:
    obj = Obj(CONSTANT, site, True, "", detail)
    obj.label = label
    return obj


def union(values: Iterable[Value]) -> Value:
    given = [value for value in values if value is not UNKNOWN]
    if len(given) < 2:
        return given[0] if given else UNKNOWN
    return joined([ref for value in given for ref in value.refs], reduce(merged, [value.taints for value in given]))


def root_of(ref: Ref) -> Ref:
    """The object that a chain of attributes starts from."""
    obj = ref.obj
    while obj.kind is NAME and obj.owner:
        obj = obj.owner
    return ref if obj is ref.obj else Ref(obj, ref.via)


def keeps(ref: Ref) -> str | None:
    return ref.obj.library.keeps if ref.obj.library else None


def is_mutable(obj: Obj) -> bool:
    return obj.kind in (LIST, DICT, INSTANCE) or obj.library is not None


def is_none(obj: Obj) -> bool:
    return obj.kind is CONSTANT and obj.detail is None


def is_record(obj: Obj) -> bool:
    """Whether it is an instance of a dataclass or a model."""
    return obj.kind is INSTANCE and bool(obj.detail.detail.fields)


def is_service(obj: Obj) -> bool:
    """Whether it is an instance of any other class of the project."""
    return obj.kind is INSTANCE and not is_record(obj)


def function_in(obj: Obj) -> Obj | None:
    """The function that a callable runs, through any arguments that are bound to it."""
    if obj.kind is PARTIAL:
        return next(filter(None, (function_in(inner) for inner, _ in obj.detail[0].refs)), None)
    return obj if obj.kind is FUNCTION else None
