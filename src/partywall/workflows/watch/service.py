"""The running watch: its schedule, its outputs and its end."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from statistics import median
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from partywall.config.gateway import split_address
from partywall.errors import InputError
from partywall.findings import ExitStatus, Spent, most_urgent
from partywall.gateway.log import Log
from partywall.workflows.watch.metrics import Metrics
from partywall.workflows.watch.plan import WatchPlan
from partywall.workflows.watch.status import name_of
from partywall.workflows.watch.store import StateFile
from partywall.workflows.watch.watcher import Watcher
from partywall.workflows.watch.webhook import WebhookSender, headline

METRICS_FILE = "metrics.prom"
_PROBES_TO_FORECAST = 5


class _NarratedLog(Log):
    """What a person should know also goes to `say`."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def event(self, level: str, event: str, **fields: Any) -> None:
        super().event(level, event, **fields)
        if line := headline(fields) if event == "change" else fields.get("problem") or fields.get("message"):
            with suppress(OSError):
                self._say(line)


class WatchService:
    def __init__(self, plan: WatchPlan, probes: int | None, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._settings = plan.settings
        self._probes = probes
        self._log = _NarratedLog(say)
        self._interrupted = asyncio.Event()

    def interrupt(self) -> None:
        self._interrupted.set()

    async def run(self) -> ExitStatus:
        async with AsyncExitStack() as stack:
            stack.callback(self._log.close)
            store = StateFile(self._settings.state)
            stack.callback(store.close)
            watcher = Watcher(self._plan, store, self._log)
            stack.push_async_callback(watcher.close)
            metrics = Metrics(watcher)
            await self._start_outputs(stack, watcher, metrics)
            stack.callback(self._stop, watcher, metrics)
            await self._until_interrupted(asyncio.create_task(self._follow_schedule(watcher, metrics)))
        return ExitStatus.INTERRUPTED if self._interrupted.is_set() else ExitStatus.of(most_urgent(watcher.verdicts))

    async def _start_outputs(self, stack: AsyncExitStack, watcher: Watcher, metrics: Metrics) -> None:
        if self._settings.listen:
            await _serve(stack, self._settings.listen, metrics)
        if self._settings.webhook:
            webhook = WebhookSender(self._settings.webhook, watcher, self._log)
            stack.push_async_callback(webhook.close, asyncio.create_task(webhook.run()))
        names, interval = [name_of(monitor) for monitor in watcher.monitors], self._settings.interval_seconds
        message = f"Watching {', '.join(names)} every {interval:g} s. State and runs are in {self._settings.state}."
        rate = self._settings.false_alarms_per_year
        self._log.event("info", "start", message=message, targets=names, false_alarms_per_year=rate)
        for skip in self._plan.skips:
            target = skip.subject and skip.subject.name
            self._log.event("warning", "skipped", target=target, problem=f"{target} is not watched. {skip.reason}")

    async def _until_interrupted(self, work: "asyncio.Task[None]") -> None:
        waiting = asyncio.create_task(self._interrupted.wait())
        try:
            await asyncio.wait((work, waiting), return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work

    async def _follow_schedule(self, watcher: Watcher, metrics: Metrics) -> None:
        self._write(watcher, metrics)
        costs: list[Spent] = []
        while True:
            started, before = time.monotonic(), watcher.meter.spent
            await watcher.probe()
            self._write(watcher, metrics)
            if watcher.intervals == self._probes:
                return
            if len(costs) < _PROBES_TO_FORECAST:
                costs.append(watcher.meter.spent_since(before))
                if len(costs) == _PROBES_TO_FORECAST:
                    self._forecast(costs)
            # A late probe is not made up for: the next simply follows it.
            await asyncio.sleep(max(0.0, started + self._settings.interval_seconds - time.monotonic()))

    def _forecast(self, costs: list[Spent]) -> None:
        """Say early if the budget will not last the day."""
        requests, tokens = median(cost.requests for cost in costs), median(cost.input_tokens for cost in costs)
        share = max(requests / self._settings.daily_requests, tokens / self._settings.daily_input_tokens)
        if (shortest := share * 86_400) > self._settings.interval_seconds:
            problem = (
                f"A probe costs about {requests:,.0f} requests and {tokens:,.0f} input tokens, so the daily budget "
                f"will not last the day. Raise it, or set interval_seconds well above {shortest:,.0f}."
            )
            self._log.event("warning", "budget_too_small", problem=problem)

    def _stop(self, watcher: Watcher, metrics: Metrics) -> None:
        metrics.stopped = True
        self._write(watcher, metrics)
        self._log.event("info", "stop", probes=watcher.intervals)

    def _write(self, watcher: Watcher, metrics: Metrics) -> None:
        with watcher.storing():
            metrics.write(self._settings.state / METRICS_FILE)


async def _serve(stack: AsyncExitStack, address: str, metrics: Metrics) -> None:
    async def scrape(_request: web.Request) -> web.Response:
        return web.Response(body=metrics.render(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, *split_address(address)).start()
    except OSError as error:
        raise InputError(f"Cannot listen on {address}: {error.strerror}.", "Give listen another address.") from None
