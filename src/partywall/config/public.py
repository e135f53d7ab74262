"""Read the files that declare what all tenants may share in a prompt cache."""

import json
from pathlib import Path
from typing import Any

from partywall.errors import InputError
from partywall.textfiles import read_text

ToolList = list[dict[str, Any]]
_MAX_BYTES = 4_000_000


def read_public_text(path: Path) -> str:
    text = read_text(path, what="public prefix", max_bytes=_MAX_BYTES)
    if not text.strip():
        raise InputError(f"The public prefix {path} is empty.", "Put in it the text that system prompts begin with.")
    return text


def read_public_tools(path: Path) -> ToolList:
    remedy = "Save the value of a request's `tools` field in it."
    try:
        tools = json.loads(read_text(path, what="public tool list", max_bytes=_MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The public tool list {path} is not valid JSON: {error}.", remedy) from None
    if not (tools and isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise InputError(f"The public tool list {path} is not a list of objects.", remedy)
    return tools
