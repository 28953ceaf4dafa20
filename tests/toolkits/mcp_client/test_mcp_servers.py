"""Real MCP servers as tools, on stdio and on loopback HTTP."""

import base64
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import tomli_w

from fumehood import Agent, Chain, Policy, Sandbox, tool
from fumehood.agent.replay.policy import ReplayPolicy, setup_of
from fumehood.diagnostics.policy.check import review
from fumehood.diagnostics.policy.explain import explain
from fumehood.models.scripted import Call, Reply, ScriptedServer
from fumehood.session.session import Session
from fumehood.toolkits.mcp_client import client as client_module
from fumehood.toolkits.mcp_client.client import close_all
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import call_tool, eventually, ok

DEMO = str(Path(__file__).with_name("mcp_demo_server.py"))
KEY = "demo-key-5f1c9a"
SIZES = {"max_size": "2MiB", "start_timeout": "2m"}
STDIO = {"command": sys.executable, "args": [DEMO], "env": {"DEMO_KEY": KEY}, **SIZES}
ALL = {"allow": ["crm_*"]}


class Remote:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self):
        self.process = subprocess.Popen([sys.executable, DEMO, str(self.port)], env={"DEMO_KEY": KEY})
        eventually(self._answers, 120)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def at(self, path, key=KEY):
        return {
            "url": f"http://127.0.0.1:{self.port}{path}",
            "headers": {"Authorization": f"Bearer {key}"},
            **SIZES,
        }

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="module", autouse=True)
def remote():
    served = Remote()
    served.start()
    yield served
    close_all()
    served.stop()


@pytest.fixture(params=["stdio", "/mcp", "/old"])
def section(request, remote):
    return STDIO if request.param == "stdio" else remote.at(request.param)


def session_on(section, tools=ALL, **options):
    return Session(Policy(mcp={"crm": section}, tools=tools), **options)


def call(session, name, **arguments):
    return call_tool(session, f"crm_{name}", arguments, origin="command")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def script(code, **more):
    return {"command": sys.executable, "args": ["-c", code], **more}


def written(folder, **sections):
    (folder / "policy.toml").write_text(tomli_w.dumps(sections), "utf-8")
    return str(folder / "policy.toml")


def test_results_arrive_as_plain_values(section):
    session = session_on(section)
    assert call(session, "add", a="2", b=3).result == 5
    assert call(session, "orders").result == [{"id": 1, "units": 3}, {"id": 2, "units": 4}]
    assert call(session, "repeat", text="你好").result == "你好"
    assert (nothing := call(session, "nothing")).ok and nothing.result is None
    image = {"type": "image", "mime_type": "image/png", "data": base64.b64encode(b"\x89PNG\xff").decode()}
    assert call(session, "chart").result == ["A chart", image]
    assert call(session, "find_order", from_="x", page_size=5).result == {
        "got": {"from": "x", "page-size": 5}
    }


def test_a_result_over_the_limit_is_an_error_and_the_connection_lasts(section):
    session = session_on(section)
    assert len(call(session, "repeat", text="x", times=1_500_000).result) == 1_500_000
    for times in (3_000_000, 8_000_000):
        assert "over 2 MiB (mcp.crm.max_size)" in call(session, "repeat", text="x", times=times).error
    assert call(session, "add", a=1).result == 2


def test_cancelling_reaches_the_server(section, tmp_path):
    log, cancelled = tmp_path / "log", CancellationToken()
    with ThreadPoolExecutor() as threads:
        arguments = {"log": str(log)}
        ended = threads.submit(
            call_tool, session_on(section), "crm_wait", arguments, origin="api", cancelled=cancelled
        )
        eventually(lambda: log.exists() and log.read_text() == "waiting")
        cancelled.set()
    assert ended.result().outcome == "cancelled"
    eventually(lambda: log.read_text() == "cancelled")
    hurried = session_on(section, ALL | {"limits": {"crm_wait": {"timeout": 0.1}}})
    assert call(hurried, "wait", log=str(log)).outcome == "timeout"


