"""What one trial is, and how it is kept."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from partywall.runs.records import Observation

# These are kinds of observation.
TRIAL = "trial"
NOTE = "note"
PAIR = "pair"
MEASURED = "measured"

CLOCKS = ("first_token", "server", "total")
COUNTER = "counter"
TIMING = "timing"
CHANNELS = (COUNTER, *CLOCKS)

# An observer may borrow those of an owner's values, such as a salt, that it could guess, or all of them.
GUESSED = "guessed"
SECRET = "secret"

Placement = Literal["system", "user", "tools"]


class Pair(NamedTuple):
    owner: str
    observer: str
    borrowed: str | None = None


@dataclass(frozen=True)
class Setup:
    """How a trial's requests are made."""

    tokens: int
    """The length of the shared text."""
    primings: int = 1
    stream: bool = True
    placement: Placement = "system"
    identical: bool = False
    """Whether even the closing question is the same. A response cache would then hit too."""
    wait_ms: int = 0
    """The pause between priming and probing, for a cache that is slow to store or to share."""
    extension: int = 0
    """The length of a further random message after the text, for round trips."""

    @property
    def shape(self) -> "Setup":
        """Setups of one shape send requests that cost the same when cold."""
        return Setup(self.tokens, 0, self.stream, self.placement, extension=self.extension)


@dataclass(frozen=True)
class Reading:
    """What one reply showed: seconds on each clock, and token counts."""

    seconds: dict[str, float]
    input: int | None = None
    cached: int | None = None
    computed: int | None = None
    written: int | None = None

    @property
    def reused(self) -> int:
        """The tokens that the server says it had cached, or did not compute."""
        return max(self.cached or 0, self.input - self.computed if self.input and self.computed is not None else 0)

    def reused_extension(self, setup: Setup) -> bool:
        """Says whether fewer tokens were left to compute than the extension alone holds."""
        return self.input is not None and self.input - self.reused < setup.extension * 0.9


@dataclass(frozen=True)
class Trial:
    """The owner sent a text, or a decoy; then the observer sent the text. In a control they are one identity."""

    owner: str
    observer: str
    setup: Setup
    primed: bool
    chance: float
    """The probability that it would be primed."""
    priming: Reading | None
    """The owner's first request if that was cold, or else another of its own that was."""
    probe: Reading | None
    """None if the request was retried, since its first try may have warmed the cache."""
    borrowed: str | None = None
    """Which of the owner's values the observer sent, if any."""
    earlier_owners: tuple[str, ...] = ()
    """Others who sent the owner's text just before it."""
    extended_by: str | None = None
    """In a control, the other caller whose extension the probe held."""

    @property
    def opens_round_trip(self) -> bool:
        return bool(self.setup.extension) and self.chance == 1 and self.owner != self.observer

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Observation) -> "Trial":
        priming, probe = (Reading(**data[name]) if data[name] else None for name in ("priming", "probe"))
        return cls(
            data["owner"],
            data["observer"],
            Setup(**data["setup"]),
            data["primed"],
            data["chance"],
            priming,
            probe,
            data["borrowed"],
            tuple(data["earlier_owners"]),
            data.get("extended_by"),
        )
