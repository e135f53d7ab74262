"""`[app]` as it stands before its framework has been recognised."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from partywall.config.audit import Budget
from partywall.config.connection import Connection
from partywall.config.flow import LoginRequest
from partywall.config.identity import Headers, Identity
from partywall.config.model import Name, OneOrMore, Settings, Url, did_you_mean

# Those that a GET identifies are tried first, and the one that needs a message is tried last.
FRAMEWORKS = ("gradio", "chainlit", "streamlit", "open-webui", "adk", "langgraph", "a2a", "mcp", "vercel-ai")


def _check_framework(name: str) -> str:
    if name.lower() not in (known := ("auto", *FRAMEWORKS)):
        raise ValueError(f"is not a framework that partywall knows. {did_you_mean(name, known)}")
    return name.lower()


class FrameworkApp(Connection):
    """The keys of `[app]` that recognition needs. The others are checked later, with the framework's flows."""

    model_config = ConfigDict(extra="ignore")

    name: Name = "app"
    url: Url
    framework: Annotated[Name, AfterValidator(_check_framework)]
    choose: OneOrMore[Name] = ()
    """The agent, graph, model, page, text box or tools to use, where the app has several."""
    headers: Headers = Field(default_factory=dict, repr=False)
    values: dict[str, Any] = Field(default_factory=dict, repr=False)
    login: OneOrMore[LoginRequest] = ()
    bearer: bool = True
    secrets: OneOrMore[Name] = ()


class NamedFramework(Settings):
    """The tables that recognition reads."""

    app: FrameworkApp
    identities: OneOrMore[Identity] = Field(default=(), alias="identity")
    budget: Budget = Budget()
