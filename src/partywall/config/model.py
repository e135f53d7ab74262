"""The base of every settings table, and errors that name the setting and the remedy."""

import difflib
import typing
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit, urlunsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import ErrorDetails

from partywall.errors import InputError


class Settings(BaseModel):
    """A table of the configuration. Unknown keys are errors, and errors never quote a value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


_S = TypeVar("_S", bound=BaseModel)
_T = TypeVar("_T")


def _check_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError("must be an http:// or https:// address, such as http://127.0.0.1:8080/v1")
    if parts.username or parts.password:
        raise ValueError("must not hold credentials; name a variable in api_key_env or headers_env")
    return url


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


Url = Annotated[str, AfterValidator(_check_url)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]


def shown_url(url: str) -> str:
    """The address without its query or credentials, either of which may hold a key."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def listed(value: Any) -> Any:
    """Let one item stand for a list of it, so that `[table]` and `[[table]]` mean the same too."""
    return [value] if isinstance(value, str | Path | dict | Settings) else value


OneOrMore = Annotated[tuple[_T, ...], BeforeValidator(listed)]


def text_as(key: str) -> BeforeValidator:
    """Return a validator that lets a text stand for a table with that text under `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def one_of(choices: Collection[str]) -> AfterValidator:
    """Return a validator that accepts only `choices`, for those that are data and so cannot be a Literal."""

    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(map(repr, choices))}")
        return value

    return AfterValidator(check)


def not_both(table: Settings, first: str, second: str) -> None:
    if all(name in table.model_fields_set and getattr(table, name) for name in (first, second)):
        raise ValueError(f"give {first} or {second}, not both")


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def validate(model: type[_S], data: Any, *, source: str, table: str = "", folder: Path = Path()) -> _S:
    """Build `model`, or raise one error that lists each bad setting."""
    try:
        return model.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        details = error.errors(include_input=False)
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        causes = [detail for detail in details if detail["type"] == "extra_forbidden"] or details
        problems = [_describe(model, detail, table) for detail in causes[:10]]
        raise InputError(f"{source}: " + "\n  ".join(problems)) from None


def _describe(model: type[BaseModel], detail: ErrorDetails, table: str) -> str:
    steps = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
    where = (table + steps).lstrip(".")
    if detail["type"] == "extra_forbidden":
        known = _keys_at(model, detail["loc"][:-1])
        return f"unknown setting {where}. {did_you_mean(str(detail['loc'][-1]), known)}"
    if detail["type"] == "missing":
        return f"{where} is missing. Add it."
    message = detail["msg"].removeprefix("Value error, ").rstrip(".?")
    ending = "?" if detail["msg"].endswith("?") else "."
    return f"{where}: {message}{ending}" if where else message + ending


def _keys_at(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    for step in path:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if isinstance(step, str) and step in fields:
            model = _table_in(fields[step].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _table_in(annotation: Any) -> type[BaseModel] | None:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_table_in, typing.get_args(annotation))), None)
