"""One scan: from paths to a result."""

import gc
import math
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from partywall.config.scan import ScanSettings
from partywall.findings import Finding, Result, Spent
from partywall.scan import outcome
from partywall.scan.analysis.run import Analysis
from partywall.scan.baseline import read_baseline, write_baseline
from partywall.scan.describe import describe
from partywall.scan.discovery import Discovered, discover
from partywall.scan.knowledge import Knowledge
from partywall.scan.language import Language
from partywall.scan.languages import LANGUAGES
from partywall.scan.model_calls import model_calls_of
from partywall.scan.program import OutOfTimeError, Program, check_deadline
from partywall.scan.rules import confidences_down_to
from partywall.scan.sources import Site, Source, UnreadableError
from partywall.scan.suppressions import Suppression, suppressions_in

_RECURSION_LIMIT = 6000
_TESTING = re.compile(r"\b(?:pytest|unittest|def test_|TestCase|describe\(|it\(|test\()")


def scan(
    paths: Sequence[Path],
    settings: ScanSettings,
    *,
    new_baseline: Path | None = None,
    progress: Callable[[str], None] = lambda text: None,
) -> Result:
    """With `new_baseline`, what is found is written there, and counts as known."""
    started = time.monotonic()
    known = read_baseline(settings.baseline) if settings.baseline and not new_baseline else set()
    work = _Scan(discover(paths, settings.exclude), settings, started + (settings.max_seconds or math.inf), progress)
    with _deep_recursion_and_no_gc():
        work.follow()
        described = [pair for analysis in work.analyses for pair in describe(analysis.exposures(), analysis.program)]
        wanted = confidences_down_to(settings.min_confidence)
        shown = [(site, finding) for site, finding in described if finding.confidence in wanted]
        leaks, suppressed = _apply_comments(shown, work.comments)
        if new_baseline and work.is_complete:
            write_baseline(new_baseline, leaks)
            known = {finding.fingerprint or "" for finding in leaks}
        suppressed += [
            _suppressed(leak, "baseline", "It is in the baseline.") for leak in leaks if leak.fingerprint in known
        ]
        findings = [leak for leak in leaks if leak.fingerprint not in known]
        if not findings and (reach := work.reach()):
            findings = [outcome.nothing_found(reach, len(described) - len(shown), settings)]
    return Result(
        command="scan",
        findings=(*findings, *work.gaps()),
        suppressed=tuple(suppressed),
        spent=Spent(seconds=round(time.monotonic() - started, 3)),
    )


class _Scan:
    """Reads and follows the files of each language, until the time is up."""

    def __init__(
        self, discovered: Discovered, settings: ScanSettings, deadline: float, progress: Callable[[str], None]
    ) -> None:
        self._discovered = discovered
        self._settings = settings
        self._deadline = deadline
        self._progress = progress
        self._unread = dict(discovered.unreadable)
        self.analyses: list[Analysis] = []
        self.comments: dict[Source, list[Suppression]] = {}
        self.is_complete = True

    def follow(self) -> None:
        with self._until_the_deadline():
            for language in LANGUAGES:
                if sources := list(self._read(language)):
                    program = Program(sources, language, Knowledge(language, self._settings), self._deadline)
                    self.analyses.append(Analysis(program))
                    self.analyses[-1].follow(self._progress)
            for program in (analysis.program for analysis in self.analyses):
                for number, source in enumerate(program.sources, 1):
                    self._progress(f"Checking the syntax of file {number:,} of {len(program.sources):,}")
                    program.check(source)

    @contextmanager
    def _until_the_deadline(self) -> Iterator[None]:
        try:
            yield
        except OutOfTimeError:
            self.is_complete = False

    def _read(self, language: Language) -> Iterator[Source]:
        for path in (path for path in self._discovered.files if _language_of(path) is language):
            check_deadline(self._deadline)
            try:
                source = language.read(path, self._settings.max_file_bytes)
            except UnreadableError as error:
                self._unread[path] = str(error)
                continue
            if source:
                # An app may well be called test_bot.py.
                is_named_as_test = path in self._discovered.tests
                source.is_test = is_named_as_test and ("tests" in path.parts or bool(_TESTING.search(source.text)))
                self.comments[source] = list(suppressions_in(source, language))
                yield source

    def reach(self) -> outcome.ScanReach | None:
        """None if the time is up, since nothing can then be said to be clean."""
        reach = outcome.ScanReach()
        with self._until_the_deadline():
            for analysis in self.analyses if self.is_complete else ():
                program, entries = analysis.program, analysis.entries
                reach.model_calls.append(
                    model_calls_of(program, analysis.reached, analysis.model_calls, entries.registrations)
                )
                reach.sources += [source for source in program.sources if source not in program.problems]
                reach.entries += [entry for entry in entries.found if entry not in entries.uncounted]
        return reach if self.is_complete else None

    def gaps(self) -> list[Finding]:
        problems = (analysis.program.problems for analysis in self.analyses)
        unread = self._unread | {source.path: problem for found in problems for source, problem in found.items()}
        gaps = [outcome.not_scanned(path, problem) for path, problem in sorted(unread.items())]
        for source, comments in self.comments.items():
            gaps += [outcome.malformed_suppression(source, comment) for comment in comments if comment.mistake]
        return gaps if self.is_complete else [*gaps, outcome.out_of_time(self._settings.max_seconds)]


def _language_of(path: Path) -> Language:
    """A file that is named outright, and has no known suffix, is taken for the first language's."""
    name = path.name.lower()
    return next((language for language in LANGUAGES if name.endswith(language.suffixes)), LANGUAGES[0])


@contextmanager
def _deep_recursion_and_no_gc() -> Iterator[None]:
    """The cycle collector would walk every tree again and again, which makes the time grow faster than the code."""
    collects, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collects:
            gc.freeze()
            gc.enable()
            gc.unfreeze()


def _apply_comments(
    found: Sequence[tuple[Site, Finding]], comments: dict[Source, list[Suppression]]
) -> tuple[list[Finding], list[Finding]]:
    kept, suppressed = [], []
    for site, finding in found:
        comment = next((comment for comment in comments[site.source] if comment.covers(site, finding.check)), None)
        if comment:
            suppressed.append(_suppressed(finding, "comment", comment.reason))
        else:
            kept.append(finding)
    return kept, suppressed


def _suppressed(finding: Finding, by: str, reason: str) -> Finding:
    return finding.model_copy(update={"evidence": finding.evidence | {"suppressed_by": by, "reason": reason}})
