"""Recognise Open WebUI, and choose the model."""

from partywall.audit.frameworks.recognition import Recognition, flows, pick
from partywall.audit.frameworks.site import Site


async def recognise(site: Site) -> Recognition | None:
    config = await site.get("/api/config")
    if config.get("features", "auth") is None or config.get("version") is None:
        return None
    user = site.users[0]
    login = None if user.token else user.login
    if login:
        signed_in = await site.post("/api/v1/auths/signin", {"email": login[0], "password": login[1]})
        user.headers["authorization"] = f"Bearer {signed_in.get('token')}"
    listed = await site.get("/api/models")
    if not listed.ok:
        raise site.login_refused("Open WebUI", takes_password=True)
    # An arena model hands each message to another model, chosen at random.
    models = [each["id"] for each in listed.get("data") if each.get("owned_by") != "arena"]
    defaults = str((await site.get("/api/config")).get("default_models")).split(",")
    model = pick("model", models, site.chosen, [name for name in defaults if name in models][:1] or models)
    table = flows(
        "open-webui", site.url, "password" if login else "token" if user.token else "key", values={"model": model}
    )
    profile = await site.get("/api/v1/auths/")
    if profile.get("permissions", "chat", "file_upload"):
        table["documents"] = documents = flows("open-webui", site.url, "files")["documents"]
        if profile.get("permissions", "workspace", "knowledge"):
            for step, more in flows("open-webui", site.url, "knowledge")["documents"].items():
                documents[step] = documents[step] + more if step in documents else more
    return Recognition(f"Open WebUI {config.get('version')}, with the model {model}", table, by_password=bool(login))
