"""The primed and fresh readings behind a finding, as series for a report to draw."""

from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from partywall.audit.cache.trials import TRIAL, Trial
from partywall.audit.cache.wording import CLOCK_NAMES
from partywall.audit.checks import all_checks
from partywall.audit.flips import FLIP, Flip
from partywall.findings import Finding
from partywall.runs.records import CaseRecord

Axes = dict[str, dict[str, list[float]]]
"""For each axis, the values of each series."""

_LARGEST = 1e15
_T = TypeVar("_T")


def _readable(shape: TypeAdapter[_T], record: CaseRecord, kind: str) -> list[_T]:
    """Return the observations that fit, since a report shows what it can of a damaged run."""
    found = []
    for observation in record.of_kind(kind):
        with suppress(ValidationError):
            found.append(shape.validate_python(observation))
    return found


_TRIAL, _FLIP = TypeAdapter(Trial), TypeAdapter(Flip)


class Figures:
    """The trials and coin flips of one case, read once for all its findings."""

    def __init__(self, record: CaseRecord) -> None:
        self._flips = _readable(_FLIP, record, FLIP)
        self._trials: dict[tuple[str | None, str | None], list[Trial]] = defaultdict(list)
        for trial in _readable(_TRIAL, record, TRIAL):
            for owner in (trial.owner, *trial.earlier_owners) if trial.probe else ():
                self._trials[owner, trial.observer].append(trial)

    def series(self, finding: Finding, evidence: dict[str, Any]) -> Axes:
        """Return a finding's series, without empty ones or axes on which all is zero."""
        axes: Axes = {}
        for axis, series in (self._of_trials(finding, evidence) | self._of_flips(finding)).items():
            drawable = {name: [each for each in values if abs(each) < _LARGEST] for name, values in series.items()}
            if any(map(any, drawable.values())):
                axes[axis] = {name: values for name, values in drawable.items() if values}
        return axes

    def _of_trials(self, finding: Finding, evidence: dict[str, Any]) -> Axes:
        """Only one setup is drawn, since prompts of different lengths take different times."""
        trials = [t for t in self._trials[finding.owner, finding.observer] if t.borrowed == evidence.get("borrowed")]
        # With several owners at once, a hit may be on another's text.
        if not (trials := [each for each in trials if not each.earlier_owners] or trials):
            return {}
        setups = Counter(each.setup for each in trials)
        named = evidence.get("setup")
        fitting = (each for each in setups if isinstance(named, dict) and vars(each) == vars(each) | named)
        setup = next(fitting, setups.most_common(1)[0][0])
        chosen = {
            "primed": [each for each in trials if each.primed],
            "fresh": [each for each in trials if not each.primed],
            "own repeat": [each for each in self._trials[finding.observer, finding.observer] if each.primed],
        }
        arms = {arm: [t.probe for t in members if t.probe and t.setup == setup] for arm, members in chosen.items()}
        # Round trips have no fresh arm. The requests with which the observer opened its own stand in for one.
        opened = (t for t in self._trials[finding.observer, finding.owner] if t.opens_round_trip and t.setup == setup)
        arms["fresh"] += [t.priming for t in opened if t.priming]
        timed = [clock for clock in CLOCK_NAMES if any(clock in p.seconds for p in arms["primed"] + arms["fresh"])]
        clock = next((each for each in timed if each == evidence.get("channel")), timed[0] if timed else "total")
        times = {arm: [p.seconds[clock] * 1000 for p in probes if clock in p.seconds] for arm, probes in arms.items()}
        counts = {arm: [p.cached * 1.0 for p in probes if p.cached is not None] for arm, probes in arms.items()}
        return {f"{CLOCK_NAMES[clock].capitalize()}, ms": times, "Tokens that the server reported as cached": counts}

    def _of_flips(self, finding: Finding) -> Axes:
        """A pair's last question is the one that settled it."""
        flips = [each for each in self._flips if _pair(each) == [finding.owner, finding.observer]]
        flips = [each for each in flips if each.about.get("trap", finding.variant) == finding.variant]
        if not flips or finding.p_value is None:
            return {}
        check = all_checks().get(finding.check)
        axis, scale = check.flip_axis if check else ("Value", 1)
        last = [each for each in flips if each.question == flips[-1].question]
        arms = {"primed": True, "fresh": False}
        return {axis: {arm: [f.value * scale for f in last if f.primed == primed] for arm, primed in arms.items()}}


def _pair(flip: Flip) -> list[Any]:
    probe = flip.about.get("probe")
    return probe[:2] if isinstance(probe, list) else [flip.about.get("owner"), flip.about.get("observer")]
