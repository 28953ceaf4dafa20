"""Settles what one cell cannot: whether 1,234 is above a thousand, and whether 03/04/2025 is in March.

For each column of each file, the first of these that speaks decides:

1. the caller's argument;
2. the column's own values, all of them (one 13/04/2025, one 1,234.5 or 1,5);
3. the file's other columns;
4. the same column in the other stacked files, then their other columns (for numbers, only files with the same
   separator);
5. a strong custom, which `numbers` and `dates` describe.

If none speaks, or the first that speaks contradicts itself, the column is ambiguous.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..report import Note


def series_of(values: Any) -> Any:
    """Copied only if Arrow still owns the values, which then cannot be changed."""
    return pd.Series(values, copy=not values.flags.writeable)


@dataclass(frozen=True)
class Part:
    """The rows that came from one file."""

    name: str | None
    rows: slice
    separator: str | None


@dataclass
class Reading:
    """A column read as numbers or as dates, under each convention."""

    kind: str
    """"number" or "date"."""
    values: dict[str, Any]
    """By convention, with NaN or NaT where a cell does not fit it. Under the one key "" if all agree."""
    finish: Callable[[Any], Any] = series_of
    custom: Callable[[Part], str | None] = lambda part: None
    notes: list[Note] = field(default_factory=list)
    obstacle: Note | None = None
    """Why the column should stay text although its cells can be read."""
    currencies: Any = None
    """Each row's, if they differ."""

    def readable(self) -> Any:
        return np.logical_or.reduce([~pd.isna(values) for values in self.values.values()])


@dataclass(frozen=True)
class Evidence:
    """What one file's cells say about one column."""

    fitting: frozenset[str]
    """The conventions that fit every readable cell."""
    doubtful_row: int | None
    """The first whose value depends on the convention."""


def weigh(reading: Reading, parts: Sequence[Part]) -> list[Evidence]:
    if len(reading.values) == 1:
        return [Evidence(frozenset(reading.values), None)] * len(parts)
    fits = {convention: ~pd.isna(values) for convention, values in reading.values.items()}
    readable = reading.readable()
    every = list(reading.values.values())
    doubtful = readable & (np.fmin.reduce(every) != np.fmax.reduce(every))
    evidence = []
    for part in parts:
        fitting = frozenset(c for c in fits if np.array_equal(fits[c][part.rows], readable[part.rows]))
        rows = np.flatnonzero(doubtful[part.rows])
        evidence.append(Evidence(fitting, part.rows.start + int(rows[0]) if len(rows) else None))
    return evidence


class Witnesses:
    """The conventions that columns have proved, for the columns that cannot."""

    def __init__(self) -> None:
        self._proved: dict[tuple[Any, ...], set[str]] = defaultdict(set)

    def add(self, kind: str, column: int, part: Part, evidence: Evidence) -> None:
        if len(evidence.fitting) == 1 and "" not in evidence.fitting:
            for _, circle in self._circles(kind, column, part):
                self._proved[circle] |= evidence.fitting

    def ask(self, kind: str, column: int, part: Part, fitting: frozenset[str]) -> tuple[set[str], str]:
        """The nearest witnesses' conventions, and who they are."""
        for who, circle in self._circles(kind, column, part):
            if proved := self._proved[circle] & fitting:
                return proved, who
        return set(), ""

    @staticmethod
    def _circles(kind: str, column: int, part: Part) -> list[tuple[str, tuple[Any, ...]]]:
        family = part.separator if kind == "number" else None
        return [
            ("other columns", (kind, "file", part.name)),
            ("other files", (kind, "column", column, family)),
            ("other files", (kind, "all", family)),
        ]
