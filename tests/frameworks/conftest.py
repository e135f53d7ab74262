"""Real frameworks' servers, each in an environment of its own."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from partywall import run_audit
from tests.frameworks.servers.common import PASSWORDS, TOKENS
from tests.support.processes import framework_home, free_port, running

OFFLINE = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "HF_HUB_OFFLINE": "1",
}


@dataclass
class Server:
    url: str
    fault_file: Path

    def audit(
        self,
        path="",
        fault="",
        *,
        login="token",
        scenarios=None,
        users=None,
        check="session-bleed",
        flow=(),
        bleed=(),
        **app,
    ):
        """Runs one check. `login` is "token", "password" or None, so an app's own login goes in `flow`."""
        self.fault_file.write_text(fault)
        identities = [{"name": name} for name in PASSWORDS]
        for identity in identities:
            identity |= {"api_key_env": f"{identity['name']}_{login}".upper()} if login else {}
            identity |= {"values": {"user": identity["name"]}} if users else {}
        settings = {"repeats": 1} | dict(bleed) | ({"scenarios": scenarios} if scenarios else {})
        config = {"app": {"url": self.url + path, "framework": "auto", **dict(flow), **app}, "identity": identities}
        return run_audit(config | {"check": {"session-bleed": settings}}, checks=[check])


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    for token, name in TOKENS.items():
        monkeypatch.setenv(f"{name.upper()}_TOKEN", token)
        monkeypatch.setenv(f"{name.upper()}_PASSWORD", f"{name}:{PASSWORDS[name]}")


@pytest.fixture(scope="session")
def start_server(tmp_path_factory):
    @contextmanager
    def start(framework, *command, env=None, seconds=180):
        """`command` starts with a program of the framework's environment, and runs in a copy of servers/."""
        home = framework_home(framework)
        folder, port = tmp_path_factory.mktemp(framework), free_port()
        shutil.copytree(Path(__file__).with_name("servers"), folder, dirs_exist_ok=True)
        (folder / "fault").write_text("")
        variables = OFFLINE | {"PORT": str(port), "FAULT_FILE": str(folder / "fault"), "PACKAGES": f"{home}/"}
        variables |= {"PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"} | (env or {})
        words = [word.replace("{port}", str(port)) for word in command]
        with running(words, port=port, env=variables, cwd=folder, seconds=seconds):
            yield Server(f"http://127.0.0.1:{port}", folder / "fault")

    return start
