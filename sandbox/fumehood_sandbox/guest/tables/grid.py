"""Holds a file's cells by position, before any row is known to be a header, a total or data."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .report import TableError

_T = TypeVar("_T")
_MIN_ROWS_FOR_THREADS = 20_000
_VALUE = re.compile(
    r"'?[-+−(]?(?:[$€£¥￥₹]|[A-Z]{3} )? ?[-+]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?"
    r"(?:[%$€£元万亿KMB)-]|bn| \w{1,3})?"
    r"|\d{1,4}[-/.年]\d{1,2}(?:[-/.月]\d{1,4}日?|月)?(?:[ T]\d.*)?|\d\d?:\d\d.*"
    r"|(?:\d\d?[ -])?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -](?:\d\d?, )?\d{2,4}|=.+"
)
_MISSING = re.compile(r"(?i)n/?a|nan|null|none|-?inf(?:inity)?|[-–—.?/]*|#[A-Z/0]+[!?]?")


def compose(text: str) -> str:
    """Join letters with their accents. macOS stores é as two characters, which would not equal é."""
    return unicodedata.normalize("NFC", text) if re.search("[\u0300-\u036f\u3099\u309a]", text) else text


def as_superscript(text: str) -> str:
    """Write digits as superscripts, so that the footnote mark in 120¹ does not make it 1201."""
    return text.translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))


def is_value(text: str) -> bool:
    """Tell whether a cell looks like a number or a date. This decides the layout, never a column's type."""
    return len(text) < 50 and bool(_VALUE.fullmatch(text))


def is_label(text: str) -> bool:
    """Tell whether a cell holds words, rather than a number, a date or a missing value."""
    return not is_value(text) and not _MISSING.fullmatch(text)


def count(cells: Sequence[str]) -> int:
    """Count the cells that are not empty."""
    return len(cells) - cells.count("")


def value_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the positions of the columns that hold mostly numbers or dates."""
    columns = enumerate(zip(*rows, strict=True))
    return [at for at, cells in columns if sum(map(is_value, cells)) > sum(map(is_label, cells))]


@dataclass
class Grid:
    """The cells of a file or a sheet, stored by column. Positions count from 0."""

    text: list[Any]
    """One Arrow array of strings for each column. An empty cell is an empty string."""
    values: list[Any] | None = None
    """One array of Python values for each column, if the file is a workbook or JSON."""
    fields: Any = None
    """The number of cells in each row, if the rows of a text file differ in length."""
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    """The ranges of merged cells, as top, left, bottom and right, inclusive."""
    formulas: list[tuple[int, int]] = field(default_factory=list)
    """The row and column of each formula with no saved result. Such a cell holds the formula's text."""
    separator: str | None = None
    """What divides a text file's cells. It is empty for a document, and None if the file stores types."""
    first_row: int = 0
    """The first row that belongs to this table, rather than to one above or to Excel's `sep=;` line."""
    last_row: int | None = None
    """The last such row, unless the table runs to the end."""
    header_hint: int | None = None
    """The row at which the search for the header starts, if what lies above is known to be a title."""
    has_header: bool = True
    is_minor: bool = False
    """Whether the table is only a list or a few key figures, beside a proper one."""
    rows_estimated: int | None = None
    """If this is only the start of the file, about how many rows the whole has."""
    title: str = ""
    is_1904: bool = False
    may_continue: bool = False
    """Whether the table is at the top of a page, and so may be the rest of the one before."""
    origin: object = field(default_factory=object)
    """The same for all views of one grid."""

    @classmethod
    def of_values(cls, rows: Sequence[Sequence[Any]], **details: Any) -> "Grid":
        """Build a grid from rows of Python values."""
        text, values = [], []
        check_size(max(map(len, rows), default=0), len(rows), sum(map(len, rows)))
        for cells in itertools.zip_longest(*rows):
            text.append(pa.chunked_array([list(map(_as_text, cells))], pa.large_string()))
            values.append(np.fromiter(map(_as_value, cells), object, len(cells)))
        return cls(text, values, **details)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.text[0]) if self.text else 0

    @property
    def end(self) -> int:
        """The position after the table's last row."""
        return self.height if self.last_row is None else self.last_row + 1

    @property
    def filled_rows(self) -> Any:
        """The positions of the table's rows that are not empty."""
        return self.first_row + np.flatnonzero(self.counts[self.first_row : self.end])

    def view(self, top: int, bottom: int) -> "Grid":
        """Return a grid with the same cells and row numbers, whose table lies from `top` up to `bottom`."""
        view = replace(self, first_row=top, last_row=bottom - 1, title=self.title * (top == self.first_row))
        view.rows_estimated = self.rows_estimated if bottom == self.height else None
        vars(view).update(is_filled=self.is_filled, counts=self.counts)
        return view

    def columns(self, left: int, right: int) -> "Grid":
        """Return a grid of the columns from `left` up to `right`."""
        view = replace(self, text=self.text[left:right], values=self.values and self.values[left:right])
        view.merged = [
            (a, b - left, c, min(d, right - 1) - left) for a, b, c, d in self.merged if left <= b < right
        ]
        view.formulas = [(row, column - left) for row, column in self.formulas if left <= column < right]
        view.fields = view.header_hint = None
        vars(view).update(is_filled=self.is_filled[left:right])
        view.last_row = int(np.flatnonzero(view.counts[: self.end])[-1])
        return view

    @functools.cached_property
    def is_filled(self) -> Any:
        """Return an array of booleans, indexed by column and then row, that marks the non-blank cells."""
        filled = np.empty((len(self.text), self.height), bool)

        def fill(position: int) -> None:
            np.concatenate([_is_filled(chunk) for chunk in self.text[position].chunks], out=filled[position])

        map_columns(fill, range(len(self.text)), self.height)
        return filled

    @functools.cached_property
    def counts(self) -> Any:
        """Return the number of filled cells in each row."""
        return self.is_filled.sum(axis=0, dtype=np.int16 if len(self.text) < 2**15 else np.int32)

    def rows(self, positions: Any) -> list[list[str]]:
        """Return the stripped text of the rows at ascending positions."""
        if not len(positions):
            return []
        columns = (pick(column, positions).to_pylist() for column in self.text)
        return [list(map(_tidy, row)) for row in zip(*columns, strict=True)]

    def column(self, at: int, positions: Any) -> Any:
        """Return a column's cells in the given rows: Arrow text, or the values that a workbook stored."""
        if self.values is None:
            return pick(self.text[at], positions)
        cells = self.values[at][positions]
        return (
            pd.Series(cells, dtype=object) if self.separator is None else pa.array(cells, pa.large_string())
        )


