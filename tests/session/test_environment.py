"""Environment variables, for a sandbox and for one cell."""

import asyncio
import json

import pytest

from fumehood import Sandbox, SandboxPool, UsageError
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood_sandbox import paths
from support import ok

ODD = "a b\n'$(x)\" 华东=\\"
READ = "import os; print(os.getenv('REGION'), os.getenv('ONCE'), end='')"


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy(), env={"REGION": "east", "ODD": ODD}) as box:
        yield box


def test_a_cells_variables_hide_the_sandboxs_for_that_cell_only(box):
    once = {"REGION": "west", "ONCE": "1"}
    assert box.run(READ, env=once).stdout == "west 1"
    assert list(box.stream(READ, env=once))[-1].result.stdout == "west 1"
    assert asyncio.run(box.arun(READ, env=once)).stdout == "west 1"
    assert box.run("while True: pass", env=once, timeout=0.2).status == "timeout"
    assert box.run("os._exit(1)", env=once).state == "rolled_back"
    assert ok(box, READ).stdout == "east None"


def test_values_stay_text(box):
    assert ok(box, "import os; print(os.environ['ODD'], end='')").stdout == ODD
    assert box.run('printf %s "$ODD"', language="bash").stdout == ODD


def test_a_time_zone_takes_effect(box):
    hour = "import time; time.localtime(0).tm_hour"
    assert [box.run(hour, env=env).text for env in ({"TZ": "XXX-9"}, None)] == ["9", "0"]


def test_they_survive_a_new_worker_a_new_sandbox_a_snapshot_and_a_fork(make_policy, tmp_path):
    with SandboxPool(make_policy(), size=0) as pool, pool.acquire(env={"REGION": "east", "ONCE": "1"}) as box:
        assert box.run("import os; os._exit(1)", checkpoint=False).state == "lost"
        assert ok(box, READ).stdout == "east 1"
        box._session.runner.reset()
        assert ok(box, READ).stdout == "east 1"
        ok(box, "os.environ['ONCE'] = 'changed'")
        with box.fork() as other:
            assert ok(other, READ).stdout == "east changed"
            assert other._session.runner.env == {"REGION": "east", "ONCE": "1"}
        with pool.acquire(snapshot=box.snapshot(tmp_path / "saved"), env={"REGION": "west"}) as other:
            assert ok(other, READ).stdout == "west changed"
            other._session.runner.reset()
            assert ok(other, READ).stdout == "west 1"


def test_a_tools_command_has_them_before_any_cell(make_policy):
    with Session(make_policy(tools={"allow": ["run_command"]}), env={"REGION": "east"}) as session:
        session.start()
        result = session.call_tool("run_command", {"command": "sh -c 'echo $REGION'"}, CallContext("api"))
        assert result.result["stdout"] == "east\n"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (["A=hunter2"], "must be a dict"),
        ({"A=hunter2": ""}, "cannot name"),
        ({"": "hunter2"}, "cannot name"),
        ({1: "hunter2"}, "cannot name"),
        ({"A": 1}, "must be text"),
        ({"A": "hunter2\0"}, "null character"),
        ({"A": "hunter2\ud800"}, "valid Unicode"),
        ({"A": "hunter2" * 10**6}, "24 KiB"),
        ({f"A{number}": "" for number in range(10_000)}, "24 KiB"),
    ],
)
def test_bad_ones_are_refused_without_quoting_a_value(box, make_policy, env, message):
    for attempt in (lambda: box.run("1", env=env), lambda: Sandbox(make_policy(), env=env)):
        with pytest.raises(UsageError, match=message) as raised:
            attempt()
        assert "hunter2" not in str(raised.value)


def test_the_largest_of_both_kinds_fit_together(make_policy):
    with Sandbox(make_policy(), env={"A": "\x01" * 4090}) as box:
        assert box.run('echo "${#A} ${#B}"', language="bash", env={"B": "华" * 4090}).stdout == "4090 4090\n"


def test_the_approver_and_the_audit_log_see_the_language_and_no_value(make_policy):
    asked = []

    def approve(request):
        asked.append(request.arguments)
        return len(asked) == 1

    with Sandbox(
        make_policy(tools={"require_approval": ["run_code"]}), approve=approve, env={"A": "hunter1"}
    ) as box:
        statuses = [box.run("echo $A$B", language="sh", env={"B": "hunter2"}).status for _ in range(2)]
    assert statuses == ["ok", "denied"]
    assert asked[0] == {"code": "echo $A$B", "language": "bash", "env": ["B"]}
    log = (paths.home() / "audit.jsonl").read_text()
    (cell,) = [each for each in map(json.loads, log.splitlines()) if each["kind"] == "cell"]
    assert (cell["language"], cell["env"]) == ("bash", ["B"]) and "hunter" not in log


def test_a_path_does_not_widen_the_command_list(box):
    result = box.run("/usr/bin/id", language="bash", env={"PATH": "/usr/bin"})
    assert result.status == "denied" and "uid" not in result.stdout
    assert box.run("/usr/bin/ls /", language="bash", env={"PATH": "/nowhere"}).ok


def test_restricted_python_takes_none(make_policy):
    policy = make_policy(python={"restricted": True})
    with pytest.raises(UsageError, match=r"python\.restricted"):
        Sandbox(policy, env={"MPLBACKEND": "module://mine"})
    with Sandbox(policy, env={}) as box, pytest.raises(UsageError, match=r"python\.restricted"):
        box.run("1", env={"MPLBACKEND": "module://mine"})
