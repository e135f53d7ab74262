"""The interface of every driver: it declares its abilities, performs actions, and says how each one went."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Any, ClassVar

from partywall.audit.drivers.actions import Action, AppRoute, Chat, CleanUp
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.errors import CheckStoppedError, TargetError
from partywall.audit.retries import back_off, retry_after
from partywall.audit.session import Session
from partywall.audit.tasks import finish_all
from partywall.config.identity import Identity

REFUSALS = (301, 302, 303, 307, 308, 400, 401, 403, 404, 405, 409, 410, 422)
BUSY = (408, 409, 425, 429, 502, 503, 504)
# These judge the request itself. A 403 or 404 may depend on what one worker of a pool holds.
_REFUSED_BY_EVERY_WORKER = (400, 401, 422)
_LONGEST_WAIT_SECONDS = 60
_MOST_CONVERSATIONS = 500
_CLEAN_UPS_AT_ONCE = 4


class Ability(Enum):
    """Something that a driver can do. The value tells a user why a scenario that needs it was not tried."""

    CONVERSATIONS = "they apply only to an app"
    IDS = "the request has no {{conversation}}"
    NO_ID = "the framework's page always makes an id"
    NULL_ID = "the request is not JSON"
    LOG_IN = "no login is listed under [app]"
    START = "no start is listed under [app]"
    READ = "no pages are listed under [app]"
    ANONYMOUS = "the app cannot be reached without an identity"
    OVERLAP = "requests cannot overlap"
    HANG_UP = "a request cannot be abandoned"
    GIVEN_IDS = "ids cannot be presented in this way of reaching the app"
    LISTEN = "no connection stays open"
    CLEAN_UP = "no cleanup is listed under [app]"


class Outcome(StrEnum):
    ANSWERED = "answered"
    REFUSED = "refused"
    """The request was turned away, where a sound app may do so."""
    FAILED = "failed"
    HUNG_UP = "hung-up"


@dataclass(frozen=True)
class ActionOptions:
    may_be_refused: bool = False
    hang_up_after: float | None = None
    """Seconds from sending the request to disconnecting."""

    def accepts(self, error: TargetError) -> bool:
        """Say whether the error is a refusal that a sound app may give."""
        return self.may_be_refused and error.status in REFUSALS


@dataclass(repr=False)
class Attempt:
    transcript: Transcript
    outcome: Outcome = Outcome.HUNG_UP
    answer: str | None = None
    """The answer's text, where the action was a message."""
    error: TargetError | None = None

    @property
    def retried(self) -> bool:
        return self.transcript.retried

    @property
    def final(self) -> bool:
        """Whether every worker of a pool would treat the same request in the same way."""
        return self.outcome is Outcome.FAILED or self.transcript.status in _REFUSED_BY_EVERY_WORKER

    @property
    def contended(self) -> bool:
        """Whether the app was busy with another request."""
        return self.retried or self.transcript.status == 409


