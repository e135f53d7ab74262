"""Recognise LangGraph Server, and fit the input to the graph's schema."""

from typing import Any

from partywall.audit.frameworks.recognition import Recognition, flows, pick, properties, text_field
from partywall.audit.frameworks.site import Site
from partywall.errors import InputError


async def recognise(site: Site) -> Recognition | None:
    info = await site.get("/info")
    if not (site.named or info.get("flags", "assistants") or (await site.get("/ok")).json == {"ok": True}):
        return None
    found = (await site.post("/assistants/search", {"limit": 100})).json
    if not isinstance(found, list) and not (site.named or info.get("flags", "assistants")):
        return None
    graphs = {each["graph_id"]: each["assistant_id"] for each in found} if isinstance(found, list) else {}
    if not graphs and not site.chosen:
        # A rule that filters everything by owner also hides the server's own assistants.
        remedy = "Check the keys, or add --choose with a graph's name from langgraph.json."
        raise InputError(f"LangGraph Server listed no assistant for {site.users[0].name}.", remedy)
    graph = pick("graph", graphs or site.chosen, site.chosen)
    schemas = await site.get(f"/assistants/{graphs[graph]}/schemas") if graphs else None
    schema = (schemas.get("input_schema") or schemas.get("state_schema")) if schemas else None
    body = {"input": _input(schema or {}, graph, site)}
    table = flows("langgraph", site.url, values={"assistant": graph}, body=body)
    return Recognition(f"LangGraph Server, with the graph {graph}", table)


def _input(schema: dict[str, Any], graph: str, site: Site) -> dict[str, Any]:
    if "input" in site.settings.get("body", {}):
        return {}
    if "messages" in properties(schema) or not properties(schema):
        return {"messages": [{"role": "user", "content": "{{message}}"}]}
    if field := text_field(schema):
        return {field: "{{message}}"}
    remedy = 'Name the framework in a file, and set body.input under [app], such as { topic = "{{message}}" }.'
    raise InputError(f"It is not clear which input of the graph {graph} takes a message.", remedy)
