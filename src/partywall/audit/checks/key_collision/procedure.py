"""Try each kind of input once, and again for as long as it looks like a hit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.sender import Endpoints, reading_of
from partywall.audit.cache.trials import Setup
from partywall.audit.checks.key_collision import inputs
from partywall.audit.checks.key_collision.control import OwnHits, ReplayAwareProber, find_own_hits
from partywall.audit.checks.key_collision.inventory import MOST_ADAPTERS
from partywall.audit.checks.key_collision.observations import CONTROL, HITS_FOR_PROOF, RECHECK, REFUSALS, TRY, UNTRIED
from partywall.audit.checks.key_collision.settings import KeyCollisionSettings
from partywall.audit.endpoint import Endpoint, Exchange
from partywall.audit.errors import CheckStoppedError, TargetError
from partywall.audit.flips import MOST_FLIPS, flip
from partywall.audit.session import Session
from partywall.audit.text import fresh_text
from partywall.wire.fields import dig
from partywall.wire.messages import Prompt, Turn

_MOST_TRIES = 8
_RECHECKS = 3
# A colliding probe is spared at least three fifths of the prefill, and its decoy none of that.
_LEAST_SHARE_OF_SAVING = 0.3
_MOST_REQUESTS_IN_A_TRY = 49


def most_requests(models: int) -> int:
    kinds = len(inputs.OF_ANY_TEXT) + len(inputs.OF_MESSAGES) + models + MOST_ADAPTERS + 1
    return 1000 + kinds * (MOST_FLIPS + 2 * _MOST_TRIES) * _MOST_REQUESTS_IN_A_TRY


@dataclass(frozen=True)
class InputKind:
    """A way in which two inputs differ, and who sends each of them."""

    name: str
    build: inputs.Build
    primes: Endpoint
    probes: Endpoint
    probe_body: dict[str, str] | None = None


class ProbeResult(NamedTuple):
    value: float
    hit: bool


class _SameModelError(Exception):
    """The server answers two names with one model, so they may rightly share a cache."""


class CollisionTest:
    def __init__(self, session: Session, settings: KeyCollisionSettings) -> None:
        self._session = session
        self._settings = settings
        self._owner = owner = session.case.identities[0]
        self._other_tenants = [each for each in session.case.identities if each.tenant_name != owner.tenant_name]
        self.endpoint = session.endpoint(owner)
        self.hits: OwnHits | None = None
        self._prober = ReplayAwareProber(session, {owner.name: Endpoints(self.endpoint, self.endpoint)}, Evidence())
        stream, wait_ms = session.case.target.must_stream, round(settings.wait_seconds * 1000)
        self._start = Setup(0, settings.primings, stream, wait_ms=wait_ms)

    async def start(self) -> None:
        """Try the key, and load the model."""
        await self._prober.start(self._start)

    async def run(self, adapters: Sequence[str]) -> None:
        self.hits = hits = await find_own_hits(self._prober, self._start, self._settings.max_prompt_tokens)
        if hits is None:
            tried = self._prober.evidence.callers[self._owner.name].controls
            self._session.record(CONTROL, channel=None, tokens=max((setup.tokens for setup in tried), default=0))
            return
        self._session.record(CONTROL, channel=hits.channel, tokens=hits.setup.tokens, primings=hits.setup.primings)
        for kind in self._kinds(adapters):
            self._session.progress(kind.name)
            # A key that stops short of the ending makes the other kinds hit too, for the same reason.
            if await self._collides(kind, hits) and kind.name == inputs.ENDING:
                return
        control = InputKind("control", inputs.same_text, self.endpoint, self.endpoint)
        for _ in range(_RECHECKS):
            if held := (await self._probe(control, hits)).hit:
                break
        self._session.record(RECHECK, held=held)

    def _kinds(self, adapters: Sequence[str]) -> Iterator[InputKind]:
        own, same = self.endpoint, inputs.same_text
        builds = inputs.OF_ANY_TEXT | (inputs.OF_MESSAGES if own.dialect.has_messages else {})
        yield from (InputKind(name, build, own, own) for name, build in builds.items())
        for model in dict.fromkeys((*self._settings.models, *adapters)):
            if model != own.model:
                yield InputKind(f"another model ({model})", same, own, self._calling(model))
        for adapter in adapters[:1]:
            name = f"a salt that is the name of an adapter ({adapter})"
            yield InputKind(name, same, self._calling(adapter), own, {"cache_salt": adapter})
        for other in self._other_tenants:
            if other.model not in (None, own.model) and other.url == self._owner.url:
                yield InputKind(f"the model of {other.name}", same, own, self._session.endpoint(other))

    def _calling(self, model: str) -> Endpoint:
        return self._session.endpoint(self._owner.model_copy(update={"model": model}))

    async def _collides(self, kind: InputKind, hits: OwnHits) -> bool:
        try:
            first = await self._probe(kind, hits)
        except _SameModelError:
            self._session.record(UNTRIED, trap=kind.name, why="the server answers both names with one model")
            return False
        except TargetError as error:
            named = kind.probes.model in self._settings.models
            if error.status not in REFUSALS or kind.name in inputs.OF_ANY_TEXT or named:
                raise
            self._session.record(UNTRIED, trap=kind.name, why=f"refused with HTTP {error.status}")
            return False
        if first.hit and kind.name == inputs.ROLE and await self._roles_are_not_rendered(kind, hits):
            self._session.record(UNTRIED, trap=kind.name, why="the server's prompts hold no role tokens")
            return False
        if not self._keep(kind, first):
            return False
        collided = await (self._confirm_by_counter if hits.by_counter else self._confirm_by_time)(kind, hits)
        if collided and hits.by_counter and kind.probes is kind.primes:
            across = self._across(kind)
            if self._keep(across, await self._probe(across, hits)):
                await self._confirm_by_counter(across, hits)
        return collided

    def _across(self, kind: InputKind) -> InputKind:
        return replace(kind, probes=self._session.endpoint(self._other_tenants[0]))

    async def _confirm_by_counter(self, kind: InputKind, hits: OwnHits) -> bool:
        count = 1
        for _ in range(_MOST_TRIES):
            count += self._keep(kind, await self._probe(kind, hits))
            if count >= HITS_FOR_PROOF:
                return not self._keep(kind, await self._probe(kind, hits, primed=False), primed=False)
        return False

    async def _confirm_by_time(self, kind: InputKind, hits: OwnHits) -> bool:
        async def trial(primed: bool) -> float:
            return (await self._probe(kind, hits, primed=primed)).value

        if not any([(await self._probe(kind, hits)).hit for _ in range(2)]):
            return False
        about = {"trap": kind.name, "owner": kind.primes.name, "observer": kind.probes.name}
        miss = median(hits.classifier.baseline.recent_times(hits.channel))
        gap = miss * (1 - hits.classifier.speeds[hits.channel]) * _LEAST_SHARE_OF_SAVING
        return (await flip(self._session, trial, gap, **about, gap=gap)).proved

    async def _roles_are_not_rendered(self, kind: InputKind, hits: OwnHits) -> bool:
        """Say whether the template drops roles. Both inputs are then one prompt, so a hit in one tenant is sound."""
        words = fresh_text(self._session.random, 4).split()
        split = Prompt((Turn("user", words[0]), Turn("assistant", words[1]), Turn("user", words[2])))
        one, three = [
            (await self._prober.ask(self.endpoint, prompt, hits.setup)).reply.input_tokens
            for prompt in (Prompt.of(" ".join(words)), split)
        ]
        return bool(one and three and three <= one) and not (await self._probe(self._across(kind), hits)).hit

    async def _probe(self, kind: InputKind, hits: OwnHits, *, primed: bool = True) -> ProbeResult:
        for _ in range(_MOST_TRIES):
            priming, probe = await self._send_pair(kind, hits, primed)
            if not hits.cannot_judge(reading := reading_of(probe)):
                break
        else:
            problem = f"{_MOST_TRIES} probes in a row ({kind.name}) came without counters, so a hit could not show."
            raise CheckStoppedError(problem, "Check the server's log, and that every model reports its usage.")
        declared = kind.probes.model in self._settings.models
        if kind.primes.model != kind.probes.model and not declared and _same_model(priming, probe):
            raise _SameModelError
        if self._prober.is_replay(probe, hits):
            return ProbeResult(hits.value(hits.classifier.baseline.readings[-1]), hit=False)
        return ProbeResult(hits.value(reading), hits.classifier.is_hit(reading))

    async def _send_pair(self, kind: InputKind, hits: OwnHits, primed: bool) -> tuple[Exchange, Exchange]:
        """Returns the last priming, and a probe that needed no retry."""
        probe, setup = None, hits.setup
        while probe is None:
            pair = kind.build(inputs.InputWriter(self._session.random, hits.unit_words))
            for prompt in pair.primes * setup.primings:
                priming = await self._prober.ask(kind.primes, prompt, setup)
            await self._prober.wait(setup)
            probe = await self._prober.sample(kind.probes, pair.probe if primed else pair.decoy, setup, kind.probe_body)
        return priming, probe

    def _keep(self, kind: InputKind, result: ProbeResult, *, primed: bool = True) -> bool:
        names = {"owner": kind.primes.name, "observer": kind.probes.name}
        self._session.record(TRY, trap=kind.name, **names, primed=primed, **result._asdict())
        return result.hit


def _same_model(one: Exchange, other: Exchange) -> bool:
    names = [dig(exchange.reply.documents, "0.model") for exchange in (one, other)]
    return bool(names[0]) and names[0] == names[1]
