"""The [scan] table. The scanner's built-in knowledge is written in the same three kinds of row that users add."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from partywall.config.file import DEFAULT_PATH, ConfigFile
from partywall.config.model import ConfigPath, Name, OneOrMore, Settings, validate

Confidence = Literal["high", "medium", "low"]
Names = tuple[Name, ...]
Parameters = tuple[Name | NonNegativeInt, ...]


class Framework(Settings):
    """How a framework hands requests to the application's code. Names are dotted suffixes, and may hold `*`."""

    name: Name
    packages: Names = ()
    """The row applies to files that import one of these."""
    mentions: Names = ()
    """It also applies to files that hold one of these texts."""
    files: Names = ()
    """It also applies to files whose path ends like one of these, such as `route.ts` or `api/*.js`."""
    exports: Names = ()
    """What such a file exports under one of these names is an entry point: a function, or an agent."""
    decorators: Names = ()
    """Decorators that make a function an entry point."""
    registrars: Names = ()
    """Calls that make the functions passed to them entry points."""
    signatures: Names = ()
    """Functions that are entry points by convention: a name and the first parameters, as in `*(event, context`."""
    bases: Names = ()
    """Base classes whose `methods` are entry points."""
    methods: Names = ()
    instances: Literal["process", "caller"] = "process"
    """Whether one instance of such a class serves everyone, or each caller gets their own."""
    script: bool = False
    """Whether the framework runs the whole file again for each user."""
    one_user_per_process: bool = False
    """Whether the platform starts a process for each session, which makes every finding low in confidence."""
    many_users_with: Names = ()
    """Texts that show that one process serves many users after all, in any file that uses the framework."""
    caller: Literal["user", "model"] = "user"
    """Who reads what an entry point returns."""
    fix: str = "Keep it in a store that is keyed by the authenticated user and the conversation."


class Stateful(Settings):
    """Library objects that keep what they are given."""

    library: Name
    packages: Names = ()
    """Where they come from. Leave it out if the names in `made_by` are unmistakable."""
    made_by: Annotated[Names, Field(min_length=1)]
    keeps: Literal["history", "histories", "documents", "anything"] = "history"
    """One conversation, one for each id that a call names, an index, or whatever it is given."""
    only_with: Parameters = ()
    """It keeps nothing unless one of these arguments is given, and is not False."""
    ids: Parameters = ()
    """The arguments, by name or position, that say which conversation or collection is meant."""
    ids_are_filters: bool = False
    """Whether what is stored under several ids is found by a search that names only one."""
    stored: Literal["in-object", "outside", "outside-with-id"] = "in-object"
    """Where the data lives. Outside, two objects with the same id share it."""
    factory: Parameters = ()
    """The argument that is the application's own function from an id to its history."""
    replaced_by: Names = ()
    """Arguments or methods of a call that replace the history before they use it."""
    fix: str = ""


class Service(Settings):
    """Calls that name a conversation which a server keeps."""

    library: Name
    packages: Names = ()
    ids: Annotated[Parameters, Field(min_length=1)]
    only_with: Parameters = ()
    """The call keeps nothing unless one of these arguments is given."""
    default_id: str = ""
    """The id that the library uses when a call on a shared object names none."""
    talks: Names = ()
    """Calls that add to the conversation and have a model answer it."""
    writes: Names = ()
    reads: Names = ()
    keeps: Literal["history", "documents", "anything"] = "history"
    fix: str = ""


class Rows(Settings):
    framework: OneOrMore[Framework] = ()
    stateful: OneOrMore[Stateful] = ()
    service: OneOrMore[Service] = ()


class ScanSettings(Rows):
    min_confidence: Confidence = "medium"
    exclude: Names = ()
    """Patterns in the syntax of .gitignore, relative to each folder that is scanned."""
    baseline: ConfigPath | None = None
    allow_no_entry_points: bool = False
    max_seconds: Annotated[float, Field(gt=0)] | None = Field(default=None, repr=False)
    """It is left out of the settings' text, which says what a kept run covers."""
    max_file_bytes: Annotated[int, Field(gt=0)] = 2_000_000


def read_scan_settings(
    path: Path | None,
    *,
    min_confidence: str | None,
    exclude: Sequence[str] | None,
    baseline: Path | None,
    allow_no_entry_points: bool,
    max_seconds: float | None,
) -> ScanSettings:
    """The [scan] table with the flags laid over it. A scan needs no configuration file."""
    file = ConfigFile.read(path or DEFAULT_PATH) if path or DEFAULT_PATH.exists() else ConfigFile({})
    settings = file.section(ScanSettings, "scan")
    flags = {
        "min_confidence": min_confidence or settings.min_confidence,
        "exclude": (*settings.exclude, *(exclude or ())),
        "baseline": baseline or settings.baseline,
        "allow_no_entry_points": allow_no_entry_points or settings.allow_no_entry_points,
        "max_seconds": settings.max_seconds if max_seconds is None else max_seconds,
    }
    return validate(ScanSettings, dict(settings) | flags, source="flags")
