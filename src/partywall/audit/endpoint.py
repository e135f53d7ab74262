"""A model endpoint, as one identity reaches it."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from yarl import URL

from partywall.audit.budget import Meter
from partywall.audit.errors import TargetError
from partywall.audit.refusals import refusal
from partywall.audit.retries import back_off, retry_after
from partywall.audit.transport import Request, Response, Transport, connection_of, endless_reply
from partywall.catalogue import quirks_of_model
from partywall.config.identity import Credentials, Identity
from partywall.config.model import shown_url
from partywall.config.target import Target
from partywall.redaction import Redactor
from partywall.wire import DIALECTS
from partywall.wire.dialect import LONGER_OUTPUT, Call, Quirks, Refused
from partywall.wire.errors import BadReplyError, ReportedError
from partywall.wire.fields import merge
from partywall.wire.messages import Prompt, Reply
from partywall.wire.reader import ReplyReader, describe_body
from partywall.wire.sigv4 import region_in, signed_headers

# Their waits add up to more than the 10 s for which nginx shuns a replica that has failed.
_RETRIES = 6
_RETRIES_AT_FIRST_CONTACT = 2
_LONGEST_WAIT_SECONDS = 300
_SPARE_OUTPUTS = 1000
_SPARE_SECONDS = 20
_DEFAULT_AWS_REGION = "us-east-1"


@dataclass(frozen=True)
class Exchange:
    """A finished request. Its texts are as the server sent them: redact whatever is recorded."""

    reply: Reply
    first_token_seconds: float
    total_seconds: float
    waited_seconds: float | None = None
    """Time spent between tries, or None if the first try worked."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)

    @property
    def retried(self) -> bool:
        """An earlier try may have warmed a cache, so this is no sample of a first request."""
        return self.waited_seconds is not None


def streams_by_default(target: Target) -> bool:
    """Say whether prompts are streamed where a check has no preference, so that the first token can be timed."""
    return target.stream is not False and DIALECTS[target.api].generates


class Endpoint:
    """Sends prompts as one identity. It retries, and learns the server's quirks from its refusals."""

    def __init__(
        self, target: Target, identity: Identity, credentials: Credentials, meter: Meter, redactor: Redactor
    ) -> None:
        self.name = identity.name
        self.model = identity.model or target.model
        self.url = identity.url or target.url
        self.dialect = DIALECTS[target.api]
        self._target = target
        self._credentials = credentials
        self.meter = meter
        self._redactor = redactor
        self._transport = Transport(connection_of(identity, target), meter, redactor)
        self._aws_region = identity.aws_region or target.aws_region or region_in(self.url, self.model)
        self._quirks = self.dialect.quirks_of(self.url, self.model) | quirks_of_model(self.model)
        self._has_answered = False
        self._tokens_per_character = 0.25

    async def close(self) -> None:
        await self._transport.close()

    async def ask(self, prompt: Prompt, *, stream: bool | None = None, body: dict[str, Any] | None = None) -> Exchange:
        """Send `prompt`, with `body` laid over the request. Raises CheckStoppedError once retries are spent."""
        stream = streams_by_default(self._target) if stream is None else stream and self.dialect.generates
        quirks = self._quirks
        first_refusal: TargetError | None = None
        waited: float | None = None
        tries = 0
        while True:
            attempt = _CallAttempt(self, Call(prompt, self.model, stream, quirks))
            try:
                response = await self._transport.send(self._request(attempt.call, body), attempt.on_chunk)
                exchange = attempt.finish(response, waited)
            except TargetError as error:
                refused = Refused(attempt.call, self.url, error.status or 0, attempt.message, not self._has_answered)
                remedies = [LONGER_OUTPUT] if refused.wants_longer_output else self.dialect.quirks_after(refused)
                if quirk := next((each for each in remedies if each not in quirks), None):
                    quirks, waited = quirks | {quirk}, waited or 0.0
                    first_refusal = first_refusal or error
                    continue
                if first_refusal and _is_wrong_guess(first_refusal, refused):
                    raise first_refusal from None
                tries += 1
                waited = (waited or 0.0) + await self._wait_or_raise(error, tries, attempt.asked_wait)
            else:
                if first_refusal and first_refusal.status in (401, 403) and await self._answers_without_key(quirks):
                    raise first_refusal
                self._quirks |= quirks | self.dialect.quirks_shown(exchange.reply)
                self._has_answered = True
                self.meter.answers += 1
                self._settle_tokens(prompt, exchange.reply)
                return exchange

    async def request(
        self, method: str, url: str, body: bytes | None = None, content_type: str = "application/json"
    ) -> Response:
        """Send any other request as this identity. It is not retried, and its reply may have any status."""
        headers = self._headers(self._quirks) | ({"Content-Type": content_type} if body is not None else {})
        return await self._transport.send(self._signed(Request(method, url, headers, body)))

    def url_of(self, route: str) -> str:
        """Return the address of a route beside the API's own, such as "/models"."""
        return self.dialect.url_of(self.url, route, self._quirks)

    def explain(self, status: int, message: str, url: str) -> TargetError:
        message = self._redactor.foreign(message, 300)
        return refusal(status, message, url=shown_url(url), caller=self.name, model=self.model)

    def redact(self, text: str) -> str:
        return self._redactor.foreign(text, 300)

    async def _answers_without_key(self, quirks: Quirks) -> bool:
        """A server that answers without a key only ignored the rejected one, so its identity would go untested."""
        call = Call(Prompt.of("Say OK."), self.model, False, quirks)
        headers = {"Content-Type": "application/json"} | self.dialect.headers(None, quirks) | self._credentials.headers
        return (await self._transport.send(replace(self._request(call, None), headers=headers))).ok

    def _headers(self, quirks: Quirks) -> dict[str, str]:
        own = self._credentials.headers
        standard = self.dialect.headers(self._credentials.api_key, quirks)
        return {name: value for name, value in standard.items() if name.lower() not in map(str.lower, own)} | own

    def _request(self, call: Call, extra: dict[str, Any] | None) -> Request:
        body = self.dialect.body(call)
        for fields in (self._target.body, self._credentials.body, extra or {}):
            body = merge(body, fields)
        headers = {"Content-Type": "application/json"} | self._headers(call.quirks)
        url = self.dialect.url(self.url, call)
        return self._signed(
            Request("POST", url, headers, json.dumps(body).encode(), self._estimate_tokens(call.prompt))
        )

    def _signed(self, request: Request) -> Request:
        keys, service = self._credentials.aws, self.dialect.aws_service
        if not (keys and service):
            return request
        # The client respells an address, %3A as a colon for one, and the signature covers what is sent.
        url = str(URL(request.url))
        region = self._aws_region or keys.profile_region or _DEFAULT_AWS_REGION
        headers = signed_headers(
            request.method, url, dict(request.headers), request.body, keys=keys, service=service, region=region
        )
        return replace(request, url=url, headers=headers)

    def _estimate_tokens(self, prompt: Prompt) -> int:
        return round(len(prompt.flat_text) * self._tokens_per_character)

    def _settle_tokens(self, prompt: Prompt, reply: Reply) -> None:
        if reply.input_tokens:
            self.meter.correct(self._estimate_tokens(prompt), reply.input_tokens)
            if len(prompt.flat_text) > 300:
                self._tokens_per_character = min(reply.input_tokens / len(prompt.flat_text), 2.0)

    async def _wait_or_raise(self, error: TargetError, tries: int, asked: float | None) -> float:
        retries_longer = self._has_answered or asked is not None or error.status == 429
        if not error.transient or tries > (_RETRIES if retries_longer else _RETRIES_AT_FIRST_CONTACT):
            raise error from None
        return await back_off(error, tries, asked, self.meter, _LONGEST_WAIT_SECONDS)


