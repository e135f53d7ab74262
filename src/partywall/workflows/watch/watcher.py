"""Probe every monitor, and keep and announce what changes."""

import asyncio
import sqlite3
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Protocol

from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import BudgetSpentError, own_fault
from partywall.audit.session import Connect
from partywall.errors import InputError, PartywallError
from partywall.findings import Spent, Verdict
from partywall.runs.records import PROBE
from partywall.workflows.watch.archive import Archive
from partywall.workflows.watch.budget import DailyMeter, DaySpend
from partywall.workflows.watch.plan import WatchPlan
from partywall.workflows.watch.status import LatestStatus, Monitor, Status, WatchState, check_of, name_of
from partywall.workflows.watch.store import StateFile

_LEVELS = {Verdict.LEAK: "error", Verdict.INCONCLUSIVE: "warning"}
_SHORTEST_GAP_SECONDS = 0.001
_MOST_UNDELIVERED = 200
_SECONDS_BETWEEN_PROGRESS = 5


class EventLog(Protocol):
    def event(self, level: str, event: str, **fields: Any) -> None: ...


class Watcher:
    """The monitors and their state. Create it on the event loop. `seed`, `clock` and `connect` are for tests."""

    def __init__(
        self,
        plan: WatchPlan,
        store: StateFile,
        log: EventLog,
        *,
        seed: int | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        connect: Connect = Endpoint,
    ) -> None:
        self.settings = plan.settings
        self.saved = store.saved
        self.clock = clock
        self.intervals = 0
        self.probes: Counter[str] = Counter()
        """The probes of each monitor, since this process started."""
        self.verdicts: set[Verdict] = set()
        self.storage_errors = 0
        self.outbox_changed = asyncio.Event()
        rate = plan.plan.config.budget.requests_per_second
        self.meter = DailyMeter(self.settings, rate, self.saved.spend, clock, self._reserve)
        self.monitors = plan.monitors(self.meter, seed, connect, self._show_progress)
        self._quiet_since = clock()
        self._store = store
        self._log = log
        self._archive = Archive(store, self.settings)
        # What a killed watch left goes first, since this one may number its monitors differently.
        try:
            self._archive.flush(clock())
            self._archive.prepare(clock())
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot keep runs in {store.folder}: {error}.", "Free some space there.") from None
        for monitor in self.monitors:
            if latest := self.saved.standings.get(name_of(monitor)):
                monitor.remember(latest.status.leaks)

    async def probe(self) -> None:
        """Monitors take turns: side by side, two that share an engine would evict each other's entries."""
        now, interval = self.clock(), self.settings.interval_seconds
        # Restarts must not earn false alarms faster than the clock does.
        gap = (now - self.saved.last_probe_at).total_seconds() if self.saved.last_probe_at else interval
        self.saved.last_probe_at = self._quiet_since = now
        for monitor in self.monitors:
            if self.intervals % monitor.every == 0:
                before = self.meter.spent
                status = await self._status_of(monitor, min(max(gap, _SHORTEST_GAP_SECONDS), interval))
                self._conclude(monitor, status, self.meter.spent_since(before))
        self.intervals += 1

    def save(self) -> None:
        with self.storing():
            self._store.save()

    async def close(self) -> None:
        for monitor in self.monitors:
            await monitor.session.cleanup.aclose()
        self.saved.spend = self.meter.release()
        self.save()
        with self.storing():
            self._archive.flush(self.clock())

    @contextmanager
    def storing(self) -> Iterator[None]:
        """A full disk must not end the watch, or hold back an alarm."""
        try:
            yield
        except (OSError, sqlite3.Error, InputError) as error:
            self.storage_errors += 1
            self._log.event("error", "storage_failed", problem=str(error))

    async def _status_of(self, monitor: Monitor, seconds: float) -> Status:
        try:
            return await monitor.probe(seconds)
        except PartywallError as error:
            stop = error
        except Exception as error:
            stop = own_fault("The probe", error, monitor.session.redactor)
        state = WatchState.BUDGET_SPENT if isinstance(stop, BudgetSpentError) else WatchState.OUTAGE
        failure = monitor.session.kept.finding(Verdict.INCONCLUSIVE, stop.problem, remedy=stop.remedy)
        return Status(state=state, findings=[*monitor.forget_samples(), failure])

    def _conclude(self, monitor: Monitor, status: Status, spent: Spent) -> None:
        session, name, now = monitor.session, name_of(monitor), self.clock().replace(microsecond=0)
        findings = [session.redactor.tree(f.model_dump(mode="json", exclude_defaults=True)) for f in status.findings]
        status = Status.model_validate({"state": status.state, "findings": [f | {"at": now} for f in findings]})
        previous = self.saved.standings.get(name)
        unchanged = previous and (previous.status.state, previous.status.verdict) == (status.state, status.verdict)
        since = previous.since if previous and unchanged else now
        self.saved.standings[name] = LatestStatus(status=status, since=since, probed_at=now)
        self.saved.spend = self.meter.release()
        self.probes[name] += 1
        self.verdicts.add(status.verdict)
        facts = {"target": name, "check": check_of(monitor), "state": status.state, "verdict": status.verdict}
        self._log.event("info", "probe", **facts, **spent.model_dump())
        if not unchanged:
            self._announce(facts | {"at": now.isoformat()}, status, previous)
        session.record(PROBE, at=now.isoformat(), state=status.state, findings=findings, spent=spent.model_dump())
        observations, session.kept.observations = session.kept.observations, []
        with self.storing():
            self._archive.add(session.kept.header, observations, now, changed=not unchanged)

    def _announce(self, facts: dict[str, Any], status: Status, previous: LatestStatus | None) -> None:
        change = facts | {
            "id": str(uuid.uuid4()),
            "previous_state": previous and previous.status.state,
            "previous_verdict": previous and previous.status.verdict,
            "summary": status.headline.summary,
            "remedy": status.headline.remedy,
            "findings": [finding.model_dump(mode="json", exclude_none=True) for finding in status.findings],
        }
        self._log.event(_LEVELS.get(status.verdict, "info"), "change", **change)
        if self.settings.webhook:
            outbox = self.saved.outbox
            outbox.append(change)
            if len(outbox) > _MOST_UNDELIVERED:
                outbox.remove(next((each for each in outbox[:-1] if each["verdict"] != Verdict.LEAK), outbox[0]))
            self.outbox_changed.set()

    def _show_progress(self, text: str, _spent: Spent) -> None:
        """Only calibration reports progress, and on a slow server it takes minutes."""
        if (self.clock() - self._quiet_since).total_seconds() >= _SECONDS_BETWEEN_PROGRESS:
            self._quiet_since = self.clock()
            self._log.event("info", "calibrating", message=f"Calibrating {text}.")

    def _reserve(self, spend: DaySpend) -> None:
        self.saved.spend = spend
        self.save()
