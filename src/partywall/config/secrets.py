"""Keys come from variables or files, never from the configuration itself."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from partywall.errors import InputError
from partywall.textfiles import read_text

_MAX_BYTES = 65_536


def _check_variable_name(name: str) -> str:
    name = name.strip().removeprefix("$")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise ValueError("must be the name of an environment variable, such as ACME_KEY, not the value itself")
    return name


VariableName = Annotated[str, AfterValidator(_check_variable_name)]


def secret_from_env(variable: str, *, purpose: str) -> str:
    # A name that is not spelled like a variable is probably a pasted key, so it is not repeated.
    conventional = variable.isupper() and (len(variable) < 20 or "_" in variable)
    where = f"The variable {variable}" if conventional else "The variable named"
    value = os.environ.get(variable)
    if value is None:
        remedy = f"Set it: export {variable}=..." if conventional else "Give a variable's name there, and set it."
        raise InputError(f"{where} for {purpose} is not set.", remedy)
    return _clean(value, f"{where} for {purpose}")


def secret_from_file(path: Path, *, purpose: str) -> str:
    return _clean(read_text(path, what="key file", max_bytes=_MAX_BYTES), f"The file {path} for {purpose}")


def _clean(value: str, where: str) -> str:
    value = value.strip().lstrip("\ufeff")
    if not value:
        raise InputError(f"{where} is empty.", "Put the value in it.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{where} holds a line break or a character that is not ASCII.", "Copy the value again.")
    return value


def token_claims(token: str) -> dict[str, Any]:
    """Return what a JSON Web Token says of its user, without checking its signature. Any other text says nothing."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==="))
    except (IndexError, ValueError):
        return {}
    return claims if isinstance(claims, dict) else {}
