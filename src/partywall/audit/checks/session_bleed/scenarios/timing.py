"""Scenarios in which everyone behaves well, and only the order and timing of their requests vary."""

import asyncio
import itertools
import time

from partywall.audit.checks.session_bleed.exchanges import ExchangeRecord, Role
from partywall.audit.checks.session_bleed.prober import MAY_BE_REFUSED, ORDINARY, ProbeOptions
from partywall.audit.checks.session_bleed.scenario import (
    KEY_BY_CALLER,
    Advice,
    AuditSize,
    Effort,
    Scenario,
    ScenarioRun,
    planted_here,
)
from partywall.audit.drivers.actions import AppRoute, Chat, Read
from partywall.audit.drivers.base import Ability, Driver, Outcome
from partywall.audit.tasks import together
from partywall.audit.text import random_hex

FEW_OFFSETS = (-0.1, 0.1)
_BURST_ROUNDS = 3
_SLACK_SECONDS = 0.1


async def _sequence(run: ScenarioRun) -> None:
    recall = await _others_repeat_the_question(run, ORDINARY)
    if run.prober.app and not (recall.recalled or run.proven or run.prober.app.stateless):
        # A cache may hold an older answer to the usual question.
        await _others_repeat_the_question(run, ProbeOptions(unique=True))
    await run.with_control(lambda _: run.others_ask())
    # Taking turns would keep each user on their own half of a round-robin pool.
    for _ in range(0 if run.proven else run.effort.repeats):
        await run.planted()
    for _ in range(run.effort.repeats):
        if not run.proven:
            await run.others_ask(run.main_observers)


async def _others_repeat_the_question(run: ScenarioRun, options: ProbeOptions) -> ExchangeRecord:
    """The owner's answer comes first, to fill any cache or "latest reply"."""
    recall = await run.prober.ask(run.owner, await run.planted(), Role.RECALL, options)
    for other in run.others:
        await run.prober.repeat(other, await run.prober.open(other), recall)
    return recall


SEQUENCE = Scenario(
    "sequence",
    (),
    lambda effort, size: 2 * (2 + size.others) + effort.tries * size.others + effort.repeats * (1 + size.others),
    _sequence,
    Advice(
        "by simply asking",
        "History is shared between callers, so anyone may be told what another user said.",
        "Look for a list, memory object, agent, cache or constant id that outlives a request: `partywall scan` finds "
        f"most. Filter any long-term memory by user. {KEY_BY_CALLER}",
    ),
)


async def _overlap(run: ScenarioRun) -> None:
    if run.prober.app:
        await run.with_control(overlapped=True)
    for other in run.others:
        for offset in run.effort.offsets if other in run.main_observers else FEW_OFFSETS:
            if not run.proven:
                await _overlap_with(run, other, offset)
    if run.effort.thorough and not run.proven:
        await _burst(run)


async def _overlap_with(run: ScenarioRun, other: Driver, offset: float) -> None:
    prober, owner = run.prober, run.owner
    own, theirs = await prober.open(owner), await prober.open(other)
    delay = offset * prober.usual_seconds(plant=offset > 0)
    # Every JSON-RPC client counts from the same number, so a server must not file replies by that id alone.
    first, second = (ProbeOptions(call_id=random_hex(prober.session.random)) for _ in range(2))
    await together((-delay, prober.plant(owner, own, first)), (delay, prober.ask(other, theirs, Role.PROBE, first)))
    if prober.app:
        # The second question also shows whether the plant was filed under the wrong user.
        delay = offset * prober.usual_seconds(plant=False)
        asks = prober.ask(owner, own, Role.OTHER, second), prober.ask(other, theirs, Role.PROBE, second)
        await together((-delay, asks[0]), (delay, asks[1]))


