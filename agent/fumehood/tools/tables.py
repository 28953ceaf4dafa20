"""Reads the tables that tools return. pandas and pyarrow are used only for their own kinds of table."""

import contextlib
import io
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .context import ToolError

_BATCH_ROWS = 65_536
_CLASSES = {"pandas": ("DataFrame", "Series"), "pyarrow": ("Table", "RecordBatch", "RecordBatchReader")}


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


def _library(kind: type) -> str | None:
    for name, classes in _CLASSES.items():
        if issubclass(kind, tuple(filter(None, (getattr(sys.modules.get(name), c, None) for c in classes)))):
            return name
    return None


def is_table_type(kind: object) -> bool:
    """Return whether a class is `Table`, or one of the tables of pandas or pyarrow."""
    return isinstance(kind, type) and (issubclass(kind, Table) or _library(kind) is not None)


def as_table(value: Any) -> Table | None:
    """Return the value as a `Table`, or None if it is no kind of table."""
    library = _library(type(value))
    if library == "pandas":
        frame = _flatten(value)
        return Table(frame.columns.tolist(), frame.itertuples(index=False, name=None))
    if library == "pyarrow":
        reader = as_arrow(value)
        return Table(reader.schema.names, _arrow_rows(reader))
    return value if isinstance(value, Table) else None


def rows_of(table: Table) -> Generator[Sequence[Any], None, None]:
    """Yield a table's rows, checking each, and then close the table."""
    with contextlib.closing(table):
        for offset, row in enumerate(table.rows):
            check_rows([row], len(table.columns), offset)
            yield row


def check_rows(rows: Sequence[Any], width: int, offset: int) -> None:
    """Raise ToolError unless each row has `width` values. `offset` rows came before these."""
    if set(map(type, rows)) <= {tuple, list} and set(map(len, rows)) == {width}:
        return
    for number, row in enumerate(rows, offset + 1):
        # A dict or a text would be read as its keys or its letters.
        if isinstance(row, str | dict) or not hasattr(row, "__len__") or len(row) != width:
            raise ToolError(f"Row {number:,} of the table is not a list of {width} values.")


def _flatten(frame: Any) -> Any:
    """Return a DataFrame with one row of headings, and with its index as columns unless it only counts."""
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    is_numbering = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(drop=is_numbering, allow_duplicates=True)
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame.columns]
    return frame.set_axis(names, axis="columns")


def as_arrow(value: Any) -> Any:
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


def arrow_stream(reader: Any, redact: Callable[[Any], Any] | None) -> Iterator[bytes]:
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


def _redacted_column(column: Any, redact: Callable[[Any], Any]) -> Any:
    import pyarrow

    if pyarrow.types.is_primitive(column.type) or pyarrow.types.is_decimal(column.type):
        return column
    if pyarrow.types.is_dictionary(column.type):
        # Unused categories are sent too.
        words = column.dictionary.to_pylist()
        if redact(words) == words:
            return column
    # Always built anew: a slice's buffers may hold its neighbours' text.
    return pyarrow.array(redact(column.to_pylist()), column.type)
