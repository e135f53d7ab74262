"""One upstream as the policy sees it: its address, its keys, and the headers that pass each way."""

import re
from collections import Counter
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from partywall.catalogue import BACKENDS, PROVIDERS
from partywall.config.gateway import Gateway, Upstream
from partywall.errors import InputError
from partywall.policy import allowed
from partywall.policy.apis import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES
from partywall.policy.callers import Caller, Headers, Secrets
from partywall.policy.isolation import Isolation, Rights
from partywall.policy.keyring import Keyring

_ANTHROPIC_VERSION = b"2023-06-01"
_KEPT_IN_A_NAME = "!$&'()*+/:;=@"
_HOLDS_A_KEY = re.compile("auth|key|token|secret|cookie")


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    """How one caller reaches one upstream."""

    rights: Rights
    credentials: dict[bytes, bytes]
    """The headers that the gateway sets: the upstream's key, and the names of the tenant and user."""
    hidden: tuple[str, ...]
    """What no reply may show."""
    passing: frozenset[bytes]


class Destination:
    """An upstream, with its rules for bodies and headers."""

    def __init__(self, settings: Upstream, gateway: Gateway, secrets: Secrets, keyring: Keyring) -> None:
        self.settings = settings
        self.name = settings.label
        self.isolation = Isolation(
            keyring,
            settings,
            more_fields=gateway.allow.fields,
            max_depth=gateway.limits.nesting,
            drops_unknown=gateway.allow.unknown_fields == "drop",
        )
        backend = BACKENDS[settings.backend]
        self.apis = frozenset((CHAT, COMPLETIONS, RESPONSES, EMBEDDINGS, MESSAGES, *backend.more_apis))
        self.asks_for_usage = backend.stream_usage if settings.stream_usage is None else settings.stream_usage
        self._keyring = keyring
        url = urlsplit(settings.url)
        base = url.path.rstrip("/")
        needs_version = not base or (settings.backend == "anthropic" and not base.endswith("/v1"))
        self._base = quote(base + "/v1" if needs_version else base, safe="/%:@")
        self._query = quote(url.query, safe="=&%+")
        version_route = PROVIDERS[settings.backend].version_route
        self.version_target = self.target(version_route, at_root=True) if version_route else None
        self._key = secrets.upstream_keys.get(self.name)
        self._added = dict(secrets.upstream_headers.get(self.name, {}))
        self._own_keys = {tenant: key for (tenant, name), key in secrets.own_keys.items() if name == self.name}
        self._key_holders = Counter([self._key, *self._own_keys.values()])
        naming = tuple(filter(None, (settings.tenant_header, settings.user_header)))
        reserved = allowed.RESERVED_HEADERS - {b"x-tenant-id"} | allowed.HEADERS
        _additions(naming, reserved.union(name.encode() for name in self._added))
        more = _additions(gateway.allow.headers, allowed.RESERVED_HEADERS | _front_proxy_headers(gateway))
        # Some servers read an underscore in a header's name as a hyphen.
        own = {name.replace("_", "-").encode() for name in naming}
        self._passing = allowed.HEADERS | {name for name in more if name.replace(b"_", b"-") not in own}
        more_in_replies = _additions(gateway.allow.reply_headers, allowed.FRAMING_HEADERS)
        self._returning = (
            allowed.NEUTRAL_REPLY_HEADERS if settings.normalise else allowed.REPLY_HEADERS | more_in_replies
        )

    def access_for(self, caller: Caller) -> Access:
        key = self._own_keys.get(caller.tenant, self._key)
        # A key that two tenants were given is the own key of neither.
        own = caller.tenant in self._own_keys and self._key_holders[key] == 1
        credentials = {name.encode(): value.encode() for name, value in self._added.items()}
        if key and self.settings.backend == "anthropic":
            credentials[b"x-api-key"] = key.encode()
        elif key:
            credentials[b"authorization"] = f"Bearer {key}".encode()
        names = {self.settings.tenant_header: caller.tenant, self.settings.user_header: caller.user}
        credentials |= {h.encode(): quote(name, _KEPT_IN_A_NAME).encode() for h, name in names.items() if h and name}
        added_keys = (value for name, value in self._added.items() if _HOLDS_A_KEY.search(name))
        hidden = tuple(filter(None, {key, self._key, *added_keys}))
        rights = Rights(caller.scope, caller.owner, caller.needs_user, own, caller.models)
        return Access(rights, credentials, hidden, self._passing | allowed.ACCOUNT_HEADERS if own else self._passing)

    def target(self, path: str, query: str = "", *, at_root: bool = False) -> str:
        base = self._base.removesuffix("/v1") if at_root else self._base
        query = f"{self._query}&{query}" if self._query and query else self._query or query
        return f"{base}{path}?{query}" if query else base + path

    def request_headers(self, api: str, caller: Caller, access: Access, sent: Headers) -> dict[bytes, bytes]:
        passing = access.passing
        headers = {name: value for name, value in sent.items() if name in passing}
        if chosen := sent.get(b"idempotency-key"):
            headers[b"idempotency-key"] = self._keyring.idempotency_key(caller.owner, chosen).encode()
        if self.settings.backend == "anthropic":
            headers.setdefault(b"anthropic-version", _ANTHROPIC_VERSION)
        elif api == MESSAGES and (bearer := access.credentials.get(b"authorization")):
            # Servers that imitate this API disagree on where the key goes.
            headers[b"x-api-key"] = bearer.removeprefix(b"Bearer ")
        headers.update(access.credentials)
        return headers

    def reply_headers(self, access: Access, received: Headers) -> dict[bytes, bytes]:
        quotas = allowed.QUOTA_HEADER_PREFIXES if access.rights.may_refer and not self.settings.normalise else ()
        returning = self._returning
        return {name: value for name, value in received.items() if name in returning or name.startswith(quotas)}


def _front_proxy_headers(gateway: Gateway) -> set[bytes]:
    proxy = gateway.front_proxy
    return {name.encode() for name in (proxy.tenant_header, proxy.user_header) if name} if proxy else set()


def _additions(names: tuple[str, ...], reserved: frozenset[bytes]) -> frozenset[bytes]:
    for name in names:
        if name.replace("_", "-").encode() in reserved:
            raise InputError(f"The header {name} cannot be allowed: the gateway must own it.", "Remove it.")
    return frozenset(name.encode() for name in names)
