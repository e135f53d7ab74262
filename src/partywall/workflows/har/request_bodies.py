"""Parse the body of a recorded request."""

import json
from dataclasses import dataclass
from email import policy
from email.parser import BytesParser
from typing import Any
from urllib.parse import parse_qsl


@dataclass(frozen=True)
class SentFile:
    filename: str
    type: str
    content: str


def parse_json(text: str) -> Any:
    """The object or list that the text spells, or else the text."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


def parse_body(text: str, media_type: str) -> tuple[Any, str]:
    """A request's body as a value, and its encoding."""
    if "multipart/" in media_type:
        return _multipart(text, media_type), "multipart"
    if not text:
        return None, "json"
    if (document := parse_json(text)) is not text:
        return document, "json"
    if "urlencoded" in media_type:
        return {name: parse_json(value) for name, value in parse_qsl(text, keep_blank_values=True)}, "form"
    return text, "text"


def _multipart(text: str, media_type: str) -> dict[str, Any]:
    message = BytesParser(policy=policy.HTTP).parsebytes(
        f"Content-Type: {media_type}\r\n\r\n{text}".encode(errors="replace")
    )
    fields: dict[str, Any] = {}
    for part in message.walk():
        name, payload = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if isinstance(name, str) and isinstance(payload, bytes):
            content, filename = payload.decode(errors="replace"), part.get_filename()
            if filename is None:
                fields[name] = parse_json(content)
            elif filename:
                fields[name] = SentFile(filename, part.get_content_type(), content)
    return fields
