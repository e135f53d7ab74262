"""Parse Python, even if it is newer than the one that is running, or mostly generated data."""

import ast
import re
import symtable
import warnings
from dataclasses import dataclass

from partywall.scan.python.newer_syntax import edited, in_older_syntax
from partywall.scan.sources import Source, UnreadableError

# The parser needs several hundred bytes for each item of a list.
_LARGE_FILE_CHARS = 200_000
_ITEMS_KEPT = 100
_TOKEN = re.compile(
    r"""\#.* | \"\"\"(?:[^\\"]++|\\[\s\S]|"(?!""))*+\"\"\" | '''(?:[^\\']++|\\[\s\S]|'(?!''))*+'''
    | "(?:[^\\"\n]++|\\[\s\S])*+" | '(?:[^\\'\n]++|\\[\s\S])*+' | \d[\w.]* | (?:True|False|None)\b | [bru](?=["'])
    | (?P<name>[^\W\d]\w*) | (?P<open>[(\[{]) | (?P<close>[)\]}]) | (?P<comma>,)""",
    re.VERBOSE,
)


def syntax_tree(source: Source) -> ast.Module:
    try:
        return parse(source.text)
    except SyntaxError as error:
        line = min(error.lineno or 1, len(source.lines))
        where = f"cell {source.cells[line - 1][0]}" if source.cells else f"line {line}"
        raise UnreadableError(f"is not valid Python ({where}: {error.msg})") from None
    except (RecursionError, MemoryError):
        raise UnreadableError("is nested too deeply to parse") from None
    except ValueError as error:
        raise UnreadableError(f"is not Python source ({error})") from None


def parse(text: str) -> ast.Module:
    text = _with_short_literals(text)
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(text)
        except SyntaxError:
            return ast.parse(in_older_syntax(text))


def is_valid(text: str) -> bool:
    """Building a symbol table parses the text without making the tree's objects, which halves the time."""
    with warnings.catch_warnings(action="ignore"):
        try:
            symtable.symtable(_with_short_literals(text), "", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
    return True


@dataclass(slots=True)
class _Bracket:
    commas: int = 0
    cut_from: int = 0
    cut_to: int = 0
    has_names: bool = False


def _with_short_literals(text: str) -> str:
    """Long lists of nothing but literals are cut short. Every line keeps its number."""
    if len(text) < _LARGE_FILE_CHARS:
        return text
    stack, cuts = [_Bracket()], list[tuple[int, int]]()
    for token in _TOKEN.finditer(text):
        kind, inner = token.lastgroup, stack[-1]
        if kind == "comma":
            inner.commas += 1
            inner.cut_to = token.end()
            inner.cut_from = inner.cut_to if inner.commas <= _ITEMS_KEPT else inner.cut_from
        elif kind == "name":
            inner.has_names = True
        elif kind == "open":
            stack.append(_Bracket())
        elif kind == "close" and len(stack) > 1:
            stack.pop()
            stack[-1].has_names |= inner.has_names
            if inner.commas > _ITEMS_KEPT and not inner.has_names:
                cuts.append((inner.cut_from, inner.cut_to))
    return edited(text, 0, len(text), [(start, end, "\n" * text.count("\n", start, end)) for start, end in cuts])
