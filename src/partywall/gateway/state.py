"""What a worker needs in order to serve: the settings, the secrets, and the outcome of each upstream's proof."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from partywall.config.gateway import Gateway
from partywall.policy.callers import Secrets


class ProofStatus(StrEnum):
    """The members are in order from worst to best."""

    LEAK = "leak"
    UNPROVEN = "unproven"
    PENDING = "pending"
    PROVEN = "proven"


@dataclass(frozen=True)
class ProofOutcome:
    status: ProofStatus
    detail: str
    worth_retrying: bool = False
    """The upstream was down or busy, so a later proof may do better."""
    unreachable: bool = False
    requests: int = 0
    """The requests that the upstream answered."""
    prompt_tokens: int = 0
    warning: str | None = None
    untried_apis: frozenset[str] = frozenset()
    """The proof could not try these, and passed on all the others."""
    ended: float | None = field(default_factory=time.time)

    @property
    def age_seconds(self) -> float | None:
        return None if self.ended is None else round(time.time() - self.ended, 1)

    def allows_serving(self, *, required: bool, api: str | None = None) -> bool:
        """Without `api`, says whether any API is served."""
        if not required:
            return self.status is not ProofStatus.LEAK
        return api not in self.untried_apis if self.untried_apis else self.status is ProofStatus.PROVEN


PENDING = ProofOutcome(ProofStatus.PENDING, "The proof is still running.", ended=None)
NOT_RUN = ProofOutcome(ProofStatus.UNPROVEN, "No proof was run.", ended=None)


@dataclass(frozen=True, repr=False)
class State:
    """A reload or a proof replaces the state whole."""

    settings: Gateway
    secrets: Secrets
    proofs: Mapping[str, ProofOutcome] = field(default_factory=dict)
    reload_failed: bool = False

    @property
    def outcomes(self) -> dict[str, ProofOutcome]:
        return {upstream.label: self.proofs.get(upstream.label, NOT_RUN) for upstream in self.settings.upstreams}

    @property
    def oldest_proof_seconds(self) -> float | None:
        return max((age for proof in self.proofs.values() if (age := proof.age_seconds) is not None), default=None)

    def health(self, *, in_detail: bool) -> dict[str, Any]:
        """Tenants can read the short form, so it names no upstream: a name may be that of a private model."""
        counts = Counter(str(proof.status) for proof in self.outcomes.values())
        worst = next(status for status in ProofStatus if status in counts)
        health: dict[str, Any] = {
            "status": "ok" if worst is ProofStatus.PROVEN else worst,
            "proofs": counts,
            "proof_age_seconds": self.oldest_proof_seconds,
            "reload_failed": self.reload_failed,
        }
        if in_detail:
            health["upstreams"] = {
                name: {"proof": proof.status, "detail": proof.detail, "age_seconds": proof.age_seconds}
                for name, proof in self.outcomes.items()
            }
        return health
