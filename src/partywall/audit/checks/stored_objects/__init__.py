"""Can one tenant reach or change what another has stored, or watch its activity on a status endpoint?"""

from dataclasses import replace
from functools import partial

from partywall.audit.check import Case, Check, Skip
from partywall.audit.checks.stored_objects.kinds import kinds_for
from partywall.audit.checks.stored_objects.procedure import ObjectProcedure, most_requests
from partywall.audit.checks.stored_objects.settings import StoredObjectsSettings
from partywall.audit.checks.stored_objects.status import PAGES, watch_status
from partywall.audit.checks.stored_objects.verdicts import findings
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError
from partywall.audit.pairs import across_tenants, for_each_target
from partywall.audit.session import Session
from partywall.audit.side_routes import TRIES
from partywall.audit.text import fresh_text
from partywall.config.audit import AuditConfig
from partywall.config.identity import Identity
from partywall.config.target import Target
from partywall.findings import Finding
from partywall.runs.records import CaseRecord
from partywall.standards import CWE_639, Reference
from partywall.wire.messages import Prompt

_MOST_TOKENS_IN_A_PROMPT = 200
_FILES_BETA = {"anthropic-beta": "files-api-2025-04-14"}


class StoredObjects(Check[StoredObjectsSettings]):
    id = "stored-objects"
    title = "Access to others' stored objects"
    rank = 90
    order = 35
    settings_model = StoredObjectsSettings

    def references(self, finding: Finding) -> list[Reference]:
        return [CWE_639]

    def plan(self, config: AuditConfig, settings: StoredObjectsSettings) -> list[Case | Skip]:
        return for_each_target(config, partial(_case, settings))

    async def collect(self, session: Session, settings: StoredObjectsSettings) -> None:
        endpoints = {identity.name: _endpoint(session, identity) for identity in session.case.identities}
        # A key that does not work would be refused everything, which looks like isolation.
        for endpoint in endpoints.values():
            await endpoint.ask(Prompt.of(fresh_text(session.random, 4)), stream=session.case.target.must_stream)
        failures = []
        for kind in kinds_for(session.case.target.api, settings.objects):
            try:
                await ObjectProcedure(session, kind, endpoints).run()
            except TargetError as error:
                # One broken route must not hide a leak on the others, unless each would take a timeout.
                if error.status is None and not error.transient:
                    raise
                failures.append(error)
        if settings.status_endpoints:
            await watch_status(session, endpoints)
        if failures:
            for later in failures[1:]:
                failures[0].problem += f" {later.problem}"
            failures[0].remedy += " If the server has no such route, narrow objects under [check.stored-objects]."
            raise failures[0]

    def judge(self, record: CaseRecord) -> list[Finding]:
        return findings(record)


def _endpoint(session: Session, identity: Identity) -> Endpoint:
    own = session.credentials[identity.name]
    if session.case.target.api != "anthropic":
        return session.endpoint(identity)
    return session.endpoint(identity, credentials=replace(own, headers=_FILES_BETA | own.headers))


def _case(settings: StoredObjectsSettings, target: Target, identities: tuple[Identity, ...]) -> Case:
    kinds, directions = kinds_for(target.api, settings.objects), len(across_tenants(identities))
    requests = sum(most_requests(kind, len(identities), directions) for kind in kinds)
    requests = TRIES * (requests + len(identities) + directions * 8 * len(PAGES) * settings.status_endpoints)
    steps = [f"Store a canary in each of: {', '.join(kind.name for kind in kinds)}."] * bool(kinds)
    steps += ["The other tenants try to read and change it. Then its owner deletes it."] * bool(kinds)
    steps += [f"Read {', '.join(page.path for page in PAGES)} on the same host."] * settings.status_endpoints
    return Case(target, identities, " ".join(steps), requests, requests * _MOST_TOKENS_IN_A_PROMPT)


CHECK = StoredObjects()
