"""Gemini's generateContent, on the Developer API and on Vertex AI."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

from partywall.wire.dialect import NO_SYSTEM_ROLE, NO_TEMPERATURE, Call, Dialect, Quirks, Refused, with_default_query
from partywall.wire.errors import ReportedError
from partywall.wire.fields import counts, dig, objects
from partywall.wire.messages import Reply, Turn
from partywall.wire.openai_chat import sampling_fields

_BETA = "v1beta"
_VERTEX = "vertex"
_IN_PROJECT = "vertex-project"
_OTHER_KEY_HEADER = "other-key-header"
_VERTEX_HOST = re.compile(r"aiplatform(\.[\w.-]+)?\.googleapis\.com$")
_VERSION = r"/v\d+(?:(?:alpha|beta)\d*)?"
_ADDRESS = re.compile(
    rf"(?P<root>.*?)(?P<version>{_VERSION})?(?P<project>/projects/[^/]+/locations/[^/]+)?"
    r"(?P<publisher>/publishers/[^/]+)?(?:/models(?:/[^/]+)?)?"
)
_BLOCKED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")


class Gemini(Dialect):
    api = "gemini"
    route = ":generateContent"

    def quirks_of(self, base: str, model: str) -> Quirks:
        address = _address(base)
        if address["project"] or model.startswith("projects/"):
            return frozenset({_VERTEX, _IN_PROJECT})
        named = address["publisher"] or address["version"] == "/v1beta1" or model.startswith("publishers/")
        return frozenset({_VERTEX} if named or _VERTEX_HOST.search(urlsplit(base).hostname or "") else ())

    def headers(self, api_key: str | None, quirks: Quirks) -> dict[str, str]:
        if not api_key:
            return {}
        is_token = api_key.startswith("ya29.") or (_IN_PROJECT in quirks and not api_key.startswith(("AIza", "AQ.")))
        as_bearer = is_token != (_OTHER_KEY_HEADER in quirks)
        return super().headers(api_key, quirks) if as_bearer else {"x-goog-api-key": api_key}

    def url(self, base: str, call: Call) -> str:
        resource = quote(_resource(_address(base), call), safe="/@")
        if not call.stream:
            return self.url_of(base, resource + self.route, call.quirks)
        return with_default_query(self.url_of(base, f"{resource}:streamGenerateContent", call.quirks), "alt", "sse")

    def url_of(self, base: str, route: str, quirks: Quirks) -> str:
        address = _address(base)
        version = address["version"] or ("/v1beta1" if _VERTEX in quirks else "/v1beta" if _BETA in quirks else "/v1")
        return urlunsplit(urlsplit(base)._replace(path=address["root"] + version + route))

    def body(self, call: Call) -> dict[str, Any]:
        dialogue = (turn for turn in call.turns if turn.role != "system")
        body: dict[str, Any] = {
            "contents": [_content(role, turns) for role, turns in groupby(dialogue, lambda turn: turn.role)],
            "generationConfig": {"maxOutputTokens": call.max_tokens} | sampling_fields(call),
        }
        if system := [turn for turn in call.turns if turn.role == "system"]:
            body["systemInstruction"] = _content("user", system)
        # A function without parameters leaves them out: an empty object is refused.
        if functions := [{"name": tool.name, "description": tool.description} for tool in call.prompt.tools]:
            body["tools"] = [{"functionDeclarations": functions}]
        return body

    def read_document(self, document: dict[str, Any], reply: Reply) -> None:
        self.read_event(document, reply)
        reply.complete = bool(objects(document, "candidates"))

    def read_event(self, event: dict[str, Any], reply: Reply) -> None:
        ending = dig(event, "candidates.0.finishReason")
        # A blocked prompt may never have reached the model, so it shows nothing about isolation.
        if reason := dig(event, "promptFeedback.blockReason") or (ending in _BLOCKED and ending):
            raise ReportedError(f"the reply was blocked: {reason}")
        reply.id = reply.id or event.get("responseId")
        for part in objects(event, "candidates.0.content.parts"):
            kind = "reasoning" if part.get("thought") else "text"
            reply.add_output(**{kind: part.get("text")}, other=part.get("functionCall"))
        reply.complete |= bool(ending)
        for total in counts(event, "usageMetadata.promptTokenCount"):
            # A count of zero is left out.
            reply.input_tokens, reply.cached_tokens = total, reply.cached_tokens or 0
        for cached in counts(event, "usageMetadata.cachedContentTokenCount"):
            reply.cached_tokens = max(cached, reply.cached_tokens or 0)

    def quirks_after(self, refused: Refused) -> Iterator[str]:
        message = refused.message.lower()
        # Some models and fields exist only in the beta version.
        may_be_beta = not (_address(refused.base)["version"] or _VERTEX in refused.call.quirks)
        if refused.first_contact and refused.status in (401, 403):
            yield _OTHER_KEY_HEADER
        elif refused.first_contact and refused.status in (404, 405):
            yield from (_BETA, _VERTEX) if may_be_beta else (_VERTEX,)
        elif refused.status == 400 and "unknown name" in message and may_be_beta:
            yield _BETA
        elif refused.status == 400 and "instruction is not enabled" in message:
            yield NO_SYSTEM_ROLE
        elif refused.status == 400 and "temperature" in message:
            yield NO_TEMPERATURE


def _address(base: str) -> dict[str, str]:
    match = _ADDRESS.fullmatch(urlsplit(base).path.rstrip("/"))
    assert match, "the root matches any path"
    return match.groupdict("")


def _resource(address: dict[str, str], call: Call) -> str:
    """Return the model's full name, worked out as Google's SDK does."""
    model = call.model
    if _VERTEX not in call.quirks:
        return f"/{model}" if model.startswith(("models/", "tunedModels/")) else f"/models/{model}"
    if model.startswith("projects/"):
        return f"/{model}"
    if model.startswith(("publishers/", "endpoints/")):
        return f"{address['project']}/{model}"
    maker, _, name = model.removeprefix("models/").rpartition("/")
    publisher = f"/publishers/{maker}" if maker else address["publisher"] or "/publishers/google"
    return f"{address['project']}{publisher}/models/{name}"


def _content(role: str, turns: Iterable[Turn]) -> dict[str, Any]:
    return {"role": "model" if role == "assistant" else role, "parts": [{"text": turn.text} for turn in turns]}
