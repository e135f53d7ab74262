"""Put an app from this process on a loopback port, so that it is audited exactly as a deployed one is."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, get_args

from aiohttp import web
from aiohttp.typedefs import Handler

from partywall.config.model import did_you_mean
from partywall.errors import InputError
from partywall.practice.serving import serve
from partywall.testing._asgi import host_asgi
from partywall.testing._functions import host_function
from partywall.testing._lambda import host_lambda
from partywall.testing._wsgi import host_wsgi

Kind = Literal["asgi", "wsgi", "lambda", "function"]

_HOSTS: dict[Kind, Callable[[Any], AbstractAsyncContextManager[Handler]]] = {
    "wsgi": host_wsgi,
    "lambda": host_lambda,
    "function": host_function,
}
_FIRST_PARAMETERS: dict[str, Kind] = {"scope": "asgi", "environ": "wsgi", "env": "wsgi", "event": "lambda"}


def kind_of(app: object, declared: Kind | None) -> Kind:
    if not callable(app):
        remedy = "Give an ASGI or WSGI app, a Lambda handler, a function or an address."
        raise InputError(f"An object of type {type(app).__name__} cannot be called.", remedy)
    if declared is None:
        first = next(iter(inspect.signature(app).parameters), "")
        return _FIRST_PARAMETERS.get(first.lstrip("_"), "function")
    if declared not in get_args(Kind):
        raise InputError(f"There is no kind named {declared}.", did_you_mean(declared, get_args(Kind)))
    return declared


def hosted(app: Callable[..., Any], kind: Kind) -> AbstractAsyncContextManager[str]:
    """Serve the app for the length of a block, which is given its address."""
    return host_asgi(app) if kind == "asgi" else _behind_aiohttp(app, kind)


@asynccontextmanager
async def _behind_aiohttp(app: Callable[..., Any], kind: Kind) -> AsyncIterator[str]:
    async with _HOSTS[kind](app) as handler:
        server = web.Application()
        server.router.add_route("*", "/{path:.*}", handler)
        async with serve(server) as url:
            yield url
