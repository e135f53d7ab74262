"""Turn the journal into finished run folders, and keep those within their limits."""

import os
import re
import shutil
import sqlite3
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

from partywall.config.watch import Watch
from partywall.errors import InputError
from partywall.findings import Finding, Result, Spent, Verdict
from partywall.runs.finder import MAX_RUNS
from partywall.runs.records import FINISHED, PROBE, WATCH, CaseRecord, Observation, group_by_case, total
from partywall.runs.writer import RunWriter
from partywall.workflows.watch.store import StateFile

RUNS = "runs"
_DRAFT = ".draft"
_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"(\d{8}T\d{6}Z)-\d+(-leak)?")
_MOST_OBSERVATIONS = 5_000
_BLOCK_BYTES = 4096
_NOTICE = ".notice"
_SPARE = ".surplus"
_SPARE_BYTES = 256_000
_MOST_UNFLUSHED = 1000
_MOST_JOURNAL_ROWS = 10**12
_NOT_STORED: dict[str, Any] = {
    "summary": "The watch could not store what it saw, so these runs may lack a leak.",
    "remedy": "Free some space in its folder, and read its log.",
}


class Archive:
    """The folders under runs/. Each appears only when whole, so `partywall report` may read there at any time."""

    def __init__(self, store: StateFile, settings: Watch) -> None:
        self._store = store
        self._settings = settings
        self._runs = store.folder / RUNS
        self._cases: set[int] = set()
        self._count = 0
        self._opened: datetime | None = None
        self._unflushed: deque[CaseRecord] = deque(maxlen=_MOST_UNFLUSHED)
        """The changes that are in no run yet, and may be in no journal either."""
        self._notice: Path | None = None

    def prepare(self, now: datetime) -> None:
        """Set aside what a full disk will need: a notice that can be moved into runs/, and space to give up."""
        self._runs.mkdir(exist_ok=True)
        shutil.rmtree(self._store.folder / _NOTICE, ignore_errors=True)
        notice = Finding(check=WATCH, variant="storage", verdict=Verdict.INCONCLUSIVE, at=now, **_NOT_STORED)
        RunWriter(self._store.folder / _NOTICE).finish(Result(command=WATCH, findings=(notice,), at=now))
        (self._store.folder / _SPARE).write_bytes(os.urandom(_SPARE_BYTES))

    def add(self, header: Observation, observations: Sequence[Observation], now: datetime, *, changed: bool) -> None:
        """Store a probe, whose own observation comes last, and the state. A change is written out as a run at once."""
        probe = observations[-1]
        if changed:
            self._unflushed.append(CaseRecord(header, [probe]))
        try:
            self._store.save([*([] if header["case"] in self._cases else [header]), *observations])
        except (OSError, sqlite3.Error):
            self._mark_incomplete(now)
            raise
        self._cases.add(header["case"])
        self._count += len(observations)
        self._opened = self._opened or now
        if changed or self._notice or self._is_due(now):
            self.flush(now)

    def _is_due(self, now: datetime) -> bool:
        return bool(self._opened and (self._opened.date() != now.date() or self._count >= _MOST_OBSERVATIONS))

    def flush(self, now: datetime) -> None:
        """Write the journal out as a run. That is safe to repeat after a crash at any point."""
        number, observations = self._store.journal()
        if observations:
            journalled = {(each["case"], each["time"]) for each in observations if each["kind"] == PROBE}
            lost = [r for r in self._unflushed if (r.header["case"], r.observations[0]["time"]) not in journalled]
            try:
                self._write_each(lost)
                self._write(number, _renumbered(observations))
            except (OSError, InputError):
                self._mark_incomplete(now)
                raise
            self._unflushed.clear()
            self._store.clear_journal()
        self._cases, self._count, self._opened = set(), 0, None
        if self._notice and not self._unflushed:
            self.prepare(now)
            shutil.rmtree(self._notice, ignore_errors=True)
            self._notice = None
        self._prune(now)

    def _mark_incomplete(self, now: datetime) -> None:
        """Until all is stored, a report on the folder must not pass. Moving the notice takes no space; a leak does."""
        with suppress(OSError):
            self._notice = self._notice or (self._store.folder / _NOTICE).rename(self._runs / f"{now:{_STAMP}}-0")
        if leaks := [record for record in self._unflushed if _result([record]).verdict is Verdict.LEAK]:
            with suppress(OSError, InputError):
                (self._store.folder / _SPARE).unlink(missing_ok=True)
                self._write_each(leaks)

    def _write_each(self, changes: list[CaseRecord]) -> None:
        for record in changes:
            # The number must be none that the journal gives, or a run of the same second would be taken for this one.
            number = _MOST_JOURNAL_ROWS + record.header["case"]
            self._write(number, _renumbered([record.header, *record.observations]))
            self._unflushed.remove(record)

    def _write(self, number: int, records: list[CaseRecord]) -> None:
        result = _result(records)
        leak = "-leak" if result.verdict is Verdict.LEAK else ""
        folder, draft = self._runs / f"{result.at:{_STAMP}}-{number:09}{leak}", self._store.folder / _DRAFT
        if folder.exists():
            return
        shutil.rmtree(draft, ignore_errors=True)
        writer = RunWriter(draft)
        for record in records:
            for observation in (record.header, *record.observations, {"case": record.header["case"], "kind": FINISHED}):
                writer.append(observation)
        writer.finish(result)
        self._runs.mkdir(exist_ok=True)
        draft.rename(folder)

    def _prune(self, now: datetime) -> None:
        """Remove the oldest first, and those with a leak last. The newest always stays."""
        runs = [_ArchivedRun.at(path) for path in sorted(self._runs.glob("*")) if _NAME.fullmatch(path.name)]
        excess = sum(run.size for run in runs) - self._settings.keep_megabytes * 1e6
        surplus = len(runs) - MAX_RUNS
        for run in sorted(runs[:-1], key=lambda run: run.leak):
            if excess > 0 or surplus > 0 or (now - run.ended).total_seconds() > self._settings.keep_days * 86_400:
                shutil.rmtree(self._store.folder / _DRAFT, ignore_errors=True)
                shutil.rmtree(run.path.rename(self._store.folder / _DRAFT))
                excess, surplus = excess - run.size, surplus - 1


