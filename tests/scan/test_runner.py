import json
import sysconfig
from pathlib import Path

import pytest

from partywall.config.scan import ScanSettings
from partywall.errors import InputError
from partywall.scan.python.parsing import parse
from partywall.scan.runner import scan
from tests.support.processes import ROOT

BASELINE_OF_FORMAT_1 = Path(__file__).parent / "baseline-format-1.json"


def run(text, *, new_baseline=None, **options):
    Path("app.py").write_text(text, encoding="utf-8")
    return scan([Path("app.py")], ScanSettings(**options), new_baseline=new_baseline)


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in ROOT.glob("examples/*/leaking.py")), ids=lambda p: p.name
)
def test_examples(folder):
    assert scan([folder / "leaking.py"], ScanSettings()).verdict == "leak"
    assert scan([folder / "fixed.py"], ScanSettings(min_confidence="low")).verdict == "no_signal"


def test_nothing_is_found_in_the_standard_library():
    settings = ScanSettings(min_confidence="low", exclude=("test", "tests", "idle_test"), allow_no_entry_points=True)
    (finding,) = scan([Path(sysconfig.get_path("stdlib"))], settings).findings
    assert finding.verdict == "no_signal"
    assert finding.evidence["files"] > 500


def test_a_finding_shows_its_path_through_the_code(here, leaking):
    (finding,) = run(leaking).findings
    assert (finding.check, finding.confidence, finding.path, finding.line) == ("process-history", "high", "app.py", 5)
    lines = {location.role: location.line for location in finding.locations}
    assert lines == {"made": 5, "entry": 9, "written": 10, "read": 11}
    assert "flask.session" in finding.remedy


def test_a_clean_scan_counts_its_entry_points(here, sound):
    (finding,) = run(sound).findings
    assert finding.verdict == "no_signal"
    assert "1 entry point (Flask 1)" in finding.summary


@pytest.mark.parametrize(
    "text", ["history = []", "", "import streamlit as st\ndef get():\n    return st.session_state"]
)
def test_no_entry_point_is_inconclusive_unless_expected(here, text):
    assert run(text).exit_status == 3
    assert run(text, allow_no_entry_points=True).exit_status == 0


def test_low_confidence_appears_only_on_request(here):
    text = "from fastapi import FastAPI\nitems = []\n@FastAPI().post('/')\ndef add(t):\n items.append(t)\n return items"
    assert "--min-confidence low" in run(text).findings[0].remedy
    assert [finding.confidence for finding in run(text, min_confidence="low").findings] == ["low"]


def test_keys_in_source_lines_are_hidden(here, leaking):
    secret = "sk-" + "a1" * 16
    result = run(leaking.replace("messages=history", f"messages=history, api_key='{secret}', url='a://u:hunter2@h'"))
    assert "api_key=" in result.to_json()
    assert secret not in result.to_json()
    assert "hunter2" not in result.to_json()


@pytest.mark.parametrize(
    "line",
    [
        "history = []  # partywall: ignore[process-history] one room, on purpose",
        "history = []  # noqa # Partywall: ignore[constant-id, process-history] -- one room, on purpose",
        "# partywall: ignore[process-history] one room, on purpose\nhistory = []",
    ],
)
def test_a_comment_sets_a_finding_aside(here, leaking, line):
    result = run(leaking.replace("history = []", line))
    assert result.exit_status == 0
    assert [finding.evidence["reason"] for finding in result.suppressed] == ["one room, on purpose"]


@pytest.mark.parametrize(
    ("comment", "mistake"),
    [
        ("# partywall: ignore", "names no rule"),
        ("# partywall: ignore[process-history]", "no reason"),
        ("# partywall: ignore[proces-history] why", "Did you mean process-history?"),
        ("# partywall: ignore[constant-id] another rule", None),
        ("; x = '# partywall: ignore[process-history] in a string'", None),
    ],
)
def test_other_comments_do_not(here, leaking, comment, mistake):
    result = run(leaking.replace("history = []", f"history = []  {comment}"))
    assert result.exit_status == 1
    assert [mistake in finding.remedy for finding in result.findings[1:]] == ([True] if mistake else [])


def test_fingerprints_survive_edits_and_the_working_folder(here, leaking, monkeypatch):
    (here / ".git").mkdir()
    before = run(leaking).findings[0].fingerprint
    edited = "# A note.\n\n" + leaking.replace("history = []", "history: list = [\n]").replace("def chat", "def talk")
    assert run(edited).findings[0].fingerprint == before
    monkeypatch.chdir(here.parent)
    assert scan([here], ScanSettings()).findings[0].fingerprint == before


