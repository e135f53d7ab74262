"""Which findings stand when several runs are merged. A leak stands until a later test of the same thing clears it."""

from collections.abc import Sequence

from partywall.findings import Verdict
from partywall.report.entries import Entry
from partywall.report.retests import RetestRule, by_subject
from partywall.report.wording import LAPSE
from partywall.runs.records import WATCH


def standing(entries: Sequence[Entry]) -> list[Entry]:
    """Return those that no later run has replaced, in their order."""
    rule = RetestRule()
    replaced = _outdated_skips(entries)
    for group in by_subject(entries).values():
        group.sort(key=lambda entry: entry.time_key)
        for index, old in enumerate(group):
            later = (group[each] for each in range(index + 1, len(group)))
            if any(rule.supersedes(new, old) and not _is_lapse_to_keep(old, new) for new in later):
                replaced.add(old)
    return [entry for entry in entries if entry not in replaced]


def _outdated_skips(entries: Sequence[Entry]) -> set[Entry]:
    """A skip for want of anything to test names no target, so a later test of any target replaces it."""
    tested = sorted((each for each in entries if each.verdict is not Verdict.SKIPPED), key=lambda each: each.time_key)
    last_tested = {each.finding.check: each.time_key for each in tested}
    skips = (each for each in entries if each.verdict is Verdict.SKIPPED and not each.target)
    return {each for each in skips if last_tested.get(each.finding.check, each.time_key) > each.time_key}


def _is_lapse_to_keep(old: Entry, new: Entry) -> bool:
    """A lapse that has ended still happened. Within one lapse, a finding without trials gives way to the next."""
    if old.risk.id != WATCH or old.verdict is not Verdict.LEAK:
        return False
    if new.finding.evidence.get(LAPSE) != old.finding.evidence.get(LAPSE):
        return True
    pair = old.finding.owner, old.finding.observer
    trials = old.record.of_kind("trial") if old.record else ()
    return any((each.get("owner"), each.get("observer")) == pair for each in trials)
