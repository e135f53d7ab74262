"""Run an audit, and fail the test unless it passes."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from partywall._api import ConfigSource, run_audit_async
from partywall.audit.checks.session_bleed.scenarios import SCENARIOS
from partywall.config.file import DEFAULT_PATH
from partywall.findings import ExitStatus, Result
from partywall.report import render
from partywall.report.wording import printable
from partywall.testing._functions import parameters_of
from partywall.testing._hosting import Kind, hosted, kind_of
from partywall.testing._recording import RecordingModel

_CHECK = "session-bleed"
_DOCUMENTS = "document-leak"
_Identities = Mapping[str, str] | Sequence[Mapping[str, Any]]
# One instance takes one event at a time and never hears of a hang-up. A function is told who is calling.
_CANNOT_HAPPEN: dict[Kind | None, tuple[str, ...]] = {"lambda": ("overlap", "hang-up"), "function": ("anonymous",)}


def assert_no_session_bleed(
    app: Callable[..., Any] | str,
    *,
    path: str = "/chat",
    identities: _Identities | None = None,
    model: RecordingModel | None = None,
    kind: Kind | None = None,
    check: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Result:
    """Fail on a leak between users of `app`, and also where the check is inconclusive.

    `app` is an ASGI or WSGI app, a Lambda handler, a function, or the address of a running app's chat route.
    `identities` gives each user's bearer token, or is a list of [[identity]] tables.
    `check` holds the settings of [check.session-bleed], and other keywords those of [app], such as `body`.
    With `documents`, it also runs document-leak, whose settings are in `document_check`.
    """
    __tracebackhide__ = True
    return _passed(_complete(_audit_app(app, path, identities, model, kind, check or {}, settings)))


async def assert_no_session_bleed_async(
    app: Callable[..., Any] | str,
    *,
    path: str = "/chat",
    identities: _Identities | None = None,
    model: RecordingModel | None = None,
    kind: Kind | None = None,
    check: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Result:
    """`assert_no_session_bleed`, with an async app running in the caller's event loop."""
    __tracebackhide__ = True
    return _passed(await _audit_app(app, path, identities, model, kind, check or {}, settings))


def assert_isolated(
    config: ConfigSource = DEFAULT_PATH,
    *,
    checks: Sequence[str] = (),
    require: Sequence[str] = (),
) -> Result:
    """Fail unless `partywall audit` would exit with status 0. `config` is a file's path, or its tables."""
    __tracebackhide__ = True
    return _passed(_complete(run_audit_async(config, checks=checks, require=require)))


async def _audit_app(
    app: Callable[..., Any] | str,
    path: str,
    identities: _Identities | None,
    model: RecordingModel | None,
    declared: Kind | None,
    check: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> Result:
    settings = dict(settings)
    document_check = settings.pop("document_check", {})
    kind = None if isinstance(app, str) else kind_of(app, declared)
    table, people = _app_and_identities(app, kind, identities)
    if "send" in settings:
        del table["body"]
    if model:
        table["recorder"] = model.url
    chats = "send" in settings or settings.get("body", True)
    checks = [_CHECK] * bool(chats or "documents" not in settings) + [_DOCUMENTS] * ("documents" in settings)
    check_tables = {_CHECK: _check_defaults(kind) | dict(check), _DOCUMENTS: dict(document_check)}
    async with hosted(app, kind) if kind and callable(app) else nullcontext() as origin:
        table["url"] = f"{origin}/{path.lstrip('/')}" if origin else app
        tables = {"app": table | settings, "identity": people, "check": check_tables}
        return await run_audit_async(tables, checks=checks, require=checks)


def _app_and_identities(
    app: Callable[..., Any] | str, kind: Kind | None, identities: _Identities | None
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the default [app] table, and the [[identity]] tables."""
    table: dict[str, Any] = {"body": {"message": "{{message}}", "conversation": "{{conversation}}"}}
    people = _tables({"alice": "alice", "bob": "bob"} if identities is None else identities)
    if kind == "function" and callable(app):
        table = {"body": {field: "{{" + field + "}}" for field in parameters_of(app)}, "reply": "$.answer"}
        people = _function_users(people, add_tenants=identities is None and "tenant" in table["body"])
    # A function is told who is calling, and made-up tokens may be ignored. The name is then the only credential.
    if kind == "function" or identities is None:
        table["secrets"] = ["identity", "tenant", *(name for person in people for name in person.get("values", ()))]
    return table, people


def _check_defaults(kind: Kind | None) -> dict[str, Any]:
    """An app in this process has no real users. A function or handler is taken to be done when it returns."""
    scenarios = [name for name in SCENARIOS if name not in _CANNOT_HAPPEN.get(kind, ())]
    wait = {"memory_wait_seconds": 0} if kind in ("function", "lambda") else {}
    return {"scenarios": scenarios, "look_alike_users": kind is not None} | wait


def _tables(identities: _Identities) -> list[dict[str, Any]]:
    if isinstance(identities, Mapping):
        return [{"name": name, "headers": {"Authorization": f"Bearer {token}"}} for name, token in identities.items()]
    return [dict(table) for table in identities]


def _function_users(people: list[dict[str, Any]], *, add_tenants: bool) -> list[dict[str, Any]]:
    if add_tenants:
        # Two colleagues, and a namesake elsewhere: a key that lacks either the user or the tenant joins two of them.
        trio = (("alice", "acme"), ("bob", "acme"), ("alice", "globex"))
        return [{"name": f"{user}@{tenant}", "tenant": tenant, "values": {"user": user}} for user, tenant in trio]
    return [person | {"values": {"user": person.get("name"), **person.get("values", {})}} for person in people]


def _complete(audit: Coroutine[Any, Any, Result]) -> Result:
    """Run the audit to its end, also in an async test whose own event loop is busy with that test."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, audit).result()
    # A loop of its own leaves the thread's current one in place for other tests.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(audit)


def _passed(result: Result) -> Result:
    __tracebackhide__ = True
    if result.exit_status is ExitStatus.CLEAN:
        return result
    worst = next((finding for finding in result.findings if finding.verdict is result.verdict), None)
    headline = printable(worst.summary) if worst else "A check was skipped."
    raise AssertionError(f"{result.verdict}: {headline}\n\n{render(result, 'text')}")
