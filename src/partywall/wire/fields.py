"""Pick values out of JSON that may have any shape."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any


def dig(document: Any, path: str) -> Any:
    """The value at a dotted path such as "choices.0.text", or None."""
    for step in path.split("."):
        if isinstance(document, dict):
            document = document.get(step)
        elif isinstance(document, list) and step.isdigit() and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document


def objects(document: Any, path: str) -> list[dict[str, Any]]:
    found = dig(document, path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def leaves(document: Any) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield each value that is no object or list, with its path, in order and however deep it lies."""
    pending: list[tuple[tuple[str | int, ...], Any]] = [] if document is None else [((), document)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += reversed([((*path, step), item) for step, item in items])
        else:
            yield path, value


def number(value: Any) -> float | None:
    """A finite, non-negative number, from JSON or from a header."""
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return None
    try:
        parsed = float(value)
    except (ValueError, OverflowError):
        return None
    return parsed if math.isfinite(parsed) and parsed >= 0 else None


def counts(document: Any, *paths: str) -> list[int]:
    found = (number(dig(document, path)) for path in paths)
    return [int(value) for value in found if value is not None]


def path_tree(*paths: str) -> dict[str, Any]:
    """Return dotted paths as nested tables, whose leaves are the paths."""
    tree: dict[str, Any] = {}
    for path in paths:
        *parents, last = path.split(".")
        reduce(lambda table, step: table.setdefault(step, {}), parents, tree)[last] = path
    return tree


def numbers_in(document: Any, tree: dict[str, Any]) -> dict[str, float]:
    """Return the numbers at a tree's paths. One walk finds them all, since the gateway reads every reply."""
    found: dict[str, float] = {}
    for name in tree.keys() & document.keys() if isinstance(document, dict) else ():
        below, value = tree[name], document[name]
        if type(below) is dict:
            found |= numbers_in(value, below)
        elif type(value) is int and 0 <= value < 2**53:
            found[below] = value
        elif (parsed := number(value)) is not None:
            found[below] = parsed
    return found


def merge(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """`base` with `extra` laid over it, nested tables included."""
    merged = dict(base)
    for key, value in extra.items():
        below = merged.get(key)
        merged[key] = merge(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return merged
