import asyncio
import json
import ssl
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
import trustme
from aiohttp import web

from partywall.audit.budget import Meter
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import BudgetSpentError, TargetError
from partywall.audit.retries import retry_after
from partywall.config.audit import Budget
from partywall.config.identity import Credentials, Identity
from partywall.config.target import Target
from partywall.practice import replies
from partywall.practice.engine import Engine
from partywall.practice.model_server import model_server
from partywall.practice.serving import serve
from partywall.redaction import Redactor
from partywall.wire.messages import Prompt
from tests.support.processes import free_port

KEY = "sk-4f9ac27e1b83d605aa19"
OK = replies.whole("openai-chat", replies.Answer("m", "OK", 3))
TOKEN = b'data: {"choices": [{"delta": {"content": "x"}}]}\n\n'


def answering(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    return app


@asynccontextmanager
async def endpoint_at(url, budget=None, **settings):
    target = Target(url=url, **{"model": "simulated"} | settings)
    endpoint = Endpoint(target, Identity(name="acme"), Credentials(KEY), Meter(budget or Budget()), Redactor([KEY]))
    try:
        yield endpoint
    finally:
        await endpoint.close()


async def ask(handler, **settings):
    async with serve(answering(handler)) as url, endpoint_at(url, **settings) as endpoint:
        return await endpoint.ask(Prompt.of("Hello"))


def fixed(**response):
    async def handler(request):
        return web.Response(**response)

    return handler


def endless(chunk, pause=0.0):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(100_000):
            await response.write(chunk)
            await asyncio.sleep(pause)
        return response

    return handler


@pytest.mark.parametrize(
    ("handler", "problem", "remedy"),
    [
        (
            fixed(status=401, text=json.dumps(replies.error(f"Bad key {KEY}"))),
            "rejected the key of identity acme",
            "api_key_env",
        ),
        (
            fixed(status=404, text=json.dumps(replies.error("No such model"))),
            "refused the model simulated",
            "Set model",
        ),
        (fixed(status=404, text="nope"), "/v1/chat/completions is not served", "Check url"),
        (fixed(status=502, text="<html><title>Bad Gateway</title>"), "an HTML page (Bad Gateway)", "server's log"),
        (fixed(text=f"<html><title>Sign in, {KEY}</title>"), "answered with an HTML page", "base address"),
        (fixed(text="{}"), "not a reply of that API", "speaks openai-chat"),
        (fixed(text=""), "an empty body", "speaks openai-chat"),
        (fixed(body=TOKEN), "ended before the reply was complete", "speaks openai-chat"),
        (fixed(body=TOKEN + b'data: {"error": "no memory"}\n\n'), "error inside its reply (no memory)", "server's log"),
        (fixed(status=429, headers={"Retry-After": "86400"}), "longer than this run can wait", "requests_per_second"),
        (endless(TOKEN), "does not end", "output limit"),
        (endless(b"x" * 65536), "does not end", "output limit"),
    ],
)
async def test_each_failure_gets_one_message_with_the_remedy_and_no_key(handler, problem, remedy):
    with pytest.raises(TargetError) as error:
        await ask(handler)
    assert problem in error.value.problem
    assert remedy in error.value.remedy
    assert KEY[:12] not in str(error.value)


async def test_a_reply_that_only_keeps_alive_times_out():
    with pytest.raises(TargetError, match="did not finish in time"):
        await ask(endless(b": ping\n\n", 0.01), timeout_seconds=0.3)


async def test_a_dead_port_is_explained():
    async with endpoint_at(f"http://127.0.0.1:{free_port()}") as endpoint:
        with pytest.raises(TargetError, match=r"Cannot connect.*server is running"):
            await endpoint.ask(Prompt.of("Hello"))


@pytest.mark.parametrize("status", [302, 307])
async def test_a_redirect_to_another_origin_is_not_followed(status):
    visits = []

    async def elsewhere(request):
        visits.append(request)
        return web.json_response(OK)

    async with serve(answering(elsewhere)) as other:
        with pytest.raises(TargetError, match="does not follow"):
            await ask(fixed(status=status, headers={"Location": other}))
    assert not visits


async def test_retry_after_is_honoured_and_the_exchange_marked():
    arrivals = []

    async def handler(request):
        arrivals.append(time.monotonic())
        return web.json_response(OK) if arrivals[1:] else web.Response(status=429, headers={"Retry-After": "0.5"})

    assert (await ask(handler)).retried
    assert arrivals[1] - arrivals[0] >= 0.49


def test_retry_after_may_be_a_date_or_milliseconds():
    assert 0 < retry_after({"retry-after": format_datetime(datetime.now(UTC) + timedelta(hours=1))}) <= 3600
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert retry_after({"retry-after": "soon"}) is None


async def test_a_servers_own_ways_are_learned_once():
    seen = []

    async def handler(request):
        seen.append(body := await request.json())
        if request.path != "/chat/completions":
            return web.Response(status=404)
        if "max_tokens" in body:
            return web.json_response(replies.error("Use max_completion_tokens instead."), status=400)
        return web.json_response(OK)

    async with serve(answering(handler)) as url, endpoint_at(url) as endpoint:
        assert [(await endpoint.ask(Prompt.of("Hi"))).retried for _ in range(2)] == [True, False]
    assert len(seen) == 4


async def test_the_first_token_is_timed_and_not_the_headers():
    async with serve(model_server(Engine(base_seconds=0.2))) as url, endpoint_at(url) as endpoint:
        assert (await endpoint.ask(Prompt.of("Hello"), stream=True)).first_token_seconds >= 0.19


async def test_the_budget_and_rate_limit_hold():
    budget = Budget(requests=3, requests_per_second=10)
    async with serve(model_server(Engine())) as url, endpoint_at(url, budget) as endpoint:
        started = time.monotonic()
        for _ in range(3):
            await endpoint.ask(Prompt.of("Hello"))
        assert time.monotonic() - started >= 0.19
        with pytest.raises(BudgetSpentError, match="3 requests"):
            await endpoint.ask(Prompt.of("Hello"))


async def test_a_private_authority_and_a_client_certificate(tmp_path):
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("acme.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    trusted = {"ca_file": tmp_path / "ca.pem"}
    async with serve(model_server(Engine()), tls=tls) as url:
        async with endpoint_at(url, **trusted, client_cert=tmp_path / "client.pem") as endpoint:
            assert (await endpoint.ask(Prompt.of("Hello"))).reply.text == "OK"
        for settings, advice in (({}, "ca_file"), (trusted, "client_cert")):
            async with endpoint_at(url, **settings) as endpoint:
                with pytest.raises(TargetError, match=advice):
                    await endpoint.ask(Prompt.of("Hello"))


async def test_requests_go_through_the_configured_proxy():
    behind, asked_for = f"http://127.0.0.1:{free_port()}", []

    async def proxy(request):
        asked_for.append(request.raw_path)
        return web.json_response(OK)

    async with serve(answering(proxy)) as url, endpoint_at(behind, proxy=url) as endpoint:
        await endpoint.ask(Prompt.of("Hello"))
    assert asked_for == [f"{behind}/v1/chat/completions"]


def test_proxy_variables_apply_except_to_loopback(monkeypatch):
    for name, value in (("https_proxy", "proxy.test:3128"), ("no_proxy", "inside.test")):
        monkeypatch.setenv(name, value)
    target = Target(url="https://api.test", model="m")
    hosts = ("api.test", "inside.test", "127.0.0.1")
    assert [target.proxy_for(f"https://{host}") for host in hosts] == ["http://proxy.test:3128", None, None]
