"""What a function did when it was walked, kept so that other calls with similar arguments need not walk it again.

A function's first few summaries are reused only for arguments that match closely. After those, arguments need only
agree in what could make a leak, so the work grows with the code and not with the number of routes that reach it.
In the end a call is answered by several summaries, if each fact in its arguments was given to one of them.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache

from partywall.scan.analysis.footprints import Cell, Footprint, RequestState
from partywall.scan.analysis.heap import Heap
from partywall.scan.analysis.matching import KEYS, LoosestKey, ValueDigest, Variables, digest_of, loosest_key
from partywall.scan.analysis.values import (
    CONSTANT,
    CONTENT,
    DICT,
    INSTANCE,
    LIST,
    OPAQUE,
    SCOPE,
    TUPLE,
    UNKNOWN,
    Obj,
    ObjKind,
    Ref,
    Slot,
    Taints,
    Value,
    joined,
    union,
)

# How many summaries a function may have before each looser way to compare its arguments takes over.
_STEPS, _STEPS_IN_A_LARGE_PROJECT = (2, 5, 12), (0, 1, 3)
# Past this many summaries, or this much work on them, only a new fact or shape of arguments earns another.
_ENOUGH_SUMMARIES, _ENOUGH_WORK = 12, 100
_MAX_OBJECTS = 24
_MAX_DEPTH = 4
_COPIED = frozenset({LIST, TUPLE, DICT, INSTANCE, OPAQUE})


_Path = tuple[Hashable, ...]


@dataclass(slots=True)
class FunctionSummary:
    footprint: Footprint
    result: Value
    written: list[tuple[Cell, Value]]
    made: dict[Obj, Variables]
    """The objects that it made and handed out, as they were then. Each reuse gets copies."""
    paths: dict[Obj, _Path]
    """How the caller's objects that it touched or handed back are reached from its parameters."""
    reset: dict[Cell, Value]
    session_keys: frozenset[Hashable]
    saved_upload: bool
    fetched: Taints | None


class _Table:
    def __init__(self) -> None:
        self.summaries: list[FunctionSummary] = []
        self.by_key: dict[Hashable, FunctionSummary] = {}
        self.work = 0
        """What its walks have cost, with those of its callees, by the heap's clock."""

    def covering(self, wanted: LoosestKey) -> list[FunctionSummary]:
        """A few summaries that between them were given all these facts, or none if some fact is new."""
        known = [
            (key.facts, summary)
            for key, summary in self.by_key.items()
            if type(key) is LoosestKey and key.shape == wanted.shape
        ]
        missing, chosen = wanted.facts, []
        while missing and known:
            facts, summary = min(known, key=lambda pair: (len(missing - pair[0]), len(pair[0])))
            if facts.isdisjoint(missing):
                return []
            chosen.append(summary)
            missing -= facts
        return chosen


