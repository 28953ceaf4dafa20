import random
import time

import pytest

from cells import EVERY_LIBRARY
from support import eventually, host_processes, ok, run

SEGFAULT = "import ctypes; ctypes.string_at(0)"
HOARD = "blocks = []\nfor _ in range(24): blocks.append(b'x' * 50_000_000)"
DEAF = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(30)"


def crash(box):
    result = run(box, SEGFAULT)
    assert (result.status, result.state) == ("crashed", "rolled_back"), result.for_model()
    return result


@pytest.fixture
def small_box(open_box):
    box = open_box(limits={"memory": "600MiB"})
    if "memory" in box.partial_limits:
        pytest.skip("without a cgroup, running out of memory raises MemoryError and kills nothing")
    return box


@pytest.mark.parametrize(
    ("code", "status", "told"),
    [
        (SEGFAULT, "crashed", "segmentation fault"),
        ("import os; os._exit(3)", "crashed", "status 3"),
        ("import os; os.kill(os.getpid(), 9)", "crashed", "signal 9"),
        ("import os; os.closerange(3, 1000)", "crashed", "exited"),
        (DEAF, "timeout", "ignored the interrupt"),
        ("sum(range(5 * 10**9))", "timeout", "0.3 s"),
    ],
    ids=["segfault", "exit", "kill", "close", "deaf", "c-call"],
)
def test_the_variables_are_as_before_the_cell(box, code, status, told):
    ok(box, "items = [1]; globals().pop('added', None);")
    result = run(box, f"items.append(2); added = 1; print('last words')\n{code}", timeout=0.3)
    assert (result.status, result.state, result.stdout) == (status, "rolled_back", "last words\n")
    assert told in result.for_model() and "as they were before this cell" in result.for_model()
    assert ok(box, "items, 'added' in globals()").text == "([1], False)"


def test_out_of_memory(small_box):
    ok(small_box, "import numpy as np; data = np.arange(20_000_000)")
    for _ in range(2):
        result = run(small_box, HOARD)
        assert (result.status, result.state) == ("out_of_memory", "rolled_back")
        assert "600 MiB" in result.error.message and "checkpoint=False" not in result.for_model()
        assert ok(small_box, "int(data.sum()), 'blocks' in globals()").text == "(199999990000000, False)"


def test_memory_that_fills_slowly_ends_in_a_kill_and_not_in_thrashing(small_box):
    ok(
        small_box,
        "import mmap, numpy as np; x = 1; file = open('/mnt/scratch/hot', 'w+b', 0); file.write(bytes(2**23))",
    )
    code = """
        hot, blocks = mmap.mmap(file.fileno(), 0), [np.ones(65_000_000)]
        for _ in range(2000): blocks.append(b"x" * 100_000); hot[::4096]
    """
    result = run(small_box, code)
    assert (result.status, result.state) == ("out_of_memory", "rolled_back")
    assert ok(small_box, "x").text == "1"


def test_a_kill_that_the_checkpoint_caused_says_so(small_box):
    ok(small_box, "import numpy as np; x = np.ones(44_000_000)")
    result = run(small_box, "x += 1")
    assert (result.status, result.state) == ("out_of_memory", "rolled_back")
    assert "checkpoint=False" in result.for_model()
    assert ok(small_box, "float(x.max())").text == "1.0"
    ok(small_box, "x += 1", checkpoint=False)
    crash(small_box)
    assert ok(small_box, "float(x.min())").text == "2.0"
    assert run(small_box, "# checkpoint=False\n" + SEGFAULT).state == "lost"


def test_the_policy_can_turn_checkpoints_off(open_box):
    box = open_box(sandbox={"checkpoints": False})
    ok(box, "x = 1")
    assert len(host_processes(box)) == 2
    assert run(box, SEGFAULT).state == "lost"
    assert run(box, "x").error.name == "NameError"


def test_the_first_cell_and_a_killed_checkpoint(open_box):
    box = open_box()
    crash(box)
    ok(box, "x = 1")
    assert run(box, f"import os, time; os.kill(-1, 9); time.sleep(0.1); {SEGFAULT}").state == "lost"
    assert run(box, "x").error.name == "NameError"


def test_a_death_between_cells_is_reported_by_the_next(open_box):
    box = open_box()
    ok(box, "x = 1")
    eventually(lambda: len(host_processes(box)) == 3)
    worker = host_processes(box)[1]
    worker.kill()
    eventually(lambda: not worker.is_running())
    result = ok(box, "1")
    assert result.state == "rolled_back" and "Before this cell" in result.notes[0]
    assert ok(box, "x").text == "1"


