"""Request one route of a flow by itself, without waiting for ever on a stream or a long poll."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from partywall.audit.drivers.actions import Read
from partywall.audit.drivers.base import BUSY
from partywall.audit.drivers.routes import IMPLIED
from partywall.audit.drivers.runner import FlowRunner
from partywall.audit.errors import TargetError
from partywall.config.flow import AppRequest

_LONGEST_READ_SECONDS = 5


async def read_route(runner: FlowRunner, action: Read) -> None:
    app, route = runner.client.app, action.route
    runner.read_until = action.read_until or asyncio.Event()
    if not action.read_until:
        runner.read_until.set()
    request: AppRequest = route.request
    requests = [(route.step, request)]
    if request.open:
        # A stream for the owner's id shows nothing until its answer is waited for.
        greeting = [(route.step, each) for each in app.step(route.step) if each.on == request.open]
        waits = [("answer", each) for each in app.answer if each.on == request.open and not each.body]
        listen = ("answer", AppRequest(on=request.open))
        requests += [each for each in greeting if "message" not in each[1].placeholders] + (waits or [listen])

    async def read() -> None:
        for step, each in requests:
            await runner.run(step, each)

    may_wait = request.until or request.quiet_seconds or request.open or route.optional or route.step == "answer"
    try:
        await _bounded(read(), runner.read_until, _LONGEST_READ_SECONDS if may_wait else None)
    except TargetError as error:
        lacking = (request.placeholders & app.given_by("send")) - runner.values.all.keys()
        if lacking and route.step == "read":
            problem = f"{error.problem} No earlier reply to {runner.client.name} gave it {min(lacking)}."
            remedy = "Correct that capture under [app]. To leave out an MCP tool, name the others with --choose."
            raise TargetError(problem, remedy, status=error.status) from None
        if route.step != IMPLIED or error.status in BUSY:
            raise
        # Nobody said that the app has this route, so its failure only shows that it has none.
        raise TargetError(error.problem, error.remedy, status=404) from None


async def _bounded(work: Coroutine[Any, Any, None], started: asyncio.Event, seconds: float | None) -> None:
    """Give `work` this many seconds from when `started` is set. A stream or a long poll may never end."""

    async def count_down(deadline: asyncio.Timeout) -> None:
        await started.wait()
        deadline.reschedule(None if seconds is None else asyncio.get_running_loop().time() + seconds)

    with suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            timer = asyncio.create_task(count_down(deadline))
            try:
                await work
            finally:
                timer.cancel()
