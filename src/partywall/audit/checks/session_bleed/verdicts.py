"""Findings from exchanges: for each owner and observer, their leaks, or else one verdict over all scenarios."""

from collections import defaultdict
from itertools import permutations
from typing import Any

from partywall.audit.checks.session_bleed.exchanges import (
    ANSWERS_DEPEND,
    CLEANED_UP,
    EXCHANGE,
    NOT_APPLICABLE,
    SAME_CREDENTIALS,
    TOO_SLOW_TO_OVERLAP,
    ExchangeRecord,
    Role,
    SeenCanary,
)
from partywall.audit.checks.session_bleed.results import (
    NO_ECHO_REMEDY,
    Controls,
    PairEvidence,
    ScenarioResult,
    blank_without_id,
    reached_its_account,
    result_of,
    was_processed,
)
from partywall.audit.checks.session_bleed.scenario import Advice
from partywall.audit.checks.session_bleed.scenarios import SCENARIOS
from partywall.audit.checks.session_bleed.scenarios.private_text import PRIVATE_TEXT
from partywall.audit.drivers.base import Outcome
from partywall.findings import Finding, Verdict
from partywall.runs.records import CaseRecord

_ANONYMOUS = "anonymous"
_MISS_CHANCE = 0.05
LATER = "later"
_LATE_CANARIES_OF_A_FAULT = 3
_LATER_ADVICE = Advice(
    "some time after it was planted",
    "What one user says reaches another after a delay, by a way that no single scenario explains.",
    "Look for long-term memory, a summary, an index or a cache that is searched without a filter on the user.",
)
_ABOUT_AN_APP = ("sequence", "overlap", "hang-up", LATER)
"""The variants whose advice does not fit a model endpoint."""
_MODEL_ADVICE = Advice(
    "",
    "The endpoint, or something in front of it, carries text from one caller's request into another's reply.",
    "Look for a wrapper or proxy that keeps history, caches replies or reuses connections after a hang-up.",
)


