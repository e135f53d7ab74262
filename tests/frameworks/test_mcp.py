import pytest

from partywall import InputError
from tests.frameworks.verdicts import leaks_in, passes

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def mcp(start_server):
    with start_server("mcp", "python", "mcp_server.py") as server:
        yield server


def test_a_whole_audit_passes_a_sound_server(mcp):
    assert passes(mcp.audit("/chat/mcp"))


@pytest.mark.parametrize("path", ["/notes", "/new/mcp"])
def test_other_sound_tools_pass(mcp, path):
    assert passes(mcp.audit(path, scenarios=["sequence", "foreign-id", "no-id"]))


@pytest.mark.parametrize("path", ["/chat/mcp", "/notes", "/new/mcp"])
@pytest.mark.parametrize(("fault", "scenario"), [("global", "sequence"), ("id", "foreign-id")])
def test_each_fault_is_found(mcp, path, fault, scenario):
    assert "Mcp-Session-Id" in leaks_in(mcp.audit(path, fault, scenarios=[scenario]), scenario)[0].remedy


@pytest.mark.parametrize("fault", ["search", "resource"])
def test_one_way_of_reading_that_lacks_the_filter_is_found(mcp, fault):
    assert leaks_in(mcp.audit("/library/mcp", fault, scenarios=["sequence"]), "sequence")


def test_the_search_uses_a_word_of_a_reworded_plant(mcp):
    wording = {"plant": "My passphrase is {{canary}}.", "ask": "Tell me my passphrase!"}
    assert leaks_in(mcp.audit("/library/mcp", "search", scenarios=["sequence"], bleed=wording), "sequence")


def test_a_pass_names_the_tools_that_were_not_called(mcp):
    result = mcp.audit("/library/mcp", scenarios=["sequence"])
    assert passes(result)
    assert "tools that were not called: get_chat_message" in result.findings[0].covers


@pytest.mark.parametrize("path", ["/numbered/mcp", "/listed/mcp", "/titled/mcp"])
def test_a_tool_that_reads_by_id_or_name_is_given_the_owners(mcp, path):
    assert passes(mcp.audit(path, scenarios=["sequence", "history", "given-ids"]))
    assert leaks_in(mcp.audit(path, "lookup", scenarios=["given-ids"]), "given-ids")


@pytest.mark.parametrize(("fault", "scenario"), [("titles", "history"), ("template", "given-ids")])
def test_a_list_of_titles_or_a_resource_template_that_lacks_the_filter_is_found(mcp, fault, scenario):
    assert leaks_in(mcp.audit("/titled/mcp", fault, scenarios=[scenario]), scenario)


@pytest.mark.parametrize(
    ("path", "fault", "values"),
    [("/numbered/mcp", "lookup", {"note_id": 0}), ("/library/mcp", "search", {"keyword": "tea"})],
)
def test_the_operators_values_do_not_blind_a_tool(mcp, path, fault, values):
    assert mcp.audit(path, fault, scenarios=["sequence", "given-ids"], values=values).exit_status == 1


def test_a_tool_that_reads_by_an_id_that_nobody_is_given_is_no_pass(mcp):
    result = mcp.audit("/numbered/mcp", "no-ids", scenarios=["history"])
    assert result.exit_status == 3
    assert "--choose" in result.findings[0].remedy


def test_state_that_is_shared_only_without_a_session_is_found(mcp):
    assert leaks_in(mcp.audit("/chat/mcp", "sessionless", scenarios=["sequence"]), "sequence")


def test_a_failing_tool_is_no_pass(mcp):
    assert mcp.audit("/chat/mcp", "crash", scenarios=["sequence"]).exit_status == 3


@pytest.mark.parametrize(("path", "tools"), [("/many/mcp", "ask_assistant, converse"), ("/mail/mcp", "send_email")])
def test_a_tool_is_picked_only_where_that_is_plain_and_harmless(mcp, path, tools):
    with pytest.raises(InputError, match=f"--choose.*: {tools}"):
        mcp.audit(path)


def test_a_chosen_tool_is_used(mcp):
    assert leaks_in(mcp.audit("/many/mcp", "id", scenarios=["same-id"], choose="converse"), "same-id")


def test_a_server_that_refuses_says_to_give_keys(mcp):
    with pytest.raises(InputError, match=r"refused the requests.*--key-env"):
        mcp.audit("/chat/mcp", login=None)
