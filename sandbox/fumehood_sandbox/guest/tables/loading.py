"""Loads one file into a typed table, without printing anything."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from .columns.conventions import FilePart
from .columns.conversion import convert
from .formats import Reading
from .formats.clean import read_clean
from .formats.detection import detect_format
from .formats.sources import Source
from .layout_options import Layout, split_options
from .report import LoadedTable, Note, RawTable, TableError, join_first
from .selection import choose_member, choose_table

# A sample has this many more rows than were asked for, to leave room for a title and a header.
EXTRA_ROWS = 100
_SMALL_FILE = 1 << 18


def load(path: Any, *, sample_rows: int | None = None, lenient: bool = False, **options: Any) -> LoadedTable:
    """Load one file. With `sample_rows`, a large file is read only a little beyond that many rows.

    With `lenient`, what is ambiguous gives a warning instead of a TableError.
    """
    source = Source.of_path(path)
    options.pop("drop_overlap", None)  # One file overlaps no other.
    layout, options = split_options(options)

    def stays_text(name: str) -> bool:
        return bool(layout.names) or any(
            not isinstance(each, Mapping) or name in each for each in options.values()
        )

    def load_rows(rows: int | None) -> LoadedTable:
        raw = read(source, layout, sample_rows=rows, lenient=lenient, stays_text=stays_text)
        part = FilePart.of_table(None, 0, raw)
        columns, wanted = select_columns(raw.columns, layout.usecols, options)
        frame, notes = convert(columns, rows=raw.rows, parts=[part], lenient=lenient, **wanted)
        return LoadedTable.of_raw(raw, frame, notes).head(layout.nrows)

    if layout.nrows is not None and sample_rows is None:
        # The start of the file will do, unless it lacks the table or what would settle an ambiguity.
        with contextlib.suppress(TableError):
            if len((start := load_rows(layout.nrows)).frame) == layout.nrows:
                return start
    return load_rows(sample_rows)


def try_clean(reading: Reading, stays_text: Callable[[str], bool]) -> RawTable | None:
    """Return the table of a clean CSV file, if all of it is wanted or it is small. Otherwise return None."""
    is_whole = reading.rows is None or reading.source.size < _SMALL_FILE
    is_possible = is_whole and reading.format is None and reading.layout.is_plain
    return read_clean(reading.source, stays_text) if is_possible else None


def select_columns(
    columns: dict[Any, Any], usecols: Any, options: dict[str, Any]
) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Return the columns that `usecols` picks, in the file's order, and the options without the others."""
    if usecols is None:
        return columns, options
    names = list(columns)
    if callable(usecols):
        usecols = list(filter(usecols, names))
    wanted = [names[each] if each not in columns and each in range(len(names)) else each for each in usecols]
    if unknown := [each for each in wanted if each not in columns]:
        raise TableError(
            f"usecols names {unknown[0]!r}, which is not a column. They are {join_first(names, 30)}."
        )
    unused = set(names) - set(wanted)
    options = {
        name: {key: each for key, each in value.items() if key not in unused}
        if isinstance(value, Mapping)
        else value
        for name, value in options.items()
    }
    return {name: cells for name, cells in columns.items() if name not in unused}, options


def read(
    source: Source,
    layout: Layout,
    *,
    sample_rows: int | None = None,
    lenient: bool = False,
    stays_text: Callable[[str], bool] = lambda name: True,
) -> RawTable:
    """Return the table that `layout` asks for, or else the likeliest. Its cells may still be text."""
    with contextlib.ExitStack() as stack:
        reading = Reading(source, layout, None if sample_rows is None else sample_rows + EXTRA_ROWS, stack)
        notes: list[Note] = []
        reading.format = detect_format(source) if layout.format is None else layout.format
        if reading.format == "archive" or layout.member is not None:
            reading.source = choose_member(reading, notes)
            reading.format = layout.format or detect_format(reading.source)
        table = try_clean(reading, stays_text) or choose_table(reading, lenient)
    table.notes[:0] = notes
    if (names := layout.names) is not None:
        if isinstance(names, str) or not len(names) == len(set(names)) == len(table.columns):
            raise TableError(
                f"names= must list {len(table.columns)} different names, for {list(table.columns)[:20]}."
            )
        table.columns = dict(zip(names, table.columns.values(), strict=True))
    return table