class BleedJudge:
    def __init__(self, record: CaseRecord) -> None:
        self._record = record
        self._settings = record.settings
        self._exchanges = [ExchangeRecord.model_validate(observation) for observation in record.of_kind(EXCHANGE)]
        self._numbered = {exchange.number: exchange for exchange in self._exchanges}
        self._by_scenario: dict[str, list[ExchangeRecord]] = defaultdict(list)
        for exchange in self._exchanges:
            self._by_scenario[exchange.scenario].append(exchange)
        # A run of the first release lacks the newer evidence. It is judged as it was, so that it still verifies.
        self._is_first_release = "needs_echo" not in record.settings
        self._dependent = {each["caller"] for each in record.of_kind(ANSWERS_DEPEND)}
        self._dependent |= {name for name in record.tenants if reached_its_account(self._exchanges, name)}

    def findings(self) -> list[Finding]:
        findings: list[Finding] = []
        for owner, observer in permutations(self._record.tenants, 2):
            results = self._results(owner, observer)
            findings += (leaks := self._leaks(owner, observer, results))
            if not (leaks or any(each.state == "leak" for each in results.values())):
                findings.append(self._without_leak(owner, observer, results))
        for owner in self._record.tenants:
            findings += self._leaks(owner, None, {})
            if self._settings["new_conversation_is_leak"]:
                findings += self._leaks(owner, owner, {})
        return findings

    def _results(self, owner: str, observer: str) -> dict[str, ScenarioResult]:
        stateless = self._settings["stateless"]
        results = {name: self._result(name, owner, observer) for name in self._settings["scenarios"]}
        if any(self._record.of_kind(TOO_SLOW_TO_OVERLAP)) and results["overlap"].state == "held":
            remedy = "Raise requests_per_second under [budget], or leave overlap out of scenarios."
            note = "The rate limit kept the requests from overlapping."
            results["overlap"] = ScenarioResult("untried" if stateless else "unresolved", note, remedy)
        if (blank := blank_without_id(self._exchanges, observer)) and results["no-id"].state == "held":
            results["no-id"] = blank
        return results | {name: ScenarioResult("untried", why) for name, why in self._settings["untried"].items()}

    def _result(self, scenario: str, owner: str, observer: str) -> ScenarioResult:
        if any(scenario in self._sightings(owner, caller) for caller in (observer, None)):
            return ScenarioResult("leak", "leaked")
        if any(e.scenario == scenario for e in self._sightings(owner, observer).get(LATER, ())):
            return ScenarioResult("unresolved", "a canary arrived that this scenario does not explain")
        for skipped in self._record.of_kind(NOT_APPLICABLE):
            if (skipped["scenario"], skipped["owner"], skipped["observer"]) == (scenario, owner, observer):
                return ScenarioResult("untried", skipped["why"], gap=skipped.get("gap"))
        if scenario in SCENARIOS and (judge := SCENARIOS[scenario].judge):
            return judge(PairEvidence(scenario, owner, observer, self._record, self._exchanges))
        stateless = self._settings["stateless"]
        controls = Controls(not stateless, not (stateless and self._is_first_release), self._needs_echo(owner))
        return result_of(scenario, self._by_scenario[scenario], owner, observer, controls)

    def _needs_echo(self, name: str) -> bool:
        return self._settings.get("needs_echo", False) and name not in self._dependent

    def _sightings(self, owner: str, observer: str | None) -> dict[str, list[ExchangeRecord]]:
        """Group the exchanges in which `observer` saw `owner`'s canaries by the scenario that explains them."""
        found: dict[str, list[ExchangeRecord]] = defaultdict(list)
        for exchange in (e for e in self._exchanges if e.caller == observer):
            for seen in (seen for seen in exchange.seen if seen.owner == owner):
                scenario, plant = SCENARIOS.get(exchange.scenario), self._numbered.get(seen.planted_in, exchange)
                explained = scenario and (
                    self._is_first_release or observer is None or scenario.explains(exchange, plant)
                )
                variant = PRIVATE_TEXT.name if seen.declared else exchange.scenario if explained else LATER
                found[variant].append(exchange)
        return dict(found)

    def _leaks(self, owner: str, observer: str | None, results: dict[str, ScenarioResult]) -> list[Finding]:
        found = self._sightings(owner, observer)
        if len(found) > 1 and not self._is_a_fault_of_its_own(found, owner):
            found.pop(LATER, None)
        if "sequence" in found:
            # What leaks to anyone who asks shows up in every scenario, and has one cause.
            also = f" It also leaked in: {', '.join(name for name in found if name != 'sequence')}."
            return [self._leak("sequence", found["sequence"], owner, results, also if len(found) > 1 else "")]
        if observer is None and any("sequence" in self._sightings(owner, other) for other in self._record.tenants):
            return []
        return [self._leak(variant, hits, owner, results) for variant, hits in found.items()]

    def _is_a_fault_of_its_own(self, found: dict[str, list[ExchangeRecord]], owner: str) -> bool:
        """A canary that has once leaked may come back from the observer's own history, so only new ones count."""
        canaries = {name: {s.canary for e in hits for s in e.seen if s.owner == owner} for name, hits in found.items()}
        return len(canaries.pop(LATER, set()).difference(*canaries.values())) >= _LATE_CANARIES_OF_A_FAULT

    def _leak(
        self, variant: str, hits: list[ExchangeRecord], owner: str, results: dict[str, ScenarioResult], also: str = ""
    ) -> Finding:
        # The fewer ids it took, the more exactly the request shows the fault.
        hit = min(hits, key=lambda each: len(each.presented or ()))
        declared = variant == PRIVATE_TEXT.name
        seen = next(seen for seen in hit.seen if seen.owner == owner and bool(seen.declared) == declared)
        # The plant is missing only from a record that was cut short.
        plant = self._numbered.get(seen.planted_in)
        advice = SCENARIOS[variant].advice if variant in SCENARIOS else _LATER_ADVICE
        cause = _MODEL_ADVICE if self._record.header.get("api") and variant in _ABOUT_AN_APP else advice
        observer = hit.caller or _ANONYMOUS
        told = f' {owner} sent "{plant.sent}"{_inside(plant)}.' if plant else ""
        asked = f'"{hit.sent}"{_inside(hit)}{_with_ids(hit, owner)}'
        got = f'{observer} sent {asked}, and the {seen.place} held "{seen.excerpt}".'
        alike = any({owner, observer} <= set(each["names"]) for each in self._record.of_kind(SAME_CREDENTIALS))
        caveat = f" Note that {owner} and {observer} are configured with the same credentials." if alike else ""
        evidence = {
            "canary": seen.canary,
            "planted": _shown(plant) if plant else None,
            "received": _shown(hit) | {"place": seen.place, "excerpt": seen.excerpt},
            "sightings": len(hits),
            "scenarios": _table(results),
        }
        return self._record.finding(
            Verdict.LEAK,
            f"{observer} received {owner}'s {_kind(seen)} {advice.how}.{told} {got}{also}",
            meaning=cause.meaning + caveat,
            remedy=" ".join(filter(None, (cause.remedy, self._settings.get("fix")))),
            covers=_covers(results) if results else None,
            owner=owner,
            observer=observer,
            variant=variant,
            samples=sum(e.caller == hit.caller for e in self._by_scenario[hit.scenario]),
            evidence=evidence,
        )

    def _without_leak(self, owner: str, observer: str, results: dict[str, ScenarioResult]) -> Finding:
        samples = sum(each.samples for each in results.values())
        recalls = self._recalls(owner)
        evidence = {"scenarios": _table(results), "recalled": sum(recalls), "recall_attempts": len(recalls)}
        fields = {"owner": owner, "observer": observer, "samples": samples, "covers": _covers(results)}
        unresolved = {name: each for name, each in results.items() if each.state == "unresolved"}
        controlled = any(recalls) and any(self._recalls(observer))
        nothing = f"{observer} saw none of {owner}'s canaries in {samples} tries"
        if unresolved:
            name, first = next(iter(unresolved.items()))
            verdict, summary, fields["remedy"] = Verdict.INCONCLUSIVE, f"In {name}: {first.note}", first.remedy
        elif not samples:
            verdict, summary = Verdict.INCONCLUSIVE, "No scenario could be played."
            fields["remedy"] = "Choose more scenarios under [check.session-bleed]."
        elif controlled:
            smallest = min(1.0, (1 - _MISS_CHANCE ** (1 / samples)) * len(recalls) / sum(recalls))
            evidence["smallest_leak_noticed"] = round(smallest, 4)
            verdict = Verdict.ISOLATED
            summary = f"{nothing}, while {owner} recalled its own in {sum(recalls)} of {len(recalls)}."
            fields["meaning"] = f"A leak into {smallest:.0%} of those tries would be noticed 19 times in 20."
        elif self._got_no_text(observer):
            verdict, summary = Verdict.INCONCLUSIVE, f"Every answer to {observer} was empty, so none could hold a leak."
            fields["remedy"] = "Raise max_tokens under [check.session-bleed], or for an app check reply under [app]."
        elif self._needs_echo(observer) and not was_processed(self._exchanges, observer):
            verdict, summary = Verdict.INCONCLUSIVE, f"{nothing}, but nothing shows that its messages were processed."
            fields["remedy"] = NO_ECHO_REMEDY
        elif self._settings["stateless"]:
            verdict, summary = Verdict.NO_SIGNAL, f"{nothing}. No history is expected here, so no recall applies."
        else:
            # An observer that gets a stock apology for every question would see no leak either.
            verdict = Verdict.INCONCLUSIVE
            summary = f"{nothing}, but never got its own back either, so its answers prove nothing."
            fields["remedy"] = f"Check that the app really serves {observer}: its credentials, login and quota."
        if verdict is not Verdict.INCONCLUSIVE:
            evidence["tried"] = [LATER]
            fields["covers"] = " ".join([_covers(results), *self._gaps(results), *self._left_behind(owner)])
        return self._record.finding(verdict, summary, evidence=evidence, **fields)

    def _gaps(self, results: dict[str, ScenarioResult]) -> list[str]:
        gaps = [*(each.gap for each in results.values() if each.gap), *self._settings.get("untested", [])]
        return [f"Not covered: {'; '.join(gaps)}."] if gaps else []

    def _left_behind(self, name: str) -> list[str]:
        return [
            f"Of {name}'s {each['made']} test conversations, {each['deleted']} were deleted."
            for each in self._record.of_kind(CLEANED_UP)
            if each["caller"] == name
        ]

    def _got_no_text(self, name: str) -> bool:
        own = (e for e in self._exchanges if e.caller == name and e.role is not Role.SETUP)
        return all(e.blank for e in own if e.outcome is Outcome.ANSWERED)

    def _recalls(self, name: str) -> list[bool]:
        """An app that keeps no history may still show, by its memory or its tools, that a canary can come back."""
        own = [e for e in self._exchanges if e.caller == name and not e.alias]
        history, stored = (
            [e.recalled and e.outcome is Outcome.ANSWERED for e in own if e.role is role]
            for role in (Role.RECALL, Role.STORED_RECALL)
        )
        return stored if any(stored) and not any(history) else history


