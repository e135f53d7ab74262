"""Put a partition's marker ahead of everything that a template can render first.

Templates differ. They lead with the tools, the output schema or the system text; they render only the first or only
the last system message; some move it to the last turn. So each part that can lead gets the marker.
"""

from dataclasses import dataclass
from typing import Any

from partywall.catalogue import BACKENDS
from partywall.config.gateway import Marking
from partywall.policy.apis import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, OLLAMA, RESPONSES, SCORING, TOKENIZE
from partywall.policy.context_length import check_context_length, text_size
from partywall.policy.public import SYSTEM_ROLES, PublicPrefix
from partywall.policy.refusal import RefusedError, refused_field, wrong_type
from partywall.policy.tools import Json, can_lead, forces_a_call, inner, leading_definitions

MARKER_TOOL = "unused"
MARKER_TOOL_DESCRIPTION = "Never call this."
_SHORT_QUESTION = 200
_SCHEMA_FIELDS = frozenset(("response_format", "output_format", "json_schema", "text", "output_config"))
_CHATS = (CHAT, OLLAMA)


@dataclass(slots=True)
class Marker:
    """Marks the bodies of one API for one partition."""

    text: str
    api: str
    settings: Marking

    def apply(self, body: Json) -> None:
        """Edit `body` in place."""
        if self.api == TOKENIZE:
            return
        if self.api == EMBEDDINGS:
            self._refuse_unless_allowed("embeddings", "input", "a marker would change the embedding")
        elif self.api == SCORING:
            self._refuse_unless_allowed("scoring", "documents", "a marker would change the scores")
        elif self.api == COMPLETIONS:
            self._completion(body)
        else:
            self._conversation(body)
            if "tools" in body or "functions" in body:
                self._tools(body, "tools", body.get("tool_choice"))
                self._tools(body, "functions", body.get("function_call"))
            self._schemas(body)
        check_context_length(self.api, body, self.settings)

    def apply_after(self, prefix: PublicPrefix, body: Json) -> None:
        """Put the marker right after the public prefix, and ahead of the other system messages and the first turn."""
        system = prefix.holder[prefix.field]
        self._conversation(body, short_question=0)
        prefix.holder[prefix.field] = self._after(prefix.text, system)
        check_context_length(self.api, body, self.settings)

    def _after(self, public: str, content: str | list[Json]) -> str | list[Json]:
        if isinstance(content, str):
            return public + self._before(content[len(public) :], "content")
        first, *others = content
        # Hosted APIs cache up to a breakpoint at the end of a block, so a block that is all public stays whole.
        if first["text"] == public and BACKENDS[self.settings.backend].system_leads:
            return [first, {"type": first["type"], "text": self.text}, *others]
        return [first | {"text": self._after(public, first["text"])}, *others]

    def _refuse_unless_allowed(self, kind: str, field: str, reason: str) -> None:
        if kind not in self.settings.allow_unisolated:
            message = (
                f"The field '{field}' cannot be isolated on this backend: {reason}. "
                f'The operator can accept that with allow_unisolated = ["{kind}"].'
            )
            raise RefusedError(400, "cannot_isolate", message, field)

    def _before(self, text: Any, field: str) -> str:
        if text is None or text == "":
            return self.text
        if not isinstance(text, str):
            raise wrong_type(field, "a string")
        return f"{self.text}\n{text}"

    def _completion(self, body: Json) -> None:
        prompt = body.get("prompt")
        if not isinstance(prompt, list):
            body["prompt"] = self._before(prompt, "prompt")
        elif prompt and all(isinstance(text, str) for text in prompt):
            body["prompt"] = [self._before(text, "prompt") for text in prompt]
        else:
            self._refuse_unless_allowed("token-prompts", "prompt", "a marker is text, and cannot lead a list of tokens")
        # Some fill-in templates render the suffix first.
        if body.get("suffix"):
            body["suffix"] = self._before(body["suffix"], "suffix")
        if body.get("echo") and body.get("logprobs") is not None:
            raise refused_field("echo", "cannot go with logprobs on this backend: they would spell out the marker")

    def _conversation(self, body: Json, short_question: int = _SHORT_QUESTION) -> None:
        field = "input" if self.api == RESPONSES else "messages"
        turns = body.get(field)
        if self.api == RESPONSES:
            if body.get("truncation") == "auto" and not BACKENDS[self.settings.backend].system_leads:
                self._refuse_unless_allowed("truncation", "truncation", "it could cut the marker off")
            if turns is None or isinstance(turns, str):
                body["instructions"] = self._before(body.get("instructions"), "instructions")
                if turns and self._turns_to_mark([{"role": "user", "content": turns}], short_question):
                    body["input"] = self._before(turns, field)
                return
        if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
            raise wrong_type(field, "a list of objects")
        dialogue, has_system = [], False
        for turn in turns:
            role = turn.get("role")
            if "tools" in turn and isinstance(turn["tools"], list):
                self._describe_tools(turn["tools"])
            if not (isinstance(role, str) and role.lower() in SYSTEM_ROLES):
                dialogue.append(turn)
            elif self.api in _CHATS or not _is_directive(turn):
                turn["content"] = self._content(turn.get("content"), "content")
                has_system |= turn is turns[0]
        for turn in self._turns_to_mark(dialogue, short_question):
            turn["content"] = self._content(turn.get("content"), "content", turn.get("role"))
        self._mark_system_text(body, turns, has_system)

    def _mark_system_text(self, body: Json, turns: list[Json], has_system: bool) -> None:
        """Many templates refuse a second system message, so one is added only where none leads."""
        if self.api in _CHATS:
            if not has_system:
                turns.insert(0, {"role": "system", "content": self.text})
            elif "name" in turns[0]:
                turns[0] = {"role": turns[0]["role"], "content": turns[0]["content"]} | turns[0]
        elif self.api == MESSAGES:
            if "system" in body or not self._continues_thread(body):
                body["system"] = self._content(body.get("system"), "system")
        elif not has_system or any(body.get(name) for name in ("instructions", "previous_response_id", "conversation")):
            body["instructions"] = self._before(body.get("instructions"), "instructions")

    def _continues_thread(self, body: Json) -> bool:
        """A stored thread keeps its marked system text, and refuses another. Engines ignore `thread`."""
        thread = inner(body, "thread") or {}
        continues = thread.get("type") == "continue" and bool(thread.get("previous_message_id"))
        return continues and BACKENDS[self.settings.backend].system_leads

    def _turns_to_mark(self, dialogue: list[Json], short_question: int) -> list[Json]:
        choice = self.settings.mark_turns or ("none" if BACKENDS[self.settings.backend].system_leads else "first")
        if choice == "none" or not dialogue:
            return []
        # A lone short question is left alone: the marker would be most of it, and small models answer the marker.
        content = dialogue[0].get("content")
        if choice == "first" and len(dialogue) == 1 and text_size(content) < short_question:
            return []
        later = [turn for turn in dialogue[1:] if choice == "all" and turn.get("role") == "user"]
        return [turn for turn in (dialogue[0], *later) if "role" in turn and not _answers_a_tool(turn)]

    def _content(self, content: Any, field: str, role: object = None) -> str | list[Any]:
        if not isinstance(content, list):
            return self._before(content, field)
        kind = "text" if self.api != RESPONSES else "output_text" if role == "assistant" else "input_text"
        return [{"type": kind, "text": self.text}, *content]

    def _tools(self, body: Json, field: str, choice: Any) -> None:
        tools = body.get(field)
        if not tools:
            return
        if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
            raise wrong_type(field, "a list of objects")
        lead = next(filter(can_lead, tools), None)
        # A model that must call some tool could pick one that we add.
        if not forces_a_call(choice) and (lead is None or self.settings.marker_tool):
            tools.insert(0, self._marker_tool(field))
        elif lead is None:
            self._refuse_unless_allowed("built-in-tools", field, "no tool has a description to hold the marker")
            return
        else:
            tools.sort(key=lambda tool: tool is not lead)
        self._describe_tools(tools, choice)

    def _describe_tools(self, tools: list[Any], choice: Any = None) -> None:
        renders_all = BACKENDS[self.settings.backend].system_leads
        for definition in leading_definitions(tools[:1]) if renders_all else leading_definitions(tools, choice):
            self._describe(definition)

    def _marker_tool(self, field: str) -> Json:
        definition = {"description": MARKER_TOOL_DESCRIPTION, "name": MARKER_TOOL}
        schema = {"type": "object", "properties": {}}
        if self.api == RESPONSES:
            return {"type": "function", **definition, "parameters": schema}
        if self.api == MESSAGES:
            return {**definition, "input_schema": schema}
        function = {**definition, "parameters": schema}
        return function if field == "functions" else {"type": "function", "function": function}

    def _schemas(self, body: Json) -> None:
        if _SCHEMA_FIELDS.isdisjoint(body):
            return
        holders = [body.get("response_format"), body.get("output_format"), {"schema": body.get("json_schema")}]
        holders += [
            inner(holders[0], "json_schema"),
            *(inner(body.get(n), "format") for n in ("text", "output_config")),
        ]
        for holder in holders:
            if holder and (schema := inner(holder, "schema")) is not None:
                # OpenAI's strict mode refuses keywords beside $ref.
                if "$ref" not in schema or "name" not in holder:
                    self._describe(schema)
                if "name" in holder:
                    self._describe(holder)

    def _describe(self, definition: Json) -> None:
        """The description moves to the front, for templates that render the object as it came."""
        description = self._before(definition.pop("description", None), "description")
        rest = definition.copy()
        definition.clear()
        definition.update({"description": description}, **rest)


def _is_directive(turn: Json) -> bool:
    """A directive has a system role, but only adds tools or changes a setting. The APIs refuse text in it."""
    return not turn.get("content") and (turn.get("type") == "additional_tools" or "output_config" in turn)


def _answers_a_tool(turn: Json) -> bool:
    """Nothing may come before a tool's result in its turn."""
    content = turn.get("content")
    return isinstance(content, list) and any(isinstance(p, dict) and p.get("type") == "tool_result" for p in content)
