"""Parse a table of recorded timings."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from partywall.errors import InputError
from partywall.workflows.analyze.cells import CellError, numbers, timestamps

MAX_BYTES = 20_000_000
MAX_ROWS = 100_000
_HEADER_WITHIN_LINES = 50
_CONDITIONS = {"primed": True, "fresh": False}
_UNITS = {"seconds": 1.0, "second": 1.0, "secs": 1.0, "sec": 1.0, "s": 1.0}
_UNITS |= {"milliseconds": 1e-3, "millis": 1e-3, "ms": 1e-3, "microseconds": 1e-6, "us": 1e-6, "ns": 1e-9}
# A spreadsheet's #N/A or #DIV/0! starts no comment: dropping those rows would hide that times are missing.
_COMMENT = re.compile(r"#(?!(N/A|[A-Z/0]+[!?])$)", re.IGNORECASE)
_COLUMNS = "sent_at, condition, client_seconds and server_seconds"

_T = TypeVar("_T")
_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Timing:
    primed: bool
    seconds: dict[str, float]
    """The time on each clock, "client" or "server". A failed request has none."""


@dataclass(frozen=True)
class _CsvColumn:
    index: int
    seconds_per_unit: float = 1.0


def parse_timings(text: str, *, source: str) -> list[Timing]:
    """Returns the trials in the order that they were sent."""
    if text.count("\n") > 3 * MAX_ROWS:
        raise _too_many_rows(source)
    columns, rows = _read_rows(text, source)

    def column(name: str, parse: Callable[[Sequence[str]], list[_T]]) -> list[_T]:
        cells = [row[columns[name].index] for _, row in rows]
        try:
            return parse(cells)
        except CellError as error:
            where = f"{source}, line {rows[error.index][0]}"
            raise InputError(f"{where}: the {name} value {cells[error.index][:40]!r} {error}.", "Correct it.") from None

    conditions = column("condition", _conditions)
    clocks = {name: column(name, numbers) for name in ("client", "server") if name in columns}
    timings = [
        Timing(primed, {c: t * columns[c].seconds_per_unit for c in clocks if (t := clocks[c][index]) is not None})
        for index, primed in enumerate(conditions)
    ]
    if "sent_at" not in columns:
        return timings
    sent_at = column("sent_at", timestamps)
    return [timings[index] for index in sorted(range(len(rows)), key=sent_at.__getitem__)]


def _conditions(cells: Sequence[str]) -> list[bool]:
    for index, cell in enumerate(cells):
        if cell.lower() not in _CONDITIONS:
            raise CellError(index, "is neither primed nor fresh")
    return [_CONDITIONS[cell.lower()] for cell in cells]


def _read_rows(text: str, source: str) -> tuple[dict[str, _CsvColumn], list[_Row]]:
    lines = io.StringIO(text)
    header_line, delimiter, header = _find_header(lines, source)
    columns = _columns(header, source)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    rows: list[_Row] = []
    try:
        for raw in reader:
            cells, line = _stripped(raw), header_line + reader.line_num
            if not any(cells) or _COMMENT.match(cells[0]) or cells == header:
                continue
            if any(cells[len(header) :]):
                remedy = "If it has decimal commas, separate the columns with semicolons."
                raise InputError(f"{source}, line {line}: there are more values than columns.", remedy)
            rows.append((line, cells + [""] * (len(header) - len(cells))))
            if len(rows) > MAX_ROWS:
                raise _too_many_rows(source)
    except csv.Error as error:
        raise InputError(f"{source}, line {header_line + reader.line_num}: {error}.", "Check its quotes.") from None
    if not rows:
        raise InputError(f"{source} has a header but no trials.", "Add a row for each request.")
    return columns, rows


def _find_header(lines: io.StringIO, source: str) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and cells, passing over titles and notes."""
    for number, line in enumerate(islice(lines, _HEADER_WITHIN_LINES), 1):
        for delimiter in ",;\t|":
            header = _stripped(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
            if len(header) > 1 and any(_words(cell) == ["condition"] for cell in header):
                return number, delimiter, header
    raise InputError(
        f"{source} has no header with a condition column.", f"Give a CSV file with the columns {_COLUMNS}."
    )


def _columns(header: list[str], source: str) -> dict[str, _CsvColumn]:
    columns: dict[str, _CsvColumn] = {}
    for index, title in enumerate(header):
        first, *rest = _words(title) or [""]
        units = [_UNITS[word] for word in rest if word in _UNITS]
        if first in ("client", "server") and units:
            name = first
        elif [first, *rest] == ["condition"] or [first, *rest[:1]] == ["sent", "at"]:
            name = "condition" if first == "condition" else "sent_at"
        elif first in ("client", "server") and rest in (["time"], ["latency"], ["duration"]):
            raise InputError(
                f"{source}: the column {title[:40]!r} has no unit.", f"Name it {first}_seconds or {first}_ms."
            )
        else:
            continue
        if name in columns:
            raise InputError(f"{source} has two {name} columns.", "Remove one of them.")
        columns[name] = _CsvColumn(index, units[-1] if units else 1.0)
    if not columns.keys() & {"client", "server"}:
        raise InputError(f"{source} has no client_seconds or server_seconds column.", f"The columns are {_COLUMNS}.")
    return columns


def _words(title: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip().strip("\ufeff\u200b") for cell in cells]


def _too_many_rows(source: str) -> InputError:
    return InputError(f"{source} is over the limit of {MAX_ROWS:,} trials.", "Analyse one audit at a time.")
