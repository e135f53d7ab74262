"""Paths and files, where they are not simply passed to `open`."""

import posixpath
from collections.abc import Hashable, Sequence

from partywall.scan.analysis.arguments import CallArguments
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import combine, keys_for
from partywall.scan.analysis.values import CONSTANT, DICT, Data, Obj, StoredData, Value, constant, value_of
from partywall.scan.sources import Site

_ACCESSES = {"read_text": "read", "read_bytes": "read", "write_text": "write", "write_bytes": "write"}
_LISTINGS = ("iterdir", "glob", "rglob")
_DERIVED_PATHS = ("resolve", "absolute", "expanduser", "joinpath", "with_name", "with_suffix")


class Files(AnalysisPart):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._shelves: dict[Hashable, Obj] = {}

    def path_method(self, path: Value, name: str, arguments: CallArguments, site: Site) -> Value | None:
        """The result of a pathlib method on a fixed path, or None if this is not one."""
        if name in _DERIVED_PATHS:
            return combine(self._heap, [path, *arguments.positional], site)
        if name in _LISTINGS:
            return self._call("os.listdir", [path], site)
        if name in ("replace", "rename") and len(arguments.positional) == 1:
            return self.move(path, arguments.get(0), site)
        if name != "open" and name not in _ACCESSES:
            return None
        file = self._open(path, site)
        return file if name == "open" else self._interpreter.call_method(file, _ACCESSES[name], arguments, site)

    def _open(self, path: Value, site: Site) -> Value:
        return self._call("builtins.open", [path], site)

    def _call(self, function: str, arguments: list[Value], site: Site) -> Value:
        return self._interpreter.call(self._interpreter.external(function, site), CallArguments(arguments), site)

    def move(self, old: Value, new: Value, site: Site) -> Value:
        """Moving a temporary file into place writes its content to the new path."""
        drafted = self._heap.flatten([self._open(old, site)])
        written = frozenset(data for taint in drafted if isinstance(taint, StoredData) for data in taint.write.data)
        own = written | {taint for taint in drafted if isinstance(taint, Data)}
        self._interpreter.call_method(self._open(new, site), "write", CallArguments([Value((), own)]), site)
        return new

    def normalised(self, path: Value) -> Value:
        """`./data/` is `data`."""
        if not isinstance(path.literal, str):
            return path
        return value_of(constant(posixpath.normpath(path.literal), path.refs[0].obj.site))

    def note_path(self, parts: Sequence[Value], site: Site) -> None:
        """A path to an upload that is put together by hand, or with pathlib, counts as one from `os.path.join`."""
        if len(parts) > 1 and Data.UPLOAD in parts[-1].taints:
            folders = [part for part in parts[:-1] if part.literal != "/"]
            if len(folders) == 1 and folders[0].may_be(CONSTANT):
                self._call("os.path.join", [*folders, parts[-1]], site)

    def shelf(self, path: Value, site: Site) -> Value:
        """A shelf is a dict that everyone shares who opens the same file."""
        slot, place = keys_for(path, is_id=True)[-1]
        shelf = Obj(DICT, site, shared=place is not None)
        if place:
            shelf = self._shelves.setdefault((place.site.source, slot), shelf)
            self._heap.places.by_id.setdefault(shelf, place)
        return value_of(shelf)
