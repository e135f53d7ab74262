"""Database tables. A row is everyone's, unless the query that fetches it names the caller."""

import re
from collections.abc import Hashable, Sequence

from partywall.config.scan import Stateful
from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments, LibraryCall, opaque
from partywall.scan.analysis.assumed_stores import ASSUMED_TABLE, TABLE, TABLE_OF_TURNS
from partywall.scan.analysis.footprints import RequestState
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import is_constant, keys_for
from partywall.scan.analysis.values import (
    CALLABLES,
    CONSTANT,
    CONTENT,
    DICT,
    INSTANCE,
    ITEMS,
    LIST,
    NAME,
    NO_TAINTS,
    OPAQUE,
    TUPLE,
    UNKNOWN,
    Cause,
    Data,
    EntryPoint,
    Obj,
    Place,
    Ref,
    StoredData,
    Taint,
    Taints,
    Value,
    has_turns,
    value_of,
)
from partywall.scan.knowledge.words import names_a_table_of_turns
from partywall.scan.sources import Site

_TRAITS = frozenset({"sql_calls", "row_fetches", "row_writes", "row_saves", "row_reads", "row_steps", "row_filters"})
_SQL_WRITE = re.compile(r"\s*(?:insert|replace)\s[\w\s]*?into\s+[\"`\[]?([\w.]+)", re.IGNORECASE)
_SQL_READ = re.compile(r"\s*select\s(?!\s*count\().*?\sfrom\s+[\"`\[]?([\w.]+)", re.IGNORECASE | re.DOTALL)
_SQL_FILTER = re.compile(r"\b(?:where|join)\b", re.IGNORECASE)
# With a user's own login, Supabase filters rows by policies that are not in the code.
_ROW_SECURITY = re.compile(r"auth\.get(?:User|Session|Claims)|await create\w*Client|create\w+Client\(|\bcookies\b")
_NO_FILTERS = frozenset({"sort", "limit", "projection", "orderby", "order", "take", "select", "attributes", "raw"})
_OPTIONS = _NO_FILTERS | {"where"}
_ROLE = re.compile(r"\brole\b", re.IGNORECASE)


