"""Values that a caller sends to mark its part of the cache, and whether another could guess them."""

import hashlib
import re
import uuid
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from partywall.audit.cache.trials import GUESSED, SECRET
from partywall.config.identity import Credentials

_MIN_UNKNOWN_CHARACTERS = 16
_MIN_UNKNOWN_DIGITS = 20
_PARTITION_HEADER = re.compile(r"salt|isolation|cache|namespace|partition|tenant", re.IGNORECASE)
_A_FEW_WORDS = re.compile(r"([a-z]{1,14}\d{0,4}|\d{1,4})([\W_]+([a-z]{1,14}\d{0,4}|\d{1,4})){1,4}", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_VOWEL = re.compile("[aeiouy]", re.IGNORECASE)
_UNPRONOUNCEABLE = re.compile("[^aeiouy]{5}|[jqxz][^aeiouyt]", re.IGNORECASE)
_MOST_DIGITS_IN_A_DATE = 14
_ABSENT = object()

_Path = tuple[str, ...]


@dataclass(frozen=True)
class Borrowing:
    """The observer's key with some of the owner's values."""

    kind: str
    observer: Credentials
    values: dict[_Path, Any] = field(repr=False)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(map(_field_name, self.values))

    @property
    def credentials(self) -> Credentials:
        return _with_values(self.observer, self.values)

    def only(self, *fields: str) -> "Borrowing":
        return replace(self, values={path: value for path, value in self.values.items() if _field_name(path) in fields})


def borrowings(owner: Credentials, observer: Credentials, owner_names: Iterable[str]) -> list[Borrowing]:
    """Returns one with only the values that the observer could guess, and one with all of them, if these differ."""
    theirs, own = (_leaves(_values(credentials, owner, observer)) for credentials in (owner, observer))
    differing = {path: theirs.get(path, _ABSENT) for path in theirs | own if theirs.get(path) != own.get(path)}
    names = list(owner_names)
    guessable = {path: value for path, value in differing.items() if is_guessable(value, own.get(path), names)}
    kinds = {GUESSED: guessable, SECRET: differing if differing != guessable else {}}
    return [Borrowing(kind, observer, values) for kind, values in kinds.items() if values]


def is_guessable(value: Any, observers_value: Any, owner_names: Iterable[str]) -> bool:
    """Say whether a value is short, repetitive, a few words, made from the owner's name, or close to the observer's."""
    if isinstance(value, list):
        value, observers_value = "".join(map(str, value)), "".join(map(str, observers_value or ()))
    if not isinstance(value, str):
        return True
    known = str(observers_value or "")
    for name in owner_names:
        if any(value.lower().startswith(digest[:_MIN_UNKNOWN_CHARACTERS]) for digest in _digests(name)):
            return True
    unknown = _without_common_start(_without_common_start(value, known)[::-1], known[::-1])[::-1]
    # Two random values may share a character at either end by chance.
    unknown = unknown if len(value) - len(unknown) > 3 else value
    if _A_FEW_WORDS.fullmatch(unknown) and not re.search("[A-Z]{2}[a-z]|[a-z][A-Z]{2}", unknown):
        return True
    names = [re.compile(re.escape(name), re.IGNORECASE) for name in owner_names if len(name) > 2]
    for pattern in names:
        unknown = pattern.sub("", unknown)
    if any(pattern.search(value) for pattern in names) and _reads_as_words(unknown):
        return True
    if len(unknown) < (_MIN_UNKNOWN_DIGITS if unknown.isdigit() else _MIN_UNKNOWN_CHARACTERS):
        return True
    return len(zlib.compress(unknown.encode(errors="replace"), wbits=-15)) < _MIN_UNKNOWN_CHARACTERS - 2


def _reads_as_words(text: str) -> bool:
    """Finds words and a date or serial number, however they are joined. Hex digits can spell a word by chance."""
    words = _WORD.findall(text)
    pronounceable = all(len(word) < 3 or (_VOWEL.search(word) and not _UNPRONOUNCEABLE.search(word)) for word in words)
    little_else = sum(len(word) < 3 for word in words) <= 2 and sum(map(str.isdigit, text)) <= _MOST_DIGITS_IN_A_DATE
    return pronounceable and little_else and bool(re.search("[g-z]", text, re.IGNORECASE))


def _field_name(path: _Path) -> str:
    return ".".join(path[1:])


def _without_common_start(text: str, other: str) -> str:
    alike = takewhile(lambda pair: pair[0].lower() == pair[1].lower(), zip(text, other, strict=False))
    return text[len(list(alike)) :]


def _digests(name: str) -> list[str]:
    hashes = [hashlib.new(kind, name.encode(), usedforsecurity=False) for kind in ("md5", "sha1", "sha256", "sha512")]
    return [*(digest.hexdigest() for digest in hashes), str(uuid.uuid5(uuid.NAMESPACE_DNS, name))]


def _values(credentials: Credentials, *both: Credentials) -> dict[str, Any]:
    # Without keys, a header is the credential itself, and sending it is simply being the owner.
    keyed = all(each.api_key for each in both)
    headers = {name.lower(): value for name, value in credentials.headers.items() if _PARTITION_HEADER.search(name)}
    return {"body": credentials.body, "headers": headers if keyed else {}}


def _leaves(tree: dict[str, Any], path: _Path = ()) -> dict[_Path, Any]:
    leaves: dict[_Path, Any] = {}
    for name, value in tree.items():
        leaves |= _leaves(value, (*path, name)) if isinstance(value, dict) else {(*path, name): value}
    return leaves


def _with_values(credentials: Credentials, values: dict[_Path, Any]) -> Credentials:
    headers = {name.lower(): value for name, value in credentials.headers.items()}
    tree: dict[str, Any] = {"body": {}, "headers": {}}
    for path, value in (_leaves({"body": credentials.body, "headers": headers}) | values).items():
        if value is not _ABSENT:
            table = tree
            for name in path[:-1]:
                table = table.setdefault(name, {})
            table[path[-1]] = value
    return replace(credentials, **tree)
