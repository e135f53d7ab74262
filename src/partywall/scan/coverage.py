"""Record which code a scan is about to read."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from partywall.config.scan import Rows, ScanSettings
from partywall.runs.coverage import Coverage, from_root
from partywall.scan.describe import shown_path
from partywall.scan.discovery import discover, repository_root
from partywall.scan.rules import confidences_down_to


def coverage_of(paths: Sequence[Path], settings: ScanSettings) -> Coverage:
    root = shown_path(repository_root(Path.cwd()) or Path.cwd())

    def located(path: Path) -> str:
        # Links stay unresolved, as they do in findings.
        return from_root(PurePosixPath(shown_path(Path(os.path.abspath(path)))), root)  # noqa: PTH100

    discovered = discover(paths, settings.exclude)
    rows = settings.model_dump_json(include=set(Rows.model_fields), exclude_defaults=True)
    return Coverage(
        root=root,
        folder=located(Path()),
        named=list(map(located, paths)),
        files=list(map(located, discovered.files)),
        left_out=list(map(located, (*discovered.left_out, *discovered.unreadable))),
        confidences=confidences_down_to(settings.min_confidence),
        rules=hashlib.sha256(rows.encode()).hexdigest()[:16],
        started=time.time(),
    )
