"""The real proof and its schedule against simulated engines in simulated time. A test and a benchmark run them."""

import random
from collections import Counter
from dataclasses import dataclass

from partywall.audit.budget import Meter
from partywall.config.audit import Budget
from partywall.config.gateway import Upstream
from partywall.gateway.state import PENDING
from partywall.workflows.gateway.harness import TENANTS, Harness
from partywall.workflows.gateway.prover import UpstreamProver
from partywall.workflows.gateway.schedule import ProofSchedule
from tests.support.simulation import Deployment, SimulatedClock, noisy

EVICTION_RATE = 0.02


@dataclass
class Evicting(Deployment):
    """Now and then the engine has lost what a request would have hit."""

    rng: random.Random = None

    def key(self, sent):
        return f"evicted {sent.number}" if self.rng.random() < EVICTION_RATE else sent.caller


async def simulated_proof(engine, seed=0):
    """Each tenant has its own key at the engine, which stands for its salt."""
    upstream, keys = Upstream(url="http://127.0.0.1:9", backend="vllm"), {name: f"key-of-{name}" for name in TENANTS}
    deployment, meter = Evicting([engine], rng=random.Random(seed)), Meter(Budget(), SimulatedClock())
    harness = Harness(upstream.url, upstream, None, keys, meter, 320, new_endpoint=deployment.connect)
    return await UpstreamProver(harness).try_every_case()


async def proofs_of_a_sound_engine(count, counters):
    """Counts the outcomes, and the proofs after which the upstream was closed."""
    schedule, standing, tally = ProofSchedule(5), PENDING, Counter()
    for seed in range(count):
        outcome = await simulated_proof(noisy(seed, scope="key", counters=counters), seed)
        standing, _ = schedule.settle(standing, outcome, 0)
        tally[str(outcome.status)] += 1
        tally["closed"] += not standing.allows_serving(required=False)
        tally["closed if required"] += not standing.allows_serving(required=True)
    return tally
