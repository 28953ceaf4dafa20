"""Reads the formats that name their own columns: JSON, JSON Lines and Parquet."""

import json
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from ..grid import Grid
from ..report import LoadedTable, Note, TableError
from .decoding import DecodedText
from .workbooks import find_sheet


def read_parquet(path: str, rows: int | None) -> LoadedTable:
    """Read a Parquet file, or only its first `rows` rows."""
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            height = file.metadata.num_rows
            is_cut = rows is not None and height > rows
            frame = (next(file.iter_batches(rows)) if is_cut else file.read()).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"The Parquet file is damaged ({error}). Export it again.") from None
    is_numbering = frame.index.names == [None] and frame.index.dtype.kind == "i"
    frame = frame.reset_index(drop=is_numbering or frame.index.name in frame.columns)
    return LoadedTable(frame.set_axis(frame.index + 1), rows_estimated=height if is_cut else None)


def read_json(text: DecodedText, key: str | int | None, notes: list[Note]) -> LoadedTable | Grid:
    """Read JSON or JSON Lines. Rows that are lists give a grid, whose header has yet to be found."""
    loaded = LoadedTable(None, notes)
    document = _parse(text)
    if text.share:
        loaded.rows_estimated = round(len(document) / text.share)
    if isinstance(document, dict):
        document = _unwrap(document, key, loaded)
    if not document:
        raise TableError("The JSON holds no rows.")
    if all(isinstance(row, list) for row in document):
        return Grid.of_values(document)
    records = [_flatten(row) if isinstance(row, dict) else {"value": row} for row in document]
    frame = pd.DataFrame(records, index=range(1, len(records) + 1), dtype=object)
    loaded.frame = frame.where(frame.notna(), None)
    return loaded


def is_json_lines(data: Any) -> bool:
    """Tell whether the first line is a whole object or array, and another one follows it."""
    first, _, rest = bytes(data[:]).lstrip().partition(b"\n")
    return first.rstrip().endswith((b"}", b"]")) and rest.lstrip()[:1] == first[:1]


def _parse(text: DecodedText) -> Any:
    number = 0
    try:
        if not is_json_lines(text.utf8):
            return json.loads(text.utf8[:], object_pairs_hook=_unique_dict)
        rows, decoder = [], json.JSONDecoder(object_pairs_hook=_unique_dict)
        for line in text.utf8[:].split(b"\n")[: -1 if text.share else None]:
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
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise TableError(f"A JSON object has the key {key!r} twice. Rename one, or use json.load.")
            seen.add(key)
    return found


def _unwrap(document: dict[str, Any], key: str | int | None, loaded: LoadedTable) -> list[Any]:
    """Find the rows in a top-level JSON object, which may hold them by key, by column or by row."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        if any(len(row) != len(names) for row in data) or len(set(map(str, names))) < len(names):
            return [names, *data]
        return [dict(zip(map(str, names), row, strict=True)) for row in data]
    flat = _flatten(document)
    lists = {name: value for name, value in flat.items() if isinstance(value, list)}
    loaded.sheets = [name for name, value in lists.items() if value and isinstance(value[0], dict | list)]
    if loaded.sheets:
        longest = max(loaded.sheets, key=lambda name: len(lists[name]))
        loaded.sheet = longest if key is None else find_sheet(loaded.sheets, key)
        if key is None and len(flat) > 1:
            others = [{"sheet": name} for name in loaded.sheets if name != longest][:20]
            message = f"Read only the rows under {longest!r}, of the keys {list(flat)[:10]}."
            loaded.notes.append(Note("sheet", message, is_warning=bool(others), fix=others or None))
        return lists[loaded.sheet]
    if len(lists) == len(flat) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if not document or not all(isinstance(value, dict) for value in document.values()):
        return [document] if document else []
    inner = dict.fromkeys(name for value in document.values() for name in value)
    if all(name.isdigit() for name in inner) and "0" in inner:  # As DataFrame.to_json writes.
        return [{name: column.get(row) for name, column in document.items()} for row in inner]
    message = "Each outer key became a row. If they are columns, transpose the table."
    loaded.notes.append(Note("layout", message))
    label = "_key" if "key" in inner else "key"
    return [{label: name, **row} for name, row in document.items()]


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
