"""One language's scanned files as one program: which file an import means, and which frameworks a file uses."""

import json
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

from partywall.config.scan import Framework
from partywall.scan import ir
from partywall.scan.knowledge import Knowledge, comes_from
from partywall.scan.language import Language
from partywall.scan.sources import Source, UnreadableError

_FILES_OF_A_LARGE_PROJECT = 100
_HOST = "LangGraph Server"


class OutOfTimeError(Exception):
    """The scan has used the time that it was allowed."""


def check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTimeError


class Program:
    def __init__(self, sources: Iterable[Source], language: Language, knowledge: Knowledge, deadline: float) -> None:
        self.sources = list(sources)
        self.language = language
        self.knowledge = knowledge
        self.problems: dict[Source, str] = {}
        self.modules = language.modules(self.sources, knowledge.origin)
        self._deadline = deadline
        self._lowered: dict[Source, ir.Module] = {}
        self._linked_folders: set[Path] = set()
        """Folders that hold both ends of some import."""
        self._mentions = [(mention, row.name) for row in knowledge.frameworks for mention in row.mentions]
        self._by_file_name = [row for row in knowledge.frameworks if row.files]
        self._folders_of = cache(lambda source: dict.fromkeys(source.path.parents))
        self.is_in_large_project = cache(self._is_in_large_project)
        self.imported_names = cache(self._imported_names)
        self.frameworks_of = cache(self._frameworks_of)
        self.called_by_functions = cache(self._called_by_functions)
        self._frameworks_from = cache(self._frameworks_from_package)

    def check_deadline(self) -> None:
        check_deadline(self._deadline)

    @contextmanager
    def guarded(self, source: Source) -> Iterator[None]:
        """One odd file must not cost the findings in all the others, and must not pass either."""
        self.check_deadline()
        try:
            yield
        except OutOfTimeError:
            raise
        except RecursionError:
            self.problems.setdefault(source, "is nested too deeply to follow")
        except Exception as error:
            self.problems.setdefault(source, f"made the scanner fail ({error!r}; please report this)")

    def entry_files(self) -> list[Source]:
        """The files that may hold entry points."""
        return [source for source in self.sources if self.frameworks_of(source) or source in self.hosted]

    def module(self, source: Source) -> ir.Module:
        if source not in self._lowered:
            self.check_deadline()
            try:
                self._lowered[source] = self.language.lower(source)
            except UnreadableError as error:
                self.problems[source] = str(error)
                self._lowered[source] = ir.Module(ir.Position(1, 0, 1), ())
        return self._lowered[source]

    def check(self, source: Source) -> None:
        """A file that nothing imported may still hide an entry point behind a syntax error."""
        if source not in self._lowered:
            self.check_deadline()
            try:
                self.language.check(source)
            except UnreadableError as error:
                self.problems[source] = str(error)

    def resolve(self, importer: Source, specifier: str, external_name: str) -> Hashable | None:
        """The module that an import means, if it is among the scanned files."""
        module = self.modules.resolve(importer, specifier)
        if imported := self.modules.source_of(module) if module else None:
            around = self._folders_of(imported)
            self._linked_folders.update([folder for folder in self._folders_of(importer) if folder in around][:1])
        is_unknown = module is None and self.knowledge.origin(external_name) == "project"
        if is_unknown and self.language.is_library(importer, specifier):
            self.knowledge.note_library(external_name)
        return module

    def _imported_names(self, source: Source) -> frozenset[str]:
        return frozenset(self.language.imported_names(source))

    def _frameworks_of(self, source: Source) -> tuple[Framework, ...]:
        if source.is_test:
            return ()
        imported = {row.name for name in self.imported_names(source) for row in self._frameworks_from(name)}
        text = source.text
        mentioned = [name for mention, name in self._mentions if mention in text]
        imported.update(mentioned if mentioned and not source.has_one_user else ())
        rows = self.knowledge.frameworks
        imported.update([row.name for row in self._by_file_name if any(map(source.path.match, row.files))])
        return tuple([row for row in rows if row.name in imported]) if imported else ()

    def _frameworks_from_package(self, name: str) -> list[Framework]:
        return [row for row in self.knowledge.frameworks if comes_from(name, row.packages)]

    def serves_one_user(self, framework: Framework, source: Source) -> bool:
        if not framework.one_user_per_process:
            return False
        using = (other for other in self.sources if any(row is framework for row in self.frameworks_of(other)))
        nearby = (other for other in using if self.are_one_project(source, other))
        return not any(text in other.text for other in nearby for text in framework.many_users_with)

    def _called_by_functions(self, source: Source) -> frozenset[str]:
        """Calls at the top of a file are left out: there, a call to a handler only tries it out."""
        pending = [node for node in ir.walk(self.module(source)) if isinstance(node, ir.Function)]
        called = set()
        for function in pending:
            for node in (node for statement in function.body for node in ir.walk(statement)):
                if isinstance(node, ir.Function):
                    pending.append(node)
                elif isinstance(node, ir.Call) and isinstance(node.callee, ir.Name):
                    called.add(node.callee.name)
        return frozenset(called)

    @cached_property
    def _definitions(self) -> dict[str, list[Source]]:
        found: dict[str, list[Source]] = defaultdict(list)
        for source in self.sources:
            for name in () if source.is_test else set(self.language.defined_names(source)):
                found[name].append(source)
        return found

    def sources_defining(self, name: str) -> list[Source]:
        return self._definitions.get(name, [])

    def are_one_project(self, caller: Source, other: Source) -> bool:
        """A folder may hold unrelated apps. Where no import joins them, one with entry points is an app of its own."""
        if root := self.project_root(caller):
            return root in self._folders_of(other)
        return caller is other or (caller.path.parent in self._folders_of(other) and not self.frameworks_of(other))

    def project_root(self, source: Source) -> Path | None:
        """The highest folder around a file that imports have been seen to span."""
        return next((folder for folder in reversed(self._folders_of(source)) if folder in self._linked_folders), None)

    def _is_in_large_project(self, source: Source) -> bool:
        root = self.project_root(source)
        return root is not None and len(self._by_folder[root]) >= _FILES_OF_A_LARGE_PROJECT

    def sources_in(self, folder: Path) -> list[Source]:
        return self._by_folder[folder]

    @cached_property
    def _by_folder(self) -> dict[Path, list[Source]]:
        found: dict[Path, list[Source]] = defaultdict(list)
        for source in self.sources:
            for folder in self._folders_of(source):
                found[folder].append(source)
        return found

    @cached_property
    def hosted(self) -> dict[Source, list[tuple[Framework, str]]]:
        """The variables that a langgraph.json names as graphs, by their file."""
        found: dict[Source, list[tuple[Framework, str]]] = defaultdict(list)
        host = next((row for row in self.knowledge.frameworks if row.name == _HOST), None)
        by_path = {source.path.absolute(): source for source in self.sources if not source.is_test}
        folders = {path.parent for path in by_path}
        for folder in sorted(folders.union(*(inner.parents for inner in folders))):
            for target in _graphs_in(folder / "langgraph.json"):
                file, _, variable = target.rpartition(":")
                source = by_path.get(folder / file) or by_path.get(folder / (file.replace(".", "/") + ".py"))
                if source and host:
                    found[source].append((host, variable))
        return dict(found)


def _graphs_in(manifest: Path) -> list[str]:
    try:
        graphs = json.loads(manifest.read_bytes())["graphs"].values() if manifest.is_file() else ()
        return [str(graph["path"] if isinstance(graph, dict) else graph) for graph in graphs]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        # The platform would refuse it too, so it serves nothing.
        return []
