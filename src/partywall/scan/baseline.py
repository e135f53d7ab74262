"""The baseline file: findings that are already known, so that only new ones fail a run."""

import json
from collections.abc import Sequence
from pathlib import Path

from partywall.errors import InputError
from partywall.findings import Finding
from partywall.textfiles import read_text, write_whole

FORMAT = 1
_MAX_BYTES = 20_000_000
_REMEDY = "Write a new one with --write-baseline."


def read_baseline(path: Path) -> set[str]:
    text = read_text(path, what="baseline", max_bytes=_MAX_BYTES)
    try:
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise InputError(f"The baseline {path} was written by a later partywall.", "Upgrade partywall.")
        return {finding["fingerprint"] for finding in stored["findings"]}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is not a baseline that partywall wrote.", _REMEDY) from None


def write_baseline(path: Path, findings: Sequence[Finding]) -> None:
    if path.exists():
        try:
            read_baseline(path)
        except InputError as error:
            raise InputError(error.problem, "It was left as it is. Give --write-baseline another path.") from None
    # The rule, path and object are there for whoever reviews the file. Lines are not, so that it changes seldom.
    rows = [
        {"fingerprint": item.fingerprint, "check": item.check, "path": item.path, "object": item.evidence["object"]}
        for item in findings
    ]
    try:
        write_whole(path, json.dumps({"format": FORMAT, "findings": rows}, indent=2).encode() + b"\n")
    except OSError as error:
        raise InputError(f"Cannot write the baseline {path}: {error.strerror}.", "Give another path.") from None
