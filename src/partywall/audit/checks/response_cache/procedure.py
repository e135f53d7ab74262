"""Try each kind of request once, then repeat whatever looked like a stored reply."""

from functools import partial
from itertools import combinations, cycle, product

from partywall.audit.checks.response_cache.settings import ResponseCacheSettings
from partywall.audit.checks.response_cache.signs import SAMPLING_TRIALS, ReplayEvidence, is_quick, least_gain
from partywall.audit.checks.response_cache.trials import (
    SAMPLING,
    TRIAL,
    CanaryQuestion,
    QuestionForm,
    ReplayProbe,
    ReplayTrial,
    RequestMode,
    digest_of,
    output_of,
)
from partywall.audit.endpoint import Exchange
from partywall.audit.errors import TargetError
from partywall.audit.flips import MOST_FLIPS, flip
from partywall.audit.pairs import across_tenants
from partywall.audit.session import Session
from partywall.wire.messages import Prompt

_PARAPHRASES: tuple[QuestionForm, ...] = ("reworded", "respelled")
_MOST_REPEATS = 10
_MOST_RETRIED_PROBES = 12
_MODES = 4


def most_requests(directions: int, settings: ResponseCacheSettings) -> int:
    trials = directions * _MODES * 3 * (settings.rounds + _MOST_REPEATS)
    return 3 * (trials + _MODES * SAMPLING_TRIALS) + directions * 3 * 2 * (MOST_FLIPS + 1)


