"""What an owner does with its own documents: wait until they can be retrieved, read them again, and delete them."""

import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from partywall.audit.checks.document_leak.prober import Document, DocumentProber, SearchedReply
from partywall.audit.checks.document_leak.records import (
    DELETION,
    RETRIEVAL,
    Deletion,
    DocumentRequest,
    Purpose,
    Retrieval,
)
from partywall.audit.checks.document_leak.routes import CHAT, DELETING_STEPS, DocumentRoute, read_routes, whole_step
from partywall.audit.drivers.base import Driver, Outcome
from partywall.config.documents import NAMES

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 8
# A model may overlook a document, and a search may be briefly behind.
_TRIES = 3


async def wait_until_indexed(prober: DocumentProber, document: Document) -> Retrieval:
    """Find the routes on which the owner gets its document."""
    routes, started = read_routes(prober.app), time.monotonic()
    has_search = any(route.step == "search" and not route.optional for route in routes)
    # Once a search shows that it is indexed, a chat that lacks it is one that does not use documents.
    required = [route for route in routes if not route.optional and not (route.step == CHAT and has_search)]
    first_seen: dict[DocumentRoute, float] = {}
    async for _ in _until(prober, prober.settings.index_seconds):
        for route in (each for each in required if each not in document.routes):
            if reply := await finds(prober, document, route, 1):
                first_seen.setdefault(route, time.monotonic() - started)
                # A name may be known before the content is indexed, so citations alone count only after the wait.
                if reply.shows(document) or not route.asks:
                    _add_route(document, route, reply)
        if len(document.routes) == len(required):
            break
    seconds = max(first_seen.values()) if 0 < len(first_seen) == len(required) else time.monotonic() - started
    for route in (each for each in routes if each not in document.routes):
        if (route in first_seen or route not in required) and (reply := await finds(prober, document, route)):
            _add_route(document, route, reply)
    return _record(prober, document, routes, required, document.routes, seconds=round(seconds, 2))


async def check_again(prober: DocumentProber, document: Document) -> None:
    """Repeat the control at the end.

    Refusals prove nothing if the user's session had lapsed, or the app had stopped, by the time they came.
    """
    routes = cheapest(document.routes)
    found = [route for route in routes if await finds(prober, document, route)]
    _record(prober, document, routes, routes, found, seconds=0, closing=True)


async def check_change(prober: DocumentProber, like: Document) -> None:
    """Have an owner change a document of its own.

    A change that does not work for a document's owner would not work for anyone else either.
    """
    change, routes = whole_step(prober.app, "change"), cheapest(like.routes)
    stored, text = await prober.store(like.user, like.text.format), prober.new_text(like.text.format)
    # Where the name says which document to change, it stays, and only the content can show the change.
    renames = bool(change.takes & prober.config.ids)
    text = text if renames else replace(text, title=stored.text.title)
    revised = Document(like.user, text, Purpose.STORE, stored.chat.copy(), deleted_by=set(DELETING_STEPS))
    revised.chat.values |= text.names
    prober.documents.append(revised)
    # A document that is still being indexed may refuse a change, or lose it.
    await _appears(prober, stored, routes)
    reply = await prober.write(revised, change, Purpose.CONTROL, like.owner, {})
    works = reply.request.outcome is Outcome.ANSWERED and await _appears(prober, revised, routes)
    if works and change.takes & NAMES:
        stored.chat.values |= text.names
    await remove(prober, stored)
    missed = [] if works else [change.label]
    control = Retrieval(owner=like.owner, found=[], required=missed, optional=[], seconds=0, change=change.label)
    prober.session.record(RETRIEVAL, **control.model_dump(mode="json"))


async def finds(
    prober: DocumentProber, document: Document, route: DocumentRoute, tries: int = _TRIES
) -> SearchedReply | None:
    """Return a reply in which the owner got its document."""
    # Where the content used to come, a name that stays behind must not pass for the document.
    by_name = route in document.by_name or route not in document.routes
    for _ in range(tries):
        for reply in reversed(await prober.search(document.user, document, route, Purpose.CONTROL, document)):
            if reply.request.outcome is Outcome.ANSWERED and reply.shows(document, by_name=by_name):
                return reply
    return None


def cheapest(routes: Sequence[DocumentRoute]) -> list[DocumentRoute]:
    """Leave out the chat, unless nothing else searches."""
    has_search = any(route.step == "search" for route in routes)
    return [route for route in routes if route.step != CHAT or not has_search]


