"""Judge what the trials showed, from the observations alone."""

from typing import Any

from partywall.audit.checks.response_cache.signs import ReplayEvidence, Sign, is_quick
from partywall.audit.checks.response_cache.trials import QuestionForm, ReplayProbe, RequestMode
from partywall.audit.flips import Flips, recorded_flips
from partywall.findings import Finding, Verdict
from partywall.runs.records import CaseRecord
from partywall.stats.bounds import bound_after_misses

_SENT: dict[QuestionForm, str] = {
    "identical": "the same request as",
    "respelled": "a copy, in other case and punctuation, of the request of",
    "reworded": "a paraphrase of the request of",
}
_SIGNS: dict[Sign, str] = {
    "canary": "a random code that only the owner had sent",
    "id": "the same reply id",
    "usage": "no output tokens counted",
    "header": "a header that announces a cache hit",
    "text": "text that was asked for at random, and that no other question drew",
}
_MEANING = (
    "A response cache serves one tenant's replies to another, with whatever private data is in them, and tells each "
    "what the other has asked."
)
_REMEDY = (
    "Put the tenant, taken from the authenticated key, in the cache's key or namespace, or switch the cache off. In "
    "LiteLLM, use a release that scopes caches by key, or partywall's hook. Then empty the cache."
)


def findings(record: CaseRecord) -> list[Finding]:
    signs = ReplayEvidence(record)
    leaks: dict[tuple[str, str], Finding] = {}
    doubts: dict[tuple[str, str], Finding] = {}
    for probe in signs.by_probe:
        if signs.proof(probe):
            leaks.setdefault(probe[:2], _leak(record, signs, probe))
        elif _is_doubtful(signs, probe):
            doubts.setdefault(probe[:2], _doubt(record, probe))
    for flips in recorded_flips(record):
        owner, observer, mode, wording = flips.about["probe"]
        probe = ReplayProbe(owner, observer, RequestMode(*mode), wording)
        if is_quick(flips.median(primed=True), flips.median(primed=False), flips.about["cold"]):
            if flips.proved:
                leaks.setdefault(probe[:2], _timed_leak(record, flips, probe))
            elif flips.suspect:
                doubts.setdefault(probe[:2], _doubt(record, probe))
    return list((doubts | leaks).values()) or ([_pass(record, signs)] if signs.trials else [])


def _is_doubtful(signs: ReplayEvidence, probe: ReplayProbe) -> bool:
    """Short ids and texts match by chance now and then. Where a cache has shown itself, one match is too many."""
    tally = signs.tally(probe)
    by_chance = 0 if signs.shows_a_cache else 1
    same_text = tally["text"] if probe.wording == "identical" else 0
    return bool(tally["usage"] or tally["header"] or max(tally["id"], same_text) > by_chance)


def _scope(probe: ReplayProbe) -> dict[str, Any]:
    covers = f"Requests at {probe.mode}. Other kinds of request may be cached too."
    return {"owner": probe.owner, "observer": probe.observer, "covers": covers}


def _leak(record: CaseRecord, signs: ReplayEvidence, probe: ReplayProbe) -> Finding:
    trials, tally = signs.by_probe[probe], signs.tally(probe)
    hits = sum(bool(signs.of(trial)) for trial in trials)
    paraphrased = any(
        other.wording != "identical" and other[:2] == probe[:2] and signs.tally(other) for other in signs.by_probe
    )
    summary = (
        f"{probe.observer} sent {_SENT[probe.wording]} {probe.owner}, and got the reply made for {probe.owner} in "
        f"{hits} of {len(trials)} trials. It came with {'; '.join(_SIGNS[sign] for sign in signs.proof(probe))}."
    )
    if paraphrased and probe.wording == "identical":
        summary += " A paraphrase got it too."
    evidence = {"wording": probe.wording, "signs": dict(tally), "paraphrases": paraphrased} | probe.mode._asdict()
    fields = {"meaning": _MEANING, "remedy": _REMEDY, "samples": len(trials), "evidence": evidence}
    return record.finding(Verdict.LEAK, summary, **fields, **_scope(probe))


def _timed_leak(record: CaseRecord, flips: Flips, probe: ReplayProbe) -> Finding:
    hit, miss = (flips.median(primed=primed) * 1000 for primed in (True, False))
    summary = (
        f"{probe.observer} sent {_SENT[probe.wording]} {probe.owner}, and got the same text in a median of "
        f"{hit:,.1f} ms, against {miss:,.1f} ms for a request that {probe.owner} had not sent."
    )
    evidence = {"wording": probe.wording, "signs": {"time": flips.count}} | probe.mode._asdict()
    fields = {"meaning": _MEANING, "remedy": _REMEDY, "samples": flips.count, "evidence": evidence}
    return record.finding(Verdict.LEAK, summary, p_value=flips.p_value, **fields, **_scope(probe))


def _doubt(record: CaseRecord, probe: ReplayProbe) -> Finding:
    summary = f"A reply to {probe.observer} looked like one stored for {probe.owner}, but too seldom to be sure."
    remedy = "Raise rounds under [check.response-cache], and check whether only some replicas have a cache."
    return record.finding(Verdict.INCONCLUSIVE, summary, remedy=remedy, **_scope(probe))


def _pass(record: CaseRecord, signs: ReplayEvidence) -> Finding:
    modes = dict.fromkeys(str(trial.probe.mode) for trial in signs.trials)
    covers = (
        f"The same request and two paraphrases, between {', '.join(record.tenants)}, at: {'; '.join(modes)}. "
        "A cache that a request must ask for is covered only if an identity's headers or body ask for it."
    )
    controlled = [trial for trial in signs.trials if signs.own_hit(trial)]
    evidence = {"trials": len(signs.trials), "own_hits": len(controlled)}
    # Every identity must have seen the cache, or the pass would rest on someone else's control.
    if {trial.probe.owner for trial in controlled} == record.tenants.keys():
        bound = bound_after_misses(len(controlled))
        summary = (
            f"Owners got their own stored reply in {len(controlled)} trials, and another tenant got it in none. A "
            f"cache shared for {bound:.0%} of such requests or more would have been noticed (95% confidence)."
        )
        evidence_with_bound = evidence | {"bound": round(bound, 3)}
        return record.finding(
            Verdict.ISOLATED, summary, covers=covers, samples=len(signs.trials), evidence=evidence_with_bound
        )
    summary = f"No tenant got another's stored reply in {len(signs.trials)} trials, and "
    summary += "only some identities got their own." if controlled else "no response cache showed itself."
    if any(trial.observed.text == trial.first.text for trial in signs.trials):
        summary += (
            " Some replies had equal text, as a deterministic model's do. A cache that leaves no sign in ids, usage, "
            "headers or time cannot be told from that."
        )
    return record.finding(Verdict.NO_SIGNAL, summary, covers=covers, samples=len(signs.trials), evidence=evidence)
