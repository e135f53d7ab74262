"""What is read from recordings and curl commands, and what is refused."""

import base64
import json
import shlex
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from partywall.cli import app as command_line
from partywall.config.audit import AuditConfig
from partywall.config.file import ConfigFile
from partywall.errors import InputError
from partywall.workflows import har
from partywall.workflows.har import infer
from partywall.workflows.har.curl import read_commands

APP = "https://chat.example.com"
ONE, TWO = "Where is Lisbon?", "Is it far from Porto?"
KEY = "k3y-Zq81mVx07PbT"
THREAD, JOB = "0b9e6d1c-52a7-4f38-9c44-7d1e2f6a8b30", "4d7a91c0e3b2f856"


def call(line, body=None, reply=None, *, status=200, headers=None, kind="application/json", **more):
    method, path = line.split()
    request = {"method": method, "url": path if "://" in path else APP + path}
    request["headers"] = [{"name": name, "value": value} for name, value in (headers or {}).items()]
    if body is not None:
        request["postData"] = {"mimeType": "application/json", "text": json.dumps(body)}
    text = reply if isinstance(reply, str) else json.dumps(reply or {})
    return {"request": request, "response": {"status": status, "content": {"mimeType": kind, "text": text}}, **more}


def chat(body=lambda text: {}, path="/chat", **options):
    return [call(f"POST {path}", {"message": t} | body(t), {"answer": f"You said {t}"}, **options) for t in (ONE, TWO)]


def page(html=""):
    return call("GET /", reply=f"<html>{html}</html>", kind="text/html")


def written(*entries, typed=(ONE, TWO), keys=(), url=None):
    inferred = infer(json.dumps({"log": {"entries": entries}}), "visit.har", typed, keys, url)
    tables = tomllib.loads(inferred.toml)
    if "framework" not in tables["app"]:
        config = ConfigFile(tables).sections(AuditConfig)
        assert not config.app.unfilled_placeholders(config.identities[0])
    return tables, inferred


@pytest.mark.parametrize(
    "entries",
    [
        chat(headers={"Authorization": f"Bearer {KEY}"}),
        chat(headers={"Authorization": f"Token {KEY}"}),
        chat(headers={"X-Pass-Along": KEY}),
        chat(headers={"Cookie": f"theme=dark; session={KEY}"}),
        chat(path=f"/chat?access_token={KEY}"),
        chat(lambda text: {"auth": {"apiKey": KEY}}),
        chat(lambda text: {"note": f"sent with {KEY}"}, headers={"Authorization": f"Bearer {KEY}"}),
    ],
)
def test_a_credential_becomes_a_variable_wherever_it_stands(entries):
    tables, inferred = written(*entries)
    assert KEY not in repr(inferred)
    assert [user["api_key_env"] for user in tables["identity"]] == ["USER_A_KEY", "USER_B_KEY"]


def test_a_key_that_is_set_shows_where_it_goes(monkeypatch):
    monkeypatch.setenv("ANN_KEY", "open-sesame")
    tables, _ = written(*chat(lambda text: {"code": "open-sesame"}), keys=["ANN_KEY", "BEN_KEY"])
    assert tables["app"]["send"][0]["body"]["code"] == "{{api_key}}"


def test_a_user_field_is_filled_from_each_token(monkeypatch):
    def token(user):
        return f"eyJhbGciOiJIUzI1NiJ9.{base64.urlsafe_b64encode(json.dumps({'sub': user}).encode()).decode()}.c2ln"

    monkeypatch.setenv("ANN_KEY", token("u-17"))
    monkeypatch.setenv("BEN_KEY", token("u-52"))
    entries = chat(lambda text: {"userId": "u-17"}, headers={"Authorization": f"Bearer {token('u-17')}"})
    tables, _ = written(*entries, keys=["ANN_KEY", "BEN_KEY"])
    assert [user["values"] for user in tables["identity"]] == [{"user_id": "u-17"}, {"user_id": "u-52"}]