async def delete_and_search(
    prober: DocumentProber,
    document: Document,
    kept: Document,
    observers: Sequence[tuple[Driver, Document]],
    index_delay: float,
) -> None:
    """The owner deletes one document and keeps another, which shows that the routes still work."""
    # A list of names may include a waste bin.
    routes = [route for route in document.routes if route.asks or route not in document.by_name]
    chat = next((route for route in routes if route.step == CHAT), None)
    # A chat that remembers rightly repeats its earlier answers, so it needs a document that it has never quoted.
    if chat and (prober.in_conversation or await prober.chat_remembers(document, chat)):
        routes = cheapest(routes)
        if chat in routes:
            unquoted = await prober.store(document.user, document.text.format)
            unquoted.by_name, document = document.by_name, unquoted
            await prober.session.meter.pause(index_delay)
    reply = await prober.write(document, whole_step(prober.app, "delete"), Purpose.CLEAN_UP, document.owner, {})
    document.deleted_by.add("delete")
    outcome = Deletion(owner=document.owner, seconds=0, routes=[route.label for route in routes])
    if reply.request.outcome is not Outcome.ANSWERED:
        outcome.problem = reply.request.problem
    elif routes:
        started = time.monotonic()
        async for _ in _until(prober, prober.settings.delete_seconds):
            outcome.seconds = round(time.monotonic() - started, 2)
            replies = await _search_all_routes(prober, document, routes, observers)
            outcome.remains = _remains(prober, document, replies)
            if not outcome.remains:
                outcome.problem = await _why_unproven(prober, kept, routes, replies)
                break
    else:
        return
    prober.session.record(DELETION, **outcome.model_dump(mode="json", exclude_none=True))


async def remove(prober: DocumentProber, document: Document) -> None:
    """Delete a test document and its collection, as far as the app has a way."""
    app = prober.app
    for step in DELETING_STEPS:
        route = whole_step(app, step)
        # With an id missing, the address might name all of the account's documents.
        has_ids = route.takes & prober.config.ids <= document.chat.values.keys() | app.given_by(step)
        if app.step(step) and has_ids and step not in document.deleted_by:
            for ids in ({}, document.placed) if document.placed and step == "delete" else ({},):
                await prober.write(document, route, Purpose.CLEAN_UP, document.owner, ids)
            document.deleted_by.add(step)


async def _search_all_routes(
    prober: DocumentProber,
    document: Document,
    routes: Sequence[DocumentRoute],
    observers: Sequence[tuple[Driver, Document]],
) -> list[SearchedReply]:
    reads = [(document.user, document, route) for route in routes]
    reads += [(user, own, route) for user, own in observers for route in cheapest(routes) if route.asks]
    return [reply for read in reads for reply in await prober.search(*read, Purpose.AFTER_DELETION, document)]


async def _why_unproven(
    prober: DocumentProber, kept: Document, routes: Sequence[DocumentRoute], replies: Sequence[SearchedReply]
) -> str | None:
    if failed := next((each.request for each in replies if each.request.outcome is Outcome.FAILED), None):
        return failed.problem
    if not all([await finds(prober, kept, route) for route in routes if route in kept.routes]):
        return f"{kept.owner} no longer retrieves the document that it did not delete, either."
    return None


def _remains(prober: DocumentProber, document: Document, replies: Sequence[SearchedReply]) -> DocumentRequest | None:
    by_name = [route.label for route in document.by_name]
    for reply in replies:
        if sighting := reply.sighting(document, by_name=reply.request.route in by_name):
            return reply.request.model_copy(update={"seen": [prober.seen(document, sighting)]})
    return None


async def _appears(prober: DocumentProber, document: Document, routes: Sequence[DocumentRoute]) -> bool:
    async for _ in _until(prober, prober.settings.index_seconds):
        for route in routes:
            if await finds(prober, document, route, 1):
                return True
    return False


def _add_route(document: Document, route: DocumentRoute, reply: SearchedReply) -> None:
    document.routes.append(route)
    if not reply.shows(document):
        document.by_name.append(route)


async def _until(prober: DocumentProber, seconds: float) -> AsyncIterator[None]:
    """Yield at once, after longer and longer pauses, and a last time when `seconds` have passed."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while True:
        is_last = time.monotonic() >= deadline
        yield
        if is_last:
            return
        await prober.session.meter.pause(max(0, min(pause, deadline - time.monotonic())))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _record(
    prober: DocumentProber,
    document: Document,
    routes: Sequence[DocumentRoute],
    required: Sequence[DocumentRoute],
    found: Sequence[DocumentRoute],
    *,
    seconds: float,
    closing: bool = False,
) -> Retrieval:
    missed = [route for route in routes if route not in found]
    retrieval = Retrieval(
        owner=document.owner,
        found=[route.label for route in found],
        required=[route.label for route in missed if route in required or not found],
        optional=[route.label for route in missed if route not in required],
        seconds=seconds,
        closing=closing,
        by_name=[route.label for route in document.by_name if route.asks],
    )
    prober.session.record(RETRIEVAL, **retrieval.model_dump(mode="json"))
    return retrieval
