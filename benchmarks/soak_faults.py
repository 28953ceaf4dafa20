"""The faults that `make soak` chooses from, and the code that every sandbox starts with."""
# ruff: noqa: E501 (cells are easier to read on one line)

from dataclasses import dataclass

SETUP = """
import asyncio, concurrent.futures as cf, contextlib, ctypes, glob, hashlib, json, mmap, multiprocessing as mp
import multiprocessing.pool, os, queue, random, resource, signal, sqlite3, subprocess, sys, threading, time
import duckdb, numpy as np

numbers, marks, array = [], [], np.zeros(50_000, dtype=np.int64)
lite = sqlite3.connect(":memory:"); lite.execute("create table numbers (n)")
con = duckdb.connect(); con.execute("create table numbers (n bigint)")
for db in (duckdb, con): db.execute("create table t as select range::int a from range(250000)")
del db
JOIN = "select sum(hash(a.a, b.a)) from t a, t b"
LONG_TASK = "select count(*) from t a, t b where a.a + b.a = -1"
generator = random.Random(0)

def change(n):
    numbers.append(n); array[n % len(array)] += n; generator.random()
    lite.execute("insert into numbers values (?)", [n]); lite.commit()
    con.execute(f"insert into numbers values ({n})")
    write(f"kept-{n % 5}.txt", n)

def write(name, n):
    with open(name, "w") as file: file.write(str(n))

def state():
    copy = random.Random(); copy.setstate(generator.getstate())
    sums = [int(array.sum()), *(db.execute("select sum(n) from numbers").fetchall()[0][0] or 0 for db in (lite, con))]
    files = {name: open(name).read() for name in os.listdir() if name.endswith(".txt")}
    return {"numbers": numbers, "marks": marks, "sums": sums, "random": copy.random(), "files": files}

def leftovers():
    beat()
    size, cpu = os.path.getsize("/tmp/beats"), time.process_time()
    time.sleep(0.04)
    found = {"writes": os.path.getsize("/tmp/beats") > size, "computes": time.process_time() - cpu > 0.015}
    with contextlib.suppress(ChildProcessError): found["children"] = bool(os.waitpid(-1, os.WNOHANG))
    return [name for name in found if found[name]]

def beat(*_):
    with open("/tmp/beats", "a") as file: file.write(".")
def job(*_):
    beat(); time.sleep(0.01)
def forever(*_):
    for _ in range(3000): job()
def stubborn():
    for _ in range(3000):
        try: job()
        except BaseException: pass
async def ticking():
    for _ in range(3000): beat(); await asyncio.sleep(0.01)
def start(target, *args): threading.Thread(target=target, args=args).start()
def wait(): time.sleep(30)
def segfault(): ctypes.string_at(0)
def hoard(): return [b"x" * 50_000_000 for _ in range(20)]
def spawn(code):
    if not os.fork():
        try: code()
        finally: os._exit(0)
def fork_bomb():
    for _ in range(8):
        with contextlib.suppress(OSError): os.fork()
    forever()
def fill(path):
    with open(path, "wb", buffering=0) as file:
        for _ in range(100): file.write(bytes(2**20))
def until_refused(action):
    with contextlib.suppress(OSError, RuntimeError):
        for _ in range(300): action()

class Bomb:
    def __init__(self, action): self.action = action
    def __reduce__(self): return self.action()
"""


@dataclass(frozen=True)
class Fault:
    """One kind of fault.

    `kind` says what the host does, and which statuses are right:
    "stop" ends the cell by a timeout or an interrupt, at a random moment; "crash", "error" and "ok" let it end
    by itself; "later" waits for a death after the cell; "snapshot" takes one that meets the variable `bomb`.
    """

    kind: str
    code: str
    weight: float = 10
    """How often it is chosen. Those that keep a core busy until they are killed are rare."""
    earlier: str = ""
    """Code for the cell before."""
    tidy: str = ""
    """Code that removes what the fault is right to leave behind."""


FEED = "jobs = [pool.submit(job) for _ in range(400)]; wait()"
RESTORE_FILES = (
    "resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)"
)

