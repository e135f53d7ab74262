"""Decide whether a request may share a text that the operator has declared public.

It may only if nothing that the client chose can be rendered ahead of the marker, whatever the template. So this is an
allow-list of plain requests, and any other request is isolated whole.
"""

from dataclasses import dataclass
from typing import Any

import orjson

from partywall.config.gateway import Marking
from partywall.policy.apis import CHAT, MESSAGES, OLLAMA, RESPONSES, names
from partywall.policy.fields import CHOICES, COMMON, SAMPLING
from partywall.policy.tools import Json

SYSTEM_ROLES = ("system", "developer")

_BOOKKEEPING = names("""
    background cache_control client_metadata include keep_alive max_completion_tokens max_output_tokens metadata options
    priority prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier service_tier
    skip_special_tokens stop_sequences store top_logprobs
""")
_NEVER_RENDERED = COMMON | CHOICES | SAMPLING | _BOOKKEEPING
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", {"type": "auto"}),
    "parallel_tool_calls": (True,),
    "response_format": ({"type": "text"},),
    "text": ({"format": {"type": "text"}},),
    "truncation": ("disabled",),
}
_SYSTEM_AND_TURNS = {
    CHAT: ("", "messages"),
    OLLAMA: ("", "messages"),
    MESSAGES: ("system", "messages"),
    RESPONSES: ("instructions", "input"),
}
_PLAIN_TURN = names("type role content")
_PLAIN_PART = names("type text cache_control prompt_cache_breakpoint")


@dataclass(frozen=True, slots=True)
class PublicPrefix:
    """The declared text that a request begins with, and where the request holds it."""

    text: str
    holder: Json
    field: str


class PublicPrefixes:
    """The texts and tool lists that are public at one upstream."""

    def __init__(self, settings: Marking) -> None:
        # An editor may have added a last line end, or changed the line ends. The longest match is tried first.
        spellings = {form for text in settings.public_texts for form in (text, text.rstrip())}
        spellings |= {text.replace("\n", "\r\n") for text in spellings}
        self._texts = sorted(spellings, key=len, reverse=True)
        self._tool_lists = settings.public_tools

    def find(self, api: str, body: Json) -> PublicPrefix | None:
        """Return the prefix that `body` may share. Its tools are then the operator's copy, in the operator's order."""
        if not self._texts or api not in _SYSTEM_AND_TURNS:
            return None
        system_field, turns_field = _SYSTEM_AND_TURNS[api]
        others = body.keys() - _NEVER_RENDERED - {turns_field, "tools", *system_field.split()}
        if not all(body[name] in (None, [], {}, *_DEFAULTS.get(name, ())) for name in others):
            return None
        tools, turns = body.get("tools"), body.get(turns_field, [])
        if api == RESPONSES and isinstance(turns, str):
            turns = [{"role": "user", "content": turns}]
        if (tools and tools not in self._tool_lists) or not _opens_plainly(turns):
            return None
        if system_field and body.get(system_field):
            holder, field = body, system_field
        elif api != MESSAGES and turns[0]["role"] in SYSTEM_ROLES:
            holder, field = turns[0], "content"
        else:
            return None
        opening = _first_text(holder[field])
        text = next((text for text in self._texts if opening.startswith(text)), None)
        if text and tools:
            body["tools"] = orjson.loads(orjson.dumps(self._tool_lists[self._tool_lists.index(tools)]))
        return PublicPrefix(text, holder, field) if text else None


def _opens_plainly(turns: Any) -> bool:
    """Templates move system messages and their tools to the front. Some drop them, and then the first turn leads."""
    if not isinstance(turns, list):
        return False
    after_user_turn = False
    for turn in turns:
        if not isinstance(turn, dict) or "tools" in turn:
            return False
        role = turn.get("role")
        if str(role).lower() in SYSTEM_ROLES or not after_user_turn:
            if role not in (*SYSTEM_ROLES, "user") or not _is_plain(turn):
                return False
            after_user_turn |= role == "user"
    return after_user_turn


def _is_plain(turn: Json) -> bool:
    only_text = all(turn[name] in (None, []) for name in turn.keys() - _PLAIN_TURN)
    return only_text and turn.get("type") in (None, "message") and bool(_first_text(turn.get("content")))


def _first_text(content: Any) -> str:
    """Return the text that `content` opens with, or nothing if it holds more than text. Engines move images ahead."""
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        content = content[0]["text"]
    return content if isinstance(content, str) else ""


def _is_text_part(part: Any) -> bool:
    is_text = isinstance(part, dict) and part.get("type") in ("text", "input_text")
    return is_text and _PLAIN_PART.issuperset(part) and isinstance(part.get("text"), str)
