"""Answers with the rows of a table, sorted and filtered. The latest table and view are kept for the next."""

import functools
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..layout import INPUTS, WORK
from ..tables.listing import find_tables
from ..tables.loading import load
from ..worker.displays import MAX_COLUMNS
from .columns import TEXT, Column, joined, to_plain
from .whole import columns_of, unpack

# Only the start of a larger file is searched for its tables.
_LISTED_WHOLE = 4 * 2**20
_LISTED_ROWS = 1000
_MAX_NOTES = 50
_MAX_VALUE_CHARS = 10_000
_MAX_WINDOW_BYTES = 4 * 2**20
_WRITTEN_CELLS = 2**18
# What a spreadsheet would take for a formula. Chinese Excel takes the wide forms too.
_FORMULA = r"^(\s*[-+=@＝＋－＠]|[\t\r\n])"
_SIGNED_NUMBER = r"^[-+][0-9.,]+([eE][-+]?[0-9]+)?%?$"


class _Table(NamedTuple):
    """An opened table, with what is known of its file."""

    columns: list[Column]
    details: dict[str, Any]

    @property
    def height(self) -> int:
        return len(self.columns[0]) if self.columns else 0


def read_rows(source: dict[str, Any], view: dict[str, Any], offset: int, limit: int) -> dict[str, Any]:
    """Return the table's columns, and a window of the rows of this view as text."""
    table, positions = _view(json.dumps(source), json.dumps(view))
    texts = [_shortened(column.text(positions[offset : offset + limit])) for column in table.columns]
    while sum(each.nbytes for each in texts) > _MAX_WINDOW_BYTES and len(texts[0]) > 1:
        texts = [each[: len(each) // 2] for each in texts]
    return {
        "columns": [{"name": each.name, "type": each.type, "kind": each.kind} for each in table.columns],
        "rows": list(zip(*(each.to_pylist() for each in texts), strict=True)),
        "matching_rows": len(positions),
        "available_rows": table.height,
        **table.details,
    }


def write_rows(source: dict[str, Any], view: dict[str, Any], separator: str) -> str:
    """Write all rows of this view to a file that a spreadsheet opens safely, and return its name."""
    table, positions = _view(json.dumps(source), json.dumps(view))
    for earlier in filter(lambda name: name.startswith(".rows-"), os.listdir(WORK)):
        os.unlink(f"{WORK}/{earlier}")
    with tempfile.NamedTemporaryFile(prefix=".rows-", dir=WORK, delete=False) as file:
        file.write("\ufeff".encode() if separator == "," else b"")  # Without it, Excel guesses the encoding.
        names = [_field(pa.array([each.name], TEXT), None, separator) for each in table.columns]
        file.writelines(_lines(names, separator))
        step = max(_WRITTEN_CELLS // max(len(names), 1), 1)
        for part in (positions[at : at + step] for at in range(0, len(positions), step)):
            fields = [_field(each.text(part), each, separator) for each in table.columns]
            file.writelines(_lines(fields, separator))
    return os.path.basename(file.name)


@functools.lru_cache(1)
def _view(source: str, view: str) -> tuple[_Table, Any]:
    """Return a table, and the positions of its rows that pass the filters, in their order."""
    table, asked = _open(source), json.loads(view)
    passes = [
        _passes(_find(table, each["column"]), each["operator"], each["value"]) for each in asked["filters"]
    ]
    for word in asked["search"].split() if table.columns else ():
        passes.append(functools.reduce(pc.or_, (column.contains(word) for column in table.columns)))
    positions = pc.indices_nonzero(functools.reduce(pc.and_, passes, pa.repeat(True, table.height)))
    if sort := asked["sort"]:
        keys = {str(at): _find(table, each["column"]).key.take(positions) for at, each in enumerate(sort)}
        order = [
            (str(at), "descending" if each["descending"] else "ascending") for at, each in enumerate(sort)
        ]
        positions = positions.take(pc.sort_indices(pa.record_batch(keys), sort_keys=order))
    return table, positions


@functools.lru_cache(1)
def _open(text: str) -> _Table:
    source = json.loads(text)
    if "file" in source:
        return _load(f"{INPUTS}/{source['file']}", source["part"])
    if "stored" in source:
        return _Table(unpack(f"{INPUTS}/{source['stored']}"), {})
    values = ([row[at] for row in source["rows"]] for at in range(len(source["columns"])))
    return _Table(list(map(_given_column, source["columns"], source["types"], values)), {})


def _given_column(name: str, type: str, values: list[object]) -> Column:
    series = pd.Series(values, dtype=object)
    return Column(name, type, to_plain(pd.to_timedelta(series) if type.startswith("timedelta") else series))


def _load(path: str, part: int) -> _Table:
    entries = find_tables(path, sample_rows=_LISTED_ROWS if os.path.getsize(path) > _LISTED_WHOLE else None)
    if part >= max(len(entries), 1):
        raise ValueError(f"The file has {len(entries)} tables, which count from 0.")
    loaded = load(path, lenient=True, **(entries[part].arguments if entries else {}))
    notes = [{"text": f"Not read: {problem}", "is_warning": True} for problem in entries.problems]
    notes += [{"text": note.message, "is_warning": note.is_warning} for note in loaded.notes]
    titles = [_title(entry.title, entry.arguments) for entry in entries]
    columns = [Column(name, str(each.dtype), to_plain(each)) for name, each in columns_of(loaded.frame)]
    details = {
        "parts": titles,
        "notes": sorted(notes, key=lambda note: not note["is_warning"])[:_MAX_NOTES],
        "omitted_columns": max(loaded.frame.shape[1] - MAX_COLUMNS, 0),
    }
    return _Table(columns, details)


def _title(title: str, arguments: dict[str, Any]) -> str:
    """Name a table by where it is in its file. Its own title only tells apart those of one sheet."""
    place = {**arguments, "table": title or arguments["table"]} if "table" in arguments else arguments
    return " · ".join(dict.fromkeys(map(str, place.values()))) or title


def _find(table: _Table, column: int | str) -> Column:
    found = [each for at, each in enumerate(table.columns) if column in (at, each.name)]
    if len(found) != 1:
        problem = "Several columns are named" if found else "There is no column"
        raise ValueError(f"{problem} {column!r:.60}. Give a position from 0 to {len(table.columns) - 1}.")
    return found[0]


def _passes(column: Column, operator: str, value: str) -> Any:
    if operator in ("missing", "present"):
        return column.is_missing() if operator == "missing" else pc.invert(column.is_missing())
    return column.contains(value) if operator == "contains" else column.compare(operator, value)


def _shortened(texts: Any) -> Any:
    is_long = pc.greater(pc.utf8_length(texts), _MAX_VALUE_CHARS)
    return pc.if_else(is_long, joined(pc.utf8_slice_codeunits(texts, 0, _MAX_VALUE_CHARS), "..."), texts)


def _field(texts: Any, column: Column | None, separator: str) -> Any:
    """Return values as a spreadsheet reads them back. An apostrophe keeps a text from being a formula."""
    texts = texts.fill_null("")
    if column is not None and not column.is_free_text:
        return texts
    is_formula = pc.match_substring_regex(texts, _FORMULA)
    if column is not None and column.kind == "number":
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _SIGNED_NUMBER))
    texts = pc.if_else(is_formula, joined("'", texts), texts)
    # Excel splits at a semicolon in much of Europe, and what follows one could then begin a formula.
    needs_quotes = pc.match_substring_regex(texts, f'[{separator}";\t\r\n]')
    return pc.if_else(needs_quotes, joined('"', pc.replace_substring(texts, '"', '""'), '"'), texts)


def _lines(fields: list[Any], separator: str) -> Iterator[bytes]:
    if fields:
        lines = joined(joined(*fields, separator=separator), "\r\n")
        yield from lines.cast(pa.large_binary()).to_pylist()
