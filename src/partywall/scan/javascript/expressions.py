"""Lower expressions and the patterns that they are assigned to."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from tree_sitter import Node

from partywall.scan import ir
from partywall.scan.javascript.idioms import simplified
from partywall.scan.javascript.modules import external_name
from partywall.scan.javascript.parsing import parts_of, span_of, text_of

ANONYMOUS = "(anonymous)"
FUNCTIONS = (
    *("arrow_function", "function_expression", "function_declaration"),
    *("generator_function", "generator_function_declaration"),
)
CLASSES = ("class", "class_declaration", "abstract_class_declaration")
_TRANSPARENT = (
    *("parenthesized_expression", "await_expression", "non_null_expression", "as_expression", "satisfies_expression"),
    *("template_substitution", "computed_property_name", "jsx_expression", "instantiation_expression"),
)
_NAMES = ("identifier", "this", "shorthand_property_identifier", "shorthand_property_identifier_pattern")
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
_OPERATORS: dict[str, ir.Operator] = {
    **dict.fromkeys(("||", "??"), "either"),
    **dict.fromkeys(("===", "==", "!==", "!="), "equal"),
    **dict.fromkeys(("+", "-", "*", "/", "%"), "join"),
}
_GLOBAL_OBJECTS = ("global", "globalThis")
_HOLDERS_OF_BINDINGS = ("c", "ctx", "context", "platform", "this")


class ExpressionLowering(ABC):
    def __init__(self) -> None:
        self._temporaries = itertools.count()
        self._handlers: dict[str, Callable[[Node, ir.Span], ir.Node]] = {
            **dict.fromkeys(_NAMES, lambda node, span: ir.Name(span, text_of(node))),
            **dict.fromkeys(_CONSTANTS, lambda node, span: ir.Constant(span, _CONSTANTS[node.type])),
            **dict.fromkeys(_TRANSPARENT, lambda node, span: self.expression(next(iter(parts_of(node)), None), span)),
            **dict.fromkeys(("call_expression", "new_expression"), self._call),
            **dict.fromkeys(("jsx_element", "jsx_self_closing_element", "jsx_opening_element"), self._format),
            **dict.fromkeys(("template_string", "jsx_attribute"), self._format),
            **dict.fromkeys(FUNCTIONS, lambda node, span: self.function(node, ANONYMOUS)),
            **dict.fromkeys(CLASSES, lambda node, span: self.class_(node, ANONYMOUS)),
            "array": lambda node, span: ir.Items(span, [self.expression(each, span) for each in parts_of(node)]),
            "assignment_expression": self._assignment,
            "augmented_assignment_expression": self._augmented,
            "binary_expression": self._binary,
            "member_expression": self._member,
            "meta_property": lambda node, span: ir.Name(span, "process"),
            "number": self._number,
            "object": self._object,
            "sequence_expression": lambda node, span: ir.last_of([self.expression(e, span) for e in parts_of(node)]),
            "spread_element": lambda node, span: ir.Spread(span, self.expression(parts_of(node)[0], span)),
            "string": lambda node, span: ir.Constant(span, text_of(node)[1:-1]),
            "subscript_expression": self._subscript,
            "super": lambda node, span: ir.Super(span),
            "ternary_expression": self._ternary,
            "type_assertion": lambda node, span: self.expression(parts_of(node)[-1], span),
            "unary_expression": lambda node, span: ir.Operation(span, "test", [self.field(node, "argument")]),
            "update_expression": self._update,
            "yield_expression": self._yield,
        }

    @abstractmethod
    def function(self, node: Node, name: str, binding: ir.Binding = "plain") -> ir.Function: ...

    @abstractmethod
    def class_(self, node: Node, name: str) -> ir.Class: ...

    def expression(self, node: Node | None, span: ir.Span) -> ir.Node:
        """Lower a node, which may be missing from the one at `span`."""
        handler = self._handlers.get(node.type) if node else None
        return handler(node, span_of(node)) if node and handler else ir.unknown(span)

    def field(self, node: Node, name: str) -> ir.Node:
        child = node.child_by_field_name(name)
        return self.expression(child, span_of(child or node))

    def named(self, node: Node | None, name: str, span: ir.Span) -> ir.Node:
        """Lower a value that is given a name, which a function or a class takes as its own."""
        if node and node.type in FUNCTIONS:
            return self.function(node, name)
        return self.class_(node, name) if node and node.type in CLASSES else self.expression(node, span)

    def bind(self, pattern: Node, value: ir.Node, *, declares: bool) -> list[ir.Node]:
        """Return the assignments that take `value` apart as `pattern` says."""
        span, kind = span_of(pattern), pattern.type
        if kind in ("assignment_pattern", "object_assignment_pattern"):
            with_default = ir.Operation(span, "either", [value, self.field(pattern, "right")])
            return self.bind(parts_of(pattern)[0], with_default, declares=declares)
        if kind == "member_expression" and text_of(pattern).endswith("ctx.session"):
            # A bot's middleware keeps it for the chat, with whatever lists are inside it.
            return [ir.Call(span, ir.Attribute(span, self.expression(pattern, span), "update"), [value])]
        if kind == "shorthand_property_identifier_pattern" and text_of(pattern) == "env":
            value = value if isinstance(value, ir.Import) else bindings(span)
        if kind not in ("object_pattern", "array_pattern"):
            inner = parts_of(pattern)[0] if kind == "rest_pattern" else pattern
            return [ir.Assign(span, [self._target(inner, declares=declares)], value)]
        # An import is looked up only once a name from it is used.
        whole = value if isinstance(value, ir.Import) else ir.Name(span, self.temporary())
        steps: list[ir.Node] = [] if whole is value else [ir.Assign(span, [whole], value)]
        for position, part in enumerate(parts_of(pattern)):
            is_pair = part.type == "pair_pattern"
            key = parts_of(part)[0] if is_pair or part.type == "object_assignment_pattern" else part
            piece: ir.Node
            if part.type == "rest_pattern":
                piece = whole
            elif kind == "array_pattern":
                piece = ir.Index(span_of(part), whole, ir.Constant(span, position))
            else:
                piece = _attribute(span_of(part), whole, text_of(key).strip("'\""))
            steps += self.bind(parts_of(part)[-1] if is_pair else part, piece, declares=declares)
        return steps

    def temporary(self) -> str:
        return f"({next(self._temporaries)})"

    def _target(self, node: Node, *, declares: bool) -> ir.Node:
        span = span_of(node)
        if node.type == "member_expression" and text_of(node.child_by_field_name("property")) == "length":
            return ir.Slice(span, self.field(node, "object"), to_the_end=True)
        if exported := exported_name(node):
            return ir.Name(span, exported)
        target = self.expression(node, span)
        if isinstance(target, ir.Name):
            target.outer = not declares
        return target

    def _assignment(self, node: Node, span: ir.Span) -> ir.Node:
        left, right = parts_of(node)[0], node.child_by_field_name("right")
        value = self.named(right, text_of(left).rpartition(".")[2], span)
        return self.lazy_assignment(node) or ir.last_of(self.bind(left, value, declares=False))

    def _augmented(self, node: Node, span: ir.Span) -> ir.Node:
        left, value = parts_of(node)[0], self.field(node, "right")
        if text_of(node.child_by_field_name("operator")) not in ("||=", "??="):
            return ir.Extend(span, self._target(left, declares=False), value)
        return self._if_unset(left, value, span)

    def _if_unset(self, target: Node, value: ir.Node, span: ir.Span) -> ir.Node:
        """An assignment that only the first request makes is no reset."""
        return ir.last_of(
            [ir.Branches(span, [], [self.bind(target, value, declares=False), []]), self.expression(target, span)]
        )

    def lazy_assignment(self, node: Node) -> ir.Node | None:
        """Lower `x = x || value`, or return None for any other assignment."""
        left, right = parts_of(node)[0], parts_of(node)[-1]
        operator, first = (right.child_by_field_name(name) for name in ("operator", "left"))
        is_lazy = text_of(operator) in ("||", "??") and text_of(first) == text_of(left)
        return self._if_unset(left, self.field(right, "right"), span_of(node)) if is_lazy else None

    def _update(self, node: Node, span: ir.Span) -> ir.Node:
        return ir.Extend(span, self._target(parts_of(node)[0], declares=False), ir.Constant(span, 1))

    def _binary(self, node: Node, span: ir.Span) -> ir.Node:
        operator, operands = text_of(node.child_by_field_name("operator")), [self.field(node, "left")]
        # A long chain of concatenations would otherwise nest as deeply as it is long.
        if operator == "+" and isinstance(operands[0], ir.Operation) and operands[0].operator == "join":
            operands = list(operands[0].operands)
        operands.append(self.field(node, "right"))
        return (
            ir.last_of(operands) if operator == "&&" else ir.Operation(span, _OPERATORS.get(operator, "test"), operands)
        )

    def _ternary(self, node: Node, span: ir.Span) -> ir.Node:
        test = ir.Operation(span, "test", [self.field(node, "condition")])
        return ir.Operation(span, "either", [test, self.field(node, "consequence"), self.field(node, "alternative")])

    def _member(self, node: Node, span: ir.Span) -> ir.Node:
        holder, name = self.field(node, "object"), text_of(node.child_by_field_name("property"))
        if name in ("length", "size"):
            return ir.Operation(span, "test", [holder])
        if exported := exported_name(node):
            return ir.Name(span, exported)
        if isinstance(holder, ir.Name) and holder.name in _GLOBAL_OBJECTS:
            return ir.Name(span, f"{_GLOBAL_OBJECTS[0]}.{name}")
        if name == "env" and isinstance(holder, ir.Name) and holder.name in _HOLDERS_OF_BINDINGS:
            return bindings(span)
        if ir.dotted(holder) == "process.env":
            return ir.Index(span, holder, ir.Constant(span, name))
        return _attribute(span, holder, name)

    def _subscript(self, node: Node, span: ir.Span) -> ir.Node:
        return ir.Index(span, self.field(node, "object"), self.field(node, "index"))

    def _call(self, node: Node, span: ir.Span) -> ir.Node:
        function = node.child_by_field_name("function") or node.child_by_field_name("constructor")
        given = node.child_by_field_name("arguments")
        parts = [given] if given and given.type == "template_string" else parts_of(given)
        arguments, callee = [self.expression(part, span) for part in parts], self.expression(function, span)
        loads = function and function.type in ("identifier", "import") and text_of(function) in ("require", "import")
        if loads and arguments and isinstance(first := arguments[0], ir.Constant):
            return ir.Import(span, str(first.value), None, external_name(str(first.value)))
        if isinstance(callee, ir.Super):
            callee = ir.Attribute(span, callee, ir.CONSTRUCTOR)
        return simplified(ir.Call(span, callee, arguments))

    def _object(self, node: Node, span: ir.Span) -> ir.Node:
        entries: list[tuple[ir.Node | None, ir.Node]] = []
        for part in parts_of(node):
            key = part.child_by_field_name("key") or part.child_by_field_name("name") or part
            name, at = text_of(key).strip("'\""), span_of(part)
            if part.type == "spread_element":
                entries.append((None, self.expression(parts_of(part)[0], at)))
            elif part.type == "method_definition":
                entries.append((ir.Constant(at, name), self.function(part, name, "method")))
            elif (held := parts_of(part)[-1:]) and held[0].type == "function_expression" and "this" in text_of(part):
                entries.append((ir.Constant(at, name), self.function(held[0], name, "method")))
            else:
                is_computed = key.type == "computed_property_name"
                value = self.named(part.child_by_field_name("value") or part, name, at)
                entries.append((self.expression(key, at) if is_computed else ir.Constant(at, name), value))
        return ir.Record(span, entries)

    def _format(self, node: Node, span: ir.Span) -> ir.Node:
        parts = [
            ir.Constant(span, text_of(part)) if part.type == "string_fragment" else self.expression(part, span)
            for part in parts_of(node)
            if part.type == "string_fragment" or (part.type in self._handlers and part.type != "identifier")
        ]
        is_plain = len(parts) == 1 and isinstance(parts[0], ir.Constant)
        return parts[0] if is_plain else ir.Operation(span, "format", parts)

    def _number(self, node: Node, span: ir.Span) -> ir.Node:
        with suppress(ValueError):
            return ir.Constant(span, int(text_of(node)))
        return ir.unknown(span)

    def _yield(self, node: Node, span: ir.Span) -> ir.Node:
        return ir.Return(span, self.expression(next(iter(parts_of(node)), None), span), exits=False)


def bindings(span: ir.Span) -> ir.Node:
    """A worker is handed its `env` with each request, but it is the one that it could import, and no input."""
    return ir.Import(span, "cloudflare:workers", "env", "cloudflare_workers.env")


def exported_name(node: Node) -> str | None:
    """Return the name that `module.exports`, or a member of it, stands for."""
    if node.type != "member_expression" or node.end_byte - node.start_byte > 100:
        return None
    text = text_of(node)
    holder, _, name = text.rpartition(".")
    return ir.DEFAULT_EXPORT if text == "module.exports" else name if holder in ("exports", "module.exports") else None


def _attribute(span: ir.Span, holder: ir.Node, name: str) -> ir.Node:
    if isinstance(holder, ir.Import) and holder.member is None:
        whole = holder.external_name
        return ir.Import(span, holder.specifier, name, whole if name == ir.DEFAULT_EXPORT else f"{whole}.{name}")
    return ir.Attribute(span, holder, name)
