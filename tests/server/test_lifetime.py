"""How the server starts, puts what is idle to sleep, and ends."""

import os
import re
import signal
import socket
import subprocess
import sys

import httpx2
import psutil
import pytest

from fumehood import PolicyError
from fumehood.server import app
from serving import events, refusal
from support import eventually, processes_of


def sandbox_processes(server):
    scratches = [folder.name for folder in (server.home / "run").iterdir()]
    return [process for name in scratches for process in processes_of(name)]


def start_cell(client, code):
    box = client.post("/v1/sandboxes").json()["id"]
    return client.stream("POST", f"/v1/sandboxes/{box}/run", json={"code": code, "stream": True})


def is_refused(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


def test_the_first_start_gives_a_link_keeps_others_out_and_sigterm_lets_work_finish(make_server):
    with make_server(server={"warm_sandboxes": 0}) as server:
        listening = [each for each in psutil.Process(server.process.pid).net_connections() if not each.raddr]
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        command = [sys.executable, "-m", "fumehood", "serve", "--port", "0"]
        second = subprocess.run(command, env=server.environment, capture_output=True, text=True, timeout=120)
        assert second.returncode == 2 and "Another server" in second.stderr

        client = server.client()
        assert client.get("/v1/health").json() == {"status": "ok"}
        client.headers["Authorization"] = f"Bearer {re.search(r'#token=([^ ]+)', server.greeting)[1].strip()}"
        with start_cell(client, "import time; print('begun', flush=True); time.sleep(3); 42") as reply:
            stream = events(reply)
            next(event for event in stream if event["type"] == "stdout")
            processes = sandbox_processes(server)
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: is_refused(server))
            assert list(stream)[-1]["result"]["text"] == "42"
        server.process.communicate(timeout=60)
        assert server.process.returncode == 0
        assert processes
        assert not any(process.is_running() for process in processes)
        assert list((server.home / "run").iterdir()) == []


def test_idle_sandboxes_sleep_and_the_drain_has_an_end(make_server):
    settings = {"warm_sandboxes": 0, "idle_timeout": "1s", "drain_timeout": "0.5s", "max_sandboxes": 2}
    with make_server(server=settings) as server:
        ann, bob = server.client("ann"), server.client("bob")
        with start_cell(ann, "while True: pass") as reply:
            idle = bob.post("/v1/sandboxes").json()["id"]
            eventually(lambda: bob.get(f"/v1/sandboxes/{idle}").json()["asleep"])
            with start_cell(bob, "while True: pass"):
                full = bob.post("/v1/sandboxes")
                assert (refusal(full), full.headers["retry-after"]) == ((429, "busy"), "5")
            assert len(ann.get("/v1/sandboxes").json()["sandboxes"]) == 1
            assert server.stop() == 0
            assert list(events(reply))[-1]["result"]["status"] == "cancelled"
        with pytest.raises(httpx2.TransportError):
            ann.get("/v1/health")


def test_a_protection_that_is_only_partial_stops_the_start(make_policy, monkeypatch):
    partial = property(lambda _: {"cpus": "not limited"}, lambda *_: None)
    monkeypatch.setattr("fumehood_sandbox.runtime.runner.Runner.partial", partial, raising=False)

    def serve(policy):
        stop = {"on_ready": lambda port: os.kill(os.getpid(), signal.SIGTERM)}
        app.serve(policy, host="127.0.0.1", port=0, model=None, base_url=None, **stop)

    with pytest.raises(PolicyError, match=r'(?s)cpus: not limited.*accept_partial = \["cpus"\]'):
        serve(make_policy(server={"warm_sandboxes": 0}))
    serve(make_policy(server={"warm_sandboxes": 0, "accept_partial": ["cpus"]}))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "fumehood", "serve", "--port", port]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 2
    assert f"port {port}: Address already in use. Give another --host or --port." in finished.stderr
