"""Observations, grouped by case: all that a verdict may depend on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from partywall.findings import Finding, Spent, Verdict

Observation = dict[str, Any]
"""A JSON object with a "kind", and the number of its "case"."""

RUN_FOLDER = "run-folder"
"""The check id of a finding about a run's folder."""
WATCH = "watch"
"""The check id of the watch's findings, and the command of its runs."""

CASE = "case"
STOPPED = "stopped"
FINISHED = "finished"
PROBE = "probe"
WITH_COST = (STOPPED, FINISHED, PROBE)
"""The kinds that say what was "spent": an audit's case at its end, and one of `watch` after each probe."""


@dataclass
class CaseRecord:
    """One check on one target. The runner writes the header and the ending, the check all between."""

    header: Observation
    observations: list[Observation] = field(default_factory=list)

    @property
    def check(self) -> str:
        return str(self.header["check"])

    @property
    def alpha(self) -> float:
        """This case's share of the run's false-alarm probability."""
        return float(self.header["alpha"])

    @property
    def tenants(self) -> dict[str, str]:
        """The tenant of each identity."""
        return {identity["name"]: identity["tenant"] for identity in self.header["identities"]}

    @property
    def settings(self) -> dict[str, Any]:
        """What the check's plan asked to have kept for judging."""
        return dict(self.header["settings"])

    @property
    def stop(self) -> Observation | None:
        """Why the case did not run to its end: a "problem" and a "remedy"."""
        if self.observations and self.observations[-1]["kind"] == FINISHED:
            return None
        cut_short = {"problem": "The observations end before the check did.", "remedy": "Run it again."}
        return next(self.of_kind(STOPPED), cut_short)

    @property
    def spent(self) -> Spent | None:
        """What the case cost. Unknown if the run was killed during it."""
        costs = [each["spent"] for each in self.observations if each["kind"] in WITH_COST and "spent" in each]
        return total(map(Spent.model_validate, costs)) if costs else None

    @property
    def through_gateway(self) -> bool:
        """Whether the replies came from partywall's own gateway or middleware."""
        return bool(self.observations and self.observations[-1].get("through_gateway"))

    def of_kind(self, kind: str) -> Iterator[Observation]:
        return (observation for observation in self.observations if observation["kind"] == kind)

    def finding(self, verdict: Verdict, summary: str, **fields: Any) -> Finding:
        scope = {name: self.header.get(name) for name in ("target", "api", "model", "variant")}
        at = datetime.fromisoformat(self.header["at"])
        return Finding(check=self.check, verdict=verdict, summary=summary, at=at, **(scope | fields))


def group_by_case(observations: Iterable[Observation]) -> list[CaseRecord]:
    records: dict[int, CaseRecord] = {}
    for observation in observations:
        if observation["kind"] == CASE:
            records[observation["case"]] = CaseRecord(observation)
        else:
            records[observation["case"]].observations.append(observation)
    return list(records.values())


def total(amounts: Iterable[Spent]) -> Spent:
    amounts = list(amounts)
    return Spent(**{name: round(sum(getattr(each, name) for each in amounts), 3) for name in Spent.model_fields})


def has_same_settings(new: Observation, old: Observation) -> bool:
    """Say whether two cases, given by their headers, ran with the same settings of their check."""
    return new.get("settings_digest") == old.get("settings_digest")
