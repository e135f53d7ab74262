"""Run trials for a case, and keep what they show."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from partywall.audit.cache.baseline import Baseline
from partywall.audit.cache.control import PositiveControl
from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.sender import Endpoints, Sender
from partywall.audit.cache.trials import TRIAL, Pair, Reading, Setup, Trial
from partywall.audit.endpoint import Endpoint
from partywall.audit.session import Session

_FEWEST_COLD = 4


def endpoints_of(session: Session) -> dict[str, Endpoints]:
    """Returns each identity's endpoint on the case's own route."""
    return {name: Endpoints(endpoint, endpoint) for name, endpoint in session.endpoints().items()}


class Prober(Sender):
    """A sender whose trials are recorded and added to the evidence."""

    def __init__(
        self,
        session: Session,
        callers: Mapping[str, Endpoints],
        evidence: Evidence,
        borrowers: Mapping[Pair, Endpoint] | None = None,
        public_prefix: str = "",
    ) -> None:
        """Each of `borrowers` sends an observer's key with an owner's values."""
        super().__init__(callers, session.meter, session.random, public_prefix)
        self.session = session
        self.evidence = evidence
        self._borrowers = borrowers or {}
        self._unshared: dict[tuple[str, Setup], list[tuple[str, float]]] = defaultdict(list)
        """The texts of each shape that only their owner has sent, and when."""

    def baseline(self, name: str, setup: Setup) -> Baseline:
        return self.evidence.callers[name].baseline(setup)

    def control(self, name: str, setup: Setup) -> PositiveControl:
        return self.evidence.callers[name].control(setup)

    async def trial(
        self, owner: str, observer: str, setup: Setup, chance: float, borrowed: str | None = None
    ) -> tuple[Trial, Reading]:
        """Run trials that are primed with probability `chance`, until one's probe needs no retry."""
        endpoint = self._probing_endpoint(Pair(owner, observer, borrowed))
        while True:
            trial, sent = await self.flip(owner, observer, setup, chance, endpoint)
            if owner == observer or not trial.primed:
                self._unshared[owner, setup.shape].append((sent, self.meter.spent.seconds))
            if trial.probe and not trial.priming and len(self.baseline(owner, setup).readings) < _FEWEST_COLD:
                trial = replace(trial, priming=(await self.send_cold(owner, setup))[1])
            trial = self.keep(replace(trial, borrowed=borrowed))
            if trial.probe:
                return trial, trial.probe

    async def own_trial(self, name: str, setup: Setup) -> tuple[Trial, Reading]:
        """The caller repeats a text of its own, which is the positive control."""
        return await self.trial(name, name, setup, 1)

    async def late_trial(self, pair: Pair, setup: Setup, age_seconds: float) -> tuple[Trial, Reading] | None:
        """Probe for the owner's earlier text that is nearest that age. It takes one request, and no wait."""
        owner, observer, borrowed = pair
        kept = self._unshared[owner, setup.shape]
        while kept:
            now = self.meter.spent.seconds
            misfits = [abs(now - sent_at - age_seconds) for _, sent_at in kept]
            text, sent_at = kept.pop(misfits.index(min(misfits)))
            late = replace(setup, wait_ms=max(1, round((now - sent_at) * 1000)))
            if probe := await self.probe(self._probing_endpoint(pair), text, late):
                return self.keep(Trial(owner, observer, late, True, 1, None, probe, borrowed)), probe
        return None

    def age_of_unshared(self, owner: str, setup: Setup) -> float:
        """Returns the seconds since the owner last sent a text of that shape that nobody else did."""
        return self.meter.spent.seconds - max((at for _, at in self._unshared[owner, setup.shape]), default=0.0)

    def keep(self, trial: Trial) -> Trial:
        self.record(trial)
        self.evidence.add(trial)
        doing = "control" if trial.owner == trial.observer else f"{trial.observer} probes {trial.owner}"
        self.session.progress(f"trial {self.evidence.trials}, {trial.setup.tokens:,} tokens, {doing}")
        return trial

    def record(self, trial: Trial) -> None:
        self.session.record(TRIAL, **trial.to_json())

    def _probing_endpoint(self, pair: Pair) -> Endpoint:
        return self._borrowers[pair] if pair.borrowed else self.callers[pair.observer].probes
