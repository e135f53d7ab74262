"""A fake model that keeps every request, and answers with the words that it was sent."""

import asyncio
import json
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aiohttp import web

from partywall.errors import InputError
from partywall.practice import replies
from partywall.practice.embeddings import embeddings_reply
from partywall.practice.model_server import respond
from partywall.practice.requests import ROUTES, parts_of, wants_stream
from partywall.practice.serving import serve
from partywall.practice.tool_choice import ToolCall, wanted_call
from partywall.practice.tool_replies import streamed_call, whole_call

MODEL = "recording"
_ROUTES = ROUTES | dict.fromkeys(("/api/embed", "/api/embeddings"), "openai-embeddings")
_KEPT_REQUESTS = 2000
_MAX_REQUEST_BYTES = 8_000_000


@dataclass(frozen=True)
class RecordedRequest:
    api: str
    """Such as "openai-chat" or "anthropic"."""
    body: dict[str, Any]
    earlier: str = ""
    """The words of the responses that it continues, by `previous_response_id`."""
    _id: str = field(default_factory=lambda: secrets.token_hex(12), repr=False, compare=False)

    @property
    def text(self) -> str:
        """What it continues, the tools, the system prompt and every message."""
        return "\n".join(filter(None, [self.earlier, *(part.text for part in parts_of(self.body))]))

    @cached_property
    def _json(self) -> str:
        return json.dumps(self.body, ensure_ascii=False)


class Recording:
    """The model's server. It accepts any key and any model's name, and records no headers."""

    def __init__(self, reply: str | None = None) -> None:
        self.requests: deque[RecordedRequest] = deque(maxlen=_KEPT_REQUESTS)
        self._reply = reply

    def application(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        for route in _ROUTES:
            # SDKs differ in whether the base address ends in /v1, so either serves for each.
            for path in {route, route.removeprefix("/v1"), "/v1" + route}:
                app.router.add_post(path, self._generate)
        app.add_routes([web.get(path, _models) for path in ("/v1/models", "/models")])
        app.add_routes([web.get("/api/tags", _ollama_models), web.get("/recorded", self._recorded)])
        return app

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            return web.json_response(replies.error("Send a JSON object."), status=400)
        api = next(api for route, api in _ROUTES.items() if request.path.endswith(route.removeprefix("/v1")))
        recorded = RecordedRequest(api, body, self._continued(body.get("previous_response_id")))
        self.requests.append(recorded)
        if api == "openai-embeddings":
            return web.json_response(embeddings_reply(body))
        prompt = recorded.text
        text = _distinct_words(prompt) if self._reply is None else self._reply
        answer = replies.Answer(str(body.get("model", MODEL)), text, len(prompt.split()), id=recorded._id)
        if self._reply is None and (call := wanted_call(body)):
            return _call_tool(api, body, answer, call)
        return await respond(request, api, body, answer)

    def _continued(self, response_id: object) -> str:
        """An app that chains responses leaves its history with the provider, and may share it there."""
        requests = list(self.requests) if response_id else []
        return next((_distinct_words(each.text) for each in requests if response_id == f"resp_{each._id}"), "")

    async def _recorded(self, request: web.Request) -> web.Response:
        wanted = request.query.get("containing", "")
        found = [
            {"api": each.api, "body": each.body} | ({"earlier": each.earlier} if each.earlier else {})
            for each in list(self.requests)
            if wanted in each._json
        ]
        return web.json_response({"requests": found})


def _call_tool(api: str, body: dict[str, Any], answer: replies.Answer, call: ToolCall) -> web.Response:
    reply = whole_call(api, answer, call)
    if not wants_stream(api, body):
        return web.json_response(reply)
    stream = streamed_call(api, reply)
    return web.Response(body=stream.body, content_type=stream.content_type)


def _distinct_words(text: str) -> str:
    """An app sends every answer back, so a plain echo would double with each turn."""
    return " ".join(dict.fromkeys(text.split()))


async def _models(_request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "partywall"}]})


async def _ollama_models(_request: web.Request) -> web.Response:
    return web.json_response({"models": [{"name": MODEL, "model": MODEL, "size": 0}]})


def sdk_variables(url: str) -> dict[str, str]:
    """The keys are replaced too, so that an SDK which ignores the address cannot spend a real one."""
    return {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": MODEL,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": MODEL,
        "OLLAMA_HOST": url,
    }


async def serve_until(stop: asyncio.Event, port: int, reply: str | None, announce: Callable[[str], None]) -> None:
    async with AsyncExitStack() as stack:
        try:
            url = await stack.enter_async_context(serve(Recording(reply).application(), port=port))
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}.", "Give --port a free one.") from None
        announce(url)
        await stop.wait()
