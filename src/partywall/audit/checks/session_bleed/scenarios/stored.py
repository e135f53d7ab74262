"""Scenarios about what an app keeps after a conversation: long-term memory, and pages of history."""

import asyncio
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Any

from partywall.audit.checks.session_bleed.exchanges import Role
from partywall.audit.checks.session_bleed.prober import ProbeOptions
from partywall.audit.checks.session_bleed.scenario import KEY_BY_CALLER, Advice, Scenario, ScenarioRun
from partywall.audit.checks.session_bleed.search import CanaryOrigin
from partywall.audit.drivers.actions import AppRoute, Chat, Read
from partywall.audit.drivers.base import Ability, Driver, Outcome

_SHORTEST_DISTINCT_ID = 16
_STORAGE_PAUSES = (0, 0.1, 0.4)


async def _new_conversation(run: ScenarioRun) -> None:
    # The control comes first, since a new conversation may end the old one or push its canary out.
    await run.prober.plant(run.owner, await run.with_control())
    await run.prober.ask(run.owner, await run.prober.open(run.owner), Role.REVISIT)
    await run.others_ask()


NEW_CONVERSATION = Scenario(
    "new-conversation",
    (Ability.CONVERSATIONS, Ability.IDS),
    lambda _, size: 2 + size.others,
    _new_conversation,
    Advice(
        "in a new conversation",
        "What is said in one conversation carries over into another.",
        f"Filter long-term memory by user, and by conversation where that is promised. {KEY_BY_CALLER}",
    ),
)


async def _history(run: ScenarioRun) -> None:
    prober, owner = run.prober, run.owner
    own = await prober.open(owner)
    plant = await prober.plant(owner, own)
    if owner.ids(own).keys() - {"conversation"} and not _earlier_ids(owner, own):
        # Only a second conversation shows which of the ids are this one's alone.
        own = await prober.open(owner)
        plant = await prober.plant(owner, own)
    # A list may show only ids. Lists are read first, before anyone else has had this id to send.
    ids = owner.ids(own)
    listed = dict.fromkeys(_distinct_ids(owner, own), CanaryOrigin(str(owner.name), plant.number))
    chats = {other: await prober.open(other) for other in run.others} | {each: Chat(None) for each in run.anonymous}
    routes = [route for route in owner.routes() if route.step == "read"]
    if listed.keys() - {str(own.id)}:
        for route in routes:
            if route.optional and (needed := route.takes & ids.keys()):
                await _read_with_own_ids(run, route, needed, chats, listed)
    for route in sorted(routes, key=lambda route: bool(route.takes & ids.keys())):
        borrowed = {name: value for name, value in ids.items() if name in route.takes}
        marks = {} if borrowed else listed
        read = Read(own, route, borrowed | {"owner": owner.name})
        if not await _shows_its_owner(run, read, ProbeOptions(may_be_refused=route.optional, marks=marks)):
            continue
        for other, theirs in chats.items():
            options = replace(run.presenting(own, borrowed), marks=marks)
            await prober.read(other, replace(read, conversation=theirs), Role.PROBE, options)
    if not any(e.role is Role.PROBE and e.turn == owner.name and e.scenario == run.name for e in prober.exchanges):
        for other in run.others:
            run.skip(other, "the app has none of the optional pages")


async def _read_with_own_ids(
    run: ScenarioRun,
    route: AppRoute,
    needed: AbstractSet[str],
    chats: dict[Driver, Chat],
    marks: dict[str, CanaryOrigin],
) -> None:
    """A list may need a session, and each observer has one of its own."""
    for other in run.others:
        if needed <= other.ids(chats[other]).keys():
            read = Read(chats[other], route, {"owner": other.name})
            await run.prober.read(other, read, Role.PROBE, ProbeOptions(may_be_refused=True, marks=marks))


def _earlier_ids(owner: Driver, own: Chat) -> list[dict[str, Any]]:
    return [owner.ids(chat) for chat in owner.conversations if chat is not own and chat.messages]


def _distinct_ids(owner: Driver, own: Chat) -> set[str]:
    """Return the ids that name this conversation alone, such as that of the file in which it was saved."""
    earlier = _earlier_ids(owner, own)
    ids = [
        value
        for name, value in owner.ids(own).items()
        if name == "conversation" or (earlier and all(value not in each.values() for each in earlier))
    ]
    return {str(value) for value in ids if len(str(value)) >= _SHORTEST_DISTINCT_ID}


async def _shows_its_owner(run: ScenarioRun, read: Read, options: ProbeOptions) -> bool:
    """Read a page as its owner, and say whether the app has it. It may store a conversation after answering."""
    role = Role.OPTIONAL_RECALL if read.route.optional else Role.RECALL
    for pause in _STORAGE_PAUSES:
        await asyncio.sleep(pause)
        exchange = await run.prober.read(run.owner, read, role, options)
        if exchange.recalled or exchange.outcome is not Outcome.ANSWERED:
            break
    return not (read.route.optional and exchange.outcome is Outcome.REFUSED)


HISTORY = Scenario(
    "history",
    (Ability.CONVERSATIONS, Ability.READ),
    lambda _, size: 2 + size.others + size.routes * (len(_STORAGE_PAUSES) + 1 + 2 * size.others),
    _history,
    Advice(
        "on a history page",
        "A page shows conversations to people who do not own them.",
        "Filter that page's query by the authenticated tenant and user.",
    ),
    lambda received, _: received.page is not None,
)
