"""Imports. A module of the project is walked once, when it is first used, and anything else becomes a name."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.inputs import Inputs
from partywall.scan.analysis.interpreter import AnalysisPart, Frame
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.values import MODULE, NAME, SCOPE, SESSION, UNKNOWN, Obj, Ref, Value, value_of
from partywall.scan.knowledge import UNKNOWN_PACKAGE
from partywall.scan.sources import Site, Source


class DeferredImport(Value):
    """What a variable holds until it is first used. Waiting spares unused modules, and breaks most import cycles."""

    __slots__ = ("is_resolving", "site")

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site
        self.is_resolving = False


@dataclass
class Imports(AnalysisPart):
    _inputs: Inputs
    _stack: CallStack

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scopes: dict[Source, Obj] = {}
        self._names: dict[tuple[Source, str], Value] = {}
        self._starred: dict[Source, list[str]] = defaultdict(list)

    def scope_of(self, source: Source) -> Obj:
        """The module's variables. In an import cycle they are incomplete."""
        if source not in self.scopes:
            module = self._program.module(source)
            with self._heap.during(None), self._stack.fresh():
                scope = self.scopes[source] = self._heap.new(SCOPE, Site(source, module))
                self._interpreter.run(module.body, Frame(source, scope, scope))
        return self.scopes[source]

    def variable(self, scope: Obj, name: str) -> Value | None:
        value = scope.slots.get(name)
        if type(value) is DeferredImport:
            if value.is_resolving:
                return None
            value.is_resolving = True
            try:
                found = self.resolve(value.site)
            finally:
                value.is_resolving = False
            # A session is that of the app whose request is being followed, and a cycle may yet complete a module.
            is_final = not found.may_be(SESSION) and not any(obj.name.startswith("project.") for obj, _ in found.refs)
            if is_final and scope.slots.get(name) is value:
                scope.slots[name] = found
            return found
        return self._heap.load(Ref(scope), name) if scope.shared else value

    def resolve(self, site: Site) -> Value:
        node = site.node
        assert isinstance(node, ir.Import)
        module = self._program.resolve(site.source, node.specifier, node.external_name)
        if module is None:
            return self.external(node.external_name, site)
        whole = value_of(Obj(MODULE, site, True, node.external_name.rpartition(".")[2], module))
        if node.member is None:
            return whole
        found = self.member(module, node.member, site)
        if found is None and node.member == ir.DEFAULT_EXPORT:
            return whole
        return found or self.external(f"project.{node.external_name.removeprefix('project.')}", site)

    def import_all(self, node: ir.ImportAll, frame: Frame) -> None:
        module = self._program.resolve(frame.source, node.specifier, node.external_name)
        source = self._program.modules.source_of(module) if module else None
        if source:
            for name, value in list(self.scope_of(source).slots.items()):
                frame.bind(str(name), value)
        elif self._knowledge.origin(node.external_name) == "framework":
            for name in ("request", "session"):
                frame.bind(name, self.external(f"{node.external_name}.{name}", Site(frame.source, node)))
        else:
            self._starred[frame.source].append(node.external_name)

    def member(self, module: Hashable, name: str, site: Site) -> Value | None:
        source = self._program.modules.source_of(module)
        scope = self.scope_of(source) if source else None
        if scope and (value := self.variable(scope, name)):
            return value
        if submodule := self._program.modules.submodule(module, name):
            return value_of(Obj(MODULE, site, True, name, submodule))
        default = (
            self.variable(scope, ir.DEFAULT_EXPORT) if scope and self._program.language.has_default_exports else None
        )
        return self._interpreter.attribute(default, name, site) if default else None

    def variables_of(self, module: Obj) -> Value:
        source = self._program.modules.source_of(module.detail)
        return value_of(self.scope_of(source)) if source else UNKNOWN

    def undefined(self, name: str, site: Site) -> Value:
        """A name that no scope binds. If all that the file imports with a star is libraries, it is from the last."""
        if name in self._program.language.builtins:
            return self.external(f"builtins.{name}", site)
        starred = self._starred.get(site.source)
        is_library = starred and all(self._knowledge.origin(package) != "project" for package in starred)
        return self.external(f"{starred[-1] if starred and is_library else UNKNOWN_PACKAGE}.{name}", site)

    def external(self, name: str, site: Site) -> Value:
        known = self._names.get((site.source, name)) or self._inputs.named(name, site)
        if known is None:
            obj = Obj(NAME, site, True, name)
            obj.label = name.rpartition(".")[2]
            known = self._names[site.source, name] = value_of(obj)
        return known
