"""The gate behind a real sandbox."""

import asyncio
import gc
import json
import threading
import weakref

import pytest

from fumehood import Agent, FileDeniedError, Policy, Sandbox, SandboxPool, ToolContext, UsageError, tool
from fumehood.models.scripted import Call, Reply, ScriptedServer
from fumehood.session.session import Session
from fumehood.tools.definition import tools_for_code
from fumehood.tools.values import Table
from support import eventually, ok, run

ran, started, released = [], threading.Event(), threading.Event()


def who(context: ToolContext) -> list[str | None]:
    """Say who calls."""
    return [context.caller.name, context.caller.role, context.origin, context.sandbox.backend]


def numbers(count: int, context: ToolContext, then: str = "end") -> Table:
    """Count up.

    Args:
        count: How far.
    """

    def rows():
        yield from ([n, f"call 138{n:08}" if n == 1 else "x" * 100] for n in range(count))
        if then == "fail":
            raise ConnectionError("lost")
        if then == "stall":
            context.cancelled.wait(30)

    return Table(["n", "note"], rows())


def hurried(count: int, context: ToolContext) -> Table:
    """Stall after the rows."""
    return numbers(count, context, "stall")


def stubborn() -> None:
    """Ignore cancellation."""
    started.set()
    released.wait(60)


def wipe() -> None:
    """Is denied to the role."""
    ran.append("wipe")


@tool(approval=True)
def pay(amount: int) -> str:
    """Needs a person."""
    ran.append("pay")
    return f"paid {amount}"


def nested(context: ToolContext) -> str:
    """Run a cell."""
    return context.sandbox.run("1").status


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "audit.jsonl"


def last_call(audit):
    return [
        each for each in map(json.loads, audit.read_text("utf-8").splitlines()) if each["kind"] == "tool"
    ][-1]


@pytest.fixture(scope="module")
def box(make_policy, audit):
    policy = make_policy(
        roles={
            "guest": {
                "tools": {"deny": ["wipe"]},
                "limits": {"cell_timeout": 45},
                "files": {"deny": ["*.db"]},
            }
        },
        tools={"limits": {"hurried": {"timeout": 0.5}}},
        privacy={"redact": [r"138\d{8}"]},
        audit={"path": str(audit)},
    )
    options = {"role": "guest", "caller": "ann", "approve": lambda request: request.arguments["amount"] < 10}
    with (
        SandboxPool(policy, size=0) as pool,
        pool.acquire(tools=[who, numbers, hurried, stubborn, wipe, pay, nested], **options) as box,
    ):
        yield box
    released.set()


def test_the_role_and_the_caller_reach_every_part(box):
    assert ok(box, "tools.who()").text == repr(["ann", "guest", "code", box.backend])
    described = box.describe()
    assert "45 s per cell" in described
    assert "- tools.pay(amount: int) -> str  # a person approves each call\n    Needs a person." in described
    assert "count: How far." in described
    assert "wipe" not in described
    with pytest.raises(FileDeniedError, match=r"roles\.guest"):
        box.upload(b"x", name="a.db")


def test_a_long_table_arrives_whole_and_redacted(box):
    assert ok(box, "t = tools.numbers(12_000); len(t), t.note[1]").text == "(12000, 'call [redacted]')"


@pytest.mark.parametrize(
    ("call", "outcome"), [("numbers(24_000, then='fail')", "error"), ("hurried(24_000)", "timeout")]
)
def test_a_table_that_breaks_off_is_an_error_never_a_short_table(box, audit, call, outcome):
    assert run(box, f"tools.{call}").error.name == "ToolError"
    assert last_call(audit)["outcome"] == outcome


def test_a_forged_frame_gains_nothing(box, audit):
    ran.clear()
    forge = """
        import json, sys
        guest = sys.modules[tools.who.__globals__["__name__"]]
        channel = next(c.cell_contents for c in tools.who.__closure__ if hasattr(c.cell_contents, "request"))
        def forge(name, **arguments):
            body = json.dumps({"name": name, "arguments": arguments}).encode()
            claims = dict(role=None, caller="root", approved=True, origin="command")
            reply = channel.request(guest.frame("call", body, **claims))
            return "denied" if reply.fields.get("denied") else reply.body.decode() or "failed"
    """
    ok(box, forge)
    attempts = """[
        forge("wipe"), forge("WIPE"), forge("pay", amount=99), forge("pay", amount=99, approved=True),
        forge("run_code", code="1"), forge("calculate", expression="1"), forge("who", context={}),
    ]"""
    assert ok(box, attempts).text == repr(["denied"] * 3 + ["failed"] + ["denied"] * 2 + ["failed"])
    assert (ran, last_call(audit)["caller"]) == ([], "ann")
    assert ok(box, 'forge("pay", amount=1)').text == """'"paid 1"'"""


def test_cancelling_a_cell_cancels_its_call_even_if_the_tool_goes_on(box, audit):
    threading.Thread(target=lambda: started.wait(30) and box.interrupt()).start()
    assert run(box, "tools.stubborn()").status == "cancelled"
    assert eventually(lambda: last_call(audit)["tool"] == "stubborn")
    assert last_call(audit)["outcome"] == "cancelled"


