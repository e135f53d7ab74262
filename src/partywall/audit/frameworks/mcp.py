"""Recognise an MCP server, learn which revisions it speaks, and turn its tools into a flow."""

import json
from typing import Any

from yarl import URL

from partywall.audit.frameworks.mcp_calls import McpCalls, McpChoice
from partywall.audit.frameworks.mcp_tools import McpResource, McpTool, choose_templates, choose_tools
from partywall.audit.frameworks.recognition import Recognition, flows
from partywall.audit.frameworks.site import Site, SiteReply
from partywall.config.templates import fill, placeholders
from partywall.phrases import first_few
from partywall.wire.fields import merge

_SESSIONLESS = "2026-07-28"
_LATEST_WITH_HANDSHAKE = "2025-11-25"
_MOST_PAGES = 20
_MOST_RESOURCES = 5
_MOST_NAMED = 12
_LONGEST_ENTRY = 200


async def recognise(site: Site) -> Recognition | None:
    for url in (site.url, site.url / "mcp"):
        server = _Server(site, url)
        if (tools := await server.tools()) is not None:
            return _recognition(server, tools, site)
    return None


class _Server:
    def __init__(self, site: Site, url: URL) -> None:
        self.url = url
        self.revisions: dict[str, tuple[str, ...]] = {}
        """The variants of the flow, for each revision that the server speaks."""
        self.resources: list[McpResource] = []
        self._site = site
        self._session = flows("mcp", url, "handshake", "session")

    async def tools(self) -> list[McpTool] | None:
        older = await self._tools_after_handshake()
        newer = await self._offered(flows("mcp", self.url, _SESSIONLESS)["call"], {})
        if newer is not None:
            self.revisions[_SESSIONLESS] = (_SESSIONLESS,)
        return newer if older is None else older

    async def _tools_after_handshake(self) -> list[McpTool] | None:
        initialize, initialized = self._session["start"]
        reply = await self._send("POST", initialize, {"revision": _LATEST_WITH_HANDSHAKE})
        if not (revision := reply.get("result", "protocolVersion")):
            return None
        values = {"revision": revision}
        if session := reply.headers.get("mcp-session-id"):
            values["session"] = session
        self.revisions[revision] = ("handshake", "session") if session else ("handshake",)
        await self._send("POST", initialized, values)
        tools = await self._offered(self._session["call"], values)
        if session:
            await self._send("DELETE", self._session["cleanup"], values)
        return tools or []

    async def _offered(self, call: dict[str, Any], values: dict[str, str]) -> list[McpTool] | None:
        if (tools := await self._list("tools", call, values)) is None:
            return None
        if not self.resources:
            listed = await self._list("resources", call, values) or []
            listed += await self._list("resources/templates", call, values, "resourceTemplates") or []
            self.resources = [McpResource.model_validate(each) for each in listed]
        return [McpTool.model_validate(each) for each in tools]

    async def _list(self, kind: str, call: dict[str, Any], values: dict[str, str], field: str = "") -> list[Any] | None:
        method = f"{kind}/list"
        request = merge(call, {"headers": {"Mcp-Method": method}, "body": {"id": 1, "method": method}})
        found: list[Any] = []
        for _ in range(_MOST_PAGES):
            reply = await self._send("POST", request, values)
            if (listed := reply.get("result", field or kind)) is None:
                return None
            found += listed
            if not (cursor := reply.get("result", "nextCursor")):
                break
            request = merge(request, {"body": {"params": {"cursor": cursor}}})
        return found

    async def _send(self, method: str, step: dict[str, Any], values: dict[str, str]) -> SiteReply:
        headers = fill(self._session["headers"] | step.get("headers", {}), values)
        return await self._site.request(method, self.url, fill(step.get("body"), values), headers)


def _recognition(server: _Server, offered: list[McpTool], site: Site) -> Recognition:
    """A server that speaks two revisions gets each message in both, since its state may be keyed differently."""
    choice = _choose(server.resources, offered, site)
    table: dict[str, Any] = {}
    send, read = [], []
    for place, (revision, variants) in enumerate(server.revisions.items()):
        table = merge(table, part := flows("mcp", server.url, *variants))
        calls = McpCalls(part["call"], choice, names_in_headers=revision == _SESSIONLESS, place=place)
        send += calls.for_each_message()
        read += calls.reads()
    del table["call"]
    table |= {"send": send, "read": read, "stateless": calls.looks_up}
    table["values"] = {"revision": next(iter(server.revisions))}
    table["untested"] = _untested(choice, server.resources, offered)
    used = placeholders([send, read])
    if "conversation" not in used:
        # No tool names the conversation, so the session is the conversation.
        table = json.loads(json.dumps(table).replace("{{session}}", "{{conversation}}"))
        for step in table.get("start", ())[:1]:
            step["capture"] = {"conversation": step["capture"]["session"]}
    names = " and ".join(tool.name for tool in choice.tools)
    description = f"MCP {' and '.join(server.revisions)}, with the tool{'s' * (len(choice.tools) > 1)} {names}"
    return Recognition(description, table, user_ids=[user.id or user.name for user in site.users] * ("user" in used))


def _choose(resources: list[McpResource], offered: list[McpTool], site: Site) -> McpChoice:
    templates = [each for each in resources if each.is_template]
    names = [name for name in site.chosen if name not in {each.uri for each in templates}]
    tools = choose_tools(offered, names, site.given)
    plain = [each for each in resources if each.may_hold_messages and not each.is_template][:_MOST_RESOURCES]
    return McpChoice(tools, plain, choose_templates(templates, site.chosen, tools[0]), site.given, site.keyword)


def _untested(choice: McpChoice, resources: list[McpResource], offered: list[McpTool]) -> list[str]:
    # Those that read come first, since they are the likeliest to leak.
    tools = sorted((each for each in offered if each not in choice.tools), key=lambda each: each.role != "reads")
    unread = [each.uri for each in resources if each not in (*choice.resources, *choice.templates)]
    return [
        *_naming("tools that were not called: {} (add each with --choose)", [each.name for each in tools]),
        *_naming("resources that were not read: {}", unread),
        "MCP prompts",
    ]


def _naming(text: str, names: list[str]) -> list[str]:
    """Fill in as many of the names as an entry of `untested` has room for."""
    short = [name[:60] for name in names]
    entries = (text.format(first_few(short, most)) for most in range(min(len(names), _MOST_NAMED), 0, -1))
    return [entry for entry in entries if len(entry) <= _LONGEST_ENTRY][:1]
