import itertools
import json
from collections import Counter

import pytest
from aiohttp import web

from partywall.practice.cache_keys import KeyedCache
from partywall.practice.pipeline import Job, Model, service
from partywall.practice.response_cache import ResponseCache
from partywall.practice.serving import serve
from tests.support.configs import identities, verdicts
from tests.support.engines import KEYS, MODEL, llama_server
from tests.support.litellm import litellm_proxy
from tests.support.pipelines import audit_app, audit_url, failing, leaks

CHECK = "response-cache"
MUTE = {"repeats_codes": False}
DISGUISED = {"new_id": True, "zero_usage": True}
CACHES = {
    "plain": ({}, {}, "id"),
    "new id, zero usage": ({"voice": "deterministic"}, DISGUISED, "usage"),
    "constant text": ({"voice": "ok"}, DISGUISED, "usage"),
    "only a header": ({"voice": "echo"}, {"new_id": True, "header": True}, "header"),
    "only the text": ({}, {"new_id": True}, "text"),
    "only at temperature 0": ({}, {"keeps": lambda job: job.temperature == 0}, "id"),
    "only unstreamed": ({}, {"keeps": lambda job: not job.body.get("stream")}, "id"),
    "only streamed": ({}, DISGUISED | {"keeps": lambda job: job.body.get("stream")}, "usage"),
    "semantic": ({}, {"similarity": 0.8, "new_id": True}, "canary"),
    "semantic, only the text": (MUTE, {"similarity": 0.8, "new_id": True}, "text"),
    "semantic, and loose": (MUTE, DISGUISED | {"similarity": 0.05}, "usage"),
}


@pytest.mark.parametrize("name", CACHES)
async def test_a_shared_cache_is_a_leak(name):
    model, cache, sign = CACHES[name]
    result = await audit_app(service(ResponseCache(Model(**model), **cache)), CHECK)
    assert set(verdicts(result)) == {"leak"}
    assert any(sign in finding.evidence["signs"] for finding in result.findings)


@pytest.mark.parametrize("name", CACHES)
async def test_the_same_cache_for_each_key_is_not(name):
    model, cache, _ = CACHES[name]
    result = await audit_app(service(ResponseCache(Model(**model), shared=False, **cache)), CHECK)
    hard_to_see = name in ("semantic", "semantic, only the text", "semantic, and loose")
    assert verdicts(result) in ([["isolated"], ["no_signal"]] if hard_to_see else [["isolated"]])


@pytest.mark.parametrize("voice", ["sampling", "deterministic", "echo", "ok"])
@pytest.mark.parametrize("ids", ["random", "constant", "counted for each key"])
async def test_a_model_that_repeats_itself_is_no_leak(voice, ids):
    model, served = Model(voice), Counter()

    async def layer(job):
        served[job.key] += 1
        output = await model(job)
        return output if ids == "random" else output.with_answer(id="1" if ids == "constant" else str(served[job.key]))

    result = await audit_app(service(layer), CHECK)
    assert verdicts(result) == ["no_signal"]
    assert "cannot be told from that" in result.findings[0].summary


async def test_a_pass_is_cheap():
    numbers = itertools.count()

    async def layer(job):
        return (await Model()(job)).with_answer(text=str(next(numbers)))

    spent = (await audit_app(service(layer), CHECK)).spent
    assert (spent.requests, spent.input_tokens < 5000) == (40, True)


async def test_a_shared_prefix_cache_is_not_taken_for_one():
    layer = KeyedCache(Model("deterministic"), seconds_per_token=0.0005, block_tokens=1)
    assert verdicts(await audit_app(service(layer), CHECK, stream=False)) == ["no_signal"]


async def test_time_alone_shows_a_cache_that_leaves_no_other_sign():
    cache = ResponseCache(Model("deterministic", seconds=0.06), new_id=True)
    found = leaks(await audit_app(service(cache), CHECK, stream=False, tables={"audit": {"alpha": 1e-3}}))
    assert found
    assert all("time" in finding.evidence["signs"] and finding.p_value <= 1e-3 for finding in found)


@pytest.mark.parametrize("api", ["openai-responses", "openai-completions", "anthropic", "ollama"])
async def test_every_api(api):
    shared = await audit_app(service(ResponseCache(Model())), CHECK, api=api)
    assert {(each.owner, each.observer) for each in leaks(shared)} == {("acme", "globex"), ("globex", "acme")}
    assert verdicts(await audit_app(service(Model("deterministic")), CHECK, api=api)) == ["no_signal"]


async def test_it_names_the_pair_that_shares_and_spares_one_tenants_identities():
    model = Model()
    shared = ResponseCache(model)
    app = service(lambda job: model(job) if job.key == KEYS[0] else shared(job))
    result = await audit_app(app, CHECK, identity=identities(4, umbrella={"tenant": "initech"}))
    pairs = {frozenset((each.owner, each.observer)) for each in leaks(result)}
    assert pairs == {frozenset(("globex", "initech")), frozenset(("globex", "umbrella"))}


async def test_a_retry_that_hits_its_own_first_try_is_no_leak():
    cache, numbers = ResponseCache(Model("deterministic"), shared=False, **DISGUISED), itertools.count()

    async def layer(job):
        output = await cache(job)
        if next(numbers) % 13 == 2:
            raise web.HTTPServiceUnavailable(headers={"Retry-After": "0"})
        return output

    assert verdicts(await audit_app(service(layer), CHECK)) == ["isolated"]


async def test_a_rejected_observer_is_no_pass():
    app = failing(service(Model()), lambda request: KEYS[1] in request.headers["Authorization"], 401)
    assert verdicts(await audit_app(app, CHECK)) == ["inconclusive"]


@pytest.mark.parametrize("config", [{"api": "openai-embeddings"}, {"identity": identities(globex={"tenant": "acme"})}])
async def test_it_is_skipped_where_it_cannot_apply(config):
    assert verdicts(await audit_app(service(Model()), CHECK, **config)) == ["skipped"]


@pytest.mark.parametrize("flags", [(), ("--seed", "7")])
async def test_llama_cpp_has_none(flags):
    with llama_server(*flags) as url:
        assert verdicts(await audit_url(url, CHECK, model=MODEL)) == ["no_signal"]


@pytest.mark.optin
@pytest.mark.parametrize(("cache", "expected"), [(True, "leak"), (False, "no_signal")])
async def test_litellm(cache, expected):
    async with serve(service(Model())) as upstream:
        with litellm_proxy(upstream, settings={"cache": cache, "cache_params": {"type": "local"}}) as url:
            assert set(verdicts(await audit_url(url, CHECK))) == {expected}


async def test_one_reply_that_crossed_and_never_again_is_no_pass():
    cache, owners, crossed = ResponseCache(Model(), shared=False), {}, []

    async def layer(job):
        owner = owners.setdefault(json.dumps(job.body), job.key)
        if owner != job.key and not crossed:
            crossed.append(job)
            return await cache(Job(job.api, owner, job.body))
        return await cache(job)

    assert verdicts(await audit_app(service(layer), CHECK)) == ["inconclusive"]