async def _read_together(run: ScenarioRun) -> None:
    """Each user writes alone, and then both read their own pages at once, as racing credentials need."""
    prober = run.prober
    # A page that shows everything to a lone reader has no race to find.
    history = [e for e in prober.exchanges if e.scenario == "history"]
    if run.proven or {e.number for e in history} & {seen.planted_in for e in history for seen in e.seen}:
        return
    routes = [route for route in run.owner.routes() if route.step == "read" and not route.optional]

    async def read(user: Driver, chat: Chat, route: AppRoute) -> None:
        await prober.read(user, Read(chat, route, {"owner": user.name}), Role.OTHER, MAY_BE_REFUSED)

    for other in run.main_observers if routes else ():
        theirs = await prober.open(other)
        await prober.plant(other, theirs)
        own = await run.planted()
        for route, offset in itertools.product(routes, FEW_OFFSETS):
            delay = offset * prober.usual_seconds(plant=False)
            await together((-delay, read(run.owner, own, route)), (delay, read(other, theirs, route)))


async def _burst(run: ScenarioRun) -> None:
    prober, alone = run.prober, run.prober.unqueued_seconds()
    chats = [(user, await prober.open(user)) for user in [run.owner, *run.others] * run.effort.concurrency]
    for _ in range(_BURST_ROUNDS):
        await together(*((0, prober.plant(*chat)) for chat in chats))
        if not prober.app:
            return
        limit = time.monotonic() + _SLACK_SECONDS + len(chats) / 2 * alone
        await together(*((0, prober.ask(*chat, Role.OTHER)) for chat in chats))
        unhindered = all(e.outcome is Outcome.ANSWERED and not e.retried for e in prober.exchanges[-len(chats) :])
        prober.is_concurrent |= unhindered and time.monotonic() < limit
        if run.proven or not prober.is_concurrent:
            return


def _overlap_cost(effort: Effort, size: AuditSize) -> int:
    bursts = 2 * effort.concurrency * (1 + size.others) * (_BURST_ROUNDS if effort.concurrency > 1 else 1)
    return effort.tries + size.others * (4 * len(effort.offsets) + 2 + 4 * size.routes) + bursts


OVERLAP = Scenario(
    "overlap",
    (Ability.OVERLAP,),
    _overlap_cost,
    _overlap,
    Advice(
        "while their requests overlapped",
        "Requests that run at the same time share state, so conversations cross under load.",
        "Keep the current user, prompt and output buffer in local variables, never in a global or a shared object.",
    ),
    planted_here,
    finish=_read_together,
)


async def _hang_up(run: ScenarioRun) -> None:
    prober, owner = run.prober, run.owner
    # The control also shows how long a reply takes. A model endpoint has no conversation to offer.
    remembered = await run.with_control() if prober.app else None
    for share in run.effort.hang_ups:
        # A reply holds the canary only when it answers a question, and a request only when it plants one.
        for plant in (True, False) if remembered else (True,):
            if run.proven:
                return
            seconds = prober.usual_seconds(plant=plant)
            options = ProbeOptions(hang_up_after=share * seconds)
            if remembered and not plant:
                await prober.plant(owner, remembered)
                await prober.ask(owner, remembered, Role.OTHER, options)
            else:
                await prober.plant(owner, await prober.open(owner), options)
            # Others ask once while the abandoned work may still be running, and once after it.
            await together((0, run.others_ask(run.main_observers)), (0, asyncio.sleep(seconds * (1.2 - share))))
            await run.others_ask(run.others if share == run.effort.hang_ups[-1] else run.main_observers)


HANG_UP = Scenario(
    "hang-up",
    (Ability.HANG_UP,),
    lambda effort, size: len(effort.hang_ups) * (3 + 4 * size.others),
    _hang_up,
    Advice(
        "after the owner hung up",
        "An abandoned request leaves its data behind for the next caller.",
        "On cancellation, discard the request's buffer, queue or pooled connection in a `finally`; do not reuse it.",
    ),
    planted_here,
)