def test_every_library_works_after_a_recovery(open_box):
    box = open_box()
    ok(box, EVERY_LIBRARY)
    ok(
        box,
        """
        import concurrent.futures, multiprocessing, random, sqlite3, asyncio
        pd.DataFrame({"a": np.arange(10**6)}).to_parquet("/tmp/big.parquet", row_group_size=50_000)
        con = duckdb.connect()
        for db in (duckdb, con): db.sql("create table t as select * from '/tmp/big.parquet'")
        lite = sqlite3.connect("/tmp/lite.db"); lite.execute("create table t as select 1")
        threads = concurrent.futures.ThreadPoolExecutor(2); list(threads.map(abs, range(9)))
        log = open("/tmp/log", "w"); log.write("a"); log.flush()
        points = np.random.rand(5000, 8); KMeans(4, n_init=1).fit(points)
        random.seed(1); await asyncio.sleep(0)
        """,
    )
    assert "did not survive" not in crash(box).for_model()
    after = """
        assert random.random() == random.Random(1).random()
        for db in (duckdb, con):
            assert db.sql("select count(*) from t join '/tmp/big.parquet' using (a)").fetchone() == (10**6,)
            assert db.sql("select current_setting('threads')").fetchone() == (os.cpu_count(),)
        con.close(); KMeans(4, n_init=1).fit(points); points @ points.T
        assert len(pd.read_parquet("/tmp/big.parquet")) == 10**6 and lite.execute("select * from t").fetchone() == (1,)
        assert list(threads.map(abs, [-1])) == [1] and await asyncio.sleep(0, True)
        with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-2]) == [2]
        log.write("b"); log.close(); assert open("/tmp/log").read() == "ab"
    """
    ok(box, "import os")
    assert ok(box, after).stderr == ""
    result = ok(box, EVERY_LIBRARY)
    assert result.stderr == "" and "image/png" in result.displays[0]


def test_polars_works_after_each_recovery(open_box):
    box = open_box()
    ok(
        box,
        "import polars as pl; df = pl.DataFrame({'a': range(10**6)}).with_columns(k=(pl.col('a') % 7).cast(str).cast(pl.Categorical))",
    )
    queries = """
        df.lazy().sink_parquet("/tmp/a.parquet"); df.write_csv("/tmp/a.csv")
        for source in (df.lazy(), pl.scan_parquet("/tmp/a.parquet"), pl.scan_csv("/tmp/a.csv")):
            for engine in ("in-memory", "streaming"):
                assert source.sort("a").group_by("k").len().collect(engine=engine)["len"].sum() == 10**6
    """
    for _ in range(2):
        ok(box, queries)
        assert "did not survive" not in crash(box).for_model()
    ok(box, queries)


def test_what_cannot_survive_is_named_and_fails_at_once(open_box):
    box = open_box()
    ok(
        box,
        """
        import asyncio, concurrent.futures as cf, duckdb, multiprocessing, socket, subprocess, sys, tempfile, threading, time
        pool = multiprocessing.Pool(1); pending = pool.apply_async(time.sleep, [50]); rows = pool.imap(abs, [1])
        processes = cf.ProcessPoolExecutor(1); processes.submit(abs, 1).result()
        future = cf.ThreadPoolExecutor(1).submit(time.sleep, 50)
        child = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, bufsize=0)
        nested = {"ends": socket.socketpair()}
        scratch = tempfile.TemporaryFile(buffering=0)
        thread = threading.Thread(target=time.sleep, args=[50]); thread.start()
        task = await asyncio.sleep(0, asyncio.ensure_future(asyncio.sleep(50)))
        stored = duckdb.connect("/tmp/stored.duckdb"); stored.sql("create table t as select 1")
        fine = [1]
        """,
    )
    uses = {
        "pool": "pool.map(abs, [1])",
        "pending": "pending.get()",
        "rows": "list(rows)",
        "processes": "processes.submit(abs, 1)",
        "future": "future.result()",
        "child": "assert child.wait() == -9; child.stdin.write(b'x')",
        "nested": "nested['ends'][0].recv(1)",
        "scratch": "scratch.read()",
        "thread": "thread.join(); thread.start()",
        "task": "await task",
        "stored": "stored.sql('from t')",
    }
    result = run(box, f"stored.sql('insert into t values (2)'); stored.sql('checkpoint'); {SEGFAULT}")
    named = result.notes[-1].partition(": ")[2].split(", ")
    assert {each.split()[0] for each in named} == set(uses)
    for code in uses.values():
        used = run(box, code)
        assert used.status == "error" and used.error.name != "AssertionError", code
    assert (
        ok(box, "duckdb.connect('/tmp/stored.duckdb').sql('select count(*) from t').fetchone()").text
        == "(2,)"
    )
    ok(box, f"del {', '.join(uses)}; import gc; gc.collect()")


def test_a_checkpoint_changes_nothing_that_a_cell_can_see(open_box):
    box = open_box()
    assert run(box, "import os; 1").ok and run(box, "os.wait()").error.name == "ChildProcessError"
    # A pod has only Unix sockets. An abstract name, like a port, is taken for as long as anyone holds it open.
    ok(
        box,
        "address, family = " + ("'\\0server', 1" if box.backend == "kubernetes" else "('127.0.0.1', 0), 2"),
    )
    ok(
        box,
        """
        import fcntl, socket, subprocess, sys, tempfile
        child = subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE)
        locked = open("/tmp/lock", "w"); fcntl.flock(locked, fcntl.LOCK_EX)
        server = socket.create_server(address, family=family); address = server.getsockname()
        free = os.statvfs("/tmp").f_bfree; large = tempfile.TemporaryFile(); large.write(bytes(10**7))
        """,
    )
    ok(
        box,
        """
        child.stdin.close(); assert child.wait() == 0
        locked.close(); fcntl.flock(open("/tmp/lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        server.close(); socket.create_server(address, family=family).close()
        large.close(); assert os.statvfs("/tmp").f_bfree == free
        """,
    )
    ok(
        box,
        "import threading; go = threading.Event(); thread = threading.Thread(target=go.wait); thread.start()",
    )
    assert ok(box, "thread.is_alive()").text == "True"


