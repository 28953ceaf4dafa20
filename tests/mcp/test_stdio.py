import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood.cli import main
from support import eventually, processes_of

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def test_one_sandbox_serves_and_its_outputs_reach_the_disk(launch, command, place):
    with launch(command("-f", place / "data/open.csv"), "old") as peer:
        tools = peer.tools()
        assert "Attached: open.csv" in tools["run_code"].description
        first = peer.call("run_code", code="n = len(open('open.csv').read())")
        second = peer.call("run_code", code="open('n.txt', 'w').write(str(n))", sandbox="")
        assert first.handle == second.handle
        [saved] = peer.folder.glob("fumehood-out/*/n.txt")
        assert saved.read_text() == "4"
        assert str(saved) in second.text
        peer.call("run_code", code="import PIL.Image; PIL.Image.new('RGB', (9, 9))")
        assert sorted(each.name for each in saved.parent.iterdir()) == ["figure.png", "n.txt"]

        assert peer.call("run_code", code="cat n.txt", language="bash").text.startswith("4")
        assert "bash, r, javascript" in peer.call("run_code", code="1", language="java").text

        # With no roots, no path of the host is within reach, even one that was attached.
        assert "attach_file" not in tools
        assert "files.roots is not set" in peer.call("attach_file", path=str(place / "data/open.csv")).text

        peer.call("close_sandbox")
        fresh = peer.call("run_code", code="import os; 'n' in dir(), os.listdir()")
        assert fresh.text.startswith("(False, ['open.csv'])")
        assert fresh.handle != first.handle


def test_with_no_backend_it_answers_and_says_what_to_install(launch, command, tmp_path):
    # Also without the server's packages, which cannot be imported here.
    for name in ("fastapi", "limits", "prometheus_client"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    nowhere = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "PYTHONPATH": str(tmp_path)}
    with launch(command(environment=nowhere, sandbox={"backend": "docker"})) as peer:
        assert "run_code" in peer.tools()
        for _ in range(2):
            reply = peer.call("run_code", code="1")
            assert reply.failed
            assert "install" in reply.text.lower()
        assert peer.call("calculate", expression="2 + 2").text == "4"


def test_a_slow_start_holds_up_neither_answers_nor_the_exit(launch, command):
    slow = command()
    slow.args = [
        "-c",
        "import sys, time, fumehood.cli, fumehood.mcp.stdio as local\n"
        "local.Session.start = lambda *_, **__: time.sleep(600)\n"
        "local._START_WAIT_SECONDS = local._LAST_WAIT_SECONDS = 0.1\n"
        "fumehood.cli.main(['mcp'])\n"
        "print('It ended by itself.')",
    ]
    with launch(slow) as peer:
        assert "builds its image" in peer.call("run_code", code="1").text
        assert "run_code" in peer.tools()
    assert "It ended by itself." in (peer.folder / "stderr.log").read_text()


@pytest.mark.parametrize("how", ["closing", "SIGTERM"])
def test_its_end_leaves_nothing_and_stdout_has_only_the_protocol(command, sections, tmp_path, how):
    started = tmp_path / "started"
    given = command(**sections | {"tools": sections["tools"] | {"waive_approval": ["publish"]}})
    code = f"import time; tools.whoami(); tools.publish({str(started)!r}, 'x'); time.sleep(55)"
    messages = [
        {"id": 1, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "run_code", "arguments": {"code": code}}},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [given.command, *given.args], env=given.env, cwd=given.cwd, text=True, **pipes
    ) as process:
        process.stdin.writelines(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages)
        process.stdin.flush()
        eventually(started.exists, 90)
        [scratch] = Path(given.env["FUMEHOOD_HOME"], "run").iterdir()
        assert processes_of(scratch.name)
        if how == "SIGTERM":
            process.send_signal(signal.SIGTERM)
            process.wait(40)
        out, errors = process.communicate(timeout=40)
    assert process.returncode == 0
    assert not scratch.exists()
    eventually(lambda: not processes_of(scratch.name))
    assert {json.loads(line)["jsonrpc"] for line in out.splitlines()} == {"2.0"}
    assert "as it is imported" in errors
    assert "A tool that prints" in errors
    assert "Traceback" not in errors


def test_a_wrong_file_stops_the_start(command):
    given = command("-f", "absent.csv")
    ran = subprocess.run(
        [given.command, *given.args], env=given.env, input="", capture_output=True, text=True
    )
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "absent.csv" in ran.stderr


def test_it_names_the_missing_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert main(["mcp"]) == 2
    assert "fumehood[mcp]" in capsys.readouterr().err
