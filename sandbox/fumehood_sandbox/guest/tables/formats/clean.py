"""Reads a clean CSV file quickly: UTF-8, with names in its first line and nothing but data below.

Such a file needs no search for its layout, so it is typed block by block, and the text of its numbers and
dates is never held whole. At the first sign of anything else this gives up, and the general steps read the
file. Both must give the same table.
"""

import collections
import csv
import io
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..columns import plain
from ..grid import is_label, map_columns, thread_count
from ..layout.headers import CAPTION
from ..layout.totals import LABEL_COLUMNS, MAY_END_TABLE, mark_labels
from ..report import Note, RawTable, TableError
from .delimited import evident_separator, has_padded_quotes, note_separator
from .sources import Source

_BLOCK, _SMALL_BLOCK = 1 << 20, 1 << 14
_SAMPLE_SIZE = 200
_MAX_RETRIES = 2
# The first bytes of accents and kana marks that stand apart from their letters.
_COMBINING = (b"\xcc", b"\xcd", b"\xe3\x82\x99", b"\xe3\x82\x9a")


class _NotClean(Exception):
    """The file needs the general steps. An argument names a column that alone is not as plain as it began."""


def read_clean(source: Source, stays_text: Callable[[str], bool]) -> RawTable | None:
    """Return the table, or None if the file is not clean. `stays_text` picks columns to leave untyped."""
    irregular: set[str] = set()
    while len(irregular) <= _MAX_RETRIES:
        try:
            return _CleanReader(source, stays_text).read(irregular)
        except _NotClean as error:
            if not error.args:
                break
            irregular.update(error.args)
        except (pa.ArrowInvalid, UnicodeError, csv.Error, TableError):
            break
    return None


def _require(condition: object) -> None:
    if not condition:
        raise _NotClean


