"""Judge a kept run's observations again, and compare the findings with those that it kept."""

import math
from dataclasses import replace
from typing import Any

from partywall._version import __version__
from partywall.audit.checks import all_checks
from partywall.audit.judging import judge
from partywall.findings import Finding, Verdict
from partywall.report.assembly import JudgedRun
from partywall.report.wording import heading, label
from partywall.runs.reader import Run
from partywall.runs.writer import RESULT

_SUBJECT = ("check", "target", "api", "model", "variant", "owner", "observer")
_MOST_DIFFERENCES = 5


def _recompute(run: Run) -> list[Finding]:
    """A case that cannot be judged counts as damage. One of a check that this release lacks gives no finding."""
    found = []
    for record in run.records:
        if check := all_checks().get(record.check):
            try:
                # The kept findings went through JSON too.
                found += [Finding.model_validate_json(each.model_dump_json()) for each in judge(check, record)]
            # Judges trust their own observations, and these may have been changed into anything.
            except Exception as error:
                run.damage.append(f"The observations of {record.check} cannot be judged ({type(error).__name__}).")
    return found


def as_kept(run: Run) -> JudgedRun:
    """The run's own findings. Where those are lost or in doubt, its observations may still show a leak."""
    if run.result and not run.damage:
        return JudgedRun(run, run.result.findings)
    return replace(verified(run), recomputed=None, not_recomputed=())


def verified(run: Run) -> JudgedRun:
    """Recompute a run, and add each difference to its damage. A leak that either side shows is in the report."""
    again = _recompute(run)
    if not run.result:
        return JudgedRun(run, again, recomputed=0)
    # Another release may word the same verdict differently.
    exact = run.result.version == __version__
    unmatched = list(again)
    differences, unchecked, agreed = [], [], 0
    for kept in run.result.findings:
        match = next((each for each in unmatched if _subject(each) == _subject(kept)), None)
        if match is None and not _rests_on_observations(kept, run.result.command):
            unchecked += [kept] if kept.verdict is not Verdict.SKIPPED else []
        elif difference := _difference(kept, match, exact):
            differences.append(f"{heading(kept)}: {difference}.")
        else:
            agreed += 1
        if match and match.verdict is kept.verdict:
            unmatched.remove(match)
    kept_subjects = set(map(_subject, run.result.findings))
    missing = [each for each in unmatched if _subject(each) not in kept_subjects]
    differences += [
        f"{heading(each)}: the observations give {label(each.verdict)}, which is left out." for each in missing
    ]
    if run.result.command == "audit" and _requests(run) != run.result.spent.requests:
        differences.append(f"The count of requests in {RESULT} is not that of the observations.")
    run.damage += differences[:_MOST_DIFFERENCES]
    if more := len(differences[_MOST_DIFFERENCES:]):
        run.damage.append(f"Further differences: {more:,}.")
    leaks = [each for each in unmatched if each.verdict is Verdict.LEAK]
    return JudgedRun(run, [*run.result.findings, *leaks], agreed, tuple(unchecked))


def _rests_on_observations(finding: Finding, command: str) -> bool:
    return command == "audit" and finding.check in all_checks() and finding.verdict is not Verdict.SKIPPED


def _difference(kept: Finding, again: Finding | None, exact: bool) -> str | None:
    if again is None:
        return f"kept as {label(kept.verdict)}, but no observations give that"
    if again.verdict is not kept.verdict:
        return f"kept as {label(kept.verdict)}, but the observations give {label(again.verdict)}"
    ours, theirs = again.model_dump(), kept.model_dump()
    names = [name for name in (ours if exact else ("samples", "at")) if not _alike(ours[name], theirs[name])]
    return f"the observations give another value for {', '.join(names)}" if names else None


def _alike(one: Any, other: Any) -> bool:
    """The last digits of a logarithm differ between machines."""
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_alike, one, other))
    return bool(one == other)


def _subject(finding: Finding) -> tuple[object, ...]:
    return tuple(getattr(finding, name) for name in _SUBJECT)


def _requests(run: Run) -> int:
    return sum(spent.requests for record in run.records if (spent := record.spent))
