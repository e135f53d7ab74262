"""Carry out a plan. The command line, the Python API and the demo all come through here."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from partywall.audit.budget import Meter
from partywall.audit.check import Case, Skip, settings_digest
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import CheckStoppedError, TargetError, own_fault
from partywall.audit.judging import judge
from partywall.audit.plan import Plan, Step
from partywall.audit.session import Connect, Session
from partywall.config.app import App
from partywall.config.identity import Identity
from partywall.config.model import shown_url
from partywall.config.target import Target
from partywall.findings import Finding, Result, Spent, Verdict, now
from partywall.redaction import Redactor
from partywall.runs.keeper import RunKeeper
from partywall.runs.records import CASE, FINISHED, STOPPED, CaseRecord, Observation

Progress = Callable[[str, Spent], None]


class Audit:
    """One run of a plan. Bad input is refused on construction, before any request is sent or file written."""

    def __init__(
        self,
        plan: Plan,
        *,
        out: Path | None = None,
        progress: Progress | None = None,
        seed: int | None = None,
        arguments: Sequence[str] = (),
        meter: Meter | None = None,
        connect: Connect = Endpoint,
    ) -> None:
        """`arguments` name the configuration on a command line, so that a report can say how to repeat a case."""
        self.records: list[CaseRecord] = []
        self._plan = plan
        self._progress = progress
        self._arguments = arguments
        # A seed is for tests only: a repeated prompt would hit what an earlier run left in the cache.
        self._random = random.Random(seed)
        identities = {identity.name: identity for case in plan.cases for identity in case.identities}
        self._credentials = {name: identity.credentials() for name, identity in identities.items()}
        self._redactor = Redactor(secret for held in self._credentials.values() for secret in held.secrets)
        for case in plan.cases:
            case.subject.tls_context()
            for url in (case.subject.url, *(identity.url or "" for identity in case.identities)):
                self._hide_url_secrets(url)
                self._hide_url_secrets(case.subject.proxy_for(url or case.subject.url) or "")
        self._meter = meter or Meter(plan.config.budget)
        self._connect = connect
        self._learned: dict[Hashable, Any] = {}
        self._keeper = RunKeeper(out) if out else None
        self._unanswered: defaultdict[tuple[str, ...], list[TargetError]] = defaultdict(list)
        self._interrupted = False
        self._collecting: asyncio.Task[None] | None = None

    def interrupt(self) -> None:
        """Stop sending. `run` still judges, keeps and returns what was seen."""
        self._interrupted = True
        if self._collecting:
            self._collecting.cancel()

    async def run(self) -> Result:
        findings: list[Finding] = []
        try:
            for step in self._plan.steps:
                if isinstance(step.work, Skip):
                    findings.append(_skipped(step.check.id, step.work))
                    continue
                session = self.open_session(step, step.work)
                try:
                    await self._collect(step, session)
                finally:
                    findings += judge(step.check, session.kept)
        except BaseException:
            self._interrupted = True
            raise
        finally:
            result = Result(
                findings=tuple(findings),
                spent=self._meter.spent,
                required=self._plan.required,
                interrupted=self._interrupted,
            )
            if self._keeper:
                result = self._keeper.finish(result)
        return result

    async def _collect(self, step: Step, session: Session) -> None:
        def end(kind: str, **why: str) -> None:
            spent = self._meter.spent_since(before).model_dump()
            gateway = {"through_gateway": True} if self._meter.gateway_replies > gateway_replies else {}
            session.record(kind, **why, spent=spent, **gateway)

        before, gateway_replies = self._meter.spent, self._meter.gateway_replies
        self._collecting = asyncio.create_task(self._collect_unless_down(step, session))
        if self._interrupted:
            self._collecting.cancel()
        try:
            await self._collecting
        except CheckStoppedError as error:
            end(STOPPED, problem=error.problem, remedy=error.remedy)
        except asyncio.CancelledError:
            end(STOPPED, problem="The run was interrupted.", remedy="Run it again, to its end.")
            if not self._interrupted:
                raise
        except Exception as error:
            fault = own_fault("The check", error, self._redactor)
            end(STOPPED, problem=fault.problem, remedy=fault.remedy)
        else:
            end(FINISHED)

    async def _collect_unless_down(self, step: Step, session: Session) -> None:
        """Once two checks have got no answer from a target, for the same reason, the rest do not wait for one."""
        case, answers = session.case, self._meter.answers
        failures = self._unanswered[*_scope(case.subject).values(), *(identity.name for identity in case.identities)]
        if len(failures) >= 2 and failures[-1].problem == failures[-2].problem:
            raise failures[-1]
        try:
            async with session.cleanup:
                await step.check.collect(session, step.settings)
        except TargetError as error:
            if self._meter.answers == answers:
                failures.append(error)
            raise

    def open_session(self, step: Step, case: Case) -> Session:
        header: Observation = {
            "case": len(self.records),
            "kind": CASE,
            "check": step.check.id,
            **_scope(case.subject),
            "url": shown_url(case.subject.url),
            "variant": case.variant,
            "identities": [self._described(identity) for identity in case.identities],
            "alpha": self._plan.alpha_per_case,
            "settings": case.settings,
            # Only a run with the same settings can say that a leak has gone.
            "settings_digest": settings_digest(step.settings),
            "repeat": self._repeat(step),
            "at": now().isoformat(),
        }
        record = CaseRecord(header)
        self.records.append(record)
        self._keep(header)
        requests_before = self._meter.spent.requests
        later = [each.usual_requests for each in self._plan.cases[len(self.records) :]]
        self._meter.reserve(later)

        def progress(text: str) -> None:
            if self._progress:
                # A case that has outrun its usual cost gives no ground for an estimate.
                own = case.usual_requests - (self._meter.spent.requests - requests_before)
                left = self._meter.time_left(own + sum(later)) if own > 0 else ""
                line = f"{step.check.id} on {case.subject.name}: {text}"
                self._progress(f"{line} ({left})" if left else line, self._meter.spent)

        shared = (self._credentials, self._meter, self._redactor, self._random)
        return Session(case, record, *shared, progress, self._keep, self._connect, self._learned)

    def _described(self, identity: Identity) -> dict[str, object]:
        """Identities that hold the same key get the same number, which tells nothing of the key."""
        keys = [held.api_key for held in self._credentials.values()]
        key = self._credentials[identity.name].api_key
        described = {"name": identity.name, "tenant": identity.tenant_name, "labels": identity.labels}
        return {**described, "key_number": keys.index(key) + 1 if key else None}

    def _repeat(self, step: Step) -> list[str]:
        alpha = ["--alpha", f"{self._plan.alpha:g}"] if self._plan.alpha != self._plan.config.audit.alpha else []
        return self._redactor.tree(["audit", *self._arguments, "--check", step.check.id, *alpha])

    def _keep(self, observation: Observation) -> None:
        if self._keeper:
            self._keeper.append(observation)

    def _hide_url_secrets(self, url: str) -> None:
        parts = urlsplit(url)
        self._redactor.add(parts.password or "")
        for name, value in parse_qsl(parts.query):
            if "version" not in name and len(value) >= 8:
                self._redactor.add(value)


def _scope(subject: Target | App | None) -> dict[str, str]:
    if isinstance(subject, Target):
        return {"target": subject.name, "api": subject.api, "model": subject.model}
    return {"target": subject.name} if subject else {}


def _skipped(check: str, skip: Skip) -> Finding:
    fields = {"check": check, "verdict": Verdict.SKIPPED, "summary": skip.reason, "remedy": skip.remedy}
    return Finding.model_validate(fields | _scope(skip.subject))
