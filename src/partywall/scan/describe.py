"""Turn exposures into findings: one for each shared object, with its best evidence."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from partywall.findings import Finding, Location, Verdict
from partywall.scan.analysis.assumed_stores import ASSUMED_TABLE, MISSING
from partywall.scan.analysis.footprints import Audience, Exposure
from partywall.scan.analysis.values import EntryPoint
from partywall.scan.discovery import repository_root
from partywall.scan.language import Language
from partywall.scan.program import Program
from partywall.scan.rules import CONFIDENCES, RESET_AT_START, judge
from partywall.scan.sources import Site, Source

_MAX_SOURCE_CHARS = 200
_AUDIENCES = get_args(Audience)
_BY_MISSING_FILE = (
    "Part of the path is in a file that was not scanned, and is judged by its names. Scan the whole app to be sure."
)
_BY_TABLE_NAME = "This file does not write to the table, so what it holds is judged by its name."
_BY_METHOD_NAME = "A call on the way could not be followed, and is judged by the names of its method or its parameters."
_CREDENTIAL = re.compile(
    r"""(?ix) (?: key | token | secret | password | passwd ) \w* ["']? \s* [=:] \s* ["'] ([^"'\s]{16,}) ["']
    | :// [^/\s:@]* : ([^@\s"']+) @
    | \b ( (?: sk- | gsk_ | hf_ | xox[abp]- | AIza | AKIA ) [\w-]{12,} )"""
)


def describe(exposures: Iterable[tuple[Exposure, EntryPoint]], program: Program) -> list[tuple[Site, Finding]]:
    by_place: dict[Site, list[tuple[Exposure, EntryPoint]]] = defaultdict(list)
    for exposure, entry in exposures:
        by_place[exposure.stored.write.place.site].append((exposure, entry))
    described, repeats = [], Counter[str]()
    for site in sorted(by_place, key=lambda site: site.position):
        finding = _finding(*min(by_place[site], key=lambda pair: _rank(*pair)))
        identity = _identity(site, finding, program.language)
        repeats[identity] += 1
        digest = hashlib.sha256(f"{identity}\0{repeats[identity]}".encode(errors="replace")).hexdigest()[:32]
        described.append((site, finding.model_copy(update={"fingerprint": digest})))
    return described


def shown_path(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="replace")


def _rank(exposure: Exposure, entry: EntryPoint) -> tuple[object, ...]:
    """Sorts the most telling exposure first, and the same one in every run."""
    rule, confidence = judge(exposure, entry)
    write = exposure.stored.write
    order = (
        CONFIDENCES.index(confidence),
        rule is RESET_AT_START,
        entry.is_guessed,
        exposure.is_guessed,
        _AUDIENCES.index(exposure.audience),
    )
    sites = (write.site, exposure.site, entry.site, *(site for _, site in write.place.related))
    return *order, write.entry is not entry, [site.position for site in sites], rule.id, write.place.name


def _finding(exposure: Exposure, entry: EntryPoint) -> Finding:
    rule, confidence = judge(exposure, entry)
    write = exposure.stored.write
    place = write.place
    roles = [
        ("made", place.site),
        *place.related,
        ("entry", entry.site),
        ("written", write.site),
        ("read", exposure.site),
    ]
    library = place.library.library if place.library else None
    name = f"`{place.name}`" if re.fullmatch(r"[\w.]+(\[.*\])?", place.name) else _without_credentials(place.name)
    summary = rule.summary.format(name=name[:_MAX_SOURCE_CHARS], library=library)
    advice = (rule.fix or (place.library.fix if place.library else ""), entry.framework.fix)
    if rule.id.endswith("-id") and place.library and place.library.fix:
        advice = (rule.fix, place.library.fix)
    evidence = {"object": name.strip("`"), "framework": entry.framework.name, "entry_point": entry.name}
    cells = place.site.source.cells
    return Finding(
        check=rule.id,
        verdict=Verdict.LEAK,
        confidence=confidence,
        summary=summary,
        meaning=rule.meaning,
        remedy=" ".join(filter(None, advice)),
        covers=_what_is_guessed(exposure, entry, library),
        path=shown_path(place.site.source.path),
        line=place.site.source.line_in_file(place.site.line),
        locations=tuple(_location(role, site) for role, site in roles),
        evidence=evidence
        | ({"library": library} if library else {})
        | ({"cell": cells[place.site.line - 1][0]} if cells else {}),
    )


def _what_is_guessed(exposure: Exposure, entry: EntryPoint, library: str | None) -> str | None:
    if entry.is_guessed:
        return f"No entry point was followed to {entry.name}. Its parameters' names suggest that requests call it."
    if exposure.stored.write.place.library is ASSUMED_TABLE:
        return _BY_TABLE_NAME
    return _BY_MISSING_FILE if library == MISSING else _BY_METHOD_NAME if exposure.is_guessed else None


def _location(role: str, site: Site) -> Location:
    line = site.source.lines[site.line - 1]
    # The parser counts bytes, and editors count characters.
    column = len(line.encode(errors="replace")[: site.node.span.col_offset].decode(errors="ignore")) + 1
    return Location(
        role=role,
        path=shown_path(site.source.path),
        line=site.source.line_in_file(site.line),
        column=None if site.source.cells else column,
        source=_without_credentials(line.rstrip()[: _MAX_SOURCE_CHARS * 2])[:_MAX_SOURCE_CHARS],
    )


def _without_credentials(line: str) -> str:
    def starred(match: re.Match[str]) -> str:
        secret = match[match.lastindex or 0]
        return match[0].replace(secret, "*" * len(secret))

    return _CREDENTIAL.sub(starred, line.encode(errors="replace").decode())


def _identity(site: Site, finding: Finding, language: Language) -> str:
    """What a fingerprint covers: nothing that changes when code moves, is reformatted or is scanned from elsewhere."""
    shape = language.shape(site.node)
    return "\0".join((finding.check, _stable_path(site.source), finding.evidence["object"], shape))


def _stable_path(source: Source) -> str:
    path = source.path.resolve()
    root = repository_root(path.parent) or Path.cwd().resolve()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
