"""Running code with E2B's SDKs: output, errors, languages and contexts."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import e2b_code_interpreter
import httpx2
import pytest
from e2b import NotFoundException, SandboxException, TimeoutException

from fumehood import Output
from fumehood.server.e2b.execution import Execution

WAIT = "import time\nprint('began', flush=True)\ntime.sleep(100)"


@pytest.fixture
def box(client):
    """A sandbox of the sync SDK alone, for what does not depend on the client."""
    return e2b_code_interpreter.Sandbox.create()


def printed(execution):
    assert execution.error is None, execution
    return "".join(execution.logs.stdout)


@pytest.mark.works("e2b.Sandbox.run_code", note="Cells run one at a time, also in different contexts.")
def test_cells_print_count_and_keep_their_variables(sandbox):
    first = sandbox.run_code("import sys\nx = 6\nprint('a\\u2028\\n\\n销')\nprint('b', file=sys.stderr)")
    assert (printed(first), "".join(first.logs.stderr), first.results) == ("a\u2028\n\n销\n", "b\n", [])
    second = sandbox.run_code("x * 7")
    assert (second.text, first.execution_count, second.execution_count) == ("42", 1, 2)
    assert sandbox.run_code("'text'").text == "text"
    assert sandbox.run_code("\n  y = 1\n  y + x\n").text == "7"


def test_output_and_results_arrive_while_the_cell_runs(sandbox, client):
    """The cell goes on only once the caller has both, and has answered with a file."""
    seen = []

    def answer(result):
        seen.append(result.json)
        client.put(f"/v1/sandboxes/{sandbox.sandbox_id}/files/go", content=b"1").raise_for_status()

    code = (
        "import os, time\nprint('one')\ndisplay([2])\nwhile not os.path.exists('go'): time.sleep(0.01)\n1/0"
    )
    sandbox.run_code(
        code,
        on_stdout=lambda output: seen.append(output.line),
        on_result=answer,
        on_error=lambda error: seen.append(error.name),
        timeout=60,
    )
    assert ("".join(seen[:-2]), *seen[-2:]) == ("one\n", [2], "ZeroDivisionError")


def test_printed_text_is_not_split_within_a_line():
    execution = Execution()

    def pieces(*texts):
        for text in texts:
            execution.add(Output("stdout", text))
        return [json.loads(line)["text"] for line in execution.take().splitlines()]

    assert pieces("a", " 1\n", "b", " 2\nc") == ["a 1\nb 2\n"]
    assert pieces(" 3\n", "Working") == ["c 3\n"]
    assert (pieces(), pieces()) == (["Working"], [])


def test_a_slow_reader_loses_nothing(box):
    show = "display({'text/html': str(n % 10) * 2**21}, raw=True)"
    code = f"import time\nfor n in range(12): {show}; time.sleep(0.03)"
    execution = box.run_code(code, on_result=lambda _: time.sleep(0.1))
    assert [result.html for result in execution.results] == [str(n % 10) * 2**21 for n in range(12)]


def test_cells_that_are_sent_together_get_their_own_counts(box):
    with ThreadPoolExecutor(6) as threads:
        executions = list(threads.map(box.run_code, ["n = globals().get('n', 0) + 1; n"] * 12))
    assert sorted((each.execution_count, each.text) for each in executions) == [
        (number, str(number)) for number in range(1, 13)
    ]


def test_an_error_comes_as_it_was_raised(box, client):
    execution = box.run_code("import pandas as pd\ndf = pd.DataFrame({'total': [1]})\ndf['totl']")
    assert (execution.error.name, execution.error.value) == ("KeyError", "'totl'")
    assert execution.error.traceback.endswith("KeyError: 'totl'\n")
    assert "[note]" in (notes := "".join(execution.logs.stderr))
    assert "total" in notes

    code = "class Answer(BaseException): pass\nraise Answer('é\"' * 2_000_000)"
    error = box.run_code(code).error
    assert (error.name, error.value) == ("Answer", 'é"' * 2_000_000)
    assert error.traceback.endswith(f"Answer: {error.value}\n")
    # Other callers get no more than before.
    own = client.post(f"/v1/sandboxes/{box.sandbox_id}/run", json={"code": code}).json()
    assert "characters cut" in own["error"]["message"]


def test_an_error_too_large_to_send_says_that_it_was_cut(box):
    error = box.run_code("kept = 1\nraise ValueError('x' * 20_000_000)").error
    assert (len(error.value), "characters cut" in error.traceback) == (20_000_000, True)
    assert "characters cut" in box.run_code("raise ValueError('\\0' * 6_000_000)").error.value
    assert box.run_code("kept").text == "1"


def test_a_crash_is_an_error_with_a_note_on_the_variables(box):
    box.run_code("x = 1")
    crashed = box.run_code("import ctypes\nx = 2\nctypes.string_at(0)")
    assert (crashed.error.name, "segmentation fault" in crashed.error.traceback) == ("Crash", True)
    assert "Variables and imports are back" in "".join(crashed.logs.stderr)
    assert box.run_code("x").text == "1"


def test_cut_output_says_so(box):
    assert "of output dropped" in printed(box.run_code("print('x' * 20_000_000)"))


def test_the_callers_timeout_interrupts_the_cell(sandbox):
    sandbox.run_code("kept = 1")
    with pytest.raises(TimeoutException):
        sandbox.run_code("import time\ntime.sleep(100)", timeout=1)
    with pytest.raises(TimeoutException):
        sandbox.run_code(WAIT, timeout=1)
    assert sandbox.run_code("kept", timeout=60).text == "1"


@pytest.mark.parametrize("end", ["kill", "pause"])
def test_ending_the_sandbox_under_a_cell_raises_what_e2b_does(box, end):
    ending = threading.Thread(target=getattr(box, end))
    with pytest.raises(TimeoutException, match="was killed"):
        box.run_code(WAIT, on_stdout=lambda _: ending.ident or ending.start())
    ending.join()
    with pytest.raises(TimeoutException, match="was not found"):
        box.run_code("1")


def test_a_revoked_key_ends_its_cell(box, server, client):
    seen = threading.Event()
    execution = box.run_code(
        WAIT, on_stdout=lambda _: seen.is_set() or (seen.set(), server.revoke(client.name))
    )
    assert (execution.error.name, "key" in execution.error.value) == ("SandboxError", True)


def test_a_silent_cell_keeps_its_connection_alive(box):
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2B-Traffic-Access-Token": box.traffic_access_token}
    url, body = f"{os.environ['E2B_SANDBOX_URL']}/execute", {"code": "import time; time.sleep(100)"}
    with httpx2.stream("POST", url, json=body, headers=headers, timeout=60, trust_env=False) as response:
        assert json.loads(next(response.iter_lines())) == {"type": "keepalive"}
    for wrong in ({}, {"code": 1}, {"code": "1", "language": "bash", "context_id": "python"}):
        assert httpx2.post(url, json=wrong, headers=headers, trust_env=False).json()["code"] == 400


def test_the_policy_stops_and_denies_cells_and_the_log_has_them(make_server, point_at, tmp_path):
    roles = {
        "reader": {"tools": {"deny": ["run_code"]}},
        "junior": {"tools": {"require_approval": ["run_code"]}},
    }
    audit = {"path": str(tmp_path / "audit.jsonl")}
    with make_server(limits={"cell_timeout": 2}, roles=roles, audit=audit) as server:
        name = point_at(server).name
        with e2b_code_interpreter.Sandbox.create() as sandbox:
            error = sandbox.run_code(WAIT).error
            assert (error.name, "limits.cell_timeout" in error.value) == ("TimeoutError", True)
            assert "commands.allow" in "".join(sandbox.run_code("!awk 1").logs.stderr)
        for role, reason in (("reader", "roles.reader"), ("junior", "approval")):
            point_at(server, role)
            with e2b_code_interpreter.Sandbox.create() as sandbox:
                denied = sandbox.run_code("print('ran')")
                assert (denied.error.name, denied.logs.stdout, denied.execution_count) == ("Denied", [], None)
                assert reason in denied.error.value
    logged = [line for path in tmp_path.glob("audit*.jsonl") for line in path.read_text().splitlines()]
    assert [line for line in logged if name in line and "time.sleep(100)" in line]


def test_environment_variables_of_a_cell_override_the_sandboxs_for_that_cell(Sandbox):
    sandbox, show = (
        Sandbox.create(envs={"A": "box", "B": "box"}),
        "import os; os.environ['A'], os.environ['B']",
    )
    assert sandbox.run_code(show, envs={"B": "$(cell) 'x'"}).text == """('box', "$(cell) 'x'")"""
    assert sandbox.run_code(show).text == "('box', 'box')"
    assert (
        printed(sandbox.run_code('echo "$A $B"', language="bash", envs={"B": "$(cell)"})) == "box $(cell)\n"
    )
    with pytest.raises(SandboxException, match="400"):
        sandbox.run_code("1", envs={"A=B": "c"})


def test_bash_shares_the_files_and_an_unknown_language_is_refused(sandbox):
    assert printed(sandbox.run_code("echo hi > /home/user/a.txt; wc -c < a.txt", language="bash")) == "3\n"
    assert sandbox.run_code("open('a.txt').read().strip()").text == "hi"
    assert sandbox.run_code("exit 3", language="bash").error
    with pytest.raises(SandboxException, match="Use one of python, bash"):
        sandbox.run_code("int x = 1;", language="java")


@pytest.mark.works(
    "e2b.Sandbox.create_code_context",
    "e2b.Sandbox.list_code_contexts",
    "e2b.Sandbox.restart_code_context",
    "e2b.Sandbox.remove_code_context",
)
def test_a_context_has_its_own_variables_and_folder(sandbox):
    context, shell = sandbox.create_code_context(), sandbox.create_code_context("/home/user/sub", "bash")
    assert [(each.language, each.cwd) for each in (context, shell)] == [
        ("python", "/home/user"),
        ("bash", "/home/user/sub"),
    ]
    listed = sandbox.list_code_contexts()
    assert (listed[0].language, listed[-2:]) == ("python", [context, shell])

    sandbox.run_code("x = 'default'")
    sandbox.run_code("x = 'own'", context=context)
    printed(sandbox.run_code("echo there > note", context=shell))
    assert sandbox.run_code("x + open('sub/note').read().strip()", context=context).text == "ownthere"

    sandbox.restart_code_context(context)
    assert sandbox.run_code("x", context=context).error.name == "NameError"
    assert sandbox.run_code("x").text == sandbox.run_code("x", context=listed[0]).text == "default"

    sandbox.remove_code_context(context.id)
    assert context not in sandbox.list_code_contexts()
    for method in (sandbox.restart_code_context, sandbox.remove_code_context):
        with pytest.raises(NotFoundException, match="no context"):
            method(context)
    with pytest.raises(NotFoundException, match="no context"):
        sandbox.run_code("1", context=context)
    with pytest.raises(SandboxException, match="no language 'java'"):
        sandbox.create_code_context(language="java")


def test_contexts_outlast_a_pause(box):
    box.run_code("x = 5", context=(context := box.create_code_context()))
    box.pause()
    assert box.connect().run_code("x", context=context).text == "5"