def check_size(width: int, height: int, written: int) -> None:
    """Raise TableError if a few far-flung cells would make a vast and empty grid."""
    if width * height > 20 * written + 10**7:
        raise TableError(f"One row has {width:,} cells, far more than the others. Check sep=, or the file.")


def join_continued(grids: list[Grid]) -> list[Grid]:
    """Join each table of a document to the one before, if it is the rest of it or the body to its header."""
    groups: list[list[tuple[Grid, int]]] = []
    for grid in (grid for grid in grids if grid.height):
        skipped = _continues(groups[-1][0][0], grid, len(groups[-1])) if groups else None
        if skipped is None:
            groups.append([])
        groups[-1].append((grid, skipped or 0))
    joined = []
    for group in groups:
        rows, merged = list[list[str]](), []
        for grid, skipped in group:
            shift = len(rows) - skipped
            merged += [(a + shift, b, c + shift, d) for a, b, c, d in grid.merged if a >= skipped]
            rows += grid.rows(range(skipped, grid.height)) if group[1:] else []
        first = group[0][0]
        joined.append(Grid.of_values(rows, merged=merged, separator="", title=first.title) if rows else first)
    return joined


def _continues(first: Grid, grid: Grid, parts: int) -> int | None:
    """Return how many rows of `grid` repeat the header of `first`, or None if it is another table."""
    is_lone_header = first.height == parts == 1 and first.counts[0] > 1 and not grid.title
    if len(first.text) != len(grid.text) or not (grid.may_continue or is_lone_header):
        return None
    ours, theirs = first.rows(range(min(first.height, 20))), grid.rows(range(min(grid.height, 20)))
    if repeats := sum(itertools.takewhile(bool, map(list.__eq__, ours[:4], theirs))):
        return repeats
    numeric = value_columns(ours[1:])
    has_names = any(is_label(theirs[0][at]) for at in {*numeric, *value_columns(theirs[1:])})
    return None if has_names or (numeric and numeric != value_columns(theirs) and grid.title) else 0


def thread_count() -> int:
    """Return how many threads share the work on a large table."""
    return int(min(pa.cpu_count(), 4))


def map_columns(work: Callable[[Any], _T], columns: Iterable[Any], rows: int) -> list[_T]:
    """Apply `work` to each column, on threads if the table is large. Arrow and NumPy release the GIL."""
    if rows < _MIN_ROWS_FOR_THREADS:
        return list(map(work, columns))
    with ThreadPoolExecutor(thread_count()) as threads:
        return list(threads.map(work, columns))


def pick(column: Any, positions: Any) -> Any:
    """Return the cells at ascending positions. Arrow's `take` would first copy the whole column."""
    if not len(positions):
        return column[:0]
    first, length = int(positions[0]), int(positions[-1] - positions[0]) + 1
    if length == len(positions):
        return column.slice(first, length)
    wanted = np.zeros(length, bool)
    wanted[np.asarray(positions) - first] = True
    return column.slice(first, length).filter(pa.array(wanted))


def _is_filled(cells: Any) -> Any:
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
    filled = ends[1:] != ends[:-1]
    # As signed bytes, all that may be a space is below "!". Most columns have none.
    if filled.any() and np.frombuffer(data, np.int8)[ends[0] : ends[-1]].min() < ord("!"):
        filled &= ~pc.utf8_is_space(cells).to_numpy(zero_copy_only=False)
    return filled


def _tidy(cell: str) -> str:
    """Strip a cell of spaces, and of the ="..." that keeps a spreadsheet from changing it."""
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') and cell.count('"') == 2 else cell


def _as_value(cell: Any) -> Any:
    if isinstance(cell, str):
        return (cell if cell.isascii() else compose(cell)) or None
    return cell


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
