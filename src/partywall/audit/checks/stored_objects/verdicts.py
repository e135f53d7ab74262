"""Judge what the observers reached, from the observations alone."""

from collections import defaultdict
from collections.abc import Iterator

from partywall.audit.checks.stored_objects.client import ABSENT
from partywall.audit.checks.stored_objects.inventory import DECLINED, LEFT
from partywall.audit.checks.stored_objects.procedure import ATTEMPT, BROKEN, CONTROL, UNSURE
from partywall.audit.checks.stored_objects.status import ROUNDS, STATUS, UNREAD
from partywall.findings import Finding, Verdict
from partywall.runs.records import CaseRecord, Observation

_SIGNS = {
    "canary": "returned its canary",
    "id": "showed its id",
    "accepted": "accepted its id, and refused one that does not exist",
    "gone": "accepted its id until the owner deleted it",
    "changed": "changed what the owner then read",
    "lost": "took it from the owner",
}
_OBJECT_REMEDY = (
    "Check ownership on every route that takes an id, and filter lists by tenant. `partywall gateway` signs response "
    "ids for each tenant, and refuses the other routes. Or give each tenant its own project or server."
)
_CONTROL_REMEDY = (
    "Check the server's log, and that every identity may store and read such objects. Or leave them out of objects "
    "under [check.stored-objects]."
)
_STATUS_REMEDY = (
    "Keep this route from tenants: serve them through `partywall gateway` or a proxy that passes only the API's "
    "routes, or switch it off (llama.cpp: --no-slots, and no --metrics)."
)


def findings(record: CaseRecord) -> list[Finding]:
    attempts: dict[str, list[Observation]] = defaultdict(list)
    for attempt in record.of_kind(ATTEMPT):
        attempts[attempt["object"]].append(attempt)
    found: list[Finding] = []
    for kind in dict.fromkeys(each["object"] for each in (*record.of_kind(CONTROL), *record.of_kind(DECLINED))):
        found += _about_object(record, kind, attempts[kind])
    return [*found, *_about_status(record), *_unread(record)] or [_nothing_to_reach(record)]


def _nothing_to_reach(record: CaseRecord) -> Finding:
    if any(record.of_kind(CONTROL)) or any(record.of_kind(DECLINED)):
        objects = "The server kept nothing that its owner could read back"
    elif any(record.of_kind(STATUS)):
        objects = "No object was tried"
    else:
        summary = "No kind of object is tried with this API and these settings, and no status endpoint was read."
        return record.finding(Verdict.SKIPPED, summary)
    summary = f"{objects}, and no status endpoint showed another's activity."
    return record.finding(Verdict.NO_SIGNAL, summary, covers=_coverage(record))


def _about_object(record: CaseRecord, kind: str, attempts: list[Observation]) -> Iterator[Finding]:
    left = [each for each in record.of_kind(LEFT) if each["object"] == kind]
    evidence = {"not_deleted": [{"owner": each["owner"], "id": each["id"]} for each in left]} if left else {}
    covers = _object_coverage(record, kind, attempts, left)
    reached: dict[tuple[str, str], list[Observation]] = defaultdict(list)
    for attempt in attempts:
        if attempt["sign"] in _SIGNS:
            reached[attempt["owner"], attempt["observer"]].append(attempt)
    for (owner, observer), ways in reached.items():
        actions = list(dict.fromkeys(each["action"] for each in ways))
        how = "; ".join(dict.fromkeys(f"{each['way']} {_SIGNS[each['sign']]}" for each in ways))
        yield record.finding(
            Verdict.LEAK,
            f"{observer} could {' and '.join(actions)} a {kind} that {owner} had stored: {how}.{_only(ways)}",
            meaning="Whoever lists, learns or guesses an id gets another tenant's data.",
            remedy=_OBJECT_REMEDY,
            covers=covers,
            owner=owner,
            observer=observer,
            variant=kind,
            samples=sum((each["owner"], each["observer"]) == (owner, observer) for each in attempts),
            evidence=evidence | {"actions": actions},
        )
    if reached:
        return
    if doubt := _doubt(record, kind, attempts):
        yield record.finding(
            Verdict.INCONCLUSIVE, doubt, remedy=_CONTROL_REMEDY, covers=covers, variant=kind, evidence=evidence
        )
    elif attempts:
        owners = dict.fromkeys(each["owner"] for each in attempts)
        summary = (
            f"Each owner ({', '.join(owners)}) reached its own stored {kind}, and no other tenant did in "
            f"{len(attempts)} attempts with its id. A missing ownership check on any route that worked for the "
            "owner would have been noticed."
        )
        yield record.finding(
            Verdict.ISOLATED, summary, covers=covers, variant=kind, samples=len(attempts), evidence=evidence
        )


