"""Trace a value in a request back to the reply that gave it, and say how to capture it there."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from partywall.workflows.har import words
from partywall.workflows.har.entries import Parameter, Recorded
from partywall.workflows.har.locations import Location, json_path_of
from partywall.workflows.har.visit import holds, is_background

_TOKENS = re.compile(r"[\w-]+|\s+|.", re.DOTALL)
_LONGEST_CONTEXT = 24
_MARKUP_WORDS = words.word_set("value content type hidden input name meta")


@dataclass(frozen=True)
class ValueSource:
    entry: Recorded
    capture: Any
    """The value of a `capture` setting."""
    name: str
    listed: bool = False
    """Whether the value was one item of a list that the user picked from."""

    @property
    def words(self) -> frozenset[str]:
        return words.split(self.name) | self.entry.route_words


def is_distinctive(name: str, value: Any) -> bool:
    """Whether two equal values of this kind cannot be a coincidence."""
    return words.is_random(value) or (words.is_secret(name, value) and len(value) >= 8)


def trace(param: Parameter, earlier: list[Recorded]) -> ValueSource | None:
    """Return None for a constant, and for a value that the client made up."""
    value, named = str(param.value), words.split(param.name)
    entries = [entry for entry in earlier if not (entry.failed or entry.redirected or is_background(entry))]
    issued = entries and value in entries[0].issued and not named & words.SHARED and len(value) >= 6
    if issued or is_distinctive(param.name, param.value):
        for entry in entries:
            if holds(entry.sent, value):
                return None
            if found := sources_in(entry, value, in_text=True):
                return max(found, key=lambda source: _fit(param, source))
        return None
    if named & words.SHARED:
        return None
    if not named & (words.ID | words.USER | words.CONVERSATION | words.SESSION):
        return _conversation_made(param, entries)
    in_text = words.is_variable_segment(value) or (len(value) > 2 and _may_be_a_user(param, entries))
    found = [
        source
        for entry in entries
        if entry.route_words & words.SIGN_IN or not _sends(entry, param)
        for source in sources_in(entry, value, in_text=in_text, near=named - words.ID or named)
        if _is_plausible(param, source)
    ]
    return max(reversed(found), key=lambda source: _fit(param, source), default=None)


def _may_be_a_user(param: Parameter, entries: list[Recorded]) -> bool:
    """A plain word in a path is part of the route, as in /user/login, unless the visitor gave it as a name."""
    given = (own for entry in entries for own in entry.params_in("body"))
    in_route = param.location[0] == "path" and not any(str(own.value).partition("@")[0] == param.value for own in given)
    return bool(words.split(param.name) & words.USER) and not in_route


def _conversation_made(param: Parameter, entries: list[Recorded]) -> ValueSource | None:
    """A field's name may say nothing, as that of a GraphQL variable does."""
    if not (isinstance(param.value, str) and param.location[0] == "body" and words.is_variable_segment(param.value)):
        return None
    makers = (each for each in entries if each.method == "POST" and each.route_words & words.CONVERSATION)
    found = (source for each in makers for source in sources_in(each, param.value, in_text=False))
    return next((source for source in found if words.split(source.name) & words.ID), None)


def common_source(values: tuple[object, object], entries: tuple[Recorded, Recorded]) -> ValueSource | None:
    """Find a field that gave each of two messages its own value, however plain, such as a cursor."""
    earlier, later = (
        sources_in(entry, str(value), in_text=False) for entry, value in zip(entries, values, strict=True)
    )
    return next((source for source in later if any(source.capture == each.capture for each in earlier)), None)


def _sends(entry: Recorded, param: Parameter) -> bool:
    """Whether the request had the value already, so that its reply only repeats it."""
    named = words.split(param.name)
    return any(str(own.value) == str(param.value) and words.split(own.name) == named for own in entry.params)


def _is_plausible(param: Parameter, source: ValueSource) -> bool:
    """A small number or a plain word is anywhere by chance, so the names on both sides must agree too."""
    own = words.split(source.name.rpartition(" ")[2])
    if source.entry.is_page and words.split(param.name) & words.split(source.name) & words.USER:
        return True
    if words.is_variable_segment(str(param.value)):
        return bool(
            own & (words.ID | words.CONVERSATION | words.SESSION)
            or (words.split(param.name) - words.ID) & words.split(source.name)
        )
    about_user = source.words & words.USER or source.entry.route_words & (words.SIGN_IN | words.SESSION)
    return bool(about_user and own & (words.ID | words.USER | {"name", "sub"})) or source.name.endswith(param.name)


