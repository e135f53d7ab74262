"""Count the model calls that an entry point was followed to, and list those that none was."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from partywall.scan import ir
from partywall.scan.program import Program
from partywall.scan.sources import TERMINAL_INPUT, Site, Source

_CALLED = re.compile(r"\b([\w.]++)\(")
_MODEL_CALLS = ("model_calls", "direct_model_calls")
# These need no import, since the client may be made in another file.
_LIKELY = ("model_calls", "likely_model_calls")
_MODEL_FIELD = re.compile(r"""model(?:["']:|: ["'`]|: process|,\s+messages\b)|model: [\w.]+,\s+(?:messages|prompt)\b""")
_HTTP = "http_calls"
# A request over HTTP is a model call if its function, or a constant of its file, spells one of these.
_MODEL_PATHS = (
    "/chat/completions",
    "anthropic.com/v1/messages",
    ":generateContent",
    ":streamGenerateContent",
    ":11434/api",
)


class ModelCalls(NamedTuple):
    followed: int
    """How many model calls a request reached."""
    unreached: list[Site]
    shared_nearby: list[tuple[str, Site]]
    """The lists and dicts that live as long as the process, in the files of the unreached calls."""


def model_calls_of(
    program: Program, reached: Collection[ir.Node], followed_to: Collection[Site], registrations: Collection[ir.Node]
) -> ModelCalls:
    """`reached` is the functions that requests entered, and `followed_to` the calls in which they asked a model.

    `registrations` is the calls that add a route, which may have a model's address for its path.
    """
    calls: list[tuple[Site, ir.Function, bool]] = []
    for source in program.sources:
        with program.guarded(source):
            calls += _model_calls_in(source, program)
    followed, unreached = set(followed_to), []
    for site, function, is_certain in calls:
        if site in followed or site.node in registrations:
            continue
        if function not in reached and not TERMINAL_INPUT.search(Site(site.source, function).text):
            unreached.append(site)
        elif function in reached and is_certain:
            followed.add(site)
    sources = dict.fromkeys(site.source for site in unreached)
    nearby = [pair for source in sources for pair in _shared_in(source, program)]
    return ModelCalls(len(followed), unreached, nearby)


def _model_calls_in(source: Source, program: Program) -> Iterator[tuple[Site, ir.Function, bool]]:
    """Those inside functions, each with the one that holds it, and whether it is more than likely to be one.

    At the top of a file, a call only tries the model out.
    """
    traits = program.knowledge.traits
    if source.is_test or source.has_one_user:
        return
    has_library = any(program.knowledge.origin(name) == "model" for name in program.imported_names(source))
    has_address, has_body = _has_address(source.text), bool(_MODEL_FIELD.search(source.text))
    in_file = _MODEL_CALLS * has_library + _LIKELY + (_HTTP,) * (has_address or has_body)
    names = {name for name in set(_CALLED.findall(source.text)) if not traits(name).isdisjoint(in_file)}
    endings = tuple(name.rpartition(".")[2] + "(" for name in names)
    is_at_the_top = has_address and any(_has_address(line) for line in source.lines if line[:1].isalpha())
    pending = [node for node in ir.walk(program.module(source)) if isinstance(node, ir.Function)] if names else []
    for function in pending:
        text = Site(source, function).text
        if not any(map(text.count, endings)):
            continue
        nodes = [node for part in function.body for node in ir.walk(part)]
        pending += [node for node in nodes if isinstance(node, ir.Function)]
        certain = _MODEL_CALLS * has_library + (_HTTP,) * (is_at_the_top or _has_address(text))
        likely = _LIKELY + (_HTTP,) * (has_body and any(_is_a_models_body(node, program) for node in nodes))
        for call in (node for node in nodes if isinstance(node, ir.Call)):
            if not (found := traits(ir.dotted(call))).isdisjoint(certain + likely):
                yield Site(source, call), function, not found.isdisjoint(certain)


def _is_a_models_body(node: ir.Node, program: Program) -> bool:
    """Whether it is a record with a model and a prompt, which shows a model call where the address is a setting."""
    entries = node.entries if isinstance(node, ir.Record) else ()
    keys = [str(key.value) for key, _ in entries if isinstance(key, ir.Constant)]
    return "model" in keys and any("prompt_keys" in program.knowledge.traits(key) for key in keys)


def _has_address(text: str) -> bool:
    return any(path in text for path in _MODEL_PATHS)


def _shared_in(source: Source, program: Program) -> Iterator[tuple[str, Site]]:
    for node in ir.walk(program.module(source)):
        if isinstance(node, ir.Assign) and node.targets and isinstance(target := node.targets[0], ir.Name):
            value = node.value
            is_empty = (isinstance(value, ir.Items) and not value.items and not value.fixed) or (
                isinstance(value, ir.Record) and not value.entries
            )
            made = ir.dotted(value) if isinstance(value, ir.Call) else ""
            if is_empty or "container_types" in program.knowledge.traits(made) or program.knowledge.stateful(made):
                yield target.name, Site(source, value)
