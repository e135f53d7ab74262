"""A finding for each question. An answer is a statement, so it is never `isolated`."""

from collections.abc import Sequence
from datetime import UTC, datetime, time
from typing import NamedTuple

from partywall.findings import Finding, Verdict, now
from partywall.report.entries import Entry
from partywall.report.questionnaire.answers import Answers
from partywall.report.questionnaire.measured import Measurements, cited
from partywall.report.questionnaire.providers import provider_named, statements
from partywall.report.questionnaire.questions import QUESTIONS, Question
from partywall.report.risks import LAPSE_EVENTS, QUESTIONNAIRE

_CONTRADICTION_REMEDY = (
    "Send the provider the run that contradicts its answer, and ask it to correct the service or the answer."
)


class _Assessment(NamedTuple):
    status: str
    verdict: Verdict
    summary: str
    remedy: str | None = None


def judge_answers(answers: Answers, entries: Sequence[Entry]) -> list[Finding]:
    measurements = Measurements(entries, answers.target)
    provider = provider_named(answers.provider)
    # An answer is as old as the day on which it was given.
    at = datetime.combine(answers.answered_on, time(), UTC) if answers.answered_on else now()
    findings = []
    for question in QUESTIONS:
        given = answers.by_question[question.id]
        assessment = _assess(question, answers, provider.title, measurements)
        evidence = {
            "status": assessment.status,
            "answer": given.answer,
            "details": given.details,
            "answered_by": answers.answered_by,
            "answered_on": answers.answered_on and answers.answered_on.isoformat(),
            "documented": " ".join(statements(provider, question.id)),
            "measured": measurements.describe(question.id),
        }
        findings.append(
            Finding(
                check=QUESTIONNAIRE,
                verdict=assessment.verdict,
                summary=f"{question.text} {assessment.summary}",
                remedy=assessment.remedy,
                covers=_statement(answers, given.details) if given.answer else None,
                target=answers.target,
                variant=f"{provider.name}, {question.id}",
                at=at if assessment.status in ("answered", "admitted") else now(),
                evidence={name: value for name, value in evidence.items() if value},
            )
        )
    return findings


def _statement(answers: Answers, words: str | None) -> str:
    respondent = f"by {answers.answered_by}" if answers.answered_by else "by an unnamed respondent"
    day = f"on {answers.answered_on}" if answers.answered_on else "on no stated date"
    return f"An answer given {respondent} {day}" + (f': "{words}"' if words else ".")


def _assess(question: Question, answers: Answers, provider: str, measurements: Measurements) -> _Assessment:
    choice = answers.by_question[question.id].answer
    if not choice:
        remedy = f"Get {provider}'s answers in writing, and enter them in {answers.source}."
        return _Assessment("unanswered", Verdict.INCONCLUSIVE, f"Unanswered by {provider}.", remedy)
    said = f'{provider} answered "{choice}": {question.choices[choice]}.'
    if against := _contradictions(question, answers, measurements):
        # Hits inside one tenant can prove an answer wrong without being a leak.
        verdict = Verdict.LEAK if against[0].verdict is Verdict.LEAK else Verdict.INCONCLUSIVE
        return _Assessment(
            "contradicted",
            verdict,
            f"{said} A measurement contradicts that. {cited(against[0])}",
            _CONTRADICTION_REMEDY,
        )
    if choice in question.admissions:
        return _Assessment("admitted", Verdict.INCONCLUSIVE, f"{said} That leaves a gap.", question.remedy)
    if question.id in ("enforcement", "partition"):
        boundary = choice if question.id == "partition" else "account"
        for sharing in measurements.sharing():
            if sharing.entry.verdict is Verdict.LEAK and sharing.crosses(boundary) is None:
                doubt = (
                    f"{sharing.observer} hit {sharing.owner}'s cache, so that is true only if they have one {boundary}."
                )
                remedy = f'Give each identity labels = {{ {boundary} = "..." }}, and audit again.'
                return _Assessment("in doubt", Verdict.INCONCLUSIVE, f"{said} {doubt}", remedy)
    if any(entry.verdict is not Verdict.INCONCLUSIVE for entry in measurements.bearing_on(question.id)):
        return _Assessment("answered", Verdict.NO_SIGNAL, f"{said} No measurement contradicts that.")
    return _Assessment("answered", Verdict.SKIPPED, f"{said} No measurement tests that.")


def _contradictions(question: Question, answers: Answers, measurements: Measurements) -> list[Entry]:
    choices = {name: given.answer for name, given in answers.by_question.items()}
    choice = choices[question.id]
    if choice == "no-cache":
        return measurements.hits()
    if question.id == "partition":
        return [sharing.entry for sharing in measurements.sharing() if sharing.crosses(choice)]
    if choice in question.admissions:
        return []
    if question.id == "enforcement":
        return [sharing.entry for sharing in measurements.sharing() if sharing.crosses("account")]
    # A lapse does not show which event caused it, so one admission explains it.
    if question.id in LAPSE_EVENTS and any(choices[event] == "lapses" for event in LAPSE_EVENTS):
        return []
    return measurements.leaks(question.id)
