"""Reads CSV and other delimited text into a grid. CleverCSV detects the dialect."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..grid import Grid
from ..report import Note, TableError
from .decoding import DecodedText

_SEPARATORS = (",", ";", "\t", "|")
_NO_SEPARATOR = "\x1f"
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_BLOCK = 1 << 21
_BATCH_CELLS = 200_000


def read_delimited(text: DecodedText, sep: str | None, quotechar: str | None, notes: list[Note]) -> Grid:
    """Split text into a grid of cells, detecting `sep` and `quotechar` if they are None."""
    data = text.utf8
    if declared := _SEP_LINE.match(data[:1000]):
        sep = declared[1].decode() if sep is None else sep
    start = data[declared.end() if declared else 0 : 1 << 18].decode(errors="ignore")
    dialect = _detect_dialect(start, sep, quotechar, notes)
    grid = _read_with_arrow(data, start, dialect) or _read_ragged(data, dialect)
    grid.separator, grid.first_row = dialect["delimiter"], 1 if declared else 0
    if text.share is None:
        _check_quotes(data, grid, dialect)
    else:
        grid.rows_estimated = round(grid.height / text.share)
        # The last row was cut somewhere.
        grid.text = [column[:-1] for column in grid.text]
        grid.fields = None if grid.fields is None else grid.fields[:-1]
    return grid


def _detect_dialect(start: str, sep: str | None, quotechar: str | None, notes: list[Note]) -> dict[str, Any]:
    """Detect the dialect, and return it as arguments for `csv.reader`."""
    for name, given in (("sep", sep), ("quotechar", quotechar)):
        if given and (len(given) > 1 or not given.isascii() or given in "\r\n\0"):
            raise TableError(f"{name}={given!r} must be one ASCII character, or '' for none.")
    lines = [line for line in re.split(r"\r\n?|\n", start.replace("\0", "")) if line.strip()][:60]
    ends = itertools.accumulate(map(len, lines))
    lines = lines[: max(4, sum(end < 20_000 for end in ends))]
    sample = "\n".join(lines)
    found = clevercsv.Detector().detect(sample, delimiters=[sep] if sep else _SEPARATORS) if sample else None
    if sep is None:
        if found is None and any(mark in sample for mark in _SEPARATORS):
            raise TableError(f"The separator is unclear in {lines[0][:70]!r}. Pass sep=, such as ',' or ';'.")
        sep = "" if not found or _is_one_column_of_numbers(lines) else found.delimiter
        if sep not in (",", "\t", ""):
            notes.append(Note("separator", f"The separator is {sep!r}; sep= sets another."))
    if quotechar is None:
        quotechar = "'" if found and found.quotechar == "'" and sample.startswith("'") else '"'
    is_escaped = found and found.escapechar == "\\" and re.search(r'\\"[^,;\t|\n"]', sample)
    return {
        "delimiter": sep or _NO_SEPARATOR,
        "quotechar": quotechar or None,
        "quoting": csv.QUOTE_MINIMAL if quotechar else csv.QUOTE_NONE,
        "escapechar": "\\" if is_escaped and quotechar else None,
        "skipinitialspace": bool(sep and re.search(f'{re.escape(sep)} +"[^"{re.escape(sep)}\n]', start)),
    }


def _is_one_column_of_numbers(lines: list[str]) -> bool:
    """Tell whether the lines are one name above numbers such as 1,5, whose commas are not separators."""
    return "," not in lines[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)*(\.\d+)?", line) for line in lines[1:])


def _reader(data: Any, dialect: dict[str, Any], **options: Any) -> Any:
    csv.field_size_limit(2**31 - 1)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="")
    return csv.reader(lines, **dialect, **options)


def _read_with_arrow(data: Any, start: str, dialect: dict[str, Any]) -> Grid | None:
    """Read with Arrow, which is several times faster. Return None unless all rows have one length."""
    if dialect["skipinitialspace"] or not start:
        return None
    names = [str(position) for position in range(len(next(_reader(data[:_BLOCK], dialect))) or 1)]
    types, has_quotes = dict.fromkeys(names, pa.large_string()), _has_quotes(data, dialect)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK),
            pyarrow.csv.ParseOptions(
                delimiter=dialect["delimiter"],
                quote_char=has_quotes and dialect["quotechar"],
                escape_char=dialect["escapechar"] or False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return Grid(table.columns)


def _read_ragged(data: Any, dialect: dict[str, Any]) -> Grid:
    columns: list[list[Any]] = []
    fields: list[int] = []
    for batch in _batches(_reader(data, dialect)):
        if (width := max(map(len, batch))) * (len(fields) + len(batch)) > 20 * len(data) + 10**7:
            message = f"One row has {width:,} cells, far more than the others. Check sep=, or the file."
            raise TableError(message)
        while len(columns) < width:
            columns.append([pa.repeat(pa.scalar("", pa.large_string()), len(fields))])
        for chunks, cells in itertools.zip_longest(columns, itertools.zip_longest(*batch, fillvalue="")):
            chunks.append(pa.array(cells or [""] * len(batch), pa.large_string()))
        fields += map(len, batch)
    return Grid([pa.chunked_array(chunks) for chunks in columns], fields=np.array(fields))


def _batches(rows: Iterator[list[str]]) -> Iterator[list[list[str]]]:
    """Yield the rows in batches, since a whole file as Python strings would take ten times its size."""
    batch, width = [], 1
    for row in rows:
        batch.append(row)
        width = max(width, len(row))
        if len(batch) * width > _BATCH_CELLS:
            yield batch
            batch, width = [], 1
    if batch:
        yield batch


def _has_quotes(data: Any, dialect: dict[str, Any]) -> bool:
    return bool(dialect["quotechar"]) and data.find(dialect["quotechar"].encode(), 0) >= 0


def _check_quotes(data: Any, grid: Grid, dialect: dict[str, Any]) -> None:
    """Raise TableError if an unclosed quote took later rows into one cell, which the readers allow."""
    if not _has_quotes(data, dialect):
        return
    codes, end = np.frombuffer(data, np.uint8), ord("\n" if data.find(b"\n", 0) >= 0 else "\r")
    ends = sum(np.count_nonzero(codes[at : at + _BLOCK] == end) for at in range(0, len(codes), _BLOCK))
    if ends + (codes[-1] != end) <= grid.height:
        return
    swallowed = r"[\r\n]" + (f"(?s:.*)\\x{ord(dialect['delimiter']):02x}" if len(grid.text) > 1 else "")
    if not any(pc.any(pc.match_substring_regex(column, swallowed)).as_py() for column in grid.text):
        return
    rows = _reader(data, dialect, strict=True)
    while True:
        line = rows.line_num + 1
        try:
            if next(rows, None) is None:
                return
        except csv.Error:
            if rows.line_num > line:
                raise TableError(
                    f"A quote that opens on line {line} is not closed properly, and swallows the lines up "
                    f"to {rows.line_num}. Pass quotechar='' to read quotes as ordinary text."
                ) from None
