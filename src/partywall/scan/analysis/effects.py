"""What a library call does with a request's data: ask a model, answer a user, or pass it on."""

from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments, LibraryCall
from partywall.scan.analysis.footprints import Exposure
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import field_of
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.values import (
    CALLABLES,
    CONTENT,
    DICT,
    NO_TAINTS,
    OPAQUE,
    Cause,
    Data,
    Obj,
    Place,
    StoredData,
    Taints,
    Value,
    has_content,
    keeps,
    tainted,
    union,
)
from partywall.scan.knowledge.words import gives_an_answer, names_a_prompt
from partywall.scan.sources import Site

_UNKNOWN_ORIGINS = ("project", "library")
_SELECTORS = ("where", "collection_name")


@dataclass
class Effects(AnalysisPart):
    """Each public method carries out a call, and returns the taints of its result."""

    _stores: LibraryStores

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model_calls: set[Site] = set()
        """Those that a request reached."""

    def of_call(self, call: LibraryCall, parts: Value, taints: Taints) -> Taints:
        traits, origin = call.traits, call.origin
        kept = [part for part in parts.refs if part.obj.library]
        taints |= self._stores.call_service(call, taints, is_shared=any(part.shared for part in kept))
        if "talks" in traits and origin == "model":
            taints |= self._run_parts(parts, taints, call.site)
        taints |= self._stores.use(kept, call, taints)
        indexes = tuple(part for part in kept if keeps(part) == "documents")
        if indexes and origin != "framework" and self._selects_by_identity(call.arguments):
            self._heap.note_filter(self._heap.flatten([Value(indexes)]))
        has_history = any(keeps(part) in ("history", "histories") for part in kept)
        is_http = "http_calls" in traits and origin != "project"
        is_talk = "talks" in traits and (origin == "model" or has_history)
        if is_talk or "model_calls" in traits or (is_http and self._is_prompt(call.arguments)):
            return self._ask_model(taints, call.site)
        if origin == "model" and (named := call.arguments.named):
            # A model's library has more ways to take a prompt than any list holds.
            prompts = [value for name, value in named.items() if names_a_prompt(name)]
            self._heap.expose(self._heap.flatten(prompts), "model", call.site, is_guessed=True)
        if (origin == "framework" and not is_http) or (
            "replies" in traits and origin in (*_UNKNOWN_ORIGINS, "standard")
        ):
            self._tell_user(call)
        if origin == "project" or is_http or (origin == "library" and "talks" in traits):
            # What a large project posts, other than a prompt, is telemetry or a webhook.
            if not (is_http and self._program.is_in_large_project(call.site.source)):
                self._heap.expose(taints, "helper", call.site)
            if not taints.isdisjoint(CONTENT):
                is_answer = Data.TEXT in taints and call.method.islower() and gives_an_answer(call.method)
                taints |= {Data.RESULT, Data.REPLY} if is_answer else {Data.RESULT}
        if "turns" in traits:
            return taints | {Data.TURN}
        taints |= self.saved_upload(call, taints)
        is_pure = self._knowledge.is_pure(call.name) or not self._heap.is_per_caller
        return taints if is_pure else taints | {Data.FRESH}

    def of_unknown_method(self, call: LibraryCall, receiver: Taints) -> Taints:
        taints = self._heap.flatten(call.arguments.all()) | receiver
        if "replies" in call.traits:
            self._tell_user(call)
            self._broadcast(call, receiver)
        taints |= self._stores.call_service(call, taints)
        if "model_calls" in call.traits:
            return self._ask_model(taints, call.site)
        if "talks" in call.traits:
            self._heap.expose(taints, "helper", call.site)
        if "saves" in call.traits:
            self.saved_upload(call, taints)
        return taints

    def saved_upload(self, call: LibraryCall, taints: Taints) -> Taints:
        """Once a request has saved an upload, what it loads from disk is taken to be that."""
        request = self._heap.request
        if request is None:
            return NO_TAINTS
        request.saved_upload |= Data.UPLOAD in taints and "saves" in call.traits
        return frozenset({Data.UPLOAD}) if "loaders" in call.traits and request.saved_upload else NO_TAINTS

    def connections_of(self, server: Obj) -> Value:
        """Every user's connection, where a library's server keeps the list."""
        assert self._heap.request
        place = Place(Cause.PROCESS, server.site, server.label or server.name)
        write = self._heap.write_to(place, server.site, self._heap.request.entry, frozenset({Data.SOCKET}), grows=True)
        return tainted(StoredData(Data.SOCKET, write))

    def _tell_user(self, call: LibraryCall) -> None:
        # Of the standard library's ways to write, only http.server's leads to a user.
        is_vague = call.origin != "framework" and "vague_replies" in call.traits
        if is_vague and self._program.is_in_large_project(call.site.source):
            return
        if call.origin != "standard" or call.name.endswith("wfile.write"):
            self._heap.expose(self._heap.shown(call.arguments.all()), "user", call.site)

    def _broadcast(self, call: LibraryCall, receiver: Taints) -> None:
        """A model's answer to one user is sent on the connections that others left in a shared place."""
        sockets = [taint for taint in receiver if type(taint) is StoredData and taint.data is Data.SOCKET]
        sent = self._heap.flatten(call.arguments.all()) if sockets else NO_TAINTS
        if Data.REPLY in sent:
            self._heap.footprint.exposures.update(Exposure(taint, "broadcast", call.site) for taint in sockets)
        elif Data.TEXT in sent:
            # Where users' own words go to everyone too, it is one public room.
            self._heap.note_filter(sockets)

    def _ask_model(self, taints: Taints, site: Site) -> Taints:
        self.model_calls.add(site)
        self._heap.expose(taints, "model", site)
        return frozenset({Data.REPLY if has_content(taints) else Data.FRESH})

    def _run_parts(self, parts: Value, taints: Taints, site: Site) -> Taints:
        """A chain or graph runs the functions that it was built from."""
        state = taints & CONTENT

        def supply(parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
            if "reply_callbacks" in self._knowledge.traits(function.name):
                return Value((), state | {Data.REPLY})
            given = Value((), field_of(state, parameter.name, site))
            # A model that calls a tool leaves out an id which it was never told.
            return given.join(default) if default and default.literal and Data.IDENTITY in given.taints else given

        arguments = CallArguments(supply=supply)
        results = []
        for callback in parts.only(*CALLABLES).refs:
            with self._heap.conditionally():
                results.append(self._interpreter.call(Value((callback,)), arguments, site))
        return self._heap.flatten(results)

    def _is_prompt(self, arguments: CallArguments) -> bool:
        given = union(arguments.all())
        encoded = [obj.detail.get(0) for obj in given.objects(OPAQUE) if "encoders" in self._knowledge.traits(obj.name)]
        keys = (key for body in union([given, *encoded]).objects(DICT) for key in body.slots)
        return any(isinstance(key, str) and "prompt_keys" in self._knowledge.traits(key) for key in keys)

    def _selects_by_identity(self, arguments: CallArguments) -> bool:
        selectors = [value for name, value in arguments.named.items() if name not in ("config", "ids", "api_key")]
        selectors += [Value((), value.taints) for value in arguments.positional if value.taints.isdisjoint(CONTENT)]
        filters = [value for name, value in arguments.named.items() if "filter" in name or name in _SELECTORS]
        return Data.IDENTITY in self._heap.flatten(selectors) or Data.FRESH in self._heap.flatten(filters)
