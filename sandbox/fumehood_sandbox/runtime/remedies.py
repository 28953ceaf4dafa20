"""Tells a cell that ran out of memory or of scratch space which way would work."""

import re

from fumehood_sandbox.guest.layout import SCRATCH, library_memory
from fumehood_sandbox.policy import SandboxPolicy
from fumehood_sandbox.units import format_size

_SEARCHED_CHARS = 20_000
_TABLE_PATH = re.compile(
    r"""['"]([^'"{}\\\n]{1,300}\.(csv|tsv|parquet|json|jsonl|ndjson)(?:\.gz|\.zst)?)['"]""", re.IGNORECASE
)
_WRITTEN = re.compile(r"""(?:\.(?:to|write|sink)_\w+\(|\bTO )\s*['"][^'"\n]*['"]""", re.IGNORECASE)
_POLARS_READERS = {"csv": "csv", "parquet": "parquet", "jsonl": "ndjson", "ndjson": "ndjson"}
_USES_POLARS = re.compile(r"\bpolars\b|\bpl\.\w+\(|\.sink_\w+\(")
_USES_DUCKDB = re.compile(r"\bduckdb\b|\.(?:sql|execute)\(")
_FETCHES_ALL = re.compile(r"\.(?:df|fetchdf|fetch_df|to_df|fetchall|fetchnumpy|arrow|pl)\(\)")


def advise(code: str, message: str, policy: SandboxPolicy) -> str:
    """Return advice for a cell that ran out of memory or scratch space, given its error's message."""
    code, limits = code[:_SEARCHED_CHARS], policy.limits
    if "max_temp_directory_size" in message or "at the scratch limit" in message:
        return _for_scratch(policy)
    if message.startswith("Out of Memory Error"):
        return _for_duckdb_error(policy)
    path, kind = found.groups() if (found := _TABLE_PATH.search(_WRITTEN.sub("", code))) else ("", "")
    keep = f"{SCRATCH}/result.parquet" if limits.scratch else "result.parquet"
    if _USES_DUCKDB.search(code) and _FETCHES_ALL.search(code):
        return (
            "The whole result of a query was loaded into Python. Filter, group or LIMIT it in SQL first, or "
            f"""write it to disk: duckdb.sql("COPY (SELECT ...) TO '{keep}'")."""
        )
    if _USES_POLARS.search(code):
        reader = _POLARS_READERS.get(kind.lower())
        scan = f"pl.scan_{reader}({path!r})" if reader else "pl.scan_parquet(...)"
        return (
            f"Let Polars stream the data: start with {scan}, filter or group it, and end with "
            f'.collect(engine="streaming"), or for a large result with .sink_parquet({keep!r}). '
            f"If that fails too, use DuckDB. {_duckdb_lines(path)}"
        ).strip()
    if path:
        return f"Query the file with DuckDB, which does not load it whole. {_duckdb_lines(path)}"
    return (
        "Delete large variables, or work in pieces. For a large table, query its file with DuckDB, which "
        "does not load it whole."
    )


def _for_scratch(policy: SandboxPolicy) -> str:
    return (
        f"Scratch space is limited to {format_size(policy.limits.scratch)} "
        f"({policy.key_of('limits', 'scratch')}). Select fewer columns, filter or group before a join or a "
        f"sort, work on one part of the data at a time, and drop the tables and the files in {SCRATCH} that "
        "are no longer needed."
    )


def _for_duckdb_error(policy: SandboxPolicy) -> str:
    if not policy.limits.scratch:
        return (
            f"DuckDB cannot spill to disk here, as {policy.key_of('limits', 'scratch')} is 0. Query the file "
            "in place of copying it to a table, select fewer columns, and filter or group first."
        )
    return (
        f"DuckDB starts with {format_size(library_memory(policy.limits.memory))} of memory and spills the "
        "rest, but list(), string_agg(), median() and PIVOT cannot spill. Use approx_quantile() or fewer "
        "groups at a time, or run: SET threads = 1; SET preserve_insertion_order = false."
    )


def _duckdb_lines(path: str) -> str:
    if not path:
        return ""
    return (
        f"""Look at it with: import duckdb; duckdb.sql("SELECT * FROM '{path}' LIMIT 5").df(). Then filter """
        "and group in SQL, and call .df() only on a small result."
    )
