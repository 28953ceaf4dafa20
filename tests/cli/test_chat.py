"""Tests `fumehood chat`, with piped input and at a terminal."""

import json
import os
from pathlib import Path

import pytest

from fumehood.models.scripted import Reply

pytestmark = pytest.mark.usefixtures("make_policy")


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """A desktop opener that only records what it is given."""
    record = tmp_path / "opened"
    for name in ("xdg-open", "open"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$1" >> "{record}"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return record


def test_a_piped_conversation_continues_after_errors(fumehood, model):
    Path("my costs.csv").write_text("cost\n7\n")
    Path("more.txt").write_text("more")
    server = model(
        Reply(code="x = 6"),
        Reply(text="First."),
        Reply(status=400, error="Not now."),
        Reply(code="x * int(open('my costs.csv').read().split()[1])"),
        Reply(text="第三。"),
    )
    lines = ["One?", "", "/add absent.csv", "/add my costs.csv", "/add *.txt", "/nonsense", "Two?"]
    lines += ["/mnt/data/x 呢？", "/files", "/tools", "/help", "/exit", "Never asked"]
    done = fumehood("chat", "sales.csv", stdin="\ufeff" + "\r\n".join(lines))
    assert done.returncode == 0
    assert done.stdout.startswith("First.\n第三。\nattached")
    for part in ("sales.csv", "my costs.csv", "more.txt", "run_code", "calculate", "/open [NAME]"):
        assert part in done.stdout
    for part in ("absent.csv", "/nonsense", "Not now", "\n42\n"):
        assert part in done.stderr
    assert len(server.requests) == 5
    assert "First." in json.dumps(server.requests[-1])


def test_a_piped_chat_ends_with_its_last_questions_status(fumehood, model):
    model(api_key="right")
    assert fumehood("chat", stdin="Why?\n", OPENAI_API_KEY="wrong").returncode == 3


def test_only_real_pictures_are_opened(fumehood, model, opened, workplace):
    code = """
from PIL import Image
Image.new("RGB", (2, 2)).save("chart.png")
for name in ("page.html", "page.png", "run.desktop"):
    open(name, "w").write("<html><script>alert(1)</script>")
"""
    model(Reply(code=code), Reply(text="Made."))
    lines = ["/open", "Make", "/open page.html", "/open page.png", "/open run.desktop", "/open sales.csv"]
    done = fumehood("chat", "--out", "out", stdin="\n".join([*lines, "/open", "/open chart.png"]))
    assert opened.read_text().splitlines() == [str(workplace / "out/chart.png")] * 2
    assert done.stderr.count("shows only PNG") == 3
    assert done.stderr.count("has been saved") == 2


def test_ctrl_c_stops_the_question_and_keeps_the_conversation(terminal, model):
    server = model(
        Reply(code="import time; x = 111; print('be' + 'gun', flush=True); time.sleep(50)"),
        Reply(code="x * 7"),
        Reply(text="Still here."),
    )
    screen = terminal("chat")
    screen.expect("> ")
    screen.type("Slow one\r")
    screen.expect("begun")
    screen.type("\x03")
    screen.expect("cancelled")
    screen.expect("> ")
    screen.type("继续\r")
    screen.expect("777")
    screen.expect("tokens")
    screen.expect("> ")
    screen.type("/exit\r")
    assert screen.finish() == 0
    assert "Slow one" in json.dumps(server.requests[-1])
