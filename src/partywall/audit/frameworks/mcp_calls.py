"""Turn an MCP server's chosen tools into the requests of a flow. This module does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from partywall.audit.frameworks.mcp_tools import ITEM, McpResource, McpTool, is_id_field
from partywall.audit.frameworks.recognition import properties
from partywall.wire.fields import merge

_NAMED_ID = rf"(?:\b|{ITEM}[_ ]?)id[\"']?\s*[:=#\s]\s*[\"']?"
_WITH_A_DIGIT = r"(?=[\w-]*\d)"
_SAME_LINE, _SAME_OBJECT, _MESSAGE = r"[^{}\n]{0,400}", r"[^{}]{0,400}", "{{message}}"
# The alternatives are in order of certainty: "id: 7", a UUID or digest, "Saved note 7", and a bare "7".
_ID_IN_A_CONFIRMATION = (
    rf"(?is)^(?:.*?{_NAMED_ID}|.*?(?<![\w-])(?=[\w-]*[0-9a-f]{{12}})"
    rf"|.*?(?:\b(?:{ITEM}|as)\W{{1,3}}|#){_WITH_A_DIGIT}|\W*{_WITH_A_DIGIT}(?=[\w-]+\W*$))([\w-]+)"
)
# In a list, the id stands in the same JSON object as the message, or before it on its line.
_ID_IN_A_LIST = (
    rf"(?im)(?:{_NAMED_ID}(?={_SAME_LINE}{_MESSAGE}|{_SAME_OBJECT}{_MESSAGE}{_SAME_OBJECT}\}})"
    rf"|^[^\w\n]*(?:{ITEM}\W+)?{_WITH_A_DIGIT}(?=[\w-]+[^\w\n-]{_SAME_LINE}{_MESSAGE}))([\w-]+)"
)


@dataclass(frozen=True)
class McpChoice:
    """What an audit uses of a server. The first of `tools` takes each message."""

    tools: Sequence[McpTool]
    resources: Sequence[McpResource] = ()
    templates: Sequence[McpResource] = ()
    given: Collection[str] = ()
    """The names of the values that the operator supplied."""
    keyword: str = ""


class McpCalls:
    """The requests in one revision of the protocol."""

    def __init__(self, call: dict[str, Any], choice: McpChoice, *, names_in_headers: bool, place: int) -> None:
        # A tool that needs a session may fail without one, so only the first revision must work.
        self._call = call | {"optional": place > 0}
        self._choice, self._given, self._names_in_headers = choice, choice.given, names_in_headers
        self._writer, *others = choice.tools
        self._lookups = [(tool, field) for tool in others if (field := tool.lookup_field(self._writer, self._given))]
        self._readers = [tool for tool in others if not tool.lookup_field(self._writer, self._given)]
        self._templates = [(each, field) for each in choice.templates if (field := each.lookup_field(self._writer))]
        self._id, self._name = (f"saved_{kind}{place or ''}" for kind in ("id", "name"))

    @property
    def looks_up(self) -> bool:
        """Whether a text can be read back by its id or name. That is the control, as a list may show no text."""
        return bool(self._lookups or self._templates)

    def for_each_message(self) -> list[dict[str, Any]]:
        calls = [self._write()]
        for tool in self._readers:
            calls.append(self._tool_call(tool) | self._capture(_ID_IN_A_LIST))
            calls += [self._listing(tool)] if tool.text_field else []
        return calls + [self._resource_call(each.uri) | {"optional": True} for each in self._choice.resources]

    def reads(self) -> list[dict[str, Any]]:
        """Return each way to read one item, and the lists, which may give away just the others' titles or ids."""
        calls = [self._tool_call(tool, {field: self._saved(field)}, tool.text_field) for tool, field in self._lookups]
        for template, field in self._templates:
            calls.append(self._resource_call(template.uri.replace("{" + field + "}", self._saved(field))))
        return calls + [self._listing(tool) for tool in self._readers if calls or self._writer.name_field]

    def _saved(self, field: str) -> str:
        return "{{" + (self._id if is_id_field(field) else self._name) + "}}"

    def _listing(self, tool: McpTool) -> dict[str, Any]:
        """A search is given the keyword, since one by substring finds nothing for a whole message."""
        keyword = {tool.text_field: self._choice.keyword} if tool.text_field else {}
        return self._tool_call(tool, keyword) | {"optional": True}

    def _write(self) -> dict[str, Any]:
        field = self._writer.name_field
        named = {field: "{{" + self._name + "}}"} if field and field not in self._given else {}
        call = self._tool_call(self._writer, named) | self._capture(_ID_IN_A_CONFIRMATION)
        return call | {"fresh": {self._name: "partywall_+hex:8"}} if field else call

    def _capture(self, pattern: str) -> dict[str, Any]:
        """A later capture replaces an earlier one, since a list that shows the message is the surer source."""
        specs = [properties(tool.input_schema).get(field, {}) for tool, field in self._lookups if is_id_field(field)]
        specs += [{} for _, field in self._templates if is_id_field(field)]
        if not specs:
            return {}
        integer = specs[0].get("type") in ("integer", "number")
        capture = {"from": "$.result.content[*].text", "regex": pattern, "optional": True, "integer": integer}
        return {"capture": {self._id: capture}}

    def _tool_call(
        self, tool: McpTool, own: Mapping[str, str] | None = None, without: str | None = None
    ) -> dict[str, Any]:
        arguments = {name: value for name, value in tool.arguments(self._given).items() if name != without}
        arguments |= own or {}
        headers = {"Mcp-Name": tool.name, **tool.mirrored_headers(arguments)} if self._names_in_headers else {}
        return merge(self._call, {"headers": headers, "body": {"params": {"name": tool.name, "arguments": arguments}}})

    def _resource_call(self, uri: str) -> dict[str, Any]:
        headers = {"Mcp-Method": "resources/read", "Mcp-Name": uri} if self._names_in_headers else {}
        return merge(self._call, {"headers": headers, "body": {"method": "resources/read", "params": {"uri": uri}}})