@pytest.mark.parametrize("constant", ["default", THREAD])
def test_an_id_that_every_visitor_sends_is_kept(constant):
    script = call("GET /app.js", reply=f'const session = "{constant}"', kind="text/javascript")
    tables, _ = written(script, *chat(lambda text: {"session_id": constant}))
    assert tables["app"]["send"][0]["body"]["session_id"] == constant


@pytest.mark.parametrize(
    ("made", "kind"), [(THREAD, None), ("chat_9f2c41d07be3", "chat_+hex:12"), (1772366400123, "digits:13")]
)
def test_an_id_that_the_client_made_keeps_its_form(made, kind):
    tables, _ = written(*chat(lambda text: {"chatId": made}))
    assert tables["app"]["send"][0]["body"]["chatId"] == "{{conversation}}"
    assert tables["app"].get("id_kind") == kind


def test_a_polled_history_is_complete_when_the_assistant_has_answered_this_message():
    def turn(text):
        asked = [{"role": "user", "content": text}]
        answered = [*asked, {"role": "assistant", "content": f"About {text}"}]
        polls = [call(f"GET /threads/{THREAD}/messages", reply={"items": each}) for each in (asked, answered)]
        return [call(f"POST /threads/{THREAD}/messages", {"text": text}, {"ok": True}), *polls]

    app = written(*turn(ONE), *turn(TWO))[0]["app"]
    assert app["reply"] == "$.items[-1].content"
    assert app["answer"][0]["until"] == {"$.items[-1].role": "assistant", "$.items[-2].content": "{{message}}"}


@pytest.mark.parametrize("exported", [True, False])
def test_a_stream_that_was_open_before_the_message_becomes_a_channel(exported):
    events = [{"eventName": name, "data": '{"text": "some words"}'} for name in ("piece", "piece", "finished") * 2]
    stream = call(f"GET /events?chat={THREAD}", reply="", kind="text/event-stream")
    posts = [call("POST /say", {"chat": THREAD, "text": text}, status=202) for text in (ONE, TWO)]
    app = written(stream | {"_eventSourceMessages": events if exported else []}, *posts)[0]["app"]
    assert app["start"] == [{"url": "/events?chat={{conversation}}", "open": "stream"}]
    waits = app["answer"][0]
    assert waits["until"] == "event:finished" if exported else waits["quiet_seconds"] > 0


def test_socket_io_is_one_connection_across_polling_and_its_websocket():
    polling = call("POST /socket.io/?EIO=4&transport=polling&sid=a", reply="ok", kind="text/plain")
    polling["request"]["postData"] = {"mimeType": "text/plain", "text": f'40{{"token":"{KEY}"}}'}
    frames = [
        {"type": kind, "opcode": 1, "data": "42" + json.dumps(packet)}
        for text in (ONE, TWO)
        for kind, packet in (("send", ["ask", {"text": text}]), ("receive", ["reply", {"text": f"About {text}"}]))
    ]
    upgrade = call("GET wss://chat.example.com/socket.io/?EIO=4&transport=websocket&sid=a", reply="", status=101)
    app = written(polling, upgrade | {"_webSocketMessages": frames})[0]["app"]
    assert (app["start"][0]["protocol"], app["start"][0]["body"]) == ("socketio", {"token": "{{api_key}}"})
    assert app["send"] == [{"on": "socket", "event": "ask", "body": {"text": "{{message}}"}, "until": "event:reply"}]


def test_a_form_that_was_exported_as_fields_with_a_reply_in_base64():
    entries = chat()
    for entry, text in zip(entries, (ONE, TWO), strict=True):
        fields = [{"name": "message", "value": text}]
        entry["request"]["postData"] = {"mimeType": "application/x-www-form-urlencoded", "params": fields}
        content = entry["response"]["content"]
        content |= {"encoding": "base64", "text": base64.b64encode(content["text"].encode()).decode(), "size": None}
    app = written(*entries)[0]["app"]
    assert (app["reply"], app["send"][0]["encoding"]) == ("$.answer", "form")


