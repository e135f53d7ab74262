"""Recognise Streamlit, and find the page that has a place to type."""

import asyncio
from contextlib import aclosing
from typing import TYPE_CHECKING

from partywall.audit.drivers.protocols import channel_class
from partywall.audit.drivers.protocols.sockets import SocketClient
from partywall.audit.errors import TargetError
from partywall.audit.frameworks.recognition import Recognition, flows, pick
from partywall.audit.frameworks.site import Site
from partywall.errors import InputError

if TYPE_CHECKING:
    from partywall.audit.drivers.protocols.streamlit_page import Script

_MOST_PAGES = 12


async def recognise(site: Site) -> Recognition | None:
    if (await site.get("/_stcore/host-config")).get("allowedOrigins") is None:
        return None
    channel_class("streamlit")  # This names the package to install, if it is missing.
    page = site.chosen[0] if site.chosen else site.page
    script, by_password = await _visit(site, page)
    if script.asks_for_login:
        raise site.login_refused("Streamlit", takes_password=True)
    if not script.has_chat_input and not page:
        others = {name: (await _visit(site, name))[0] for name in script.other_pages[:_MOST_PAGES]}
        if chats := [name for name, other in others.items() if other.has_chat_input]:
            script = others[page := pick("page", chats, ())]
    if not script.typing(""):
        problem = (
            f"The app is on Streamlit, but its page has no obvious place to type a message. {script.error}".strip()
        )
        raise InputError(site.redactor.foreign(problem, 300), 'Use the browser: set driver = "browser" under [app].')
    values = {"page": page, "query": site.url.raw_query_string}
    table = flows("streamlit", site.url, *["password"] * by_password, values=values)
    description = f"Streamlit {script.version}" + (f", with the page {page}" if page else "")
    return Recognition(description, table, by_password=by_password)


async def _visit(site: Site, page: str) -> tuple["Script", bool]:
    """Run a page as the first user, and say whether that took a login."""
    from partywall.audit.drivers.protocols.streamlit import StreamlitSession

    user = site.users[0]
    client = SocketClient(user.transport, str(site.url.with_query(None) / "_stcore/stream"))
    async with aclosing(StreamlitSession(client, page, site.url.raw_query_string)) as session:
        try:
            async with asyncio.timeout(site.timeout_seconds):
                logged_in = await session.open(user.headers, user.login)
        except TimeoutError:
            raise TargetError("The Streamlit script did not finish in time.", "Check the server's log.") from None
    return session.script, logged_in
