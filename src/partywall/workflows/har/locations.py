"""Walk a JSON value, and name the places in it."""

import re
from collections.abc import Callable
from typing import Any

from partywall.workflows.har import words

Location = tuple[str | int, ...]


def map_leaves(value: Any, change: Callable[[Location, Any], Any], at: Location = ()) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(item, change, (*at, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, change, (*at, number)) for number, item in enumerate(value)]
    return change(at, value)


def name_at(location: Location) -> str:
    return next((step for step in reversed(location) if isinstance(step, str)), "")


def is_id_at(location: Location) -> bool:
    return bool(words.split(name_at(location)) & words.ID)


def json_path_of(location: Location) -> str:
    def spell(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        plain = step == "*" or (re.fullmatch(r"[A-Za-z_]\w*", step, re.ASCII) and step not in ("where", "wherenot"))
        return f".{step}" if plain and not step.startswith(("true", "false", "True", "False")) else f"[{step!r}]"

    return "$" + "".join(map(spell, location))
