import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partywall.config.scan import ScanSettings
from partywall.errors import InputError
from partywall.scan.runner import scan


def run(*paths, **options):
    return scan([Path(path) for path in paths or ["."]], ScanSettings(**options))


def leaks(result):
    return [(finding.path, finding.line) for finding in result.findings if finding.verdict == "leak"]


@pytest.mark.parametrize(
    ("first_line", "encoding", "newline"),
    [
        ("# é", "utf-8-sig", "\r\n"),
        ("# é", "utf-8", "\r"),
        ("# \f\x1c\u2028", "utf-8", "\n"),
        ("# é", "utf-16", "\r\n"),
        ("# coding: latin-1 é", "latin-1", "\n"),
        ("# -*- coding: shift_jis -*- 会話", "shift_jis", "\r\n"),
    ],
)
def test_encodings_and_line_ends(here, leaking, first_line, encoding, newline):
    (here / "app.py").write_bytes(f"{first_line}\n{leaking}".replace("\n", newline).encode(encoding))
    (finding,) = run().findings
    assert (finding.line, finding.locations[0].source) == (6, "history = []")


def test_a_notebook_is_reported_at_the_line_of_its_file(here, leaking):
    cells = [
        {"cell_type": "markdown", "source": ["# Chat"]},
        {"cell_type": "code", "source": ["!pip install \\\n", "  flask\n", "if True:\n", "    %load_ext dotenv"]},
        {"cell_type": "code", "source": ["%%bash\n", "echo 'not Python"]},
        {"cell_type": "code", "source": leaking.splitlines(keepends=True)},
    ]
    text = json.dumps({"cells": cells}, indent=1)
    (here / "app.ipynb").write_text(text)
    (finding,) = run().findings
    assert "history = []" in text.split("\n")[finding.line - 1]
    assert finding.evidence["cell"] == 4


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("new.py", b"def f(:\n", "line 1"),
        ("bytes.py", b"x = '\xff'", "encoding"),
        ("codec.py", b"# coding: rot13\n", "encoding"),
        ("binary.py", b"\x7fELF" + b"ab\0cd" * 99, "encoding"),
        ("brackets.py", b"x = " + b"(" * 999 + b")" * 999, "nested"),
        ("chain.py", b"import flask\nx = y" + b".z" * 40_000, "deeply"),
        ("helper.py", b"def ask(llm):\n return llm.invoke(y" + b".z" * 4_000 + b")", "deeply"),
        ("large.py", b"x = 1\n" * 20_000, "limit"),
        ("broken.ipynb", b"[]", "notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_scanned(here, sound, leaking, name, content, reason):
    (here / name).write_bytes(content)
    (here / "app.py").write_text(sound)
    result = run(max_file_bytes=100_000)
    (gap,) = (finding for finding in result.findings if finding.verdict == "inconclusive")
    assert (gap.path, result.exit_status) == (name, 3)
    assert reason in gap.summary
    (here / "app.py").write_text(leaking)
    assert run(max_file_bytes=100_000).exit_status == 1


def test_long_flat_code_is_followed(here, leaking):
    branches = "".join(f"elif x == {number}: pass\n" for number in range(600))
    (here / "app.py").write_text(f"{leaking}x = {' + '.join(['str(1)'] * 600)}\nif x: pass\n{branches}")
    assert [finding.verdict for finding in run().findings] == ["leak"]


def test_a_long_chain_of_imports_and_calls_is_never_a_silent_pass(here, leaking):
    (here / "app.py").write_text(
        "from flask import *\nfrom m0 import f\n@app.post('/')\ndef chat(): return f(request.data)"
    )
    for number in range(60):
        (here / f"m{number}.py").write_text(f"from m{number + 1} import f as g\ndef f(text): return g(text)")
    (here / "m60.py").write_text(
        "turns = []\ndef f(text):\n turns.append({'role': 'user', 'content': text})\n return turns"
    )
    assert run().exit_status != 0


def test_calls_that_fan_out_end(here, leaking):
    calls = "".join(f"def f{n}(x):\n    f{n + 1}(x); f{n + 1}(x); f{n + 1}(x); f0(x)\n" for n in range(20))
    (here / "app.py").write_text(leaking.replace("    return", "    f0(1)\n    return") + calls)
    assert leaks(run()) == [("app.py", 5)]


def test_the_code_is_never_run(here, sound):
    (here / "app.py").write_text(f"import helper\n{sound}open('ran', 'w')")
    (here / "helper.py").write_text("open('ran', 'w')")
    assert run().verdict == "no_signal"
    assert not (here / "ran").exists()


def test_ignored_files_and_environments_are_left_out_unless_named(here, leaking):
    (here / ".git").mkdir()
    (here / ".gitignore").write_text("\ufeffbuild/\r\n*_old.py\n!\n", encoding="utf-8")
    for name in ("build/a.py", "src/b_old.py", "src/kept_old.py", "env/c.py", "src/vendor/d.py", "src/e.py"):
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(leaking)
    (here / "env/pyvenv.cfg").touch()
    (here / "src/.gitignore").write_text("!kept_old.py")
    expected = [("src/e.py", 5), ("src/kept_old.py", 5)]
    assert leaks(run(exclude=["vendor"])) == leaks(run("src", "src/e.py", exclude=["vendor"])) == expected
    assert leaks(run("build", "src/b_old.py")) == [("build/a.py", 5), ("src/b_old.py", 5)]


def test_link_loops_and_pipes_end(here, leaking):
    (here / "app").mkdir()
    (here / "app/main.py").write_text(leaking)
    (here / "app/up").symlink_to(here)
    (here / "a_twin").symlink_to(here / "app")
    (here / "self.py").symlink_to(here / "self.py")
    os.mkfifo(here / "pipe.py")
    result = run()
    assert leaks(result) == [("app/main.py", 5)]
    assert [finding.path for finding in result.findings[1:]] == ["pipe.py", "self.py"]


def test_a_fault_in_the_scanner_is_inconclusive(here, sound, monkeypatch):
    monkeypatch.setattr("partywall.scan.analysis.handlers.Handlers.call", lambda *_: 1 / 0)
    (here / "app.py").write_text(sound)
    result = run()
    assert result.exit_status == 3
    assert "app.py made the scanner fail" in result.findings[-1].summary


def test_a_missing_path_is_bad_input(here):
    with pytest.raises(InputError, match="nowhere does not exist"):
        run("nowhere")


CASES = "".join(path.read_text(encoding="utf-8") for path in sorted((Path(__file__).parent / "cases").glob("*.txt")))
APPS = [app.partition("\n")[2].partition("\n--- ")[0] for app in CASES.split("=== ")[1:]]


@settings(max_examples=150)
@given(st.sampled_from(APPS), st.sampled_from(APPS), st.randoms(use_true_random=False))
def test_no_mixture_of_apps_breaks_the_scanner(tmp_path_factory, first, second, random):
    names = ["app", "turns", "chain", "chat", "chats", "store", "memory", "q", "request", "self", "None", "open"]
    path = tmp_path_factory.getbasetemp() / "mixture.py"
    path.write_text(f"{first}\n{second}".replace(*random.sample(names, 2)), encoding="utf-8")
    assert "made the scanner fail" not in run(path).to_json()
