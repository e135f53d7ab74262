"""A verdict says only what was seen, and the audit leaves the app as it found it."""

import itertools
import json
import uuid

import pytest
from aiohttp import web

from partywall.audit.checks import all_checks
from partywall.audit.judging import judge
from partywall.audit.runner import Audit
from partywall.practice.serving import serve
from partywall.runs.records import group_by_case
from tests.support.chat_apps import app_config, audit_app, bleed_plan, leaks, only, practice
from tests.support.configs import verdicts
from tests.support.flow_apps import POLLING, Histories, JobApp, application, user_of

SEQUENCE = only("sequence", repeats=1)
WORKERS = itertools.cycle(("one", "two"))


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (lambda message: web.json_response({"job": uuid.uuid4().hex, "message": message}, status=202), "inconclusive"),
        (lambda message: web.json_response({"status": "queued", "message": message}), "inconclusive"),
        (lambda message: web.Response(text=f"<title>Chat</title><i>{uuid.uuid4()}</i>"), "inconclusive"),
        (lambda message: web.Response(text=f"Worker {next(WORKERS)} is busy."), "inconclusive"),
        (lambda message: web.Response(text=message), "no_signal"),
        (lambda message: web.Response(text=f"{uuid.uuid4()}: {len(message.split())} words"), "no_signal"),
    ],
    ids=["accepted", "queued", "page", "pool", "echo", "dependent"],
)
async def test_a_stateless_app_passes_only_if_it_shows_that_messages_were_processed(reply, verdict):
    async def chat(request):
        return reply((await request.json())["message"])

    result = await audit_app(application(web.post("/chat", chat)), stateless=True, reply=None, check=SEQUENCE)
    assert verdicts(result) == [verdict] * 2


async def test_an_answer_that_was_never_fetched_is_explained():
    result = await audit_app(JobApp().application(), check=SEQUENCE)
    assert verdicts(result) == ["inconclusive"]
    assert "[app.answer]" in result.findings[0].remedy


async def test_a_pass_names_what_was_not_covered():
    plain = (await audit_app(practice(), untested="voice", check=SEQUENCE)).findings[0].covers
    assert all(gap in plain.partition("Not covered:")[2] for gap in ("uploads", "jobs", "user-id fields", "voice"))
    jobs = await audit_app(JobApp().application(), check=only("given-ids"), **POLLING)
    assert "jobs" not in jobs.findings[0].covers.partition("Not covered:")[2]


async def test_an_optional_page_that_the_app_lacks_is_named_and_fails_nothing():
    pages = ["/conversations", {"url": "/search", "optional": True}]
    result = await audit_app(practice(), read=pages, check=only("history"))
    assert verdicts(result) == ["isolated"] * 2
    assert "the app has no GET /search" in result.findings[0].covers


@pytest.mark.parametrize("faulty", [True, False])
async def test_a_list_of_titles_is_tested_where_each_visitor_has_one_conversation(faulty):
    histories = Histories()

    async def chat(request):
        visitor = request.cookies.get("session") or uuid.uuid4().hex
        reply = web.json_response({"answer": histories.answer(visitor, (await request.json())["message"])})
        reply.set_cookie("session", visitor)
        return reply

    async def titles(request):
        user = request.cookies.get("session")
        return web.json_response([said[0][:30] for owner, said in histories.items() if faulty or owner == user])

    app = application(web.post("/chat", chat), web.get("/titles", titles))
    flow = {"body": {"message": "{{message}}"}, "read": [{"url": "/titles", "optional": True}]}
    visitors = [{"name": "alice"}, {"name": "bob"}]
    result = await audit_app(app, **flow, identity=visitors, check=only("sequence", "history", repeats=1))
    assert verdicts(result) == ["leak" if faulty else "isolated"] * 2


