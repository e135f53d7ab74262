"""The tables that `partywall audit` reads."""

from typing import Any, Self

from pydantic import Field, model_validator

from partywall.config.app import App
from partywall.config.identity import Identity
from partywall.config.model import OneOrMore, Settings, did_you_mean, repeated
from partywall.config.target import Target
from partywall.errors import InputError

DEFAULT_ALPHA = 1e-6


class Budget(Settings):
    """Limits for the whole run. A check that meets one is inconclusive."""

    requests: int = Field(default=10_000, gt=0)
    input_tokens: int = Field(default=5_000_000, gt=0)
    seconds: float = Field(default=3600, gt=0)
    requests_per_second: float | None = Field(default=None, gt=0)


class AuditOptions(Settings):
    alpha: float = Field(default=DEFAULT_ALPHA, gt=0, lt=1)
    """The chance, over the whole run, of a statistical false alarm."""
    checks: tuple[str, ...] = ()
    """The checks to run. By default, all."""
    require: tuple[str, ...] = ()
    """Checks that must not be skipped."""


class AuditConfig(Settings):
    targets: OneOrMore[Target] = Field(default=(), alias="target")
    app: App | None = None
    identities: OneOrMore[Identity] = Field(default=(), alias="identity")
    budget: Budget = Budget()
    audit: AuditOptions = AuditOptions()
    check: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """`[check.ID]` tables. Each check validates its own."""

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        subjects = [target.name for target in self.targets] + ([self.app.name] if self.app else [])
        if not subjects:
            raise ValueError("there is nothing to audit. Add a [target] or an [app] table")
        for kind, names in (("target", subjects), ("identity", [identity.name for identity in self.identities])):
            if name := repeated(names):
                raise ValueError(f"more than one {kind} is named {name}. Give each its own name")
        for identity in self.identities:
            for name in identity.targets or ():
                if name not in subjects:
                    raise ValueError(f"identity {identity.name} names no target {name}. {did_you_mean(name, subjects)}")
        return self

    def identities_for(self, subject_name: str) -> tuple[Identity, ...]:
        return tuple(identity for identity in self.identities if identity.may_call(subject_name))


def checked_alpha(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}, which is not a probability.", "Give one between 0 and 1, such as 1e-6.")
    return alpha
