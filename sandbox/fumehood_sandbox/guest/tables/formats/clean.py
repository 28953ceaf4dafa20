"""Reads a clean CSV file quickly: UTF-8, with names in its first line and nothing but data below.

Such a file needs no search for its layout, so it is typed block by block, and the text of its numbers and
dates is never held whole. At the first sign of anything else this gives up, and the general steps read the
file. Both must give the same table.
"""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..columns import plain
from ..grid import is_label, thread_count
from ..layout.headers import CAPTION
from ..layout.totals import LABEL_COLUMNS, MAY_END_TABLE, mark_labels
from ..report import Note, RawTable, TableError
from .delimited import evident_separator, has_padded_quotes, note_separator
from .sources import Source

_BLOCK, _SMALL_BLOCK = 1 << 21, 1 << 14
_SAMPLE_SIZE = 200
_MAX_RETRIES = 2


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
        start = line + self._first[: 1 << 18].decode(errors="ignore")
        _require(self._separator and self._first and '\\"' not in start)
        _require(' "' not in start or not has_padded_quotes(start, self._separator))
        self._names = next(csv.reader([line], delimiter=self._separator, strict=True))
        _require(len(set(self._names)) == len(self._names) and not CAPTION.match(self._names[0]))
        _require(all(is_label(name) and name == " ".join(name.split()) for name in self._names))
        _require('"' not in "".join(self._names))
        self._size = source.size
        if source.size > _BLOCK and source.plain_path:  # A total at the end would waste the whole reading.
            with open(source.plain_path, "rb") as file:
                file.seek(max(source.size - 2000, 0))
                ending = b"\n".join(file.read().split(b"\n")[-6:])
            _require(not MAY_END_TABLE.search(ending.decode(errors="ignore")))
        self._types: dict[str, Any] = {}
        self._typed: set[str] = set()
        self._has_points = False

    def read(self, irregular: set[str]) -> RawTable:
        first = self._parse(self._first, {})
        for name, text in first.items():
            size = _SAMPLE_SIZE if len(text) <= _SAMPLE_SIZE else _SAMPLE_SIZE // 4
            sampled = (text.drop_null() if text.null_count else text)[:size].to_pylist()
            if name not in irregular and (kind := plain.type_of(sampled)):
                self._types[name] = kind
                proves_point = kind == pa.float64() and plain.proves_point(sampled)
                self._has_points |= proves_point
                # Times in UTC and numbers such as 1.234 are left to the general steps.
                is_settled = proves_point or not re.search("[.Z]", "".join(sampled))
                if is_settled and not self._stays_text(name):
                    self._typed.add(name)
        expected = len(first[self._names[0]]) * (self._size // len(self._first) + 1)
        columns = {name: _Column(expected) for name in self._names}
        for converted in itertools.chain([self._convert(first, is_first=True)], self._convert_rest()):
            for name, cells in converted.items():
                columns[name].append(cells)
        notes: list[Note] = []
        note_separator(self._separator, notes)
        rows = range(2, columns[self._names[0]].length + 2)
        table = RawTable({name: column.finish() for name, column in columns.items()}, rows, notes=notes)
        _check_ending(table.columns)
        table.format, table.encoding, table.separator, table.header_row = "csv", "utf-8", self._separator, 1
        table.has_points = self._has_points
        return table

    def _convert_rest(self) -> Iterator[dict[str, Any]]:
        """Convert the blocks after the first on threads, with only a few in memory at a time."""
        waiting: collections.deque[Future[dict[str, Any]]] = collections.deque()
        with ThreadPoolExecutor(thread_count()) as threads:
            for block in self._blocks:
                waiting.append(threads.submit(self._read_block, block))
                if len(waiting) > 2 * thread_count():
                    yield waiting.popleft().result()
            while waiting:  # A failed future that stayed here would keep the whole table in a cycle.
                yield waiting.popleft().result()

    def _read_block(self, block: bytes) -> dict[str, Any]:
        # Arrow is quicker if it types the cells as it reads them, but then takes 007 for 7.
        with contextlib.suppress(pa.ArrowInvalid):
            if not _may_have_leading_zero(block, ord(self._separator)):
                return self._convert(self._parse(block, {name: self._types[name] for name in self._typed}))
        return self._convert(self._parse(block, {}))

    def _parse(self, block: bytes, types: dict[str, Any]) -> dict[str, Any]:
        is_ascii = block.isascii()
        _require(is_ascii or not _may_have_loose_accents(block))
        if len(block) < _SMALL_BLOCK:  # Arrow's reader would spend longer waiting for its own thread.
            lines = io.StringIO(block.decode(), newline="")
            rows = list(csv.reader(lines, delimiter=self._separator, strict=True))
            _require(set(map(len, rows)) == {len(self._names)})
            return {
                name: pa.array([cell or None for cell in cells] if "" in cells else cells, pa.large_string())
                for name, cells in zip(self._names, zip(*rows, strict=True), strict=True)
            }
        has_quotes = b'"' in block
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, quote_char=has_quotes and '"', ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.large_string()) | types,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not is_ascii,
            ),
        )
        if has_quotes and len(table) != _count(block, b"\n"):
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
                values = plain.cast(text, self._types[name], is_sampled)
                if values is None:
                    raise _NotClean(name)
            elif name in labelled:
                _require(not mark_labels(text).any())
            elif gaps:
                _require(not mark_labels(text.filter(has_gap)).any())
            converted[name] = values if name in self._typed else text
        return converted


