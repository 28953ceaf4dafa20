"""Times a fork beside a pooled first result, and saving and restoring 1 GB of DataFrames beside `cp`."""

import collections
import statistics
import subprocess
import time

from fumehood import SandboxPool
from measure import SALES, run
from work import FIRST_RESULT, timed

# Four tables of 250 MB, with numbers, dates and text.
FRAMES = """
import numpy as np, pandas as pd
def table(seed, rows=5_000_000):
    random = np.random.default_rng(seed)
    return pd.DataFrame({
        "id": np.arange(rows),
        "day": pd.date_range("2020-01-01", periods=rows, freq="s"),
        "price": random.random(rows),
        "units": random.integers(0, 100, rows),
        "store": pd.Series([f"store-{n:04}" for n in range(1000)]).take(random.integers(0, 1000, rows)).array,
    })
tables = [table(seed) for seed in range(4)]
"""
CHECK = "[(len(t), t.price.sum(), t.store.iloc[-1]) for t in tables]"
SMALL_STATE = "import pandas as pd; sales = pd.read_csv('sales.csv'); rate = 0.2\ndef net(x): return x * rate"


def fork(policy):
    """From `fork()` to the fork's first result, in turns with a first result from the same full pool."""
    samples = collections.defaultdict(list)
    with SandboxPool(policy, size=1) as pool:
        for _ in range(9):
            _settle(pool)
            began = time.perf_counter()
            with pool.acquire(files=[SALES]) as box:
                run(box, FIRST_RESULT)
                samples["fork_first_result"].append(time.perf_counter() - began)
                run(box, SMALL_STATE)
                _settle(pool)
                began = time.perf_counter()
                with box.fork() as other:
                    run(other, "net(len(sales))")
                    samples["fork"].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in samples.items()}


def gigabyte(policy, folder):
    """Each step takes turns with a `cp` of the snapshot. The first round is not counted."""
    samples, path, copy = collections.defaultdict(list), folder / "large.snapshot", folder / "large.copy"
    with SandboxPool(policy, size=1) as pool, pool.acquire() as box:
        run(box, FRAMES)
        expected = run(box, CHECK).text
        _settle(pool)
        for _ in range(6):
            samples["save"].append(timed(lambda: box.snapshot(path)))
            began = time.perf_counter()
            with pool.acquire(snapshot=path) as other:
                samples["restore"].append(time.perf_counter() - began)
                assert run(other, CHECK).text == expected
            _settle(pool)
            # A virtual machine is slow to hand out memory that has lain unused, which would flatter us.
            for name in ("snapshot_warm_up", "snapshot_cp"):
                samples[name].append(timed(lambda: subprocess.run(["cp", path, copy], check=True)))
                copy.unlink()
            assert path.stat().st_size >= 10**9
            path.unlink()
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def _settle(pool):
    pool.wait_ready()
    time.sleep(0.3)
