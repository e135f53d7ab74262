"""Routes beside the one that takes prompts, which a server may or may not have."""

from typing import Any
from urllib.parse import urlsplit, urlunsplit

from partywall.audit.bodies import read_body
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError
from partywall.audit.retries import back_off, retry_after
from partywall.audit.transport import Response
from partywall.wire.reader import describe_body

TRIES = 4
_LONGEST_WAIT_SECONDS = 30


def engine_url(endpoint: Endpoint, path: str) -> str:
    """Return the address of a route that an engine serves outside /v1. A proxy's path prefix is kept."""
    parts = urlsplit(endpoint.url_of(""))
    return urlunsplit(parts._replace(path=parts.path.removesuffix("/v1") + path))


async def call(
    endpoint: Endpoint, method: str, url: str, body: bytes | None = None, content_type: str = "application/json"
) -> Response:
    """Return a success or a plain refusal. A busy or failing server is tried again, and then raises TargetError."""
    tries = 0
    while True:
        asked = None
        try:
            response = await endpoint.request(method, url, body, content_type)
        except TargetError as broken:
            error = broken
        else:
            if response.ok:
                return response
            error = endpoint.explain(response.status, describe_body(bytes(response.body)), url)
            if not error.transient:
                return response
            asked = retry_after(response.headers)
        tries += 1
        if not error.transient or tries >= TRIES:
            raise error
        await back_off(error, tries - 1, asked, endpoint.meter, _LONGEST_WAIT_SECONDS)


def document_of(response: Response) -> Any:
    """Return the JSON of a successful reply, or None."""
    body = read_body(bytes(response.body))
    return body.documents[0] if response.ok and body.shape == "json" else None
