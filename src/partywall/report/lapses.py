"""When each lapse that `watch` saw began and ended."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from partywall.findings import PASSES, Verdict
from partywall.report.entries import Entry
from partywall.report.wording import Lapse
from partywall.runs.records import WATCH


def lapses(entries: Sequence[Entry]) -> dict[Entry, Lapse]:
    """Return the lapse that each of the watch's leaks is part of."""
    watched: dict[object, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.time_key):
        if entry.risk.id == WATCH:
            watched[entry.target, entry.address, entry.finding.variant].append(entry)
    return {leak: lapse for series in watched.values() for leaks, lapse in _split(series) for leak in leaks}


def _split(series: Sequence[Entry]) -> Iterator[tuple[list[Entry], Lapse]]:
    """A lapse lasts until a probe passes in every direction. One that is inconclusive does not end it."""
    leaks: list[Entry] = []
    for _, group in groupby(series, key=lambda entry: entry.finding.at):
        probe = list(group)
        leaks += [entry for entry in probe if entry.verdict is Verdict.LEAK]
        if leaks and all(entry.verdict in PASSES for entry in probe):
            yield leaks, Lapse(first_seen=_start(leaks[0]), last_seen=leaks[-1].finding.at, ended=_start(probe[0]))
            leaks = []
    if leaks:
        yield leaks, Lapse(first_seen=_start(leaks[0]), last_seen=leaks[-1].finding.at)


def _start(entry: Entry) -> datetime:
    """A finding of the watch sums up a stretch of probes, and is dated by the last of them."""
    try:
        return datetime.fromisoformat(entry.finding.evidence["from"])
    except (KeyError, TypeError, ValueError):
        return entry.finding.at
