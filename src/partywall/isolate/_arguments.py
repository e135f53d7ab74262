"""An SDK call's keyword arguments, as the body that they would become, and back."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from partywall.policy.allowed import PARTITION_HEADERS
from partywall.policy.fields import CLIENT_SALTS, FIELDS, RESERVED_PARAMETERS
from partywall.policy.refusal import refused_field, wrong_type
from partywall.policy.screening import too_deep

MAX_DEPTH = 64
_NOT_IN_THE_BODY = ("extra_headers", "extra_query", "timeout", "betas", "workspace_id", "user_profile_id", "parse_as")
_SCHEMA_CLASSES = ("response_format", "text_format", "output_format")
_SYSTEM_TEXTS = frozenset(("system", "instructions"))
_LEFT_OUT = ("NotGiven", "Omit")


class CallArguments:
    """A copy of a call's arguments, so the caller's messages never hold a marker."""

    def __init__(self, given: Mapping[str, Any], api: str, *, marked: bool) -> None:
        given = {name: value for name, value in given.items() if type(value).__name__ not in _LEFT_OUT}
        extra = given.pop("extra_body", None) or {}
        if not isinstance(extra, Mapping):
            raise wrong_type("extra_body", "an object")
        self._kept = {name: given.pop(name) for name in _NOT_IN_THE_BODY if name in given}
        for name in _SCHEMA_CLASSES:
            if isinstance(given.get(name), type):
                if marked:
                    raise refused_field(name, "is a class, which cannot hold a marker. Pass its JSON schema")
                self._kept[name] = given.pop(name)
        refuse_partition_names([*(self._kept.get("extra_headers") or ()), *(self._kept.get("extra_query") or ())])
        # LiteLLM does not translate extra_body between APIs, so a marker left there would be lost.
        self._extra_names = extra.keys() - given.keys() - (_SYSTEM_TEXTS & FIELDS[api]) | set(CLIENT_SALTS)
        self.body: dict[str, Any] = _plain({**given, **extra})

    @property
    def has_schema_class(self) -> bool:
        """Whether the SDK will add a schema that `body` does not show."""
        return any(name in self._kept for name in _SCHEMA_CLASSES)

    def scope_idempotency_key(self, scoped: Callable[[bytes], str]) -> None:
        if headers := self._kept.get("extra_headers"):
            self._kept["extra_headers"] = {
                name: scoped(value.encode()) if is_idempotency_key(name) and isinstance(value, str) else value
                for name, value in headers.items()
            }

    def for_sdk(self) -> dict[str, Any]:
        """The SDKs take fields that they do not know only in `extra_body`."""
        extra = {name: value for name, value in self.body.items() if name in self._extra_names}
        known = {name: value for name, value in self.body.items() if name not in extra}
        return known | self._kept | ({"extra_body": extra} if extra else {})


def is_idempotency_key(header: str) -> bool:
    return header.strip().casefold() == "idempotency-key"


def refuse_partition_names(headers_or_parameters: Iterable[str]) -> None:
    for name in headers_or_parameters:
        folded = name.strip().casefold()
        if folded.replace("_", "-").encode() in PARTITION_HEADERS or folded in RESERVED_PARAMETERS:
            raise refused_field(name, "is not allowed: it could choose another partition")


def _plain(value: Any, depth: int = 1) -> Any:
    """Callers pass tuples, generators and the SDKs' own reply objects."""
    if isinstance(value, BaseModel):
        # What `parse` added to a reply is for the caller, and the APIs refuse it.
        client_side = getattr(value, "__api_exclude__", None)
        value = value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=client_side)
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return value
    if depth > MAX_DEPTH:
        raise too_deep(MAX_DEPTH)
    if isinstance(value, Mapping):
        return {str(name): _plain(item, depth + 1) for name, item in value.items()}
    return [_plain(item, depth + 1) for item in value]
