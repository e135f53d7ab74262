"""The gateway's decisions: an authenticated request in; the request to forward, and its reply's filter, out."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

from partywall.config.gateway import Gateway
from partywall.errors import InputError
from partywall.policy import allowed, bodies, fields
from partywall.policy.allow_list import MOST_NAMED
from partywall.policy.apis import CHAT, COMPLETIONS, MESSAGES, OLLAMA, RESPONSES
from partywall.policy.callers import Caller, Callers, Headers, Secrets
from partywall.policy.isolation import InexactNumberError, Isolated
from partywall.policy.keyring import Keyring, Signer
from partywall.policy.references import not_found
from partywall.policy.refusal import RefusedError, refused_field, shown, wrong_type
from partywall.policy.replies import ReplyFilter
from partywall.policy.routes import Route, unknown_route
from partywall.policy.screening import unknown_model
from partywall.policy.upstreams import Access, Destination

DRY_RUN_HEADER = b"x-partywall-dry-run"


@dataclass(slots=True, repr=False)
class Prepared:
    """An isolated body. It can be pickled, so a large one can be prepared in another process."""

    body: bytes
    upstream: str
    isolated: Isolated
    model: str | None
    streams: bool
    hides_usage: bool
    """The gateway asked for the stream's token counts, and the client did not."""


@dataclass(slots=True, repr=False)
class Forward:
    """A request that is ready for its upstream, and the filter for its reply."""

    destination: Destination
    access: Access
    method: str
    target: str
    headers: dict[bytes, bytes]
    body: bytes
    reply: ReplyFilter
    model: str | None = None
    streams: bool = False
    dropped: tuple[str, ...] = ()
    """The fields and query parameters that were taken out."""
    public: bool = False
    """Whether the request shares a public prefix."""

    def is_stream(self, content_type: bytes) -> bool:
        """Whether a successful reply of this type is a stream."""
        named = content_type.find(b"event-stream") >= 0 or content_type.find(b"ndjson") >= 0
        return named or (self.streams and b"json" not in content_type)