def _check_ending(columns: dict[str, Any]) -> None:
    """Give up if the last rows may be totals or footnotes."""
    ends = [
        cells[-5:].to_pylist()
        if isinstance(cells, pa.ChunkedArray)
        else ["0" if cells[-1] == cells[-1] else None]
        for cells in columns.values()
    ]
    _require(not MAY_END_TABLE.search("\n".join(filter(None, itertools.chain(*ends)))))
    first, *others = ((cells[-1] or "").strip() for cells in ends)
    _require(first and (all(others) or not (CAPTION.match(first) or first.endswith((":", "：")))))


def _whole_rows(source: Source) -> Iterator[bytes]:
    """Yield the file in blocks that end with a line, outside any quotes."""
    rest = b""
    for block, _ in source.blocks(min(_BLOCK, source.size * 20 + 1)):
        end = block.rfind(b"\n") + 1
        quotes = rest.count(b'"') + (_count(memoryview(block)[:end], b'"') if b'"' in block else 0)
        while end and quotes % 2:
            start = block.rfind(b"\n", 0, end - 1) + 1
            quotes, end = quotes - block.count(b'"', start, end), start
        _require(end)
        yield rest + memoryview(block)[:end]
        rest = block[end:]
    if rest:
        _require(rest.count(b'"') % 2 == 0)
        yield rest + b"\n"


def _count(data: Any, byte: bytes) -> int:
    """Count a byte, several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def _may_have_leading_zero(block: bytes, separator: int) -> bool:
    """Tell whether a zero and a digit or letter start a cell or a word, other than a time after its date."""
    codes = np.frombuffer(block, np.uint8)
    for start in range(0, len(codes), 1 << 17):  # Pieces that fit the processor's cache.
        piece = codes[start : start + (1 << 17) + 3]
        far, before, after = piece[:-3], piece[1:-2], piece[3:]
        found = before <= ord(",")  # Also a line's end, a tab, a quote and a space.
        if separator > ord(","):
            found |= before == separator
        found &= piece[2:-1] == ord("0")
        found &= after >= ord("0")
        if found.any():
            is_time = (before == ord(" ")) & (far - ord("0") <= 9)
            if (found & (after != separator) & ~is_time).any():
                return True
    return bool(re.match(rb"[^\d.]?0\w", block))


def _may_have_loose_accents(block: bytes) -> bool:
    """Tell whether an accent or a kana's mark may stand apart from its letter, by their bytes in UTF-8."""
    codes = np.frombuffer(block, np.uint8)
    kana = np.flatnonzero(codes[:-2] == 0xE3) if b"\xe3" in block else np.zeros(0, int)
    marks = codes[kana[codes[kana + 1] == 0x82] + 2]
    return b"\xcc" in block or b"\xcd" in block or bool(((marks == 0x99) | (marks == 0x9A)).any())


class _Column:
    """Collects a column's blocks. Numbers and dates go straight into one array, to be held once."""

    def __init__(self, expected: int) -> None:
        self.length, self._expected = 0, expected
        self._values: Any = None
        self._text: list[Any] = []

    def append(self, cells: Any) -> None:
        end = self.length + len(cells)
        if not isinstance(cells, np.ndarray):
            self._text.append(cells)
        else:
            old = cells[:0] if self._values is None else self._values
            # Whole numbers become floats at their first gap.
            if end > len(old) or np.result_type(old, cells) != old.dtype:
                self._values = np.empty(
                    max(self._expected * 21 // 20, end * 3 // 2), np.result_type(old, cells)
                )
                self._values[: self.length] = old[: self.length]
            self._values[self.length : end] = cells
        self.length = end

    def finish(self) -> Any:
        if self._text:
            return pa.chunked_array(self._text)
        self._values.resize(self.length, refcheck=False)
        return self._values
