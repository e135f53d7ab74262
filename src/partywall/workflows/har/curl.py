"""Read curl commands, as a browser's "Copy as cURL" writes them for a POSIX shell or for Windows."""

import base64
import codecs
import re
import shlex
from urllib.parse import quote, urlencode

from partywall.errors import InputError
from partywall.workflows.har import words
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.request_bodies import SentFile, parse_body, parse_json

COMMAND = re.compile(r"(?:\A|[\n;&])\s*(?:\$ )?curl(?:\.exe)?\s")
_COPY = 'Copy it again with "Copy as cURL" in the Network panel.'
_QUOTED = re.compile(r"""\$'((?:[^'\\]|\\.)*)'|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\xa0""", re.DOTALL)
_SHORT = {"X": "request", "H": "header", "d": "data", "b": "cookie", "F": "form", "u": "user", "G": "get"}
_DATA = ("data", "data-raw", "data-binary", "data-ascii", "data-urlencode", "json")
_WITH_VALUE = words.word_set(
    "request header cookie form form-string user url oauth2-bearer user-agent referer output max-time retry "
    "connect-timeout cookie-jar write-out proxy cacert cert key resolve A e o m c w x E"
).union(_DATA)


def read_commands(text: str, name: str) -> list[Recorded]:
    if re.search(r'\^\n|\^"', text):
        # Windows' cmd escapes with carets, and then the program reads its arguments much as a POSIX shell does.
        text = re.sub(r"\^(\n|.)", lambda match: match[1].strip("\n"), text)
    try:
        arguments = shlex.split(_QUOTED.sub(_plain_quotes, text))
    except ValueError:
        raise InputError(f"The curl command in {name} has a quote that is not closed.", _COPY) from None
    starts = [n for n, argument in enumerate(arguments) if argument in ("curl", "curl.exe")]
    return [_entry(arguments[start + 1 : end], name) for start, end in zip(starts, [*starts[1:], None], strict=False)]


def _plain_quotes(match: re.Match[str]) -> str:
    """Spell the shell's $'...' and its continued lines in the way that shlex reads."""
    if match[1] is None:
        return " " if match[0] in ("\\\n", "\xa0") else match[0]
    return shlex.quote(codecs.decode(match[1].encode("latin-1", "backslashreplace"), "unicode_escape"))


def _options(arguments: list[str]) -> list[tuple[str, str]]:
    options = []
    rest = iter(arguments)
    for argument in rest:
        if argument in ("|", ";", "&", "&&"):
            break
        if argument.startswith("--"):
            options.append((argument[2:], next(rest, "") if argument[2:] in _WITH_VALUE else ""))
        elif argument.startswith("-"):
            for number, letter in enumerate(argument[1:], 2):
                option = _SHORT.get(letter, letter)
                options.append((option, argument[number:] or next(rest, "")) if option in _WITH_VALUE else (option, ""))
                if option in _WITH_VALUE:
                    break
        else:
            options.append(("url", argument))
    return options


def _entry(arguments: list[str], name: str) -> Recorded:
    options = _options(arguments)
    given = dict(reversed(options))
    if "url" not in given:
        raise InputError(f"The curl command in {name} has no address.", _COPY)
    url = given["url"] if "://" in given["url"] else f"http://{given['url']}"
    headers = _headers(options)
    data = "&".join(_data(option, value, name) for option, value in options if option in _DATA)
    if "get" in given and data:
        url, data = f"{url}{'&' if '?' in url else '?'}{data}", ""
    body, encoding = parse_body(data, headers.get("content-type", "application/x-www-form-urlencoded"))
    if form := [value.partition("=")[::2] for option, value in options if option in ("form", "form-string")]:
        body = {key: SentFile("file.txt", "text/plain", "") if v[:1] == "@" else parse_json(v) for key, v in form}
        encoding = "multipart"
    method = given.get("request", "GET" if body is None else "POST").upper()
    return Recorded(method, url, headers, body, encoding, protocol="websocket" if url.startswith("ws") else "http")


def _headers(options: list[tuple[str, str]]) -> dict[str, str]:
    headers = {}
    for option, value in options:
        if option == "header":
            key, _, text = value.partition(":")
            headers[key.strip().rstrip(";").lower()] = text.strip()
        elif option == "cookie" and "=" in value:
            headers["cookie"] = value
        elif option == "user":
            headers["authorization"] = "Basic " + base64.b64encode(value.encode()).decode()
        elif option == "oauth2-bearer":
            headers["authorization"] = f"Bearer {value}"
    return headers


def _data(option: str, value: str, name: str) -> str:
    if value.startswith("@") and option != "data-raw":
        raise InputError(f"The curl command in {name} takes its body from a file.", "Put the body in the command.")
    if option != "data-urlencode":
        return value
    key, equals, text = value.partition("=")
    return urlencode({key: text}) if equals else quote(value)
