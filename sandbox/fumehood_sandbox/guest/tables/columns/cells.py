"""Helpers for a column's cells as Arrow text, and the rules for missing values.

Empty cells are missing. So are pandas' spellings (N/A, null, NaN...), and, among numbers, dates and booleans
only, placeholders such as "-", "n.a.", "无" and spreadsheet errors. "NA" among upper-case codes (a region,
Namibia) is kept. Elsewhere in text, "NA" and "None" are missing as in pandas, with a warning.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..report import quote

SPACES = " \t\r\n\xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff"
MISSING = (
    *("#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "1.#IND", "1.#QNAN", "-NaN", "-nan", "<NA>"),
    *("N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"),
)
SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!")
PLACEHOLDERS = (
    *("-", "--", "---", "–", "—", "——", "−", "－", ".", "..", "...", "…", "?", "/", "\\N", "NaT", "NAN"),
    *("na", "n.a.", "N.A.", "n.a", "N/a", "n/d", "N/D", "k.A.", "Null", "none", "NONE", "missing", "(blank)"),
    *("无", "暂无", "空", "缺失", "0000-00-00", "0000-00-00 00:00:00"),
    *SPREADSHEET_ERRORS,
)
_TEXT = pd.StringDtype("pyarrow", np.nan)
_ABSENT = frozenset(("", *MISSING, *PLACEHOLDERS))
_SAMPLE_SIZE = 200
_SPELLING_ROWS = 50_000
_MAX_CATEGORIES = 200


def is_raw(cells: Any) -> bool:
    """Tell whether a column still holds text or Python objects."""
    return is_arrow(cells) or bool(pd.api.types.is_string_dtype(cells.dtype))


def is_arrow(cells: Any) -> bool:
    """Tell whether a column is Arrow text, rather than a Series or a NumPy array."""
    return isinstance(cells, pa.Array | pa.ChunkedArray)


def chunks_of(text: Any) -> list[Any]:
    """Return the arrays that make up an Arrow column, whether or not it is chunked."""
    return getattr(text, "chunks", [text])


def as_text(cells: Any) -> Any:
    """Convert a column to Arrow strings, with null for missing cells."""
    if is_arrow(cells):
        return cells
    if cells.dtype != object and is_raw(cells):
        return pa.array(cells.array)
    absent = cells.isna().to_numpy()
    return pa.array(
        [None if gap else _format_value(v) for v, gap in zip(cells, absent, strict=True)], pa.string()
    )


def _format_value(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    # JSON can hold half an emoji, which Arrow cannot.
    return str(value).encode(errors="backslashreplace").decode()


def stored_numbers(cells: Any) -> Any:
    """Mark the cells that the file holds as numbers rather than as text. No convention applies to them."""
    if is_arrow(cells):
        return np.zeros(len(cells), bool)
    if cells.dtype != object:
        return np.full(len(cells), cells.dtype.kind in "iuf") & cells.notna().to_numpy()
    is_number = (isinstance(v, int | float | Decimal) and not isinstance(v, bool) and v == v for v in cells)
    return np.fromiter(is_number, bool, len(cells))


def as_array(text: Any) -> Any:
    """Convert Arrow strings to pandas' array of text, without copying them."""
    return pd.arrays.ArrowStringArray(text, dtype=_TEXT)


def mask(flags: Any) -> Any:
    """Convert Arrow booleans to NumPy's, with False for null."""
    return np.asarray(pc.fill_null(flags, False) if flags.null_count else flags)


def matches(text: Any, pattern: str) -> Any:
    """Mark the cells in which a regular expression is found."""
    return mask(pc.match_substring_regex(text, pattern))


def present(text: Any) -> Any:
    """Mark the cells that are not null."""
    return np.asarray(pc.is_valid(text))


def blank(text: Any, spellings: Iterable[str]) -> tuple[Any, dict[str, int]]:
    """Make cells with these spellings null. Return the result, and a count for each non-empty spelling."""
    found = pc.is_in(text, pa.array(list(spellings), text.type))
    if not pc.any(found).as_py():
        return text, {}
    counts = {row["values"]: row["counts"] for row in pc.value_counts(text.filter(found)).to_pylist()}
    counts.pop("", None)
    return pc.if_else(found, pa.scalar(None, text.type), text), counts


def blank_empty(text: Any) -> Any:
    """Make empty cells null, without copying the text as `blank` would."""
    chunks = []
    for chunk in chunks_of(text):
        if any(np.count_nonzero(starts == ends) > chunk.null_count for _, starts, ends in _bytes(chunk)):
            filled = mask(pc.cast(pc.binary_length(chunk), pa.bool_()))
            bits = np.packbits(np.concatenate([np.zeros(chunk.offset, bool), filled]), bitorder="little")
            buffers = [pa.py_buffer(bits), *chunk.buffers()[1:]]
            chunk = pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)
        chunks.append(chunk)
    return pa.chunked_array(chunks, text.type)