def test_a_baseline_hides_known_findings_and_no_others(here, leaking):
    assert run(leaking, new_baseline=Path("known.json")).exit_status == 0
    assert json.loads(Path("known.json").read_text()) == json.loads(BASELINE_OF_FORMAT_1.read_text())
    second = leaking.replace("history", "turns").replace("def chat", "def other")
    result = run(second + leaking, baseline=BASELINE_OF_FORMAT_1)
    assert [finding.evidence["object"] for finding in result.findings] == ["turns"]
    assert [finding.evidence["suppressed_by"] for finding in result.suppressed] == ["baseline"]


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2, "findings": []}', '{"format": 1, "findings": [3]}'])
def test_what_is_not_a_baseline_is_refused_and_kept(here, leaking, content):
    Path("other.json").write_text(content)
    with pytest.raises(InputError, match=r"other\.json"):
        run(leaking, baseline="other.json")
    with pytest.raises(InputError, match="left as it is"):
        run(leaking, new_baseline=Path("other.json"))
    assert Path("other.json").read_text() == content


BOT = "import ollama\nlog = []\ndef answer(text):\n    return ollama.chat(messages=[text])\n"


def test_a_clean_scan_names_the_model_calls_that_it_did_not_reach(here, sound):
    Path("bot.py").write_text(BOT)
    Path("app.py").write_text(sound)
    (finding,) = scan([Path()], ScanSettings()).findings
    assert finding.verdict == "no_signal"
    assert finding.summary.endswith("to 1 model call: bot.py:4. Shared objects in those files: log (bot.py:2).")
    assert finding.evidence["model_calls_followed"] == 1


def test_a_scan_that_reaches_no_model_call_is_inconclusive(here):
    route = "from flask import Flask\n@Flask(__name__).get('/')\ndef health():\n    return {}\n"
    assert run(route.format("'ok'") + BOT).exit_status == 3
    assert run(route.format("answer('ping')") + BOT).exit_status == 0


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("deps.llm.invoke(text)", 3),
        ("deps.http.post(deps.url, json={'model': 'm', 'messages': [text]})", 3),
        ("deps.http.post(deps.url, json={'model': 'sedan', 'year': text})", 0),
    ],
)
def test_a_model_call_whose_client_comes_from_elsewhere_counts_as_not_reached(here, call, status):
    route = "from flask import Flask\n@Flask(__name__).get('/')\ndef health():\n    return 'ok'\n"
    assert run(f"{route}def answer(deps, text):\n    return {call}\n").exit_status == status


@pytest.mark.parametrize(("folder", "found"), [("services", ["medium"]), ("scripts", [])])
def test_in_a_project_a_chat_function_is_followed_even_if_no_entry_point_leads_to_it(here, sound, folder, found):
    for number in range(20):
        Path(f"part{number}.py").write_text("STEP = 'converse'")
    Path("app.py").write_text(f"{sound}import part0\npart0.STEP")
    Path(folder).mkdir()
    Path(folder, "step.py").write_text(
        "import ollama\nseen = []\ndef converse(messages):\n    seen.extend(messages)\n    ollama.chat(messages=seen)"
    )
    leaks = [finding for finding in scan([Path()], ScanSettings()).findings if finding.verdict == "leak"]
    assert [leak.confidence for leak in leaks] == found
    assert all("names" in leak.covers for leak in leaks)


@pytest.mark.parametrize(("stop_at", "status"), [("Looking for", 3), ("Checking the syntax of file 2", 1)])
def test_a_scan_that_runs_out_of_time_gives_what_it_has_and_no_baseline(here, leaking, monkeypatch, stop_at, status):
    Path("app.py").write_text(leaking)
    Path("later.py").write_text("x = 1")
    shown = []
    monkeypatch.setattr("time.monotonic", lambda: 100 * any(text.startswith(stop_at) for text in shown))
    result = scan([Path()], ScanSettings(max_seconds=5), new_baseline=Path("known.json"), progress=shown.append)
    assert result.exit_status == status
    assert "limit of 5 s" in result.findings[-1].summary
    assert not Path("known.json").exists()


def test_shared_code_is_not_walked_again_for_each_route(here, monkeypatch):
    walks = []
    monkeypatch.setattr("partywall.scan.program.Program.check_deadline", lambda self: walks.append(1))
    steps = "".join(f"def step{n}(text):\n    return {{'next': step{n + 1}(text)}}\n" for n in range(50))
    routes = "".join(f"@app.post('/{n}')\ndef route{n}(text):\n    return step0(text)\n" for n in range(100))
    assert run(f"from fastapi import FastAPI\napp = FastAPI()\n{steps}{routes}").verdict == "no_signal"
    assert len(walks) < 500


def test_a_generated_list_is_cut_short_and_lines_keep_their_numbers(here, leaking):
    rows = "".join(f"    ({number}, 'a, b]', {{'c': None}}),\n" for number in range(8000))
    text = f"ROWS = [\n{rows}]\n{leaking}"
    assert len(parse(text).body[0].value.elts) == 100
    assert [finding.line for finding in run(text).findings] == [8007]