class _CleanReader:
    """Reads one file. The first block decides which columns are plain numbers or dates."""

    def __init__(self, source: Source, stays_text: Callable[[str], bool]) -> None:
        self._blocks, self._stays_text = _whole_rows(source), stays_text
        header, _, self._first = next(self._blocks, b"").partition(b"\n")
        line = header.decode("utf-8-sig").rstrip("\r")
        _require(re.match(r"[^#='{\[<\0][^\r\0\ufeff\u0300-\u036f\u3099\u309a]*$", line))
        self._separator = evident_separator([line]) or ""
        _require(self._separator and self._first and b'\\"' not in self._first)
        _require(
            b' "' not in header + self._first
            or not has_padded_quotes(line + self._first.decode(), self._separator)
        )
        self._names = next(csv.reader([line], delimiter=self._separator, strict=True))
        _require(len(set(self._names)) == len(self._names) and not CAPTION.match(self._names[0]))
        _require(
            all(is_label(name) and name == " ".join(name.split()) and '"' not in name for name in self._names)
        )
        self._types: dict[str, Any] = {}
        self._typed: set[str] = set()
        self._has_points = False

    def read(self, irregular: set[str]) -> RawTable:
        first = self._parse(self._first)
        for name, text in first.items():
            sampled = (text.drop_null() if text.null_count else text)[:_SAMPLE_SIZE].to_pylist()
            if name not in irregular and (kind := plain.type_of(sampled)):
                self._types[name] = kind
                proves_point = kind == pa.float64() and plain.proves_point(sampled)
                self._has_points |= proves_point
                # Times in UTC and numbers such as 1.234 are left to the general steps.
                is_settled = proves_point or not re.search("[.Z]", "".join(sampled))
                if is_settled and not self._stays_text(name):
                    self._typed.add(name)
        chunks, last = [self._convert(first, is_first=True)], [self._first]
        with ThreadPoolExecutor(thread_count()) as threads:
            waiting: collections.deque[Future[dict[str, Any]]] = collections.deque()
            for block in self._blocks:
                waiting.append(threads.submit(lambda block: self._convert(self._parse(block)), block))
                last = [last[-1], block]
                if len(waiting) > 2 * thread_count():
                    chunks.append(waiting.popleft().result())
            chunks += [each.result() for each in waiting]
        self._check_ending(b"".join(last))
        height = sum(len(chunk[self._names[0]]) for chunk in chunks)
        joined = map_columns(lambda name: _join([chunk.pop(name) for chunk in chunks]), self._names, height)
        notes: list[Note] = []
        note_separator(self._separator, notes)
        table = RawTable(dict(zip(self._names, joined, strict=True)), range(2, height + 2), notes=notes)
        table.format, table.encoding, table.separator, table.header_row = "csv", "utf-8", self._separator, 1
        table.has_points = self._has_points
        return table

    def _parse(self, block: bytes) -> dict[str, Any]:
        is_ascii = block.isascii()
        _require(is_ascii or not any(mark in block for mark in _COMBINING))
        if len(block) < _SMALL_BLOCK:  # Arrow's reader would spend longer waiting for its own thread.
            rows = list(
                csv.reader(io.StringIO(block.decode(), newline=""), delimiter=self._separator, strict=True)
            )
            _require(set(map(len, rows)) == {len(self._names)})
            columns = (
                [cell or None for cell in cells] if "" in cells else cells
                for cells in zip(*rows, strict=True)
            )
            return {
                name: pa.array(cells, pa.large_string())
                for name, cells in zip(self._names, columns, strict=True)
            }
        has_quotes = b'"' in block
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, quote_char=has_quotes and '"', ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not is_ascii,
            ),
        )
        if has_quotes and len(table) != block.count(b"\n"):
            # Cells with line breaks, unless a stray quote has swallowed the next rows.
            cell = rf'(?:"(?:[^"]|"")*"\r?|[^"\n{self._separator}]*)[\n{self._separator}]'
            _require(plain.matches_whole(block, f"^(?:{cell})*$"))
        return {name: column.chunk(0) for name, column in zip(self._names, table.columns, strict=True)}

    def _convert(self, columns: dict[str, Any], is_first: bool = False) -> dict[str, Any]:
        # A number or date in every row rules out empty rows, headings, units and further headers.
        _require(any(not columns[name].null_count for name in self._types))
        gaps = [text.is_null().to_numpy(False) for text in columns.values() if text.null_count]
        has_gap = pa.array(np.logical_or.reduce(gaps)) if gaps else None
        labelled = [name for name in self._names[:LABEL_COLUMNS] if name not in self._types]
        converted = {}
        for name, text in columns.items():
            values = None
            if name in self._types:
                is_sampled = is_first and len(text) <= _SAMPLE_SIZE
                if (values := plain.cast(text, self._types[name], is_sampled)) is None:
                    raise _NotClean(name)
            elif name in labelled:
                _require(not mark_labels(text).any())
            elif gaps:
                _require(not mark_labels(text.filter(has_gap)).any())
            converted[name] = values if name in self._typed else text
        return converted

    def _check_ending(self, block: bytes) -> None:
        """Give up if the last rows may be totals or footnotes."""
        lines = [line.decode(errors="ignore") for line in block.rsplit(b"\n", 6)[-6:-1]]
        _require(not MAY_END_TABLE.search("\n".join(lines)))
        cells = [cell.strip(' "\r') for cell in lines[-1].split(self._separator)]
        _require(all(cells) or (cells[0] and not CAPTION.match(cells[0]) and not cells[0].endswith(":")))


def _whole_rows(source: Source) -> Iterator[bytes]:
    """Yield the file in blocks that end with a line, outside any quotes."""
    rest = b""
    for block, _ in source.blocks(min(_BLOCK, source.size * 20 + 1)):
        end = block.rfind(b"\n") + 1
        quotes = rest.count(b'"') + (block.count(b'"', 0, end) if b'"' in block else 0)
        while end and quotes % 2:
            start = block.rfind(b"\n", 0, end - 1) + 1
            quotes, end = quotes - block.count(b'"', start, end), start
        _require(end)
        yield rest + memoryview(block)[:end]
        rest = block[end:]
    if rest:
        _require(rest.count(b'"') % 2 == 0)
        yield rest + b"\n"


def _join(chunks: list[Any]) -> Any:
    return np.concatenate(chunks) if isinstance(chunks[0], np.ndarray) else pa.chunked_array(chunks)
