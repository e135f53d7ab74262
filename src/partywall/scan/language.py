"""What a front end gives the scanner. A scan makes one program of each language's files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from partywall.scan import ir
from partywall.scan.sources import Source


class Modules(Protocol):
    """Which scanned file an import means. A module is named by any key that the front end likes."""

    def resolve(self, importer: Source, specifier: str) -> Hashable | None:
        """The module, or None if it is not among the scanned files."""

    def source_of(self, module: Hashable) -> Source | None:
        """Its file. A package may have none."""

    def submodule(self, module: Hashable, name: str) -> Hashable | None:
        """The module that is a member of this package, in a language that has such."""


class Language(ABC):
    name: str
    """Also the folder of its knowledge."""
    suffixes: tuple[str, ...]
    builtins: frozenset[str]
    """Names that need no import. They are known as `builtins.NAME`."""
    standard_packages: frozenset[str]
    options_are_keywords = False
    """Whether a library takes its named arguments as the fields of an object literal."""

    has_default_exports = False
    registers_by_call = False
    """Whether handlers are passed to calls, in any file and often inside a wrapper, instead of being decorated."""

    @abstractmethod
    def read(self, path: Path, max_bytes: int) -> Source | None:
        """The file's code, or None if it is no part of the program. Raises UnreadableError."""

    @abstractmethod
    def lower(self, source: Source) -> ir.Module:
        """Raises UnreadableError."""

    def check(self, source: Source) -> None:
        """Raises UnreadableError if `lower` would. It is asked of each file that the analysis did not need."""
        self.lower(source)

    @abstractmethod
    def modules(self, sources: Sequence[Source], origin: Callable[[str], str]) -> Modules:
        """`origin` says of a dotted name whether it is a known library's; see `Knowledge.origin`."""

    @abstractmethod
    def imported_names(self, source: Source) -> Iterable[str]:
        """The dotted names that a file imports, found without parsing it."""

    @abstractmethod
    def defined_names(self, source: Source) -> Iterable[str]:
        """The names of the methods that a file may define, found without parsing it."""

    @abstractmethod
    def comments(self, source: Source) -> Iterator[tuple[int, bool, str]]:
        """Each comment's line, whether it stands alone there, and its text."""

    def is_generated(self, path: Path, top: Path) -> bool:
        """Whether a tool wrote this file, by its path within the folder that is scanned."""
        return False

    def is_library(self, importer: Source, specifier: str) -> bool:
        """Whether an import that is not among the scanned files is certainly none of the project's own code."""
        return False

    def shape(self, node: ir.Node) -> str:
        """The part of a fingerprint that tells apart objects of one name. It must never change between releases."""
        return ir.dotted(node) if isinstance(node, ir.Call) else type(node).__name__
