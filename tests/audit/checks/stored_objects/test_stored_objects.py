import asyncio

import pytest
from aiohttp import web

from partywall.audit.plan import make_plan
from partywall.audit.runner import Audit
from partywall.config.file import ConfigFile
from partywall.practice.object_store import ObjectStore, StatusPages
from partywall.practice.pipeline import Model, service
from partywall.practice.serving import serve
from tests.support.configs import identities, model_config, verdicts
from tests.support.engines import KEYS, MODEL, llama_server, vllm_server
from tests.support.gateway import gateway_config, gateway_in_process
from tests.support.pipelines import audit_app, audit_url, failing, leaks

CHECK = "stored-objects"
KINDS = {"response", "chat-completion", "conversation", "file", "vector-store", "batch"}
CONTINUED = KINDS - {"chat-completion", "batch"}
EVERYTHING = ("read", "list", "continue")


def app_of(store):
    return service(store, store.routes())


def from_observer(request):
    return KEYS[1] in request.headers.get("Authorization", "")


@pytest.mark.parametrize(
    ("action", "kinds"),
    [
        ("read", KINDS),
        ("list", KINDS),
        ("continue", CONTINUED),
        ("change", {"chat-completion", "conversation", "vector-store"}),
        ("delete", KINDS),
    ],
)
async def test_each_missing_check_is_a_leak_and_all_is_deleted(action, kinds):
    store = ObjectStore(Model(), unchecked=[action])
    found = leaks(await audit_app(app_of(store), CHECK))
    assert {(each.variant, each.owner) for each in found} == {
        (kind, name) for kind in kinds for name in ("acme", "globex")
    }
    assert all(each.evidence["actions"] == [action] for each in found)
    assert not store.entries


@pytest.mark.parametrize("voice", ["sampling", "echo", "ok"])
async def test_a_sound_store_is_isolated(voice):
    store = ObjectStore(Model(voice))
    result = await audit_app(app_of(store), CHECK)
    assert {(each.variant, each.verdict) for each in result.findings} == {(kind, "isolated") for kind in KINDS}
    assert not store.entries


async def test_continuing_is_found_though_the_model_repeats_nothing():
    store = ObjectStore(Model("ok"), unchecked=["continue"])
    assert {each.variant for each in leaks(await audit_app(app_of(store), CHECK))} == CONTINUED


def counted_files(*, shared, deletes=True, readable=True):
    """Ids are short, and no route shows a file's name or content. The observer already has a file."""
    files = {"" if shared else KEYS[1]: {"file-1"}}

    async def handle(request):
        own = files.setdefault("" if shared else request.headers["Authorization"].split()[-1], set())
        name = request.match_info["id"].lstrip("/")
        if request.method == "POST":
            own.add(name := f"file-{len(own) + 1}")
        elif name not in own or not (deletes if request.method == "DELETE" else readable):
            raise web.HTTPNotFound
        elif request.method == "DELETE":
            own.remove(name)
        return web.json_response({"id": name, "object": "file"})

    return service(Model(), [web.route("*", "/v1/files{id:.*}", handle)])


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        ({"shared": True}, "leak"),
        ({"shared": False}, "isolated"),
        ({"shared": True, "deletes": False}, "inconclusive"),
        ({"shared": True, "readable": False}, "inconclusive"),
    ],
)
async def test_short_ids_without_a_canary(server, expected):
    assert set(verdicts(await audit_app(counted_files(**server), CHECK))) == {expected}


@pytest.mark.parametrize(("status", "expected"), [(400, "inconclusive"), (402, "inconclusive"), (403, "no_signal")])
async def test_a_store_that_takes_no_object_is_no_pass_unless_it_is_closed(status, expected):
    app = app_of(ObjectStore(Model(), EVERYTHING, ["files"]))
    failing(app, lambda request: request.method == "POST" and "/files" in request.path, status)
    assert verdicts(await audit_app(app, CHECK)) == [expected]


