"""The frameworks whose servers take long to install or to start. `make frameworks FRAMEWORKS=NAME` installs one."""

import json

import httpx
import pytest

from partywall import InputError
from partywall.testing import RecordingModel
from tests.frameworks.servers.common import PASSWORDS
from tests.frameworks.verdicts import leaks_in, passes
from tests.support.processes import program

pytestmark = [pytest.mark.optin, pytest.mark.timeout(1200)]


class TestStreamlit:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, start_server):
        options = ["address=127.0.0.1", "port={port}", "headless=true", "baseUrlPath=help", "fileWatcherType=none"]
        flags = [*(f"--server.{option}" for option in options), "--browser.gatherUsageStats=false"]
        with start_server("streamlit", "python", "-m", "streamlit", "run", "streamlit_server.py", *flags) as server:
            yield server

    @pytest.mark.parametrize(("layout", "login"), [("chat", None), ("form", None), ("login", "password")])
    def test_each_layout(self, server, layout, login):
        assert passes(server.audit(f"/help/?layout={layout}", login=login))
        result = server.audit(f"/help/?layout={layout}", "global", login=login, scenarios=["sequence"])
        assert "st.session_state" in leaks_in(result, "sequence")[0].remedy

    def test_a_failing_script_is_no_pass(self, server):
        assert server.audit("/help", "crash", login=None, scenarios=["sequence"]).exit_status == 3

    def test_a_login_form_needs_a_password(self, server):
        with pytest.raises(InputError, match="NAME:PASSWORD"):
            server.audit("/help/?layout=login", login=None)


@pytest.mark.parametrize("binding", ["/rpc", "/old", "/rest"])
class TestA2a:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, start_server):
        with start_server("a2a", "python", "a2a_server.py") as server:
            yield server

    def test_a_sound_agent_passes(self, server, binding):
        assert passes(server.audit(binding))

    @pytest.mark.parametrize(("fault", "scenario"), [("context", "foreign-id"), ("tasks", "history")])
    def test_each_fault_is_found(self, server, binding, fault, scenario):
        assert leaks_in(server.audit(binding, fault), scenario)


class TestAdk:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, start_server):
        with start_server("adk", "python", "adk_server.py") as server:
            yield server

    def test_a_server_that_checks_user_ids_passes(self, server):
        assert passes(server.audit(users=True))

    def test_it_asks_for_user_ids_where_they_are_checked(self, server):
        with pytest.raises(InputError, match="--user"):
            server.audit()

    @pytest.mark.parametrize(("fault", "users"), [("trusting", False), ("path", True), ("body", True)])
    def test_a_trusted_user_id_is_found(self, server, fault, users):
        assert server.audit("", fault, users=users).exit_status == 1


class TestLangGraph:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, start_server, tmp_path_factory):
        app = {"dependencies": ["."], "graphs": {"helper": "./langgraph_server.py:graph"}}
        config = tmp_path_factory.mktemp("config") / "langgraph.json"
        config.write_text(json.dumps(app | {"auth": {"path": "./langgraph_server.py:auth"}}))
        flags = "--host 127.0.0.1 --port {port} --no-browser --no-reload --allow-blocking --n-jobs-per-worker 10"
        with start_server("langgraph", "sh", "-c", f"cp {config} . && exec langgraph dev {flags}") as server:
            yield server

    def test_threads_with_an_owner_pass(self, server):
        assert passes(server.audit())

    @pytest.mark.parametrize(("action", "scenario"), [("search", "history"), ("read", "history")])
    def test_an_action_without_a_filter_is_found(self, server, action, scenario):
        assert "@auth.on" in leaks_in(server.audit("", action, scenarios=[scenario]), scenario)[0].remedy


class TestVercelAi:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, start_server):
        with start_server("vercel-ai", program("node"), "vercel_server.mjs") as server:
            yield server

    def test_a_sound_route_passes(self, server):
        assert passes(server.audit("/v2/assistant"))

    @pytest.mark.parametrize(("fault", "scenario"), [("chats", "foreign-id"), ("answers", "history")])
    def test_each_fault_is_found(self, server, fault, scenario):
        assert leaks_in(server.audit("/v2/assistant", fault), scenario)


