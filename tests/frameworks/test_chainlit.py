import pytest

from partywall import InputError
from tests.frameworks.verdicts import leaks_in, passes

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def chainlit(start_server):
    env = {"CHAINLIT_AUTH_SECRET": "a-secret-for-tests-0123456789abcdef"}
    with start_server("chainlit", "python", "chainlit_server.py", env=env) as server:
        yield server


def test_a_whole_audit_passes_a_sound_app(chainlit):
    assert passes(chainlit.audit("/assistant", login="password"))


@pytest.mark.parametrize(("fault", "scenario"), [("global", "sequence"), ("list", "history"), ("broadcast", "listen")])
def test_each_fault_is_found(chainlit, fault, scenario):
    result = chainlit.audit("/assistant/", fault, scenarios=[scenario])
    assert "cl.user_session" in leaks_in(result, scenario)[0].remedy


def test_visitors_pass_although_each_can_take_over_the_others_session(start_server):
    with start_server("chainlit", "python", "chainlit_server.py", env={"NO_LOGIN": "1"}) as server:
        assert passes(server.audit("/assistant", login=None, scenarios=["foreign-id", "given-ids"]))
        assert leaks_in(server.audit("/assistant", "global", scenarios=["sequence"]), "sequence")


def test_a_login_in_the_file_serves_for_chainlits_own(chainlit):
    login = {"url": "/assistant/auth/header", "headers": {"Authorization": "Bearer {{api_key}}"}}
    result = chainlit.audit("/assistant", "list", scenarios=["history"], flow={"login": login, "bearer": False})
    assert leaks_in(result, "history")


def test_a_failing_handler_is_no_pass(chainlit):
    assert chainlit.audit("/assistant", "crash", scenarios=["sequence"]).exit_status == 3


def test_a_login_that_fails_says_what_to_give(chainlit):
    with pytest.raises(InputError, match=r"on Chainlit.*NAME:PASSWORD"):
        chainlit.audit("/assistant", login=None)