def _fit(param: Parameter, source: ValueSource) -> int:
    named = words.split(param.name) - words.ID
    kinds = (words.CONVERSATION | words.SESSION, words.USER, words.PER_MESSAGE)
    signs = (
        (4, named & words.split(source.name)),
        (2, named & source.entry.route_words),
        (1, any(named & kind and source.words & kind for kind in kinds)),
        (1, source.entry.method != "GET"),
        (1, isinstance(source.capture, str) and source.capture.startswith(("$", "cookie:"))),
        (-3, source.listed),
        (-3, source.entry.route_words & {"me", "profile", "whoami"} and not named & words.USER),
        (-2, (words.split(source.name) - named) & (words.USER | words.PER_MESSAGE) and not named & words.USER),
    )
    return words.score(signs)


def sources_in(entry: Recorded, value: str, *, in_text: bool, near: frozenset[str] = frozenset()) -> list[ValueSource]:
    """Every place in one reply that holds the value. `in_text` also looks inside longer texts, first `near` a word."""
    found = [ValueSource(entry, f"cookie:{name}", name) for name, held in entry.cookies_set.items() if held == value]
    headers = {name: held for name, held in entry.reply_headers.items() if _may_give_a_value(name)}
    found += [ValueSource(entry, f"header:{name}", name) for name, held in headers.items() if held == value]
    fields = entry.fields if value in entry.text or not value.isalnum() else []
    found += [_in_json(entry, at, value) for at, held in fields if str(held) == value and not isinstance(held, bool)]
    if found or not in_text:
        return found
    texts = [("url", entry.final_url or ""), *((f"header:{name}", held) for name, held in headers.items())]
    texts += [(json_path_of(at), held) for at, held in fields if isinstance(held, str) and at]
    for place, text in [*texts, ("", entry.text)]:
        if pattern := _pattern(text, value, near) or _pattern(text, quote(value, safe=""), near):
            capture = {"from": place, "regex": pattern} if place else f"regex:{pattern}"
            return [ValueSource(entry, capture, " ".join(re.findall(r"[A-Za-z_]{2,}", unquote(pattern))))]
    return []


def _may_give_a_value(header: str) -> bool:
    return words.is_own_header(header) and header not in ("set-cookie", "etag", "age", "x-request-id")


def _in_json(entry: Recorded, location: Location, value: str) -> ValueSource:
    name = " ".join(step for step in location if isinstance(step, str))
    listed = entry.method == "GET" and any(isinstance(step, int) for step in location)
    # A capture takes the first match, and earlier events may hold another value at the same place.
    first = next(held for at, held in entry.fields if at == location and held not in (None, ""))
    if (str(first) != value or not location) and (pattern := _pattern(entry.text, value)):
        return ValueSource(entry, f"regex:{pattern}", name)
    steps = tuple(_from_the_end(entry, location, n) for n in range(len(location)))
    return ValueSource(entry, json_path_of(steps), name, listed)


def _from_the_end(entry: Recorded, location: Location, depth: int) -> str | int:
    """Lists grow, so the last item is found from the end."""
    step = location[depth]
    if isinstance(step, str):
        return "*" if words.is_random(step) else step
    later = (*location[:depth], step + 1)
    return step if step == 0 or any(at[: depth + 1] == later for at, _ in entry.fields) else -1


def _pattern(text: str, value: str, near: frozenset[str] = frozenset()) -> str | None:
    """A regular expression whose first match is the value, from the words that stand before or after it."""
    group = r"([\w-]+)" if re.fullmatch(r"[\w-]+", value) else r"""([^\s"'<>&;\\]+)"""
    matches = islice(re.finditer(rf"(?<![A-Za-z0-9])(?<!\d\.){re.escape(value)}(?![A-Za-z0-9]|\.\d)", text), 2000)
    # A small number stands in many places of a page, and only its neighbours tell which is the id.
    near |= words.CONVERSATION | words.SESSION if near & words.CONVERSATION else near
    for match in sorted(matches, key=lambda at: not words.split(text[max(0, at.start() - 40) : at.start()]) & near)[:5]:
        before = _TOKENS.findall(text[max(0, match.start() - 200) : match.start()])
        after = _TOKENS.findall(text[match.end() : match.end() + 200])
        sizes = range(1, _LONGEST_CONTEXT)
        contexts = [(before[-size:], []) for size in sizes] + [(before[-3:], after[:size]) for size in sizes]
        for left, right in sorted(contexts, key=lambda context: ">" in context[0] + context[1]):
            named = words.split(" ".join(left + right)) - _MARKUP_WORDS
            pattern = _literal(left) + group + _literal(right)
            if named and (found := re.search(pattern, text)) and found[1] == value:
                return pattern
    return None


def _literal(tokens: list[str]) -> str:
    def spell(token: str) -> str:
        if token.isspace():
            return r"\s+"
        return r"[\w-]+" if words.is_variable_segment(token) else re.sub(r"([.^$*+?()[\]{}|\\])", r"\\\1", token)

    return "".join(map(spell, tokens))
