"""Running commands with E2B's SDKs."""

import struct

import e2b
import pytest
from e2b import CommandExitException, NotFoundException, SandboxException, TimeoutException

from conversing import audited
from sandbox.image.wheel_mirror import add_wheel, serve
from support import eventually

# This keeps the test's wheels out of the developer's cache.
OWN_CACHE = """
import pathlib, types
from fumehood_sandbox.image import wheel_cache
wheel_cache.paths = types.SimpleNamespace(cache=lambda: pathlib.Path({!r}))
"""


@pytest.mark.works(
    "e2b.Commands.run", note="Only the programs of `commands.allow` start, for at most `commands.timeout`."
)
def test_a_command_in_the_foreground(Sandbox, server):
    sandbox, seen = Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}), []
    sandbox.files.write("in/a.txt", "größe\n")
    result = sandbox.commands.run(
        'cat a.txt ~/in/a.txt; echo "$A $B" >&2', envs={"B": "$(own)"}, cwd="~/in", on_stdout=seen.append
    )
    assert (result.exit_code, result.stdout, result.stderr) == (0, "größe\n" * 2, "sandbox $(own)\n")
    assert sandbox.commands.run("pwd").stdout == "/home/user\n"
    assert "".join(seen) == result.stdout
    assert sandbox.commands.run("seq 300000").stdout.split() == [str(n) for n in range(1, 300_001)]
    with pytest.raises(CommandExitException) as failed:
        sandbox.commands.run("echo out; echo err >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.stderr) == (3, "out\n", "err\n")
    with pytest.raises(CommandExitException, match=r"commands\.allow"):
        sandbox.commands.run("chown 0 in")
    with pytest.raises(e2b.InvalidArgumentException, match="absent"):
        sandbox.commands.run("true", cwd="absent")
    assert any("seq 300000" in each["code"] for each in audited(server, "program"))


def test_a_command_is_killed_at_its_timeout(sandbox):
    with pytest.raises(TimeoutException):
        sandbox.commands.run("sleep 200", timeout=1)
    eventually(lambda: sandbox.commands.list() == [])


@pytest.mark.works(
    "e2b.Commands.list",
    "e2b.Commands.connect",
    "e2b.Commands.send_stdin",
    "e2b.Commands.stream_input",
    "e2b.Commands.close_stdin",
    "e2b.CommandHandle.send_stdin",
    "e2b.CommandHandle.close_stdin",
    "e2b.CommandHandle.disconnect",
    "e2b.CommandHandle.wait",
)
def test_a_command_in_the_background_takes_input_and_outlasts_its_connection(sandbox):
    commands = sandbox.commands
    started = commands.run("sort", background=True, stdin=True, envs={"A": "1"}, timeout=0)
    started.send_stdin("d\n")
    started.disconnect()
    (listed,) = commands.list()
    assert (listed.pid, listed.args[-1], listed.envs, listed.cwd) == (
        started.pid,
        "sort",
        {"A": "1"},
        "/home/user",
    )
    commands.send_stdin(started.pid, b"c\n")
    if hasattr(sandbox, "target"):
        with commands.stream_input(started.pid) as stream:
            stream.send("b\n")
            stream.send("a\n")
    else:
        commands.stream_input(started.pid, ["b\n", "a\n"])
    again = commands.connect(started.pid)
    commands.close_stdin(started.pid)
    assert again.wait().stdout == "a\nb\nc\nd\n"
    with pytest.raises(NotFoundException):
        commands.connect(started.pid)
    empty = commands.run("wc -c", background=True, stdin=True)
    empty.close_stdin()
    assert empty.wait().stdout == "0\n"


@pytest.mark.works("e2b.Commands.kill", "e2b.CommandHandle.kill")
def test_killing_commands(sandbox):
    first, second = (sandbox.commands.run("sleep 200", background=True) for _ in range(2))
    with pytest.raises(e2b.InvalidArgumentException, match="stdin"):
        first.send_stdin("x")
    assert (first.kill(), first.kill()) == (True, False)
    assert [each.pid for each in sandbox.commands.list()] == [second.pid]
    assert sandbox.commands.kill(second.pid)
    for each in (first, second):
        with pytest.raises(CommandExitException, match="killed"):
            each.wait()


def test_a_killed_sandbox_ends_the_wait_for_its_command(sandbox):
    command = sandbox.commands.run("sleep 200", background=True)
    sandbox.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        command.wait()


def test_what_a_command_leaves_is_saved_although_nobody_waits_for_it(client, server):
    sandbox = e2b.Sandbox.create()
    saved = server.home / "sandboxes" / sandbox.sandbox_id
    command = sandbox.commands.run("cat > a.txt", background=True, stdin=True, timeout=0)
    command.disconnect()
    eventually((saved / "state.snapshot").exists)
    assert not (saved / "current").exists()
    command.close_stdin()
    eventually((saved / "current").exists)


def test_pip_install_gets_what_the_policy_allows(make_server, point_at, tmp_path):
    for name in ("allowed", "other"):
        add_wheel(tmp_path, name)
    with serve(tmp_path) as index:
        settings = {"sandbox": {"package_index": index}, "packages": {"allow": ["allowed"]}}
        server = make_server(**settings, commands={"timeout": "3s"})
        server.program = ("-c", OWN_CACHE.format(str(tmp_path / "cache")) + server.program[1])
        with server:
            client, sandbox = point_at(server), e2b.Sandbox.create()
            result = sandbox.commands.run("pip install -q allowed && echo after")
            assert "allowed" in result.stdout and result.stdout.endswith("after\n")
            assert sandbox.commands.run("pip install allowed").stdout.startswith("Already installed")
            cell = {"code": "import allowed; print(allowed.NAME)"}
            assert (
                client.post(f"/v1/sandboxes/{sandbox.sandbox_id}/run", json=cell).json()["stdout"]
                == "allowed\n"
            )
            with pytest.raises(CommandExitException, match=r"packages\.allow"):
                sandbox.commands.run("pip install other && echo > after")
            assert not sandbox.files.exists("after")
            with pytest.raises(TimeoutException, match=r"commands\.timeout"):
                sandbox.commands.run("read line", stdin=True, timeout=0)


@pytest.mark.refused(
    "e2b.Git.add",
    "e2b.Git.branches",
    "e2b.Git.checkout_branch",
    "e2b.Git.clone",
    "e2b.Git.commit",
    "e2b.Git.configure_user",
    "e2b.Git.create_branch",
    "e2b.Git.dangerously_authenticate",
    "e2b.Git.delete_branch",
    "e2b.Git.get_config",
    "e2b.Git.init",
    "e2b.Git.pull",
    "e2b.Git.push",
    "e2b.Git.remote_add",
    "e2b.Git.remote_get",
    "e2b.Git.reset",
    "e2b.Git.restore",
    "e2b.Git.set_config",
    "e2b.Git.status",
    note="Local repositories need git in `sandbox.system_packages`.",
)
def test_git(sandbox):
    calls = {
        "add": ["."],
        "branches": ["."],
        "checkout_branch": [".", "b"],
        "clone": ["http://localhost/a.git"],
        "commit": [".", "m"],
        "configure_user": ["Ann", "ann@localhost"],
        "create_branch": [".", "b"],
        "dangerously_authenticate": ["ann", "word", "localhost"],
        "delete_branch": [".", "b"],
        "get_config": ["user.name"],
        "init": ["."],
        "pull": [".", "origin"],
        "push": ["."],
        "remote_add": [".", "origin", "http://localhost/a.git"],
        "remote_get": [".", "origin"],
        "reset": ["."],
        "restore": [".", ["a"]],
        "set_config": ["user.name", "Ann"],
        "status": ["."],
    }
    for method, arguments in calls.items():
        with pytest.raises(SandboxException, match="does not offer git"):
            getattr(sandbox.git, method)(*arguments)


def test_malformed_streams_are_refused(client):
    headers = e2b.Sandbox.create().connection_config.sandbox_headers

    def framed(data, flags=0):
        return struct.pack(">BI", flags, len(data)) + data

    whole = framed(b'{"process": {"cmd": "true"}}')
    for body in (b"", whole[:-1], whole * 2, framed(b"{"), framed(b"{}"), framed(whole[5:], 1)):
        reply = client.post("/e2b/process.Process/Start", content=body, headers=headers)
        assert (reply.status_code, reply.json()["code"]) == (400, "invalid_argument")
    assert b'"exitCode": 0' in client.post(
        "/e2b/process.Process/Start", content=whole, headers=headers
    ).content.replace(b'":0', b'": 0')
