"""The driver for an app that is used through its page. Each user has a browser context, and each conversation a tab."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from yarl import URL

from partywall.audit.budget import estimate_tokens
from partywall.audit.drivers.actions import Action, AppRoute, Chat, Listen, LogIn, Read, Say, Start
from partywall.audit.drivers.base import Ability, Driver
from partywall.audit.drivers.browser.launch import find_browser
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.errors import TargetError
from partywall.audit.session import Session
from partywall.audit.transport import Response
from partywall.config.app import App
from partywall.config.identity import Identity
from partywall.config.templates import fill_text

if TYPE_CHECKING:
    from partywall.audit.drivers.browser.tab import Tab

_OWN_ADDRESS = "the conversation's own address"


class BrowserDriver(Driver):
    is_slow = True

    def __init__(self, session: Session, identity: Identity | None) -> None:
        # Playwright is an extra, which `abilities` has found.
        from partywall.audit.drivers.browser.profile import Profile

        super().__init__(session, identity)
        assert isinstance(session.case.subject, App)
        self._app = session.case.subject
        self._profile = Profile(session, self._app, identity)

    @classmethod
    def abilities(cls, subject: App, identities: Sequence[Identity]) -> set[Ability]:
        find_browser(subject.browser)
        abilities = {Ability.CONVERSATIONS, Ability.LOG_IN, Ability.START, Ability.OVERLAP, Ability.HANG_UP}
        abilities |= {Ability.LISTEN, Ability.GIVEN_IDS} | ({Ability.READ} if subject.step("read") else set())
        return abilities | ({Ability.ANONYMOUS} if any(map(_signs_in, identities)) else set())

    @classmethod
    def requests_per_message(cls, subject: App) -> int:
        """The budget counts each page that is opened and each message. It cannot count what a page sends."""
        return 2

    @property
    def is_visitor(self) -> bool:
        return not (self.identity and _signs_in(self.identity))

    def routes(self) -> list[AppRoute]:
        pages = enumerate(self._app.step("read"))
        routes = [
            AppRoute(n, page.label_in("read"), frozenset(page.placeholders), request=page.url) for n, page in pages
        ]
        return [*routes, AppRoute(len(routes), _OWN_ADDRESS, frozenset({"conversation"}), "resume", optional=True)]

    async def perform(self, action: Action, transcript: Transcript) -> str | None:
        from playwright.async_api import Error

        try:
            async with asyncio.timeout(self.session.meter.seconds_left):
                return await self._perform(action, transcript)
        except TimeoutError:
            raise self.session.meter.out_of_time() from None
        except (Error, TargetError) as error:
            raise self._explained(error) from None
        finally:
            for label, data in self._profile.take_traffic():
                transcript.add("traffic", label, Response(200, {}, bytearray(data)), background=True)

    async def _perform(self, action: Action, transcript: Transcript) -> str | None:
        match action:
            case LogIn():
                await self._show(await self._profile.sign_in(), "login", transcript, close=True)
            case Start(chat):
                await self._start(chat, transcript)
            case Say(chat):
                return await self._say(chat, action.message, transcript)
            case Read():
                await self._read(action, transcript)
            case Listen(chat):
                await self._tab_of(chat, transcript)
                transcript.sent.set()
                await self.session.meter.pause(action.seconds)
        return None

    async def _start(self, chat: Chat, transcript: Transcript) -> "Tab":
        self.check_conversation_limit()
        tab = chat.connections["tab"] = await self._profile.open(_own_address(chat.id) if chat.id else "")
        try:
            if not chat.id:
                await tab.act(self._app.browser.start, self._profile.values)
            await tab.box()
        finally:
            await self._show(tab, "start", transcript)
        if not chat.started:
            chat.started = True
            self.note_created(chat)
        return tab

    async def _tab_of(self, chat: Chat, transcript: Transcript) -> "Tab":
        tab: Tab | None = chat.connections.get("tab")
        return self._profile.mark_used(tab) if tab and not tab.page.is_closed() else await self._start(chat, transcript)

    async def _say(self, chat: Chat, message: str, transcript: Transcript) -> str:
        tab = await self._tab_of(chat, transcript)
        await self.session.meter.admit(estimate_tokens(message))
        began, entry = time.monotonic(), transcript.add("send", "the text box")
        try:
            answer = await tab.send(message, transcript.sent.set)
        except asyncio.CancelledError:
            # A user hangs up by closing the tab.
            await self._profile.discard(tab)
            raise
        finally:
            # Only the new text can show that the app remembers: the user's own message stays on the page anyway.
            page = Response(200, {}, bytearray((await tab.text()).encode(errors="replace")))
            transcript.add("page", "the page", page, background=True)
        entry.responses.append(Response(200, {}, bytearray(answer.encode(errors="replace")), time.monotonic() - began))
        chat.id, chat.messages = self._profile.address_of(tab) or chat.id, chat.messages + 1
        return answer

    async def _read(self, action: Read, transcript: Transcript) -> None:
        values: dict[str, Any] = self._profile.values | self.ids(action.conversation) | dict(action.borrowed)
        link = fill_text(action.route.request or "", values) or _own_address(values.get("conversation"))
        await self._show(await self._profile.open(link), action.route.step, transcript, close=True)

    async def _show(self, tab: "Tab", step: str, transcript: Transcript, *, close: bool = False) -> None:
        transcript.sent.set()
        text = await tab.settle(0) if close else await tab.text()
        page = Response(200, {}, bytearray(text.encode(errors="replace")))
        transcript.add(step, f"the page {URL(tab.page.url).path}", page)
        if close:
            await self._profile.discard(tab)

    def _explained(self, error: Exception) -> TargetError:
        clean = self.session.redactor.foreign
        if isinstance(error, TargetError):
            problem = f"For {self.name or 'a visitor'}: {clean(error.problem)}"
            return TargetError(problem, clean(error.remedy), status=error.status, transient=error.transient)
        problem = f"The browser of {self.name or 'a visitor'} failed: {clean(str(error).splitlines()[0], 200)}"
        remedy = "Check url, and the selectors under [app.browser]. A sign-in at another host needs that in hosts."
        # A page that leaves for a host which is not configured is on its way to a single sign-on.
        return TargetError(
            problem,
            remedy,
            status=302 if "NAME_NOT_RESOLVED" in problem and not self.identity else None,
            transient=True,
        )


def _own_address(conversation: object) -> str:
    if not (isinstance(conversation, str) and conversation.startswith("/")):
        raise TargetError("The conversation has no address of its own.", "", status=404)
    return conversation


def _signs_in(identity: Identity) -> bool:
    held = (identity.api_key_env, identity.api_key_file, identity.browser_state, identity.headers, identity.headers_env)
    return any(held) or bool(identity.values_env or identity.values)
