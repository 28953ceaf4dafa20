"""Reads the formats that name their own columns: JSON, JSON Lines, Parquet and Arrow."""

import functools
import json
import re
from collections import Counter
from typing import Any

import pandas as pd
import pyarrow as pa

from ..grid import Grid
from ..report import Note, RawTable, TableError
from . import Cells, Reading, Sheet
from .decoding import DecodedText

_WRAPPING = re.compile(rb"(?m)^[ \t]*(?:```\w*|//.*)[ \t]*(?=\r?$)")


def unwrap_text(data: Any) -> bytes:
    """Blank the fences and comment lines that come with pasted JSON. No line of JSON starts like them."""
    data = bytes(data[:])
    data = data if b"\n" in data else data.replace(b"\r", b"\n")
    return _WRAPPING.sub(b"", data) if b"```" in data[:1000] or b"//" in data[:1000] else data


def read_arrow(reading: Reading) -> list[Sheet]:
    """Read a Parquet or Arrow (Feather) file."""
    import pyarrow.parquet

    rows = reading.rows
    try:
        if reading.format == "arrow":
            whole = pa.ipc.open_file(reading.source.seekable).read_all()
            whole.validate(full=True)
            height, frame = len(whole), whole[:rows].to_pandas()
        else:
            with pyarrow.parquet.ParquetFile(reading.source.seekable) as file:
                height = file.metadata.num_rows
                frame = (next(file.iter_batches(rows)) if rows and height > rows else file.read()).to_pandas()
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise TableError(
            f"The {str(reading.format).title()} file is damaged ({error}). Export it again."
        ) from None
    is_numbering = frame.index.names == [None] and frame.index.dtype.kind == "i"
    table = RawTable.of_frame(frame.reset_index(drop=is_numbering or frame.index.name in frame.columns))
    table.rows_estimated = height if height > len(frame) else None
    return [Sheet(lambda: [table])]


def read_json(text: DecodedText, notes: list[Note]) -> list[Sheet]:
    """Read JSON or JSON Lines. Each key that holds a list of rows is a sheet, the longest the likeliest."""
    document = _parse(text)
    found = _unwrap(document, notes) if isinstance(document, dict) else {None: document}
    return [
        Sheet(functools.partial(_table, rows, text.share), key, -len(rows)) for key, rows in found.items()
    ]


def _table(rows: list[Any], share: float | None) -> list[Cells]:
    """Return the rows as a table. Rows that are lists give a grid, whose header has yet to be found."""
    if not rows:
        raise TableError("The JSON holds no rows.")
    table = Grid.of_values(rows) if all(isinstance(row, list) for row in rows) else of_records(rows)
    table.rows_estimated = round(len(rows) / share) if share else None
    return [table]


def of_records(rows: list[Any]) -> RawTable:
    """Make a table of dicts. Nested ones become columns with dotted names."""
    frame = pd.DataFrame(
        [_flatten(row) if isinstance(row, dict) else {"value": row} for row in rows], dtype=object
    )
    return RawTable.of_frame(frame.where(frame.notna(), None))


def is_json_lines(data: Any) -> bool:
    """Tell whether the first line is a whole object or array, and another one follows it."""
    first, _, rest = unwrap_text(data).lstrip().partition(b"\n")
    return first.rstrip().endswith((b"}", b"]")) and rest.lstrip()[:1] == first[:1]


def _parse(text: DecodedText) -> Any:
    number, data = 0, unwrap_text(text.utf8)
    try:
        if not is_json_lines(text.utf8):
            return json.loads(data, object_pairs_hook=_unique_dict)
        rows, decoder = [], json.JSONDecoder(object_pairs_hook=_unique_dict)
        for line in data.split(b"\n")[: -1 if text.share else None]:
            if line.strip():
                rows.append(decoder.decode(line.decode()))
            number += 1
        return rows
    except json.JSONDecodeError as error:
        raise TableError(
            f"Line {number + error.lineno} is not valid JSON: {error.msg}, at column {error.colno}. "
            "Mend it, or pass format='csv' if the file is not JSON."
        ) from None
    except RecursionError:
        raise TableError("The JSON is nested too deeply to be a table.") from None


def _unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise TableError(f"A JSON object has the key {key!r} twice. Rename one, or use json.load.")
    return found


def _unwrap(document: dict[str, Any], notes: list[Note]) -> dict[str | None, list[Any]]:
    """Find the rows in a top-level JSON object, which may hold them by key, by column or by row."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        if any(len(row) != len(names) for row in data) or len(set(map(str, names))) < len(names):
            return {None: [names, *data]}
        return {None: [dict(zip(map(str, names), row, strict=True)) for row in data]}
    flat = _flatten(document)
    lists = {name: value for name, value in flat.items() if isinstance(value, list)}
    if keys := [name for name, value in lists.items() if value and isinstance(value[0], dict | list)]:
        if rest := [name for name in flat if name not in keys]:
            notes.append(Note("sheet", f"Left out the keys {rest[:10]}, which hold no rows."))
        return {key: lists[key] for key in keys}
    if len(lists) == len(flat) and len(set(map(len, lists.values()))) == 1:
        return {None: [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]}
    if not document or not all(isinstance(value, dict) for value in document.values()):
        return {None: [document] if document else []}
    inner = dict.fromkeys(name for value in document.values() for name in value)
    if all(name.isdigit() for name in inner) and "0" in inner:  # As DataFrame.to_json writes.
        return {None: [{name: column.get(row) for name, column in document.items()} for row in inner]}
    notes.append(Note("layout", "Each outer key became a row. If they are columns, transpose the table."))
    label = "_key" if "key" in inner else "key"
    return {None: [{label: name, **row} for name, row in document.items()]}


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = prefix + key
        cells = _flatten(value, f"{name}.") if isinstance(value, dict) and value else {name: value}
        for name, cell in cells.items():
            while name in flat:
                name += "_2"
            flat[name] = cell
    return flat
