"""Read a HAR file, as Chrome, Firefox, Safari and Playwright write it."""

import base64
import json
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import unquote, urljoin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from partywall.audit.bodies import as_event
from partywall.errors import InputError
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.frames import RecordedFrame, socket_entries
from partywall.workflows.har.locations import is_id_at
from partywall.workflows.har.request_bodies import SentFile, parse_body, parse_json

_EXPORT = "Export it again from the Network panel of the browser's developer tools."


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        return {key: item for key, item in data.items() if item is not None} if isinstance(data, dict) else data


class _HarPair(_Part):
    name: str = ""
    value: str = ""
    file_name: str = ""
    content_type: str = "text/plain"


class _Content(_Part):
    mime_type: str = ""
    text: str = ""
    encoding: str = ""
    params: list[_HarPair] = []


class _HarRequest(_Part):
    method: str
    url: str
    headers: list[_HarPair] = []
    cookies: list[_HarPair] = []
    post_data: _Content = _Content()


class _HarResponse(_Part):
    status: int = 0
    headers: list[_HarPair] = []
    cookies: list[_HarPair] = []
    content: _Content = _Content()


class _HarMessage(_Part):
    type: str = "receive"
    time: float = 0
    opcode: int = 1
    data: str = ""
    event_name: str = ""


class _HarEntry(_Part):
    started_date_time: datetime | None = None
    request: _HarRequest
    response: _HarResponse = _HarResponse()
    frames: Annotated[list[_HarMessage], Field(alias="_webSocketMessages")] = []
    events: Annotated[list[_HarMessage], Field(alias="_eventSourceMessages")] = []


class _HarLog(_Part):
    entries: list[_HarEntry]


class _HarFile(_Part):
    log: _HarLog


def read_archive(text: str, name: str) -> list[Recorded]:
    try:
        recorded = _HarFile.model_validate(json.loads(text)).log.entries
    except json.JSONDecodeError as error:
        raise InputError(f"{name} is not a whole HAR file: its JSON breaks on line {error.lineno}.", _EXPORT) from None
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"])) or "log"
        raise InputError(f"{name} is not a HAR file: {where} is missing or of the wrong kind.", _EXPORT) from None
    entries: list[Recorded] = []
    started = 0.0
    for each in recorded:
        started = each.started_date_time.timestamp() if each.started_date_time else started
        if each.request.url.startswith(("http://", "https://", "ws://", "wss://")):
            entries += _entries_of(each, started)
    entries = socket_entries(sorted(entries, key=lambda entry: entry.started))
    _follow_redirects(entries)
    made = (field for entry in entries if entry.method != "GET" for field in entry.fields)
    issued = frozenset(str(value) for at, value in made if is_id_at(at) and len(str(value)) > 4)
    for entry in entries:
        entry.issued = issued
    return entries


def _entries_of(recorded: _HarEntry, started: float) -> list[Recorded]:
    request, response = recorded.request, recorded.response
    headers = {pair.name.lower(): pair.value for pair in request.headers}
    if request.cookies:
        headers["cookie"] = "; ".join(f"{pair.name}={pair.value}" for pair in request.cookies)
    reply_headers = {pair.name.lower(): pair.value for pair in response.headers}
    # A browser calls an event without a name "message".
    named = ((each.data, None if each.event_name == "message" else each.event_name) for each in recorded.events)
    events = b"".join(as_event(data.encode(errors="replace"), name) for data, name in named).decode()
    body, encoding = _body(request.post_data, headers.get("content-type") or request.post_data.mime_type)
    entry = Recorded(
        request.method.upper(),
        request.url.partition("#")[0],
        headers,
        body,
        encoding,
        status=response.status if response.status > 0 else None,
        reply_headers=reply_headers,
        cookies_set=_cookies_set(response),
        text=_text(response.content) or events,
        media_type=reply_headers.get("content-type", response.content.mime_type).lower(),
        started=started,
    )
    if request.url.startswith("ws") or response.status == 101:
        entry.protocol = "websocket"
    frames = [each for each in recorded.frames if each.opcode in (1, 2)]
    return [
        entry,
        *(RecordedFrame.of(entry, each.type == "send", each.data, _seconds(each.time, started)) for each in frames),
    ]


def _seconds(time: float, opened: float) -> float:
    """Chrome counts a frame's time in seconds, and Playwright in milliseconds."""
    return max(opened, time / 1000 if time > 1e11 else time)


def _body(content: _Content, media_type: str) -> tuple[Any, str]:
    body, encoding = parse_body(content.text, media_type)
    if body or not content.params:
        return body, encoding
    fields = {
        unquote(pair.name): SentFile(pair.file_name or "file.txt", pair.content_type, pair.value)
        if pair.file_name or pair.value == "(binary)"
        else parse_json(pair.value)
        for pair in content.params
    }
    return fields, "multipart" if "multipart/" in media_type else "form"


def _text(content: _Content) -> str:
    if content.encoding != "base64":
        return content.text
    try:
        return base64.b64decode(content.text).decode()
    except ValueError:
        return ""  # An image or a font holds nothing that a flow could use.


def _cookies_set(response: _HarResponse) -> dict[str, str]:
    # Firefox and Safari put several cookies in one header, a line each.
    lines = [line for pair in response.headers if pair.name.lower() == "set-cookie" for line in pair.value.split("\n")]
    pairs = [line.partition(";")[0].partition("=")[::2] for line in lines]
    return {name.strip(): unquote(value) for name, value in [*pairs, *((c.name, c.value) for c in response.cookies)]}


def _follow_redirects(entries: list[Recorded]) -> None:
    """Give each redirected request the reply that it ended at, as the audit's client will."""
    next_at: dict[str, Recorded] = {}
    for entry in reversed(entries):
        if entry.status in (301, 302, 303, 307, 308) and "location" in entry.reply_headers:
            entry.final_url = urljoin(entry.url, entry.reply_headers["location"]).partition("#")[0]
            if (target := next_at.get(entry.final_url)) and target.origin == entry.origin:
                target.redirected = True
                entry.status, entry.text, entry.media_type = target.status, target.text, target.media_type
                entry.final_url, entry.reply_headers = target.final_url or target.url, target.reply_headers
                entry.cookies_set |= target.cookies_set
        next_at[entry.url] = entry
