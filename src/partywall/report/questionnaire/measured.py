"""What the runs say that bears on the questions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from partywall.config.model import did_you_mean
from partywall.errors import InputError
from partywall.findings import Verdict
from partywall.report.entries import Entry, by_urgency
from partywall.report.risks import SCAN, all_risks, tested_risk
from partywall.report.wording import label, subject
from partywall.runs.records import RUN_FOLDER

_ACCOUNT = ("account", "organisation", "organization", "subscription")
# Identities that differ in one of these labels are in different partitions of that kind.
_DIVIDED_BY = {
    "request-value": ("request-value", *_ACCOUNT),
    "key": ("key", "workspace", "project", *_ACCOUNT),
    "workspace": ("workspace", *_ACCOUNT),
    "project": ("project", *_ACCOUNT),
    "account": _ACCOUNT,
    "region": ("region",),
}


@dataclass(frozen=True)
class Sharing:
    """One identity hit what another had cached."""

    entry: Entry
    owner: str
    observer: str

    def crosses(self, partition: str) -> bool | None:
        """Whether they are in different partitions of that kind. None if their labels do not say."""
        if partition not in _DIVIDED_BY:
            return False
        one, other = self._labels(self.owner), self._labels(self.observer)
        known = [name for name in _DIVIDED_BY[partition] if name in one and name in other]
        if any(one[name] != other[name] for name in known):
            return True
        return False if set(known) & set(_ACCOUNT if partition == "account" else [partition]) else None

    def _labels(self, name: str) -> dict[str, Any]:
        identity: dict[str, Any] = next((i for i in self.entry.header.get("identities", ()) if i["name"] == name), {})
        key = {"key": identity["key_number"]} if identity.get("key_number") else {}
        return key | {name.lower(): value for name, value in identity.get("labels", {}).items()}


class Measurements:
    def __init__(self, entries: Sequence[Entry], target: str | None) -> None:
        known = {entry.target for entry in entries if entry.target and entry.risk.id not in (SCAN, RUN_FOLDER)}
        if target and entries and target not in known:
            # A misspelt name would hide every contradiction.
            remedy = did_you_mean(target, known) if known else "Add a run of that target."
            raise InputError(f"No run has a target named {target}.", remedy)
        ran = (entry for entry in entries if entry.verdict is not Verdict.SKIPPED)
        self._entries = by_urgency(entry for entry in ran if target in (None, entry.target))

    def bearing_on(self, question: str) -> list[Entry]:
        found = [entry for entry in self._entries if question in _questions(entry)]
        if question in ("batching", "speculation"):
            # A finding without a variant is about the whole check.
            return [e for e in found if not e.part or ("draft" in e.part) == (question == "speculation")]
        return found

    def leaks(self, question: str) -> list[Entry]:
        return [entry for entry in self.bearing_on(question) if entry.verdict is Verdict.LEAK]

    def sharing(self) -> list[Sharing]:
        """List each hit on another's cache, also inside one tenant where a namespace map shows it."""
        found = []
        for entry in self.bearing_on("partition"):
            finding, sees = entry.finding, entry.finding.evidence.get("sees")
            if finding.verdict is Verdict.LEAK and finding.owner and finding.observer:
                found.append(Sharing(entry, finding.owner, finding.observer))
            pairs = [pair for pair in sees if isinstance(pair, dict)] if isinstance(sees, list) else []
            found += [Sharing(entry, str(pair.get("owner")), str(pair.get("observer"))) for pair in pairs]
        return found

    def hits(self) -> list[Entry]:
        """Findings that show a cache at work, if only for its owner."""
        found = self.bearing_on("partition")
        return [e for e in found if e.verdict in (Verdict.LEAK, Verdict.ISOLATED) or "threshold" in e.finding.evidence]

    def describe(self, question: str) -> str:
        if not (entries := self.bearing_on(question)):
            measurable = any(question in risk.questions for risk in all_risks().values())
            return "No run bears on this." if measurable else "This cannot be measured from outside."
        counts = ", ".join(f"{n} {label(verdict)}" for verdict, n in Counter(e.verdict for e in entries).items())
        # A namespace map says most about a partition.
        maps = [entry for entry in entries if "namespaces" in entry.finding.evidence and question == "partition"]
        return f"Findings: {counts}. {cited((maps or entries)[0])}"


def _questions(entry: Entry) -> tuple[str, ...]:
    """What `watch` saw bears on the questions of the check that it repeats. An app's check has none."""
    of_check = tested_risk(entry.finding, entry.risk).questions
    return (*of_check, *entry.risk.questions) if of_check else ()


def cited(entry: Entry) -> str:
    finding = entry.finding
    return f"On {finding.at.date()}, {entry.risk.id} on {subject(finding)} found: {finding.summary}"
