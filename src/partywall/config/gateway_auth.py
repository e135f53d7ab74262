"""The tables of `[gateway]` that say who a caller is."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from partywall.config.model import ConfigPath, Name, OneOrMore, Settings, not_both
from partywall.config.secrets import VariableName


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("must be a header's name, such as X-Tenant")
    return name.lower()


def _check_digest(digest: str) -> str:
    digest = digest.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError('must be 64 hexadecimal digits, as from: printf %s "$KEY" | sha256sum')
    return digest


HeaderName = Annotated[str, AfterValidator(_check_header_name)]


class KeyHolder(Settings):
    """A tenant or a user. Each setting takes one key, or a list while keys are being rotated."""

    name: Name
    api_key_env: OneOrMore[VariableName] = ()
    api_key_file: OneOrMore[ConfigPath] = ()
    api_key_sha256: OneOrMore[Annotated[str, AfterValidator(_check_digest)]] = ()

    @property
    def has_key(self) -> bool:
        return bool(self.api_key_env or self.api_key_file or self.api_key_sha256)


class Tenant(KeyHolder):
    users: OneOrMore[KeyHolder] = Field(default=(), alias="user")
    partition: Literal["tenant", "user"] | None = None
    """By default, the gateway's."""
    group: Name | None = None
    """Tenants of one group share a prompt cache on purpose. They share nothing else."""
    models: OneOrMore[Name] | None = None
    """The models that it may see and use. By default, all."""
    upstream_key_env: VariableName | dict[Name, VariableName] | None = None
    """Its own key at the upstream, or a table of them by upstream."""
    upstream_key_file: ConfigPath | dict[Name, ConfigPath] | None = None
    concurrency: int | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.group and self.partition == "user":
            raise ValueError('a tenant in a group shares its cache, so it cannot have partition = "user"')
        not_both(self, "upstream_key_env", "upstream_key_file")
        for user in self.users:
            if not user.has_key:
                raise ValueError(f"user {user.name} has no key. Add api_key_env, api_key_file or api_key_sha256")
        return self


class Jwt(Settings):
    issuer: Name
    audience: Name
    tenant_claim: Name = "tenant"
    user_claim: Name = "sub"
    key_file: ConfigPath | None = None
    """The issuer's public key (PEM), or its key set (JWKS)."""
    secret_env: VariableName | None = None
    """A shared secret, for HS256, HS384 and HS512."""
    leeway_seconds: float = Field(default=30, ge=0)

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if bool(self.key_file) == bool(self.secret_env):
            raise ValueError("give either key_file or secret_env")
        return self


class FrontProxy(Settings):
    addresses: OneOrMore[IPvAnyNetwork]
    """The addresses or networks whose headers are believed."""
    tenant_header: HeaderName
    user_header: HeaderName | None = None
    api_key_env: VariableName | None = None
    """A key that the proxy must also send."""
