"""Fixtures that run the commands as real subprocesses, in a folder of their own."""

import os
import select
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from fumehood.models.scripted import ScriptedServer

FUMEHOOD = [sys.executable, "-m", "fumehood"]
TIMEOUT = 120


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "sales.csv").write_text("region,revenue\nNorth,120\nEast,345\n")
    monkeypatch.chdir(folder)
    for name in ("PYTHONUNBUFFERED", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def fumehood():
    def run(*arguments, stdin=b"", **variables):
        done = subprocess.run(
            [*FUMEHOOD, *arguments],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            env=os.environ | variables,
        )
        # Not text mode, which would hide carriage returns.
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    return run


@pytest.fixture
def refusal(fumehood):
    """The message of a command that must stop with `status`, and say nothing else."""

    def run(status, *arguments, **options):
        done = fumehood(*arguments, **options)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        assert "Traceback" not in done.stderr
        _, message = f"\n{done.stderr}".split("\nfumehood: ")
        return message

    return run


@pytest.fixture
def started():
    """Starts a command with pipes, for tests that act while it runs."""
    with ExitStack() as stack:

        def start(*arguments):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen([*FUMEHOOD, *arguments], text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def model(monkeypatch):
    """Starts a scripted model, and names it in the environment."""
    with ExitStack() as stack:

        def start(*replies, **options):
            server = stack.enter_context(ScriptedServer(replies, **options))
            monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
            monkeypatch.setenv("FUMEHOOD_MODEL", "scripted")
            return server

        yield start


@pytest.fixture
def closed_url():
    # Bound but not listening, so that nothing else can take the port.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


class Terminal:
    def __init__(self, arguments):
        self.fd, theirs = os.openpty()
        self.raw = b""
        self._read = 0
        take_over = "import os, sys; os.login_tty(0); os.execv(sys.executable, sys.argv[1:])"
        self.process = subprocess.Popen(
            [sys.executable, "-c", take_over, *FUMEHOOD, *arguments],
            stdin=theirs,
            env=os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"},
        )
        os.close(theirs)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        while (found := self.raw.find(text.encode(), self._read)) < 0:
            assert self._receive(), f"{text!r} never came: {self.raw[-2000:]!r}"
        self._read = found + len(text.encode())

    def finish(self):
        while self._receive():
            pass
        return self.process.wait(TIMEOUT)

    def _receive(self):
        try:
            more = select.select([self.fd], [], [], TIMEOUT)[0] and os.read(self.fd, 65536)
        except OSError:
            return False
        self.raw += more or b""
        return bool(more)


@pytest.fixture
def terminal():
    with ExitStack() as stack:

        def start(*arguments):
            opened = Terminal(arguments)
            stack.callback(os.close, opened.fd)
            stack.enter_context(opened.process)
            stack.callback(opened.process.kill)
            return opened

        yield start
