"""`[check.prefix-cache]`: the parameters of the full test, which `watch` reads too."""

from typing import Literal

from pydantic import Field

from partywall.audit.cache.calibration import MOST_PRIMINGS
from partywall.audit.cache.lengths import LENGTHS
from partywall.audit.cache.trials import Placement
from partywall.config.model import ConfigPath, Name, Settings
from partywall.config.public import read_public_text
from partywall.config.target import Api


class PrefixCacheSettings(Settings):
    prompt_tokens: int = Field(default=LENGTHS[0], ge=64, le=1_000_000)
    """The length of shared text at which calibration starts."""
    max_prompt_tokens: int = Field(default=LENGTHS[-1], ge=64, le=1_000_000)
    primings: int = Field(default=1, ge=1, le=MOST_PRIMINGS * 10)
    """The fewest times that the owner sends its text."""
    wait_seconds: float = Field(default=0, ge=0, le=3600)
    """A pause before each probe, for a cache that is slow to store or to share."""
    counter_bound: float = Field(default=0.05, gt=0, lt=1)
    """`isolated` needs the cross-tenant hit rate shown to be under this, by counters."""
    timing_bound: float = Field(default=0.2, gt=0, lt=1)
    min_trials: int = Field(default=0, ge=0)
    """Trials in each direction before a pass."""
    max_trials: int = Field(default=1000, ge=3)
    spot_checks: bool = True
    """Also try a long prompt, heavy priming, the other placements and the other way of streaming."""
    round_trips: bool = True
    """Let each probe prime the next where the counters allow. Without it, every probe is a first request."""
    routes: tuple[Api, ...] = ()
    """APIs to test besides the target's."""
    across_routes: bool = False
    """Also prime on each route and probe on each other."""
    models: tuple[Name, ...] = ()
    """Models to test besides the target's."""
    placements: tuple[Placement, ...] = Field(default=("system",), min_length=1)
    """Where the shared text goes. Each gets a full test."""
    public_prefix_file: ConfigPath | None = None
    """A text that tenants share on purpose. Every system prompt then opens with it, and the text after it is tested."""
    expected_boundary: Name | None = None
    """The identity label that should divide the cache. By default, the tenant."""
    measure: tuple[Literal["granularity", "lifetime"], ...] = ()
    lifetime_seconds: float = Field(default=600, gt=0)
    """The longest wait when measuring the lifetime."""

    def public_prefix(self) -> str:
        path = self.public_prefix_file
        return read_public_text(path) if path else ""