class TestOpenWebUi:
    SHARED_PIPE = """
class Pipe:
    said = []

    def pipe(self, body):
        self.said.append(body["messages"][-1]["content"])
        return " / ".join(self.said[-20:])
"""

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, start_server):
        off = "VERSION_UPDATE_CHECK OLLAMA_API COMMUNITY_SHARING PIP_INSTALL_FRONTMATTER_REQUIREMENTS"
        env = {f"ENABLE_{name}": "false" for name in off.split()}
        env |= {"OFFLINE_MODE": "true", "SCARF_NO_ANALYTICS": "true", "ANONYMIZED_TELEMETRY": "False"}
        env |= {"RAG_EMBEDDING_ENGINE": "openai", "BYPASS_MODEL_ACCESS_CONTROL": "true", "DATA_DIR": "data"}
        env |= {"WEBUI_SECRET_KEY": "a-secret-for-tests-0123456789abcdef"}
        command = "mkdir data && exec open-webui serve --host 127.0.0.1 --port {port}"
        with RecordingModel() as model:
            # Embeddings have an address of their own, which is OpenAI's by default.
            for use in ("", "RAG_"):
                env |= {f"{use}OPENAI_API_BASE_URL": model.environment["OPENAI_BASE_URL"], f"{use}OPENAI_API_KEY": "-"}
            with start_server("open-webui", "sh", "-c", command, env=env, seconds=600) as server:
                cls.set_up(server.url)
                yield server

    @classmethod
    def set_up(cls, url):
        with httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=120) as admin:
            account = {"name": "admin", "email": "admin@example.com", "password": "pw-admin-5e2c71"}
            admin.headers["Authorization"] = "Bearer " + admin.post("/auths/signup", json=account).json()["token"]
            for name, password in PASSWORDS.items():
                account = {"name": name, "email": f"{name}@example.com", "password": password, "role": "user"}
                admin.post("/auths/add", json=account).raise_for_status()
            permissions = admin.get("/users/default/permissions").json()
            permissions["workspace"]["knowledge"] = True
            admin.post("/users/default/permissions", json=permissions).raise_for_status()
            pipe = {"id": "shared", "name": "Shared", "content": cls.SHARED_PIPE, "meta": {}}
            admin.post("/functions/create", json=pipe).raise_for_status()
            admin.post("/functions/id/shared/toggle").raise_for_status()

    @pytest.fixture(autouse=True)
    def emails(self, credentials, monkeypatch):
        for name, password in PASSWORDS.items():
            monkeypatch.setenv(f"{name.upper()}_PASSWORD", f"{name}@example.com:{password}")

    def test_two_users_are_isolated_and_keep_no_chat(self, server):
        assert passes(server.audit(login="password", choose="recording"))
        with httpx.Client(base_url=f"{server.url}/api/v1", trust_env=False, timeout=120) as ada:
            ada.post("/auths/signin", json={"email": "ada@example.com", "password": PASSWORDS["ada"]})
            assert ada.get("/chats/").json() == []

    def test_a_login_in_the_file_gives_the_token(self, server):
        body = {"email": "{{identity}}@example.com", "password": "{{api_key}}"}
        flow = {"login": {"url": "/api/v1/auths/signin", "body": body, "token": "$.token"}}
        with pytest.MonkeyPatch.context() as patch:
            for name, password in PASSWORDS.items():
                patch.setenv(f"{name.upper()}_PASSWORD", password)
            assert passes(server.audit(login="password", choose="recording", scenarios=["listen"], flow=flow))

    def test_files_and_knowledge_are_isolated(self, server):
        assert passes(server.audit(login="password", choose="recording", check="document-leak"))

    def test_a_pipe_that_keeps_state_leaks(self, server):
        assert leaks_in(server.audit(login="password", choose="shared", scenarios=["sequence"]), "sequence")
