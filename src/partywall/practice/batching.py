"""Simulated batching and n-gram drafting, with the faults that real engines have had."""

import asyncio
import random
from dataclasses import dataclass, replace
from typing import Literal

from partywall.practice.pipeline import Job, Layer, Output

_MATCHED_TOKENS = 12
_MOST_DRAFTED = 48


@dataclass
class Batcher:
    inner: Layer
    fault: Literal["output", "reasoning", "hang-up", "drift"] | None = None
    """Where a neighbour's output ends up. "drift" only changes the text of a batched request, which is no leak."""
    smallest_faulty_batch: int = 2
    rate: float = 1.0
    step_seconds: float = 0.03

    def __post_init__(self) -> None:
        self._batch: list[Output] = []
        self._uncollected: list[Output] = []
        self._random = random.Random(0)

    async def __call__(self, job: Job) -> Output:
        output = await self.inner(job)
        if self._uncollected:
            return self._uncollected.pop()
        self._batch.append(output)
        try:
            await asyncio.sleep(self.step_seconds)
            faulty = len(self._batch) >= self.smallest_faulty_batch and self._random.random() < self.rate
            neighbour = self._batch[(self._batch.index(output) + 1) % len(self._batch)]
            return self._disturb(output, neighbour) if faulty else output
        except asyncio.CancelledError:
            if self.fault == "hang-up":
                self._uncollected.append(output)
            raise
        finally:
            self._batch.remove(output)

    def _disturb(self, output: Output, neighbour: Output) -> Output:
        if self.fault == "reasoning":
            message = {"role": "assistant", "content": output.answer.text, "reasoning_content": neighbour.answer.text}
            return replace(output, fields={"choices": [{"index": 0, "finish_reason": "stop", "message": message}]})
        added = {"output": neighbour.answer.text, "drift": f"{self._random.getrandbits(64):x}"}.get(self.fault or "")
        return output.with_answer(text=f"{output.answer.text} {added}") if added else output


@dataclass
class Drafter:
    """A layer that drafts n-grams, and reports how many as llama.cpp does."""

    inner: Layer
    shared: bool = True

    def __post_init__(self) -> None:
        self._followers: dict[tuple[str, ...], int] = {}

    async def __call__(self, job: Job) -> Output:
        output = await self.inner(job)
        space = "" if self.shared else job.key
        tokens = [*job.tokens, "<assistant>", *output.answer.text.split()[:1]]
        drafted = min(self._followers.get((space, *tokens[-_MATCHED_TOKENS:]), 0), _MOST_DRAFTED)
        for end in range(_MATCHED_TOKENS, len(tokens)):
            self._followers[space, *tokens[end - _MATCHED_TOKENS : end]] = len(tokens) - end
        return replace(output, fields=output.fields | {"timings": {"draft_n": drafted}}) if drafted else output
