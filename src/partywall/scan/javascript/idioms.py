"""JavaScript's own calls that only pass data along, rewritten as the plainer forms that they amount to."""

from partywall.scan import form

_PROMISED, _GIVEN = "(promised)", "(given)"
_UNCHANGED = {"Object.freeze", "Object.seal", "Promise.resolve", "Promise.all", "Promise.allSettled"}


def simplified(call: form.Call) -> form.Node:
    span, callee, arguments = call.span, call.callee, call.arguments
    if isinstance(callee, form.Name) and callee.name == "Promise" and arguments:
        return _promise(span, arguments[0])
    if isinstance(callee, form.Name) and callee.name == "ReadableStream" and arguments:
        return _stream(span, arguments[0])
    if not isinstance(callee, form.Attribute):
        return call
    holder, method = callee.holder, callee.name
    spelt = f"{holder.name}.{method}" if isinstance(holder, form.Name) else ""
    # A prepared SQL statement has a `bind` too.
    if method == "bind" and not isinstance(holder, form.Call):
        return _with_first_arguments(span, holder, list(arguments[1:])) if arguments[1:] else holder
    if not arguments:
        return call
    first = arguments[0]
    if spelt in _UNCHANGED:
        return first
    if spelt in ("Object.keys", "Object.values", "Object.entries"):
        return form.Call(span, form.Attribute(span, first, method))
    if spelt == "Object.assign":
        return _assigned(span, first, list(arguments[1:]))
    if method in ("call", "apply") and isinstance(first, form.Name) and first.name == "this":
        rest = [form.Spread(span, each) for each in arguments[1:]] if method == "apply" else arguments[1:]
        return form.Call(span, holder, rest)
    if method == "then":
        return form.Call(span, first, [holder])
    if method in ("catch", "finally"):
        return form.Operation(span, "either", [holder, form.Call(span, first)])
    return call


def _with_first_arguments(span: form.Span, function: form.Node, first: list[form.Node]) -> form.Node:
    call = form.Call(span, function, [*first, form.Spread(span, form.Name(span, _GIVEN))])
    rest = form.Parameter(span, _GIVEN, kind="rest")
    return form.Function(span, form.dotted(function), [rest], lambda: [form.Return(span, call)])


def _promise(span: form.Span, executor: form.Node) -> form.Node:
    """`new Promise(executor)` is whatever the executor gives to its first parameter."""
    promised = form.Name(span, _PROMISED)
    keep = form.Call(span, form.Attribute(span, promised, "push"), [form.Name(span, _GIVEN)])
    resolve = form.Function(span, "resolve", [form.Parameter(span, _GIVEN)], lambda: [keep])
    steps = [form.Assign(span, [promised], form.Items(span, [])), form.Call(span, executor, [resolve])]
    return form.Each(span, form.Comprehension(span, steps, form.Each(span, promised)))


def _stream(span: form.Span, source: form.Node) -> form.Node:
    """`new ReadableStream(source)` is a list that the source's methods add to."""
    chunks, held = form.Name(span, _PROMISED), form.Name(span, _GIVEN)
    steps: list[form.Node] = [form.Assign(span, [chunks], form.Items(span, [])), form.Assign(span, [held], source)]
    steps += [form.Call(span, form.Attribute(span, held, method), [chunks]) for method in ("start", "pull")]
    return form.Comprehension(span, steps, form.Each(span, chunks))


def _assigned(span: form.Span, target: form.Node, sources: list[form.Node]) -> form.Node:
    if isinstance(target, form.Record):
        return form.Record(span, [*target.entries, *((None, source) for source in sources)])
    updates = [form.Call(span, form.Attribute(span, target, "update"), [source]) for source in sources]
    return form.last_of([*updates, target])
