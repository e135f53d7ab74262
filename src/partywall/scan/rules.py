"""The rules, and the rule and confidence that an exposure gets."""

from dataclasses import dataclass, replace

from partywall.config.scan import Confidence
from partywall.scan.analysis.assumed_stores import ASSUMED_TABLE, MISSING, TABLE
from partywall.scan.analysis.footprints import Exposure
from partywall.scan.analysis.values import Cause, Data, EntryPoint, Place, has_turns
from partywall.scan.knowledge.words import is_content, is_conversational, suggests_history

CONFIDENCES: tuple[Confidence, ...] = ("high", "medium", "low")


@dataclass(frozen=True)
class Rule:
    id: str
    summary: str
    """Holds {name}, and may hold {library}."""
    meaning: str
    fix: str = ""


_ALL_SEE = "What one user says can reach the model's answer to another, or their page."
PROCESS_HISTORY = Rule(
    "process-history", "{name} lives as long as the process, and holds every user's turns.", _ALL_SEE
)
SHARED_OBJECT = Rule(
    "shared-object", "{name} remembers conversations ({library}), and one serves every user.", _ALL_SEE
)
# An MCP transport remembers no words, but it does decide who gets each reply.
_SHARED_TRANSPORT = replace(
    SHARED_OBJECT,
    summary="{name} is one client's connection ({library}), and it carries every client's requests.",
    meaning="The reply to one client's request can be sent to another client.",
)
CACHED_FACTORY = Rule(
    "cached-factory",
    "{name} holds a conversation, and a cache hands the same one to every user.",
    _ALL_SEE,
    "Cache only what has no history, such as the model or the index.",
)
CONSTANT_ID = Rule(
    "constant-id",
    "The conversation is filed under {name}, which is the same for every user.",
    "The store could keep users apart, but they all continue one conversation.",
    "Use an id that belongs to the caller.",
)
FALLBACK_ID = Rule(
    "fallback-id",
    "The conversation may be filed under {name}, which several users can have.",
    "Users who end up with that id continue each other's conversation.",
    "Refuse a request with no id, or make a random one and return it.",
)
SHARED_ALIAS = Rule(
    "shared-alias",
    "{name} is common to all users, yet is used as one user's conversation.",
    "Conversations that look separate are the same object, or whichever was last selected.",
    "Copy a template deeply for each conversation, and pass the current one as an argument.",
)
RESET_AT_START = Rule(
    "reset-at-start",
    "{name} is reset for each request, but all requests share it.",
    "Requests that overlap see each other's turns. One at a time, the app looks sound.",
    "Make a new one in each request instead of resetting it.",
)
SHARED_INDEX = Rule(
    "shared-index",
    "{name} holds what users upload, and is searched with no filter for the user.",
    "One user's documents can answer another's questions.",
    "Keep one index for each user, or store the owner with each document and filter every search by it.",
)
SHARED_BROADCAST = Rule(
    "shared-broadcast",
    "{name} holds every user's connection, and the model's answer to one is sent on the others.",
    "Whoever is connected reads the answers that others get.",
    "Send the answer on the caller's own connection, or look theirs up by the authenticated user.",
)
RULES = (
    PROCESS_HISTORY,
    SHARED_OBJECT,
    CACHED_FACTORY,
    CONSTANT_ID,
    FALLBACK_ID,
    SHARED_ALIAS,
    RESET_AT_START,
    SHARED_INDEX,
    SHARED_BROADCAST,
)
_BY_CAUSE = {
    Cause.CACHE: CACHED_FACTORY,
    Cause.CONSTANT: CONSTANT_ID,
    Cause.FALLBACK: FALLBACK_ID,
    Cause.TEMPLATE: SHARED_ALIAS,
    Cause.POINTER: SHARED_ALIAS,
}


def confidences_down_to(lowest: Confidence) -> list[Confidence]:
    return list(CONFIDENCES[: CONFIDENCES.index(lowest) + 1])


