"""Recognise Chainlit, and its way of logging in."""

from urllib.parse import quote

from partywall.audit.frameworks.recognition import Recognition, flows, pick
from partywall.audit.frameworks.site import Site


async def recognise(site: Site) -> Recognition | None:
    auth = await site.get("/auth/config")
    if auth.get("passwordAuth") is None:
        return None
    variants = []
    needs_login = bool(auth.get("requireLogin"))
    if needs_login and not (site.has_login and (await site.get("/project/settings")).ok):
        user = site.users[0]
        by_token = "header" if auth.get("headerAuth") else "jwt"
        variants.append("password" if auth.get("passwordAuth") and user.login else by_token)
        accepted = await (site.log_in("/login") if "password" in variants else site.post(f"/auth/{by_token}", {}))
        if not accepted.ok:
            raise site.login_refused("Chainlit", takes_password=bool(auth.get("passwordAuth")))
    settings = await site.get("/project/settings")
    if needs_login and settings.get("dataPersistence"):
        variants.append("threads")
    description, profile = "Chainlit", ""
    if profiles := {each["name"]: each.get("default") for each in settings.get("chatProfiles") or ()}:
        # A visitor who chooses nothing gets the default profile, or else the first.
        profile = pick("chat profile", profiles, site.chosen, [max(profiles, key=lambda name: bool(profiles[name]))])
        description += f", with the chat profile {profile}"
    visitors = not needs_login and await site.is_public("/auth/config")
    table = flows("chainlit", site.url, *variants, values={"profile": quote(profile)}, visitors=visitors)
    return Recognition(description, table, by_password="password" in variants)
