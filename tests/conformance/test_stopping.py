import asyncio
import os
import signal
import textwrap
import threading
import time

import pytest

from fumehood import Policy, Sandbox, UsageError
from support import eventually, ok, run, sandbox_on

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


WORK = """
import asyncio, concurrent.futures as cf, contextlib, multiprocessing as mp, os, queue, signal, threading, time
def go(): print("go")
def beat(*_):
    with open("/tmp/beats", "a") as file: file.write(".")
def job(*_):
    beat(); time.sleep(0.05); beat()
def forever():
    for _ in range(600): job()
async def ticking():
    for _ in range(600): beat(); await asyncio.sleep(0.05)
beat()
"""
IS_BEATING = (
    "size = os.path.getsize('/tmp/beats'); await asyncio.sleep(0.2); os.path.getsize('/tmp/beats') > size"
)
TABLE = "import duckdb; con = duckdb.connect()\nfor db in (duckdb, con): db.sql('create or replace table t as select range a from range(500000)')"
JOIN = "'select count(*) from t a, t b where a.a + b.a = -1'"
COUNT = "assert [db.sql('select count(*) from t').fetchone() for db in (duckdb, con)] == [(500000,)] * 2"
FEED = "futures = [pool.submit(job) for _ in range(400)]"
# An earlier cell, the cell that is stopped, and what must hold afterwards. One that blocks calls `go` first.
GENTLE = {
    "duckdb": (TABLE, f"go(); duckdb.execute({JOIN}).fetchall()", COUNT),
    "duckdb-in-steps": (
        TABLE,
        "go(); duckdb.sql('select sum(hash(a.a, b.a)) from t a, t b').fetchall()",
        COUNT,
    ),
    "duckdb-connection": (TABLE, f"go(); con.execute({JOIN}).fetchall()", COUNT),
    "duckdb-cursor": (TABLE, f"go(); con.cursor().execute({JOIN}).fetchall()", COUNT),
    "duckdb-relation": (
        TABLE,
        f"go(); con.sql({JOIN}).create('u')",
        COUNT + "; con.sql('create table u (a int)')",
    ),
    "duckdb-thread": (TABLE, f"threading.Thread(target=con.cursor().execute, args=[{JOIN}]).start()", COUNT),
    "executor": ("", f"pool = cf.ThreadPoolExecutor(4); {FEED}", "assert futures[-1].cancelled()"),
    "executor-with": (
        "",
        f"with cf.ThreadPoolExecutor(4) as pool: {FEED}; go()",
        "assert futures[-1].cancelled()",
    ),
    "earlier-executor": (
        "pool = cf.ThreadPoolExecutor(1); pool.submit(int).result()",
        "pool.submit(forever); " + FEED,
        "assert pool.submit(abs, -1).result() == 1",
    ),
    "earlier-consumer": (
        "work = queue.Queue(); threading.Thread(target=lambda: work.get()()).start(); time.sleep(0.1)",
        "work.put(forever)",
        "",
    ),
    "processes": ("", f"pool = cf.ProcessPoolExecutor(2); {FEED}", "assert futures[-1].exception()"),
    "earlier-processes": (
        "pool = cf.ProcessPoolExecutor(2); pool.submit(int).result()",
        FEED,
        "assert futures[-1].exception()",
    ),
    "earlier-pool": (
        "pool = mp.Pool(2)",
        "pending = pool.map_async(job, range(400), 1)",
        "assert pending.ready() and not mp.active_children()",
    ),
    "earlier-thread-pool": (
        "import multiprocessing.pool; pool = mp.pool.ThreadPool(2)",
        "pending = pool.map_async(job, range(400), 1)",
        "assert pending.ready()",
    ),
    "joblib": (
        "from joblib import Parallel, delayed; Parallel(2)(delayed(abs)(n) for n in range(4))",
        "results = Parallel(2, return_as='generator')(delayed(job)() for _ in range(400))",
        "assert Parallel(2)([delayed(abs)(-1)]) == [1]",
    ),
    "joblib-threads": (
        "from joblib import Parallel, delayed",
        "go(); Parallel(2, prefer='threads')(delayed(forever)() for _ in range(4))",
        "",
    ),
    "timer": ("", "timer = threading.Timer(30, forever); timer.start()", "assert not timer.is_alive()"),
    "alarm": ("", "signal.signal(signal.SIGALRM, beat); signal.setitimer(0, 0.01, 0.01)", ""),
    # The task is waiting when the interrupt comes. If it were running, it would end with KeyboardInterrupt.
    "task": (
        "",
        "task = asyncio.create_task(ticking()); await asyncio.sleep(0.05)",
        "assert task.cancelled()",
    ),
    "callback": ("", "asyncio.get_running_loop().call_later(0.6, beat); go(); await asyncio.sleep(30)", ""),
    "own-handler": (
        "",
        "threading.Thread(target=forever).start(); signal.signal(2, lambda *_: 1 / 0)",
        "",
    ),
}


@pytest.fixture(scope="module")
def working_box(backend):
    with Sandbox(Policy(sandbox=sandbox_on(backend))) as box:
        ok(box, WORK)
        yield box


def interrupt_once_it_prints(box, code):
    events = box.stream(textwrap.dedent(code))
    next(events)
    time.sleep(0.2)
    box.interrupt()
    return list(events)[-1].result


def assert_nothing_runs(box):
    assert ok(box, IS_BEATING).text == ok(box, BUSY).text == "False"


