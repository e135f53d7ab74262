"""Write a configuration from a recorded visit or a curl command, without sending anything. Private."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partywall.config.identity import Identity
from partywall.config.model import validate
from partywall.errors import InputError
from partywall.redaction import Redactor
from partywall.textfiles import read_text
from partywall.workflows.har import curl, words
from partywall.workflows.har.archive import read_archive
from partywall.workflows.har.credentials import RecordedKeys, remove_credentials
from partywall.workflows.har.entries import MAX_REQUESTS, Recorded, origin_of
from partywall.workflows.har.frameworks import (
    add_known_routes,
    api_of,
    app_with_own_protocol,
    browser_only_app,
    draft_for,
    draft_for_browser,
)
from partywall.workflows.har.inference import infer_flow
from partywall.workflows.har.users import identities
from partywall.workflows.har.visit import own_requests, read_visit
from partywall.workflows.har.writer import PHASES, write_toml

MAX_BYTES = 100_000_000


@dataclass(frozen=True)
class Inferred:
    toml: str
    found: list[str]
    warnings: list[str]
    variables: list[str]
    """The variables that the configuration reads."""


def read_recording(path: Path) -> str:
    return read_text(path, what="recording", max_bytes=MAX_BYTES)


def infer(text: str, name: str, typed: Sequence[str], key_variables: Sequence[str], url: str | None = None) -> Inferred:
    """`text` is a HAR file or curl commands, and `name` is what errors call it."""
    if not typed or not all(each.strip() for each in typed):
        raise InputError("--typed is missing or empty.", "Give it once for each text that you typed, in order.")
    for variable in key_variables:
        validate(Identity, {"name": "any", "api_key_env": variable}, source="--key-env")
        if words.is_random(variable) and not variable.isupper() and variable not in os.environ:
            raise InputError("--key-env seems to hold a key itself.", "Put the key in a variable, and give its name.")
    if len(set(key_variables)) < len(key_variables):
        raise InputError("--key-env names one variable twice.", "Give each user a variable of its own.")
    try:
        return _infer(_entries(text, name), typed, key_variables, url and origin_of(url))
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.", "Record the visit again.") from None


def _entries(text: str, name: str) -> list[Recorded]:
    is_command = not text.lstrip().startswith(("{", "["))
    if is_command and not curl.COMMAND.search(text):
        remedy = "Give the file as the browser exported it, or the command alone."
        raise InputError(f"{name} is neither a HAR file nor a curl command.", remedy)
    try:
        entries = curl.read_commands(text, name) if is_command else read_archive(text, name)
        origins = {entry.origin for entry in entries}
    except ValueError:
        raise InputError(f"{name} holds an address or a number that is not valid.", "Record it again.") from None
    if not origins:
        raise InputError(f"{name} holds no requests.", "Open the Network panel first, and then load the page.")
    if len(entries) > MAX_REQUESTS:
        raise InputError(f"{name} is over the limit of {MAX_REQUESTS:,} requests.", "Record a shorter visit.")
    return entries


def _infer(entries: list[Recorded], typed: Sequence[str], key_variables: Sequence[str], origin: str | None) -> Inferred:
    keys = {name: os.environ.get(name, "").strip() or None for name in key_variables}
    if known := app_with_own_protocol(entries, origin):
        visit = own_requests(entries, origin_of(known.url))
        draft = draft_for(known, visit, credentials := RecordedKeys(visit, keys))
    elif known := browser_only_app(entries, origin, typed):
        visit = own_requests(entries, origin_of(known.url))
        draft = draft_for_browser(known, visit, credentials := RecordedKeys(visit, keys))
    else:
        visit = read_visit(entries, typed, origin)
        draft = infer_flow(visit, credentials := RecordedKeys(visit, keys))
        if known := api_of(visit.pair[1].carrier) if visit.turns else None:
            add_known_routes(known, draft)
    remove_credentials(draft, credentials)
    users = identities(visit, draft, credentials)
    redactor = Redactor(credentials.recorded())
    draft.warnings = redactor.tree(draft.warnings)
    recognised = [f"The app is built on {known.framework}."] if known else []
    heading = " ".join(["Written from a recorded visit.", *recognised, "`partywall try` tests it."])
    toml = write_toml(visit.origin, draft, users, heading)
    found = redactor.tree([f"{step.phase}: {step.entry.label}" for phase in PHASES for step in draft.in_phase(phase)])
    return Inferred(toml, recognised + found, draft.warnings, [name for user in users for name in _variables(user)])


def _variables(user: dict[str, Any]) -> list[str]:
    return [*filter(None, [user.get("api_key_env")]), *user.get("values_env", {}).values()]
