"""Decides what one cell cannot show: whether 1,234 is above a thousand, or 03/04/2025 is in March.

For each column of each file, the first of these that gives an answer decides:

1. the caller's argument;
2. the column's own values, all of them (one 13/04/2025, one 1,234.5 or 1,5);
3. the file's other columns;
4. the same column in the other stacked files, then their other columns (for numbers, only files with the same
   separator);
5. a default for values that are nearly always written one way, which `numbers` and `dates` describe.

If none gives an answer, or the first answer contradicts itself, the column is ambiguous.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..report import Note, RawTable


def series_of(values: Any) -> Any:
    """Wrap values in a Series, copying them only if they are read-only because Arrow owns them."""
    return pd.Series(values, copy=not values.flags.writeable)


@dataclass(frozen=True)
class FilePart:
    """The rows of a table that came from one file. `name` is None if there is only one file."""

    name: str | None
    rows: slice
    separator: str | None
    has_points: bool = False
    is_1904: bool = False

    @property
    def height(self) -> int:
        """The number of rows."""
        return int(self.rows.stop - self.rows.start)

    @classmethod
    def of_table(cls, name: str | None, start: int, table: RawTable) -> "FilePart":
        """Describe a file whose rows begin at `start`."""
        return cls(
            name, slice(start, start + len(table.rows)), table.separator, table.has_points, table.is_1904
        )


@dataclass
class ParsedColumn:
    """A column parsed as numbers or as dates, under each possible convention."""

    kind: Literal["number", "date"]
    values: dict[str, Any]
    """Values by convention, with NaN or NaT where a cell does not fit. If all agree, the key is empty."""
    finish: Callable[[Any], Any] = series_of
    default: Callable[[FilePart], str | None] = lambda part: None
    notes: list[Note] = field(default_factory=list)
    obstacle: Note | None = None
    """Why the column should stay text although its cells can be read."""
    currencies: Any = None
    """The currency of each row, if the rows differ."""

    def readable(self) -> Any:
        """Mark the cells that have a value under at least one convention."""
        return np.logical_or.reduce([~pd.isna(values) for values in self.values.values()])


@dataclass(frozen=True)
class ConventionFit:
    """The conventions that fit one column in one file."""

    fitting: frozenset[str]
    """The conventions that fit every readable cell."""
    doubtful_row: int | None
    """The first row whose value depends on the convention."""


def fit_conventions(reading: ParsedColumn, parts: Sequence[FilePart]) -> list[ConventionFit]:
    """Work out which conventions fit the column in each file."""
    if len(reading.values) == 1:
        return [ConventionFit(frozenset(reading.values), None)] * len(parts)
    fits = {convention: ~pd.isna(values) for convention, values in reading.values.items()}
    readable = reading.readable()
    every = list(reading.values.values())
    doubtful = readable & (np.fmin.reduce(every) != np.fmax.reduce(every))
    result = []
    for part in parts:
        fitting = frozenset(c for c in fits if np.array_equal(fits[c][part.rows], readable[part.rows]))
        rows = np.flatnonzero(doubtful[part.rows])
        result.append(ConventionFit(fitting, part.rows.start + int(rows[0]) if len(rows) else None))
    return result


class ProvenConventions:
    """Collects the conventions that columns have proved, to settle the columns that prove none."""

    def __init__(self) -> None:
        self._proved: dict[tuple[Any, ...], set[str]] = defaultdict(set)

    def add(self, kind: str, column: int, part: FilePart, fit: ConventionFit) -> None:
        """Record a column's convention, if only one fits it."""
        if len(fit.fitting) == 1 and "" not in fit.fitting:
            for _, scope in self._scopes(kind, column, part):
                self._proved[scope] |= fit.fitting

    def nearest(
        self, kind: str, column: int, part: FilePart, fitting: frozenset[str]
    ) -> tuple[set[str], str]:
        """Return the conventions proved in the nearest scope that has any, and that scope's description."""
        for description, scope in self._scopes(kind, column, part):
            if proved := self._proved[scope] & fitting:
                return proved, description
        return set(), ""

    @staticmethod
    def _scopes(kind: str, column: int, part: FilePart) -> list[tuple[str, tuple[Any, ...]]]:
        separator = part.separator if kind == "number" else None
        return [
            ("other columns", (kind, "file", part.name)),
            ("other files", (kind, "column", column, separator)),
            ("other files", (kind, "all", separator)),
        ]
