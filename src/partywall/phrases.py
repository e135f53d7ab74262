"""Numbers and lists as they stand in a sentence."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded_up(bound: float) -> str:
    """To one digit, so that "under" it is still true."""
    return f"{float(Context(prec=1, rounding=ROUND_CEILING).create_decimal(repr(float(bound)))):.1g}"


def percent_up(bound: float) -> str:
    """To a tenth of a percent, so that "under" it is still true."""
    return f"{math.ceil(round(bound * 1000, 6)) / 10:g}%"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
