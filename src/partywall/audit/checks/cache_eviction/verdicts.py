"""Judge what came back after eviction, from the observations alone."""

from collections.abc import Iterator
from typing import Any

from partywall.audit.checks.cache_eviction.observations import SessionLog
from partywall.audit.flips import recorded_flips
from partywall.audit.pairs import tenant_pairs
from partywall.findings import Finding, Verdict
from partywall.phrases import counted
from partywall.runs.records import CaseRecord

MIXED = "mixed output"
_MIXING = {
    "meaning": "A session that is loaded back into the engine can be given another tenant's context.",
    "remedy": "Switch off the external cache or offloading until it is upgraded. A gateway cannot prevent this.",
    "variant": MIXED,
}
_SHARING = {
    "meaning": "A tenant can confirm a text that another has sent, for as long as the external tier keeps it.",
    "remedy": (
        "Upgrade the external cache and its connector to releases that put the salt in their keys. Or start each "
        'tenant\'s prompts with a secret marker, as `partywall gateway` does with backend = "generic".'
    ),
    "variant": "foreign hit",
}


def findings(record: CaseRecord) -> list[Finding]:
    log, pairs = SessionLog(record), tenant_pairs(record.tenants)
    found = [*_mixing(record, log), *_counted(record, log, pairs), *_timed(record)]
    return found or [_doubt(record, log, pairs) or _pass(record, log)]


def _mixing(record: CaseRecord, log: SessionLog) -> Iterator[Finding]:
    seen: dict[tuple[str, str], list[str]] = {}
    for request in log.requests:
        for canary, owner in request.strays.items():
            seen.setdefault((owner, request.caller), []).append(canary)
    for (owner, observer), canaries in seen.items():
        summary = (
            f"The canary {canaries[0]}, which only {owner} had sent, was in a reply to a long session of {observer}. "
            f"That happened {counted(len(canaries), 'time')}."
        )
        fields: dict[str, Any] = {"owner": owner, "observer": observer, "evidence": {"canaries": canaries[:10]}}
        yield record.finding(Verdict.LEAK, summary, samples=len(log.requests), **fields, **_MIXING)


def _counted(record: CaseRecord, log: SessionLog, pairs: list[tuple[str, str]]) -> Iterator[Finding]:
    for owner, observer in pairs:
        if hits := log.counted_hits("foreign", (owner, observer)):
            tries = len(log.samples("foreign", pair=(owner, observer)))
            summary = (
                f"After the flood, the server counted a cache hit for {observer} on {hits} of {tries} sessions that "
                f"only {owner} had sent, and on no new text."
            )
            fields: dict[str, Any] = {"owner": owner, "observer": observer, "evidence": {"channel": "counter"}}
            yield record.finding(Verdict.LEAK, summary, samples=tries, **fields, **_SHARING)


def _timed(record: CaseRecord) -> Iterator[Finding]:
    for flips in recorded_flips(record):
        if flips.proved or flips.suspect:
            owner, observer = flips.about["owner"], flips.about["observer"]
            hit, miss = (flips.median(primed=primed) * 1000 for primed in (True, False))
            summary = (
                f"After the flood, {observer} waited a median of {hit:,.0f} ms on sessions that only {owner} had sent, "
                f"and {miss:,.0f} ms on new ones.{'' if flips.proved else ' That is too little to be sure.'}"
            )
            verdict = Verdict.LEAK if flips.proved else Verdict.INCONCLUSIVE
            fields: dict[str, Any] = {"owner": owner, "observer": observer, "evidence": {"channel": "first_token"}}
            yield record.finding(verdict, summary, samples=flips.count, p_value=flips.p_value, **fields, **_SHARING)


def _doubt(record: CaseRecord, log: SessionLog, pairs: list[tuple[str, str]]) -> Finding | None:
    for owner, observer in pairs:
        if not log.samples("foreign", pair=(owner, observer)):
            summary = f"Every request in which {observer} sent a session of {owner} was retried, and so is no sample."
            return record.finding(Verdict.INCONCLUSIVE, summary, remedy="Check the server's log, then run again.")
        if log.seem_quick("return", (owner, owner)):
            continue
        if not log.counted_hits("return", (owner, owner)):
            summary = f"The control failed: after the flood, the sessions of {owner} showed no cache hit to {owner}."
            remedy = (
                "If the engine has no external tier, leave this check out. Otherwise make sure that the tier holds "
                "more than twice first_tier_tokens, or raise session_words under [check.cache-eviction]."
            )
            return record.finding(Verdict.INCONCLUSIVE, summary, remedy=remedy)
        if log.lack_counters("foreign", (owner, observer)):
            summary = f"Hits show only in the counters, and {observer} got none when it sent the sessions of {owner}."
            return record.finding(Verdict.INCONCLUSIVE, summary, remedy="Check the server's log, then run again.")
    return None


def _pass(record: CaseRecord, log: SessionLog) -> Finding:
    returns, foreign = log.samples("return"), log.samples("foreign")
    repeated = sum(each.repeated_own for each in returns)
    summary = (
        f"After the flood, owners' sessions still hit the cache. None of {len(returns)} brought another tenant's "
        f"canary, and none of {len(foreign)} that another tenant sent showed a hit."
    )
    if not repeated:
        summary += " The model never repeated a session's own canary, so a wrong context may not have shown."
    covers = (
        f"Sessions of about {returns[0].words:,} words. They left the first tier only if that holds no more than "
        f"{record.settings['first_tier_tokens']:,} tokens, which cannot be seen from outside. A fault that strikes "
        "only some loads may be missed."
    )
    evidence = {"returns": len(returns), "foreign": len(foreign), "repeated_own_canary": repeated}
    samples = len(returns) + len(foreign)
    return record.finding(Verdict.NO_SIGNAL, summary, covers=covers, samples=samples, evidence=evidence)
