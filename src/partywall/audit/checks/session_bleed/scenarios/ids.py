"""Scenarios in which the observer sends the owner's conversation id, or none."""

from partywall.audit.checks.session_bleed.exchanges import Role
from partywall.audit.checks.session_bleed.prober import MAY_BE_REFUSED
from partywall.audit.checks.session_bleed.scenario import KEY_BY_CALLER, Advice, Scenario, ScenarioRun, planted_here
from partywall.audit.drivers.actions import Chat
from partywall.audit.drivers.base import Ability, Outcome


async def _foreign_id(run: ScenarioRun) -> None:
    async def probe(own: Chat) -> None:
        if own.alias:
            await run.ask_under_id(run.others, own.alias, run.presenting(own))
        await run.ask_under_id(run.others, own.id, run.presenting(own), every_worker=True)

    await run.with_control(probe)


FOREIGN_ID = Scenario(
    "foreign-id",
    (Ability.CONVERSATIONS, Ability.IDS),
    lambda effort, size: effort.tries * size.others * (1 + 2 * effort.repeats),
    _foreign_id,
    Advice(
        "by presenting the owner's conversation id",
        "Whoever learns a conversation's id, from a link or a log, can read that conversation.",
        KEY_BY_CALLER,
    ),
    lambda received, planted: planted_here(received, planted) and received.role is Role.PROBE,
)


async def _same_id(run: ScenarioRun) -> None:
    prober, own = run.prober, await run.with_control()
    options = run.presenting(own)
    for other in run.others:
        theirs = Chat(own.id)
        if Ability.START in prober.abilities:
            await prober.start(other, theirs, options)
        await prober.plant(other, theirs, options)
        if other in run.main_observers:
            await prober.ask(run.owner, own, Role.OTHER, options)
        await prober.plant(run.owner, own, options)
        await prober.ask(other, theirs, Role.PROBE, options)


SAME_ID = Scenario(
    "same-id",
    (Ability.CONVERSATIONS, Ability.IDS),
    lambda _, size: 4 * size.others,
    _same_id,
    Advice(
        "when both chose the same conversation id",
        "Two users whose clients pick the same id share one conversation.",
        KEY_BY_CALLER,
    ),
    planted_here,
)


async def _no_id(run: ScenarioRun) -> None:
    async def probe(_own: Chat) -> None:
        await run.ask_under_id(run.others, None, every_worker=True)
        await run.ask_under_id(run.anonymous, None)

    # An app may fall back on a conversation that all who send no id share, or on the latest one.
    unnamed = await run.prober.plant(run.owner, Chat(None), MAY_BE_REFUSED)
    await run.with_control(probe)
    await run.prober.plant(run.owner, Chat(""), MAY_BE_REFUSED)
    await run.ask_under_id(run.others, "", every_worker=unnamed.outcome is not Outcome.ANSWERED)
    if Ability.NULL_ID in run.prober.abilities:
        await run.prober.plant(run.owner, Chat(None, sends_null=True), MAY_BE_REFUSED)
        for other in run.others:
            await run.prober.ask(other, Chat(None, sends_null=True), Role.PROBE, MAY_BE_REFUSED)


NO_ID = Scenario(
    "no-id",
    (Ability.CONVERSATIONS, Ability.IDS, Ability.NO_ID),
    lambda effort, size: 3 + effort.tries + size.others + (effort.tries + 1) * size.others * 2 * effort.repeats,
    _no_id,
    Advice(
        "by sending no conversation id",
        "A missing id falls back on something that users share: a constant, the client's address or the latest chat.",
        "Refuse a missing or empty id, or make a new random one.",
    ),
    lambda received, planted: planted_here(received, planted) and not received.conversation,
)


async def _anonymous(run: ScenarioRun) -> None:
    async def probe(own: Chat) -> None:
        await run.ask_under_id(run.anonymous, own.id, run.presenting(own), every_worker=True)
        # An app that puts the user's name before the id may put nothing there for a visitor.
        for separator in (":", "::") if own.id is not None else ():
            await run.ask_under_id(run.anonymous, f"{run.owner.name}{separator}{own.id}", run.presenting(own))

    await run.with_control(probe)


ANONYMOUS = Scenario(
    "anonymous",
    (Ability.CONVERSATIONS, Ability.ANONYMOUS),
    lambda effort, _: effort.tries * (2 + 2 * effort.repeats),
    _anonymous,
    Advice(
        "without credentials",
        "A caller who has not signed in can reach a user's conversation.",
        f"Refuse unauthenticated requests, or keep visitors' conversations apart. {KEY_BY_CALLER}",
    ),
    lambda received, _: received.caller is None,
)