@dataclass(frozen=True)
class _ArchivedRun:
    path: Path
    ended: datetime
    leak: bool
    size: int

    @classmethod
    def at(cls, path: Path) -> "_ArchivedRun":
        ended = datetime.strptime(path.name.partition("-")[0], _STAMP).replace(tzinfo=UTC)
        size = sum(each.stat().st_size + _BLOCK_BYTES for each in path.iterdir())
        return cls(path, ended, path.name.endswith("-leak"), size)


def _renumbered(observations: list[Observation]) -> list[CaseRecord]:
    """A run's cases count from 0, whichever monitors were probed in it."""
    return [
        CaseRecord(record.header | {"case": number}, [each | {"case": number} for each in record.observations])
        for number, record in enumerate(group_by_case(observations))
    ]


def _result(records: list[CaseRecord]) -> Result:
    spent = total(Spent.model_validate(probe["spent"]) for record in records for probe in record.of_kind(PROBE))
    findings = [finding for record in records for finding in _stretches(record)]
    return Result(command=WATCH, findings=tuple(findings), spent=spent, at=max(finding.at for finding in findings))


def _stretches(record: CaseRecord) -> list[Finding]:
    """Returns the last findings of each stretch of probes that agree, with the time that the stretch covers."""

    def outcome(probe: Observation) -> object:
        return probe["state"], [
            (each["verdict"], each.get("owner"), each.get("observer")) for each in probe["findings"]
        ]

    findings = []
    for _, group in groupby(record.of_kind(PROBE), key=outcome):
        probes = list(group)
        first, last = probes[0], probes[-1]
        span = {"state": last["state"], "from": first["at"], "until": last["at"], "probes": len(probes)}
        for fields in last["findings"]:
            covers = f"{len(probes):,} probe(s) from {first['at']} to {last['at']}. {fields.get('covers', '')}".strip()
            evidence = fields.get("evidence", {}) | span
            findings.append(Finding.model_validate(fields | {"at": last["at"], "covers": covers, "evidence": evidence}))
    return findings
