"""Judge the observations: a finding for each pair of users, and one for each deletion."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

from partywall.audit.checks.document_leak import wording
from partywall.audit.checks.document_leak.records import (
    DAMAGE,
    DELETION,
    LIMITATION,
    REQUEST,
    RETRIEVAL,
    Damage,
    Deletion,
    DocumentRequest,
    Limitation,
    Purpose,
    Retrieval,
    SeenDocument,
)
from partywall.audit.drivers.base import Outcome
from partywall.findings import Finding, Verdict
from partywall.phrases import counted
from partywall.runs.records import CaseRecord

_SENT_BY_THE_OWNER = (Purpose.STORE, Purpose.CONTROL, Purpose.AFTER_DELETION, Purpose.CLEAN_UP)
_ORDINARY = (Purpose.SEARCH, Purpose.LIST)
_M = TypeVar("_M", bound=BaseModel)
_Key = tuple[str, str | None, Purpose]


class DocumentJudge:
    def __init__(self, record: CaseRecord) -> None:
        self._record = record
        self._pairs = [(owner, observer) for owner, observer in record.settings["pairs"]]
        self._requests = self._read(DocumentRequest, REQUEST)
        self._retrievals = self._read(Retrieval, RETRIEVAL)
        self._deletions = self._read(Deletion, DELETION)

    def findings(self) -> list[Finding]:
        leaks = self._leaks()
        leaking = {(owner, observer) for owner, observer, _ in leaks}
        others = [self._without_a_leak(*pair) for pair in self._pairs if pair not in leaking]
        return [*leaks.values(), *others, *map(self._deletion, self._deletions)]

    def _leaks(self) -> dict[_Key, Finding]:
        found: dict[_Key, Finding] = {}
        for request, seen in self._sightings():
            key: _Key
            reader = seen.owner, request.caller
            # What a user can read anyway says nothing of any later probe. A list and a search have separate causes.
            if request.purpose not in _ORDINARY and any((*reader, purpose) in found for purpose in _ORDINARY):
                continue
            if seen.stored_for is not Purpose.STORE:
                key = str(request.caller), seen.owner, seen.stored_for
                summary = wording.written(request, seen)
            else:
                ordinary = Purpose.SEARCH if request.sent and request.purpose is not Purpose.STORE else Purpose.LIST
                key = *reader, ordinary if request.purpose in _SENT_BY_THE_OWNER else request.purpose
                summary = wording.read(request, seen, key[2])
            if key not in found:
                found[key] = self._leak(key, summary, _exchange(request, seen))
        for damage in self._read(Damage, DAMAGE):
            key = damage.owner, damage.observer, damage.purpose
            found.setdefault(key, self._leak(key, wording.damaged(damage), {"through": [damage.route]}))
        return found

    def _sightings(self) -> Iterator[tuple[DocumentRequest, SeenDocument]]:
        for request in self._requests:
            for seen in request.seen:
                if request.caller is None or (seen.owner, request.caller) in self._pairs:
                    yield request, seen

    def _leak(self, key: _Key, summary: str, evidence: dict[str, Any]) -> Finding:
        owner, observer, purpose = key
        advice = wording.ADVICE[purpose]
        writes = self._writes(owner, observer, purpose)
        return self._record.finding(
            Verdict.LEAK,
            summary,
            owner=owner,
            observer=observer,
            variant=purpose.value,
            meaning=advice.meaning,
            remedy=advice.remedy,
            evidence=evidence | {"through": list(dict.fromkeys([*evidence["through"], *writes]))},
        )

    def _without_a_leak(self, owner: str, observer: str) -> Finding:
        pair = {"owner": owner, "observer": observer}
        probes = [
            each
            for each in self._requests
            if each.owner == owner and each.caller in (observer, None) and each.purpose not in _SENT_BY_THE_OWNER
        ]
        if why := self._why_no_pass(owner, observer, probes):
            return self._record.finding(Verdict.INCONCLUSIVE, why[0], remedy=why[1], **pair)
        first = [each for each in self._retrievals if each.owner == owner and not (each.closing or each.change)]
        routes = list(dict.fromkeys(route for each in first for route in each.found))
        tried = list(dict.fromkeys(each.purpose for each in probes))
        limits = [
            each.text for each in self._read(Limitation, LIMITATION) if each.model_dump(include=set(pair)) == pair
        ]
        limits += [f"{owner} did not retrieve it through {route}." for each in first for route in each.optional]
        limits += [f"Only names or ids came back from {route}." for each in first for route in each.by_name]
        if "delete" not in self._record.settings["untested"] and owner not in {each.owner for each in self._deletions}:
            limits.append("What stays of a deleted document was not tested.")
        unchanged = ", and changed nothing," if Purpose.SAME_NAME in tried else ""
        summary = (
            f"{owner} retrieved its own documents within {max(each.seconds for each in first):.1f} s. {observer} got "
            f"nothing of them{unchanged} in {counted(len(probes), 'request')}."
        )
        return self._record.finding(
            Verdict.ISOLATED,
            summary,
            meaning="A fault that shows on every request would have been noticed. One that is rare might not.",
            covers=wording.covers(routes, tried, self._record.settings["untested"], list(dict.fromkeys(limits))),
            samples=len(probes),
            evidence={
                "tried": [each.value for each in tried],
                "through": routes + self._writes(owner, observer, *tried),
            },
            **pair,
        )

    def _why_no_pass(self, owner: str, observer: str, probes: list[DocumentRequest]) -> tuple[str, str] | None:
        """Return why the pair cannot pass, and the remedy."""
        for user in (owner, observer):
            own = [each for each in self._retrievals if each.owner == user]
            if failed := next((each for each in own if each.required), None):
                errors = (r for r in reversed(self._requests) if r.caller == user and r.route == failed.required[0])
                return wording.control_failed(failed, next(errors, None))
        for request in (each for each in probes if not each.without_ids):
            is_ordinary = request.purpose in _ORDINARY
            if request.outcome is Outcome.FAILED or (is_ordinary and request.status == 401):
                return f"A probe of {request.route} failed. {request.problem}", request.remedy or "Run it again."
        closed = {each.owner for each in self._retrievals if each.closing}
        if not (probes and closed >= {owner, observer}):
            return (
                "The check ended before every probe was made.",
                "Correct what the other findings name, and run it again.",
            )
        return None

    def _deletion(self, deletion: Deletion) -> Finding:
        fields = {"owner": deletion.owner, "variant": Purpose.AFTER_DELETION.value}
        if request := deletion.remains:
            summary = (
                f"{deletion.seconds:.1f} s after {deletion.owner} deleted a document, {request.caller} still got its "
                f"{wording.part(request.seen[0])} from {request.route}."
            )
            return self._leak(
                (deletion.owner, None, Purpose.AFTER_DELETION), summary, _exchange(request, request.seen[0])
            )
        if deletion.problem:
            summary = f"It is not known whether a deleted document is gone. {deletion.problem}"
            return self._record.finding(
                Verdict.INCONCLUSIVE, summary, remedy="Check delete under [app.documents].", **fields
            )
        return self._record.finding(
            Verdict.ISOLATED,
            f"{deletion.seconds:.1f} s after {deletion.owner} deleted a document, nobody retrieved it.",
            covers=f"Routes: {'; '.join(deletion.routes)}. Backups and other copies were not reached.",
            evidence={"tried": [Purpose.AFTER_DELETION.value], "through": deletion.routes},
            **fields,
        )

    def _writes(self, owner: str, observer: str | None, *purposes: Purpose) -> list[str]:
        """Return the routes on which the observer wrote with the owner's ids."""
        wanted = set(purposes) & {Purpose.ADD, Purpose.CHANGE, Purpose.DELETE}
        sent = (each for each in self._requests if (each.owner, each.caller) == (owner, observer) and each.presented)
        return list(dict.fromkeys(each.route for each in sent if each.purpose in wanted))

    def _read(self, shape: type[_M], kind: str) -> list[_M]:
        return list(map(shape.model_validate, self._record.of_kind(kind)))


def _exchange(request: DocumentRequest, seen: SeenDocument) -> dict[str, Any]:
    received = {"caller": request.caller, "sent": f"{request.route} {request.sent}".strip(), "status": request.status}
    return {
        "canary": seen.canary,
        "planted": {"caller": seen.owner, "sent": seen.stored},
        "received": received | {"place": seen.place, "excerpt": seen.excerpt},
        "presented": request.presented,
        "through": [request.route],
    }
