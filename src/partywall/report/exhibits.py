"""What can be drawn from a finding's evidence. Evidence of any other shape is left to be listed as it is."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from partywall.audit.figures import Figures
from partywall.phrases import percent_up
from partywall.report import plots
from partywall.report.entries import Entry
from partywall.report.wording import LAPSE, TARGET_URL

Number = Annotated[float, Field(gt=-1e15, lt=1e15)]
_DRAWN = ("log_evidence", "hit_rate_under", "confidence", "setup", "channel")
_M = TypeVar("_M", bound=BaseModel)


class _LogEvidence(BaseModel):
    by_trial: Annotated[list[Number], Field(min_length=1)]
    needed: Number
    trials_per_point: Annotated[int, Field(ge=1, le=10**9)] = 1


class _ResponseTimes(BaseModel):
    """Times that a finding brings in its evidence, where it has no observations."""

    times_ms: Annotated[dict[str, Annotated[list[Number], Field(min_length=1)]], Field(min_length=1, max_length=3)]


class _MapEdge(BaseModel):
    owner: str
    observer: str


class NamespaceMap(BaseModel):
    namespaces: list[list[str]]
    sees: list[_MapEdge]
    one_way: list[_MapEdge]
    labels: dict[str, dict[str, str]]
    expected_boundary: str

    @property
    def names(self) -> list[str]:
        return [name for group in self.namespaces for name in group]

    def relation(self, owner: str, observer: str) -> str:
        if owner == observer:
            return "self"
        if _MapEdge(owner=owner, observer=observer) not in self.sees:
            return "apart"
        tenants = [self.labels.get(name, {}).get("tenant", name) for name in (owner, observer)]
        return "shared" if tenants[0] == tenants[1] else "leak"


class _ShownExchange(BaseModel):
    caller: str | None = None
    sent: str
    conversation: str | None = None
    status: int | None = None
    place: str | None = None
    excerpt: str | None = None


class _Bounds(BaseModel):
    hit_rate_under: dict[str, Number]
    confidence: Number


class _LeakedCanary(BaseModel):
    canary: Annotated[str, Field(min_length=1)]
    planted: _ShownExchange | None = None
    received: _ShownExchange


@dataclass
class Exhibits:
    """The plots and other displays of one finding."""

    rest: dict[str, Any]
    """The evidence that none of the others shows."""
    strips: list[plots.Strips] = field(default_factory=list)
    trace: plots.Trace | None = None
    namespace_map: NamespaceMap | None = None
    canary: _LeakedCanary | None = None
    bound: str | None = None


class ExhibitBuilder:
    """Builds each finding's exhibits. It reads a case's trials once, however many findings the case has."""

    def __init__(self) -> None:
        self._figures: dict[int, Figures] = {}

    def exhibits(self, entry: Entry) -> Exhibits:
        evidence = _flattened(entry.finding.evidence)
        found = Exhibits({name: value for name, value in evidence.items() if name not in (LAPSE, TARGET_URL)})
        if log := shaped(_LogEvidence, evidence.get("log_evidence")):
            found.trace = plots.trace(log.by_trial, log.needed, log.trials_per_point)
            del found.rest["log_evidence"]
        found.namespace_map = _take(NamespaceMap, found.rest)
        found.canary = _take(_LeakedCanary, found.rest)
        found.bound = _bound(found.rest)
        if times := _take(_ResponseTimes, found.rest):
            found.strips = [plots.strips(times.times_ms, "Response time, ms")]
        elif entry.record:
            if id(entry.record) not in self._figures:
                self._figures[id(entry.record)] = Figures(entry.record)
            axes = self._figures[id(entry.record)].series(entry.finding, evidence)
            found.strips = [plots.strips(series, axis) for axis, series in axes.items()]
        return found


def shaped(shape: type[_M], data: object) -> _M | None:
    """Return None if it does not fit: a report shows what it can of a damaged run, or of a check that it lacks."""
    try:
        return shape.model_validate(data)
    except ValidationError:
        return None


def _flattened(evidence: dict[str, Any]) -> dict[str, Any]:
    """A check that builds on another keeps that one's evidence under a key of its own."""
    for name, inner in evidence.items():
        if isinstance(inner, dict) and "log_evidence" in inner:
            drawn = {key: inner[key] for key in _DRAWN if key in inner}
            return evidence | drawn | {name: {key: value for key, value in inner.items() if key not in drawn}}
    return evidence


def _bound(evidence: dict[str, Any]) -> str | None:
    if bounds := _take(_Bounds, evidence):
        rates = " and ".join(f"{percent_up(rate)} by {name}" for name, rate in bounds.hit_rate_under.items())
        return f"Cross-tenant hit rate under {rates}, with {bounds.confidence:.0%} confidence."
    for name in ("smallest_leak_noticed", "bound", "hit_rate_under"):
        if isinstance(rate := evidence.get(name), float) and 0 <= rate <= 1:
            del evidence[name]
            return f"A leak into {percent_up(rate)} of tries or more would have been noticed, with 95% confidence."
    return None


def _take(shape: type[_M], evidence: dict[str, Any]) -> _M | None:
    """Return `evidence` as `shape` and remove those keys from it, if they are there and fit."""
    if found := shaped(shape, evidence):
        for name in shape.model_fields:
            evidence.pop(name, None)
    return found
