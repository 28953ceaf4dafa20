"""Programs that a caller starts in a sandbox, beside its cells."""

import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import SandboxError, UsageError
from fumehood.audit import log_path
from fumehood.session.files import SandboxFileError, SandboxFiles
from fumehood.session.programs import Exit, ProgramDeniedError, Programs
from fumehood.session.session import Session
from fumehood.tools.context import CallContext
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import eventually, ok, run

# Leaves a process in a session of its own and with no parent, which sleeps under a name that can be found.
DAEMON = "import os, time\nif not os.fork():\n os.setsid()\n os.fork() or (open('/proc/self/comm', 'w').write('{}'), print(), time.sleep(100))\n os._exit(0)\n"
NAMES = "import pathlib\n{p.read_text().strip() for p in pathlib.Path('/proc').glob('[0-9]*/comm')}"


def start(box, *arguments, approve=None, **options):
    return Programs(box._session).start(arguments, CallContext("api", approve), **options)


def python(box, code, **options):
    return start(box, "python", "-c", code, **options)


def finish(program):
    *outputs, end = program.events()
    streams = ("stdout", "stderr")
    return *(b"".join(each.data for each in outputs if each.stream == name) for name in streams), end


def has_process(box, name):
    return f"'{name}'" in eventually(lambda: run(box, NAMES).text)


def records(policy):
    return [json.loads(line) for line in log_path(policy).read_text().splitlines()]


def test_a_program_gets_its_arguments_variables_folder_and_input(open_box):
    box = open_box()
    box._session.runner.env.update(A="sandbox", B="sandbox")
    script = 'echo "$A $B $1"; pwd; cat; echo bad >&2; exit 3'
    program = start(box, "sh", "-c", script, "-", "$(x) 一", env={"B": "own"}, folder="/tmp", has_stdin=True)
    programs = Programs(box._session)
    assert programs.running() == [program] and programs.find(program.pid) is program
    program.send(b"input")
    program.close_stdin()
    assert finish(program) == ("sandbox own $(x) 一\n/tmp\ninput".encode(), b"bad\n", Exit(3, "", "error"))
    assert (programs.running(), programs.find(program.pid)) == ([], None)
    assert finish(start(box, "cat")) == (b"", b"", Exit(0))
    assert finish(start(box, "missing"))[2].code == 127
    assert finish(start(box, "sh", "-c", "kill -INT $$; echo ignored"))[2].code == 130
    with pytest.raises(SandboxFileError) as caught:
        start(box, "ls", folder="missing")
    assert caught.value.errno == errno.ENOENT
    for arguments in ([], ["a\0"], ["ls", "x" * 2**17], ["\ud800"]):
        with pytest.raises(UsageError):
            start(box, *arguments)


def test_a_reader_gets_much_output_whole(box):
    data = bytes(range(256)) * 2**15
    program = start(box, "cat", has_stdin=True)
    threading.Thread(target=lambda: (program.send(data), program.close_stdin())).start()
    assert finish(program) == (data, b"", Exit(0))


def test_unread_output_is_bounded_and_a_later_reader_gets_its_ends(box):
    program = python(box, "print('first', 'x' * 30_000_000, 'last')")
    eventually(lambda: not Programs(box._session).running(), 60)
    stdout, _, end = finish(program)
    assert stdout.startswith(b"first") and stdout.endswith(b"last\n") and len(stdout) < 2 * 2**20
    assert end.code == 0 and "limits.output" in end.note


def test_readers_come_and_go(box):
    program, cancel = start(box, "cat", has_stdin=True), CancellationToken()
    first, second = program.events(cancel), program.events()
    program.send(b"1")
    assert next(first).data == b"1"
    program.send(b"2")
    assert next(second).data == next(first).data == b"2"
    threading.Timer(0.05, cancel.set).start()
    assert list(first) == []
    program.close_stdin()
    assert list(second) == list(program.events()) == [Exit(0)]


def test_what_a_program_writes_reaches_the_host_and_is_not_the_next_cells(open_box):
    box = open_box()
    runner = box._session.runner
    finish(start(box, "sh", "-c", "echo 1 > ended"))
    assert box.download("ended") == b"1\n"
    program = start(
        box, "sh", "-c", "read a; echo 2 > running; read a; echo 3 > late; echo; read a", has_stdin=True
    )
    revision = runner.revision
    program.send(b"\n")
    eventually(
        lambda: len(box.outputs) == 2 and box.download("running") == b"2\n" and runner.revision > revision
    )
    program.send(b"\n")
    next(program.events())
    assert ok(box, "1").files == []
    # A program's end sends a running cell's files too, and they stay the cell's.
    code = "import os, time\nopen('cell', 'w').close()\nwhile not os.path.exists('/tmp/go'): time.sleep(0.01)"
    with ThreadPoolExecutor() as threads:
        cell = threads.submit(box.run, code)
        eventually(lambda: len(box.outputs) == 4)
        finish(start(box, "sh", "-c", ": > /tmp/go"))
    assert [file.name for file in cell.result().files] == ["cell"]
    runner.process.close()
    assert "the sandbox ended" in finish(program)[2].note
    assert finish(start(box, "cat", "ended", "running", "late"))[0] == b"1\n2\n3\n"


def test_a_refusal_is_told_to_the_programs_reader_alone(box):
    for arguments in (["sh", "-c", "id"], ["id"]):
        stdout, _, end = finish(start(box, *arguments))
        assert (stdout, end.outcome) == (b"", "denied") and "commands.allow" in end.note and "id'" in end.note
    assert ok(box, "1").notes == []
    program = start(box, "cat", has_stdin=True)
    assert run(box, "!id").status == "denied"
    program.close_stdin()
    assert finish(program)[2] == Exit(0)


