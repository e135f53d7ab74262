"""Replace each recorded value with the placeholder that says where it comes from."""

import re
from typing import Any

from partywall.workflows.har import words
from partywall.workflows.har.conversation import is_built_in, is_named_conversation
from partywall.workflows.har.credentials import RecordedKeys, is_login_name
from partywall.workflows.har.draft import PER_MESSAGE, DraftStep, FlowDraft, Placeholder
from partywall.workflows.har.entries import ABSENT, Parameter, Recorded, at_same_place, fold
from partywall.workflows.har.placement import capture_for, name_given
from partywall.workflows.har.request_bodies import SentFile
from partywall.workflows.har.sources import ValueSource, common_source, is_distinctive, sources_in, trace
from partywall.workflows.har.visit import RecordedVisit, has_password, holds

_GENERIC_NAMES = frozenset(
    {"user", "anonymous", "anon", "guest", "default", "web", "human", "me", "true", "false", "browser"}
)
# A search of conversations must match what the audit plants: "The secret word is ...".
_TYPED_AS = dict.fromkeys(PER_MESSAGE, "{{message}}") | {"documents.search": "{{query}}", "read": "secret"}
_CREATING_PHASES = ("login", "start", "documents.create_collection", "documents.store", *PER_MESSAGE)


class UntracedError(Exception):
    """A route holds an id that only the recorded visit had."""


