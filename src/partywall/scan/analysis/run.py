"""Walk a program: its start-up, then every entry point until requests leave nothing new behind."""

from collections.abc import Callable, Hashable

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.builtins import Builtins
from partywall.scan.analysis.calls import Calls
from partywall.scan.analysis.classes import Classes
from partywall.scan.analysis.components import Components
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.effects import Effects
from partywall.scan.analysis.entries import Entries
from partywall.scan.analysis.expressions import Expressions
from partywall.scan.analysis.files import Files
from partywall.scan.analysis.footprints import Audience, Exposure, Footprint, RequestState
from partywall.scan.analysis.functions import Functions
from partywall.scan.analysis.handlers import Handlers
from partywall.scan.analysis.heap import Heap
from partywall.scan.analysis.imports import Imports
from partywall.scan.analysis.inference import Inference
from partywall.scan.analysis.inputs import Inputs
from partywall.scan.analysis.interpreter import Frame
from partywall.scan.analysis.libraries import Libraries
from partywall.scan.analysis.missing_code.functions import MissingFunctions
from partywall.scan.analysis.missing_code.objects import MissingObjects
from partywall.scan.analysis.stack import CallStack
from partywall.scan.analysis.start_up import StartUp
from partywall.scan.analysis.statements import Statements
from partywall.scan.analysis.stores import LibraryStores
from partywall.scan.analysis.tables import Tables
from partywall.scan.analysis.unreached import Unreached
from partywall.scan.analysis.values import CONTENT, EntryPoint, StoredData, Value
from partywall.scan.program import Program
from partywall.scan.sources import Site, Source

# The first round makes a lazy object, the next writes to it, and the last reads that back.
_MORE_ROUNDS = 2


