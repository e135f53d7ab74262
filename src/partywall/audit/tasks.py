"""Run requests at the same time, and leave none running."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from partywall.audit.errors import CheckStoppedError

_CLEAN_UP_SECONDS_AFTER_A_STOP = 10
_T = TypeVar("_T")


async def finish_all(work: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """Run them at once. All end before the first error is raised, since a reply under way may hold a leak."""
    results = []
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def cancel_all(*tasks: asyncio.Task[Any]) -> None:
    """Cancel them and wait until they have ended, whatever they raise."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(*requests: tuple[float, Coroutine[Any, Any, object]]) -> None:
    """Start each request after its delay, if that is positive. When one raises, the rest are cancelled."""

    async def delayed(seconds: float, request: Coroutine[Any, Any, object]) -> None:
        await asyncio.sleep(seconds)
        await request

    try:
        async with asyncio.TaskGroup() as group:
            for seconds, request in requests:
                group.create_task(delayed(seconds, request))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        for _, request in requests:
            request.close()


async def in_turn(requests: Iterable[Coroutine[Any, Any, object]]) -> None:
    """Run them one after another, and close those that an error leaves unstarted."""
    waiting = list(requests)
    try:
        for request in waiting:
            await request
    finally:
        for request in waiting:
            request.close()


@asynccontextmanager
async def cleaned_up_if_stopped(clean_up: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """After an error or Ctrl-C, give `clean_up` a few seconds. A second Ctrl-C ends those too."""
    try:
        yield
    except (CheckStoppedError, asyncio.CancelledError):
        with suppress(CheckStoppedError, TimeoutError):
            async with asyncio.timeout(_CLEAN_UP_SECONDS_AFTER_A_STOP):
                await clean_up()
        raise
