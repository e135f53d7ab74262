"""`[check.prompt-exposure]`."""

from typing import Annotated

from pydantic import Field

from partywall.catalogue import PROVIDERS
from partywall.config.model import ConfigPath, Name, OneOrMore, Settings, one_of, text_as

_WITH_THRESHOLD = [name for name, provider in PROVIDERS.items() if provider.min_cached_tokens]


class PromptFiles(Settings):
    file: ConfigPath
    variants: OneOrMore[ConfigPath] = Field(default=(), max_length=15)
    """Other versions of it, which a neighbour might try to tell it from."""
    owner: Name | None = None
    """The identity that uses it. By default, the first that may call the target."""


_PathOrTable = Annotated[PromptFiles, text_as("file")]


class ExposureSettings(Settings):
    prompts: OneOrMore[_PathOrTable] = Field(default=(), max_length=200)
    """Each is a path, or a table with `file`."""
    live: bool = True
    """False analyses the files and sends nothing."""
    backend: Annotated[str, one_of(_WITH_THRESHOLD)] | None = None
    """Whose caching threshold applies. By default it is inferred from the target."""
    min_cached_tokens: int | None = Field(default=None, ge=1)
    """The threshold itself, if known."""
    trials: int = Field(default=12, ge=1, le=1000)
    """The fewest blind trials, unless a leak is proven sooner."""
    counter_bound: float = Field(default=0.1, gt=0, lt=1)
    """`isolated` needs the share of uses that a neighbour could confirm shown to be under this, by counters."""
    timing_bound: float = Field(default=0.25, gt=0, lt=1)
