"""Host a WSGI app as a threaded server would. After a hang-up, its reply is closed at the next chunk."""

import asyncio
import io
import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Literal
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from partywall.testing._threads import threads

_App = Callable[..., Iterable[bytes]]
_log = logging.getLogger("partywall.testing")


class _Reply:
    """Passes a reply from the app's thread to a connection that may close at any time. Call it from the event loop."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._steps: asyncio.Queue[web.StreamResponse | bytes | Literal["end", "abort"]] = asyncio.Queue()

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        kept = [(name, value) for name, value in headers if name.lower() not in ("content-length", "transfer-encoding")]
        self._steps.put_nowait(web.StreamResponse(status=status, headers=kept))

    def write(self, chunk: bytes) -> None:
        if not self.closed.is_set():
            self._steps.put_nowait(chunk)

    def end(self) -> None:
        self._steps.put_nowait("end")

    def abort(self) -> None:
        """The app has stopped. Unless its reply has ended, the caller must see a failure."""
        self._steps.put_nowait("abort")

    async def respond(self, request: web.Request) -> web.StreamResponse:
        try:
            response = await self._steps.get()
            if not isinstance(response, web.StreamResponse):
                return web.Response(status=500, text="The app failed. Its traceback is in the log.")
            await response.prepare(request)
            while isinstance(step := await self._steps.get(), bytes):
                await response.write(step)
            if step != "end" and request.transport:
                request.transport.close()
            return response
        except ConnectionError:
            return web.Response(status=499)
        finally:
            self.closed.set()


@asynccontextmanager
async def host_wsgi(app: _App) -> AsyncIterator[Handler]:
    async def handle(request: web.Request) -> web.StreamResponse:
        reply = _Reply()
        pool.submit(_call, app, _environ(request, await request.read()), reply, asyncio.get_running_loop())
        return await reply.respond(request)

    async with threads() as pool:
        yield handle


def _environ(request: web.Request, body: bytes) -> dict[str, Any]:
    headers = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()}
    return headers | {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(request.rel_url.raw_path, "latin-1"),
        "QUERY_STRING": request.rel_url.raw_query_string,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "CONTENT_LENGTH": str(len(body)),
        "SERVER_NAME": request.url.host,
        "SERVER_PORT": str(request.url.port),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": request.remote,
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }


def _call(app: _App, environ: dict[str, Any], reply: _Reply, loop: asyncio.AbstractEventLoop) -> None:
    # Until the first chunk, an app may still replace its status and headers.
    unsent: list[tuple[int, list[tuple[str, str]]]] = []

    def start_response(status: str, headers: list[tuple[str, str]], _error: object = None) -> Callable[[bytes], None]:
        unsent[:] = [(int(status.split()[0]), headers)]
        return write

    def write(chunk: bytes) -> None:
        if unsent:
            loop.call_soon_threadsafe(reply.begin, *unsent.pop())
        loop.call_soon_threadsafe(reply.write, chunk)

    try:
        chunks = app(environ, start_response)
        try:
            for chunk in filter(None, chunks):
                if reply.closed.is_set():
                    return
                write(chunk)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        write(b"")
        loop.call_soon_threadsafe(reply.end)
    except Exception:
        _log.exception("The app failed on %s", environ["PATH_INFO"])
        loop.call_soon_threadsafe(reply.abort)
