"""The answer that comes first: risk by target, and what to do."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import NamedTuple

from partywall.findings import PASSES, Verdict
from partywall.report.entries import SOURCE_CODE, Entry, by_urgency
from partywall.report.risks import QUESTIONNAIRE, SCAN, Risk, all_risks
from partywall.report.wording import age, label, target_name
from partywall.runs.records import RUN_FOLDER

NEVER_TESTED = "never tested"
NOT_APPLICABLE = "does not apply"
_NO_TARGET = "Running service"
_TARGETS_PER_TABLE = 5
_MOST_PLACES = 5
_MOST_REMEDIES = 3
_STALE_AFTER = timedelta(days=30)


class Column(NamedTuple):
    name: str
    address: str | None = None


@dataclass(frozen=True)
class Cell:
    entries: Sequence[Entry]
    """The most urgent first."""
    applies: bool

    @property
    def label(self) -> str:
        if self.tested:
            return label(self.entries[0].verdict)
        if self.entries and self.entries[0].risk.id == QUESTIONNAIRE:
            return "answered, not measured"
        return NEVER_TESTED if self.applies else NOT_APPLICABLE

    @property
    def tested(self) -> bool:
        return bool(self.entries) and self.entries[0].verdict is not Verdict.SKIPPED

    @property
    def at(self) -> datetime:
        """A verdict is as old as the oldest finding that it rests on."""
        return min(entry.finding.at for entry in self.entries if entry.verdict is self.entries[0].verdict)


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[tuple[Risk, Sequence[Cell]]]
    folded: Sequence[Risk] = ()
    """Risks that have no row, because they were never tested on any of these targets."""


@dataclass(frozen=True)
class Recommendation:
    """Findings that have one remedy."""

    verdict: Verdict
    risk: Risk
    remedy: str
    entries: Sequence[Entry]

    @property
    def places(self) -> list[str]:
        findings = (entry.finding for entry in self.entries)
        return list(dict.fromkeys(filter(None, (finding.path or target_name(finding) for finding in findings))))

    @property
    def where(self) -> str:
        """The first few places, and how many others there are."""
        named, others = self.places[:_MOST_PLACES], len(self.places[_MOST_PLACES:])
        return ", ".join(named) + (f" and {others:,} more" if others else "")


def tables(entries: Sequence[Entry]) -> list[Table]:
    """Return risk by target, with a few targets to a table so that each fits a page."""
    entries = [entry for entry in by_urgency(entries) if entry.risk.id != RUN_FOLDER]
    columns = _columns(entries)
    cells: dict[tuple[str, Column], list[Entry]] = defaultdict(list)
    for entry in entries:
        for column in columns:
            if _belongs(entry, column):
                cells[entry.risk.id, column].append(entry)
    present = {entry.risk.id: entry.risk for entry in entries}
    risks = [risk for risk in (all_risks() | present).values() if risk.how_to_test or risk.id in present]
    found = [
        Table(group, [(risk, [Cell(cells[risk.id, each], _applies(risk, each)) for each in group]) for risk in risks])
        for group in _even_groups(columns)
    ]
    return found if len(found) == 1 else list(map(_compact, found))


def actions(entries: Sequence[Entry]) -> list[Recommendation]:
    """Return what to do: first about leaks, then about open questions, then about what a pass depends on."""
    grouped: dict[tuple[Verdict, Risk, str], list[Entry]] = defaultdict(list)
    remedied = {(entry.verdict, entry.risk) for entry in entries if entry.finding.remedy}
    for entry in by_urgency(entries):
        needs_remedy = (
            entry.verdict in (Verdict.LEAK, Verdict.INCONCLUSIVE) and (entry.verdict, entry.risk) not in remedied
        )
        remedy = "Read the finding, and test again." if needs_remedy else entry.finding.remedy
        if remedy and entry.verdict is not Verdict.SKIPPED:
            grouped[entry.verdict, entry.risk, remedy].append(entry)
    found: list[Recommendation] = []
    for (verdict, risk), keys in groupby(grouped, key=lambda key: key[:2]):
        alike = [Recommendation(*key, grouped[key]) for key in keys]
        if len(alike) > _MOST_REMEDIES:
            # The findings have their own remedies, and a list of them all would bury the next risk.
            alike.sort(key=lambda action: -len(action.entries))
            rest = [entry for action in alike[_MOST_REMEDIES - 1 :] for entry in action.entries]
            alike[_MOST_REMEDIES - 1 :] = [
                Recommendation(verdict, risk, "Make the change that each finding gives.", rest)
            ]
        found += alike
    return found


def untested(entries: Sequence[Entry]) -> list[Risk]:
    """Risks that were tested on no target at all."""
    tested = {
        entry.risk.id for entry in entries if entry.verdict is not Verdict.SKIPPED or entry.risk.id == QUESTIONNAIRE
    }
    return [risk for risk in all_risks().values() if risk.how_to_test and risk.id not in tested]


def staleness(entries: Sequence[Entry], now: datetime) -> str | None:
    """A warning, if a pass is too old to say much about today."""
    passes = (entry.finding.at for entry in entries if entry.verdict in PASSES)
    oldest = min(passes, default=now)
    return f"The oldest pass is {age(oldest, now)}: test again." if now - oldest > _STALE_AFTER else None


def _even_groups(columns: Sequence[Column]) -> list[Sequence[Column]]:
    count = math.ceil(len(columns) / _TARGETS_PER_TABLE)
    ends = (math.ceil(len(columns) * index / count) for index in range(count + 1))
    return [columns[start:end] for start, end in pairwise(ends)]


def _compact(table: Table) -> Table:
    """Several tables that each repeat every untested risk would bury the verdicts."""
    rows = [(risk, cells) for risk, cells in table.rows if any(cell.entries for cell in cells)]
    folded = [risk for risk, cells in table.rows if (risk, cells) not in rows and any(cell.applies for cell in cells)]
    return Table(table.columns, rows, folded)


def _columns(entries: Sequence[Entry]) -> list[Column]:
    addresses: dict[str, dict[str | None, None]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: entry.time_key):
        if entry.target and entry.risk.id != SCAN:
            addresses[entry.target] |= {entry.address: None} if entry.address else {}
    columns = [Column(name, address) for name, known in addresses.items() for address in known or [None]]
    untargeted = (entry for entry in entries if not entry.target and entry.verdict is not Verdict.SKIPPED)
    if not columns or any(entry.risk.id != QUESTIONNAIRE for entry in untargeted):
        columns.append(Column(_NO_TARGET))
    return [*columns, Column(SOURCE_CODE, "")]


def _applies(risk: Risk, column: Column) -> bool:
    return (risk.id == SCAN) == (column == Column(SOURCE_CODE, ""))


def _belongs(entry: Entry, column: Column) -> bool:
    if not _applies(entry.risk, column):
        return False
    if entry.target:
        return entry.target == column.name and entry.address in (None, column.address)
    # A skip or a provider's answer that names no target applies to them all.
    return column.name == _NO_TARGET or entry.verdict is Verdict.SKIPPED or entry.risk.id == QUESTIONNAIRE
