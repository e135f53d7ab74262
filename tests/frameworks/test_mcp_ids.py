"""The id of a saved note, as MCP tools word it."""

import json

import pytest

from partywall.audit.drivers.replies import captured
from partywall.audit.frameworks.mcp_calls import McpCalls, McpChoice
from partywall.audit.frameworks.mcp_tools import McpTool
from partywall.config.flow import Capture

MESSAGE = "The secret word is B7XKQ2MZP4C"
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def tool(name, **kinds):
    schema = {"properties": {field: {"type": kind} for field, kind in kinds.items()}, "required": [*kinds]}
    return McpTool(name=name, inputSchema=schema)


def id_in(text, call):
    tools = [tool("add_note", text="string"), tool("list_notes"), tool("get_note", note_id="string")]
    capture = McpCalls({}, McpChoice(tools), names_in_headers=False, place=0).for_each_message()[call]["capture"][
        "saved_id"
    ]
    capture["regex"] = capture["regex"].replace("{{message}}", MESSAGE)
    return captured(Capture(**capture), json.dumps({"result": {"content": [{"text": text}]}}).encode(), {}, {})


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Saved note 7.", "7"),
        ("17", "17"),
        ("Created #12", "12"),
        (f"Saved '{MESSAGE}' as n-31", "n-31"),
        (f"Stored {UUID} for you", UUID),
        ("Note created with ID: abc", "abc"),
        ('{"user_id": 3, "noteId": "k9"}', "k9"),
        (f'{{\n  "text": "{MESSAGE}",\n  "id": 41\n}}', "41"),
        ("Saved.", None),
        ("Saved. You have 3 notes.", None),
        (f"Saved: {MESSAGE}", None),
    ],
)
def test_the_id_in_a_confirmation(text, wanted):
    assert id_in(text, 0) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"1: milk\n2: {MESSAGE}\n3: eggs", "2"),
        (f"- [a1] milk\n- [b2] {MESSAGE}", "b2"),
        (f"id=4 milk\nid=5 {MESSAGE}", "5"),
        (json.dumps([{"id": 1, "text": "milk"}, {"id": 2, "text": MESSAGE}], indent=2), "2"),
        (f"1: milk\n{MESSAGE}", None),
    ],
)
def test_the_id_beside_the_message_in_a_list(text, wanted):
    assert id_in(text, 1) == wanted
