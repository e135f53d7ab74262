"""A configuration from command-line flags, or a file with flags laid over it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partywall.config.file import DEFAULT_PATH, ConfigFile
from partywall.errors import InputError


@dataclass(frozen=True)
class AppFlags:
    url: str | None = None
    framework: str | None = None
    choices: Sequence[str] = ()
    user_ids: Sequence[str] = ()


def config_from_flags(
    path: Path | None,
    *,
    url: str | None,
    model: str | None,
    api: str | None,
    key_variables: Sequence[str],
    budget: Mapping[str, float | None],
    app: AppFlags,
) -> ConfigFile:
    if app.url is not None:
        if path or url or model or api:
            raise InputError("--app takes no -c, --url, --model or --api.", "Give either --app or those.")
        file = ConfigFile(_app_tables(app, key_variables), "flags")
    elif app.framework or app.choices or app.user_ids:
        raise InputError("--framework, --choose and --user go with --app.", "Add --app, or set them in the file.")
    elif url is None:
        if model or api or key_variables:
            remedy = "Add --url, or set them in the file. --key-env also goes with --app."
            raise InputError("--model, --api and --key-env go with --url.", remedy)
        file = ConfigFile.read(path or DEFAULT_PATH)
    elif path:
        raise InputError("--url and -c both say what to audit.", "Give only one of them.")
    elif not model or len(key_variables) < 2:
        remedy = "For example: --model smol --key-env ACME_KEY --key-env GLOBEX_KEY"
        raise InputError("--url needs --model, and --key-env once for each of two tenants.", remedy)
    else:
        # Numbered, not named after the variable: what was typed there may be a key.
        identities = [{"name": f"tenant-{n}", "api_key_env": name} for n, name in enumerate(key_variables, 1)]
        target = {"url": url, "model": model, "api": api or "openai-chat"}
        file = ConfigFile({"target": target, "identity": identities}, "flags")
    return file.with_flags("budget", budget)


def _app_tables(app: AppFlags, key_variables: Sequence[str]) -> dict[str, Any]:
    if str(app.url).startswith(("ws:", "wss:")):
        remedy = "Describe its frames in a file, as docs/frameworks.md shows, or use `partywall init --from-har`."
        raise InputError("A WebSocket does not say what it expects, so --app cannot recognise it.", remedy)
    if 1 in (len(key_variables), len(app.user_ids)):
        remedy = "Give each of two users or more a --key-env, or give none for two anonymous visitors."
        raise InputError("One user cannot show a leak between users.", remedy)
    if key_variables and app.user_ids and len(key_variables) != len(app.user_ids):
        raise InputError("--user and --key-env differ in number.", "Give one --user for each --key-env, in order.")
    kind, count = ("user", len(key_variables)) if key_variables else ("visitor", len(app.user_ids) or 2)
    identities: list[dict[str, Any]] = [{"name": f"{kind}-{n}"} for n in range(1, count + 1)]
    for identity, variable in zip(identities, key_variables, strict=False):
        identity["api_key_env"] = variable
    for identity, user_id in zip(identities, app.user_ids, strict=False):
        identity.update(name=user_id, values={"user": user_id})
    table = {"url": app.url, "framework": app.framework or "auto", "choose": list(app.choices)}
    return {"app": table, "identity": identities}
