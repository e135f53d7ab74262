"""The budget, the stored state and the kept runs."""

import resource
import sqlite3
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from partywall.errors import InputError
from partywall.workflows.report.build import build_report
from partywall.workflows.watch.store import FILE, StateFile
from tests.support.simulation import Deployment, noisy
from tests.workflows.watch.rig import START, kept_results, shown, watching

SAMPLE = Path(__file__).with_name("samples") / "format-1.sql"


@pytest.mark.parametrize("limit", [{"daily_requests": 300}, {"daily_input_tokens": 60_000}])
async def test_a_spent_budget_shows_outlasts_a_restart_and_ends_at_midnight(tmp_path, limit):
    deployment = Deployment([noisy(scope="key")])
    async with watching(deployment, tmp_path, watch=limit) as rig:
        states = await rig.probe(50)
        assert (states[0], rig.shown()) == ("isolated", ("budget_spent", "inconclusive"))
    async with watching(deployment, tmp_path, watch=limit, seed=1, now=rig.now) as rig:
        assert await rig.probe() == ["budget_spent"]
        spent = {
            "daily_requests": len(deployment.log),
            "daily_input_tokens": sum(len(s.tokens) for s in deployment.log),
        }
        assert all(spent[name] <= most for name, most in limit.items())
        rig.now += timedelta(days=1)
        assert await rig.probe() == ["isolated"]


async def test_a_crash_loop_cannot_overspend(tmp_path):
    class Killed(BaseException):
        pass

    def kill(sent, exchange):
        if sent.number == 7:
            raise Killed
        return exchange

    deployment = Deployment([noisy()], tamper=kill)
    for seed in range(10):
        async with watching(deployment, tmp_path, watch={"daily_requests": 40}, seed=seed, killed=True) as rig:
            with suppress(Killed):
                await rig.probe()

    assert 8 <= len(deployment.log) <= 40


async def test_a_restart_repeats_no_alert_and_loses_no_probe(tmp_path):
    engine = noisy()
    async with watching(engine, tmp_path, killed=True) as rig:
        await rig.probe(4)
    async with watching(engine, tmp_path, seed=1, now=rig.now) as rig:
        assert rig.shown() == ("starting", "leak")
        assert (await rig.probe(), rig.changes) == (["leak"], [])

    leaks = [f for result in kept_results(tmp_path) for f in result["findings"] if f["verdict"] == "leak"]
    assert sum(f["evidence"]["probes"] for f in leaks if f["owner"] == "acme") == 5


async def test_a_crash_while_flushing_keeps_the_run_once(tmp_path):
    async with watching(noisy(), tmp_path, killed=True) as rig:
        with mock.patch.object(StateFile, "clear_journal", side_effect=sqlite3.OperationalError("disk is full")):
            assert await rig.probe() == ["leak"]
        assert (rig.problems, len(rig.changes)) == (["storage_failed"], 1)
    async with watching(noisy(), tmp_path):
        assert len(kept_results(tmp_path)) == 1


@contextmanager
def full_disk(free_bytes):
    """No file can grow past that size. Python ignores the signal, so the write fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, before[1]))
    try:
        # A module that is first imported here would leave a truncated .pyc file.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("free_bytes", "exit_status"), [(0, 3), (30_000, 1)])
async def test_a_full_disk_leaves_no_stale_pass_and_loses_no_leak(tmp_path, free_bytes, exit_status):
    engine, metrics = noisy(scope="key"), tmp_path / "metrics.prom"
    async with watching(engine, tmp_path) as rig:
        await rig.probe()
        rig.metrics.write(metrics)
        assert build_report([tmp_path]).exit_status == 0
        engine.scope = "shared"
        with full_disk(free_bytes), suppress(OSError):
            assert await rig.probe() == ["leak"]
            rig.metrics.write(metrics)
        assert not metrics.exists() or shown(metrics.read_text()) == ("leak", "leak")
        assert build_report([tmp_path]).exit_status == exit_status
        engine.scope = "key"
        assert (await rig.probe(10))[-1] == "isolated"

    summaries = [finding["summary"] for result in kept_results(tmp_path) for finding in result["findings"]]
    assert any("In a burst" in each for each in summaries)
    assert not any("could not store" in each for each in summaries)


async def test_a_slow_calibration_shows_progress(tmp_path):
    def slow(sent, exchange):
        rig.now += timedelta(seconds=1)
        return exchange

    async with watching(Deployment([noisy(scope="key")], tamper=slow), tmp_path) as rig:
        await rig.probe()
        assert set(rig.problems) == {"calibrating"}
        rig.problems.clear()
        await rig.probe(3)
        assert not rig.problems


async def test_silence_never_shows_as_isolated(tmp_path):
    async with watching(noisy(scope="key"), tmp_path) as rig:
        await rig.probe()
        assert rig.shown() == ("isolated", "isolated")
        rig.now += timedelta(minutes=10)
        assert rig.shown() == ("stale", "inconclusive")
    async with watching(noisy(scope="key"), tmp_path, now=rig.now) as rig:
        assert rig.shown() == ("starting", "inconclusive")


@pytest.mark.parametrize(("limit", "leak_stays"), [({"keep_days": 3}, False), ({"keep_megabytes": 0.3}, True)])
async def test_old_runs_are_removed_and_nothing_else(tmp_path, limit, leak_stays):
    engine, own = noisy(), tmp_path / "runs" / "mine"
    own.mkdir(parents=True)
    async with watching(engine, tmp_path, watch={"interval_seconds": 86_400, **limit}) as rig:
        await rig.probe()
        engine.scope = "key"
        await rig.probe(60)

    assert own.exists()
    assert sum(path.stat().st_size for path in tmp_path.glob("runs/*/*")) < 300_000
    assert 1 < len(kept_results(tmp_path)) < 15
    assert any(tmp_path.glob("runs/*-leak")) == leak_stays


async def test_format_1_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.executescript(SAMPLE.read_text())
    async with watching(noisy(), tmp_path, now=START + timedelta(hours=1)) as rig:
        assert rig.shown() == ("starting", "leak")
        assert (rig.watcher.meter.today.requests, len(rig.watcher.saved.outbox)) == (235, 1)

    assert [result["command"] for result in kept_results(tmp_path)] == ["watch"]


def test_a_folder_that_cannot_be_used_is_refused_and_left_alone(tmp_path):
    with closing(StateFile(tmp_path)), pytest.raises(InputError, match="Another watch"):
        StateFile(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"):
        StateFile(tmp_path)
    (tmp_path / FILE).write_text("not a database " * 20)
    with pytest.raises(InputError, match="is damaged"):
        StateFile(tmp_path)
    with pytest.raises(InputError, match="Cannot keep state"):
        StateFile(tmp_path / FILE)
    assert (tmp_path / FILE).read_text().startswith("not a database")
