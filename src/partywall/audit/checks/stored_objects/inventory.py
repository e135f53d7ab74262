"""Make the objects of one kind, keep count of them, and delete them again whatever happens."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from partywall.audit.canaries import new_canary
from partywall.audit.checks.stored_objects.client import ABSENT, BAD_BODY, ObjectClient
from partywall.audit.checks.stored_objects.kinds import FILE, Contents, CreationMode, ObjectAccess, ObjectKind
from partywall.audit.checks.stored_objects.objects import StoredObject
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import BudgetSpentError, CheckStoppedError, TargetError
from partywall.audit.session import Session
from partywall.audit.side_routes import document_of
from partywall.audit.transport import Response
from partywall.wire.fields import dig

DECLINED = "declined"
LEFT = "left"

REQUESTS_TO_MAKE_AND_DELETE = 9
WAITS_FOR_A_JOB = (0.1, 0.4, 1, 1.5, 3, 4)
_NOT_OFFERED = (*ABSENT, 401, 403)
_UNFINISHED = ("queued", "in_progress")


class ObjectInventory:
    """The objects of one kind that this run has made. Every request leaves enough of the budget to delete them."""

    def __init__(self, session: Session, kind: ObjectKind, endpoints: Mapping[str, Endpoint]) -> None:
        self.session = session
        self.kind = kind
        self.made: list[StoredObject] = []
        self._clients = {name: ObjectClient(session, endpoint) for name, endpoint in endpoints.items()}

    async def reach(self, name: str, access: ObjectAccess, object_id: str, canary: str = "") -> Response:
        self._require_budget(1)
        return await self._clients[name].reach(access, object_id, canary)

    async def create_for_each(self, mode: CreationMode) -> list[StoredObject]:
        """Have every identity store one object, and record who could not."""
        found = []
        for name, client in self._clients.items():
            made = await self._create(client, mode)
            if isinstance(made, StoredObject):
                found.append(made)
                continue
            if made in BAD_BODY:
                # A server with a store need not offer streaming, or work in the background.
                failed = not mode.name and await client.lists(self.kind)
            else:
                failed = made in range(400, 600) and made not in _NOT_OFFERED
            self.session.record(DECLINED, object=self.kind.name, mode=mode.name, owner=name, status=made, failed=failed)
        for stored in found:
            await self._wait_until_finished(stored)
        return found

    async def _create(self, client: ObjectClient, mode: CreationMode) -> StoredObject | int:
        self._require_budget(REQUESTS_TO_MAKE_AND_DELETE)
        kind, contents = self.kind, Contents(client.model, new_canary(self.session.random))
        try:
            if kind.needs_list and not (listing := await client.listing(kind.route)).ok:
                return listing.status
            if kind.upload:
                file = await client.create(FILE, [kind.upload(contents)], contents.canary, mode)
                if isinstance(file, StoredObject):
                    self.made.append(file)
                    contents = replace(contents, file_id=file.id)
                elif kind.needs_upload:
                    return await client.status_if_absent(kind) or file
            made = await client.create(kind, kind.bodies(contents), contents.canary, mode)
        except TargetError:
            # A server that expects only JSON may crash on an upload, or hang up on it.
            if not (kind.name == "file" or kind.upload) or (status := await client.status_if_absent(kind)) is None:
                raise
            return status
        if isinstance(made, StoredObject):
            self.made.append(made)
            for fill in kind.fills:
                with suppress(TargetError):
                    await client.reach(fill, made.id, contents.canary, contents.file_id)
        return made

    async def _wait_until_finished(self, stored: StoredObject) -> None:
        """A response in the background cannot be continued, nor a vector store searched, until its work is done."""
        is_batch = stored.kind.name == "batch"
        if not is_batch and dig(stored.documents[-1], "status") not in _UNFINISHED:
            return
        # A batch may take a day, so it gets only a moment in which to name its output.
        for seconds in WAITS_FOR_A_JOB[: 2 if is_batch else None]:
            await asyncio.sleep(seconds)
            latest = document_of(await self.reach(stored.owner, stored.accesses[0], stored.id))
            stored.documents.append(latest)
            if dig(latest, "status") not in (*_UNFINISHED, "validating", "finalizing"):
                return

    def forget(self, lost: StoredObject) -> None:
        """Take an object that is already gone off the list, whichever of its ids `lost` has."""
        self.made = [each for each in self.made if (each.kind, each.canary) != (lost.kind, lost.canary)]

    def _require_budget(self, requests: int) -> None:
        meter = self.session.meter
        if requests + len(self.made) > meter.requests_left:
            problem = f"Too little of the budget of {meter.budget.requests:,} requests is left to go on and clean up."
            raise BudgetSpentError(problem, "Raise requests under [budget].")

    async def remove_all(self) -> list[str]:
        """Have each owner delete what it made, and return what is left behind."""
        left = []
        while self.made:
            stored, removed = self.made.pop(), False
            with suppress(CheckStoppedError):
                removed = (await self._clients[stored.owner].reach(stored.kind.removal, stored.id)).ok
            # A prompt's reply has an id whether or not it was stored.
            if not removed and (stored.working or not stored.kind.is_reply):
                shown = self.session.redactor.foreign(stored.id, 200)
                self.session.record(LEFT, object=stored.kind.name, owner=stored.owner, id=shown)
                left.append(f"the {stored.kind.name} {shown} of {stored.owner}")
        return left
