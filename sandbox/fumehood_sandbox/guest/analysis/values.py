"""Turns a variable of the script into a figure: one JSON value, or a small table."""

import datetime
import decimal
import math
import numbers
from collections.abc import Mapping, Set
from typing import Any

import pandas as pd

_MAX_ROWS, _MAX_COLUMNS = 200, 30
_MAX_CHARS = 5000
_OTHER_TABLES = {"polars": "to_pandas", "pyarrow": "to_pandas", "duckdb": "df", "_duckdb": "df"}


def as_figure(value: Any) -> Any:
    """Return a value as JSON data. Raises TypeError or ValueError for one that a report cannot show."""
    if convert := getattr(value, _OTHER_TABLES.get(type(value).__module__.partition(".")[0], ""), None):
        value = convert()
    if isinstance(value, Mapping):
        is_nested = value and all(isinstance(each, Mapping | pd.Series) for each in value.values())
        if is_nested:
            value = pd.DataFrame.from_dict(dict(value), orient="index")
        elif value and all(map(pd.api.types.is_list_like, value.values())):
            value = pd.DataFrame(value)
        else:
            value = pd.Series(dict(value), dtype=object)
    if isinstance(value, pd.Series):
        return _table(value.to_frame("" if value.name is None else value.name), is_series=True)
    if isinstance(value, pd.DataFrame):
        return _table(value)
    if not (pd.api.types.is_list_like(value) and hasattr(value, "__len__")):
        return _plain(value)
    if len(value) and all(isinstance(each, Mapping) for each in value):
        return _table(pd.DataFrame(list(value)))
    texts = ["nan" if (plain := _plain(each)) is None else str(plain) for each in value]
    return _plain(", ".join(sorted(texts) if isinstance(value, Set) else texts))


def row_count(value: object) -> int | None:
    """Return how many rows a DataFrame or a Series has, and None for any other value."""
    is_table = type(value).__name__ in ("DataFrame", "Series") and hasattr(value, "__len__")
    return len(value) if is_table else None  # type: ignore[arg-type]


def _table(frame: Any, *, is_series: bool = False) -> dict[str, Any]:
    start, index = frame.iloc[:_MAX_ROWS], frame.index
    # What a filter or a sort leaves of the rows' positions means nothing to a reader.
    is_positions = index.names == [None] and index.dtype.kind == "i" and not is_series
    names = [*([] if is_positions else index.names), *frame.columns]
    if len(names) > _MAX_COLUMNS:
        raise ValueError("too wide")
    labels = [] if is_positions else [start.index.get_level_values(at) for at in range(index.nlevels)]
    columns = [*labels, *(start.iloc[:, at] for at in range(start.shape[1]))]
    return {
        "columns": ["" if name is None else _label(name) for name in names],
        "rows": [list(map(_cell, row)) for row in zip(*columns, strict=True)],
        "total_rows": len(frame),
    }


def _label(name: Any) -> str:
    parts = name if isinstance(name, tuple) else [name]
    return " / ".join(str(_cell(part)) for part in parts if str(part))


def _cell(value: Any) -> Any:
    try:
        return _plain(value)
    except TypeError:
        return _plain(str(value))


def _plain(value: Any) -> Any:
    if not (pd.api.types.is_scalar(value) or getattr(value, "shape", None) == ()):
        raise TypeError("not a single value")
    if pd.isna(value):
        return None
    if type(value).__name__ == "datetime64" or isinstance(value, datetime.datetime):
        return pd.Timestamp(value).isoformat(" ", "seconds").removesuffix(" 00:00:00")
    if type(value).__module__ == "numpy":
        value = pd.Timedelta(value) if type(value).__name__ == "timedelta64" else value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return int(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return float(value) if math.isfinite(value) else None
    text = str(value).encode(errors="replace").decode().replace("\0", "")
    return text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}…"
