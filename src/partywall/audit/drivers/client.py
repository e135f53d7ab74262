"""One user's side of an app: their credentials, cookies and values, and the requests that those fill in."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urljoin

import aiohttp
from yarl import URL

from partywall.audit.budget import estimate_tokens
from partywall.audit.drivers.encoding import encode
from partywall.audit.errors import TargetError
from partywall.audit.refusals import refusal
from partywall.audit.session import Session
from partywall.audit.transport import Request, Transport, connection_of
from partywall.config.app import App
from partywall.config.documents import DOCUMENT_STEPS
from partywall.config.flow import AppRequest
from partywall.config.identity import Credentials, Identity
from partywall.config.model import shown_url
from partywall.config.templates import fill, fill_text, nulled
from partywall.wire.fields import merge

# These name what an identity's own headers, body and url hold, so that it can be borrowed like a placeholder's value.
HEADER, FIELD, ADDRESS = "header ", "field ", "own url"


def is_own_field(name: str) -> bool:
    return name.startswith((HEADER, FIELD, ADDRESS))


def own_values(identity: Identity | None, credentials: Credentials) -> dict[str, Any]:
    """Return the placeholders that an identity fills."""
    names = {"identity": identity.name, "tenant": identity.tenant_name} if identity else {}
    return names | ({"api_key": credentials.api_key} if credentials.api_key else {}) | credentials.values


class AppClient:
    """With no identity it is an anonymous caller, and fields that need an identity's values are left out."""

    def __init__(self, app: App, session: Session, identity: Identity | None) -> None:
        self.app = app
        self.identity = identity
        self.name = identity.name if identity else "anonymous"
        self.credentials = session.credentials[identity.name] if identity else Credentials()
        self.redactor = session.redactor
        self.url = identity.url if identity else None
        self.values = own_values(identity, self.credentials)
        self.captured: dict[str, Any] = {}
        """What the login gave."""
        # A browser also keeps cookies from an IP address, and sends secure ones to localhost.
        origin = URL(self.url or app.url).origin()
        self.jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False, treat_as_secure_origin=origin)
        self.transport = Transport(connection_of(identity, app), session.meter, session.redactor, self.jar)

    @property
    def cookies(self) -> dict[str, str]:
        return {cookie.key: unquote(cookie.value) for cookie in self.jar}

    def body(self, step: str, request: AppRequest, values: Mapping[str, Any], *, null_id: bool = False) -> Any:
        template = request.body
        takes_own_fields = step != "login" and (template or (step in ("start", "send") and not request.on))
        if isinstance(template, dict) and takes_own_fields:
            template = merge(template, _with_borrowed(self.credentials.body, FIELD, values))
        return fill(nulled(template, "conversation") if null_id else template, values)

    def request(self, step: str, request: AppRequest, body: Any, values: Mapping[str, Any]) -> Request:
        url, headers = self._address(request.url or "", values), self._headers(request, values)
        if request.protocol != "http":
            return Request("GET", url, headers)
        tokens = estimate_tokens(values.get("message", "")) if "message" in request.placeholders else 0
        return encode(request.method_in(step), url, headers, body, request.encoding, tokens)

    def shown(self, request: AppRequest) -> str:
        if not request.url or request.url.startswith("{{"):
            return request.url or f"Channel {request.on}"
        return shown_url(self.app.address(request.url, self.url))

    def explain(self, status: int, message: str, step: str, request: AppRequest) -> TargetError:
        error = refusal(status, self.redactor.foreign(message, 120), url=self.shown(request), caller=self.name)
        if status in (401, 403):
            remedy = "Check its api_key_env, headers or login."
        elif status == 429 and step == "start":
            remedy = f"{error.remedy} The app may limit how many conversations an account can have."
        elif 400 <= status < 500 and status != 429 and not error.transient:
            section = "app.documents" if step in DOCUMENT_STEPS else "app"
            table = "[app]" if request is self.app else f"[{section}.{step}]"
            remedy = (
                f"Check url, body and encoding under {table}. If the app chooses its ids, set conversation under [app]."
            )
        else:
            return error
        return TargetError(error.problem, remedy, status=status)

    def _address(self, link: str, values: Mapping[str, Any]) -> str:
        base = values.get(ADDRESS, self.url)
        if not link.startswith("{{"):
            return fill_text(self.app.address(link, base), values, _escaped)
        given, rest = link.split("}}", 1)
        if not (address := fill_text(given + "}}", values)):
            raise TargetError(f"{self.name} was given no address for {link}.", "Check its capture.", status=404)
        try:
            url = URL(urljoin(base or self.app.url, address + fill_text(rest, values, _escaped)))
        except ValueError:
            url = URL()
        # Credentials go only to the addresses that the operator configured.
        own = URL(base or self.app.url)
        if url.user or (url.scheme.replace("ws", "http"), url.host, url.port) != (own.scheme, own.host, own.port):
            problem = f"The app gave {self.name} an address on another server for {link}, which is not followed."
            raise TargetError(problem, "If that server is yours, write its address in url, and capture only the id.")
        return str(url)

    def _headers(self, request: AppRequest, values: Mapping[str, Any]) -> dict[str, str]:
        token = self.captured.get("token", self.credentials.api_key)
        bearer = {"Authorization": f"Bearer {token}"} if token and self.app.bearer else {}
        own = _with_borrowed(self.credentials.headers, HEADER, values)
        layers = (bearer, fill(self.app.headers, values), fill(request.headers, values), own)
        headers = {name.lower(): str(value) for layer in layers for name, value in layer.items()}
        if not all(value.isprintable() for value in headers.values()):
            raise TargetError(f"A header of {self.name} would hold a line break.", "Check what fills its placeholder.")
        return headers


def _with_borrowed(own: dict[str, Any], prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return own | {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def _escaped(text: str) -> str:
    return quote(text, safe="")
