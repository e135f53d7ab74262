"""Plain functions from files that were not scanned, called with no id. What they keep, they keep for everyone."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from partywall.config.scan import Stateful
from partywall.scan import ir
from partywall.scan.analysis.arguments import LibraryCall, opaque
from partywall.scan.analysis.assumed_stores import MISSING_HISTORY, MISSING_INDEX
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.tables import Tables
from partywall.scan.analysis.values import ITEMS, NAME, NO_TAINTS, Data, Obj, Ref, Taints, tainted, value_of
from partywall.scan.knowledge.words import (
    gives_an_answer,
    is_about_history,
    names_a_database,
    names_a_history,
    role_of,
    suggests_history,
    takes_a_message,
    use_of_history,
)

# A helper of theirs can reach the caller's session without being given it.
_AMBIENT_SESSIONS = ("Streamlit", "Chainlit", "Mesop", "NiceGUI")


@dataclass
class MissingFunctions(AnalysisPart):
    _stores: LibraryStores
    _tables: Tables

    def __post_init__(self) -> None:
        super().__post_init__()
        self._assumed: dict[Hashable, Obj] = {}

    def fill_passed_histories(self, call: LibraryCall) -> None:
        """A history that the file never fills, but hands over with a user's text, is there for the callee to fill."""
        for ref in (ref for value in call.arguments.all() for ref in value.refs if ref.obj.shared):
            obj = ref.obj
            is_empty = isinstance(obj.site.node, ir.Items) and not obj.site.node.items and not obj.cause
            is_imported = obj.kind is NAME and not obj.owner and self._knowledge.origin(obj.name) == "project"
            is_named = names_a_history(obj.label) or (is_empty and obj.label == "messages")
            is_history = (is_empty or is_imported) and is_named and obj.label[0].islower()
            if is_history and not use_of_history(call.method) and not _is_changed(obj.label, call.site.source.text):
                self._heap.store(ref, ITEMS, tainted(Data.TEXT, Data.RESULT), call.site)

    def call(self, call: LibraryCall) -> None:
        """`clear_history()` shows that its module has one history, and `ingest(file)` that the app has one index."""
        request = self._heap.request
        if request is None or request.entry.framework.name in _AMBIENT_SESSIONS or not call.method[:1].islower():
            return
        module = call.name.rpartition(".")[0]
        history, index = (call.site.source, module), call.site.source
        given = self._heap.flatten(call.arguments.all())
        is_bare = not call.arguments.positional and not call.arguments.named
        is_asked = "talks" in call.traits or gives_an_answer(call.method) or takes_a_message(call.method)
        if is_bare and is_about_history(call.method) and suggests_history(call.method) and _is_statement(call):
            self._store(history, MISSING_HISTORY, f"history in {module.removeprefix('project.')}", call)
        elif Data.UPLOAD in given and _ingests(call):
            store = self._store(index, MISSING_INDEX, call.method, call)
            self._heap.store(Ref(store), ITEMS, tainted(Data.UPLOAD), call.site)
        elif is_asked and Data.TEXT in given and Data.UPLOAD not in given and _passes_only_text(call):
            self._heap.depend_on(history)
            self._heap.depend_on(index)
            if history in self._assumed:
                self._stores.talk_to(value_of(self._assumed[history]), call.site)
            if index in self._assumed:
                self._heap.expose(self._heap.flatten([value_of(self._assumed[index])]), "helper", call.site)

    def use_database(self, call: LibraryCall) -> Taints:
        """A module for a database or a history, whose functions save and load messages without being told whose."""
        module = call.name.removeprefix("project.").rpartition(".")[0]
        use = use_of_history(call.method)
        request = self._heap.request
        is_ambient = request is not None and request.entry.framework.name in (*_AMBIENT_SESSIONS, "Flask", "Quart")
        is_store = names_a_database(module) or (suggests_history(module) and not is_ambient)
        if use is None or not is_store:
            return NO_TAINTS
        if use == "read":
            return self._tables.selected(self._tables.rows(f"history in {module}", call.site), call.arguments.given())
        if Data.IDENTITY not in self._heap.flatten(call.arguments.all()):
            self._tables.insert(f"history in {module}", call.arguments.all(), call.site, is_turn=False)
        return NO_TAINTS

    def _store(self, address: Hashable, row: Stateful, label: str, call: LibraryCall) -> Obj:
        if address not in self._assumed:
            store = self._assumed[address] = opaque(call.site, call.name, shared=True)
            store.library, store.label = row, label
            self._heap.note_change(address)
        return self._assumed[address]


def passes_more_than_text(call: LibraryCall) -> bool:
    """Beside a text: the caller's own history, or what may be the whole request, with an id inside it."""
    variables = [node.name for node in positional_nodes(call) if isinstance(node, ir.Name)]
    has_history = any(map(suggests_history, (*variables, *call.arguments.named)))
    return has_history or any(role_of(name) != "text" for name in variables)


def positional_nodes(call: LibraryCall) -> Sequence[ir.Node]:
    """How the positional arguments are spelt, if the call is spelt out."""
    nodes = call.site.node.arguments if isinstance(call.site.node, ir.Call) else ()
    return nodes if len(nodes) == len(call.arguments.positional) else ()


def _ingests(call: LibraryCall) -> bool:
    """A function that only processes a file may hand the result back, and one that uploads it may not index it."""
    keeps_it = call.method.startswith(("ingest", "index")) or _is_statement(call)
    return "ingests" in call.traits and keeps_it and not call.method.startswith("upload")


def _is_statement(call: LibraryCall) -> bool:
    source, node = call.site
    return source.lines[call.site.line - 1][: node.span.col_offset].strip() in ("", "await")


def _passes_only_text(call: LibraryCall) -> bool:
    """Whether a text is all that it is given. Anything else may be the caller's own history or index."""
    return len(call.arguments.positional) + len(call.arguments.named) == 1 and not passes_more_than_text(call)


def _is_changed(name: str, text: str) -> bool:
    return (
        any(f"{name}{use}" in text for use in (".append(", ".push(", ".extend(", " +=", "["))
        or f"global {name}" in text
    )
