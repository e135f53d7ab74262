"""Derive values from the secret. Replicas and releases must agree on them, so no derivation may ever change."""

import base64
import hmac
from functools import cached_property, lru_cache
from typing import NamedTuple

import orjson

from partywall.errors import InputError

Scope = tuple[str, ...]
"""Who shares: ("tenant", name), ("user", tenant, name) or ("group", name)."""

MAKE_A_SECRET = "Make one with: python -c 'import secrets; print(secrets.token_hex(32))'"
_SIGNATURE_SEPARATOR = "_pw1"
_SIGNATURE_CHARACTERS = 20


def scope_of(tenant: str, user: str | None = None, group: str | None = None) -> Scope:
    if group is not None:
        return ("group", group)
    return ("tenant", tenant) if user is None else ("user", tenant, user)


class Partition(NamedTuple):
    """The values that keep one part of a prompt cache apart from the others."""

    salt: str
    """256 bits, for a backend's own field."""
    stem: str
    """130 bits that open the marker, whichever way the client subdivides its scope."""
    marker: str

    def __repr__(self) -> str:
        return "Partition(...)"


class Keyring:
    """Derives salts, markers and signatures from the secret."""

    def __init__(self, secret: str) -> None:
        if len(secret) < 32 or len(set(secret)) < 8:
            raise InputError("The secret is weak: it needs 32 or more random characters.", MAKE_A_SECRET)
        self._secret = secret.encode()
        self.partition = lru_cache(maxsize=4096)(self._partition)

    def _partition(self, scope: Scope, subdivision: tuple[str, ...] = ()) -> Partition:
        stem = self.derive("marker", scope)[:26]
        branch = self.derive("branch", scope, subdivision)[:13] if subdivision else ""
        return Partition(self.derive("salt", scope, subdivision), stem, f"[{stem}{branch}]")

    @cached_property
    def public_salt(self) -> str:
        """The salt of all requests that share a public prefix. Their markers keep the rest apart."""
        return self.derive("public-salt")

    def idempotency_key(self, owner: Scope, chosen: bytes) -> str:
        """Under a shared upstream key, a key that the client chose would fetch another tenant's reply."""
        return self.derive("repeat", owner, chosen.hex())

    def derive(self, purpose: str, *parts: object) -> str:
        """Return 52 lower-case letters and digits, which every backend accepts. JSON keeps the parts apart."""
        digest = hmac.digest(self._secret, orjson.dumps(("partywall-1", purpose, *parts)), "sha256")
        return base64.b32encode(digest)[:52].decode().lower()


class Signer:
    """Signs the ids of one owner's objects at one upstream, so that ownership needs no table."""

    def __init__(self, keyring: Keyring, owner: Scope, upstream: str) -> None:
        self._keyring = keyring
        self._holder = (owner, upstream)
        self._signed: dict[str, str] = {}

    def sign(self, raw_id: str) -> str:
        if raw_id not in self._signed:
            signature = self._keyring.derive("id", *self._holder, raw_id)[:_SIGNATURE_CHARACTERS]
            self._signed[raw_id] = f"{raw_id}{_SIGNATURE_SEPARATOR}{signature}"
        return self._signed[raw_id]

    def verify(self, signed_id: object) -> str | None:
        """Return the upstream's own id, if this owner was given `signed_id`."""
        if not isinstance(signed_id, str) or not signed_id.isascii():
            return None
        raw_id = signed_id.rpartition(_SIGNATURE_SEPARATOR)[0]
        return raw_id if raw_id and hmac.compare_digest(self.sign(raw_id), signed_id) else None
