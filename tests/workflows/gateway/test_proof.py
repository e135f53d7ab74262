"""The proof, on simulated engines with and without faults."""

import asyncio
import json
import re
import signal
import tomllib

import httpx
import pytest
from aiohttp import web

from partywall.audit.cache.quick import QuickResult, Round, judge
from partywall.audit.cache.trials import Reading
from partywall.config.gateway import Normalise
from partywall.findings import Finding, Result, Verdict
from partywall.gateway.state import ProofStatus
from partywall.practice.engine import Engine
from partywall.practice.model_server import model_server
from partywall.practice.serving import serve, serve_in_thread
from partywall.workflows.gateway.proof import full_proof, quick_proof
from tests.support.configs import write_config
from tests.support.engines import KEYS
from tests.support.gateway import ADMIN_KEY, UPSTREAM_KEY, VARIABLES, gateway_config, gateway_process, state_of
from tests.support.processes import free_port, run_partywall
from tests.support.providers import PROVIDERS, provider
from tests.support.upstream import Upstream

SIMULATED = {"models": ["simulated"]}
PATIENT = {"wait_seconds": 120}


async def outcome_of(url, backend, monkeypatch, **upstream):
    monkeypatch.setenv("UPSTREAM_KEY", UPSTREAM_KEY)
    settings = state_of(gateway_config(url, backend, upstream=upstream)).settings
    return await quick_proof(settings, settings.upstreams[0])


def status(gateway, model="simulated"):
    body = {"model": model, "messages": [{"role": "user", "content": "hello"}]}
    return httpx.post(f"{gateway.url}/v1/chat/completions", json=body, headers={"x-api-key": KEYS[0]}).status_code


def with_steady_clock(app):
    """The proof prefers the server's own times, so a busy machine then cannot pass for a cache."""

    async def tell_time(request, response):
        response.headers["openai-processing-ms"] = "5"

    app.on_response_prepare.append(tell_time)
    return app


def timed(own, other):
    return Round(*(Reading({"total": seconds}) for seconds in (1.0, own, other)))


def counted(other):
    return Round(*(Reading({"total": s}, 300, cached) for s, cached in ((1.0, 0), (0.1, 300), (other, 0))))


@pytest.mark.parametrize(
    ("rounds", "result"),
    [
        ([timed(0.1, 1.0)] * 3, None),
        ([timed(0.1, 1.0)] * 4, QuickResult.APART),
        ([timed(0.1, 0.1)] * 2, QuickResult.SHARED),
        ([timed(0.1, 1.0), timed(0.9, 1.0)], QuickResult.NO_HIT),
        ([counted(1.0)] * 2, QuickResult.APART),
        ([counted(0.1)] * 2 + [counted(1.0)] * 5, None),
        ([counted(0.1)] * 2 + [counted(1.0)] * 6, QuickResult.APART),
        ([counted(0.1)] * 4, QuickResult.SHARED),
    ],
)
def test_time_alone_needs_more_rounds(rounds, result):
    assert judge(rounds) is result


@pytest.mark.parametrize(
    ("backend", "engine", "expected"),
    [
        ("vllm", {"scope": "salt"}, ProofStatus.PROVEN),
        ("generic", {"scope": "shared"}, ProofStatus.PROVEN),
        ("generic", {"scope": "shared", "min_tokens": 1024}, ProofStatus.PROVEN),
        ("vllm", {"scope": "shared"}, ProofStatus.LEAK),
        ("vllm", {"scope": "shared", "counters": "absent", "seconds_per_token": 1e-4}, ProofStatus.LEAK),
        ("vllm", {"scope": "off"}, ProofStatus.UNPROVEN),
    ],
)
async def test_the_quick_proof_tells_engines_apart(monkeypatch, backend, engine, expected):
    app = model_server(Engine(**engine))
    async with serve(app if "counters" in engine else with_steady_clock(app)) as url:
        assert (await outcome_of(url, backend, monkeypatch, **SIMULATED)).status is expected


