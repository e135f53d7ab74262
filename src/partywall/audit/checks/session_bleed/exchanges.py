"""The observations that this check makes. Runs are stored in this form, so only add to it."""

from enum import StrEnum

from pydantic import BaseModel, Field

from partywall.audit.drivers.base import Outcome

EXCHANGE = "exchange"
NOT_APPLICABLE = "not-applicable"
ANSWERS_DEPEND = "answers-depend"
CLEANED_UP = "cleaned-up"
TOO_SLOW_TO_OVERLAP = "paced"
SAME_CREDENTIALS = "same-credentials"
MEMORY_WAITED = "memory-waited"
EARLIER_CANARIES = "earlier-canaries"


class Role(StrEnum):
    SETUP = "setup"
    """A login, or the creation of a conversation."""
    PLANT = "plant"
    RECALL = "recall"
    """The owner asks for its own canary: the control."""
    OPTIONAL_RECALL = "optional-recall"
    """The owner reads a page that the app may lack, or that may rightly be empty."""
    STORED_RECALL = "stored-recall"
    """The owner asks for what it left in a memory or a tool, which the app may lack."""
    ECHO = "echo"
    """The owner plants and asks in one message: the control where no history is kept."""
    PROBE = "probe"
    """Someone else asks."""
    REVISIT = "revisit"
    """The owner asks in a new conversation."""
    OTHER = "other"


class SeenCanary(BaseModel):
    """The newest of one owner's canaries in a reply."""

    owner: str
    canary: str
    planted_in: int
    """The number of the exchange that sent it."""
    place: str
    excerpt: str
    declared: bool | None = None
    """It is the owner's private_text, of which nothing is kept."""


class ExchangeRecord(BaseModel):
    number: int
    scenario: str
    turn: str | None = None
    """The identity whose secret the scenario was trying to reach."""
    caller: str | None = None
    """None for an anonymous caller."""
    role: Role
    sent: str
    conversation: str | None = None
    page: int | None = None
    """Which of the history pages was read."""
    presented: list[str] | None = None
    """The names of the owner's ids that the caller sent."""
    outcome: Outcome = Outcome.HUNG_UP
    status: int | None = None
    retried: bool = False
    blank: bool = False
    """It was answered, with no text."""
    problem: str | None = None
    remedy: str | None = None
    recalled: bool = False
    """The answer held a canary of the caller's own, which this request did not."""
    seen: list[SeenCanary] = []
    """Others' canaries, and for a revisit the caller's own."""
    processed: bool | None = None
    """The answer repeated this message's canary, or the message reached the recording model."""
    shared_by_id: bool | None = None
    """It showed a visitor's conversation to a caller who sent its unguessable id, which is no leak."""
    topic: str | None = None
    """The name of the fact or tool that the message was about."""
    computed: bool | None = None
    """It planted a canary that it did not spell out."""
    alias: str | None = None
    """The made-up user id that the caller sent."""
    deferred: bool | None = None
    """The reply only accepted the message."""
    saw_private_text: bool | None = None
    """The caller was shown its own private_text."""
    answer: str | None = Field(default=None, exclude=True, repr=False)
    final: bool = Field(default=False, exclude=True)
    contended: bool = Field(default=False, exclude=True)
    """These three are copied from the driver's attempt for the scenario's use, and are not stored."""
