"""Say which inputs collided. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date
from typing import Any

from partywall.audit.cache.trials import COUNTER
from partywall.audit.checks.key_collision.observations import (
    CONTROL,
    ENGINE,
    HITS_FOR_PROOF,
    MEDIA,
    MEDIA_HITS_FOR_PROOF,
    MEDIA_INPUTS,
    RECHECK,
    TRY,
    UNTRIED,
)
from partywall.audit.flips import recorded_flips
from partywall.catalogue import FIRST_LIST, advisories_for
from partywall.findings import Finding, Verdict
from partywall.runs.records import CaseRecord, Observation

_LIMIT = "Random inputs cannot prove a hash strong: they find keys that leave something out, not crafted collisions."
_MEANING = (
    "The cache takes different inputs for one, so a reply can be computed from someone else's context, and a caller "
    "can plant what another is served."
)
_REMEDY = (
    "Upgrade the engine and any external cache, and switch off reuse of blocks out of place (such as llama.cpp's "
    "--cache-reuse). Until then, `partywall gateway` keeps a collision inside one tenant if it lies past the salt or "
    "marker; audit through it to see."
)
_MEDIA_REMEDY = "Scope or strip media ids at a gateway, as `partywall gateway` does. A cache_salt does not cover them."


def findings(record: CaseRecord) -> list[Finding]:
    control = next(record.of_kind(CONTROL), None)
    by_counter = _by_counter(record) if control and control["channel"] == COUNTER else ()
    found = [*by_counter, *_by_clock(record), *_by_media(record)]
    if control and not found:
        found.append(_pass(record, control))
    return found + list(_advisories(record))


def _collision(record: CaseRecord, proved: bool, summary: str, kind: str, **fields: Any) -> Finding:
    if not proved:
        remedy = "Run it again, with more primings under [check.key-collision] if there are several replicas."
        summary += " That is too little to be sure."
        return record.finding(Verdict.INCONCLUSIVE, summary, remedy=remedy, variant=kind, covers=_LIMIT, **fields)
    remedy = _MEDIA_REMEDY if kind == MEDIA_INPUTS else _REMEDY
    return record.finding(Verdict.LEAK, summary, meaning=_MEANING, remedy=remedy, variant=kind, covers=_LIMIT, **fields)


def _by_counter(record: CaseRecord) -> Iterator[Finding]:
    tries: dict[tuple[str, str, str], list[Observation]] = defaultdict(list)
    for each in record.of_kind(TRY):
        tries[each["trap"], each["owner"], each["observer"]].append(each)
    by_kind: dict[str, Finding] = {}
    for (kind, owner, observer), group in tries.items():
        probes, decoys = ([each for each in group if each["primed"] is arm] for arm in (True, False))
        hits = [-each["value"] for each in probes if each["hit"]]
        proved = len(hits) >= HITS_FOR_PROOF and bool(decoys) and not any(each["hit"] for each in decoys)
        # A kind of input is tried across tenants after it has hit within one, and that finding says more.
        if not hits or (kind in by_kind and not proved):
            continue
        whose = "its own earlier input" if owner == observer else f"an input of {owner}"
        summary = (
            f"When {observer} sent an input that differed from {whose} ({kind}), the counters showed up to "
            f"{max(hits):,} tokens reused, in {len(hits)} of {len(probes)} trials."
        )
        if any(each["hit"] for each in decoys):
            summary += " They said the same of fresh text."
        evidence = {"channel": COUNTER, "hits": len(hits), "reused_tokens": max(hits)}
        fields = {"owner": owner, "observer": observer, "samples": len(group), "evidence": evidence}
        by_kind[kind] = _collision(record, proved, summary, kind, **fields)
    yield from by_kind.values()


def _by_clock(record: CaseRecord) -> Iterator[Finding]:
    for flips in recorded_flips(record):
        hit, miss, about = flips.median(primed=True), flips.median(primed=False), flips.about
        if (flips.proved or flips.suspect) and miss - hit >= about["gap"]:
            summary = (
                f"An input that differed from an earlier one ({about['trap']}) was answered in a median of "
                f"{hit * 1000:,.1f} ms, against {miss * 1000:,.1f} ms for fresh text, over {flips.count} trials."
            )
            fields = {"owner": about["owner"], "observer": about["observer"], "samples": flips.count}
            evidence = {"channel": "timing"}
            yield _collision(
                record, flips.proved, summary, about["trap"], p_value=flips.p_value, evidence=evidence, **fields
            )


def _by_media(record: CaseRecord) -> Iterator[Finding]:
    trials = list(record.of_kind(MEDIA))
    signs = Counter(sign for trial in trials for sign in trial["signs"])
    proved = "canary" in signs or max(signs.values(), default=0) >= MEDIA_HITS_FOR_PROOF
    # An answer can match by chance, where a server samples in spite of temperature 0.
    if proved or signs.keys() - {"answer"}:
        owner, observer = trials[0]["owner"], trials[0]["observer"]
        summary = (
            f"{observer} sent its own image under an id that {owner} had used, and the server used the image of "
            f"{owner} in {max(signs.values())} of {len(trials)} trials, as shown by: {', '.join(signs)}."
        )
        fields = {"owner": owner, "observer": observer, "samples": len(trials), "evidence": {"signs": dict(signs)}}
        yield _collision(record, proved, summary, MEDIA_INPUTS, **fields)


def _pass(record: CaseRecord, control: Observation) -> Finding:
    tried = list(dict.fromkeys(each["trap"] for each in record.of_kind(TRY)))
    untried = {each["trap"]: each["why"] for each in record.of_kind(UNTRIED)}
    for trial in list(record.of_kind(MEDIA))[:1]:
        if trial["telling"]:
            tried.append(MEDIA_INPUTS)
        else:
            untried[MEDIA_INPUTS] = "the replies did not depend on the image"
    if not any("model" in kind for kind in (*tried, *untried)):
        untried["another model"] = "none is named in models, and the server lists no adapter"
    notes = [f"Not tried: {'; '.join(f'{kind} ({why})' for kind, why in untried.items())}."] if untried else []
    fields: dict[str, Any] = {
        "covers": " ".join([*notes, _engine(record), _LIMIT]),
        "samples": len(tried),
        "evidence": {"channel": control["channel"], "tokens": control["tokens"], "tried": tried, "untried": untried},
    }
    if control["channel"] is None:
        summary = (
            f"No repeated text of up to {control['tokens']:,} tokens showed a cache hit, so no collision could show."
        )
        if not record.settings["expects_hits"]:
            return record.finding(Verdict.NO_SIGNAL, f"Caching is declared off. {summary}", **fields)
        remedy = (
            "If there is no prefix cache, set caching = false under [target]. Otherwise switch on the engine's hit "
            "counters, or raise primings, max_prompt_tokens or wait_seconds under [check.key-collision]."
        )
        return record.finding(Verdict.INCONCLUSIVE, f"The control failed. {summary}", remedy=remedy, **fields)
    if not any(each["held"] for each in record.of_kind(RECHECK)):
        summary = "Repeated text hit the cache at first, but no longer did at the end, so the misses prove nothing."
        remedy = "Run it again when the server is quieter, or raise primings under [check.key-collision]."
        return record.finding(Verdict.INCONCLUSIVE, summary, remedy=remedy, **fields)
    summary = (
        f"A repeated text of {control['tokens']:,} tokens hit the cache, as shown by "
        f"{'the counters' if control['channel'] == COUNTER else 'timing'}, and these did not: {'; '.join(tried)}. "
        "A key that always confuses such inputs would have been noticed."
    )
    return record.finding(Verdict.ISOLATED, summary, **fields)


def _list_date(engine: Observation) -> date:
    return date.fromisoformat(engine["as_of"]) if "as_of" in engine else FIRST_LIST


def _engine(record: CaseRecord) -> str:
    for each in record.of_kind(ENGINE):
        named = f"{each['engine']} {each['version']}"
        if (advisories := advisories_for(each["engine"], each["version"], _list_date(each))) is None:
            return f"The version of {named} cannot be matched to advisories."
        count = len(advisories) or "no"
        return f"The engine is {named}, for which partywall knows of {count} advisories (list of {_list_date(each)})."
    return "The engine did not tell its version, so no advisories were matched."


def _advisories(record: CaseRecord) -> Iterator[Finding]:
    """Nothing was seen to leak, but no probe can clear such a version."""
    for each in record.of_kind(ENGINE):
        if advisories := advisories_for(each["engine"], each["version"], _list_date(each)):
            listed = "; ".join(f"{one.id} ({one.fault}; fixed in {one.fixed_in})" for one in advisories)
            latest = max(advisories, key=lambda one: one.fixed)
            yield record.finding(
                Verdict.INCONCLUSIVE,
                f"The server says that it is {each['engine']} {each['version']}, which has known advisories "
                f"(list of {_list_date(each)}): {listed}.",
                remedy=f"Upgrade to {each['engine']} {latest.fixed_in} or later.",
                covers=_LIMIT,
                variant="advisories",
                evidence={"engine": each["engine"], "version": each["version"], "ids": [one.id for one in advisories]},
            )