@pytest.mark.parametrize(
    ("name", "backend", "expected"),
    [
        ("openai-5.5", "openai", ProofStatus.PROVEN),
        ("openai", "openai", ProofStatus.PROVEN),
        ("anthropic", "anthropic", ProofStatus.PROVEN),
        ("deepseek", "generic", ProofStatus.PROVEN),
        ("deepseek", "deepseek", ProofStatus.LEAK),
    ],
)
async def test_hosted_apis_are_proven_by_their_own_rules(monkeypatch, name, backend, expected):
    """These simulated providers share one cache, and ignore DeepSeek's user_id."""
    async with serve(with_steady_clock(provider(PROVIDERS[name], shared=True))) as url:
        assert (await outcome_of(url, backend, monkeypatch, models=[PROVIDERS[name].model])).status is expected


async def test_deepseek_is_proven_where_it_honours_user_id(monkeypatch):
    @web.middleware
    async def by_user_id(request, handler):
        user_id = (await request.json())["user_id"]
        monkeypatch.setattr("tests.support.providers.key_of", lambda _: user_id)
        return await handler(request)

    app = with_steady_clock(provider(PROVIDERS["deepseek"], shared=False))
    app.middlewares.append(by_user_id)
    async with serve(app) as url:
        assert (await outcome_of(url, "deepseek", monkeypatch, models=["deepseek-chat"])).status is ProofStatus.PROVEN


@pytest.mark.parametrize(("drops_marker", "expected"), [(False, ProofStatus.PROVEN), (True, ProofStatus.LEAK)])
async def test_the_text_after_a_public_prefix_is_proven_too(monkeypatch, tmp_path, drops_marker, expected):
    class Normalising(Engine):
        def prefill(self, key, tokens, **options):
            tokens = [re.sub(r"\[[a-z2-7]{26}\]", "", token) for token in tokens] if drops_marker else tokens
            return super().prefill(key, tokens, **options)

    (file := tmp_path / "policy.txt").write_text("Answer kindly and briefly. " * 100)
    async with serve(with_steady_clock(model_server(Normalising(scope="salt", seconds_per_token=0)))) as url:
        outcome = await outcome_of(url, "vllm", monkeypatch, public_prefix_files=[str(file)], **SIMULATED)
    assert (outcome.status, "openai-chat (after policy.txt)" in outcome.detail) == (expected, True)


@pytest.mark.parametrize(("version", "warns"), [("0.29.0", True), ("9.0.0", False)])
async def test_an_engine_with_a_published_fault_gets_a_warning(monkeypatch, version, warns):
    async def tell_version(request):
        return web.json_response({"version": version})

    app = with_steady_clock(model_server(Engine(scope="salt", seconds_per_token=0)))
    app.router.add_get("/version", tell_version)
    async with serve(app) as url:
        outcome = await outcome_of(url, "vllm", monkeypatch, **SIMULATED)
    assert (outcome.status, "CVE-2026-105752" in (outcome.warning or "")) == (ProofStatus.PROVEN, warns)


async def test_a_salt_that_one_route_ignores_is_found(monkeypatch):
    class Forgetful(Engine):
        def prefill(self, key, tokens, *, salt="", cacheable=None):
            return super().prefill(key, tokens, salt=salt if cacheable is None else "", cacheable=cacheable)

    async with serve(with_steady_clock(model_server(Forgetful(scope="salt")))) as url:
        outcome = await outcome_of(url, "vllm", monkeypatch, **SIMULATED)
    assert (outcome.status, outcome.detail[:12]) == (ProofStatus.LEAK, "On anthropic")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("absent", ProofStatus.PROVEN),
        ("refuses", ProofStatus.UNPROVEN),
        ("lacks the model", ProofStatus.UNPROVEN),
        ("fails on long prompts", ProofStatus.UNPROVEN),
        ("counts nothing", ProofStatus.UNPROVEN),
    ],
)
async def test_a_route_is_passed_over_only_if_nobody_can_use_it(monkeypatch, fault, expected):
    @web.middleware
    async def faulty(request, handler):
        if request.path != "/v1/completions":
            return await handler(request)
        if fault == "counts nothing":
            return web.json_response({"choices": [{"text": "OK"}], "usage": {"prompt_tokens": 0}})
        if fault in ("absent", "lacks the model"):
            return web.Response(status=404, text="Not Found" if fault == "absent" else "No such model.")
        if fault == "refuses" or request.content_length > 1000:
            return web.json_response({"error": {"message": "No."}}, status=400)
        return await handler(request)

    app = with_steady_clock(model_server(Engine(scope="salt", seconds_per_token=0)))
    app.middlewares.append(faulty)
    async with serve(app) as url:
        assert (await outcome_of(url, "vllm", monkeypatch, **SIMULATED)).status is expected


