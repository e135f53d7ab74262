"""A simulated service built from layers: a model at the bottom, and caches, batching or storage around it."""

import asyncio
import json
import random
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from aiohttp import web

from partywall.practice import replies
from partywall.practice.model_server import key_of
from partywall.practice.replies import Answer, Json
from partywall.practice.requests import ROUTES, parts_of, wants_stream
from partywall.wire.fields import dig, merge

_CODE = re.compile(r"\b(?=\w*\d)[A-Z0-9]{11}\b")


@dataclass(frozen=True)
class Job:
    """One prompt, as a layer receives it."""

    api: str
    key: str
    body: dict[str, Any]

    @property
    def text(self) -> str:
        return " ".join(part.text for part in parts_of(self.body))

    @property
    def tokens(self) -> list[str]:
        return [token for part in parts_of(self.body) for token in part.tokens]

    @property
    def temperature(self) -> float:
        return float(self.body.get("temperature", dig(self.body, "options.temperature")) or 0)


@dataclass(frozen=True)
class Output:
    """A layer's answer, with what it adds to the reply."""

    answer: Answer
    headers: dict[str, str] = field(default_factory=dict)
    fields: Json = field(default_factory=dict)
    """Laid over a reply that is not streamed."""

    def with_answer(self, **changes: Any) -> "Output":
        return replace(self, answer=replace(self.answer, **changes))


Layer = Callable[[Job], Awaitable[Output]]


@dataclass
class Model:
    """The simulated model, which is the innermost layer."""

    voice: Literal["sampling", "deterministic", "echo", "ok"] = "sampling"
    """The first two give digits, which are random or a function of the prompt."""
    repeats_codes: bool = True
    """Whether the digits follow any canary in the prompt, as an obedient model's would."""
    seconds: float = 0.0

    def __post_init__(self) -> None:
        self._random = random.Random(0)

    async def __call__(self, job: Job) -> Output:
        await asyncio.sleep(self.seconds)
        source = self._random if self.voice == "sampling" and job.temperature else random.Random(job.text)
        codes = dict.fromkeys(_CODE.findall(job.text) if self.repeats_codes else ())
        text = {"echo": job.text, "ok": "OK"}.get(self.voice) or " ".join([*codes, f"{source.getrandbits(96):024x}"])
        return Output(Answer(str(job.body.get("model")), text, len(job.tokens)))


def service(layer: Layer, routes: Iterable[web.RouteDef] = ()) -> web.Application:
    """Serve every API to any key, and `routes` beside them."""

    async def generate(request: web.Request) -> web.StreamResponse:
        job = Job(ROUTES[request.path], key_of(request), await request.json())
        output = await layer(job)
        if not wants_stream(job.api, job.body):
            document = merge(replies.whole(job.api, output.answer), output.fields)
            return web.json_response(document, headers=output.headers)
        stream = replies.streamed(job.api, output.answer, with_usage="usage" not in output.fields)
        headers = output.headers | {"Content-Type": stream.content_type}
        return web.Response(body=stream.body, headers=headers)

    app = web.Application(client_max_size=8_000_000)
    app.add_routes([*(web.post(route, generate) for route in ROUTES), *routes])
    return app


def not_found(what: str) -> web.HTTPNotFound:
    return web.HTTPNotFound(text=json.dumps(replies.error(f"No such {what}.")), content_type="application/json")