def test_it_is_offered_nothing_and_its_key_stays_hidden(section):
    session = session_on(section)
    about = call(session, "about").result
    assert not about["offered"].keys() & {"sampling", "roots", "elicitation"}
    assert about["env"]["DEMO_KEY"] == "[redacted]"
    description = session.gate.definitions["crm_orders"].description
    assert description.startswith("Orders.[2J [redacted]长") and len(description) == 2000


def test_hints_cause_no_retry_or_caching_and_waive_nothing(tmp_path):
    log = tmp_path / "log"
    failed = call(session_on(STDIO, ALL | {"limits": {"*": {"retries": 3}}}), "fail", log=str(log))
    assert failed.outcome == "error" and "no such customer" in failed.error
    guarded = session_on(STDIO, ALL | {"require_approval": ["crm_fail"]})
    assert call(guarded, "fail", log=str(log)).outcome == "denied"
    assert log.read_text() == "called\n"
    assert not guarded.gate.definitions["crm_fail"].idempotent


def test_the_gate_applies_as_to_any_tool():
    tools = ALL | {
        "deny": ["crm_crash"],
        "require_approval": ["crm_add"],
        "limits": {"crm_add": {"rate": "1/h"}},
    }
    policy = Policy(mcp={"crm": STDIO}, tools=tools, roles={"guest": {"tools": {"allow": ["crm_orders"]}}})
    asked = []
    session = Session(policy, caller="mcp-rates")

    def add(a):
        return call_tool(
            session, "crm_add", {"a": a}, approve=lambda request: not asked.append(request.arguments)
        )

    assert add("many").outcome == "invalid"
    assert [add(1).outcome for _ in range(2)] == ["ok", "rate_limited"]
    assert asked == [{"a": 1}]
    assert "tools.deny" in call(session, "crash").error
    guest = Session(policy, role="guest")
    assert call(guest, "orders").ok and "roles.guest.tools.allow" in call(guest, "add", a=1).error
    records = map(
        json.loads, Path(os.environ["FUMEHOOD_HOME"], "audit.jsonl").read_text("utf-8").splitlines()
    )
    outcomes = [each["outcome"] for each in records if each["kind"] == "tool"]
    assert outcomes == ["invalid", "ok", "rate_limited", "denied", "ok", "denied"]


def test_a_server_shadows_no_tool_and_a_bad_schema_drops_only_its_own(remote, caplog):
    @tool(name="CRM_add")
    def own() -> str:
        """The program's own."""
        return "own"

    session = Session(Policy(mcp={"crm": STDIO}, tools=ALL), tools=[own])
    assert "crm_add" not in session.gate.definitions and "crm_broken" not in session.gate.definitions
    assert call(session, "orders").ok and "crm_add is left out, as another tool has that name" in caplog.text
    clock = Session(Policy(mcp={"get_current": remote.at("/mcp")}, tools={"allow": ["get_current_*"]}))
    assert clock.gate.definitions["get_current_time"].origin == "built-in"
    assert "get_current_add" in clock.gate.definitions