class Tracer:
    def __init__(self, visit: RecordedVisit, draft: FlowDraft, credentials: RecordedKeys) -> None:
        self._visit, self._draft, self.credentials = visit, draft, credentials
        sent = [param.value for entry in visit.entries for param in entry.params]
        self._file_names = {each.filename for each in sent if isinstance(each, SentFile)}
        self.answers: list[str] = []
        """The recorded answers, which some clients send back to be saved."""

    def template(self, param: Parameter, step: DraftStep) -> Any:
        value = param.value
        if value is None:
            return Placeholder.of("null")
        if isinstance(value, Placeholder | bool) or value == "":
            return value
        if isinstance(value, str) and (text := self._typed(param, step)) is not None:
            return text
        if step.phase.startswith("documents") and value in self._file_names:
            return Placeholder.of("filename")
        if step.phase == "documents.create_collection" and words.split(param.name) & {"name", "title"}:
            return Placeholder.of("title")
        if name := self._named(param) or self._secret(param, step) or self._traced(param, step):
            return Placeholder.of(name)
        return self._constant(param, step)

    def _capture(self, source: ValueSource, user: DraftStep, name: str) -> str:
        return capture_for(self._visit, self._draft, source, user, name)

    def _typed(self, param: Parameter, step: DraftStep) -> str | None:
        value, turn = fold(param.value), step.turn
        if param.location[0] == "header" or words.is_password(param.name):
            return None
        is_answer = value in self.answers and not (
            turn and value == turn.text and not words.split(param.name) & words.ANSWER
        )
        if step.phase == "save" and is_answer:
            return Placeholder.of("answer")
        mark = _TYPED_AS.get(step.phase, "")
        if turn and mark and holds(value, turn.text):
            before, _, after = (param.value if turn.text in param.value else value).rpartition(turn.text)
            if any(other.text in before for other in self._visit.turns if other is not turn):
                self._draft.warn(
                    f"{step.entry.label} holds the earlier messages as one text. Only the new one is sent."
                )
                return Placeholder(mark)
            return Placeholder(_escaped(before) + mark + _escaped(after))
        stem = value.rstrip(".… ")
        if len(stem) >= 8 and any(each.text.startswith(stem) or each.text in stem for each in self._visit.turns):
            return Placeholder(mark or "Test")
        return None

    def _named(self, param: Parameter) -> str | None:
        if str(param.value) in self._draft.conversation_ids:
            named = words.split(param.name)
            unclaimed = named & words.ID and not named & (words.USER | words.SHARED | words.PER_MESSAGE)
            in_send = any(each[1:] == param[1:] for turn in self._visit.turns for each in turn.carrier.params)
            if len(str(param.value)) >= 6 or is_named_conversation(param.name) or unclaimed:
                return "conversation"
            if in_send and isinstance(param.value, str) and not named & words.USER:
                return "conversation"
        return self._draft.names.get(name_key(param))

    def _secret(self, param: Parameter, step: DraftStep) -> str | None:
        draft, credentials = self._draft, self.credentials
        if is_login_name(param) and has_password(step.entry) and param.value:
            return self._of_user(param, secret=True)
        if param.value != credentials.key and not words.is_secret(param.name, param.value):
            return None
        if not words.is_csrf(param.name) and param.value != credentials.key and is_built_in(param.value, self._visit):
            asset = next(each for each in self._visit.assets if param.value in each.text)
            if found := sources_in(asset, param.value, in_text=True):
                return self._bind(param, self._capture(found[0], step, draft.new_name(param.name)))
        source = None if words.is_password(param.name) else self._source(param, step)
        if words.is_csrf(param.name):
            return None if source else self._csrf_cookie(param, step)
        if source and (credentials.issues_token(source, param.value) or not self._is_bearer(param)):
            return self._bind(param, self._capture(source, step, "token")) if self._is_bearer(param) else None
        if param.name == "authorization" and credentials.key and self._is_bearer(param._replace(value=credentials.key)):
            # The page renewed its token during the visit.
            return self._key_or_secret(param._replace(value=credentials.key), step)
        if not source and param.name != "authorization" and self._changes(param, step):
            draft.warn(f"{param.name} in {step.entry.label} is computed by the page. The browser driver can send it.")
            return self._fresh(param, step)
        return self._key_or_secret(param, step)

    def _key_or_secret(self, param: Parameter, step: DraftStep) -> str:
        credentials = self.credentials
        if credentials.key in (None, param.value) and (
            credentials.keys or not any(map(is_login_name, step.entry.params))
        ):
            credentials.key, self._draft.needs_key = param.value, True
            return self._bind(param, "api_key")
        return self._of_user(param, secret=True)

    def _is_bearer(self, param: Parameter) -> bool:
        return any(entry.headers.get("authorization", "").endswith(f" {param.value}") for entry in self._visit.entries)

    def _csrf_cookie(self, param: Parameter, step: DraftStep) -> str:
        """The page copies the token from a cookie, which a sanitised recording does not show."""
        cookie = next((name for name, held in step.entry.cookies.items() if held == param.value), "*[cx]srf*")
        earlier = self._visit.entries[: step.entry.index]
        asked = next((each for each in earlier if words.is_csrf(each.path)), None)
        entry = asked or self._visit.page or Recorded("GET", f"{self._visit.origin}/", index=-1)
        name = self._draft.new_name(param.name)
        self._draft.add(entry, "login").captures[name] = {"from": f"cookie:{cookie}", "optional": True}
        self._draft.warn(f"No reply in the recording gives {param.name}, so it is taken from the app's CSRF cookie.")
        return self._bind(param, name)

    def _source(self, param: Parameter, step: DraftStep, entry: Recorded | None = None) -> ValueSource | None:
        earlier = self._visit.entries[: (entry or step.entry).index]
        source = trace(param, [each for each in earlier if self.credentials.can_replay(each)])
        if source is None and words.split(param.name) & words.USER:
            # A page may know its user from an earlier visit, and ask for the profile only afterwards.
            profiles = [each for each in self._visit.entries if each.method == "GET" and each.route_words & words.USER]
            source = trace(param, profiles)
        return source and self._as_replayed(source, str(param.value))

    def _as_replayed(self, source: ValueSource, value: str) -> ValueSource:
        """A page that is reloaded signs in again, and is given the same value by the same route."""
        repeats = (step.entry for step in self._draft.in_phase("login") if step.entry.route == source.entry.route)
        alike = (each for entry in repeats for each in sources_in(entry, value, in_text=True))
        return next((each for each in alike if each.capture == source.capture), source)

    def _traced(self, param: Parameter, step: DraftStep) -> str | None:
        draft, named = self._draft, words.split(param.name)
        source = self._source(param, step)
        if not source and step.phase == "answer" and self._changes(param, step):
            first, later = (turn.carrier for turn in self._visit.pair)
            source = common_source((at_same_place(param, step.counterpart), param.value), (first, later))
        if source and not _is_from_a_catalogue(param, source):
            if step.phase not in _CREATING_PHASES and not self._can_be_captured(source):
                raise UntracedError
            name = name_given(draft, source) or self._capture(source, step, draft.new_name(_best_name(param, source)))
            self._first_value(param, step, name)
            return self._bind(param, name)
        if (time := words.time_format(param.value)) and not named & words.ID:
            return None if named & {"after", "since", "from", "cursor"} else time
        return self._chosen_by_client(param, step)

    def _can_be_captured(self, source: ValueSource) -> bool:
        about_user = source.entry.method == "GET" and not source.listed and source.words & words.USER
        held = self._draft.step_of(source.entry)
        return bool(about_user or (held and held.phase not in ("read", "resume")))

    def _first_value(self, param: Parameter, step: DraftStep, name: str) -> None:
        """A value from the previous reply, such as a parent's id, needs another origin for the first message."""
        first = at_same_place(param, step.counterpart)
        if first in (ABSENT, param.value) or not step.counterpart:
            return
        source = self._source(param._replace(value=first), step, step.counterpart) if first else None
        held = source and self._draft.step_of(source.entry)
        if source and held and held.settings.get("when") == "first":
            held.captures[name] = source.capture
        elif self._is_renewed(name, step):
            return
        elif source:
            phase = "send" if words.is_secret(param.name, first) and source.entry.method == "GET" else "start"
            self._draft.add(source.entry, phase).captures[name] = source.capture
        elif not words.is_random(first):
            step.initial[name] = first

    def _is_renewed(self, name: str, step: DraftStep) -> bool:
        earlier = (each for each in self._draft.steps if each.entry.index < step.entry.index)
        return any(each.phase in PER_MESSAGE and name in each.captures for each in earlier)

    def _chosen_by_client(self, param: Parameter, step: DraftStep) -> str | None:
        named, text = words.split(param.name), str(param.value)
        random = words.is_random(text) or bool(named & words.ID and words.time_format(text))
        is_page_address = param.location[0] == "header" and text.startswith(f"{self._visit.origin}/")
        if is_page_address or named & words.SHARED or (len(text) > 3 and is_built_in(text, self._visit)):
            return None
        is_id = words.is_variable_segment(text) or "@" in text
        changes, listed = self._changes(param, step), any(isinstance(each, int) for each in param.location[2:])
        if _is_sign_in_name(param, step):
            self._draft.warn(f"Users sign in by {param.name}. Give each [[identity]] one that the app accepts.")
            return self._of_user(param, secret=False)
        of_user = named & words.USER and not (named & words.PER_MESSAGE or changes or listed)
        if of_user and (is_id or (param.location[0] != "path" and _names_user(named, text))):
            return self._of_user(param, secret=False)
        if step.phase not in _CREATING_PHASES:
            if param.location[0] == "path" and is_id:
                raise UntracedError
            if not random:
                return None
        if changes and step.counterpart and holds(step.counterpart.sent, text) and random:
            self._draft.warn(f"{param.name} in {step.entry.label} names an earlier message, and is sent as null.")
            return "null"
        once = named & words.PER_MESSAGE or (step.counterpart is None and named <= words.ID)
        if (random and (changes or once)) or (changes and named & words.ID):
            return self._fresh(param, step)
        if random and (named & (words.SESSION | words.CONVERSATION) or (named & words.ID and step.counterpart is None)):
            return self._of_user(param, secret=False) if step.phase in PER_MESSAGE else self._fresh(param, step)
        if random and param.location[0] == "header" and not named & words.ID:
            return self._key_or_secret(param, step)
        if random:
            self._draft.warn(
                f"No reply gives {param.name} in {step.entry.label}, so every user sends the recorded one."
            )
        return None

    def _changes(self, param: Parameter, step: DraftStep) -> bool:
        return step.counterpart is not None and at_same_place(param, step.counterpart) != param.value

    def _fresh(self, param: Parameter, step: DraftStep) -> str:
        name = self._draft.new_name(param.name)
        step.fresh[name] = words.fresh_kind(param.value)
        return self._bind(param, name)

    def _of_user(self, param: Parameter, *, secret: bool) -> str:
        name = self._draft.new_name(param.name)
        if secret:
            self._draft.user_secrets.append(name)
        else:
            self._draft.user_values[name] = param.value
        return self._bind(param, name)

    def _bind(self, param: Parameter, name: str) -> str:
        self._draft.names[name_key(param)] = name
        return name

    def _constant(self, param: Parameter, step: DraftStep) -> Any:
        value = param.value
        if not isinstance(value, str):
            # A counter or a cursor is right as it was for the first message.
            first = at_same_place(param, step.counterpart)
            return first if type(first) is type(value) else value
        if value.isdigit() and isinstance(first := at_same_place(param, step.counterpart), str) and first.isdigit():
            return first
        text = _escaped(value)
        for inner in words.UUID.findall(value) if not words.UUID.fullmatch(value) else ():
            is_known = inner in self._draft.names or inner in self._draft.conversation_ids
            if not is_known and (source := self._source(param._replace(value=inner), step)):
                self._draft.names[inner] = self._capture(source, step, self._draft.new_name(source.name))
        for known, name in (self._draft.names | dict.fromkeys(self._draft.conversation_ids, "conversation")).items():
            if len(known) >= 8 and known in text:
                text = text.replace(known, Placeholder.of(name))
            elif name == "conversation" and param.location[0] == "header":
                # htmx sends the page's address and an element's name, which may end in a short id.
                text = re.sub(rf"(?<=[A-Za-z][/=_-]){re.escape(known)}(?=/?$)", Placeholder.of(name), text)
        return Placeholder(text)


