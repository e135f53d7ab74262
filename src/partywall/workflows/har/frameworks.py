"""Recognise a known framework by the routes that its page called."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from yarl import URL

from partywall.audit.frameworks.recognition import flows
from partywall.config.model import listed
from partywall.config.templates import placeholders
from partywall.workflows.har import words
from partywall.workflows.har.credentials import RecordedKeys
from partywall.workflows.har.draft import FlowDraft
from partywall.workflows.har.entries import MAX_REQUESTS, Recorded, fold
from partywall.workflows.har.visit import RecordedVisit, has_password

# These speak a protocol of their own, so the audit asks the server for the flow. The first group is the mount point.
_OWN_PROTOCOLS = (
    ("gradio", r"(.*?)(/gradio_api)?/queue/join"),
    ("chainlit", r"(.*)/ws/socket\.io/?"),
    ("streamlit", r"(.*)/_stcore/(stream|host-config)"),
    ("open-webui", r"(.*)/api/v1/(auths/.*|chats/new)"),
)
_CONFIRMING_PATHS = {"chainlit": "/project/settings", "open-webui": "/api/chat/completions"}
# Their pages send events to components that the server numbers anew for each visit, so no request can be replayed.
_BROWSER_ONLY = (
    ("NiceGUI", r"/_nicegui_ws/"),
    ("Reflex", r"/_event/?$"),
    ("Mesop", r"/__ui__$"),
    ("Taipy", r"/taipy-init"),
    ("Blazor", r"/_blazor\b"),
    ("Phoenix LiveView", r"/live/websocket$"),
    ("Livewire", r"/livewire[\w-]*/(update|message)"),
    ("Bokeh or Panel", r"/static/js/bokeh(\.min)?\.js$"),
    ("Shiny", r"/shiny(\.min)?\.js$"),
)
_APIS = (
    ("langgraph", r"(.*)/threads/[^/]+/runs(/stream|/wait)?"),
    ("adk", r"(.*)/run(_sse)?"),
)


@dataclass(frozen=True)
class KnownApp:
    framework: str
    url: str


def _of_the_page(entries: list[Recorded], origin: str | None) -> list[Recorded]:
    pages = [entry.origin for entry in entries if entry.is_page]
    return [entry for entry in entries if entry.origin == (origin or next(iter(pages), entry.origin))]


def app_with_own_protocol(entries: list[Recorded], origin: str | None) -> KnownApp | None:
    own = _of_the_page(entries, origin)
    for framework, pattern in _OWN_PROTOCOLS:
        confirmed = any(entry.path.endswith(_CONFIRMING_PATHS.get(framework, "")) for entry in own)
        for entry in own if confirmed else ():
            if match := re.fullmatch(pattern, entry.path):
                return KnownApp(framework, f"{entry.origin}{match[1]}/")
    return None


def browser_only_app(entries: list[Recorded], origin: str | None, typed: Sequence[str]) -> KnownApp | None:
    """Recognise a framework that only the browser driver can use, and find the page on which the visitor typed."""
    own = _of_the_page(entries, origin)
    names = (name for name, pattern in _BROWSER_ONLY if any(re.search(pattern, entry.path) for entry in own))
    carriers = [entry for entry in own if fold(typed[0]) in entry.sent]
    if not (name := next(names, None)) or any(each.protocol == "http" and _is_an_api(each) for each in carriers):
        return None
    until = own.index(carriers[0]) if carriers else len(own)
    pages = [entry for entry in own[:until] if entry.loads_a_page and not entry.failed]
    return KnownApp(name, own[0].origin + (URL(pages[-1].final_url or pages[-1].url).raw_path if pages else "/"))


def _is_an_api(entry: Recorded) -> bool:
    """A page on such a framework may still send its messages to a route of the app's own."""
    return not any(re.search(pattern, entry.path) for _, pattern in _BROWSER_ONLY)


def draft_for_browser(known: KnownApp, visit: RecordedVisit, credentials: RecordedKeys) -> FlowDraft:
    draft = FlowDraft(settings={"url": known.url, "driver": "browser"})
    if any(map(has_password, visit.entries)) and not credentials.keys:
        draft.user_secrets += ["username", "password"]
    elif not credentials.keys:
        draft.warn("The users are anonymous. If they sign in, give each [[identity]] a password or a browser_state.")
    if any(words.is_variable_segment(part) for part in URL(known.url).parts):
        draft.settings["url"] = visit.origin + "/"
        draft.warn("The page's address holds an id, so url is the app's first page. Check that a chat starts there.")
    return draft


def api_of(carrier: Recorded) -> KnownApp | None:
    """The framework behind a message's request. The recording still gives the flow, since apps add fields to these."""
    body = carrier.body if isinstance(carrier.body, dict) else {}
    is_ui_stream = {"x-vercel-ai-ui-message-stream", "x-vercel-ai-data-stream"} & carrier.reply_headers.keys()
    if is_ui_stream or body.get("trigger") == "submit-message":
        return KnownApp("vercel-ai", carrier.origin + carrier.path)
    if "jsonrpc" in body and carrier.verb in ("tools/call", "message/send", "message/stream", "SendMessage"):
        return KnownApp("mcp" if carrier.verb == "tools/call" else "a2a", carrier.origin + carrier.path)
    for framework, pattern in _APIS:
        match = re.fullmatch(pattern, carrier.path)
        if match and body.keys() & {"assistant_id", "appName", "app_name"}:
            return KnownApp(framework, carrier.origin + match[1])
    return None


def draft_for(known: KnownApp, visit: RecordedVisit, credentials: RecordedKeys) -> FlowDraft:
    page = visit.page.path if visit.page and known.framework == "streamlit" else ""
    draft = FlowDraft(settings={"url": urljoin(known.url, page), "framework": known.framework})
    asked = [entry.body for entry in visit.entries if entry.path.endswith(_CONFIRMING_PATHS["open-webui"])]
    if asked and isinstance(asked[0], dict) and isinstance(asked[0].get("model"), str):
        draft.settings["choose"] = asked[0]["model"]
    by_password = any(map(has_password, visit.entries))
    if by_password and not credentials.keys:
        draft.user_secrets += ["username", "password"]
    elif by_password and known.framework != "open-webui":
        draft.warn("The app signs in by password, so each key variable must hold NAME:PASSWORD.")
    else:
        draft.needs_key = known.framework == "open-webui" or any("authorization" in e.headers for e in visit.entries)
    return draft


def add_known_routes(known: KnownApp, draft: FlowDraft) -> None:
    """Add the framework's fix, and those of its routes for which the flow has the values."""
    table = flows(known.framework, URL(known.url))
    draft.settings["fix"] = table["fix"]
    used = {name for step in draft.steps for name in placeholders(step.request)}
    seen = {urljoin(known.url, str(step.table.get("url"))) for step in draft.steps if step.phase in ("read", "resume")}
    routes = [(phase, route) for phase in ("read", "resume") for route in listed(table.get(phase, []))]
    for number, (phase, route) in enumerate(routes):
        request: dict[str, Any] = ({"url": route} if isinstance(route, str) else route) | {"optional": True}
        if placeholders(request) <= used & {"conversation"} and request["url"] not in seen:
            entry = Recorded("POST" if "body" in request else "GET", request["url"], index=MAX_REQUESTS + number)
            draft.add(entry, phase).request = request | {"url": request["url"].removeprefix(entry.origin)}
