"""A disk or a stream that cannot be written hides no leak, and leaves no pass."""

import errno
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from partywall import InputError, run_audit, run_audit_async
from partywall.practice.object_store import ObjectStore
from partywall.practice.pipeline import Model, service
from partywall.practice.serving import serve, serve_in_thread
from partywall.workflows.report.build import build_report
from tests.support.configs import model_config, write_config
from tests.support.processes import PARTYWALL

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="Needs a device that is always full.")
AUDIT = "audit --check stored-objects --format json"


def files(*, leaking):
    store = ObjectStore(Model(), ["read"] * leaking, ["files"])
    return service(store, store.routes())


def run(line, folder, before=""):
    command = f"{before} {shlex.join(PARTYWALL)} {line}"
    return subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.fixture
def leaking(tmp_path):
    with serve_in_thread(lambda: files(leaking=True)) as url:
        write_config(tmp_path / "partywall.toml", model_config(url))
        yield tmp_path


@pytest.mark.parametrize("name", ["observations.jsonl", "result.json", "report.html"])
@pytest.mark.parametrize("leaks", [True, False])
async def test_a_disk_that_fills_up(tmp_path, monkeypatch, name, leaks):
    real_open = Path.open

    def full(path, mode="r", *arguments, **options):
        if name in path.name and mode in ("ab", "wb") and not (mode == "ab" and path.stat().st_size == 0):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", full)
    async with serve(files(leaking=leaks)) as url:
        result = await run_audit_async(model_config(url), checks=["stored-objects"], out=tmp_path)

    whole = name == "report.html"
    expected = 1 if leaks else 0 if whole else 3
    assert (result.exit_status, build_report([tmp_path]).exit_status) == (expected, expected)
    assert whole or "No space left" in result.findings[-1].summary


def test_a_write_that_is_cut_short_keeps_the_leak(leaking):
    # Under the limit, Python would leave truncated .pyc files that break every later run.
    done = run(f"{AUDIT} --out run", leaking, before="ulimit -f 2; PYTHONDONTWRITEBYTECODE=1")
    verdicts = {(each["check"], each["verdict"]) for each in json.loads(done.stdout)["findings"]}
    assert (done.returncode, verdicts) == (1, {("stored-objects", "leak"), ("run-folder", "inconclusive")})
    assert build_report([leaking / "run"]).exit_status != 0


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_unwritable_standard_error_changes_nothing(leaking, redirection):
    done = run(f"{AUDIT} {redirection}", leaking)
    assert (done.returncode, {each["verdict"] for each in json.loads(done.stdout)["findings"]}) == (1, {"leak"})
    refused = run(f"audit --no-such-flag {redirection}", leaking)
    assert (refused.returncode, refused.stdout) == (2, "")


def test_unwritable_standard_output_still_exits_as_a_leak(leaking):
    done = run(f"{AUDIT} --out run >/dev/full", leaking)
    assert (done.returncode, "A leak was found." in done.stderr) == (1, True)
    assert (leaking / "run/report.html").exists()


@pytest.mark.parametrize("out", ["/dev/full", "partywall.toml"])
def test_a_file_is_no_folder_for_a_run(leaking, out):
    with pytest.raises(InputError, match=f"{out} is not a folder"):
        run_audit(leaking / "partywall.toml", checks=["stored-objects"], out=leaking / out)
