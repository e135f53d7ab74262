"""Screen large bodies away from the event loop, so that one tenant's request does not make the others wait."""

import asyncio
import pickle
import time
from functools import lru_cache
from weakref import WeakValueDictionary

from partywall.gateway import channel
from partywall.policy.callers import Caller
from partywall.policy.policy import Policy, Prepared
from partywall.policy.refusal import RefusedError
from partywall.policy.routes import Route

INLINE_BYTES = 65_536
# A parser holds the interpreter's lock, so past this size even a thread would stall the loop.
_THREAD_BYTES = 1_000_000
_CHILDREN = 2
_IDLE_SECONDS = 30


class Offloader:
    def __init__(self) -> None:
        self._tenant_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._child_slots = asyncio.Semaphore(_CHILDREN)
        self._idle: list[tuple[float, asyncio.subprocess.Process]] = []

    async def prepare(self, policy: Policy, pickled: bytes, route: Route, caller: Caller, raw: bytes) -> Prepared:
        """Each tenant has one body screened at a time. `pickled` holds the arguments that made `policy`."""
        async with self._tenant_locks.setdefault(caller.tenant, asyncio.Lock()):
            if len(raw) <= _THREAD_BYTES:
                return await asyncio.to_thread(policy.prepare, route, caller, raw)
            async with self._child_slots:
                self._idle = [entry for entry in self._idle if entry[1].returncode is None]
                child = self._idle.pop()[1] if self._idle else await channel.start_child(__name__)
                result: Prepared | RefusedError = await channel.ask(child, (pickled, route, caller, raw))
                self._idle.append((time.monotonic(), child))
        if isinstance(result, RefusedError):
            raise result
        return result

    async def close_idle(self, *, all_of_them: bool = False) -> None:
        while self._idle and (all_of_them or self._idle[0][0] < time.monotonic() - _IDLE_SECONDS):
            await channel.stop_child(self._idle.pop(0)[1])


@lru_cache(maxsize=1)
def _policy(pickled: bytes) -> Policy:
    return Policy(*pickle.loads(pickled))


def _prepare(pickled: bytes, route: Route, caller: Caller, raw: bytes) -> Prepared | RefusedError:
    try:
        return _policy(pickled).prepare(route, caller, raw)
    except RefusedError as refusal:
        return refusal


if __name__ == "__main__":
    channel.answer_questions(_prepare)