class Policy:
    """Decides each request under one configuration. A reload replaces it."""

    def __init__(self, settings: Gateway, secrets: Secrets) -> None:
        self.settings = settings
        self._keyring = Keyring(secrets.secret)
        self.callers = Callers(settings, secrets)
        self.destinations = [Destination(upstream, settings, secrets, self._keyring) for upstream in settings.upstreams]
        self._by_name = {each.name: each for each in self.destinations}
        self._by_model = {model: each for each in self.destinations for model in each.settings.models}
        self._default = next((each for each in self.destinations if not each.settings.models), None)
        self._apis = {api for each in self.destinations for api in each.apis}
        self._query = {api: allowed.QUERY.get(api, frozenset()) for api in fields.FIELDS}
        for api, names in settings.allow.query.items():
            if reserved := fields.RESERVED_PARAMETERS.intersection(map(str.casefold, names)):
                raise InputError(f"The query parameter {min(reserved)} cannot be allowed.", "Remove it.")
            self._query[api] |= set(names)
        self._access = lru_cache(maxsize=4096)(Destination.access_for)

    def destination_of(self, model: str, caller: Caller) -> Destination | None:
        """Return None for a model that is not served, and equally for one that the caller may not know of."""
        return self._by_model.get(model, self._default) if caller.models is None or model in caller.models else None

    def prepare(self, route: Route, caller: Caller, raw: bytes) -> Prepared:
        """Do all the work that grows with a body: parse, screen, isolate and write it."""
        api = route.api
        if api not in self._apis:
            raise unknown_route("POST", route.path if route.at_root else f"/v1{route.path}")
        body = bodies.parse(raw, self.settings.limits)
        model = body.get("model")
        if not (isinstance(model, str) or (model is None and caller.models is None and self._default)):
            raise wrong_type("model", "the name of a model")
        destination = self.destination_of(model or "", caller)
        if destination is None or api not in destination.apis:
            raise unknown_model(model)
        if destination.settings.normalise and body.get("background"):
            raise refused_field("background", "is not allowed here: polling would show how long the prompt took")
        rights = self._access(destination, caller).rights
        signer = Signer(self._keyring, caller.owner, destination.name) if api in (RESPONSES, MESSAGES) else None
        try:
            isolated = destination.isolation.apply(api, body, rights, signer, exact=False)
        except InexactNumberError:
            body = bodies.parse_exactly(raw)
            isolated = destination.isolation.apply(api, body, rights, signer)
        streams = body.get("stream") is not False if api == OLLAMA else bool(body.get("stream"))
        hides_usage = streams and destination.asks_for_usage and api in (CHAT, COMPLETIONS) and _ask_for_usage(body)
        return Prepared(bodies.write(body), destination.name, isolated, model, streams, hides_usage)

    def forward(self, route: Route, caller: Caller, query: str, headers: Headers, prepared: Prepared) -> Forward:
        """Add the address, the headers and the reply's filter to a prepared body."""
        api, destination, isolated = route.api, self._by_name[prepared.upstream], prepared.isolated
        if query:
            parameters, dropped = self._checked_query(query, self._query[api])
            query, isolated = urlencode(parameters), replace(isolated, dropped=isolated.dropped + dropped)
        if DRY_RUN_HEADER in headers:
            raise _dry_run(isolated.dropped, public=isolated.public)
        access = self._access(destination, caller)
        signer = Signer(self._keyring, caller.owner, destination.name) if isolated.signs_ids else None
        masks = destination.settings.normalise is not None
        return Forward(
            destination,
            access,
            "POST",
            destination.target(route.path, query, at_root=route.at_root),
            destination.request_headers(api, caller, access, headers),
            prepared.body,
            ReplyFilter(api, isolated, access.hidden, signer, masks=masks, hides_usage=prepared.hides_usage),
            prepared.model,
            prepared.streams,
            isolated.dropped,
            isolated.public,
        )

    def stored(self, method: str, route: Route, caller: Caller, query: str, headers: Headers) -> Forward:
        """Return the request for a stored response. The id's signature also says which upstream holds it."""
        parameters, dropped = self._checked_query(query, self._query[route.api])
        for destination in self.destinations:
            signer = Signer(self._keyring, caller.owner, destination.name)
            if raw_id := signer.verify(route.subject):
                break
        else:
            raise not_found(route.subject)
        for index, (name, value) in enumerate(parameters):
            if name == "after":
                if not (item_id := signer.verify(value)):
                    raise not_found(value, name)
                parameters[index] = (name, item_id)
        if DRY_RUN_HEADER in headers:
            raise _dry_run(dropped)
        target = destination.target(f"/responses/{raw_id}{route.path}", urlencode(parameters))
        return self._without_body(destination, caller, method, target, headers, signer, dropped)

    def check_model_query(self, query: str) -> None:
        """Raise RefusedError for an unknown parameter. The known ones are not forwarded either."""
        self._checked_query(query, allowed.MODEL_QUERY.union(*self.settings.allow.query.values()))

    def model_listing(self, destination: Destination, caller: Caller, headers: Headers, api: str = CHAT) -> Forward:
        """Return the request for the models of an upstream whose settings list none."""
        if api == OLLAMA and api in destination.apis:
            target = destination.target("/api/tags", at_root=True)
        else:
            target = destination.target("/models", "limit=1000" if destination.settings.backend == "anthropic" else "")
        return self._without_body(destination, caller, "GET", target, headers)

    def _without_body(
        self,
        destination: Destination,
        caller: Caller,
        method: str,
        target: str,
        headers: Headers,
        signer: Signer | None = None,
        dropped: tuple[str, ...] = (),
    ) -> Forward:
        api, access = RESPONSES if signer else CHAT, self._access(destination, caller)
        marked = destination.isolation.uses_marker(api) or bool(destination.settings.public_texts)
        isolated = Isolated(self._keyring.partition(caller.scope), marked, dropped=dropped)
        reply = ReplyFilter(api, isolated, access.hidden, signer, masks=destination.settings.normalise is not None)
        sent = destination.request_headers(api, caller, access, headers)
        return Forward(destination, access, method, target, sent, b"", reply, dropped=dropped)

    def _checked_query(self, query: str, names: Collection[str]) -> tuple[list[tuple[str, str]], tuple[str, ...]]:
        """Return the parameters that pass, and the names of those that are dropped."""
        parameters = parse_qsl(query, keep_blank_values=True)
        unknown = [name for name, _ in parameters if name not in names]
        for name in unknown:
            if self.settings.allow.unknown_fields == "refuse" or name in fields.RESERVED_PARAMETERS:
                message = f"The query parameter '{shown(name)}' is not on the allow-list."
                raise RefusedError(400, "field_not_allowed", message, shown(name))
        passing = [(name, value) for name, value in parameters if name in names]
        return passing, tuple(f"?{shown(name)}" for name in unknown[:MOST_NAMED])


def _ask_for_usage(body: dict[str, Any]) -> bool:
    """Ask for the stream's token counts, and return whether the client had not."""
    options = body.get("stream_options") or {}
    if body["stream"] is not True or not isinstance(options, dict) or options.get("include_usage"):
        return False
    body["stream_options"] = options | {"include_usage": True}
    return True


def _dry_run(dropped: tuple[str, ...], *, public: bool = False) -> RefusedError:
    without = f" without {', '.join(dropped)}" if dropped else ""
    sharing = ", and would share a public prefix" if public else ""
    message = f"This was a dry run. The request would be forwarded{without}{sharing}."
    return RefusedError(412, "dry_run", message, ", ".join(dropped) or None)