def judge(exposure: Exposure, entry: EntryPoint) -> tuple[Rule, Confidence]:
    write = exposure.stored.write
    if exposure.audience == "broadcast":
        return SHARED_BROADCAST, "medium"
    if write.place.library and write.place.library.library == "MCP":
        return _SHARED_TRANSPORT, "high"
    if _is_documents(exposure):
        rule, confidence = SHARED_INDEX, _grade_documents(exposure)
    else:
        default = SHARED_OBJECT if write.place.library else PROCESS_HISTORY
        rule, confidence = _BY_CAUSE.get(write.place.cause, default), _grade_history(exposure, entry)
    if (write.raced or exposure.audience == "replay") and rule is not SHARED_ALIAS:
        rule = RESET_AT_START
    is_missing = write.place.library is not None and write.place.library.library == MISSING
    is_field = rule is SHARED_ALIAS or _is_field(write.place)
    if (entry.is_guessed or exposure.is_guessed) and is_field and not write.grows:
        # A guessed call can hand a record of settings to code that never gets it, or that overwrites the field first.
        confidence = "low"
    if entry.is_guessed:
        confidence = "medium" if confidence == "high" else "low"
    if confidence == "high" and (is_missing or exposure.is_guessed or write.raced or rule is FALLBACK_ID):
        confidence = "medium"
    if exposure.audience == "replay" or entry.serves_one_user:
        confidence = "low"
    return rule, confidence


def _is_field(place: Place) -> bool:
    return place.name.endswith("]")


def _is_documents(exposure: Exposure) -> bool:
    write = exposure.stored.write
    if write.place.library and write.place.library.keeps != "anything":
        return write.place.library.keeps == "documents"
    return Data.UPLOAD in write.data and not has_turns(write.data)


def _grade_documents(exposure: Exposure) -> Confidence:
    write = exposure.stored.write
    is_scratch_file = write.place.library is not None and write.place.library.keeps == "anything"
    # What an administrator loads is a knowledge base, and meant for everyone.
    if write.raced or is_scratch_file or write.entry.is_administrative:
        return "low"
    if exposure.audience == "user":
        return "medium" if write.place.library and Data.UPLOAD in write.data else "low"
    return "medium"


def _grade_history(exposure: Exposure, entry: EntryPoint) -> Confidence:
    write = exposure.stored.write
    place, to_model = write.place, exposure.audience == "model"
    if not to_model and entry.is_administrative:
        return "low"
    if place.cause is Cause.LISTING:
        return "medium" if exposure.audience != "helper" and has_turns(write.data) else "low"
    if place.library and place.library.keeps != "anything":
        return "high"
    # A fallback is named after its id. What is filed under a user's id, turn by turn, needs no other name.
    is_named = is_conversational(place.name) or (place.cause is Cause.FALLBACK and write.grows)
    is_turn, has_reply = Data.TURN in write.data, Data.REPLY in write.data
    # A reply stored without its question is more often a tool's argument, or an image.
    is_replayed = to_model and has_reply and Data.TEXT in write.data
    if place.library is TABLE or place.library is ASSUMED_TABLE:
        # A page of rows that have an owner may be a list of titles, or may be filtered in its template.
        is_shown = has_reply and Data.IDENTITY not in write.data
        return "medium" if is_replayed or ((is_turn or is_named) and (to_model or is_shown)) else "low"
    if place.library and not (is_turn or is_named or is_replayed):
        return "low"
    if write.grows:
        if is_turn or (has_reply and is_named) or (to_model and (has_reply or is_named)):
            return "high"
        is_used = Data.RESULT in write.data or exposure.audience == "helper"
        is_used = is_used or suggests_history(place.name) or place.cause is Cause.FALLBACK
        return "medium" if to_model or has_reply or (is_named and is_used) else "low"
    if write.raced:
        return "medium" if is_turn or (is_named and to_model) else "low"
    if is_turn or is_replayed or (is_named and (to_model or has_reply)):
        return "high" if to_model else "medium"
    # A handler that asks with the words it kept last time carries them over. A setting is changed by another route.
    if to_model and write.entry is entry and Data.TEXT in write.data and not _is_field(place):
        return "medium"
    # A value that a model chose and that the page shows, such as a lamp's brightness, is the app's state.
    is_built_in = Data.RESULT in write.data and exposure.audience == "helper"
    return "medium" if sum((has_reply, is_built_in, exposure.audience != "user", is_content(place.name))) > 1 else "low"
