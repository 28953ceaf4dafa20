"""Loads one file into a typed table, without printing anything."""

import os
from typing import Any

import pandas as pd

from .columns.conversion import convert
from .formats.decoding import read_text
from .formats.delimited import read_delimited
from .formats.records import is_json_lines, read_json, read_parquet
from .formats.workbooks import read_workbook
from .grid import Grid
from .layout.shaping import shape
from .layout_options import Layout, split_options
from .report import LoadedTable, Note, TableError

_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}
_NOT_TABLES = {
    (b"%pdf",): "a PDF. Read it with pypdf",
    (b"\x89png", b"\xff\xd8\xff", b"gif8"): "a picture. Open it with PIL",
    (b"sqlite format",): "an SQLite database. Open it with sqlite3",
    (b"<!doctype", b"<html", b"<table", b"<meta", b"<head"): "a web page. Try pandas.read_html",
    (b"<?xml",): "XML. Try pandas.read_xml, or save it as xlsx",
}
# A sample has this many more rows than were asked for, to leave room for a title and a header.
_EXTRA_ROWS = 100


def load(path: Any, *, sample_rows: int | None = None, lenient: bool = False, **options: Any) -> LoadedTable:
    """Load one file. With `sample_rows`, a large file is read only a little beyond that many rows.

    With `lenient`, what is ambiguous gives a warning instead of a TableError.
    """
    if not isinstance(path, str | os.PathLike):
        raise TableError(f"load_table takes a path or a list of paths, not a {type(path).__name__}.")
    options.pop("drop_overlap", None)  # One file overlaps no other.
    layout, column_options = split_options(options)
    loaded = read(path, layout, sample_rows=sample_rows, lenient=lenient)
    frame, notes = convert(loaded.frame, separator=loaded.separator, lenient=lenient, **column_options)
    loaded.frame = frame.reset_index(drop=True)
    loaded.notes += notes
    return loaded


def read(path: Any, layout: Layout, *, sample_rows: int | None = None, lenient: bool = False) -> LoadedTable:
    """Return a file's table with untyped cells, indexed by the file's row numbers."""
    path, notes = os.fspath(path), list[Note]()
    rows = None if sample_rows is None else sample_rows + _EXTRA_ROWS
    sheets, sheet = list[str](), None
    found: Grid | LoadedTable
    try:
        kind = layout.format or _detect_format(path)
        if kind == "parquet":
            found = read_parquet(path, rows)
        elif kind == "workbook":
            found, sheets, sheet = read_workbook(path, layout.sheet, rows, notes)
        else:
            found = _read_text_file(path, layout, rows, notes)
    except FileNotFoundError:
        raise TableError(f"There is no file {path!r}. {_describe_folder(path)}") from None
    if isinstance(found, Grid):
        found = shape(found, layout, lenient, notes)
        found.sheets, found.sheet = sheets, sheet
    else:
        _drop_rows(found, layout)
    if layout.sheet is not None and not found.sheets:
        raise TableError("This file has no sheets. Leave out sheet=.")
    if (names := layout.names) is not None:
        columns = list(found.frame.columns)
        if isinstance(names, str) or not len(names) == len(set(names)) == len(columns):
            raise TableError(f"names= must list {len(columns)} different names, for {columns[:20]}.")
        found.frame.columns = list(names)
    return found


def _detect_format(path: str) -> str:
    """Detect the file's format from its content, since exports often have the wrong extension."""
    with open(path, "rb") as file:
        start = file.read(200)
    for signatures, what in _NOT_TABLES.items():
        if start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(signatures):
            raise TableError(f"{os.path.basename(path)} is {what}.")
    if os.path.basename(path).startswith("~$"):
        raise TableError("This is the lock file of an open workbook. Load the one without '~$' in its name.")
    return _SIGNATURES.get(start[:4], "text")


def _read_text_file(path: str, layout: Layout, rows: int | None, notes: list[Note]) -> Grid | LoadedTable:
    text = read_text(path, layout.encoding, rows, notes)
    start = b"".join(text.utf8[:1000].split())
    is_named_json = start.startswith((b"[", b"{")) and ".json" in path.lower()
    is_json = is_named_json or start.startswith((b'{"', b"[{", b"[[", b'["', b"[]", b"{}"))
    if layout.format == "json" or (is_json and not layout.format):
        if text.share and not is_json_lines(text.utf8):
            text = read_text(path, layout.encoding, None, [])
        return read_json(text, layout.sheet, notes)
    if text.utf8[:4096].count(b"\0") > max(len(text.utf8[:4096]) / 4, 8):
        raise TableError("The file is not text, a workbook or Parquet. If it is text, pass encoding=.")
    return read_delimited(text, layout.sep, layout.quotechar, notes)


def _drop_rows(loaded: LoadedTable, layout: Layout) -> None:
    if layout.header_row is not None:
        raise TableError("This file names its own columns. Leave out header_row=; names= renames them.")
    is_dropped = loaded.frame.index.isin(layout.drop_rows)
    dropped = [(row, "dropped", list(cells)) for row, *cells in loaded.frame[is_dropped].itertuples()]
    loaded.set_aside = pd.DataFrame(dropped, columns=["row", "reason", "cells"])
    if dropped:
        loaded.frame = loaded.frame[~is_dropped]


def _describe_folder(path: str) -> str:
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        return f"Nor is there a folder {folder!r}."
    return f"Its folder has {sorted(os.listdir(folder))[:20]}."
