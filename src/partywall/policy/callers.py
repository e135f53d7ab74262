"""Find out who is calling: from a key, a verified token or a trusted proxy, and never from the body."""

import hashlib
import hmac
import ipaddress
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from partywall.config.gateway import Gateway
from partywall.config.gateway_auth import Tenant
from partywall.errors import InputError
from partywall.policy.keyring import Scope, scope_of
from partywall.policy.refusal import RefusedError, unauthorised

Headers = Mapping[bytes, bytes]
"""The names are in lower case. A repeated header's values are joined by a comma and a space."""

_LONGEST_NAME = 200


@dataclass(frozen=True, repr=False)
class Secrets:
    """The keys that the settings name but do not hold."""

    secret: str
    key_digests: tuple[tuple[bytes, str, str | None], ...] = ()
    """The SHA-256 of each key, with its tenant and user."""
    upstream_keys: Mapping[str, str] = field(default_factory=dict)
    upstream_headers: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    own_keys: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """The tenants' own upstream keys, by tenant and upstream."""
    jwt_key: str | None = None
    proxy_key: str | None = None
    admin_key: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Caller:
    """An authenticated tenant, or one of its users."""

    tenant: str
    user: str | None
    scope: Scope
    """The scope shares a prompt cache."""
    needs_user: bool
    models: frozenset[str] | None
    concurrency: int

    @property
    def owner(self) -> Scope:
        """The owner shares stored responses. It is never a group, and never another user."""
        return scope_of(self.tenant, self.user)


def digest(key: str | bytes) -> bytes:
    return hashlib.sha256(key.encode() if isinstance(key, str) else key).digest()


class Callers:
    """Authenticates requests."""

    def __init__(self, settings: Gateway, secrets: Secrets) -> None:
        self._settings = settings
        self._tenants = {tenant.name: tenant for tenant in settings.tenants}
        self._admin_key = secrets.admin_key and digest(secrets.admin_key)
        self._proxy_key = secrets.proxy_key and digest(secrets.proxy_key)
        self._named = lru_cache(maxsize=4096)(self._caller)
        self._trusts = lru_cache(maxsize=256)(self._is_front_proxy)
        self._by_key: dict[bytes, tuple[bytes, Caller]] = {}
        for key, tenant, user in secrets.key_digests:
            caller = self._caller(tenant, user)
            other = self._by_key.setdefault(key[:16], (key, caller))[1]
            if other.owner != caller.owner:
                names = " and ".join("/".join(holder.owner[1:]) for holder in (other, caller))
                raise InputError(f"{names} have the same key.", "Give each its own.")
            if key in (digest(secrets.secret), self._admin_key, self._proxy_key):
                raise InputError(f"A key of tenant {tenant} is also one of the gateway's own.", "Give it another.")
        self._verify_token: Callable[[bytes, float], tuple[str, str | None]] | None = None
        if settings.jwt and secrets.jwt_key:
            from partywall.policy.tokens import TokenVerifier

            self._verify_token = TokenVerifier(settings.jwt, secrets.jwt_key).verify

    def authenticate(self, headers: Headers, peer: str, now: float) -> Caller:
        proxy = self._settings.front_proxy
        if proxy and proxy.tenant_header.encode() in headers and self._trusts(peer):
            if self._proxy_key and not hmac.compare_digest(digest(presented_key(headers)), self._proxy_key):
                raise unauthorised()
            user = headers.get((proxy.user_header or "").encode())
            return self._named(
                _single_name(headers[proxy.tenant_header.encode()]), _single_name(user) if user else None
            )
        key = presented_key(headers)
        presented = digest(key)
        # The look-up is by hash, so its timing says nothing of a key.
        known = self._by_key.get(presented[:16])
        if key and known and hmac.compare_digest(known[0], presented):
            return known[1]
        if self._verify_token and key.count(b".") == 2:
            return self._named(*self._verify_token(key, now))
        raise unauthorised()

    def is_admin(self, headers: Headers) -> bool:
        return hmac.compare_digest(digest(presented_key(headers)), self._admin_key) if self._admin_key else False

    def _is_front_proxy(self, peer: str) -> bool:
        address = ipaddress.ip_address(peer)
        address = getattr(address, "ipv4_mapped", None) or address
        proxy = self._settings.front_proxy
        return proxy is not None and any(address in network for network in proxy.addresses)

    def _caller(self, name: str, user: str | None) -> Caller:
        tenant = self._tenants.get(name)
        if tenant is None:
            if not (self._settings.any_tenant and 0 < len(name) <= _LONGEST_NAME):
                raise RefusedError(403, "unknown_tenant", "Your tenant is not one that this gateway serves.")
            tenant = Tenant.model_construct(name=name)
        by_user = not tenant.group and (tenant.partition or self._settings.partition) == "user"
        scope = scope_of(name, user if by_user else None, tenant.group or None)
        models = None if tenant.models is None else frozenset(tenant.models)
        concurrency = tenant.concurrency or self._settings.limits.concurrency
        return Caller(name, user, scope, by_user and user is None, models, concurrency)


def presented_key(headers: Headers) -> bytes:
    scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
    bearer = bearer.strip() if scheme.lower() == b"bearer" else b""
    key = headers.get(b"x-api-key") or bearer
    if bearer and bearer != key:
        raise unauthorised("The request carries two different keys. Send one.")
    return key


def _single_name(value: bytes) -> str:
    """A proxy that appends its header, and does not replace the client's, would let the client choose."""
    if b"," in value:
        raise unauthorised("The request names more than one tenant or user.")
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise unauthorised("The tenant or user is not UTF-8 text.") from None
