"""`[app]`: a chat application, as the requests that each of its steps takes."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self
from urllib.parse import urljoin

from pydantic import AfterValidator, Field, JsonValue, model_validator

from partywall.config.browser import BrowserSettings
from partywall.config.connection import Connection
from partywall.config.documents import CONTENT, DOCUMENT_STEPS, NAMES, QUERY, Documents
from partywall.config.flow import AppRequest, IdKind, JsonPath, LoginRequest, Requests, check_host
from partywall.config.identity import Identity
from partywall.config.model import Name, OneOrMore, Url
from partywall.config.templates import GENERATED, placeholders
from partywall.errors import InputError

STEPS = ("login", "start", "send", "answer", "save", "read", "resume", "cleanup")
_DEFAULT_TURN: list[JsonValue] = [
    {"role": "user", "content": "{{message}}"},
    {"role": "assistant", "content": "{{answer}}"},
]


class App(Connection, AppRequest):
    """A chat app, whose headers go with every request. Without `send`, the table is also the request for a message."""

    name: Name = "app"
    url: Annotated[Url, AfterValidator(check_host)]
    conversation: JsonPath | None = None
    """Where the reply to start, or else to a message, has the conversation's id, if the server chooses it."""
    id_kind: IdKind = "uuid"
    """The form of a conversation's id, if the client chooses it."""
    driver: Literal["flow", "browser"] = "flow"
    """With "browser", url is a page with a text box, and no requests are described."""
    browser: BrowserSettings = BrowserSettings()
    login: OneOrMore[LoginRequest] = ()
    """Sent by each identity before anything else, and again when its session has expired."""
    start: Requests = ()
    """Sent to create each conversation."""
    send: Requests = ()
    """Sent for each message."""
    answer: Requests = ()
    """Sent after each message, to fetch its answer."""
    save: Requests = ()
    """Sent after each answer, by a client that stores the exchange itself. It may hold {{answer}}."""
    read: Requests = ()
    """Routes that show a user's conversations. {{owner}} is the name of the identity whose page is wanted."""
    history: Requests = ()
    """Another name for read."""
    resume: Requests = ()
    """Routes that may show an answer again, such as a stream to reconnect to. They may also show nothing."""
    cleanup: Requests = ()
    """Sent at the end for each conversation, to delete it."""
    documents: Documents | None = None
    """How it stores and searches documents. An app that has these needs no chat."""
    turn: list[JsonValue] = Field(default=_DEFAULT_TURN, repr=False)
    """What one message and its answer add to {{transcript}}."""
    values: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    """Placeholders that are the same for every identity."""
    secrets: OneOrMore[Name] = ()
    """Names of values that are credentials, so that no other user presents them."""
    bearer: bool = True
    """Whether an identity's key or token is sent as a bearer token."""
    expired: tuple[int, ...] = (401, 419, 440)
    """The statuses after which an identity logs in again."""
    visitors: bool = False
    """True declares that the app has no login, so that its users are anonymous visitors whatever keys they send."""
    stateless: bool = False
    """True declares that the app keeps no history, so that no recall is expected."""
    recorder: Url | None = None
    """The recording model that the app calls. What the app sends there is searched too."""
    max_conversations: int | None = Field(default=None, ge=1)
    """The most conversations that one identity may create."""
    fix: str | None = None
    """Advice for this app's framework, which is added to the remedy of each leak."""
    untested: OneOrMore[Name] = ()
    """Features that these flows leave out. Each pass names them."""

    @model_validator(mode="before")
    @classmethod
    def _without_unset_steps(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {key: value for key, value in table.items() if value is not None or key not in STEPS}

    @model_validator(mode="after")
    def _can_chat(self) -> Self:
        if self.driver == "browser":
            return self._fits_a_browser()
        if "browser" in self.model_fields_set:
            raise ValueError('has a browser table, which needs driver = "browser"')
        if not self.has_chat and (self.send or self.body or not self.documents):
            raise ValueError('body has no place for the message. Add one, such as body = { message = "{{message}}" }')
        if self.send and (self.body or self.capture or self.fresh or self.until):
            raise ValueError("has send, so body, capture, fresh and until belong in one of its requests")
        opened: set[str | None] = {None}
        for step, request in self.requests():
            if request.on not in opened:
                raise ValueError(f"{step} uses the channel {request.on}, which no earlier request opens")
            opened.add(request.open)
        return self

    @property
    def has_chat(self) -> bool:
        return self.driver == "browser" or any("message" in request.placeholders for request in self.step("send"))

    def _fits_a_browser(self) -> Self:
        unused = {*STEPS, "body", "documents", "ca_file", "client_cert", "proxy"} - {"read"}
        if given := [name for name in sorted(unused) if getattr(self, name) and getattr(self, name) != "none"]:
            raise ValueError(f'has {given[0]}, which driver = "browser" does not use. See [app.browser]')
        return self

    def step(self, name: str) -> tuple[AppRequest, ...]:
        if name in DOCUMENT_STEPS:
            return self.documents.step(name) if self.documents else ()
        if name == "send":
            return self.send or (self,)
        return (*self.history, *self.read) if name == "read" else getattr(self, name)

    def requests(self, *steps: str) -> list[tuple[str, AppRequest]]:
        """List the requests of these steps, or else of all, each with its step."""
        return [(step, request) for step in steps or STEPS for request in self.step(step)]

    def uses(self, *steps: str) -> set[str]:
        return placeholders(self.headers).union(*(request.placeholders for _, request in self.requests(*steps)))

    def placeholders_of(self, request: AppRequest) -> set[str]:
        return placeholders(self.headers) | request.placeholders

    def given_by(self, *steps: str) -> set[str]:
        return {name for _, request in self.requests(*steps) for name in request.gives}

    @property
    def reply_path(self) -> str | None:
        return next((each.reply for _, each in reversed(self.requests("send", "answer")) if each.reply), self.reply)

    def check_placeholders(self, identities: Sequence[Identity]) -> None:
        for identity in identities:
            if unfilled := self.unfilled_placeholders(identity):
                problem = f"[app] uses {{{{{min(unfilled)}}}}} where it has no value for identity {identity.name}."
                remedy = "Capture it in an earlier request, or add it to that identity's values or values_env."
                raise InputError(problem, remedy)

    def unfilled_placeholders(self, identity: Identity) -> set[str]:
        """Find those that would have no value for this identity. It reads no variable."""
        own = {"identity", "tenant", *GENERATED, *self.values, *identity.value_names}
        own |= self.given_by("login") | ({"api_key"} if identity.api_key_env or identity.api_key_file else set())
        later = own | self.given_by() | {"conversation", "transcript"}
        later |= self.given_by(*DOCUMENT_STEPS) | NAMES if self.documents else set()
        known = {"login": own, "send": later | {"message"}, "answer": later | {"message"}}
        known["save"] = later | {"message", "answer"}
        known |= dict.fromkeys(("read", "resume"), later | {"owner"})
        known |= dict.fromkeys(("store", "change"), later | CONTENT) | {"search": later | {QUERY}}
        unfilled = placeholders([self.headers, identity.body, identity.url]) - known["send"]
        unfilled |= placeholders([each.text for each in (*self.browser.login, *self.browser.start)]) - own
        unfilled |= placeholders(self.turn) - known["send"] - {"answer"}
        for step, request in self.requests(*STEPS, *DOCUMENT_STEPS):
            unfilled |= (request.placeholders | placeholders([request.until, request.fails])) - known.get(step, later)
        return unfilled

    def address(self, link: str, own_url: str | None = None) -> str:
        """`own_url` is an identity's, which takes the place of the app's."""
        base = own_url or self.url
        return base if link == self.url else urljoin(base, link)
