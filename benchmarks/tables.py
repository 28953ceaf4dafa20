"""Checks `load_table` in the default sandbox against expected CSVs, and against pandas' values and speed.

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
MAX_RATIO = 1.5

HELPERS = """
import contextlib, io, json, time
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


def compare_speed(folder, megabytes, repeats):
    """Time `load_table` against `read_csv`, and tell whether it is correct and within MAX_RATIO."""
    rows = write_large(folder, megabytes)
    is_met = True
    with Sandbox(files=[folder / "clean.csv", folder / "tricky.csv"]) as box:
        box.run(HELPERS)
        first = evaluate(box, "seconds(quietly, 'clean.csv')")
        print(f"First call, with imports: {first:.2f} s")
        for name in ("clean.csv", "tricky.csv"):
            # Each in a cell of its own, so that all pay for the memory that a checkpoint has just shared.
            reads = [f"seconds({read}, {name!r})" for read in ("quietly", "pd.read_csv", "with_dates")]
            times = [[evaluate(box, read) for read in reads] for _ in range(repeats)]
            ours, theirs, dated = map(statistics.median, zip(*times, strict=True))
            print(
                f"{name}, {(folder / name).stat().st_size / 1e6:.0f} MB, {rows:,} rows: "
                f"load_table {ours:.2f} s, "
                f"read_csv {theirs:.2f} s, ratio {ours / theirs:.2f}, "
                f"with parse_dates {dated:.2f} s, ratio {ours / dated:.2f}"
            )
            is_met &= name != "clean.csv" or ours / theirs <= MAX_RATIO
        ending = evaluate(
            box, "[len(t := quietly('tricky.csv')), t['zip'].iloc[-1], len(load_table.set_aside)]"
        )
    print(f"tricky.csv: rows, last zip, rows set aside: {ending}; load average {os.getloadavg()[0]:.1f}")
    return is_met and ending == [rows, "01234", 1]


def main():
    """Run the checks, and exit with 1 if any fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--megabytes", type=int, default=100)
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
        results.append(compare_speed(Path(scratch), arguments.megabytes, arguments.repeats))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
