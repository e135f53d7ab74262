"""The requests with which a framework is recognised. They go to the configured origin alone."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import urlencode

from yarl import URL

from partywall.audit.bodies import read_body
from partywall.audit.drivers.actions import LogIn
from partywall.audit.drivers.flow import FlowDriver
from partywall.audit.errors import TargetError
from partywall.audit.session import unrecorded_session
from partywall.audit.transport import Request, Transport, same_origin_redirect
from partywall.config.app import App
from partywall.config.flow import AppRequest
from partywall.config.framework import NamedFramework
from partywall.config.identity import Identity
from partywall.errors import InputError
from partywall.wire.fields import dig

_STREAM_SECONDS = 10


@dataclass(frozen=True, repr=False)
class SiteReply:
    url: URL
    status: int = 0
    """Zero where the request failed."""
    headers: Mapping[str, str] = field(default_factory=dict)
    text: str = ""
    documents: list[Any] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def json(self) -> Any:
        """The body of a success, or the last event of its stream."""
        return self.documents[-1] if self.ok and self.documents else None

    def get(self, *path: str) -> Any:
        return dig(self.documents[-1], ".".join(path)) if self.documents else None


@dataclass(frozen=True, repr=False)
class User:
    name: str
    id: str | None
    """The user id that the operator gave."""
    key: str | None
    token: str | None
    """What the file's own login gave."""
    login: tuple[str, str] | None
    """A name and a password, if the credentials can be read as those."""
    headers: dict[str, str]
    transport: Transport


