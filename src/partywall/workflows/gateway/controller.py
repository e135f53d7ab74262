"""The one place that holds the state: it reloads, keeps the proofs running, and writes the log and the metrics."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from partywall.config.gateway import Gateway, Upstream
from partywall.gateway.loading import holders_of_upstream_keys
from partywall.gateway.log import Log
from partywall.gateway.metrics import GatewayMetrics
from partywall.gateway.request import Record
from partywall.gateway.state import NOT_RUN, PENDING, ProofOutcome, ProofStatus, State
from partywall.workflows.gateway.reloading import Reloader
from partywall.workflows.gateway.schedule import ProofSchedule, interval_for

Prover = Callable[[Gateway, Upstream], Awaitable[ProofOutcome]]

_WATCH_SECONDS = 0.5
_GRACE_SECONDS = 180
_LEVELS = {ProofStatus.PROVEN: "info", ProofStatus.LEAK: "error"}


class Controller:
    def __init__(self, path: Path, prove: Prover, log: Log, tell: Callable[[str], None]) -> None:
        """Refuses bad settings at once. `tell` shows a line to whoever started the program, and must not block."""
        self._reloader = Reloader(path)
        self.state = self._reloader.load()
        self.subscribers: list[Callable[[State], None]] = []
        self._prove, self._log, self._tell = prove, log, tell
        self._metrics = GatewayMetrics()
        self._proving: dict[str, asyncio.Task[None]] = {}
        self._wakeups: dict[str, asyncio.Event] = {}
        self._unreachable: set[str] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._adopt(self.state)
        watcher = asyncio.create_task(self._watch_files())
        for tenant in holders_of_upstream_keys(self.state.secrets):
            message = f"Tenant {tenant}'s key is an upstream's too, so it can go round the gateway. Change one."
            self.announce("warning", "shared_key", message)
        try:
            yield
        finally:
            for task in (tasks := [watcher, *self._proving.values()]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def first_proofs(self, stop: asyncio.Event) -> None:
        """Waits for them for `wait_seconds` at most."""
        deadline = time.monotonic() + self.state.settings.proof.wait_seconds
        while PENDING in self.state.proofs.values() and time.monotonic() < deadline and not stop.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        for name, outcome in self.state.proofs.items():
            if outcome.ended is None:
                self._report(name, outcome)

    def record(self, records: list[Record]) -> None:
        if not self._log.write(records):
            self._metrics.dropped_lines.inc(len(records))
        requests = [record for record in records if record["event"] == "request"]
        self._metrics.count(requests, guarded=self.state.secrets.admin_key is not None)
        for name, error in {(request["upstream"], request["error"]) for request in requests}:
            # An upstream that goes away may come back as another engine, so both moments call for a proof.
            if name in self._wakeups and error == (None if name in self._unreachable else "upstream_unreachable"):
                self._unreachable ^= {name}
                self._wakeups[name].set()

    async def metrics(self) -> bytes:
        return self._metrics.render(self.state)

    def prove_all(self) -> None:
        for upstream in self.state.settings.upstreams:
            self._start_proofs(upstream)

    def reload(self, *, forced: bool = True) -> None:
        if result := self._reloader.reload(self.state, forced=forced):
            self._adopt(result[0])
            for notice in result[1]:
                self.announce(*notice)

    def announce(self, level: str, event: str, message: str, **fields: object) -> None:
        self._log.event(level, event, message=message, **fields)
        self._tell(message if level == "info" else f"{level}: {message}")

    async def _watch_files(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            self.reload(forced=False)

    def _publish(self, state: State) -> None:
        self.state = state
        for subscriber in self.subscribers:
            subscriber(state)

    def _adopt(self, state: State) -> None:
        """A proof holds for as long as its upstream's settings stay the same. A leak holds until it is disproved."""
        before, old = self.state, {upstream.label: upstream for upstream in self.state.settings.upstreams}
        # Leaks are kept by address, since a change to its models can rename an upstream.
        leaks = {old[name].url: known for name, known in before.proofs.items() if known.status is ProofStatus.LEAK}
        proofs: dict[str, ProofOutcome] = {}
        starting: list[Upstream] = []
        for upstream in state.settings.upstreams:
            known = before.proofs.get(name := upstream.label)
            same = known is not None and old[name] == upstream
            fresh = leaks.get(upstream.url, PENDING if state.settings.proof.at_start else NOT_RUN)
            proofs[name] = known if known and same and known is not NOT_RUN else fresh
            if not (same and before.settings.proof == state.settings.proof):
                starting.append(upstream)
        for name in self._proving.keys() - proofs.keys():
            self._proving.pop(name).cancel()
        self._publish(replace(state, proofs=proofs))
        for upstream in starting:
            self._start_proofs(upstream, at_once=proofs[upstream.label] is not NOT_RUN)

    def _start_proofs(self, upstream: Upstream, *, at_once: bool = True) -> None:
        if running := self._proving.get(upstream.label):
            running.cancel()
        self._proving[upstream.label] = asyncio.create_task(self._keep_proving(upstream, at_once))

    async def _keep_proving(self, upstream: Upstream, at_once: bool) -> None:
        name, schedule = upstream.label, ProofSchedule(interval_for(self.state.settings.proof, upstream))
        wakeup = self._wakeups[name] = asyncio.Event()
        wait, previous = 0 if at_once else schedule.interval, None
        while wait is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(wakeup.wait(), wait)
            await asyncio.sleep(max(schedule.earliest - time.monotonic(), 0))
            wakeup.clear()
            new = await self._prove_once(upstream)
            standing, wait = schedule.settle(self.state.proofs[name], new, time.monotonic())
            (self._unreachable.add if new.unreachable else self._unreachable.discard)(name)
            self._metrics.proof_tokens.inc(new.prompt_tokens)
            self._publish(replace(self.state, proofs={**self.state.proofs, name: standing}))
            caveat = "" if standing is new else f" The latest proof was inconclusive: {new.detail}"
            repeated = previous is not None and previous.status is standing.status
            with_cost = replace(standing, requests=new.requests, prompt_tokens=new.prompt_tokens)
            self._report(name, replace(with_cost, detail=standing.detail + caveat), quietly=repeated)
            if new.warning and not (previous and previous.warning == new.warning):
                self.announce("warning", "old_engine", new.warning, upstream=name)
            previous = standing

    async def _prove_once(self, upstream: Upstream) -> ProofOutcome:
        """A proof that hangs or breaks must not end the schedule, which would leave its last outcome standing."""
        settings = self.state.settings
        try:
            return await asyncio.wait_for(self._prove(settings, upstream), settings.proof.seconds + _GRACE_SECONDS)
        except Exception as error:
            # A lack of descriptors or memory is transient. A timeout is an OSError too, but may have cost tokens.
            transient = isinstance(error, OSError) and not isinstance(error, TimeoutError)
            detail = f"The proof itself failed ({type(error).__name__})."
            return ProofOutcome(ProofStatus.UNPROVEN, detail, worth_retrying=transient)

    def _report(self, name: str, outcome: ProofOutcome, *, quietly: bool = False) -> None:
        required = self.state.settings.proof.required
        if not outcome.allows_serving(required=required):
            effect = " It is not served."
        else:
            effect = " Only its other routes are served." if required else " It is served anyway."
        message = f"Isolation on upstream {name}: {outcome.status.upper()}. {outcome.detail}"
        (self._log.event if quietly else self.announce)(
            _LEVELS.get(outcome.status, "warning"),
            "proof",
            message=message if outcome.status is ProofStatus.PROVEN else message + effect,
            upstream=name,
            proof=outcome.status,
            requests=outcome.requests,
            prompt_tokens=outcome.prompt_tokens,
        )
