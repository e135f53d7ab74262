"""Objects from files that were not scanned. The way that they are used can show what they are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from partywall.config.scan import Stateful
from partywall.scan import ir
from partywall.scan.analysis.arguments import LibraryCall, opaque
from partywall.scan.analysis.assumed_stores import MISSING, MISSING_HISTORY, MISSING_INDEX
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.missing_code.functions import MissingFunctions, passes_more_than_text, positional_nodes
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.values import (
    DICT,
    INSTANCE,
    LIST,
    NAME,
    NO_TAINTS,
    OPAQUE,
    UNKNOWN,
    Data,
    Obj,
    Ref,
    StoredData,
    Taints,
    Value,
    keeps,
    value_of,
)
from partywall.scan.knowledge.words import (
    answers,
    is_about_history,
    is_conversational,
    names_a_history,
    remembers,
    suggests_history,
    takes_a_message,
    use_of_history,
    use_of_store,
)

_COLLECTIONS = MISSING_INDEX.model_copy(update={"ids": ("collection_name", "index_name"), "stored": "outside"})
_THREADS = Stateful(library=MISSING, made_by=("*",), keeps="histories", ids=("thread_id",), stored="outside")
# Unlike a thread, a session is filed under its user.
_SESSIONS = _THREADS.model_copy(update={"ids": ("user_id", "session_id")})
_IDS = ("thread_id", "user_id", "session_id")
_CONVERSATION_IDS = ("session_id", "sessionId", "thread_id", "threadId", "conversation_id", "conversationId")
_SYNONYMS = dict.fromkeys(("sid", "conv_id", "conversation_id"), "session_id")
_OWNER_IDS = ("user_id", "userId", "user")
_CHAT = re.compile(r"(?:(?:^|\.)(?:chat|chat_session|convo)|[a-z]Chat|[cC]hatSession)$")
_STORES = (("checkpointer", "thread_id", _THREADS), ("session_service", "session_id", _SESSIONS))


@dataclass
class MissingObjects(AnalysisPart):
    _stores: LibraryStores
    _functions: MissingFunctions

    def __post_init__(self) -> None:
        super().__post_init__()
        self._with_history: set[Obj] = set()

    def note_arguments(self, call: LibraryCall) -> None:
        """Whatever a model library is given as its memory is a memory, wherever it was defined."""
        if not call.arguments.named or call.origin not in ("model", "project"):
            return
        holders = self._stores.holders(call.arguments) if call.origin == "model" else []
        given = [(value, MISSING_HISTORY) for value in holders]
        given += [(call.arguments.named.get(argument, UNKNOWN), row) for argument, _, row in _STORES]
        for value, row in given:
            for obj in value.objects(NAME, OPAQUE):
                if self._knowledge.origin(obj.name) == "project" and not self._stores.behind(Ref(obj)).refs:
                    obj.library = row

    def interpret_call(self, call: LibraryCall, given: Sequence[Ref], taints: Taints) -> LibraryCall:
        """What the arguments of a missing function show: that it continues a history, and under which ids."""
        if Data.TEXT in taints and any(
            ref.shared and (keeps(ref) == "history" or ref.obj.library is _COLLECTIONS) for ref in given
        ):
            call = call._replace(traits=call.traits | {"talks"})
        if Data.UPLOAD in taints and _collection_in(call):
            call = call._replace(traits=call.traits | {"writes"})
        names = (_SYNONYMS.get(name) or name.removesuffix("_id") + "_id" for name in _spelt(call))
        ids = {name: value for name, value in zip(names, call.arguments.positional, strict=False) if name in _IDS}
        named = ids | call.arguments.named
        is_keyed = not named.keys().isdisjoint(_IDS)
        # Under any name, another of the caller's ids may be part of the key.
        others = (value for value in call.arguments.all() if all(value is not named.get(name) for name in _IDS))
        owner = next(
            (value for value in others if Data.IDENTITY in value.taints and Data.TEXT not in value.taints), None
        )
        if is_keyed and owner:
            named = {"user_id": owner} | named
        is_asked = answers(call.method) or remembers(call.method) or takes_a_message(call.method)
        if is_keyed and Data.TEXT in taints and is_asked:
            call = call._replace(traits=call.traits | {"talks"})
        elif is_keyed and (use := use_of_store(call.name)):
            call = call._replace(traits=call.traits | {f"{use}s", "keyed"})
        elif not is_keyed and Data.TEXT in taints and not any(map(self._may_hold_an_id, call.arguments.all())):
            self._functions.fill_passed_histories(call)
        return call._replace(arguments=replace(call.arguments, named=named)) if is_keyed else call

    def talk_over_http(self, call: LibraryCall) -> None:
        """A server that is sent a user's text with a conversation's id keeps that conversation."""
        stores = self._stores
        in_url = (taint for taint in call.arguments.get(0, "url").taints if isinstance(taint, StoredData))
        pointers = frozenset(taint for taint in in_url if taint.write.place.name.endswith(_CONVERSATION_IDS))
        ids = [Value((), pointers)] if pointers else stores.ids_in(call.arguments, _CONVERSATION_IDS)
        if ids:
            owners = stores.ids_in(call.arguments, _OWNER_IDS)
            # With a constant for an owner too, the conversation's id is still the one to name.
            ids += [owner for owner in owners if not owner.refs]
            stores.talk_to(stores.select_by_id(MISSING_HISTORY, ids, None, call.name, call.site), call.site)

    def collection_named_by(self, call: LibraryCall) -> Value:
        """Missing code that is given the name of a collection works on that collection."""
        names = _collection_in(call) if call.origin == "project" else []
        return self._stores.select_by_id(_COLLECTIONS, names, None, call.name, call.site) if names else UNKNOWN

    def note_attribute(self, holder: Ref, name: str) -> None:
        """An object with an attribute such as `chat_history` has one history."""
        obj = holder.obj
        is_missing = obj.kind is OPAQUE and holder.shared and self._knowledge.origin(obj.name) == "project"
        if is_missing and names_a_history(name) and not self._stores.behind(holder).refs:
            self._with_history.add(obj)
            self._heap.note_change(obj, cause=(obj, name))

    def is_method(self, ref: Ref) -> bool:
        owner = ref.obj.owner if ref.obj.kind is NAME else None
        return bool(owner and owner.kind is OPAQUE and self._knowledge.origin(owner.name) == "project")

    def stored_beside(self, callee: Ref, call: LibraryCall) -> Taints:
        """A missing method can read the turns that its caller put in the object's attributes."""
        owner = callee.obj.owner
        if owner is None or callee.obj.kind is not NAME or "resets" in call.traits:
            return NO_TAINTS
        self._heap.depend_on(owner)
        names = [name for name in owner.slots if isinstance(name, str) and is_conversational(name)]
        return self._heap.flatten(self._heap.load(Ref(owner, callee.via), name) or UNKNOWN for name in names)

    def store_behind(self, callee: Ref, call: LibraryCall) -> Value:
        owner = callee.obj.owner if callee.obj.kind is NAME else None
        receiver = Ref(owner or callee.obj, callee.via)
        if not receiver.shared:
            return UNKNOWN
        if not call.traits.isdisjoint(("talks", "keyed")) and (row := self._store_named_by(call)):
            store = opaque(callee.obj.site, call.name, shared=True)
            store.library = row
            return value_of(store)
        if _collection_in(call) or any(map(self._may_hold_an_id, call.arguments.all())):
            return UNKNOWN
        if owner is None:
            self._functions.call(call)
            return UNKNOWN
        self._heap.depend_on(owner)
        if owner.library is None and (row := self._guess(owner, call)):
            owner.library = row
            self._heap.note_change(owner)
        return Value((receiver,)) if owner.library else UNKNOWN

    def _store_named_by(self, call: LibraryCall) -> Stateful | None:
        # A user's id alone names a long-term memory, but no conversation.
        stores = [(id_name, row) for _, id_name, row in _STORES] + [("user_id", _SESSIONS)] * remembers(call.method)
        return next((row for id_name, row in stores if self._stores.ids_in(call.arguments, (id_name,))), None)

    def _guess(self, owner: Obj, call: LibraryCall) -> Stateful | None:
        given = self._heap.flatten(call.arguments.all())
        settings = owner.detail.named if owner.kind is OPAQUE else {}
        switched_on = (name for name, value in settings.items() if value.literal)
        names = " ".join([owner.label, owner.name.rpartition(".")[2], *switched_on])
        if not call.traits.isdisjoint(("writes", "ingests")) and Data.UPLOAD in given:
            return MISSING_INDEX
        if "writes" in call.traits and (Data.TURN in given or is_conversational(f"{call.method} {names}")):
            return MISSING_HISTORY
        if owner.kind is OPAQUE and use_of_history(call.method) == "write" and "history" in call.method:
            return MISSING_HISTORY
        # Such as `bot.clear_history()`, which is not told whose.
        has_one_history = is_about_history(call.method) and not call.arguments.positional and not call.arguments.named
        is_asked = "talks" in call.traits or answers(call.method) or takes_a_message(call.method)
        is_sent_text = is_asked and Data.TEXT in given and not passes_more_than_text(call)
        if owner.kind is not OPAQUE:
            return MISSING_HISTORY if is_sent_text and _is_used_as_a_chat(owner, call) else None
        # A framework that calls the method itself may well pass it the caller's history.
        is_named = (
            "talks" in call.traits
            and (suggests_history(names) or "chat_engine" in names)
            and not self._is_handler(owner)
        )
        converses = is_sent_text and (owner in self._with_history or is_named)
        return MISSING_HISTORY if has_one_history or converses else None

    def _is_handler(self, owner: Obj) -> bool:
        request = self._heap.request
        return bool(request and any(ref.obj.owner is owner for ref in request.entry.handler.refs))

    def _may_hold_an_id(self, value: Value) -> bool:
        if value.taints == {Data.FRESH} and not value.may_be(LIST, DICT):
            return True
        return Data.IDENTITY in value.taints | self._heap.flatten([value.only(INSTANCE, DICT)])


def _is_used_as_a_chat(owner: Obj, call: LibraryCall) -> bool:
    """A name may be a module, so only the ways in which Gemini's chats and ConversationChain are used count."""
    if call.method == "predict":
        return suggests_history(owner.label) and [*call.arguments.named] == ["input"]
    is_named = bool(_CHAT.search(ir.dotted(call.site.node).rpartition(".")[0]))
    return is_named and call.method.startswith(("send_message", "sendMessage")) and len(call.arguments.positional) == 1


def _collection_in(call: LibraryCall) -> list[Value]:
    given = (*zip(_spelt(call), call.arguments.positional, strict=False), *call.arguments.named.items())
    return [value for name, value in given if name in _COLLECTIONS.ids]


def _spelt(call: LibraryCall) -> list[str]:
    return [ir.dotted(node).replace(".id", "_id").rpartition(".")[2].lower() for node in positional_nodes(call)]
