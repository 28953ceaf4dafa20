import subprocess
import sys

import pytest

from fumehood import ModelError, Policy, UsageError
from fumehood.models.settings import PRESETS, Endpoint, resolve_endpoint, save_endpoint

HERE, THERE = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("FUMEHOOD_HOME", str(tmp_path / "home"))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "FUMEHOOD_MODEL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


def test_no_model_names_setup_even_beside_a_dot_env(monkeypatch, tmp_path):
    (tmp_path / ".env").write_text(f"FUMEHOOD_MODEL=m\nOPENAI_BASE_URL={HERE}\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="fumehood setup"):
        resolve_endpoint(Policy())


def test_argument_then_environment_then_policy_then_saved(monkeypatch):
    save_endpoint(Endpoint("saved", HERE, "saved-key", "fenced"))
    assert resolve_endpoint(Policy()) == Endpoint("saved", HERE, "saved-key", "fenced")
    policy = Policy(model={"name": "policy", "api": "responses"})
    assert resolve_endpoint(policy) == Endpoint("policy", HERE, "saved-key", "responses")
    monkeypatch.setenv("FUMEHOOD_MODEL", "variable")
    monkeypatch.setenv("OPENAI_API_KEY", "variable-key")
    assert resolve_endpoint(policy) == Endpoint("variable", HERE, "variable-key", "responses")
    monkeypatch.setenv("OPENAI_BASE_URL", THERE)
    assert resolve_endpoint(policy).base_url == THERE
    given = {"model": "argument", "base_url": HERE, "api_key": "argument-key", "api": "chat"}
    assert resolve_endpoint(policy, **given) == Endpoint(**given)


def test_a_saved_key_stays_with_its_endpoint(monkeypatch):
    save_endpoint(Endpoint("m", HERE, "saved-key", "fenced"))
    assert resolve_endpoint(Policy(), base_url=THERE) == Endpoint("m", THERE, None, "chat")
    assert resolve_endpoint(Policy(model={"base_url": THERE})).api_key is None
    assert resolve_endpoint(Policy(), base_url=HERE + "/chat/completions").api_key == "saved-key"
    monkeypatch.setenv("OPENAI_BASE_URL", THERE)
    assert resolve_endpoint(Policy()).api_key is None


def test_an_openai_key_in_the_shell_does_not_go_to_a_saved_provider(monkeypatch):
    save_endpoint(Endpoint("m", PRESETS["deepseek"].base_url, "deepseek-key"))
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    assert resolve_endpoint(Policy()).api_key == "deepseek-key"


def test_the_policys_key_stays_with_its_endpoint():
    policy = Policy(model={"name": "m", "api_key": "policy-key"})
    assert resolve_endpoint(policy) == Endpoint("m", PRESETS["openai"].base_url, "policy-key")
    assert resolve_endpoint(policy, base_url=HERE).api_key is None


def test_the_policys_endpoint_binds(monkeypatch, caplog):
    policy = Policy(model={"name": "m", "base_url": HERE})
    assert resolve_endpoint(policy, base_url=HERE + "/").base_url == HERE
    with pytest.raises(UsageError, match=r"model\.base_url"):
        resolve_endpoint(policy, base_url=THERE)
    monkeypatch.setenv("OPENAI_BASE_URL", THERE)
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-there")
    assert resolve_endpoint(policy) == Endpoint("m", HERE, None)
    assert "OPENAI_BASE_URL is ignored" in caplog.text


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if preset.base_url])
def test_only_hosted_presets_need_a_key(name):
    preset = PRESETS[name]
    if preset.needs_key:
        with pytest.raises(ModelError, match=f"{preset.title.partition(',')[0]} needs an API key"):
            resolve_endpoint(Policy(), model="m", base_url=preset.base_url)
    else:
        assert resolve_endpoint(Policy(), model="m", base_url=preset.base_url).api_key is None


@pytest.mark.parametrize(
    "fault",
    [
        {"base_url": "localhost:11434"},
        {"base_url": "http://[secret"},
        {"base_url": "http://127.0.0.1:secret/v1"},
        {"base_url": "http://me:secret@127.0.0.1/v1"},
        {"base_url": "http://127.0.0.1/v1?key=secret"},
        {"api_key": "secret\nkey"},
        {"api_key": "secret密"},
        {"api": "completions"},
        {"model": 4},
    ],
)
def test_a_bad_setting_is_refused_without_quoting_a_secret(fault):
    with pytest.raises(UsageError) as raised:
        resolve_endpoint(Policy(), **{"model": "m", "base_url": HERE} | fault)
    assert "secret" not in str(raised.value)


def test_saving_is_private_and_leaves_one_file(home):
    save_endpoint(Endpoint("old", HERE))
    endpoint = Endpoint('模型 "x"', HERE, "secret")
    path = save_endpoint(endpoint)
    assert list(home.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600
    assert resolve_endpoint(Policy()) == endpoint
    assert "secret" not in repr(endpoint)


def test_a_home_that_cannot_be_written_is_named(home):
    home.write_text("a file")
    with pytest.raises(UsageError, match="FUMEHOOD_HOME"):
        save_endpoint(Endpoint("m", HERE))


@pytest.mark.parametrize(
    "content", [b"api_key = secret", b"version = 2", b"version = 1\nendpoint = 3", b"\xff"]
)
def test_unusable_settings_are_reported_and_skipped(content, caplog):
    save_endpoint(Endpoint("saved", HERE)).write_bytes(content)
    assert resolve_endpoint(Policy(), model="m", base_url=THERE).model == "m"
    assert "fumehood setup" in caplog.text
    assert "secret" not in caplog.text


def test_openai_is_not_imported_until_it_is_needed():
    code = "import sys, fumehood.models.scripted, fumehood.models.settings; print('openai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
