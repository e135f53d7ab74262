"""`[target]`: a model endpoint."""

from typing import Literal

from pydantic import Field, JsonValue

from partywall.config.aws import Region
from partywall.config.connection import Connection
from partywall.config.model import Name, Url

Api = Literal[
    "openai-chat",
    "openai-responses",
    "openai-completions",
    "openai-embeddings",
    "anthropic",
    "gemini",
    "bedrock",
    "ollama",
]


class Target(Connection):
    name: Name = "default"
    url: Url
    """The base address, as given to the vendor's SDK."""
    api: Api = "openai-chat"
    model: Name
    aws_region: Region | None = None
    """The region that Bedrock requests are signed for. By default, the one in the address."""
    stream: bool | None = None
    """Whether to stream replies. By default both ways are used."""
    caching: bool = True
    """False declares that the prompt cache is switched off, so that no hit is expected."""
    context_tokens: int | None = Field(default=None, ge=256)
    """The model's context limit. By default it is learned from the server's refusals."""
    body: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    """Fields added to every request."""

    @property
    def must_stream(self) -> bool:
        """Whether to stream even the requests whose first token is not timed."""
        return self.stream is True
