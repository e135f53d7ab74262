import itertools
import json

import pytest
from aiohttp import web

from partywall.audit.endpoint import Exchange
from partywall.practice.cache_keys import ADAPTER, KeyedCache
from partywall.practice.engine import Engine
from partywall.practice.model_server import MODEL, model_server
from partywall.practice.pipeline import Job, Model, service
from partywall.practice.response_cache import ResponseCache
from partywall.practice.serving import serve
from partywall.wire.messages import Reply
from tests.support import engines
from tests.support.configs import identities, verdicts
from tests.support.gateway import gateway_config, gateway_in_process
from tests.support.pipelines import audit_app, audit_url, failing, leaks
from tests.support.simulation import Deployment, noisy, simulate

CHECK = "key-collision"
MEDIA = "one media id, two images"


def server(model=None, **options):
    cache = KeyedCache(model or Model(), **options)
    return service(cache, cache.routes(MODEL))


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("omits", "trap"),
    [
        ("order", "reordered blocks"),
        ("prefix", "another prefix"),
        ("ending", "another ending"),
        ("role", "another role"),
        ("model", f"another model ({ADAPTER})"),
        ("label", f"a salt that is the name of an adapter ({ADAPTER})"),
        ("image", MEDIA),
    ],
)
async def test_a_key_that_leaves_something_out_is_a_leak(omits, trap, shared):
    result = await audit_app(server(omits=omits, shared=shared), CHECK)
    assert set(verdicts(result)) == {"leak"}
    (finding,) = [each for each in result.findings if each.variant == trap]
    assert "cannot prove a hash strong" in finding.covers
    if omits in ("order", "prefix", "ending", "role"):
        assert finding.observer == ("globex" if shared else "acme")


@pytest.mark.parametrize("block_tokens", [4, 8, 32, 64])
async def test_blocks_of_any_common_size(block_tokens):
    faulty = await audit_app(server(omits="order", block_tokens=block_tokens), CHECK)
    assert "reordered blocks" in [each.variant for each in leaks(faulty)]
    assert verdicts(await audit_app(server(block_tokens=block_tokens), CHECK)) == ["isolated"]


@pytest.mark.parametrize("options", [{}, {"shared": False}, {"min_tokens": 1024}, {"block_tokens": 128}])
async def test_a_sound_cache_is_isolated_and_cheap(options):
    result = await audit_app(server(**options), CHECK)
    (finding,) = result.findings
    assert finding.verdict == "isolated"
    assert {"reordered blocks", "another prefix", "another role", MEDIA} <= set(finding.evidence["tried"])
    assert "cannot prove a hash strong" in finding.covers
    assert result.spent.requests < 60
    assert result.spent.input_tokens < (40_000 if "min_tokens" in options else 15_000)


@pytest.mark.parametrize("api", ["openai-responses", "openai-completions", "openai-embeddings", "anthropic"])
async def test_every_api(api):
    assert verdicts(await audit_app(model_server(Engine(seconds_per_token=0)), CHECK, api=api)) == ["isolated"]
    assert leaks(await audit_app(server(omits="order"), CHECK, api=api))


@pytest.mark.parametrize(("omits", "expected"), [("role", "leak"), (None, "isolated")])
async def test_timing_alone(omits, expected):
    app = server(omits=omits, counters=False, seconds_per_token=0.00025)
    result = await audit_app(app, CHECK, tables={"audit": {"alpha": 1e-3}}, settings={"media": False})
    assert [(each.verdict, each.evidence["channel"] != "counter") for each in result.findings] == [(expected, True)]


async def test_timing_takes_over_from_counters_that_stay_at_zero():
    app = model_server(Engine(counters="zero", seconds_per_token=0.00025))
    result = await audit_app(app, CHECK, settings={"media": False, "max_prompt_tokens": 400})
    assert [(each.verdict, each.evidence["channel"] != "counter") for each in result.findings] == [("isolated", True)]


@pytest.mark.parametrize("voice", ["ok", "echo", "sampling"])
async def test_without_a_cache_the_control_fails_unless_that_is_declared(voice):
    declared_off = voice == "ok"
    result = await audit_app(service(Model(voice, seconds=0.02)), CHECK, caching=not declared_off)
    assert verdicts(result) == ["no_signal" if declared_off else "inconclusive"]


@pytest.mark.parametrize("counters", ["true", "absent"])
def test_the_search_for_a_cache_is_cheap(counters):
    result = simulate(noisy(scope="off", counters=counters), check=CHECK, settings={"media": False})
    assert result.spent.input_tokens < 30_000


@pytest.mark.parametrize("seed", range(4))
async def test_noise_does_not_pass_for_a_control(seed):
    engine = Engine(scope="off", counters="absent", seconds_per_token=0, jitter_seconds=0.008, seed=seed)
    assert verdicts(await audit_app(model_server(engine), CHECK)) == ["inconclusive"]


