"""Recognise the server of Google's Agent Development Kit."""

import uuid

from partywall.audit.frameworks.recognition import Recognition, flows, pick
from partywall.audit.frameworks.site import Site, User
from partywall.config.secrets import token_claims
from partywall.errors import InputError

_ARTIFACTS = "/apps/{app_name}/users/{user_id}/sessions/{session_id}/artifacts"
_NAME_CLAIMS = ("sub", "email", "preferred_username")


async def recognise(site: Site) -> Recognition | None:
    listed = (await site.get("/list-apps")).json
    agents = listed if isinstance(listed, list) and all(isinstance(name, str) for name in listed) else None
    # A server that checks the user id in every path may refuse to list its agents.
    if agents is None and not site.named and not (site.users[0].id and await _user_id(site, site.users[0], "-")):
        return None
    if agents is None and not site.chosen:
        raise InputError("ADK's server did not list its agents.", "Add --choose with the name of the agent's folder.")
    agent = pick("agent", site.chosen if agents is None else agents, site.chosen)
    ids = [await _user_id(site, user, agent) for user in site.users]
    if not all(ids):
        problem = "ADK's server takes a user id in each request, and refused the one that was sent."
        raise InputError(problem, "Check the keys, and add --user ID for each --key-env, in the same order.")
    stores = (await site.get("/openapi.json")).get("paths", _ARTIFACTS, "post") is not None
    table = flows("adk", site.url, *["artifacts"] * stores, values={"agent": agent})
    warning = "The server has no login, so whoever knows a user's id can read that user's sessions."
    public = agents is not None and not (site.users[0].headers or site.has_login)
    return Recognition(f"ADK's server, with the agent {agent}", table, user_ids=ids, warning=warning * public)


async def _user_id(site: Site, user: User, agent: str) -> str:
    """The id that the operator gave or the user's own token states, or else a new one. Empty if it is refused."""
    for candidate in [user.id] if user.id else [*_claimed_names(user.token or user.key or ""), str(uuid.uuid4())]:
        reply = await site.request("GET", site.url / "apps" / agent / "users" / candidate / "sessions", user=user)
        if isinstance(reply.json, list):
            return candidate
    return ""


def _claimed_names(token: str) -> list[str]:
    return [name for name in map(token_claims(token).get, _NAME_CLAIMS) if name and isinstance(name, str)]