@pytest.mark.parametrize(("earlier", "code", "afterwards"), GENTLE.values(), ids=GENTLE)
def test_a_stop_ends_work_in_threads_and_pools(working_box, earlier, code, afterwards):
    box = working_box
    ok(box, f"x = 1\n{earlier}")
    result = interrupt_once_it_prints(box, f"x = 2\n{code}\ngo(); time.sleep(30)")
    assert (result.status, result.state) == ("cancelled", "kept"), result.for_model()
    assert_nothing_runs(box)
    result = ok(box, f"{afterwards}\nx")
    assert (result.text, result.notes) == ("2", [])


def test_an_executor_that_a_stop_leaves_stuck_does_not_hang_the_next_cell(open_box):
    box = open_box(limits={"cell_timeout": "10s"})
    ok(box, "import concurrent.futures as cf, time; pool = cf.ProcessPoolExecutor(1); x = 1")
    ok(box, "pool.submit(int).result()")
    # An interrupt inside `submit` can leave this lock held.
    code = "pool._work_ids.mutex.acquire(); pool._executor_manager_thread_wakeup.wakeup()"
    result = interrupt_once_it_prints(box, f"{code}; print('go', flush=True); time.sleep(30)")
    assert result.status == "cancelled"
    assert ok(box, "pool.shutdown(); x").text == "1"


@pytest.mark.parametrize(
    "target",
    [
        "def target():\n    for _ in range(600):\n        try: time.sleep(0.3); beat()\n        except: pass",
        "import hashlib; target = lambda: hashlib.pbkdf2_hmac('sha256', b'', b'', 10**8)",
        "import polars as pl; t = pl.LazyFrame({'a': range(300_000)})\n"
        "target = t.join(t, how='cross').select((pl.col('a') ^ pl.col('a_right')).sum()).collect\n"
        "target = functools.partial(target, engine='streaming')",
    ],
    ids=["stubborn", "native", "polars"],
)
def test_work_that_will_not_stop_is_rolled_back(working_box, target):
    ok(working_box, f"import functools; x = 1\n{target}")
    code = "x = 2; threading.Thread(target=target).start(); go(); time.sleep(30)"
    result = interrupt_once_it_prints(working_box, code)
    assert (result.status, result.state) == ("cancelled", "rolled_back")
    assert "did not stop" in result.notes[0] and "time.sleep(30)" in result.error.traceback
    assert_nothing_runs(working_box)
    assert ok(working_box, "x").text == "1"


def test_a_stop_spares_the_background_work_of_earlier_cells(open_box):
    box = open_box()
    ok(box, WORK)
    ok(
        box,
        "thread = threading.Thread(target=forever); thread.start(); task = await asyncio.sleep(0, asyncio.create_task(ticking()))",
    )
    ok(box, "pool = cf.ThreadPoolExecutor(1); jobs = [pool.submit(forever), pool.submit(job)]")
    assert run(box, "await asyncio.sleep(30)", timeout=0.2).state == "kept"
    assert ok(box, IS_BEATING).text == "True"
    ok(box, "assert thread.is_alive() and not any(each.done() for each in [task, *jobs])")


def test_a_pool_that_a_stop_ended_is_named_and_fails_at_once(open_box):
    box = open_box()
    ok(box, "import multiprocessing, time; pool = multiprocessing.Pool(1)")
    assert "create them again: pool (Pool)" in run(box, "time.sleep(30)", timeout=0.2).notes[-1]
    assert "not running" in run(box, "pool.map(abs, [1])").error.message


def test_an_interrupt_while_a_pool_starts(open_box):
    box = open_box()
    ok(box, WORK)
    for number in range(30):
        ok(box, f"x = {number}")
        result = run(box, "pool = mp.Pool(4); pool.map(job, range(400))", timeout=0.001 * (number + 1))
        assert result.status == "timeout" and result.state != "lost"
        result = ok(box, "assert not mp.active_children(); x")
        assert (result.text, result.notes) == (str(number), [])
    assert_nothing_runs(box)


def test_a_stop_leaves_no_zombies(open_box):
    box = open_box(limits={"processes": 32})
    fill = """
        import contextlib, subprocess, threading, time
        children = []
        with contextlib.suppress(OSError):
            for _ in range(40): children.append(subprocess.Popen(["cat"], stdin=reader))
        print(len(children)); time.sleep(30)
    """
    ok(box, "import os; reader, writer = os.pipe()")
    assert interrupt_once_it_prints(box, fill).state == "kept"
    result = ok(
        box, "threading.Thread().start(); len(children) > 20, all(child.poll() for child in children)"
    )
    assert (result.text, result.notes) == ("(True, True)", [])
    assert run(box, "os.wait()").error.name == "ChildProcessError"


def test_printed_text_comes_back_with_the_timeout(box):
    result = run(box, "import time; print('so far', end=''); time.sleep(30)", timeout=0.3)
    assert (result.status, result.stdout) == ("timeout", "so far")
    assert "time.sleep(30)" in result.error.traceback


def test_an_interrupted_await_does_not_resume_later(box):
    run(box, "import asyncio\nlate = False\nawait asyncio.sleep(0.5)\nlate = True", timeout=0.2)
    assert ok(box, "await asyncio.sleep(0.5)\nlate").text == "False"


def test_a_timeout_can_only_lower_the_policys(open_box):
    result = open_box(limits={"cell_timeout": "300ms"}).run("import time; time.sleep(30)", timeout=100)
    assert "0.3 s (limits.cell_timeout)" in result.error.message
    assert "100 s was lowered" in result.error.message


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
