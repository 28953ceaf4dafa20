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


class Server:
    """A real process on a free loopback port. `sections` are the policy's. Its data is in `folder`."""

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
        """Also after `stop`, on the same port."""
        command = ["serve", "--port", str(self.port), "--policy", self.policy, *self._arguments]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "fumehood", *command],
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
        self.process.send_signal(how)
        try:
            self.process.communicate(timeout=90)
        finally:
            self.process.kill()
        return self.process.returncode

    def key(self, name, role=None):
        with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(self.home)):
            return Keys().add(name, role=role)

    def client(self, name=None, role=None):
        """With a new key, which is its `token`. With no name, it has none."""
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


def events(response):
    """The events of a streamed reply, as they come."""
    assert response.status_code == 200, response.read()
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def refusal(response):
    return response.status_code, response.json()["error"]["code"]
