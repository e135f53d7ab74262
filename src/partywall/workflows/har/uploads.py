"""Work out what an upload sent. Browsers leave a file's bytes out of a recording, and often its whole form."""

import re
from typing import Any

from partywall.workflows.har import words
from partywall.workflows.har.draft import FlowDraft, Placeholder
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.request_bodies import SentFile
from partywall.workflows.har.values import name_key
from partywall.workflows.har.visit import RecordedVisit, is_raw_upload

_APPEND = re.compile(r"""\.(?:append|set)\(\s*["'`]([\w\[\]-]+)["'`]\s*,\s*(["'`]?)([^,()"'`]*)""")
_FILE_INPUT = re.compile(r"""<input\b(?=[^>]*\btype=["']?file)[^>]*?\sname=["']?([\w\[\]-]+)""", re.IGNORECASE)
_NEARBY_CHARACTERS = 400
_FILE_WORDS = words.DOCUMENT | {"pdf", "blob"}
_NOT_A_FILE = words.ID | {"name", "type", "title"}
_SOME_FILE = SentFile("file.txt", "text/plain", "")


def restore_body(store: Recorded, visit: RecordedVisit, draft: FlowDraft) -> None:
    if is_raw_upload(store):
        store.body, store.encoding = Placeholder.of("text"), "text"
        store.headers["content-type"] = "text/plain"
        names = [param for param in store.params if param.location[0] != "body" and _is_file_name(str(param.value))]
        draft.names |= {name_key(param): "filename" for param in names}
    elif store.encoding == "multipart" and not store.body:
        store.body = _form_in_the_page(store, visit) or {"file": _SOME_FILE}
        draft.warn(
            f"The recording lacks the body of {store.label}, so its fields are taken to be {', '.join(store.body)}."
        )


def _form_in_the_page(store: Recorded, visit: RecordedVisit) -> dict[str, Any]:
    """Read the fields from the code that stands around the upload's address, or else from a file input's name."""
    texts = [each.text for each in (*visit.entries, *visit.assets) if each.is_page or "script" in each.media_type]
    last = next(part for part in reversed(store.path.split("/")) if not store.is_id(part))
    for text in texts:
        for address in re.finditer(rf"/{re.escape(last)}\b", text):
            nearby = text[max(0, address.start() - _NEARBY_CHARACTERS) : address.end() + _NEARBY_CHARACTERS]
            if form := _form_in(nearby):
                return form
    return next(({found[1]: _SOME_FILE} for text in texts if (found := _FILE_INPUT.search(text))), {})


def _form_in(code: str) -> dict[str, Any]:
    appended = _APPEND.findall(code)
    files = [
        name
        for name, quote, value in appended
        if not quote and words.split(f"{name} {value}") & _FILE_WORDS and not words.split(name) & _NOT_A_FILE
    ]
    return {files[0]: _SOME_FILE} | {name: value for name, quote, value in appended if quote} if files else {}


def _is_file_name(text: str) -> bool:
    return bool(re.fullmatch(r".+\.(txt|md|pdf|csv|docx?)", text, re.IGNORECASE))