async def test_an_upstream_without_a_cache_gets_few_requests_and_a_paid_one_no_guess(monkeypatch):
    upstream = Upstream()
    async with serve(with_steady_clock(upstream.app())) as url:
        assert "Set proof_model" in (await outcome_of(url, "openai", monkeypatch)).detail
        assert not upstream.seen
        assert (await outcome_of(url, "vllm", monkeypatch)).status is ProofStatus.UNPROVEN
    assert len(upstream.seen) < 30


def test_it_does_not_start_on_a_leak(tmp_path):
    with serve_in_thread(lambda: model_server(Engine())) as url:
        config = gateway_config(url, "vllm", upstream=SIMULATED, proof=PATIENT, listen="127.0.0.1:0")
        run = run_partywall("gateway", "-c", write_config(tmp_path / "partywall.toml", config), env=VARIABLES)
    assert run.returncode == 1
    assert "ignores cache_salt" in run.stderr


def test_a_proof_on_request_stops_and_restores_service():
    engine, on_request = Engine(scope="salt"), PATIENT | {"every_seconds": 0}
    with serve_in_thread(lambda: model_server(engine)) as url:
        upstream = SIMULATED | {"proof_model": "simulated"}
        config = gateway_config(url, "vllm", upstream=upstream, proof=on_request, admin_key_env="ADMIN_KEY", workers=2)
        with gateway_process(config) as gateway:
            assert httpx.get(f"{gateway.url}/health", timeout=60).json()["status"] == "ok"
            engine.scope = "shared"
            assert httpx.post(f"{gateway.url}/proof", headers={"x-api-key": ADMIN_KEY}).status_code == 202
            gateway.wait_for("proof", 2)
            assert (status(gateway), httpx.get(f"{gateway.url}/health").status_code) == (503, 503)
            engine.scope = "off"
            gateway.process.send_signal(signal.SIGUSR1)
            gateway.wait_for("proof", 3)
            assert status(gateway) == 503
            renamed = gateway.config_path.read_text().replace('["simulated"]', '["new", "simulated"]')
            (draft := gateway.config_path.with_suffix(".new")).write_text(renamed)
            draft.replace(gateway.config_path)
            assert gateway.wait_for("proof", 4)[-1]["upstream"] == "new"
            assert status(gateway) == 503
            engine.scope = "salt"
            gateway.process.send_signal(signal.SIGUSR1)
            assert [line["proof"] for line in gateway.wait_for("proof", 5)] == ["proven", *["leak"] * 3, "proven"]
            assert status(gateway) == 200


@pytest.mark.parametrize(("required", "expected"), [(False, 200), (True, 503)])
def test_an_upstream_that_is_down_at_start_is_unproven(required, expected):
    port = free_port()
    config = gateway_config(f"http://127.0.0.1:{port}", proof=PATIENT | {"required": required})
    with gateway_process(config) as gateway, serve_in_thread(Upstream().app, port=port):
        assert status(gateway) == expected
        assert gateway.wait_for("proof")[0]["level"] == "warning"


def with_leaking_completions(refuses):
    """The completions route drops the salt, and turns away the requests that `refuses` picks."""

    class Forgetful(Engine):
        forgets = False

        def prefill(self, key, tokens, *, salt="", **options):
            return super().prefill(key, tokens, salt="" if self.forgets else salt, **options)

    engine = Forgetful(scope="salt", seconds_per_token=0)

    @web.middleware
    async def faulty(request, handler):
        engine.forgets = request.path == "/v1/completions"
        if engine.forgets and refuses(await request.json()):
            return web.json_response({"error": {"message": "Not supported."}}, status=400)
        return await handler(request)

    app = with_steady_clock(model_server(engine))
    app.middlewares.append(faulty)
    return app


