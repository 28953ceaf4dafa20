"""Picks one of a file's tables: an archive's member, then a sheet, then one of the tables in that sheet.

Whatever the caller leaves open goes to the likeliest, with a warning that names the others.
"""

import contextlib
import fnmatch
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from .formats import Cells, Reading, Sheet
from .formats.detection import detect_format, read_sheets
from .formats.sources import Source, members
from .grid import Grid
from .layout.regions import split
from .layout.shaping import shape
from .layout_options import Layout
from .report import Note, RawTable, TableError, join_first

TABLE_FILE = re.compile(
    r"(?i)\.(csv|tsv|tab|txt|xls[xmb]?|ods|parquet|pq|feather|arrow|jsonl?|ndjson|dta|z?sav|por|sas7bdat|xpt)"
    r"(\.(gz|bz2|xz|zip))?$"
)
_COVER = re.compile(
    r"(?i)(notes?|read ?me|licen[cs]e|cover|about|info|contents|instructions"
    r"|.{0,4}说明|封面|目录|备注)(\.\w+)?"
)
_MAX_OTHERS = 20


def archive_members(reading: Reading) -> dict[str, Source]:
    """Return an archive's files by name: those named like tables if it has any, and the likeliest first."""
    if detect_format(reading.source) != "archive":
        raise TableError("This file is not an archive. Leave out member=.")
    found = members(reading.source, reading.stack)

    def rank(name: str) -> tuple[bool, bool, int]:
        is_cover = bool(_COVER.fullmatch(name.rpartition("/")[2]))
        return is_cover, not TABLE_FILE.search(name), -found[name].size

    if not found:
        raise TableError("The archive is empty.")
    return {name: found[name] for name in sorted(found, key=rank)}


def choose_member(reading: Reading, notes: list[Note]) -> Source:
    """Return the file of an archive that was asked for, or else the likeliest."""
    found, wanted = archive_members(reading), reading.layout.member
    if wanted is not None:
        alike = [name for name in found if fnmatch.fnmatch(name, f"*/{wanted}")]
        if wanted not in found and len(alike) != 1:
            raise TableError(
                f"The archive has no {wanted!r}. Pass member= with one of {join_first(sorted(found), 30)}."
            )
        return found[wanted if wanted in found else alike[0]]
    chosen, *others = found
    if others:
        tables = sorted(name for name in others if TABLE_FILE.search(name)) or others
        message = f"Read only {chosen!r}, of {len(found):,} files in the archive. member='*' stacks them."
        notes.append(
            Note("member", message, is_warning=True, fix=[{"member": name} for name in tables[:_MAX_OTHERS]])
        )
    return found[chosen]


def tables_of(sheet: Sheet, layout: Layout) -> list[Cells]:
    """Read a sheet, and return its tables. A page's boxes of text are left out if it has real tables."""
    found = [
        table
        for cells in sheet.read()
        for table in (split(cells) if isinstance(cells, Grid) and layout.table != 0 else [cells])
    ]
    real = [each for each in found if isinstance(each, RawTable) or _size(each) or len(each.filled_rows) > 2]
    return real or found[:1]


def _size(cells: Cells) -> int:
    """Return the number of filled cells, or 0 if they are not shaped like a table."""
    if isinstance(cells, RawTable):
        return max(len(cells.rows), 1) * len(cells.columns)
    counts = cells.counts[cells.first_row : cells.end]
    return int(counts.sum()) if np.count_nonzero(counts > 1) > 1 else 0


def choose_table(reading: Reading, lenient: bool) -> RawTable:
    """Return the table that was asked for, or else the likeliest."""
    layout, sheets = reading.layout, read_sheets(reading)
    names = [sheet.name for sheet in sheets if sheet.name is not None]
    if layout.sheet is None and names and isinstance(layout.table, str):
        with contextlib.suppress(TableError):  # A database's table may be asked for either way.
            layout = replace(layout, sheet=_find_sheet(names, layout.table), table=None)
    if layout.sheet is None:
        sheet, tables = _likeliest_sheet(sheets, reading)
    elif names:
        sheet = sheets[names.index(_find_sheet(names, layout.sheet))]
        tables = tables_of(sheet, layout)
    else:
        raise TableError("This file has no sheets. Leave out sheet=.")
    if not tables:
        raise TableError(
            "The file is empty." if sheet.name is None else f"The sheet {sheet.name!r} is empty."
        )
    chosen = _pick_table(tables, layout, reading.notes)
    table = extract(chosen, layout, lenient)
    table.aside += _other_rows(chosen, tables) if isinstance(chosen, Grid) else []
    table.notes[:0] = reading.notes
    return replace(table, sheets=names, sheet=sheet.name, format=reading.format, encoding=reading.encoding)


