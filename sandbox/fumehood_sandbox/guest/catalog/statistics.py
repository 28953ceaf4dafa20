"""Sums up the columns of a DataFrame. It imports no library, since the host imports it with `large`."""

import contextlib
from typing import Any

SAMPLE_ROWS = 20_000
MAX_COLUMNS = 5000
_DETAILED_COLUMNS = 200
_FEW_VALUES = 6
_MAX_EXAMPLES = 3


def describe_frame(frame: Any) -> dict[str, Any]:
    """Return a DataFrame's width, and the type and statistics of its columns."""
    columns = [
        {"name": truncate(str(label), 200), "type": str(kind)}
        for label, kind in list(frame.dtypes.items())[:MAX_COLUMNS]
    ]
    for at, column in enumerate(columns[:_DETAILED_COLUMNS]):
        column.update(_describe_column(frame.iloc[:, at]))
    return {"width": frame.shape[1], "columns": columns}


def _describe_column(column: Any) -> dict[str, Any]:
    present = column.dropna()
    details: dict[str, Any] = {"missing": len(column) - len(present)}
    if len(present) and column.dtype.kind in "iufM":
        return details | {"span": [_format_value(present.min()), _format_value(present.max())]}
    with contextlib.suppress(TypeError, NotImplementedError):  # Lists and dicts cannot be compared.
        present = present.drop_duplicates()
        details["distinct"] = len(present)
    shown = present if len(present) <= _FEW_VALUES else present.head(_MAX_EXAMPLES)
    return details | {"examples": [truncate(str(value), 40) for value in shown]}


def _format_value(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def truncate(text: str, limit: int) -> str:
    """Cut text to `limit` characters, and make it valid UTF-8."""
    text = text.encode(errors="replace").decode()
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
