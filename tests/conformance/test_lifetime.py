import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import Policy, Sandbox
from support import eventually, host_processes, ok, processes_of, run, sandbox_on

OWNER = """
import json, os, sys, time
from fumehood import Policy, Sandbox
from fumehood_sandbox.runtime.connection import Connection
moment = sys.argv[2]
def wait_to_be_killed(*_):
    print("now", flush=True)
    time.sleep(60)
if moment == "start":
    Connection.expect = wait_to_be_killed
sandbox = json.loads(sys.argv[1])
if moment == "create" and sandbox["backend"] == "kubernetes":
    from fumehood_sandbox.backends.kubernetes.pod import Pod
    Pod.execute = wait_to_be_killed
elif moment == "create":
    import docker
    docker.APIClient.start = wait_to_be_killed
box = Sandbox(Policy(sandbox=sandbox))
if moment == "fork" and not os.fork():
    sys.stdin.read()
    sys.exit()
for _ in box.stream("import signal, time; signal.signal(2, signal.SIG_IGN); print(1); time.sleep(50)"):
    wait_to_be_killed()
"""


def scratch_names():
    return {folder.name for folder in Path(os.environ["FUMEHOOD_HOME"], "run").iterdir()}


def leftovers(backend, pid):
    if backend == "bubblewrap":
        return list(Path("/sys/fs/cgroup").glob(f"*/**/fumehood-*-{pid}-*"))
    if backend == "kubernetes":
        from fumehood_sandbox.backends.kubernetes.cluster import Cluster

        with contextlib.closing(Cluster(Policy().kubernetes)) as cluster:
            names = [pod["metadata"]["name"] for pod in cluster.each(cluster.pods)]
        return [name for name in names if f"-{pid}-" in name]
    listing = ["docker", "ps", "--all", "--quiet", "--filter", f"name=fumehood-.*-{pid}-"]
    return subprocess.check_output(listing).split()


@pytest.mark.parametrize("moment", ["create", "start", "cell", "fork"])
def test_nothing_outlives_a_killed_host(backend, open_box, moment):
    if (backend, moment) == ("bubblewrap", "create"):
        moment = "start"
    bystander = open_box()
    ok(bystander, "x = 1")
    before = scratch_names()
    command = [sys.executable, "-c", OWNER, json.dumps(sandbox_on(backend)), moment]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"now\n"
        (name,) = scratch_names() - before
        if moment != "create":
            eventually(lambda: processes_of(name))
            open_box().close()
            assert processes_of(name) and name in scratch_names(), "a living owner's sandbox was swept"
        owner.kill()
        owner.wait()
        if moment == "create":
            open_box().close()  # A pod, or Podman's runtime, waits to be started until it is swept.
        eventually(lambda: not processes_of(name))
    open_box().close()
    assert scratch_names() == before and not leftovers(backend, owner.pid)
    assert ok(bystander, "x").text == "1"


def test_closing_leaves_nothing(backend, policy_for):
    before = leftovers(backend, os.getpid())
    with Sandbox(policy_for()) as box:
        ok(box, "import subprocess; subprocess.Popen(['python', '-c', 'import time; time.sleep(30)'])")
        assert host_processes(box)
    assert not host_processes(box) and not scratch_names()
    assert leftovers(backend, os.getpid()) == before
    box.close()


def test_a_forgotten_sandbox_is_closed(policy_for):
    box = Sandbox(policy_for())
    (name,) = scratch_names()
    del box
    gc.collect()
    assert not processes_of(name) and not scratch_names()


def kill_from_outside(box):
    for process in host_processes(box):
        os.kill(process.pid, signal.SIGKILL)
        break


def test_a_lost_sandbox_is_replaced_with_its_files(open_box):
    box = open_box()
    box.upload(b"in", name="in.txt")
    ok(box, "x = 1; open('out.txt', 'w').write('out' * 200_000)")
    events = box.stream("print('go'); import time; time.sleep(30)")
    next(events)
    kill_from_outside(box)
    result = list(events)[-1].result
    assert (result.status, result.state) == ("crashed", "lost")
    after = ok(box, "open('in.txt').read(), len(open('out.txt').read()), 'x' in globals()")
    assert (after.text, after.state, after.files) == ("('in', 600000, False)", "kept", [])


def test_a_loss_between_cells_is_reported_by_the_next(open_box):
    box = open_box()
    ok(box, "x = 1")
    kill_from_outside(box)
    eventually(lambda: box._session.runner._connection.ended)
    result = run(box, "x")
    assert (result.error.name, result.state) == ("NameError", "lost") and "gone" in result.notes[0]
    assert ok(box, "1").state == "kept"


def test_the_hosts_own_deadline_ends_a_frozen_sandbox(open_box, monkeypatch):
    monkeypatch.setattr("fumehood_sandbox.runtime.cell.GRACE_SECONDS", 0.5)
    box = open_box()
    frozen = host_processes(box)
    frozen[0].suspend()
    result = run(box, "1", timeout=0.1)
    assert (result.status, result.state) == ("timeout", "lost")
    eventually(lambda: not any(process.is_running() and process.status() != "zombie" for process in frozen))
    monkeypatch.undo()
    assert ok(box, "1").text == "1"