class Analysis:
    """Puts the parts together, and is their `Interpreter`."""

    def __init__(self, program: Program) -> None:
        self.program, self.knowledge, self.heap = program, program.knowledge, Heap()
        self.stack = stack = CallStack()
        containers, inputs, files = Containers(self, stack), Inputs(self), Files(self)
        self._tables = tables = Tables(self)
        builtins, classes = Builtins(self, containers, inputs), Classes(self, containers)
        self._imports = imports = Imports(self, inputs, stack)
        inference = Inference(self, classes, imports)
        functions = Functions(self, containers, classes, inference, stack)
        stores, components = LibraryStores(self, containers, files), Components(self, containers)
        missing_functions = MissingFunctions(self, stores, tables)
        missing_objects = MissingObjects(self, stores, missing_functions)
        self.entries = entries = Entries(self, classes, components, containers, missing_objects, stores)
        self._effects = effects = Effects(self, stores)
        libraries = Libraries(
            self,
            builtins,
            containers,
            effects,
            entries,
            files,
            inference,
            inputs,
            missing_functions,
            missing_objects,
            stores,
            tables,
        )
        self._calls = Calls(
            self,
            builtins,
            classes,
            containers,
            files,
            functions,
            imports,
            inference,
            inputs,
            libraries,
            stores,
        )
        self._expressions = Expressions(self, classes, containers, files, imports, inference, libraries)
        self._statements = Statements(
            self, classes, containers, entries, self._expressions, functions, imports, inference, stack
        )
        self._start_up = StartUp(self, classes, entries, imports, inputs, stack)
        self._handlers = Handlers(self, classes, components, stores)
        self._unreached = Unreached(self, imports, inference, stack)
        self._guessed: list[EntryPoint] = []
        self.reached: set[ir.Node] = set()
        """The functions that requests were followed to."""
        self.model_calls: set[Site] = set()
        self._summaries = functions.summaries
        self._footprints: dict[EntryPoint, Footprint] = {}

    def evaluate(self, node: ir.Node, frame: Frame) -> Value:
        return self._expressions.evaluate(node, frame)

    def run(self, block: ir.Block, frame: Frame) -> bool:
        return self._statements.run(block, frame)

    def call(self, callee: Value, arguments: CallArguments, site: Site) -> Value:
        return self._calls.call(callee, arguments, site)

    def call_method(self, receiver: Value, name: str, arguments: CallArguments, site: Site) -> Value:
        return self._calls.call_method(receiver, name, arguments, site)

    def attribute(self, holder: Value, name: str, site: Site) -> Value:
        return self._calls.attribute(holder, name, site)

    def set_attribute(self, holder: Value, name: str, value: Value, site: Site, *, replaces: bool = False) -> None:
        self._calls.set_attribute(holder, name, value, site, replaces=replaces)

    def external(self, name: str, site: Site) -> Value:
        return self._imports.external(name, site)

    def follow(self, progress: Callable[[str], None]) -> None:
        """Raises OutOfTimeError, after which `exposures` has what was found so far."""
        entry_files = self.program.entry_files()
        for number, source in enumerate(entry_files, 1):
            progress(f"Looking for entry points: file {number:,} of {len(entry_files):,}")
            with self.program.guarded(source):
                self._start_up.start(source)
        for source in entry_files:
            with self.program.guarded(source):
                self._start_up.start_uncalled(source)
        self._walk_entries(progress)
        for source in entry_files:
            with self.program.guarded(source):
                self._start_up.find_pages(source)
        self._tables.assume_turns()
        self._walk_stale_entries(progress)
        self.reached, self.model_calls = set(self.stack.reached), set(self._effects.model_calls)
        with_model_calls = {site.source for site in self.model_calls}
        for source, sibling, project in self._unreached.files(self.entries.found, with_model_calls):
            progress(f"Following what no entry point reached: {source.path.name}")
            with self.program.guarded(source):
                self._walk_unreached(source, sibling, project)
        if self._guessed:
            self._walk_stale_entries(progress)

    def _walk_stale_entries(self, progress: Callable[[str], None]) -> None:
        for _ in range(_MORE_ROUNDS):
            self._summaries.forget_stale()
            self._walk_entries(progress)

    def _walk_unreached(self, source: Source, sibling: EntryPoint, project: list[Source]) -> None:
        for entry in self._unreached.entry_points(source, sibling, project):
            self._guessed.append(entry)
            self._walk_entry(entry)

    def exposures(self) -> list[tuple[Exposure, EntryPoint]]:
        """Each exposure, with one entry point of each kind that leads to it. The writer's own is preferred."""
        found: dict[Hashable, tuple[Exposure, EntryPoint]] = {}
        for entry, footprint in self._footprints.items():
            for exposure in footprint.exposures:
                write = exposure.stored.write
                key = (exposure, entry.is_guessed, entry.is_administrative, entry.serves_one_user, entry.framework.name)
                if write.place.identity not in footprint.filtered and (key not in found or write.entry is entry):
                    found[key] = exposure, entry
        return list(found.values())

    def _walk_entries(self, progress: Callable[[str], None]) -> None:
        """Walk the entry points that are new, or that read something which has changed since."""
        # The list grows when a request registers a handler.
        for number, entry in enumerate(self._guessed or self.entries.found, 1):
            if entry not in self._footprints or self._footprints[entry].is_stale:
                progress(f"Following entry point {number:,} of {len(self._guessed or self.entries.found):,}")
                with self.program.guarded(entry.site.source):
                    self._walk_entry(entry)

    def _walk_entry(self, entry: EntryPoint) -> None:
        def walk() -> Value:
            reply = self._unreached.call(entry) if entry.is_guessed else self._handlers.call(entry)
            audience: Audience = "helper" if entry.is_guessed else entry.framework.caller
            if StoredData in map(type, shown := self.heap.shown([reply])):
                self.heap.expose(shown, audience, self._last_return_of_stored_data() or entry.site)
            # A framework, or an error handler that it calls, may show the caller an error that nothing caught.
            self.heap.expose(self.heap.footprint.thrown, "helper", entry.site)
            return reply

        with self.heap.during(RequestState(entry)), self.stack.fresh():
            footprint, _ = self._summaries.record(walk)
        if earlier := self._footprints.get(entry):
            footprint.exposures |= earlier.exposures
            footprint.filtered |= earlier.filtered
        self._footprints[entry] = footprint

    def _last_return_of_stored_data(self) -> Site | None:
        for value, site in reversed(self.stack.returns):
            if any(type(taint) is StoredData and taint.data in CONTENT for taint in self.heap.flatten([value])):
                return site
        return None
