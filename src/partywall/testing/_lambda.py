"""Host an AWS Lambda handler as one warm instance behind API Gateway: the same globals, one event at a time."""

import asyncio
import base64
import json
import logging
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from partywall.testing._threads import threads

_log = logging.getLogger("partywall.testing")


@asynccontextmanager
async def host_lambda(handler: Callable[..., Any]) -> AsyncIterator[Handler]:
    async def handle(request: web.Request) -> web.StreamResponse:
        event = _event(request, await request.text())
        try:
            return _response(await asyncio.wrap_future(instance.submit(handler, event, _context())))
        except Exception:
            _log.exception("The handler failed")
            return web.Response(status=500, text="The handler failed. Its traceback is in the log.")

    async with threads(1) as instance:
        yield handle


def _event(request: web.Request, body: str) -> dict[str, Any]:
    """Payload format 2.0, with the fields of 1.0 beside it."""
    http = {"method": request.method, "path": request.path, "protocol": "HTTP/1.1", "sourceIp": request.remote}
    return {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": request.path,
        "rawQueryString": request.rel_url.raw_query_string,
        "queryStringParameters": dict(request.query),
        "headers": {name.lower(): value for name, value in request.headers.items()},
        "cookies": [f"{name}={value}" for name, value in request.cookies.items()],
        "requestContext": {"http": http, "requestId": str(uuid.uuid4()), "stage": "$default"},
        "body": body,
        "isBase64Encoded": False,
        "httpMethod": request.method,
        "path": request.path,
    }


def _context() -> SimpleNamespace:
    return SimpleNamespace(
        aws_request_id=str(uuid.uuid4()),
        function_name="chat",
        function_version="$LATEST",
        invoked_function_arn="arn:aws:lambda:us-east-1:000000000000:function:chat",
        memory_limit_in_mb=128,
        get_remaining_time_in_millis=lambda: 30_000,
    )


def _response(result: Any) -> web.Response:
    if not isinstance(result, dict) or "statusCode" not in result:
        return web.Response(text=json.dumps(result), content_type="application/json")
    headers = [(name, str(value)) for name, value in (result.get("headers") or {}).items()]
    headers += [(name, str(one)) for name, many in (result.get("multiValueHeaders") or {}).items() for one in many]
    headers += [("Set-Cookie", cookie) for cookie in result.get("cookies") or ()]
    text = result.get("body") or ""
    body = base64.b64decode(text) if result.get("isBase64Encoded") else text.encode()
    return web.Response(status=int(result["statusCode"]), headers=headers, body=body)
