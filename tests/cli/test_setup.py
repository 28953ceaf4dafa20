"""Tests `fumehood setup`. A provider's address is always replaced by a scripted server's."""

import os
from pathlib import Path

import pytest

from fumehood import Policy
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.models.settings import PRESETS, Endpoint, resolve_endpoint


@pytest.fixture
def server():
    with ScriptedServer([Reply(text="Hello.")] * 2, api_key="sk-right") as server:
        yield server


@pytest.mark.usefixtures("make_policy")
def test_flags_save_an_endpoint_that_ask_then_uses(fumehood, server):
    done = fumehood(
        "setup", "--base-url", server.base_url, "--model", "m", "--key-stdin", stdin="sk-right\r\n"
    )
    assert done.returncode == 0
    assert "sk-right" not in done.stdout + done.stderr
    assert fumehood("ask", "Hello?").stdout == "Hello.\n"


def test_a_call_and_its_result_are_tested_and_the_api_that_works_is_saved(fumehood):
    replies = [Reply(text="```python\nprint(6 * 7)\n```"), Reply(text="42")]
    with ScriptedServer(replies, refuses={"tools": "This model does not support tools."}) as server:
        done = fumehood("setup", "--base-url", server.base_url, "--model", "m")
    assert "It works" in done.stdout and "model.context_window" in done.stdout + done.stderr
    assert resolve_endpoint(Policy()).api == "fenced"


def test_an_endpoint_that_refuses_a_calls_result_is_not_saved(refusal):
    with ScriptedServer([Reply(code="1")], refuses={"tool_call_id": "Bad history."}) as server:
        assert "Nothing was saved" in refusal(3, "setup", "--base-url", server.base_url, "--model", "m")


def test_a_preset_gives_the_model_and_a_shadowing_variable_is_pointed_out(fumehood, server):
    arguments = ("setup", "--provider", "DeepSeek", "--base-url", server.base_url, "--api", "responses")
    done = fumehood(*arguments, OPENAI_API_KEY="sk-right", FUMEHOOD_MODEL="other")
    assert "unset FUMEHOOD_MODEL" in done.stderr
    expected = Endpoint(PRESETS["deepseek"].model, server.base_url, "sk-right", "responses")
    assert resolve_endpoint(Policy()) == expected


def test_an_endpoint_that_fails_its_test_is_not_saved(refusal, server):
    message = refusal(3, "setup", "--base-url", server.base_url, "--model", "m", "--key-stdin", stdin="wrong")
    assert "Nothing was saved" in message
    assert not Path(os.environ["FUMEHOOD_HOME"], "settings.toml").exists()


def test_without_a_terminal_what_is_missing_is_named(refusal, server):
    assert "--provider" in refusal(2, "setup")
    assert "--model" in refusal(2, "setup", "--base-url", server.base_url)
    assert "--key-stdin" in refusal(2, "setup", "--provider", "qwen", "--base-url", server.base_url)
    assert server.requests == []


def test_a_policy_that_binds_the_endpoint_binds_setup(refusal, server, closed_url):
    Path("bound.toml").write_text(f'[model]\nbase_url = "{closed_url}"\n')
    assert "binds" in refusal(2, "setup", "--base-url", server.base_url, "--model=m", "--policy=bound.toml")
    assert server.requests == []


def test_in_a_terminal_it_asks_and_hides_the_key(terminal, server):
    screen = terminal("setup")
    for prompt, answer in [
        ("Provider [1]: ", "99"),
        ("Provider [1]: ", "5"),
        ("Base URL: ", server.base_url),
        ("Model: ", "m"),
        ("API key (hidden; Enter for none): ", "sk-right"),
    ]:
        screen.expect(prompt)
        screen.type(answer + "\r")
    assert screen.finish() == 0
    assert all(preset.title.encode() in screen.raw for preset in PRESETS.values())
    assert b"sk-right" not in screen.raw
    assert resolve_endpoint(Policy()) == Endpoint("m", server.base_url, "sk-right")
