"""Which scanned file an import means: by a relative path, an alias in tsconfig.json, or a workspace's name."""

import json
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from partywall.scan.javascript.reading import SUFFIXES
from partywall.scan.sources import Source

_USUAL_ALIAS = re.compile(r"[@~#]/|~(?=\w)|\$(?=lib/)|(?=src/)|@(?=(?:app|configs?|lib|services|src|utils)/)")
_REGISTRY = re.compile(r"(?:node|npm|jsr):|https://[^/]+/(?:x/)?|(?<=\w)@[^/]*")
_COMMENT_OR_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=\s*[}\]])', re.DOTALL)
_MOST_EXTENDS = 5


def external_name(specifier: str) -> str:
    """Spell a specifier as a dotted name: `@langchain/core` is `langchain.core`, and `./db.js` is `project.db`."""
    is_own = specifier.startswith((".", "/")) or _USUAL_ALIAS.match(specifier)
    path = re.sub(r"\.[cm]?[jt]sx?$", "", specifier) if is_own else _REGISTRY.sub("", specifier)
    parts = [word for part in path.split("/") if (word := re.sub(r"\W", "_", part.lstrip("@~#$.")))]
    return ".".join(["project", *(parts or ["index"])] if is_own else parts)


class ScriptModules:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._files = {_absolute(source.path): source for source in sources}
        self._resolve = cache(self._resolve_from)
        self._aliases = cache(self._aliases_for)

    def resolve(self, importer: Source, specifier: str) -> Hashable | None:
        return self._resolve(_absolute(importer.path).parent, specifier)

    def source_of(self, module: Hashable) -> Source | None:
        return module if isinstance(module, Source) else None

    def submodule(self, module: Hashable, name: str) -> Hashable | None:
        return None

    def _resolve_from(self, folder: Path, specifier: str) -> Source | None:
        return next(filter(None, map(self._file_at, self._candidates(folder, specifier))), None)

    def _candidates(self, folder: Path, specifier: str) -> Iterator[Path]:
        if specifier.startswith("."):
            yield folder / specifier
            return
        for pattern, target in self._aliases(folder):
            head, star, tail = pattern.partition("*")
            if specifier == pattern or (star and specifier.startswith(head) and specifier.endswith(tail)):
                yield Path(target.replace("*", specifier[len(head) : len(specifier) - len(tail)]))
        if alias := _USUAL_ALIAS.match(specifier):
            # A bundler's own configuration is code, so the usual meanings of its aliases are tried instead.
            rest = specifier[alias.end() :]
            yield from (base / rest for parent in (folder, *folder.parents) for base in (parent / "src", parent))
        name = "/".join(specifier.split("/")[: 1 + specifier.startswith("@")])
        if package := self._workspaces.get(name):
            home, main = package
            rest = specifier[len(name) + 1 :]
            yield from (home / rest, home / "src" / rest)
            yield from () if rest else (home / main,)

    def _file_at(self, path: Path) -> Source | None:
        path = _absolute(path)
        # TypeScript imports a file by the name that it will have once it is compiled.
        stem = str(path.with_suffix("")) if path.suffix in SUFFIXES else str(path)
        names = (path, *(Path(f"{start}{suffix}") for start in (stem, f"{path}/index") for suffix in SUFFIXES))
        return next(filter(None, map(self._files.get, names)), None)

    def _aliases_for(self, folder: Path) -> list[tuple[str, str]]:
        """Return the patterns that apply in a folder, each with the path that it stands for."""
        found = [] if folder == folder.parent else self._aliases(folder.parent)
        imports = _as_table(_read(folder / "package.json").get("imports"))
        found = [(key, str(folder / path)) for key, path in imports.items() if isinstance(path, str)] + found
        return [*_paths_in(folder / "tsconfig.json"), *_paths_in(folder / "jsconfig.json"), *found]

    @cached_property
    def _workspaces(self) -> dict[str, tuple[Path, str]]:
        folders = {folder for path in self._files for folder in path.parents}
        manifests = ((folder, _read(folder / "package.json")) for folder in sorted(folders))
        return {str(each["name"]): (folder, str(each.get("main", ""))) for folder, each in manifests if "name" in each}


def _paths_in(file: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    config = _read(file)
    options = _as_table(config.get("compilerOptions"))
    base = file.parent / str(options.get("baseUrl", "."))
    for pattern, targets in _as_table(options.get("paths")).items():
        yield from ((pattern, str(base / str(target))) for target in (targets if isinstance(targets, list) else ()))
    if "baseUrl" in options:
        yield "*", str(base / "*")
    if isinstance(parent := config.get("extends"), str) and parent.startswith(".") and depth < _MOST_EXTENDS:
        yield from _paths_in(file.parent / f"{parent.removesuffix('.json')}.json", depth + 1)


def _read(file: Path) -> dict[str, Any]:
    """Return a manifest that may hold comments. One that cannot be read names nothing."""
    try:
        text = file.read_text(encoding="utf-8-sig") if file.is_file() else "{}"
        # A comma may be the last of its list only once a comment after it has gone.
        for _ in range(2):
            text = _COMMENT_OR_LAST_COMMA.sub(lambda match: match[1] or "", text)
        return _as_table(json.loads(text))
    except (OSError, ValueError, RecursionError):
        return {}


def _as_table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - links stay unresolved, as they do in findings
