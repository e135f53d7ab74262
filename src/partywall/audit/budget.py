"""Count what a run spends, pace it, and stop it at its limits."""

import asyncio
import math
import time
from collections.abc import Sequence

from partywall.audit.errors import BudgetSpentError
from partywall.config.audit import Budget
from partywall.findings import Spent

_UNITS = {"requests": "requests", "input_tokens": "input tokens", "seconds": "seconds"}
_RESERVED_PER_REQUEST = {"requests": 2, "input_tokens": 1500, "seconds": 2}
_REQUESTS_TO_JUDGE_PACE = 20


class Clock:
    """Real time. A simulation passes a clock of its own."""

    def now(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class Meter:
    """The spending of one run. Every request is admitted by it before it is sent."""

    def __init__(self, budget: Budget, clock: Clock | None = None) -> None:
        self.budget = budget
        self.clock = clock or Clock()
        self.answers = 0
        """Prompts that a model has answered."""
        self.gateway_replies = 0
        """Replies that came through partywall's own gateway or middleware."""
        self._requests = 0
        self._input_tokens = 0
        self._limits: dict[str, float] = {name: getattr(budget, name) for name in _UNITS}
        self._started = self._next_slot = self.clock.now()

    @property
    def spent(self) -> Spent:
        seconds = round(self.clock.now() - self._started, 3)
        return Spent(requests=self._requests, input_tokens=self._input_tokens, seconds=seconds)

    def spent_since(self, before: Spent) -> Spent:
        return Spent(**{name: round(amount - getattr(before, name), 3) for name, amount in self.spent})

    @property
    def requests_left(self) -> float:
        """What the current case may still send, without the share that is kept for later ones."""
        return self._limits["requests"] - self._requests

    @property
    def seconds_left(self) -> float:
        return self._limits["seconds"] - (self.clock.now() - self._started)

    @property
    def seconds_per_request(self) -> float:
        return (self.clock.now() - self._started) / max(self._requests, 1)

    def reserve(self, later: Sequence[int]) -> None:
        """Keep back enough for later cases that usually take these numbers of requests, or else an equal share each."""
        for name, spent in self.spent:
            total = getattr(self.budget, name)
            share = max(0, total - spent) // (len(later) + 1)
            self._limits[name] = total - sum(min(share, requests * _RESERVED_PER_REQUEST[name]) for requests in later)

    def time_left(self, requests: int) -> str:
        """Returns a few words on how long so many more requests would take, once there is a pace to judge by."""
        seconds = min(requests * self.seconds_per_request, self.budget.seconds - self.spent.seconds)
        if self._requests < _REQUESTS_TO_JUDGE_PACE or seconds < 1:
            return ""
        amount = f"{seconds / 60:.0f} min" if seconds >= 90 else f"{math.ceil(seconds / 5) * 5} s"
        return f"about {amount} left if all pass"

    async def admit(self, estimated_tokens: int) -> None:
        """Charge one request before it is sent, and wait for its turn under the rate limit."""
        if self._requests >= self._limits["requests"]:
            raise self._spent("requests")
        if self._input_tokens + estimated_tokens > self._limits["input_tokens"]:
            raise self._spent("input_tokens")
        delay = max(0.0, self._next_slot - self.clock.now())
        if delay >= self.seconds_left:
            raise self.out_of_time()
        self._requests += 1
        self._input_tokens += estimated_tokens
        if rate := self.budget.requests_per_second:
            self._next_slot = self.clock.now() + delay + 1 / rate
            await self.clock.sleep(delay)

    async def pause(self, seconds: float) -> None:
        if seconds >= self.seconds_left:
            raise self.out_of_time()
        await self.clock.sleep(seconds)

    def correct(self, estimated_tokens: int, reported_tokens: int) -> None:
        self._input_tokens += reported_tokens - estimated_tokens

    def out_of_time(self) -> BudgetSpentError:
        return self._spent("seconds")

    def _spent(self, setting: str) -> BudgetSpentError:
        total = getattr(self.budget, setting)
        limit = f"budget of {total:{'g' if setting == 'seconds' else ','}} {_UNITS[setting]}"
        problem = f"The {limit} ran out."
        if self._limits[setting] < total:
            problem = f"This check's share of the {limit} ran out. The rest was kept for the checks after it."
        return BudgetSpentError(problem, f"Raise {setting} under [budget].")


def estimate_tokens(message: str) -> int:
    """Apps report no usage, so a message is charged by its length, on the high side."""
    return len(message) // 3
