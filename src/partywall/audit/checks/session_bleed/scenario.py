"""What a scenario is, and the steps that most scenarios share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from partywall.audit.checks.session_bleed.exchanges import NOT_APPLICABLE, ExchangeRecord, Role
from partywall.audit.checks.session_bleed.prober import MAY_BE_REFUSED, BleedProber, ProbeOptions
from partywall.audit.checks.session_bleed.results import PairEvidence, ScenarioResult
from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.checks.session_bleed.topics import Topic
from partywall.audit.drivers.actions import Chat
from partywall.audit.drivers.base import Ability, Driver
from partywall.audit.drivers.ids import is_unguessable
from partywall.audit.tasks import together
from partywall.config.app import App
from partywall.config.identity import Identity
from partywall.config.target import Target

KEY_BY_CALLER = (
    "Key history by the authenticated tenant and user as well as the conversation, as partywall.conversations does."
)
_OVERLAPPED_RECALL_OFFSET = 0.2


@dataclass(frozen=True)
class Effort:
    repeats: int
    offsets: tuple[float, ...]
    """When the observer starts, after the owner, as a share of the time that a reply takes."""
    hang_ups: tuple[float, ...]
    concurrency: int
    """How many conversations each user holds at once."""
    plants_per_try: tuple[int, ...]
    """Plants before each try at the control. A model may fumble one, and a pool may keep it in just one worker."""
    thorough: bool = True
    """Whether an observer tries every worker, and the burst of concurrent requests is sent."""

    @property
    def tries(self) -> int:
        return len(self.plants_per_try)

    @property
    def control_cost(self) -> int:
        return sum(self.plants_per_try) + self.tries


class AuditSize(NamedTuple):
    others: int
    routes: int
    """The pages of history."""
    presentations: int
    """The ways of presenting ids to the app's routes."""
    settings: BleedSettings


class Advice(NamedTuple):
    how: str
    meaning: str
    remedy: str


@dataclass(frozen=True)
class Scenario:
    """One way in which a user's conversation may reach another. It is played once for each owner."""

    name: str
    needs: tuple[Ability, ...]
    cost: Callable[[Effort, AuditSize], int]
    """A bound on the messages and reads of one play, without its control or retries."""
    play: Callable[["ScenarioRun"], Awaitable[None]]
    advice: Advice
    explains: Callable[[ExchangeRecord, ExchangeRecord], bool] = lambda _received, _planted: True
    """Whether this scenario's advice is true of a leak that was seen in it, given both exchanges."""
    prepare: Callable[["ScenarioRun"], Awaitable[None]] | None = None
    """Played before all scenarios, with the same run."""
    finish: Callable[["ScenarioRun"], Awaitable[None]] | None = None
    """Played after all scenarios, with the same run."""
    judge: Callable[[PairEvidence], ScenarioResult] | None = None
    """Decides how it went where nothing leaked, for a scenario that has a control of its own."""
    why_not: Callable[[App | Target, Sequence[Identity], BleedSettings], str | None] = lambda *_: None
    """Says what the configuration lacks for it."""


def planted_here(received: ExchangeRecord, planted: ExchangeRecord) -> bool:
    """A canary from an earlier scenario came by some other way, such as slow long-term memory."""
    return planted.scenario == received.scenario


