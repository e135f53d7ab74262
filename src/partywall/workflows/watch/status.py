"""What a probe concludes. These are stored, so only add to them."""

from datetime import datetime
from enum import StrEnum
from typing import Protocol

from pydantic import BaseModel

from partywall.audit.session import Session
from partywall.findings import Finding, Result, Verdict


class WatchState(StrEnum):
    ISOLATED = "isolated"
    NO_SIGNAL = "no_signal"
    LEAK = "leak"
    SUSPECTED = "suspected"
    SETTLING = "settling"
    CONTROL_FAILED = "control_failed"
    OUTAGE = "outage"
    BUDGET_SPENT = "budget_spent"


class Status(BaseModel):
    """The outcome of a probe. A leak stays among the findings until it is shown to have ended, whatever the state."""

    state: WatchState
    findings: list[Finding]

    @property
    def verdict(self) -> Verdict:
        return Result(findings=tuple(self.findings)).verdict

    @property
    def headline(self) -> Finding:
        verdict = self.verdict
        return next(finding for finding in self.findings if finding.verdict is verdict)

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is Verdict.LEAK]


class LatestStatus(BaseModel):
    """A monitor's latest status, and since when it has had that state and verdict."""

    status: Status
    since: datetime
    probed_at: datetime


class Monitor(Protocol):
    """One check on one target or app."""

    session: Session
    every: int
    """It is probed at every so many intervals."""
    bursts: int

    def remember(self, leaks: list[Finding]) -> None:
        """Take over the leaks that stood before a restart."""

    async def probe(self, seconds: float) -> Status:
        """`seconds` have passed since the last probe. Raises CheckStoppedError."""

    def forget_samples(self) -> list[Finding]:
        """A probe failed, so what was seen before no longer counts. Returns the leaks that stand."""


def name_of(monitor: Monitor) -> str:
    return monitor.session.case.subject.name


def check_of(monitor: Monitor) -> str:
    return str(monitor.session.case.variant)
