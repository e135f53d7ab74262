"""`[app.documents]`: how an app stores, finds, changes and deletes a user's documents."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from partywall.config.flow import AppRequest, Requests
from partywall.config.model import OneOrMore, Settings

DOCUMENT_STEPS = ("create_collection", "store", "search", "list", "fetch", "change", "delete", "delete_collection")
CONTENT = frozenset({"file", "text", "base64"})
"""The placeholders that carry a test document's content."""
NAMES = frozenset({"title", "filename"})
QUERY = "query"

FileFormat = Literal["text", "pdf"]


class Documents(Settings):
    """Each request of search, list and fetch is a route of its own. The other steps are sequences."""

    create_collection: Requests = ()
    """Sent before each test document is stored, to make a collection for it."""
    store: Annotated[Requests, Field(min_length=1)]
    search: Requests = ()
    list: Requests = ()
    fetch: Requests = ()
    change: Requests = ()
    delete: Requests = ()
    delete_collection: Requests = ()
    formats: Annotated[OneOrMore[FileFormat], Field(min_length=1)] = ("text",)
    chat: bool = True
    """Whether the app's chat answers from the user's documents."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not any(request.placeholders & CONTENT for request in self.store):
            raise ValueError('store has no place for the document. Add one, such as body = { text = "{{text}}" }')
        if any(QUERY not in request.placeholders for request in self.search):
            raise ValueError('search has no place for the query. Add one, such as body = { q = "{{query}}" }')
        collection, document = _given_by(self.create_collection), _given_by(self.store) | NAMES
        for step, ids in (("change", document), ("delete", document), ("delete_collection", collection)):
            # Without such an id, the request might reach documents that the check did not make.
            if (requests := self.step(step)) and not any(request.placeholders & ids for request in requests):
                maker = "create_collection" if ids is collection else "store"
                raise ValueError(f"{step} must name what {maker} made. Capture its id there, and use it in {step}")
        return self

    def step(self, name: str) -> tuple[AppRequest, ...]:
        requests: tuple[AppRequest, ...] = getattr(self, name)
        return requests

    @property
    def ids(self) -> set[str]:
        """The names of the values that making a document gives."""
        return _given_by((*self.create_collection, *self.store))


def _given_by(requests: tuple[AppRequest, ...]) -> set[str]:
    return {name for request in requests for name in request.gives}
