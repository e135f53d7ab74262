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
    replaced: set[Entry] = set()
    for group in by_subject(entries).values():
        group.sort(key=lambda entry: entry.moment)
        for index, old in enumerate(group):
            later = (group[each] for each in range(index + 1, len(group)))
            if any(rule.supersedes(new, old) and not _is_lapse_to_keep(old, new) for new in later):
                replaced.add(old)
    # "There is nothing to test" names no target, so a later test of any target answers it.
    tested = (
        entry for entry in sorted(entries, key=lambda entry: entry.moment) if entry.verdict is not Verdict.SKIPPED
    )
    last_tested = {entry.finding.check: entry.moment for entry in tested}
    idle = (entry for entry in entries if entry.verdict is Verdict.SKIPPED and not entry.target)
    replaced.update(entry for entry in idle if last_tested.get(entry.finding.check, entry.moment) > entry.moment)
    return [entry for entry in entries if entry not in replaced]


def _is_lapse_to_keep(old: Entry, new: Entry) -> bool:
    """A lapse that has ended still happened. Within one lapse, a finding without trials gives way to the next."""
    if old.risk.id != WATCH or old.verdict is not Verdict.LEAK:
        return False
    if new.finding.evidence.get(LAPSE) != old.finding.evidence.get(LAPSE):
        return True
    pair = old.finding.owner, old.finding.observer
    trials = old.record.of_kind("trial") if old.record else ()
    return any((each.get("owner"), each.get("observer")) == pair for each in trials)
