import pytest

from partywall import InputError
from partywall.audit.plan import make_plan
from partywall.audit.runner import Audit
from partywall.config.file import MAX_BYTES, ConfigFile
from partywall.config.presets import PRESETS, starter_config
from tests.support.configs import identities, model_config

URL = "http://127.0.0.1:9"
PASTED = "sk-pasted-4f9ac27e1b83d605"


def refusal(tables):
    with pytest.raises(InputError) as error:
        Audit(make_plan(ConfigFile(tables)))
    return str(error.value)


@pytest.mark.parametrize(
    ("tables", "advice"),
    [
        ({"targets": {}}, "Did you mean target?"),
        ({"identity": identities()}, "Add a [target] or an [app]"),
        ({"target": {"url": URL, "modle": "m"}}, "unknown setting target[1].modle. Did you mean model?"),
        ({"target": {"url": URL}}, "model is missing"),
        (model_config("127.0.0.1:8000"), "must be an http:// or https:// address"),
        (model_config(URL, api="openai"), "openai-chat"),
        (model_config(URL, ca_file="absent.pem"), "Cannot load ca_file"),
        (model_config(URL, identity=identities() * 2), "more than one identity is named acme"),
        (model_config(URL, identity=identities(acme={"targets": ["defualt"]})), "Did you mean default?"),
        (model_config(URL, identity=identities(acme={"api_key_env": "NOT_SET"})), "export NOT_SET="),
        (model_config(URL, identity=identities(acme={"login_env": "ACME_KEY"})), "NAME:PASSWORD"),
        (model_config(URL, identity=identities(acme={"headers": {"a": "b\r\nc: d"}})), "without line breaks"),
        (model_config(URL, tables={"check": {"prefix-cahce": {}}}), "Did you mean prefix-cache?"),
        (model_config(URL, tables={"check": {"prefix-cache": {"priming": 2}}}), "Did you mean primings?"),
        (model_config(URL, tables={"check": {"prefix-cache": {"expected_boundary": "zone"}}}), "has no label zone"),
        (model_config(URL, tables={"budget": {"requests": 0}}), "budget.requests"),
        (model_config(URL, tables={"audit": {"alpha": 2}}), "audit.alpha"),
    ],
)
def test_bad_settings_are_named_with_the_remedy(tables, advice):
    assert advice in refusal(tables)


@pytest.mark.parametrize(
    "tables",
    [
        model_config(URL, identity=identities(acme={"api_key": PASTED})),
        model_config(URL, identity=identities(acme={"api_key_env": PASTED})),
        model_config(URL, identity=identities(acme={"api_key_env": PASTED.replace("-", "_")})),
        model_config(f"http://user:{PASTED}@127.0.0.1:9"),
    ],
)
def test_a_key_pasted_in_the_wrong_place_is_not_repeated(tables):
    assert "4f9ac27e" not in refusal(tables)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "partywall.toml"
    path.write_bytes(starter_config("vllm", model="modèle").replace("\n", line_end).encode(encoding))
    assert make_plan(ConfigFile.read(path)).config.targets[0].model == "modèle"


@pytest.mark.parametrize(
    ("content", "advice"),
    [(b"a = \xe9", "Save it as UTF-8"), (b"[target", "not valid TOML"), (b"#" * (MAX_BYTES + 1), "over the limit")],
    ids=["latin-1", "syntax", "size"],
)
def test_an_unreadable_file_is_explained(tmp_path, content, advice):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=advice):
        ConfigFile.read(tmp_path / "c.toml")


def test_keys_lose_their_trailing_newline(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "from-variable\n")
    (tmp_path / "key").write_bytes(b"from-file\r\n")
    callers = [identities()[0], {"name": "globex", "api_key_file": "key"}]
    config = make_plan(ConfigFile(model_config(URL, identity=callers), folder=tmp_path)).config
    assert [identity.credentials().api_key for identity in config.identities] == ["from-variable", "from-file"]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_a_working_configuration(tmp_path, preset):
    (tmp_path / "c.toml").write_text(starter_config(preset, model='a "quoted" model'))
    assert make_plan(ConfigFile.read(tmp_path / "c.toml"), checks=["prefix-cache"]).cases
