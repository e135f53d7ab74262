"""Run what runs before the first request, so that the entry points and the shared objects come to exist."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from partywall.config.scan import Framework
from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.entries import Entries, defined_in, with_wrapped
from partywall.scan.analysis.imports import Imports
from partywall.scan.analysis.inputs import Inputs
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.values import INSTANCE, UNKNOWN, EntryPoint, Obj, Ref, Value, function_in, value_of
from partywall.scan.knowledge.words import role_of
from partywall.scan.sources import Site, Source

_ASKS_FOR_INPUT = re.compile(r"\.(?:chat_input|text_input|text_area|file_uploader|audio_input)\(")
# Maps and promises have these methods too. A route is given a path.
_NO_ROUTE = re.compile(r"""\.(?:get|put|delete|all)\((?!\s*["'`]/)""")
_DECORATED_OR_CALLED = re.compile(r"@([\w.]+)|\b([\w.]++)\(")


@dataclass
class StartUp(AnalysisPart):
    _classes: Classes
    _entries: Entries
    _imports: Imports
    _inputs: Inputs
    _stack: CallStack

    def __post_init__(self) -> None:
        super().__post_init__()
        self._scripts: dict[Source, EntryPoint] = {}
        self._hooks_run: set[tuple[Ref, ...]] = set()

    def start(self, source: Source) -> None:
        entries, frameworks = self._entries, self._program.frameworks_of(source)
        script = self._script_framework(source)
        if script:
            asks = _ASKS_FOR_INPUT.search(source.text)
            line = source.text.count("\n", 0, asks.start()) + 1 if asks else 1
            entries.add(script, UNKNOWN, Site(source, ir.Node(ir.Position(line, 0, line))), source.path.name, source)
            self._scripts[source] = entries.found[-1]
            entries.uncounted.add(entries.found[-1])
        if not script or any(row.packages and not row.script and not row.mentions for row in frameworks):
            self._imports.scope_of(source)
            self._run_hooks()
        exports = self._program.module(source).exports
        for row in frameworks:
            for name in (name for name in row.exports if exports is None or name.partition(".")[0] in exports):
                self._add_export(row, source, name)
        for row, name in self._program.hosted.get(source, ()):
            self._add_export(row, source, name, is_hosted=True)

    def _script_framework(self, source: Source) -> Framework | None:
        rows = self._program.frameworks_of(source)
        return (
            None if any(row.name == "Panel server" for row in rows) else next((row for row in rows if row.script), None)
        )

    def _add_export(self, row: Framework, source: Source, name: str, *, is_hosted: bool = False) -> None:
        scope, (variable, *members) = self._imports.scope_of(source), name.split(".")
        value = self._imports.variable(scope, variable) or UNKNOWN
        for member in members:
            value = self._interpreter.attribute(value, member, scope.site)
        for ref in (value if is_hosted or not self._program.language.registers_by_call else with_wrapped(value)).refs:
            if function := function_in(ref.obj):
                # One wrapper's closure may be exported by many files, each time around another function.
                is_closure = function.detail.scope.detail is not None
                key = (source, name, function.site) if is_closure else function.site.node
                site = _binding_of(variable, scope.site) if is_closure else function.site
                self._entries.add(row, Value((ref,)), site, name, key, is_hosted=is_hosted)
            elif ref.obj.kind is INSTANCE or self._knowledge.origin(ref.obj.name) == "model":
                self._entries.add(row, Value((ref,)), ref.obj.site, name, ref.obj, is_hosted=True)

    def start_uncalled(self, source: Source) -> None:
        """Run what only the framework or a missing file would call: views, cogs and app factories."""
        scope = self._imports.scopes.get(source)
        if scope is None:
            return
        with self._stack.fresh():
            for function in defined_in(scope, source):
                if function.site.node not in self._stack.walked and self._registers(function.site):
                    self._interpreter.call(value_of(function), CallArguments(supply=self._missing), function.site)
            for cls in self._entries.classes.get(source, ()):
                self._start_class(cls)
        self._run_hooks()

    def _start_class(self, cls: Obj) -> None:
        entries, methods = self._entries, defined_in(cls, cls.site.source)
        setups = [method for method in methods if self._registers(method.site)]
        row = entries.framework_of_class(cls)
        instance = self._classes.instantiated.get(cls.site.node)
        if row and row.instances == "caller":
            own = [method.name for method in methods if not method.name.startswith("_")]
            for name in own if "*" in row.methods else row.methods:
                if self._classes.method(Ref(cls), name, cls.site):
                    site = next((method.site for method in methods if method.name == name), cls.site)
                    entries.add(row, value_of(cls), site, name, (cls.site, name))
        elif instance is None and (row or setups or any(method.site.node in entries.methods for method in methods)):
            instance = self._classes.instantiate(cls, CallArguments(supply=self._missing), cls.site)
        for method in setups:
            if instance and method.site.node not in self._stack.walked:
                self._interpreter.call(value_of(method), CallArguments([instance], supply=self._missing), method.site)

    def find_pages(self, source: Source) -> None:
        """Find what a script that was not scanned would call: a function that asks for input, or any of a helper's."""
        script = self._script_framework(source)
        if script is None:
            return
        traits, entries = self._knowledge.traits, self._entries
        is_helper = source not in self._imports.scopes and self._scripts.get(source) in entries.uncounted
        for outer, node in _functions_in(self._program.module(source)):
            if node in self._stack.walked:
                continue
            asks = _ASKS_FOR_INPUT.search(Site(source, node).text)
            takes_text = node is outer and any(role_of(parameter.name) == "text" for parameter in node.parameters[:1])
            is_cached = node is outer and any("caches" in traits(ir.dotted(name)) for name in node.decorators)
            is_wanted = asks or (is_helper and (takes_text or is_cached))
            page = self._imports.scope_of(source).slots.get(outer.name) if is_wanted else None
            if page and page.refs and node not in entries.seen:
                entries.add(script, page, Site(source, node), node.name, node)
                entries.uncounted.update(() if asks else entries.found[-1:])

    def _missing(self, parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
        return default or self._imports.external(f"project.{parameter.name}", Site(function.site.source, parameter))

    def _registers(self, site: Site) -> bool:
        """Whether a function's body seems to add entry points."""
        if site.node in self._entries.seen or site.node in self._entries.methods:
            return False
        rows = self._program.frameworks_of(site.source)
        by_call = self._program.language.registers_by_call
        body = _NO_ROUTE.sub("", site.text) if by_call else site.text.partition("\n")[2]
        clients = ("axios.post",) if by_call else (".post", ".load")
        for decorator, called in set(_DECORATED_OR_CALLED.findall(body)):
            calling = self._knowledge.frameworks_calling(decorator or called, bool(decorator))
            if calling and not called.endswith(clients) and any(a is b for a in calling for b in rows):
                return True
        return False

    def _run_hooks(self) -> None:
        while self._entries.start_up_hooks:
            hook, site = self._entries.start_up_hooks.pop(0)
            # A hook may be known both by its name and by the call that registers it.
            if hook.refs in self._hooks_run:
                continue
            self._hooks_run.add(hook.refs)
            with self._heap.during(None), self._stack.fresh():
                self._inputs.note_state(self._interpreter.call(hook, CallArguments(supply=self._application), site))

    def _application(self, parameter: ir.Parameter, default: Value | None, function: Obj) -> Value:
        return self._inputs.application(function.site)


def _binding_of(variable: str, module: Site) -> Site:
    targets = (target for node in ir.walk(module.node) if isinstance(node, ir.Assign) for target in node.targets)
    named = (target for target in targets if isinstance(target, ir.Name) and target.name == variable)
    return Site(module.source, next(named, module.node))


def _functions_in(module: ir.Module) -> Iterator[tuple[ir.Function | ir.Class, ir.Function]]:
    """Each function and method, after the definition at the top of the file that holds it."""
    for outer in _assigned_in(module.body):
        if isinstance(outer, ir.Function):
            yield outer, outer
        elif isinstance(outer, ir.Class):
            yield from ((outer, node) for node in _assigned_in(outer.body) if isinstance(node, ir.Function))


def _assigned_in(block: ir.Block) -> list[ir.Node]:
    return [node.value for node in block if isinstance(node, ir.Assign)]