def _is_wrong_guess(first: TargetError, last: Refused) -> bool:
    """Another address or header fared no better, so the first refusal is the one to explain."""
    return (first.status in (404, 405) and last.is_about_route) or (first.status in (401, 403) and last.status == 401)


class _CallAttempt:
    """One try at a call: reads the reply as it arrives, and notes when the first token came."""

    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self.call = call
        self.message = ""
        self.asked_wait: float | None = None
        self._endpoint = endpoint
        self._url = endpoint.dialect.url(endpoint.url, call)
        self._reader: ReplyReader | None = None
        self._first_token_seconds: float | None = None

    def on_chunk(self, response: Response, chunk: bytes) -> None:
        if not response.ok:
            return
        self._reader = self._reader or ReplyReader(self._endpoint.dialect, response.headers)
        try:
            self._reader.feed(chunk)
        except BadReplyError as error:
            raise self._explain(error) from None
        reply, limit = self._reader.reply, self.call.max_tokens
        if self._first_token_seconds is None and (reply.outputs or reply.complete):
            self._first_token_seconds = response.seconds
            response.seconds_allowed = response.seconds * 2 + _SPARE_SECONDS + limit
        if reply.outputs > limit + _SPARE_OUTPUTS:
            raise endless_reply(self._url, f"passed {reply.outputs - 1:,} tokens where {limit} was the limit")

    def finish(self, response: Response, waited: float | None) -> Exchange:
        self.asked_wait = retry_after(response.headers, b"" if response.ok else bytes(response.body))
        if not response.ok:
            moved_to = response.headers.get("location") if response.status < 400 else None
            self.message = moved_to.partition("?")[0] if moved_to else describe_body(bytes(response.body))
            raise self._endpoint.explain(response.status, self.message, self._url)
        try:
            reply = (self._reader or ReplyReader(self._endpoint.dialect, response.headers)).finish()
        except BadReplyError as error:
            raise self._explain(error) from None
        first_token = response.seconds if self._first_token_seconds is None else self._first_token_seconds
        return Exchange(reply, first_token, response.seconds, waited, response.headers, bytes(response.body))

    def _explain(self, error: BadReplyError) -> TargetError:
        if isinstance(error, ReportedError):
            self.message = str(error)
            return self._endpoint.explain(error.status, self.message, self._url)
        problem = f"{shown_url(self._url)} answered with {self._endpoint.redact(str(error))}."
        remedy = f"Check that url is the API's base address, and that the server speaks {self._endpoint.dialect.api}."
        return TargetError(problem, remedy, transient=True)
