"""What a framework lets any code reach: the caller's input, their session, and the application object."""

import re
from collections.abc import Hashable
from pathlib import Path

from partywall.scan import ir
from partywall.scan.analysis.arguments import LibraryCall, opaque
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import constants_in
from partywall.scan.analysis.values import DICT, SESSION, UNKNOWN, Data, EntryPoint, Obj, Value, tainted, value_of
from partywall.scan.knowledge.words import names_an_id, role_of
from partywall.scan.sources import Site, Source

_SOURCES = {
    "text_sources": Data.TEXT,
    "upload_sources": Data.UPLOAD,
    "identity_sources": Data.IDENTITY,
    "setting_sources": Data.SETTING,
}
_PROVIDED_IDS = ("id", "user")
_GUARDS_ALL = re.compile(r"before_(?:app_)?request|\.middleware\(")
_TESTS_SESSION = re.compile(r"not (?:in )?(?:request\.)?session\b")


class Inputs(AnalysisPart):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._sessions: dict[Hashable, Obj] = {}
        self._applications: dict[Path, Obj] = {}
        self._states: dict[Source, Obj] = {}

    def named(self, name: str, site: Site) -> Value | None:
        """The value of a name such as `flask.request`, which is the current caller's."""
        traits = self._knowledge.traits(name)
        if not traits:
            return None
        if "session_names" in traits:
            return self._session(name.rpartition(".")[2], site)
        is_called = isinstance(site.node, ir.Call) or name.endswith(("_input", "_uploader", "Message", "_identity"))
        kind = _kind_of_source(traits)
        return tainted(kind) if kind and kind is not Data.SETTING and not is_called else None

    def source(self, call: LibraryCall) -> Value | None:
        """The result of a call that asks the caller for something."""
        if "session_makers" in call.traits:
            return value_of(Obj(SESSION, call.site, False))
        kind = _kind_of_source(call.traits)
        if kind is Data.SETTING and role_of(str(call.arguments.get(0, "label").literal)) == "identity":
            kind = Data.IDENTITY
        if kind is None or self._heap.request is None:
            return None
        return tainted(kind).join(constants_in(call.arguments.get(1, "value")) if kind is Data.TEXT else UNKNOWN)

    def field(self, holder: Value, name: str, site: Site) -> Value | None:
        """A field of the request that is no input: `request.session`, `request.app`."""
        if not holder.refs and (Data.TEXT in holder.taints or Data.SOCKET in holder.taints):
            traits = self._knowledge.traits(name)
            if "session_fields" in traits:
                return self._session(name, site)
            if "application_fields" in traits:
                return self.application(site)
            if name == "state" and site.source in self._states:
                return value_of(self._states[site.source])
        return None

    def _session(self, name: str, site: Site) -> Value:
        address = (self._heap.request.entry.site.source if self._heap.request else site.source, name)
        return value_of(
            self._sessions.get(address) or self._sessions.setdefault(address, Obj(SESSION, site, False, name))
        )

    def may_be_unset(self, session: Obj, key: object, site: Site) -> bool:
        """Whether it is an id that a caller's session can lack."""
        request = self._heap.request
        if not isinstance(key, str) or key in _PROVIDED_IDS or not names_an_id(key):
            return False
        if key in session.slots:
            # A cookie's session is empty for a caller who comes straight to this route.
            is_cookie = session.name == "session" and not _GUARDS_ALL.search(site.source.text)
            return bool(is_cookie and request and key not in request.session_keys and not _is_guarded(request.entry))
        self._heap.depend_on((session, key))
        return all(re.findall(rf"(\.get\(\s*)?[\"'.]{re.escape(key)}\b", site.source.text))

    def note_application(self, obj: Obj) -> None:
        if obj.shared:
            path = obj.site.source.path
            self._applications[path] = obj
            self._applications.setdefault(path.parent, obj)

    def note_state(self, state: Value) -> None:
        """Starlette gives each request a shallow copy of the dict that the lifespan function yields."""
        for obj in state.objects(DICT):
            self._states[obj.site.source] = Obj(SESSION, obj.site, False)
            self._states[obj.site.source].slots.update(obj.slots)

    def application(self, site: Site) -> Value:
        path = site.source.path
        found = next((self._applications[near] for near in (path, *path.parents) if near in self._applications), None)
        return value_of(found or self._applications.setdefault(path, opaque(site, "app", shared=True)))


def _kind_of_source(traits: frozenset[str]) -> Data | None:
    return next((kind for trait, kind in _SOURCES.items() if trait in traits), None) if traits else None


def _is_guarded(entry: EntryPoint) -> bool:
    """Whether a handler may turn away a caller with no session: by a test, or by a decorator beside its route."""
    node = entry.site.node
    is_decorated = isinstance(node, ir.Function) and len(node.decorators) > 1
    return is_decorated or bool(_TESTS_SESSION.search(entry.site.text))
