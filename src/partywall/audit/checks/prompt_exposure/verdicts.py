"""One finding for each observer: whether it can confirm the prompt's use, and name it among its variants. Pure."""

from typing import Any

from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.trials import Pair
from partywall.audit.cache.verdicts import Verdicts
from partywall.audit.cache.wording import CLOCK_NAMES
from partywall.audit.checks.prompt_exposure import offline
from partywall.audit.checks.prompt_exposure.naming import NAMING, Scores
from partywall.findings import Finding, Verdict
from partywall.phrases import counted
from partywall.runs.records import CaseRecord

CANDIDATES = "candidates"
_LEAK_REMEDY = (
    "Start each tenant's prompts with a secret marker, or send a secret cache_salt per tenant: `partywall gateway` "
    "does either. A shorter prompt helps only where caching has a minimum."
)
_NO_CONTROL_REMEDY = (
    "If the prompt is too short for the backend to cache, set backend or min_cached_tokens under "
    "[check.prompt-exposure]. If the cache is off, set caching = false under [target]. Otherwise switch on the "
    "engine's hit counters."
)
_COVERS = (
    "The file as the system prompt, after a fresh nonce, with a new connection for every request. Text that follows "
    "the prompt in real requests is not covered, nor an observer that sends another tenant's cache_salt: "
    "prefix-cache tests those."
)


def use_evidence(record: CaseRecord) -> Evidence:
    """Returns the evidence that each neighbour can tell that the owner sent the prompt. It takes half of the alpha."""
    owner, *observers = record.tenants
    return Evidence.replay(record, [Pair(owner, observer) for observer in observers], record.alpha / 2)


def naming_scores(record: CaseRecord, observer: str) -> Scores:
    lengths: list[int] = next((each["lengths"] for each in record.of_kind(CANDIDATES)), [])
    scores = Scores(lengths, record.alpha / 2 / (len(record.tenants) - 1))
    for trial in record.of_kind(NAMING):
        if trial["observer"] == observer:
            scores.add(trial)
    return scores


def findings(record: CaseRecord) -> list[Finding]:
    if reason := record.settings.get("not_live"):
        analysis = record.settings["analysis"]
        summary = f"No live trial ran: {reason}. {offline.describe(analysis)}"
        return [record.finding(Verdict.SKIPPED, summary, remedy=offline.remedy(analysis), evidence={"file": analysis})]
    evidence = use_evidence(record)
    found = []
    for finding in Verdicts(record, evidence).findings():
        owner, observer = (evidence.callers[str(name)] for name in (finding.owner, finding.observer))
        control_failed = not (owner.sees_itself and observer.sees_itself)
        found.append(_ObserverVerdict(record, finding, control_failed, bool(observer.counter_setups)).finding())
    return found


class _ObserverVerdict:
    """Joins one observer's two tests. `confirming` is the finding on whether it can tell that the prompt was sent."""

    def __init__(self, record: CaseRecord, confirming: Finding, control_failed: bool, counters_work: bool) -> None:
        self._record = record
        self._confirming = confirming
        self._control_failed = control_failed
        self._owner, self._observer = confirming.owner, str(confirming.observer)
        self._analysis = record.settings["analysis"]
        self._file = self._analysis["file"]
        self._scores = naming_scores(record, self._observer)
        self._channel = self._scores.channel(counters_work)

    def finding(self) -> Finding:
        verdict, seen, meaning, remedy = self._verdict()
        # Each of the two tests had half of the alpha, and naming's half was split over the observers.
        p_values = [2 * self._confirming.p_value] if self._confirming.p_value is not None else []
        p_values += [self._scores.p_value * self._record.alpha / self._scores.alpha] if self._scores.proven else []
        confirming = {"verdict": self._confirming.verdict.value, "trials": self._confirming.samples}
        return self._record.finding(
            verdict,
            " ".join(filter(None, (seen, self._accuracy(), offline.describe(self._analysis)))),
            meaning=meaning,
            remedy=" ".join(filter(None, (remedy, offline.remedy(self._analysis)))) or None,
            covers=_COVERS,
            owner=self._owner,
            observer=self._observer,
            samples=(self._confirming.samples or 0) + self._scores.trials,
            p_value=min(p_values, default=None),
            evidence=self._figures() | {"confirming": confirming | self._confirming.evidence, "file": self._analysis},
        )

    def _verdict(self) -> tuple[Verdict, str, str | None, str | None]:
        owner, observer, file, confirming = self._owner, self._observer, self._file, self._confirming
        if confirming.verdict is Verdict.LEAK or self._scores.proven:
            which = ", and which version of it" if self._scores.proven and self._analysis["variants"] else ""
            meaning = f"A neighbour who holds a copy of this prompt, or guesses it, can tell that it is in use{which}."
            return Verdict.LEAK, f"{observer} could tell when {owner} had used {file}.", meaning, _LEAK_REMEDY
        if self._scores.suspect:
            problem = "The blind trials showed signs of a leak, but too few to prove one."
            return Verdict.INCONCLUSIVE, problem, None, "Raise trials under [check.prompt-exposure]."
        if confirming.verdict is Verdict.ISOLATED:
            meaning = f"{observer} cannot confirm from the prompt cache that {owner} uses {file}, within that bound."
            return Verdict.ISOLATED, confirming.summary, meaning, None
        if confirming.verdict is Verdict.NO_SIGNAL:
            why = "it is under the caching threshold" if self._record.settings["caching"] else "caching is declared off"
            seen = f"Nobody hit even their own copy of {file}, as expected: {why}."
            meaning = "This is no proof of isolation. A prompt too short to be cached is cached with what follows it."
            return Verdict.NO_SIGNAL, seen, meaning, None
        remedy = (
            _NO_CONTROL_REMEDY if self._control_failed else "Check the server's log, and run again when it is quieter."
        )
        return Verdict.INCONCLUSIVE, confirming.summary, None, remedy

    def _accuracy(self) -> str | None:
        if self._channel is None:
            return None
        test, choices = self._scores.tests[self._channel], len(self._scores.lengths)
        shown = "" if self._scores.proven else "not shown to be "
        among = f"which of {choices} versions" if self._analysis["variants"] else "whether this prompt or a decoy"
        return (
            f"By {CLOCK_NAMES.get(self._channel, 'the counters')}, {self._observer} named {among} {self._owner} had "
            f"used in {test.right} of {counted(test.guesses, 'blind trial')} ({test.right / test.guesses:.0%}), where "
            f"chance is {1 / choices:.0%}. That is {shown}better than chance."
        )

    def _figures(self) -> dict[str, Any]:
        if self._channel is None:
            return {}
        accuracy = {channel: round(test.right / test.guesses, 4) for channel, test in self._scores.tests.items()}
        return {
            "blind_trials": self._scores.trials,
            "accuracy": accuracy[self._channel],
            "chance": round(1 / len(self._scores.lengths), 4),
            "above_chance": self._scores.proven,
            "channel": self._channel,
            "accuracy_by_channel": accuracy,
        }
