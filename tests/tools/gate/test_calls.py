"""The gate without a sandbox."""

import asyncio
import datetime
import itertools
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from fumehood import FumehoodError, Policy, PolicyError, ToolContext, ToolError, UsageError, tool
from fumehood.tools.context import ToolDeniedError
from fumehood.tools.gate import execution
from fumehood.tools.values import Table
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import eventually


def counter(**hints):
    numbers = itertools.count(1)

    @tool(**hints)
    def count(label: str = "") -> int:
        """Count the calls."""
        return next(numbers)

    return count


def raising(*errors, **hints):
    pending = list(errors)

    @tool(**hints)
    def flaky() -> str:
        """Fail for a while."""
        if pending:
            raise pending.pop(0)
        return "done"

    return flaky


def test_permission_comes_from_the_policy_and_the_role(opened, log):
    sections = {"roles": {"guest": {"tools": {"deny": ["count"]}}}}
    count = counter()
    refused = opened(count, sections=sections, role="guest")("count")
    assert (refused.outcome, refused.result) == ("denied", None)
    assert "roles.guest.tools.deny" in refused.error
    assert opened(count, sections=sections)("count").result == 1
    assert "no tool 'other'" in opened(count)("other").error
    assert [(each["subject"], each["role"]) for each in log("denial")] == [
        ("count", "guest"),
        ("other", None),
    ]
    assert [each["outcome"] for each in log("tool")] == ["denied", "ok", "denied"]


@pytest.mark.parametrize("wrong", [{"caller": ""}, {"caller": 7}, {"role": "nobody"}])
def test_wrong_arguments_are_named(opened, wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        opened(**wrong)


def test_the_person_sees_what_will_run_and_cannot_change_it(opened, log):
    def book(day: datetime.date, guests: list[str], nights: int = 1) -> str:
        """Book a room."""
        return f"{day:%A} {guests} {nights}"

    seen = []

    def approve(request):
        seen.append(repr(request.arguments))
        request.arguments["guests"].append("intruder")
        time.sleep(0.4)
        return True

    rules = {"require_approval": ["book"], "limits": {"book": {"timeout": 0.3}}}
    call = opened(book, rules=rules, approve=approve)
    assert call("book", day="soon", guests=[]).outcome == "invalid"
    assert call("book", day="2026-03-02", guests=["王"]).result == "Monday ['王'] 1"
    assert seen == ["{'day': '2026-03-02', 'guests': ['王'], 'nights': 1}"]
    assert [each["outcome"] for each in log("approval")] == ["approved"]


async def refuse_later(request):
    return False


@pytest.mark.parametrize(
    ("approve", "answer"),
    [
        (None, "unanswered"),
        (lambda _: False, "refused"),
        (refuse_later, "refused"),
        (lambda _: "no", "failed"),
        (lambda _: sys.exit(), "failed"),
    ],
)
def test_only_true_approves(opened, log, approve, answer):
    count = counter(approval=True)
    assert opened(count, approve=approve)("count").outcome == "denied"
    assert [each["outcome"] for each in log("approval")] == [answer]
    assert count() == 1


def test_the_wait_for_a_person_can_be_cancelled(opened):
    cancelled, withdrawn, count = CancellationToken(), threading.Event(), counter(approval=True)

    def approve(request):
        cancelled.set()
        request.cancelled.wait(20)
        withdrawn.set()
        return True

    assert opened(count, approve=approve)("count", cancelled=cancelled).outcome == "cancelled"
    assert withdrawn.wait(10)
    assert count() == 1


def test_a_rate_holds_across_one_callers_gates(opened):
    count, rules, asked = counter(approval=True), {"limits": {"co*": {"rate": "2/hour"}}}, []
    options = {"rules": rules, "approve": lambda request: not asked.append(request)}
    results = [opened(count, **options)("count") for _ in range(3)]
    assert [each.outcome for each in results] == ["ok", "ok", "rate_limited"]
    assert "tools.limits.co*.rate (2/hour). Try again in 3," in results[2].error
    assert len(asked) == 2
    assert opened(count, caller="somebody else", **options)("count").ok


def test_rates_and_cached_results_expire(opened):
    call = opened(counter(), rules={"limits": {"*": {"rate": "1/d"}, "count": {"rate": "1/50ms"}}})
    eventually(lambda: call("count").result == 3)
    call = opened(counter(cache=0.05))
    eventually(lambda: call("count").result == 3)


@pytest.mark.parametrize("limit", [{"rate": "fast"}, {"rate": 10}, {"rate": "0/s"}, {"rate": "1/0s"}])
def test_a_wrong_rate_names_the_right_form(limit):
    with pytest.raises(PolicyError, match="10/min"):
        Policy(tools={"limits": {"x": limit}})


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "outcome", "words"),
    [
        (ToolError("No such city."), "error", "No such city."),
        (ToolDeniedError("Not that host.", rule="http.allow"), "denied", "Not that host."),
        (SystemExit(3), "error", "fail failed: SystemExit: 3"),
        (KeyboardInterrupt(), "error", "fail failed: KeyboardInterrupt"),
        (UnprintableError(), "error", "fail failed: UnprintableError"),
        (GeneratorExit(), "error", "fail failed: GeneratorExit"),
        (asyncio.CancelledError(), "error", "fail failed: CancelledError"),
    ],
)
def test_no_exception_escapes(opened, is_async, error, outcome, words):
    def now() -> None:
        raise error

    async def later() -> None:
        raise error

    result = opened(tool(name="fail", description="Fail.")(later if is_async else now))("fail")
    assert (result.ok, result.outcome, result.error) == (False, outcome, words)


