"""The audit as a function."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from partywall.audit.frameworks import resolve
from partywall.audit.plan import make_plan
from partywall.audit.runner import Audit
from partywall.config.file import DEFAULT_PATH, ConfigFile
from partywall.errors import InputError
from partywall.findings import Result
from partywall.report import add_report

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


async def run_audit_async(
    config: ConfigSource = DEFAULT_PATH,
    *,
    checks: Sequence[str] = (),
    require: Sequence[str] = (),
    alpha: float | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """Run what `partywall audit` runs. `config` is a file's path, or its tables as a mapping.

    Raises InputError for a bad configuration. A failing target gives an inconclusive finding instead.
    """
    file = ConfigFile(config) if isinstance(config, Mapping) else ConfigFile.read(Path(config))
    plan = make_plan(await resolve(file), checks=_names(checks), require=_names(require), alpha=alpha)
    folder = None if out is None else Path(out)
    arguments = [] if isinstance(config, Mapping) else ["-c", os.fspath(config)]
    result = await Audit(plan, out=folder, arguments=arguments).run()
    if folder:
        try:
            await asyncio.to_thread(add_report, folder)
        except InputError as error:
            # Raising would lose the findings.
            logging.getLogger("partywall").warning("%s", error)
    return result


def run_audit(
    config: ConfigSource = DEFAULT_PATH,
    *,
    checks: Sequence[str] = (),
    require: Sequence[str] = (),
    alpha: float | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """`run_audit_async`, for code without an event loop."""
    return asyncio.run(run_audit_async(config, checks=checks, require=require, alpha=alpha, out=out))


def _names(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
