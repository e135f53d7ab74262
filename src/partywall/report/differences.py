"""The comparison with a baseline, arranged for reading: one row for each kind of change to a risk on a target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from partywall.findings import Finding, Verdict
from partywall.report.merged import Report
from partywall.report.wording import heading, label, target_name

NO_CHANGES = "Nothing has changed since the baseline."
STILL_LEAKS = "still leaks"
_ORDER = ("new leak", STILL_LEAKS, "not retested", "changed", "suppressed", "fixed", "newly tested")
_GONE = {"fixed": "not found", "suppressed": "set aside"}


@dataclass(frozen=True)
class Difference:
    kind: str
    before: Finding | None
    after: Finding | None
    note: str | None = None

    @property
    def named(self) -> Finding:
        """A leak is named by what leaked, whichever side it is on."""
        findings = [each for each in (self.before, self.after) if each]
        return findings[0] if self.kind == "fixed" else findings[-1]

    @property
    def tone(self) -> Verdict:
        """The verdict whose colour and sign it is shown with. Only a pass of today's gets those of a pass."""
        if self.kind == "fixed":
            return Verdict.ISOLATED
        if self.after:
            return self.after.verdict
        return Verdict.INCONCLUSIVE if self.named.verdict is Verdict.LEAK else Verdict.SKIPPED

    @property
    def transition(self) -> str:
        if self.kind == STILL_LEAKS:
            return "was leak, now leak"
        before = label(self.before.verdict) if self.before else "not tested"
        after = label(self.after.verdict) if self.after else _GONE.get(self.kind, "not tested")
        return f"was {before}, now {after}"

    def __str__(self) -> str:
        return f"{self.kind}: {heading(self.named)} ({self.transition})" + (f". {self.note}" if self.note else "")


def differences(report: Report) -> list[Difference]:
    """Return the changes and the leaks that remain, the most urgent first."""
    found = [Difference(each.change, each.before, each.after, each.note) for each in report.changes or ()]
    found += [Difference(STILL_LEAKS, None, leak) for leak in report.still_leaking or ()]
    return sorted(found, key=lambda each: (_ORDER.index(each.kind), each.named.path is not None))


def alike(found: Sequence[Difference]) -> list[list[Difference]]:
    """Group those that differ only in their pair of identities or their line of code."""
    groups: dict[object, list[Difference]] = defaultdict(list)
    for each in found:
        groups[each.kind, each.transition, each.note, each.named.check, target_name(each.named)].append(each)
    return list(groups.values())


def by_kind(found: Sequence[Difference]) -> list[list[list[Difference]]]:
    """Return the groups of `alike` for each kind of change and colour."""
    kinds: dict[object, list[Difference]] = defaultdict(list)
    for each in found:
        kinds[each.kind, each.tone].append(each)
    return list(map(alike, kinds.values()))
