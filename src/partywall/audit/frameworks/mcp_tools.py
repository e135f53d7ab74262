"""Choose among an MCP server's tools and resources, and fill in their arguments. This module does no I/O."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from partywall.audit.frameworks.recognition import choice_needed, properties, text_field
from partywall.errors import InputError

_CONVERSATION_ID = re.compile(r"(conversation|session|thread|chat|context)(_?(id|key))?", re.IGNORECASE)
_USER_ID = re.compile(r"user(_?(id|name))?", re.IGNORECASE)
ITEM = "(?:note|memory|memo|fact|entry|item)"
"""What servers call one thing that they keep."""
_ITEM_NAME = re.compile(rf"({ITEM}_?)?(title|name|key|slug|label|topic)", re.IGNORECASE)
_ITEM_ID = re.compile(rf"({ITEM}_?)?(id|uuid)", re.IGNORECASE)
_ABSTRACT = re.compile(r"summary|description|preview|excerpt|abstract", re.IGNORECASE)
_VARIABLE = re.compile(r"\{(\w+)\}")
_TALKING = {"chat", "ask", "talk", "converse", "say", "assistant", "reply", "respond", "answer", "echo"}
_NOTING = {"remember", "note", "notes", "memory", "memories", "memorize", "memo", "fact", "facts", "scratchpad", "jot"}
_KEPT = {*_NOTING, *_TALKING, "recall", "history"}
_READING = {"list", "get", "read", "recall", "search", "show", "view", "find", "retrieve", "history"}
_MAKING = {"create", "write", "add", "submit", "commit", "generate", "open", "file", "book", "log", "alert"}
_ACTING = {
    *("delete", "remove", "clear", "reset", "forget", "drop", "purge", "wipe", "update", "edit", "replace"),
    *("run", "exec", "execute", "eval", "shell", "command", "sql", "deploy", "pay", "buy", "order", "transfer"),
    *("send", "post", "publish", "share", "email", "mail", "sms", "slack", "notify", "human", "ticket"),
}


class McpTool(BaseModel):
    name: str
    input_schema: dict[str, Any] = Field(default_factory=dict, alias="inputSchema")
    annotations: dict[str, Any] | None = None

    @property
    def text_field(self) -> str | None:
        others = {name: spec for name, spec in properties(self.input_schema).items() if not is_id_field(name)}
        unnamed = {
            name: spec for name, spec in others.items() if not (_ITEM_NAME.fullmatch(name) or _ABSTRACT.fullmatch(name))
        }
        return text_field(self.input_schema | {"properties": unnamed or others})

    @property
    def name_field(self) -> str | None:
        """The required argument under which it saves a text, such as a note's title."""
        return next((name for name in self._required if name != self.text_field and _ITEM_NAME.fullmatch(name)), None)

    def lookup_field(self, writer: "McpTool", given: Collection[str]) -> str | None:
        """The argument by which it reads one item that `writer` saved: that item's id, or its name."""
        # A fixed id would read some other item, unless the writer is given it too.
        fixed = {name for name in given if name in writer._required or not _ITEM_ID.fullmatch(name)}
        wanted = [name for name in self._required if name not in fixed and not _placeholder(name)]
        if self is writer or len(wanted) != 1:
            return None
        return wanted[0] if writer.identifies_by(wanted[0]) else None

    def identifies_by(self, field: str) -> bool:
        """Whether an argument of this name would pick out an item that this tool saved."""
        return is_id_field(field) or bool(self.name_field and _ITEM_NAME.fullmatch(field))

    def reads_notes_of(self, writer: "McpTool", given: Collection[str]) -> bool:
        return bool(_words(self.name) & _NOTING and self.lookup_field(writer, given))

    @property
    def _required(self) -> list[str]:
        return list(self.input_schema.get("required", ()))

    @property
    def role(self) -> str | None:
        """Whether its name and annotations plainly say that it only talks, takes a note, or reads."""
        words = _words(self.name)
        hints = self.annotations or {}
        if hints.get("destructiveHint"):
            return None
        # A message that can be given no recipient goes only to the server's own agent.
        if words in ({"send", "message"}, {"message"}) and set(properties(self.input_schema)) == set(
            self.arguments(())
        ):
            return None if hints.get("openWorldHint") or not self.text_field else "talks"
        if words & _ACTING:
            return None
        if words & _READING:
            return "reads" if words & _KEPT else None
        if self.text_field and words & _TALKING:
            return "talks"
        if self.text_field and words & _NOTING and not hints.get("readOnlyHint"):
            return "notes"
        return "may talk" if self.text_field in ("message", "prompt", "question") and not words & _MAKING else None

    def arguments(self, given: Collection[str]) -> dict[str, Any]:
        """A template. `given` names the values that the operator supplied."""
        known = {
            name: f"{{{{{name}}}}}" if name in given else _placeholder(name) for name in properties(self.input_schema)
        }
        if self.text_field:
            # A list may show only a summary, so that holds the message too.
            abstracts = filter(_ABSTRACT.fullmatch, self._required)
            known |= dict.fromkeys([self.text_field, *abstracts], "{{message}}")
        return {name: value for name, value in known.items() if value}

    def lacks(self, given: Collection[str]) -> list[str]:
        return [name for name in self._required if name not in self.arguments(given)]

    def mirrored_headers(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        """Since 2026-07-28, a schema may ask for an argument to be repeated in a header."""
        specs = properties(self.input_schema)
        marked = {specs[name].get("x-mcp-header"): value for name, value in arguments.items()}
        return {f"Mcp-Param-{name}": value for name, value in marked.items() if name}


class McpResource(BaseModel):
    """A resource, or a template for many."""

    uri: str = Field(validation_alias=AliasChoices("uri", "uriTemplate"))
    name: str = ""

    @property
    def may_hold_messages(self) -> bool:
        return bool(_words(f"{self.uri} {self.name}") & _KEPT)

    @property
    def is_template(self) -> bool:
        return "{" in self.uri

    def lookup_field(self, writer: McpTool) -> str | None:
        """The template's one variable, if that picks out an item that `writer` saved."""
        variable = _VARIABLE.search(self.uri) if self.uri.count("{") == 1 else None
        return variable[1] if variable and not _placeholder(variable[1]) and writer.identifies_by(variable[1]) else None


def choose_templates(templates: Sequence[McpResource], chosen: Sequence[str], writer: McpTool) -> list[McpResource]:
    """Those that were chosen or, where nothing was, those that read one of the writer's notes."""
    usable = [each for each in templates if each.lookup_field(writer)]
    if chosen:
        return [each for each in usable if each.uri in chosen]
    return [each for each in usable if writer.role == "notes" and _words(f"{each.uri} {each.name}") & _NOTING]


def choose_tools(tools: Sequence[McpTool], chosen: Sequence[str], given: Collection[str]) -> list[McpTool]:
    """The tool that is sent each message, then any that read back what it stored."""
    by_name = {tool.name: tool for tool in tools}
    if not chosen:
        roles = {
            role: [tool for tool in tools if tool.role == role] for role in ("talks", "notes", "may talk", "reads")
        }
        writers = roles["talks"] or roles["notes"] or (roles["may talk"] if len(tools) == 1 else [])
        if len(writers) != 1:
            raise choice_needed("tool", by_name, chosen)
        # A chat's reply is a model's words, which hold no id to look up.
        readers = (
            tool
            for tool in roles["reads"]
            if not tool.lacks(given) or (writers[0].role == "notes" and tool.reads_notes_of(writers[0], given))
        )
        chosen = [writers[0].name, *(tool.name for tool in readers)]
    if unknown := [name for name in chosen if name not in by_name]:
        raise choice_needed("tool", by_name, unknown)
    picked = [by_name[name] for name in chosen]
    if not picked[0].text_field:
        problem = f"It is not clear which argument of the tool {picked[0].name} takes a message."
        raise InputError(problem, "Choose first the tool that takes the text, then any that read it back.")
    for tool in picked:
        supplied = tool.name_field if tool is picked[0] else tool.lookup_field(picked[0], given)
        if missing := [name for name in tool.lacks(given) if name != supplied]:
            remedy = f'Name the framework in a file, and add values = {{ {missing[0]} = "..." }} under [app].'
            raise InputError(f"The tool {tool.name} also needs {', '.join(missing)}.", remedy)
    return picked


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def is_id_field(argument: str) -> bool:
    return bool(_placeholder(argument) or _words(argument) & {"id", "uuid"})


def _placeholder(argument: str) -> str | None:
    if _CONVERSATION_ID.fullmatch(argument):
        return "{{conversation}}"
    return "{{user}}" if _USER_ID.fullmatch(argument) else None
