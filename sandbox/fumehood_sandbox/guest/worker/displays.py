"""Adds the data of a table to its display, for pandas and Arrow. The fields are those of `TableItem`."""

import datetime
import decimal
import functools
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from IPython.core.formatters import BaseFormatter

from ..layout import TABLE_TYPE
from . import full_results, whole_tables

_MAX_CELLS = 100_000
MAX_COLUMNS = 2000
_MAX_CHARS = 4 * 2**20
_MAX_VALUE_CHARS = 10_000
# Most readers of JSON round a larger integer.
_MAX_EXACT = 2**53
_Table = dict[str, Any]


def install(formatter: Any) -> None:
    """Make IPython's display formatter add the data of each table that it formats."""
    tables = formatter.formatters[TABLE_TYPE] = BaseFormatter(parent=formatter)
    tables.print_method = "_repr_fumehood_table_"
    # By name, so that no library is imported. pandas 3 changed the modules that its classes name.
    for module, name, describe in (
        ("pandas", "DataFrame", _of_pandas),
        ("pandas.core.frame", "DataFrame", _of_pandas),
        ("pandas", "Series", _of_pandas),
        ("pandas.core.series", "Series", _of_pandas),
        ("pandas.io.formats.style", "Styler", _of_styler),
        ("pyarrow.lib", "Table", _of_arrow),
        ("pyarrow.lib", "RecordBatch", _of_arrow),
    ):
        tables.for_type_by_name(module, name, functools.partial(_encode, describe))
    formatter.formatters["text/plain"].for_type_by_name("pandas.io.formats.style", "Styler", _print_styler)
    whole_tables.install(formatter)
    full_results.install(formatter)


def _encode(describe: Callable[[Any], _Table], value: object) -> str | None:
    try:
        text = json.dumps(describe(value), ensure_ascii=False)
    except Exception:  # A table may hold any object. Its text is shown all the same.
        return None
    return text if len(text) <= _MAX_CHARS else None


class _Part(NamedTuple):
    """The positions that are kept of the rows or the columns, and where among them the rest is left out."""

    positions: Sequence[int]
    gap: int | None