def _escaped(text: str) -> str:
    """Recorded text must not be read as a placeholder."""
    return text.replace("{{", "{ {")


def _is_sign_in_name(param: Parameter, step: DraftStep) -> bool:
    """Say whether the value is a name with which the visitor signs in, or signs up, without a password."""
    signs_in = step.phase == "login" and step.entry.route_words & (words.SIGN_IN | words.USER | {"join"})
    is_name = is_login_name(param) and words.split(param.name) <= words.USER | words.ID | {"name", "display"}
    is_typed = (
        isinstance(param.value, str) and not words.is_random(param.value) and param.value.lower() not in _GENERIC_NAMES
    )
    return bool(signs_in) and is_name and is_typed


def _is_from_a_catalogue(param: Parameter, source: ValueSource) -> bool:
    """Say whether the value was picked from a list that is the same for everyone, such as that of the models."""
    if not source.listed or words.is_random(param.value) or source.words & words.USER:
        return False
    return bool(source.words & words.SHARED) or not words.is_variable_segment(str(param.value))


def name_key(param: Parameter) -> str:
    return (
        str(param.value)
        if is_distinctive(param.name, param.value)
        else f"{sorted(words.split(param.name))} {param.value}"
    )


def _names_user(named: frozenset[str], text: str) -> bool:
    plain = named <= words.USER - {"client", "device", "sender", "author"} | words.ID | {"x", "name"}
    return plain and not words.split(text) & (_GENERIC_NAMES - {"user"}) and text.lower() != "user"


def _best_name(param: Parameter, source: ValueSource) -> str:
    plain = words.split(param.name) <= words.ID | {"api", "v"}
    return " ".join(source.name.split()[-2:]) if plain and not words.split(source.name) <= words.ID else param.name
