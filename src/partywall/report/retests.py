"""The one rule for whether a finding is a later test of all that an earlier finding was about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from partywall.findings import Finding, Verdict, now
from partywall.report.entries import Entry, Origin
from partywall.report.risks import SCAN
from partywall.report.wording import CLOCK_SLACK
from partywall.runs.records import RUN_FOLDER, WATCH, has_same_settings

Moves = Mapping[str, str]
"""The new address of each target that has changed its address. A scan's address is its root folder."""


class RetestRule:
    """The rule, whose `supersedes` decides both the findings that stand and the changes since a baseline."""

    def __init__(self, moves: Moves | None = None) -> None:
        self._moves = moves or {}
        # A finding from a clock that ran ahead would otherwise replace all that came after it.
        self._present = now() + CLOCK_SLACK
        self._scan_includes = cache(self._scan_includes_uncached)

    def supersedes(self, new: Entry, old: Entry) -> bool:
        return self.is_later(new, old) and self.is_same_place(new, old) and _replaces(new, old)

    def is_later(self, new: Entry, old: Entry) -> bool:
        is_another_test = new.origin.folder != old.origin.folder or old.risk.id == WATCH
        return is_another_test and new.time_key > old.time_key and new.finding.at <= self._present

    def is_same_place(self, new: Entry, old: Entry) -> bool:
        """Whether `new` comes from the address of `old`, or from a scan of all the same code."""
        if old.risk.id != SCAN:
            has_moved = (old.address, new.address) in self._moves.items()
            return old.verdict is Verdict.SKIPPED or new.address == old.address or has_moved
        if is_same(new, old) and self._is_same_root(new.origin, old.origin):
            return True
        return self._scan_includes(new.origin, old.origin) and _scan_read(new.origin, old)

    def _is_same_root(self, new: Origin, old: Origin) -> bool:
        if new.coverage and old.coverage:
            return new.coverage.root in (old.coverage.root, self._moves.get(old.coverage.root))
        return new.scope == old.scope

    def _scan_includes_uncached(self, new: Origin, old: Origin) -> bool:
        """A leak can vanish when any file on its path is left out, so a scan must include every earlier file."""
        if new.partial or not self._is_same_root(new, old):
            return False
        if not (new.coverage and old.coverage):
            return bool(old.scope)
        was_read = old.coverage.found - old.coverage.locate(old.unread)
        return new.coverage.includes(old.coverage) and was_read.isdisjoint(new.coverage.locate(new.unread))


def by_subject(entries: Iterable[Entry]) -> dict[tuple[str, str | None], list[Entry]]:
    """Group entries by risk and target. Only those of one group can replace each other."""
    groups: dict[tuple[str, str | None], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.risk.id != RUN_FOLDER:
            groups[entry.risk.id, entry.target].append(entry)
    return groups


def _scan_read(new: Origin, old: Entry) -> bool:
    """Whether the later scan read the files that the finding names, or saw that they are gone."""
    if not new.coverage:
        return new.unread.isdisjoint(old.paths)
    earlier = old.origin.coverage or new.coverage
    files = earlier.locate(old.paths)
    # Under another root, a file that is missing may mean another project and not a deletion.
    reached = new.coverage.looked_for if earlier.root == new.coverage.root else new.coverage.found.__contains__
    return all(map(reached, files)) and files.isdisjoint(new.coverage.locate(new.unread))


def _replaces(new: Entry, old: Entry) -> bool:
    if Verdict.SKIPPED in (old.verdict, new.verdict):
        return old.verdict is Verdict.SKIPPED and _case(new) == _case(old)
    if not _reached_its_routes(new, old):
        return False
    if is_rerun(new, old):
        return True
    if not overlaps(new, old) or (old.finding.owner is None and not new.identities >= old.identities):
        return False
    return old.verdict is not Verdict.LEAK or _answers_leak(new, old)


def _answers_leak(new: Entry, leak: Entry) -> bool:
    """Whether `new`, which overlaps the leak, found it again or shows that it has gone."""
    if new.verdict is Verdict.INCONCLUSIVE:
        return False
    if leak.risk.id == SCAN or (new.verdict is Verdict.LEAK and is_same(new, leak)):
        return True
    if _is_whole_case(new) and not _is_whole_case(leak):
        return False
    if not _is_as_thorough(new, leak):
        return False
    return is_same(new, leak) or _held(new.finding, leak.part) is True


def _is_as_thorough(new: Entry, old: Entry) -> bool:
    """Other settings, such as shorter prompts or fewer repeats, may be blind to what leaked."""
    return old.risk.is_as_thorough(new.header, old.header, old.part)


def _reached_its_routes(new: Entry, old: Entry) -> bool:
    """A leak that names the routes it came through is cleared only by a pass that tried all of them."""
    routes = old.finding.evidence.get("through")
    if old.verdict is not Verdict.LEAK or not routes or (new.verdict is Verdict.LEAK and is_same(new, old)):
        return True
    passes = (each for each in new.siblings if each.owner == old.finding.owner and _held(each, old.part))
    return any(set(routes) <= set(each.evidence.get("through", ())) for each in passes)


def is_rerun(new: Entry, old: Entry) -> bool:
    """Whether `new` is from a case that tried all that the old one did, and came out clean where `old` applies.

    A fault that has gone may leave no finding of its own, so all the findings of the case decide.
    """
    if not (new.record and old.record) or old.risk.id == WATCH or _case(new) != _case(old):
        return False
    if not (
        has_same_settings(new.header, old.header) and _is_as_thorough(new, old) and new.identities >= old.identities
    ):
        return False
    return not any(
        each.verdict is Verdict.INCONCLUSIVE
        or (each.verdict is Verdict.LEAK and each.variant == old.finding.variant)
        or _held(each, old.part) is False
        for each in new.siblings
    )


def _held(finding: Finding, part: str | None) -> bool | None:
    """Whether that scenario or kind of input was tried and passed. None if the finding does not list what it tried."""
    scenarios, tried = finding.evidence.get("scenarios"), finding.evidence.get("tried")
    if isinstance(scenarios, dict) and isinstance(outcome := scenarios.get(part), dict):
        return outcome.get("result") == "held"
    return part in tried if part and isinstance(tried, list) else None


def overlaps(new: Entry, old: Entry) -> bool:
    """Whether `new` is about the same thing as `old`, or about a whole of which one is part."""
    if old.risk.id == SCAN:
        return True
    if _case(new) != _case(old):
        return False
    if _is_whole_case(new) or _is_whole_case(old):
        return True
    if new.part and new.part == old.part and None in (new.finding.owner, old.finding.owner):
        return True
    # A leak to an anonymous caller, or to the owner itself, has no pass of its own, so any pair of that owner counts.
    unpaired = old.record is not None and old.finding.observer not in old.identities - {old.finding.owner}
    same_pair = _pair(new) == _pair(old) or (unpaired and new.finding.owner == old.finding.owner)
    return same_pair and (new.part == old.part or not new.part or not old.part)


def is_same(new: Entry, old: Entry) -> bool:
    if old.risk.id == SCAN:
        return old.finding.fingerprint is not None and new.finding.fingerprint == old.finding.fingerprint
    return _pair(new) == _pair(old) and new.part == old.part


def _is_whole_case(entry: Entry) -> bool:
    return _pair(entry) == (None, None) and not entry.part


def _pair(entry: Entry) -> tuple[str | None, str | None]:
    return entry.finding.owner, entry.finding.observer


def _case(entry: Entry) -> tuple[str | None, ...]:
    finding = entry.finding
    return finding.check, finding.api, finding.model, finding.path, entry.header.get("variant")