@pytest.mark.parametrize("headers", [{}, {"HX-Current-URL": f"{APP}/?thread={THREAD}"}])
def test_a_route_that_deletes_everything_is_never_replayed(headers):
    tables, inferred = written(*chat(lambda text: {"thread_id": THREAD}), call("DELETE /threads", headers=headers))
    assert "cleanup" not in tables["app"]
    assert any("DELETE /threads is left out" in warning for warning in inferred.warnings)


def test_the_page_s_address_in_a_header_is_no_key():
    tables, _ = written(*chat(lambda text: {"thread_id": THREAD}, headers={"HX-Current-URL": f"{APP}/t/{THREAD}"}))
    assert tables["app"]["send"][0]["headers"] == {"hx-current-url": APP + "/t/{{conversation}}"}
    assert "api_key_env" not in tables["identity"][0]


def test_a_header_may_name_the_conversation_to_delete():
    deletes = call("DELETE /threads", headers={"X-Thread-Id": THREAD})
    app = written(*chat(lambda text: {"thread_id": THREAD}), deletes)[0]["app"]
    assert app["cleanup"][0]["headers"] == {"x-thread-id": "{{conversation}}"}


def test_a_route_that_deletes_every_document_is_never_replayed():
    note = call("POST /notes", {"title": "Trip", "body": "Lisbon in May"}, {"id": JOB})
    deletes = call("DELETE /notes/all", headers={"HX-Current-URL": f"{APP}/?note={JOB}"})
    tables, _ = written(note, deletes, call(f"GET /notes/{JOB}"), typed=["Trip", "Lisbon in May"])
    assert "delete" not in tables["app"]["documents"]


def test_a_stored_note_and_its_search_are_told_from_a_chat():
    note = call("POST /notes", {"title": "Trip", "body": "Lisbon in May"}, {"id": JOB})
    search = call("POST /notes/search", {"query": "lisbon", "limit": 5}, {"results": [{"body": "Lisbon in May"}]})
    documents = written(note, search, typed=["Trip", "Lisbon in May", "lisbon"])[0]["app"]["documents"]
    assert documents["store"][0]["body"] == {"title": "{{title}}", "body": "{{text}}"}
    assert documents["search"][0]["body"] == {"query": "{{query}}", "limit": 5}


def test_only_the_page_s_own_site_is_kept():
    assert written(page(), *chat(path="https://api.example.com/chat"))[0]["app"]["url"] == "https://api.example.com"
    elsewhere = [page(), *chat(path="https://api.model.test/chat")]
    with pytest.raises(InputError, match="--url"):
        written(*elsewhere)
    assert written(*elsewhere, url="https://api.model.test/")[0]["app"]["url"] == "https://api.model.test"


