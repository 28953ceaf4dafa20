"""Checks `load_table` in a sandbox against expected CSVs, and against pandas' values, speed and memory.

python benchmarks/tables.py --data FOLDER_WITH_excel_AND_dabench
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fumehood import Sandbox

SALES = Path(__file__).parents[1] / "examples" / "sales.csv"
# csvkit's workbooks. Its sheets*_converted.csv have a column that none of them has.
WORKBOOKS = {
    f"{name}.{ending}": expected.format(ending)
    for ending in ("xls", "xlsx")
    for name, expected in {
        "test": "test{}_converted.csv",
        "test_skip_lines": "test{}_converted.csv",
        "sheets": "test{}_converted.csv",
        "dummy": "test{}_unicode_converted.csv",
    }.items()
}
# The most that `load_table` may take, as a multiple of `read_csv` with `parse_dates`.
MAX_TIME, MAX_MEMORY, MAX_TIME_OF_MANY = 1.0, 1.5, 3.0

HELPERS = """
import contextlib, glob, io, json, re, time
import pandas as pd

def quietly(path, **options):
    with contextlib.redirect_stdout(io.StringIO()):
        return load_table(path, **options)

def differences(ours, theirs):
    'List the columns whose name or values differ. pandas leaves dates as text, and reads 007 as 7.'
    if ours.shape != theirs.shape:
        return [f"shape {ours.shape}, not {theirs.shape}"]
    found = []
    for (name, got), (their_name, wanted) in zip(ours.items(), theirs.items()):
        if got.dtype.kind == "M":
            wanted = pd.to_datetime(wanted, format="mixed")
        elif got.dtype == "str" and wanted.dtype.kind in "if":
            got = pd.to_numeric(got)
        is_same = (got.astype(object).fillna("") == wanted.astype(object).fillna("")).all()
        if not is_same or not (name == their_name.strip() or name.startswith("column_")):
            found.append(name)
    return found

def with_dates(path):
    return pd.read_csv(path, parse_dates=["date"])

def seconds(read, path):
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start

def each(read):
    return lambda pattern: [read(path) for path in glob.glob(pattern)]

def concatenated(pattern):
    return pd.concat(each(with_dates)(pattern))

def growth(read, path):
    'Return by how many MB the peak memory exceeds that before the call, with the libraries loaded.'
    def megabytes(field):
        return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
    read("sales.csv")
    before = megabytes("VmRSS")
    read(path)
    return megabytes("VmHWM") - before