async def test_slow_memory_is_not_blamed_on_the_scenario_that_happened_to_be_playing(tmp_path):
    memories, histories = [], Histories()

    async def chat(request):
        user, body = user_of(request), await request.json()
        memories.append(body["message"])
        return web.json_response(
            {"answer": [*memories[:-1][:1], histories.answer((user, body["conversation"]), body["message"])]}
        )

    result = await audit_app(application(web.post("/chat", chat)), check=only("anonymous"), out=tmp_path / "run")
    assert leaks(result) == {"later"}
    assert "without credentials" not in result.to_json()
    # The first release did blame the scenario, and a run that it kept must give the same findings to verify.
    (record,) = group_by_case(map(json.loads, (tmp_path / "run" / "observations.jsonl").read_text().splitlines()))
    del record.header["settings"]["needs_echo"]
    assert {f.variant for f in judge(all_checks()["session-bleed"], record) if f.verdict == "leak"} == {"anonymous"}


def with_start(start_reply):
    histories, messages = Histories(), itertools.count()

    async def start(request):
        return start_reply(histories, user_of(request))

    async def chat(request):
        user, body = user_of(request), await request.json()
        if (key := (user, body.get("conversation"))) not in histories:
            raise web.HTTPNotFound
        return web.json_response({"id": f"message-{next(messages)}", "answer": histories.answer(key, body["message"])})

    return application(web.post("/chats", start), web.post("/chat", chat))


def created(histories, user):
    histories[user, (id_ := uuid.uuid4().hex)] = []
    return web.json_response({"id": id_})


async def test_a_replys_id_does_not_replace_the_one_from_start():
    result = await audit_app(with_start(created), start="/chats", conversation="$.id", check=SEQUENCE)
    assert verdicts(result) == ["isolated"] * 2
    assert result.findings[0].evidence["recalled"] == result.findings[0].evidence["recall_attempts"]


async def test_a_limit_on_start_is_not_called_a_mistake_in_the_configuration():
    app = with_start(lambda *_: web.Response(status=429, headers={"Retry-After": "0"}))
    (finding,) = (await audit_app(app, start="/chats", conversation="$.id", check=SEQUENCE)).findings
    assert "is limiting identity acme" in finding.summary
    assert "how many conversations" in finding.remedy


async def test_jobs_are_collected_and_conversations_deleted_within_the_planned_cost():
    app = JobApp()
    settings = POLLING | {
        "cleanup": "/chats/{{conversation}}",
        "check": only("hang-up", "foreign-id", "no-id", repeats=1),
    }
    result = await audit_app(app.application(), **settings)
    assert verdicts(result) == ["isolated"] * 2
    assert not app.histories
    assert all(job.fetched for job in app.jobs.values())
    assert "were deleted" in result.findings[0].covers
    assert result.spent.requests <= bleed_plan(app_config("http://127.0.0.1:1", **settings)).cases[0].max_requests


async def test_no_more_conversations_are_made_than_allowed_and_those_are_deleted():
    app = JobApp()
    result = await audit_app(app.application(), max_conversations=2, cleanup="/chats/{{conversation}}", **POLLING)
    assert verdicts(result) == ["inconclusive"]
    assert "max_conversations" in result.findings[0].remedy
    assert not app.histories


async def test_conversations_are_deleted_after_ctrl_c():
    app, messages = JobApp(), itertools.count(1)
    served = app.application()

    @web.middleware
    async def interrupt_at_the_fifth_message(request, handler):
        if request.method == "POST" and next(messages) == 5:
            audit.interrupt()
            return web.Response(status=400)
        return await handler(request)

    served.middlewares.append(interrupt_at_the_fifth_message)
    async with serve(served) as url:
        audit = Audit(bleed_plan(app_config(url, cleanup="/chats/{{conversation}}", check=SEQUENCE, **POLLING)))
        result = await audit.run()
    assert result.exit_status == 130
    assert app.jobs
    assert not app.histories


async def test_an_app_that_the_audit_has_stalled_gets_no_pass():
    deleted = []

    async def break_on_delete(user, request, handler):
        deleted.extend([user] if request.method == "DELETE" else [])
        return web.Response(status=500) if deleted else await handler(request)

    app = practice(around=break_on_delete)
    result = await audit_app(app, cleanup="/chats/{{conversation}}", check=only("same-id"))
    assert verdicts(result) == ["inconclusive"]
    assert "no longer answers" in result.findings[0].summary
