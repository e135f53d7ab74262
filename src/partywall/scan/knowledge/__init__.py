"""What the scanner knows of frameworks and libraries: the data files of each language, and the user's rows."""

import fnmatch
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources
from typing import Any, Generic, TypeVar

from partywall.config.scan import Framework, Rows, Service, Stateful
from partywall.scan import ir
from partywall.scan.language import Language

UNKNOWN_PACKAGE = "?"
_T = TypeVar("_T")


def _data(language: str, name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__name__).joinpath(language, f"{name}.toml").read_text(encoding="utf-8"))


@cache
def _built_in(language: str) -> tuple[Rows, dict[str, Any]]:
    return Rows.model_validate(_data(language, "frameworks") | _data(language, "libraries")), _data(language, "calls")


@cache
def _compiled(patterns: tuple[str, ...], shape: str) -> re.Pattern[str]:
    choices = "|".join(re.escape(pattern).replace(r"\*", "[^.]*") for pattern in patterns)
    return re.compile(shape.format(choices or "(?!)"))


def ends_with(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether the last parts of a dotted name match one of the patterns."""
    matches = _compiled(patterns, "(?:{})").fullmatch
    start = len(name)
    while start > 0:
        start = name.rfind(".", 0, start)
        if matches(name, start + 1):
            return True
    return False


def comes_from(name: str, packages: tuple[str, ...]) -> bool:
    return bool(_compiled(packages, r"(?:{})(?:\.|$)").match(name))


def has_signature(framework: Framework, name: str, parameters: Sequence[ir.Parameter]) -> bool:
    """A pattern may spell the parameters' names, or the first one's type."""
    if not parameters or not framework.signatures:
        return False
    spellings = [f"{name}({', '.join(parameter.name for parameter in parameters)})"]
    if isinstance(first := parameters[0].annotation, ir.Name | ir.Attribute):
        spellings.append(f"{name}(: {first.name})")
    return any(fnmatch.fnmatchcase(spelt, f"{pattern}*") for pattern in framework.signatures for spelt in spellings)


class _Index(Generic[_T]):
    """Finds the things that have a pattern for a name. Most names are ruled out by their last part alone."""

    def __init__(self, items: Iterable[tuple[_T, tuple[str, ...]]]) -> None:
        self._items = list(items)
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._wild: dict[int, tuple[str, ...]] = {}
        for number, (_, patterns) in enumerate(self._items):
            endings = [pattern.rpartition(".")[2] for pattern in patterns]
            for ending in endings:
                self._exact[ending].add(number)
            if wild := tuple(ending for ending in endings if "*" in ending):
                self._wild[number] = wild
        self._any_wild = _compiled(tuple(ending for wild in self._wild.values() for ending in wild), "(?:{})$")
        self._candidates = cache(self._candidates_for)

    def _candidates_for(self, ending: str) -> list[int]:
        wild = self._wild if self._any_wild.match(ending) else ()
        return sorted({*self._exact.get(ending, ()), *(at for at in wild if ends_with(ending, self._wild[at]))})

    def find(self, name: str) -> list[_T]:
        candidates = self._candidates(name.rpartition(".")[2])
        return [self._items[at][0] for at in candidates if ends_with(name, self._items[at][1])] if candidates else []


class Knowledge:
    """Answers are remembered by name, since the same few names come up again and again."""

    def __init__(self, language: Language, extra: Rows) -> None:
        built_in, calls = _built_in(language.name)
        self._lists: dict[str, tuple[str, ...]] = defaultdict(tuple)
        self._lists.update((name, tuple(names)) for name, names in calls.items() if isinstance(names, list))
        self._functions = {name: operation for operation, names in calls["functions"].items() for name in names}
        self.methods: dict[str, str] = {
            name: operation for operation, names in calls["methods"].items() for name in names
        }
        """What each method of a built-in container or string does."""
        self._standard = language.standard_packages
        self._libraries: set[str] = set()
        self.frameworks = extra.framework + built_in.framework
        self._framework_packages = tuple(name for row in built_in.framework for name in row.packages)
        self._traits = _Index((trait, names) for trait, names in self._lists.items() if "_packages" not in trait)
        self._stateful = _Index((row, row.made_by) for row in extra.stateful + built_in.stateful)
        self._services = _Index((row, row.talks + row.writes + row.reads) for row in extra.service + built_in.service)
        self._decorators = _Index((row, row.decorators) for row in self.frameworks)
        self._registrars = _Index((row, row.registrars) for row in self.frameworks)
        self.frameworks_calling = cache(self._frameworks_calling)
        self._listed_origin = cache(self._origin)
        self.may_hold_project_objects = cache(self._may_hold_project_objects)
        self.is_pure = cache(self._is_pure)
        self.service = cache(self._service)
        self.stateful = cache(self._stateful_rows)
        self.traits = cache(self._traits_of)

    def _traits_of(self, name: str) -> frozenset[str]:
        """The lists of calls.toml that the name is in."""
        return frozenset(self._traits.find(name))

    def _frameworks_calling(self, name: str, decorates: bool) -> list[Framework]:
        return (self._decorators if decorates else self._registrars).find(name)

    def operation(self, name: str) -> str | None:
        """What a built-in or standard function does with containers."""
        return self._functions.get(name)

    def _is_pure(self, name: str) -> bool:
        return comes_from(name, self._lists["pure_packages"])

    def origin(self, name: str) -> str:
        """One of model, framework, standard, other, library and project.

        `library` is a package that nothing is known of. `project` is whatever may be in a file that was not scanned.
        """
        origin = self._listed_origin(name)
        return "library" if origin == "project" and name.partition(".")[0] in self._libraries else origin

    def note_library(self, name: str) -> None:
        self._libraries.add(name.partition(".")[0])

    def _may_hold_project_objects(self, name: str) -> bool:
        """Whether what this name gives may be an object of the project's, as what a registry or a queue gives is."""
        return (
            self.origin(name) in ("project", "library")
            or comes_from(name, self._lists["pass_through_packages"])
            or name.startswith("app.")
        )

    def _origin(self, name: str) -> str:
        if comes_from(name, self._framework_packages):
            return "framework"
        if comes_from(name, self._lists["model_packages"]) and not comes_from(name, self._lists["own_packages"]):
            return "model"
        if name.partition(".")[0] in self._standard:
            return "standard"
        return "other" if comes_from(name, self._lists["other_packages"]) else "project"

    def _stateful_rows(self, name: str) -> list[Stateful]:
        return [row for row in self._stateful.find(name) if self._may_be(name, row.packages)]

    def _service(self, name: str) -> Service | None:
        return next((row for row in self._services.find(name) if self._may_be(name, row.packages)), None)

    def _may_be(self, name: str, packages: tuple[str, ...]) -> bool:
        # A client that the project imports from a file we were not given still has the vendor's method names.
        unresolved_client = self._listed_origin(name) == "project" and ".beta." in name
        return not packages or comes_from(name, packages) or unresolved_client
