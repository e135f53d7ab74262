"""The middleware around a simulated ASGI engine that is built as vLLM's is, and around real vLLM."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import httpx
import pytest
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse

from partywall import run_audit, run_audit_async
from partywall.middleware import IsolationMiddleware
from partywall.practice import replies
from partywall.practice.engine import Engine
from partywall.practice.requests import ROUTES, parts_of
from tests.gateway.raw import TOKEN, until
from tests.support.configs import model_config, verdicts, write_config
from tests.support.engines import KEYS, MODEL, vllm_server
from tests.support.gateway import UPSTREAM_KEY, VARIABLES, gateway_config

CHAT = {"model": "simulated", "messages": [{"role": "user", "content": "hello"}]}
ACME = {"x-api-key": KEYS[0]}


def engine_app(engine):
    """It has a key check of its own, a route outside that check, and state that is made at start."""

    @asynccontextmanager
    async def lifespan(app):
        app.state.engine = engine
        yield

    app = FastAPI(lifespan=lifespan)
    app.state.paths, app.state.stopped = [], asyncio.Event()

    async def forever():
        try:
            yield TOKEN
            await asyncio.Future()
        finally:
            app.state.stopped.set()

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    async def generate(request: Request):
        app.state.paths.append(path := request.url.path)
        if path not in ROUTES:
            return {"side": "door"}
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in KEYS:
            return JSONResponse({"error": "Unauthorized"}, 401)
        body, api = await request.json(), ROUTES[path]
        if body.get("user") == "forever":
            return StreamingResponse(forever(), media_type="text/event-stream")
        tokens = [token for part in parts_of(body) for token in part.tokens]
        prefill = request.app.state.engine.prefill("", tokens, salt=body.get("cache_salt", ""))
        answer = replies.Answer("simulated", "OK", prefill.prompt_tokens, prefill.cached_tokens)
        if not body.get("stream"):
            return replies.whole(api, answer)
        stream = replies.streamed(api, answer, with_usage=True)
        return StreamingResponse(iter([b"".join(stream.opening + stream.rest)]), media_type=stream.content_type)

    return app


@asynccontextmanager
async def served(app, **options):
    server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, timeout_graceful_shutdown=1, **options))
    running = asyncio.create_task(server.serve())
    await until(lambda: server.started, 120)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        await running


@pytest.fixture
def protected(tmp_path, monkeypatch):
    def protected(engine, **settings):
        config = gateway_config("http://127.0.0.1:8000", "vllm", upstream={"models": ["simulated"]}, **settings)
        for name, value in (VARIABLES | {"PARTYWALL_CONFIG": write_config(tmp_path / "p.toml", config)}).items():
            monkeypatch.setenv(name, str(value))
        app = engine_app(engine)
        # This is the call that vLLM makes for --middleware.
        app.add_middleware(IsolationMiddleware)
        return app

    return protected


def audit_config(url, model="simulated", **settings):
    settings = {"placements": ["system"], "spot_checks": False, "counter_bound": 0.3, "timing_bound": 0.9} | settings
    return model_config(f"{url}/v1", model, tables={"check": {"prefix-cache": settings}})


async def test_the_engine_leaks_without_it_and_is_isolated_with_it(protected):
    for app, verdict in ((engine_app(Engine(scope="salt")), "leak"), (protected(Engine(scope="salt")), "isolated")):
        async with served(app) as url:
            assert set(verdicts(await run_audit_async(audit_config(url), checks=["prefix-cache"]))) == {verdict}


async def test_it_authenticates_and_closes_the_other_routes(protected):
    app = protected(Engine(scope="salt"))
    async with served(app) as url, aiohttp.ClientSession(url) as session:
        for path, headers, status in (
            ("/v1/chat/completions", {}, 401),
            ("/v1/chat/completions", {"authorization": f"Bearer {UPSTREAM_KEY}"}, 401),
            ("/invocations", {}, 401),
            ("/invocations", ACME, 404),
            ("/reset_prefix_cache", ACME, 404),
            ("/v1/chat/completions", ACME, 200),
        ):
            async with session.post(path, json=CHAT, headers=headers) as reply:
                assert reply.status == status
        async with session.get("/metrics") as reply:
            assert "partywall_requests" in await reply.text()
    assert app.state.paths == ["/v1/chat/completions"]


async def test_a_websocket_never_reaches_the_app():
    async def app(scope, receive, send):
        raise AssertionError

    sent = asyncio.Queue()
    await IsolationMiddleware(app)({"type": "websocket", "path": "/v1/realtime"}, None, sent.put)
    assert sent.get_nowait()["type"] == "websocket.close"


async def test_a_client_that_leaves_stops_the_generation_even_without_lifespan_events(protected):
    app = protected(Engine())
    async with served(app, lifespan="off") as url:
        body = CHAT | {"stream": True, "user": "forever"}
        async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=body, headers=ACME) as reply:
            assert await reply.content.readexactly(len(TOKEN)) == TOKEN
        await app.state.stopped.wait()


@pytest.mark.parametrize(("scope", "health", "status"), [("salt", "ok", 200), ("shared", "leak", 503)])
async def test_it_proves_the_app_that_it_wraps(protected, scope, health, status):
    async with (
        served(protected(Engine(scope=scope), proof={"wait_seconds": 100})) as url,
        aiohttp.ClientSession(url) as s,
    ):
        async with s.get("/health") as reply:
            assert (await reply.json())["status"] == health
        async with s.post("/v1/chat/completions", json=CHAT, headers=ACME) as reply:
            assert reply.status == status


async def failure_at_start(app):
    events, sent = asyncio.Queue(), asyncio.Queue()
    events.put_nowait({"type": "lifespan.startup"})
    running = asyncio.create_task(app({"type": "lifespan", "state": {}}, events.get, sent.put))
    event = await sent.get()
    running.cancel()
    assert event["type"] == "lifespan.startup.failed"
    return event["message"]


async def test_bad_settings_stop_the_host_from_starting(protected):
    assert "UNSET_SECRET" in await failure_at_start(protected(Engine(), secret_env="UNSET_SECRET"))


async def test_a_missing_configuration_gets_the_middlewares_own_remedy(tmp_path):
    message = await failure_at_start(IsolationMiddleware(engine_app(Engine()), tmp_path / "absent.toml"))
    assert "absent.toml does not exist. Name yours in PARTYWALL_CONFIG" in message


@pytest.mark.optin
@pytest.mark.timeout(3000)
@pytest.mark.parametrize(("with_middleware", "verdict"), [(True, "isolated"), (False, "leak")])
def test_real_vllm(tmp_path, with_middleware, verdict):
    """vLLM's interpreter needs partywall's dependencies."""
    proof = {"wait_seconds": 1500, "seconds": 1500, "prompt_tokens": 200, "every_seconds": 0}
    config = gateway_config("http://127.0.0.1:8000", "vllm", upstream={"models": [MODEL]}, proof=proof)
    env = VARIABLES | {"PARTYWALL_CONFIG": os.fspath(write_config(tmp_path / "p.toml", config))}
    env["PYTHONPATH"] = os.fspath(Path(__file__).parents[2] / "src")
    flags = ("--middleware", "partywall.middleware.IsolationMiddleware") if with_middleware else ()
    with vllm_server(*flags, env=env) as url:
        body = CHAT | {"model": MODEL, "max_tokens": 1}
        assert httpx.post(f"{url}/invocations", json=body, timeout=300).status_code == (401 if flags else 200)
        if with_middleware:
            print(json.dumps(health := httpx.get(f"{url}/health").json()))
            assert health["status"] == "ok"
        result = run_audit(audit_config(url, MODEL, prompt_tokens=200, max_prompt_tokens=200), checks=["prefix-cache"])
    print(result.spent, *(finding.summary for finding in result.findings), sep="\n")
    assert set(verdicts(result)) == {verdict}
