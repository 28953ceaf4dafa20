"""Starts `fumehood serve` as a user would, and talks to it."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import httpx2
import tomli_w

from fumehood.server.auth.keys import Keys

ANY_PARTIAL = ["memory", "swap", "cpus", "processes", "commands", "system calls"]
_WITHOUT_WARM_UP = """
import runpy
from fumehood_sandbox.runtime.runner import Runner
start = Runner.start
Runner.start = lambda runner, backend, warm=False: start(runner, backend)
runpy.run_module("fumehood", run_name="__main__")
"""


class Server:
    """A real server process on a free loopback port, with its data in `folder` and a policy of `sections`."""

    program = ("-m", "fumehood")

    def __init__(self, folder, backend, *, arguments=(), environment=(), **sections):
        self.folder, self.home = Path(folder), Path(folder) / "home"
        self.policy, self.log = self.folder / "policy.toml", self.folder / "server.log"
        sections["sandbox"] = {"backend": backend, **sections.get("sandbox", {})}
        sections["server"] = {
            "warm_sandboxes": 1,
            "accept_partial": ANY_PARTIAL,
            **sections.get("server", {}),
        }
        self.policy.write_text(tomli_w.dumps(sections), encoding="utf-8")
        self.environment = {**os.environ, "FUMEHOOD_HOME": str(self.home), **dict(environment)}
        self._arguments, self._clients = list(arguments), contextlib.ExitStack()
        self.port = 0

    def start(self):
        """Start the server, and wait until it is ready. After `stop`, it gets the same port again."""
        command = ["serve", "--port", str(self.port), "--policy", self.policy, *self._arguments]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, *self.program, *command],
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.greeting = self.process.stdout.readline()
        if not (found := re.search(r"(http://\S+?:(\d+))/", self.greeting)):
            self.stop()
            raise AssertionError(f"The server did not start:\n{self.log.read_text()}")
        self.url, self.port = found[1], int(found[2])
        return self

    def stop(self, how=signal.SIGTERM):
        """Send the signal, and return the exit status."""
        self.process.send_signal(how)
        try:
            self.process.communicate(timeout=90)
        finally:
            self.process.kill()
        return self.process.returncode

    def key(self, name, role=None):
        """Add a key, and return it."""
        with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(self.home)):
            return Keys().add(name, role=role)

    def revoke(self, name):
        """Revoke a key."""
        with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(self.home)):
            Keys().revoke(name)

    def client(self, name=None, role=None):
        """Return an HTTP client. Given a name, it has a new key, which is its `token`."""
        client = self._clients.enter_context(httpx2.Client(base_url=self.url, timeout=120, trust_env=False))
        if name:
            client.token = self.key(name, role)
            client.headers["Authorization"] = f"Bearer {client.token}"
        return client

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self._clients.close()
        if self.process.returncode is None:
            self.stop()
        assert "Traceback" not in (log := self.log.read_text()), log


class QuickServer(Server):
    """A server whose sandboxes import pandas and matplotlib only when a cell does."""

    program = ("-c", _WITHOUT_WARM_UP)


def importing(folder):
    """Return the environment in which a process can also import the modules of `folder`."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def events(response):
    """Yield the events of a streamed reply, as they come."""
    assert response.status_code == 200, response.read()
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def refusal(response):
    """Return the status and the error code of a reply."""
    return response.status_code, response.json()["error"]["code"]