class Site:
    """The app at an address. Requests are made as the first user, unless another is named."""

    def __init__(self, config: NamedFramework, settings: Mapping[str, Any], keyword: str) -> None:
        self.url = URL(config.app.url).with_fragment(None)
        self.named = config.app.framework != "auto"
        self.timeout_seconds = config.app.timeout_seconds
        self.chosen = config.app.choose
        self.settings = settings
        """The `[app]` table as the operator wrote it."""
        self.keyword = keyword
        """A word of each planted message, for a search that a whole message would not match."""
        self.has_login = bool(config.app.login)
        """Whether the operator wrote a login, which every user has then been through."""
        self.users: list[User] = []
        self.page = ""
        """The last part of the address, once that has proved to be a page inside the app."""
        # It has no flow for a message yet, so it would not pass as a whole [app].
        self._app = App.model_construct(**dict(config.app))
        self._identities = [identity for identity in config.identities if identity.may_call(config.app.name)]
        self._session = unrecorded_session(self._app, self._identities, config.budget)
        self.redactor = self._session.redactor
        self._replies: dict[URL, SiteReply] = {}
        self._statuses: set[int] = set()

    async def __aenter__(self) -> Self:
        if len(self._identities) < 2:
            raise InputError("An app is audited as two users or more.", "Add an [[identity]] for each.")
        if self.has_login:
            # The headers may use values that only the framework's flows give.
            self._app.model_copy(update={"headers": {}}).check_placeholders(self._identities)
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self._session.cleanup.aclose()

    @property
    def requests(self) -> int:
        return self._session.meter.spent.requests

    @property
    def refused(self) -> bool:
        return bool(self._statuses & {401, 403})

    @property
    def given(self) -> set[str]:
        """The names of the values that the operator supplied for every user."""
        own = [identity.value_names for identity in self._identities]
        return set(self._app.values) | set.intersection(*own)

    async def connect(self) -> None:
        """Log each user in, and load the address once. A failure raises TargetError."""
        self.users = [await self._user(identity) for identity in self._identities]
        self._replies[self.url] = await self._send("GET", self.url, {}, None, self.users[0])

    async def move_to_app(self) -> bool:
        """Move from a page of the app, or one that redirects, to where the app may be. Say whether there is a place."""
        reply = await self.get("")
        location = reply.headers.get("location")
        if location and location.rstrip("/") != self.url.path.rstrip("/"):
            self.url = URL(location)
        elif "html" in reply.headers.get("content-type", "") and self.url.path != "/":
            page = self.url.with_path(self.url.path.rstrip("/"))
            self.page, self.url = page.name, page.parent.with_query(self.url.query)
        else:
            return False
        return True

    async def get(self, path: str) -> SiteReply:
        url = self._at(path)
        if url not in self._replies:
            self._replies[url] = await self.request("GET", url)
        return self._replies[url]

    async def is_public(self, path: str) -> bool:
        """Say whether the app answers there without any user's headers, cookies or certificate."""
        anonymous = replace(self.users[0], headers={}, transport=self._driver(None).client.transport)
        return (await self.request("GET", self._at(path), user=anonymous)).ok

    async def post(self, path: str, body: Any, headers: Mapping[str, str] | None = None) -> SiteReply:
        self._replies = {self.url: await self.get("")}
        return await self.request("POST", self._at(path), body, headers)

    async def log_in(self, path: str) -> SiteReply:
        """Send the first user's name and password as a form, and keep the cookies."""
        self.users[0].headers.pop("authorization", None)
        form = urlencode(list(zip(("username", "password"), self.users[0].login or (), strict=True)))
        return await self.post(path, form, {"content-type": "application/x-www-form-urlencoded"})

    def login_refused(self, framework: str, *, takes_password: bool) -> InputError:
        credentials = "NAME:PASSWORD, or a bearer token if the app takes one" if takes_password else "a bearer token"
        problem = f"The app is on {framework}, and {self.users[0].name} could not log in."
        return InputError(problem, f"Give --key-env VAR for each of two users, where VAR holds {credentials}.")

    async def request(
        self,
        method: str,
        url: URL,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        *,
        user: User | None = None,
    ) -> SiteReply:
        """A route of some other framework may fail in any way, so a failure is only a reply without a status."""
        try:
            return await self._send(method, url, headers or {}, body, user or self.users[0])
        except TargetError:
            return SiteReply(url)

    async def _send(self, method: str, url: URL, headers: Mapping[str, str], body: Any, user: User) -> SiteReply:
        data = None if body is None else (body if isinstance(body, str) else json.dumps(body)).encode()
        typed = {} if data is None else {"content-type": "application/json"}
        request = Request(method, str(url), {**typed, **user.headers, **headers}, data)

        def leave_streams(response: Any, _chunk: bytes) -> None:
            response.seconds_allowed = _STREAM_SECONDS if method == "GET" else None

        response = await user.transport.send(request, leave_streams)
        self._statuses.add(response.status)
        raw, kept = bytes(response.body), dict(response.headers)
        kept["location"] = same_origin_redirect(str(url), response) or ""
        return SiteReply(url, response.status, kept, raw.decode(errors="replace"), read_body(raw).documents)

    def _at(self, path: str) -> URL:
        return self.url.with_path(self.url.path.rstrip("/") + path) if path else self.url

    def _driver(self, identity: Identity | None) -> FlowDriver:
        driver = FlowDriver(self._session, identity)
        self._session.cleanup.push_async_callback(driver.close)
        return driver

    async def _user(self, identity: Identity) -> User:
        driver = self._driver(identity)
        if error := (await driver.run(LogIn())).error:
            raise error
        client, key = driver.client, driver.client.credentials.api_key
        values = self._app.values | client.values | client.captured
        user_id = str(values["user"]) if "user" in values else None
        login = _login(key if identity.api_key_env else None, user_id, values)
        headers = dict(client.request("read", AppRequest(url="/"), {}, values).headers)
        return User(identity.name, user_id, key, client.captured.get("token"), login, headers, client.transport)


def _login(key: str | None, user_id: str | None, values: Mapping[str, Any]) -> tuple[str, str] | None:
    if "username" in values and "password" in values:
        return str(values["username"]), str(values["password"])
    name, colon, password = (key or "").partition(":")
    if colon and user_id in (None, name):
        return name, password
    return (user_id, key) if user_id and key else None
