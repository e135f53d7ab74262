"""`partywall try` tells each step of one exchange for each user."""

import json
import tomllib

import pytest

from partywall.config.file import ConfigFile
from partywall.errors import InputError
from partywall.practice.serving import serve
from partywall.workflows.har import infer
from partywall.workflows.tryout import try_app
from tests.support.visits import KEYS, TYPED, PollingApp


@pytest.mark.parametrize("bobs_key", [KEYS["bob"], "a-key-that-has-expired"])
async def test_each_step_is_told_and_a_failure_names_its_user(monkeypatch, bobs_key):
    monkeypatch.setenv("ALICE_KEY", KEYS["alice"])
    monkeypatch.setenv("BOB_KEY", bobs_key)
    app, lines = PollingApp(), []
    async with serve(app.application()) as url:
        toml = infer(json.dumps(await app.record(url)), "visit.har", TYPED, ["ALICE_KEY", "BOB_KEY"]).toml
        worked = await try_app(ConfigFile(tomllib.loads(toml)), [f"My key is {KEYS['alice']}"], lines.append)
    alices, bobs = "\n".join(lines).split("\nbob\n")
    assert worked == (bobs_key == KEYS["bob"]) == ("failed" not in bobs)
    assert "answer   GET /api/jobs/{{job_id}} -> 200 after 2 requests" in alices
    assert "hears    You have said: My key is [redacted]" in alices
    assert not app.owners


@pytest.mark.parametrize(
    ("app", "problem"),
    [
        ({"body": {"text": "{{message}}", "team": "{{team}}"}}, "no value for identity alice"),
        ({"documents": {"store": {"url": "/notes", "body": {"text": "{{text}}"}}}}, "has no chat"),
    ],
)
async def test_a_flow_that_cannot_send_its_message_is_refused(app, problem):
    async with serve(PollingApp().application()) as url:
        with pytest.raises(InputError, match=problem):
            await try_app(ConfigFile({"app": {"url": url, **app}, "identity": {"name": "alice"}}), [], print)
