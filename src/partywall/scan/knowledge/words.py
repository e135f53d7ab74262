"""What programmers' names suggest.

Names sort a caller's input into text, ids and settings, and grade a finding. In `analysis.missing_code` they also
decide whether there is one.
"""

import re
from functools import lru_cache
from typing import Literal

Role = Literal["text", "identity", "address", "setting", "upload"]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TEXT = _set("message messages msg text input query question prompt content history body answer reply response says")
_IDS = _set("id uid sid uuid hash ts key token identifier")
_PEOPLE = _set(
    "user username userid session sessionid author sender from phone email channel thread room guild tenant "
    "customer account owner cookie cookies authorization waid"
)
_LABELS = _set("name number num no code")
_SETTINGS = _set(
    "model provider temperature language lang mode persona personality agent engine voice tokens usage top "
    "limit count enabled stream timestamp time status theme style tone level size character encoding charset "
    "mime locale timezone"
)
_MEASURES = _set("length size count limit tokens timeout threshold")
_CHOSEN = _set("model agent assistant voice character persona")
_UPLOADS = _set("file files upload uploads uploaded pdf pdfs document documents docs attachment attachments elements")
_CONVERSATION = _set(
    "history histories hist conversation conversations convo conv chat chats chatlog messages msgs memory memories "
    "dialog dialogue transcript context turns exchanges historial historico historique mensajes mensagens verlauf "
    "conversacion conversaciones conversa conversas nachrichten cronologia riwayat percakapan"
)
_TABLES_OF_TURNS = _set("ai bot chat chats conversation conversations history histories log logs message messages")
_TURNS = _set("messages history question turns")
_SAID = _set("message msg query prompt input text content")
_MAY_BE_SAID = _SAID | _set("q request state conversation task context")
_PROMPTS = _set("query question prompt input message messages history")
_FLAGS = _set("max min num n include use with has is keep error log")
_CONFIGURES = _set("system instruction instructions config settings template")
_KEEPS_HISTORY = _set("history conversation memory")
_ANSWERS = _set("chat answer response reply respond ask agent chatbot")
_HANDLES = _set("process handle send")
_REPLIES = _set("answer completion reply response")
_DATABASES = _set("db database sql sqlite mongo mongodb postgres mysql storage crud")
_LOADS = _set("get load fetch read retrieve recent latest last")
_SAVES = _set("save add insert store append log")
_REMEMBERS = _set("memory memories remember recall")


@lru_cache(maxsize=16384)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


@lru_cache(maxsize=16384)
def role_of(name: str) -> Role | None:
    """What a field or parameter of this name holds, if the name says."""
    words = _words(name)
    # Pydantic's methods, such as `model_dump`, have nothing to do with a choice of model.
    if not words or words[:2] in (("model", "dump"), ("model", "copy")):
        return None
    if words[-1] in ("ip", "addr", "host", "remote") or "forwarded" in words:
        return "address"
    if words[-1] in _IDS:
        return "setting" if words[0] in _CHOSEN else "identity"
    if words[-1] in _MEASURES or words[-2:] == ("context", "window"):
        return "setting"
    if words[-1] in _UPLOADS or words[0] in _UPLOADS:
        return "upload"
    if not _TEXT.isdisjoint(words):
        return "text"
    if words[-1] in _PEOPLE or (words[-1] in _LABELS and not _PEOPLE.isdisjoint(words)):
        return "identity"
    return None if _SETTINGS.isdisjoint(words) else "setting"


@lru_cache(maxsize=16384)
def names_turns(parameter: str) -> bool:
    """Such as `messages`, `chat_history` and `user_question`, which can hardly be anything but what a user said."""
    words = _words(parameter)
    if not words or not _CONFIGURES.isdisjoint(words) or words[0] in _FLAGS:
        return False
    if words[-1] in ("list", "record", "records"):
        return not {"message", "history"}.isdisjoint(words)
    return words[-1] in _TURNS or (words[0] == "user" and words[-1] in _SAID)


@lru_cache(maxsize=16384)
def may_take_user_text(parameter: str) -> bool:
    """The same, and such as `query`, `state` and `chat_request`, which may be."""
    words = _words(parameter)
    return names_turns(parameter) or (bool(words) and words[-1] in _MAY_BE_SAID and _CONFIGURES.isdisjoint(words))