def extract(cells: Cells, layout: Layout, lenient: bool) -> RawTable:
    """Return a table's named columns, without the rows that are not data."""
    if isinstance(cells, Grid):
        return shape(cells, layout, lenient)
    if layout.header_row is not None:
        raise TableError("This file names its own columns. Leave out header_row=; names= renames them.")
    if (is_dropped := np.isin(cells.rows, layout.drop_rows)).any():
        frame = pd.DataFrame(cells.columns)
        cells.aside += [(row + 1, "dropped", list(rest)) for row, *rest in frame[is_dropped].itertuples()]
        cells.columns, cells.rows = dict(frame[~is_dropped].items()), np.asarray(cells.rows)[~is_dropped]
    return cells


def _find_sheet(names: list[str], wanted: str | int) -> str:
    """Return the name of the sheet at a position, or with a name that matches apart from case and padding."""
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return names[wanted]
    alike = [name for name in names if name.strip().casefold() == str(wanted).strip().casefold()]
    if alike:
        return str(wanted) if wanted in alike else alike[0]
    raise TableError(f"There is no sheet {wanted!r}. Pass sheet= with one of {names}.")


def _likeliest_sheet(sheets: list[Sheet], reading: Reading) -> tuple[Sheet, list[Cells]]:
    """Return the first sheet that has a table, leaving hidden sheets and cover sheets until last."""

    def rank(sheet: Sheet) -> int:
        return sheet.rank + (sheet.rank >= 0 and bool(_COVER.fullmatch(sheet.name or "")))

    if not sheets:
        raise TableError("The file has no table.")
    chosen, tables, empty = sheets[0], list[Cells](), []
    for sheet in sorted(sheets, key=rank):
        if tables and (rank(sheet) > 0 or any(map(_size, tables))):
            break
        if not (found := tables_of(sheet, reading.layout)):
            empty.append(sheet.name)
        elif not tables or any(map(_size, found)):
            chosen, tables = sheet, found
    if others := [sheet.name for sheet in sheets if sheet.name not in (chosen.name, *empty)]:
        what = "table" if reading.format == "sqlite" else "sheet"
        message = f"Read only the {what} {chosen.name!r}, of {len(sheets)}."
        reading.notes.append(
            Note("sheet", message, is_warning=True, fix=[{what: name} for name in others[:_MAX_OTHERS]])
        )
    return chosen, tables


def _pick_table(tables: list[Cells], layout: Layout, notes: list[Note]) -> Cells:
    """Return the table that was asked for, or else the first that is not small beside the largest."""
    if len(tables) == 1 and layout.table in (None, 0, 1):
        return tables[0]
    if layout.table == 0:
        raise TableError(
            "table=0 reads a whole sheet as one table, but this file has separate ones. Count from 1."
        )
    if isinstance(layout.table, int) and 0 < layout.table <= len(tables):
        return tables[layout.table - 1]
    outlines = [extract(each, Layout(), lenient=True) for each in tables]
    labels = [f"table={number} ({_describe(each)})" for number, each in enumerate(outlines, 1)]
    if layout.table is not None:
        titles, wanted = [each.title.casefold() for each in outlines], str(layout.table).strip().casefold()
        named = [at for at, title in enumerate(titles) if title == wanted]
        named = named or [at for at, title in enumerate(titles) if wanted in title]
        if isinstance(layout.table, str) and len(named) == 1:
            return tables[named[0]]
        choices = join_first(labels, _MAX_OTHERS, str)
        raise TableError(f"table={layout.table!r} does not name one table. Pass one of {choices}.")
    grids = [each for each in tables if isinstance(each, Grid)]
    sizes = [0 if grid.is_minor else _size(grid) for grid in grids]
    chosen = next(at for at, size in enumerate(sizes) if size * 4 >= max(sizes))
    in_sheet = [at for at, grid in enumerate(grids) if grid.origin is grids[chosen].origin]
    if row := np.max(layout.header_row or 0):
        chosen = next((at for at in in_sheet if grids[at].first_row < row <= grids[at].end), chosen)
    others = join_first(labels[:chosen] + labels[chosen + 1 :], _MAX_OTHERS, str)
    message = f"Read only {labels[chosen]}, of {len(tables)} tables. The file also has {others}."
    if len(in_sheet) == len(tables) and len({tuple(each.columns) for each in outlines}) == 1:
        message += " table=0 reads them as one."
    fix = [{"table": at + 1} for at in range(len(tables)) if at != chosen][:_MAX_OTHERS]
    notes.append(Note("other_table", message, is_warning=True, fix=fix))
    return tables[chosen]


def _describe(table: RawTable) -> str:
    first = (str(cells[0]) for cells in table.columns.values() if len(cells))
    name = table.title or ", ".join(table.columns if table.header_row else first)
    return f"{name[:50]!r}, {len(table.rows):,} row{'s' * (len(table.rows) != 1)}"


def _other_rows(chosen: Grid, tables: list[Cells]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the rows of the other tables in the same sheet."""
    for other in tables:
        if isinstance(other, Grid) and other is not chosen and other.origin is chosen.origin:
            for at, row in zip(other.filled_rows.tolist(), other.rows(other.filled_rows), strict=True):
                yield at + 1, "other_table", row
