"""Prove on a live upstream that the policy works, since engines ignore unknown fields silently."""

from dataclasses import replace
from pathlib import Path

from partywall.audit.errors import CheckStoppedError, TargetError
from partywall.audit.runner import Progress
from partywall.config.file import ConfigFile
from partywall.config.gateway import Gateway, Upstream
from partywall.errors import InputError
from partywall.findings import Result, Spent
from partywall.gateway import channel
from partywall.gateway.loading import read_settings
from partywall.gateway.server import RecordKeeper, run_on_fast_loop
from partywall.gateway.state import ProofOutcome, ProofStatus
from partywall.gateway.transport import Connect, HttpTransport
from partywall.policy.versions import version_warning
from partywall.workflows.gateway.harness import harness_for
from partywall.workflows.gateway.prover import UNAVAILABLE, UpstreamProver


async def quick_proof(settings: Gateway, upstream: Upstream, connect: Connect = HttpTransport) -> ProofOutcome:
    """The proof that a running gateway repeats. A proof that cannot run leaves the upstream unproven."""
    keeper, version = RecordKeeper(), None
    try:
        async with harness_for(settings, upstream, keeper, connect) as harness:
            outcome = await UpstreamProver(harness).try_every_case()
            version = await harness.engine_version(connect)
    except InputError as error:
        outcome = ProofOutcome(ProofStatus.UNPROVEN, str(error))
    except CheckStoppedError as error:
        down = isinstance(error, TargetError) and error.status in UNAVAILABLE
        remedy = "" if down else " Check the upstream's url, key and proof_model."
        outcome = ProofOutcome(ProofStatus.UNPROVEN, f"The proof could not run: {error.problem}{remedy}", down)
    answered = [record for record in keeper.records if record.get("status") == 200 and record["route"] != "models"]
    return replace(
        outcome,
        unreachable=outcome.worth_retrying and any(r.get("error") == "upstream_unreachable" for r in keeper.records),
        requests=len(answered),
        prompt_tokens=sum(max(record["prompt_tokens"] or 0, 0) for record in answered),
        warning=version and version_warning(upstream.backend, version),
    )


def prove(path: Path, progress: Progress) -> Result:
    return run_on_fast_loop(full_proof(read_settings(ConfigFile.read(path)), progress))


async def full_proof(settings: Gateway, progress: Progress | None = None) -> Result:
    """Runs the prefix-cache check on each case of each upstream."""
    results: list[Result] = []
    for upstream in settings.upstreams:
        async with harness_for(settings, upstream) as harness:
            results += await UpstreamProver(harness).audit_every_case(settings.proof.seconds, progress)
    spent = {name: sum(getattr(result.spent, name) for result in results) for name in Spent.model_fields}
    return Result(findings=tuple(finding for result in results for finding in result.findings), spent=Spent(**spent))


if __name__ == "__main__":
    channel.answer_questions(lambda settings, upstream: run_on_fast_loop(quick_proof(settings, upstream)))