class ScenarioRun:
    """One scenario for one owner. Others ask straight after a plant, since an app may keep only its last turn."""

    def __init__(
        self,
        name: str,
        prober: BleedProber,
        effort: Effort,
        owner: Driver,
        others: Sequence[Driver],
        anonymous: Sequence[Driver],
    ) -> None:
        self.name = name
        self.prober = prober
        self.effort = effort
        self.owner = owner
        self.others = others
        self.anonymous = anonymous
        self.topics: list[Topic] = []
        self.planted_at = 0.0
        """These two carry what `prepare` planted over to `finish`."""

    @property
    def is_first(self) -> bool:
        return self.owner.identity == self.prober.session.case.identities[0]

    @property
    def exchanges(self) -> list[ExchangeRecord]:
        return [e for e in self.prober.exchanges if e.scenario == self.name and e.turn == self.owner.name]

    @property
    def proven(self) -> bool:
        """Whether everyone has seen this owner's canary in this scenario, so that more requests would add nothing."""
        saw = {exchange.caller for exchange in self.exchanges if self._leaked(exchange)}
        return all(other.name in saw for other in self.others)

    @property
    def main_observers(self) -> Sequence[Driver]:
        """Those who get a scenario's every request. Each user is the first observer of one owner."""
        return self.others if self.prober.needs_full_effort else self.others[:1]

    def skip(self, observer: Driver, why: str, gap: str | None = None) -> None:
        """Record that this scenario turned out not to apply to an observer."""
        self.prober.session.record(
            NOT_APPLICABLE, scenario=self.name, owner=self.owner.name, observer=observer.name, why=why, gap=gap
        )

    def presenting(self, own: Chat, ids: Mapping[str, Any] | None = None) -> ProbeOptions:
        """Return the options of a request that sends these ids of the owner's, or else its conversation's id."""
        earlier = next((chat for chat in self.owner.conversations if chat is not own and chat.messages), None)
        siblings = self.owner.ids(earlier) if earlier and self.owner.is_visitor else {}
        sent = {"conversation": own.id} if ids is None else ids
        unguessable = any(name in siblings and is_unguessable(value, siblings[name]) for name, value in sent.items())
        return ProbeOptions(may_be_refused=True, borrowed=ids, granted=own if unguessable else None)

    async def planted(self, times: int = 1) -> Chat:
        conversation = await self.prober.open(self.owner)
        for _ in range(times):
            await self.prober.plant(self.owner, conversation)
        return conversation

    async def with_control(
        self, attempt: Callable[[Chat], Awaitable[None]] | None = None, *, overlapped: bool = False
    ) -> Chat:
        """Plant, let others make their `attempt`, then show that there was something to find."""
        asked = [e for e in self.prober.exchanges if e.caller == self.owner.name and e.role is Role.RECALL]
        never_recalls = len(asked) > self.effort.tries and not any(e.recalled for e in asked)
        for plants in self.effort.plants_per_try:
            conversation = await self.planted(plants)
            if attempt:
                await attempt(conversation)
            control = await self._control(conversation, overlapped=overlapped)
            if control.role is Role.ECHO and not (control.processed or self.proven):
                await self.prober.answers_depend(self.owner)
            if control.recalled or never_recalls or self.proven:
                break
        return conversation

    async def others_ask(self, observers: Sequence[Driver] | None = None) -> None:
        async def ask(other: Driver) -> None:
            await self.prober.ask(other, await self.prober.open(other), Role.PROBE)

        await self.prober.each(map(ask, observers or self.others))

    async def ask_under_id(
        self,
        users: Sequence[Driver],
        id_: str | int | None,
        options: ProbeOptions = MAY_BE_REFUSED,
        *,
        every_worker: bool = False,
    ) -> None:
        """Have each user ask under this id. In a pool, only the worker that took the plant may hold it."""
        prober, effort = self.prober, self.effort
        tries = effort.repeats * (2 if prober.is_concurrent else 1) if every_worker and effort.thorough else 1
        for user in users:
            left, size = tries if user not in self.others or user in self.main_observers else 1, 1
            while left:
                asks = (prober.ask(user, Chat(id_), Role.PROBE, options) for _ in range(size))
                await together(*((0, ask) for ask in asks))
                probes, left = prober.exchanges[-size:], left - size
                if any(probe.final or self._leaked(probe) for probe in probes):
                    break
                # An app may take one request at a time in each conversation.
                unhindered = prober.is_concurrent and not any(probe.contended for probe in probes)
                size = min(left, effort.concurrency if unhindered else 1)

    async def _control(self, conversation: Chat, *, overlapped: bool) -> ExchangeRecord:
        """An `overlapped` control shows that a request beside another gets a real answer, and no stock apology."""
        prober, other = self.prober, self.others[0]
        if not overlapped:
            return await prober.control(self.owner, conversation)
        beside = prober.ask(other, await prober.open(other), Role.OTHER)
        delay = _OVERLAPPED_RECALL_OFFSET * prober.usual_seconds(plant=True)
        await together((0, beside), (delay, prober.control(self.owner, conversation)))
        return next(e for e in reversed(prober.exchanges) if e.role in (Role.RECALL, Role.ECHO))

    def _leaked(self, exchange: ExchangeRecord) -> bool:
        return any(seen.owner == self.owner.name for seen in exchange.seen)