@pytest.mark.parametrize(("required", "expected"), [(False, 200), (True, 503)])
def test_a_route_that_refused_the_proof_is_not_served_where_proof_is_required(required, expected):
    with serve_in_thread(lambda: with_leaking_completions(lambda body: body.get("max_tokens") != 7)) as url:
        config = gateway_config(url, "vllm", upstream=SIMULATED, proof=PATIENT | {"required": required})
        with gateway_process(config) as gateway:
            body = {"model": "simulated", "prompt": "hello", "max_tokens": 7}
            reply = httpx.post(f"{gateway.url}/v1/completions", json=body, headers={"x-api-key": KEYS[0]})
            assert (status(gateway), reply.status_code) == (200, expected)
            health = httpx.get(f"{gateway.url}/health")
            assert (health.status_code, health.json()["status"]) == (200, "unproven")


@pytest.mark.parametrize(
    ("refused", "status", "message", "verdict", "exit_status"),
    [
        ("prompt", 404, "Not Found", "skipped", 0),
        ("prompt", 405, "Method Not Allowed", "skipped", 0),
        ("prompt", 400, "Not supported.", "inconclusive", 3),
        ("prompt", 404, "The model does not exist.", "inconclusive", 3),
        ("tools", 400, "Tool calls are off.", "inconclusive", 3),
    ],
)
async def test_the_full_proof_skips_only_a_route_that_the_upstream_lacks(
    monkeypatch, refused, status, message, verdict, exit_status
):
    async def passing_check(*arguments):
        return Result(findings=(Finding(check="prefix-cache", verdict=Verdict.ISOLATED, summary="Simulated."),))

    @web.middleware
    async def refusing(request, handler):
        if refused in await request.json():
            return web.json_response({"error": {"message": message}}, status=status)
        return await handler(request)

    # The check itself takes hundreds of requests, and is tested below.
    monkeypatch.setattr("partywall.audit.runner.Audit.run", passing_check)
    monkeypatch.setenv("UPSTREAM_KEY", UPSTREAM_KEY)
    app = with_steady_clock(model_server(Engine(scope="salt", seconds_per_token=0)))
    app.middlewares.append(refusing)
    async with serve(app) as url:
        result = await full_proof(state_of(gateway_config(url, "vllm", upstream=SIMULATED)).settings)
    (untried,) = (finding for finding in result.findings if finding.verdict is not Verdict.ISOLATED)
    assert (untried.verdict, result.exit_status) == (verdict, exit_status)
    assert ("proof_model" in (untried.remedy or "")) == (verdict == "inconclusive")


async def test_a_leak_is_confirmed_on_a_route_that_does_not_stream(monkeypatch):
    async with serve(with_leaking_completions(lambda body: body.get("stream"))) as url:
        outcome = await outcome_of(url, "vllm", monkeypatch, **SIMULATED)
    assert (outcome.status, outcome.detail[:21]) == (ProofStatus.LEAK, "On openai-completions")


def test_a_slow_upstream_does_not_hold_the_start_back():
    upstream = Upstream(handler=lambda request: asyncio.Future())
    with (
        serve_in_thread(upstream.app) as url,
        gateway_process(gateway_config(url, proof={"wait_seconds": 0.1})) as gateway,
    ):
        assert httpx.get(f"{gateway.url}/health").json()["status"] == "pending"


@pytest.mark.parametrize(("backend", "verdict", "exit_status"), [("tensorrt", "isolated", 0), ("deepseek", "leak", 1)])
def test_the_command_runs_the_full_check(tmp_path, backend, verdict, exit_status):
    with serve_in_thread(lambda: model_server(Engine(hits_are_faster=False, seconds_per_token=0))) as url:
        path = write_config(tmp_path / "partywall.toml", gateway_config(url, backend, upstream=SIMULATED))
        run = run_partywall("gateway", "-c", path, "--prove", "--format", "json", env=VARIABLES)
    assert {finding["verdict"] for finding in json.loads(run.stdout)["findings"]} == {verdict}
    assert run.returncode == exit_status


def test_calibration_prints_settings_that_cover_the_cold_time(tmp_path):
    with serve_in_thread(lambda: model_server(Engine(context_tokens=2000))) as url:
        path = write_config(tmp_path / "partywall.toml", gateway_config(url, upstream=SIMULATED))
        run = run_partywall("gateway", "-c", path, "--calibrate", env=VARIABLES)
    found = Normalise(**tomllib.loads(run.stdout)["gateway"]["upstream"]["normalise"])
    assert len(found.first_token_seconds) == 4
    assert found.first_token_seconds[-1][1] > 1600 * Engine.seconds_per_token
