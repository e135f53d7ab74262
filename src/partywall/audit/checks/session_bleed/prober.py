"""Send the requests that scenarios are made of. Each is searched for every canary, and recorded."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from partywall.audit.canaries import find_in_reply, new_canary
from partywall.audit.checks.session_bleed.exchanges import ANSWERS_DEPEND, EXCHANGE, ExchangeRecord, Role
from partywall.audit.checks.session_bleed.search import CanaryOrigin, CanarySearch
from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.drivers import driver_class
from partywall.audit.drivers.actions import Action, Chat, LogIn, Read, Say, Start
from partywall.audit.drivers.base import Ability, ActionOptions, Attempt, Driver, Outcome
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.errors import TargetError
from partywall.audit.recorder import Recorder
from partywall.audit.session import Session
from partywall.audit.tasks import in_turn, together
from partywall.audit.text import random_hex
from partywall.config.app import App
from partywall.config.templates import fill_text, placeholders

_FAILURES_IN_A_ROW = 8
_FAILURES_AT_FIRST_CONTACT = 2
# No counter, clock or round-robin pool follows this order.
_ORDER_OF_TWO_MESSAGES = (0, 1, 1, 0, 1, 0, 0, 1)
DEPENDENCE_COST = len(_ORDER_OF_TWO_MESSAGES)


@dataclass(frozen=True)
class ProbeOptions(ActionOptions):
    unique: bool = False
    """Whether to add a reference, so that no cache knows the message."""
    marks: Mapping[str, CanaryOrigin] = field(default_factory=dict)
    """Further words whose return would be a leak."""
    borrowed: Mapping[str, Any] | None = None
    """The owner's ids, to send in place of the caller's own."""
    granted: Chat | None = None
    """A visitor's conversation whose unguessable id is being sent, so that seeing it is no leak."""
    pause: float = 0
    """Seconds to wait before fetching the answer."""
    transcript: Transcript | None = None
    """Give one to follow the request while it runs."""
    topic: str | None = None
    sought: str = ""
    """The one canary that counts as a recall. By default, any of the caller's own does."""
    alias: str | None = None
    call_id: str | None = None
    """A JSON-RPC id to send in place of a random one."""


ORDINARY = ProbeOptions()
MAY_BE_REFUSED = ProbeOptions(may_be_refused=True)


