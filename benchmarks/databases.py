"""Times sql_query against pandas.read_sql, and compares Chinook's answers on the three databases.

python benchmarks/databases.py --data FOLDER_WITH_Chinook_Sqlite.sqlite
"""

import argparse
import contextlib
import json
import os
import runpy
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from fumehood import Policy, Sandbox

SERVERS = Path(__file__).parents[1] / "tests" / "toolkits" / "sql" / "servers.py"
QUERY = "SELECT * FROM sales"
# A key, a whole number with gaps, a decimal, a float, unique text, a category and a zoned time.
SALES = {
    "sqlite": """CREATE TABLE sales AS
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
        SELECT i AS id, nullif(i % 10, 0) AS units, i / 100.0 AS amount, i / 7.0 AS ratio,
        'customer ' || i AS name, '区域' || (i % 8) AS region,
        datetime(1700000000 + i, 'unixepoch') || '+00:00' AS sold FROM n""",
    "postgres": """CREATE TABLE sales AS
        SELECT i AS id, nullif(i % 10, 0) AS units, (i / 100.0)::numeric(12, 2) AS amount,
        i / 7::float AS ratio, 'customer ' || i AS name, '区域' || i % 8 AS region,
        to_timestamp(1700000000 + i) AS sold FROM generate_series(1, {rows}) i""",
    "mariadb": """CREATE TABLE sales (id INT, units INT, amount DECIMAL(12, 2), ratio DOUBLE,
        name VARCHAR(40), region VARCHAR(10), sold TIMESTAMP NULL)
        SELECT seq AS id, nullif(seq % 10, 0) AS units, seq / 100 AS amount, seq / 7e0 AS ratio,
        concat('customer ', seq) AS name, concat('区域', seq % 8) AS region,
        from_unixtime(1700000000 + seq) AS sold FROM seq_1_to_{rows}""",
}
CHINOOK = [
    *(
        f"SELECT * FROM {table} ORDER BY 1, 2"
        for table in """album artist customer employee genre invoice invoiceline mediatype playlist
            playlisttrack track""".split()  # noqa: SIM905
    ),
    "SELECT billingcountry, round(sum(total), 2) FROM invoice GROUP BY 1 ORDER BY min(invoiceid)",
    """SELECT a.name, count(*) FROM artist a JOIN album USING (artistid) JOIN track USING (albumid)
        GROUP BY a.artistid, a.name ORDER BY 2 DESC, a.artistid LIMIT 10""",
    """WITH spent AS (SELECT customerid, round(sum(total), 2) AS amount FROM invoice GROUP BY 1)
        SELECT customerid, amount, rank() OVER (ORDER BY amount DESC) FROM spent ORDER BY 1""",
    """WITH RECURSIVE line(id, depth) AS (SELECT employeeid, 0 FROM employee WHERE reportsto IS NULL
        UNION ALL SELECT employeeid, depth + 1 FROM employee JOIN line ON reportsto = id)
        SELECT * FROM line ORDER BY 1""",
    "SELECT count(*) FROM track t WHERE NOT EXISTS (SELECT 1 FROM invoiceline l WHERE l.trackid = t.trackid)",
    "SELECT count(*), round(sum(total), 2) FROM invoice WHERE invoicedate >= '2023-01-01'",
    """SELECT g.name, round(sum(l.unitprice * l.quantity), 2) FROM invoiceline l JOIN track USING (trackid)
        JOIN genre g USING (genreid) GROUP BY g.genreid, g.name ORDER BY g.genreid""",
    "SELECT count(*), count(composer), max(bytes), sum(milliseconds) FROM track",
]
# SQLite holds decimals as floats and times as text, so values are compared in those forms.
COMPARE = """
import decimal, pandas as pd

def answer(sql, database):
    def common(value):
        if pd.isna(value):
            return None
        if isinstance(value, decimal.Decimal):
            return float(value)
        return str(value) if hasattr(value, "year") else value
    return [list(map(common, row)) for row in tools.sql_query(sql, database).itertuples(index=False)]

answers = [[answer(sql, name) for name in ("sqlite", "postgres", "mariadb")] for sql in queries]
equal = [bool(a) and a == b == c for a, b, c in answers]
rows = sum(len(each[0]) for each in answers)
print(f"Chinook: {sum(equal)} of {len(queries)} answers are equal, over {rows:,} rows.")
print(*(sql for sql, same in zip(queries, equal) if not same), sep="\\n", end="")
"""


def policy_of(databases, **settings):
    """Return a policy that lets code query these databases."""
    declared = {kind: {"url": each.url, "timeout": "10m", **settings} for kind, each in databases.items()}
    return Policy(databases=declared, tools={"allow": ["sql_query"]}, audit={"enabled": False})