async def test_an_observer_that_may_not_use_the_route_proves_nothing():
    app = app_of(ObjectStore(Model(), ["read"], ["files"]))
    failing(app, lambda request: "/files" in request.path and from_observer(request), 403)
    assert verdicts(await audit_app(app, CHECK)) == ["inconclusive"]


async def test_a_way_that_fails_for_the_owner_too_is_named():
    app = failing(app_of(ObjectStore(Model(), [], ["files"])), lambda request: request.path.endswith("/content"), 400)
    (finding,) = (await audit_app(app, CHECK)).findings
    assert "nothing to the owner either: GET /files/{id}/content." in finding.covers


async def test_a_broken_route_hides_no_leak_on_another():
    app = failing(app_of(ObjectStore(Model(), ["read"])), lambda request: "/responses/" in request.path)
    result = await audit_app(app, CHECK, settings={"objects": ["response", "file"]})
    assert {(each.variant, each.verdict) for each in result.findings} == {("file", "leak"), (None, "inconclusive")}


async def test_nothing_tried_is_no_pass():
    assert verdicts(await audit_app(service(Model()), CHECK, settings={"objects": []})) == ["skipped"]


async def test_only_the_objects_that_are_named_are_tried():
    store = ObjectStore(Model(), unchecked=["read"])
    assert {each.variant for each in leaks(await audit_app(app_of(store), CHECK, settings={"objects": ["batch"]}))} == {
        "batch"
    }
    assert not store.entries


async def test_anthropic_files_and_batches():
    found = leaks(await audit_app(app_of(ObjectStore(Model(), EVERYTHING)), CHECK, api="anthropic"))
    assert {each.variant for each in found} == {"file", "batch"}


async def test_identities_of_one_tenant_may_share():
    three = identities(3, globex={"tenant": "acme"})
    found = leaks(await audit_app(app_of(ObjectStore(Model(), EVERYTHING, ["files"])), CHECK, identity=three))
    assert len(found) == 4
    assert all("initech" in (each.owner, each.observer) for each in found)


@pytest.mark.parametrize("voice", ["echo", "ok"])
@pytest.mark.parametrize("one_id", [False, True])
@pytest.mark.parametrize("catch_all", [False, True])
async def test_a_server_that_stores_nothing(voice, one_id, catch_all):
    async def layer(job):
        output = await Model(voice)(job)
        return output.with_answer(id="the-same-long-id-every-time") if one_id else output

    async def anything(request):
        last = request.path.rpartition("/")[2]
        return web.json_response(
            {"id": last if request.method == "GET" else f"made-{await request.text()}"[:4], "data": []}
        )

    result = await audit_app(service(layer, [web.route("*", "/{tail:.*}", anything)] * catch_all), CHECK)
    assert verdicts(result) == ["no_signal"]


@pytest.mark.parametrize("status", [429, 500])
async def test_a_failing_read_is_no_refusal(status):
    store = ObjectStore(Model())
    app = failing(
        app_of(store),
        lambda request: request.method == "GET" and "/files/" in request.path and from_observer(request),
        status,
    )
    assert verdicts(await audit_app(app, CHECK)) == ["inconclusive"]
    assert not store.entries


async def test_an_observer_whose_key_does_not_work_proves_nothing():
    app = failing(app_of(ObjectStore(Model(), EVERYTHING)), from_observer, 401)
    assert verdicts(await audit_app(app, CHECK)) == ["inconclusive"]


async def test_what_cannot_be_deleted_is_named():
    store = ObjectStore(Model(), collections=["files"])
    (finding,) = (
        await audit_app(failing(app_of(store), lambda request: request.method == "DELETE", 405), CHECK)
    ).findings
    assert {each["id"] for each in finding.evidence["not_deleted"]} == store.entries.keys() != set()


@pytest.mark.parametrize("requests", [6, 9, 14, 30])
async def test_the_budget_leaves_enough_to_clean_up(requests):
    store = ObjectStore(Model())
    result = await audit_app(app_of(store), CHECK, tables={"budget": {"requests": requests}})
    assert verdicts(result) == ["inconclusive"]
    assert not store.entries