@lru_cache(maxsize=16384)
def names_a_prompt(variable: str) -> bool:
    """Such as `query` and `message_text`, but not `body`, which may be a log's."""
    return role_of(variable) == "text" and not _PROMPTS.isdisjoint(_words(variable))


def names_a_measure(name: str) -> bool:
    """Such as `max_context_length`, which holds a number whatever it was worked out from."""
    return not _MEASURES.isdisjoint(_words(name)[-1:])


def names_a_model(variable: str) -> bool:
    return _words(variable) in (("model",), ("model", "name"), ("model", "id"), ("provider",))


def is_conversational(name: str) -> bool:
    words = _words(name)
    return not _CONVERSATION.isdisjoint(words) and words[-1] not in _MEASURES


def names_a_table_of_turns(name: str) -> bool:
    """Such as `Message`, `chat_history` and `chatModel`, but not `chat_rooms` or `order_history`."""
    words = [word for word in _words(name) if word not in ("model", "schema", "collection")]
    return bool(words) and _TABLES_OF_TURNS.issuperset(words) and not {"ai", "bot", "log", "logs"}.issuperset(words)


def suggests_history(name: str) -> bool:
    """For a class whose source is missing, such as `ConversationManager`."""
    return not _KEEPS_HISTORY.isdisjoint(_words(name))


def answers(function: str) -> bool:
    return not _ANSWERS.isdisjoint(_words(function))


def gives_an_answer(function: str) -> bool:
    """Such as `ask` and `get_response`, but not `save_chat`."""
    return answers(function) and not use_of_history(function)


def remembers(function: str) -> bool:
    return not _REMEMBERS.isdisjoint(_words(function))


def names_a_database(module: str) -> bool:
    return not _DATABASES.isdisjoint(_words(module))


@lru_cache(maxsize=16384)
def use_of_history(function: str) -> Literal["read", "write"] | None:
    """For a function whose source is missing, such as `load_messages` or `save_message`."""
    words = _words(function)
    if (not is_conversational(function) and "message" not in words) or words[-1] in _REPLIES:
        return None
    return "read" if words[0] in _LOADS else "write" if words[0] in _SAVES else None


def use_of_store(name: str) -> Literal["read", "write"] | None:
    """The same for a dotted name, where the object may say what it keeps: `session_memory.add_turn`."""
    owner, _, method = name.rpartition(".")
    verb = _words(method)[:1]
    if use_of_history(method) or not suggests_history(owner.rpartition(".")[2]):
        return use_of_history(method)
    return "read" if not _LOADS.isdisjoint(verb) else "write" if not _SAVES.isdisjoint(verb) else None


def takes_a_message(function: str) -> bool:
    """Such as `process_message` and `handle`."""
    words = _words(function)
    return bool(words) and words[0] in _HANDLES and (len(words) == 1 or role_of(function) == "text")


def names_a_history(attribute: str) -> bool:
    """Such as `chat_history`, but not the method `clear_history`."""
    words = _words(attribute)
    return bool(words) and words[-1] in _KEEPS_HISTORY and _CONVERSATION.issuperset(words)


def is_about_history(method: str) -> bool:
    words = _words(method)
    if "new" in words[:2]:
        return words[-1] in ("chat", "conversation") and words[0] in ("new", "start")
    if words[:1] in (("clear",), ("reset",)):
        return words == ("reset",) or is_conversational(method)
    return words[:1] == ("get",) and "history" in words and "all" not in words


def is_content(name: str) -> bool:
    """Whether a variable of this name holds something that a user said or sent, rather than how the app is set up."""
    return role_of(name) in ("text", "upload") and _CONFIGURES.isdisjoint(_words(name))


def names_an_id(name: str) -> bool:
    """A name such as HISTORY_KEY is that of a field."""
    return role_of(name) == "identity" and (_words(name)[-1] != "key" or not _PEOPLE.isdisjoint(_words(name)))


def names_a_caller(name: str) -> bool:
    """Such as `user_id` and `chat_id`, but not `workflow_id`, which many callers may name."""
    return names_an_id(name) and not (_PEOPLE | _CONVERSATION).isdisjoint(_words(name))


def is_administrative(name: str) -> bool:
    return not {"admin", "staff", "superuser"}.isdisjoint(_words(name))
