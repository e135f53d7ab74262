"""Could a neighbour confirm that the operator's system prompt is in use, and tell it from its variants?"""

from dataclasses import replace

from partywall.audit.cache.prober import endpoints_of
from partywall.audit.cache.procedure import IsolationTest
from partywall.audit.cache.settings import PrefixCacheSettings
from partywall.audit.cache.trials import Setup
from partywall.audit.check import Case, Check, Skip
from partywall.audit.checks.prompt_exposure import verdicts
from partywall.audit.checks.prompt_exposure.credentials import with_stand_ins
from partywall.audit.checks.prompt_exposure.offline import estimate_tokens
from partywall.audit.checks.prompt_exposure.planning import MOST_TRIALS, LiveCase, cases_for
from partywall.audit.checks.prompt_exposure.settings import ExposureSettings
from partywall.audit.checks.prompt_exposure.trials import PromptProber
from partywall.audit.endpoint import streams_by_default
from partywall.audit.session import Session
from partywall.audit.text import random_words
from partywall.config.audit import AuditConfig
from partywall.findings import Finding
from partywall.runs.records import CaseRecord
from partywall.standards import Reference, side_channel

_SHORTEST_SETUP_TOKENS = 64
_CHARACTERS_PER_RANDOM_WORD = 5


class PromptExposure(Check[ExposureSettings]):
    id = "prompt-exposure"
    title = "System prompt exposure"
    rank = 50
    questions = ("enforcement", "partition")
    order = 70
    statistical = True
    settings_model = ExposureSettings

    def references(self, finding: Finding) -> list[Reference]:
        return side_channel(finding)

    def plan(self, config: AuditConfig, settings: ExposureSettings) -> list[Case | Skip]:
        if not settings.prompts:
            remedy = 'List your system prompts under [check.prompt-exposure]: prompts = ["support.txt"].'
            return [Skip("No prompt files are configured.", remedy)]
        return list(cases_for(config, settings))

    async def collect(self, session: Session, settings: ExposureSettings) -> None:
        case = session.case
        if not isinstance(case, LiveCase):
            return
        texts = [with_stand_ins(member.text) for member in case.family.members]
        if len(texts) == 1:
            texts.append(random_words(session.random, 1 + len(texts[0]) // _CHARACTERS_PER_RANDOM_WORD))
        session.record(verdicts.CANDIDATES, lengths=list(map(len, texts)))
        prober = PromptProber(session, endpoints_of(session), verdicts.use_evidence(session.kept), texts)
        setup = await _confirm_use(prober, texts[0], settings)
        for owner, observer, _ in prober.evidence.directions:
            scores = verdicts.naming_scores(session.kept, observer)
            await prober.name_until_settled(owner, observer, setup, scores, settings.trials)

    def judge(self, record: CaseRecord) -> list[Finding]:
        return verdicts.findings(record)


async def _confirm_use(prober: PromptProber, text: str, settings: ExposureSettings) -> Setup:
    """Run the full test with the prompt as its text. Returns the setup for the blind trials."""
    endpoint = prober.callers[prober.first_caller].primes
    start = Setup(estimate_tokens(text), stream=streams_by_default(prober.session.case.target))
    await prober.start(start)
    # This also ends the case at once if the prompt is too long, where calibration would try to shorten it.
    reported = (await prober.send(endpoint, prober.text(start.tokens), start)).reply.input_tokens
    tokens = max(reported - prober.overhead_tokens if reported else start.tokens, _SHORTEST_SETUP_TOKENS)
    one_length = PrefixCacheSettings(
        prompt_tokens=tokens,
        max_prompt_tokens=tokens,
        counter_bound=settings.counter_bound,
        timing_bound=settings.timing_bound,
        max_trials=MOST_TRIALS,
        spot_checks=False,
    )
    start = replace(start, tokens=tokens)
    return await IsolationTest(prober, one_length, start).run() or start


CHECK = PromptExposure()
