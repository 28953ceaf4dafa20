"""Lists every table of a file, without printing anything."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from .formats import Reading
from .formats.detection import detect_format, read_sheets
from .formats.sources import Source
from .layout_options import Layout
from .loading import EXTRA_ROWS, try_clean
from .paths import find_files, is_many
from .report import RawTable, TableError, join_first
from .selection import TABLE_FILE, archive_members, extract, tables_of

_MAX_SAMPLED_PARTS = 50
_MAX_SHOWN = 100


@dataclass(frozen=True)
class TableEntry:
    """One table of a file. `load_table(path, **arguments)` loads it."""

    title: str
    arguments: dict[str, Any]
    rows: int
    columns: list[str]
    is_estimate: bool = False
    """Whether `rows` was estimated from the start of the file."""


class TableList(list[TableEntry]):
    """The tables of a file, which print as the calls that load them."""

    path: str = ""
    problems: tuple[str, ...] = ()
    """Why some sheets or members could not be read."""

    def __repr__(self) -> str:
        lines = [f"{len(self):,} table{'s' * (len(self) != 1)} in {self.path!r}:"]
        for entry in self[:_MAX_SHOWN]:
            arguments = "".join(f", {name}={value!r}" for name, value in entry.arguments.items())
            title = f"{entry.title[:80]!r}, " if entry.title not in ("", *entry.arguments.values()) else ""
            rows = f"{'about ' * entry.is_estimate}{entry.rows:,} row{'s' * (entry.rows != 1)}"
            lines.append(
                f"load_table({self.path!r}{arguments})  # {title}{rows}: {join_first(entry.columns, 8)}"
            )
        lines += [f"... and {len(self) - _MAX_SHOWN:,} more in this list"] * (len(self) > _MAX_SHOWN)
        return "\n".join(lines + [f"Not read: {problem}" for problem in self.problems[:10]])


def find_tables(path: Any, *, sample_rows: int | None = None) -> TableList:
    """Return a file's tables. With `sample_rows`, only the start of each of the first parts is read."""
    if is_many(path):
        files = list(find_files(path)[0].values())
        raise TableError(f"list_tables takes one file. Call it for each of {join_first(files, 5)}.")
    source, found, problems = Source.of_path(path), TableList(), list[str]()
    rows = None if sample_rows is None else sample_rows + EXTRA_ROWS
    with contextlib.ExitStack() as stack:
        reading = Reading(source, Layout(), rows, stack)
        if detect_format(source) != "archive":
            found += _entries(reading, {}, problems)
        else:
            members = archive_members(reading)
            for name in sorted(list(members)[: rows and _MAX_SAMPLED_PARTS]):
                try:
                    member = replace(reading, source=members[name], notes=[])
                    entries = _entries(member, {"member": name}, problems)
                    # Any text reads as one column, so other files must have more to count.
                    is_table = TABLE_FILE.search(name) and not name.lower().endswith(".txt")
                    found += [entry for entry in entries if is_table or (entry.columns[1:] and entry.rows)]
                except TableError as error:
                    problems.append(f"{name}: {error}")
    if problems and not found:
        raise TableError(problems[0])
    found.path, found.problems = os.fspath(path), tuple(problems)
    return found


def _entries(reading: Reading, outer: dict[str, Any], problems: list[str]) -> Iterator[TableEntry]:
    def entry(table: RawTable, name: str | None, arguments: dict[str, Any]) -> TableEntry:
        title, rows = table.title or name or outer.get("member", ""), table.rows_estimated or len(table.rows)
        return TableEntry(title, outer | arguments, rows, list(table.columns), bool(table.rows_estimated))

    reading.format = detect_format(reading.source)
    if clean := try_clean(reading, lambda _: False):
        yield entry(clean, None, {})
        return
    sheets = read_sheets(reading)
    key = "table" if reading.format == "sqlite" else "sheet"
    for sheet in sheets[: reading.rows and _MAX_SAMPLED_PARTS]:
        try:
            tables = tables_of(sheet, reading.layout)
            for number, table in enumerate(tables, 1):
                arguments: dict[str, Any] = {key: sheet.name} if len(sheets) > 1 else {}
                arguments |= {"table": number} if len(tables) > 1 else {}
                yield entry(extract(table, reading.layout, lenient=True), sheet.name, arguments)
        except TableError as error:
            if sheet.name is None:
                raise
            problems.append(f"{sheet.name}: {error}")