def test_a_kill_or_a_timeout_ends_all_that_a_program_started(open_box):
    box = open_box(commands={"timeout": 3})
    program = python(box, DAEMON.format("killed") + "time.sleep(100)")
    next(program.events())
    eventually(lambda: has_process(box, "killed"))
    program.kill(reason="it is late")
    assert finish(program)[2] == Exit(137, "The program was killed, because it is late.", "cancelled")
    assert not has_process(box, "killed")
    end = finish(python(box, "while True: pass", timeout=0.2))[2]
    assert end == Exit(137, "The program was killed at its time limit of 0.2 s.", "timeout")
    # What a program leaves behind runs on, but only until the policy's limit.
    assert finish(python(box, DAEMON.format("left")))[2] == Exit(0)
    eventually(lambda: has_process(box, "left"))
    assert "3 s (commands.timeout)" in finish(python(box, "import time; time.sleep(100)", timeout=50))[2].note
    eventually(lambda: not has_process(box, "left"))


@pytest.mark.parametrize("fault", ["time.sleep(100)", "os._exit(1)"])
def test_a_stopped_cell_ends_its_own_processes_and_no_programs(open_box, fault):
    box = open_box()
    ok(box, "kept = 1")
    # It starts its daemon during the cell, and the cell's own daemon tries to pass for the program's.
    wait = "import os, time\nwhile not os.path.exists('/tmp/began'): time.sleep(0.01)\n"
    program = python(box, wait + DAEMON.format("programs") + "print(input())", has_stdin=True)
    code = f"""
import contextlib, os, time
if not os.fork():
    with contextlib.suppress(OSError): os.setpgid(0, {program.pid})
    exec({DAEMON.format("cells")!r}); os._exit(0)
open('/tmp/began', 'w').close()
while not {{'cells', 'programs'}} <= eval({NAMES.splitlines()[1]!r}): time.sleep(0.01)
print('both ran')
{fault}"""
    ok(box, "import pathlib")
    result = box.run(code, timeout=2)
    assert result.status in ("timeout", "crashed") and "both ran" in result.stdout
    assert has_process(box, "programs") and not has_process(box, "cells") and ok(box, "kept").text == "1"
    program.send(b"alive\n")
    stdout, _, end = finish(program)
    assert b"alive" in stdout and end == Exit(0)


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"])
def test_code_that_attacks_a_job_costs_only_its_program(box, signal):
    victim, other = (start(box, "cat", has_stdin=True) for _ in range(2))
    ok(box, f"import os, signal; os.kill(os.getsid({victim.pid}), signal.{signal})")
    end = finish(victim)[2]
    assert end.outcome == "crashed" and "killed or stopped" in end.note
    eventually(lambda: ok(box, f"os.path.exists('/proc/{victim.pid}')").text == "False")
    other.close_stdin()
    assert finish(other)[2] == finish(start(box, "ls"))[2] == Exit(0)


def test_a_program_that_uses_up_a_limit_costs_no_cell(open_box):
    box = open_box(limits={"memory": "256MiB", "processes": 32})
    ok(box, "kept = 1")
    if "memory" not in box._session.runner.partial:
        end = finish(python(box, "data = b'x' * 2**29"))[2]
        assert end.outcome == "out_of_memory" and "limits.memory" in end.note
    code = "import os, time\ntry:\n for _ in range(100): os.fork() or (time.sleep(100), os._exit(0))\nexcept OSError: print('full')\ntime.sleep(100)"
    program = python(box, code)
    assert next(program.events()).data.startswith(b"full")
    with pytest.raises(SandboxError, match=r"limits\.processes"):
        start(box, "ls")
    program.kill()
    result = ok(box, "import time; time.sleep(0.05); kept")
    assert (result.text, result.notes, finish(start(box, "ls"))[2]) == ("1", [], Exit(0))


def test_programs_pass_the_gate_and_are_audited_and_counted(policy_for, request):
    counted, asked = [], []

    class Metrics:
        def count(self, tool, origin, outcome, seconds, **_):
            counted.append((tool, origin, outcome))

    def attempt(session, answer):
        context = CallContext("api", lambda call: asked.append(call.arguments) or answer)
        return Programs(session).start(["sh", "-c", "read a"], context, env={"KEY": "hidden"}, has_stdin=True)

    policy = policy_for(tools={"require_approval": ["run_code"], "limits": {"run_code": {"rate": "1/hour"}}})
    # A caller's rate lasts for the process, which may run this on several engines.
    with Session(policy, caller=request.node.name, metrics=Metrics()) as session:
        with pytest.raises(ProgramDeniedError):
            attempt(session, False)
        program = attempt(session, True)
        with pytest.raises(ProgramDeniedError, match="rate"):
            attempt(session, True)
    assert finish(program)[2].note == "The program was ended: the sandbox ended, because it was closed."
    assert [each["code"] for each in asked] == ["sh -c 'read a'"] * 2
    assert counted == [("run_code", "api", outcome) for outcome in ("denied", "rate_limited", "crashed")]
    began, ended = (each for each in records(policy) if each["kind"] in ("program", "exit"))
    assert (began["code"], began["env"]) == ("sh -c 'read a'", ["KEY"])
    assert (ended["program"], ended["outcome"]) == (began["program"], "crashed")
    assert "hidden" not in log_path(policy).read_text()


@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"tools": {"deny": ["run_code"]}}, "tools.deny"),
        ({"python": {"restricted": True}}, "python.restricted"),
    ],
)
def test_a_policy_that_restricts_cells_refuses_programs(open_box, sections, key):
    box = open_box(**sections)
    with pytest.raises(ProgramDeniedError, match=key):
        start(box, "sh", "-c", ": > ran")
    assert SandboxFiles(box._session).list(".") == []
