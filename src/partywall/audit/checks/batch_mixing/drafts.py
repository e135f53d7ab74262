"""Does the server draft tokens for one tenant from text that another sent?

An n-gram drafter looks up the last few tokens, which include the first that the model has just generated. So the owner
asks what the model's reply to a prompt begins with, and then sends that exchange with a random ending. The observer
sends only the prompt. What is drafted is never read, only how much.
"""

from collections.abc import Mapping
from functools import partial

from partywall.audit.endpoint import Endpoint, Exchange
from partywall.audit.errors import TargetError
from partywall.audit.flips import MOST_FLIPS, flip
from partywall.audit.pairs import across_tenants
from partywall.audit.session import Session
from partywall.audit.text import random_hex, random_words
from partywall.wire.fields import dig
from partywall.wire.messages import Prompt, Turn
from partywall.wire.usage import drafted_tokens

FIRST_TRY = "draft-glance"
_PROMPT_WORDS = 24
# llama.cpp drafts nothing unless it can draft 48 tokens.
_ENDING_WORDS = 64
PLANTED_WORDS = _PROMPT_WORDS + _ENDING_WORDS
_OUTPUT_TOKENS = 6


def most_requests(directions: int) -> int:
    return 2 * directions * 3 * (1 + MOST_FLIPS) + 1


async def look_for_shared_drafts(session: Session, endpoints: Mapping[str, Endpoint]) -> None:
    """A chat template may spell a past reply unlike a new one, and so break the n-gram. Completions have none."""
    drafts, target = DraftProcedure(session, endpoints), session.case.target
    if await drafts.run() or not drafts.saw_timings or target.api == "openai-completions":
        return
    endpoints = session.endpoints(target.model_copy(update={"api": "openai-completions"}))
    try:
        await next(iter(endpoints.values())).ask(Prompt.of("Say OK."))
    except TargetError as error:
        if error.transient or error.status is None:
            raise
    else:
        await DraftProcedure(session, endpoints).run()


class DraftProcedure:
    """The test for shared draft state, on one API."""

    def __init__(self, session: Session, endpoints: Mapping[str, Endpoint]) -> None:
        self._session = session
        self._endpoints = endpoints
        self._stream = session.case.target.must_stream
        self.saw_timings = False
        """Whether the server reports llama.cpp's `timings`, where a count of drafted tokens would be."""

    async def run(self) -> bool:
        """Return whether sharing was proven."""
        for owner, observer in across_tenants(self._session.case.identities):
            self._session.progress(f"drafts for {observer} from the text of {owner}")
            prompt = self._fresh_prompt()
            before = await self._plant(owner, prompt)
            after = drafted_tokens((await self._continue(observer, prompt)).reply)
            self._session.record(FIRST_TRY, owner=owner, observer=observer, before=before, after=after)
            if after > before:
                trial = partial(self._trial, owner, observer)
                if (await flip(self._session, trial, owner=owner, observer=observer)).proved:
                    return True
        return False

    async def _trial(self, owner: str, observer: str, primed: bool) -> float:
        prompt = self._fresh_prompt()
        if primed:
            await self._plant(owner, prompt)
        return -drafted_tokens((await self._continue(observer, prompt)).reply)

    def _fresh_prompt(self) -> str:
        """Digits at a prompt's end keep its last few tokens from matching an earlier prompt's."""
        return f"{random_words(self._session.random, _PROMPT_WORDS)} {random_hex(self._session.random, 8)}"

    async def _continue(self, name: str, prompt: str) -> Exchange:
        return await self._endpoints[name].ask(Prompt.of(prompt, _OUTPUT_TOKENS, temperature=0), stream=self._stream)

    async def _plant(self, owner: str, prompt: str) -> int:
        """Return how many tokens were drafted for `prompt` while nobody had sent it."""
        endpoint, cold = self._endpoints[owner], await self._continue(owner, prompt)
        self.saw_timings |= any(dig(document, "timings") for document in cold.reply.documents)
        opening = (cold.reply.text or cold.reply.reasoning)[:200]
        answer = f"{opening} {random_words(self._session.random, _ENDING_WORDS)}"
        turns = (Turn("user", prompt), Turn("assistant", answer), Turn("user", "Say OK."))
        planted = turns if endpoint.dialect.has_messages else (Turn("user", prompt + answer),)
        await endpoint.ask(Prompt(planted, max_tokens=2, temperature=0), stream=self._stream)
        return drafted_tokens(cold.reply)
