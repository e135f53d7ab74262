"""Write the tables of a configuration as commented TOML."""

import textwrap
from typing import Any

import tomlkit

from partywall.workflows.har.draft import DraftStep, FlowDraft

PHASES = {
    "login": "Each user sends this once.",
    "start": "This begins each conversation.",
    "send": "This sends a message.",
    "answer": "This follows each message.",
    "save": "This stores each exchange, as the page does.",
    "read": "This lists or shows conversations.",
    "resume": "The framework may show an answer again here.",
    "cleanup": "This deletes a conversation that the audit made.",
    "documents.create_collection": "This makes a collection for a document.",
    "documents.store": "This stores a document.",
    "documents.search": "This searches the documents.",
    "documents.list": "This lists them.",
    "documents.fetch": "This fetches one.",
    "documents.change": "This changes one.",
    "documents.delete": "This deletes one.",
    "documents.delete_collection": "This deletes its collection.",
}
_WIDTH = 118


def write_toml(url: str, draft: FlowDraft, users: list[dict[str, Any]], heading: str) -> str:
    blocks = [_comment(heading)]
    if draft.warnings:
        blocks.append("\n".join(["# To check:", *(_comment(warning, "- ") for warning in draft.warnings)]))
    settings: dict[str, Any] = {"url": url} | draft.settings
    documents = settings.pop("documents", None)
    blocks += [_table("[app]", settings), *([_table("[app.documents]", documents)] if documents else [])]
    for phase, purpose in PHASES.items():
        for number, step in enumerate(draft.in_phase(phase)):
            blocks.append(f"# {purpose}\n" * (number == 0) + _table(f"[[app.{phase}]]", _shortened(step)))
    blocks += [_table("[[identity]]", user) for user in users]
    return "\n\n".join(blocks) + "\n"


def _shortened(step: DraftStep) -> dict[str, Any]:
    table = step.table
    usual = "POST" if table.get("body") else "GET" if step.phase in ("answer", "read", "resume") else None
    if table.get("method") == usual or ("open" in table and table.get("method") == "GET"):
        table.pop("method", None)
    if "capture" in table:
        table["capture"] = dict(sorted(table["capture"].items()))
    return dict(sorted(table.items(), key=lambda pair: pair[0] not in ("when", "open", "on", "method", "url")))


def _comment(text: str, mark: str = "") -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(text, _WIDTH, initial_indent=f"# {mark}", subsequent_indent="# " + " " * len(mark))


def _table(header: str, table: dict[str, Any]) -> str:
    return "\n".join([header, *(line for key, value in table.items() for line in _lines([key], value))])


def _lines(keys: list[str], value: Any) -> list[str]:
    """A table that is too long for one line is written with dotted keys."""
    line = f"{tomlkit.key(keys).as_string()} = {_inline(value)}"
    if len(line) <= _WIDTH or not (isinstance(value, dict) and value):
        return [line]
    return [line for key, item in value.items() for line in _lines([*keys, key], item)]


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        fields = ", ".join(f"{tomlkit.key(key).as_string()} = {_inline(item)}" for key, item in value.items())
        return f"{{ {fields} }}" if fields else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str):
        text = value.encode(errors="replace").decode()
        plain = ("\\" in text or '"' in text) and "'" not in text and text.isprintable()
        # tomlkit spells the escape character in a way that Python's own reader refuses.
        return tomlkit.string(text.replace("\x1b", ""), literal=plain).as_string()
    return str(tomlkit.item(value).as_string())
