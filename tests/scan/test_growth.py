"""The work of a scan, counted in walks of functions, stays in proportion to the code, and loses no leak for that."""

import random
from pathlib import Path

import pytest

from partywall.config.scan import ScanSettings
from partywall.scan.runner import scan

HEAD = "import asyncio, ollama\nfrom fastapi import FastAPI\napp = FastAPI()\n"
LINE_AFTER_HEAD = 4


@pytest.fixture
def scanned(here, monkeypatch):
    def run(text, most_walks):
        walks = iter(range(most_walks))

        def count(self):
            if next(walks, None) is None:
                pytest.fail(f"More than {most_walks} walks.")

        monkeypatch.setattr("partywall.scan.program.Program.check_deadline", count)
        Path("app.py").write_text(HEAD + text)
        return [(finding.verdict, finding.line) for finding in scan([Path("app.py")], ScanSettings()).findings]

    return run


def expected(leaks):
    return [("leak", LINE_AFTER_HEAD) if leaks else ("no_signal", None)]


def pipeline(stages):
    """Each stage makes a record, and calls the next several times with some of the records that it has."""
    chooser, text = random.Random(0), ""
    for stage in range(stages):
        text += f"def stage{stage}(turns, a, b, c):\n    d = {{'stage': {stage}}}\n"
        text += "".join(f"    stage{stage + 1}(turns, {', '.join(chooser.sample('abcd', 3))})\n" for _ in range(3))
    return f"{text}def stage{stages}(turns, a, b, c):\n    ollama.chat(messages=turns)\n"


@pytest.mark.parametrize("leaks", [True, False])
def test_a_worker_that_start_up_launches_into_the_chat_pipeline(scanned, leaks):
    text = f"""\
history = []
{pipeline(20)}
async def worker():
    while True:
        stage0([], {{}}, {{}}, {{}})
@app.on_event("startup")
async def start():
    asyncio.create_task(worker())
@app.post("/chat")
def chat(text: str):
    turns = {"history" if leaks else "[]"}
    turns.append({{"role": "user", "content": text}})
    stage0(turns, {{}}, {{}}, {{}})
"""
    assert scanned(text, 500) == expected(leaks)


@pytest.mark.parametrize("leaks", [True, False])
def test_closures_that_call_each_other_with_many_mixes_of_shared_data(scanned, leaks):
    chooser = random.Random(0)
    text = "history = []\n" + "".join(f"log{number} = []\n" for number in range(8))
    text += "def size(rows):\n    return len(rows)\n"
    text += "def serve(rows, ask):\n    def step0(rows):\n        size(rows)\n        ask(rows)\n"
    for step in range(1, 10):
        text += f"    def step{step}(rows):\n" + f"        step{step - 1}(rows)\n" * 3
    text += "    step9(rows)\ndef note(rows):\n    serve(rows, size)\n"
    for route in range(150):
        mix = " + ".join(f"log{number}" for number in chooser.sample(range(8), 4))
        text += f"@app.post('/{route}')\ndef route{route}(text):\n    log{route % 8}.append(text)\n    note({mix})\n"
    text += f"""\
@app.post("/chat")
def chat(text: str):
    history.append({{"role": "user", "content": text}})
    serve(list({"history" if leaks else "[text]"}), lambda rows: ollama.chat(messages=rows))
"""
    assert scanned(text, 1200) == expected(leaks)


def test_the_last_of_many_functions_that_one_helper_runs_is_followed(scanned):
    text = "history = []\ndef retry(action, text):\n    return action(text)\n"
    for route in range(80):
        text += f"@app.post('/{route}')\ndef route{route}(text):\n    retry(lambda text: len(text), text)\n"
    text += """\
def answer(text):
    history.append({"role": "user", "content": text})
    ollama.chat(messages=history)
@app.post("/chat")
def chat(text: str):
    retry(answer, text)
"""
    assert scanned(text, 500) == expected(True)


def test_a_function_that_start_up_calls_often_still_gives_its_result(scanned):
    text = f"""\
history = []
def kept():
    return history
def load():
    return kept()
{"load(); " * 50}
turns = load()
@app.post("/chat")
def chat(text: str):
    turns.append({{"role": "user", "content": text}})
    ollama.chat(messages=turns)
"""
    assert scanned(text, 200) == expected(True)


def test_each_walk_of_a_line_gives_the_same_fallback_id(scanned):

    text = "".join(f"def step{step}(who):\n    step{step + 1}(who)\n" for step in range(20))
    text += "def step20(who):\n    pass\n"
    for route in range(50):
        text += f"@app.post('/{route}')\ndef route{route}(request):\n    step0(lookup(request, lambda: {route}))\n"
    text += "def lookup(request, default):\n    return request.client.host\n"
    assert scanned(text, 300) == expected(False)


def test_a_scan_that_uses_up_its_work_is_inconclusive(scanned, monkeypatch):
    text = f"{pipeline(5)}@app.post('/chat')\ndef chat(text: str):\n    stage0([text], {{}}, {{}}, {{}})\n"
    assert scanned(text, 100) == expected(False)
    monkeypatch.setattr("partywall.scan.analysis.functions._FREE_LINES", 0)
    monkeypatch.setattr("partywall.scan.analysis.functions._MAX_MEAN_WALKS", 1)
    assert ("inconclusive", None) in scanned(text, 100)
    assert scan([Path("app.py")], ScanSettings()).exit_status == 3