def test_only_idempotent_tools_are_tried_again(opened):
    def ends_well(*errors, retries=1, **hints):
        return opened(raising(*errors, **hints), rules={"limits": {"*": {"retries": retries}}})("flaky").ok

    assert ends_well(ConnectionError(), idempotent=True)
    assert ends_well(ToolError("Busy.", retryable=True), idempotent=True)
    assert not ends_well(ConnectionError(), ConnectionError(), idempotent=True)
    assert not ends_well(ConnectionError(), idempotent=True, retries=0)
    assert not ends_well(ToolError("No such city."), idempotent=True)
    assert not ends_well(ToolError("Busy.", retryable=True))


def test_a_timeout_tells_the_tool_and_covers_lazy_rows(opened):
    told = threading.Semaphore(0)

    async def sleeps() -> None:
        """Sleep."""
        try:
            await asyncio.sleep(30)
        finally:
            told.release()

    def stalls(context: ToolContext) -> Table:
        """Stall after a row."""

        def rows():
            yield [1]
            context.cancelled.wait(30)
            told.release()

        return Table(["n"], rows())

    call = opened(sleeps, stalls, rules={"limits": {"*": {"timeout": "100ms"}}})
    for name in ("sleeps", "stalls"):
        assert call(name).outcome == "timeout"
        assert told.acquire(timeout=10)


def test_tools_that_never_stop_do_not_hold_up_the_exit():
    program = """if True:
        import asyncio, time
        from fumehood import Policy, tool
        from fumehood.session.session import Session
        from fumehood.tools.context import CallContext
        @tool(description="Hang.", timeout=0.1)
        def hang() -> None: time.sleep(600)
        @tool(description="Hang.", timeout=0.1)
        async def hang_later() -> None: await asyncio.to_thread(time.sleep, 600)
        session = Session(Policy(), tools=[hang, hang_later])
        for name in ("hang", "hang_later"):
            print(session.call_tool(name, {}, CallContext("command")).outcome)
        session.close()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("timeout\ntimeout\n", "")


def test_the_cache_crosses_no_caller_policy_or_tool(opened, log):
    count = counter(cache="1h")

    def shop(password):
        return {"databases": {"shop": {"url": f"postgresql://ann:{password}@localhost/shop"}}}

    assert [opened(count)("count").result for _ in range(2)] == [1, 1]
    assert [each["cached"] for each in log("tool")] == [False, True]
    assert opened(count)("count", label="x").result == 2
    assert opened(count, caller="somebody else")("count").result == 3
    assert [opened(count, sections=shop(word))("count").result for word in ("first-one", "other-one")] == [
        4,
        5,
    ]
    assert opened(count, rules={"limits": {"count": {"cache": 0}}})("count").result == 6
    namesake = counter(cache="1h")
    namesake()
    assert opened(namesake)("count").result == 2


def test_the_cache_is_bounded_and_spares_failures_and_side_effects(opened, monkeypatch):
    call = opened(raising(ToolError("Not yet."), cache="1h"))
    assert [call("flaky").ok for _ in range(2)] == [False, True]
    call = opened(counter(), rules={"limits": {"*": {"cache": "1h"}}})
    assert [call("count").result for _ in range(2)] == [1, 2]
    monkeypatch.setattr(execution, "_entries", execution._new_cache(2500))
    call = opened(counter(cache="1h"))
    assert [call("count", label=label).result for label in "abacab"] == [1, 2, 1, 3, 1, 4]


def test_results_errors_and_the_log_are_redacted_before_any_cut(opened, log):
    def echo(text: str, fail: bool = False) -> dict[str, str]:
        """Repeat."""
        if fail:
            raise ValueError(text)
        return {"said": text}

    sections = {
        "model": {"api_key": "sk-very-secret"},
        "privacy": {"redact": [r"1[3-9]\d{9}"]},
        "agent": {"max_output_chars": 200},
    }
    call = opened(echo, rules={"direct": ["echo"]}, sections=sections)
    text = "sk-very-secret 电话13812345678。" * 50
    assert call("echo", text=text).result == {"said": "[redacted] 电话[redacted]。" * 50}
    cut = call("echo", origin="model", text=text).result
    assert len(cut) <= 200
    assert "characters cut" in cut
    for shown in (cut, call("echo", text=text, fail=True).error, log.path.read_text("utf-8")):
        assert "电话[redacted]" in shown
        assert "sk-" not in shown
        assert "电话1" not in shown


def test_a_call_that_cannot_be_recorded_does_not_run(opened, tmp_path):
    count = counter()
    with pytest.raises(FumehoodError, match="audit"):
        opened(count, sections={"audit": {"path": str(tmp_path)}})("count")
    assert count() == 1


def test_calls_are_counted_under_no_name_that_a_caller_chose(opened):
    counted = []
    metrics = SimpleNamespace(count=lambda *given, cached, retries: counted.append((*given[:3], cached)))
    call = opened(counter(name="measured", cache="1h"), metrics=metrics)
    for name in ("measured", "measured", "made_up"):
        call(name)
    assert counted == [
        ("measured", "command", "ok", False),
        ("measured", "command", "ok", True),
        ("(other)", "command", "denied", False),
    ]