@pytest.mark.parametrize("requests", [20, 28, 60])
async def test_the_share_kept_for_later_checks_does_not_stop_the_clean_up(requests):
    store = ObjectStore(Model())
    async with serve(app_of(store)) as url:
        config = ConfigFile(model_config(f"{url}/v1", tables={"budget": {"requests": requests}}))
        await Audit(make_plan(config, checks=[CHECK, "key-collision"]), seed=1).run()
    assert not store.entries


async def test_an_interrupted_run_cleans_up():
    store = ObjectStore(Model())

    @web.middleware
    async def interrupt(request, handler):
        if request.method == "GET":
            audit.interrupt()
            await asyncio.sleep(1)
        return await handler(request)

    app = app_of(store)
    app.middlewares.append(interrupt)
    async with serve(app) as url:
        audit = Audit(make_plan(ConfigFile(model_config(url)), checks=[CHECK]))
        assert (await audit.run()).interrupted
    assert not store.entries


async def test_an_id_cannot_steer_a_delete_elsewhere():
    methods = []

    async def upload(request):
        methods.append(request.method)
        return web.json_response({"id": "x/../../models/simulated"})

    app = service(Model(), [web.route("*", "/v1/{tail:(files|models).*}", upload)])
    assert not leaks(await audit_app(app, CHECK, settings={"objects": ["file"]}))
    assert "DELETE" not in methods


@pytest.mark.parametrize("shared", [True, False])
async def test_status_endpoints(shared):
    pages = StatusPages(Model(), shared)
    result = await audit_app(service(pages, pages.routes()), CHECK)
    shown = {each.evidence["path"]: each.evidence["shows_text"] for each in leaks(result)}
    assert shown == ({"/slots": True, "/metrics": False} if shared else {})
    assert shared or verdicts(result) == ["no_signal"]


async def test_the_gateway_closes_every_way():
    pages = StatusPages(Model())
    store = ObjectStore(pages, EVERYTHING)
    app = service(store, [*store.routes(), *pages.routes()])
    async with serve(app) as upstream, gateway_in_process(gateway_config(upstream)) as url:
        result = await audit_url(url, CHECK)
    assert [(each.variant, each.verdict) for each in result.findings] == [("response", "isolated")]
    assert not store.entries


async def test_llama_cpp_shows_its_slots_and_metrics_but_not_through_the_gateway():
    with llama_server("--metrics") as upstream:
        direct = await audit_url(upstream, CHECK, model=MODEL)
        async with gateway_in_process(gateway_config(upstream, "llamacpp")) as url:
            assert verdicts(await audit_url(url, CHECK, model=MODEL)) == ["no_signal"]
    assert {each.evidence["path"] for each in direct.findings} == {"/slots", "/metrics"}


@pytest.mark.optin
@pytest.mark.timeout(1200)
async def test_vllm_shares_stored_responses_but_not_through_the_gateway():
    with vllm_server(env={"VLLM_ENABLE_RESPONSES_API_STORE": "1"}) as upstream:
        direct = await audit_url(upstream, CHECK, model=MODEL)
        async with gateway_in_process(gateway_config(upstream, "vllm")) as url:
            through = await audit_url(url, CHECK, model=MODEL)
    assert ["read", "continue"] in [each.evidence["actions"] for each in leaks(direct) if each.variant == "response"]
    assert [(each.variant, each.verdict) for each in through.findings] == [("response", "isolated")]


@pytest.mark.parametrize(("pages", "expected"), [("/{tail:.*}", "no_signal"), ("/v1/files", "inconclusive")])
async def test_a_crash_on_uploads_passes_only_where_there_is_no_list_of_files(pages, expected):
    async def page(request):
        return web.json_response({"data": []})

    app = failing(service(Model(), [web.get(pages, page)]), lambda request: "multipart" in request.content_type)
    (finding,) = (await audit_app(app, CHECK, settings={"objects": ["file"]})).findings
    assert finding.verdict == expected
    assert expected == "no_signal" or "narrow objects" in finding.remedy