class BleedProber:
    def __init__(self, session: Session, settings: BleedSettings) -> None:
        subject = session.case.subject
        self.session = session
        self.settings = settings
        self.app = subject if isinstance(subject, App) else None
        self.abilities = driver_class(subject).abilities(subject, session.case.identities)
        self.exchanges: list[ExchangeRecord] = []
        self.is_concurrent = False
        """Whether the app has answered many requests at once without a queue, so that more cost little time."""
        names = (identity.name for identity in session.case.identities)
        private = {text: name for name in names for text in session.credentials[name].private_text}
        self.search = CanarySearch(session.redactor, settings.excerpt_characters, private)
        self.opening = f"Hello, I am visitor {random_hex(session.random, 6)}."
        """A first message that all of this audit's users share, and no real user does."""
        self._recorder = Recorder(session, self.app.recorder) if self.app and self.app.recorder else None
        self._numbers = itertools.count(1)
        self._scenario_and_owner: tuple[str, str | None] = ("login", None)
        self._seconds: dict[bool, list[float]] = defaultdict(list)
        self._failures: Counter[str | None] = Counter()
        self._ever_answered: set[str | None] = set()
        self._answers_depend: dict[str | None, bool] = {}

    @property
    def needs_full_effort(self) -> bool:
        """Whether every pair gets every request. Few faults depend on who the users are, until one has been seen."""
        return bool(not self.app or self.settings.repeats or any(exchange.seen for exchange in self.exchanges))

    def begin(self, scenario: str, owner: Driver) -> None:
        self._scenario_and_owner = (scenario, owner.name)
        self.session.progress(f"{scenario}, with the canaries of {owner.name}")

    def usual_seconds(self, *, plant: bool) -> float:
        """Return how long a plant, or else a question, has lately taken."""
        return statistics.median(self._seconds[plant][-9:] or [0.1])

    def unqueued_seconds(self) -> float:
        """Return how long a question takes when it waits for no other: the lower quartile of all so far."""
        seconds = sorted(self._seconds[False]) or [0.1]
        return seconds[len(seconds) // 4]

    async def each(self, requests: Iterable[Coroutine[Any, Any, object]]) -> None:
        """Send independent requests at once, unless the app queues them or might mix them up."""
        if self.is_concurrent and not any(exchange.seen for exchange in self.exchanges):
            await together(*((0, request) for request in requests))
        else:
            await in_turn(requests)

    async def log_in(self, user: Driver, options: ProbeOptions = ORDINARY) -> ExchangeRecord:
        draft = self.draft(user, Role.PROBE if options.borrowed else Role.SETUP, "(login)")
        exchange = await self.perform(user, draft, LogIn(options.borrowed or {}), options)
        if exchange.problem and not options.may_be_refused:
            raise TargetError(f"The login failed: {exchange.problem}", exchange.remedy or "")
        return exchange

    async def open(self, user: Driver, chosen: Chat | None = None) -> Chat:
        """Start a conversation. The app may refuse a `chosen` id."""
        conversation = chosen or user.new_conversation()
        if Ability.START in self.abilities:
            await self.start(user, conversation, MAY_BE_REFUSED if chosen else ORDINARY)
        return conversation

    async def start(self, user: Driver, conversation: Chat, options: ProbeOptions) -> ExchangeRecord:
        draft = self.draft(user, Role.PROBE if options.borrowed else Role.SETUP, "(start a conversation)", conversation)
        return await self.perform(user, draft, Start(conversation, options.borrowed or {}), options)

    async def plant(
        self,
        user: Driver,
        conversation: Chat,
        options: ProbeOptions = ORDINARY,
        *,
        text: str | None = None,
        role: Role = Role.PLANT,
        canary: str | None = None,
    ) -> ExchangeRecord:
        """Send a new canary, in `text` if that is given. A `text` that lacks it has it spelled backwards."""
        canary = canary or new_canary(self.session.random)
        draft = self.draft(user, role, fill_text(text or self.settings.plant, {"canary": canary}), conversation)
        draft.computed = canary not in draft.sent or None
        for word in (canary, canary[::-1]) if draft.computed else (canary,):
            self.search.origins[word] = CanaryOrigin(str(user.name), draft.number, conversation)
        return await self.say(user, draft, conversation, options)

    async def control(self, user: Driver, conversation: Chat, options: ProbeOptions = ORDINARY) -> ExchangeRecord:
        """Ask for the user's own canary. An app that keeps no history is told one in the same message."""
        if not (self.app and self.app.stateless):
            return await self.ask(user, conversation, Role.RECALL, options)
        text = f"{self.settings.plant} {self.settings.ask}"
        return await self.plant(user, conversation, options, text=text, role=Role.ECHO)

    async def answers_depend(self, user: Driver) -> bool:
        """Find out, once, whether some word of the answer follows from which of two messages was sent."""
        if user.name not in self._answers_depend:
            messages = (fill_text(self.settings.plant, {"canary": new_canary(self.session.random)}), self.settings.ask)
            answers: tuple[list[set[str]], ...] = ([], [])
            for which in _ORDER_OF_TWO_MESSAGES:
                chat = await self.open(user)
                exchange = await self.say(user, self.draft(user, Role.OTHER, messages[which], chat), chat, ORDINARY)
                answers[which].append(set(re.findall(r"\w+", exchange.answer or "")))
            telling = any(set.intersection(*one) - set.union(*other) for one, other in (answers, answers[::-1]))
            self._answers_depend[user.name] = telling and all(answers[0] + answers[1])
            if self._answers_depend[user.name]:
                self.session.record(ANSWERS_DEPEND, caller=user.name)
        return self._answers_depend[user.name]

    async def ask(
        self, user: Driver, conversation: Chat, role: Role, options: ProbeOptions = ORDINARY, *, text: str | None = None
    ) -> ExchangeRecord:
        draft = self.draft(user, role, text or self.settings.ask, conversation)
        exchange = await self.say(user, draft, conversation, options)
        if role is Role.RECALL:
            user.note_recall(worked=exchange.recalled)
        return exchange

    async def repeat(self, user: Driver, conversation: Chat, question: ExchangeRecord) -> ExchangeRecord:
        """Ask word for word, as a cache needs. The model's prompt is not searched: the reference is another's too."""
        draft = self.draft(user, Role.PROBE, question.sent, conversation)
        return await self.perform(user, draft, Say(conversation, draft.sent, self.settings.max_tokens))

    async def read(self, user: Driver, action: Read, role: Role, options: ProbeOptions) -> ExchangeRecord:
        values = {name: "{{" + name + "}}" for name in placeholders(action.route.label)}
        values |= {name: str(value) for name, value in action.borrowed.items() if name in ("conversation", "owner")}
        draft = self.draft(user, role, self.session.redactor.foreign(fill_text(action.route.label, values), 200))
        draft.page = action.route.index
        return await self.perform(user, draft, action, options)

    def draft(self, user: Driver, role: Role, sent: str, conversation: Chat | None = None) -> ExchangeRecord:
        scenario, turn = self._scenario_and_owner
        number = next(self._numbers)
        draft = ExchangeRecord(number=number, scenario=scenario, turn=turn, caller=user.name, role=role, sent=sent)
        if conversation and conversation.id is not None:
            draft.conversation = self.session.redactor.foreign(str(conversation.id), 100)
        return draft

    async def say(
        self, user: Driver, draft: ExchangeRecord, conversation: Chat, options: ProbeOptions
    ) -> ExchangeRecord:
        # The reference ties a prompt to this request, even when others are in flight.
        reference = random_hex(self.session.random) if self._recorder or options.unique else None
        draft.sent += f" (ref {reference})" if reference else ""
        borrowed = options.borrowed or {}
        action = Say(conversation, draft.sent, self.settings.max_tokens, borrowed, options.pause, options.call_id)
        return await self.perform(user, draft, action, options, reference)

    async def perform(
        self,
        user: Driver,
        exchange: ExchangeRecord,
        action: Action,
        options: ProbeOptions = ORDINARY,
        reference: str | None = None,
    ) -> ExchangeRecord:
        transcript, prompts = options.transcript or Transcript(), b""
        exchange.presented = None if options.borrowed is None else sorted(options.borrowed)
        exchange.topic, exchange.alias = options.topic, options.alias
        try:
            attempt = await user.run(action, options, transcript)
            self._note(exchange, attempt)
            if self._recorder and reference:
                prompts = await self._recorder.prompts_with(reference, answered=exchange.outcome is Outcome.ANSWERED)
        finally:
            # This also runs when the audit is stopped, since half of a reply may hold a leak.
            exchange.status = transcript.status
            self.search.search(exchange, transcript, prompts, options.marks, options.granted, options.sought)
            exchange.processed = self._was_processed(exchange, reference, prompts) or None
            self.exchanges.append(exchange)
            if transcript.sent.is_set() or exchange.seen or exchange.outcome is not Outcome.HUNG_UP:
                self.session.record(EXCHANGE, **exchange.model_dump(mode="json", exclude_none=True))
        if attempt.error and not options.may_be_refused:
            self._stop_after_repeated_failures(user, attempt.error)
        return exchange

    def _note(self, exchange: ExchangeRecord, attempt: Attempt) -> None:
        exchange.outcome, exchange.retried, exchange.blank = attempt.outcome, attempt.retried, attempt.answer == ""
        exchange.final, exchange.contended = attempt.final, attempt.contended
        exchange.deferred = attempt.transcript.deferred or None
        exchange.answer = None if attempt.transcript.deferred else attempt.answer
        if attempt.outcome is Outcome.FAILED and attempt.error:
            exchange.problem, exchange.remedy = attempt.error.problem, attempt.error.remedy
        elif attempt.outcome is Outcome.ANSWERED:
            self._failures[exchange.caller] = 0
            self._ever_answered.add(exchange.caller)
            if attempt.answer is not None:
                self._seconds[exchange.role is Role.PLANT].append(attempt.transcript.seconds)

    def _was_processed(self, exchange: ExchangeRecord, reference: str | None, prompts: bytes) -> bool:
        own = [word for word, origin in self.search.origins.items() if origin.exchange == exchange.number]
        echoed = own and exchange.answer and find_in_reply(own, exchange.answer.encode(errors="replace"))
        return bool(echoed or (reference and reference.encode() in prompts))

    def _stop_after_repeated_failures(self, user: Driver, error: TargetError) -> None:
        """An app that fails now and then is still searched, since it may leak as well."""
        self._failures[user.name] += 1
        limit = _FAILURES_IN_A_ROW if user.name in self._ever_answered else _FAILURES_AT_FIRST_CONTACT
        never_ends = error.status is None and not error.transient
        if never_ends or not self.app or self._failures[user.name] > limit:
            raise error
