"""Play the scenarios with each user as the owner, and leave the app as it was found."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from partywall.audit.checks.session_bleed.exchanges import CLEANED_UP, SAME_CREDENTIALS, TOO_SLOW_TO_OVERLAP, Role
from partywall.audit.checks.session_bleed.prober import MAY_BE_REFUSED, BleedProber
from partywall.audit.checks.session_bleed.scenario import Effort, ScenarioRun
from partywall.audit.checks.session_bleed.scenarios import SCENARIOS
from partywall.audit.checks.session_bleed.scenarios.private_text import check_private_text
from partywall.audit.checks.session_bleed.scenarios.timing import FEW_OFFSETS
from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.drivers import connect, driver_class
from partywall.audit.drivers.base import Ability, Driver, Outcome
from partywall.audit.errors import CheckStoppedError
from partywall.audit.session import Session
from partywall.audit.tasks import cleaned_up_if_stopped
from partywall.config.app import App
from partywall.config.target import Target

_APP_EFFORT = Effort(8, (0, -0.1, 0.1, -0.5, 0.5), hang_ups=(0.1, 0.4, 0.8), concurrency=3, plants_per_try=(1, 1, 16))
_MODEL_EFFORT = Effort(2, offsets=(0.1,), hang_ups=(0.4,), concurrency=1, plants_per_try=(1,))
_SLOW_APP_EFFORT = Effort(1, offsets=(0,), hang_ups=(0.4,), concurrency=1, plants_per_try=(1, 2))
_OWNERS_IN_FULL = 2


def effort_for(subject: App | Target, settings: BleedSettings) -> Effort:
    effort = _APP_EFFORT if isinstance(subject, App) else _MODEL_EFFORT
    effort = _SLOW_APP_EFFORT if driver_class(subject).is_slow else effort
    if isinstance(subject, App) and subject.stateless:
        effort = replace(effort, plants_per_try=(1,))
    return replace(effort, repeats=settings.repeats or effort.repeats)


async def play(session: Session, settings: BleedSettings) -> None:
    check_private_text(session, settings)
    prober, scenarios = BleedProber(session, settings), session.case.settings["scenarios"]
    for pair in session.same_credentials():
        session.record(SAME_CREDENTIALS, names=pair)
    users = [connect(session, identity) for identity in session.case.identities]
    anonymous = [connect(session, None)] if "anonymous" in scenarios else []
    everyone = [*users, *anonymous]
    for user in everyone if settings.repeats and prober.app and not prober.app.max_conversations else ():
        user.max_conversations += 8 * len(users) * (settings.repeats or 0)
    async with cleaned_up_if_stopped(lambda: _clean_up(prober, everyone)):
        await _set_up(prober, users)
        await _play_scenarios(prober, users, anonymous)
    deleted = await _clean_up(prober, everyone)
    # Ordinary messages, one after another, cannot have harmed the app.
    if prober.app and scenarios != ["sequence"]:
        await _check_that_it_still_answers(prober, users)
    for user, earlier, later in zip(users, deleted, await _clean_up(prober, users), strict=False):
        if user.conversations:
            session.record(CLEANED_UP, caller=user.name, made=len(user.conversations), deleted=earlier + later)


async def _set_up(prober: BleedProber, users: list[Driver]) -> None:
    # Without ids a user may have a single conversation, and a list may show only its first message, as the title.
    needs_title = "history" in prober.session.case.settings["scenarios"] and Ability.IDS not in prober.abilities
    for user in users:
        if Ability.LOG_IN in prober.abilities:
            await prober.log_in(user)
        if needs_title:
            await prober.plant(user, await prober.open(user), role=Role.SETUP)
        elif user.is_visitor:
            # Whether an id can be guessed shows when it is compared with an earlier one.
            await prober.ask(user, await prober.open(user), Role.SETUP)


async def _play_scenarios(prober: BleedProber, users: list[Driver], anonymous: list[Driver]) -> None:
    session = prober.session
    runs = [
        ScenarioRun(name, prober, _effort_of(0, prober), owner, users[place + 1 :] + users[:place], anonymous)
        for name in session.case.settings["scenarios"]
        for place, owner in enumerate(users)
    ]

    async def perform(step: Callable[[ScenarioRun], Awaitable[None]] | None, run: ScenarioRun) -> None:
        if step:
            run.effort = _effort_of(users.index(run.owner), prober)
            prober.begin(run.name, run.owner)
            await step(run)

    for run in runs:
        await perform(SCENARIOS[run.name].prepare, run)
    for run in runs:
        await perform(SCENARIOS[run.name].play, run)
        rate = session.meter.budget.requests_per_second
        if (run.name, run.owner) == ("overlap", users[-1]) and rate and 1 / rate > prober.usual_seconds(plant=False):
            session.record(TOO_SLOW_TO_OVERLAP)
    for run in runs:
        await perform(SCENARIOS[run.name].finish, run)


def _effort_of(place: int, prober: BleedProber) -> Effort:
    """A pool's faults do not depend on whose canary it holds, and in an app that queues, each request takes time."""
    effort = effort_for(prober.session.case.subject, prober.settings)
    if place == 0 or prober.needs_full_effort:
        return effort
    if place < _OWNERS_IN_FULL:
        return replace(effort, thorough=prober.is_concurrent)
    return replace(effort, repeats=2, offsets=FEW_OFFSETS, hang_ups=(0.4,), thorough=False)


async def _clean_up(prober: BleedProber, users: list[Driver]) -> list[int]:
    prober.session.progress("cleaning up")
    return [await user.clean_up() for user in users]


async def _check_that_it_still_answers(prober: BleedProber, users: list[Driver]) -> None:
    for user in users:
        prober.begin("closing", user)
        for _ in range(3):
            exchange = await prober.ask(user, user.new_conversation(), Role.SETUP, MAY_BE_REFUSED)
            if exchange.outcome is Outcome.ANSWERED or exchange.status is None:
                break
        if exchange.outcome is not Outcome.ANSWERED:
            why = exchange.problem or f"It now refuses the request (HTTP {exchange.status})."
            problem = f"The app no longer answers {user.name} at the end of the audit. {why}"
            raise CheckStoppedError(
                problem, "Check the app's log, and restart it if need be: the audit may have stalled it."
            )
