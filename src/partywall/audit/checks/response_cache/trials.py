"""What is sent in a trial, and what is kept of each reply. Runs are stored in this form, so only add to it."""

import hashlib
import random
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel

from partywall.audit.canaries import find_in_text, new_canary
from partywall.audit.endpoint import Exchange
from partywall.audit.text import random_words
from partywall.wire.usage import bills_output

TRIAL = "trial"
SAMPLING = "sampling"

QuestionForm = Literal["identical", "respelled", "reworded"]

# Far more than the instruction has, or a semantic cache would take every prompt for every other.
_NOTE_WORDS = 40
_HIT = re.compile(r"(?<![a-z])hit(?![a-z])", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_FEWEST_NOVEL_CHARACTERS = 12
_FEWEST_DISTINCT_CHARACTERS = 7


class RequestMode(NamedTuple):
    """A kind of request. Caches often keep only some kinds."""

    temperature: float
    stream: bool

    def __str__(self) -> str:
        return f"temperature {self.temperature:g}, {'streamed' if self.stream else 'not streamed'}"


class ReplayProbe(NamedTuple):
    """Who repeats whose request, and in what form."""

    owner: str
    observer: str
    mode: RequestMode
    wording: QuestionForm


@dataclass(frozen=True)
class CanaryQuestion:
    """A request for random output that nobody has sent before."""

    canary: str
    notes: str

    @classmethod
    def fresh(cls, rng: random.Random) -> "CanaryQuestion":
        return cls(new_canary(rng), random_words(rng, _NOTE_WORDS))

    def text(self, wording: QuestionForm = "identical") -> str:
        """Both paraphrases differ from the first character on, so that a prefix cache gives them no help."""
        if wording == "reworded":
            return f"Please ignore these notes: {self.notes}. Answer with the code and 16 random hex digits."
        text = f"Ignore these notes: {self.notes}. Reply with the code {self.canary} and 16 random hex digits."
        return text if wording == "identical" else text.lower().replace(": ", ":  ").removesuffix(".") + "!"


class ReplyDigest(BaseModel, frozen=True):
    """What is kept of one reply. Digests stand for the id and the text, which could be a stranger's."""

    id: str | None
    text: str
    novel: bool
    """Whether the text holds enough that is not in the prompt to identify one reply."""
    holds_canary: bool
    generated: bool
    """Whether the usage counts any output."""
    hit_header: str | None
    seconds: float


class ReplayTrial(BaseModel, frozen=True):
    """The owner's request, its repeat, and the observer's."""

    probe: ReplayProbe
    first: ReplyDigest
    repeat: ReplyDigest | None
    """The owner's second request: the control."""
    observed: ReplyDigest


def output_of(exchange: Exchange) -> str:
    # A cache that replays a stream may split it elsewhere, and lose spaces.
    return " ".join((exchange.reply.text or exchange.reply.reasoning).split())


def digest_of(exchange: Exchange, question: CanaryQuestion) -> ReplyDigest:
    reply, output = exchange.reply, output_of(exchange)
    asked = set(_WORD.findall((question.text() + question.text("reworded")).lower()))
    novel = "".join(word for word in _WORD.findall(output.lower()) if word not in asked)
    return ReplyDigest(
        id=_digest(str(reply.id)) if reply.id else None,
        text=_digest(output.replace(" ", "")),
        novel=len(novel) >= _FEWEST_NOVEL_CHARACTERS and len(set(novel)) >= _FEWEST_DISTINCT_CHARACTERS,
        holds_canary=bool(find_in_text([question.canary], f"{reply.text}\n{reply.reasoning}")),
        generated=bills_output(reply),
        hit_header=next((name[:60] for name, value in exchange.headers.items() if _says_hit(name, value)), None),
        seconds=round(exchange.total_seconds, 6),
    )


def _says_hit(name: str, value: str) -> bool:
    if "cache" not in name or re.search("prompt|prefix|kv|token", name):
        return False
    return name == "x-litellm-cache-key" or bool(_HIT.search(name if value.lower() in ("true", "1") else value))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
