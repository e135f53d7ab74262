"""A revocation takes effect whatever else goes wrong."""

import errno
from pathlib import Path

import pytest

from partywall.policy.callers import digest
from partywall.workflows.gateway.reloading import Reloader
from tests.support.configs import write_config
from tests.support.gateway import VARIABLES, gateway_config


@pytest.fixture
def reloader(tmp_path, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("partywall.workflows.gateway.reloading._RETRY_SECONDS", 0)
    for name in ("a", "b"):
        (tmp_path / name).write_text(f"key-{name}")
    tenants = [{"name": name, "api_key_file": str(tmp_path / name)} for name in ("a", "b")]
    return Reloader(write_config(tmp_path / "partywall.toml", gateway_config("http://127.0.0.1:1", tenant=tenants)))


def accepted(state):
    return [key for key in ("key-a", "key-b", "key-new") if digest(key) in [e[0] for e in state.secrets.key_digests]]


@pytest.mark.parametrize("unreadable", [("partywall.toml", "a", "b"), ("a", "b")])
def test_a_reload_that_lacked_descriptors_revokes_at_once_and_is_tried_again(reloader, tmp_path, unreadable):
    def fail(path, *args, **kwargs):
        if path.name in unreadable:
            raise OSError(errno.EMFILE, "Too many open files")
        return original(path, *args, **kwargs)

    state, original = reloader.load(), Path.open
    assert reloader.reload(state) is None
    (tmp_path / "a").write_text("key-new")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", fail)
        state, _ = reloader.reload(state)
        assert accepted(state) == ["key-b"]
        assert reloader.reload(state) is None
    state, notices = reloader.reload(state)
    assert (accepted(state), state.reload_failed, notices[-1][1]) == (["key-b", "key-new"], False, "reloaded")
    assert reloader.reload(state) is None


def test_a_key_is_revoked_while_the_configuration_is_broken(reloader, tmp_path):
    state = reloader.load()
    (tmp_path / "partywall.toml").write_text("[gateway")
    state, _ = reloader.reload(state)
    assert (accepted(state), state.reload_failed) == (["key-a", "key-b"], True)
    (tmp_path / "b").unlink()
    assert accepted(reloader.reload(state)[0]) == ["key-a"]


def test_a_configuration_that_is_gone_is_asked_for_again(reloader, tmp_path):
    state = reloader.load()
    (tmp_path / "partywall.toml").unlink()
    _, [(_, event, message)] = reloader.reload(state)
    assert (event, message.endswith("is gone. Put it back.")) == ("reload_failed", True)
