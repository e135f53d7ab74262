"""When an upstream is proven again, and which outcome stands meanwhile. It does no I/O and reads no clock."""

from urllib.parse import urlsplit

from partywall.catalogue import BACKENDS
from partywall.config.connection import is_loopback
from partywall.config.gateway import Proof, Upstream
from partywall.gateway.state import ProofOutcome, ProofStatus

DEFAULT_SECONDS = 300
BURST = 6
_TRIES = 3
_TRY_AGAIN_SECONDS = 5
_RETEST_SECONDS = 60
_DOWN_SECONDS = 15


def interval_for(proof: Proof, upstream: Upstream) -> float | None:
    """Returns None where proofs are not repeated. A generic upstream on another host may be a paid API."""
    if proof.every_seconds is not None:
        return proof.every_seconds or None
    remote = upstream.backend == "generic" and not is_loopback(urlsplit(upstream.url).hostname or "")
    return None if BACKENDS[upstream.backend].paid or remote or not proof.at_start else DEFAULT_SECONDS


class ProofSchedule:
    def __init__(self, interval: float | None) -> None:
        self.interval = interval
        self.earliest = float("-inf")
        """No proof starts before this moment unless the operator asks, which bounds the cost."""
        self._inconclusive_runs = self._retries = 0

    def settle(self, known: ProofOutcome, new: ProofOutcome, now: float) -> tuple[ProofOutcome, float | None]:
        """Returns the outcome that now stands, and the seconds until the next proof is due, if one is."""
        if new.requests:
            spacing = (self.interval or DEFAULT_SECONDS) / 2
            self.earliest = max(self.earliest, now - BURST * spacing) + spacing
        self._retries = self._retries + 1 if new.worth_retrying else 0
        waits = [self.interval, min(2 ** min(self._retries - 1, 8), _DOWN_SECONDS) if new.worth_retrying else None]
        inconclusive = new.status is ProofStatus.UNPROVEN
        # An eviction or a busy spell spoils a proof now and then. But an engine that was away may be another now.
        counts = inconclusive and self.interval and not new.unreachable
        self._inconclusive_runs = self._inconclusive_runs + 1 if counts else 0
        try_again = 0 < self._inconclusive_runs < _TRIES
        holds = {ProofStatus.PROVEN: try_again, ProofStatus.LEAK: inconclusive}.get(known.status)
        standing = known if holds else new
        if try_again:
            waits.append(_TRY_AGAIN_SECONDS)
        elif self.interval and (standing.status is ProofStatus.LEAK or 0 < self._inconclusive_runs < 2 * _TRIES):
            waits.append(_RETEST_SECONDS)
        return standing, min(filter(None, waits), default=None)
