"""Packs a table into pieces for the host to store, and unpacks what the host stored.

A piece is a line of JSON and then an Arrow stream. The JSON lists the distinct texts of each text column, and
in the stream such a column has only positions in its list. So the host hides secrets, but never reads Arrow.
"""

import contextlib
import itertools
import json
import time
import zipfile
from collections.abc import Generator, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from ..frames import MAX_BODY, to_json
from ..worker.displays import MAX_COLUMNS, index_depth, name_of, value_of
from .columns import TEXT, Column, to_plain

MAX_ROWS = 5_000_000
_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**20
_BATCH_BYTES = 8 * 2**20
_FIRST_ROWS = 500
_FIRST_CELLS = 50_000
_FIRST_BYTES = 2 * 2**20
_SECONDS = 15


def columns_of(data: Any) -> list[tuple[str, Any]]:
    """Return the name and the Series of each level of a pandas table's index, and of each of its columns."""
    levels = [data.index.get_level_values(level) for level in range(index_depth(data.index))]
    columns = data.items() if data.ndim == 2 else [(data.name, data)]
    named = [*((level.name, pd.Series(level)) for level in levels), *itertools.islice(columns, MAX_COLUMNS)]
    return [(name_of(name), values) for name, values in named]


def pack(table: Any, room: int, head: dict[str, Any]) -> Iterator[bytes]:
    """Yield the pieces of as many rows as fit `room` bytes of memory, and describe them in `head`.

    `head` gets the fields of a `TableItem` with the first rows, the number of rows `kept`, and `is_counted`.
    """
    head.update(rows=[], kept=0, is_counted=True, index_columns=0, total_rows=None)
    deadline = time.monotonic() + _SECONDS
    with contextlib.closing(_batches(table, head)) as batches:
        for batch in itertools.chain.from_iterable(map(_small_parts, batches)):
            rows = min(len(batch), MAX_ROWS - head["kept"], len(batch) * room // max(batch.nbytes, 1))
            if len(piece := _encode(kept := batch.slice(0, max(rows, 0)))) > MAX_BODY:
                break
            if not head["kept"]:
                head["rows"] = _first_rows(kept)
            head["kept"], room = head["kept"] + len(kept), room - kept.nbytes
            yield piece
            if len(kept) < len(batch) or time.monotonic() > deadline:
                break
        else:
            head["total_rows"] = head["kept"]
    if head["total_rows"] is None:
        head.update(total_rows=head["kept"], is_counted=False)


def unpack(path: str) -> list[Column]:
    """Return the columns of a stored table."""
    with zipfile.ZipFile(path) as archive:
        head, pieces = json.loads(archive.read("table.json")), []
        for number in range(len(archive.namelist()) // 2):
            texts = json.loads(archive.read(f"{number}.json"))
            columns = pa.ipc.open_stream(archive.read(f"{number}.arrow")).read_next_batch().columns
            for at, distinct in texts.items():
                columns[int(at)] = pa.array(distinct, TEXT).take(columns[int(at)])
            pieces.append(columns)
    values = map(pa.concat_arrays, zip(*pieces, strict=True))
    return list(map(Column, head["columns"], head["types"], values))


def _batches(table: Any, head: dict[str, Any]) -> Generator[Any, None, None]:
    """Yield the rows in batches of plain columns, at least one, and add the table's shape to `head`."""
    library = type(table).__module__.partition(".")[0].lstrip("_")
    if library == "polars":
        table = table.to_frame() if hasattr(table, "to_frame") else table
    width = len(table.columns) if hasattr(type(table), "columns") else 1
    size = min(_BATCH_ROWS, max(_BATCH_CELLS // max(width, 1), _FIRST_ROWS))
    head["total_columns"] = width
    if library == "duckdb":
        head.update(columns=table.columns[:MAX_COLUMNS], types=list(map(str, table.types))[:MAX_COLUMNS])
        with table.limit(MAX_ROWS + 1).to_arrow_reader(size) as reader:
            first = next(iter(reader), None) or pa.RecordBatch.from_pylist([], reader.schema)
            yield from (_plain(each.columns[:MAX_COLUMNS]) for each in itertools.chain([first], reader))
        return
    head["total_rows"], starts = len(table), range(0, max(len(table), 1), size)
    if library == "pandas":
        names, columns = zip(*columns_of(table), strict=True)
        head.update(columns=names, types=[str(each.dtype) for each in columns])
        head["index_columns"] = index_depth(table.index)
        yield from (_plain([each.iloc[at : at + size] for each in columns]) for at in starts)
        return
    is_polars = library == "polars"
    names, types = (table.columns, table.dtypes) if is_polars else (table.schema.names, table.schema.types)
    head.update(columns=names[:MAX_COLUMNS], types=list(map(str, types))[:MAX_COLUMNS])
    for part in (table.slice(at, size) for at in starts):
        yield _plain(
            list(map(_from_polars, part[:, :MAX_COLUMNS])) if is_polars else part.columns[:MAX_COLUMNS]
        )


def _from_polars(series: Any) -> Any:
    # Arrow has neither of these types.
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return pd.Series(series.to_list(), dtype=object)
    return series.to_arrow()


def _plain(columns: list[Any]) -> Any:
    return pa.record_batch(list(map(to_plain, columns)), names=[""] * len(columns))


def _small_parts(batch: Any) -> Iterator[Any]:
    if batch.nbytes <= _BATCH_BYTES or len(batch) <= 1:
        yield batch
    else:
        yield from _small_parts(batch.slice(0, len(batch) // 2))
        yield from _small_parts(batch.slice(len(batch) // 2))


def _encode(batch: Any) -> bytes:
    texts, columns = {}, batch.columns
    for at, column in enumerate(columns):
        if column.type == TEXT:
            encoded = column.dictionary_encode()
            texts[at], columns[at] = encoded.dictionary.to_pylist(), encoded.indices
    coded, stream = pa.record_batch(columns, names=batch.schema.names), pa.BufferOutputStream()
    # With no threads, which would slow every later checkpoint.
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
    with pa.ipc.new_stream(stream, coded.schema, options=options) as writer:
        writer.write_batch(coded)
    return b"\n".join([to_json(texts), stream.getvalue()])


def _first_rows(batch: Any) -> list[list[object]]:
    first = batch.slice(0, min(_FIRST_ROWS, _FIRST_CELLS // batch.num_columns))
    while first.nbytes > _FIRST_BYTES:
        first = first.slice(0, len(first) // 2)
    columns = (
        Column("", "", each).text() if pa.types.is_temporal(each.type) else each for each in first.columns
    )
    return [list(map(value_of, row)) for row in zip(*(each.to_pylist() for each in columns), strict=True)]
