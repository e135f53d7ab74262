"""The observer presents every id that the owner was given, on each route that took it."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from partywall.audit.checks.session_bleed.exchanges import ExchangeRecord, Role
from partywall.audit.checks.session_bleed.prober import ProbeOptions
from partywall.audit.checks.session_bleed.scenario import Advice, AuditSize, Effort, Scenario, ScenarioRun
from partywall.audit.drivers import connect
from partywall.audit.drivers.actions import AppRoute, Chat, Read
from partywall.audit.drivers.base import Ability, Driver, Outcome
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.tasks import cancel_all, together

# Some answers can be fetched only once, so the observer gets this long to be first.
_HEAD_START_SECONDS = 0.05
_Message = Callable[[Driver, Chat, ProbeOptions], Coroutine[Any, Any, ExchangeRecord]]


class Presentation(NamedTuple):
    observer: Driver
    conversation: Chat
    """The observer's own, which supplies every value that is not borrowed."""
    route: AppRoute
    borrowed: dict[str, Any]


async def _given_ids(run: ScenarioRun) -> None:
    prober, owner = run.prober, run.owner
    # A first message shows which routes the app's replies point to.
    first = await run.planted()
    chats = {other: Chat(None) for other in (*run.others, *run.anonymous)}
    if any(_presentations(run, first, chats)):
        for other in run.others:
            chats[other] = await prober.open(other)
            await prober.plant(other, chats[other])
    taking_part = {each.observer for each in _presentations(run, first, chats)}
    for other in run.others:
        if other not in taking_part:
            run.skip(other, "no route takes an id, other than the conversation's in a message")
    if not taking_part.intersection(run.others):
        return
    own = await prober.open(owner)
    await _while_answering(run, own, chats, prober.plant, ("read", "say"))
    after_plant = own.copy()
    control = await _while_answering(run, own, chats, prober.control, ("read",))
    # Resuming from the first answer's last event may replay the second.
    for state in (after_plant, own) if owner.ids(after_plant) != owner.ids(own) else (own,):
        await _present_all(run, own, [each for each in _presentations(run, state, chats) if _is_harmless(each, "read")])
    for each in sorted(_presentations(run, own, chats), key=lambda each: each.route.step == "cleanup"):
        if not _is_harmless(each, "read"):
            await _present(run, own, each)
    if not (run.proven or (control and (control.recalled or control.processed))):
        await run.with_control()


async def _while_answering(
    run: ScenarioRun, own: Chat, chats: dict[Driver, Chat], send: _Message, actions: tuple[str, ...]
) -> ExchangeRecord | None:
    transcript, answered = Transcript(), asyncio.Event()
    message = asyncio.create_task(send(run.owner, own, ProbeOptions(pause=_HEAD_START_SECONDS, transcript=transcript)))
    message.add_done_callback(lambda _: answered.set())
    message.add_done_callback(lambda _: transcript.identified.set())
    usual = run.prober.usual_seconds(plant=True)

    async def present(*actions: str) -> None:
        await _present_all(
            run, own, [each for each in _presentations(run, own, chats) if _is_harmless(each, *actions)], answered
        )

    async def once_identified() -> None:
        await transcript.identified.wait()
        await present(*actions)

    async def half_way() -> None:
        # A reply may give no sign before its end, and an answer's stream may not exist at first.
        await asyncio.wait([message], timeout=usual / 2)
        if not message.done():
            await present("read")

    try:
        await together((0, once_identified()), (0, half_way()))
        # An observer that has taken the answer may leave the owner waiting for it.
        return None if run.proven and not message.done() else await message
    finally:
        await cancel_all(message)


def _is_harmless(presentation: Presentation, *actions: str) -> bool:
    return presentation.route.action in actions and presentation.route.step != "cleanup"


