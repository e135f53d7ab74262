"""A request that will not be forwarded, and its answer in each API's shape."""

from collections.abc import Container
from typing import Any

import orjson

from partywall.errors import PartywallError

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class RefusedError(PartywallError):
    """The request cannot be isolated, or is not allowed. `field` names the cause, where one field is the cause."""

    def __init__(self, status: int, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.field = field

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.code, self.problem, self.field)


def error_body(refusal: RefusedError, path: str, headers: Container[bytes]) -> bytes:
    """Return the refusal in the shape of the API that the client called."""
    if path.startswith("/api/"):
        return orjson.dumps({"error": refusal.problem})
    kind = _ANTHROPIC_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
    if "/messages" in path or b"anthropic-version" in headers:
        return orjson.dumps({"type": "error", "error": {"type": kind, "message": refusal.problem}})
    error = {"message": refusal.problem, "type": kind, "param": refusal.field, "code": refusal.code}
    return orjson.dumps({"error": error})


def error_event(refusal: RefusedError, path: str, headers: Container[bytes]) -> bytes:
    """Return the refusal as the last event of a stream that has begun."""
    body = error_body(refusal, path, headers)
    return body + b"\n" if path.startswith("/api/") else b"\nevent: error\ndata: %b\n\n" % body


def shown(name: object) -> str:
    """Return a client's word, short and printable enough to repeat."""
    return ascii(str(name)[:100])[1:-1]


def refused_field(name: str, reason: str, code: str = "field_not_allowed") -> RefusedError:
    return RefusedError(400, code, f"The field '{shown(name)}' {reason}.", shown(name))


def wrong_type(name: str, expected: str) -> RefusedError:
    return refused_field(name, f"must be {expected}", "invalid_type")


def bad_reply(problem: str) -> RefusedError:
    return RefusedError(502, "bad_upstream_reply", f"The upstream sent {problem}.")


def unauthorised(message: str = "The API key is missing or incorrect.") -> RefusedError:
    return RefusedError(401, "invalid_api_key", message)
