"""Holds a file's cells by position, before any row is known to be a header, a total or data."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_T = TypeVar("_T")
_MIN_ROWS_FOR_THREADS = 20_000
_VALUE = re.compile(
    r"[-+−(]?(?:[$€£¥￥₹]|[A-Z]{3} )? ?[-+]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?(?:[%$€£元万亿)-]| \w{1,3})?"
    r"|\d{1,4}[-/.年]\d{1,2}(?:[-/.月]\d{1,4}日?|月)?(?:[ T]\d.*)?|\d\d?:\d\d.*"
    r"|(?:\d\d?[ -])?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -](?:\d\d?, )?\d{2,4}|=.+"
)
_MISSING = re.compile(r"(?i)n/?a|nan|null|none|-?inf(?:inity)?|[-–—.?/]*|#[A-Z/0]+[!?]?")


def compose(text: str) -> str:
    """Join letters with their accents. macOS stores é as two characters, which would not equal é."""
    return unicodedata.normalize("NFC", text) if re.search("[\u0300-\u036f\u3099\u309a]", text) else text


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
    first_row: int = 0
    """The first row that may belong to the table: 1 if the file starts with Excel's `sep=;` line."""
    rows_estimated: int | None = None
    """If this is only the start of the file, about how many rows the whole has."""

    @classmethod
    def of_values(cls, rows: Sequence[Sequence[Any]], **details: Any) -> "Grid":
        """Build a grid from rows of Python values."""
        text, values = [], []
        for cells in itertools.zip_longest(*rows):
            text.append(pa.chunked_array([list(map(_as_text, cells))], pa.large_string()))
            values.append(np.fromiter(map(_as_value, cells), object, len(cells)))
        return cls(text, values, **details)

    @property
    def height(self) -> int:
        """The number of rows."""
        return len(self.text[0]) if self.text else 0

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
        return [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]

    def frame(self, positions: Any, names: dict[int, str]) -> Any:
        """Return the given rows and columns as a DataFrame, indexed by the file's row numbers."""
        if self.values is None:
            cells = {name: pd.array(pick(self.text[at], positions), "str") for at, name in names.items()}
        else:
            cells = {name: pd.Series(self.values[at][positions], dtype=object) for at, name in names.items()}
        return pd.DataFrame(cells, copy=False).set_axis(positions + 1)


def map_columns(work: Callable[[Any], _T], columns: Iterable[Any], rows: int) -> list[_T]:
    """Apply `work` to each column, on threads if the table is large. Arrow and NumPy release the GIL."""
    if rows < _MIN_ROWS_FOR_THREADS:
        return list(map(work, columns))
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as threads:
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


def _as_value(cell: Any) -> Any:
    if isinstance(cell, str):
        return (cell if cell.isascii() else compose(cell)) or None
    return cell


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
