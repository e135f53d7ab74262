"""Can one tenant tell from the prompt cache what another sent?"""

from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.prober import Prober
from partywall.audit.cache.procedure import IsolationTest
from partywall.audit.cache.sender import Endpoints, Sender
from partywall.audit.cache.settings import PrefixCacheSettings
from partywall.audit.cache.trials import Setup
from partywall.audit.cache.verdicts import Verdicts, recorded_pairs
from partywall.audit.check import Case, Check, Skip
from partywall.audit.checks.prefix_cache.measure import measure_granularity, measure_lifetime
from partywall.audit.checks.prefix_cache.namespace_map import namespace_map
from partywall.audit.checks.prefix_cache.pairs import record_pairs
from partywall.audit.checks.prefix_cache.planning import cases_for
from partywall.audit.endpoint import streams_by_default
from partywall.audit.errors import TargetError
from partywall.audit.pairs import NO_TARGET, across_tenants
from partywall.audit.session import Session
from partywall.config.audit import AuditConfig
from partywall.config.identity import Identity
from partywall.findings import Finding
from partywall.runs.records import CaseRecord
from partywall.standards import Reference, side_channel

_TURNED_AWAY = (400, 401, 402, 403, 404)


class PrefixCacheCheck(Check[PrefixCacheSettings]):
    id = "prefix-cache"
    title = "Prompt cache sharing between tenants"
    rank = 30
    questions = ("enforcement", "partition")
    order = 10
    statistical = True
    settings_model = PrefixCacheSettings

    def references(self, finding: Finding) -> list[Reference]:
        return side_channel(finding)

    def plan(self, config: AuditConfig, settings: PrefixCacheSettings) -> list[Case | Skip]:
        if not config.targets:
            return [NO_TARGET]
        return [
            work
            for target in config.targets
            for work in cases_for(target, config.identities_for(target.name), settings)
        ]

    async def collect(self, session: Session, settings: PrefixCacheSettings) -> None:
        target, callers, prefix = session.case.target, _endpoints(session), settings.public_prefix()
        placement, wait_ms = session.case.settings["placement"], round(settings.wait_seconds * 1000)
        start = Setup(settings.prompt_tokens, settings.primings, streams_by_default(target), placement, wait_ms=wait_ms)
        identities, refusals = await _accepted(session, callers, start, prefix)
        callers = {identity.name: callers[identity.name] for identity in identities}
        pairs, borrowers = await record_pairs(session, identities)
        prober = Prober(session, callers, Evidence(pairs, session.kept.alpha), borrowers, prefix)
        await prober.learn_lengths(start)
        setup = await IsolationTest(prober, settings, start).run()
        owner = prober.first_caller
        if setup and "granularity" in settings.measure:
            await measure_granularity(prober, owner, setup)
        if setup and "lifetime" in settings.measure:
            await measure_lifetime(prober, owner, setup, settings.lifetime_seconds)
        if refusals:
            raise refusals[0]

    def judge(self, record: CaseRecord) -> list[Finding]:
        evidence = Evidence.replay(record, recorded_pairs(record), record.alpha)
        findings = Verdicts(record, evidence).findings()
        if len(record.tenants) >= 3 and not record.stop:
            findings.append(namespace_map(record, evidence, findings))
        return findings


async def _accepted(
    session: Session, callers: dict[str, Endpoints], start: Setup, public_prefix: str
) -> tuple[list[Identity], list[TargetError]]:
    """An identity that the server turns away rules out a pass, but must not hide a leak between the others."""
    sender = Sender(callers, session.meter, session.random, public_prefix)
    identities, refusals = list(session.case.identities), []
    for identity in session.case.identities:
        try:
            await sender.warm_up(identity.name, start)
        except TargetError as error:
            identities.remove(identity)
            refusals.append(error)
            if error.status not in _TURNED_AWAY or not across_tenants(identities):
                raise refusals[0] from None
    return identities, refusals


def _endpoints(session: Session) -> dict[str, Endpoints]:
    case = session.case
    primes = probes = session.endpoints()
    if case.settings["across_routes"]:
        primes = session.endpoints(case.target.model_copy(update={"api": case.settings["primes_on"]}))
    return {name: Endpoints(primes[name], probes[name]) for name in probes}


CHECK = PrefixCacheCheck()