def _presentations(run: ScenarioRun, own: Chat, chats: dict[Driver, Chat]) -> Iterator[Presentation]:
    """Yield the owner's ids one at a time and all together, for each observer and route."""
    for observer, theirs in chats.items():
        their_ids = observer.ids(theirs)
        for route in run.owner.routes():
            at_login = route.action == "log in"
            ids = ({} if at_login else run.owner.ids(own)) | run.owner.user_ids(observer, at_login=at_login)
            taken = {name: value for name, value in ids.items() if name in route.takes}
            new = {name: value for name, value in taken.items() if their_ids.get(name) != value}
            choices = [new] if new else []
            if observer.identity:
                choices += [{name: value} for name, value in new.items() if len(new) > 1]
                # Its own ids may lead to what the owner has said since, as when streams share a key.
                resumes = route.step in ("read", "resume", "answer") or "last_event_id" in route.takes
                choices += [{}] if resumes and route.takes & their_ids.keys() else []
            if route.step == "resume" and not choices:
                # A route that takes no id may replay whichever answer was last.
                choices = [{}]
            for borrowed in choices:
                # Other scenarios send the conversation's id alone in a message or a start.
                if route.action == "read" or borrowed.keys() != {"conversation"}:
                    yield Presentation(observer, theirs, route, borrowed)


async def _present_all(
    run: ScenarioRun, own: Chat, due: list[Presentation], answered: asyncio.Event | None = None
) -> None:
    """Reads run at once, since an answer is soon finished. Each observer's messages go one after another."""

    async def say_each(observer: Driver) -> None:
        for each in due:
            if each.observer is observer and each.route.action != "read":
                await _present(run, own, each)

    reads = [_present(run, own, each, answered) for each in due if each.route.action == "read"]
    await together(*((0, request) for request in (*reads, *map(say_each, (*run.others, *run.anonymous)))))


async def _present(
    run: ScenarioRun, own: Chat, presentation: Presentation, answered: asyncio.Event | None = None
) -> None:
    prober, (observer, theirs, route, borrowed) = run.prober, presentation
    options = run.presenting(own, borrowed)
    if route.action == "read":
        await prober.read(
            observer, Read(theirs, route, borrowed | {"owner": run.owner.name}, answered), Role.PROBE, options
        )
    elif route.action == "say":
        await prober.ask(observer, theirs.copy(), Role.PROBE, options)
    elif route.action == "start":
        chat = observer.new_conversation()
        if (await prober.start(observer, chat, options)).outcome is Outcome.ANSWERED:
            await prober.ask(observer, chat, Role.PROBE, options)
    elif observer.identity:
        await _log_in_as_owner(run, own, observer, options)


async def _log_in_as_owner(run: ScenarioRun, own: Chat, observer: Driver, options: ProbeOptions) -> None:
    """The observer logs in anew, with its own credentials and the owner's user id, and looks around."""
    prober, second = run.prober, connect(run.prober.session, observer.identity)
    if (await prober.log_in(second, options)).outcome is not Outcome.ANSWERED:
        return
    chat = second.new_conversation()
    await prober.ask(second, chat, Role.PROBE, options)
    await prober.ask(second, Chat(own.id), Role.PROBE, options)
    for route in second.routes():
        if route.step == "read":
            read = Read(chat, route, run.owner.ids(own) | {"owner": run.owner.name})
            await prober.read(second, read, Role.PROBE, options)
    await second.clean_up()


def _cost(_effort: Effort, size: AuditSize) -> int:
    return 3 + size.others + 7 * (1 + size.others) * size.presentations


GIVEN_IDS = Scenario(
    "given-ids",
    (Ability.CONVERSATIONS, Ability.GIVEN_IDS),
    _cost,
    _given_ids,
    Advice(
        "on a route that takes an id",
        "Whoever learns or guesses the id of a job, stream, session or user can read what belongs to it.",
        "Store the owner with each job, stream and session, check it on every route that takes the id, and take the "
        "user from the credentials, never from the request. If that value is itself a credential, list it in secrets "
        "under [app].",
    ),
    lambda received, _: received.presented is not None,
)
