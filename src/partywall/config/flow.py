"""One request of an app's flow: what it sends, what it waits for, and what it takes from the reply."""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from partywall.config.identity import Headers
from partywall.config.model import Name, OneOrMore, Settings
from partywall.config.templates import placeholders

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "QUERY")


@lru_cache(maxsize=256)
def json_path(path: str) -> Any:
    from jsonpath_ng.ext.parser import parse

    try:
        return parse(path)
    except Exception:  # The library raises several unrelated kinds.
        raise ValueError("must be a JSONPath, such as $.answer or $.choices[0].message.content") from None


def _check_json_path(path: str) -> str:
    json_path(path)
    return path


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error.msg}") from None
    return pattern


def _check_source(source: str) -> str:
    kind, _, rest = source.partition(":")
    if source.startswith("$"):
        return _check_json_path(source)
    if not (source == "url" or source == "event:id" or (kind in ("header", "cookie", "regex") and rest.strip())):
        raise ValueError("must be a JSONPath such as $.id, or header:NAME, cookie:NAME, event:id, regex:PATTERN or url")
    return f"regex:{_check_regex(rest)}" if kind == "regex" else source


def _check_condition(condition: Any) -> Any:
    if isinstance(condition, dict) and condition and all(path.startswith("$") for path in condition):
        return {_check_json_path(path): value for path, value in condition.items()}
    if isinstance(condition, str) and condition.startswith(("$", "regex:")):
        return _check_source(condition)
    if isinstance(condition, str) and condition.startswith("event:"):
        return condition
    raise ValueError('must be a JSONPath, event:NAME, regex:PATTERN, or a table such as { "$.status" = "done" }')


def _check_link(link: str) -> str:
    link = link.strip()
    parts = urlsplit(link)
    whole = parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and not parts.username
    if not (whole or (link.startswith(("/", "{{")) and not parts.netloc)) or not link.isprintable():
        raise ValueError("must be a path, such as /login, or an http:// or https:// address without credentials")
    return link


def check_host(url: str) -> str:
    if placeholders(urlsplit(url).netloc):
        raise ValueError("may hold placeholders only after the host. Give each identity its own url instead")
    return url


def _check_method(method: Any) -> str:
    if (name := str(method).strip().upper()) not in _METHODS:
        raise ValueError(f"must be one of {', '.join(_METHODS)}")
    return name


def _check_fresh(kind: str) -> str:
    if not re.fullmatch(r"([\w-]*\+)?(uuid|number|(hex|alnum|digits)(:[1-9]\d?)?)", kind):
        raise ValueError("must be uuid, number, hex, alnum or digits. It may have a prefix and a length: chat_+hex:16")
    return kind


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w+", name) or name in ("message", "answer", "transcript"):
        raise ValueError("needs a name of letters, digits and underscores, other than message, answer and transcript")
    return name


JsonPath = Annotated[str, AfterValidator(_check_json_path)]
Link = Annotated[str, AfterValidator(_check_link), AfterValidator(check_host)]
"""An address, a path on the app's host, or a placeholder for an address that the app gave."""
IdKind = Annotated[str, AfterValidator(_check_fresh)]
ValueName = Annotated[str, AfterValidator(_check_name)]
Condition = str | dict[str, JsonValue]
Conditions = OneOrMore[Annotated[Condition, BeforeValidator(_check_condition)]]


class Capture(Settings):
    source: Annotated[str, AfterValidator(_check_source)] = Field(alias="from")
    regex: Annotated[str, AfterValidator(_check_regex)] | None = None
    """Picks a part of what was found: its first group, or else the whole match."""
    integer: bool = False
    """Whether digits that were found as text are sent as a JSON number."""
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"from": value} if isinstance(value, str) else value


class AppRequest(Settings):
    """A request to the app. Its url, headers, body and conditions may hold placeholders."""

    url: Link | None = None
    method: Annotated[str, BeforeValidator(_check_method)] | None = None
    """GET sends the body as a query. The default depends on the step."""
    encoding: Literal["json", "form", "multipart", "text"] = "json"
    headers: Headers = Field(default_factory=dict, repr=False)
    body: JsonValue = Field(default_factory=dict, repr=False)
    reply: JsonPath | None = None
    """Where the answer is, in the reply or in each event of a stream. All of a reply is searched in any case."""
    capture: dict[ValueName, Capture] = Field(default_factory=dict)
    """Values to take from the reply, for later requests."""
    fresh: dict[ValueName, IdKind] = Field(default_factory=dict)
    """Ids to make anew each time that it is sent."""
    until: Conditions = ()
    """Signs that the reply is complete. A stream is left at the first, and any other reply is polled for one."""
    fails: Conditions = ()
    """Signs that the app failed, although its status is a success."""
    quiet_seconds: float | None = Field(default=None, gt=0)
    """Leave an open stream after this much silence."""
    optional: bool = False
    """Whether the app may lack this route."""
    when: Literal["first", "later"] | None = None
    """Send it only for a conversation's first message, or only for the later ones."""
    open: Name | None = None
    """Keep the connection open, as a channel of this name."""
    on: Name | None = None
    """Use the channel of this name, in place of a url."""
    protocol: Literal["http", "websocket", "socketio", "chainlit", "gradio", "streamlit"] = "http"
    event: str | None = None
    """The name of the event to send, where the protocol has names."""
    options: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    """Settings of the protocol."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        line = re.fullmatch(r"\s*([A-Za-z]+)\s+(\S.*)", value)
        return {"method": line[1], "url": line[2]} if line else {"url": value}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.url) == bool(self.on) or (self.on and self.open):
            raise ValueError("needs a url, or else on with the name of an open channel")
        if self.protocol != "http" and not (self.open or self.on):
            raise ValueError('needs a name for its connection, such as open = "socket"')
        if self.protocol == "http" and (self.url or "").startswith("ws"):
            raise ValueError('has a WebSocket address, so it needs protocol = "websocket"')
        if (self.encoding in ("form", "multipart") or self.method == "GET") and not isinstance(self.body, dict):
            raise ValueError("needs a table as its body, since that is sent as fields")
        return self

    @property
    def placeholders(self) -> set[str]:
        return placeholders([self.url, self.headers, self.body, self.options])

    @property
    def gives(self) -> set[str]:
        return {*self.capture, *self.fresh}

    def method_in(self, step: str) -> str:
        if self.method:
            return self.method
        if step in ("cleanup", "delete", "delete_collection") and not self.body:
            return "DELETE"
        return (
            "POST"
            if self.body or (step in ("login", "start", "send", "create_collection") and not self.open)
            else "GET"
        )

    def label_in(self, step: str) -> str:
        """Name it without its query, which may hold a key."""
        call = self.body if isinstance(self.body, dict) and "jsonrpc" in self.body else {}
        params = call.get("params")
        tool = (params.get("name") or params.get("uri")) if isinstance(params, dict) else None
        remote = " ".join(str(each) for each in (call.get("method"), tool) if each)
        where = f"{self.method_in(step)} {self.url.partition('?')[0]}" if self.url else f"channel {self.on}"
        return f"{where} ({remote or self.event})" if remote or self.event else where


class LoginRequest(AppRequest):
    token: JsonPath | None = None
    """Where the reply has a token. It becomes the bearer token, and {{token}}. Cookies are always kept."""

    @property
    def gives(self) -> set[str]:
        return super().gives | ({"token"} if self.token else set())


Requests = OneOrMore[AppRequest]
