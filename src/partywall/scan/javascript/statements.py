"""Lower statements, and a whole module with its imports and exports."""

from collections.abc import Callable

from tree_sitter import Node

from partywall.scan import ir
from partywall.scan.javascript.definitions import SERVER_ACTION, DefinitionLowering, is_constructor, says_use_server
from partywall.scan.javascript.expressions import CLASSES, FUNCTIONS, exported_name
from partywall.scan.javascript.modules import external_name
from partywall.scan.javascript.parsing import has_keyword, parts_of, span_of, text_of

_Block = list[ir.Node]
_DEFAULT_NAME = "handler"


def lower_module(root: Node) -> ir.Module:
    lowering = StatementLowering(serves_exports=says_use_server(root))
    # Any constant serves for the file's own place, from which it builds the paths of others.
    span = span_of(root)
    body = [ir.Assign(span, [ir.Name(span, "__dirname")], ir.Constant(span, ".")), *lowering.block(root)]
    return ir.Module(span, body, frozenset(lowering.exports))


class StatementLowering(DefinitionLowering):
    def __init__(self, *, serves_exports: bool) -> None:
        super().__init__()
        self.exports: set[str] = set()
        self._serves_exports = serves_exports
        self._statements: dict[str, Callable[[Node, ir.Span], _Block]] = {
            **dict.fromkeys(("lexical_declaration", "variable_declaration"), self._declaration),
            **dict.fromkeys((*FUNCTIONS, *CLASSES), self._definition),
            **dict.fromkeys(("for_statement", "while_statement", "do_statement"), self._loop),
            **dict.fromkeys(("statement_block", "else_clause"), lambda n, _: self.block(n)),
            "export_statement": self._export,
            "expression_statement": self._expression_statement,
            "for_in_statement": self._for_each,
            "if_statement": self._if,
            "import_statement": self._import,
            # A `break` may skip the rest of a labelled block, as an error would.
            "labeled_statement": lambda node, span: [ir.Try(span, self.block(node), [()])],
            "return_statement": self._return,
            "switch_statement": self._switch,
            "throw_statement": lambda node, span: [ir.Throw(span, [self.expression(parts_of(node)[0], span)])],
            "try_statement": self._try,
        }

    def block(self, node: Node | None) -> _Block:
        """Imports and function declarations take effect before the rest of their block."""
        ordered = sorted(parts_of(node), key=lambda part: (part.type != "import_statement", not _is_hoisted(part)))
        return [step for part in ordered for step in self._statement(part)]

    def _statement(self, node: Node | None) -> _Block:
        handler = self._statements.get(node.type) if node else None
        return handler(node, span_of(node)) if node and handler else []

    def _expression_statement(self, node: Node, span: ir.Span) -> _Block:
        expression = parts_of(node)[0]
        if expression.type != "assignment_expression":
            return [self.expression(expression, span)]
        if lazy := self.lazy_assignment(expression):
            return [lazy]
        left, right = parts_of(expression)[0], expression.child_by_field_name("right")
        exported = exported_name(left)
        name = _DEFAULT_NAME if exported == ir.DEFAULT_EXPORT else text_of(left).rpartition(".")[2]
        value = self.named(right, name, span)
        self.exports.update([exported] if exported else ())
        steps = self.bind(left, value, declares=False)
        if exported == ir.DEFAULT_EXPORT and isinstance(value, ir.Record):
            for key in (str(key.value) for key, _ in value.entries if isinstance(key, ir.Constant)):
                self.exports.add(key)
                member = ir.Attribute(span, ir.Name(span, ir.DEFAULT_EXPORT), key)
                steps.append(ir.Assign(span, [ir.Name(span, key)], member))
        return steps

    def _declaration(self, node: Node, span: ir.Span) -> _Block:
        steps: _Block = []
        for declarator in parts_of(node):
            pattern, given, at = parts_of(declarator)[0], declarator.child_by_field_name("value"), span_of(declarator)
            value = self.named(given, text_of(pattern), at) if given else ir.Constant(at, None)
            steps += self.bind(pattern, value, declares=True)
        return steps

    def _definition(self, node: Node, span: ir.Span) -> _Block:
        name = text_of(node.child_by_field_name("name"))
        value = self.prototype_class(node) if is_constructor(node) else self.named(node, name, span)
        return [ir.Assign(span, [ir.Name(span, name)], value)]

    def _return(self, node: Node, span: ir.Span) -> _Block:
        return [ir.Return(span, self.expression(next(iter(parts_of(node)), None), span))]

    def _if(self, node: Node, span: ir.Span) -> _Block:
        condition = node.child_by_field_name("condition")
        blocks = [self._statement(node.child_by_field_name(name)) for name in ("consequence", "alternative")]
        if text_of(condition).replace(" ", "") in ("(require.main===module)", "(import.meta.main)"):
            return [ir.Main(span, blocks[0])]
        return [ir.Branches(span, [self.expression(condition, span)], blocks)]

    def _switch(self, node: Node, span: ir.Span) -> _Block:
        cases = parts_of(node.child_by_field_name("body"))
        return [ir.Branches(span, [self.field(node, "value")], [*map(self.block, cases), []])]

    def _loop(self, node: Node, span: ir.Span) -> _Block:
        start, body = (self._statement(node.child_by_field_name(name)) for name in ("initializer", "body"))
        return [*start, ir.Branches(span, [self.field(node, "condition")], [body, []])]

    def _for_each(self, node: Node, span: ir.Span) -> _Block:
        pattern, source = node.child_by_field_name("left") or node, self.field(node, "right")
        if pattern.type == "array_pattern" and not isinstance(source, ir.Call):
            # A Map gives its entries, where the analysis would take its keys.
            source = ir.Operation(span, "either", [source, ir.Call(span, ir.Attribute(span, source, "entries"))])
        steps = self.bind(pattern, ir.Each(span, source), declares=True)
        return [*steps, ir.Branches(span, [], [self._statement(node.child_by_field_name("body")), []])]

    def _try(self, node: Node, span: ir.Span) -> _Block:
        handler, final = (node.child_by_field_name(name) for name in ("handler", "finalizer"))
        body, caught, last = (each and self.block(each.child_by_field_name("body")) for each in (node, handler, final))
        error = handler and handler.child_by_field_name("parameter")
        caught = [*(self.bind(error, ir.Caught(span), declares=True) if error else ()), *(caught or ())]
        return [ir.Try(span, body or [], [caught] if handler else [], last or [], bool(handler))]

    def _import(self, node: Node, span: ir.Span) -> _Block:
        if has_keyword(node, "type"):
            return []
        clause = next((part for part in parts_of(node) if part.type.startswith("import_")), None)
        specifier = text_of(node.child_by_field_name("source") or (clause and parts_of(clause)[-1]))[1:-1]
        whole = ir.Import(span, specifier, None, external_name(specifier))
        steps: _Block = [] if clause else [whole]
        for part in parts_of(clause):
            if part.type == "named_imports":
                steps += [_member_import(each, specifier) for each in parts_of(part)]
            elif part.type == "namespace_import":
                steps.append(ir.Assign(span, [ir.Name(span, text_of(parts_of(part)[0]))], whole))
            elif part.type == "identifier":
                default = ir.Import(span, specifier, ir.DEFAULT_EXPORT, whole.external_name)
                steps.append(ir.Assign(span, [ir.Name(span, text_of(part))], default))
        return steps

    def _export(self, node: Node, span: ir.Span) -> _Block:
        declaration, value = node.child_by_field_name("declaration"), node.child_by_field_name("value")
        if has_keyword(node, "type"):
            return []
        if declaration:
            steps = self._statement(declaration)
            if has_keyword(node, "default"):
                value = declaration.child_by_field_name("name")
        else:
            steps = [] if value else self._export_list(node, span)
        if value or has_keyword(node, "="):
            default = self.named(value or parts_of(node)[0], _DEFAULT_NAME, span)
            steps.append(ir.Assign(span, [ir.Name(span, ir.DEFAULT_EXPORT)], default))
        for step in steps:
            if isinstance(step, ir.Assign) and isinstance(target := step.targets[0], ir.Name):
                self.exports.add(target.name)
                if self._serves_exports and isinstance(step.value, ir.Function):
                    step.value.decorators = [ir.Name(span, SERVER_ACTION)]
        return steps

    def _export_list(self, node: Node, span: ir.Span) -> _Block:
        specifier = text_of(node.child_by_field_name("source"))[1:-1]
        clause = next((part for part in parts_of(node) if part.type in ("export_clause", "namespace_export")), None)
        if clause is None:
            return [ir.ImportAll(span, specifier, external_name(specifier))] if specifier else []
        if clause.type == "namespace_export":
            whole = ir.Import(span, specifier, None, external_name(specifier))
            return [ir.Assign(span, [ir.Name(span, text_of(parts_of(clause)[0]))], whole)]
        if specifier:
            return [_member_import(each, specifier) for each in parts_of(clause)]
        names = ([ir.Name(span, text_of(part)) for part in parts_of(each)] for each in parts_of(clause))
        return [ir.Assign(span, each[-1:], each[0]) for each in names]


def _member_import(node: Node, specifier: str) -> ir.Node:
    span, names = span_of(node), [text_of(part) for part in parts_of(node)]
    imported = ir.Import(span, specifier, names[0], f"{external_name(specifier)}.{names[0]}")
    return ir.Assign(span, [ir.Name(span, names[-1])], imported)


def _is_hoisted(node: Node) -> bool:
    return (node.child_by_field_name("declaration") or node).type in FUNCTIONS
