"""The observer keeps its connections open, and says nothing, while the owner talks."""

from partywall.audit.checks.session_bleed.exchanges import Role
from partywall.audit.checks.session_bleed.prober import MAY_BE_REFUSED, ORDINARY
from partywall.audit.checks.session_bleed.scenario import Advice, Scenario, ScenarioRun
from partywall.audit.drivers.actions import Chat, Listen
from partywall.audit.drivers.base import Ability, Driver
from partywall.audit.tasks import together

_LATE_FRAMES_SECONDS = 0.2


async def _listen(run: ScenarioRun) -> None:
    prober = run.prober

    async def listen(user: Driver, conversation: Chat, role: Role, seconds: float) -> None:
        draft = prober.draft(user, role, "(listen)", conversation)
        await prober.perform(user, draft, Listen(conversation, seconds), ORDINARY if user.identity else MAY_BE_REFUSED)

    listeners = {other: await prober.open(other) for other in run.others}
    listeners |= {each: each.new_conversation() for each in run.anonymous}
    for user, conversation in listeners.items():
        await listen(user, conversation, Role.SETUP, 0)
    # The owner's message and then its answer each hold a canary, and either may be sent to everyone.
    await run.with_control()
    await together(*((0, listen(*each, Role.PROBE, _LATE_FRAMES_SECONDS)) for each in listeners.items()))


LISTEN = Scenario(
    "listen",
    (Ability.CONVERSATIONS, Ability.LISTEN),
    lambda _, size: 3 * (1 + size.others),
    _listen,
    Advice(
        "by only listening",
        "The app sends one user's messages or answers to other users' connections.",
        "Send each frame to the connection that asked, or to a room of that user alone, and never to all.",
    ),
    lambda received, _: received.sent == "(listen)",
)
