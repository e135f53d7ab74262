"""Merge kept runs into one report. A pass from a damaged run is not a pass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from partywall.findings import PASSES, Finding, Spent, Verdict
from partywall.report.entries import Entry, Origin, link
from partywall.report.history import standing
from partywall.report.lapses import lapses
from partywall.report.merged import Report, RunState, RunSummary
from partywall.report.wording import LAPSE, TARGET_URL, label, printable
from partywall.runs.reader import Run
from partywall.runs.records import RUN_FOLDER, WATCH, total
from partywall.runs.writer import MANIFEST, digest

_RESTORE = "Restore the folder from a good copy, or run it again."


@dataclass(frozen=True)
class JudgedRun:
    """A kept run with its findings, as kept or as recomputed."""

    run: Run
    findings: Sequence[Finding]
    recomputed: int | None = None
    """None unless it was verified."""
    not_recomputed: tuple[Finding, ...] = ()

    @property
    def folder(self) -> str:
        return printable(str(self.run.folder))

    @property
    def command(self) -> str:
        if self.run.result:
            return self.run.result.command
        return WATCH if any(record.check == WATCH for record in self.run.records) else "audit"

    @property
    def state(self) -> RunState:
        if self.run.damage:
            return "damaged"
        if self.run.unfinished:
            return "unfinished"
        return "verified" if self.recomputed else "intact"


def merge(judged_runs: Sequence[JudgedRun]) -> Report:
    every = _with_lapses(_with_addresses([entry for judged in judged_runs for entry in _entries(judged)]))
    current = standing(every)
    kept = set(current)
    results = [judged.run.result for judged in judged_runs if judged.run.result]
    runs = tuple(map(_summary, judged_runs))
    suppressed = {each.fingerprint or id(each): each for result in results for each in result.suppressed}
    return Report(
        command="report",
        findings=(),
        suppressed=tuple(suppressed.values()),
        superseded=tuple(
            entry.finding for entry in every if entry not in kept and entry.verdict is not Verdict.SKIPPED
        ),
        spent=total([run.spent for run in runs]),
        required=tuple(dict.fromkeys(check for result in results for check in result.required)),
        runs=runs,
    ).with_entries(current)


def _with_addresses(entries: Sequence[Entry]) -> list[Entry]:
    """An engine and its gateway are often both named "default". Their findings then say which is meant."""
    addresses = Counter(name for name, address in {(each.target, each.address) for each in entries} if address)
    return [
        each.with_evidence(**{TARGET_URL: each.address}) if each.address and addresses[each.target] > 1 else each
        for each in entries
    ]


def _with_lapses(entries: Sequence[Entry]) -> list[Entry]:
    found = {entry: lapse.model_dump(mode="json", exclude_none=True) for entry, lapse in lapses(entries).items()}
    return [each.with_evidence(**{LAPSE: found[each]}) if each in found else each for each in entries]


def _entries(judged: JudgedRun) -> list[Entry]:
    findings = [_distrusted(each) if judged.run.damage else each for each in judged.findings]
    if problem := _folder_problem(judged):
        findings.append(Finding(check=RUN_FOLDER, verdict=Verdict.INCONCLUSIVE, variant=judged.folder, **problem))
    run = judged.run
    origin = Origin(
        judged.command,
        judged.folder,
        scope=run.manifest.scope if run.manifest and not run.damage else None,
        coverage=run.coverage,
        partial=any(not each.path and each.verdict is Verdict.INCONCLUSIVE for each in findings),
        unread=frozenset(each.path for each in findings if each.path and each.verdict is Verdict.INCONCLUSIVE),
        suppressed=frozenset(each.fingerprint or "" for each in (run.result.suppressed if run.result else ())),
    )
    return link(findings, origin, run.records)


def _folder_problem(judged: JudgedRun) -> dict[str, str] | None:
    run = judged.run
    if run.damage:
        meaning = "The report shows what is there. Leaks from this run still stand, and its passes do not count."
        return {
            "summary": " ".join(["The run folder is damaged.", *run.damage]),
            "meaning": meaning,
            "remedy": _RESTORE,
        }
    if run.unfinished:
        summary = "The run is incomplete: it was killed, or is still going."
        meaning = "The report shows the checks that it reached. Any others were not run."
        return {"summary": summary, "meaning": meaning, "remedy": "Let it end, or run it again."}
    if run.result and run.result.interrupted and all(f.verdict is not Verdict.INCONCLUSIVE for f in judged.findings):
        return {"summary": "The run was interrupted.", "remedy": "Run it again, to its end."}
    return None


def _distrusted(finding: Finding) -> Finding:
    if finding.verdict not in PASSES:
        return finding
    summary = f"The run's folder is damaged, so its verdict of {label(finding.verdict)} does not count."
    doubt = {"verdict": Verdict.INCONCLUSIVE, "summary": summary, "meaning": None, "remedy": _RESTORE}
    return finding.model_copy(update={**doubt, "evidence": {}})


def _summary(judged: JudgedRun) -> RunSummary:
    run = judged.run
    return RunSummary(
        folder=judged.folder,
        command=judged.command,
        version=run.manifest.version if run.manifest else None,
        at=run.result.at if run.result else max((each.at for each in judged.findings), default=None),
        spent=run.result.spent if run.result else total([record.spent or Spent() for record in run.records]),
        state=judged.state,
        manifest_sha256=digest(run.folder / MANIFEST) if run.manifest else None,
        recomputed=judged.recomputed,
        not_recomputed=judged.not_recomputed,
    )
