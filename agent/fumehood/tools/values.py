"""Converts what a tool returns. Nothing is truncated.

`plain` gives JSON-ready data, for a model or a person. `reply` gives the bytes for sandboxed code, in which a
table is a stream of Arrow batches or of JSON lines.
"""

import base64
import contextlib
import dataclasses
import datetime
import enum
import io
import ipaddress
import json
import math
import os
import struct
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

import pydantic_core
from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from fumehood.privacy.redaction import Redactor
from fumehood_sandbox.runtime.hooks import ToolReply

from .context import ToolError
from .result import to_json

Redact = Callable[[str], str] | None

_BATCH_ROWS = 65_536
_TABLE_CLASSES = {"pandas": ("DataFrame", "Series"), "pyarrow": ("Table", "RecordBatch", "RecordBatchReader")}
_MAX_DEPTH = 50
_ROWS_PER_CHUNK = 2000
_BYTES_PER_CHUNK = 2**20
_SHOWN_AS_TEXT = (
    *(Decimal, uuid.UUID, os.PathLike, AnyUrl, SecretStr, SecretBytes),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
)
_NULL_TYPES = ("NoneType", "NAType", "NaTType")
# The order matters, since a datetime is a date too.
_KINDS: dict[str, type | tuple[type, ...]] = {
    "decimal": Decimal,
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "timedelta": datetime.timedelta,
    "bytes": (bytes, bytearray, memoryview),
    "float": float,
}
_SERIALIZERS: dict[type, Callable[[Any], Any]] = {
    Decimal: str,
    datetime.datetime: datetime.datetime.isoformat,
    datetime.date: datetime.date.isoformat,
    datetime.time: datetime.time.isoformat,
    datetime.timedelta: datetime.timedelta.total_seconds,
}


@dataclass(frozen=True)
class Table:
    """A tool's result that reaches sandboxed code as a DataFrame."""

    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]
    """The rows, which may be a lazy iterator. Its `close`, if it has one, is called when reading stops."""
    types: Sequence[str | None] = ()
    """Each column's type, which holds even if the column is empty: int, float, bool, text, datetime, zoned
    (which arrives in UTC) or timedelta. Where it is None, the values decide."""

    def close(self) -> None:
        """Release the source of the rows."""
        getattr(self.rows, "close", lambda: None)()


def is_table_type(kind: object) -> bool:
    """Return whether a class is `Table`, or one of the tables of pandas or pyarrow."""
    return isinstance(kind, type) and (issubclass(kind, Table) or _library(kind) is not None)


def plain(value: Any, redact: Redact = None, depth: int = _MAX_DEPTH) -> Any:
    """Convert a value to JSON-ready data.

    A table becomes {"columns", "rows"}, a date ISO text, bytes base64, NaN null, and infinity text.
    """
    kind = type(value)
    if kind is str:
        return redact(value) if redact else value
    if kind is int or kind is bool or kind.__name__ in _NULL_TYPES:
        return value if isinstance(value, int) else None
    if kind is float:
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if not depth:
        raise ToolError(f"The value nests more than {_MAX_DEPTH} deep, or contains itself.")
    if isinstance(value, Mapping):
        return _plain_mapping(value, redact, depth - 1)
    if isinstance(value, list | tuple):
        return [plain(item, redact, depth - 1) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)  # A number, so patterns for text are not applied to it.
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(_redact_bytes(bytes(value), redact)).decode()
    if table := _as_table(value):
        rows: list[list[Any]] = []
        with contextlib.closing(table):
            for row in table.rows:
                _check_rows([row], len(table.columns), len(rows))
                rows.append([plain(cell, redact, depth - 1) for cell in row])
        return {"columns": _headings(table, redact), "rows": rows}
    return plain(_simplify(value), redact, depth - 1)


def _plain_mapping(mapping: Mapping[Any, Any], redact: Redact, depth: int) -> dict[str, Any]:
    result: dict[str, Any] = {}
    seen = set()
    for key, item in mapping.items():
        name = plain(key, None, depth)
        name = name if isinstance(name, str) else to_json(name)
        if name in seen:
            raise ToolError("Two keys of a dict are the same once written as text, as 1 and '1' are.")
        seen.add(name)
        name = redact(name) if redact else name
        # Keys that are hidden alike must not overwrite each other.
        result[f"{name} ({len(seen)})" if name in result else name] = plain(item, redact, depth)
    return result


