"""Keep a run in a folder, as it happens."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from partywall._version import __version__
from partywall.errors import InputError
from partywall.findings import Result
from partywall.runs.coverage import COVERAGE, Coverage
from partywall.runs.records import Observation
from partywall.textfiles import write_whole

FORMAT = 1
MANIFEST = "manifest.json"
OBSERVATIONS = "observations.jsonl"
RESULT = "result.json"
REPORT = "report.html"
LINK = "link"
"""The last key of each observation: a digest of its line and all before it, which shows where damage begins."""


class RunWriter:
    """Writes one run. Each observation is on disk before the next request, so a killed run loses nothing."""

    def __init__(self, folder: Path, *, scope: Sequence[object] = ()) -> None:
        """For a run without observations, `scope` says what it covers. A later run of the same scope replaces it."""
        self.folder = folder
        self._manifest: dict[str, object] = {"format": FORMAT, "version": __version__, "sha256": {}}
        if scope:
            self._manifest["scope"] = hashlib.sha256(ascii(list(map(str, scope))).encode()).hexdigest()[:16]
        self._link = ""
        if any((folder / name).exists() for name in (MANIFEST, OBSERVATIONS, RESULT)):
            raise InputError(f"{folder} already holds a run.", "Give --out a new folder.")
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder.", "Give --out a new folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / OBSERVATIONS).touch(exist_ok=False)
            _write_manifest(folder, self._manifest)
        except OSError as error:
            # An empty file would make the next try refuse this folder.
            if not isinstance(error, FileExistsError):
                with suppress(OSError):
                    (folder / OBSERVATIONS).unlink()
            raise InputError(f"Cannot write to {folder}: {error.strerror}.", "Give --out another folder.") from None

    def append(self, observation: Observation) -> None:
        body = json.dumps(observation, separators=(",", ":"), allow_nan=False).encode()[:-1]
        self._link = next_link(self._link, body)
        with (self.folder / OBSERVATIONS).open("ab") as file:
            file.write(body + line_ending(self._link))

    def finish(self, result: Result, coverage: Coverage | None = None) -> None:
        texts = {RESULT: result.to_json()} | ({COVERAGE: coverage.model_dump_json()} if coverage else {})
        for name, text in texts.items():
            (self.folder / name).write_bytes(text.encode() + b"\n")
        digests = {name: digest(self.folder / name) for name in (OBSERVATIONS, *texts)}
        _write_manifest(self.folder, self._manifest | {"sha256": digests})


def attach(folder: Path, name: str, content: bytes) -> None:
    """Add a file to a finished run, and to its manifest. The other digests stay as the run left them."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    write_whole(folder / name, content)
    manifest["sha256"][name] = digest(folder / name)
    _write_manifest(folder, manifest)


def next_link(previous: str, body: bytes) -> str:
    return hashlib.sha256(previous.encode() + body).hexdigest()[:12]


def line_ending(link: str) -> bytes:
    return f',"{LINK}":"{link}"}}\n'.encode()


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_manifest(folder: Path, manifest: dict[str, object]) -> None:
    write_whole(folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
