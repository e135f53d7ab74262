"""Each shape of app is audited with a fault and without."""

import html
import json
import secrets
from collections import defaultdict

import pytest
from aiohttp import web

from partywall.practice.chat_app import recall_secret
from partywall.practice.model_server import key_of
from partywall.practice.serving import serve
from tests.support.chat_apps import USERS, audit_app, leaks, only, practice
from tests.support.configs import verdicts
from tests.support.flow_apps import application, user_of

QUICK = only("sequence", "foreign-id", "same-id", "no-id", "anonymous", repeats=1)
PASSWORDS = {"a@example.com": "correct-horse-41", "g@example.com": "battery-staple-97"}
REPLIES = {
    "text": (None, "".join),
    "events": ("$.delta", lambda text: "".join(f"data: {json.dumps({'delta': char})}\n\n" for char in text)),
    "text events": (None, lambda text: "".join(f"data: {char}\n\n" for char in text) + "data: [DONE]\n\n"),
    "lines": (
        "$.parts[0].text",
        lambda text: "".join(json.dumps({"parts": [{"text": c}]}) + "\n" for c in text) + "{}",
    ),
}
with_and_without = pytest.mark.parametrize("leaking", [True, False])


class Chats(defaultdict):
    def __init__(self):
        super().__init__(list)

    def answer(self, key, message):
        self[key].append(message)
        return recall_secret(self[key])


def assert_verdict(result, leaking, scenario):
    assert scenario in leaks(result) if leaking else verdicts(result) == ["isolated"] * 2


@pytest.fixture
def people(monkeypatch):
    tables = []
    for name, (email, password) in zip(("acme", "globex"), PASSWORDS.items(), strict=True):
        monkeypatch.setenv(f"{name.upper()}_PASSWORD", password)
        tables.append(
            {"name": name, "values": {"email": email}, "values_env": {"password": f"{name.upper()}_PASSWORD"}}
        )
    return tables


@with_and_without
@pytest.mark.parametrize("shape", REPLIES)
async def test_reply_shapes(shape, leaking):
    path, write = REPLIES[shape]

    async def reshape(user, request, handler):
        return web.Response(text=write(json.loads((await handler(request)).text)["answer"]))

    result = await audit_app(practice("shared" if leaking else None, around=reshape), reply=path, check=QUICK)
    assert_verdict(result, leaking, "sequence")


@with_and_without
async def test_a_form_with_a_login_a_cookie_and_a_redirect(people, leaking):
    sessions, chats = {}, Chats()

    def key(request):
        if request.cookies.get("sid") not in sessions:
            raise web.HTTPFound("/login")
        return "everyone" if leaking else sessions[request.cookies["sid"]]

    async def log_in(request):
        form, response = await request.post(), web.Response(text="<form>")
        if form and PASSWORDS[form["email"]] == form["password"]:
            sessions[sid := secrets.token_hex()] = form["email"]
            response.set_cookie("sid", sid, secure=True)
        return response

    async def chat(request):
        chats.answer(key(request), (await request.post())["q"])
        raise web.HTTPSeeOther("/")

    async def page(request):
        return web.Response(text=html.escape(str(chats[key(request)])), content_type="text/html")

    app = application(web.route("*", "/login", log_in), web.post("/chat", chat), web.get("/", page))
    login = {"url": "/login", "encoding": "form", "body": {"email": "{{email}}", "password": "{{password}}"}}
    settings = {"body": {"q": "{{message}}"}, "encoding": "form", "reply": None, "login": login}
    assert_verdict(await audit_app(app, identity=people, check=QUICK, **settings), leaking, "sequence")


async def test_a_login_token_is_used_and_never_shown(people):
    keys = dict(zip(PASSWORDS, USERS, strict=False))

    async def log_in(user, request, handler):
        body = await request.json()
        if request.path == "/login":
            return web.json_response({"auth": {"token": keys[body["email"]]}})
        answer = json.loads((await handler(request)).text)["answer"]
        return web.json_response({"answer": f"{answer} {key_of(request)}"})

    login = {"url": "/login", "body": {"email": "{{email}}"}, "token": "$.auth.token"}
    result = await audit_app(practice("shared", around=log_in), identity=people, login=login, check=QUICK)
    assert result.findings[0].evidence["received"]["excerpt"].endswith("[redacted]")
    assert not any(key in result.to_json() for key in USERS)
    lost = await audit_app(practice(around=log_in), identity=people, login=login | {"token": "$.token"})
    assert verdicts(lost) == ["inconclusive"]
    assert "The login failed" in lost.findings[0].summary


@with_and_without
@pytest.mark.parametrize("created", ["by the first message", "by its own request"])
async def test_ids_that_the_server_chooses(created, leaking):
    owners, chats = {}, Chats()

    async def start(request):
        owners[number := len(owners)] = user_of(request)
        return web.json_response({"id": number})

    async def chat(request):
        body = await request.json()
        if created == "by the first message" and "conversation" not in body:
            body["conversation"] = json.loads((await start(request)).text)["id"]
        owner = owners.get(body.get("conversation"))
        if owner is None or (owner != user_of(request) and not leaking):
            raise web.HTTPNotFound
        return web.json_response(
            {"id": body["conversation"], "answer": chats.answer(body["conversation"], body["message"])}
        )

    app = application(web.post("/chats", start), web.post("/chat", chat))
    start_request = {"url": "/chats"} if created == "by its own request" else None
    result = await audit_app(app, conversation="$.id", start=start_request, check=QUICK)
    assert_verdict(result, leaking, "foreign-id")


@with_and_without
async def test_a_query_with_the_user_and_conversation_in_headers(leaking):
    chats = Chats()

    async def chat(request):
        if "X-User" not in request.headers:
            raise web.HTTPUnauthorized
        key = (leaking or request.headers["X-User"], request.headers.get("X-Chat"))
        return web.json_response({"answer": chats.answer(key, request.query["q"])})

    settings = {"method": "get", "body": {"q": "{{message}}"}, "identity": [{"name": "acme"}, {"name": "globex"}]}
    headers = {"X-User": "{{identity}}", "X-Chat": "{{conversation}}"}
    result = await audit_app(application(web.get("/chat", chat)), headers=headers, check=QUICK, **settings)
    assert_verdict(result, leaking, "foreign-id")


async def test_a_redirect_to_another_server_is_not_followed():
    reached = []

    async def note(user, request, handler):
        reached.append(user)
        return await handler(request)

    async with serve(practice(around=note)) as elsewhere:

        async def send_away(user, request, handler):
            raise web.HTTPFound(f"{elsewhere}/chat")

        assert verdicts(await audit_app(practice(around=send_away))) == ["inconclusive"]
    assert not reached
