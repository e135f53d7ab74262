"""Which later scans clear a leak, tried with real scans of small projects."""

import hashlib
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from partywall.cli import app
from partywall.config.scan import ScanSettings
from partywall.runs.coverage import COVERAGE
from partywall.runs.writer import MANIFEST
from partywall.workflows.report.build import build_report
from tests.support.processes import ROOT
from tests.support.runs import edit_json, update_digests

LEAKING, FIXED = (ROOT / f"examples/flask_list/{name}.py" for name in ("leaking", "fixed"))


def put(source, *parts):
    for part in parts:
        Path("app", part).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, Path("app", part, f"{part}.py"))


def scan(out, *arguments):
    CliRunner().invoke(app, ["scan", *arguments, "--out", str(out)], catch_exceptions=False)
    return out


def outcome(before, after):
    report = build_report([after], baseline=[before])
    return report.exit_status, sorted(each.change for each in report.changes if each.before)


@pytest.fixture
def before(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    put(LEAKING, "chat", "billing")
    return scan(tmp_path / "before", "app")


@pytest.mark.parametrize("arguments", [["app"], ["."], ["app/chat", "app/billing"], ["app", "--exclude", "docs"]])
def test_a_scan_of_all_the_same_code_clears_its_leaks(tmp_path, before, arguments):
    put(FIXED, "chat", "billing")
    after = scan(tmp_path / "after", *arguments)
    assert outcome(before, after) == (0, ["fixed", "fixed"])
    assert build_report([before, after]).exit_status == 0


@pytest.mark.parametrize(
    ("arguments", "ignored"),
    [
        (["app/chat"], ""),
        (["app", "--exclude", "billing"], ""),
        (["app"], "billing.py"),
        (["app", "--min-confidence", "high"], ""),
    ],
)
def test_a_scan_that_left_something_out_clears_nothing(tmp_path, before, arguments, ignored):
    put(FIXED, "chat")
    Path("app/.gitignore").write_text(ignored)
    if "high" in arguments:
        put(FIXED, "billing")
    after = scan(tmp_path / "after", *arguments)
    assert outcome(before, after) == (3, ["not retested", "not retested"])
    assert build_report([before, after]).exit_status == 1


def test_a_narrower_scan_shows_that_a_leak_is_still_there(tmp_path, before):
    report = build_report([scan(tmp_path / "after", "app/chat")], baseline=[before])
    assert [each.path for each in report.still_leaking] == ["app/chat/chat.py"]
    assert [(each.change, each.before.path) for each in report.changes] == [("not retested", "app/billing/billing.py")]


def test_deleting_the_code_fixes_its_leak(tmp_path, before):
    put(FIXED, "chat")
    shutil.rmtree("app/billing")
    assert outcome(before, scan(tmp_path / "after", "app")) == (0, ["fixed", "fixed"])


@pytest.mark.parametrize(
    ("parts", "expected"),
    [(["chat", "billing"], (0, ["fixed", "fixed"])), (["shop"], (3, ["not retested", "not retested"]))],
)
def test_another_checkout_counts_but_another_project_does_not(tmp_path, before, monkeypatch, parts, expected):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    put(FIXED, *parts)
    after = scan(tmp_path / "after", "app")
    assert outcome(before, after) == expected
    assert build_report([before, after]).exit_status == 1


@pytest.mark.parametrize(("ignored", "status"), [("", 0), ("billing", 3)])
def test_a_scan_kept_by_the_first_release_is_matched_by_its_paths_and_settings(tmp_path, before, ignored, status):
    (before / COVERAGE).unlink()
    settings = (
        "framework=() stateful=() service=() min_confidence='medium' exclude=() baseline=None "
        "allow_no_entry_points=False max_file_bytes=2000000"
    )
    assert str(ScanSettings()) == settings
    scope = hashlib.sha256(ascii([str(Path("app").resolve()), settings, "None"]).encode()).hexdigest()[:16]
    edit_json(before / MANIFEST, lambda manifest: (manifest["sha256"].pop(COVERAGE), manifest.update(scope=scope)))
    edit_json(
        before / "result.json", lambda result: [each.update(at="2025-01-01T00:00:00Z") for each in result["findings"]]
    )
    update_digests(before)
    put(FIXED, "chat", "billing")
    Path("app/.gitignore").write_text(ignored)
    assert outcome(before, scan(tmp_path / "after", "app"))[0] == status


def test_a_changed_record_of_coverage_clears_nothing(tmp_path, before):
    put(FIXED, "chat")
    after = scan(tmp_path / "after", "app/chat")
    edit_json(after / COVERAGE, lambda coverage: coverage.update(named=["app"]))
    assert "fixed" not in outcome(before, after)[1]


def test_a_scan_that_could_not_read_a_file_on_the_leaks_path_clears_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app").mkdir()
    Path("app/state.py").write_text("history = []\n")
    Path("app/exports.py").write_text("from state import history\n")
    Path("app/main.py").write_text(
        "from flask import Flask, request\nfrom exports import history\napp = Flask(__name__)\n"
        "@app.post('/chat')\ndef chat():\n"
        "    history.append({'role': 'user', 'content': request.json['message']})\n    return {'all': history}\n"
    )
    before = scan(tmp_path / "before", "app")
    Path("app/exports.py").write_text("from state import (history\n")
    after = scan(tmp_path / "after", "app")
    assert outcome(before, after)[1] == ["not retested"]
    assert "app/state.py" in {each.path for each in build_report([before, after]).findings}
