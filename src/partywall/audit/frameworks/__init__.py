"""The app frameworks that partywall knows.

Each module recognises one from what its server declares, and returns the flows in data/, fitted to that app.
"""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.errors import CheckStoppedError
from partywall.audit.frameworks.recognition import Recognition
from partywall.audit.frameworks.site import Site, User
from partywall.config.app import STEPS
from partywall.config.file import ConfigFile
from partywall.config.framework import FRAMEWORKS, NamedFramework
from partywall.config.model import listed, shown_url
from partywall.errors import InputError
from partywall.wire.fields import merge

_HOW_TO_RECORD = (
    "Record a visit instead: in the browser's developer tools, open Network, send two messages, and export a HAR "
    "file. Then run: partywall init --from-har FILE --typed TEXT --typed TEXT"
)


class UnreachableAppError(InputError):
    """The app gave no answer, so its framework is not known and nothing can be checked."""


async def resolve(file: ConfigFile, tell: Callable[[str], None] = lambda _: None) -> ConfigFile:
    """Return the configuration with the flows of the framework that its `[app]` names, under the file's own keys."""
    app = file.tables.get("app")
    if not isinstance(app, dict) or "framework" not in app:
        return file
    config = file.sections(NamedFramework)
    try:
        async with Site(config, app, file.section(BleedSettings, "check", "session-bleed").keyword) as site:
            found = await _recognise(site, config.app.framework)
    except CheckStoppedError as error:
        raise UnreachableAppError(error.problem, error.remedy) from None
    _refuse_own_addresses(config, found)
    description = site.redactor.foreign(found.description, 300)
    tell(f"Recognised {description}, in {site.requests} requests. {found.warning}".strip())
    if found.table.get("visitors") and site.users[0].key:
        tell("The app has no login, so its users are anonymous visitors whatever keys they send.")
    own = {key: value for key, value in app.items() if key not in ("url", "framework", "choose")}
    own["login"] = [*listed(app.get("login", [])), *listed(found.table.get("login", []))]
    tables = {"app": merge(found.table, own), "identity": _identities(file, site.users, found)}
    return replace(file, tables={**file.tables, **tables})


async def _recognise(site: Site, framework: str) -> Recognition:
    address = shown_url(str(site.url))
    candidates = FRAMEWORKS if framework == "auto" else [framework]
    await site.connect()
    found = await _first_match(site, candidates)
    if not found and await site.move_to_app():
        found = await _first_match(site, candidates)
    if found:
        return found
    if site.refused:
        problem = f"{address} refused the requests of {site.users[0].name}, so no framework was recognised."
        remedy = "Give each user's bearer token with --key-env. For ADK's server, also give each one's id with --user."
        raise InputError(problem, f"{remedy} {_HOW_TO_RECORD}")
    what = "No framework that partywall knows was" if framework == "auto" else f"{framework} was not"
    raise InputError(f"{what} recognised at {address}.", f"Check the address, with its path. {_HOW_TO_RECORD}")


def _refuse_own_addresses(config: NamedFramework, found: Recognition) -> None:
    """An identity's url takes the place of the app's alone, so the framework's other routes would pass it by."""
    elsewhere = [each.name for each in config.identities if each.url and each.may_call(config.app.name)]
    requests = [request for step in STEPS for request in listed(found.table.get(step, []))]
    urls = {request.get("url") if isinstance(request, dict) else request for request in requests}
    if elsewhere and urls - {None, found.table.get("url")}:
        problem = f"Identity {elsewhere[0]} has a url of its own, which this framework's routes cannot use."
        raise InputError(problem, "Give all users the one address under [app], or describe the app's flows yourself.")


async def _first_match(site: Site, frameworks: Sequence[str]) -> Recognition | None:
    for name in frameworks:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        try:
            found: Recognition | None = await module.recognise(site)
        except (LookupError, TypeError, ValueError, AttributeError):
            problem = f"The app looks like {name}, but describes itself in a way that partywall cannot read."
            raise InputError(problem, _HOW_TO_RECORD) from None
        if found:
            return found
    return None


def _identities(file: ConfigFile, users: Sequence[User], found: Recognition) -> list[dict[str, Any]]:
    """Return the file's identities, with each key put to the use that the framework has for it."""
    by_name = {user.name: user for user in users}
    ids = dict(zip(by_name, found.user_ids, strict=False))
    tables = []
    for table in file.tables["identity"]:
        name = table["name"].strip()
        fitted = merge(table, {"values": {"user": ids[name]}} if name in ids else {})
        tables.append(_with_password(fitted, by_name[name]) if found.by_password and name in by_name else fitted)
    return tables


def _with_password(table: dict[str, Any], user: User) -> dict[str, Any]:
    if not user.login:
        raise InputError(f"{user.name} has no name and password.", "Put NAME:PASSWORD in each user's variable.")
    keyless = {key: value for key, value in table.items() if key != "api_key_env"}
    if user.key == ":".join(user.login):
        return keyless | {"login_env": table["api_key_env"]}
    if user.key == user.login[1]:
        return merge(keyless, {"values": {"username": user.id}, "values_env": {"password": table["api_key_env"]}})
    return table
