"""Read numbers and times as spreadsheets write them, and refuse what could mean two things."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}\b)")
_WITH_POINT = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d*)?(e[+-]?\d+)?", re.ASCII)
_WITH_COMMA = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?(e[+-]?\d+)?", re.ASCII)
_DAY_MONTH = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-](\d{4})[ T,]*(.*)")


class CellError(ValueError):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def numbers(cells: Sequence[str]) -> list[float | None]:
    """One decimal mark serves the whole column: the one that reads every cell."""
    cleaned = [_GROUPING.sub("", cell.lower()) for cell in cells]
    filled = [(index, cell) for index, cell in enumerate(cleaned) if cell not in BLANKS]
    misfits = {
        mark: [index for index, cell in filled if not (pattern.fullmatch(cell) and re.match(r"[+-]?[.,]?\d", cell))]
        for mark, pattern in ((".", _WITH_POINT), (",", _WITH_COMMA))
    }
    mark = min(misfits, key=lambda mark: len(misfits[mark]))
    # "1,234" with no point anywhere is a decimal comma. Read as thousands, the ranks would be the same.
    if not misfits[","] and not any("." in cell for _, cell in filled):
        mark = ","
    if misfits[mark]:
        raise CellError(misfits[mark][0], "is not a number like the others in its column")
    values: list[float | None] = [None] * len(cells)
    for index, cell in filled:
        values[index] = value = float(cell.replace("." if mark == "," else ",", "").replace(",", "."))
        if not math.isfinite(value) or value < 0:
            raise CellError(index, "is negative or out of range")
    return values


def timestamps(cells: Sequence[str]) -> list[float]:
    """Returns Unix times or dates as numbers that sort in the same order."""
    for index, cell in enumerate(cells):
        if cell.lower() in BLANKS:
            raise CellError(index, "is empty, so the order of the trials is unknown")
    if not re.search(r"\d[-/:]\d|\d\.\d+\.\d{4}", cells[0]):
        return [value or 0.0 for value in numbers(cells)]
    readings, errors = [], []
    for day_first in (True, False):
        try:
            readings.append([_timestamp(index, cell, day_first) for index, cell in enumerate(cells)])
        except CellError as error:
            errors.append(error)
    if not readings:
        raise max(errors, key=lambda error: error.index)
    in_order = [times for times in readings if all(a <= b for a, b in pairwise(times))]
    orders = {tuple(sorted(range(len(cells)), key=times.__getitem__)) for times in in_order or readings}
    if len(orders) > 1:
        raise CellError(0, "could have its day or its month first; write dates as 2026-12-25T09:30:00")
    return (in_order or readings)[0]


def _timestamp(index: int, cell: str, day_first: bool) -> float:
    text = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", cell.upper().removesuffix("UTC").strip())
    try:
        if match := _DAY_MONTH.fullmatch(text):
            day, month = (match[1], match[2]) if day_first else (match[2], match[1])
            text = f"{match[3]}-{month:0>2}-{day:0>2}T{_clock(match[4])}"
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise CellError(index, "is not a Unix time or a date such as 2026-12-25T09:30:00") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _clock(text: str) -> str:
    hour, _, rest = (text or "0:00").partition(":")
    if rest.endswith(("AM", "PM")):
        return f"{int(hour) % 12 + 12 * rest.endswith('PM'):02}:{rest[:-2].strip()}"
    return f"{int(hour):02}:{rest}"
