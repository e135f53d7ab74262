"""The front end for JavaScript and TypeScript."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from partywall.scan import ir
from partywall.scan.javascript.modules import ScriptModules, external_name
from partywall.scan.javascript.parsing import comments_in, syntax_tree
from partywall.scan.javascript.reading import SUFFIXES, Script, is_generated, read_script
from partywall.scan.javascript.statements import lower_module
from partywall.scan.language import Language, Modules
from partywall.scan.sources import Source, UnreadableError

_IMPORT = re.compile(r"""(?:\bfrom|\bimport|\brequire)[\s(]*["']([^"'\n]+)["']""")
_METHOD = re.compile(r"^[ \t]+(?:(?:public|private|protected|static|override|async)[ \t]+)*(\w+)[(<]", re.MULTILINE)
_BUILTINS = """
    Array Boolean Buffer Date Error Headers JSON Map Math Number Object Promise RangeError ReadableStream Request
    Response Set String SyntaxError TextDecoder TextEncoder TransformStream TypeError URL URLSearchParams WeakMap
    clearTimeout console crypto decodeURIComponent encodeURIComponent fetch parseFloat parseInt process queueMicrotask
    setImmediate setInterval setTimeout structuredClone
"""
_STANDARD = "builtins assert buffer child_process crypto events fs os path process readline stream url util zlib"


class JavaScript(Language):
    name = "javascript"
    suffixes = SUFFIXES
    builtins = frozenset(_BUILTINS.split())
    standard_packages = frozenset(_STANDARD.split())
    options_are_keywords = True
    has_default_exports = True
    registers_by_call = True

    def read(self, path: Path, max_bytes: int) -> Source | None:
        return read_script(path, max_bytes)

    def is_generated(self, path: Path, top: Path) -> bool:
        return is_generated(path, top)

    def lower(self, source: Source) -> ir.Module:
        if isinstance(source, Script) and source.problem:
            raise UnreadableError(source.problem)
        return lower_module(syntax_tree(source))

    def check(self, source: Source) -> None:
        """A project's other scripts are mostly for the browser, and often templates, so they need not parse."""

    def modules(self, sources: Sequence[Source], origin: Callable[[str], str]) -> Modules:
        return ScriptModules(sources)

    def imported_names(self, source: Source) -> Iterable[str]:
        return map(external_name, _IMPORT.findall(source.text))

    def defined_names(self, source: Source) -> Iterable[str]:
        return _METHOD.findall(source.text) if "class " in source.text else ()

    def comments(self, source: Source) -> Iterator[tuple[int, bool, str]]:
        return comments_in(source)

    def is_library(self, importer: Source, specifier: str) -> bool:
        return not external_name(specifier).startswith("project.")
