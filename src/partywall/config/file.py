"""The configuration file. Each command validates only the tables that it uses."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from partywall.config.model import did_you_mean, validate
from partywall.errors import InputError
from partywall.textfiles import read_text

DEFAULT_PATH = Path("partywall.toml")
MAX_BYTES = 4_000_000
TABLES = ("app", "audit", "budget", "check", "gateway", "identity", "scan", "target", "watch")

_S = TypeVar("_S", bound=BaseModel)


def read_toml(path: Path, *, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, what=what, max_bytes=MAX_BYTES))
    except tomllib.TOMLDecodeError as error:
        remedy = "Correct that line; text needs straight quotes, and a Windows path single ones."
        raise InputError(f"{path} is not valid TOML: {error}.", remedy) from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.", "Flatten its tables and lists.") from None


@dataclass(frozen=True)
class ConfigFile:
    tables: Mapping[str, Any] = field(repr=False)
    source: str = "configuration"
    folder: Path = Path()

    def __post_init__(self) -> None:
        for name in self.tables:
            if name not in TABLES:
                raise InputError(f"{self.source}: unknown table or setting {name}.", did_you_mean(name, TABLES))

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        if not path.exists():
            remedy = "Write one with `partywall init`, or give the path of yours (to a command, with -c)."
            raise InputError(f"The configuration {path} does not exist.", remedy)
        return cls(read_toml(path, what="configuration"), str(path), path.parent)

    def with_flags(self, table: str, flags: Mapping[str, Any]) -> "ConfigFile":
        """Lay the flags that were given over a table. What is no table stays, so that validation names it."""
        settings = self.tables.get(table, {})
        if isinstance(settings, dict):
            settings = settings | {name: value for name, value in flags.items() if value is not None}
        return replace(self, tables={**self.tables, table: settings})

    def section(self, model: type[_S], *path: str) -> _S:
        """Validate the table at `path`, such as ("check", "prefix-cache"). An absent table is an empty one."""
        data: Any = self.tables
        for step in path:
            data = data.get(step, {}) if isinstance(data, Mapping) else data
        return validate(model, data, source=self.source, table=".".join(path), folder=self.folder)

    def sections(self, model: type[_S]) -> _S:
        """Validate a model whose fields are top-level tables."""
        names = [spec.alias or name for name, spec in model.model_fields.items()]
        data = {name: self.tables[name] for name in names if name in self.tables}
        return validate(model, data, source=self.source, folder=self.folder)
