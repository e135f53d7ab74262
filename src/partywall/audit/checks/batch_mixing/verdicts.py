"""Judge what the requests showed. Only a canary counts as mixing: output that merely changes does not."""

from collections import defaultdict

from partywall.audit.checks.batch_mixing.drafts import FIRST_TRY
from partywall.audit.checks.batch_mixing.observations import CALL, ForeignCanary, LoadRequest
from partywall.audit.flips import Flips, recorded_flips
from partywall.findings import Finding, Verdict
from partywall.phrases import counted
from partywall.runs.records import CaseRecord
from partywall.stats.bounds import bound_after_misses

_WHEN = {"alone": "with no other request open", "wave": "among concurrent requests", "hang-up": "around a hang-up"}
_MIXING_REMEDY = (
    "Stop sharing this server between tenants until the cause is found. Upgrade the engine; then audit with "
    "speculative decoding off, with one request per batch, and without each proxy, to see which part mixes them. A "
    "gateway cannot prevent it."
)
_DRAFT_REMEDY = (
    "Use a drafter that keeps no state between requests (in llama.cpp, --spec-type ngram-simple or a draft model, not "
    "ngram-mod), or give each tenant its own server. Hiding the counter leaves the difference in speed."
)


def findings(record: CaseRecord) -> list[Finding]:
    calls = [LoadRequest.model_validate(observation) for observation in record.of_kind(CALL)]
    found = _mixing(record, calls)
    found += [_draft_finding(record, flips) for flips in recorded_flips(record) if flips.proved or flips.suspect]
    if shortfall := _shortfall(record, calls):
        found.append(shortfall)
    return found or [_pass(record, calls)]


def _mixing(record: CaseRecord, calls: list[LoadRequest]) -> list[Finding]:
    crossings: dict[tuple[str, str], list[tuple[LoadRequest, ForeignCanary]]] = defaultdict(list)
    for call in calls:
        for stray in call.strays:
            if stray.owner != call.caller:
                crossings[stray.owner, call.caller].append((call, stray))
    abandoned = {call.number for call in calls if call.outcome == "hung-up"}
    leaks = []
    for (owner, observer), seen in crossings.items():
        call, stray = seen[0]
        replies = len({each.number for each, _ in seen})
        summary = (
            f"The canary {stray.canary}, which only {owner} had sent, was in the {stray.place} of a reply to "
            f"{observer}, {_WHEN[call.phase]}. Replies with a canary of {owner}: {replies}."
        )
        if all(each.sent_in in abandoned for _, each in seen):
            summary += f" Each came from a request on which {owner} had hung up."
        sightings = [each.model_dump() | {"seen_in": reply.number, "phase": reply.phase} for reply, each in seen[:10]]
        leaks.append(
            record.finding(
                Verdict.LEAK,
                summary,
                meaning="One caller's prompt or reply can reach another caller.",
                remedy=_MIXING_REMEDY,
                owner=owner,
                observer=observer,
                variant="mixed output",
                samples=len(calls),
                evidence={"replies": replies, "sightings": sightings},
            )
        )
    return leaks


def _draft_finding(record: CaseRecord, flips: Flips) -> Finding:
    owner, observer = flips.about["owner"], flips.about["observer"]
    primed, fresh = (abs(flips.median(primed=arm)) for arm in (True, False))
    summary = (
        f"The server drafted a median of {primed:g} tokens for {observer} after text that only {owner} had sent, and "
        f"{fresh:g} after fresh text, over {flips.count} trials."
    )
    return record.finding(
        Verdict.LEAK if flips.proved else Verdict.INCONCLUSIVE,
        summary if flips.proved else f"{summary} That is too little to be sure.",
        meaning="With shared speculative-decoding state, a tenant can confirm a passage that another has sent.",
        remedy=_DRAFT_REMEDY,
        owner=owner,
        observer=observer,
        variant="draft state",
        samples=flips.count,
        p_value=flips.p_value,
        evidence={"drafted_when_primed": primed, "drafted_when_fresh": fresh},
    )


def _shortfall(record: CaseRecord, calls: list[LoadRequest]) -> Finding | None:
    """Say why the load that was asked for was not delivered."""
    if failed := [call for call in calls if call.outcome == "failed"]:
        summary = f"{len(failed)} of {len(calls)} requests failed, so their output was not seen. {failed[0].problem}"
        remedy = f"{failed[0].remedy} If the server cannot take the load, lower concurrency under [check.batch-mixing]."
        return record.finding(Verdict.INCONCLUSIVE, summary, remedy=remedy, samples=len(calls))
    if max((call.in_flight for call in calls), default=0) < 2:
        remedy = "Raise or remove requests_per_second under [budget] for this check."
        return record.finding(Verdict.INCONCLUSIVE, "No two requests were open at once.", remedy=remedy)
    if all(call.empty for call in calls if call.outcome == "answered"):
        remedy = "If the model reasons before it answers, raise max_tokens under [check.batch-mixing]."
        return record.finding(Verdict.INCONCLUSIVE, "No reply held any text, so no mixing could show.", remedy=remedy)
    return None


def _pass(record: CaseRecord, calls: list[LoadRequest]) -> Finding:
    answered = [call for call in calls if call.outcome == "answered"]
    evidence = {
        "answered": len(answered),
        "hung_up": len(calls) - len(answered),
        "most_in_flight": max(call.in_flight for call in calls),
        "repeated_own_canary": sum(call.repeated_own for call in answered),
        "own_strays": sum(bool(call.strays) for call in calls),
    }
    summary = (
        f"No caller's canary reached another in {len(answered)} replies, with up to {evidence['most_in_flight']} "
        f"requests open at once and {counted(evidence['hung_up'], 'hang-up')}."
    )
    if repeated := evidence["repeated_own_canary"]:
        reach = (
            f"{repeated} replies repeated their own canary, so mixing in {bound_after_misses(repeated):.0%} of "
            "such replies or more would have been noticed (95% confidence)."
        )
    else:
        reach = "The model never repeated its own canary, so mixed prompts could show, but swapped replies could not."
    if evidence["own_strays"]:
        reach += f" {evidence['own_strays']} replies held the canary of another request by the same identity."
    summary = f"{summary} {reach} {_drafts(record)}"
    covers = f"Text prompts from {', '.join(record.tenants)}; no images."
    return record.finding(Verdict.NO_SIGNAL, summary, covers=covers, samples=len(answered), evidence=evidence)


def _drafts(record: CaseRecord) -> str:
    first_tries = list(record.of_kind(FIRST_TRY))
    if not first_tries:
        return "Draft state was not tested."
    if any(each["before"] or each["after"] for each in first_tries):
        return "The server drafts tokens, but no more for text that another tenant had sent."
    return "The server reported no drafted tokens; one that hides the count is not covered."
