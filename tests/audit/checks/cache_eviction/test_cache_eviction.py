import re
from collections import OrderedDict
from dataclasses import dataclass

import pytest
from aiohttp import web

from partywall.audit.plan import make_plan
from partywall.config.file import ConfigFile
from partywall.practice.pipeline import Output, service
from partywall.practice.replies import Answer
from tests.support.configs import model_config, verdicts
from tests.support.pipelines import SimulatedTimes, audit_app, leaks
from tests.support.simulation import noisy, simulate

CHECK = "cache-eviction"
SMALL = {"first_tier_tokens": 8000, "session_words": 400}
BLOCK = 100


@dataclass
class TwoTiers:
    """A simulated engine that keeps each tenant's blocks apart in memory, and copies all of them to a disk."""

    disk: str = "sound"
    """Or "unsalted", "none", or "swapped", which loads the newest block in place of the one that was asked for."""
    memory_tokens: int = 8000
    counts: bool = True
    seconds_per_block: float = 0.0
    context_tokens: int = 100_000

    def __post_init__(self):
        self.memory, self.stored, self.newest = OrderedDict(), {}, ""

    async def __call__(self, job):
        if len(job.tokens) > self.context_tokens:
            raise web.HTTPBadRequest(text="The prompt is longer than the context length.")
        tokens, context, hits, prefix, earlier = job.tokens, [], 0, 0, self.newest
        for start in range(0, len(tokens) - BLOCK + 1, BLOCK):
            block = " ".join(tokens[start : start + BLOCK])
            prefix = hash((prefix, block))
            on_disk = prefix if self.disk == "unsalted" else (job.key, prefix)
            if self.memory.pop((job.key, prefix), None):
                hits += 1
            elif self.disk != "none" and on_disk in self.stored and not self.in_memory(prefix):
                hits, block = hits + 1, earlier if self.disk == "swapped" else block
            else:
                self.stored[on_disk] = self.newest = block
            self.memory[job.key, prefix] = True
            context.append(block)
        while len(self.memory) > self.memory_tokens // BLOCK:
            self.memory.popitem(last=False)
        headers = {"x-simulated-seconds": str(0.02 + self.seconds_per_block * (len(context) - hits))}
        words = dict.fromkeys(re.findall(r"secret word is (\w+)", " ".join(context)))
        return Output(Answer("simulated", " ".join(words), len(tokens), hits * BLOCK if self.counts else None), headers)

    def in_memory(self, prefix):
        return any(held == prefix for _, held in self.memory)


async def audit(**engine):
    return await audit_app(service(TwoTiers(**engine)), CHECK, settings=SMALL, connect=SimulatedTimes)


@pytest.mark.parametrize(("disk", "variant"), [("swapped", "mixed output"), ("unsalted", "foreign hit")])
async def test_a_faulty_second_tier_leaks_both_ways(disk, variant):
    found = leaks(await audit(disk=disk))
    assert {(each.variant, each.owner) for each in found} == {(variant, "acme"), (variant, "globex")}


async def test_an_unsalted_tier_without_counters_shows_in_the_times():
    found = leaks(await audit(disk="unsalted", counts=False, seconds_per_block=0.02))
    assert found
    assert all(each.p_value < 1e-6 for each in found)


@pytest.mark.parametrize("context_tokens", [100_000, 300])
async def test_a_sound_second_tier_passes_and_names_its_assumption(context_tokens):
    (finding,) = (await audit(context_tokens=context_tokens)).findings
    assert finding.verdict == "no_signal"
    assert "no more than 8,000 tokens" in finding.covers


async def test_a_sound_tier_without_counters_passes_by_its_times():
    assert verdicts(await audit(counts=False, seconds_per_block=0.02)) == ["no_signal"]


async def test_replies_without_counters_are_not_taken_for_misses():
    engine, senders = TwoTiers(disk="unsalted"), {}

    async def layer(job):
        output = await engine(job)
        foreign = senders.setdefault(tuple(job.tokens[:3]), job.key) != job.key
        return output.with_answer(cached_tokens=None) if foreign else output

    assert verdicts(await audit_app(service(layer), CHECK, settings=SMALL, connect=SimulatedTimes)) == ["inconclusive"]


async def test_without_a_second_tier_the_control_fails():
    assert verdicts(await audit(disk="none")) == ["inconclusive"]


@pytest.mark.parametrize(
    ("tables", "options", "runs"),
    [
        ({}, {}, False),
        ({}, {"checks": [CHECK]}, True),
        ({}, {"require": [CHECK]}, True),
        ({"check": {CHECK: {}}}, {}, True),
    ],
)
def test_it_runs_only_on_request(tables, options, runs):
    plan = make_plan(ConfigFile(model_config("http://127.0.0.1:9", tables=tables)), **options)
    (work,) = (step.work for step in plan.steps if step.check.id == CHECK)
    assert work.max_input_tokens > 600_000 if runs else "tiers were not reached" in work.reason


def test_a_pass_without_it_says_what_it_left_out():
    findings = simulate(noisy(scope="key", hits_are_faster=False)).findings
    assert {(each.verdict, "External cache tiers were not reached" in each.covers) for each in findings} == {
        ("isolated", True)
    }
