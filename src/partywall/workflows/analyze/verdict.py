"""Judge recorded timings. Pure."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from partywall.findings import Finding, Verdict
from partywall.stats.order import pattern_in
from partywall.stats.sequential import SequentialTest
from partywall.workflows.analyze.table import Timing

CHECK = "timing-analysis"
_FEWEST_IN_EACH_ARM = 10
_LOG_WEALTH_SUSPECT = math.log(1000)
_P_SUSPECT_FROM_THE_END = 1e-4
_Z_UNEVEN_GAPS = 3.1
_TRACE_POINTS = 1000


def bet_until(timings: Sequence[Timing], alpha: float) -> tuple[SequentialTest, list[float]]:
    """Returns the test, and its log wealth after each row that was read."""
    test = SequentialTest(sorted({clock for timing in timings for clock in timing.seconds}))
    # Recorded trials are often a fixed set, shuffled. Conditioning on the counts is also valid for coin flips.
    primed_left = sum(timing.primed for timing in timings)
    trace = []
    for done, timing in enumerate(timings):
        test.observe(timing.seconds, timing.primed, primed_left / (len(timings) - done))
        primed_left -= timing.primed
        trace.append(test.log_wealth)
        if test.p_value <= alpha:
            break
    return test, trace


def judge_timings(timings: Sequence[Timing], alpha: float, *, name: str) -> Finding:
    def finding(verdict: Verdict, summary: str, samples: int = len(timings), **fields: Any) -> Finding:
        return Finding(check=CHECK, verdict=verdict, summary=summary, target=name, samples=samples, **fields)

    timed = [timing for timing in timings if timing.seconds]
    primed = sum(timing.primed for timing in timed)
    fresh = len(timed) - primed
    too_few = f"{primed:,} primed and {fresh:,} fresh trials have a time, too few to show a leak at alpha {alpha:g}."
    more = "Record more trials of both kinds."
    if not (primed and fresh):
        return finding(Verdict.INCONCLUSIVE, too_few, remedy=more)
    if pattern := pattern_in([timing.primed for timing in timings]):
        summary = f"Primed and fresh trials {pattern}, so drift or load could pass for a leak, or hide one."
        return finding(Verdict.INCONCLUSIVE, summary, remedy="Record again, flipping a coin for each trial.")

    test, trace = bet_until(timings, alpha)
    step = math.ceil(len(trace) / _TRACE_POINTS)
    plotted = {"by_trial": [round(value, 1) for value in trace[::step]], "needed": round(-math.log(alpha), 1)}
    evidence = {"log_evidence": plotted | {"trials_per_point": step}, "primed": primed, "fresh": fresh}
    covers = "These recorded times only. They hold no positive control, so they cannot show isolation."
    if test.p_value <= alpha:
        clock, read = test.best_channel, timings[: len(trace)]
        arms = ([t.seconds[clock] for t in read if t.primed == arm and clock in t.seconds] for arm in (True, False))
        hit, miss = (median(times or [math.nan]) * 1000 for times in arms)
        summary = (
            f"The {clock}'s times told primed trials from fresh ones after {len(trace):,} of {len(timings):,} rows: a "
            f"median of {hit:,.1f} ms against {miss:,.1f} ms. The chance of such evidence without a cache hit is "
            f"under {alpha:g}."
        )
        return finding(
            Verdict.LEAK,
            summary,
            len(trace),
            meaning="Whoever made these requests could tell which prefixes had been sent before.",
            remedy="If another tenant sent those, separate the tenants' caches, for example with `partywall gateway`.",
            p_value=test.p_value,
            evidence=evidence | {"channel": clock},
        )
    if min(primed, fresh) < _FEWEST_IN_EACH_ARM or not _could_have_shown(timings, alpha):
        return finding(Verdict.INCONCLUSIVE, too_few, remedy=more, evidence=evidence)
    if not any(len({t.seconds[c] for t in timed if c in t.seconds}) > 1 for c in test.log_wealth_by_channel):
        summary = "Every time is the same, so the clock shows nothing."
        return finding(Verdict.INCONCLUSIVE, summary, remedy="Record the times with more digits.", evidence=evidence)
    summary = f"{primed:,} primed trials were not shown to be faster than {fresh:,} fresh ones at alpha {alpha:g}."
    if len(timed) < len(timings):
        summary += f" The time is missing in {len(timings) - len(timed):,} of {len(timings):,} rows."
    if gaps := _biased_gaps(timings):
        remedy = "Find out why those requests failed, then record again."
        return finding(Verdict.INCONCLUSIVE, f"{summary} {gaps}", remedy=remedy, evidence=evidence)
    if test.log_wealth >= _LOG_WEALTH_SUSPECT:
        summary += f" They do lean towards a leak (p = {test.p_value:.1g})."
        return finding(Verdict.INCONCLUSIVE, summary, remedy=more, p_value=test.p_value, evidence=evidence)
    # Bets lost over a long quiet stretch can swallow the evidence of a leak that began after it.
    if bet_until(timings[::-1], _P_SUSPECT_FROM_THE_END)[0].p_value <= _P_SUSPECT_FROM_THE_END:
        summary += " Read from the last row back, they do lean towards a leak, which may have begun part-way through."
        return finding(Verdict.INCONCLUSIVE, summary, remedy=more, p_value=test.p_value, evidence=evidence)
    return finding(Verdict.NO_SIGNAL, summary, covers=covers, p_value=test.p_value, evidence=evidence)


def _biased_gaps(timings: Sequence[Timing]) -> str | None:
    """Says why the rows that have a time are no fair sample, if they are not."""
    missing = fmean(not timing.seconds for timing in timings)
    if missing > 0.5:
        return "That is too many for the rest to stand for them."
    primed, fresh = ([not timing.seconds for timing in timings if timing.primed == arm] for arm in (True, False))
    spread = math.sqrt(missing * (1 - missing) * (1 / len(primed) + 1 / len(fresh)))
    if fmean(primed) - fmean(fresh) > _Z_UNEVEN_GAPS * spread:
        return "Primed trials lack one more often, so the hits may be among them."
    return None


def _could_have_shown(timings: Sequence[Timing], alpha: float) -> bool:
    """Says whether these rows would have sufficed had every primed trial been faster than every fresh one."""
    ideal = [Timing(timing.primed, dict.fromkeys(timing.seconds, float(not timing.primed))) for timing in timings]
    return bet_until(ideal, alpha)[0].p_value <= alpha
