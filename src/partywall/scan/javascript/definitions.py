"""Lower functions and classes."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from tree_sitter import Node

from partywall.scan import ir
from partywall.scan.javascript.expressions import ExpressionLowering, bindings
from partywall.scan.javascript.parsing import has_keyword, parts_of, span_of, text_of

SERVER_ACTION = "server_action"
"""The decorator that stands for the directive "use server"."""
# The older kind has no base class, and is known by what its constructor is given.
_DURABLE_OBJECT = re.compile(r"constructor\([\w\s]*(?:: DurableObjectState|(?:state|ctx), env\b)")
_FIELDS = ("field_definition", "public_field_definition")
_METHODS = ("function_declaration", "function_expression", "method_definition")
_PROVIDERS = ("@Injectable(", "@singleton(")
_NOT_SHARED = ("Scope.REQUEST", "Scope.TRANSIENT")


class DefinitionLowering(ExpressionLowering):
    @abstractmethod
    def block(self, node: Node | None) -> list[ir.Node]: ...

    def function(
        self, node: Node, name: str, binding: ir.Binding = "plain", prologue: Sequence[ir.Node] = ()
    ) -> ir.Function:
        span, body = span_of(node), node.child_by_field_name("body")
        parameters = [] if binding == "plain" else [ir.Parameter(span, "this")]
        patterns: list[tuple[Node, str]] = []
        for declared in _parameters_of(node):
            parameter, pattern = self._parameter(declared)
            parameters += [parameter] if parameter.name != "this" else []
            patterns += [(pattern, parameter.name)] if pattern else []

        def lower_body() -> ir.Block:
            steps = [step for at, given in patterns for step in self.bind(at, ir.Name(span, given), declares=True)]
            steps += [ir.Assign(span, [ir.Name(span, "env")], bindings(span)) for p in parameters if p.name == "env"]
            if body and body.type != "statement_block":
                return [*steps, ir.Return(span_of(body), self.expression(body, span))]
            return [*steps, *prologue, *self.block(body)]

        decorators = [ir.Name(span, SERVER_ACTION)] if says_use_server(body) else []
        own_name = text_of(node.child_by_field_name("name")) if binding == "plain" else ""
        returns = _annotation(node.child_by_field_name("return_type"))
        return ir.Function(span, own_name or name, parameters, lower_body, decorators, binding, returns)

    def class_(self, node: Node, name: str) -> ir.Class:
        span, members = span_of(node), parts_of(node.child_by_field_name("body"))
        decorators = [each for holder in (node.parent, node) for each in parts_of(holder) if each.type == "decorator"]
        body: list[ir.Node] = []
        pending: list[ir.Node] = []
        for member in members:
            if member.type == "decorator":
                pending.append(self.expression(parts_of(member)[0], span))
            elif member.type == "method_definition" and _name_of(member) != "constructor":
                body += self._method(member, pending)
                pending = []
            elif arrow := _arrow_in(member):
                at, field = span_of(member), _name_of(member)
                binding: ir.Binding = "classmethod" if has_keyword(member, "static") else "method"
                body.append(ir.Assign(at, [ir.Name(at, field)], self.function(arrow, field, binding)))
            elif member.type in _FIELDS and has_keyword(member, "static"):
                body.append(
                    ir.Assign(span_of(member), [ir.Name(span_of(member), _name_of(member))], self._value(member))
                )
        # An instance that is made for each request keeps nothing for the next.
        if not any(word in text_of(each) for each in decorators for word in _NOT_SHARED):
            body += self._constructor(node, members, is_injected=bool(decorators))
        fields = [
            ir.Field(_name_of(each), _annotation(each.child_by_field_name("type")))
            for each in members
            if each.type in _FIELDS
        ]
        own_name = text_of(node.child_by_field_name("name"))
        markers = [ir.Name(span, ir.PROVIDER) for each in decorators if _is_singleton(text_of(each))]
        return ir.Class(
            span, own_name or name, self._bases(node), body, markers, [each for each in fields if each.annotation]
        )

    def prototype_class(self, constructor: Node) -> ir.Class:
        """Lower a function that is called with `new`, and what is put on its prototype, as a class."""
        span = span_of(constructor)
        body = [
            ir.Assign(
                span_of(value),
                [ir.Name(span_of(value), name)],
                self.function(value, name, "method") if value.type in _METHODS else self.expression(value, span),
            )
            for name, value in [(ir.CONSTRUCTOR, constructor), *_prototype_of(constructor)]
        ]
        return ir.Class(span, text_of(constructor.child_by_field_name("name")), (), body)

    def _bases(self, node: Node) -> list[ir.Node]:
        clauses = [part for each in parts_of(node) if each.type == "class_heritage" for part in parts_of(each)]
        bases = [parts_of(each)[0] if each.type == "extends_clause" else each for each in clauses]
        lowered = [self.expression(each, span_of(node)) for each in bases if each.type != "implements_clause"]
        if not lowered and _DURABLE_OBJECT.search(text_of(node)):
            return [ir.Import(span_of(node), "cloudflare:workers", "DurableObject", "cloudflare_workers.DurableObject")]
        return lowered

    def _method(self, node: Node, decorators: list[ir.Node]) -> list[ir.Node]:
        if has_keyword(node, "set"):
            return []
        span, name = span_of(node), _name_of(node)
        binding: ir.Binding = "property" if has_keyword(node, "get") else "method"
        method = self.function(node, name, "classmethod" if has_keyword(node, "static") else binding)
        own = [self.expression(parts_of(each)[0], span) for each in parts_of(node) if each.type == "decorator"]
        method.decorators = [*decorators, *own]
        return [ir.Assign(span, [ir.Name(span, name)], method)]

    def _constructor(self, cls: Node, members: Sequence[Node], *, is_injected: bool) -> list[ir.Node]:
        """Instance fields, and TypeScript's parameter properties, are set before the constructor's own code."""
        written = next((m for m in members if m.type == "method_definition" and _name_of(m) == "constructor"), None)
        span, prologue = span_of(written or cls), []
        for parameter in _parameters_of(written) if written else ():
            if has_keyword(parameter, "accessibility_modifier") or has_keyword(parameter, "readonly"):
                at, name = span_of(parameter), text_of(parameter.child_by_field_name("pattern"))
                declared = _annotation(parameter.child_by_field_name("type")) if is_injected else None
                # A dependency container makes one of each class that a decorated class asks for.
                prologue.append(_set_field(at, name, ir.Call(at, declared) if declared else ir.Name(at, name)))
        for member in members:
            is_own = member.type in _FIELDS and not has_keyword(member, "static")
            if is_own and member.child_by_field_name("value") and not _arrow_in(member):
                prologue.append(_set_field(span_of(member), _name_of(member), self._value(member)))
        if written:
            constructor = self.function(written, ir.CONSTRUCTOR, "method", prologue)
        elif prologue:
            inherited = ir.Attribute(span, ir.Super(span), ir.CONSTRUCTOR)
            parameters = [ir.Parameter(span, name) for name in ("this", "(first)", "(second)")]
            passed = ir.Call(span, inherited, [ir.Name(span, each.name) for each in parameters[1:]])
            constructor = ir.Function(span, ir.CONSTRUCTOR, parameters, lambda: [passed, *prologue], (), "method")
        else:
            return []
        return [ir.Assign(span, [ir.Name(span, ir.CONSTRUCTOR)], constructor)]

    def _value(self, member: Node) -> ir.Node:
        value, span = member.child_by_field_name("value"), span_of(member)
        return self.named(value, _name_of(member), span) if value else ir.unknown(span)

    def _parameter(self, node: Node) -> tuple[ir.Parameter, Node | None]:
        """Also return the pattern that takes the parameter apart, if it has no name of its own."""
        pattern = node.child_by_field_name("pattern") or node.child_by_field_name("left") or node
        default = node.child_by_field_name("value") or node.child_by_field_name("right")
        is_rest = pattern.type == "rest_pattern"
        pattern = parts_of(pattern)[0] if is_rest else pattern
        is_named = pattern.type in ("identifier", "this")
        parameter = ir.Parameter(
            span_of(node),
            text_of(pattern) if is_named else self.temporary(),
            # JavaScript makes a default anew for each call, so only a constant one is ever shared.
            self.expression(default, span_of(node))
            if default and default.type not in ("array", "object", "new_expression")
            else None,
            _annotation(node.child_by_field_name("type")),
            "rest" if is_rest else "plain",
        )
        return parameter, None if is_named else pattern


def says_use_server(block: Node | None) -> bool:
    first = next(iter(parts_of(block)), None) if block and block.type in ("statement_block", "program") else None
    return first is not None and first.end_byte - first.start_byte < 16 and "use server" in text_of(first)


def is_constructor(node: Node) -> bool:
    """Whether it is a function that is named like a class, and sets its own fields or has a prototype."""
    name = text_of(node.child_by_field_name("name"))
    if node.type != "function_declaration" or not name[:1].isupper():
        return False
    statements = parts_of(node.child_by_field_name("body"))
    return any(text_of(statement).startswith("this.") for statement in statements) or bool(_prototype_of(node))


def _prototype_of(constructor: Node) -> list[tuple[str, Node]]:
    """The members that the statements beside a constructor give it, one by one or as a whole object."""
    prototype = f"{text_of(constructor.child_by_field_name('name'))}.prototype"
    members: list[tuple[str, Node]] = []
    for statement in parts_of(constructor.parent):
        if statement.type == "expression_statement" and text_of(statement).startswith(prototype):
            target, value = (parts_of(statement)[0].child_by_field_name(side) for side in ("left", "right"))
            if text_of(target) == prototype:
                named = (part for part in parts_of(value) if part.type in ("pair", "method_definition"))
                members += [(text_of(parts_of(part)[0]), part.child_by_field_name("value") or part) for part in named]
            elif value:
                members.append((text_of(target).rpartition(".")[2], value))
    return members


def _is_singleton(decorator: str) -> bool:
    return decorator.startswith(_PROVIDERS) and not any(word in decorator for word in _NOT_SHARED)


def _parameters_of(function: Node) -> list[Node]:
    lone = function.child_by_field_name("parameter")
    return [lone] if lone else parts_of(function.child_by_field_name("parameters"))


def _arrow_in(member: Node) -> Node | None:
    """A field that holds an arrow function is a method that stays bound."""
    value = member.child_by_field_name("value") if member.type in _FIELDS else None
    return value if value and value.type == "arrow_function" else None


def _name_of(member: Node) -> str:
    return text_of(member.child_by_field_name("name") or member.child_by_field_name("property"))


def _set_field(span: ir.Span, name: str, value: ir.Node) -> ir.Node:
    return ir.Assign(span, [ir.Attribute(span, ir.Name(span, "this"), name)], value)


def _annotation(node: Node | None) -> ir.Node | None:
    """Return the class that a type names, also inside a promise or beside null."""
    if node is None or node.type == "type_identifier":
        return ir.Name(span_of(node), text_of(node)) if node else None
    if node.type == "generic_type" and text_of(parts_of(node)[0]) == "Promise":
        return _annotation(parts_of(node)[1])
    is_wrapper = node.type in ("type_annotation", "union_type", "generic_type", "type_arguments")
    return next(filter(None, map(_annotation, parts_of(node))), None) if is_wrapper else None
