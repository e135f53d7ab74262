"""What was recognised at an address, and the flows that follow from it."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import resources
from typing import Any

from yarl import URL

from partywall.errors import InputError
from partywall.phrases import first_few
from partywall.wire.fields import merge

_MOST_LISTED = 20
_TEXT_FIELDS = ("message", "prompt", "question", "query", "text", "input", "user_input", "content", "note", "fact")


@dataclass(frozen=True)
class Recognition:
    description: str
    """The framework and the part of the app that will be used, as in "Gradio 6.1, with the text box Question"."""
    table: dict[str, Any]
    """An `[app]` table."""
    by_password: bool = False
    """Whether users log in with {{username}} and {{password}}."""
    user_ids: Sequence[str] = ()
    """Each identity's {{user}}, where requests name the user."""
    warning: str = ""


def flows(framework: str, url: URL, *variants: str, **settings: Any) -> dict[str, Any]:
    """The table in data/FRAMEWORK.toml for an app at `url`, with some of its variants and `settings` laid over it."""
    base = url.with_query(None)
    addresses = {"endpoint": str(url), "base": str(base).rstrip("/"), "parent": str(base.parent).rstrip("/")}
    text = resources.files(__package__).joinpath(f"data/{framework}.toml").read_text(encoding="utf-8")
    for name, address in addresses.items():
        text = text.replace("{{" + name + "}}", address)
    table = tomllib.loads(text)
    known = table.pop("variant", {})
    return reduce(merge, [*(known[name] for name in variants), settings], table)


def pick(kind: str, offered: Collection[str], chosen: Sequence[str], likely: Collection[str] | None = None) -> str:
    """Return the operator's choice among `offered`, or else the only `likely` one. By default, all are likely."""
    candidates = chosen or (offered if likely is None else likely)
    if len(candidates) == 1 and (name := next(iter(candidates))) in offered:
        return name
    raise choice_needed(kind, offered, chosen)


def choice_needed(kind: str, offered: Collection[str], chosen: Sequence[str]) -> InputError:
    if not offered:
        return InputError(f"The app offers no {kind} that takes text.", "Check the address, and the users' access.")
    problem = f"The app has no {kind} {' and '.join(chosen)}." if chosen else f"It is not clear which {kind} to use."
    names = [name[:80] for name in offered]
    listed = first_few(names, _MOST_LISTED)
    return InputError(problem, f"Add --choose NAME, or choose under [app], with one of: {listed}.")


def text_field(schema: Mapping[str, Any]) -> str | None:
    """The property of a JSON Schema that clearly takes what a user types."""
    texts = [name for name, spec in properties(schema).items() if _takes_text(spec)]
    usual = [name for name in _TEXT_FIELDS if name in texts]
    required = [name for name in texts if name in schema.get("required", ())]
    preferred = [name for name in usual if name in required] or usual
    return preferred[0] if preferred else next((group[0] for group in (required, texts) if len(group) == 1), None)


def properties(schema: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    found = schema.get("properties")
    return {name: spec for name, spec in found.items() if isinstance(spec, dict)} if isinstance(found, dict) else {}


def _takes_text(spec: Mapping[str, Any]) -> bool:
    return "enum" not in spec and any(option.get("type") == "string" for option in (spec, *spec.get("anyOf", ())))
