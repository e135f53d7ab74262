"""Audits of simulated hosted APIs, with the least configuration and a host name that gives no hint."""

import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from partywall import run_audit
from partywall.audit.errors import PromptTooLongError, TargetError
from partywall.audit.retries import retry_after
from partywall.practice import replies
from partywall.practice.engine import Engine
from partywall.wire import DIALECTS
from partywall.wire.messages import Prompt, Tool, Turn
from tests.support.configs import model_config, verdicts, write_config
from tests.support.hosted import AWS_VARIABLES, ask, hosted, only, signing
from tests.support.processes import run_partywall

SIGNING = [signing("acme"), signing("globex")]
DEPLOYMENTS = only("/openai/deployments/", "api-key", "api-version=")
PROVIDERS = {
    "gemini": ({"api": "gemini"}, only("/v1beta/models/", "x-goog-api-key")),
    "vertex": ({"api": "gemini"}, only("/v1beta1/publishers/", "authorization")),
    "bedrock-key": ({"api": "bedrock"}, only("/model/", "authorization")),
    "bedrock-signed": ({"api": "bedrock", "identity": SIGNING}, only("/model/", "x-amz-date")),
    "azure-v1": ({}, only("/openai/v1/", "api-key")),
    "azure-deployments": ({}, DEPLOYMENTS),
}
HELLO = Prompt.of("Hello")
MANUAL = (Path(__file__).parents[2] / "docs/apis.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def aws_variables(monkeypatch):
    for name, value in AWS_VARIABLES.items():
        monkeypatch.setenv(name, value)


def saying(status, message):
    return web.json_response({"message": message}, status=status)


@pytest.mark.parametrize(("scope", "verdict"), [("shared", "leak"), ("key", "isolated")])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_prefix_cache_with_and_without_the_leak(provider, scope, verdict):
    settings, refuse = PROVIDERS[provider]
    with hosted(Engine(scope=scope, base_seconds=0, seconds_per_token=0), refuse) as (url, _):
        result = run_audit(model_config(url, **settings), checks=["prefix-cache"])
    assert verdicts(result) == [verdict] * 2


@pytest.mark.parametrize("provider", ["gemini", "bedrock-signed", "azure-deployments"])
def test_a_plain_audit_finds_the_one_leak(provider):
    settings, refuse = PROVIDERS[provider]
    with hosted(Engine(), refuse) as (url, _):
        findings = run_audit(model_config(url, **settings)).findings
    assert {each.check for each in findings if each.verdict == "leak"} == {"prefix-cache"}
    assert [(each.check, each.summary) for each in findings if each.verdict == "inconclusive"] == []


def test_no_aws_secret_reaches_any_output_when_the_server_quotes_them(tmp_path):
    def quoting(seen):
        return saying(403, f"The signature does not match: {seen.headers['x-amz-security-token']} {AWS_VARIABLES}")

    with hosted(refuse=quoting) as (url, _):
        config = write_config(tmp_path / "c.toml", model_config(url, api="bedrock", identity=SIGNING))
        run = run_partywall("audit", "-c", config, "--out", tmp_path / "run", "--format", "json")
    assert run.returncode == 3
    assert "aws_region" in run.stdout
    kept = [path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert kept
    written = "".join([run.stdout, run.stderr, *kept])
    assert not [secret for secret in AWS_VARIABLES.values() if secret[-12:] in written or secret[:12] in written]


async def test_keys_that_no_identity_names_are_never_used(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.setenv(name, "ambient")
    with hosted() as (url, seen):
        await ask(url, HELLO, api="bedrock", identity={"name": "acme"})
        await ask(url, HELLO, api="openai-chat", identity=signing("acme"))
    assert not [name for each in seen for name in each.headers if name.startswith(("authorization", "x-amz"))]


async def test_a_cache_point_is_dropped_only_where_it_is_refused():
    def refuse(seen):
        in_tools = "cachePoint" in json.dumps(json.loads(seen.body)["toolConfig"])
        return saying(400, "extraneous key [cachePoint] is not permitted") if in_tools else None

    prompt = Prompt((Turn("system", "word " * 80, True), Turn("user", "Go")), (Tool("t", "d", True),))
    with hosted(refuse=refuse) as (url, seen):
        assert (await ask(url, prompt, prompt, api="bedrock")).cached_tokens > 0
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("api", "field", "message"),
    [
        ("bedrock", "system", "This model doesn't support system messages."),
        ("bedrock", "cachePoint", "You invoked an unsupported model or your request did not allow prompt caching."),
        ("gemini", "systemInstruction", "Developer instruction is not enabled for models/simulated"),
    ],
)
async def test_what_a_model_refuses_is_left_out_and_the_text_kept(api, field, message):
    with hosted(refuse=lambda seen: saying(400, message) if field.encode() in seen.body else None) as (url, seen):
        await ask(url, Prompt((Turn("system", "Be brief.", True), Turn("user", "Go"))), api=api)
    assert [b"Be brief." in each.body for each in seen] == [True, True]


async def test_a_field_that_only_geminis_beta_version_knows_moves_to_it():
    def refuse(seen):
        return saying(400, 'Unknown name "tools": Cannot find field.') if seen.address.startswith("/v1/") else None

    with hosted(refuse=refuse) as (url, seen):
        await ask(url, HELLO, api="gemini")
    assert [each.address.split("/")[1] for each in seen] == ["v1", "v1beta"]


async def test_throttling_inside_a_stream_is_waited_out():
    frames = [replies.aws_frame("throttlingException", {"message": "Too many tokens, please wait."})]
    with hosted(refuse=lambda seen: web.Response(body=frames.pop()) if frames else None) as (url, _):
        assert (await ask(url, HELLO, api="bedrock")).text == "OK"


def test_google_says_how_long_to_wait_in_the_body():
    assert retry_after({}, b'{"error": {"details": [{"retryDelay": "7.5s"}]}}') == 7.5


@pytest.mark.parametrize("api", ["gemini", "bedrock"])
async def test_a_wrong_model_and_a_long_prompt_are_explained(api):
    with hosted(Engine(context_tokens=10)) as (url, _):
        with pytest.raises(TargetError, match="refused the model other"):
            await ask(url, HELLO, api=api, model="other")
        with pytest.raises(PromptTooLongError):
            await ask(url, Prompt.of("word " * 20), api=api)


@pytest.mark.parametrize(
    ("api", "refuse", "explained"),
    [
        ("gemini", lambda seen: saying(400, "API key not valid."), "rejected the key"),
        (
            "gemini",
            lambda seen: saying(401, "No token.") if "authorization" in seen.headers else saying(403, "API disabled."),
            "API disabled",
        ),
        (
            "openai-chat",
            lambda seen: DEPLOYMENTS(seen) or saying(404, "The API deployment for this resource does not exist."),
            "name of a deployment",
        ),
    ],
)
async def test_the_refusal_that_matters_is_the_one_shown(api, refuse, explained):
    with hosted(refuse=refuse) as (url, _), pytest.raises(TargetError, match=explained):
        await ask(url, HELLO, api=api)


def test_the_manual_covers_every_api():
    assert all(f"| `{api}` |" in MANUAL for api in DIALECTS)


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
def test_the_manuals_examples_run(example, tmp_path, monkeypatch):
    (tmp_path / "credentials").write_text("[globex]\naws_access_key_id = id-2\naws_secret_access_key = secret-2\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "absent"))
    with hosted() as (url, _):
        local = re.sub(r'model = ".*"', 'model = "simulated"', re.sub(r'https://[^/?"]+', url, example))
        (tmp_path / "c.toml").write_text(local)
        assert verdicts(run_audit(tmp_path / "c.toml", checks=["prefix-cache"])) == ["leak"] * 2
