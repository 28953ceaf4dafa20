"""What a session promises to the front ends that share it."""

import contextlib
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import Policy, Sandbox, ToolContext, UsageError, tool
from fumehood.session.session import CellRequest, Session
from fumehood.session.sources import start_sandbox
from fumehood.tools.context import CallContext
from fumehood_sandbox.runtime.cancellation import CancellationToken


@tool(approval=True)
def guarded(label: str) -> str:
    """Return the label."""
    return label


def through_a_cell(context: ToolContext) -> str:
    """Call the guarded tool from a cell of the caller's sandbox."""
    assert isinstance(context.sandbox, Sandbox)
    return context.sandbox.run("tools.guarded('inner')").status


@pytest.fixture(scope="module")
def session(make_policy):
    with Session(make_policy(), tools=[guarded, through_a_cell]) as session:
        session.start()
        yield session


def test_cells_that_share_a_sandbox_each_ask_their_own_approver(session):
    def run(label):
        context = CallContext("api", lambda request: request.arguments == {"label": label} != {"label": "no"})
        return session.run(CellRequest(f"tools.guarded({label!r})"), context).status

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, ["a", "no", "b", "c"])) == ["ok", "denied", "ok", "ok"]


@pytest.mark.parametrize(("approver", "status"), [(lambda _: True, "ok"), (None, "denied")])
def test_a_tools_cell_has_the_approver_of_the_tools_call(session, approver, status):
    assert session.call_tool("through_a_cell", {}, CallContext("api", approver)).result == status


def test_a_token_that_is_already_set_stops_the_cell_before_it_runs(session):
    context = CallContext("api")
    context.cancel.set()
    assert session.run(CellRequest("ran = 1"), context).status == "cancelled"
    assert session.run(CellRequest("'ran' in dir()"), CallContext("api")).text == "False"


def test_a_forgotten_session_gives_its_sandbox_back(make_policy):
    ended = []

    @contextlib.contextmanager
    def source(policy, cancel):
        with start_sandbox(policy, cancel) as runner:
            yield runner
        ended.append(True)

    session = Session(make_policy(), source=source)
    assert session.run(CellRequest("1"), CallContext("api")).ok and not ended
    del session
    gc.collect()
    assert ended


def test_only_a_cell_can_call_as_code():
    with Session(Policy()) as session, pytest.raises(UsageError, match="through a sandbox"):
        session.call_tool("calculate", {"expression": "1"}, CallContext("code"))


def test_an_approver_must_be_a_function():
    with pytest.raises(UsageError, match="approve"):
        Sandbox(Policy(), approve=True)


def test_a_token_calls_back_once_and_only_within_the_block():
    token, calls = CancellationToken(), []
    with token.on_cancel(lambda: calls.append("left")):
        pass
    with token.on_cancel(lambda: calls.append("during")):
        token.set()
        token.set()
    with token.on_cancel(lambda: calls.append("late")):
        assert calls == ["during", "late"]


def test_a_token_with_a_timeout_leaves_its_parent_alone():
    parent = CancellationToken()
    with parent.with_timeout(0.01) as child:
        assert child.wait(20) and not parent.wait(0)
    with parent.with_timeout(600) as child:
        parent.set()
        assert child.is_set()


def test_a_signal_handler_can_set_the_token_that_its_thread_waits_for():
    token = CancellationToken()
    previous = signal.signal(signal.SIGUSR1, lambda *_: token.set())
    try:
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        assert token.wait(20)
    finally:
        signal.signal(signal.SIGUSR1, previous)