FAULTS = {
    "sleep": Fault("stop", "wait()"),
    "loop": Fault("stop", "for _ in range(10**9): pass"),
    "print flood": Fault("stop", "for _ in range(10**8): print('x' * 100)", 3),
    "display flood": Fault("stop", "from IPython.display import display\nfor _ in range(10**6): display(1)", 3),
    "long C call": Fault("stop", "sum(range(10**10))", 1),
    "deadlock": Fault("stop", "lock = threading.Lock(); lock.acquire(); lock.acquire()"),
    "await": Fault("stop", "await asyncio.sleep(30)"),
    "asyncio tasks": Fault("stop", "tasks = [asyncio.create_task(ticking()) for _ in range(9)]; await asyncio.sleep(30)"),
    "thread": Fault("stop", "start(forever); wait()"),
    "stubborn thread": Fault("stop", "start(stubborn); wait()", 4),
    "thread in C": Fault("stop", "start(hashlib.pbkdf2_hmac, 'sha256', b'', b'', 10**8); wait()", 1),
    "threads to the limit": Fault("stop", "until_refused(lambda: start(wait)); wait()", 4),
    "timer": Fault("stop", "threading.Timer(0.05, forever).start(); wait()"),
    "interval timer": Fault("stop", "signal.signal(signal.SIGALRM, beat); signal.setitimer(0, 0.01, 0.01); wait()"),
    "thread executor": Fault("stop", f"pool = cf.ThreadPoolExecutor(4); {FEED}"),
    "thread executor in with": Fault("stop", f"with cf.ThreadPoolExecutor(4) as pool: {FEED}"),
    "earlier thread executor": Fault("stop", FEED, earlier="pool = cf.ThreadPoolExecutor(2); pool.submit(int).result()"),
    "process executor": Fault("stop", f"pool = cf.ProcessPoolExecutor(2); {FEED}"),
    "earlier process executor": Fault("stop", FEED, earlier="pool = cf.ProcessPoolExecutor(2); pool.submit(int).result()", tidy="pool.shutdown()"),
    "process pool": Fault("stop", "pool = mp.Pool(3); pool.map(job, range(9000))"),
    "process pool in with": Fault("stop", "with mp.Pool(3) as pool: pool.map(job, range(9000))"),
    "earlier process pool": Fault("stop", "pool.map(job, range(9000))", earlier="pool = mp.Pool(2)", tidy="pool.terminate()"),
    "thread pool": Fault("stop", "pool = mp.pool.ThreadPool(3); pool.map(job, range(9000))"),
    "joblib": Fault("stop", "joblib.Parallel(2, backend='multiprocessing')(joblib.delayed(job)() for _ in range(9000))", 3, earlier="import joblib"),
    "child": Fault("stop", "subprocess.run('while :; do echo >> /tmp/beats; ls > /dev/null; done', shell=True); wait()"),
    "daemon": Fault("stop", "spawn(lambda: (os.setsid(), signal.signal(2, signal.SIG_IGN), spawn(forever))); wait()"),
    "children to the limit": Fault("stop", "until_refused(lambda: subprocess.Popen(['tail', '-f', '/dev/null'])); wait()", 4),
    "fork bomb": Fault("stop", "spawn(fork_bomb); wait()", 2),
    "DuckDB": Fault("stop", "duckdb.execute(JOIN).fetchall()", 4),
    "DuckDB connection": Fault("stop", "con.execute(LONG_TASK).fetchall()", 4),
    "DuckDB cursor": Fault("stop", "con.cursor().execute(JOIN).fetchall()", 4),
    "DuckDB insert": Fault("stop", "con.sql(LONG_TASK).insert_into('numbers')", 4),
    "DuckDB on a thread": Fault("stop", "start(con.cursor().execute, JOIN); wait()", 4),
    "SQLite query": Fault("stop", "lite.execute('with recursive c(n) as (select 1 union all select n + 1 from c) select count(*) from c')", 1),
    "Polars": Fault("stop", "t.join(t, how='cross').select((pl.col('a') ^ pl.col('a_right')).sum()).collect(engine='streaming')", 1,
        earlier="import polars as pl; t = pl.LazyFrame({'a': range(200_000)}); assert t.group_by(pl.col('a') % 3).len().collect().height == 3"),
    "ignored signal": Fault("stop", "signal.signal(2, signal.SIG_IGN); wait()", 4),
    "blocked signals": Fault("stop", "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); wait()", 4, tidy="signal.pthread_sigmask(signal.SIG_SETMASK, [])"),
    "swallowed interrupt": Fault("stop", "stubborn()", 4),
    "handler that raises": Fault("stop", "signal.signal(2, lambda *_: 1 / 0); start(forever); wait()"),
    "handler that exits": Fault("stop", "signal.signal(2, lambda *_: os._exit(1)); wait()"),
    "default handler": Fault("stop", "signal.signal(2, signal.SIG_DFL); wait()"),
    "SIGSTOP": Fault("stop", "os.kill(os.getpid(), signal.SIGSTOP); wait()", 4),
    "segfault": Fault("crash", "segfault()"),
    "segfault on a thread": Fault("crash", "start(segfault); wait()"),
    "segfault beside a pool": Fault("crash", "pool = mp.Pool(2); pool.map_async(forever, range(2)); segfault()"),
    "bus error": Fault("crash", "file = open('/tmp/bus', 'w+b'); file.truncate(9); view = mmap.mmap(file.fileno(), 9); file.truncate(0); view[0]"),
    "abort": Fault("crash", "os.abort()"),
    "os._exit": Fault("crash", "os._exit(3)"),
    "SIGKILL": Fault("crash", "os.kill(os.getpid(), 9)"),
    "SIGTERM": Fault("crash", "os.kill(os.getpid(), 15); wait()"),
    "killed by its child": Fault("crash", "spawn(lambda: (os.kill(os.getppid(), 9), forever())); wait()"),
    "exec": Fault("crash", "os.execv('/bin/sh', ['sh', '-c', 'exit 1'])"),
    "closed descriptors": Fault("crash", "os.closerange(3, 1000)"),
    "bytes on the control socket": Fault("crash", "for fd in range(3, 200):\n    with contextlib.suppress(OSError): os.readlink(f'/proc/self/fd/{fd}').startswith('socket') and os.write(fd, b'x' * 99)\nwait()"),
    "out of memory": Fault("crash", "hoard()", 4),
    "out of memory by degrees": Fault("crash", "held = np.ones(45_000_000), [con.execute('from range(2000000)').fetchnumpy() for _ in range(30)]", 1),
    "full scratch space": Fault("crash", "fill('/mnt/scratch/full'); wait()", 2, tidy="for name in glob.glob('/mnt/scratch/full'): os.remove(name)"),
    "exception": Fault("error", "1 / 0"),
    "recursion": Fault("error", "(lambda f: f(f))(lambda f: f(f))"),
    "sys.exit": Fault("error", "sys.exit(2)"),
    "full disk": Fault("error", "fill('/tmp/full')", tidy="os.remove('/tmp/full')"),
    "no descriptors": Fault("error", "resource.setrlimit(resource.RLIMIT_NOFILE, (3, resource.getrlimit(resource.RLIMIT_NOFILE)[1])); open('/dev/null')", tidy=RESTORE_FILES),
    "killed checkpoint": Fault("ok", "os.kill(-1, 9)"),
    "no room for a checkpoint": Fault("ok", "release = threading.Event(); until_refused(lambda: start(release.wait))", 4,
        tidy="release.set(); time.sleep(0.1)"),
    "hanging fork handler": Fault("ok", "release = threading.Event(); start(release.wait); hang.append(1)", 2,
        earlier="hang = []; os.register_at_fork(before=lambda hang=hang: hang and time.sleep(30))", tidy="hang.clear(); release.set()"),
    "query in the background": Fault("ok", "cursor = con.cursor(); pool = cf.ThreadPoolExecutor(1); query = pool.submit(cursor.execute, JOIN); time.sleep(0.05)", 1,
        tidy="while not cf.wait([query], 0.05).done: cursor.interrupt()"),
    "killed between cells": Fault("later", "timer = threading.Timer(0.3, os.kill, [os.getpid(), 9]); timer.start()"),
    "pickling that raises": Fault("snapshot", "bomb = Bomb(lambda: 1 / 0)", 3),
    "pickling that crashes": Fault("snapshot", "bomb = Bomb(segfault)", 3),
    "pickling that hangs": Fault("snapshot", "bomb = Bomb(wait)", 3),
    "pickling out of memory": Fault("snapshot", "bomb = Bomb(hoard)", 1),
}  # fmt: skip
