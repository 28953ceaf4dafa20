"""Profiles a table through DuckDB, for when it is too large for `load_table`."""

import importlib
from typing import Any

from .names import suffix_of
from .statistics import SAMPLE_ROWS, describe_frame

# Besides the table itself, loading holds the file's text and one copy while it types the columns.
_PEAK_FACTOR = 2.5
_PYTHON_BYTES = 200 * 2**20
_MIN_ROOM = 32 * 2**20
_READERS = {
    "read_csv": (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"),
    "read_json": (".json", ".jsonl", ".ndjson"),
    "read_parquet": (".parquet", ".pq"),
}


def is_too_large(size: int, memory: int) -> bool:
    """Return whether a table that takes `size` bytes, in its file and as a DataFrame, is unsafe to load."""
    return size * _PEAK_FACTOR > max(memory - _PYTHON_BYTES, _MIN_ROOM)


def profile_with_duckdb(path: str, table: dict[str, Any]) -> dict[str, Any] | None:
    """Return the table's profile as DuckDB reads it, with the `reader` that does so, or None if it cannot.

    `table` is the profile from `load_table`, or empty if there is none. DuckDB must find as many columns.
    """
    if not (reader := duckdb_reader(path)):
        return None
    options: dict[str, Any] = {}
    if reader == "read_csv":
        skipped = max((table.get("header_row") or 0) - 1, 0)
        options = {"skiprows": skipped} if skipped else {}
        # DuckDB would have to download an extension for other encodings.
        if not (encoding := table.get("encoding") or "utf-8").startswith("utf-8"):
            reader = "from_arrow"
            options = {"encoding": encoding, "delimiter": table["separator"], "skip_rows": skipped}
    try:
        with importlib.import_module("duckdb").connect(config={"threads": 1}) as connection:
            relation = _open(connection, path, reader, options)
            found, types = describe_frame(frame := relation.limit(SAMPLE_ROWS).df()), relation.types
    except Exception:  # Its errors have no common base with Arrow's.
        return None
    if found["width"] != table.get("width", found["width"]):
        return None
    for column, kind in zip(found["columns"], types, strict=False):
        column["type"] = str(kind).lower().partition("(")[0]  # The rest may quote the file.
    found |= {"rows": table.get("rows"), "sampled": len(frame), "notes": _cleaning_warning(table)}
    return found | {"reader": reader, "arguments": options, "guesses": {}}


def duckdb_reader(name: str) -> str | None:
    """Return the function with which DuckDB reads a file of this name, if it has one."""
    suffix = suffix_of(name).removesuffix(".gz")
    return next((reader for reader, suffixes in _READERS.items() if suffix in suffixes), None)


def _open(connection: Any, path: str, reader: str, options: dict[str, Any]) -> Any:
    if reader != "from_arrow":
        return getattr(connection, reader)(path, **options)
    from pyarrow import csv, dataset

    reading = csv.ReadOptions(encoding=options["encoding"], skip_rows=options["skip_rows"])
    form = dataset.CsvFileFormat(csv.ParseOptions(delimiter=options["delimiter"]), read_options=reading)
    return connection.from_arrow(dataset.dataset(path, format=form))


def _cleaning_warning(table: dict[str, Any]) -> list[dict[str, Any]]:
    if not (notes := [note for note in table.get("notes", ()) if note["column"] or note["is_warning"]]):
        return []
    message = f"DuckDB does not clean the file. load_table would say: {notes[0]['message']}"
    return [{"kind": "not cleaned", "message": message, "is_warning": True}]


def profile_database(path: str, limit: int) -> list[dict[str, Any]]:
    """Profile the tables of one of DuckDB's own databases. Those after the first `limit` are only named."""
    tables = []
    with importlib.import_module("duckdb").connect(path, read_only=True, config={"threads": 1}) as connection:
        listed = "SELECT schema_name, table_name, estimated_size FROM duckdb_tables() ORDER BY ALL"
        for at, (schema, name, rows) in enumerate(connection.sql(listed).fetchall()):
            query = "FROM " + ".".join('"{}"'.format(part.replace('"', '""')) for part in (schema, name))
            frame = connection.sql(query).limit(SAMPLE_ROWS if at < limit else 0).df()
            found = {"title": name, "rows": rows, "reader": "connect", "arguments": {"query": query}}
            found["sampled"] = len(frame) if len(frame) == SAMPLE_ROWS else None
            tables.append(found | describe_frame(frame) | {"is_listed_only": at >= limit})
    return tables