def test_a_checkpoint_that_cannot_be_made_is_reported_and_the_last_one_stays(open_box):
    box = open_box(limits={"processes": 24})
    ok(box, "import contextlib, threading; x = 1; release = threading.Event()")
    fill = """
        x = 2
        with contextlib.suppress(RuntimeError):
            for _ in range(40): threading.Thread(target=release.wait).start()
    """
    ok(box, fill)
    result = ok(box, "x")
    assert (result.text, result.state) == ("2", "kept") and "limits.processes" in result.notes[0]
    assert "before the previous 2 cells" in crash(box).for_model()
    result = ok(box, "x")
    assert (result.text, result.notes) == ("1", [])


@pytest.mark.parametrize("when", ["before", "after_in_child"])
def test_a_fork_handler_that_hangs_costs_nothing(open_box, when):
    box = open_box()
    ok(
        box,
        f"""
        import os, threading, time
        threading.Thread(target=time.sleep, args=[50]).start()
        x = 1; os.register_at_fork({when}=lambda: time.sleep(50))
        """,
    )
    assert ok(box, "x += 1; x", timeout=0.5).text == "2"
    crash(box)
    assert ok(box, "x").text == "2"


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=query).start(); time.sleep(0.2)",
        "signal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.setitimer(0, 0.3)\n"
        "with contextlib.suppress(RuntimeError): query()",
    ],
    ids=["background", "abandoned"],
)
def test_a_running_query_puts_the_checkpoint_off(open_box, start):
    box = open_box()
    ok(
        box,
        """
        import contextlib, duckdb, signal, threading, time
        con = duckdb.connect(); con.sql("set threads = 2; create table t as select range a from range(500000)")
        query = lambda: con.execute("select sum(hash(a.a, b.a)) from t a, t b")
        """,
    )
    ok(box, f"x = 1\n{start}")
    result = ok(box, "con.interrupt(); time.sleep(0.5); x")
    assert (result.text, result.state) == ("1", "kept") and "would not pause" in result.notes[0]
    assert ok(box, "x = 2").notes == []
    crash(box)
    assert ok(box, "x, con.sql('select count(*) from t').fetchone()").text == "(2, (500000,))"


def test_a_checkpoint_that_hangs_for_good_leaves_the_one_before(open_box):
    box = open_box()
    ok(box, "import os, threading, time; x = 1")
    ok(
        box,
        """
        threading.Thread(target=time.sleep, args=[50]).start()
        x = 2; os.register_at_fork(before=lambda: sum(range(10**10)))
        """,
    )
    result = run(box, "x = 3", timeout=0.1)
    assert result.state == "rolled_back" and "hung while making its checkpoint" in result.notes[0]
    assert "before the previous cell" in result.notes[1]
    assert ok(box, "x").text == "1"


def test_two_hundred_failures_among_five_hundred_cells_leak_nothing(open_box):
    box = open_box(limits={"memory": "128MiB"})
    quick = [
        SEGFAULT,
        "import os; os._exit(1)",
        "import os; os.abort()",
        "import os, time\nif os.fork(): os._exit(1)\ntime.sleep(30)",
        "import os; [os.write(fd, b'not a frame' * 9) for fd in range(3, 30) if os.path.exists(f'/proc/self/fd/{fd}')]",
    ]
    slow = [DEAF] * 2 + ([] if "memory" in box.partial_limits else [HOARD] * 8)
    faults = slow + (quick * 40)[len(slow) :]
    cells = [*faults, *["import sys; sys.exit(1)"] * 20, *["pass"] * 280]
    random.Random(7).shuffle(cells)

    def footprint():
        ok(box, "count")
        time.sleep(0.2)  # The next checkpoint replaces the last one.
        eventually(lambda: len(host_processes(box)) == 3)
        supervisor, worker, _ = (process.memory_info().rss for process in host_processes(box))
        descriptors = ok(
            box, "import os; len(os.listdir('/proc/self/fd')), len(os.listdir('/proc/self/task'))"
        ).text
        return descriptors, worker, supervisor

    ok(box, "count = 0")
    crash(box)
    before, survived = footprint(), 0
    for number, code in enumerate(cells):
        result = run(box, f"count += 1; print({number})\n{code}", timeout=0.2 if code == DEAF else None)
        assert (result.stdout, result.state) == (f"{number}\n", "rolled_back" if code in faults else "kept")
        survived += result.state == "kept"
    after = footprint()
    assert ok(box, "count").text == str(survived) == "300"
    assert after[0] == before[0] and after[1] - before[1] < 8 * 2**20 and after[2] - before[2] < 2 * 2**20
