"""What changed since a baseline. A leak is fixed only where a later test of the same thing found it gone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from partywall.findings import Finding, Verdict
from partywall.report.entries import Entry, by_urgency
from partywall.report.merged import Change, ChangeKind
from partywall.report.moves import addresses, find_moves, place
from partywall.report.retests import RetestRule, by_subject, is_rerun, is_same, overlaps
from partywall.report.risks import SCAN
from partywall.report.wording import TARGET_URL, moment

_SUBJECT = {"check", "target", "api", "model", "variant", "owner", "observer", "path", "line", "fingerprint"}


@dataclass
class Comparison:
    changes: list[Change] = field(default_factory=list)
    still_leaking: list[Finding] = field(default_factory=list)
    unanswered: list[Entry] = field(default_factory=list)
    """An inconclusive finding for each leak that was not retested, since leaving a leak out is no fix."""


def compare(before: Sequence[Entry], after: Sequence[Entry], moved: Sequence[str] = ()) -> Comparison:
    rule = RetestRule(find_moves(before, after, moved))
    earlier, later = (by_subject(e for e in side if e.verdict is not Verdict.SKIPPED) for side in (before, after))
    found = Comparison()
    for key in earlier | later:
        explained: set[Entry] = set()
        for old in earlier[key]:
            successors = _successors(rule, old, later[key])
            again = [new for new in successors if new.verdict is old.verdict is Verdict.LEAK and is_same(new, old)]
            found.still_leaking += [new.finding for new in again if new not in explained]
            explained.update(again, (new for new in successors if new.verdict is not Verdict.LEAK))
            if again or not (change := _change(rule, old, successors, later[key])):
                continue
            if change.change == "new leak":
                explained.add(successors[0])
            if change.change == "not retested" and old.verdict is Verdict.LEAK:
                found.unanswered.append(_unanswered(old, *_why_not_retested(rule, old, later[key])))
                change = change.model_copy(update={"note": found.unanswered[-1].finding.summary})
            found.changes.append(change)
        for new in later[key]:
            if new not in explained:
                kind: ChangeKind = "new leak" if new.verdict is Verdict.LEAK else "newly tested"
                found.changes.append(Change(change=kind, after=new.finding))
    found.changes.sort(key=lambda change: get_args(ChangeKind).index(change.change))
    return found


def _successors(rule: RetestRule, old: Entry, later: Sequence[Entry]) -> list[Entry]:
    """Return the findings that are about the same thing as `old`, the most urgent first."""
    # A scan that says why it missed the file is still about the finding, although it cannot clear it.
    gaps = [new for new in later if new.verdict is Verdict.INCONCLUSIVE and new.finding.path in old.paths]
    here = [new for new in later if rule.is_same_place(new, old)]
    related = by_urgency(new for new in (*gaps, *here) if overlaps(new, old))
    return related or [new for new in here if is_rerun(new, old)][-1:]


def _change(rule: RetestRule, old: Entry, successors: Sequence[Entry], later: Sequence[Entry]) -> Change | None:
    if old.verdict is Verdict.LEAK:
        # Any later finding may clear it. The one that is shown is a successor if possible.
        if proofs := [new for new in (*later, *successors) if rule.supersedes(new, old)]:
            return _cleared(old, proofs[-1])
        successors = [new for new in successors if new.verdict is Verdict.INCONCLUSIVE]
    if not successors:
        return Change(change="not retested", before=old.finding)
    new = successors[0]
    if new.verdict is old.verdict:
        return None
    kind: ChangeKind = "new leak" if new.verdict is Verdict.LEAK else "changed"
    return Change(change=kind, before=old.finding, after=new.finding)


def _cleared(leak: Entry, proof: Entry) -> Change:
    if leak.finding.fingerprint in proof.origin.suppressed:
        return Change(change="suppressed", before=leak.finding)
    was, now = (place(each) or each.header.get("url") for each in (leak, proof))
    note = f"It was tested at {was}, and now at {now}. The old address was not tested again."
    return Change(
        change="fixed",
        before=leak.finding,
        after=None if proof.verdict is Verdict.LEAK else proof.finding,
        note=note if was and now and was != now else None,
    )


def _why_not_retested(rule: RetestRule, leak: Entry, later: Sequence[Entry]) -> tuple[str, str]:
    """Return the reason and the remedy."""
    related = [new for new in later if overlaps(new, leak) or is_rerun(new, leak)]
    here = [new for new in related if rule.is_same_place(new, leak)]
    if here and not any(rule.is_later(new, leak) for new in here):
        return "these runs were not made after it", "Test it again, or swap the baseline and the runs."
    was, now = place(leak), addresses(related).get(leak.target, [])
    if not here and was and now and was not in now:
        remedy = f"Test {was} again. If one of the others has taken its place, say so with `--moved {was}={now[0]}`."
        return f"these runs tested {' and '.join(now)}, and nothing shows that as the same target as {was}", remedy
    if leak.risk.id == SCAN:
        remedy = "Scan all that the baseline scanned, to the end, with the same settings."
        return "no scan in these runs read all the code that the baseline's read", remedy
    remedy = "Test it again with the baseline's target name, model, identities, routes and settings."
    return "these runs did not test it again", remedy


def _unanswered(leak: Entry, reason: str, remedy: str) -> Entry:
    finding = Finding(
        **leak.finding.model_dump(include=_SUBJECT),
        verdict=Verdict.INCONCLUSIVE,
        summary=f"The baseline had a leak here at {moment(leak.finding.at)}, but {reason}.",
        remedy=remedy,
        evidence={TARGET_URL: leak.address} if leak.address else {},
    )
    return replace(leak, finding=finding, record=None, siblings=())
