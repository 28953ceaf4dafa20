"""The runner's handler for tool calls, and its observer."""

import contextlib
import functools
import json
import threading
import weakref
from types import SimpleNamespace

import pytest

from fumehood import FileDeniedError, Policy
from fumehood_sandbox import backends
from fumehood_sandbox.files.inputs import Inputs
from fumehood_sandbox.runtime.hooks import Denial, ToolFailure, ToolReply, ToolStub
from fumehood_sandbox.runtime.runner import Runner
from support import eventually, sandbox_on

ECHO = ToolStub("echo", "Gives its arguments back.", [("a", "int", None), ("b", "str", "'x'")], "dict")


class Host:
    def __init__(self, backend):
        self.seen = []
        self.waiting, self.released = threading.Event(), threading.Event()
        self.runner = Runner(Policy(sandbox=sandbox_on(backend)))

    def observe(self, *event):
        self.seen.append(event)

    def handle(self, call):
        match call.name:
            case "refuse":
                raise Denial("not for you")
            case "break_down":
                raise ValueError("a private detail")
            case "wait":
                self.waiting.set()
                if call.cancelled.wait(call.arguments["seconds"]):
                    self.released.set()
            case "large":
                return ToolReply("json", self.pieces(**call.arguments))
        return ToolReply("json", [json.dumps(call.arguments).encode()])

    def pieces(self, megabytes, fail=False):
        yield b'"'
        for _ in range(megabytes):
            yield b"x" * 2**20
        if fail:
            raise ToolFailure("the source broke off")
        yield b'"'

    def run(self, code, timeout=None):
        return self.runner.run(self.runner.new_cell(code, timeout, on_tool_call=self.handle))


@pytest.fixture(scope="module")
def host(backend):
    host = Host(backend)
    runner = host.runner
    with contextlib.closing(backends.connect(runner.policy)) as connected, contextlib.closing(runner):
        runner.start(connected)
        runner.bind(Inputs(runner.policy, host.observe), [ECHO], host.observe)
        yield host


def test_tools_have_signatures_and_help(host):
    assert host.run("tools.echo(1, b='销')").text == "{'a': 1, 'b': '销'}"
    shown = host.run("help(tools.echo)").stdout
    assert "echo(a: int, b: str = 'x') -> dict" in shown and ECHO.doc in shown
    assert "the signature is tools.echo(a: int" in host.run("tools.echo(1, 2, 3)").error.message


def test_an_analysts_values_travel_as_json(host):
    values = "[np.int64(2), np.nan, pd.NaT, pd.Timestamp('2025-01-02'), pd.Series([1, 2]), pd.DataFrame({'a': [1]})]"
    result = host.run(f"import numpy as np, pandas as pd; tools.echo({values})['a']")
    assert result.text == "[2, None, None, '2025-01-02T00:00:00', [1, 2], [{'a': 1}]]"
    assert "cannot be sent" in host.run("tools.echo(object())").error.message


def test_denials_and_failures(host):
    denied = host.run("tools.refuse()")
    assert denied.status == "denied" and denied.error.traceback.endswith("\nToolDenied: not for you\n")
    assert host.run("try: tools.refuse()\nexcept ToolError: pass").ok
    failed = host.run("tools.break_down()")
    assert failed.status == "error" and "private" not in failed.for_model()


def test_a_result_larger_than_a_frame_comes_whole_or_not_at_all(host):
    assert host.run("len(tools.large(megabytes=40)) / 2**20").text == "40.0"
    assert host.run("tools.large(megabytes=3, fail=True)").error.message == "the source broke off"


def test_threads_get_their_own_answers(host):
    code = "from concurrent.futures import ThreadPoolExecutor as T\nwith T(40) as t: got = [r['a'] for r in t.map(tools.echo, range(200))]\ngot == list(range(200))"
    assert host.run(code).text == "True"


def test_the_clock_pauses_during_a_call(host):
    assert host.run("tools.wait(seconds=0.8)", timeout=0.4).ok


def test_cancelling_a_cell_cancels_its_call(host):
    host.waiting.clear()
    threading.Thread(target=lambda: host.waiting.wait(20) and host.runner.interrupt()).start()
    assert host.run("tools.wait(seconds=50)").status == "cancelled"
    eventually(host.released.is_set)
    assert host.run("tools.echo(2)").text == "{'a': 2}"


def test_tools_outlast_a_rollback_a_new_worker_and_a_new_sandbox(host):
    check = "tools.echo(3)['a']"
    assert host.run("import os; os._exit(1)").state == "rolled_back" and host.run(check).text == "3"
    assert (
        host.run("# checkpoint=False\nimport os; os._exit(1)").state == "lost" and host.run(check).text == "3"
    )
    host.runner._connection.close("it was ended")
    assert host.run(check).text == "3"


def test_events(host):
    host.seen.clear()
    host.runner.upload(b"x", "a.csv")
    with pytest.raises(FileDeniedError):
        host.runner.upload(b"x", ".env")
    result = host.run("1")
    assert [kind for kind, _ in host.seen] == ["input", "denial", "cell", "result"]
    assert host.seen[3][1]["result"] is result


def test_a_cell_that_cannot_be_observed_does_not_run(host, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(host, "seen", SimpleNamespace(append=lambda _: 1 / 0))
        host.run("ran = 1")
    assert host.run("ran").error.name == "NameError"


def test_a_cell_that_fails_to_start_lets_go_of_its_handler(host, monkeypatch):
    handler = functools.partial(host.handle)
    reference, cell = weakref.ref(handler), host.runner.new_cell("1", on_tool_call=handler)
    monkeypatch.setattr(host, "seen", SimpleNamespace(append=lambda _: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        host.runner.run(cell)
    del handler
    assert reference() is None
