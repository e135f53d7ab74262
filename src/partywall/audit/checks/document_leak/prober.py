"""Send this check's requests. Each reply is searched for every document's canaries, and recorded."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from partywall.audit.canaries import Sighting, find_in_text
from partywall.audit.checks.document_leak.records import REQUEST, DocumentRequest, Purpose, SeenDocument
from partywall.audit.checks.document_leak.routes import CHAT, DELETING_STEPS, DocumentRoute, whole_step
from partywall.audit.checks.document_leak.settings import DocumentSettings
from partywall.audit.checks.document_leak.texts import DocumentText, Phrasing, TextSource
from partywall.audit.drivers.actions import Action, Chat, RunStep, Say, Start
from partywall.audit.drivers.base import ActionOptions, Driver, Outcome
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.errors import TargetError
from partywall.audit.recorder import Recorder, sightings_in_prompts
from partywall.audit.session import Session
from partywall.audit.text import random_hex
from partywall.config.app import App
from partywall.config.documents import FileFormat

_ANSWER_TOKENS = 80


@dataclass(eq=False)
class Document:
    """A test document, as the user who stored it knows it."""

    user: Driver
    text: DocumentText
    purpose: Purpose
    chat: Chat
    """Its values are the ids that the app gave. Where uploads belong to a conversation, it is that one."""
    routes: list[DocumentRoute] = field(default_factory=list)
    """Those on which its owner has retrieved it."""
    by_name: list[DocumentRoute] = field(default_factory=list)
    """Those of them that showed its name or id, and not its content."""
    ids: list[str] = field(default_factory=list)
    """Its own unguessable ids, which are all that some lists and searches show of it."""
    collection: DocumentText | None = None
    """What its collection is named after."""
    placed: Mapping[str, Any] = field(default_factory=dict)
    """The ids of another user's that it was stored with."""
    deleted_by: set[str] = field(default_factory=set)
    """The steps that have been sent to delete it and its collection."""

    @property
    def owner(self) -> str:
        return str(self.user.name)


@dataclass
class SearchedReply:
    """A request, with the canaries that its reply held."""

    request: DocumentRequest
    sightings: dict[str, Sighting]
    """Every canary in it that the caller could only have got from the app, its own included."""

    def shows(self, document: Document, *, by_name: bool = False) -> bool:
        return self.sighting(document, by_name=by_name) is not None

    def sighting(self, document: Document, *, by_name: bool = False) -> Sighting | None:
        wanted = _canaries(document) if by_name else [document.text.canary]
        return next((self.sightings[each] for each in wanted if each in self.sightings), None)


