"""Keep all that a page receives, also from streams and sockets that stay open."""

import base64
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from playwright.async_api import CDPSession, Error
from yarl import URL

from partywall.audit.bodies import as_event

_DATA_TYPES = ("Document", "XHR", "Fetch", "EventSource")
_MOST_BYTES = 8_000_000
_BINARY_FRAME = 2


@dataclass
class _Download:
    label: str
    began: float
    size: int = 0
    is_stream: bool = False
    finished: bool = False
    reading: bool = False
    followed: bool = False
    """Whether Chromium passes on its data as it arrives."""
    body: bytearray = field(default_factory=bytearray)


class PageTraffic:
    def __init__(self, devtools: CDPSession) -> None:
        self._devtools = devtools
        self._downloads: dict[str, _Download] = {}
        self.last_sent = self.last_received = 0.0
        self.refusal: int | None = None
        """The status with which the app refused the largest call, which is the one that carries a message."""
        self.blocked: set[str] = set()
        """The origins that the page asked for in vain."""
        self.largest_sent = 0
        """The size of the largest call or frame since this was reset. A keep-alive is smaller than a message."""
        self.overflowed = False
        self._origins: dict[str, str] = {}

    async def listen(self) -> None:
        self._devtools.on("Network.requestWillBeSent", self._requested)
        self._devtools.on("Network.responseReceived", self._answered)
        self._devtools.on("Network.dataReceived", self._data)
        self._devtools.on("Network.loadingFinished", self._finished)
        self._devtools.on("Network.loadingFailed", self._failed)
        self._devtools.on("Network.webSocketFrameSent", self._frame_sent)
        self._devtools.on("Network.webSocketFrameReceived", self._frame)
        await self._devtools.send("Network.enable")

    def is_waiting(self, since: float) -> bool:
        """Say whether a call made since then is unanswered. A stream that the page listens to may stay open."""
        calls = (each for each in self._downloads.values() if each.began >= since and not each.finished)
        return any(not (each.is_stream and each.label.startswith("GET")) and "EIO=" not in each.label for each in calls)

    def take(self) -> list[tuple[str, bytes]]:
        """Return what has arrived since the last call, by request."""
        arrived = []
        for key, download in list(self._downloads.items()):
            if download.body and not download.reading:
                arrived.append((download.label.partition("?")[0], bytes(download.body)))
                download.body.clear()
            if download.finished and not download.reading:
                del self._downloads[key]
        return arrived

    def _requested(self, event: dict[str, Any]) -> None:
        request = event["request"]
        if not request["url"].startswith("http"):
            return
        self._origins[event["requestId"]] = "/".join(request["url"].split("/")[:3])
        if event.get("type") in _DATA_TYPES:
            label = f"{request['method']} {URL(request['url']).path_qs}"
            size = len(request.get("postData", "")) + len(request["url"].partition("?")[2])
            self._downloads[event["requestId"]] = _Download(label, time.monotonic(), size)
            self._sent(size)

    async def _answered(self, event: dict[str, Any]) -> None:
        if not (download := self._downloads.get(event["requestId"])):
            return
        response = event["response"]
        download.is_stream = "event-stream" in response["mimeType"]
        if response["status"] >= 400 and download.size >= self.largest_sent > 0:
            self.refusal = response["status"]
        download.reading = True
        with suppress(Error):
            # This fails for a reply that has ended already, which is then read whole.
            early = await self._devtools.send("Network.streamResourceContent", {"requestId": event["requestId"]})
            download.body[:0], download.followed = base64.b64decode(early["bufferedData"]), True
        if not download.followed:
            with suppress(Error):
                whole = await self._devtools.send("Network.getResponseBody", {"requestId": event["requestId"]})
                self._keep(download, _as_bytes(whole["body"], in_base64=whole["base64Encoded"]))
        download.reading = False

    def _data(self, event: dict[str, Any]) -> None:
        if (download := self._downloads.get(event["requestId"])) and "data" in event:
            self._keep(download, base64.b64decode(event["data"]))

    def _finished(self, event: dict[str, Any]) -> None:
        self._origins.pop(event["requestId"], None)
        if download := self._downloads.get(event["requestId"]):
            download.finished = True

    def _failed(self, event: dict[str, Any]) -> None:
        if "NAME_NOT_RESOLVED" in event.get("errorText", "") and event["requestId"] in self._origins:
            self.blocked.add(self._origins[event["requestId"]])
        self._finished(event)

    def _frame_sent(self, event: dict[str, Any]) -> None:
        self._sent(len(event["response"]["payloadData"]))

    def _sent(self, size: int) -> None:
        self.last_sent, self.largest_sent = time.monotonic(), max(self.largest_sent, size)

    def _frame(self, event: dict[str, Any]) -> None:
        frame = event["response"]
        download = self._downloads.setdefault(event["requestId"], _Download("WebSocket", 0, is_stream=True))
        self._keep(download, as_event(_as_bytes(frame["payloadData"], in_base64=frame["opcode"] == _BINARY_FRAME)))

    def _keep(self, download: _Download, data: bytes) -> None:
        self.last_received = time.monotonic()
        if len(download.body) + len(data) > _MOST_BYTES:
            self.overflowed = True
        else:
            download.body += data


def _as_bytes(text: str, *, in_base64: bool) -> bytes:
    return base64.b64decode(text) if in_base64 else text.encode(errors="replace")
