"""The findings that say how far a scan got: that it found nothing, or what it could not check."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from partywall.config.scan import ScanSettings
from partywall.findings import Finding, Verdict
from partywall.phrases import counted, first_few
from partywall.scan.analysis.values import EntryPoint
from partywall.scan.describe import shown_path
from partywall.scan.model_calls import ModelCalls
from partywall.scan.sources import Site, Source
from partywall.scan.suppressions import Suppression

CHECK = "scan"
_NAMED_IN_TEXT = 5
_NAMED_IN_EVIDENCE = 200
_ADD_ENTRY_POINTS = "Include the files with the routes or handlers, or describe your framework in [[scan.framework]]."


@dataclass
class ScanReach:
    """What a scan read and followed, in all languages."""

    sources: list[Source] = field(default_factory=list)
    entries: list[EntryPoint] = field(default_factory=list)
    model_calls: list[ModelCalls] = field(default_factory=list)


def not_scanned(path: Path, problem: str) -> Finding:
    summary = f"{shown_path(path)} {problem}, so it was not checked."
    return _inconclusive(summary, "Correct it, or leave it out with --exclude.", path=shown_path(path))


def malformed_suppression(source: Source, comment: Suppression) -> Finding:
    where = {"path": shown_path(source.path), "line": source.line_in_file(comment.line)}
    return _inconclusive("This suppression has no effect.", comment.mistake, **where)


def out_of_time(seconds: float | None) -> Finding:
    return _inconclusive(
        f"The scan stopped at its limit of {seconds:g} s, before it had followed everything.",
        "Raise --max-seconds, or leave folders out with --exclude.",
    )


def _inconclusive(summary: str, remedy: str | None, **more: object) -> Finding:
    return Finding.model_validate(
        {"check": CHECK, "verdict": Verdict.INCONCLUSIVE, "summary": summary, "remedy": remedy, **more}
    )


def nothing_found(reach: ScanReach, hidden: int, settings: ScanSettings) -> Finding:
    """`hidden` is the number of findings below the lowest confidence that is reported."""
    frameworks = Counter({entry.site: entry.framework.name for entry in reach.entries}.values())
    count, files = frameworks.total(), counted(len(reach.sources), "file")
    followed = sum(calls.followed for calls in reach.model_calls)
    missed = [_where(site) for calls in reach.model_calls for site in calls.unreached]
    nearby = [f"{name} ({_where(site)})" for calls in reach.model_calls for name, site in calls.shared_nearby]
    evidence = {
        "entry_points": count,
        "frameworks": dict(frameworks),
        "files": len(reach.sources),
        "lines": sum(source.text.count("\n") for source in reach.sources),
        "model_calls_followed": followed,
        "model_calls_not_followed": missed[:_NAMED_IN_EVIDENCE],
        "shared_objects_near_them": nearby[:_NAMED_IN_EVIDENCE],
    }
    calls = f"{counted(len(missed), 'model call')}: {first_few(missed, _NAMED_IN_TEXT)}"
    gap = f" No entry point was followed to {calls}." if missed else ""
    gap += f" Shared objects in those files: {first_few(nearby, _NAMED_IN_TEXT)}." if nearby else ""
    if not count and not settings.allow_no_entry_points:
        summary = f"No entry point was recognised in {files}, so nothing was followed.{gap}"
        remedy = f"{_ADD_ENTRY_POINTS} If none is expected, pass --allow-no-entry-points."
        return _inconclusive(summary, remedy, evidence=evidence)
    listed = f" ({', '.join(f'{name} {number}' for name, number in frameworks.most_common())})" if count else ""
    seen = f"Followed {counted(count, 'entry point')}{listed} in {files}"
    if count and missed and not followed:
        return _inconclusive(f"{seen}, but none of them as far as a model.{gap}", _ADD_ENTRY_POINTS, evidence=evidence)
    return Finding(
        check=CHECK,
        verdict=Verdict.NO_SIGNAL,
        summary=f"{seen}, and found nothing to report.{gap}",
        remedy=f"To see {counted(hidden, 'finding')} of lower confidence, pass --min-confidence low."
        if hidden
        else None,
        covers="State that these files make. Databases, caches and races need `partywall audit`.",
        samples=count,
        evidence=evidence,
    )


def _where(site: Site) -> str:
    return f"{shown_path(site.source.path)}:{site.source.line_in_file(site.line)}"
