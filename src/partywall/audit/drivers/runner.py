"""Send a flow's requests for one action: fill each in, and wait for its reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from partywall.audit.budget import estimate_tokens
from partywall.audit.drivers.actions import Chat
from partywall.audit.drivers.base import BUSY, REFUSALS
from partywall.audit.drivers.channels import Channel, HttpChannel
from partywall.audit.drivers.client import AppClient
from partywall.audit.drivers.encoding import with_call_id, with_next_call_id
from partywall.audit.drivers.protocols import channel_class
from partywall.audit.drivers.replies import answer_in, is_denial, meets, rejects_call, reported_error
from partywall.audit.drivers.transcript import Transcript, TranscriptEntry
from partywall.audit.drivers.values import ActionValues
from partywall.audit.errors import TargetError
from partywall.audit.retries import retry_after
from partywall.audit.session import Session
from partywall.audit.transport import Response, Traffic
from partywall.config.documents import CONTENT
from partywall.config.flow import AppRequest, Capture
from partywall.config.templates import fill
from partywall.wire.reader import describe_body

_POLL_SECONDS = (0.02, 2.0)
_BUSY_POLLS = 3
_READ_SILENCE_SECONDS = 0.5


@dataclass(repr=False)
class StepReply:
    step: str
    request: AppRequest
    response: Response
    redirected: bool = False


@dataclass(repr=False)
class FlowRunner:
    session: Session
    values: ActionValues
    transcript: Transcript
    user_channels: dict[str, Channel]
    log_in_again: Callable[[float], Awaitable[None]] | None = None
    """Called with the time at which the rejected request was sent."""
    read_until: asyncio.Event | None = None
    """Given when it only reads. Then nothing is captured, and it stops waiting once this is set."""
    ignored_after: float | None = None
    """Given when the app may refuse the message. A socket has no status, so it may do that with this much silence."""
    channels: dict[str, Channel] = field(default_factory=dict)
    """Those that were opened for this action alone."""
    call_id: str | None = None
    """Takes the place of a random JSON-RPC id."""
    replies: list[StepReply] = field(default_factory=list)
    _starts: dict[Channel, int] = field(default_factory=dict)
    """Where this action's frames begin on each channel."""

    @property
    def client(self) -> AppClient:
        return self.values.client

    @property
    def chat(self) -> Chat:
        return self.values.chat

    async def run(self, step: str, request: AppRequest) -> None:
        self.values.make_fresh(step, request, self.session.random)
        began = time.monotonic()
        try:
            try:
                await self._run(step, request)
            except TargetError as error:
                expired = error.status in self.client.app.expired or (
                    error.status == 403 and "csrf" in error.problem.lower()
                )
                if not (expired and self.log_in_again and step != "login"):
                    raise
                await self.log_in_again(began)
                self.transcript.retried = True
                await self._run(step, request)
        except TargetError as error:
            # An app may decline to store a message with any error inside a successful reply.
            refused = error.status in REFUSALS or (error.status == 200 and step in ("send", "save"))
            if not (request.optional and refused and self.read_until is None):
                raise

    def skip_earlier_frames(self) -> None:
        channels = (*self.user_channels.values(), *self.chat.connections.values())
        self._starts = {channel: channel.complete for channel in channels}

    def is_open(self, name: str) -> bool:
        return (channel := self.channel(name)) is not None and not channel.ended

    def channel(self, name: str) -> Channel | None:
        return self.channels.get(name) or self.chat.connections.get(name) or self.user_channels.get(name)

    async def _run(self, step: str, request: AppRequest) -> None:
        entry = self.transcript.add(step, request.label_in(step))
        body = self.client.body(step, request, self.values.all, null_id=self.chat.sends_null)
        if "message" in request.placeholders and not self._waits_for_an_id:
            body = with_next_call_id(request.body, body, self.chat.messages)
        if self.call_id and step == "send" and not self._waits_for_an_id:
            body = with_call_id(request.body, body, f"{self.call_id}-{self.client.app.step(step).index(request)}")
        if request.on:
            reply = await self._use_channel(step, request, body, entry)
        elif request.open:
            reply = await self._open_channel(step, request, body, entry)
        else:
            reply = await self._poll(step, request, body, entry)
        self.replies.append(reply)
        if self.read_until is None and (missing := self.values.capture(step, request, reply.response, entry)):
            raise self._missing(step, request, *next(iter(missing.items())), reply.response)

    async def _poll(self, step: str, request: AppRequest, body: Any, entry: TranscriptEntry) -> StepReply:
        began, busy = time.monotonic(), 0
        # Sending a message twice would not be polling.
        repeatable = not request.placeholders & {"message", *CONTENT} and (
            step != "send" or request.method_in(step) == "GET"
        )
        while True:
            channel, done, last_try = HttpChannel(self.client.transport), False, self._may_stop_reading
            try:
                await self._connect(channel, step, request, body, entry)
                done = await self._wait(channel, 0, step, request, entry)
                done &= not (step == "answer" and channel.response.status == 202)
            except TargetError as error:
                if not (step == "answer" and repeatable and error.status in BUSY) or (busy := busy + 1) > _BUSY_POLLS:
                    raise
                last_try = False
            finally:
                entry.responses += channel.traffic.responses
                await channel.close()
            if done or last_try or (self.read_until and not repeatable):
                return StepReply(step, request, channel.response, channel.redirects > 0)
            waited = time.monotonic() - began
            if not repeatable or waited > self.client.app.timeout_seconds:
                raise self._unfinished(step, request, channel.response)
            pause = retry_after(channel.response.headers) or min(max(waited / 2, _POLL_SECONDS[0]), _POLL_SECONDS[1])
            self.transcript.waited_seconds += pause
            await self.session.meter.pause(min(pause, self.client.app.timeout_seconds))

    async def _open_channel(self, step: str, request: AppRequest, body: Any, entry: TranscriptEntry) -> StepReply:
        scopes = {"login": self.user_channels, "start": self.chat.connections} if self.read_until is None else {}
        scope, name = scopes.get(step, self.channels), str(request.open)
        if earlier := scope.pop(name, None):
            await earlier.close()
            self.transcript.add("channel", f"frames on {name}", *filter(None, [earlier.take()]), background=True)
        channel = scope[name] = channel_class(request.protocol)(self.client.transport)
        try:
            await self._connect(channel, step, request, body, entry)
        except BaseException:
            channel.end()
            raise
        finally:
            entry.responses += [each for each in channel.traffic.responses if not each.ok]
        entry.responses.append(Response(200, channel.response.headers))
        return await self._frames(channel, 0, step, request, entry)

    async def _use_channel(self, step: str, request: AppRequest, body: Any, entry: TranscriptEntry) -> StepReply:
        if not (channel := self.channel(str(request.on))):
            raise TargetError(f"Channel {request.on} is not open.", "Check the request that opens it.", status=404)
        if request.body or request.event:
            await self.session.meter.admit(estimate_tokens(self.values.given.get("message", "")))
            self._starts[channel] = channel.complete
            self._sent_by(step, request).set()
            await self._in_time(channel.send(request, body), step, request, channel)
        return await self._frames(channel, self._starts.get(channel, 0), step, request, entry)

    async def _frames(
        self, channel: Channel, start: int, step: str, request: AppRequest, entry: TranscriptEntry
    ) -> StepReply:
        began, done = time.monotonic(), True
        try:
            if request.until and step in ("send", "answer"):
                await self._expect_a_frame(channel, start, request)
            if request.until or request.quiet_seconds or request.capture or (request.on and step == "answer"):
                async with asyncio.timeout(min(self.client.app.timeout_seconds, self.session.meter.seconds_left)):
                    done = await self._wait(channel, start, step, request, entry)
        except TimeoutError:
            done = False
        finally:
            self.transcript.waited_seconds += time.monotonic() - began
        response = Response(200, channel.response.headers, channel.response.body[start : channel.complete])
        if not done and self.read_until is None:
            raise self._unfinished(step, request, response)
        return StepReply(step, request, response)

    async def _expect_a_frame(self, channel: Channel, start: int, request: AppRequest) -> None:
        deadline = time.monotonic() + (self.ignored_after or 0)
        while self.ignored_after and channel.complete <= start and not channel.ended:
            if time.monotonic() > deadline:
                problem = f"{self.client.shown(request)} ignored the message of {self.client.name}."
                raise TargetError(problem, "Check the app's log.", status=404)
            await asyncio.sleep(_POLL_SECONDS[0])

    async def _connect(
        self, channel: Channel, step: str, request: AppRequest, body: Any, entry: TranscriptEntry
    ) -> None:
        channel.traffic = Traffic(sent=self._sent_by(step, request))
        sent = self.client.request(step, request, body, self.values.all)
        if request.protocol == "http":
            await channel.connect(sent, request, body)
        else:
            await self.session.meter.admit(0)
            filled = request.model_copy(update={"options": fill(request.options, self.values.all)})
            await self._in_time(channel.connect(sent, filled, body), step, request, channel)
        if not (response := channel.response).ok:
            location = response.headers.get("location", "").partition("?")[0]
            raise self.client.explain(response.status, location or describe_body(bytes(response.body)), step, request)
        channel.traffic.sent.set()

    async def _in_time(self, work: Awaitable[None], step: str, request: AppRequest, channel: Channel) -> None:
        """Some protocols wait for the app themselves, while they connect or send."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.client.transport.timeout_seconds):
                await work
        except TimeoutError:
            if self.session.meter.seconds_left <= 0:
                raise self.session.meter.out_of_time() from None
            raise self._unfinished(step, request, channel.response) from None
        finally:
            self.transcript.waited_seconds += time.monotonic() - began if request.on else 0

    def _sent_by(self, step: str, request: AppRequest) -> asyncio.Event:
        """A hang-up counts from the message, or else from its job's id, without which the job cannot be collected."""
        if "message" not in self.values.given:
            return self.transcript.sent
        app = self.client.app
        carries = "message" in request.placeholders
        gives_job = step == "send" and app.answer and (request.capture or (app.conversation and not app.start))
        return self.transcript.sent if carries and not gives_job else asyncio.Event()

    async def _wait(self, channel: Channel, start: int, step: str, request: AppRequest, entry: TranscriptEntry) -> bool:
        """Wait for the end of a reply, and say whether it is complete."""
        values, path = self.values.all, self.client.app.reply_path if step in ("send", "answer") else None
        kept_open, met, has_answer = bool(request.open or request.on), False, False

        def so_far() -> Response:
            return Response(
                channel.response.status, channel.response.headers, channel.response.body[start : channel.complete]
            )

        def enough(frames: bytes) -> bool:
            nonlocal met, has_answer
            if kept_open or request.until:
                self._check(frames, step, request, values)
            met = meets(request.until, frames, values)
            has_answer = has_answer or bool(request.quiet_seconds and answer_in(path, frames))
            if self.read_until is None and (kept_open or (step == "send" and not self.transcript.identified.is_set())):
                complete = not self.values.capture(step, request, so_far(), entry)
                if complete and step == "send" and "message" in request.placeholders and not channel.ended:
                    self.transcript.identified.set()
                if complete and kept_open and request.capture and not (request.until or request.quiet_seconds):
                    return True
            return met and (channel.is_stream or not channel.response.headers.get("content-length"))

        def silent(seconds: float) -> bool:
            if self.read_until is not None:
                waits = channel.is_stream or bool(request.until or request.quiet_seconds)
                return waits and self._may_stop_reading and seconds > (request.quiet_seconds or _READ_SILENCE_SECONDS)
            # A model may think for long before its first word.
            return (has_answer or step not in ("send", "answer")) and seconds > (request.quiet_seconds or 0)

        await channel.watch(start, enough, silent if request.quiet_seconds or self.read_until is not None else None)
        whole = bytes(so_far().body)
        self._check(whole, step, request, values)
        # A stream that may end in silence may also just end.
        met = met or (has_answer and channel.is_stream)
        return met or not request.until or not channel.ended or meets(request.until, whole, values)

    def _check(self, raw: bytes, step: str, request: AppRequest, values: Mapping[str, Any]) -> None:
        """Raise an error that came with a successful status."""
        error = reported_error(raw) if step != "login" else None
        if error or meets(request.fails, raw, values):
            error = error or raw.decode(errors="replace")
            explained = self.client.explain(200, error, step, request)
            denied = is_denial(error) or rejects_call(raw)
            raise TargetError(explained.problem, explained.remedy, status=403 if denied else 200)

    @property
    def _waits_for_an_id(self) -> bool:
        return any(
            "$.id" in each for _, request in self.client.app.requests("send", "answer") for each in request.until
        )

    @property
    def _may_stop_reading(self) -> bool:
        return self.read_until is not None and self.read_until.is_set()

    def _missing(self, step: str, request: AppRequest, name: str, capture: Capture, response: Response) -> TargetError:
        problem = f"The reply of {self.client.shown(request)} to {self.client.name} has no {name} at {capture.source}."
        # A page that is reached by redirect and lacks the value is a login page.
        redirected = any(300 <= each.status < 400 for each in self.transcript.entries[-1].responses)
        return TargetError(
            problem, f"Correct {name} in the {step} step of [app].", status=302 if redirected else response.status
        )

    def _unfinished(self, step: str, request: AppRequest, response: Response) -> TargetError:
        last = self.client.redactor.foreign(response.body[-300:].decode(errors="replace"), 120) or "nothing"
        problem = (
            f"The reply of {self.client.shown(request)} to {self.client.name} never finished. It ended with: {last}"
        )
        remedy = f"Check until in the {step} step of [app]. If the app is only slow, raise timeout_seconds."
        return TargetError(problem, remedy)