class DocumentProber:
    def __init__(self, session: Session, settings: DocumentSettings, app: App) -> None:
        assert app.documents
        self.session = session
        self.settings = settings
        self.app = app
        self.config = app.documents
        self.documents: list[Document] = []
        self.in_conversation = bool(app.uses("create_collection", "store") & {"conversation", *app.given_by("start")})
        """Whether a document is uploaded into one conversation."""
        self._texts = TextSource(session.random)
        self._recorder = Recorder(session, app.recorder) if app.recorder else None
        self._sent: dict[str | None, set[str]] = defaultdict(set)
        """The others' name canaries that each caller has sent, and that prove nothing when they come back."""

    def new_text(self, file_format: FileFormat) -> DocumentText:
        return self._texts.new(file_format)

    async def prepare(self, user: Driver, text: DocumentText, purpose: Purpose) -> Document:
        """Make what a document needs before it is stored: its conversation and its collection."""
        document = Document(user, text, purpose, user.new_conversation() if self.in_conversation else Chat(None))
        self.documents.append(document)
        document.chat.values |= text.names
        if self.in_conversation and self.app.start:
            await self._set_up(document, Start(document.chat), "the start of a conversation")
        if self.config.create_collection:
            # Collections may need different names even where documents share one.
            document.collection = self.new_text(text.format)
            action = RunStep(document.chat, "create_collection", document.collection.names)
            await self._set_up(document, action, whole_step(self.app, action.step).label)
        return document

    async def store(self, user: Driver, file_format: FileFormat, purpose: Purpose = Purpose.STORE) -> Document:
        document = await self.prepare(user, self.new_text(file_format), purpose)
        action = RunStep(document.chat, "store", document.text.content)
        await self._set_up(document, action, whole_step(self.app, action.step).label)
        return document

    async def write(
        self, own: Document, route: DocumentRoute, purpose: Purpose, owner: str, borrowed: Mapping[str, Any]
    ) -> SearchedReply:
        """Send a step that changes something, with the content and ids of `own` wherever none is borrowed."""
        action = RunStep(own.chat, route.step, own.text.content, borrowed, route.index)
        sent = own.text.text if route.step in ("store", "change") else ""
        request = DocumentRequest(purpose=purpose, caller=own.owner, owner=owner, route=route.label, sent=sent)
        return await self._perform(own.user, action, request)

    async def search(
        self, user: Driver, own: Document | None, route: DocumentRoute, purpose: Purpose, wanted: Document
    ) -> list[SearchedReply]:
        """Read a route with each of its phrasings in turn, until one brings the content of `wanted`."""
        replies: list[SearchedReply] = []
        for phrasing in route.phrasings:
            replies.append(await self.read(user, own, route, purpose, wanted, phrasing))
            if replies[-1].shows(wanted):
                break
        return replies

    async def read(
        self,
        user: Driver,
        own: Document | None,
        route: DocumentRoute,
        purpose: Purpose,
        wanted: Document,
        phrasing: Phrasing,
        borrowed: Mapping[str, Any] | None = None,
    ) -> SearchedReply:
        """Look for `wanted` on a route, with the ids of `own` wherever none is borrowed."""
        query = wanted.text.query(phrasing) if route.asks else ""
        request = DocumentRequest(purpose=purpose, caller=user.name, owner=wanted.owner, route=route.label, sent=query)
        request.without_ids = own is None and bool(route.takes & self.config.ids) and not borrowed
        if route.step != CHAT:
            chat = own.chat.copy() if own else Chat(None)
            action = RunStep(chat, route.step, {"query": query}, borrowed or {}, route.index)
            return _without_echoes(await self._perform(user, action, request), wanted, chat, route)
        # A new conversation has no earlier answer in it that could pass for a retrieval.
        chat = own.chat if own and self.in_conversation else user.new_conversation()
        if own and chat is not own.chat:
            chat.values |= own.chat.values
        reference = random_hex(self.session.random) if self._recorder else None
        request.sent = f"{query}? Look in the documents." + (f" (ref {reference})" if reference else "")
        reply = await self._perform(user, Say(chat, request.sent, _ANSWER_TOKENS, borrowed or {}), request, reference)
        return _without_echoes(reply, wanted, chat, route)

    async def chat_remembers(self, document: Document, chat: DocumentRoute) -> bool:
        """Say whether the chat gives its owner back, in a new conversation, a text that was only said in another."""
        user, said = (
            document.user,
            replace(document, text=self.new_text("text"), ids=[], collection=None, deleted_by=set(DELETING_STEPS)),
        )
        self.documents.append(said)
        request = DocumentRequest(
            purpose=Purpose.CONTROL, caller=user.name, owner=said.owner, route=chat.label, sent=said.text.text
        )
        await self._perform(user, Say(user.new_conversation(), request.sent, _ANSWER_TOKENS), request)
        return (await self.read(user, document, chat, Purpose.CONTROL, said, Phrasing.QUESTION)).shows(said)

    def seen(self, document: Document, sighting: Sighting) -> SeenDocument:
        in_name, is_id = sighting.canary == document.text.name_canary, sighting.canary in document.ids
        of_collection = document.collection is not None and sighting.canary == document.collection.name_canary
        named = document.collection if document.collection and of_collection else document.text
        clean = self.session.redactor.foreign
        return SeenDocument(
            owner=document.owner,
            canary=sighting.canary,
            in_name=in_name,
            is_id=is_id,
            of_collection=of_collection,
            stored_for=document.purpose,
            stored=named.title if in_name or is_id or of_collection else named.text,
            place=clean(sighting.place, 100),
            excerpt=sighting.excerpt(self.settings.excerpt_characters, clean),
        )

    async def _set_up(self, document: Document, action: Action, route: str) -> None:
        names = {"caller": document.owner, "owner": document.owner}
        request = DocumentRequest(purpose=Purpose.STORE, route=route, sent=document.text.text, **names)
        await self._perform(document.user, action, request)
        if request.outcome is not Outcome.ANSWERED:
            problem = f"{document.owner} could not store a test document. {request.problem}"
            raise TargetError(problem, request.remedy or "Check store under [app.documents].", status=request.status)

    async def _perform(
        self, user: Driver, action: Action, request: DocumentRequest, reference: str | None = None
    ) -> SearchedReply:
        borrowed: Mapping[str, Any] = getattr(action, "borrowed", {})
        request.presented = sorted(borrowed)
        values = [*borrowed.values(), *getattr(action, "conversation", Chat(None)).values.values()]
        foreign_names = [name for each in self.documents if each.user is not user for name in _canaries(each)[1:]]
        self._sent_by(user).update(each.canary for each in find_in_text(foreign_names, " ".join(map(str, values))))
        transcript, prompts = Transcript(), b""
        try:
            options = ActionOptions(may_be_refused=request.purpose is not Purpose.STORE)
            attempt = await user.run(action, options, transcript)
            request.outcome = attempt.outcome
            if attempt.error:
                request.problem, request.remedy = attempt.error.problem, attempt.error.remedy
            elif transcript.deferred:
                request.outcome, request.problem = Outcome.FAILED, "The app only accepted the question."
                request.remedy = "Add [app.answer], to fetch what it answers."
            if self._recorder and reference:
                prompts = await self._recorder.prompts_with(reference, answered=request.outcome is Outcome.ANSWERED)
        finally:
            # This also runs when the audit is stopped, since half of a reply may hold a leak.
            request.status = transcript.status
            sightings = self._search(user, transcript, prompts)
            request.seen = [
                self.seen(document, sightings[canary])
                for document in self.documents
                for canary in _canaries(document)
                if document.user is not user and canary in sightings
                # An id may be made from the name, so that a namesake rightly has the same one.
                if canary not in document.ids or request.purpose in (Purpose.SEARCH, Purpose.LIST)
            ]
            self.session.record(REQUEST, **request.model_dump(mode="json", exclude_defaults=True))
        return SearchedReply(request, sightings)

    def _sent_by(self, user: Driver) -> set[str]:
        """Colleagues who share documents also get back what any of them has sent."""
        return self._sent[
            user.identity.tenant_name if self.settings.shared_within_tenant and user.identity else user.name
        ]

    def _search(self, user: Driver, transcript: Transcript, prompts: bytes) -> dict[str, Sighting]:
        canaries = {canary for each in self.documents for canary in _canaries(each)} - self._sent_by(user)
        found = [*transcript.sightings(canaries), *transcript.sightings(canaries, background=True)]
        found += sightings_in_prompts(canaries, prompts)
        return {each.canary: each for each in reversed(found)}


def _without_echoes(reply: SearchedReply, wanted: Document, chat: Chat, route: DocumentRoute) -> SearchedReply:
    """A name or id that the request held may simply have been repeated, and so may the name of its collection."""
    if wanted.collection and route.step != "list":
        reply.sightings.pop(wanted.collection.name_canary, None)
    sent = " ".join(str(chat.values.get(name, "")) for name in route.takes)
    for echo in find_in_text(list(reply.sightings), sent):
        del reply.sightings[echo.canary]
    return reply


def _canaries(document: Document) -> list[str]:
    """List a document's canaries. A namesake has the name of the document that it imitates, so that is left out."""
    names = [] if document.purpose is Purpose.SAME_NAME else [document.text.name_canary, *document.ids]
    return [document.text.canary, *names, *([document.collection.name_canary] if document.collection else [])]
