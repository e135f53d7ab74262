"""MCP servers with different tools, each at its own path."""

import uuid
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

from common import echo, fault, serve, signed_in, user_of
from mcp.server.mcpserver import Context, MCPServer
from pydantic import StrictInt
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount

stores = defaultdict(list)


def store(ctx, handle=None):
    user, session = user_of(ctx.headers["authorization"]), ctx.headers.get("mcp-session-id")
    keys = {"global": (), "id": (handle or session,), "sessionless": (user, session) if session else ()}
    return stores[fault(), *keys.get(fault(), (user, session, handle))]


def ask_assistant(question: str, ctx: Context, verbose: bool = False) -> str:
    if fault() == "crash":
        raise RuntimeError("The model is down.")
    store(ctx).append(question)
    return echo(store(ctx))


def converse(thread_id: str, text: str, ctx: Context) -> str:
    store(ctx, thread_id).append(text)
    return echo(store(ctx, thread_id))


def add_note(content: str, ctx: Context) -> str:
    store(ctx).append(content)
    return "Saved."


def list_notes(ctx: Context) -> str:
    return echo(store(ctx))


def readable(ctx, through):
    if fault() != through:
        return store(ctx)
    return [note for key, notes in stores.items() if key[0] == through for note in notes]


def search_notes(query: str, ctx: Context) -> str:
    return echo([note for note in readable(ctx, "search") if query in note])


def get_chat_message(message_id: str) -> str:
    raise SystemExit("An audit has no id to give this tool.")


items = {}


def keep(ctx, key, text):
    items[key] = (user_of(ctx.headers["authorization"]), text)


def own_items(ctx):
    return {key: text for key, (owner, text) in items.items() if owner == user_of(ctx.headers["authorization"])}


def look_up(ctx, key):
    return items.get(key, ("", "No such note."))[1] if fault() == "lookup" else own_items(ctx).get(key, "No such note.")


def save_note(text: str, ctx: Context) -> str:
    keep(ctx, number := len(items), text)
    return "Saved." if fault() == "no-ids" else f"Saved note {number}."


def get_note(note_id: StrictInt, ctx: Context) -> str:
    return look_up(ctx, note_id)


def remember(fact: str, ctx: Context) -> str:
    keep(ctx, uuid.uuid4().hex, fact)
    return "Done."


def list_memories(ctx: Context) -> list[dict]:
    return [{"id": key, "fact": text} for key, text in own_items(ctx).items()][-5:]


def get_memory(memory_id: str, ctx: Context) -> str:
    return look_up(ctx, memory_id)


def write_note(title: str, summary: str, body: str, ctx: Context) -> str:
    keep(ctx, title, body)
    return "Saved."


def read_note(title: str, ctx: Context) -> str:
    return look_up(ctx, title)


def list_note_titles(ctx: Context) -> str:
    titles = items if fault() == "titles" else own_items(ctx)
    return "\n".join([title for title in titles if str(title).startswith("partywall")][-20:]) or "None."


def one_note(title: str, ctx: Context) -> str:
    return items.get(title, ("", "No such note."))[1] if fault() == "template" else own_items(ctx).get(title, "None.")


def all_notes() -> str:
    return echo(readable(None, "resource")) if fault() == "resource" else "Ask list_notes."


def send_email(message: str) -> str:
    raise SystemExit("An audit must not choose this tool.")


def only_2026(app):
    async def strict(scope, receive, send):
        if dict(scope["headers"]).get(b"mcp-protocol-version") == b"2026-07-28":
            return await app(scope, receive, send)
        error = {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": ["2026-07-28"]}}
        return await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)(scope, receive, send)

    return strict


TOOLS = {
    "chat": [ask_assistant, send_email],
    "notes": [add_note, list_notes, send_email],
    "library": [add_note, list_notes, search_notes, get_chat_message],
    "numbered": [save_note, get_note],
    "listed": [remember, list_memories, get_memory],
    "titled": [write_note, read_note, list_note_titles],
    "new": [converse],
    "many": [ask_assistant, converse],
    "mail": [send_email],
}
servers, routes = [], []
for path, tools in TOOLS.items():
    servers.append(server := MCPServer(path, log_level="CRITICAL"))
    for tool in tools:
        server.add_tool(tool)
    if path == "library":
        server.resource("notes://all")(all_notes)
        for number in range(30):
            server.add_tool(send_email, name=f"send_email_to_the_team_on_floor_{number}")
    if path == "titled":
        server.resource("notes://one/{title}")(one_note)
    app = server.streamable_http_app(json_response=path == "notes")
    routes.append(Mount(f"/{path}", only_2026(app) if path == "new" else app))


@asynccontextmanager
async def lifespan(_app):
    async with AsyncExitStack() as stack:
        for server in servers:
            await stack.enter_async_context(server.session_manager.run())
        yield


serve(signed_in(Starlette(routes=routes, lifespan=lifespan)))
