"""Decide which of a message's values is the conversation's id."""

import re

from partywall.workflows.har import words
from partywall.workflows.har.entries import Parameter, Recorded, at_same_place
from partywall.workflows.har.sources import trace
from partywall.workflows.har.visit import RecordedVisit, has_password, holds


def is_named_conversation(name: str) -> bool:
    named = words.split(name)
    kinds = words.CONVERSATION | words.SESSION
    return bool(named & kinds) and named <= kinds | words.ID | {"x", "current", "active", "key", "mcp", "name"}


def is_built_in(value: object, visit: RecordedVisit) -> bool:
    """Whether the app's own script spells the value, so that every visitor sends the same one."""
    return any(f"{quote}{value}{quote}" in asset.text for asset in visit.assets for quote in "\"'`")


def conversation_param(
    visit: RecordedVisit, entries: list[Recorded], key: str | None = None
) -> tuple[Recorded, Parameter] | None:
    """`entries` are the requests that a message needs. A constant id stays as it is, since that is a fault to find."""
    params = [
        (entry, param)
        for entry in entries
        for param in entry.params
        if param.value != key and _could_be_id(param, visit)
    ]
    ranked = [(_rank(entry, param, visit), -number) for number, (entry, param) in enumerate(params)]
    rank, number = max(ranked, default=(0, 0))
    return params[-number] if rank > 0 else None


def _could_be_id(param: Parameter, visit: RecordedVisit) -> bool:
    text = str(param.value)
    if words.is_secret(param.name, param.value) and not is_named_conversation(param.name):
        return False
    plain = visit.entries[0].is_id(text) or words.time_format(text)
    is_id = plain or (param.location[0] != "path" and re.search(r"\d|^[a-z]{10,13}$", text))
    return bool(is_id) and " " not in text and not (len(text) > 3 and is_built_in(text, visit))


def _rank(entry: Recorded, param: Parameter, visit: RecordedVisit) -> int:
    named, text = words.split(param.name), str(param.value)
    source = trace(param, visit.entries[: entry.index])
    if source and (has_password(source.entry) or source.entry.route_words & (words.SIGN_IN | {"me"})):
        return 0
    first, later = visit.pair
    steady = first is later or entry.index <= first.carrier.index or holds(first.carrier.sent, text)
    steady = steady or at_same_place(param, visit.counterpart(entry)) == param.value
    in_message = entry is later.carrier
    if is_named_conversation(param.name):
        return (6 if named & words.CONVERSATION else 4) + in_message if steady or in_message or source else 0
    if named & (words.USER | words.SHARED) or not (named & words.ID or source) or "jsonrpc" in str(entry.body)[:200]:
        return 0
    if source and source.words & (words.CONVERSATION | words.SESSION) and source.entry.method != "GET":
        given_first = source.entry is first.carrier and source.entry is not entry
        lasts = param.location[0] == "path" or holds(entry.text, text) or first.carrier.route != entry.route
        return 3 if steady or (given_first and lasts and not named & (words.PER_MESSAGE | {"parent"})) else 0
    top_level = len(param.location) == 2
    return 2 if steady and top_level and (named <= words.ID or param.location[0] == "path") else 0
