"""Rewrite the syntax of Python 3.12 to 3.14 as 3.11 spells it. Every line keeps its number."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, AnyStr

if TYPE_CHECKING:
    from tree_sitter import Node

_NEWER = """
(type_alias_statement) @alias
(function_definition type_parameters: (_) @parameters)
(class_definition type_parameters: (_) @parameters)
(except_clause) @handler
(concatenated_string) @string
(string) @string
"""

_Edit = tuple[int, int, bytes]


def in_older_syntax(text: str) -> str:
    # Few files need this, and the others should not pay for loading the grammar.
    import tree_sitter_python
    from tree_sitter import Language, Parser, Query, QueryCursor

    language, code = Language(tree_sitter_python.language()), text.encode(errors="replace")
    found = QueryCursor(Query(language, _NEWER)).captures(Parser(language).parse(code).root_node)
    edits = [edit for kind, nodes in found.items() for node in nodes for edit in _edits(kind, node, code)]
    return edited(code, 0, len(code), edits).decode(errors="replace")


def _edits(kind: str, node: "Node", code: bytes) -> Iterator[_Edit]:
    start, end = node.start_byte, node.end_byte
    if kind == "parameters":
        yield start, end, b"\\\n" * code.count(b"\n", start, end)
    elif kind == "alias" and (right := node.child_by_field_name("right")):
        name = code[node.children[1].start_byte : node.children[1].end_byte].partition(b"[")[0]
        yield start, right.start_byte, name + b" = " + b"\\\n" * code.count(b"\n", start, right.start_byte)
    elif kind == "handler" and len(types := node.children_by_field_name("value")) > 1:
        yield types[0].start_byte, types[-1].end_byte, b"Exception"
    elif kind == "string" and (joined := _as_concatenation(node, code)):
        yield start, end, joined


def _as_concatenation(string: "Node", code: bytes) -> bytes | None:
    """A formatted string becomes a sum, in which any quotes may nest."""
    pieces = string.named_children if string.type == "concatenated_string" else [string]
    parts = [part for piece in pieces for part in piece.named_children]
    starts = (code[part.start_byte : part.end_byte].lower() for part in parts if part.type == "string_start")
    if not any(b"f" in start or b"t" in start for start in starts):
        return None
    terms, done = [b'""'], string.start_byte
    for part in parts:
        inner = part.child_by_field_name("expression") if part.type == "interpolation" else None
        if inner:
            nested = [edit for node in _strings_in(inner) for edit in _edits("string", node, code)]
            spelt = edited(code, inner.start_byte, inner.end_byte, nested)
            terms.append(b"\n" * code.count(b"\n", done, inner.start_byte) + b"(" + spelt + b")")
            done = inner.end_byte
        elif part.type == "string_content":
            terms.append(ascii(code[part.start_byte : part.end_byte].decode(errors="replace")).encode())
    return b"(" + b"+".join(terms) + b"\n" * code.count(b"\n", done, string.end_byte) + b")"


def _strings_in(node: "Node") -> Iterator["Node"]:
    if node.type in ("string", "concatenated_string"):
        yield node
    else:
        for child in node.named_children:
            yield from _strings_in(child)


def edited(code: AnyStr, done: int, stop: int, edits: list[tuple[int, int, AnyStr]]) -> AnyStr:
    """The code from `done` to `stop`, with each range replaced. An edit inside another is left out."""
    pieces: list[AnyStr] = []
    for start, end, replacement in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= done:
            pieces += [code[done:start], replacement]
            done = end
    return code[:0].join(pieces) + code[done:stop]
