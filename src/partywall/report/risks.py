"""The threat model as a report shows it: a risk for each check of an audit, and for each other kind of evidence."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from partywall.findings import Finding
from partywall.runs.records import RUN_FOLDER, WATCH, Observation, has_same_settings
from partywall.standards import C5_3_1, CWE_208, CWE_488, LLM02, LLM07, Reference, side_channel

SCAN = "scan"
QUESTIONNAIRE = "questionnaire"
LAPSE_EVENTS = ("failover", "migration", "maintenance")
"""The questionnaire's questions about events in which isolation may lapse."""

_STANDARDS = ("CWE", "OWA", "AIS")


@dataclass(frozen=True)
class Risk:
    id: str
    title: str
    """The title names the risk without asserting it, since it also stands beside "Isolated"."""
    rank: int = 1000
    how_to_test: str | None = None
    """Every report has a row for the risks that have this, tested or not."""
    cites: Callable[[Finding], list[Reference]] | None = None
    questions: tuple[str, ...] = ()
    """The questionnaire's questions on which its findings bear."""
    is_as_thorough: Callable[[Observation, Observation, str | None], bool] = lambda new, old, _: has_same_settings(
        new, old
    )
    """See `Check.is_as_thorough`."""


_OWN = {
    risk.id: risk
    for risk in (
        Risk(RUN_FOLDER, "Incomplete or changed evidence", 0),
        Risk(SCAN, "Shared conversation state in source code", 20, "partywall scan PATH", lambda _: [CWE_488]),
        Risk("timing-analysis", "Cache hits in recorded timings", 40, None, lambda _: [CWE_208, LLM07]),
        Risk(WATCH, "Lapses over time", 200, "partywall watch", side_channel, LAPSE_EVENTS),
        Risk(QUESTIONNAIRE, "What only the provider can say", 210, "partywall questionnaire PROVIDER"),
    )
}


@cache
def all_risks() -> dict[str, Risk]:
    # The checks load an HTTP client and numpy, which a scan's output should not wait for.
    from partywall.audit.checks import all_checks

    audited = (
        Risk(
            name,
            check.title,
            check.rank,
            f"partywall audit --check {name}",
            check.references,
            check.questions,
            check.is_as_thorough,
        )
        for name, check in all_checks().items()
    )
    return {risk.id: risk for risk in sorted((*_OWN.values(), *audited), key=lambda risk: risk.rank)}


def risk_of(finding: Finding, command: str) -> Risk:
    """A check that this release does not know is a risk of its own."""
    if command in (SCAN, WATCH) and finding.check != RUN_FOLDER:
        return _OWN[command]
    return all_risks().get(finding.check) or Risk(finding.check, finding.check)


def tested_risk(finding: Finding, risk: Risk) -> Risk:
    """For a finding of `watch`, return the risk of the check that it repeats."""
    return all_risks().get(finding.variant or "", risk) if risk.id == WATCH else risk


def references(finding: Finding, risk: Risk) -> list[Reference]:
    """Return what the risk's check cites for this finding, and the two entries that every risk falls under."""
    risk = tested_risk(finding, risk)
    cited = dict.fromkeys([LLM02, C5_3_1, *risk.cites(finding)] if risk.cites else [])
    return sorted(cited, key=lambda each: _STANDARDS.index(each.id[:3]))
