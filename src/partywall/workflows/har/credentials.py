"""Tell the user's own credential from the tokens that the app hands out."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from partywall.wire.fields import leaves
from partywall.workflows.har import words
from partywall.workflows.har.draft import FlowDraft, Placeholder
from partywall.workflows.har.entries import Parameter, Recorded
from partywall.workflows.har.locations import map_leaves, name_at
from partywall.workflows.har.sources import ValueSource, sources_in
from partywall.workflows.har.visit import RecordedVisit, has_password

_SESSION_COOKIE = re.compile(r"sess|auth|token|jwt|sid\b|login|user|identity|key", re.IGNORECASE)
_LOGIN_NAMES = words.word_set("user username email login name account identifier nickname nick")
_TOKEN_FIELDS = ("accesstoken", "token", "jwt", "authtoken", "sessiontoken", "idtoken", "access")


class RecordedKeys:
    """`keys` has each --key-env variable with its value, or with None if it is not set."""

    def __init__(self, visit: RecordedVisit, keys: Mapping[str, str | None]) -> None:
        self._visit, self.keys = visit, keys
        said = " ".join(f"{entry.sent} {' '.join(entry.cookies.values())}" for entry in visit.entries)
        self.recorded_variable = next(
            (name for name, key in keys.items() if key and len(key) >= 4 and key in said), None
        )
        self.key = keys[self.recorded_variable] if self.recorded_variable else None
        """The recorded user's key, once it is known."""

    def can_replay(self, entry: Recorded) -> bool:
        """A key replaces a sign-in by name and password, unless the key is that password."""
        if not (self.keys and has_password(entry)):
            return True
        return not any(map(is_login_name, entry.params)) or bool(self.key and self.key in entry.sent)

    def issues_token(self, source: ValueSource, token: str) -> bool:
        """Whether every user gets a bearer token from this reply, rather than bringing one."""
        if token == self.key or not self.can_replay(source.entry):
            return False
        own = [param for param in source.entry.params if words.is_secret(param.name, param.value)]
        exchanged = any(not words.is_csrf(param.name) for param in own)
        sanitised = not self._visit.shows_credentials and not source.entry.is_page
        return not self.keys or exchanged or sanitised or self.key is not None

    def hidden_token(self, before: list[Recorded]) -> ValueSource | None:
        """The token that a sanitised recording shows being issued, and never being used."""
        for entry in (each for each in before if each.route_words & (words.SIGN_IN | words.SESSION)):
            fields = {re.sub(r"[_-]", "", name_at(at)).lower(): value for at, value in entry.fields}
            for token in (fields[name] for name in _TOKEN_FIELDS if isinstance(fields.get(name), str)):
                if len(token) >= 8 and not any(token in each.sent for each in self._visit.entries):
                    source = sources_in(entry, token, in_text=False)[-1]
                    return source if self.issues_token(source, token) else None
        return None

    def session_cookies(self, carrier: Recorded, replayed: list[Recorded]) -> list[str]:
        """The cookies that say who the user is, and that no replayed request would set."""
        if holders := [name for name, value in carrier.cookies.items() if value == self.key]:
            return holders
        if self.key or "authorization" in carrier.headers:
            return []
        names = [name for name in carrier.cookies if _SESSION_COOKIE.search(name) and not words.is_csrf(name)]
        return [name for name in names if not any(name in entry.cookies_set for entry in replayed)][:1]

    def recorded(self) -> Iterator[str]:
        """Every credential in the recording."""
        yield from filter(None, self.keys.values())
        for entry in self._visit.entries:
            cookies = [*entry.cookies.items(), *entry.cookies_set.items()]
            yield from (value for name, value in cookies if _SESSION_COOKIE.search(name) and len(value) >= 16)
            for param in entry.params:
                if words.is_secret(param.name, param.value):
                    yield param.value.rpartition(" ")[2] if param.location[0] == "header" else param.value


def remove_credentials(draft: FlowDraft, credentials: RecordedKeys) -> None:
    """Turn each credential that is still spelled out, under any name, into a value that each user gives."""
    tables = [draft.settings, *(part for step in draft.steps for part in (step.request, step.captures, step.settings))]
    for secret in sorted({each for each in credentials.recorded() if len(each) >= 8}, key=len, reverse=True):
        for spelling in dict.fromkeys([secret, quote(secret, safe="")]):
            if any(spelling in str(value) for _, value in leaves(tables)):
                name = "api_key" if secret == credentials.key else draft.names.get(secret)
                if name is None:
                    draft.user_secrets.append(name := draft.new_name("secret"))
                for table in filter(None, tables):
                    _replace_inside(table, spelling, Placeholder.of(name))
        for name in [name for name, value in draft.user_values.items() if secret in str(value)]:
            del draft.user_values[name]
            draft.user_secrets.append(name)


def _replace_inside(table: dict[str, Any], old: str, new: str) -> None:
    table |= map_leaves(table, lambda _, value: value.replace(old, new) if isinstance(value, str) else value)


def is_login_name(param: Parameter) -> bool:
    named = words.split(param.name) & _LOGIN_NAMES
    return bool(named) and param.location[0] == "body" and not words.is_password(param.name)
