"""Lower Python's syntax trees to the intermediate representation. A node's span is the node that it came from."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from partywall.scan import ir

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_WITH = (ast.With, ast.AsyncWith)
_MAY_EXIT = (ir.Return, ir.Throw, ir.Branches, ir.Try)
_BINDINGS: dict[str, ir.Binding] = {
    "staticmethod": "plain",
    "classmethod": "classmethod",
    "property": "property",
    "cached_property": "cached_property",
}


def lower_module(tree: ast.Module, file_name: str) -> ir.Module:
    return ir.Module(ir.Position(1, 0, 1), _Lowering(file_name).block(tree.body))


class _Lowering:
    """Lowers the body of one module, class or function."""

    def __init__(self, file_name: str, *, in_class: bool = False) -> None:
        self._file_name = file_name
        self._in_class = in_class
        self._outer: dict[str, bool] = {}
        """The names that are declared `global` or `nonlocal`, and whether it is the latter."""

    def block(self, body: Sequence[ast.stmt]) -> list[ir.Node]:
        lowered: list[ir.Node] = []
        for statement in body:
            if lower := self._STATEMENTS.get(type(statement)):
                lowered += lower(self, statement)
            # A context manager may swallow an error, so what follows it can run even if its block returns.
            if type(statement) in _WITH and statement is not body[-1] and type(lowered[-1]) in _MAY_EXIT:
                lowered[-1] = ir.Try(statement, lowered[-1:], [()])
        return lowered

    def value(self, node: ast.expr) -> ir.Node:
        lower = self._EXPRESSIONS.get(type(node))
        return lower(self, node) if lower else ir.unknown(node)

    def _values(self, nodes: Iterable[ast.expr]) -> list[ir.Node]:
        return [self.value(node) for node in nodes]

    def _tests(self, node: ast.expr) -> list[ir.Node]:
        """The parts of a condition that do something: calls, and comparisons that may pick out a caller's records."""
        if isinstance(node, ast.BoolOp):
            return [test for value in node.values for test in self._tests(value)]
        if isinstance(node, ast.UnaryOp):
            return self._tests(node.operand)
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            if isinstance(node.ops[0], ast.Eq | ast.NotEq) and not isinstance(sides[1], ast.Constant):
                return [ir.Operation(node, "equal", self._values(sides))]
            return [test for side in sides for test in self._tests(side)]
        return [] if isinstance(node, ast.Name | ast.Constant) else [self.value(node)]

    def _name(self, node: ast.Name) -> ir.Node:
        if node.id == "__file__":
            return ir.Constant(node, self._file_name)
        return ir.Name(node, node.id, node.id in self._outer, self._outer.get(node.id, False))

    def _call(self, node: ast.Call) -> ir.Node:
        if type(node.func) is ast.Name and node.func.id == "super":
            return ir.Super(node)
        keywords = [(keyword.arg, self.value(keyword.value)) for keyword in node.keywords] if node.keywords else ()
        return ir.Call(node, self.value(node.func), [self.value(given) for given in node.args], keywords)

    def _subscript(self, node: ast.Subscript) -> ir.Node:
        if isinstance(node.slice, ast.Slice):
            return ir.Slice(node, self.value(node.value), node.slice.upper is None)
        return ir.Index(node, self.value(node.value), self.value(node.slice))

    def _operation(self, node: ast.BinOp) -> ir.Node:
        # A long sum is flat in the source, and must not be deep here.
        operands, left = [node.right], node.left
        while isinstance(left, ast.BinOp):
            operands.append(left.right)
            left = left.left
        values = self._values([left, *reversed(operands)])
        return ir.Operation(node, "pipe" if isinstance(node.op, ast.BitOr) else "join", values)

    def _conditional(self, node: ast.IfExp) -> ir.Node:
        test = ir.Operation(node.test, "test", self._tests(node.test))
        return ir.Operation(node, "either", [test, self.value(node.body), self.value(node.orelse)])

    def _dict(self, node: ast.Dict) -> ir.Node:
        pairs = zip(node.keys, node.values, strict=True)
        return ir.Record(node, [(self.value(key) if key else None, self.value(value)) for key, value in pairs])

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> ir.Node:
        steps: list[ir.Node] = []
        for clause in node.generators:
            steps.append(ir.Assign(node, [self.value(clause.target)], ir.Each(node, self.value(clause.iter))))
            steps += [test for condition in clause.ifs for test in self._tests(condition)]
        if isinstance(node, ast.DictComp):
            return ir.Comprehension(node, steps, self.value(node.value), True)
        return ir.Comprehension(node, steps, self.value(node.elt))

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> ir.Node:
        return ir.Return(node, self.value(node.value) if node.value else None, False)

    def _annotation(self, node: ast.expr | None) -> ir.Node | None:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            return ir.Name(node, node.value)
        return self.value(node) if node else None

    def _parameters(self, declared: ast.arguments) -> list[ir.Parameter]:
        plain = declared.posonlyargs + declared.args
        defaults = [None] * (len(plain) - len(declared.defaults)) + declared.defaults
        found = [
            ir.Parameter(arg, arg.arg, self.value(default) if default else None, self._annotation(arg.annotation))
            for arg, default in zip(plain + declared.kwonlyargs, defaults + declared.kw_defaults, strict=True)
        ]
        for parameter in found[len(plain) :]:
            parameter.kind = "keyword"
        if declared.vararg:
            found.append(ir.Parameter(declared.vararg, declared.vararg.arg, kind="rest"))
        if declared.kwarg:
            found.append(ir.Parameter(declared.kwarg, declared.kwarg.arg, kind="keywords"))
        return found

    def _lambda(self, node: ast.Lambda) -> ir.Node:
        body = [ir.Return(node, self.value(node.body))]
        return ir.Function(node, "lambda", self._parameters(node.args), lambda: body)

    def _function(self, node: _Definition) -> Iterator[ir.Node]:
        binding: ir.Binding = "method" if self._in_class else "plain"
        decorators = []
        for decorator in self._values(node.decorator_list):
            last = ir.dotted(decorator).rpartition(".")[2]
            if last in ("setter", "deleter", "overload"):
                return
            if last in _BINDINGS:
                binding = _BINDINGS[last]
            else:
                decorators.append(decorator)
        body, returns = partial(_lower_body, node, self._file_name), self._annotation(node.returns)
        function = ir.Function(node, node.name, self._parameters(node.args), body, decorators, binding, returns)
        yield ir.Assign(node, [ir.Name(node, node.name)], function)

    def _class(self, node: ast.ClassDef) -> Iterator[ir.Node]:
        declared = (item for item in node.body if isinstance(item, ast.AnnAssign))
        fields = [
            ir.Field(item.target.id, self._annotation(item.annotation))
            for item in declared
            if isinstance(item.target, ast.Name) and not _is_class_variable(item.annotation)
        ]
        body = _Lowering(self._file_name, in_class=True).block(node.body)
        # A metaclass says what a decorator would.
        decorators = self._values([*node.decorator_list, *(keyword.value for keyword in node.keywords)])
        made = ir.Class(node, node.name, self._values(node.bases), body, decorators, fields)
        yield ir.Assign(node, [ir.Name(node, node.name)], made)

    def _import(self, node: ast.Import) -> Iterator[ir.Node]:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            yield ir.Assign(node, [ir.Name(node, alias.asname or name)], ir.Import(node, name, None, name))

    def _import_from(self, node: ast.ImportFrom) -> Iterator[ir.Node]:
        specifier = "." * node.level + (node.module or "")
        # A relative import is the project's own, even if it is named like a library.
        package = ".".join(filter(None, ("project" * bool(node.level), node.module)))
        for alias in node.names:
            if alias.name == "*":
                yield ir.ImportAll(node, specifier, package)
            else:
                imported = ir.Import(node, specifier, alias.name, f"{package}.{alias.name}")
                yield ir.Assign(node, [ir.Name(node, alias.asname or alias.name)], imported)

    def _annotated(self, node: ast.AnnAssign) -> Iterator[ir.Node]:
        if node.value:
            yield ir.Assign(node, [self.value(node.target)], self.value(node.value), self._annotation(node.annotation))

    def _delete(self, node: ast.Delete) -> Iterator[ir.Node]:
        for target in self._values(node.targets):
            if isinstance(target, ir.Slice) and target.to_the_end:
                yield ir.Assign(node, [target], ir.Items(node, ()))

    def _global(self, node: ast.Global | ast.Nonlocal) -> Sequence[ir.Node]:
        self._outer.update(dict.fromkeys(node.names, isinstance(node, ast.Nonlocal)))
        return ()

    def _if(self, first: ast.If) -> Iterator[ir.Node]:
        left = first.test.left if isinstance(first.test, ast.Compare) else None
        if isinstance(left, ast.Name) and left.id == "__name__":
            yield ir.Main(first, self.block(first.body))
            yield from self.block(first.orelse)
            return
        if "TYPE_CHECKING" in (getattr(first.test, "id", None), getattr(first.test, "attr", None)):
            yield from self.block(first.body + first.orelse)
            return
        chain = [first]
        # A long chain of elif is flat in the source, and must not be deep here.
        while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], ast.If):
            chain.append(chain[-1].orelse[0])
        tests = [test for node in chain for test in self._tests(node.test)]
        yield ir.Branches(first, tests, [*(self.block(node.body) for node in chain), self.block(chain[-1].orelse)])

    def _for(self, node: ast.For | ast.AsyncFor) -> Iterator[ir.Node]:
        yield ir.Assign(node, [self.value(node.target)], ir.Each(node, self.value(node.iter)))
        yield self._loop(node, ())

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, tests: Sequence[ir.Node]) -> ir.Node:
        """The empty block stands for a `break` too, which gets past an `else` that returns."""
        return ir.Branches(node, tests, [*map(self.block, filter(None, (node.body, node.orelse))), ()])

    def _match(self, node: ast.Match) -> Iterator[ir.Node]:
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        names = [part.name for part in patterns if isinstance(part, ast.MatchAs | ast.MatchStar) and part.name]
        subject = ir.Operation(node, "format", [self.value(node.subject)])
        yield ir.Assign(node, [ir.Name(node, name) for name in names], subject)
        yield ir.Branches(node, (), [*(self.block(case.body) for case in node.cases), ()])

    def _try(self, node: ast.Try | ast.TryStar) -> Iterator[ir.Node]:
        body, handlers = self.block(node.body + node.orelse), []
        for handler in node.handlers:
            names = [ir.Name(handler, handler.name)] if handler.name else []
            handlers.append([ir.Assign(handler, names, ir.Caught(handler)), *self.block(handler.body)])
        # What the `else` block raises gets past the handlers.
        catches_all = not node.orelse and any(map(_catches_all, node.handlers))
        yield ir.Try(node, body, handlers, self.block(node.finalbody), catches_all)

    def _raise(self, node: ast.Raise) -> Iterator[ir.Node]:
        yield ir.Throw(node, self._values(filter(None, (node.exc, node.cause))) or [ir.Caught(node)])

    def _assert(self, node: ast.Assert) -> Iterator[ir.Node]:
        failure = ir.Throw(node, [self.value(node.msg)] if node.msg else ())
        yield ir.Branches(node, self._tests(node.test), [[failure], ()])

    def _with(self, node: ast.With | ast.AsyncWith) -> Iterator[ir.Node]:
        for item in node.items:
            value = self.value(item.context_expr)
            yield ir.Assign(node, [self.value(item.optional_vars)], value) if item.optional_vars else value
        yield from self.block(node.body)

    _EXPRESSIONS: ClassVar[dict[type, Callable[[Any, Any], ir.Node]]] = {
        ast.Attribute: lambda self, node: ir.Attribute(node, self.value(node.value), node.attr),
        ast.Await: lambda self, node: self.value(node.value),
        ast.BinOp: _operation,
        ast.BoolOp: lambda self, node: ir.Operation(node, "either", self._values(node.values)),
        ast.Call: _call,
        ast.Compare: lambda self, node: ir.Operation(node, "test", self._tests(node)),
        ast.Constant: lambda self, node: ir.Constant(node, node.value),
        ast.Dict: _dict,
        ast.DictComp: _comprehension,
        ast.FormattedValue: lambda self, node: self.value(node.value),
        ast.GeneratorExp: _comprehension,
        ast.IfExp: _conditional,
        ast.JoinedStr: lambda self, node: ir.Operation(node, "format", self._values(node.values)),
        ast.Lambda: _lambda,
        ast.List: lambda self, node: ir.Items(node, self._values(node.elts)),
        ast.ListComp: _comprehension,
        ast.Name: _name,
        ast.NamedExpr: lambda self, node: ir.Assign(node, [self.value(node.target)], self.value(node.value)),
        ast.Set: lambda self, node: ir.Items(node, self._values(node.elts)),
        ast.SetComp: _comprehension,
        ast.Starred: lambda self, node: ir.Spread(node, self.value(node.value)),
        ast.Subscript: _subscript,
        ast.Tuple: lambda self, node: ir.Items(node, self._values(node.elts), True),
        ast.UnaryOp: lambda self, node: ir.Operation(node, "test", self._tests(node)),
        ast.Yield: _yield,
        ast.YieldFrom: _yield,
    }
    _STATEMENTS: ClassVar[dict[type, Callable[[Any, Any], Iterable[ir.Node]]]] = {
        ast.AnnAssign: _annotated,
        ast.Assert: _assert,
        ast.Assign: lambda self, node: [ir.Assign(node, self._values(node.targets), self.value(node.value))],
        ast.AsyncFor: _for,
        ast.AsyncFunctionDef: _function,
        ast.AsyncWith: _with,
        ast.AugAssign: lambda self, node: [ir.Extend(node, self.value(node.target), self.value(node.value))],
        ast.ClassDef: _class,
        ast.Delete: _delete,
        ast.Expr: lambda self, node: () if isinstance(node.value, ast.Constant) else [self.value(node.value)],
        ast.For: _for,
        ast.FunctionDef: _function,
        ast.Global: _global,
        ast.If: _if,
        ast.Import: _import,
        ast.ImportFrom: _import_from,
        ast.Match: _match,
        ast.Nonlocal: _global,
        ast.Raise: _raise,
        ast.Return: lambda self, node: [ir.Return(node, self.value(node.value) if node.value else None)],
        ast.Try: _try,
        ast.TryStar: _try,
        ast.While: lambda self, node: [self._loop(node, self._tests(node.test))],
        ast.With: _with,
    }


def _lower_body(node: _Definition, file_name: str) -> ir.Block:
    return _Lowering(file_name).block(node.body)


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or getattr(handler.type, "id", None) in ("Exception", "BaseException")


def _is_class_variable(annotation: ast.expr) -> bool:
    outer = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return "ClassVar" in str(getattr(outer, "id", None) or getattr(outer, "attr", None) or getattr(outer, "value", ""))