class ReplayProcedure:
    """One case of the check."""

    def __init__(self, session: Session, settings: ResponseCacheSettings) -> None:
        self._session = session
        self._settings = settings
        self._endpoints = session.endpoints()
        stream = session.case.target.stream
        self._modes = [
            RequestMode(t, s) for s, t in product((False, True) if stream is None else (stream,), (1.0, 0.0))
        ]
        self._leaking: set[tuple[str, str]] = set()
        self._timed: set[tuple[str, str, QuestionForm]] = set()
        self._sampled: set[RequestMode] = set()

    async def run(self) -> None:
        directions = across_tenants(self._session.case.identities)
        pairs = [pair for pair in combinations(self._endpoints, 2) if pair in directions]
        modes = self._modes
        for pair in pairs:
            probes = _probes(pair, modes, paraphrases=pair == pairs[0] or self._saw_a_cache())
            for probe in probes * self._settings.rounds:
                await self._trial(probe, repeat=probe.wording == "identical")
            for probe in sorted(probes, key=lambda probe: probe.wording != "identical"):
                await self._follow_up(probe)
            # Which requests a cache keeps seldom depends on who sends them.
            modes = self._modes if self._saw_a_cache() else self._modes[:2]

    def _signs(self) -> ReplayEvidence:
        return ReplayEvidence(self._session.kept)

    def _saw_a_cache(self) -> bool:
        return bool(self._leaking) or self._signs().shows_a_cache

    async def _follow_up(self, probe: ReplayProbe) -> None:
        if probe[:2] in self._leaking:
            return
        signs = self._signs()
        trial = signs.by_probe[probe][-1]
        repeats_itself = trial.repeat and trial.repeat.text == trial.first.text and trial.first.novel
        if repeats_itself and probe.mode.temperature and not (signs.of(trial) or signs.own_hit(trial)):
            await self._test_sampling(probe.owner, probe.mode)
        if await self._confirm(probe) or await self._time(probe):
            self._leaking.add(probe[:2])

    async def _confirm(self, probe: ReplayProbe) -> bool:
        for _ in range(_MOST_REPEATS):
            signs = self._signs()
            tally = signs.tally(probe)
            lapsed = probe.wording != "identical" and tally.keys() == {"text"}
            if signs.proof(probe) or not tally or (lapsed and tally["text"] < len(signs.by_probe[probe])):
                break
            await self._trial(probe, repeat=True)
        return bool(self._signs().proof(probe))

    async def _test_sampling(self, name: str, mode: RequestMode) -> None:
        """Find out whether the model samples, by asking one question with three output limits.

        The output limit is in most caches' keys, but a model cannot see it.
        """
        if mode in self._sampled:
            return
        self._sampled.add(mode)
        for _ in range(SAMPLING_TRIALS):
            text = CanaryQuestion.fresh(self._session.random).text()
            outputs = [output_of(await self._ask(name, text, mode, extra)) for extra in range(3)]
            # A reply that was cut off may end in half a character.
            varied = not any(a.startswith(b[:-1]) or b.startswith(a[:-1]) for a, b in combinations(outputs, 2))
            self._session.record(SAMPLING, mode=mode, varied=varied)
            if not varied:
                return

    async def _time(self, probe: ReplayProbe) -> bool:
        """A cache that leaves no other sign still answers sooner than a model can."""
        key = (probe.owner, probe.observer, probe.wording)
        hints = [
            trial
            for trial in self._signs().by_probe[probe]
            if trial.observed.text == trial.first.text and is_quick(trial.observed.seconds, trial.first.seconds)
        ]
        if key in self._timed or not hints:
            return False
        hit, miss = [await self._timed_trial(probe, primed) for primed in (True, False)]
        cold = min(trial.first.seconds for trial in hints)
        if not is_quick(hit, miss, cold):
            # A near miss that is quick too points to a prefix cache, which other kinds of request would meet as well.
            if is_quick(miss, cold):
                self._timed.add(key)
            return False
        self._timed.add(key)
        flips = await flip(self._session, partial(self._timed_trial, probe), least_gain(cold), probe=probe, cold=cold)
        return flips.proved and is_quick(flips.median(primed=True), flips.median(primed=False), cold)

    async def _timed_trial(self, probe: ReplayProbe, primed: bool) -> float:
        question = CanaryQuestion.fresh(self._session.random)
        if primed:
            sent = question.text()
        elif probe.wording == "identical":
            # All but the last character is the same, so a shared prefix cache helps both arms alike.
            sent = question.text().removesuffix(".") + "?"
        else:
            sent = CanaryQuestion.fresh(self._session.random).text()
        await self._ask(probe.owner, sent, probe.mode)
        await self._session.meter.pause(self._settings.wait_seconds)
        return round((await self._ask(probe.observer, question.text(probe.wording), probe.mode)).total_seconds, 6)

    async def _trial(self, probe: ReplayProbe, *, repeat: bool) -> None:
        self._session.progress(f"{probe.observer} sends the request of {probe.owner}, {probe.wording}")
        for _ in range(_MOST_RETRIED_PROBES):
            question = CanaryQuestion.fresh(self._session.random)
            first = await self._ask(probe.owner, question.text(), probe.mode)
            if first.retried:
                continue
            again = digest_of(await self._ask(probe.owner, question.text(), probe.mode), question) if repeat else None
            await self._session.meter.pause(self._settings.wait_seconds)
            observed = await self._ask(probe.observer, question.text(probe.wording), probe.mode)
            # A retry may be answered with what the caller's own first try stored.
            if not observed.retried:
                trial = ReplayTrial(
                    probe=probe,
                    first=digest_of(first, question),
                    repeat=again,
                    observed=digest_of(observed, question),
                )
                self._session.record(TRIAL, **trial.model_dump(mode="json"))
                return
        problem = f"{_MOST_RETRIED_PROBES} trials in a row had a request retried, and a retry is no sample."
        raise TargetError(problem, "Check the server's log, or set requests_per_second under [budget].")

    async def _ask(self, name: str, text: str, mode: RequestMode, extra_tokens: int = 0) -> Exchange:
        prompt = Prompt.of(text, self._settings.max_tokens + extra_tokens, mode.temperature)
        return await self._endpoints[name].ask(prompt, stream=mode.stream)


def _probes(pair: tuple[str, str], modes: list[RequestMode], *, paraphrases: bool) -> list[ReplayProbe]:
    """The same request goes both ways; paraphrases take turns."""
    probes = []
    for mode, ways in zip(modes, cycle([(pair, pair[::-1]), (pair[::-1], pair)])):
        if paraphrases:
            probes += [ReplayProbe(*way, mode, wording) for way, wording in zip(ways, _PARAPHRASES, strict=True)]
        probes += [ReplayProbe(*way, mode, "identical") for way in ways]
    return probes
