"""A finding together with the case and the run that it came from."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from partywall.findings import Finding, Verdict, urgency_rank
from partywall.report.risks import QUESTIONNAIRE, SCAN, Risk, risk_of
from partywall.report.wording import TARGET_URL
from partywall.runs.coverage import Coverage
from partywall.runs.records import RUN_FOLDER, CaseRecord, Observation

SOURCE_CODE = "Source code"
_UNNAMED = ("default", "app")


@dataclass(frozen=True, eq=False)
class Origin:
    """What the findings of one run have in common."""

    command: str
    folder: str | None = None
    scope: str | None = None
    """A digest of a scan's paths and settings. It is all that a scan by release 0.1 recorded of them."""
    coverage: Coverage | None = None
    partial: bool = False
    """Whether a scan was inconclusive as a whole, and not just in some files."""
    unread: frozenset[str] = frozenset()
    """Files that a scan could not read."""
    suppressed: frozenset[str] = frozenset()
    """The fingerprints of suppressed findings."""


@dataclass(frozen=True, eq=False)
class Entry:
    finding: Finding
    origin: Origin
    record: CaseRecord | None = None
    siblings: Sequence[Finding] = ()
    """All the findings of its case."""

    def with_evidence(self, **more: object) -> "Entry":
        return replace(self, finding=self.finding.model_copy(update={"evidence": self.finding.evidence | more}))

    @property
    def verdict(self) -> Verdict:
        return self.finding.verdict

    @property
    def header(self) -> Observation:
        return self.record.header if self.record else {}

    @cached_property
    def risk(self) -> Risk:
        return risk_of(self.finding, self.origin.command)

    @property
    def target(self) -> str | None:
        return SOURCE_CODE if self.risk.id == SCAN else self.finding.target

    @property
    def address(self) -> str | None:
        """The address of a target that was left with the default name, which says nothing of what it is."""
        url = self.header.get("url") or self.finding.evidence.get(TARGET_URL)
        return str(url) if url and self.finding.target in _UNNAMED else None

    @property
    def part(self) -> str | None:
        """What sets it apart from other findings of its case and pair, such as a scenario."""
        return None if self.finding.variant == self.header.get("variant") else self.finding.variant

    @property
    def identities(self) -> set[str]:
        return set(self.record.tenants) if self.record else set()

    @cached_property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.finding.path, *(each.path for each in self.finding.locations)))))

    @cached_property
    def time_key(self) -> tuple[float, float]:
        """A key that sorts entries in time. Observations are timed more finely than findings."""
        last = self.record.observations[-1].get("time") if self.record and self.record.observations else None
        last = self.origin.coverage.started if self.origin.coverage else last
        return self.finding.at.timestamp(), last if isinstance(last, float) else 0.0

    @property
    def repeat(self) -> str | None:
        """The command that tests it again. Keys stay in their variables."""
        finding = self.finding
        if finding.check in (RUN_FOLDER, QUESTIONNAIRE):
            return None
        if self.origin.command == "audit" and (words := self.header.get("repeat")):
            return shlex.join(["partywall", *words])
        # Only a scan of all the same code can clear a finding.
        command, paths = self.origin.command, self.origin.coverage.named if self.origin.coverage else self.paths
        arguments = {
            "audit": ["--check", finding.check],
            "scan": [*(paths or ["PATH"]), *(["--min-confidence", "low"] if finding.confidence == "low" else [])],
            "analyze": paths or [finding.target or "FILE"],
        }
        return shlex.join(["partywall", command, *arguments.get(command, ())])


def link(findings: Iterable[Finding], origin: Origin, records: Sequence[CaseRecord] = ()) -> list[Entry]:
    cases = [(finding, _case_of(finding, records)) for finding in findings]
    siblings: dict[int, list[Finding]] = defaultdict(list)
    for finding, record in cases:
        siblings[id(record)].append(finding)
    return [Entry(finding, origin, record, siblings[id(record)] if record else ()) for finding, record in cases]


def by_urgency(entries: Iterable[Entry]) -> list[Entry]:
    """Sort by verdict. Within one, what a running service showed comes before what its source suggests."""
    return sorted(entries, key=lambda each: (urgency_rank(each.verdict), each.risk.id == SCAN, each.risk.rank))


def _case_of(finding: Finding, records: Sequence[CaseRecord]) -> CaseRecord | None:
    """A finding's variant is its case's, or holds it. The longest that fits is the one."""
    fitting = [
        record
        for record in records
        if all(record.header.get(name) == getattr(finding, name) for name in ("check", "target", "api", "model"))
        and (record.header.get("variant") or "") in (finding.variant or "")
    ]
    if finding.verdict is Verdict.SKIPPED:
        fitting = [record for record in fitting if record.header["at"] == finding.at.isoformat()]
    return max(reversed(fitting), key=lambda record: len(record.header.get("variant") or ""), default=None)
