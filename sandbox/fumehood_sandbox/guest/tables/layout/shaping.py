"""Turns a grid into named columns of untyped cells, setting aside the rows that are not data."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ..grid import Grid, count, is_label, is_value, value_columns
from ..layout_options import Layout
from ..report import Note, RawTable, TableError, name_rows, quote_row
from .headers import FOOTNOTE, Header, find_header, header_cells, unique_names
from .totals import find_totals

_NOTE = re.compile(r"(?i)(notes?|sources?|备?注|说明|(数据|资料)?来源)\s*[:：]")
_AMOUNT = re.compile(r"[-+($€£¥]*[\d.,]+[%)元万亿]*")
_MAX_FOOTNOTES = 50
_MAX_ROWS_IN_FIX = 20


def shape(grid: Grid, layout: Layout, lenient: bool) -> RawTable:
    """Extract the table from a grid. An ambiguity raises TableError, or with `lenient` gives a warning."""
    notes: list[Note] = []
    if grid.values and (grid.merged or grid.formulas):  # These steps write into the cells.
        grid = replace(grid, values=[column.copy() for column in grid.values])
    header = find_header(grid, layout.header_row, notes)
    cells = header_cells(grid, header)
    body = _TableBody(grid, header, layout, notes)
    body.drop_non_data()
    body.drop_totals()
    ambiguities = _check_lengths(grid, header, cells, body, layout, notes)
    body.warn_of_headings()
    positions = body.positions
    ambiguities += _check_formulas(grid, positions, layout, notes)
    if ambiguities and not lenient:
        raise TableError(ambiguities[0].as_error())
    notes += ambiguities
    _fill_merged(grid, positions, layout.fill_merged, notes)
    used = _used_columns(grid, cells, positions, notes)
    names = unique_names(used, bool(header.rows and not layout.names), notes)
    if not len(positions):
        notes.append(Note("no_rows", "The table has a header and no rows.", is_warning=True))
    table = RawTable(
        {name: grid.column(at, positions) for at, name in names.items()}, positions + 1, body.aside
    )
    table.rows_estimated = grid.rows_estimated and grid.rows_estimated - (grid.height - len(positions))
    table.notes, table.separator, table.is_1904 = notes, grid.separator, grid.is_1904
    table.header_row = header.rows[-1] + 1 if header.rows else 0
    table.title = _title(body.aside) or grid.title
    return table


def _title(aside: list[tuple[int, str, list[str]]]) -> str:
    """Return the nearest line above the table that is neither a caption, such as its unit, nor a rule."""
    lines = [max(cells) for _, reason, cells in aside if reason == "title" and count(cells) == 1]
    named = [line for line in lines if re.match(r"(?i)table|表", line) or not FOOTNOTE.match(line)]
    return next((line for line in reversed(named) if re.match(r"\w", line)), "")


def _check_lengths(
    grid: Grid, header: Header, cells: list[str], body: "_TableBody", layout: Layout, notes: list[Note]
) -> list[Note]:
    """Note short rows, and return a warning for long ones, which an unquoted separator may have shifted."""
    positions = body.positions
    if grid.fields is None or not len(positions):
        return []
    lengths = grid.fields[positions]
    width = grid.fields[header.rows].max() if header.rows else np.bincount(lengths).argmax()
    named = max((position + 1 for position, cell in enumerate(cells) if cell), default=width)
    if len(short := positions[lengths < named]):
        message = f"Too few cells in {name_rows(short)}; the last ones are taken as missing: "
        notes.append(Note("short_rows", f"{message}{_quote_first(grid, short)}.", is_warning=True))
    long = positions[(lengths > width) & grid.is_filled[named:, positions].any(axis=0)]
    if not len(long):
        return []
    if layout.long_rows == "skip":
        body.set_aside(long, "long_rows", f"for having more than {width} cells", {"long_rows": "keep"})
        return []
    message = (
        f"More than {width} cells in {name_rows(long)}: {_quote_first(grid, long)}. A separator in a "
        "value may have pushed cells into the wrong columns, or the header may lack a name."
    )
    if layout.long_rows is None:
        fix: list[dict[str, Any]] = [{"long_rows": "skip"}, {"long_rows": "keep"}]
        if len(long) == len(positions) and (lengths == width + 1).all():
            message += " row_names=True names the first column, as for a file from R."
            fix = [{"row_names": True}, {"long_rows": "keep"}]
        return [Note("long_rows", message, is_warning=True, fix=fix)]
    notes.append(Note("long_rows", f"Kept the extra cells of {name_rows(long)} in columns of their own."))
    return []


def _check_formulas(grid: Grid, positions: Any, layout: Layout, notes: list[Note]) -> list[Note]:
    rows = set(positions.tolist()) if grid.formulas else set()
    places = [(row, column) for row, column in grid.formulas if row in rows]
    if not places or grid.values is None or layout.formulas == "text":
        return []
    example = grid.values[places[0][1]][places[0][0]]
    for row, column in places:
        grid.values[column][row] = None
    message = (
        f"Formulas have no saved result in {name_rows(sorted({row for row, _ in places}))}, such as "
        f"{quote_row([example])}. Calculate them in code, or save the file again from a spreadsheet."
    )
    if layout.formulas == "missing":
        notes.append(Note("formulas", message))
        return []
    return [Note("formulas", message, is_warning=True, fix=[{"formulas": "missing"}, {"formulas": "text"}])]


def _fill_merged(grid: Grid, positions: Any, wanted: bool | None, notes: list[Note]) -> None:
    """Repeat merged labels down their rows. By default amounts are not repeated, so that they count once."""
    if grid.values is None or wanted is False or not grid.merged:
        return
    rows, filled, left_alone = set(positions.tolist()), set[int](), set[int]()
    first = int(grid.is_filled[:, positions].any(axis=1).argmax())
    for top, left, bottom, _ in sorted(grid.merged):
        if top < bottom and top in rows and left < len(grid.values) and grid.is_filled[left, top]:
            value = grid.values[left][top]
            is_amount = isinstance(value, int | float) or (grid.separator == "" and _AMOUNT.fullmatch(value))
            if wanted or left == first or not is_amount:
                grid.values[left][top : bottom + 1] = value
                filled.add(top)
            else:
                left_alone.add(top)
    if filled:
        message = f"Repeated merged cells down the rows that they cover, from {name_rows(sorted(filled))}."
        notes.append(Note("merged_cells", message, fix=[{"fill_merged": False}]))
    if left_alone:
        message = f"Merged numbers stay in their first row, to count once: {name_rows(sorted(left_alone))}."
        notes.append(Note("merged_cells", message, is_warning=True, fix=[{"fill_merged": True}]))


def _used_columns(grid: Grid, cells: list[str], positions: Any, notes: list[Note]) -> dict[int, str]:
    """Return the header cell of each column that has a name or a value, by position."""
    used = {at: cell for at, cell in enumerate(cells) if cell or grid.is_filled[at, positions].any()}
    if not used:
        raise TableError("The file is empty.")
    if empty := [at for at in range(min(used), max(used)) if at not in used]:
        message = f"Left out {len(empty):,} empty column{'s' * (len(empty) > 1)} with no name."
        is_split = len(used) > 3 and any(sorted(used)[1] < at < sorted(used)[-2] for at in empty[:50])
        if is_split:
            message += " The columns on either side may be separate tables; usecols= picks one."
        notes.append(Note("empty_columns", message, is_warning=is_split))
    return used


class _TableBody:
    """Tracks which rows of a grid are data. Every other row is set aside, with its reason."""

    def __init__(self, grid: Grid, header: Header, layout: Layout, notes: list[Note]) -> None:
        self._grid, self._header, self._layout, self._notes = grid, header, layout, notes
        self._is_forced = np.zeros(grid.height, bool)
        self._is_forced[[number - 1 for number in layout.keep_rows if 0 < number <= grid.height]] = True
        self._is_data = self._is_forced.copy()
        self._is_data[grid.first_row : grid.end] = True
        self._is_data[header.rows] = False
        self.aside: list[tuple[int, str, list[str]]] = []
        self._numeric: list[int] = []

    @property
    def positions(self) -> Any:
        return np.flatnonzero(self._is_data)

    def drop_non_data(self) -> None:
        """Set aside titles, units, empty rows, repeated headers and footnotes."""
        grid, header = self._grid, self._header
        dropped = [number - 1 for number in self._layout.drop_rows if 0 < number <= grid.height]
        self.set_aside(dropped, "dropped", "as asked")
        self._drop_empty_rows()
        with_units = {"header_row": _row_numbers(header.rows + header.units)}
        self.set_aside(header.units, "units", "as units", with_units)
        above = np.flatnonzero(self._is_data[: header.start])
        if len(above):
            self.set_aside(above, "title", "above the table", {"header_row": int(above[0]) + 1})
        self._numeric = value_columns(grid.rows(self.positions[:30]))
        self._drop_repeated_headers()
        if grid.rows_estimated is None:
            self._drop_footnotes()

    def drop_totals(self) -> None:
        """Set aside total rows and any loose words under the last one, unless `keep_totals` is set."""
        if self._layout.keep_totals:
            return
        body = self.positions
        unforced = body[~self._is_forced[body]] if self._layout.keep_rows else body
        totals = find_totals(self._grid, unforced, self._numeric)
        fix = {"keep_totals": True}
        self.set_aside(totals.checked, "total", "as totals, which the other rows add up to", fix)
        why = "as totals, but the other rows do not add up to them"
        if self._grid.formulas or self._grid.rows_estimated:
            why = "as totals, unchecked"
        self.set_aside(totals.unchecked, "total", why, fix, warn=True)
        self._drop_after(max(totals.checked + totals.unchecked, default=self._grid.height))
        self._warn_kept(totals.doubtful, "possible_total", "labelled as totals, but not sums of other rows")

    def warn_of_headings(self) -> None:
        """Warn of rows with only words in their first cell, which may be headings or data with gaps."""
        body, grid = self.positions, self._grid
        if len(body) and grid.counts[body].max() > 2:
            first = int(grid.is_filled[:, body[:100]].any(axis=1).argmax())
            lone = body[(grid.counts[body] == 1) & grid.is_filled[first, body] & ~self._is_forced[body]]
            worded = [at for at, row in zip(lone, grid.rows(lone), strict=True) if is_label(row[first])]
            self._warn_kept(worded, "sparse_rows", "with words in the first cell and nothing else")

    def set_aside(self, positions: Any, reason: str, why: str, fix: Any = None, warn: bool = False) -> None:
        """Take rows out of the data, except those in `keep_rows`, and add a note that says why."""
        positions = np.unique(np.asarray(positions, int))
        positions = positions[self._is_data[positions] & ~self._is_forced[positions]]
        if not len(positions):
            return
        self._is_data[positions] = False
        rows = self._grid.rows(positions)
        self.aside += [(int(at) + 1, reason, row) for at, row in zip(positions, rows, strict=True)]
        message = f"Set aside {name_rows(positions)} {why}: {quote_row(rows[0])}."
        fixes = [fix] if fix else None
        if fix is None and reason != "dropped":
            fixes = _fix_rows("keep_rows", positions)
        self._notes.append(Note(reason, message, is_warning=warn, fix=fixes))

    def _warn_kept(self, positions: Any, kind: str, what: str) -> None:
        if len(positions):
            message = f"Kept {name_rows(positions)}, {what}: {_quote_first(self._grid, positions)}."
            self._notes.append(Note(kind, message, is_warning=True, fix=_fix_rows("drop_rows", positions)))

    def _drop_empty_rows(self) -> None:
        is_empty = (self._grid.counts == 0) & self._is_data & ~self._is_forced
        self._is_data &= ~is_empty
        empty = np.flatnonzero(is_empty)
        last = np.flatnonzero(self._is_data).max(initial=0)
        if len(empty := empty[(empty > self._header.start) & (empty < last)]):
            fix = _fix_rows("keep_rows", empty)
            self._notes.append(Note("empty_rows", f"Skipped empty {name_rows(empty)}.", fix=fix))

    def _drop_repeated_headers(self) -> None:
        """Set aside repeats of the header and the title, as on each page of a printed report."""
        grid, found = self._grid, list[int]()
        above = grid.first_row + np.flatnonzero(grid.counts[grid.first_row : self._header.start])[-8:]
        if not self._header.rows or len(grid.text) < 2:
            return
        for place, row in zip(above, grid.rows(above), strict=True):
            if place not in self._header.rows and not found and count(row) == len(row):
                continue
            # The last filled cell, since the first may carry a byte-order mark where files were joined.
            at = max(position for position, cell in enumerate(row) if cell)
            is_same = pc.equal(grid.text[at], grid.text[at][int(place)]).to_numpy()
            alike = np.flatnonzero(is_same & self._is_data)
            for position, other in zip(alike, grid.rows(alike), strict=True):
                if [cell.lstrip("\ufeff").strip('"') for cell in other] == row:
                    found.append(int(position))
        self.set_aside(found, "repeated_header", "as repeats of the header")

    def _drop_after(self, last_total: int) -> None:
        """Set aside loose words under the last total."""
        body = self.positions
        rest = body[body > last_total]
        if len(rest) < min(len(body), _MAX_FOOTNOTES) and not any(
            any(map(is_value, row)) or count(row) > 1 for row in self._grid.rows(rest)
        ):
            self.set_aside(rest, "footnote", "as footnotes")

    def _drop_footnotes(self) -> None:
        grid, body = self._grid, self.positions
        if len(body) < 2:
            return
        width = int(grid.counts[self._header.rows + body[:100].tolist()].max())
        last = body[1:][-_MAX_FOOTNOTES:]
        first = None
        for position, row in reversed(list(zip(last, grid.rows(last), strict=True))):
            cells = list(filter(None, row))
            is_marked = bool(cells) and all(map(FOOTNOTE.match, cells))
            is_lone = len(cells) == 1 and is_label(cells[0]) and width > 1
            is_caption = 0 < len(cells) < width and (cells[0].endswith((":", "：")) or _NOTE.match(cells[0]))
            has_numbers = any(is_value(row[at]) for at in self._numeric)
            is_remark = is_marked and not has_numbers and (self._numeric or len(cells) < width)
            if not (is_lone or is_caption or is_remark):
                break
            is_apart = not grid.counts[position - 1]
            is_misfit = is_lone and row.index(cells[0]) in self._numeric and len(cells[0].split()) > 1
            is_merged = any(top == position and left < right for top, left, _, right in grid.merged)
            if is_marked or is_caption or is_apart or is_misfit or is_merged:
                first = position
        if first is not None:
            self.set_aside(body[body >= first], "footnote", "as footnotes")


def _row_numbers(positions: Any) -> list[int]:
    return [int(position) + 1 for position in positions]


def _fix_rows(argument: str, positions: Any) -> list[dict[str, Any]] | None:
    """Return a note's fix that passes these rows as an argument, unless they are too many to list."""
    return [{argument: _row_numbers(positions)}] if len(positions) <= _MAX_ROWS_IN_FIX else None


def _quote_first(grid: Grid, positions: Any) -> str:
    return quote_row(grid.rows(positions[:1])[0])
