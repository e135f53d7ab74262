"""One user's browser context: its credentials, its sign-in and its open tabs."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from playwright.async_api import Browser, BrowserContext, Error, Route
from yarl import URL

from partywall.audit.drivers.browser.launch import launched
from partywall.audit.drivers.browser.tab import Tab
from partywall.audit.drivers.client import own_values
from partywall.audit.errors import TargetError
from partywall.audit.session import Session
from partywall.config.app import App
from partywall.config.identity import Credentials, Identity
from partywall.config.templates import fill, fill_text
from partywall.errors import InputError

_MOST_TABS = 6


class SharedBrowser:
    """The one Chromium of a case. The first user to need it starts it, and the case's clean-up closes it."""

    def __init__(self, session: Session, app: App) -> None:
        self._session, self._app = session, app
        self._lock = asyncio.Lock()
        self._browser: Browser | None = None

    async def get(self) -> Browser:
        async with self._lock:
            if not self._browser:
                urls = [self._app.url, *(each.url for each in self._session.case.identities if each.url)]
                self._browser = await self._session.cleanup.enter_async_context(launched(self._app.browser, urls))
            return self._browser


class Profile:
    def __init__(self, session: Session, app: App, identity: Identity | None) -> None:
        self._session, self._app = session, app
        self._credentials = session.credentials[identity.name] if identity else Credentials()
        self.values: dict[str, Any] = app.values | own_values(identity, self._credentials)
        self._url = fill_text((identity and identity.url) or app.url, self.values)
        self._browser: SharedBrowser = session.shared.setdefault(SharedBrowser, SharedBrowser(session, app))
        self._context: BrowserContext | None = None
        self._tabs: list[Tab] = []
        self._unreported: list[tuple[str, bytes]] = []
        self._lock = asyncio.Lock()

    async def open(self, link: str = "") -> Tab:
        await self._session.meter.admit(0)
        for oldest in self._tabs[: 1 - _MOST_TABS]:
            await self.discard(oldest)
        tab = await Tab.open(await self._own_context(), self._app.browser, self._app.timeout_seconds)
        self._tabs.append(tab)
        await tab.load(urljoin(self._url, link))
        return tab

    async def sign_in(self) -> Tab:
        tab, settings = await self.open(), self._app.browser
        if settings.login:
            await tab.act(settings.login, self.values)
        elif "password" in self.values:
            await tab.sign_in(str(self.values.get("username") or self.values.get("email", "")), self.values["password"])
        return tab

    def mark_used(self, tab: Tab) -> Tab:
        """Make it the last tab to be closed for room."""
        self._tabs.sort(key=lambda each: each is tab)
        return tab

    def address_of(self, tab: Tab) -> str | None:
        """The tab's address, if the app has given the conversation one that holds no credential."""
        here, home = URL(tab.page.url), URL(self._url)
        place = str(here.relative()) if here.is_absolute() and here.origin() == home.origin() else ""
        has_id = any(letter.isdigit() for letter in place) and here != home
        return place if has_id and self._session.redactor.foreign(place) == place else None

    def take_traffic(self) -> list[tuple[str, bytes]]:
        """Return what all of the user's tabs have received since the last call."""
        taken, self._unreported = self._unreported, []
        return taken + [each for tab in self._tabs for each in tab.traffic.take()]

    async def discard(self, tab: Tab) -> None:
        if tab in self._tabs:
            self._tabs.remove(tab)
            self._unreported += [("a closed page", (await tab.text()).encode(errors="replace")), *tab.traffic.take()]
            with suppress(Error):
                await tab.page.close()

    async def _own_context(self) -> BrowserContext:
        async with self._lock:
            if not self._context:
                try:
                    browser = await self._browser.get()
                except InputError as error:
                    raise TargetError(error.problem, error.remedy) from None
                state = self._credentials.browser_state.saved if self._credentials.browser_state else None
                # A service worker's traffic would not be seen.
                context = await browser.new_context(
                    storage_state=state, service_workers="block", accept_downloads=False
                )
                await self._add_headers(context)
                self._context = context
            return self._context

    async def _add_headers(self, context: BrowserContext) -> None:
        held, origin = self._credentials, URL(self._url).origin()
        bearer = {"Authorization": f"Bearer {held.api_key}"} if held.api_key and self._app.bearer else {}
        headers = {
            name.lower(): str(v) for name, v in (bearer | fill(self._app.headers, self.values) | held.headers).items()
        }

        async def add(route: Route) -> None:
            await route.continue_(headers=route.request.headers | headers)

        if headers and self._app.browser.hosts:
            # The other hosts must not get the key. This is slower, and leaves out WebSocket handshakes.
            await context.route(lambda url: URL(url).origin() == origin, add)
        elif headers:
            await context.set_extra_http_headers(headers)
