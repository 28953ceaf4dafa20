"""The built-in model's engine, with a tiny real model. This tests the machinery, and not accuracy."""

import json
import os
import re
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import psutil
import pytest

from fumehood import Agent, ModelError, Policy, UsageError
from fumehood.models import local
from fumehood.models.client import Model
from fumehood.models.messages import Request, ToolDefinition, UserMessage
from fumehood.models.probing import _NoBudget
from fumehood.models.settings import Endpoint
from support import eventually

WINDOW = 2048
SECTIONS = {
    "model": {"context_window": WINDOW, "options": {"temperature": 0, "max_tokens": 80}},
    "agent": {"max_steps": 1, "max_output_chars": 400},
    "limits": {"cell_timeout": "20s"},
}
SETTINGS = Policy(**SECTIONS).model
QUESTION = "Write Python code that reads sales.csv with pandas and prints the sum of the amount column."


@pytest.fixture(scope="module")
def name(tiny):
    yield f"local:{tiny}"
    local._engines.clear()


@pytest.fixture(scope="module")
def on_a_port(tiny):
    """The engine as Windows has it, which is also llama.cpp's ordinary server."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-P", local._PROGRAM], text=True, **pipes) as process:
        settings = {"weights": str(tiny), "window": WINDOW, "key": "the-key", "socket": None}
        print(json.dumps(settings), file=process.stdin, flush=True)
        yield process.stdout.readline().strip(), process.pid


@pytest.fixture
def sales(tmp_path):
    (path := tmp_path / "sales.csv").write_text("region,amount\nEast,120\nWest,80\n")
    return path


def test_a_question_about_data_begins_with_code_that_reaches_the_sandbox(name, make_policy, sales):
    with Agent(
        model=name, policy=make_policy(**SECTIONS), files=[sales], model_options={"max_tokens": 300}
    ) as agent:
        events = list(agent.stream("What is the total amount?"))
    kinds = [event.type for event in events]
    assert kinds[0] == "code" and "result" in kinds
    assert events[-1].answer.text and not events[-1].answer.usage.estimated


@pytest.mark.parametrize(
    ("purpose", "start"),
    [("load", r"(?m)^df = load_table\(.+\)$"), ("fix", r"\A# The error"), ("print", r"\Aprint\(")],
)
def test_a_required_cell_begins_as_its_purpose_demands(name, purpose, start):
    tools = [ToolDefinition("run_code", "Run Python.", {})]
    request = Request("Be brief.", [UserMessage("Read sales.csv.")], tools, "required", purpose=purpose)
    with closing(Model(Endpoint(name, "local"), SETTINGS, {"max_tokens": 250})) as model:
        [call] = model.whole_reply(request, _NoBudget()).calls
    assert re.search(start, call.parse()["code"])


def test_even_so_small_a_model_gives_a_typed_answer(name, make_policy):
    schema = {"type": "object", "properties": {"sky": {"enum": ["blue", "red"]}}, "required": ["sky"]}
    policy = make_policy(**SECTIONS | {"agent": {"max_steps": 3}})
    with Agent(model=name, policy=policy, tool_choice="none") as agent:
        assert agent.ask("What colour is the sky?", output=schema).value["sky"] in ("blue", "red")


def test_it_is_loaded_once_and_again_after_a_crash(name, make_policy):
    first = local.start(name, SETTINGS)
    with Agent(model=name, policy=make_policy(**SECTIONS), model_options={"max_tokens": 5}) as agent:
        assert local.start(name, SETTINGS) is first
        first._process.kill()
        eventually(lambda: not first.is_running)
        assert agent.ask("Hello.").usage.output_tokens
    assert local.start(name, SETTINGS) is not first


def test_it_has_no_port_and_its_socket_needs_the_key(name, on_a_port):
    engine = local.start(name, SETTINGS)
    process = psutil.Process(engine._process.pid)
    assert not process.net_connections("inet") and psutil.Process(on_a_port[1]).net_connections("inet")
    assert stat.S_IMODE(Path(engine.socket).parent.stat().st_mode) == 0o700
    assert engine.key not in f"{process.cmdline()} {process.environ()}"
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=engine.socket)) as client:
        for key, status in [("a-guess", 401), (engine.key, 200)]:
            reply = client.post(
                "http://localhost/tokenize", json={}, headers={"Authorization": f"Bearer {key}"}
            )
            assert reply.status_code == status


def test_on_a_port_it_gives_a_web_page_nothing(on_a_port):
    with httpx2.Client(
        base_url=on_a_port[0], trust_env=False, headers={"Origin": "https://a.example"}
    ) as client:
        assert not client.options("/v1/chat/completions").headers.get("access-control-allow-origin")
        assert client.post("/tokenize", json={}).status_code == 401
        assert client.post("/tokenize", json={}, headers={"Authorization": "Bearer the-key"}).is_success


def test_it_ends_with_a_program_that_is_killed(name):
    code = f"""from fumehood import Policy
from fumehood.models import local
engine = local.start({name!r}, Policy(model={{"context_window": 1024}}).model)
print(engine._process.pid, engine.socket, flush=True)
input()"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        pid, socket = parent.stdout.readline().split()
        assert os.path.exists(socket)
        parent.kill()
    eventually(lambda: not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie")
    assert not Path(socket).parent.exists()


@pytest.mark.parametrize(
    ("size", "error", "words"),
    [(3, UsageError, "not a GGUF file"), (3_000_000, ModelError, "download it again")],
)
def test_a_file_that_was_cut_short_is_explained(tiny, tmp_path, size, error, words):
    with tiny.open("rb") as whole:
        (cut := tmp_path / "cut.gguf").write_bytes(whole.read(size))
    with pytest.raises(error, match=words):
        local.start(f"local:{cut}", SETTINGS)


@pytest.mark.parametrize("api", ["chat", "responses", "fenced"])
def test_llama_cpps_server_is_understood_in_each_api(on_a_port, make_policy, sales, api):
    where = {"model": "tiny", "base_url": f"{on_a_port[0]}/v1", "api_key": "the-key", "api": api}
    options = {"max_tokens": None, "max_output_tokens": 150} if api == "responses" else {"max_tokens": 150}
    with Agent(**where, policy=make_policy(**SECTIONS), files=[sales], model_options=options) as agent:
        events = list(agent.stream(QUESTION))
        assert "result" in [event.type for event in events] and events[-1].answer.text
        with pytest.raises(ModelError, match="context window"):
            agent.ask("Repeat this: " + "one two three " * WINDOW)


def test_setup_saves_it_and_ask_then_uses_it(name, make_policy, tmp_path):
    backend = make_policy().sandbox.backend
    (policy := tmp_path / "policy.toml").write_text(
        f'sandbox.backend = "{backend}"\nmodel.options.max_tokens = 20\nagent.max_steps = 1\n'
    )

    def run(*arguments):
        command = [sys.executable, "-m", "fumehood", *arguments, "--policy", policy]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "--model local" in run("ask", "Hello?").stderr
    assert run("setup", "--local", "--model", name).returncode == 0
    assert json.loads(run("ask", "Hello?", "--json").stdout)["usage"]["output_tokens"]
