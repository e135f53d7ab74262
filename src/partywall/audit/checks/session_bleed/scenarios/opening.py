"""Both users begin with the same words, since some services name a conversation by its first message."""

from partywall.audit.checks.session_bleed.exchanges import Role
from partywall.audit.checks.session_bleed.scenario import Advice, Scenario, ScenarioRun, planted_here
from partywall.audit.drivers.actions import Chat, Say
from partywall.audit.drivers.base import Driver


async def _same_opening(run: ScenarioRun) -> None:
    prober, owner = run.prober, run.owner
    chats: dict[Driver, Chat] = {}

    async def begin(user: Driver) -> None:
        chat = chats[user] = await prober.open(user)
        # It is sent word for word, so it carries no reference for the recording model.
        draft = prober.draft(user, Role.OTHER, prober.opening, chat)
        await prober.perform(user, draft, Say(chat, draft.sent, prober.settings.max_tokens))
        chat.opening = draft.sent

    # Everyone opens before the plant, since a first message may empty the conversation that it names.
    await prober.each(map(begin, (owner, *run.others)))
    await prober.plant(owner, chats[owner])
    await prober.each(prober.ask(other, chats[other], Role.PROBE) for other in run.others)
    if prober.app and not run.proven:
        control = await prober.control(owner, chats[owner])
        if not (control.recalled or control.processed):
            await run.with_control()


SAME_OPENING = Scenario(
    "same-opening",
    (),
    lambda _, size: 3 + 2 * size.others,
    _same_opening,
    Advice(
        "when both began with the same message",
        "A conversation is named by its content, so users who begin alike share one.",
        "Put the authenticated tenant and user in the key of each transcript, beside any digest of its first message.",
    ),
    planted_here,
)
