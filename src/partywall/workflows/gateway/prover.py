"""The cases that a proof covers on one upstream, and the tests that it runs on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from partywall.audit.budget import Meter
from partywall.audit.cache.quick import QuickResult, QuickTest, UnsupportedError
from partywall.audit.cache.trials import Placement
from partywall.audit.errors import CheckStoppedError, TargetError
from partywall.audit.plan import make_plan
from partywall.audit.runner import Audit, Progress
from partywall.catalogue import BACKENDS
from partywall.config.file import ConfigFile
from partywall.config.gateway import Upstream
from partywall.findings import Finding, Result, Verdict
from partywall.gateway.state import ProofOutcome, ProofStatus
from partywall.policy.apis import COMPLETIONS
from partywall.wire.dialect import means_no_route
from partywall.workflows.gateway.harness import Harness

UNAVAILABLE = (429, 502, 503, 504, 529)
# Many servers cache nothing under 1,024 tokens, and GPT-5.5 caches in steps of 2,048.
_LONGER_TOKENS = 1300
_LONGEST_HOSTED_TOKENS = 2600
# DeepSeek stores a common prefix once it has seen it twice, so only a third request hits.
_MOST_PRIMINGS = 2
_CONFIRMING_REQUESTS = 400
_CONFIRMING_ALPHA = 1e-8


@dataclass(frozen=True)
class ProofCase:
    """An API, where in its request the shared text goes, and the public prefix that it follows, if any."""

    api: str
    placement: Placement = "system"
    public_file: Path | None = None
    public_text: str = ""

    def __str__(self) -> str:
        where = f"after {self.public_file.name}" if self.public_file else self.placement
        return self.api if self.api == COMPLETIONS else f"{self.api} ({where})"


def _cases(harness: Harness) -> Iterator[ProofCase]:
    upstream, (first, *others) = harness.upstream, harness.apis
    yield from (ProofCase(first), ProofCase(first, "tools"))
    if not BACKENDS[upstream.backend].field_apis:
        yield ProofCase(first, "user")
    yield from map(ProofCase, others)
    for file, text in zip(upstream.public_prefix_files, upstream.public_texts, strict=True):
        yield ProofCase(first, "system", file, text)


def _leak_remedy(upstream: Upstream, case: ProofCase) -> str:
    backend = BACKENDS[upstream.backend]
    if case.public_file:
        return "The marker after the public text does not divide this cache. Remove public_prefix_files."
    if case.api in backend.field_apis:
        return f'The upstream ignores {backend.field}. Upgrade it, or set backend = "generic" to use a marker.'
    return 'The template renders text ahead of the marker. Try mark_turns = "all" and marker_tool = true.'


def _untried_remedy(case: ProofCase) -> str:
    if case.placement == "tools":
        return "Turn on the upstream's tool calls, or set proof_model to a model that takes tools."
    return (
        "Change the upstream or proof_model so that it takes the request. "
        "If nobody needs the route, have the upstream answer it with 404."
    )


class UpstreamProver:
    """Runs the cases on one upstream. The length that the first case needed serves for the rest."""

    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._cases = list(_cases(harness))
        backend = harness.upstream.backend
        longer = [_LONGER_TOKENS, *[_LONGEST_HOSTED_TOKENS] * (BACKENDS[backend].paid or backend == "generic")]
        lengths = [harness.tokens, *(tokens for tokens in longer if tokens > harness.tokens)]
        self._test = QuickTest(lengths, most_primings=_MOST_PRIMINGS, spare_rounds=1)

    async def _quick_test(self, case: ProofCase) -> QuickResult:
        test = replace(self._test, public_prefix=case.public_text) if case.public_file else self._test
        async with self._harness.endpoints(case.api) as (owner, other):
            return await test.run(owner, other, self._harness.meter, case.placement)

    async def _audit(
        self,
        case: ProofCase,
        budget: dict[str, float],
        progress: Progress | None = None,
        alpha: float | None = None,
        **target: Any,
    ) -> Result:
        harness, found = self._harness, self._test.found
        check: dict[str, Any] = {
            "prompt_tokens": found.tokens if found else harness.tokens,
            "max_prompt_tokens": self._test.lengths[-1],
            "placements": [case.placement],
            "spot_checks": False,
        }
        if case.public_file:
            check["public_prefix_file"] = str(case.public_file.absolute())
        target = harness.target(case.api) | target
        tables = {"target": target, "identity": harness.identities, "check": {"prefix-cache": check}}
        plan = make_plan(ConfigFile(tables | {"budget": budget}), checks=["prefix-cache"], alpha=alpha)
        meter = Meter(plan.config.budget, harness.meter.clock)
        return await Audit(plan, progress=progress, meter=meter, connect=harness.new_endpoint).run()

    async def try_every_case(self) -> ProofOutcome:
        """Tests each case quickly, for what fails every time. Only a sign of a leak starts the full check."""
        first = self._cases[0]
        results = {first: await self._quick_test(first)}
        if results[first] in (QuickResult.NO_HIT, QuickResult.NOT_RENDERED):
            model = self._harness.model
            detail = f"A tenant's repeat showed no cache hit on {model}, so a leak would not have shown either."
            return ProofOutcome(ProofStatus.UNPROVEN, detail)
        failure: TargetError | None = None
        refusals: dict[ProofCase, UnsupportedError] = {}
        for case in self._cases:
            try:
                results[case] = results.get(case) or await self._quick_test(case)
            except TargetError as error:
                if error.status in UNAVAILABLE:
                    raise
                if isinstance(error, UnsupportedError) and not case.public_file:
                    refusals[case] = error
                else:
                    failure = error
                # A later case may still show a leak.
                continue
            if results[case] is QuickResult.SHARED and (leak := await self._confirm(case)):
                return leak
        if failure:
            raise failure
        return self._outcome(results, refusals)

    async def _confirm(self, case: ProofCase) -> ProofOutcome | None:
        budget = {"requests": _CONFIRMING_REQUESTS, "seconds": max(self._harness.meter.seconds_left, 1)}
        # The sign came from replies that were not streamed, and the route may have no others.
        for finding in (await self._audit(case, budget, alpha=_CONFIRMING_ALPHA, stream=False)).findings:
            if finding.verdict is Verdict.LEAK:
                detail = f"On {case}: {finding.summary} {_leak_remedy(self._harness.upstream, case)}"
                return ProofOutcome(ProofStatus.LEAK, detail)
        return None

    def _outcome(
        self, results: dict[ProofCase, QuickResult], refusals: dict[ProofCase, UnsupportedError]
    ) -> ProofOutcome:
        for case, result in results.items():
            if result in (QuickResult.SHARED, QuickResult.NO_HIT):
                detail = f"On {case}, {result.value}. Run `partywall gateway --prove` for a full test."
                return ProofOutcome(ProofStatus.UNPROVEN, detail)
        proven = [case for case, result in results.items() if result is QuickResult.APART]
        detail = f"On {self._harness.model}, {QuickResult.APART.value}: {', '.join(map(str, proven))}."
        if untried := [case for case in self._cases if case not in proven]:
            detail += f" Refused or not rendered, so not tried: {', '.join(map(str, untried))}."
        untried_routes = [case for case in untried if self._is_another_route(case)]
        untried_apis = frozenset(case.api for case in untried_routes)
        for case in untried_routes:
            if not self._lacks_route(case, refusals.get(case)):
                problem = refusals[case].problem if case in refusals else "The template leaves the text out."
                detail = (
                    f"The route of {case} exists, but could not be tested. {problem} {_untried_remedy(case)} {detail}"
                )
                return ProofOutcome(ProofStatus.UNPROVEN, detail, untried_apis=untried_apis)
        return ProofOutcome(ProofStatus.PROVEN, detail, untried_apis=untried_apis)

    def _is_another_route(self, case: ProofCase) -> bool:
        """The first route has several cases. Each of the others has only one."""
        return case.api != self._cases[0].api

    def _lacks_route(self, case: ProofCase, refusal: UnsupportedError | None) -> bool:
        return refusal is not None and self._is_another_route(case) and means_no_route(refusal.status, refusal.problem)

    async def audit_every_case(self, seconds: float, progress: Progress | None) -> list[Result]:
        """Runs the prefix-cache check on each case, for at most `seconds` on each."""
        results = []
        for number, case in enumerate(self._cases):
            if number and not case.public_file and (untried := await self._finding_if_untried(case)):
                results.append(Result(findings=(untried,)))
                continue
            result = await self._audit(case, {"seconds": seconds}, progress)
            advice = {"remedy": _leak_remedy(self._harness.upstream, case)}
            findings = (f.model_copy(update=advice if f.verdict is Verdict.LEAK else {}) for f in result.findings)
            results.append(result.model_copy(update={"findings": tuple(findings)}))
        return results

    async def _finding_if_untried(self, case: ProofCase) -> Finding | None:
        """A case is skipped only if no tenant's text can reach the cache that way."""
        harness = self._harness
        finding = partial(Finding, check="prefix-cache", target=harness.upstream.label, variant=str(case))
        harness.meter = Meter(harness.meter.budget)
        try:
            if await self._quick_test(case) is QuickResult.NOT_RENDERED and not self._is_another_route(case):
                return finding(verdict=Verdict.SKIPPED, summary="The template leaves this text out.")
        except UnsupportedError as refusal:
            if self._lacks_route(case, refusal):
                return finding(verdict=Verdict.SKIPPED, summary=f"The upstream lacks this route. {refusal.problem}")
            return finding(
                verdict=Verdict.INCONCLUSIVE,
                summary=f"The upstream has this route, but refused the proof's request. {refusal.problem}",
                meaning="It may take a tenant's request of this kind, whose isolation is untested.",
                remedy=_untried_remedy(case),
            )
        except CheckStoppedError:
            # The full check meets the same failure, and reports it.
            pass
        return None
