import asyncio
import os
import signal
import threading

import pytest

from fumehood import UsageError
from support import eventually, ok, run

BUSY = """
import contextlib, os, time
def cpu():
    ticks = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # The last checkpoint may be ending.
            ticks += sum(map(int, open(f"/proc/{pid}/stat").read().rsplit(") ", 1)[1].split()[11:13]))
    return ticks
before = cpu(); time.sleep(0.3); cpu() - before > 5
"""
SPIN = "import time\nend = time.time() + 30\nwhile time.time() < end: pass"


@pytest.mark.parametrize(
    "code",
    [
        SPIN,
        "import time; time.sleep(30)",
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SPIN!r}])",
        f"import subprocess, sys, time\nsubprocess.Popen([sys.executable, '-c', {SPIN!r}], start_new_session=True,"
        " preexec_fn=lambda: __import__('signal').signal(2, 1)); time.sleep(30)",
        "import os, time; os.system('python -c \"import time; time.sleep(30)\"'); time.sleep(30)",
        f"import threading\nt = threading.Thread(target=lambda: exec({SPIN!r}, {{}})); t.start(); t.join()",
        f"import multiprocessing\nwith multiprocessing.Pool(2) as p: p.map(exec, [{SPIN!r}])",
        "import asyncio\nawait asyncio.sleep(30)",
    ],
    ids=["loop", "sleep", "child", "daemon", "system", "thread", "pool", "await"],
)
def test_a_timeout_stops_everything_and_keeps_the_variables(box, code):
    ok(box, "x = 1")
    result = run(box, code, timeout=0.5)
    assert (result.status, result.state) == ("timeout", "kept")
    assert "0.5 s" in result.error.message
    assert ok(box, BUSY).text == "False"
    assert ok(box, "x").text == "1"


def test_the_check_for_leftovers_sees_one(open_box):
    box = open_box()
    ok(box, f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {SPIN!r}])")
    assert ok(box, BUSY).text == "True"


def test_printed_text_comes_back_with_the_timeout(box):
    result = run(box, "import time; print('so far', end=''); time.sleep(30)", timeout=0.3)
    assert (result.status, result.stdout) == ("timeout", "so far")
    assert "time.sleep(30)" in result.error.traceback


def test_an_interrupted_await_does_not_resume_later(box):
    run(box, "import asyncio\nlate = False\nawait asyncio.sleep(0.5)\nlate = True", timeout=0.2)
    assert ok(box, "await asyncio.sleep(0.5)\nlate").text == "False"


def test_a_timeout_can_only_lower_the_policys(open_box):
    result = open_box(limits={"cell_timeout": "300ms"}).run("import time; time.sleep(30)", timeout=100)
    assert "0.3 s" in result.error.message


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "10s"])
def test_a_senseless_timeout_is_refused(box, timeout):
    with pytest.raises(UsageError, match="above zero"):
        box.run("1", timeout=timeout)


def test_ctrl_c_stops_the_cell_and_then_raises(box):
    with pytest.raises(KeyboardInterrupt):
        for _ in box.stream("x = 2; print('go')\n" + SPIN + "\nx = 3"):
            os.kill(os.getpid(), signal.SIGINT)
    assert ok(box, "x").text == "2"


def test_closing_a_stream_stops_the_cell(box):
    events = box.stream("x = 4; print('go')\n" + SPIN + "\nx = 5")
    next(events)
    events.close()
    assert ok(box, "x").text == "4"


def test_an_interrupt_with_no_cell_running_does_nothing(box):
    box.interrupt()
    assert ok(box, "import time; time.sleep(0.1); 1").text == "1"


def test_cancelling_a_task_stops_its_cell_and_no_other(box):
    async def main():
        events = box.astream("print('go')\nimport time; time.sleep(0.5); 'first'")
        await anext(events)
        waiting = asyncio.create_task(box.arun("never = 1"))
        await asyncio.sleep(0.05)
        waiting.cancel()
        assert [event async for event in events][-1].result.text == "'first'"
        running = asyncio.create_task(box.arun(SPIN + "\nnever = 1"))
        await asyncio.sleep(0.2)
        running.cancel()
        await asyncio.wait([waiting, running])
        assert waiting.cancelled() and running.cancelled()
        return await box.arun("never")

    assert asyncio.run(main()).error.name == "NameError"


def test_threads_take_turns(box):
    results = {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: box.run(f"print({n}); {n}")}))
        for n in range(20)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {n: (r.stdout, r.text) for n, r in results.items()} == {n: (f"{n}\n", str(n)) for n in range(20)}


def test_closing_in_mid_cell_ends_the_cell(open_box):
    box, events = open_box(), []
    thread = threading.Thread(target=lambda: events.extend(box.stream("print('go')\n" + SPIN)))
    thread.start()
    eventually(lambda: events)
    box.close()
    thread.join()
    assert events[-1].result.status == "cancelled"
    with pytest.raises(UsageError, match="closed"):
        box.run("1")