def _simplify(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, _SHOWN_AS_TEXT):
        return str(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas") and hasattr(value, "tolist"):
        if str(value.dtype) in ("datetime64[ns]", "timedelta64[ns]") and not hasattr(value, "isna"):
            value = value.astype(str(value.dtype).replace("ns", "us"))  # NumPy would give bare integers.
        return value.tolist()
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    if isinstance(value, set | frozenset):
        with contextlib.suppress(TypeError):
            return sorted(value)
    if isinstance(value, Iterable) and not hasattr(value, "columns"):
        return list(value)
    raise ToolError(
        f"A value of type {type(value).__name__} cannot be sent. "
        "Use text, numbers, dates, lists, dicts, dataclasses, pydantic models or tables."
    )


def _redact_bytes(data: bytes, redact: Redact) -> bytes:
    """Redact bytes that are UTF-8 text. Others are left alone, since they would be corrupted."""
    try:
        return redact(data.decode()).encode() if redact else data
    except UnicodeDecodeError:
        return data


def reply(value: Any, redact: Redact = None) -> ToolReply:
    """Encode a value for sandboxed code. A table is read lazily, so its errors are raised by the chunks."""
    if (batches := _as_arrow(value)) is not None:
        return ToolReply("arrow", _arrow_stream(batches, redact))
    if table := _as_table(value):
        return ToolReply("table", _table_stream(table, redact))
    return ToolReply("json", [_encode(plain(value, redact))])


def _encode(data: Any) -> bytes:
    try:
        return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    except ValueError:  # An integer of more than 4300 digits.
        return to_json(data).encode()


def _library(kind: type) -> str | None:
    for name, classes in _TABLE_CLASSES.items():
        if issubclass(kind, tuple(filter(None, (getattr(sys.modules.get(name), c, None) for c in classes)))):
            return name
    return None


def _as_table(value: Any) -> Table | None:
    """Return the value as a `Table`, or None if it is no kind of table."""
    library = _library(type(value))
    if library == "pandas":
        frame = _flatten(value)
        return Table(frame.columns.tolist(), frame.itertuples(index=False, name=None))
    if library == "pyarrow":
        reader = _as_arrow(value)
        return Table(reader.schema.names, _arrow_rows(reader))
    return value if isinstance(value, Table) else None


def _flatten(frame: Any) -> Any:
    """Return a DataFrame with one row of headings, and with its index as columns unless it only counts."""
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    is_numbering = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=is_numbering, allow_duplicates=True)
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame.columns]
    return frame.set_axis(names, axis="columns")


def _check_rows(rows: Sequence[Any], width: int, offset: int) -> None:
    """Raise ToolError unless each row has `width` values. `offset` rows came before these."""
    if set(map(type, rows)) <= {tuple, list} and set(map(len, rows)) == {width}:
        return
    for number, row in enumerate(rows, offset + 1):
        # A dict or a text would be read as its keys or its letters.
        if isinstance(row, str | dict) or not hasattr(row, "__len__") or len(row) != width:
            raise ToolError(f"Row {number:,} of the table is not a list of {width} values.")


def _headings(table: Table, redact: Redact) -> list[str]:
    return [plain(str(column), redact) for column in table.columns]


