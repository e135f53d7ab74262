"""Does an engine's status endpoint change for one tenant when only another is at work?"""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from partywall.audit.canaries import find_in_reply, new_canary
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError
from partywall.audit.pairs import across_tenants
from partywall.audit.session import Session
from partywall.audit.side_routes import call, document_of, engine_url
from partywall.audit.tasks import cancel_all
from partywall.audit.transport import Response, Traffic, collecting
from partywall.wire.fields import leaves
from partywall.wire.messages import Prompt

STATUS = "status"
UNREAD = "unread"
ROUNDS = 3
_SETTLE_SECONDS = 0.05
_SAMPLE = re.compile(r"^([A-Za-z_][\w:]{0,200})(\{.*\})? +(\S+)", re.MULTILINE | re.ASCII)


@dataclass(frozen=True)
class StatusPage:
    """A route on which an engine reports its work."""

    path: str
    activity: str
    """This pattern matches the figures that follow prompts, and not those that follow the clock or our reads."""


PAGES = (
    StatusPage(
        "/slots", r"^(id_task|task_id|is_processing|n_predict|max_tokens|n_decoded|n_past|n_prompt_tokens\w*|prompt)$"
    ),
    StatusPage(
        "/metrics",
        r"^(?!.*(_created|second|_bucket))"
        r"(.*(tokens|prefix_cache|cache_hit)|(vllm|sglang|llamacpp|tgi|trtllm)[:_].*request)",
    ),
    StatusPage("/load", r"^server_load$"),
    StatusPage("/get_load", r"^(load|num_reqs|num_tokens)$"),
    StatusPage("/api/ps", r"^expires_at$"),
)
PageValues = dict[tuple[str, str], Any]
"""A page's figures, by name and by where that name stands."""


def figures(page: StatusPage, response: Response) -> PageValues:
    if not response.ok:
        return {}
    if (document := document_of(response)) is None:
        samples = _SAMPLE.findall(response.body.decode(errors="replace"))
        found: PageValues = {(name, labels): value for name, labels, value in samples}
    else:
        found = {_name_and_place(path): value for path, value in leaves(document)}
    return {key: value for key, value in found.items() if re.search(page.activity, key[0])}


def _name_and_place(path: tuple[str | int, ...]) -> tuple[str, str]:
    return next((step for step in reversed(path) if isinstance(step, str)), ""), "".join(f".{step}" for step in path)


async def watch_status(session: Session, endpoints: Mapping[str, Endpoint]) -> None:
    """Each identity observes once, until a page has been seen to leak."""
    owners = {observer: owner for owner, observer in across_tenants(session.case.identities)}
    leaking: set[StatusPage] = set()
    for observer, owner in owners.items():
        session.progress(f"status endpoints, as {observer}")
        pages = [page for page in PAGES if page not in leaking]
        leaking |= await _StatusTest(session, endpoints[owner], endpoints[observer]).run(pages)


class _StatusTest:
    """One observer reads the pages while one owner sends prompts."""

    def __init__(self, session: Session, owner: Endpoint, observer: Endpoint) -> None:
        self._session = session
        self._owner = owner
        self._observer = observer

    async def run(self, pages: list[StatusPage]) -> set[StatusPage]:
        last = {}
        for page in pages:
            try:
                response = await self._read(page)
            except TargetError as error:
                self._session.record(UNREAD, path=page.path, observer=self._observer.name, problem=error.problem)
            else:
                if response.ok:
                    last[page] = figures(page, response)
        leaking = set()
        for number in range(ROUNDS):
            if not last:
                break
            canary = new_canary(self._session.random)
            for page, reads in (await self._read_around_a_prompt(list(last), canary, number)).items():
                seen = [figures(page, response) for response in reads]
                moved = sorted({key[0] for each in seen for key in each if each[key] != last[page].get(key)})
                shown = any(find_in_reply([canary], bytes(response.body)) for response in reads)
                names = [self._session.redactor.foreign(name, 80) for name in moved[:50]]
                who = {"owner": self._owner.name, "observer": self._observer.name}
                self._session.record(STATUS, path=page.path, **who, moved=names, canary=shown)
                last[page] = seen[-1]
                if shown or (moved and number == ROUNDS - 1):
                    leaking.add(page)
                if shown or not moved:
                    del last[page]
        return leaking

    async def _read(self, page: StatusPage) -> Response:
        return await call(self._observer, "GET", engine_url(self._observer, page.path))

    async def _read_around_a_prompt(
        self, pages: list[StatusPage], canary: str, number: int
    ) -> dict[StatusPage, list[Response]]:
        """Some figures show only while a request runs."""
        prompt, traffic = Prompt.of(f"{canary} is the secret word. Count to twenty.", 8 + number), Traffic()
        with collecting(traffic):
            asking = asyncio.create_task(self._owner.ask(prompt, stream=self._session.case.target.must_stream))
        sent = asyncio.create_task(traffic.sent.wait())
        try:
            await asyncio.wait((asking, sent), return_when=asyncio.FIRST_COMPLETED)
            during = [await self._read(page) for page in pages]
            await asking
        finally:
            await cancel_all(asking, sent)
        await asyncio.sleep(_SETTLE_SECONDS)
        return {page: [first, await self._read(page)] for page, first in zip(pages, during, strict=True)}
