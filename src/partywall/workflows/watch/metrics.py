"""Prometheus figures. A monitor that is not being probed never shows its last good state."""

from collections.abc import Iterator
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from partywall.findings import Verdict
from partywall.textfiles import write_whole
from partywall.workflows.watch.status import Monitor, WatchState, check_of, name_of
from partywall.workflows.watch.watcher import Watcher

_PREFIX = "partywall_watch_"
_STARTING, _STALE, _STOPPED = "starting", "stale", "stopped"
_INTERVALS_TO_STALE = 2
_GRACE_SECONDS = 300


class Metrics:
    def __init__(self, watcher: Watcher) -> None:
        self.stopped = False
        self._watcher = watcher
        self._started = watcher.clock().timestamp()

    def render(self) -> bytes:
        return generate_latest(self)

    def write(self, path: Path) -> None:
        """If the file cannot be replaced, the old one goes, so that it never shows a pass that has ended."""
        try:
            write_whole(path, self.render())
        except OSError:
            try:
                path.unlink(missing_ok=True)
            except OSError:
                path.write_bytes(self.render())
            else:
                # On a full disk, that has freed just the space that is needed.
                write_whole(path, self.render())
            raise

    def collect(self) -> Iterator[Metric]:
        yield from self._monitors()
        watcher, settings = self._watcher, self._watcher.settings
        today = watcher.meter.today
        for name, text, figures in (
            ("budget_used", "Spent today (UTC).", (today.requests, today.input_tokens)),
            ("budget_limit", "The daily budget.", (settings.daily_requests, settings.daily_input_tokens)),
        ):
            gauge = GaugeMetricFamily(_PREFIX + name, text, labels=["unit"])
            for unit, figure in zip(("requests", "input_tokens"), figures, strict=True):
                gauge.add_metric([unit], figure)
            yield gauge
        yield GaugeMetricFamily(
            f"{_PREFIX}undelivered", "Changes that wait for the webhook.", len(watcher.saved.outbox)
        )
        yield CounterMetricFamily(f"{_PREFIX}storage_errors", "Failed writes to the folder.", watcher.storage_errors)

    def _monitors(self) -> Iterator[Metric]:
        labels = ["target", "check"]
        states = GaugeMetricFamily(f"{_PREFIX}state", "1 for the present state.", labels=[*labels, "state"])
        verdicts = GaugeMetricFamily(f"{_PREFIX}verdict", "1 for the present verdict.", labels=[*labels, "verdict"])
        last = GaugeMetricFamily(f"{_PREFIX}last_probe_timestamp_seconds", "When a probe last ended.", labels=labels)
        due = GaugeMetricFamily(f"{_PREFIX}stale_timestamp_seconds", "When the next is overdue.", labels=labels)
        probes = CounterMetricFamily(f"{_PREFIX}probes", "Finished probes.", labels=labels)
        bursts = CounterMetricFamily(f"{_PREFIX}bursts", "Confirming bursts.", labels=labels)
        for monitor in self._watcher.monitors:
            name, scope = name_of(monitor), [name_of(monitor), check_of(monitor)]
            latest = self._watcher.saved.standings.get(name)
            probed = latest.probed_at.timestamp() if latest else 0
            overdue = max(probed, self._started) + self._allowed_seconds(monitor)
            state, verdict = self._present(name, overdue)
            for each in (*WatchState, _STARTING, _STALE, _STOPPED):
                states.add_metric([*scope, each], each == state)
            for each in (Verdict.LEAK, Verdict.INCONCLUSIVE, Verdict.ISOLATED, Verdict.NO_SIGNAL):
                verdicts.add_metric([*scope, each], each == verdict)
            last.add_metric(scope, probed)
            due.add_metric(scope, overdue)
            probes.add_metric(scope, self._watcher.probes[name])
            bursts.add_metric(scope, monitor.bursts)
        yield from (states, verdicts, last, due, probes, bursts)

    def _present(self, name: str, overdue: float) -> tuple[str, Verdict]:
        latest = self._watcher.saved.standings.get(name)
        unwatched = Verdict.LEAK if latest and latest.status.leaks else Verdict.INCONCLUSIVE
        if self.stopped:
            return _STOPPED, unwatched
        if self._watcher.clock().timestamp() > overdue:
            return _STALE, unwatched
        if not (latest and self._watcher.probes[name]):
            return _STARTING, unwatched
        return latest.status.state, latest.status.verdict

    def _allowed_seconds(self, monitor: Monitor) -> float:
        return _INTERVALS_TO_STALE * monitor.every * self._watcher.settings.interval_seconds + _GRACE_SECONDS
