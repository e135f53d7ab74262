"""Isolate the arguments of an SDK call."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal

from partywall.catalogue import BACKENDS
from partywall.config.gateway import Allow, ApiName, BackendName, Marking
from partywall.config.model import did_you_mean, validate
from partywall.config.secrets import secret_from_env
from partywall.errors import InputError
from partywall.isolate._arguments import MAX_DEPTH, CallArguments
from partywall.isolate._replies import Concealer
from partywall.policy.apis import CHAT
from partywall.policy.fields import FIELDS
from partywall.policy.isolation import Isolated, Isolation, Rights
from partywall.policy.keyring import Keyring, Signer, scope_of
from partywall.policy.marking import Marker
from partywall.policy.references import not_found
from partywall.policy.replies import ReplyFilter


class Isolator:
    """Isolates the requests of one tenant, or of one user within it. It is cheap to make, and safe to share.

    The partitions are those that a gateway with the same secret would use. `options` are the gateway's upstream
    settings allow_unisolated, mark_turns, marker_tool, context_tokens, bytes_per_token, public_prefix_files and
    public_tool_files. Those files are read when the Isolator is made.
    """

    def __init__(
        self,
        tenant: str,
        *,
        backend: BackendName,
        user: str | None = None,
        group: str | None = None,
        secret: str | None = None,
        own_key: bool = False,
        allow_fields: Collection[str] = (),
        unknown_fields: Literal["refuse", "drop"] = "refuse",
        **options: Any,
    ) -> None:
        for name, value in {"tenant": tenant, "user": user, "group": group}.items():
            if not (isinstance(value, str) and value.strip()) and (value is not None or name == "tenant"):
                raise InputError(f"The {name} is empty, or is not text.", "Pass the name that authentication gave you.")
        self._settings = validate(Marking, {"backend": backend, **options}, source="Isolator")
        allow = validate(Allow, {"unknown_fields": unknown_fields}, source="Isolator")
        if secret is None:
            secret = secret_from_env("PARTYWALL_SECRET", purpose="partywall.isolate")
        self._keyring = Keyring(secret)
        self._owner = scope_of(tenant, user)
        self._rights = Rights(scope_of(tenant, user, group), self._owner, may_refer=own_key)
        more_fields = dict.fromkeys(FIELDS, allow_fields)
        self._isolation = Isolation(
            self._keyring,
            self._settings,
            more_fields=more_fields,
            max_depth=MAX_DEPTH,
            drops_unknown=allow.unknown_fields == "drop",
        )

    def isolate(self, request: Mapping[str, Any], api: ApiName = "openai-chat") -> dict[str, Any]:
        """Return the keyword arguments to pass to the SDK in place of `request`, or raise RefusedError."""
        arguments = CallArguments(request, _checked(api), marked=self._isolation.uses_marker(api))
        arguments.scope_idempotency_key(partial(self._keyring.idempotency_key, self._owner))
        signer = None if self._rights.may_refer else self._signer()
        self._isolation.apply(api, arguments.body, self._rights, signer, may_share=not arguments.has_schema_class)
        return arguments.for_sdk()

    def concealer(self, isolated: Mapping[str, Any]) -> Callable[[Any], Any]:
        """Return a function that takes the marker or salt out of the reply to `isolated`, its events, or an error."""
        salt = (isolated.get("extra_body") or {}).get(BACKENDS[self._settings.backend].field)
        partition = self._keyring.partition(self._rights.scope)
        marked = not salt or salt == self._keyring.public_salt or self._isolation.uses_marker(CHAT)
        return Concealer(ReplyFilter(CHAT, Isolated(partition._replace(salt=salt or partition.salt), marked)))

    def sign_id(self, upstream_id: str) -> str:
        """Return the id to give a client for a stored response, item or message. `isolate` accepts only such ids."""
        return self._signer().sign(upstream_id)

    def open_id(self, signed_id: str) -> str:
        """Return the upstream's id, to fetch or delete with. Raise RefusedError unless it is this caller's."""
        if upstream_id := self._signer().verify(signed_id):
            return upstream_id
        raise not_found(signed_id)

    def _signer(self) -> Signer:
        return Signer(self._keyring, self._owner, "default")


def with_deployment_id(deployment_id: str, request: Mapping[str, Any], api: ApiName = "openai-chat") -> dict[str, Any]:
    """Return `request` with an id ahead of its prompt. It separates deployments that cannot guess each other's id."""
    if not (isinstance(deployment_id, str) and re.fullmatch(r"[!-~]{1,128}", deployment_id)):
        remedy = "Use up to 128 ASCII characters without spaces, such as a random UUID."
        raise InputError("The deployment id is empty, or is not a plain word.", remedy)
    arguments = CallArguments(request, _checked(api), marked=True)
    Marker(f"[{deployment_id}]", api, Marking(backend="generic")).apply(arguments.body)
    return arguments.for_sdk()


def _checked(api: str) -> str:
    if api not in FIELDS:
        raise InputError(f"There is no API named {api}.", did_you_mean(str(api), FIELDS))
    return api
