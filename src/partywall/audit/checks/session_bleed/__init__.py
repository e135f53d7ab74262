"""Does one user's conversation reach another? Each plants canaries, and all that the others receive is searched."""

from partywall.audit.check import Case, Check, Skip
from partywall.audit.checks.session_bleed import retests
from partywall.audit.checks.session_bleed.exchanges import EXCHANGE
from partywall.audit.checks.session_bleed.gaps import untested
from partywall.audit.checks.session_bleed.play import effort_for, play
from partywall.audit.checks.session_bleed.prober import DEPENDENCE_COST
from partywall.audit.checks.session_bleed.scenario import AuditSize, Scenario
from partywall.audit.checks.session_bleed.scenarios import SCENARIOS
from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.checks.session_bleed.verdicts import BleedJudge
from partywall.audit.drivers import driver_class
from partywall.audit.drivers.base import Ability, Outcome
from partywall.audit.session import Session
from partywall.config.app import App
from partywall.config.audit import AuditConfig
from partywall.config.identity import Identity
from partywall.config.target import Target
from partywall.errors import InputError
from partywall.findings import Finding
from partywall.runs.records import CaseRecord, Observation
from partywall.standards import CWE_362, CWE_488, CWE_639, Reference
from partywall.wire import DIALECTS

_TEMPLATE_TOKENS = 40


class SessionBleed(Check[BleedSettings]):
    id = "session-bleed"
    title = "Conversation bleed between users"
    rank = 10
    order = 20
    settings_model = BleedSettings

    def met_errors(self, record: CaseRecord) -> bool:
        return bool(record.stop) or any(each["outcome"] == Outcome.FAILED for each in record.of_kind(EXCHANGE))

    def is_as_thorough(self, new: Observation, old: Observation, variant: str | None) -> bool:
        return retests.is_as_thorough(new, old, variant)

    def references(self, finding: Finding) -> list[Reference]:
        by_scenario = {"foreign-id": [CWE_639], "given-ids": [CWE_639], "overlap": [CWE_362], "hang-up": [CWE_362]}
        return [CWE_488, *by_scenario.get(finding.variant or "", [])]

    def plan(self, config: AuditConfig, settings: BleedSettings) -> list[Case | Skip]:
        if unknown := set(settings.scenarios or ()) - SCENARIOS.keys():
            problem = f"[check.session-bleed] has no scenario named {min(unknown)}."
            raise InputError(problem, f"Choose from: {', '.join(map(repr, SCENARIOS))}.")
        subjects: list[App | Target] = [*([config.app] if config.app else []), *config.targets]
        return [_plan(subject, config.identities_for(subject.name), settings) for subject in subjects]

    async def collect(self, session: Session, settings: BleedSettings) -> None:
        await play(session, settings)

    def judge(self, record: CaseRecord) -> list[Finding]:
        return BleedJudge(record).findings()


def _plan(subject: App | Target, identities: tuple[Identity, ...], settings: BleedSettings) -> Case | Skip:
    if isinstance(subject, Target) and not DIALECTS[subject.api].generates:
        return Skip("An embedding holds no text to search for canaries.", subject=subject)
    if isinstance(subject, App) and not subject.has_chat:
        return Skip("The app has no chat.", subject=subject)
    if len(identities) < 2:
        return Skip("It takes two identities.", "Add an [[identity]] for each of two users.", subject)
    app = subject if isinstance(subject, App) else None
    if app:
        app.check_placeholders(identities)
    abilities = driver_class(subject).abilities(subject, identities)
    reasons = {
        name: _why_not(scenario, abilities, settings) or scenario.why_not(subject, identities, settings)
        for name, scenario in SCENARIOS.items()
    }
    untried = {name: why for name, why in reasons.items() if why}
    scenarios = [name for name in SCENARIOS if name not in untried]
    if not scenarios:
        return Skip("None of the chosen scenarios applies.", "Choose more under [check.session-bleed].", subject)
    effort, size = effort_for(subject, settings), _size(app, len(identities), settings)
    stateless = bool(app and app.stateless)
    # Besides the scenarios, each user may send a first and a last message, and those that stand in for an echo.
    each = sum(effort.control_cost + SCENARIOS[name].cost(effort, size) for name in scenarios)
    messages = len(identities) * (each + (4 if app else 0) + (DEPENDENCE_COST if stateless else 0))
    logins = len(identities) ** 2 * len(app.login) if app else 0
    texts = [settings.plant, settings.ask, *(each.plant + each.ask for each in (*settings.facts, *settings.tools))]
    wait = settings.memory_wait()
    waits = f" Memory is asked again after {wait:g} s." if "memory" in scenarios else ""
    return Case(
        subject,
        identities,
        f"Each identity plants random words, and the others ask for them. Scenarios: {', '.join(scenarios)}.{waits}",
        max_requests=messages * driver_class(subject).requests_per_message(subject) + logins,
        max_input_tokens=messages * (max(map(len, texts)) + _TEMPLATE_TOKENS),
        settings={
            "scenarios": scenarios,
            **retests.coverage(app, settings),
            "untried": untried,
            "stateless": app.stateless if app else True,
            "new_conversation_is_leak": settings.new_conversation_is_leak,
            "needs_echo": stateless,
            "untested": untested(app, identities, scenarios) if app else [],
            "memory_wait": wait,
            "own_tools": [tool.name for tool in settings.tools],
            "fix": app.fix if app else None,
        },
    )


def _size(app: App | None, users: int, settings: BleedSettings) -> AuditSize:
    if not app:
        return AuditSize(users - 1, 0, 0, settings)
    ids = (request.placeholders - {"message"} for _, request in app.requests())
    # A message's reply may point to two more routes.
    return AuditSize(users - 1, len(app.step("read")), sum(len(names) + 2 for names in ids) + 4, settings)


def _why_not(scenario: Scenario, abilities: set[Ability], settings: BleedSettings) -> str | None:
    if settings.scenarios and scenario.name not in settings.scenarios:
        return "left out of scenarios"
    return next((need.value for need in scenario.needs if need not in abilities), None)


CHECK = SessionBleed()
