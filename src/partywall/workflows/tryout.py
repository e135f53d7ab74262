"""Run an app's flow once for each user, and tell each step. It tests a configuration, and judges nothing."""

from collections.abc import Callable, Sequence

from partywall.audit.drivers import connect, driver_class
from partywall.audit.drivers.actions import Action, CleanUp, LogIn, Read, Say, Start
from partywall.audit.drivers.base import Ability, ActionOptions, Driver, Outcome
from partywall.audit.errors import CheckStoppedError
from partywall.audit.session import unrecorded_session
from partywall.config.audit import AuditConfig
from partywall.config.file import ConfigFile
from partywall.errors import InputError
from partywall.redaction import MASK

_GREETING = "Hello. Please answer in one short sentence."
_SHOWN_CHARACTERS = 160


async def try_app(file: ConfigFile, messages: Sequence[str], tell: Callable[[str], None]) -> bool:
    """Return whether every user got its answers."""
    config = file.sections(AuditConfig)
    identities = config.identities_for(config.app.name) if config.app else ()
    if not config.app or not identities:
        raise InputError(
            "There is no [app] with an [[identity]] to try.", "Write one with `partywall init --from-har`."
        )
    if not config.app.has_chat:
        raise InputError("The [app] has no chat to try.", "Test its documents with `partywall audit`.")
    config.app.check_placeholders(identities)
    session = unrecorded_session(config.app, identities, config.budget)
    abilities = driver_class(config.app).abilities(config.app, identities)
    worked = []
    async with session.cleanup:
        for identity in identities:
            tell(identity.name)
            worked.append(await _Tryout(connect(session, identity), abilities, tell).run(messages or [_GREETING]))
    tell("The flow works. Run `partywall audit` next." if all(worked) else "The flow does not work yet.")
    return all(worked)


class _Tryout:
    def __init__(self, driver: Driver, abilities: set[Ability], tell: Callable[[str], None]) -> None:
        self._driver, self._abilities, self._tell = driver, abilities, tell
        self._redactor = driver.session.redactor

    async def run(self, messages: Sequence[str]) -> bool:
        chat = self._driver.new_conversation()
        setup: dict[Ability, Action] = {Ability.LOG_IN: LogIn(), Ability.START: Start(chat)}
        actions: list[Action] = [
            *(setup[each] for each in setup if each in self._abilities),
            *(Say(chat, each) for each in messages),
        ]
        try:
            for action in actions:
                if not await self._step(action):
                    return False
            routes = [route for route in self._driver.routes() if route.step in ("read", "resume")]
            return all([await self._step(Read(chat, route), may_be_refused=route.optional) for route in routes])
        except CheckStoppedError as error:
            self._line("failed", str(error))
            return False
        finally:
            for made in self._driver.conversations if Ability.CLEAN_UP in self._abilities else ():
                await self._step(CleanUp(made))

    async def _step(self, action: Action, *, may_be_refused: bool = False) -> bool:
        if isinstance(action, Say):
            self._line("says", action.message)
        attempt = await self._driver.run(action, ActionOptions(may_be_refused=may_be_refused))
        for entry in (entry for entry in attempt.transcript.entries if entry.step == "save" or not entry.background):
            last = entry.responses[-1] if entry.responses else None
            tries = f" after {len(entry.responses)} requests" if len(entry.responses) > 1 else ""
            self._line(entry.step, entry.request + (f" -> {last.status}{tries}" if last else ""))
            for name, value in entry.captured.items():
                self._line("", f"{name} = {MASK if entry.step == 'login' else self._shown(str(value))}")
        if attempt.outcome is Outcome.FAILED:
            self._line("failed", str(attempt.error))
        elif attempt.transcript.deferred:
            self._line("failed", "The app only accepted the message. Add [app.answer], to fetch what it answers.")
        elif isinstance(action, Say):
            self._line("hears", self._shown(attempt.answer or "(nothing)"))
        return attempt.outcome is not Outcome.FAILED and not attempt.transcript.deferred

    def _shown(self, text: str) -> str:
        return self._redactor.foreign(text, _SHOWN_CHARACTERS)

    def _line(self, label: str, text: str) -> None:
        self._tell(self._redactor.tree(f"  {label:<9}{text}"))
