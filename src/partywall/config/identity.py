"""`[[identity]]`: one of the operator's own callers."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from partywall.config.aws import AwsKeys, Region, keys_from_env, keys_from_profile, require_botocore
from partywall.config.browser import BrowserState, read_browser_state
from partywall.config.model import ConfigPath, Name, OneOrMore, Settings, Url, not_both
from partywall.config.secrets import VariableName, secret_from_env, secret_from_file
from partywall.errors import InputError

_SHORTEST_PRIVATE_TEXT = 8
_SENSITIVE_NAME = re.compile(r"auth|key|token|secret|cookie|pass|salt|sign|session|credential", re.IGNORECASE)


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise ValueError("a header needs a plain name and a value without line breaks")
    return headers


Headers = Annotated[dict[str, str], AfterValidator(_check_headers)]


class Identity(Settings):
    name: Name
    tenant: Name | None = None
    """Identities of one tenant may share a prefix cache. By default, the name."""
    api_key_env: VariableName | None = None
    api_key_file: ConfigPath | None = None
    login_env: VariableName | None = None
    """A variable that holds NAME:PASSWORD, for an app's {{username}} and {{password}}."""
    aws_access_key_id_env: VariableName | None = None
    aws_secret_access_key_env: VariableName | None = None
    aws_session_token_env: VariableName | None = None
    aws_profile: Name | None = None
    """A profile that holds keys, in the AWS credentials or config file."""
    aws_region: Region | None = None
    targets: tuple[Name, ...] | None = None
    """The targets that it may call. By default, all."""
    url: Url | None = None
    model: Name | None = None
    headers: Headers = Field(default_factory=dict, repr=False)
    headers_env: Annotated[dict[str, VariableName], AfterValidator(_check_headers)] = Field(default_factory=dict)
    """Headers whose values come from variables."""
    body: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    body_env: dict[str, VariableName] = Field(default_factory=dict)
    """Body fields whose values come from variables."""
    values: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    """Its own placeholders for an app's requests, such as { email = "a@example.com" } for {{email}}."""
    values_env: dict[str, VariableName] = Field(default_factory=dict)
    """Placeholders whose values come from variables, such as a password."""
    private_text: OneOrMore[str] = Field(default=(), repr=False, max_length=50)
    """Text that only its account holds. It must be shown this text, and no other identity may be."""
    private_text_env: OneOrMore[VariableName] = ()
    """Variables that each hold such a text."""
    browser_state: ConfigPath | None = None
    """A saved sign-in for the browser driver, as Playwright's storage state."""
    client_cert: ConfigPath | None = None
    client_key: ConfigPath | None = None
    labels: dict[Name, Name] = Field(default_factory=dict)
    """Where it belongs at the provider, such as { account = "a", region = "eu" }."""

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        not_both(self, "api_key_env", "api_key_file")
        pair = (self.aws_access_key_id_env, self.aws_secret_access_key_env)
        if (any(pair) or self.aws_session_token_env) and not all(pair):
            raise ValueError("give both aws_access_key_id_env and aws_secret_access_key_env")
        if sum(map(bool, (self.api_key_env or self.api_key_file, all(pair), self.aws_profile))) > 1:
            raise ValueError("give only one of an API key, AWS key variables and aws_profile")
        return self

    @property
    def tenant_name(self) -> str:
        return self.tenant or self.name

    @property
    def value_names(self) -> set[str]:
        return {*self.values, *self.values_env, *(("username", "password") if self.login_env else ())}

    @property
    def declares_text(self) -> bool:
        return bool(self.private_text or self.private_text_env)

    def may_call(self, target_name: str) -> bool:
        return self.targets is None or target_name in self.targets

    def credentials(self) -> "Credentials":
        """Read its variables and files."""
        purpose = f"identity {self.name}"
        key = None
        if self.api_key_env:
            key = secret_from_env(self.api_key_env, purpose=purpose)
        elif self.api_key_file:
            key = secret_from_file(self.api_key_file, purpose=purpose)
        headers, body, values = (
            {name: secret_from_env(variable, purpose=purpose) for name, variable in table.items()}
            for table in (self.headers_env, self.body_env, self.values_env)
        )
        secrets = [key or "", *headers.values(), *body.values(), *values.values()]
        secrets += [secret for table in (self.headers, self.body, self.values) for secret in _sensitive(table)]
        if self.login_env:
            login = secret_from_env(self.login_env, purpose=purpose)
            values["username"], colon, values["password"] = login.partition(":")
            if not colon:
                raise InputError(f"The login_env of {purpose} holds no password.", "Put NAME:PASSWORD in it.")
            secrets.append(values["password"])
        aws = self._aws_keys(purpose)
        secrets += aws.secrets if aws else []
        state = read_browser_state(self.browser_state) if self.browser_state else None
        secrets += state.secrets if state else []
        # A bearer token is also echoed without its scheme.
        secrets += [secret.rpartition(" ")[2] for secret in secrets]
        private = self._private_text(purpose)
        secrets += [form for text in private for form in (text, text.lower(), text.upper(), text.title())]
        public = (self.name, self.tenant_name, "")
        hidden = tuple(secret for secret in secrets if secret not in public or secret == key)
        sent = (key, self.headers | headers, self.body | body)
        return Credentials(*sent, hidden, self.values | values, aws, state, private)

    def _private_text(self, purpose: str) -> tuple[str, ...]:
        from_env = (secret_from_env(variable, purpose=purpose) for variable in self.private_text_env)
        texts = tuple(unicodedata.normalize("NFKC", text).strip() for text in (*self.private_text, *from_env))
        if any(sum(map(str.isalnum, text)) < _SHORTEST_PRIVATE_TEXT for text in texts):
            problem = f"A private_text of {purpose} is so short that it could turn up by chance."
            raise InputError(problem, f"Give text with at least {_SHORTEST_PRIVATE_TEXT} letters or digits.")
        return texts

    def _aws_keys(self, purpose: str) -> AwsKeys | None:
        if self.aws_profile:
            keys = keys_from_profile(self.aws_profile, purpose=purpose)
        elif self.aws_access_key_id_env and self.aws_secret_access_key_env:
            variables = self.aws_access_key_id_env, self.aws_secret_access_key_env, self.aws_session_token_env
            keys = keys_from_env(*variables, purpose=purpose)
        else:
            return None
        require_botocore(purpose)
        return keys


@dataclass(frozen=True, repr=False)
class Credentials:
    """All that a caller sends to say who it is."""

    api_key: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: dict[str, Any] = field(default_factory=dict)
    secrets: tuple[str, ...] = field(default=(), compare=False)
    values: dict[str, Any] = field(default_factory=dict)
    aws: AwsKeys | None = None
    browser_state: BrowserState | None = None
    private_text: tuple[str, ...] = field(default=(), compare=False)


def _sensitive(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _sensitive(value)
        elif isinstance(value, str) and (_SENSITIVE_NAME.search(name) or len(value) >= 24):
            yield value
