"""The arguments of `load_table` that override decisions about columns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..report import TableError


@dataclass(frozen=True)
class ColumnOptions:
    """The arguments for one column. The caller gives each as one value, or as a dict by column name.

    When files are stacked, `decimal`, `thousands` and `dayfirst` also take a file's name as a key.
    """

    decimal: str | None = None
    """The decimal mark, "." or ","."""
    thousands: str | None = None
    """The thousands mark. "," or "." makes the other the decimal mark. Spaces and "'" always work."""
    dayfirst: bool | None = None
    """Whether 03/04/2025 is 3 April."""
    yearfirst: bool | None = None
    """Whether 25/03/04 is in 2025."""
    first_year: int | None = None
    """Two-digit years lie in the century from this one. See `dates` for the default."""
    date_format: str | None = None
    """A `strptime` format such as "%Y%m%d". Without a column's name it applies where most values fit it."""
    dtype: Any = None
    """The type: "text", "number", "date", "bool" or a pandas dtype. Other cells become missing."""
    na_values: Any = ()
    """More spellings of a missing value."""
    keep_default_na: bool = True
    """If False, only empty cells and `na_values` are missing."""
    percent: str = "fraction"
    """Whether 12% is 0.12 ("fraction") or 12 ("points")."""
    strip: bool | None = None
    """Whether spaces around text are removed. By default they are, except in the odd cell of free text."""


NAMES = frozenset(field.name for field in fields(ColumnOptions))
_DEFAULTS = ColumnOptions()
_PER_FILE = ("decimal", "thousands", "dayfirst")
_FLAG = (lambda value: value in (True, False), "True or False")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "decimal": (lambda value: value in (".", ","), "'.' or ','"),
    "thousands": (lambda value: value in (".", ",", " ", "\xa0", "'", "’"), "',', '.', ' ' or \"'\""),
    "dayfirst": _FLAG,
    "yearfirst": _FLAG,
    "keep_default_na": _FLAG,
    "strip": _FLAG,
    "first_year": (lambda value: isinstance(value, int) and 1000 <= value <= 9000, "a year such as 1930"),
    "date_format": (lambda value: isinstance(value, str) and "%" in value, "a format such as '%d/%m/%Y'"),
    "percent": (lambda value: value in ("fraction", "points"), "'fraction' or 'points'"),
}


def check(options: Mapping[str, Any], columns: Collection[Any], files: Collection[str]) -> None:
    """Raise TableError for an unknown argument, an unknown column or file, or an invalid value."""
    for name, given in options.items():
        if name not in NAMES:
            raise TableError(f"There is no argument {name!r}. For columns: {', '.join(sorted(NAMES))}.")
        for key, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
            if key is not None and key not in columns and not (name in _PER_FILE and key in files):
                known = ", ".join(repr(column) for column in list(columns)[:30])
                raise TableError(f"{name} names {key!r}, which is not a column. The columns are {known}.")
            if value is not None and name in _RULES and not _RULES[name][0](value):
                raise TableError(f"{name} must be {_RULES[name][1]}, not {value!r}.")


def select(options: Mapping[str, Any], column: Any, file: str | None = None) -> ColumnOptions:
    """Return the options for one column. A value given for the file wins over one for the column."""
    if not options:
        return _DEFAULTS
    chosen = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            value = value.get(file, value.get(column))
        if value is not None:
            chosen[name] = value
    if "decimal" in chosen and chosen["decimal"] == chosen.get("thousands"):
        raise TableError("decimal and thousands must differ.")
    return ColumnOptions(**chosen)
