"""Markdown, for a pull request, a ticket or a CI summary."""

from collections.abc import Iterator, Sequence

from partywall.findings import Result, Verdict
from partywall.phrases import counted
from partywall.report.differences import NO_CHANGES, alike, differences
from partywall.report.entries import Entry
from partywall.report.groups import Group, sections
from partywall.report.markdown_text import code_block, escape
from partywall.report.merged import Report
from partywall.report.overview import Cell, Table, actions, staleness, tables
from partywall.report.provenance import COMPARISON, notes
from partywall.report.risks import references
from partywall.report.wording import age, details, heading, label, moment, spending, tally
from partywall.runs.records import CaseRecord

_MOST_ALIKE = 4


def render(result: Result, records: Sequence[CaseRecord]) -> str:
    return "\n\n".join(_blocks(Report.of(result, records))) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    yield f"# Tenant isolation: {label(report.verdict).upper()}"
    made = f"Made by partywall {report.version} at {moment(report.at)}."
    spent = f" Spent: {spending(report.spent)}." if report.spent.requests else ""
    yield escape(f"Findings: {tally(report)}. {made}{spent}")
    if stale := staleness(report.entries, report.at):
        yield f"**{stale}**"
    if report.changes is not None:
        yield f"## {COMPARISON}"
        yield "\n".join(_comparison(report)) or NO_CHANGES
        yield "## Risk by target"
    yield from (_table(table, report) for table in tables(report.entries))
    if steps := actions(report.entries):
        yield "## What to do"
        yield "\n".join(
            f"{number}. **{label(step.verdict).capitalize()}.** "
            + escape(f"{step.risk.title}{' on ' if step.places else ''}{step.where}. {step.remedy}")
            for number, step in enumerate(steps, 1)
        )
    if report.entries:
        yield "## Findings"
    for section in sections(report.entries):
        for group in section.groups:
            yield from _group(group)
    for entry in report.entries:
        if entry.verdict is Verdict.SKIPPED:
            yield from _finding(entry)
    suppressed = [f"{heading(each)}. {each.evidence.get('reason', each.summary)}" for each in report.suppressed]
    for title, lines in (("Suppressed", suppressed), *notes(report)):
        if lines and title != COMPARISON:
            yield f"## {title}"
            yield "\n".join(f"- {escape(line)}" for line in lines)


def _comparison(report: Report) -> Iterator[str]:
    for changes in alike(differences(report)):
        yield from (f"- {escape(str(change))}" for change in changes[:_MOST_ALIKE])
        if more := len(changes[_MOST_ALIKE:]):
            yield f"- {changes[0].kind}: {more:,} more like the last"


def _group(group: Group) -> Iterator[str]:
    yield from _finding(group.lead)
    if others := group.entries[1:]:
        yield f"{counted(len(others), 'more finding')} of this kind:"
        rows = ((heading(each.finding), " ".join(text for _, text in group.new_details(each))) for each in others)
        yield "\n".join(f"- {escape(f'{name}. {text}')}" for name, text in rows)


def _table(table: Table, report: Report) -> str:
    def shown(cell: Cell) -> str:
        if not cell.tested:
            return cell.label
        urgent = cell.entries[0].verdict in (Verdict.LEAK, Verdict.INCONCLUSIVE)
        return f"{f'**{cell.label.upper()}**' if urgent else cell.label} ({age(cell.at, report.at)})"

    rows = [["Risk", *(escape(" at ".join(filter(None, column))) for column in table.columns)]]
    rows.append(["---"] * len(rows[0]))
    rows += [[escape(risk.title), *map(shown, cells)] for risk, cells in table.rows]
    folded = f"\n\nNever tested on these: {escape(', '.join(risk.id for risk in table.folded))}." * bool(table.folded)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + folded


def _finding(entry: Entry) -> Iterator[str]:
    finding = entry.finding
    yield f"### {label(finding.verdict).upper()}: {escape(heading(finding))}"
    rows = [*details(finding), ("When", moment(finding.at))]
    if finding.confidence:
        rows.append(("Confidence", finding.confidence))
    if entry.record and (spent := entry.record.spent):
        rows.append(("Cost of the check", spending(spent)))
    ran = finding.verdict is not Verdict.SKIPPED
    if ran and (cited := references(finding, entry.risk)):
        rows.append(("References", ", ".join(reference.id for reference in cited)))
    yield "\n".join(f"- **{name}:** {escape(text)}" for name, text in rows)
    if finding.locations:
        yield code_block([f"{at.role:<8} {at.path}:{at.line}  {at.source or ''}".rstrip() for at in finding.locations])
    if ran and entry.repeat:
        yield f"Repeat it:\n\n{code_block([entry.repeat])}"
