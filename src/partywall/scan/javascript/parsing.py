"""Parse a script with tree-sitter."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter
from tree_sitter import Node

from partywall.scan import ir
from partywall.scan.sources import Source, UnreadableError

# The grammars lag behind TypeScript, but what they miss in a type or in markup moves no data.
_HARMLESS_PLACES = re.compile(r"type|interface|jsx|ambient|_signature|string|regex|implements")
_HARMLESS_LINES = re.compile(r"\s*(?:export|import)\s+type\b|.*\b(?:assert|with)\s*\{\s*type\b")


def syntax_tree(source: Source) -> Node:
    # Flow's annotations, and TypeScript that was saved as .js, mostly parse as TSX.
    is_typescript = source.path.suffix.lower() in (".ts", ".mts", ".cts")
    grammars = ("typescript", "tsx") if is_typescript else ("javascript", "tsx")
    lines = []
    for grammar in ("tsx",) if source.path.suffix.lower() == ".tsx" else grammars:
        root = _parser(grammar).parse(source.text.encode()).root_node
        if (line := _first_error(root, source)) is None:
            return root
        lines.append(line)
    raise UnreadableError(f"has a syntax error on line {max(lines)}")


def comments_in(source: Source) -> Iterator[tuple[int, bool, str]]:
    pending = [
        _parser("tsx" if source.path.suffix.endswith("x") else "typescript").parse(source.text.encode()).root_node
    ]
    while pending:
        node = pending.pop()
        if node.type == "comment":
            row = node.start_point[0]
            yield row + 1, source.lines[row].lstrip().startswith(("//", "/*")), text_of(node)
        elif b"partywall" in (node.text or b"").lower():
            pending += reversed(node.children)


def span_of(node: Node) -> ir.Position:
    row, column = node.start_point
    return ir.Position(row + 1, column, node.end_point[0] + 1)


def text_of(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def parts_of(node: Node | None) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def has_keyword(node: Node, keyword: str) -> bool:
    return any(child.type == keyword for child in node.children)


@cache
def _parser(grammar: str) -> tree_sitter.Parser:
    import tree_sitter_javascript
    import tree_sitter_typescript

    loaders = {
        "javascript": tree_sitter_javascript.language,
        "typescript": tree_sitter_typescript.language_typescript,
        "tsx": tree_sitter_typescript.language_tsx,
    }
    return tree_sitter.Parser(tree_sitter.Language(loaders[grammar]()))


def _first_error(root: Node, source: Source) -> int | None:
    pending = [root] if root.has_error else []
    while pending:
        node = pending.pop()
        if node.is_error or node.is_missing:
            if not _HARMLESS_LINES.match(source.lines[node.start_point[0]]):
                return node.start_point[0] + 1
        elif not _HARMLESS_PLACES.search(node.type):
            pending += [child for child in reversed(node.children) if child.has_error]
    return None