def _table_stream(table: Table, redact: Redact) -> Iterator[bytes]:
    """Yield lines of JSON: the headings, then batches of rows, each by column, which is far quicker."""
    with contextlib.closing(table):
        yield _encode({"columns": _headings(table, redact), "types": list(table.types)}) + b"\n"
        rows, size, offset = iter(table.rows), 1, 0
        while batch := list(islice(rows, size)):
            _check_rows(batch, len(table.columns), offset)
            columns = [_encode_column(cells, redact) for cells in zip(*batch, strict=True)]
            try:
                line = pydantic_core.to_json(columns, inf_nan_mode="constants")  # It is quicker than `json`.
            except ValueError:  # Half of a surrogate pair.
                line = _encode(columns)
            yield line + b"\n"
            offset += size
            size = max(1, min(2 * size, _ROWS_PER_CHUNK, size * _BYTES_PER_CHUNK // len(line)))


def _encode_column(cells: Sequence[Any], redact: Redact) -> tuple[str | list[str], Sequence[Any]]:
    """Return the cells' kind, or each one's kind if they differ, and their values as JSON."""
    classes = set(map(type, cells))
    if classes == {float}:  # As digits they are twice as long, and slow to read.
        return "doubles", base64.b64encode(struct.pack(f"<{len(cells)}d", *cells)).decode()
    classes.discard(type(None))
    if classes <= {int, float, bool} or (classes <= {int, float, bool, str} and not redact):
        return "json", cells
    if classes == {str} and redact:
        return "json", _redacted_texts(cells, redact)
    if len(classes) == 1 and (write := _SERIALIZERS.get(only := classes.pop())):
        return _kind(only), [None if cell is None else write(cell) for cell in cells]
    kinds = {each: _kind(each) for each in set(map(type, cells))}
    return [kinds[type(cell)] for cell in cells], [plain(cell, redact) for cell in cells]


def _kind(kind: type) -> str:
    return next((name for name, base in _KINDS.items() if issubclass(kind, base)), "json")


def _redacted_texts(texts: Sequence[str | None], redact: Callable[[str], str]) -> Sequence[str | None]:
    redactor = getattr(redact, "__self__", None)
    if isinstance(redactor, Redactor) and not redactor.has_patterns:
        # A secret can be sought in all at once. A pattern cannot, since it may look at a text's ends.
        joined = " ".join(filter(None, texts))
        if redact(joined) == joined:
            return texts
    hidden = {text: text and redact(text) for text in set(texts)}
    return [hidden[text] for text in texts]


def _as_arrow(value: Any) -> Any:
    """Return the value as a RecordBatchReader, or None if it cannot be converted to Arrow."""
    library = _library(type(value))
    if library is None:
        return None
    try:
        import pyarrow
    except ImportError:
        return None
    if library == "pandas":
        try:
            value = pyarrow.Table.from_pandas(_flatten(value), preserve_index=False)
        except (pyarrow.ArrowException, ValueError, OverflowError):
            return None  # Mixed types in a column, or a name used twice: it travels as rows.
    if isinstance(value, pyarrow.RecordBatch):
        value = pyarrow.Table.from_batches([value])
    return value.to_reader(max_chunksize=_BATCH_ROWS) if isinstance(value, pyarrow.Table) else value


def _arrow_rows(reader: Any) -> Iterator[Sequence[Any]]:
    with contextlib.closing(reader):
        for batch in reader:
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _arrow_stream(reader: Any, redact: Redact) -> Iterator[bytes]:
    """Yield an Arrow IPC stream, one batch at a time, with `redact` applied to its values."""
    import pyarrow

    # Metadata is dropped. It is free text, which may hold the query or an address.
    schema = pyarrow.schema([(redact(f.name) if redact else f.name, f.type) for f in reader.schema])
    sink = io.BytesIO()
    with contextlib.closing(reader), pyarrow.ipc.new_stream(sink, schema) as writer:
        for batch in reader:
            columns = [_redacted_column(column, redact) if redact else column for column in batch.columns]
            writer.write_batch(pyarrow.RecordBatch.from_arrays(columns, schema=schema))
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _redacted_column(column: Any, redact: Callable[[str], str]) -> Any:
    import pyarrow

    if pyarrow.types.is_primitive(column.type) or pyarrow.types.is_decimal(column.type):
        return column
    if pyarrow.types.is_dictionary(column.type):
        # Unused categories are sent too.
        words = column.dictionary.to_pylist()
        if _redacted(words, redact) == words:
            return column
    # Always built anew: a slice's buffers may hold its neighbours' text.
    return pyarrow.array(_redacted(column.to_pylist(), redact), column.type)


def _redacted(cell: Any, redact: Callable[[str], str]) -> Any:
    """Redact the text in an Arrow cell, keeping its types."""
    if isinstance(cell, str | bytes):
        return redact(cell) if isinstance(cell, str) else _redact_bytes(cell, redact)
    if isinstance(cell, dict):
        return {key: _redacted(item, redact) for key, item in cell.items()}
    return type(cell)(_redacted(item, redact) for item in cell) if isinstance(cell, list | tuple) else cell