"""


def evaluate(box, expression):
    """Evaluate an expression in the sandbox, and return its value."""
    result = box.run(f"print(json.dumps({expression}))")
    if not result.ok:
        sys.exit(result.for_model())
    return json.loads(result.stdout)


def compare(box, title, pairs):
    """Tell whether each pair matches: the arguments of `load_table`, and a CSV file that pandas reads."""
    read = "pd.read_csv({!r}, float_precision='round_trip')".format
    found = {ours: evaluate(box, f"differences(quietly({ours}), {read(theirs)})") for ours, theirs in pairs}
    wrong = {ours: columns for ours, columns in found.items() if columns}
    print(f"{title}: {len(found) - len(wrong)} of {len(found)} match", wrong or "")
    return bool(found) and not wrong


def save_variants(folder):
    """Save the example's sales in other formats and locales, and return the pairs to compare."""
    sales = pd.read_csv(SALES, parse_dates=["date"])
    total = f"合计,,,,,{sales['units'].sum()},,,{sales['revenue'].sum():.2f}"
    report = f"销售报表（第一季度）\n\n{sales.to_csv(index=False)}{total}\n注：含税\n"
    sales.to_csv(folder / "de.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    sales.to_csv(folder / "us.txt", index=False, sep="\t", encoding="utf-16", date_format="%m/%d/%Y")
    sales.to_excel(folder / "offset.xlsx", index=False, startrow=2, startcol=1)
    sales.to_json(folder / "lines.jsonl", orient="records", lines=True, date_format="iso")
    sales.to_parquet(folder / "sales.parquet")
    (folder / "report.CSV").write_bytes(report.encode("gbk"))
    return [(repr(f"{folder.name}/{path.name}"), "sales.csv") for path in sorted(folder.iterdir())]


def write_large(folder, megabytes):
    """Write a clean file, and a copy that ends with a leading zero and a total. Return the number of rows."""
    rows = megabytes * 10**6 // 68
    random = np.random.default_rng(0)
    sales = pd.read_csv(SALES).sample(rows, replace=True, random_state=0)
    sales["order_id"] = [f"SO-{number}" for number in range(rows)]
    sales["revenue"] = random.integers(100, 500_000, rows) / 100
    sales["zip"] = random.integers(10_000, 99_999, rows)
    clean = sales.to_csv(index=False)
    (folder / "clean.csv").write_text(clean)
    total = f"Total,,,,,{sales['units'].sum()},,,{sales['revenue'].sum():.2f},\n"
    (folder / "tricky.csv").write_text(clean[: clean.rindex(",")] + ",01234\n" + total)
    return rows


def medians(box, reads, path, repeats):
    """Time each way of reading in turn, and return the medians."""
    # Each in a cell of its own, so that all pay for the memory that a checkpoint has just shared.
    times = [[evaluate(box, f"seconds({read}, {path!r})") for read in reads] for _ in range(repeats)]
    return list(map(statistics.median, zip(*times, strict=True)))


def report(title, ours, theirs, unit, target=None):
    """Print a comparison, and tell whether it meets its target."""
    is_met = target is None or ours / theirs <= target
    verdict = "" if target is None else f" (at most {target:g}: {'met' if is_met else 'MISSED'})"
    figures = f"load_table {ours:.2f} {unit}, pandas {theirs:.2f} {unit}"
    print(f"{title}: {figures}, ratio {ours / theirs:.2f}{verdict}")
    return is_met


def compare_large(folder, megabytes, repeats):
    """Compare time and peak memory on a large file, and tell whether it is read correctly and in bounds."""
    rows = write_large(folder, megabytes)
    title = f"{(folder / 'clean.csv').stat().st_size / 1e6:.0f} MB, {rows:,} rows"
    reads = ("quietly", "with_dates")
    with Sandbox(files=[folder / "clean.csv", folder / "tricky.csv"]) as box:
        box.run(HELPERS)
        first = evaluate(box, "seconds(quietly, 'clean.csv')")
        print(f"First call, with imports: {first:.2f} s")
        results = [report(f"Clean, {title}", *medians(box, reads, "clean.csv", repeats), "s", MAX_TIME)]
        report("With a leading zero and a total at the end", *medians(box, reads, "tricky.csv", repeats), "s")
        results.append(evaluate(box, "quietly('clean.csv').equals(with_dates('clean.csv'))"))
        ending = evaluate(box, "[len(t := quietly('tricky.csv')), t.zip.iloc[-1], len(load_table.set_aside)]")
        results.append(ending == [rows, "01234", 1])
    print(f"Both are read correctly: {all(results[1:])}")
    peaks = []
    for read in reads:  # A process has only one peak.
        with Sandbox(files=[folder / "clean.csv", SALES]) as box:
            box.run(HELPERS)
            peaks.append(evaluate(box, f"growth({read}, 'clean.csv')"))
    return report(f"Peak memory, {title}", *peaks, "MB", MAX_MEMORY) and all(results)


def compare_many(folder, files, repeats):
    """Compare the time for many small files, in a loop and stacked, and tell whether it is in bounds."""
    (small := folder / "small").mkdir()
    sales = pd.read_csv(SALES, dtype=str)
    for number in range(files):
        rows = sales.sample(50, random_state=number)
        rows["order_id"] = [f"SO-{number * 50 + row}" for row in range(50)]
        rows.to_csv(small / f"{number}.csv", index=False)
    ways = {"in a loop": ("each(quietly)", "each(with_dates)"), "stacked": ("quietly", "concatenated")}
    with Sandbox(files=[small]) as box:
        box.run(HELPERS)
        times = {way: medians(box, reads, "small/*.csv", repeats) for way, reads in ways.items()}
    met = [
        report(f"{files:,} files of 50 rows, {way}", *pair, "s", MAX_TIME_OF_MANY)
        for way, pair in times.items()
    ]
    return all(met)


def main():
    """Run the checks, and exit with 1 if any fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--files", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    tables = arguments.data / "dabench" / "tables"
    books = [(repr(f"excel/{book}"), f"excel/{expected}") for book, expected in WORKBOOKS.items()]
    books += [
        (f"'excel/sheets.{e}', sheet='ʤ'", f"excel/test{e}_unicode_converted.csv") for e in ("xls", "xlsx")
    ]
    clean = [(repr(f"tables/{path.name}"), f"tables/{path.name}") for path in sorted(tables.glob("*.csv"))]
    with tempfile.TemporaryDirectory() as scratch:
        (saved := Path(scratch) / "saved").mkdir()
        checks = {"Workbooks": books, "Clean tables": clean, "Saved again": save_variants(saved)}
        with Sandbox(files=[arguments.data / "excel", tables, saved, SALES]) as box:
            box.run(HELPERS)
            results = [compare(box, title, pairs) for title, pairs in checks.items()]
        results.append(compare_large(Path(scratch), arguments.megabytes, arguments.repeats))
        results.append(compare_many(Path(scratch), arguments.files, min(arguments.repeats, 3)))
    print(f"Load average: {os.getloadavg()[0]:.1f}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
