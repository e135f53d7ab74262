"""Write one recorded request as a request of a flow."""

from typing import Any
from urllib.parse import quote, unquote, urlencode

from partywall.workflows.har import words
from partywall.workflows.har.draft import PER_MESSAGE, DraftStep, FlowDraft, Placeholder
from partywall.workflows.har.entries import Parameter
from partywall.workflows.har.locations import Location, name_at
from partywall.workflows.har.request_bodies import SentFile
from partywall.workflows.har.transcripts import TranscriptFinder
from partywall.workflows.har.values import Tracer
from partywall.workflows.har.visit import RecordedVisit

_SOCKET_IO_QUERY = ("EIO", "transport", "t", "sid")
_USUAL_TYPES = ("application/json", "multipart/", "application/x-www-form-urlencoded")
_USUAL_TURN = [{"role": "user", "content": "{{message}}"}, {"role": "assistant", "content": "{{answer}}"}]


class RequestWriter:
    def __init__(self, visit: RecordedVisit, draft: FlowDraft, tracer: Tracer) -> None:
        self._visit, self._draft, self._tracer = visit, draft, tracer

    def write_pending(self) -> None:
        """Tracing a value may add the step that gives it, whose own values are then traced."""
        while pending := [step for step in self._draft.steps if step.request is None]:
            self.write(min(pending, key=lambda step: (step.phase != "login", step.entry.index)))

    def write(self, step: DraftStep) -> None:
        entry = step.entry
        if "on" in step.settings and not entry.socket:
            step.request = {}
            return
        request: dict[str, Any] = {"event": entry.event} if entry.socket and entry.event else {}
        if not entry.socket:
            headers = self._headers(step)
            request = {"url": self._url(step), "method": entry.method} | ({"headers": headers} if headers else {})
        if entry.protocol == "socketio" and entry.event and not entry.socket:
            request["options"] = {"namespace": entry.event}
        if offered := entry.headers.get("sec-websocket-protocol", "").replace(",", " ").split():
            # A browser cannot add headers to a WebSocket, so some pages send the token here.
            params = [Parameter(("header", "protocol"), "token" if words.is_random(v) else "", v) for v in offered]
            request["options"] = {"subprotocols": [self._tracer.template(param, step) for param in params]}
        if entry.body is not None:
            request |= {} if entry.encoding == "json" else {"encoding": entry.encoding}
            request["body"] = self._body(self._with_transcript(step), (), step)
        step.request = request

    def _url(self, step: DraftStep) -> str:
        entry, parts = step.entry, step.entry.path.split("/")
        for param in entry.params_in("path"):
            number = int(param.location[1])
            written = str(self._tracer.template(param, step))
            parts[number] = parts[number] if written == unquote(parts[number]) else written
        skipped = _SOCKET_IO_QUERY if entry.protocol == "socketio" else ("_", "_rsc")
        params = [param for param in entry.params_in("query") if param.name not in skipped]
        pairs = [(param.name, str(self._tracer.template(param, step))) for param in params]
        query = urlencode(pairs, safe="{}[]", quote_via=quote)
        base = entry.origin.replace("http", "ws", 1) if entry.protocol == "websocket" else ""
        return base + "/".join(parts) + (f"?{query}" if query else "")

    def _headers(self, step: DraftStep) -> dict[str, str]:
        entry, headers = step.entry, {}
        own = sorted(entry.params_in("header"), key=_authorization_first)
        for param in own:
            scheme, _, value = (
                param.value.rpartition(" ") if words.is_secret(param.name, param.value) else ("", "", param.value)
            )
            written = str(self._tracer.template(param._replace(value=value), step))
            # The audit sends a user's key or token in this way by itself.
            if not (param.name == "authorization" and scheme == "Bearer" and written in ("{{api_key}}", "{{token}}")):
                headers[param.name] = f"{scheme} {written}".strip()
        if "event-stream" in entry.headers.get("accept", "") or entry.headers.get("accept") == "text/x-component":
            headers["accept"] = entry.headers["accept"]
        if entry.body is not None and not entry.headers.get("content-type", _USUAL_TYPES[0]).startswith(_USUAL_TYPES):
            headers["content-type"] = entry.headers["content-type"]
        return headers

    def _with_transcript(self, step: DraftStep) -> Any:
        turns, draft = self._visit.turns, self._draft
        if step.phase not in PER_MESSAGE or step.turn not in turns or step.settings.get("when") == "first":
            return step.entry.body
        earlier = [turn.text for turn in turns[: turns.index(step.turn)] if turn.text != step.turn.text]
        if not earlier and step.entry is not step.turn.carrier:
            return step.entry.body
        finder = TranscriptFinder(step.turn.text, earlier)
        body = finder.spliced(step.entry.body)
        if finder.turn and finder.turn != _USUAL_TURN:
            draft.settings.setdefault("turn", finder.turn)
        if finder.found and not earlier:
            draft.warn("The app seems to resend its transcript. Record two messages to show the form of a turn.")
        return body

    def _body(self, value: Any, at: Location, step: DraftStep) -> Any:
        if isinstance(value, dict):
            # A file that went with a message is not part of each message.
            fields = {k: v for k, v in value.items() if step.phase not in PER_MESSAGE or not isinstance(v, SentFile)}
            return {key: self._body(item, (*at, key), step) for key, item in fields.items()}
        if isinstance(value, list):
            return [self._body(item, (*at, number), step) for number, item in enumerate(value)]
        if isinstance(value, SentFile):
            return Placeholder.of("file")
        return self._tracer.template(Parameter(("body", *at), name_at(at), value), step)


def _authorization_first(param: Parameter) -> bool:
    return param.name != "authorization"