def run(box, code):
    """Run code in the sandbox and return its output, or exit if it fails."""
    result = box.run(code)
    if not result.ok:
        sys.exit(result.for_model())
    return result.stdout


def load_chinook(source, database):
    """Copy the tables of Chinook's SQLite file into a database."""
    with contextlib.closing(sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)) as chinook:
        for (table,) in chinook.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = chinook.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
            definition = ", ".join(f"{name} {kind}" for name, kind in columns).replace("NVARCHAR", "VARCHAR")
            if database.kind == "postgres":
                definition = definition.replace("DATETIME", "TIMESTAMP")
            with database.connect() as connection:
                connection.exec_driver_sql(f"CREATE TABLE {table} ({definition})".lower())
                insert = f"INSERT INTO {table.lower()} VALUES ({', '.join(['%s'] * len(columns))})"
                connection.exec_driver_sql(insert, chinook.execute(f"SELECT * FROM {table}").fetchall())


def measure(reader, database, rows):
    """Print the seconds and MiB that one fetch takes. Run it in a fresh process, to isolate its memory."""
    with contextlib.ExitStack() as stack:
        if reader == "pandas":
            import pandas

            # For SQLite, pandas is quickest on the driver's own connection.
            connection = stack.enter_context(database.connect())
            if database.kind == "sqlite":
                connection = connection.connection.driver_connection

            def fetch(sql, count):
                assert len(pandas.read_sql(sql, connection)) == count
        else:
            sys.modules["pyarrow"] = sys.modules["pandas"] = None  # The host needs neither.
            box = stack.enter_context(Sandbox(policy_of({database.kind: database}, row_limit=rows)))

            def fetch(sql, count):
                run(box, f"frame = tools.sql_query({sql!r}); assert len(frame) == {count}")

        fetch(f"{QUERY} LIMIT 10", 10)  # Loads the libraries before the clock starts.
        before, began = psutil.Process().memory_info().rss, time.perf_counter()
        fetch(QUERY, rows)
        seconds = time.perf_counter() - began
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        print(json.dumps([seconds, (peak - before) / 2**20]))


def compare_speed(database, rows, rounds):
    """Print a row of the table: the time and memory of pandas and of fumehood on one database."""
    database.run(SALES[database.kind].format(rows=rows))
    script = [sys.executable, __file__, "--rows", str(rows)]
    results = {"pandas": [], "fumehood": []}
    for _ in range(rounds):
        for reader, figures in results.items():
            command = [*script, "--measure", reader, database.kind, database.url]
            figures.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    base, ours = (statistics.median(seconds for seconds, _ in figures) for figures in results.values())
    base_memory, our_memory = (max(grown for _, grown in figures) for figures in results.values())
    ratios = [mine[0] / theirs[0] for theirs, mine in zip(*results.values(), strict=True)]
    print(
        f"| {database.kind} | {base:.1f} s | {ours:.1f} s | {ours / base:.2f} ({min(ratios):.2f} to "
        f"{max(ratios):.2f}) | {base_memory:.0f} MiB | {our_memory:.0f} MiB |",
        flush=True,
    )


def main():
    """Compare the answers, then the speed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds Chinook_Sqlite.sqlite")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments, servers = parser.parse_args(), runpy.run_path(str(SERVERS))
    make = servers["Database"]
    if arguments.measure:
        return measure(arguments.measure[0], make(*arguments.measure[1:]), arguments.rows)
    if not arguments.data or not (chinook := arguments.data.resolve() / "Chinook_Sqlite.sqlite").is_file():
        parser.error("--data must name the folder that holds Chinook_Sqlite.sqlite")

    with servers["started"]() as running, tempfile.TemporaryDirectory() as scratch:
        databases = {kind: server.sibling() for kind, server in running.items()}
        for database in databases.values():
            load_chinook(chinook, database)
        with Sandbox(policy_of({"sqlite": make("sqlite", str(chinook)), **databases})) as box:
            print(run(box, f"queries = {CHINOOK!r}\n{COMPARE}"))
        print(
            f"{arguments.rows:,} rows on {os.cpu_count()} cores; the median of {arguments.rounds} turns each."
        )
        print("| Database | read_sql | sql_query | Ratio | Host memory, read_sql | sql_query |")
        for database in (make("sqlite", f"sqlite:///{scratch}/sales.db"), *databases.values()):
            compare_speed(database, arguments.rows, arguments.rounds)
    return None


if __name__ == "__main__":
    main()
