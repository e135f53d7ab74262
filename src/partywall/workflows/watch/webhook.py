"""Deliver changes in order, and at least once. The address may be a secret, so no message names it."""

import asyncio
import html
import json
import sys
from typing import Any, NoReturn

from partywall.audit.budget import Meter
from partywall.audit.errors import TargetError
from partywall.audit.transport import Request, Transport
from partywall.config.audit import Budget
from partywall.config.watch import Webhook
from partywall.redaction import Redactor
from partywall.workflows.watch.watcher import EventLog, Watcher

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 300


def headline(change: dict[str, Any]) -> str:
    state = change["state"].replace("_", " ").upper()
    still = " An earlier leak has not been seen to end." if change["verdict"] == "leak" != change["state"] else ""
    return f"{change['target']} ({change['check']}): {state}.{still} {change['summary']}"


class WebhookSender:
    def __init__(self, webhook: Webhook, watcher: Watcher, log: EventLog) -> None:
        self._url = webhook.address()
        self._headers = {"Content-Type": "application/json"} | webhook.headers()
        self._watcher = watcher
        self._log = log
        self._transport = Transport(webhook, Meter(Budget(requests=sys.maxsize, seconds=sys.maxsize)), Redactor())
        self._sending = asyncio.Lock()

    async def run(self) -> NoReturn:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            self._watcher.outbox_changed.clear()
            delivered = await self._deliver_all()
            try:
                await asyncio.wait_for(self._watcher.outbox_changed.wait(), None if delivered else pause)
            except TimeoutError:
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            else:
                pause = _FIRST_PAUSE_SECONDS

    async def close(self, running: "asyncio.Task[NoReturn]") -> None:
        """Lets a delivery under way end, and tries once more. What is left goes out after the next start."""
        async with self._sending:
            running.cancel()
        await self._deliver_all()
        await self._transport.close()

    async def _deliver_all(self) -> bool:
        outbox = self._watcher.saved.outbox
        async with self._sending:
            while outbox:
                change = outbox[0]
                if problem := await self._send(change):
                    self._log.event("error", "webhook_failed", problem=problem, undelivered=len(outbox))
                    return False
                outbox[:] = [each for each in outbox if each is not change]
                self._watcher.save()
        return True

    async def _send(self, change: dict[str, Any]) -> str | None:
        # Chat services show "text", and read <...> in it as a link or a mention.
        body = {"schema": 1, "text": html.escape(f"partywall: {headline(change)}", quote=False)} | change
        try:
            response = await self._transport.send(Request("POST", self._url, self._headers, json.dumps(body).encode()))
        except (TargetError, ValueError):
            return "The webhook could not be reached, or did not answer in time. Check its address and certificate."
        return None if response.ok else f"The webhook answered with status {response.status}."
