"""The result of a load, its notes and errors, and helpers that word their messages."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Self

import pandas as pd

_ASIDE = ["row", "reason", "cells"]


class TableError(ValueError):
    """The file cannot be read, or can be read in two ways. The message names the argument that settles it."""


@dataclass(frozen=True)
class Note:
    """A decision that was made while loading a table, or a warning about it."""

    kind: str
    """A fixed word for the type of note. Unlike `message`, it never holds data from the file."""
    message: str
    column: str | None = None
    is_warning: bool = False
    fix: list[dict[str, Any]] | None = None
    """Alternative arguments for `load_table`, each of which would settle or override the decision."""
    file: str | None = None

    def __str__(self) -> str:
        fixes = " or ".join(", ".join(f"{k}={v!r}" for k, v in fix.items()) for fix in self.fix or ())
        start = f"{'Warning: ' * self.is_warning}{f'{self.file}: ' if self.file else ''}"
        # The message about other tables has their arguments already.
        return f"{start}{self.message}{f' [{fixes}]' if fixes and self.kind != 'other_table' else ''}"

    def as_error(self) -> str:
        """Return the message of a TableError that asks for one of the fixes."""
        fixes = (f"{name}={value!r}" for fix in self.fix or () for name, value in fix.items())
        return f"{self.message} Pass {' or '.join(fixes)}."


@dataclass(kw_only=True)
class Table:
    """What is known of a table apart from its cells."""

    notes: list[Note] = field(default_factory=list)
    title: str = ""
    sheets: list[str] = field(default_factory=list)
    sheet: str | None = None
    rows_estimated: int | None = None
    """If only the start of the file was read, about how many rows the whole has."""
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    """What divides a text file's cells. It is empty for a document, and None if the file stores types."""
    header_row: int | None = None
    """The last row of the header, from 1; 0 if there is none; None if the format names its columns."""


@dataclass
class RawTable(Table):
    """A table whose columns have names, but not yet their types."""

    columns: dict[Any, Any]
    """Each column as Arrow text, or as an array or Series of what the file stored."""
    rows: Any
    """The number of each row in the file, from 1."""
    aside: list[tuple[int, str, list[Any]]] = field(default_factory=list)
    has_points: bool = False
    """Whether a column that is typed already has shown that the decimal mark is a point."""
    is_1904: bool = False
    """Whether the workbook counts its days from 1904."""

    @classmethod
    def of_frame(cls, frame: Any) -> Self:
        """Wrap the columns of a DataFrame."""
        return cls(dict(frame.reset_index(drop=True).items()), range(1, len(frame) + 1))


@dataclass
class LoadedTable(Table):
    """A typed table, with the notes and the rows that were set aside while loading it."""

    frame: Any
    set_aside: Any = None
    """A DataFrame of the rows that are not in `frame`: `row` (from 1, as in the file), `reason`, `cells`."""

    @classmethod
    def of_raw(cls, raw: RawTable, frame: Any, notes: list[Note]) -> Self:
        """Combine a raw table's details with its typed `frame`, and the notes on its types."""
        details = {each.name: getattr(raw, each.name) for each in fields(Table)}
        details["notes"] = raw.notes + notes
        aside = sorted(raw.aside, key=lambda each: each[0])
        return cls(
            frame, pd.DataFrame(aside, columns=_ASIDE) if aside else _none_aside().copy(False), **details
        )

    def head(self, rows: int | None) -> Self:
        """Keep only the first rows, or all if `rows` is None."""
        if rows is not None:
            self.frame, self.rows_estimated = self.frame.head(rows).copy(), None
        return self


@functools.cache  # Building an empty DataFrame takes as long as reading a small file.
def _none_aside() -> Any:
    return pd.DataFrame(columns=_ASIDE)


def column_warning(kind: str, column: Any, message: str, *fixes: dict[str, Any]) -> Note:
    """Build a warning about one column."""
    return Note(kind, message, str(column), is_warning=True, fix=list(fixes) or None)


def join_first(items: Any, limit: int, show: Callable[[Any], str] = repr) -> str:
    """Join the first items of a sequence with commas, and say how many more there are."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(show, items[:limit])) + more


def quote(values: Iterable[object], limit: int = 3) -> str:
    """Quote the first few values, each cut to 60 characters."""
    return join_first([str(value)[:60] for value in values], limit)


def name_rows(positions: Any) -> str:
    """Name rows as in "rows 1, 5", counting from 1 as a spreadsheet does."""
    return f"row{'s' * (len(positions) > 1)} {join_first(positions, 5, lambda position: str(position + 1))}"


def quote_row(cells: Iterable[str]) -> str:
    """Quote a row's filled cells, cut to 70 characters in all."""
    text = " | ".join(filter(None, cells))
    return repr(text if len(text) <= 70 else text[:67] + "...")
