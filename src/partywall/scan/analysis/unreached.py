"""Functions of a whole project that take a user's text, but that no request was followed to.

A large project reaches much of its code in ways that cannot be followed, such as a graph that is kept in a database. So
each such function beside shared state is walked as if a request had called it, and what that finds is less certain.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from partywall.config.scan import Framework
from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.entries import defined_in
from partywall.scan.analysis.imports import Imports
from partywall.scan.analysis.inference import Inference, is_abstract
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import input_named
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.values import (
    CLASS,
    DICT,
    FUNCTION,
    LIST,
    PARTS,
    UNKNOWN,
    Data,
    EntryPoint,
    Obj,
    Value,
    is_mutable,
    is_record,
    tainted,
    value_of,
)
from partywall.scan.knowledge.words import may_take_user_text, role_of
from partywall.scan.sources import Site, Source

# Smaller apps are followed well enough, and what they do not call is dead code.
_MIN_FILES = 20
_UNKNOWN_FRAMEWORK = Framework(name="unknown")
_NOT_SERVED = re.compile(
    r"scripts?|examples?|samples?|demos?|docs?|cookbooks?|bench\w*|evals?|cli|commands|notebooks?|tutorials?"
)
_SHARES = re.compile(
    r"= *(?:\[\]|\{\}|(?:\w+\.)?(?:list|dict|deque|defaultdict)\()|\n\w+(?:: .*)? = [\w.]+\(|global |cache|\nlet | new "
)


@dataclass
class Unreached(AnalysisPart):
    _imports: Imports
    _inference: Inference
    _stack: CallStack

    def files(
        self, entries: list[EntryPoint], with_model_calls: set[Source]
    ) -> Iterator[tuple[Source, EntryPoint, list[Source]]]:
        """Each file to look in, with an entry point of its project and all that project's files.

        A project counts if it imports a model's package, or holds one of the files `with_model_calls`.
        """
        yield from () if entries else self._parts_of_a_server()
        by_root: dict[Path, EntryPoint] = {}
        for entry in entries:
            if not entry.serves_one_user and (root := self._program.project_root(entry.site.source)):
                by_root.setdefault(root, entry)
        for root, entry in by_root.items():
            project = [source for source in self._program.sources_in(root) if _is_served_code(source, root)]
            names = (name for source in project for name in self._program.imported_names(source))
            has_model = not with_model_calls.isdisjoint(project) or any(
                self._knowledge.origin(name) == "model" for name in names
            )
            if len(project) >= _MIN_FILES and has_model:
                yield from ((source, entry, project) for source in project if _SHARES.search(source.text))

    def _parts_of_a_server(self) -> Iterator[tuple[Source, EntryPoint, list[Source]]]:
        """A bot that polls by hand, or a service that is scanned without its routes and that no script imports."""
        program = self._program
        sources = [s for s in program.sources if s.is_for_a_server and not s.is_test and _SHARES.search(s.text)]
        names = (name for s in program.sources if sources for name in program.imported_names(s))
        imported = {name.rpartition(".")[2] for name in names if name.startswith("project.")}
        for source in sources:
            name = source.path.absolute().parent.name if source.path.stem == "index" else source.path.stem
            if source.polls_for_messages or (
                re.sub(r"\W", "_", name) not in imported and program.module(source).exports
            ):
                whole = Site(source, program.module(source))
                yield source, EntryPoint(_UNKNOWN_FRAMEWORK, whole, source.path.name, UNKNOWN), []

    def entry_points(self, source: Source, sibling: EntryPoint, project: list[Source]) -> Iterator[EntryPoint]:
        if any(row.script for row in self._program.frameworks_of(source)):
            return
        scope = self._imports.scope_of(source)
        rebinds = "global " in source.text or "\nlet " in source.text
        if project and not rebinds and not any(_is_state(obj) for held in scope.slots.values() for obj, _ in held.refs):
            return
        classes = (
            obj for value in [*scope.slots.values()] for obj in value.objects(CLASS) if obj.site.source is source
        )
        for function in (function for holder in (scope, *classes) for function in defined_in(holder, source)):
            node: ir.Function = function.detail.node
            given = [parameter.name for parameter in node.parameters[node.binding != "plain" :]]
            # A server's module has few functions, and their parameters may be named in any language.
            is_asked = any(map(may_take_user_text, given)) if project else bool(given)
            if (
                is_asked
                and node not in self._stack.reached
                and not is_abstract(function)
                and (not project or _is_mentioned((function.owner or function).name, source, project))
            ):
                yield EntryPoint(sibling.framework, function.site, node.name, value_of(function), is_guessed=True)

    def call(self, entry: EntryPoint) -> Value:
        function = entry.handler.refs[0].obj
        callee = self._inference.bind(function, entry.site) if function.owner else entry.handler
        return self._interpreter.call(callee, CallArguments(supply=_by_name), entry.site)


def _by_name(parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
    if default and default.may_be(LIST, DICT):
        return default
    if may_take_user_text(parameter.name):
        return tainted(Data.TEXT)
    return tainted(input_named(parameter.name) if role_of(parameter.name) in ("identity", "setting") else Data.FRESH)


def _is_served_code(source: Source, root: Path) -> bool:
    parts = source.path.with_suffix("").relative_to(root).parts
    return not (
        source.is_test
        or source.cells
        or any(map(_NOT_SERVED.fullmatch, parts))
        or source.reads_the_terminal
        or source.has_one_user
    )


def _is_state(obj: Obj) -> bool:
    if obj.kind is FUNCTION:
        return bool(obj.detail.cache) or any(value.may_be(LIST, DICT) for value in obj.detail.defaults.values())
    if obj.kind is CLASS:
        members = (member for value in obj.slots.values() for member, _ in value.refs if member.kind is not CLASS)
        return not obj.detail.fields and any(map(_is_state, members))
    return (is_mutable(obj) and not is_record(obj)) or PARTS in obj.slots


def _is_mentioned(name: str, source: Source, project: list[Source]) -> bool:
    """Whether anything but its definition, a main block or a script names it."""
    is_used_here = source.text.partition("\nif __name__")[0].count(name) > 1
    return is_used_here or any(name in other.text for other in project if other is not source)
