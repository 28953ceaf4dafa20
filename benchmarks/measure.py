"""Times fumehood on one backend. Figures are seconds, or MiB where the name says so."""

import collections
import concurrent.futures
import contextlib
import functools
import os
import statistics
import subprocess
import threading
import time
from pathlib import Path

import psutil

from fumehood import Sandbox, SandboxPool
from work import FIRST_RESULT, GIGABYTE, TRIVIAL, median, time_cells, timed

SALES = Path(__file__).parents[1] / "examples" / "sales.csv"
GROUP_BY = """
import time, pandas as pd
for _ in range(2):
    began = time.perf_counter()
    pd.read_csv("large.csv", usecols=["store", "amount"]).groupby("store").amount.sum()
print(time.perf_counter() - began)
"""
CROWD = 100


def run(box, code):
    result = box.run(code)
    assert result.ok, result.for_model()
    return result


@contextlib.contextmanager
def warm_box(policy):
    """With pandas and matplotlib loaded, which makes each checkpoint as costly as it is in real use."""
    with SandboxPool(policy, size=0) as pool, pool.acquire() as box:
        yield box


def first_result(policy):
    samples = []
    with SandboxPool(policy, size=1) as pool:
        for _ in range(9):
            pool.wait_ready()
            time.sleep(0.3)
            began = time.perf_counter()
            with pool.acquire(files=[SALES]) as box:
                run(box, FIRST_RESULT)
                samples.append(time.perf_counter() - began)
    return {"first_result": statistics.median(samples)}


def cells(policy, ipykernel):
    """In short turns with ipykernel, so that a slow minute of the machine hits both."""
    samples = collections.defaultdict(list)
    with warm_box(policy) as box, ipykernel() as theirs:
        sides = {"": functools.partial(time_cells, lambda code: run(box, code).text), "kernel_": theirs}
        for name, before, times, pause in (
            ("apart", TRIVIAL, 10, 0.05),
            ("back_to_back", TRIVIAL, 40, 0),
            ("apart_1gb", GIGABYTE, 10, 0.05),
        ):
            for side in sides.values():
                side(before, 1, 0)
            for _ in range(10):
                for prefix, side in sides.items():
                    samples[prefix + name] += side(TRIVIAL, times, pause)
    return {name: statistics.median(times) for name, times in samples.items()}


def cold(policy):
    starts, closes = [], []
    for _ in range(7):
        began = time.perf_counter()
        box = Sandbox(policy, files=[SALES])
        run(box, FIRST_RESULT)
        starts.append(time.perf_counter() - began)
        closes.append(timed(box.close))
    return {"cold": statistics.median(starts), "close": statistics.median(closes)}


def recovery(policy):
    with warm_box(policy) as box:
        run(box, GIGABYTE + "; objects = [[n] for n in range(10**6)]")

        def crash():
            assert box.run("import os; os._exit(1)").state == "rolled_back"

        return {"recovery": median(crash, 9, pause=0.2)}


def large_file(policy, csv, plain_group_by):
    """Ours and the baselines take turns, so that a slow minute of the machine hits both.

    Each follows an untimed round, since a virtual machine is slow to hand out memory that has lain unused.
    """
    samples, growth = collections.defaultdict(list), []
    copy = csv.with_suffix(".copy")
    os.sync()
    for _ in range(5):
        with Sandbox(policy) as box:
            for name in ("warm_up", "cp"):
                samples[name].append(timed(lambda: subprocess.run(["cp", csv, copy], check=True)))
                copy.unlink()
            with _peak_growth(growth):
                samples["attach"].append(timed(lambda box=box: box.upload(csv)))
            samples["group_by"].append(float(run(box, GROUP_BY).stdout))
        samples["plain_group_by"].append(plain_group_by())
    figures = {name: statistics.median(times) for name, times in samples.items()}
    return figures | {"attach_mib": max(growth) / 2**20}


def tool_call(policy):
    def echo(number: int) -> int:
        """Gives the number back."""
        return number

    with SandboxPool(policy, size=0) as pool, pool.acquire(tools=[echo]) as box:
        plain, calling = [], []
        for _ in range(80):
            for samples, code in ((plain, TRIVIAL), (calling, "tools.echo(2)")):
                time.sleep(0.05)
                samples.append(timed(lambda code=code: run(box, code)))
    cell = statistics.median(plain)
    return {"tool_call": statistics.median(calling) - cell, "plain_cell": cell}


def crowd(policy):
    def converse(number):
        box = boxes[number]
        box.upload(f"n\n{number}\n".encode(), name="mine.csv")
        run(box, "import pandas as pd; mine = int(pd.read_csv('mine.csv').n[0])")
        return sum(run(box, f"mine + {step}").text != str(number + step) for step in range(10))

    with SandboxPool(policy, size=CROWD, max_sandboxes=CROWD) as pool:
        pool.wait_ready()
        with concurrent.futures.ThreadPoolExecutor(CROWD) as threads:
            boxes = list(threads.map(lambda _: pool.acquire(), range(CROWD)))
            wrong = sum(threads.map(converse, range(CROWD)))
        time.sleep(2)
        # Proportional set size counts a page once, however many processes share it.
        used = sum(process.memory_full_info().pss for process in _processes_of(boxes))
    return {"crowd_mib": used / CROWD / 2**20, "crowd_wrong": wrong}


def growth(policy, folder):
    figures = {}
    for count in (100, 1000):
        files = folder / f"files-{count}"
        files.mkdir(exist_ok=True)
        for number in range(count):
            (files / f"{number}.csv").write_text("a\n1\n")
        with warm_box(policy) as box:
            figures[f"attach_{count}"] = timed(lambda box=box, files=files: box.upload(files))
            figures[f"cell_beside_{count}"] = median(lambda box=box: run(box, TRIVIAL), 30, pause=0.05)
            write = f"for n in range({count}): open(f'out-{{n}}', 'w').write('x')"
            figures[f"outputs_{count}"] = median(lambda box=box, write=write: run(box, write), 3)
    with warm_box(policy) as box:
        for megabytes in (10, 100):
            code = f"for _ in range({megabytes} * 100): print('x' * 9999)"
            figures[f"print_{megabytes}"] = median(lambda code=code: run(box, code), 3)
        for count in (300, 3000):
            figures[f"cells_{count}"] = sum(timed(lambda: run(box, TRIVIAL)) for _ in range(count))
    return figures


def _processes_of(boxes):
    names = [box._session.runner._scratch.name for box in boxes]
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            mounts = Path(f"/proc/{process.pid}/mountinfo").read_text()
            if any(name in mounts for name in names):
                yield process


@contextlib.contextmanager
def _peak_growth(results):
    host, done = psutil.Process(), threading.Event()
    samples = [host.memory_info().rss]

    def sample():
        while not done.wait(0.02):
            samples.append(host.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    yield
    done.set()
    thread.join()
    results.append(max(samples) - samples[0])