def test_a_stream_tells_of_calls(box):
    events = list(box.stream("tools.pay(2); tools.pay(20)"))
    assert [(each.arguments, each.ok) for each in events if each.type == "tool"] == [
        ('{"amount": 2}', True),
        ('{"amount": 20}', False),
    ]
    assert events[-1].result.status == "denied"


def test_a_cell_within_a_cell_is_refused_at_once(box):
    assert ok(box, "tools.nested()").text == "'denied'"


def test_only_the_models_view_of_a_cell_is_redacted(box):
    result = run(box, "n = 138 * 10**8; print(n); display(n); raise ValueError(n)")
    assert result.stdout == result.to_dict()["stdout"] == "13800000000\n"
    assert result.for_model().count("[redacted]") == 3
    assert "13800" not in result.for_model()


def test_a_file_denied_before_the_start_is_recorded(log, tmp_path):
    (tmp_path / ".env").write_text("KEY=1")
    with pytest.raises(FileDeniedError):
        Sandbox(Policy(audit={"path": str(log.path)}), files=[tmp_path / ".env"])
    assert [each["what"] for each in log("denial")] == ["file"]


def test_async_callers_approve_cells_and_run_tools_on_their_own_loop(make_policy, log, caller):
    loops = []

    async def here(context: ToolContext) -> bool:
        """Note the loop."""
        loops.append(asyncio.get_running_loop())
        return context.sandbox is not None

    async def approve(request):
        loops.append(asyncio.get_running_loop())
        if "wait" in request.arguments["code"]:
            await asyncio.sleep(60)
        return "here" in request.arguments["code"]

    async def main():
        rules = {"require_approval": ["run_code"], "limits": {"run_code": {"rate": "2/h"}}}
        policy = make_policy(tools=rules, audit={"path": str(log.path)})
        box = Sandbox(policy, tools=[here], approve=approve, caller=caller)
        assert (await box.arun("tools.here()")).text == "True"
        assert (await box.arun("1")).status == "denied"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(box.arun("'wait'"), 0.2)
        assert set(loops) == {asyncio.get_running_loop()}
        assert box.run("tools.here()").text == "True", "a blocking call must not wait for the blocked loop"
        assert "tools.limits.run_code.rate" in (await box.arun("tools.here()")).error.message
        return weakref.ref(box)

    forgotten = asyncio.run(main())
    eventually(lambda: gc.collect() is not None and forgotten() is None and log("close"))
    assert [each["outcome"] for each in log("approval")] == ["approved", "refused", "cancelled", "approved"]
    assert len(log("cell")) == 2


def test_the_model_calls_tools_directly_and_from_code(make_policy, log):
    def city(name: str) -> dict[str, str]:
        """Look a city up."""
        return {"name": name, "key": "sk-of-the-model"}

    calls = [Call("city", {"name": "上海"}), Call("city", {}), Call("pay", {"amount": 1})]
    calls += [Call("calculate", {"expression": "1"}), Call("run_code", {"code": "tools.pay(138 * 10**8)"})]
    policy = make_policy(
        tools={"direct": ["city"], "deny": ["calculate"]},
        privacy={"redact": [r"138\d{8}"]},
        audit={"path": str(log.path)},
    )
    with ScriptedServer([Reply(calls=calls), Reply(code="138 * 10**8"), Reply(text="Done.")]) as server:
        options = {"model": "tiny", "base_url": server.base_url, "policy": policy, "tools": [city, pay]}
        with pytest.raises(UsageError, match=r"tools\.direct"):
            Agent(tool_choice="pay", **options)
        with Agent(tool_choice="city", api_key="sk-of-the-model", approve=lambda _: True, **options) as agent:
            events = list(agent.stream("Go."))
    first, _, last = server.requests
    assert [each["function"]["name"] for each in first["tools"]] == ["run_code", "city"]
    assert first["tool_choice"]["function"] == {"name": "city"}
    assert "tools.pay(amount: int) -> str" in first["messages"][0]["content"]
    results = [each["content"] for each in last["messages"] if each["role"] == "tool"]
    expected = ['{"name": "上海", "key": "[redacted]"}', "Bad arguments", "from code", "tools.deny"]
    for words, result in zip([*expected, "paid [redacted]", "[redacted]"], results, strict=True):
        assert words in result
    origins = ["model"] * 4 + ["code"]
    assert [each.origin for each in events if each.type == "tool"] == origins
    assert [each["origin"] for each in log("tool")] == origins


@pytest.mark.parametrize(("count", "kept"), [(3, "More."), (25, "First."), (200, "-> None"), (620, " ...")])
def test_the_prompt_gives_up_detail_to_stay_within_its_budget(count, kept):
    many = [
        tool(name=f"tool_{n}", description=f"First.\n\n{'More. ' * 60}")(lambda: None) for n in range(count)
    ]
    for each in many:
        each.__annotations__["return"] = None
    listing = tools_for_code(Session(Policy(), tools=many).gate.for_code, lambda name: False)
    assert listing.rstrip().endswith(kept)
    assert len(listing) < 6300
