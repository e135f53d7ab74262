"""Pick the app's own requests out of a recording, and the one that carried each typed text."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from partywall.errors import InputError
from partywall.workflows.har import words
from partywall.workflows.har.answer_text import find_answer
from partywall.workflows.har.entries import Parameter, Recorded, fold, origin_of
from partywall.workflows.har.request_bodies import SentFile


@dataclass(eq=False)
class TypedText:
    """One message: its text, the request that carried it, and the requests between it and its neighbours."""

    text: str
    carrier: Recorded
    before: list[Recorded] = field(default_factory=list)
    after: list[Recorded] = field(default_factory=list)


@dataclass(eq=False)
class RecordedVisit:
    origin: str
    entries: list[Recorded]
    assets: list[Recorded]
    elsewhere: list[Recorded]
    """The requests to other origins, which no configuration repeats."""
    turns: list[TypedText] = field(default_factory=list)
    notes: list[TypedText] = field(default_factory=list)
    """Texts that were stored as documents."""
    searches: list[TypedText] = field(default_factory=list)
    unseen: list[int] = field(default_factory=list)
    """The numbers of the typed texts that no request carried."""

    @cached_property
    def page(self) -> Recorded | None:
        return next((each for each in self.entries if each.method == "GET" and each.is_page and not each.failed), None)

    @cached_property
    def pair(self) -> tuple[TypedText, TypedText]:
        """Two messages in a row, from one conversation if possible. They are the same turn if only one was typed."""
        pairs = list(zip(self.turns, self.turns[1:], strict=False)) or [(self.turns[0], self.turns[0])]
        return max(pairs, key=lambda pair: _continues(*pair))

    def counterpart(self, entry: Recorded) -> Recorded | None:
        """The request that did for the first message what `entry` did for the next."""
        first, later = self.pair
        if first is later:
            return None
        if entry is later.carrier:
            return first.carrier
        nearby = first.after if entry in later.after else first.before[::-1] if entry in later.before else []
        return next((each for each in nearby if each.route == entry.route), None)

    @property
    def shows_credentials(self) -> bool:
        """A sanitised export has no cookies and no Authorization header."""
        return any(each.cookies or each.cookies_set or "authorization" in each.headers for each in self.entries)


def holds(haystack: str, text: str) -> bool:
    return text in haystack and bool(re.search(rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])", haystack))


def param_with(entry: Recorded, text: str) -> Parameter | None:
    params = (param for param in entry.params if param.location[0] != "header")
    return next((param for param in params if holds(param.text, text)), None)


def is_background(entry: Recorded) -> bool:
    last = words.split(entry.label.rstrip("/*").rpartition("/")[2])
    # The last part of a path says what it does, so /health-coach/chat is no health check.
    named = last if last & (words.TALK | words.CONVERSATION) and not entry.verb else entry.route_words
    is_noise = named & (words.BACKGROUND | words.SIGN_OUT) and not has_password(entry)
    return bool(is_noise or named & {"register", "signup"}) or entry.method in ("OPTIONS", "HEAD")


def has_password(entry: Recorded) -> bool:
    return any(words.is_password(param.name) for param in entry.params_in("body"))


def is_upload(entry: Recorded) -> bool:
    empty_form = entry.encoding == "multipart" and not entry.body
    return empty_form or is_raw_upload(entry) or any(isinstance(param.value, SentFile) for param in entry.params)


def is_raw_upload(entry: Recorded) -> bool:
    """Say whether the request's whole body is a file."""
    kind = entry.headers.get("content-type", "")
    is_file = kind.startswith(("text/", "application/pdf", "application/octet-stream"))
    return is_file and not isinstance(entry.body, dict | list) and bool(entry.route_words & words.DOCUMENT)


def own_requests(recorded: list[Recorded], origin: str) -> RecordedVisit:
    own = [entry for entry in recorded if entry.origin == origin and entry.method != "OPTIONS"]
    others = [entry for entry in recorded if entry.origin != origin and not entry.is_asset]
    visit = RecordedVisit(
        origin, [each for each in own if not each.is_asset], [each for each in own if each.is_asset], others
    )
    for number, entry in enumerate(visit.entries):
        entry.index = number
    return visit


def read_visit(recorded: list[Recorded], typed: Sequence[str], origin: str | None) -> RecordedVisit:
    texts = [fold(text) for text in typed]
    visit = own_requests(recorded, origin or _own_origin(recorded, texts))
    position = 0
    for number, text in enumerate(texts):
        carrier = _carrier(visit.entries[position:], text, texts[number + 1 :])
        if visit.notes and param_with(visit.notes[-1].carrier, text) and text not in visit.notes[-1].text:
            # A note's title and its text go in one request.
            visit.notes.append(TypedText(text, visit.notes[-1].carrier))
        elif not carrier:
            visit.unseen.append(number + 1)
        elif not has_password(carrier):
            _kind_of(carrier, text, visit).append(TypedText(text, carrier))
            position = carrier.index + 1
    if not (visit.turns or visit.notes or any(map(is_upload, visit.entries))):
        # With nothing stored, a route that is called a query or a search is the app's chat.
        visit.turns, visit.searches = visit.searches, []
    if not (visit.turns or visit.notes or visit.searches):
        raise _not_found(visit.origin)
    bounds = [-1, *(turn.carrier.index for turn in visit.turns), len(visit.entries)]
    for turn, before, after in zip(visit.turns, bounds, bounds[2:], strict=False):
        turn.before = visit.entries[before + 1 : turn.carrier.index]
        turn.after = visit.entries[turn.carrier.index + 1 : after]
    return visit


