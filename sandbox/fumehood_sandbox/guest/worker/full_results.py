"""Adds what a program wants of a cell, and a model does not: whole errors, and the data behind each display.

Only a cell that asks for it pays for it. Data is never partial: what does not fit is left out, with a note.
"""

import datetime
import decimal
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..frames import to_json
from ..layout import COLUMNS_TYPE, PLOT_TYPE, RESULT_TYPE
from . import hints

_MAX_VALUES = 1_000_000
_MAX_DATA_BYTES = 16 * 2**20  # About half of what a cell may display, so that its pictures still fit.
_MAX_ERROR_BYTES = 30 * 2**20
_TOO_LARGE = (
    f"a cell's results may hold {_MAX_VALUES:,} values, of {_MAX_DATA_BYTES // 2**20} MiB in all. "
    "Write it to a file instead"
)


class _LeftOutError(Exception):
    """The reason why data cannot be sent whole."""


class _Room:
    """What one cell may still send."""

    def __init__(self) -> None:
        self.values, self.bytes = _MAX_VALUES, _MAX_DATA_BYTES

    def check(self, values: int) -> None:
        """Refuse at once what will not fit."""
        if values > self.values:
            raise _LeftOutError(_TOO_LARGE)

    def plain(self, value: Any, other: Callable[[Any], object]) -> Any:
        """Return a value as JSON data. `other` converts a value that has no such form, or raises."""
        kind = type(value)
        if kind.__module__ == "numpy" and hasattr(value, "dtype"):
            self.check(value.size)
            # Times finer than microseconds would become integers.
            value = (value.astype("datetime64[us]") if value.dtype.kind == "M" else value).tolist()
        self.values -= 1
        self.bytes -= len(value) if isinstance(value, str) else 0
        if self.values < 0 or self.bytes < 0:
            raise _LeftOutError(_TOO_LARGE)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, list | tuple):
            self.check(len(value))
            return [self.plain(item, other) for item in value]
        if isinstance(value, dict):
            return self.mapping(value.items(), other)
        if kind.__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        return str(value) if isinstance(value, decimal.Decimal) else other(value)

    def mapping(self, pairs: Iterable[tuple[Any, Any]], other: Callable[[Any], object]) -> dict[str, Any]:
        """Return keys and values as a JSON object, whose keys are texts."""
        members = {}
        for key, value in pairs:
            label = self.plain(key, str)
            name = " / ".join(filter(None, map(str, label))) if isinstance(label, list) else str(label)
            if name in members:
                raise _LeftOutError(f"the name {name!r:.60} is used twice")
            members[name] = self.plain(value, other)
        return members


_room: _Room | None = None


def begin_cell(is_wanted: bool) -> None:
    """Note whether the cell that begins wants its results in full."""
    global _room
    _room = _Room() if is_wanted else None


def is_wanted() -> bool:
    """Return whether the running cell wants its results in full."""
    return _room is not None


def whole_error(details: dict[str, str]) -> dict[str, str]:
    """Return an exception's message and traceback, as far as they are wanted uncut and fit in a frame."""
    kept, room = {}, _MAX_ERROR_BYTES
    for key in ("message", "traceback") if _room and details else ():
        if len(details[key]) <= room and (size := len(to_json(details[key]))) <= room:
            kept[key], room = details[key], room - size
    return kept


def install(formatter: Any) -> None:
    """Have IPython's display formatter add the data of each list, dict and DataFrame that it formats."""
    format_value = formatter.format

    def format_with_data(value: Any, *args: Any, **kwargs: Any) -> Any:
        bundle, metadata = format_value(value, *args, **kwargs)
        if _room and bundle:
            pandas = sys.modules.get("pandas")
            if pandas and isinstance(value, pandas.DataFrame):
                bundle |= _data(COLUMNS_TYPE, "DataFrame", lambda room: _columns(value, room))
            elif isinstance(value, list | dict) and "application/json" not in bundle:
                name = type(value).__name__
                bundle |= _data("application/json", name, lambda room: room.plain(value, _refuse))
            if not args and not kwargs:  # A last expression. Plain text alone would come after the charts.
                bundle[RESULT_TYPE] = ""
        return bundle, metadata

    formatter.format = format_with_data


def of_figure(figure: Any) -> dict[str, Any]:
    """Return the part of a MIME bundle that has the data of a drawn matplotlib figure, if that is wanted."""
    if not _room:
        return {}
    from .chart_data import describe

    return _data(PLOT_TYPE, "chart", lambda room: room.plain(describe(figure, room.check), str))


def _data(media_type: str, name: str, convert: Callable[[_Room], object]) -> dict[str, Any]:
    assert _room
    values, size = _room.values, _room.bytes
    try:
        data = convert(_room)
        _room.bytes = size - len(to_json(data))
        if _room.bytes >= 0:
            return {media_type: data}
        raise _LeftOutError(_TOO_LARGE)
    except Exception as error:  # A value may hold any object, or itself. It is shown all the same.
        _room.values, _room.bytes = values, size
        if isinstance(error, _LeftOutError):
            hints.add(f"The data of a {name} was left out of its result, because {error}.")
        return {}


def _columns(table: Any, room: _Room) -> object:
    room.check(table.size)
    return room.mapping(((name, column.tolist()) for name, column in table.items()), str)


def _refuse(value: object) -> object:
    raise TypeError
