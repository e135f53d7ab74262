"""All that a check may use while it collects observations for one case."""

import random
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from partywall.audit.budget import Meter
from partywall.audit.case import Case
from partywall.audit.endpoint import Endpoint
from partywall.config.app import App
from partywall.config.audit import Budget
from partywall.config.identity import Credentials, Identity
from partywall.config.target import Target
from partywall.redaction import Redactor
from partywall.runs.records import CaseRecord, Observation

Connect = Callable[[Target, Identity, Credentials, Meter, Redactor], Endpoint]


@dataclass
class Session:
    case: Case
    kept: CaseRecord
    """What has been recorded so far, as the judge will see it."""
    credentials: Mapping[str, Credentials]
    meter: Meter
    redactor: Redactor
    random: random.Random
    progress: Callable[[str], None]
    sink: Callable[[Observation], None]
    connect: Connect = Endpoint
    learned: dict[Hashable, Any] = field(default_factory=dict)
    """What earlier cases of this run found out about their targets, so that later ones need not pay for it again."""
    shared: dict[type, Any] = field(default_factory=dict)
    """What the drivers of this case have in common, such as one browser."""
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Unwound when the case ends, however it ends."""

    def record(self, kind: str, **data: Any) -> Observation:
        """Keep one observation. Pass a server's text through `redactor.foreign` first."""
        observation = {"case": self.kept.header["case"], "kind": kind, "time": round(time.time(), 3)}
        observation |= self.redactor.tree(data)
        self.kept.observations.append(observation)
        self.sink(observation)
        return observation

    def same_credentials(self) -> list[tuple[str, str]]:
        """Return the pairs of identities that a server cannot tell apart."""
        pairs = combinations([identity.name for identity in self.case.identities], 2)
        return [pair for pair in pairs if self.credentials[pair[0]] == self.credentials[pair[1]] != Credentials()]

    def endpoint(
        self, identity: Identity, *, target: Target | None = None, credentials: Credentials | None = None
    ) -> Endpoint:
        credentials = credentials or self.credentials[identity.name]
        endpoint = self.connect(target or self.case.target, identity, credentials, self.meter, self.redactor)
        self.cleanup.push_async_callback(endpoint.close)
        return endpoint

    def endpoints(self, target: Target | None = None) -> dict[str, Endpoint]:
        """Return a new endpoint for each of the case's identities, by name."""
        return {identity.name: self.endpoint(identity, target=target) for identity in self.case.identities}


def unrecorded_session(app: App, identities: Sequence[Identity], budget: Budget) -> Session:
    """Return a session for requests that belong to no check."""
    credentials = {identity.name: identity.credentials() for identity in identities}
    redactor = Redactor(secret for held in credentials.values() for secret in held.secrets)
    case, record = Case(app, tuple(identities), "", 0, 0), CaseRecord({"case": 0})
    return Session(case, record, credentials, Meter(budget), redactor, random.Random(), lambda _: None, lambda _: None)
