"""What is kept of each request. Runs are stored in this form, so only add to it."""

from typing import Literal

from pydantic import BaseModel

from partywall.audit.cache.baseline import Baseline
from partywall.audit.cache.trials import Reading
from partywall.runs.records import CaseRecord

SESSION = "session"
_QUICK_SHARE = 0.8

SessionRole = Literal["plant", "flood", "fresh", "return", "foreign"]
"""A session is planted, and then sent again by its owner (a return) or by another tenant. The rest are new texts."""


class SessionRequest(BaseModel):
    """One request that carried a session."""

    role: SessionRole
    owner: str
    caller: str
    words: int
    reading: Reading
    retried: bool
    repeated_own: bool
    """Whether the reply held the session's own canary."""
    strays: dict[str, str]
    """The owner of each canary in the reply that neither the caller nor this session had."""


class SessionLog:
    """The requests of one case, as the procedure and the judge both read them."""

    def __init__(self, record: CaseRecord) -> None:
        self.requests = [SessionRequest.model_validate(each) for each in record.of_kind(SESSION)]

    def samples(self, *roles: SessionRole, pair: tuple[str, str] | None = None) -> list[SessionRequest]:
        """A retry is no sample, since its first try may have warmed the cache."""
        chosen = (each for each in self.requests if each.role in roles and not each.retried)
        return [each for each in chosen if pair in (None, (each.owner, each.caller))]

    def counted_hits(self, role: SessionRole, pair: tuple[str, str]) -> int:
        baseline = self._baseline(pair[1])
        return sum(baseline.shows_credible_hit(each.reading) for each in self.samples(role, pair=pair))

    def lack_counters(self, role: SessionRole, pair: tuple[str, str]) -> bool:
        """Return whether all of these replies came without the counters that the caller's new texts get."""
        baseline = self._baseline(pair[1])
        return all(baseline.is_unreported(each.reading) for each in self.samples(role, pair=pair))

    def seem_quick(self, role: SessionRole, pair: tuple[str, str]) -> bool:
        """Return whether most of these requests were answered sooner than the caller's new texts."""
        baseline = self._baseline(pair[1])
        quick = [baseline.is_quick(each.reading, _QUICK_SHARE) for each in self.samples(role, pair=pair)]
        return sum(quick) > len(quick) / 2

    def _baseline(self, caller: str) -> Baseline:
        cold = self.samples("flood", "fresh", pair=(caller, caller))
        return Baseline(cold[-1].words if cold else 0, tuple(each.reading for each in cold))