class Tables(AnalysisPart):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._tables: dict[Hashable, Obj] = {}
        self._read_only: dict[Hashable, tuple[str, Site, EntryPoint]] = {}
        """The tables that a request read before any wrote to them."""

    def call(self, call: LibraryCall, holder: Obj | None, receiver: Taints) -> Value | None:
        """The rows that a call fetches, or None if it fetches none. `receiver` taints what it is a method of."""
        request, traits = self._heap.request, call.traits
        # A database or a collection that the caller's id selects is their own.
        if request is None or traits.isdisjoint(_TRAITS) or Data.IDENTITY in receiver:
            return None
        if ".from." in call.name and _ROW_SECURITY.search(call.site.source.text):
            return None
        if rows := frozenset(taint for taint in receiver if _is_row(taint)):
            return Value((), self.selected(rows, call.arguments.given()) if "row_filters" in traits else rows)
        if "sql_calls" in traits:
            request.fetched = self._run_sql(call, holder)
            if request.fetched and (callback := call.arguments.positional[-1:]) and callback[0].may_be(*CALLABLES):
                # Node's callbacks take an error first.
                error_and_rows = CallArguments([UNKNOWN, Value((), request.fetched)])
                return self._interpreter.call(callback[0], error_and_rows, call.site)
        if "sql_calls" in traits or "row_fetches" in traits:
            return Value((), request.fetched) if request.fetched else None
        if "row_saves" in traits:
            own = Value((Ref(holder),), receiver) if holder else UNKNOWN
            self._save(call, call.arguments.get(0) if call.arguments.positional else own)
        elif "row_writes" in traits and (name := _table_named_by(call, holder)):
            self.insert(name, call.arguments.all(), call.site, is_turn="role" in call.arguments.named)
        elif "row_reads" in traits and (name := _table_named_by(call, holder)):
            filters = _filters_in(call) if "row_filters" in traits else []
            rows = self.selected(self.rows(name, call.site), filters)
            return Value((), rows) if rows else None
        return None

    def _run_sql(self, call: LibraryCall, holder: Obj | None) -> Taints:
        prepared = holder if holder and holder.kind is OPAQUE and holder.name.endswith(".prepare") else None
        statement, *parameters = (prepared.detail.positional if prepared else []) + call.arguments.all()
        parameters = [value for value in parameters if not value.may_be(*CALLABLES)]
        node = prepared.site.node if prepared else call.site.node
        spelt = ir.walk(node.arguments[0]) if isinstance(node, ir.Call) and node.arguments else ()
        pieces = (part.value for part in spelt if isinstance(part, ir.Constant) and isinstance(part.value, str))
        text = statement.literal if isinstance(statement.literal, str) else "?".join(pieces)
        if written := _SQL_WRITE.match(text):
            self.insert(written[1], [statement, *parameters], call.site, is_turn=bool(_ROLE.search(text)))
        read = _SQL_READ.match(text)
        if read is None or Data.IDENTITY in statement.taints:
            return NO_TAINTS
        if _SQL_FILTER.search(text):
            return self.selected(self.rows(read[1], call.site), parameters[:-1] or [UNKNOWN])
        # The text may have been given its filter somewhere else.
        return NO_TAINTS if Data.IDENTITY in self._heap.flatten(parameters) else self.rows(read[1], call.site)

    def _save(self, call: LibraryCall, record: Value) -> None:
        """`Message(...).save()` and `session.add(Message(...))` write to the table of that class."""
        for obj in record.objects(OPAQUE, INSTANCE):
            name = obj.name.rpartition(".")[2]
            if name[:1].isupper() and not obj.shared and not obj.library:
                keywords = obj.site.node.keywords if isinstance(obj.site.node, ir.Call) else []
                self.insert(name, [record], call.site, is_turn=any(keyword == "role" for keyword, _ in keywords))

    def insert(self, name: str, values: Sequence[Value], site: Site, *, is_turn: bool) -> None:
        taints = self._heap.flatten(values) & {*CONTENT, Data.TURN, Data.IDENTITY}
        if taints.isdisjoint(CONTENT) or Data.UPLOAD in taints:
            return
        self._store(name, TABLE, taints | {Data.TURN} if is_turn else taints, site)

    def assume_turns(self) -> None:
        """A small app's table that is named for conversations holds them, though another file does the writing."""
        for address, (name, site, entry) in self._read_only.items():
            if address not in self._tables and names_a_table_of_turns(name):
                # Messages alone may be a guest book's, so they count only on their way to a model.
                said = {Data.TEXT, Data.TURN} if "message" in name.lower() else {Data.TEXT, Data.TURN, Data.REPLY}
                with self._heap.during(RequestState(entry)):
                    self._store(name, ASSUMED_TABLE, frozenset(said), site)

    def _store(self, name: str, library: Stateful, row: Taints, site: Site) -> None:
        address = (site.source, name.lower())
        if address not in self._tables:
            table = self._tables[address] = opaque(site, name, shared=True)
            self._heap.places.by_id[table] = Place(Cause.CONSTANT, site, name, library)
            self._heap.note_change(address)
        self._heap.store(Ref(self._tables[address]), ITEMS, Value((), row), site)

    def rows(self, name: str, site: Site) -> Taints:
        address = (site.source, name.lower())
        if address in self._tables:
            return self._heap.flatten([value_of(self._tables[address])])
        self._heap.depend_on(address)
        # A large project's queries are often given their filter by a layer that is not followed.
        if self._heap.request and not self._program.is_in_large_project(site.source):
            self._read_only.setdefault(address, (name, site, self._heap.request.entry))
        return NO_TAINTS

    def selected(self, rows: Taints, filters: Sequence[Value]) -> Taints:
        """The rows of others that get past these filters. One that is not certainly common to callers lets none by."""
        if not rows:
            return rows
        fallback = None
        for value in (leaf for given in filters for leaf in _leaves(given)):
            is_fixed = all(is_constant(obj) or isinstance(obj.detail, bool) for obj, _ in value.refs)
            if value.refs and is_fixed and not value.taints:
                continue
            places = (key.place for key in keys_for(value, is_id=True))
            fallback = next((place for place in places if place and place.cause is not Cause.CONSTANT), None)
            if fallback is None:
                return NO_TAINTS
        if fallback is None:
            return rows
        place = fallback._replace(library=TABLE_OF_TURNS)
        return frozenset(
            StoredData(data, self._heap.write_to(place, write.site, write.entry, write.data, grows=True))
            for data, write in (taint for taint in rows if isinstance(taint, StoredData))
            if has_turns(write.data)
        )


def _leaves(value: Value) -> list[Value]:
    """The values inside a filter, such as `{"user": name}` or the parameters of a statement."""
    if value.may_be(LIST):
        # A list does not keep its items apart, so a constant beside an id would pass for that id's default.
        return [UNKNOWN]
    records = value.objects(DICT, TUPLE)
    return [item for record in records for item in record.slots.values()] if records and not value.taints else [value]


def _is_row(taint: Taint) -> bool:
    library = taint.write.place.library if isinstance(taint, StoredData) else None
    return library is not None and library.library == TABLE.library


def _filters_in(call: LibraryCall) -> list[Value]:
    arguments = call.arguments
    if call.method == "where":
        return arguments.given()
    named = [value for name, value in arguments.named.items() if name.lower() not in _NO_FILTERS]
    if arguments.named and arguments.get(0).may_be(DICT) and _OPTIONS.issuperset(map(str.lower, arguments.named)):
        return named
    return [*arguments.positional[:1], *named, *([] if arguments.spread is UNKNOWN else [arguments.spread])]


def _table_named_by(call: LibraryCall, holder: Obj | None) -> str | None:
    callee = call.site.node.callee if isinstance(call.site.node, ir.Call) else None
    receiver = callee.holder if isinstance(callee, ir.Attribute) else None
    if isinstance(receiver, ir.Attribute) and receiver.name in ("objects", "query"):
        return ir.dotted(receiver.holder).rpartition(".")[2]
    if isinstance(receiver, ir.Call) and ir.dotted(receiver).endswith(".query"):
        return ir.dotted(receiver.arguments[0]).partition(".")[0] if receiver.arguments else None
    if holder is None or holder.library:
        return None
    if holder.kind is NAME:
        return holder.name.rpartition(".")[2]
    names = holder.detail.get(0, "name").objects(CONSTANT)
    return next((obj.detail if isinstance(obj.detail, str) else obj.label for obj in names), None)
