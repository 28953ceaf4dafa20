"""The arguments of `load_table` that say where a file's table is. `columns_options` has the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from .columns.options import NAMES as COLUMN_OPTIONS
from .report import TableError

_CHOICES = {
    "format": ("csv", "workbook", "json", "parquet"),
    "long_rows": ("keep", "skip"),
    "formulas": ("missing", "text"),
}
# What pandas calls them. Its rows count from 0, so none of these can be taken as it is.
_INSTEAD = {
    "header": "header_row=, which counts from 1 (0: no header)",
    "skiprows": "header_row= or drop_rows=, which count from 1",
    "sheet_name": "sheet=",
    "delimiter": "sep=",
}


@dataclass(frozen=True)
class Layout:
    format: str | None = None
    encoding: str | None = None
    sep: str | None = None
    quotechar: str | None = None
    sheet: str | int | None = None
    header_row: int | Sequence[int] | None = None
    names: Sequence[str] | None = None
    keep_rows: Sequence[int] = ()
    drop_rows: Sequence[int] = ()
    keep_totals: bool = False
    fill_merged: bool | None = None
    long_rows: str | None = None
    formulas: str | None = None


NAMES = tuple(field.name for field in fields(Layout))


def split(options: Mapping[str, Any]) -> tuple[Layout, dict[str, Any]]:
    """The layout's arguments, and the columns'."""
    for name, value in options.items():
        if name not in (*NAMES, *COLUMN_OPTIONS):
            advice = _INSTEAD.get(name, "one of " + ", ".join((*NAMES, *sorted(COLUMN_OPTIONS))))
            raise TableError(f"load_table has no argument {name}=. Use {advice}.")
        if name in _CHOICES and value not in (None, *_CHOICES[name]):
            raise TableError(f"{name}={value!r} must be one of {_CHOICES[name]}.")
        if name in ("keep_rows", "drop_rows") and not _is_list_of_rows(value):
            raise TableError(f"{name}={value!r} must be a list of row numbers, counted from 1.")
    layout = Layout(**{name: value for name, value in options.items() if name in NAMES})
    return layout, {name: value for name, value in options.items() if name not in NAMES}


def _is_list_of_rows(value: Any) -> bool:
    return hasattr(value, "__len__") and all(hasattr(row, "__index__") and row > 0 for row in value)
