"""All that outlives a restart, in one SQLite file: each write is whole or absent, and one watch holds it at a time."""

import json
import sqlite3
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from partywall.errors import InputError, refuse_newer
from partywall.runs.records import Observation
from partywall.workflows.watch.budget import DaySpend
from partywall.workflows.watch.status import LatestStatus

FORMAT = 1
FILE = "state.sqlite"

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE memory (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE journal (id INTEGER PRIMARY KEY AUTOINCREMENT, json TEXT NOT NULL);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class SavedState(BaseModel):
    """What a restart must not forget."""

    last_probe_at: datetime | None = None
    spend: DaySpend = DaySpend()
    standings: dict[str, LatestStatus] = {}
    """Each is filed under the name of the target or app."""
    outbox: list[dict[str, Any]] = []
    """Changes that the webhook has not yet accepted."""


class StateFile:
    """The file, with the saved state and a journal of the observations that are not yet in a run folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(folder / FILE, timeout=1)
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from None
        try:
            self.saved = self._open()
        except BaseException as error:
            self._database.close()
            raise (self._explain(error) if isinstance(error, sqlite3.Error | ValidationError) else error) from None

    def save(self, observations: Iterable[Observation] = ()) -> None:
        """Store the state, and add to the journal."""
        lines = [(json.dumps(each, separators=(",", ":")),) for each in observations]
        with self._database:
            self._database.execute("REPLACE INTO memory VALUES (1, ?)", (self.saved.model_dump_json(),))
            self._database.executemany("INSERT INTO journal (json) VALUES (?)", lines)

    def journal(self) -> tuple[int, list[Observation]]:
        """Returns the journal, with a number that no other filling of the journal has had."""
        rows = self._database.execute("SELECT id, json FROM journal ORDER BY id").fetchall()
        return (rows[0][0] if rows else 0), [json.loads(text) for _, text in rows]

    def clear_journal(self) -> None:
        with self._database:
            self._database.execute("DELETE FROM journal")

    def close(self) -> None:
        self._database.close()

    def _open(self) -> SavedState:
        # The lock is the operating system's, so it ends with the process, however that ends.
        self._database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        remedy = "Upgrade partywall, or give --state another folder."
        refuse_newer(self.folder / FILE, "format", version, FORMAT, remedy)
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if not version:
            self._database.executescript(_SCHEMA)
        row = self._database.execute("SELECT json FROM memory").fetchone()
        return SavedState.model_validate_json(row[0]) if row else SavedState()

    def _explain(self, error: Exception) -> InputError:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
            return InputError(f"Another watch is using {self.folder}.", "Stop it, or give --state another folder.")
        if isinstance(error, OSError | sqlite3.OperationalError):
            problem = f"Cannot keep state in {self.folder}: {getattr(error, 'strerror', error)}."
            return InputError(problem, "Give --state a folder that can be written.")
        remedy = "Move it aside to start afresh. The kept runs stay; today's spending and any open leak are forgotten."
        return InputError(f"{self.folder / FILE} is damaged.", remedy)
