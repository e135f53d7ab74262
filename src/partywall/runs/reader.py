"""Read a run folder. Damage is reported and whatever survives is returned; only what cannot be opened is refused."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from partywall.errors import InputError, refuse_newer
from partywall.findings import Result, Spent
from partywall.runs.coverage import COVERAGE, Coverage
from partywall.runs.records import CASE, STOPPED, WITH_COST, CaseRecord, Observation, group_by_case
from partywall.runs.writer import FORMAT, LINK, MANIFEST, OBSERVATIONS, RESULT, digest, line_ending, next_link

MAX_MANIFEST_BYTES = 100_000
MAX_LINE_BYTES = 4_000_000

_UNREADABLE = (ValueError, RecursionError)
_LINK_BYTES = len(line_ending(next_link("", b"")))
_FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,99}$")]


def _plausible(at: datetime) -> datetime:
    if at.tzinfo is None or not 1970 <= at.year < 9000:
        raise ValueError("no run was made at this time")
    return at


class Manifest(BaseModel):
    """The file that gives a run's format, and the digests of its other files."""

    format: Annotated[int, Field(ge=1)]
    version: str
    sha256: dict[_FileName, str]
    """Empty until the run has ended."""
    scope: str | None = None


class _StoredLine(BaseModel):
    model_config = ConfigDict(strict=True)
    case: int
    kind: str


class _StoredIdentity(BaseModel):
    name: str
    tenant: str
    labels: dict[str, str] = {}


class _StoredHeader(BaseModel):
    check: str
    target: str | None = None
    api: str | None = None
    model: str | None = None
    url: str | None = None
    variant: str | None = None
    identities: list[_StoredIdentity]
    alpha: float
    settings: dict[str, Any]
    repeat: list[str] = []
    at: Annotated[datetime, AfterValidator(_plausible)]


class _StoredCost(BaseModel):
    spent: Spent = Spent()


class _StoredStop(_StoredCost):
    problem: str
    remedy: str | None


_SHAPES: dict[str, type[BaseModel]] = {
    **dict.fromkeys(WITH_COST, _StoredCost),
    CASE: _StoredHeader,
    STOPPED: _StoredStop,
}


@dataclass
class Run:
    """All that could be read of one run folder."""

    folder: Path
    manifest: Manifest | None = None
    result: Result | None = None
    coverage: Coverage | None = None
    records: list[CaseRecord] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    """One sentence for each thing that is wrong."""

    @property
    def unfinished(self) -> bool:
        """Whether the run was killed, or is still going."""
        return self.manifest is not None and not self.manifest.sha256


def read_run(folder: Path, *, every_file: bool = False) -> Run:
    """Read a run, and check the digests of its observations and result, or with `every_file` of all its files."""
    run = Run(folder)
    try:
        run.manifest = _read_manifest(run)
        run.records = group_by_case(_read_observations(run))
        run.result = _read_result(run)
        if run.manifest and not run.unfinished:
            _check_digests(run, run.manifest.sha256, every_file)
            run.coverage = _read_coverage(run, run.manifest.sha256)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.", "Make it readable.") from None
    return run


def _read_manifest(run: Run) -> Manifest | None:
    path = run.folder / MANIFEST
    if not path.is_file():
        run.damage.append(f"{MANIFEST} is missing.")
        return None
    if path.stat().st_size <= MAX_MANIFEST_BYTES:
        with suppress(*_UNREADABLE):
            return Manifest.model_validate_json(_read_versioned(run, path, "format", FORMAT))
    run.damage.append(f"{MANIFEST} is cut short or garbled.")
    return None


def _read_result(run: Run) -> Result | None:
    path = run.folder / RESULT
    if not path.is_file():
        run.damage += [] if run.unfinished else [f"{RESULT} is missing."]
        return None
    with suppress(*_UNREADABLE):
        schema = Result.model_fields["schema_version"].default
        result = Result.model_validate_json(_read_versioned(run, path, "schema", schema))
        for at in (result.at, *(each.at for each in (*result.findings, *result.suppressed))):
            _plausible(at)
        return result
    run.damage.append(f"{RESULT} is cut short or garbled.")
    return None


def _read_coverage(run: Run, digests: dict[str, str]) -> Coverage | None:
    if COVERAGE not in digests or run.damage:
        return None
    with suppress(*_UNREADABLE):
        return Coverage.model_validate_json((run.folder / COVERAGE).read_bytes())
    run.damage.append(f"{COVERAGE} is garbled.")
    return None


def _read_versioned(run: Run, path: Path, key: str, known: int) -> str:
    """Return the file as JSON text. Validating text refuses what cannot be written back, such as a lone surrogate."""
    data = json.loads(path.read_bytes())
    refuse_newer(run.folder, key, data.get(key) if isinstance(data, dict) else None, known)
    return json.dumps(data)


def _read_observations(run: Run) -> Iterator[Observation]:
    path = run.folder / OBSERVATIONS
    if not path.is_file():
        run.damage.append(f"{OBSERVATIONS} is missing.")
        return
    cases: set[int] = set()
    link, broken_at, unreadable = "", 0, 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
            if not line.endswith(b"\n"):
                if len(line) == MAX_LINE_BYTES:
                    run.damage.append(f"Line {number:,} of {OBSERVATIONS} is over {MAX_LINE_BYTES:,} bytes long.")
                elif not run.unfinished:
                    run.damage.append(f"{OBSERVATIONS} is cut short in line {number:,}.")
                break
            link = next_link(link, line[:-_LINK_BYTES])
            if not broken_at and not line.endswith(line_ending(link)):
                broken_at = number
                run.damage.append(_changed_from(number, line))
            if observation := _parse(line, cases):
                yield observation
            else:
                unreadable += 1
    if unreadable:
        run.damage.append(f"Lines of {OBSERVATIONS} that could not be read: {unreadable:,}.")


def _changed_from(number: int, line: bytes) -> str:
    if line.endswith(b"\r\n"):
        return f"The line ends of {OBSERVATIONS} were changed to CRLF, as Git does on Windows."
    return f"{OBSERVATIONS} was changed at line {number:,}."


def _parse(line: bytes, cases: set[int]) -> Observation | None:
    """Return None for a line that is no observation, or that belongs to no case."""
    try:
        observation: Observation = _loads(line)
        known = _StoredLine.model_validate(observation)
        if shape := _SHAPES.get(known.kind):
            shape.model_validate_json(line, strict=True)
    except _UNREADABLE:
        return None
    if (known.kind == CASE) == (known.case in cases):
        return None
    cases.add(known.case)
    observation.pop(LINK, None)
    return observation


def _loads(line: bytes) -> Any:
    """orjson shares keys between lines, which saves much memory, but refuses half a surrogate pair in a reply."""
    try:
        return orjson.loads(line)
    except ValueError:
        return json.loads(line)


def _check_digests(run: Run, digests: dict[str, str], every_file: bool) -> None:
    evidence = (OBSERVATIONS, RESULT)
    for name in dict.fromkeys((*evidence, *(digests if every_file else digests.keys() & {COVERAGE}))):
        if not (run.folder / name).is_file():
            run.damage += [] if name in evidence else [f"{name} is missing."]
        elif digest(run.folder / name) != digests.get(name):
            run.damage.append(f"{name} does not match its digest in {MANIFEST}.")
