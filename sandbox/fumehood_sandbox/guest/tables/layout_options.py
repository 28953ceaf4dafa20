"""The arguments of `load_table` that say where a file's table is. `columns.options` has the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pandas.api.types import is_list_like

from .columns.options import NAMES as COLUMN_OPTIONS
from .report import TableError

_CHOICES = {
    "format": ("csv", "workbook", "json", "parquet", "html", "xml"),
    "long_rows": ("keep", "skip"),
    "formulas": ("missing", "text"),
}
# Advice for pandas' arguments. They are not accepted as aliases, since pandas counts rows from 0.
_PANDAS_ADVICE = {
    "header": "header_row=, which counts from 1 (0: no header)",
    "skiprows": "header_row= or drop_rows=, which count from 1",
    "sheet_name": "sheet=",
    "delimiter": "sep=",
    "delim_whitespace": "sep=' '",
    "parse_dates": "dtype={NAME: 'date'}, though most dates need no argument",
}


@dataclass(frozen=True)
class Layout:
    """The arguments about a file's format and layout, which the docstring of `load_table` describes."""

    format: str | None = None
    encoding: str | None = None
    sep: str | None = None
    quotechar: str | None = None
    member: str | None = None
    sheet: str | int | None = None
    table: str | int | None = None
    header_row: int | Sequence[int] | None = None
    names: Sequence[str] | None = None
    row_names: bool | None = None
    usecols: Any = None
    nrows: int | None = None
    keep_rows: Sequence[int] = ()
    drop_rows: Sequence[int] = ()
    keep_totals: bool = False
    fill_merged: bool | None = None
    long_rows: str | None = None
    formulas: str | None = None
    value_labels: bool = True

    @property
    def is_plain(self) -> bool:
        """Tell whether nothing here would change how a clean CSV file is read."""
        given = (self.encoding, self.sep, self.quotechar, self.sheet, self.table, self.header_row)
        return all(each is None for each in given) and self.row_names is None and not len(self.drop_rows)


_NAMES = tuple(field.name for field in fields(Layout))


def split_options(options: Mapping[str, Any]) -> tuple[Layout, dict[str, Any]]:
    """Check the arguments of `load_table`, and return those about the layout and those about columns."""
    for name, value in options.items():
        if name not in (*_NAMES, *COLUMN_OPTIONS):
            advice = _PANDAS_ADVICE.get(name, "one of " + ", ".join((*_NAMES, *sorted(COLUMN_OPTIONS))))
            raise TableError(f"load_table has no argument {name}=. Use {advice}.")
        if name in _CHOICES and value not in (None, *_CHOICES[name]):
            raise TableError(f"{name}={value!r} must be one of {_CHOICES[name]}.")
        if name in ("keep_rows", "drop_rows") and not _is_list_of_rows(value):
            raise TableError(f"{name}={value!r} must be a list of row numbers, counted from 1.")
        if name == "nrows" and value is not None and not (hasattr(value, "__index__") and value >= 0):
            raise TableError(f"nrows={value!r} must be a whole number, 0 or more.")
        if name == "usecols" and not (value is None or callable(value) or is_list_like(value)):
            raise TableError(f"usecols={value!r} must be a list of names, or of positions from 0.")
    layout = Layout(**{name: value for name, value in options.items() if name in _NAMES})
    return layout, {name: value for name, value in options.items() if name not in _NAMES}


def _is_list_of_rows(value: Any) -> bool:
    return hasattr(value, "__len__") and all(hasattr(row, "__index__") and row > 0 for row in value)
