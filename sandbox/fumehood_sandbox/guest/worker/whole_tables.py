"""Holds on to the tables that a cell displays, so that the host can fetch them whole once it has ended.

Holding costs the cell nothing: Arrow's tables never change, and pandas and Polars copy only on a write.
"""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..frames import frame, to_json
from . import spilling
from .channel import Channel

_TABLES = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch"),
    "duckdb": ("DuckDBPyRelation",),
}
_MAX_BYTES = 256 * 2**20
_SHARE_OF_MEMORY = 8
# Of a table that cannot be held, this much is packed while the cell waits.
_PACKED_AT_ONCE = 32 * 2**20
# A query that took longer to show is not run a second time.
_MAX_QUERY_SECONDS = 5
_SAMPLE_ROWS = 100


class _Packed(NamedTuple):
    """The pieces of a table, and its description, which is complete once they have been read."""

    pieces: Iterable[bytes]
    head: dict[str, Any]


_held: dict[str, list[object]] = {}
"""The tables of the latest cell, by the text that was shown for them. None stands for one that was lost."""
_room: int | None = None
"""How much more memory they may keep alive, or None if the host wants no tables."""


def begin_cell(holds_tables: bool) -> None:
    """Forget the last cell's tables."""
    global _room
    _held.clear()
    _room = spilling.memory_limit() // _SHARE_OF_MEMORY if holds_tables else None


def install(formatter: Any) -> None:
    """Have IPython's display formatter hold each table that it formats."""
    format_value = formatter.format

    def format_and_hold(value: Any, *args: Any, **kwargs: Any) -> Any:
        began, formatted = time.monotonic(), format_value(value, *args, **kwargs)
        if _room is not None and (library := _library_of(value)) and (text := formatted[0].get("text/plain")):
            (tables := _held.setdefault(text, [])).append(None)
            if library != "duckdb" or time.monotonic() - began < _MAX_QUERY_SECONDS:
                with contextlib.suppress(Exception):  # A table may hold any object. It is shown all the same.
                    # Only the display of a last expression has no further arguments.
                    tables[-1] = _hold(value, library, is_last=not args and not kwargs)
        return formatted

    formatter.format = format_and_hold


def send_table(channel: Channel, text: str, position: int, count: int, room: int) -> dict[str, Any] | None:
    """Send the table at `position` among the `count` that showed as `text`, and return its description."""
    tables = _held.get(text, [])
    # With another count, some were formatted but not shown, and there is no telling which.
    if len(tables) != count or (table := tables[position]) is None:
        return None
    tables[position] = None
    pieces, head = table if isinstance(table, _Packed) else _pack(table, room)
    reply = channel.request(frame("call", to_json({"name": "table", "arguments": {}})))
    for piece in itertools.chain(pieces, [b""]):
        if reply is None or "more_of" not in reply.fields:
            return None
        reply = channel.request(frame("call", piece, more_of=reply.fields["more_of"]))
    return head


def _library_of(value: object) -> str | None:
    for library, names in _TABLES.items():
        if (module := sys.modules.get(library)) and type(value) in (vars(module).get(name) for name in names):
            return library
    return "styler" if type(value).__module__ == "pandas.io.formats.style" else None


def _hold(table: Any, library: str, is_last: bool) -> object:
    global _room
    assert _room is not None
    if library == "styler":
        from .displays import visible_part

        table, library = visible_part(table)[0], "pandas"
    if is_last:  # No code runs after it, and `_` keeps it alive anyway.
        return table
    # A relation is only a query, whose result later code may change. pandas 2 shares what it changes.
    if library != "duckdb" and (size := _size_of(table, library)) <= _room:
        _room -= size
        if library == "pandas":
            return table.copy(deep=sys.modules["pandas"].__version__ < "3")
        return table.clone() if library == "polars" else table
    pieces, head = _pack(table, min(_room, _PACKED_AT_ONCE))
    _room -= sum(map(len, pieces := list(pieces)))
    return _Packed(pieces, head)


def _pack(table: object, room: int) -> _Packed:
    from ..viewer.whole import pack

    head: dict[str, Any] = {}
    return _Packed(
        pack(table, min(room, _MAX_BYTES, spilling.memory_limit() // _SHARE_OF_MEMORY), head), head
    )


def _size_of(table: Any, library: str) -> int:
    if library != "pandas":
        return int(table.estimated_size() if library == "polars" else table.nbytes)
    sample = table.iloc[:_SAMPLE_ROWS]
    sizes = sample.memory_usage(deep=True, index=False)
    return int(sizes.sum() if table.ndim == 2 else sizes) * len(table) // max(len(sample), 1)
