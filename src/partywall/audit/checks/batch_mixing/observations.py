"""What is kept of one request under load. Runs are stored in this form, so only add to it."""

from typing import Literal

from pydantic import BaseModel

CALL = "call"

Phase = Literal["alone", "wave", "hang-up"]


class ForeignCanary(BaseModel):
    """The canary of another request, found in this one's reply."""

    owner: str
    canary: str
    sent_in: int
    place: str


class LoadRequest(BaseModel):
    """One request under load, and the canaries that came back with it."""

    number: int
    caller: str
    phase: Phase
    outcome: Literal["answered", "hung-up", "failed"] = "hung-up"
    in_flight: int = 0
    """Requests that were open when this one left, itself included."""
    repeated_own: bool = False
    empty: bool = False
    """It was answered, but with neither text nor reasoning."""
    strays: list[ForeignCanary] = []
    problem: str | None = None
    remedy: str | None = None
