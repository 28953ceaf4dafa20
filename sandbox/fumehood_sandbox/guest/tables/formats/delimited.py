"""Reads CSV and other delimited text into a grid. CleverCSV detects the dialect."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..grid import Grid, check_size, value_columns
from ..layout_options import Layout
from ..report import Note, TableError
from .aligned import find_splitter
from .decoding import DecodedText

_SEPARATORS = (",", ";", "\t", "|")
_RARE_SEPARATORS = ("~|~", "||", "::", *"~^\x01\x1f¦§│｜，；:#@")
_UNLIKELY_SEPARATORS = "!$%&*+/=\\`·•¬þ、\x02\x1c\x1d\x1e"
_NO_SEPARATOR = "\x1f"
# The rules of a table in Markdown, or from a database's shell, and a terminal's colours.
_RULE = re.compile(r"(?m)^(?=[^\r\n]*(?:---|===|───))[-=+|:,;\t ─-╿]+(?=\r?$)|\x1b\[[\d;]*m")
_KEY_NAME = re.compile(r"(?i).*(name|id|date|key|code|名称?|号|期)")
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_BLOCK = 1 << 21
_BATCH_CELLS = 200_000


def read_delimited(text: DecodedText, layout: Layout, notes: list[Note]) -> Grid:
    """Split text into a grid of cells, detecting the separator and the quotes unless `layout` has them."""
    data, sep = text.utf8, layout.sep
    if declared := _SEP_LINE.match(data[:1000]):
        sep = declared[1].decode() if sep is None else sep
    start = data[declared.end() if declared else 0 : 1 << 18].decode(errors="ignore")
    if _RULE.search(start[:2000]):
        data, start = _RULE.sub("", data[:].decode(errors="ignore")).encode(), _RULE.sub("", start)
    dialect, sep = _detect_dialect(lines := _first_lines(start), start, sep, layout.quotechar)
    if sep in (None, " ", r"\s+") and (splitter := find_splitter(lines, is_certain=sep is not None)):
        rows = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace")
        grid, sep = _read_rows((splitter(row.rstrip("\n")) for row in rows), len(data)), " "
        is_doubtful = layout.sep is None and bool(re.fullmatch(r"\d{1,3}( \d{3})+", lines[-1].strip()))
        message = "Split the lines at the spaces between columns."
        notes.append(Note("separator", message, is_warning=is_doubtful, fix=[{"sep": ""}]))
        dialect["quotechar"] = None
    else:
        if is_replaced := bool(sep) and sep != dialect["delimiter"]:
            data = data[:].replace(str(sep).encode(), _NO_SEPARATOR.encode())
        grid = _read_with_arrow(data, start, dialect) or _read_rows(_reader(data, dialect), len(data))
        if is_replaced:  # Within quotes, it was no separator.
            grid.text = [pc.replace_substring(column, _NO_SEPARATOR, sep) for column in grid.text]
        if layout.sep is None and not declared:
            note_separator(sep, notes)
            mark = not sep and lines[1:] and evident_separator(lines, _UNLIKELY_SEPARATORS)
            if mark and not lines[-1].startswith(mark) and not lines[-1].endswith(mark):  # Not $5 or 5%.
                message = f"Read one column, but every line has {mark!r}, which may be the separator."
                notes.append(Note("separator", message, is_warning=True, fix=[{"sep": mark}]))
    grid.separator, grid.first_row = sep or _NO_SEPARATOR, 1 if declared else 0
    _name_row_names(grid, start.startswith('"'), layout.row_names, notes)
    if text.share is None:
        _check_quotes(data, grid, dialect)
    else:
        grid.rows_estimated = round(grid.height / text.share)
        # The last row was cut somewhere.
        grid.text = [column[:-1] for column in grid.text]
        grid.fields = None if grid.fields is None else grid.fields[:-1]
    return grid


def note_separator(sep: str | None, notes: list[Note]) -> None:
    """Add a note if the separator is not a usual one."""
    if sep and sep not in ",\t":
        notes.append(Note("separator", f"The separator is {sep!r}.", fix=[{"sep": ","}]))


def evident_separator(lines: list[str], candidates: Iterable[str] = _SEPARATORS) -> str | None:
    """Return the only separator that every line has equally often outside quotes, if there is one."""
    bare = re.sub(r'"[^"]*"', "", "\n".join(lines)).split("\n")
    found = [sep for sep in candidates if sep in bare[0] and len({line.count(sep) for line in bare}) == 1]
    return found[0] if found and all(sep in found[0] for sep in found) else None


def has_padded_quotes(text: str, sep: str) -> bool:
    """Tell whether spaces stand between the separators and the quotes, as in `"a", "b"`."""
    return bool(re.search(f'{re.escape(sep)} +"[^"{re.escape(sep)}\n]', text))


def _rare_separator(lines: list[str]) -> str | None:
    """Return an unusual separator, if the header and every row have it and no usual one does as well."""
    rare = evident_separator(lines, _RARE_SEPARATORS)
    rare = rare or evident_separator(lines[len(lines) // 4 :], _RARE_SEPARATORS)
    if not rare or len(lines) < 2:
        return None
    first = next(at for at, line in enumerate(lines) if rare in line)
    if first > len(lines) // 4 or (evident_separator(lines[first:]) or "") not in rare:
        return None
    # Times, ranges and addresses have these too, but their header does not.
    is_header = not re.search(r"\d|//|@.*\.", lines[first]) and not lines[first].startswith(rare)
    is_plain = rare not in ":#@，；"
    return rare if (is_header and (is_plain or not first)) or (is_plain and not first) else None


def _first_lines(start: str) -> list[str]:
    lines = [line for line in re.split(r"\r\n?|\n", start.replace("\0", "")) if line.strip()][:60]
    return lines[: max(4, sum(end < 20_000 for end in itertools.accumulate(map(len, lines))))]


def _detect_dialect(
    lines: list[str], start: str, sep: str | None, quotechar: str | None
) -> tuple[dict[str, Any], str | None]:
    """Return the arguments for `csv.reader`, and the separator, which is None if none was found."""
    if quotechar and (len(quotechar) > 1 or not quotechar.isascii() or quotechar in "\r\n\0"):
        raise TableError(f"quotechar={quotechar!r} must be one ASCII character, or '' for none.")
    if sep is not None and (not isinstance(sep, str) or re.search(r"[\r\n\0]", sep)):
        raise TableError(f"sep={sep!r} must be the text between cells, ' ' for spaces, or '' for none.")
    sample, found = "\n".join(lines), None
    if sep is None and lines:
        sep = _rare_separator(lines) or evident_separator(lines)
    elif sep and len(sep) > 1 and sep != r"\s+" and sep not in start:
        raise TableError(f"sep={sep!r} is not in the file. It is taken as it stands, and not as a pattern.")
    if sample and (sep is None or sample.startswith("'") or '\\"' in sample):
        import clevercsv  # It is slow to import, and few files need it.

        found = clevercsv.Detector().detect(sample, delimiters=[sep] if sep else _SEPARATORS)
    if sep is None and found and found.delimiter and not _is_one_column_of_numbers(lines):
        sep = found.delimiter
        # Commas in the amounts or names of aligned text do not divide it.
        aligned = [line for line in lines if "  " in line.strip()]
        if sep == "," and len(aligned) * 2 > len(lines) and any(sep not in line for line in aligned[:2]):
            sep = None
    elif sep is None and found is None and any(mark in sample for mark in _SEPARATORS):
        raise TableError(f"The separator is unclear in {lines[0][:70]!r}. Pass sep=, such as ',' or ';'.")
    if quotechar is None:
        quotechar = "'" if found and found.quotechar == "'" and sample.startswith("'") else '"'
    is_escaped = found and found.escapechar == "\\" and re.search(r'\\"[^,;\t|\n"]', sample)
    dialect = {
        "delimiter": sep if sep and len(sep.encode()) == 1 else _NO_SEPARATOR,
        "quotechar": quotechar or None,
        "quoting": csv.QUOTE_MINIMAL if quotechar else csv.QUOTE_NONE,
        "escapechar": "\\" if is_escaped and quotechar else None,
        "skipinitialspace": bool(sep and has_padded_quotes(start, sep)),
    }
    return dialect, sep


def _name_row_names(grid: Grid, is_quoted: bool, wanted: bool | None, notes: list[Note]) -> None:
    """Move the header one cell to the right if it lacks a name for the first column, as R writes it."""
    if grid.fields is None or wanted is False or grid.height < 2 or grid.fields[0] != len(grid.text) - 1:
        return
    header, *rows = grid.rows(np.flatnonzero(grid.counts[:30]))
    keys, lengths = [row[0] for row in rows], grid.fields[1:-1]
    if not wanted:
        is_shaped = (lengths[lengths > 0] == len(grid.text)).all() and any(row[-1] for row in rows)
        are_numbers = value_columns(rows) == list(range(1, len(header))) and not _KEY_NAME.fullmatch(
            header[0]
        )
        are_alike = len({re.sub(r"\d+", "0", name) for name in header[:-1]}) == 1 < len(header) - 1
        is_likely = (is_quoted and not _KEY_NAME.fullmatch(header[0])) or (
            are_numbers and (are_alike or grid.separator != ",")
        )
        is_counted = keys == [str(n + 1) for n in range(len(keys))] and (
            is_quoted or not _KEY_NAME.fullmatch(header[0])
        )
        if not (is_shaped and len(set(keys)) == len(keys) and (is_counted or is_likely)):
            return
        message = "The header lacks one name, as R writes it: named the first column 'row_name'."
        notes.append(Note("row_names", message, fix=[{"row_names": False}]))
    names = [pa.array([name], pa.large_string()) for name in ["row_name", *header[:-1]]]
    grid.text = [
        pa.chunked_array([name, *text[1:].chunks]) for name, text in zip(names, grid.text, strict=True)
    ]
    grid.fields[0] += 1
    for cached in ("is_filled", "counts"):
        vars(grid).pop(cached)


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


def _read_rows(rows: Iterator[list[str]], size: int) -> Grid:
    columns: list[list[Any]] = []
    fields: list[int] = []
    for batch in _batches(rows):
        check_size(width := max(map(len, batch)), len(fields) + len(batch), size)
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
