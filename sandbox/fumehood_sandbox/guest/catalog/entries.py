"""Makes the catalogue's entry for one file: its tables, its text or its members."""

import contextlib
import hashlib
import itertools
import os
import re
import sqlite3
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

from ..tables.formats.sources import Source, members
from ..tables.listing import find_tables
from ..tables.loading import load
from . import large, reading
from .isolation import Entry
from .names import is_manual, kind_of, suffix_of
from .profiling import describe_error, profile_table
from .statistics import MAX_COLUMNS, SAMPLE_ROWS, truncate

_LISTING_ROWS = 200
_LISTED_COLUMNS = 100
_MAX_LISTED_TABLES = 500
_MAX_PROFILED_TABLES = 40
_MAX_UNSAMPLED_BYTES = 64 * 2**20
"""The most that is read of files which must be parsed whole, once for each table, such as workbooks."""
_MAX_UNPACKED_BYTES = 512 * 2**20
_MAX_TEXT_CHARS = 40_000
_MAX_HEADINGS = 100
_MAX_PAGES_WITH_TABLES = 10
_MAX_MEMBERS = 200
_MAX_LINKS = 60
_MAX_PROBLEMS = 5
_SAMPLED_PARTS = 50  # As many sheets or members as `find_tables` samples.
_SEPARATOR = re.compile(rb"[,;\t|]")
_WHOLE_FORMATS = (".xls", ".ods", ".docx", ".htm")


