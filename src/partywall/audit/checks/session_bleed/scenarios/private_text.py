"""Data that was there before: an identity must be shown the text that it declares, and never another's."""

from collections.abc import Sequence
from dataclasses import replace

from partywall.audit.canaries import find_in_text
from partywall.audit.checks.session_bleed.exchanges import Role
from partywall.audit.checks.session_bleed.results import PairEvidence, ScenarioResult
from partywall.audit.checks.session_bleed.scenario import Advice, Scenario, ScenarioRun
from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.drivers.base import Ability, Driver
from partywall.audit.errors import CheckStoppedError
from partywall.audit.session import Session
from partywall.audit.tasks import together
from partywall.config.app import App
from partywall.config.identity import Identity
from partywall.config.target import Target

NAME = "private-text"
_OFFSETS = (-0.2, 0.2, 0)


def check_private_text(session: Session, settings: BleedSettings) -> None:
    """Refuse text that a sound app could rightly show to someone else."""
    identities, subject = session.case.identities, session.case.subject
    held = [session.credentials[identity.name] for identity in identities]
    sent = [settings.model_dump(), getattr(subject, "body", None), [[each.name, each.tenant] for each in identities]]
    sent += [[each.values, each.headers, each.body] for each in held]
    for identity, own in zip(identities, held, strict=True):
        declared = [each.private_text for each in held if each is not own]
        if find_in_text(own.private_text, "\n".join(map(str, (*sent, *declared)))):
            problem = f"The private_text of {identity.name} is also in another identity's, or in what the audit sends."
            raise CheckStoppedError(problem, "Choose text that only this account holds.")


async def _ask(run: ScenarioRun, user: Driver, role: Role) -> None:
    await run.prober.ask(user, await run.prober.open(user), role, text=run.prober.settings.private_text_ask)


def _declares(user: Driver) -> bool:
    return bool(user.identity and user.identity.declares_text)


async def _ask_first(run: ScenarioRun) -> None:
    """Nothing has been planted yet that could push the text out of an answer, or into a cache."""
    if _declares(run.owner):
        await _ask(run, run.owner, Role.OTHER)
        for other in run.others:
            await _ask(run, other, Role.PROBE)


async def _ask_together(run: ScenarioRun) -> None:
    prober, scenarios = run.prober, run.prober.session.case.settings["scenarios"]
    overlaps = Ability.OVERLAP in prober.abilities and "overlap" in scenarios
    for other in run.others:
        if not _declares(run.owner):
            run.skip(other, f"{run.owner.name} has no private_text")
            continue
        for offset in _OFFSETS if overlaps and not run.proven else ():
            delay = offset * prober.usual_seconds(plant=False)
            await together((-delay, _ask(run, run.owner, Role.OTHER)), (delay, _ask(run, other, Role.PROBE)))


def _judge(evidence: PairEvidence) -> ScenarioResult:
    result, owner = evidence.without_controls(), evidence.owner
    if result.state != "held":
        return result
    if any(e.caller == owner and e.saw_private_text for e in evidence.all_exchanges):
        return replace(result, note=f"{result.note}, and {owner} saw its own")
    return ScenarioResult(
        "unresolved",
        f"{owner} was never shown its own private_text. It may be getting another user's data in its place.",
        "Look for a cache or a client that users share. If there is none, check that the account holds that text, and "
        "set private_text_ask under [check.session-bleed] to a question that shows it.",
    )


def _why_not(_subject: App | Target, identities: Sequence[Identity], _settings: BleedSettings) -> str | None:
    return None if any(each.declares_text for each in identities) else "no identity has private_text"


PRIVATE_TEXT = Scenario(
    NAME,
    (),
    lambda _, size: 1 + size.others * (1 + 2 * len(_OFFSETS)),
    _ask_together,
    Advice(
        "that only its account holds",
        "One user is shown data from another's account.",
        "Look for a tool whose results are cached without the user in the key, or a shared client on which each "
        "request sets its credentials. Make a client for each request.",
    ),
    lambda _received, _planted: False,
    prepare=_ask_first,
    judge=_judge,
    why_not=_why_not,
)
