"""The answers file."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from partywall.config.file import read_toml
from partywall.config.model import Name, Settings, did_you_mean, validate
from partywall.errors import InputError, refuse_newer
from partywall.report.questionnaire.questions import QUESTIONS, Question

FORMAT = 1
_NON_ANSWERS = ("", "-", "?", "unknown", "n/a", "na", "tbd", "todo", "declined")
_SYNONYMS = {"organisation": "account", "organization": "account", "subscription": "account", "api-key": "key"}


def _day(value: Any) -> Any:
    if isinstance(value, str):
        if not value.strip():
            return None
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise ValueError("must be a date written as year-month-day, such as 2026-12-31") from None
    return value.date() if isinstance(value, datetime) else value


class GivenAnswer(Settings):
    answer: str = ""
    details: Annotated[str, Field(max_length=10_000)] = ""
    """The provider's own words, or where the contract says it."""


class _TopLevel(Settings):
    format: Annotated[int, Field(ge=1)] = FORMAT
    provider: Name
    target: str = ""
    answered_by: str = ""
    answered_on: Annotated[Annotated[date, Field(strict=True)] | None, BeforeValidator(_day)] = None


@dataclass(frozen=True)
class Answers:
    source: str
    provider: str
    target: str | None
    """None where they speak for every target."""
    answered_by: str
    answered_on: date | None
    by_question: dict[str, GivenAnswer]
    """Every question. An answer is one of its choices, or empty."""


def read_answers(path: Path) -> Answers:
    tables = _with_plain_names(read_toml(path, what="answers file"), str(path))
    refuse_newer(path, "format", tables.get("format"), FORMAT)
    known = [*_TopLevel.model_fields, *(question.id for question in QUESTIONS)]
    for name in tables.keys() - set(known):
        raise InputError(f"{path}: unknown question or setting {name}.", did_you_mean(name, known))
    given = {question.id: _answer(question, tables.pop(question.id, {}), str(path)) for question in QUESTIONS}
    top = validate(_TopLevel, tables, source=str(path))
    target = top.target.strip() or None
    return Answers(str(path), top.provider, target, top.answered_by.strip(), top.answered_on, given)


def _answer(question: Question, table: Any, source: str) -> GivenAnswer:
    table = _with_plain_names(table, source) if isinstance(table, dict) else {"answer": table}
    if table.get("answer") is False:
        table["answer"] = "no"
    typed = validate(GivenAnswer, table, source=source, table=question.id)
    choice = re.sub(r"[\s_]+", "-", typed.answer.strip().lower()).removesuffix(".")
    choice = "" if choice in _NON_ANSWERS else _SYNONYMS.get(choice, choice)
    if choice and choice not in question.choices:
        remedy = f"Choose from: {', '.join(question.choices)}. Put the provider's own words in details."
        raise InputError(f"{source}: {question.id}.answer is not one of the choices.", remedy)
    return GivenAnswer(answer=choice, details=" ".join(typed.details.split()))


def _with_plain_names(table: dict[str, Any], source: str) -> dict[str, Any]:
    """Names may be typed in any case, and with hyphens."""
    folded = {re.sub(r"[\s-]+", "_", name.strip().lower()): value for name, value in table.items()}
    if len(folded) < len(table):
        raise InputError(f"{source} has one name in two spellings.", "Keep one of them.")
    return folded
