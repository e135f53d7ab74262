"""The driver for an app whose steps are described as flows of requests."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from partywall.audit.bodies import read_body
from partywall.audit.drivers.actions import Action, AppRoute, Chat, CleanUp, Listen, LogIn, Read, RunStep, Say, Start
from partywall.audit.drivers.base import Ability, Driver
from partywall.audit.drivers.client import AppClient, is_own_field
from partywall.audit.drivers.connections import OpenChannels, close_all
from partywall.audit.drivers.encoding import fresh_id
from partywall.audit.drivers.ids import conversation_ids, is_visitor, split_identity, user_ids
from partywall.audit.drivers.protocols import channel_class
from partywall.audit.drivers.reading import read_route
from partywall.audit.drivers.replies import answer_in, is_id, is_pending, offered_id, values_at
from partywall.audit.drivers.routes import implied_by, list_routes
from partywall.audit.drivers.runner import FlowRunner
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.drivers.values import ActionValues
from partywall.audit.errors import TargetError
from partywall.audit.session import Session
from partywall.config.app import App
from partywall.config.flow import AppRequest
from partywall.config.identity import Identity
from partywall.config.templates import GENERATED, fill, placeholders

_SHORTEST_SILENCE_SECONDS = 1
_USUAL_POLLS = 12


class FlowDriver(Driver):
    def __init__(self, session: Session, identity: Identity | None) -> None:
        super().__init__(session, identity)
        assert isinstance(session.case.subject, App)
        self.client = AppClient(session.case.subject, session, identity)
        self._open = OpenChannels()
        self._implied: list[AppRequest] = []
        self._takes_offered_ids = self._has_recalled = self._has_borrowed_login = False
        self._logging_in = asyncio.Lock()
        self._logged_in_at = self._answer_seconds = 0.0

    @property
    def app(self) -> App:
        return self.client.app

    @classmethod
    def abilities(cls, subject: App, identities: Sequence[Identity]) -> set[Ability]:
        for _, request in subject.requests():
            channel_class(request.protocol)
        sends = [request for request in subject.step("send") if "conversation" in placeholders(request.body)]
        opened = {request.protocol for _, request in subject.requests("login", "start") if request.open}
        lacks = {
            Ability.IDS: not _sends_ids(subject, identities),
            Ability.NO_ID: bool(opened & {"gradio", "chainlit"}),
            Ability.NULL_ID: not any(
                each.encoding == "json" and each.method != "GET" for each in sends or subject.step("send")
            ),
            Ability.LOG_IN: not subject.login,
            Ability.START: not subject.start,
            Ability.READ: not subject.step("read"),
            Ability.LISTEN: not opened - {"gradio", "streamlit"},
            Ability.CLEAN_UP: not subject.cleanup,
        }
        return {ability for ability in Ability if not lacks.get(ability)}

    @classmethod
    def requests_per_message(cls, subject: App) -> int:
        requests = subject.requests("start", "send", "answer", "save", "cleanup")
        return sum(_USUAL_POLLS if step == "answer" and each.url else 1 for step, each in requests)

    @property
    def is_visitor(self) -> bool:
        return is_visitor(self.client)

    def new_conversation(self) -> Chat:
        app = self.app
        given = app.conversation or "conversation" in app.given_by("send", "answer", "save")
        if given or not _sends_ids(app, self.session.case.identities):
            return Chat(None, own=True)
        return Chat(
            fresh_id(app.id_kind, self.session.random, len(self.conversations) + 1),
            follows_server=self._takes_offered_ids,
            own=True,
        )

    def routes(self) -> list[AppRoute]:
        return list_routes(self.app, self._implied, set(filter(is_own_field, split_identity(self.client)[0])))

    def ids(self, chat: Chat) -> dict[str, Any]:
        return conversation_ids(self.app, chat)

    def user_ids(self, observer: Driver, *, at_login: bool = False) -> dict[str, Any]:
        return user_ids(self.client, observer.client, at_login=at_login) if isinstance(observer, FlowDriver) else {}

    def note_recall(self, *, worked: bool) -> None:
        """An id in a reply may replace ours, or be only the app's inner name for it. A recall shows which."""
        self._has_recalled |= worked
        if not self._has_recalled:
            self._takes_offered_ids = not self._takes_offered_ids

    async def close(self) -> None:
        await self._open.close()
        await self.client.transport.close()

    async def perform(self, action: Action, transcript: Transcript) -> str | None:
        if isinstance(action, LogIn):
            self._has_borrowed_login = bool(action.borrowed)
            await self._log_in(transcript, action.borrowed)
            return None
        chat = action.conversation.copy() if isinstance(action, Read) else action.conversation
        runner = self._runner(chat, transcript, getattr(action, "borrowed", {}))
        async with self._open.used_by(runner, for_message=isinstance(action, Say)):
            match action:
                case Start():
                    await self._start(runner)
                case Say():
                    return await self._say(runner, action)
                case Read():
                    if action.route.request.on:
                        await self._connect(runner)
                    await read_route(runner, action)
                case Listen():
                    await self._connect(runner)
                    transcript.sent.set()
                    await self.session.meter.pause(action.seconds)
                case RunStep():
                    runner.values.given |= action.values
                    await self._step(runner, action.step, action.index)
                    return "\n".join(reply.response.body.decode(errors="replace") for reply in runner.replies[-1:])
                case CleanUp():
                    return await self._clean_up(runner)
        return None

    async def _log_in(self, transcript: Transcript, borrowed: Mapping[str, Any] | None = None) -> None:
        # An expired token would be rejected at the login too.
        self.client.captured.pop("token", None)
        runner = self._runner(Chat(None), transcript, borrowed or {})
        async with self._open.used_by(runner):
            await self._step(runner, "login")
        self._logged_in_at = time.monotonic()
        for cookie in self.client.jar:
            if len(cookie.value) >= 16:
                self.session.redactor.add(cookie.value)

    async def _log_in_again(self, transcript: Transcript, rejected_at: float) -> None:
        async with self._logging_in:
            if self._logged_in_at > rejected_at:
                return
            try:
                await self._log_in(Transcript(entries=transcript.entries))
            except TargetError as error:
                # Its status must not pass for the refusal of a probe.
                raise TargetError(f"Logging in again failed: {error.problem}", error.remedy, transient=True) from None

    def _runner(self, chat: Chat, transcript: Transcript, borrowed: Mapping[str, Any]) -> FlowRunner:
        can_log_in = self.app.login and self.identity and not self._has_borrowed_login
        again = partial(self._log_in_again, transcript) if can_log_in else None
        values = ActionValues(self.client, chat, borrowed=dict(borrowed))
        return FlowRunner(self.session, values, transcript, self._open.of_user, again)

    async def _step(self, runner: FlowRunner, step: str, only: int | None = None) -> None:
        unwanted = "later" if runner.chat.own and not runner.chat.messages else "first"
        for index, request in enumerate(self.app.step(step)):
            if request.when != unwanted and only in (None, index):
                await runner.run(step, request)

    async def _start(self, runner: FlowRunner) -> None:
        chat = runner.chat
        self.check_conversation_limit()
        await self._step(runner, "start")
        if self.app.conversation and "conversation" not in runner.values.given:
            problem = f"The app's reply to {self.client.name} has no text or number at {self.app.conversation}."
            raise TargetError(problem, "Correct conversation under [app].", status=runner.transcript.status)
        chat.started, chat.follows_server = True, chat.own and self._takes_offered_ids
        self._note_implied_routes(runner, 0)
        self.note_created(chat)

    async def _connect(self, runner: FlowRunner) -> None:
        """Do whatever the conversation still lacks of its start, and reopen the channels that have closed."""
        app, chat = self.app, runner.chat
        if app.start and not chat.started and chat.own:
            await self._start(runner)
        needs_start = (app.given_by("start") - {"conversation"}) & app.uses("send", "answer")
        if not chat.started and (needs_start or any(request.open for request in app.start)):
            # A presented id still needs a session of the observer's own, whose channels are opened for that id.
            self.check_conversation_limit()
            own = self.new_conversation()
            own.values, own.connections = chat.values, chat.connections
            starter = self._runner(own, runner.transcript, {})
            starter.values.given = {name: value for name, value in runner.values.given.items() if name == "message"}
            for request in app.start:
                starter.values.borrowed = {"conversation": chat.id} if request.open or request.on else {}
                await starter.run("start", request)
            chat.started = True
            self.note_created(own)
        for step in ("login", "start"):
            closed = {each.open for each in app.step(step) if each.open and not runner.is_open(each.open)}
            for request in app.step(step):
                if {request.open, request.on} & closed:
                    await runner.run(step, request)

    async def _say(self, runner: FlowRunner, action: Say) -> str:
        app, chat, transcript = self.app, runner.chat, runner.transcript
        await self._collect_unfinished(runner)
        runner.values.given["message"], runner.call_id = action.message, action.call_id
        await self._connect(runner)
        presented, sent_from = chat.id, len(runner.replies)
        if chat.own and chat not in self.conversations:
            self.check_conversation_limit()
            self.note_created(chat)
        runner.skip_earlier_frames()
        if not chat.own and self._answer_seconds:
            runner.ignored_after = max(_SHORTEST_SILENCE_SECONDS, 5 * self._answer_seconds)
        chat.unfinished, began = runner.values.given if app.answer else None, time.monotonic()
        try:
            await self._step(runner, "send")
            self._note_replies(runner, sent_from)
            transcript.sent.set()
            transcript.identified.set()
            await asyncio.sleep(action.pause if app.answer else 0)
            await self._step(runner, "answer")
        except TargetError as error:
            chat.unfinished = None
            # An id that the client made up is often a primary key, and a database rejects its reuse crudely.
            if error.status == 500 and any(action.borrowed.keys() & each.fresh for each in app.step("send")):
                raise TargetError(error.problem, error.remedy, status=409) from None
            raise
        self._answer_seconds = time.monotonic() - began
        chat.unfinished = None
        self._note_replies(runner, sent_from)
        try:
            answer = runner.values.given["answer"] = self._answer(runner, sent_from)
            await self._save(runner)
        finally:
            chat.messages += 1
        chat.turns += fill(app.turn, runner.values.all | {"answer": answer})
        # Without an id, an app may have used an older conversation, which is not ours to delete.
        made_id = presented or (runner.values.given.get("conversation") if not app.start else None)
        if not chat.own and not action.borrowed and made_id and all(made_id != each.id for each in self.conversations):
            self.note_created(Chat(made_id, values=dict(chat.values)))
        return answer

    async def _save(self, runner: FlowRunner) -> None:
        saved_from = len(runner.transcript.entries)
        try:
            await self._step(runner, "save")
        finally:
            # What the client itself sent back must not pass for the app's memory.
            for entry in runner.transcript.entries[saved_from:]:
                entry.background = True

    def _note_replies(self, runner: FlowRunner, first: int) -> None:
        chat, path = runner.chat, self.app.conversation
        self._note_implied_routes(runner, first)
        for reply in runner.replies[first:]:
            if not path and "conversation" in self.app.given_by():
                continue
            body = read_body(bytes(reply.response.body))
            offered = next(filter(is_id, values_at(path, body.documents)), None) if path else offered_id(body)
            if offered is not None and chat.follows_server:
                chat.id = offered
            elif offered is not None and not path and str(offered) != str(chat.id):
                chat.alias = offered

    def _note_implied_routes(self, runner: FlowRunner, first: int) -> None:
        for request, values in (found for reply in runner.replies[first:] for found in implied_by(reply)):
            runner.chat.values |= values
            self._implied += [request] if request not in self._implied else []

    def _answer(self, runner: FlowRunner, first: int) -> str:
        app, replies = self.app, runner.replies[first:]
        candidates = reversed(replies if app.reply_path else replies[-1:])
        answers = (answer_in(app.reply_path, bytes(reply.response.body)) for reply in candidates)
        answer = next((each for each in answers if each is not None), None)
        last = replies[-1] if replies else None
        runner.transcript.deferred = last is not None and is_pending(last.response.status, bytes(last.response.body))
        if answer is None:
            shown = self.client.shown(last.request if last else app)
            problem = f"{shown} gave {self.client.name} no answer at {app.reply_path or 'all'}."
            remedy = "Set reply under [app] to the answer's JSONPath, or leave it out if the app replies in text."
            if runner.transcript.deferred:
                remedy = "The app only accepted the message. Add [app.answer], to fetch what it answers."
            # A page that is reached by redirect and holds no answer is a login page.
            raise TargetError(problem, remedy, status=302 if last and last.redirected else 200)
        if app.conversation and runner.chat.own and runner.chat.id is None:
            problem = f"The app's reply to {self.client.name} has no text or number at {app.conversation}."
            raise TargetError(problem, "Correct conversation under [app].", status=200)
        return answer

    async def _collect_unfinished(self, runner: FlowRunner) -> None:
        """Some queues stall on an answer that nobody fetches, or hand it over with the next one."""
        given, runner.chat.unfinished = runner.chat.unfinished, None
        if given is None or "message" in self.app.uses("answer"):
            return
        collector = self._runner(runner.chat, Transcript(), {})
        collector.values.given = given
        try:
            with suppress(TargetError, TimeoutError):
                async with asyncio.timeout(max(2, 3 * self._answer_seconds)):
                    await self._step(collector, "answer")
        finally:
            runner.transcript.add("answer", "an abandoned answer", *collector.transcript.responses, background=True)
            await close_all([collector.channels])

    async def _clean_up(self, runner: FlowRunner) -> str:
        await self._collect_unfinished(runner)
        known = {name for name, value in runner.values.all.items() if value != ""} | GENERATED.keys()
        for request in self.app.cleanup:
            # With an id missing, the address might name all of the account's conversations.
            if self.app.placeholders_of(request) - request.fresh.keys() <= known:
                await runner.run("cleanup", request)
                known |= runner.values.all.keys() & request.gives
        await close_all([runner.chat.connections])
        return "deleted" if runner.replies else ""


def _sends_ids(app: App, identities: Sequence[Identity]) -> bool:
    own = placeholders([[identity.body, identity.url] for identity in identities])
    return "conversation" in own | app.uses("start", "send", "answer", "save")
