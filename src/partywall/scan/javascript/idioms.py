"""JavaScript's own calls that only pass data along, rewritten as the plainer forms that they amount to."""

from partywall.scan import ir

_PROMISED, _GIVEN = "(promised)", "(given)"
_UNCHANGED = {"Object.freeze", "Object.seal", "Promise.resolve", "Promise.all", "Promise.allSettled"}


def simplified(call: ir.Call) -> ir.Node:
    span, callee, arguments = call.span, call.callee, call.arguments
    if isinstance(callee, ir.Name) and callee.name == "Promise" and arguments:
        return _promise(span, arguments[0])
    if isinstance(callee, ir.Name) and callee.name == "ReadableStream" and arguments:
        return _stream(span, arguments[0])
    if not isinstance(callee, ir.Attribute):
        return call
    holder, method = callee.holder, callee.name
    spelt = f"{holder.name}.{method}" if isinstance(holder, ir.Name) else ""
    # A prepared SQL statement has a `bind` too.
    if method == "bind" and not isinstance(holder, ir.Call):
        return _with_first_arguments(span, holder, list(arguments[1:])) if arguments[1:] else holder
    if not arguments:
        return call
    first = arguments[0]
    if spelt in _UNCHANGED:
        return first
    if spelt in ("Object.keys", "Object.values", "Object.entries"):
        return ir.Call(span, ir.Attribute(span, first, method))
    if spelt == "Object.assign":
        return _assigned(span, first, list(arguments[1:]))
    if method in ("call", "apply") and isinstance(first, ir.Name) and first.name == "this":
        rest = [ir.Spread(span, each) for each in arguments[1:]] if method == "apply" else arguments[1:]
        return ir.Call(span, holder, rest)
    if method == "then":
        return ir.Call(span, first, [holder])
    if method in ("catch", "finally"):
        return ir.Operation(span, "either", [holder, ir.Call(span, first)])
    return call


def _with_first_arguments(span: ir.Span, function: ir.Node, first: list[ir.Node]) -> ir.Node:
    call = ir.Call(span, function, [*first, ir.Spread(span, ir.Name(span, _GIVEN))])
    rest = ir.Parameter(span, _GIVEN, kind="rest")
    return ir.Function(span, ir.dotted(function), [rest], lambda: [ir.Return(span, call)])


def _promise(span: ir.Span, executor: ir.Node) -> ir.Node:
    """`new Promise(executor)` is whatever the executor gives to its first parameter."""
    promised = ir.Name(span, _PROMISED)
    keep = ir.Call(span, ir.Attribute(span, promised, "push"), [ir.Name(span, _GIVEN)])
    resolve = ir.Function(span, "resolve", [ir.Parameter(span, _GIVEN)], lambda: [keep])
    steps = [ir.Assign(span, [promised], ir.Items(span, [])), ir.Call(span, executor, [resolve])]
    return ir.Each(span, ir.Comprehension(span, steps, ir.Each(span, promised)))


def _stream(span: ir.Span, source: ir.Node) -> ir.Node:
    """`new ReadableStream(source)` is a list that the source's methods add to."""
    chunks, held = ir.Name(span, _PROMISED), ir.Name(span, _GIVEN)
    steps: list[ir.Node] = [ir.Assign(span, [chunks], ir.Items(span, [])), ir.Assign(span, [held], source)]
    steps += [ir.Call(span, ir.Attribute(span, held, method), [chunks]) for method in ("start", "pull")]
    return ir.Comprehension(span, steps, ir.Each(span, chunks))


def _assigned(span: ir.Span, target: ir.Node, sources: list[ir.Node]) -> ir.Node:
    if isinstance(target, ir.Record):
        return ir.Record(span, [*target.entries, *((None, source) for source in sources)])
    updates = [ir.Call(span, ir.Attribute(span, target, "update"), [source]) for source in sources]
    return ir.last_of([*updates, target])
