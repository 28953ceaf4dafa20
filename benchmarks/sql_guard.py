"""Counts the SQL guard's refusals among sql-eval's gold queries: `sql_guard.py --data DIR`."""

import argparse
import csv
import re
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from fumehood.toolkits.sql.guard import TableRules, check_statement
from fumehood.tools.context import ToolError

DEFAULT_SCHEMAS = {"sqlite": "main", "postgres": "public", "mysql": "shop"}


def gold_queries(cell: str) -> Iterator[str]:
    """Yield the queries in one cell of sql-eval's table.

    `;` separates alternatives. `{a, b}` stands for each non-empty choice of columns, and `{}` repeats it.
    """
    for query in filter(str.strip, re.findall(r"(?:'[^']*'|[^;])+", cell)):
        choice = re.search(r"\{([^{}]+)\}", query)
        if not choice:
            yield query
            continue
        columns = choice[1].split(",")
        for size in range(1, len(columns) + 1):
            for chosen in map(",".join, combinations(columns, size)):
                yield query.replace(choice[0], chosen).replace("{}", chosen)


def main() -> int:
    """Print each refusal and the totals, and return 1 if any query was refused."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with questions_gen_*.csv")
    data = parser.parse_args().data
    refusals = 0
    for dialect, schema in DEFAULT_SCHEMAS.items():
        with (data / f"questions_gen_{dialect}.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        times, refused = [], 0
        for number, row in enumerate(rows, 1):
            for query in gold_queries(row["query"]):
                start = time.perf_counter()
                try:
                    check_statement(query, dialect, TableRules(), default_schema=schema)
                except ToolError as error:
                    refused += 1
                    print(f"  {dialect} question {number} ({row['db_name']}): {error}\n    {query.strip()}")
                times.append(time.perf_counter() - start)
        median = statistics.median(times) * 1000
        print(f"{dialect}: {refused} of {len(times)} queries refused, median {median:.1f} ms")
        refusals += refused
    return int(refusals > 0)


if __name__ == "__main__":
    sys.exit(main())
