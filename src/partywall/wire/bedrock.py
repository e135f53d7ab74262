"""Amazon Bedrock's Converse and ConverseStream."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from urllib.parse import quote

from partywall.wire.dialect import NO_SYSTEM_ROLE, NO_TEMPERATURE, Call, Dialect, Refused
from partywall.wire.errors import ReportedError
from partywall.wire.fields import counts, dig, number, objects
from partywall.wire.messages import Reply, Tool, Turn
from partywall.wire.openai_chat import NO_PARAMETERS, sampling_fields

_CACHE_POINT = {"cachePoint": {"type": "default"}}
_OWN_ROUTE = re.compile(r"/model/.+/converse(-stream)?$")
_REFUSES_CACHE_POINT = re.compile(r"cache ?point|prompt caching", re.IGNORECASE)
_STATUS_OF_EXCEPTION = {"throttlingException": 429, "validationException": 400}
_BLOCKED = ("guardrail_intervened", "content_filtered")


class Bedrock(Dialect):
    api = "bedrock"
    route = "/converse"
    aws_service = "bedrock"

    def url(self, base: str, call: Call) -> str:
        route = f"/model/{quote(call.model, safe='')}{self.route}{'-stream' if call.stream else ''}"
        return self.url_of(base, route, call.quirks)

    def base_path(self, path: str, other: bool) -> str:
        return _OWN_ROUTE.sub("", path)

    def body(self, call: Call) -> dict[str, Any]:
        dialogue = (turn for turn in call.turns if turn.role != "system")
        body: dict[str, Any] = {
            # Roles must alternate.
            "messages": [
                {"role": role, "content": _blocks(turns, "messages", call)}
                for role, turns in groupby(dialogue, lambda turn: turn.role)
            ],
            "inferenceConfig": {"maxTokens": call.max_tokens} | sampling_fields(call),
        }
        if system := _blocks((turn for turn in call.turns if turn.role == "system"), "system", call):
            body["system"] = system
        if tools := _blocks(call.prompt.tools, "tools", call):
            body["toolConfig"] = {"tools": tools}
        return body

    def read_document(self, document: dict[str, Any], reply: Reply) -> None:
        _reject_if_blocked(document)
        for block in objects(document, "output.message.content"):
            reply.add_output(block.get("text"), dig(block, "reasoningContent.reasoningText.text"), block.get("toolUse"))
        reply.complete = isinstance(dig(document, "output.message"), dict)
        _read_usage(document, reply)

    def read_event(self, event: dict[str, Any], reply: Reply) -> None:
        for kind, content in event.items():
            if kind.endswith("Exception"):
                message = dig(content, "message") or dig(content, "Message") or "no message"
                raise ReportedError(f"{kind}: {message}", _STATUS_OF_EXCEPTION.get(kind, 200))
        _reject_if_blocked(event.get("messageStop"))
        delta = dig(event, "contentBlockDelta.delta")
        tool_use = dig(delta, "toolUse") or dig(event, "contentBlockStart.start.toolUse")
        reply.add_output(dig(delta, "text"), dig(delta, "reasoningContent.text"), tool_use)
        # The counters follow messageStop. A stream cut between the two would read as a miss.
        if "metadata" in event:
            _read_usage(event["metadata"], reply)
            reply.complete = True

    def quirks_after(self, refused: Refused) -> Iterator[str]:
        if refused.status not in (400, 403):
            return
        message = refused.message.lower()
        if _REFUSES_CACHE_POINT.search(message):
            # One place at a time: a model that takes none among its tools must keep the others.
            yield from map(_no_cache_point_in, _places_with_breakpoints(refused.call))
        elif "system message" in message:
            yield NO_SYSTEM_ROLE
        elif "temperature" in message:
            yield NO_TEMPERATURE


def _no_cache_point_in(place: str) -> str:
    return f"no-cache-point-in-{place}"


def _places_with_breakpoints(call: Call) -> list[str]:
    used = {"system" if turn.role == "system" else "messages" for turn in call.turns if turn.breakpoint}
    used |= {"tools" for tool in call.prompt.tools if tool.breakpoint}
    return [place for place in ("tools", "messages", "system") if place in used]


def _blocks(parts: Iterable[Turn | Tool], place: str, call: Call) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = []
    for part in parts:
        if isinstance(part, Tool):
            schema = {"json": NO_PARAMETERS}
            blocks.append({"toolSpec": {"name": part.name, "description": part.description, "inputSchema": schema}})
        else:
            blocks.append({"text": part.text})
        if part.breakpoint and _no_cache_point_in(place) not in call.quirks:
            blocks.append(_CACHE_POINT)
    return blocks


def _reject_if_blocked(ending: Any) -> None:
    """A blocked prompt may never have reached the model, so it shows nothing about isolation."""
    if (reason := dig(ending, "stopReason")) in _BLOCKED:
        raise ReportedError(f"the reply was blocked: {reason}")


def _read_usage(document: Any, reply: Reply) -> None:
    for cached in counts(document, "usage.cacheReadInputTokens"):
        reply.cached_tokens = cached
    for written in counts(document, "usage.cacheWriteInputTokens"):
        reply.written_tokens = written
    # inputTokens leaves out what was read from the cache or written to it.
    for uncached in counts(document, "usage.inputTokens"):
        reply.computed_tokens = uncached + (reply.written_tokens or 0)
        reply.input_tokens = reply.computed_tokens + (reply.cached_tokens or 0)
    if (milliseconds := number(dig(document, "metrics.latencyMs"))) is not None:
        reply.server_seconds = milliseconds / 1000
