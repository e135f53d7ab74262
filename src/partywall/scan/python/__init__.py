"""The front end for Python."""

import ast
import builtins
import io
import re
import sys
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from partywall.scan import ir
from partywall.scan.language import Language, Modules
from partywall.scan.python.lowering import lower_module
from partywall.scan.python.modules import PythonModules
from partywall.scan.python.parsing import is_valid, syntax_tree
from partywall.scan.python.reading import read_source
from partywall.scan.sources import Source

_IMPORT = re.compile(r"\n[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t(]+(\w*)|import[ \t]+([\w., \t]+))")
_DEFINITION = re.compile(r"def (?<=[ \t]def )(\w+)")


class Python(Language):
    name = "python"
    suffixes = (".py", ".pyw", ".ipynb")
    builtins = frozenset(dir(builtins))
    standard_packages = sys.stdlib_module_names

    def read(self, path: Path, max_bytes: int) -> Source:
        return read_source(path, max_bytes)

    def lower(self, source: Source) -> ir.Module:
        return lower_module(syntax_tree(source), source.path.name)

    def check(self, source: Source) -> None:
        if not is_valid(source.text):
            syntax_tree(source)

    def modules(self, sources: Sequence[Source], origin: Callable[[str], str]) -> Modules:
        return PythonModules(sources, origin)

    def imported_names(self, source: Source) -> Iterator[str]:
        for package, member, plain in _IMPORT.findall("\n" + source.text):
            yield from [f"{package}.{member}"] if package else plain.replace(",", " ").split()

    def defined_names(self, source: Source) -> Iterable[str]:
        return _DEFINITION.findall(source.text)

    def comments(self, source: Source) -> Iterator[tuple[int, bool, str]]:
        with suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(io.StringIO(source.text).readline):
                if token.type == tokenize.COMMENT:
                    yield token.start[0], token.line.lstrip().startswith("#"), token.string

    def is_library(self, importer: Source, specifier: str) -> bool:
        # A file in a package is there with the rest of its project, so what is nowhere above it was installed.
        folder, top = importer.path.absolute().parent, specifier.partition(".")[0]
        is_nearby = ((parent / top).exists() or (parent / f"{top}.py").exists() for parent in (folder, *folder.parents))
        return bool(top) and (folder / "__init__.py").exists() and not any(is_nearby)

    def shape(self, node: ir.Node) -> str:
        syntax = node.span
        return ast.unparse(syntax.func) if isinstance(syntax, ast.Call) else type(syntax).__name__
