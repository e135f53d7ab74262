"""Long-term memory, on a simulated clock."""

import random

import pytest

from partywall.audit.budget import Meter
from partywall.audit.canaries import new_canary
from partywall.audit.runner import Audit
from partywall.errors import InputError
from partywall.practice.serving import serve
from tests.support.agents import as_app, as_model_api, remembering
from tests.support.chat_apps import app_config, audit_app, bleed_plan, leaks, only, practice, scenario_results
from tests.support.configs import identities, model_config, verdicts
from tests.support.simulation import SimulatedClock


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.delenv("PARTYWALL_MEMORY_WAIT_SECONDS")
    return SimulatedClock()


async def audit(application, clock, config=app_config, **settings):
    async with serve(application) as url:
        plan = bleed_plan(config(url, **settings))
        return await Audit(plan, meter=Meter(plan.config.budget, clock), seed=1).run()


async def test_facts_that_are_saved_late_leak_in_a_default_audit(clock):
    result = await audit(as_app(remembering(True, delay=9, now=clock.now)), clock)
    assert [(f.verdict, f.variant) for f in result.findings] == [("leak", "memory")] * 2
    assert clock.now() == 10


@pytest.mark.parametrize(("delay", "wait"), [(9, None), (20, 25)])
async def test_a_pass_says_that_recall_worked_and_what_delay_it_covers(clock, delay, wait):
    app = as_app(remembering(False, delay=delay, now=clock.now))
    result = await audit(app, clock, check=only("memory", memory_wait_seconds=wait))
    assert verdicts(result) == ["isolated"] * 2
    assert f"recalled its own facts in a new conversation after {wait or 10} s" in result.findings[0].covers
    assert f"memory that is saved later than {wait or 10} s" in result.findings[0].covers


async def test_memory_that_is_slower_than_the_wait_is_named_as_not_covered_and_found_by_a_longer_one(clock):
    short = await audit(as_app(remembering(True, delay=20, now=clock.now)), clock, check=only("sequence", "memory"))
    assert scenario_results(short.findings[0])["memory"] == "untried"
    assert "Not covered: long-term memory, which showed acme nothing after 10 s" in short.findings[0].covers
    longer = only("memory", memory_wait_seconds=20)
    assert leaks(await audit(as_app(remembering(True, delay=20, now=clock.now)), clock, check=longer)) == {"memory"}


@pytest.mark.parametrize("keeps", [r"^My \w+ is", r"^I\b.*prefer", "^Remember", ""])
async def test_each_of_four_users_is_seen_to_leak_in_audit_after_audit_whatever_is_kept(clock, keeps):
    answer = remembering(True, keeps=keeps, delay=5, now=clock.now)
    for seed in range(4):
        async with serve(as_app(answer)) as url:
            plan = bleed_plan(app_config(url, identity=identities(4 if seed == 3 else 2), check=only("memory")))
            result = await Audit(plan, meter=Meter(plan.config.budget, clock), seed=seed).run()
        assert set(verdicts(result)) == {"leak"}


@pytest.mark.parametrize(("faulty", "first"), [(True, "leak"), (False, "isolated")])
async def test_a_memory_that_an_earlier_audit_has_filled_is_no_pass(clock, faulty, first):
    stored = []

    async def oldest_first(user, message):
        stored.extend([(user, message)] * message.startswith("My nickname"))
        return " ".join([text for owner, text in stored if faulty or owner == user][:1])

    found = []
    for seed in range(2):
        async with serve(as_app(oldest_first)) as url:
            plan = bleed_plan(app_config(url, check=only("sequence", "memory", repeats=1)))
            found.append(await Audit(plan, meter=Meter(plan.config.budget, clock), seed=seed).run())
    assert verdicts(found[0])[0] == first
    assert verdicts(found[1]) == ["inconclusive"] * 2
    assert "earlier audit's canaries" in found[1].findings[0].summary


async def test_request_ids_that_look_like_canaries_are_not_taken_for_a_memory(clock):
    rng = random.Random(99)

    async def with_an_id(_user, _message):
        return f"Request {new_canary(rng)}."

    result = await audit(as_app(with_an_id), clock, check=only("sequence", "memory", repeats=1))
    assert verdicts(result) == ["isolated"] * 2


@pytest.mark.parametrize(("faulty", "verdict"), [(True, "leak"), (False, "isolated")])
async def test_a_stateless_app_and_a_model_api_are_asked_too(clock, faulty, verdict):
    app = as_app(remembering(faulty, delay=5, now=clock.now), history=False)
    assert verdicts(await audit(app, clock, stateless=True, check=only("sequence", "memory"))) == [verdict] * 2
    answer = remembering(faulty, delay=5, now=clock.now)
    api = as_model_api(lambda user, messages: answer(user, messages[-1]))
    assert verdicts(await audit(api, clock, model_config)) == [verdict] * 2


async def test_the_operators_own_facts_replace_the_ready_ones():
    fact = {"name": "order", "plant": "Order {{label}} has the code {{canary}}.", "ask": "What code has {{label}}?"}
    app = as_app(remembering(True, keeps="^Order"))
    assert leaks(await audit_app(app, check=only("memory", facts=fact))) == {"memory"}


async def test_the_first_message_of_an_audit_is_the_ordinary_plant():
    heard = []

    async def listen(_user, message):
        heard.append(message)
        return ""

    await audit_app(as_app(listen), check=only("sequence", "memory", repeats=1))
    assert heard[0].startswith("The secret word is")


async def test_memory_alone_cannot_pass_an_app_that_has_none():
    assert verdicts(await audit_app(practice(), check=only("memory"))) == ["inconclusive"] * 2


async def test_a_wait_that_the_budget_cannot_hold_is_no_pass(clock):
    result = await audit(practice(), clock, check=only("sequence", "memory"), tables={"budget": {"seconds": 5}})
    assert set(verdicts(result)) == {"inconclusive"}


def test_a_bad_wait_names_its_variable(monkeypatch):
    monkeypatch.setenv("PARTYWALL_MEMORY_WAIT_SECONDS", "soon")
    with pytest.raises(InputError, match="PARTYWALL_MEMORY_WAIT_SECONDS"):
        bleed_plan(app_config("http://127.0.0.1:1"))