class Summaries:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._tables: dict[Obj, _Table] = defaultdict(_Table)
        self._footprints: list[Footprint] = []
        """In the order that their walks ended, so that callees come before their callers."""

    def record(self, walk: Callable[[], Value]) -> tuple[Footprint, Value]:
        heap = self._heap
        outer, heap.footprint = heap.footprint, Footprint(heap.tick())
        footprint = heap.footprint
        try:
            return footprint, walk()
        finally:
            heap.footprint = outer
            outer.written.update((cell, None) for cell in footprint.written if cell[0].allocated_at < outer.started_at)
            self._footprints.append(footprint)

    def forget_stale(self) -> None:
        """Drop the summaries that read something which a request has changed since."""
        changed = self._heap.changed
        for footprint in self._footprints:
            dependencies = footprint.dependencies
            footprint.is_stale = any(callee.is_stale for callee in footprint.callees) or any(
                changed[thing] > when for thing, when in dependencies.items() if thing in changed
            )
        self._footprints = [footprint for footprint in self._footprints if not footprint.is_stale]
        for table in self._tables.values():
            if any(summary.footprint.is_stale for summary in table.summaries):
                table.summaries = [summary for summary in table.summaries if not summary.footprint.is_stale]
                table.by_key = {key: found for key, found in table.by_key.items() if not found.footprint.is_stale}

    def call(
        self, function: Obj, given: Variables, request: RequestState, walk: Callable[[], Value], *, is_large: bool
    ) -> Value:
        table = self._tables[function]
        count = len(table.summaries)
        digests = [digest_of(self._heap, value) for value in given.values()]
        is_spent = count >= _ENOUGH_SUMMARIES or table.work > _ENOUGH_WORK
        level = len(KEYS) - 1 if is_spent else bisect_right(_STEPS_IN_A_LARGE_PROJECT if is_large else _STEPS, count)
        summary = table.by_key.get(KEYS[level](given, digests, request)) if count else None
        reused = [summary] if summary else []
        if is_spent and not reused:
            reused = table.covering(loosest_key(given, digests, request))
        if reused:
            result = union([self._reuse(each, given, request, is_close=not level) for each in reused])
            return result if level < 2 else _with_arguments(result, digests)
        keys = [key(given, digests, request) for key in KEYS[level:]]
        summary = self._summarise(function, dict(given), request, walk)
        table.summaries.append(summary)
        table.work += self._heap.clock - summary.footprint.started_at
        table.by_key.update(dict.fromkeys(keys, summary))
        self._heap.footprint.include(summary.footprint)
        return summary.result

    def _summarise(
        self, function: Obj, given: Variables, request: RequestState, walk: Callable[[], Value]
    ) -> FunctionSummary:
        reset, keys, saved, fetched = request.reset, request.session_keys, request.saved_upload, request.fetched
        footprint, result = self.record(walk)
        paths = _paths_to({obj for obj, _ in footprint.written}, given) if footprint.written else {}
        # A closure assigns to the same outer variables in every call.
        outer = () if function.shared else {obj for obj, _ in footprint.written if obj.kind is SCOPE}
        kept = (cell for cell in footprint.written if cell[0] in paths or cell[0] in outer)
        cells = (cell for cell in kept if cell[1] in cell[0].slots)
        written = [(cell, cell[0].slots[cell[1]]) for cell in cells]
        made, older = _reachable([result, *(value for _, value in written)], footprint.started_at)
        if older := older.difference(paths):
            paths |= _paths_to(older, given)
        return FunctionSummary(
            footprint,
            result,
            written,
            made,
            paths,
            {cell: value for cell, value in request.reset.items() if cell not in reset}
            if request.reset is not reset
            else {},
            request.session_keys - keys,
            request.saved_upload and not saved,
            None if request.fetched is fetched else request.fetched,
        )

    def _reuse(self, summary: FunctionSummary, given: Variables, request: RequestState, *, is_close: bool) -> Value:
        heap = self._heap
        heap.footprint.include(summary.footprint)
        if summary.reset:
            request.reset = request.reset | summary.reset
        if summary.session_keys:
            request.session_keys |= summary.session_keys
        request.saved_upload |= summary.saved_upload
        request.fetched = request.fetched if summary.fetched is None else summary.fetched
        counterparts = {old: _follow(path, given, old.kind) for old, path in summary.paths.items()}
        clones = {old: self._clone(old) for old in summary.made}
        counterparts.update((old, (Ref(clone),)) for old, clone in clones.items())

        @cache
        def translated(value: Value) -> Value:
            if not any(obj in counterparts or (not is_close and _is_composed_id(obj)) for obj, _ in value.refs):
                return value
            refs: list[Ref] = []
            for ref in value.refs:
                # An id that was put together from other arguments says nothing of this call's.
                if is_close or not _is_composed_id(ref.obj):
                    refs += (ref,) if ref.via else counterparts.get(ref.obj, (ref,))
            return joined(refs, value.taints)

        for old, clone in clones.items():
            clone.slots = {key: translated(value) for key, value in summary.made[old].items()}
        for (old, key), value in summary.written:
            for obj, via in [Ref(old)] if old.kind is SCOPE else counterparts.get(old, ()):
                if not obj.shared and not via and (obj is not old or obj.kind is SCOPE):
                    heap.note_local_write(obj, key, value)
                    obj.slots[key] = obj.slots.get(key, UNKNOWN).join(translated(value))
        return translated(summary.result)

    def _clone(self, old: Obj) -> Obj:
        clone = self._heap.new(old.kind, old.site, old.name, old.detail)
        clone.label, clone.library = old.label, old.library
        return clone


def _is_composed_id(obj: Obj) -> bool:
    return obj.kind is CONSTANT and not obj.label and type(obj.detail) is tuple


def _with_arguments(result: Value, digests: Sequence[ValueDigest]) -> Value:
    """A result that depended on the caller's data is taken to depend on this call's too."""
    if result.taints.isdisjoint(CONTENT):
        return result
    return Value(result.refs, result.taints.union(*(digest.taints & CONTENT for digest in digests)))


def _reachable(values: list[Value], started_at: int) -> tuple[dict[Obj, Variables], set[Obj]]:
    """The private objects in these values: those that a walk made, with their slots, and the older ones."""
    made: dict[Obj, Variables] = {}
    older: set[Obj] = set()
    for value in values:
        for obj, via in value.refs:
            if via or obj in made or (obj.shared and obj.kind is not CONSTANT):
                continue
            if obj.allocated_at < started_at:
                if obj.allocated_at or (obj.kind is CONSTANT and value is values[0]):
                    older.add(obj)
            elif obj.kind in _COPIED and len(made) < _MAX_OBJECTS:
                slots = obj.slots
                # An opaque object's attributes are names that lead back to it, so its clone makes its own.
                made[obj] = (
                    {key: slots[key] for key in slots if type(key) is Slot} if obj.kind is OPAQUE else dict(slots)
                )
                values += made[obj].values()
    return made, older


def _paths_to(wanted: set[Obj], given: Variables) -> dict[Obj, _Path]:
    paths: dict[Obj, _Path] = {}
    seen: set[Obj] = set()
    pending: list[tuple[_Path, Value]] = [((name,), value) for name, value in given.items()]
    for path, value in pending:
        for obj, via in value.refs:
            if obj in wanted and not via:
                paths.setdefault(obj, path)
            if (
                obj.allocated_at
                and obj.slots
                and obj not in seen
                and len(path) < _MAX_DEPTH
                and len(seen) < _MAX_OBJECTS
            ):
                seen.add(obj)
                pending += [((*path, key), inner) for key, inner in obj.slots.items() if inner.refs]
        if len(paths) == len(wanted):
            break
    return paths


def _follow(path: _Path, given: Variables, kind: ObjKind) -> tuple[Ref, ...]:
    value = given.get(path[0], UNKNOWN)
    for key in path[1:]:
        value = union(obj.slots.get(key, UNKNOWN) for obj, via in value.refs if not via)
    return tuple(ref for ref in value.refs if ref.obj.kind is kind)