def test_one_program_serves_all_gates_and_threads_with_a_small_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-server")
    section = STDIO | {"cwd": str(tmp_path)}

    def use(number):
        session = session_on(section)
        assert call(session, "add", a=number).result == number + 1
        return call(session, "about").result

    with ThreadPoolExecutor(12) as threads:
        seen = list(threads.map(use, range(36)))
    assert len({about["pid"] for about in seen}) == 1 and Path(seen[0]["cwd"]) == tmp_path.resolve()
    expected = {"DEMO_KEY", "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
    assert {"DEMO_KEY", "PATH"} <= seen[0]["env"].keys() <= expected


def test_a_program_that_dies_is_started_again_by_the_next_call():
    session = session_on(STDIO)
    first = call(session, "about").result["pid"]
    assert "The MCP server crm is unavailable: its program ended" in call(session, "crash").error
    second = call(session, "about").result["pid"]
    watchdog = psutil.Process(second).ppid()
    psutil.Process(second).kill()
    eventually(lambda: not psutil.pid_exists(watchdog))
    assert call(session, "about").result["pid"] not in (first, second)


def test_a_remote_server_may_be_down_and_come_back(remote, monkeypatch, caplog):
    monkeypatch.setattr(client_module, "RETRY_SECONDS", 0)
    known, with_session = session_on(remote.at("/mcp")), session_on(remote.at("/old"))
    assert call(with_session, "add", a=1).ok
    late = remote.at(f"/mcp?token={KEY}")
    remote.stop()
    try:
        for session in (known, session_on(late), session_on(late)):
            failed = call(session, "add", a=1)
            assert failed.outcome == "error" and "crm is unavailable: it cannot be reached" in failed.error
    finally:
        remote.start()
    assert caplog.text.count("crm is unavailable") == 2 and KEY not in caplog.text
    assert call(known, "add", a=1).result == call(with_session, "add", a=1).result == 2
    eventually(lambda: call(session_on(late), "add", a=1).ok)


def test_only_the_first_gate_waits_for_a_program_that_never_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(client_module, "RETRY_SECONDS", 0)
    pids = tmp_path / "pids"
    code = f"import os, time; print(os.getpid(), file=open({str(pids)!r}, 'a'), flush=True); time.sleep(120)"
    assert "did not start within 0.5 s" in call(session_on(script(code, start_timeout=0.5)), "add").error

    # This one ends at its first start, and hangs at the next for longer than a test may last.
    mark = tmp_path / "mark"
    second_time = script(
        "import os, sys\nif os.path.exists('mark'): open('mark', 'w').write('again'); sys.stdin.read()",
        cwd=str(tmp_path),
        start_timeout="1h",
    )
    session_on(second_time)
    mark.touch()
    eventually(lambda: session_on(second_time) and mark.read_text() == "again")
    assert call_tool(session_on(second_time), "calculate", {"expression": "6 * 7"}, origin="api").ok
    eventually(lambda: not pids.exists() or all(map(is_gone, map(int, pids.read_text().split()))))


def test_callers_learn_the_reason_and_only_the_operator_the_detail(remote, caplog, tmp_path):
    leaky = script("import os, sys; sys.exit('bad key ' + os.environ['KEY'])", env={"KEY": KEY})
    for section, reason, detail in [
        (leaky, "its program ended", "It last wrote: bad key [redacted]"),
        ({"command": str(tmp_path / "absent")}, "its command was not found", str(tmp_path)),
        ({"command": "python -m server"}, "its command was not found", "Put its arguments in args"),
        (STDIO | {"cwd": str(tmp_path / "absent")}, "its cwd is not a folder", "correct cwd"),
        (remote.at("/mcp", key="wrong-key"), "it answered HTTP 401", "Check the key"),
        (remote.at("/elsewhere"), "it answered HTTP 404", "Check its url"),
    ]:
        error = call(session_on(section), "add", a=1).error
        assert f"The MCP server crm is unavailable: {reason}." in error
        assert detail in caplog.text and detail not in error
    assert KEY not in caplog.text and "wrong-key" not in caplog.text


def test_a_redirect_is_followed_only_within_the_origin(remote):
    assert call(session_on(remote.at("/away?to=/mcp")), "add", a=1).result == 2
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        away = remote.at(f"/away?to=http://127.0.0.1:{other.getsockname()[1]}/mcp")
        assert "it answered HTTP 307" in call(session_on(away), "add", a=1).error
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_server_is_started_only_if_a_tool_of_it_may_be_allowed(tmp_path):
    mark = tmp_path / "started"
    section = script(f"open({str(mark)!r}, 'w')")
    for tools in ({}, {"allow": ["sql_*"]}, {"allow": ["*"], "deny": ["crm*"]}):
        assert call(session_on(section, tools), "add").outcome == "denied"
    assert not mark.exists()
    session_on(section)
    assert mark.exists()


def test_a_busy_program_dies_with_a_killed_fumehood(tmp_path):
    log, policy = tmp_path / "pid", written(tmp_path, mcp={"crm": STDIO}, tools=ALL)
    words = ["tools", "call", "crm_block", json.dumps({"log": str(log)}), "--policy", policy]
    with subprocess.Popen([sys.executable, "-m", "fumehood", *words]) as host:
        try:
            pid = int(eventually(lambda: log.exists() and log.read_text(), 120))
            assert not is_gone(pid)
        finally:
            host.kill()
    eventually(lambda: is_gone(pid))


def test_the_command_line_lists_them_with_no_noise(tmp_path):
    policy = written(tmp_path, mcp={"crm": STDIO}, tools={"allow": ["crm_add", "crm_find_order"]})
    command = [sys.executable, "-W", "error", "-m", "fumehood", "tools", "list", "--json", "--policy", policy]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    listed = {each["signature"]: each["sends_data"] for each in json.loads(done.stdout)["tools"][1:]}
    assert listed == {
        "crm_add(a: int, b: int = 1) -> int": True,
        "crm_find_order(from_: str, page_size: int | None = ...) -> Any": True,
    }
    assert done.stderr == ""


def test_code_in_a_sandbox_calls_both_kinds(make_policy, remote):
    policy = make_policy(mcp={"crm": STDIO, "erp": remote.at("/mcp")}, tools={"allow": ["crm_*", "erp_add"]})
    with Sandbox(policy) as box:
        assert "tools.crm_add(a: int, b: int = 1) -> int" in box.describe()
        assert ok(box, "tools.erp_add(sum(order['units'] for order in tools.crm_orders()), b=3)").text == "10"
        assert ok(box, "tools.crm_find_order('x')['got']").text == "{'from': 'x'}"
        assert KEY not in ok(box, "print(tools.crm_about(), tools.crm_orders.__doc__)").stdout
        assert box.run("tools.erp_orders()").status == "denied"


def test_a_model_calls_one_directly(make_policy):
    policy = make_policy(mcp={"crm": STDIO}, tools={"allow": ["crm_add"], "direct": ["crm_add"]})
    with (
        ScriptedServer([Reply(calls=[Call("crm_add", {"a": 41})]), Reply(text="42")]) as model,
        Agent(model="scripted", base_url=model.base_url, policy=policy) as agent,
    ):
        agent.ask("What comes after 41?")
    assert "crm_add" in [each["function"]["name"] for each in model.requests[0]["tools"]]
    assert "42" in model.requests[1]["messages"][-1]["content"]


def test_recorded_results_need_the_server_that_gave_them(remote):
    then = setup_of(session_on(STDIO).gate)
    assert ReplayPolicy(session_on(STDIO).gate).why_unusable(then, "crm_add") is None
    assert "[mcp.crm] is not as it was" in ReplayPolicy(session_on(remote.at("/mcp")).gate).why_unusable(
        then, "crm_add"
    )


def test_a_chain_passes_a_result_on(tmp_path):
    steps = [
        {"name": "first", "tool": "crm_add", "arguments": {"a": 1}},
        {"tool": "crm_add", "computed": {"a": "steps.first.result"}},
    ]
    (tmp_path / "chain.toml").write_text(tomli_w.dumps({"version": 1, "steps": steps}))
    assert Chain.load(tmp_path / "chain.toml").run(policy=Policy(mcp={"crm": STDIO}, tools=ALL)).result == 3


def test_policy_check_and_explain(remote, tmp_path):
    servers = {"crm": remote.at("/mcp"), "erp": script("pass"), "idle": script("pass")}
    path = written(tmp_path, mcp=servers, tools={"allow": ["crm_add", "crm_ordrs", "crm_b*", "erp_*"]})
    found = review(path)
    (problem,) = found.problems
    assert problem.message == '"crm_ordrs" matches no tool; did you mean crm_orders?'
    warnings = "\n".join(f"{each.key}: {each.message}" for each in found.warnings)
    for expected in (
        "tools.allow: crm_add lets data out",
        "mcp.crm: crm_broken is left out, as its schema cannot be used",
        "mcp.erp.command: runs on the host, outside the sandbox",
        "mcp.erp: its tools were not checked",
        "mcp.idle: has no effect",
    ):
        assert expected in warnings
    assert "it lets data out" in explain(Policy.load(path), "tool", "crm_add").rule
    assert "erp is unavailable" in explain(Policy.load(path), "tool", "erp_add").rule