@pytest.mark.parametrize(
    ("framework", "paths"),
    [
        ("gradio", ["/tool/gradio_api/queue/join"]),
        ("streamlit", ["/tool/_stcore/host-config"]),
        ("chainlit", ["/tool/project/settings", "/tool/ws/socket.io/"]),
        ("open-webui", ["/tool/api/v1/chats/new", "/tool/api/chat/completions"]),
    ],
)
def test_a_known_framework_is_named(framework, paths):
    app = written(*(call(f"POST {path}") for path in paths))[0]["app"]
    assert (app["framework"], app["url"]) == (framework, f"{APP}/tool/")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "neither a HAR file nor a curl command"),
        ('{"log": {"entries": [', "not a whole HAR file"),
        ("[1]", "not a HAR file"),
        ('{"log": {"entries": [{"request": 1}]}}', "log.entries.0.request"),
        ('{"log": {"entries": []}}', "holds no requests"),
        (json.dumps({"log": {"entries": [page()]}}), "carries the typed text"),
        (json.dumps({"log": {"entries": [call("GET http://[bad")]}}), "not valid"),
        ("[" * 100_000, "nested too deeply"),
        ("curl 'https://chat.example.com", "not closed"),
        ("curl https://chat.example.com -d @body.json", "from a file"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_is_refused_with_its_cause(text, problem):
    with pytest.raises(InputError, match=problem):
        infer(text, "visit.har", [ONE], [])


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(har, "MAX_BYTES", 100)
    (tmp_path / "visit.har").write_text(" " * 101)
    with pytest.raises(InputError, match="over the limit"):
        har.read_recording(tmp_path / "visit.har")


@pytest.mark.parametrize(
    "command",
    [
        f"curl '{APP}/chat' \\\n  -H 'authorization: Bearer {KEY}' \\\n  --data-raw $'{{\"q\":\"It\\'s \\u00e9\"}}'",
        f'curl ^"{APP}/chat^" ^\n  -H ^"authorization: Bearer {KEY}^" ^\n'
        '  --data-raw ^"^{^\\^"q^\\^":^\\^"It\'s é^\\^"^}^"',
        f'$ curl -sSXPOST --url {APP}/chat --oauth2-bearer {KEY} --json "{{\\"q\\": \\"It\'s é\\"}}" | jq .',
    ],
    ids=["chrome", "windows", "by hand"],
)
@pytest.mark.parametrize(("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_a_curl_command_writes_a_configuration(command, line_end, encoding, tmp_path):
    arguments = ["init", "-c", str(tmp_path / "p.toml"), "--from-curl", "-", "--typed", "It's é"]
    result = CliRunner().invoke(command_line, arguments, input=command.replace("\n", line_end).encode(encoding))
    text = (tmp_path / "p.toml").read_text()
    assert tomllib.loads(text)["app"]["send"] == [{"url": "/chat", "body": {"q": "{{message}}"}}]
    assert KEY not in text + result.output


@settings(max_examples=40)
@given(st.text(min_size=1))
def test_a_quoted_body_survives_the_shell(text):
    (entry,) = read_commands(f"curl {APP} --data-raw {shlex.quote(json.dumps({'q': text}))}", "command")
    assert entry.body == {"q": text}


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**15), 10**15) | st.text(max_size=12) | st.just(THREAD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "a.b", "", "text"]), inner),
    max_leaves=6,
)


@settings(max_examples=40)
@given(_JSON, _JSON, _JSON)
def test_any_json_gives_a_valid_configuration(first, later, reply):
    entries = [call("POST /chat", {"q": text, "x": x}, {"x": reply}) for text, x in ((ONE, first), (TWO, later))]
    assert "{{message}}" in str(written(*entries)[0]["app"]["send"])


def test_a_known_api_adds_its_fix_and_its_route_for_resuming():
    app = written(*chat(lambda text: {"id": THREAD, "trigger": "submit-message"}, path="/api/chat"))[0]["app"]
    assert "AI SDK" in app["fix"]
    assert "/api/chat/{{conversation}}/stream" in [route["url"] for route in app["resume"]]


def on_socket(*frames):
    """Each frame is its direction, its time in seconds, and its JSON."""
    sent = [{"type": kind, "opcode": 1, "time": 1.8e9 + at, "data": json.dumps(data)} for kind, at, data in frames]
    return call("GET wss://chat.example.com/ws", reply="", status=101) | {"_webSocketMessages": sent}


@pytest.mark.parametrize(("own_route", "driver"), [(False, "browser"), (True, None)])
def test_a_page_of_numbered_components_needs_the_browser_unless_it_calls_an_api(own_route, driver):
    events = chat(path="/chat" if own_route else "/livewire/update")
    assert written(page(), call("POST /livewire/update"), *events)[0]["app"].get("driver") == driver


