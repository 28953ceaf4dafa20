"""The result of a load, its notes and errors, and helpers that word their messages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any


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

    def __str__(self) -> str:
        fixes = " or ".join(", ".join(f"{k}={v!r}" for k, v in fix.items()) for fix in self.fix or ())
        return f"{'Warning: ' * self.is_warning}{self.message}{f' [{fixes}]' if fixes else ''}"

    def as_error(self) -> str:
        """Return the message of a TableError that asks for one of the fixes."""
        fixes = (f"{name}={value!r}" for fix in self.fix or () for name, value in fix.items())
        return f"{self.message} Pass {' or '.join(fixes)}."


@dataclass
class LoadedTable:
    """A table, with the notes and the rows that were set aside while loading it."""

    frame: Any
    notes: list[Note] = field(default_factory=list)
    set_aside: Any = None
    """A DataFrame of the rows that are not in `frame`: `row` (from 1, as in the file), `reason`, `cells`."""
    sheets: list[str] = field(default_factory=list)
    sheet: str | None = None
    rows_estimated: int | None = None
    """If `frame` is only the start of the file, about how many rows the whole has."""
    separator: str | None = None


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