def _object_coverage(record: CaseRecord, kind: str, attempts: list[Observation], left: list[Observation]) -> str:
    note = f"The server did not delete: {', '.join(each['id'] for each in left)}. " if left else ""
    tried = list(dict.fromkeys(each["way"] for each in attempts))
    controls = [each for each in record.of_kind(CONTROL) if each["object"] == kind]
    working = {way for each in controls for way in each.get("ways", tried)}
    working |= {each["way"] for each in attempts if each["action"] == "delete" and not left}
    if broken := dict.fromkeys(each["way"] for each in record.of_kind(BROKEN) if each["object"] == kind):
        note = f"Not tried, as the server failed on them for the owner: {'; '.join(broken)}. {note}"
    if modes := [mode for mode in dict.fromkeys(each.get("mode") for each in attempts) if mode]:
        note = f"Objects were also made {', '.join(modes)}. {note}"
    if closed := [way for way in tried if way not in working]:
        note = f"Of those, these showed nothing to the owner either: {'; '.join(closed)}. {note}"
    return (f"Tried: {'; '.join(tried)}. {note}" if tried else "") + _coverage(record)


def _only(reached: list[Observation]) -> str:
    """Say which objects were open, if the ordinary ones under their ordinary ids were not."""
    note = ""
    if all(modes := dict.fromkeys(each.get("mode") for each in reached)):
        note += f" That held only for one that was made {' or '.join(map(str, modes))}."
    if all(each.get("other_id") for each in reached):
        note += " It took another id that the owner was given, such as that of an event, an item or an output file."
    return note


def _doubt(record: CaseRecord, kind: str, attempts: list[Observation]) -> str | None:
    """Say why the observers' failure to reach this kind of object is no pass."""
    for each in attempts:
        if each["sign"] == UNSURE:
            return (
                f"{each['way']} accepted from {each['observer']} the id of a {kind} that {each['owner']} had stored. "
                "The id is short and the object could not be deleted, so whose object it reached is not known."
            )
    tried = {each.get("mode") for each in attempts}
    # An identity that can neither store nor read is refused everything, which looks like isolation.
    for each in record.of_kind(DECLINED):
        if each["object"] == kind and (
            each.get("failed") or (each.get("mode") in tried and each["status"] not in ABSENT)
        ):
            return f"The control failed: {each['owner']} could not store a {kind} (HTTP {each['status']})."
    for each in record.of_kind(CONTROL):
        if each["object"] == kind and not each["seen"] and (each.get("mode") in tried or each.get("promised")):
            return f"The control failed: {each['owner']} stored a {kind}, and could not reach it again."
    return None


def _about_status(record: CaseRecord) -> Iterator[Finding]:
    rounds: dict[tuple[str, str, str], list[Observation]] = defaultdict(list)
    for each in record.of_kind(STATUS):
        rounds[each["path"], each["owner"], each["observer"]].append(each)
    for (path, owner, observer), seen in rounds.items():
        # The observer's own last request may be counted late, but only once.
        moved = sorted({name for each in seen for name in each["moved"]})
        if shows_text := any(each["canary"] for each in seen):
            summary = f"{path} showed {observer} the text of a prompt that {owner} had sent."
        elif sum(bool(each["moved"]) for each in seen) >= ROUNDS:
            summary = (
                f"What {path} shows {observer} changed with each of {len(seen)} requests by {owner}, while {observer} "
                f"sent no prompt: {', '.join(moved[:6])}."
            )
        else:
            continue
        yield record.finding(
            Verdict.LEAK,
            summary,
            meaning="A tenant can watch when and how others use the server"
            + (", and read their prompts." if shows_text else "."),
            remedy=_STATUS_REMEDY,
            covers="The route as this machine reaches it. Tenants who reach the server another way may not have it.",
            owner=owner,
            observer=observer,
            variant=f"status endpoint {path}",
            samples=len(seen),
            evidence={"path": path, "figures": moved, "shows_text": shows_text},
        )


def _unread(record: CaseRecord) -> Iterator[Finding]:
    for path, problem in {each["path"]: each["problem"] for each in record.of_kind(UNREAD)}.items():
        remedy = "Check the server's log, or set status_endpoints = false under [check.stored-objects]."
        yield record.finding(Verdict.INCONCLUSIVE, problem, remedy=remedy, variant=f"status endpoint {path}")


def _coverage(record: CaseRecord) -> str:
    reasons = [(each, f"HTTP {each['status']}") for each in record.of_kind(DECLINED)]
    reasons += [(each, "its owner could not read it back") for each in record.of_kind(CONTROL) if not each["seen"]]
    wholly = {each["object"] for each, _ in reasons if not each.get("mode")}
    absent = {
        f"{each['object']} {each.get('mode', '')}".strip(): why
        for each, why in reasons
        if not (each.get("mode") and each["object"] in wholly)
    }
    notes = [f"Not stored: {', '.join(f'{kind} ({why})' for kind, why in absent.items())}."] if absent else []
    tried = {each["object"] for each in record.of_kind(ATTEMPT)}
    if left := [each["id"] for each in record.of_kind(LEFT) if each["object"] not in tried]:
        notes.append(f"The server did not delete: {', '.join(dict.fromkeys(left))}.")
    paths = dict.fromkeys(each["path"] for each in record.of_kind(STATUS))
    return " ".join([*notes, f"Status endpoints that were read: {', '.join(paths) or 'none'}."])
