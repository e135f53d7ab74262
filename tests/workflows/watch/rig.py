"""The real watcher against simulated engines, with a simulated clock."""

import json
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime, timedelta

from prometheus_client.parser import text_string_to_metric_families

from partywall.audit.endpoint import Endpoint
from partywall.config.file import ConfigFile
from partywall.practice.engine import Engine
from partywall.workflows.watch.metrics import Metrics
from partywall.workflows.watch.plan import plan_watch
from partywall.workflows.watch.store import StateFile
from partywall.workflows.watch.watcher import Watcher
from tests.support.configs import model_config
from tests.support.simulation import Deployment

START = datetime(2026, 12, 25, 9, tzinfo=UTC)


class Rig:
    def __init__(self, plan, store, seed, now, connect=Endpoint):
        self.now, self.changes, self.problems = now, [], []
        self.watcher = Watcher(plan, store, self, seed=seed, clock=lambda: self.now, connect=connect)
        self.metrics = Metrics(self.watcher)

    def event(self, level, event, **fields):
        if event == "change":
            self.changes.append(fields)
        elif event != "probe":
            self.problems.append(event)

    async def probe(self, times=1):
        """The state after each."""
        states = []
        for _ in range(times):
            self.now += timedelta(seconds=self.watcher.settings.interval_seconds)
            await self.watcher.probe()
            states.append(self.status.state.value)
        return states

    @property
    def status(self):
        return next(iter(self.watcher.saved.standings.values())).status

    def shown(self):
        return shown(self.metrics.render().decode())


def shown(text):
    """The state and the verdict that a page of metrics gives."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return tuple(s.labels[key] for key in ("state", "verdict") for s in samples if key in s.labels and s.value)


def kept_results(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("runs/*/result.json"))]


@asynccontextmanager
async def watching(deployment, folder, *, seed=0, now=START, watch=None, config=None, killed=False, **target):
    """With `killed`, it ends without closing anything but its file."""
    deployment = Deployment([deployment]) if isinstance(deployment, Engine) else deployment
    tables = (config or model_config("http://127.0.0.1:9", **target)) | {"watch": {"state": folder, **(watch or {})}}
    with closing(StateFile(folder)) as store:
        rig = Rig(plan_watch(ConfigFile(tables)), store, seed, now, deployment.connect if deployment else Endpoint)
        yield rig
        if not killed:
            await rig.watcher.close()
