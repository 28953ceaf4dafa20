"""The examples for other frameworks, run as a user would: a real sandbox, and a scripted model over HTTP."""

import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fumehood.models.scripted import Call, Reply, ScriptedServer

CHECKOUT = Path(__file__).parents[1]
EXAMPLES = ["with_openai_agents.py", "with_langchain.py"]
STRAYED = 77
# Ends the process before it looks up or connects to anything but the model.
# Traces are aimed at the test's own port.
WATCHED = f"""
import os, runpy, sys

def watch(event, details):
    address = details[1] if event == "socket.connect" else event == "socket.getaddrinfo" and details
    if isinstance(address, tuple):
        host = address[0].decode() if isinstance(address[0], bytes) else address[0]
        if f"{{host}}:{{address[1]}}" != os.environ["MODEL_ADDRESS"]:
            os.write(2, f"strayed to {{host}}:{{address[1]}}".encode())
            os._exit({STRAYED})

sys.addaudithook(watch)
del sys.argv[0]
if "openai" in os.path.basename(sys.argv[0]):
    from agents.tracing.processors import default_exporter
    default_exporter().endpoint = os.environ["LANGSMITH_ENDPOINT"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
CELLS = [
    "import pandas as pd; df = pd.read_csv('sales.csv'); total = int(df.units.sum())",
    "print('销量', total); df.units.plot(); df.to_csv('copy.csv', index=False)",
]


@pytest.fixture
def collector():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def run(make_policy, collector, tmp_path):
    def run(example, model):
        (tmp_path / "sales.csv").write_text("units\n30\n12\n")
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        settings = {
            "FUMEHOOD_MODEL": "scripted",
            "OPENAI_API_KEY": "key",
            "OPENAI_BASE_URL": model.base_url,
            "MODEL_ADDRESS": urlsplit(model.base_url).netloc,
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_API_KEY": "key",
            "LANGSMITH_ENDPOINT": f"http://{collector}",
        }
        command = [sys.executable, "-c", WATCHED, example, "How many units?", "sales.csv"]
        return subprocess.run(
            command, cwd=tmp_path, env=inherited | settings, capture_output=True, text=True, timeout=240
        )

    return run


@pytest.mark.parametrize("example", EXAMPLES)
def test_it_answers_saves_the_chart_and_contacts_only_the_model(example, run, tmp_path):
    replies = [
        Reply(code="undefined_name"),
        Reply(calls=[Call("run_code", {"code": code}) for code in CELLS]),
        Reply(text="42 units."),
    ]
    with ScriptedServer(replies) as model:
        done = run(CHECKOUT / "examples" / example, model)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("42 units.\n")
    messages = model.requests[-1]["messages"]
    assert "'sales.csv'" in messages[0]["content"]
    failed, _, drawn = (message["content"] for message in messages if message["role"] == "tool")
    assert "NameError" in failed and "销量 42" in drawn and len(drawn) < 500
    (folder,) = tmp_path.glob("results-*")
    assert (folder / "chart-1.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "files/copy.csv").read_text() == "units\n30\n12\n"


@pytest.mark.parametrize("example", EXAMPLES)
def test_control_without_the_switch_traces_would_leave(example, run, collector, tmp_path):
    source = (CHECKOUT / "examples" / example).read_text("utf-8")
    (tmp_path / example).write_text(
        re.sub(r"(?m)^(set_tracing_disabled|langsmith\.configure)\(.*", "", source)
    )
    with ScriptedServer([Reply(text="42 units.")]) as model:
        done = run(tmp_path / example, model)
    assert done.returncode == STRAYED and f"strayed to {collector}" in done.stderr


def test_the_manual_quotes_the_example_as_it_is():
    page = (CHECKOUT / "docs/guide/python.md").read_text("utf-8")
    shown = re.search(r"(?s)With LangChain:.*?```python\n(.*?)```", page)[1]
    assert textwrap.indent(shown, " " * 8) in (CHECKOUT / "examples/with_langchain.py").read_text("utf-8")
