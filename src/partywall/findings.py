"""What every command returns: findings, what they cost, and the exit status that follows."""

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import IntEnum, StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from partywall._version import __version__


class Verdict(StrEnum):
    """Listed from the most to the least urgent."""

    LEAK = "leak"
    INCONCLUSIVE = "inconclusive"
    ISOLATED = "isolated"
    NO_SIGNAL = "no_signal"
    SKIPPED = "skipped"


PASSES = (Verdict.ISOLATED, Verdict.NO_SIGNAL)


def urgency_rank(verdict: Verdict) -> int:
    """Return a sort key under which the most urgent verdict comes first."""
    return list(Verdict).index(verdict)


def most_urgent(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=urgency_rank)


class ExitStatus(IntEnum):
    CLEAN = 0
    LEAK = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, verdict: Verdict) -> "ExitStatus":
        return {Verdict.LEAK: cls.LEAK, Verdict.INCONCLUSIVE: cls.INCONCLUSIVE}.get(verdict, cls.CLEAN)


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, use_attribute_docstrings=True)


class Location(_FrozenModel):
    """A line of source code, and the part that it plays in a finding."""

    role: str
    path: str
    line: int
    column: int | None = None
    source: str | None = None


class Finding(_FrozenModel):
    """One verdict, with what it covers and the evidence for it."""

    check: str
    """The id of the check or scan rule."""
    verdict: Verdict
    summary: str
    """What was seen."""
    meaning: str | None = None
    """What that means for tenants."""
    remedy: str | None = None
    """What to change."""
    covers: str | None = None
    """What was tried. The verdict says nothing of anything else."""
    owner: str | None = None
    """The identity whose state was at stake."""
    observer: str | None = None
    """The identity that tried to see it."""
    target: str | None = None
    api: str | None = None
    model: str | None = None
    variant: str | None = None
    """Tells apart findings of one check, target and pair, such as scenarios."""
    samples: int | None = None
    p_value: float | None = None
    """For a statistical leak, a bound on the chance of such evidence from a sound service."""
    evidence: dict[str, Any] = Field(default_factory=dict)
    """Figures behind the verdict. Its keys depend on the check."""
    confidence: Literal["high", "medium", "low"] | None = None
    path: str | None = None
    line: int | None = None
    locations: tuple[Location, ...] = ()
    fingerprint: str | None = None
    """Stays the same when the code around a scan finding moves."""
    at: datetime = Field(default_factory=now)


class Spent(_FrozenModel):
    """What a run cost. Tokens are as the server reported them, or else estimated."""

    requests: int = 0
    input_tokens: int = 0
    seconds: float = 0.0


class Result(_FrozenModel):
    """The outcome of one command."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    command: str = "audit"
    version: str = __version__
    findings: tuple[Finding, ...]
    suppressed: tuple[Finding, ...] = ()
    """Findings that the user set aside. They do not affect the exit status."""
    spent: Spent = Spent()
    required: tuple[str, ...] = ()
    """Checks that must not be skipped."""
    interrupted: bool = False
    at: datetime = Field(default_factory=now)

    @property
    def verdict(self) -> Verdict:
        """The most urgent verdict. A run that checked nothing, or skipped a required check, is inconclusive."""
        verdicts = {finding.verdict for finding in self.findings}
        ran = {finding.check for finding in self.findings if finding.verdict is not Verdict.SKIPPED}
        skipped = {finding.check for finding in self.findings if finding.verdict is Verdict.SKIPPED}
        if self.interrupted or not ran or any(check in skipped or check not in ran for check in self.required):
            verdicts.add(Verdict.INCONCLUSIVE)
        return most_urgent(verdicts)

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.INTERRUPTED if self.interrupted else ExitStatus.of(self.verdict)

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True, indent=2)