def _part(total: int, most: int, kept: int) -> _Part:
    """Keep all up to `most`, and otherwise `kept` from both ends, as pandas does."""
    half = max(min(kept, most) // 2, 1)
    if total <= max(most, 2 * half):
        return _Part(range(total), None)
    return _Part([*range(half), *range(total - half, total)], half)


def _parts(height: int, width: int) -> tuple[_Part, _Part]:
    """Return the rows and the columns that the text of a pandas table shows."""
    option = sys.modules["pandas"].get_option
    most = min(option("display.max_columns") or MAX_COLUMNS, MAX_COLUMNS)
    columns = _part(width, most, most)
    room, most = _MAX_CELLS // max(len(columns.positions), 1), option("display.max_rows")
    kept = option("display.min_rows") if most and height > most else None
    return _part(height, min(most or room, room), kept or room), columns


def _of_pandas(data: Any) -> _Table:
    table = _describe(data, *_parts(len(data), data.shape[1] if data.ndim == 2 else 1))
    if style := sys.modules["pandas"].get_option("display.float_format"):
        rows = table["rows"]
        table["formatted"] = [[style(v) if type(v) is float else _text(v) for v in row] for row in rows]
    return table


def index_depth(index: Any) -> int:
    """Return how many columns a pandas index takes. One that only counts from 0 takes none."""
    only_counts = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return 0 if only_counts and index.name is None else int(index.nlevels)


def _describe(data: Any, rows: _Part, columns: _Part) -> _Table:
    """Describe these rows and columns of a DataFrame or a Series."""
    index, depth, width = data.index, index_depth(data.index), data.shape[1] if data.ndim == 2 else 1
    if rows.gap:
        data = data.take(rows.positions)
    if columns.gap:
        data = data.take(columns.positions, axis=1)
    if data.ndim == 2:
        names, types = data.columns.tolist(), data.dtypes.tolist()
        values = data.to_numpy(dtype=object).tolist()
    else:
        names, types, values = [data.name], [data.dtype], [[value] for value in data.tolist()]
    levels = [data.index.get_level_values(level) for level in range(depth)]
    labels = [level.tolist() for level in levels]
    return {
        "columns": [name_of(name) for name in (*index.names[:depth], *names)],
        "types": [str(kind) for kind in (*(level.dtype for level in levels), *types)],
        "index_columns": depth,
        "rows": [
            [value_of(value) for value in (*(each[at] for each in labels), *row)]
            for at, row in enumerate(values)
        ],
        "total_rows": len(index),
        "total_columns": width,
        "row_gap": rows.gap,
        "column_gap": columns.gap and depth + columns.gap,
    }


def visible_part(styler: Any) -> tuple[Any, list[int], list[int]]:
    """Return a Styler's data without what it hides, and the positions of the rows and columns in that."""
    height, width = styler.data.shape
    down = sorted(set(range(height)).difference(styler.hidden_rows))
    across = sorted(set(range(width)).difference(styler.hidden_columns))
    frame = styler.data.iloc[down, across] if (len(down), len(across)) != (height, width) else styler.data
    if hidden := [level for level, is_hidden in enumerate(styler.hide_index_) if is_hidden]:
        frame = frame.reset_index(hidden, drop=True)
    return frame, down, across


def _of_styler(styler: Any) -> _Table:
    """Describe what a Styler shows, with its formats."""
    frame, down, across = visible_part(styler)
    room = _MAX_CELLS // max(min(len(across), MAX_COLUMNS), 1)
    rows, columns = _part(len(down), room, room), _part(len(across), MAX_COLUMNS, MAX_COLUMNS)
    table = _describe(frame, rows, columns)
    # pandas has no public way to the formatted values but whole HTML.
    formats, values = styler._display_funcs, frame.to_numpy(dtype=object)  # noqa: SLF001
    table["formatted"] = [
        [_text(label) for label in row[: table["index_columns"]]]
        + [str(formats[down[y], across[x]](values[y, x])) for x in columns.positions]
        for y, row in zip(rows.positions, table["rows"], strict=True)
    ]
    return table | {"caption": styler.caption if isinstance(styler.caption, str) else ""}


def _print_styler(styler: Any, printer: Any, _is_cycle: bool) -> None:
    """Print a Styler's values. Its own text is only its address in memory."""
    table = _of_styler(styler)
    frame = sys.modules["pandas"].DataFrame(table["formatted"], columns=table["columns"])
    text = frame.to_string(index=False, max_rows=60, min_rows=10, max_cols=50, show_dimensions="truncate")
    printer.text(f"{table['caption']}\n{text}".lstrip("\n"))


def _of_arrow(table: Any) -> _Table:
    rows, columns = _part(table.num_rows, 60, 20), _part(table.num_columns, 50, 50)
    kept = table.select(list(columns.positions))
    # Slices, since `take` would first join all chunks.
    pieces = [kept.slice(0, rows.gap), kept.slice(table.num_rows - rows.gap)] if rows.gap else [kept]
    values = (zip(*(column.to_pylist() for column in piece.columns), strict=True) for piece in pieces)
    return {
        "columns": kept.schema.names,
        "types": list(map(str, kept.schema.types)),
        "rows": [list(map(value_of, row)) for piece in values for row in piece],
        "total_rows": table.num_rows,
        "total_columns": table.num_columns,
        "row_gap": rows.gap,
        "column_gap": columns.gap,
    }


def name_of(label: object) -> str:
    """Return a column's label as text, with its levels joined."""
    levels = label if isinstance(label, tuple) else (label,)
    return " / ".join(filter(None, (_text(value_of(level)) for level in levels)))


def _text(value: object) -> str:
    return "" if value is None else str(value)


def value_of(value: Any) -> object:
    """Return a value as JSON can carry it without loss."""
    if isinstance(value, str):
        return value if len(value) <= _MAX_VALUE_CHARS else f"{value[:_MAX_VALUE_CHARS]}..."
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, int):
        return value if abs(value) <= _MAX_EXACT else str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, decimal.Decimal):
        return None if value.is_nan() else str(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    is_numpy_number = type(value).__module__ == "numpy" and value.ndim == 0 and value.dtype.kind in "biuf"
    return value_of(value.item() if is_numpy_number and value.itemsize <= 8 else str(value))