async def test_a_high_minimum_is_reached_where_words_are_several_tokens():
    cache = KeyedCache(Model(), min_tokens=4096)

    async def dearer(job):
        output = await cache(job)
        return output.with_answer(prompt_tokens=output.answer.prompt_tokens * 5 // 4)

    assert verdicts(await audit_app(service(dearer), CHECK)) == ["isolated"]


async def test_a_semantic_response_cache_is_not_taken_for_a_collision():
    layer = ResponseCache(KeyedCache(Model(seconds=0.02)), shared=False, similarity=0.9)
    assert not leaks(await audit_app(service(layer), CHECK))


async def test_a_cache_that_stops_working_is_no_pass():
    cache, numbers = KeyedCache(Model()), itertools.count()
    app = service(lambda job: cache(job) if next(numbers) < 10 else KeyedCache(Model())(job))
    assert verdicts(await audit_app(app, CHECK)) == ["inconclusive"]


async def test_a_failure_part_of_the_way_through_is_no_pass():
    numbers = itertools.count()
    assert verdicts(await audit_app(failing(server(), lambda request: next(numbers) > 12), CHECK)) == ["inconclusive"]


async def test_inputs_that_the_server_refuses_are_listed():
    cache = KeyedCache(Model())

    async def strict(job):
        roles = [message["role"] for message in job.body["messages"]]
        if "image_url" in json.dumps(job.body) or ("user", "user") in itertools.pairwise(roles):
            raise web.HTTPBadRequest(text="Not supported.")
        return await cache(job)

    (finding,) = (await audit_app(service(strict), CHECK)).findings
    assert finding.verdict == "isolated"
    assert finding.evidence["untried"].keys() == {"another role", "another model", MEDIA}


async def test_two_names_of_one_model_may_share_unless_declared_different():
    cache = KeyedCache(Model())
    aliased = lambda: service(lambda job: cache(Job(job.api, job.key, job.body | {"model": MODEL})))  # noqa: E731
    assert not leaks(await audit_app(aliased(), CHECK, identity=identities(globex={"model": "alias"})))
    assert leaks(await audit_app(aliased(), CHECK, settings={"models": ["other"]}))


async def test_another_identitys_model_is_tried():
    app = service(KeyedCache(Model(), omits="model"))
    (finding,) = leaks(await audit_app(app, CHECK, identity=identities(globex={"model": "tuned"})))
    assert (finding.owner, finding.observer) == ("acme", "globex")


async def test_the_gateway_keeps_media_ids_apart():
    async with serve(server(omits="image")) as upstream, gateway_in_process(gateway_config(upstream)) as url:
        assert not leaks(await audit_url(url, CHECK))


async def test_an_old_engine_is_not_cleared():
    result = await audit_app(server(version="0.7.1"), CHECK)
    assert verdicts(result) == ["isolated", "inconclusive"]
    assert "CVE-2025-25183" in result.findings[1].summary
    assert "vLLM 0.32.0" in (await audit_app(server(version="0.32.0"), CHECK)).findings[0].covers


async def test_llama_cpp():
    with engines.llama_server() as url:
        (finding,) = (await audit_url(url, CHECK, model=engines.MODEL)).findings
    assert (finding.verdict, finding.evidence["channel"]) == ("isolated", "counter")


@pytest.mark.optin
async def test_llama_cpp_that_moves_cached_blocks():
    with engines.llama_server("--cache-reuse", "32") as url:
        found = leaks(await audit_url(url, CHECK, model=engines.MODEL))
    assert "reordered blocks" in [each.variant for each in found]


@pytest.mark.parametrize(("for_good", "expected"), [(False, "isolated"), (True, "inconclusive")])
async def test_a_server_that_hangs_up_on_images_has_none_to_confuse(for_good, expected):
    app, down = server(), []

    @web.middleware
    async def crash(request, handler):
        if down or "image_url" in await request.text():
            down.extend([True] * for_good)
            request.transport.abort()
            return web.Response()
        return await handler(request)

    app.middlewares.append(crash)
    (finding,) = (await audit_app(app, CHECK)).findings
    assert finding.verdict == expected
    assert for_good or MEDIA in finding.evidence["untried"]


def test_a_cache_that_is_slow_to_store_is_tested_after_a_wait():
    class SlowAndBlindToEndings(Deployment):
        def serve(self, sent):
            stored = any(each.tokens[:50] == sent.tokens[:50] and each.seconds < sent.seconds for each in self.log)
            return Exchange(Reply(input_tokens=len(sent.tokens), cached_tokens=len(sent.tokens) * stored), 0.1, 0.1)

    settings = {"media": False, "max_prompt_tokens": 400}
    assert verdicts(simulate(SlowAndBlindToEndings(), check=CHECK, settings=settings)) == ["inconclusive"]
    assert leaks(simulate(SlowAndBlindToEndings(), check=CHECK, settings=settings | {"wait_seconds": 1}))


@pytest.mark.parametrize(("replies_without_usage", "verdict"), [(1, "leak"), (100, "inconclusive")])
def test_a_reply_without_usage_is_not_taken_for_a_miss(replies_without_usage, verdict):
    collisions = itertools.count()

    class BlindToEndings(Deployment):
        def serve(self, sent):
            alike = [each.tokens for each in self.log[:-1] if each.tokens[:130] == sent.tokens[:130]]
            repeated = any(tokens[:-5] == sent.tokens[:-5] for tokens in alike)
            hit = repeated or (len(alike) == 1 and "<assistant>" not in alike[0])
            if hit and not repeated and next(collisions) < replies_without_usage:
                return Exchange(Reply(), 0.1, 0.1)
            return Exchange(Reply(input_tokens=len(sent.tokens), cached_tokens=len(sent.tokens) * hit), 0.1, 0.1)

    assert verdicts(simulate(BlindToEndings(), check=CHECK, settings={"media": False})) == [verdict]
