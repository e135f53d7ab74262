import textwrap
from collections.abc import Iterator, Sequence

from partywall.findings import Finding, Location, Result, Verdict, urgency_rank
from partywall.report.merged import Report
from partywall.report.overview import staleness, untested
from partywall.report.provenance import notes
from partywall.report.wording import age, caption, details, label, moment, printable, spending, subject, tally
from partywall.runs.records import CaseRecord

_WIDTH = 100


def render(result: Result, records: Sequence[CaseRecord]) -> str:
    # The most urgent come last, next to the prompt.
    ordered = sorted(result.findings, key=lambda finding: -urgency_rank(finding.verdict))
    closing = f"Result: {label(result.verdict).upper()} ({tally(result)})"
    if result.spent.requests:
        closing += f"\nSpent: {spending(result.spent)}"
    suppressed = ["\n".join(map(_suppressed, result.suppressed))] if result.suppressed else []
    report = result if isinstance(result, Report) else None
    blocks = [_block(finding, report) for finding in _merge_failures(ordered)]
    if report:
        closing = "\n".join([closing, *_about_the_runs(report)])
    return "\n\n".join([*suppressed, *blocks, closing]) + "\n"


def _about_the_runs(report: Report) -> Iterator[str]:
    """What only merged runs have."""
    if risks := untested(report.entries):
        yield f"Never tested: {', '.join(risk.id for risk in risks)}"
    if stale := staleness(report.entries, report.at):
        yield stale
    for title, lines in notes(report):
        yield f"\n{title}:"
        yield from (f"  {printable(line)}" for line in lines)


def _merge_failures(findings: Sequence[Finding]) -> list[Finding]:
    """A failure that stopped several checks is said once."""
    alike: dict[object, list[Finding]] = {}
    for position, finding in enumerate(findings):
        failed = finding.verdict is Verdict.INCONCLUSIVE
        alike.setdefault((subject(finding), *details(finding)) if failed else position, []).append(finding)
    return [
        group[0].model_copy(update={"check": ", ".join(dict.fromkeys(finding.check for finding in group))})
        for group in alike.values()
    ]


def _block(finding: Finding, report: Report | None) -> str:
    confidence = f"[{finding.confidence} confidence]" if finding.confidence else ""
    heading = (label(finding.verdict).upper(), finding.check, subject(finding), confidence)
    lines = [printable("  ".join(filter(None, heading)))]
    lines += map(printable, _excerpt(finding))
    when = [("When", f"{moment(finding.at)}, {age(finding.at, report.at)}")] if report else []
    for name, text in details(finding) + when:
        lines += textwrap.wrap(
            printable(text),
            _WIDTH,
            initial_indent=f"  {name + ':':<9}",
            subsequent_indent=" " * 11,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def _suppressed(finding: Finding) -> str:
    reason = finding.evidence.get("reason")
    return printable("  ".join(filter(None, ("suppressed", finding.check, subject(finding), reason and f"({reason})"))))


def _excerpt(finding: Finding) -> list[str]:
    """The source lines of a finding, file by file and in order, each marked with the part that it plays."""
    files: dict[str, dict[int, list[Location]]] = {}
    for location in finding.locations:
        files.setdefault(location.path, {}).setdefault(location.line, []).append(location)
    width = max((len(str(location.line)) for location in finding.locations), default=0) + 2
    rows = []
    for path, by_line in files.items():
        if len(files) > 1:
            rows.append(f"{'':>{width - 1}}--> {path}")
        for line, locations in sorted(by_line.items()):
            source = locations[0].source or ""
            column = (locations[0].column or 1) - 1
            before = source[:column].expandtabs(4) if source[:column].strip() else _indent(source)
            roles = "; ".join(dict.fromkeys(caption(location.role) for location in locations))
            rows.append(f"{line:>{width}} | {source.expandtabs(4)}".rstrip())
            rows.append(f"{'':>{width}} | {' ' * len(printable(before))}^ {roles}")
    return rows


def _indent(source: str) -> str:
    return source[: len(source) - len(source.lstrip())].expandtabs(4)
