"""Encodes the arguments that a cell passes to a tool, and decodes the tool's result."""

import base64
import dataclasses
import datetime
import decimal
import enum
import itertools
import json
import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .frames import to_json

_MAX_DEPTH = 50
_CELL_PARSERS: dict[str, Callable[[Any], Any]] = {
    "decimal": decimal.Decimal,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda seconds: datetime.timedelta(seconds=seconds),
    "bytes": base64.b64decode,
    "float": float,
    "json": lambda value: value,
}
_EMPTY_DTYPES = {
    "int": "Int64",
    "float": "float64",
    "bool": "boolean",
    "text": "str",
    "datetime": "datetime64[us]",
    "zoned": "datetime64[us, UTC]",
    "timedelta": "timedelta64[us]",
}
_MAX_EXACT_FLOAT = 2**53


def encode(value: object) -> bytes:
    """Encode a tool's arguments as JSON."""
    return to_json(_to_jsonable(value, _MAX_DEPTH))


def _to_jsonable(value: Any, depth: int) -> Any:
    """Convert a value, such as a NumPy scalar or a column, to JSON's types. A missing value is None."""
    if not depth:
        raise ValueError(f"they nest more than {_MAX_DEPTH} deep")
    if isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {_to_jsonable(key, depth - 1): _to_jsonable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_to_jsonable(item, depth - 1) for item in value]
    return _to_jsonable(_simplify(value), depth - 1)


def _simplify(value: Any) -> Any:
    if isinstance(value, decimal.Decimal | os.PathLike) or type(value).__name__ == "UUID":
        return str(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    dtype = str(getattr(value, "dtype", ""))
    if dtype in ("datetime64[ns]", "timedelta64[ns]") and not hasattr(value, "isna"):
        value = value.astype(dtype.replace("ns", "us"))  # NumPy would give bare integers.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not text, a number, a date, a list or a dict")


def decode(kind: str, pieces: Iterator[bytes]) -> Any:
    """Decode a tool's result from its pieces. The kinds "table" and "arrow" give a DataFrame."""
    if kind == "table":
        return _from_batches(map(_from_json, _split_lines(pieces)))
    data = bytearray()
    for piece in pieces:
        data += piece
    return _from_arrow(data) if kind == "arrow" else _from_json(data)


def _split_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    partial: list[bytes] = []
    for piece in pieces:
        *ends, rest = piece.split(b"\n")
        for end in ends:
            yield b"".join([*partial, end])
            partial.clear()
        partial.append(rest)


def _from_json(data: bytes | bytearray) -> Any:
    try:
        return json.loads(data)
    except ValueError:  # Decimal has no limit on digits.
        return json.loads(data, parse_int=lambda digits: int(decimal.Decimal(digits)))


def _from_arrow(data: bytearray) -> Any:
    import pandas
    import pyarrow

    table = pyarrow.ipc.open_stream(pyarrow.py_buffer(data)).read_all()
    # By default, whole numbers beside a null would become floats and lose digits.
    with_nulls = {
        column.type for column in table.columns if column.null_count and pyarrow.types.is_integer(column.type)
    }
    nullable = {kind: pandas.array(pyarrow.array([], kind).to_numpy()).dtype for kind in with_nulls}
    return table.to_pandas(types_mapper=nullable.get)


def _from_batches(lines: Iterator[Any]) -> Any:
    """Build a DataFrame from batches of columns. Each is parsed while the host makes the next."""
    import pandas

    head = next(lines)
    columns: list[list[Any]] = [[] for _ in head["columns"]]
    for batch in lines:
        for column, (kind, values) in zip(columns, batch, strict=True):
            if kind == "json":
                column += values
            elif kind == "doubles":
                packed = base64.b64decode(values)
                column += struct.unpack(f"<{len(packed) // 8}d", packed)
            else:
                readers = (
                    [_CELL_PARSERS[kind]] * len(values)
                    if isinstance(kind, str)
                    else [_CELL_PARSERS[k] for k in kind]
                )
                column += [v if v is None else read(v) for read, v in zip(readers, values, strict=True)]
    series = {}
    for at, (column, declared) in enumerate(itertools.zip_longest(columns, head["types"])):
        series[at] = _to_series(column, declared)
        column.clear()
    return pandas.DataFrame(series, copy=False).set_axis(head["columns"], axis="columns")


def _to_series(values: list[Any], declared: str | None) -> Any:
    """Build a Series with a dtype that holds every value exactly."""
    import pandas

    kinds = set(map(type, values))
    if float in kinds and kinds - {float, type(None)}:
        # pandas marks a missing value with NaN in a column of any type.
        values = [None if type(value) is float and math.isnan(value) else value for value in values]
        kinds = set(map(type, values))
    has_nulls = type(None) in kinds
    kinds.discard(type(None))
    if not kinds:
        dtype = _EMPTY_DTYPES.get(declared or "", "object")
        if dtype == "object":
            return pandas.Series(values, dtype=dtype)
        # Not from the values: before pandas 3, the dtype "str" would turn None into the word "None".
        return pandas.Series([], dtype=dtype).reindex(range(len(values)))
    if kinds == {int}:
        return _to_integer_series(values, has_nulls)
    if kinds == {bool}:
        return pandas.Series(values, dtype="boolean" if has_nulls else "bool")
    if kinds <= {int, float}:
        is_exact = int not in kinds or all(abs(v) <= _MAX_EXACT_FLOAT for v in values if type(v) is int)
        return pandas.Series(values, dtype="float64" if is_exact else "object")
    if kinds == {int, decimal.Decimal}:
        values = [decimal.Decimal(value) if type(value) is int else value for value in values]
    if kinds == {datetime.date, datetime.datetime}:
        midnight = datetime.time()
        values = [datetime.datetime.combine(v, midnight) if type(v) is datetime.date else v for v in values]
    if declared == "zoned" and kinds == {datetime.datetime}:
        return pandas.Series(pandas.to_datetime(values, utc=True))
    return pandas.Series(values)


def _to_integer_series(values: list[Any], has_nulls: bool) -> Any:
    import numpy
    import pandas

    filled = [value or 0 for value in values] if has_nulls else values
    for dtype in ("int64", "uint64"):
        limits = numpy.iinfo(dtype)
        if limits.min <= min(filled) and max(filled) <= limits.max:
            numbers = numpy.array(filled, dtype)
            if not has_nulls:
                return pandas.Series(numbers)
            nulls = numpy.array([value is None for value in values])
            return pandas.Series(pandas.arrays.IntegerArray(numbers, nulls))
    return pandas.Series(values, dtype="object")