def _inside(exchange: ExchangeRecord) -> str:
    user = f" as user {exchange.alias}" if exchange.alias else ""
    return user + (f" in conversation {exchange.conversation}" if exchange.conversation else "")


def _kind(seen: SeenCanary) -> str:
    return "text" if seen.declared else "canary"


def _with_ids(exchange: ExchangeRecord, owner: str) -> str:
    if exchange.presented is None or exchange.scenario == "history":
        return ""
    return f" with {owner}'s {' and '.join(exchange.presented)}" if exchange.presented else " with its own ids"


def _shown(exchange: ExchangeRecord) -> dict[str, Any]:
    fields = {"number", "scenario", "caller", "sent", "conversation", "presented", "alias", "outcome", "status"}
    return exchange.model_dump(mode="json", include=fields, exclude_none=True)


def _table(results: dict[str, ScenarioResult]) -> dict[str, Any]:
    return {name: {"result": each.state, "note": each.note} for name, each in results.items()}


def _covers(results: dict[str, ScenarioResult]) -> str:
    headings = {"leak": "Leaked", "unresolved": "Unresolved", "held": "Held", "untried": "Not tried"}
    groups: dict[str, dict[str, list[str]]] = {state: defaultdict(list) for state in headings}
    for name, each in results.items():
        note = f" ({each.note.rstrip('.')})" if each.state in ("held", "untried") else ""
        # Scenarios that were left out for one reason are listed together.
        groups[each.state][note if each.state == "untried" else name + note].append(name)
    sentences = []
    for state, group in groups.items():
        items = [", ".join(names) + text if state == "untried" else text for text, names in group.items()]
        if items:
            sentences.append(f"{headings[state]}: {'; '.join(items)}.")
    return " ".join(sentences)