class Describer:
    """Describes files under `root`, for a sandbox with this much `memory`."""

    def __init__(self, root: str, memory: int = 2**62) -> None:
        self._root, self._memory = root, memory
        self._by_header: dict[bytes, Entry] = {}

    def glance(self, path: str) -> Entry:
        """Return only a file's tables and the names of their columns. It is quick for a known header."""
        with open(path, "rb") as file:
            header = file.readline(2**16).rstrip()
        if header in self._by_header:
            return self._by_header[header]
        entry = self._describe(path, is_full=False)
        for table in entry.get("tables", ()):
            table["rows"] = None  # The entry may stand for other files.
        cells = _SEPARATOR.split(header)
        is_header = len(cells) > 1 and all(cells) and large.duckdb_reader(path) == "read_csv"
        if is_header and [table["width"] for table in entry.get("tables", ())] == [len(cells)]:
            self._by_header[header] = entry
        return entry

    def describe(self, path: str) -> Entry:
        """Return all that the catalogue holds about a file."""
        return self._describe(path, is_full=True)

    def _describe(self, path: str, *, is_full: bool) -> Entry:
        entry: Entry = {"kind": "table"}
        try:
            entry["kind"] = kind = _kind_by_content(path)
            if (work := _unsampled_bytes(path)) > _MAX_UNSAMPLED_BYTES:
                return entry | self._describe_unread(path)
            if kind == "table":
                entry |= self._tables(path, is_full, work)
            elif kind == "database" and _is_duckdb(path):
                entry["tables"] = large.profile_database(path, _MAX_PROFILED_TABLES)
            elif kind == "database":
                entry |= self._tables(path, is_full, work)
                entry |= _describe_sqlite(path, entry["tables"])
            else:
                entry |= _describe_document(path) if kind == "document" else _describe_archive(path)
                if kind == "archive" or (entry.pop("may_have_tables") and is_full):
                    self._add_inner_tables(entry, path, is_full, work)
        except MemoryError:
            entry |= {"problem": "Describing it ran out of memory.", "is_passing": True}
        except Exception as error:  # A reader may fail in any way on a damaged file.
            entry["error"] = describe_error(error, path, self._root)
        tables = entry.get("tables", [])
        entry["unlisted_tables"] = len(tables[_MAX_LISTED_TABLES:])
        del tables[_MAX_LISTED_TABLES:]
        return entry

    def _add_inner_tables(self, entry: Entry, path: str, is_full: bool, work: int) -> None:
        """Add the tables of a document or an archive. A zip of one table is just that table."""
        is_one_file = entry.get("member_count") == 1
        try:
            found = self._tables(path, is_full, work, is_one_file=is_one_file)
        except Exception as error:  # It is described without them.
            has_tables = any(kind_of(name) == "table" for name in entry.get("members", ()))
            found = {"warnings": [describe_error(error, path, self._root)] * has_tables}
        entry |= found | {"warnings": [*entry.get("warnings", ()), *found["warnings"]]}
        if is_one_file and entry.get("tables"):
            entry |= {"kind": "table", "members": [], "member_count": 0}

    def _tables(self, path: str, is_full: bool, work: int, *, is_one_file: bool = False) -> Entry:
        # A text file may have further tables far down.
        is_deep = is_full and not work and kind_of(path) in ("table", "text")
        found = find_tables(path, sample_rows=SAMPLE_ROWS if is_deep else _LISTING_ROWS)
        tables, layout = [], []
        for each in found:
            arguments = {
                key: value for key, value in each.arguments.items() if key != "member" or not is_one_file
            }
            title = each.title if len(found) > 1 or kind_of(path) == "database" else ""
            tables.append(_listed(title, arguments, each.columns, None if each.is_estimate else each.rows))
            layout.append((arguments, list(map(str, each.columns[:MAX_COLUMNS]))))
        if not tables and kind_of(path) in ("table", "text"):
            load(path, sample_rows=_LISTING_ROWS)  # Its error says why.
        count = min(_MAX_UNSAMPLED_BYTES // max(work, 1), _MAX_PROFILED_TABLES) if is_full else 0
        for table in tables[:count]:
            try:
                table |= profile_table(path, table["arguments"]) | {"is_listed_only": False}
            except ValueError as error:
                table["error"] = describe_error(error, path, self._root)
                continue
            if large.is_too_large(table["memory"] + os.path.getsize(path) // len(found), self._memory):
                by_duckdb = None if table["arguments"] else large.profile_with_duckdb(path, table)
                table |= {"is_too_large": True, **(by_duckdb or {})}
        # That a document in an archive has no table is no problem.
        problems = [each for each in found.problems if kind_of(each.partition(": ")[0]) != "document"]
        warnings = [truncate(f"Not read: {problem}", 400) for problem in problems[:_MAX_PROBLEMS]]
        if (
            len({tuple(each.arguments.values())[:1] for each in found}) >= _SAMPLED_PARTS
            and kind_of(path) != "database"
        ):
            warnings.append("It may have more tables. list_tables(path) names them all.")
        shape = hashlib.sha256(ascii(layout).encode()).hexdigest()[:16] if found else ""
        return {"tables": tables, "warnings": warnings, "shape": shape}

    def _describe_unread(self, path: str) -> Entry:
        if table := large.profile_with_duckdb(path, {}):
            return {"tables": [table | {"is_too_large": True}]}
        return {"problem": "It is too large to describe. It may still load."}


def _kind_by_content(path: str) -> str:
    kind = kind_of(path)
    if kind != "text":
        return "table" if kind == "other" else kind
    with open(path, "rb") as file:
        start = re.sub(rb'"[^"\n]*"', b"x", file.read(2**16))
    lines = [line for line in start.splitlines()[:40] if line.strip(b" \t\0-=+|")]
    # In a table, nearly every line has as many cells. A comma in a sentence has a space after it.
    for separator in (rb",(?! )|[;\t|]", rb"\S\s+(?=\S)", rb"^.*[^\s.] {2,}\S"):
        counts = Counter(len(re.findall(separator, line)) for line in lines)
        for separators, count in counts.most_common(1):
            if separators and count >= max(0.7 * len(lines), 2) and not is_manual(path):
                with contextlib.suppress(ValueError):
                    if any(len(each.columns) > 1 for each in find_tables(path, sample_rows=_LISTING_ROWS)):
                        return "table"
    return "document"


def _unsampled_bytes(path: str) -> int:
    """Return how much must be parsed for each of a file's tables, if it cannot be sampled; otherwise 0."""
    suffix, size = suffix_of(path), os.path.getsize(path)
    if suffix.startswith(_WHOLE_FORMATS):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            return max(size, unpacked * _MAX_UNSAMPLED_BYTES // _MAX_UNPACKED_BYTES)
        return size
    if suffix.startswith((".tar.", ".tgz")):  # It has no index, so listing it unpacks it.
        return 4 * size
    if suffix == ".json":
        with open(path, "rb") as file:
            lines = [file.readline(2**20).strip() for _ in range(2)]
        return 0 if all(line.startswith(b"{") and line.endswith(b"}") for line in lines) else size
    return 0


def _describe_document(path: str) -> Entry:
    document = reading.read(path, _MAX_TEXT_CHARS)
    is_rich = suffix_of(path).startswith((".pdf", ".docx", ".htm"))
    return {
        "text": truncate(document.text.strip(), _MAX_TEXT_CHARS),
        "is_whole": document.is_whole,
        "headings": [truncate(heading, 120) for heading in document.headings[:_MAX_HEADINGS]],
        "warnings": document.warnings,
        "may_have_tables": is_rich and document.is_whole and document.last_page <= _MAX_PAGES_WITH_TABLES,
    }


def _describe_archive(path: str) -> Entry:
    with contextlib.ExitStack() as stack:
        names = list(members(Source.of_path(path), stack))
    return {"members": [truncate(name, 200) for name in names[:_MAX_MEMBERS]], "member_count": len(names)}


def _is_duckdb(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(12).endswith(b"DUCK")


def _describe_sqlite(path: str, tables: list[Entry]) -> Entry:
    """Return a database's foreign keys, and its `tables` with those that a sample does not reach."""
    keys = """SELECT t.name || '.' || k."from" || ' -> ' || k."table" || coalesce('.' || k."to", '')
        FROM sqlite_master t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table' LIMIT ?"""
    columns = """SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.sql LIKE 'CREATE TABLE%' AND t.name NOT GLOB 'sqlite_*'"""
    address = f"{Path(path).absolute().as_uri()}?immutable=1"
    with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
        links = [truncate(link, 200) for (link,) in database.execute(keys, [_MAX_LINKS])]
        known = {table["arguments"].get("table") for table in tables}
        for name, rows in itertools.groupby(database.execute(columns), key=lambda row: row[0]):
            if name not in known and None not in known:
                tables.append(_listed(name, {"table": name}, [row[1] for row in rows]))
    # A connection that cannot write would miss the rows in the log.
    return {"is_sqlite": not os.path.exists(f"{path}-wal"), "links": links, "tables": tables}


def _listed(title: str, arguments: dict[str, Any], columns: list[str], rows: int | None = None) -> Entry:
    return {
        "title": truncate(title, 120),
        "arguments": arguments,
        "rows": rows,
        "width": len(columns),
        "columns": [{"name": truncate(str(name), 200)} for name in columns[:_LISTED_COLUMNS]],
        "is_listed_only": True,
    }