@pytest.mark.parametrize("greets", [True, False])
def test_a_greeting_on_a_socket_is_not_taken_for_the_first_answer(greets):
    def answer(at, text):
        return [("receive", at, {"text": text}), ("receive", at, {"signal": "done"})]

    turns = [[("send", at, {"text": text}), *answer(at + 1, f"About {text}")] for at, text in ((2, ONE), (4, TWO))]
    app = written(on_socket(*answer(0, "Hello there") * greets, *turns[0], *turns[1]))[0]["app"]
    assert app["send"][0]["until"] == {"$.signal": "done"}
    assert ("until" in app["start"][0]) is greets


def test_an_answer_with_no_end_is_awaited_for_longer_than_its_pauses():
    def turn(at, text):
        pieces = [("receive", at + 1.5 * n, {"delta": f"word {n} "}) for n in (1, 2, 3)]
        return [("send", at, {"text": text}), *pieces]

    assert written(on_socket(*turn(0, ONE), *turn(10, TWO)))[0]["app"]["send"][0]["quiet_seconds"] == 4.5


def test_a_page_that_stores_each_message_itself_does_so_in_the_flow():
    def stores(role, text):
        return call("POST /api/save", {"role": role, "content": text})

    turns = zip((ONE, TWO), chat(), strict=True)
    entries = [
        each for text, asks in turns for each in (stores("user", text), asks, stores("assistant", f"You said {text}"))
    ]
    app = written(*entries)[0]["app"]
    assert [(step["url"], step.get("optional")) for step in app["send"]] == [("/api/save", True), ("/chat", None)]
    assert [step["body"]["role"] for step in app["save"]] == ["assistant"]


def test_a_request_that_only_draws_the_message_is_not_the_one_that_asks():
    def fragment(path, text, shown):
        return call(f"POST {path}", {"text": text}, f"<div><b>Now</b><p>{shown}</p></div>", kind="text/html")

    turns = [(fragment("/render-message", t, t), fragment("/go", t, "It lies on the coast.")) for t in (ONE, TWO)]
    sends = written(*turns[0], *turns[1])[0]["app"]["send"]
    assert [step["url"] for step in sends if not step.get("optional")] == ["/go"]


@pytest.mark.parametrize(("subject", "routes"), [(ONE[:16], ["/api/logs"]), ("Server started", [])])
def test_a_log_is_read_if_it_quotes_a_message(subject, routes):
    app = written(*chat(), call("GET /api/logs", reply=[{"subject": subject}]))[0]["app"]
    assert [step["url"] for step in app.get("read", [])] == routes


@pytest.mark.parametrize("path", ["/", "/site.css"])
def test_the_request_that_began_the_session_is_replayed(path):
    loads = {"/": page(), "/site.css": call("GET /site.css", reply="p {}", kind="text/css")}
    loads[path]["response"]["headers"] = [{"name": "Set-Cookie", "value": f"session={KEY}"}]
    tables, _ = written(*loads.values(), *chat(headers={"Cookie": f"session={KEY}"}))
    assert [step["url"] for step in tables["app"]["login"]] == [path]
    assert "cookie" not in tables["app"].get("headers", {})


def test_users_who_sign_in_by_name_alone_get_names_of_their_own():
    tables, _ = written(call("POST /login", {"nickname": "marta"}), *chat())
    assert tables["app"]["login"][0]["body"] == {"nickname": "{{nickname}}"}
    assert [user["values"]["nickname"] for user in tables["identity"]] == ["user_a", "user_b"]


def test_an_answer_of_objects_with_nothing_between_them_is_joined():
    pieces = "".join(json.dumps({"delta": word}) for word in ("It ", "lies ", "west."))
    entries = [call("POST /chat", {"text": text}, pieces, kind="text/plain") for text in (ONE, TWO)]
    assert written(*entries)[0]["app"]["reply"] == "$.delta"
