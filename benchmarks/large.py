"""Times a join and a sort over a dataset larger than memory, beside DuckDB on the host with the same limits.

Run it alone as `python benchmarks/large.py [--size 10GB] [--backend docker] [--rounds 1]`. The data is kept
in fumehood's cache for the next run.
"""

import argparse
import ast
import statistics
import subprocess
import sys
import tempfile
import time

from fumehood import Policy, Sandbox
from fumehood_sandbox import paths
from fumehood_sandbox.image.environment import ensure_environment
from fumehood_sandbox.units import parse_size

PARTS, ORDERS_PER_CUSTOMER = 10, 10
BYTES_PER_ORDER = 121  # With its share of a customer.
NOTE = " || ".join(f"hex(hash(range, {salt}))" for salt in range(6))
ORDERS = f"""
    SELECT range AS id, (hash(range) % {{customers}})::BIGINT AS customer,
        (hash(range, 'a') % 10_000_000)::BIGINT AS cents, {NOTE} AS note
    FROM range({{first}}, {{last}})
"""
CUSTOMERS = "SELECT range AS customer, hex(hash(range, 'n')) AS name FROM range({customers})"
# It reads every column, and sorts every row. The checksum depends on the order.
QUERY = """
    SELECT count(*), bit_xor(hash(place, id, name, note)) FROM (
        SELECT row_number() OVER (ORDER BY cents, id) AS place, id, name, note
        FROM (SELECT id, customer, cents, hash(note) AS note FROM '{folder}/orders/*.parquet')
        JOIN '{folder}/customers.parquet' USING (customer)
    )
"""
SETTINGS = "SELECT current_setting('memory_limit'), current_setting('threads')"
ON_HOST = """
import ast, sys, time
sys.path.insert(0, sys.argv[1])
import duckdb
connection = duckdb.connect(config=ast.literal_eval(sys.argv[3]))
connection.execute("SET enable_progress_bar = false")
began = time.perf_counter()
print((connection.execute(sys.argv[2]).fetchall(), time.perf_counter() - began))
"""


def on_host(query, **config):
    """Run a query unconfined, with the sandbox's own build of DuckDB. Return its rows and its seconds."""
    root, _ = ensure_environment(Policy().sandbox).mounts[0]
    [libraries] = root.glob("venv/lib/*/site-packages")
    command = [sys.executable, "-I", "-B", "-c", ON_HOST, libraries, query, repr(config)]
    return ast.literal_eval(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


def generate(size):
    """Return a folder with `size` bytes of Parquet, and write it first if it is missing."""
    folder = paths.cache() / "benchmarks" / f"orders-{size}"
    if not (folder / "customers.parquet").exists():
        (folder / "orders").mkdir(parents=True, exist_ok=True)
        rows = size // BYTES_PER_ORDER // PARTS + 1
        customers = rows * PARTS // ORDERS_PER_CUSTOMER
        files = {
            f"orders/part-{part}.parquet": ORDERS.format(
                first=part * rows, last=(part + 1) * rows, customers=customers
            )
            for part in range(PARTS)
        }
        for name, rows_of in (files | {"customers.parquet": CUSTOMERS.format(customers=customers)}).items():
            on_host(f"COPY ({rows_of}) TO '{folder}/draft' (FORMAT parquet, COMPRESSION uncompressed)")
            (folder / "draft").chmod(0o644)
            (folder / "draft").replace(folder / name)
        for each in (folder, folder / "orders"):
            each.chmod(0o755)
    assert sum(file.stat().st_size for file in folder.rglob("*.parquet")) >= size
    return folder


def join_and_sort(backend="docker", size=10 * 10**9, rounds=1):
    """Return the median seconds in a sandbox with the default memory and scratch space, and on the host."""
    folder, inside, outside = generate(size), [], []
    for file in folder.rglob("*.parquet"):  # Or whichever side goes first would wait for the disk.
        with file.open("rb", buffering=0) as data:
            while data.read(2**22):
                pass
    policy = Policy(
        sandbox={"backend": backend},
        limits={"cell_timeout": "1h"},
        datasets={"orders": {"path": str(folder)}},
    )
    with Sandbox(policy) as box:
        memory, threads = ast.literal_eval(
            box.run(f"import duckdb; duckdb.sql({SETTINGS!r}).fetchone()").text
        )
        for _ in range(rounds):
            began = time.perf_counter()
            result = box.run(f"duckdb.sql({QUERY.format(folder='/mnt/datasets/orders')!r}).fetchall()")
            inside.append(time.perf_counter() - began)
            assert result.ok, result.for_model()
            with tempfile.TemporaryDirectory(dir=folder.parent) as spill:
                limits = {"memory_limit": memory, "threads": threads, "temp_directory": spill}
                expected, seconds = on_host(QUERY.format(folder=folder), **limits)
            outside.append(seconds)
            assert ast.literal_eval(result.text) == expected
    return statistics.median(inside), statistics.median(outside)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=parse_size, default="10GB")
    parser.add_argument("--backend", choices=["docker", "bubblewrap"], default="docker")
    parser.add_argument("--rounds", type=int, default=1)
    sandbox, host = join_and_sort(**vars(parser.parse_args()))
    print(f"sandbox {sandbox:.1f} s, host {host:.1f} s, ratio {sandbox / host:.2f}")
