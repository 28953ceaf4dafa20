"""Lifetimes, pausing and quotas of E2B's sandboxes, also across a restart of the server."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import e2b
import pytest
from e2b import RateLimitException, SandboxException, SandboxNotRunningException

from conversing import audited
from serving import refusal
from support import eventually

SAMPLES = Path(__file__).parents[2] / "release/version-1"


def is_asleep(client, sandbox):
    return client.get(f"/v1/sandboxes/{sandbox.sandbox_id}").json()["asleep"]


def is_stored(server, sandbox):
    return (server.home / "sandboxes" / sandbox.sandbox_id).exists()


@pytest.fixture(scope="module")
def small_server(make_server):
    settings = {"idle_timeout": "1s", "quotas": {"sandboxes": 2, "storage": "2MiB"}}
    with make_server(server=settings, commands={"allow": ["@shell"]}) as server:
        yield server


def test_a_lifetime_ends_the_sandbox_even_at_work(server, client):
    sandbox, control = e2b.Sandbox.create(), e2b.Sandbox.create()
    command = sandbox.commands.run("sleep 200", background=True, timeout=0)
    sandbox.set_timeout(1)
    with pytest.raises(SandboxNotRunningException):
        command.wait()
    eventually(lambda: not is_stored(server, sandbox))
    assert (sandbox.is_running(), control.is_running()) == (False, True)
    ends = {each.get("sandbox_id"): each["reason"] for each in audited(server, "deletion")}
    assert ends[sandbox.sandbox_id] == "lifetime"


@pytest.mark.works(
    "e2b.Sandbox.pause",
    "e2b.Sandbox.beta_pause",
    note="Variables and files are kept. A running cell is interrupted, and running commands end.",
)
def test_a_paused_sandbox_is_freed_and_runs_nothing_until_it_is_resumed(sandbox, client, value):
    value(client, sandbox, "x = 41")
    sandbox.files.write("a.txt", "kept")
    sandbox.commands.run("sleep 200", background=True).disconnect()
    assert (sandbox.pause(), sandbox.beta_pause()) == (True, False)
    assert (sandbox.get_info().state, sandbox.is_running()) == ("paused", False)
    with pytest.raises(SandboxNotRunningException, match="It is paused"):
        sandbox.files.read("a.txt")
    with pytest.raises(SandboxNotRunningException, match="It is paused"):
        sandbox.commands.run("true")
    for call in (sandbox.fork, sandbox.create_snapshot, lambda: sandbox.set_timeout(9)):
        with pytest.raises(SandboxException, match="is paused"):
            call()
    own = client.post(f"/v1/sandboxes/{sandbox.sandbox_id}/run", json={"code": "1"})
    assert refusal(own) == (409, "paused") and is_asleep(client, sandbox)
    sandbox.connect()
    assert (value(client, sandbox, "print(x + 1)"), sandbox.files.read("a.txt")) == ("42", "kept")
    assert (sandbox.get_info().state, sandbox.commands.list()) == ("running", [])
    assert sandbox.beta_pause() and sandbox.kill()


def test_a_pause_interrupts_a_cell_and_keeps_the_variables(client, value):
    sandbox = e2b.Sandbox.create()
    code = "import time; x = 1; open('began', 'w').close(); time.sleep(50)"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.post, f"/v1/sandboxes/{sandbox.sandbox_id}/run", json={"code": code})
        eventually(lambda: sandbox.files.exists("began"))
        assert sandbox.pause()
    assert running.result().json()["status"] == "cancelled"
    assert value(client, sandbox.connect(), "print(x)") == "1"


@pytest.mark.parametrize("auto_resume", [False, True])
def test_a_lifetime_can_end_in_a_pause(client, auto_resume):
    sandbox = e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": auto_resume})
    sandbox.files.write("a.txt", "kept")
    sandbox.set_timeout(0)
    eventually(lambda: sandbox.get_info().state == "paused")
    assert is_asleep(client, sandbox) and not sandbox.is_running()
    if not auto_resume:
        with pytest.raises(SandboxNotRunningException):
            sandbox.files.read("a.txt")
        sandbox.connect()
    assert (sandbox.files.read("a.txt"), sandbox.get_info().state) == ("kept", "running")


@pytest.mark.works("e2b.Sandbox.set_paused_retention", note="`server.retention` applies as well.")
def test_a_paused_sandbox_is_deleted_after_its_retention(sandbox, server):
    sandbox.set_paused_retention(3600)
    assert sandbox.get_info().paused_expires_at is None
    sandbox.pause()
    info = sandbox.get_info()
    assert round((info.paused_expires_at - info.end_at).total_seconds()) == 3600
    sandbox.set_paused_retention(0)
    eventually(lambda: not is_stored(server, sandbox))


def test_a_pause_that_cannot_save_raises_and_loses_nothing(small_server, point_at, value):
    client, sandbox = point_at(small_server), e2b.Sandbox.create()
    sandbox.commands.run("sleep 200", background=True, timeout=0).disconnect()
    value(client, sandbox, "import os; big = os.urandom(4 * 2**20)")
    with pytest.raises(SandboxException, match=r"not paused.*server\.quotas\.storage"):
        sandbox.pause()
    assert sandbox.is_running() and len(sandbox.commands.list()) == 1
    assert value(client, sandbox, "print(len(big)); del big") == str(4 * 2**20)
    assert sandbox.pause()


def test_idle_sandboxes_make_way_and_busy_ones_do_not(small_server, point_at):
    client = point_at(small_server)
    with ThreadPoolExecutor(4) as pool:
        sandboxes = list(pool.map(lambda _: e2b.Sandbox.create(), range(4)))
    for each in sandboxes:
        each.files.write("id.txt", each.sandbox_id)
    assert all(each.files.read("id.txt") == each.sandbox_id for each in sandboxes)
    commands = [each.commands.run("sleep 200", background=True, timeout=0) for each in sandboxes[:2]]
    for command in commands:
        command.disconnect()
    with pytest.raises(RateLimitException, match=r"server\.quotas\.sandboxes"):
        e2b.Sandbox.create()
    assert client.post("/e2b/v2/sandboxes", json={}).headers["Should-Retry"] == "false"
    (failure,) = sandboxes[0].fork()
    assert isinstance(failure, RateLimitException)
    # The one whose command ends falls asleep, which shows that the other has been idle for long enough too.
    commands[1].kill()
    eventually(lambda: is_asleep(client, sandboxes[1]))
    assert not is_asleep(client, sandboxes[0])
    assert [each.pid for each in sandboxes[0].commands.list()] == [commands[0].pid]


def test_lifetimes_pauses_and_tokens_outlast_a_restart(make_server, point_at):
    server = make_server(server={"warm_sandboxes": 0}, commands={"allow": ["@shell"]})
    # With a new time of change, or the retention would delete them.
    for sample in ("sandboxes", "e2b"):
        target = server.home / "sandboxes"
        shutil.copytree(SAMPLES / sample, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    with server:
        client = point_at(server)
        running, paused, ending = (e2b.Sandbox.create(metadata={"n": "1"}) for _ in range(3))
        running.commands.run("echo kept > a.txt; sleep 200", background=True, timeout=0).disconnect()
        eventually(lambda: running.files.exists("a.txt"))
        paused.pause()
        before = running.get_info()
        ending.set_timeout(2)
        assert server.stop() == 0
        server.start()
        eventually(lambda: not is_stored(server, ending))
        assert running.files.read("a.txt") == "kept\n"
        assert (running.get_info().end_at, running.get_info().metadata) == (before.end_at, {"n": "1"})
        own = client.post(f"/v1/sandboxes/{paused.sandbox_id}/run", json={"code": "1"})
        assert refusal(own) == (409, "paused")
        assert paused.connect().is_running()

        key = server.key("ann")
        (sample,) = e2b.Sandbox.list(api_key=key).next_items()
        assert (sample.state, sample.metadata) == ("paused", {"job": "sample"})
        assert e2b.Sandbox.connect(sample.sandbox_id, api_key=key).files.read("out.txt") == "output"
        assert [each.names for each in e2b.Sandbox.list_snapshots(api_key=key).next_items()] == [["sample"]]


def test_a_server_that_stores_nothing_still_pauses(make_server, point_at):
    with make_server(agent={"store": False}, server={"warm_sandboxes": 0}) as server:
        point_at(server)
        sandbox = e2b.Sandbox.create()
        command = sandbox.commands.run("echo kept > a.txt; read line", background=True, stdin=True)
        eventually(lambda: sandbox.files.exists("a.txt"))
        assert sandbox.pause()
        with pytest.raises(SandboxNotRunningException, match="paused"):
            command.wait()
        assert sandbox.connect().files.read("a.txt") == "kept\n"