class Driver(ABC):
    retries: ClassVar[int] = 3
    is_slow: ClassVar[bool] = False
    """Whether each conversation costs seconds, so that scenarios should make few."""

    def __init__(self, session: Session, identity: Identity | None) -> None:
        self.session = session
        self.identity = identity
        self.name = identity.name if identity else None
        self.conversations: list[Chat] = []
        """Those that it has created in the app."""
        self.max_conversations: int = getattr(session.case.subject, "max_conversations", None) or _MOST_CONVERSATIONS
        self._cleaned = 0

    @classmethod
    @abstractmethod
    def abilities(cls, subject: Any, identities: Sequence[Identity]) -> set[Ability]:
        """Say what can be done with this app or target. It is called while planning, so it sends nothing."""

    @abstractmethod
    async def perform(self, action: Action, transcript: Transcript) -> str | None:
        """Try once, keep all that comes back in `transcript`, and return a message's answer or raise TargetError."""

    @classmethod
    def requests_per_message(cls, subject: Any) -> int:
        """Bound the requests of one message in a new conversation, for the plan."""
        return 1

    @property
    def is_visitor(self) -> bool:
        """Whether it has no account, so that an unguessable id is all that can protect its conversations."""
        return False

    def new_conversation(self) -> Chat:
        return Chat(None, own=True)

    def ids(self, chat: Chat) -> dict[str, Any]:
        """Return the ids that it was given in a conversation, by name. Credentials are never among them."""
        return {} if chat.id is None else {"conversation": chat.id}

    def user_ids(self, observer: "Driver", *, at_login: bool = False) -> dict[str, Any]:
        """Return the fields that name this user, which `observer` could send beside its own credentials."""
        return {}

    def routes(self) -> list[AppRoute]:
        return []

    def note_recall(self, *, worked: bool) -> None:  # noqa: B027
        """Learn whether the app remembered a conversation."""

    async def close(self) -> None:  # noqa: B027
        """Release the driver's connections."""

    async def run(
        self, action: Action, options: ActionOptions | None = None, transcript: Transcript | None = None
    ) -> Attempt:
        """Perform an action, again while the app is busy. Pass a `transcript` to have it even after cancellation."""
        options, attempt = options or ActionOptions(), Attempt(transcript or Transcript())
        trying = asyncio.create_task(self._try(action, options, attempt))
        timer = asyncio.create_task(_hang_up(trying, attempt.transcript, options.hang_up_after))
        try:
            await trying
        except asyncio.CancelledError:
            if not timer.done() or (caller := asyncio.current_task()) is None or caller.cancelling():
                raise
        finally:
            timer.cancel()
            attempt.transcript.identified.set()
        return attempt

    async def clean_up(self) -> int:
        """Finish and delete the conversations that were made, as far as the app allows. Return how many are gone."""
        pending, deleted = self.conversations[self._cleaned :], 0
        self._cleaned = len(self.conversations)
        for first in range(0, len(pending), _CLEAN_UPS_AT_ONCE):
            batch = (self.run(CleanUp(chat)) for chat in pending[first : first + _CLEAN_UPS_AT_ONCE])
            attempts = await finish_all(batch)
            deleted += sum(bool(attempt.answer) for attempt in attempts)
            if any(attempt.error and attempt.error.status is None for attempt in attempts):
                break
        return deleted

    def check_conversation_limit(self) -> None:
        """Call this before creating a conversation, and `note_created` afterwards."""
        if len(self.conversations) >= self.max_conversations:
            problem = (
                f"{self.name or 'The anonymous caller'} has made {self.max_conversations} conversations, its limit."
            )
            raise CheckStoppedError(problem, "Raise max_conversations under [app], or choose fewer scenarios.")

    def note_created(self, chat: Chat) -> None:
        self.conversations.append(chat)

    async def _try(self, action: Action, options: ActionOptions, attempt: Attempt) -> None:
        try:
            attempt.answer = await self._perform_with_retries(action, options, attempt.transcript)
        except TargetError as error:
            attempt.outcome, attempt.error = Outcome.REFUSED if options.accepts(error) else Outcome.FAILED, error
        else:
            attempt.outcome = Outcome.ANSWERED

    async def _perform_with_retries(self, action: Action, options: ActionOptions, transcript: Transcript) -> str | None:
        for failures in range(1, self.retries + 1):
            try:
                return await self.perform(action, transcript)
            except TargetError as error:
                if options.accepts(error) or error.status not in BUSY:
                    raise
                asked = retry_after(transcript.responses[-1].headers) if transcript.responses else None
                await back_off(error, failures, asked, self.session.meter, _LONGEST_WAIT_SECONDS)
                transcript.retried = True
        return await self.perform(action, transcript)


async def _hang_up(request: asyncio.Task[None], transcript: Transcript, delay: float | None) -> None:
    await (asyncio.Event() if delay is None else transcript.sent).wait()
    await asyncio.sleep(delay or 0)
    request.cancel()