def _kind_of(carrier: Recorded, text: str, visit: RecordedVisit) -> list[TypedText]:
    named = carrier.route_words
    talks = named & (words.TALK - {"stream"})
    stored = visit.notes or any(is_upload(each) for each in visit.entries[: carrier.index])
    answer = find_answer(carrier, text)
    if answer and answer.named and "search" not in named and not is_upload(carrier):
        return visit.turns
    if any(turn.carrier.route == carrier.route for turn in visit.turns) and not is_upload(carrier):
        return visit.turns
    if not talks and named & words.SEARCH:
        lists = stored or named & words.DOCUMENT or visit.turns
        return visit.searches if lists else visit.turns
    in_file = (param := param_with(carrier, text)) and isinstance(param.value, SentFile)
    if in_file or (not talks and named & words.DOCUMENT):
        return visit.searches if carrier.method == "GET" else visit.notes
    earlier = any(holds(turn.text, text) and turn.carrier.route != carrier.route for turn in visit.turns)
    return visit.searches if "search" in named or (earlier and carrier.method == "GET") else visit.turns


def _carrier(entries: list[Recorded], text: str, later_texts: list[str]) -> Recorded | None:
    carriers = [entry for entry in entries if text in entry.sent and param_with(entry, text) and not entry.redirected]
    # A client that resends its transcript carries the text again with each later message.
    newer = [other for other in later_texts if other not in text]
    carriers = [each for each in carriers if not any(param_with(each, other) for other in newer)] or carriers[:1]
    return max(carriers, key=lambda entry: _likelihood(entry, text), default=None)


def _likelihood(entry: Recorded, text: str) -> int:
    """How much a request looks like the one that asks the model, rather than a draft, a title or a statistic."""
    param, answer = param_with(entry, text), find_answer(entry, text)
    signs = (
        (3, entry.route_words & words.TALK),
        (3, answer and answer.is_likely),
        (2, entry.is_stream or entry.status == 202),
        (-1, entry.method in ("GET", "PUT", "PATCH") or entry.status == 204),
        (-4, entry.route_words & {"title", "save", "rename", "sync"}),
        (-4, param and words.split(param.name) & {"title", "name", "draft", "label"}),
        (-4, _only_shows(entry, text)),
        (-4, "event" in entry.route_words and not entry.socket and not entry.is_stream),
        (-9, is_background(entry)),
        (-9, entry.failed),
    )
    return words.score(signs)


def _only_shows(entry: Recorded, text: str) -> bool:
    """Say whether the reply is a piece of a page with the visitor's own message, and at most a label and a time."""
    shown = fold(html.unescape(re.sub(r"<[^<>]*>", " ", entry.text))) if entry.is_page else ""
    return text in shown and len(shown.replace(text, "").split()) <= 3


def _own_origin(recorded: list[Recorded], texts: list[str]) -> str:
    """The page's origin, or that of its API on the same site. A third party may be sent the text too."""
    scores: dict[str, int] = {}
    for entry in recorded:
        for text in (text for text in texts if text in entry.sent and param_with(entry, text)):
            if not has_password(entry):
                scores[entry.origin] = max(scores.get(entry.origin, -99), _likelihood(entry, text))
    if not scores:
        raise _not_found("the recording")
    pages = {entry.origin for entry in recorded if entry.is_page and not entry.failed}
    pages |= {origin_of(entry.headers["origin"]) for entry in recorded if "://" in entry.headers.get("origin", "")}
    own = [origin for origin in scores if not pages or _site(origin) in map(_site, pages)]
    if not own:
        problem = f"The typed text went only to {', '.join(scores)}, which is not the page's own site."
        raise InputError(problem, "If that is your app, name it with --url.")
    return max(own, key=lambda origin: scores[origin] + 4 * (origin in pages))


def _site(origin: str) -> str:
    host = urlsplit(origin).hostname or ""
    if host in ("localhost", "127.0.0.1", "::1"):
        return "localhost"
    labels = host.split(".")
    return host if labels[-1].isdigit() else ".".join(labels[-max(2, len(labels) - 1) :])


def _continues(first: TypedText, later: TypedText) -> bool:
    seen = first.carrier.sent + first.carrier.text
    ids = (param for param in later.carrier.params if words.split(param.name) & (words.CONVERSATION | words.SESSION))
    return first.text in later.carrier.sent or any(param.value and holds(seen, str(param.value)) for param in ids)


def _not_found(where: str) -> InputError:
    remedy = (
        "Give --typed exactly what you typed, and start recording before the page loads. "
        'If the app encodes its messages, set driver = "browser" under [app] instead.'
    )
    return InputError(f"No request in {where} carries the typed text.", remedy)
