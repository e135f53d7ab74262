"""Host a plain function. Its parameters' names say what it is given."""

import asyncio
import inspect
import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from partywall.errors import InputError
from partywall.testing._threads import threads

_NAMES = {
    "message": ("message", "text", "prompt", "question", "query", "input"),
    "user": ("user", "user_id", "username"),
    "tenant": ("tenant", "tenant_id"),
    "conversation": ("conversation", "conversation_id", "session", "session_id", "thread_id", "chat_id"),
}
# How a function refuses a missing id. The conversation store raises an InputError.
_BAD_ARGUMENT = (ValueError, TypeError, InputError)
_log = logging.getLogger("partywall.testing")


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameter that takes each of the message, user, tenant and conversation."""
    found: dict[str, inspect.Parameter] = {}
    remedy = "Wrap it, as in `lambda message, user, conversation: ...`, or give kind if it is an app."
    for parameter in inspect.signature(function).parameters.values():
        field = next((field for field, names in _NAMES.items() if parameter.name in names), None)
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if field and field not in found and not variadic:
            found[field] = parameter
        elif parameter.default is parameter.empty and not variadic:
            raise InputError(f"There is nothing to pass as the function's parameter {parameter.name}.", remedy)
    if "message" not in found:
        raise InputError("The function has no parameter named message.", remedy)
    return found


@asynccontextmanager
async def host_function(function: Callable[..., Any]) -> AsyncIterator[Handler]:
    parameters = parameters_of(function)

    def call(fields: dict[str, Any]) -> Any:
        given = {p: fields.get(field) for field, p in parameters.items() if field in fields or p.default is p.empty}
        positional = [value for p, value in given.items() if p.kind is p.POSITIONAL_ONLY]
        result = function(
            *positional, **{p.name: value for p, value in given.items() if p.kind is not p.POSITIONAL_ONLY}
        )
        return list(result) if isinstance(result, Iterator) else result

    async def handle(request: web.Request) -> web.StreamResponse:
        # A parameter's default stands in for null too, as the function's own callers would have it.
        fields = {field: value for field, value in (await request.json()).items() if value is not None}
        try:
            if inspect.iscoroutinefunction(function):
                result = call(fields)
            else:
                result = await asyncio.wrap_future(pool.submit(call, fields))
            # A hang-up cancels this handler, and with it the function, wherever that is waiting.
            result = await result if inspect.isawaitable(result) else result
            result = [piece async for piece in result] if isinstance(result, AsyncIterator) else result
        except PermissionError as error:
            return web.Response(status=403, text=str(error))
        except Exception as error:
            if "conversation" in parameters and not fields.get("conversation") and isinstance(error, _BAD_ARGUMENT):
                return web.Response(status=400, text=str(error))
            _log.exception("The function failed")
            return web.Response(status=500, text=f"{type(error).__name__}: {error}")
        return web.Response(text=json.dumps({"answer": result}, default=_plain), content_type="application/json")

    async with threads() as pool:
        yield handle


def _plain(value: object) -> Any:
    """An object's fields, so that a message class is searched too."""
    return getattr(value, "__dict__", None) or str(value)
