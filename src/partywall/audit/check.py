"""What a check is. It plans cases, collects observations, and judges them in a pure function."""

import hashlib
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from partywall.audit.case import Case, Skip
from partywall.audit.session import Session
from partywall.config.audit import AuditConfig
from partywall.config.model import Settings
from partywall.findings import Finding
from partywall.runs.records import CaseRecord, Observation, has_same_settings
from partywall.standards import Reference

__all__ = ["Case", "Check", "Skip"]

SettingsT = TypeVar("SettingsT", bound=Settings)


class Check(ABC, Generic[SettingsT]):
    """A test of one risk. A module in `audit.checks` that defines `CHECK` is found and run; nothing else lists it."""

    id: ClassVar[str]
    title: ClassVar[str]
    """The title names the risk without asserting it, since it also stands beside "Isolated"."""
    rank: ClassVar[int] = 100
    """A report lists lower ranks first."""
    questions: ClassVar[tuple[str, ...]] = ()
    """The questionnaire's questions on which its findings bear."""
    flip_axis: ClassVar[tuple[str, float]] = ("Time to the reply, ms", 1000)
    """The label and the scale with which a report draws the values of its coin flips."""
    order: ClassVar[int] = 50
    """Lower runs earlier, so that a long check does not starve a short one of budget."""
    statistical: ClassVar[bool] = False
    """Whether its cases take a share of the run's alpha."""
    opt_in: ClassVar[str] = ""
    """With this reason, the check is skipped unless it is named or has a table of settings."""
    settings_model: type[SettingsT]
    """Validates `[check.ID]`."""

    @abstractmethod
    def plan(self, config: AuditConfig, settings: SettingsT) -> list[Case | Skip]:
        """Say what the check would do, without sending anything."""

    @abstractmethod
    async def collect(self, session: Session, settings: SettingsT) -> None:
        """Record observations. Let CheckStoppedError pass: the runner reports it."""

    @abstractmethod
    def judge(self, record: CaseRecord) -> list[Finding]:
        """Give the findings, from the record alone. It may end anywhere, and then `record.stop` says why."""

    def met_errors(self, record: CaseRecord) -> bool:
        """Say whether requests failed, by which `watch` tells an outage from a failed control."""
        return bool(record.stop)

    def is_as_thorough(self, new: Observation, old: Observation, variant: str | None) -> bool:
        """Say, from two cases' headers, whether the new one's settings could show a leak that the old one saw."""
        return has_same_settings(new, old)

    def references(self, finding: Finding) -> list[Reference]:
        """Return the entries of standards that one of its findings falls under."""
        return []


def settings_digest(settings: Settings, without: str = "") -> str:
    """Return a digest of the settings that differ from their defaults. Kept runs hold it, so its form is fixed."""
    return hashlib.sha256(settings.model_dump_json(exclude_defaults=True, exclude={without}).encode()).hexdigest()[:16]