def may_need_cleaning(text: Any, spellings: Iterable[str]) -> bool:
    """Return False if no cell has one of these spellings or spaces around it. Trimming is much slower."""
    suspect = _suspect_edges(tuple(spellings))
    for data, starts, ends in _bytes(text):
        edges = data.take(starts, mode="clip").astype(np.uint16) << 8 | data.take(ends - 1, mode="clip")
        if (suspect.take(edges) & (ends > starts)).any():
            return True
    return False


@functools.lru_cache(maxsize=8)
def _suspect_edges(spellings: tuple[str, ...]) -> Any:
    """Return a table, indexed by a cell's first and last byte, of the cells that may need cleaning."""
    suspect = np.zeros((256, 256), bool)
    for space in SPACES:
        suspect[space.encode()[0], :] = suspect[:, space.encode()[-1]] = True
    for spelling in filter(None, spellings):
        suspect[spelling.encode()[0], spelling.encode()[-1]] = True
    return suspect.ravel()


def has_leading_zero(text: Any) -> bool:
    """Tell whether any cell starts with a zero that is neither alone nor before a point."""
    for data, starts, ends in _bytes(text):
        zeros = np.flatnonzero(data.take(starts, mode="clip") == ord("0"))
        zeros = zeros[ends[zeros] - starts[zeros] > 1]
        if (data[starts[zeros] + 1] != ord(".")).any():
            return True
    return False


def _bytes(text: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield each chunk's bytes, and the offsets at which its cells start and end."""
    for chunk in chunks_of(text):
        if len(chunk):
            chunk = chunk if chunk.type == pa.large_string() else chunk.cast(pa.large_string())
            _, offsets, data = chunk.buffers()
            ends = np.frombuffer(offsets, np.int64)[chunk.offset : chunk.offset + len(chunk) + 1]
            yield np.frombuffer(data or b"\0", np.uint8), ends[:-1], ends[1:]


def sample(text: Any) -> list[str]:
    """Return filled cells from all over the column. They suggest a type, which every cell must then fit."""

    def filled(cells: list[str | None]) -> list[str]:
        return [tidy for cell in cells if cell and (tidy := cell.strip(SPACES)) not in _ABSENT]

    if len(text) <= _SAMPLE_SIZE:
        return filled(text.to_pylist())
    if len(text) < 100 * _SAMPLE_SIZE:
        sampled = filled(text[:: 2 * len(text) // _SAMPLE_SIZE | 1].to_pylist())
    else:  # Slices, since a step would first join the chunks of a large column.
        starts = np.linspace(0, len(text) - 10, _SAMPLE_SIZE // 10).astype(int)
        sampled = filled([cell for start in starts for cell in text.slice(start, 10).to_pylist()])
    if len(sampled) >= _SAMPLE_SIZE // 4:
        return sampled
    text = blank(pc.utf8_trim(text, SPACES), _ABSENT)[0].drop_null()
    return filled(text.take(np.arange(0, len(text), len(text) // _SAMPLE_SIZE + 1)).to_pylist())


def share(sampled: list[str], pattern: re.Pattern[str]) -> float:
    """Return the share of the cells that start with a pattern."""
    return sum(map(bool, map(pattern.match, sampled))) / max(len(sampled), 1)


def distinct(text: Any) -> tuple[Any, Any]:
    """Return the distinct values, with null, in normal-width characters; and each row's index among them."""
    whole = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    encoded = pc.dictionary_encode(whole, null_encoding="encode")
    values = encoded.dictionary.cast(pa.string())
    if not pc.all(pc.string_is_ascii(values)).as_py() and matches(values, "[^ -~€£¥一-龥]").any():
        # Normalising would turn 10² and a footnote's 10¹ into 102 and 101.
        values = pc.replace_substring_regex(values, r"\p{No}", "?")
        values = pc.replace_substring_regex(pc.utf8_normalize(values, "NFKC"), "[−–‐‑]", "-")
    return values, np.asarray(encoded.indices)


def other_spellings(text: Any) -> list[str]:
    """Return values in the first rows that differ only in case, width, spacing or a final full stop."""
    start = text[:_SPELLING_ROWS]
    if len(start) > _MAX_CATEGORIES and len(pc.unique(start[: 5 * _MAX_CATEGORIES])) > _MAX_CATEGORIES:
        return []
    values = list(filter(None, pc.unique(start)[: 5 * _MAX_CATEGORIES].to_pylist()))
    # As one text, since a call for each value would take longer than reading a small file.
    joined = unicodedata.normalize("NFKC", "\0".join(values)).casefold() + "\0"
    forms = (
        " ".join(re.sub(r"[.。]+\0", "\0", joined).split())
        .replace(" \0", "\0")
        .replace("\0 ", "\0")
        .split("\0")
    )
    if len(set(forms)) == len(forms) or len(forms) != len(values) + 1:
        return []
    repeated = next((form for form, times in Counter(forms).items() if times > 1 and len(form) > 1), None)
    return [value for value, form in zip(values, forms, strict=False) if form == repeated]


def examples(text: Any, rows: Any) -> str:
    """Quote up to three distinct cells from the marked rows."""
    return quote(pc.unique(text.filter(pa.array(rows)).slice(0, 1000)).to_pylist()[:3])
