"""Converts columns that are written as programs write them: 12, -1.5e3 and 2025-03-04T10:00.

Arrow casts these far faster than the rules for people's spellings could read them.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import has_leading_zero, matches

IDENTIFIER = r"^(?:0\d+|\d{16,}|'?\+\d{10,})$"
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_TYPES = {
    re.compile(rf"(?:{cell}\n)++", re.ASCII): kind
    for cell, kind in {
        r"-?(?:0|[1-9]\d{0,14})": pa.int64(),
        r"(?!0\d|\d{16,}\n|\+\d{10,}\n)[-+]?(?:\d++\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?": pa.float64(),
        _ISO: pa.timestamp("us"),
        _ISO + "Z": pa.timestamp("us", "UTC"),
    }.items()
}
ONE_DOTTED_GROUP = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def type_of(sampled: list[str]) -> Any:
    """Return the Arrow type that every sampled cell has, or None."""
    lines = "\n".join(sampled) + "\n"
    return next((kind for pattern, kind in _TYPES.items() if pattern.fullmatch(lines)), None)


def proves_point(sampled: list[str]) -> bool:
    """Tell whether some number has a dot that cannot mark thousands."""
    return any("." in cell and ":" not in cell and not re.match(ONE_DOTTED_GROUP, cell) for cell in sampled)


def cast(text: Any, kind: Any, is_checked: bool = False) -> Any:
    """Return the values as a NumPy array, or None unless every cell is plain or `is_checked` says so."""
    try:
        cells = text.cast(kind)
    except pa.ArrowInvalid:
        return None
    values = np.asarray(cells)
    if is_checked or pa.types.is_timestamp(kind) or cells.null_count == len(cells):
        return values
    # A cast also takes nan, 007, 0x1F and identifiers that are too long for a number.
    is_long = max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= 1e15
    if np.count_nonzero(values != values) > cells.null_count:
        return None
    if text.type == kind:  # A reader has cast them, so their digits cannot be seen.
        return None if is_long else values
    return None if has_leading_zero(text) or (is_long and matches(text, IDENTIFIER).any()) else values


def matches_whole(data: Any, pattern: str) -> bool:
    """Tell whether a pattern is found in bytes of UTF-8. Arrow's search is linear, and releases the GIL."""
    whole = pa.array([memoryview(data)], pa.large_binary()).view(pa.large_string())
    return bool(pc.match_substring_regex(whole, pattern)[0].as_py())
