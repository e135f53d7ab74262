"""`[gateway]`: where it listens, whom it serves, and what stands behind it."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from partywall.catalogue import BACKENDS
from partywall.config.connection import Connection
from partywall.config.gateway_auth import FrontProxy, HeaderName, Jwt, Tenant
from partywall.config.model import (
    ConfigPath,
    Name,
    OneOrMore,
    Settings,
    Url,
    did_you_mean,
    not_both,
    one_of,
    repeated,
)
from partywall.config.public import ToolList, read_public_text, read_public_tools
from partywall.config.secrets import VariableName

BackendName = Annotated[str, one_of(BACKENDS)]
ApiName = Literal[
    "openai-chat",
    "openai-completions",
    "openai-responses",
    "openai-embeddings",
    "anthropic",
    "ollama",
    "scoring",
    "tokenize",
]
Unisolated = Literal["embeddings", "scoring", "token-prompts", "built-in-tools", "truncation"]


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", address.strip())
    if not found or int(found[3]) > 65535:
        raise ValueError('must be a host and a port, such as "127.0.0.1:8800"')
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _check_address(address: str) -> str:
    split_address(address)
    return address


ListenAddress = Annotated[str, BeforeValidator(str), AfterValidator(_check_address)]
"""A host and a port, or a port alone."""


class Normalise(Settings):
    """The cold time to which replies are shifted. `partywall gateway --calibrate` measures it."""

    first_token_seconds: tuple[tuple[Annotated[int, Field(ge=0)], Annotated[float, Field(gt=0)]], ...]
    """Pairs of a request's size in bytes and its cold time to the first token."""
    seconds_per_output_token: float = Field(ge=0)
    """For replies that are not streamed, whose first token cannot be seen."""

    @field_validator("first_token_seconds")
    @classmethod
    def _rising(cls, points: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
        if len(points) < 2 or any(a[0] >= b[0] or a[1] > b[1] for a, b in pairwise(points)):
            raise ValueError("needs two or more [bytes, seconds] pairs in rising order")
        return points


class Marking(Settings):
    """How one backend's requests are isolated."""

    backend: BackendName
    allow_unisolated: tuple[Unisolated, ...] = ()
    """Kinds of request to forward although no marker can lead them."""
    mark_turns: Literal["first", "all", "none"] | None = None
    """Which user turns carry the marker too. By default "first", or "none" on OpenAI and Anthropic."""
    marker_tool: bool = False
    """Lead the tools with one that holds only the marker, so that the first tool's name is covered too."""
    context_tokens: int | None = Field(default=None, ge=256)
    """Refuse prompts that the engine might shorten from the front. By default 4,096 on Ollama, else no limit."""
    bytes_per_token: float = Field(default=3, ge=1)
    """How `context_tokens` is turned into bytes. With 1, no prompt that could be too long passes."""
    public_prefix_files: OneOrMore[ConfigPath] = ()
    """Texts that all tenants may share in the cache, where a request's system text begins with one."""
    public_tool_files: OneOrMore[ConfigPath] = ()
    """JSON lists of tools that such a request may have."""
    _public_texts: tuple[str, ...] = PrivateAttr(())
    _public_tools: tuple[ToolList, ...] = PrivateAttr(())

    @property
    def public_files(self) -> tuple[Path, ...]:
        return self.public_prefix_files + self.public_tool_files

    @property
    def public_texts(self) -> tuple[str, ...]:
        return self._public_texts

    @property
    def public_tools(self) -> tuple[ToolList, ...]:
        return self._public_tools

    @model_validator(mode="after")
    def _read_public_files(self) -> Self:
        """The contents become part of the settings, so that a changed file is a changed upstream."""
        if self.public_tool_files and not self.public_prefix_files:
            raise ValueError("public_tool_files needs public_prefix_files: tools are shared only with a public text")
        self._public_texts = tuple(map(read_public_text, self.public_prefix_files))
        self._public_tools = tuple(map(read_public_tools, self.public_tool_files))
        return self


class Upstream(Marking, Connection):
    name: Name | None = None
    """By default its first model, or "default"."""
    url: Url
    models: OneOrMore[Name] = ()
    """The models that it serves. By default, all that no other upstream lists."""
    api_key_env: VariableName | None = None
    api_key_file: ConfigPath | None = None
    headers_env: dict[HeaderName, VariableName] = Field(default_factory=dict)
    """Headers to add, whose values come from variables."""
    timeout_seconds: float = Field(default=600, gt=0)
    """The longest that it may stay silent."""
    proof_model: Name | None = None
    """By default its first model, or the first that it lists."""
    normalise: Normalise | None = None
    tenant_header: HeaderName | None = None
    """A header that tells the upstream which tenant was authenticated."""
    user_header: HeaderName | None = None
    stream_usage: bool | None = None
    """Ask for token counts in chat streams whose client did not. By default, where the backend is known to need it."""

    @property
    def label(self) -> str:
        return self.name or (self.models[0] if self.models else "default")

    @field_validator("url")
    @classmethod
    def _is_a_base(cls, url: str) -> str:
        parts = urlsplit(url)
        try:
            parts.netloc.encode("idna")
        except UnicodeError:
            raise ValueError("its host is not a valid name") from None
        if route := re.search(r"/(chat/completions|completions|responses|embeddings|messages)/?$", parts.path):
            raise ValueError(f"must be the address that the vendor's SDK is given. Remove {route[0]} from its end")
        return url

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        not_both(self, "api_key_env", "api_key_file")
        return self


class Limits(Settings):
    body_bytes: int = Field(default=20_000_000, gt=0)
    nesting: int = Field(default=64, ge=8, le=200)
    values: int = Field(default=1_000_000, ge=1000)
    """The JSON values in one body."""
    list_items: int = Field(default=20_000, gt=0)
    """The messages, prompts, documents or tools in one request."""
    reply_bytes: int = Field(default=100_000_000, gt=0)
    """For a reply that is not streamed, or one event of a stream."""
    concurrency: int = Field(default=1024, gt=0)
    """Requests in flight, for each tenant on each worker."""
    read_seconds: float = Field(default=60, gt=0)
    """For a client to send a request, or to take more of a reply."""
    idle_seconds: float = Field(default=75, gt=0)
    request_seconds: float = Field(default=3600, gt=0)
    shutdown_seconds: float = Field(default=30, ge=0)


class Allow(Settings):
    """Additions to the allow-lists."""

    fields: dict[ApiName, tuple[Name, ...]] = Field(default_factory=dict)
    query: dict[ApiName, tuple[Name, ...]] = Field(default_factory=dict)
    headers: tuple[HeaderName, ...] = ()
    reply_headers: tuple[HeaderName, ...] = ()
    unknown_fields: Literal["refuse", "drop"] = "refuse"
    """What becomes of a field or query parameter that is on no list. It is never forwarded."""


class Proof(Settings):
    at_start: bool = True
    every_seconds: float | None = Field(default=None, ge=0)
    """The pause between quick proofs, or 0 for no repeats. By default 300, but no repeats on a paid API."""
    required: bool = False
    """Serve only upstreams that are proven."""
    wait_seconds: float = Field(default=6, ge=0)
    """How long the start waits for the proof, which then goes on while requests are served."""
    seconds: float = Field(default=300, gt=0)
    """The time limit for each upstream."""
    prompt_tokens: int | None = Field(default=None, ge=64)
    """By default, a little over the least that the backend caches."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.required and not self.at_start:
            raise ValueError("a required proof must run at start. Remove at_start = false")
        return self


class Gateway(Settings):
    listen: ListenAddress = "127.0.0.1:8800"
    secret_env: VariableName = "PARTYWALL_SECRET"
    secret_file: ConfigPath | None = None
    admin_key_env: VariableName | None = None
    """The key for metrics by tenant, and for asking for a proof."""
    admin_key_file: ConfigPath | None = None
    workers: int = Field(default=1, ge=1, le=256)
    tls_cert: ConfigPath | None = None
    tls_key: ConfigPath | None = None
    upstreams: OneOrMore[Upstream] = Field(alias="upstream")
    tenants: OneOrMore[Tenant] = Field(default=(), alias="tenant")
    any_tenant: bool = False
    """Also serve tenants that a JWT or the front proxy names, and that are not listed."""
    partition: Literal["tenant", "user"] = "tenant"
    jwt: Jwt | None = None
    front_proxy: FrontProxy | None = None
    limits: Limits = Limits()
    allow: Allow = Allow()
    proof: Proof = Proof()

    @model_validator(mode="after")
    def _upstreams_agree(self) -> Self:
        if not self.upstreams:
            raise ValueError("there is no upstream. Add a [gateway.upstream] with a url and a backend")
        if sum(not upstream.models for upstream in self.upstreams) > 1:
            raise ValueError("more than one upstream has no models. List the models of each")
        _each_once("upstream lists the model", (model for upstream in self.upstreams for model in upstream.models))
        labels = [upstream.label for upstream in self.upstreams]
        _each_once("upstream is named", labels)
        for tenant in self.tenants:
            for keys in filter(None, (tenant.upstream_key_env, tenant.upstream_key_file)):
                if not isinstance(keys, dict) and len(labels) > 1:
                    raise ValueError(f"say which upstream tenant {tenant.name}'s key is for: {{ {labels[0]} = ... }}")
                for label in keys if isinstance(keys, dict) else ():
                    if label not in labels:
                        raise ValueError(
                            f"tenant {tenant.name} names no upstream {label}. {did_you_mean(label, labels)}"
                        )
        return self

    @model_validator(mode="after")
    def _tenants_can_authenticate(self) -> Self:
        _each_once("tenant is named", (tenant.name for tenant in self.tenants))
        authenticated_elsewhere = self.jwt or self.front_proxy
        if not self.tenants and not (authenticated_elsewhere and self.any_tenant):
            raise ValueError("there is nobody to serve. Add a [[gateway.tenant]] with a name and api_key_env")
        for tenant in self.tenants:
            if not (authenticated_elsewhere or tenant.has_key or tenant.users):
                raise ValueError(f"tenant {tenant.name} has no key. Add api_key_env, api_key_file or api_key_sha256")
            _each_once(f"user of {tenant.name} is named", (user.name for user in tenant.users))
        return self

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        not_both(self, "secret_env", "secret_file")
        not_both(self, "admin_key_env", "admin_key_file")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self


def _each_once(what: str, names: Iterable[str]) -> None:
    if name := repeated(names):
        raise ValueError(f"more than one {what} {name}. Keep one")
