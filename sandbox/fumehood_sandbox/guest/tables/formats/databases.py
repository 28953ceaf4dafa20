"""Reads SQLite databases, and the files of Stata, SPSS and SAS."""

import contextlib
import functools
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..columns.numbers import as_series
from ..report import Note, RawTable, TableError, quote
from . import Reading, Sheet

# A view can run for ever. A sample gives up after this many of SQLite's steps.
_MAX_SAMPLE_STEPS = 50_000_000


def read_sqlite(reading: Reading) -> list[Sheet]:
    """Return a database's tables and views. The table with the most rows is the likeliest."""
    listing = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB ?"
    connection = _connect(reading)
    with _naming_errors():
        sheets = []
        for name, kind in connection.execute(listing, ["sqlite_*"]).fetchall():
            quoted = '"{}"'.format(name.replace('"', '""'))
            height = None
            with contextlib.suppress(sqlite3.OperationalError):  # A virtual table's module may be missing.
                if kind == "table":
                    [height] = connection.execute(f"SELECT count(*) FROM {quoted}").fetchone()
            read = functools.partial(_read_rows, connection, quoted, reading.rows, height)
            sheets.append(Sheet(read, name, 1 if height is None else -height))
    return sheets


def _connect(reading: Reading) -> sqlite3.Connection:
    """Open the database for reading only, until the reading ends. Its folder may be read-only."""
    path, mode = reading.source.plain_path, "immutable=1"
    if path is None or os.path.exists(f"{path}-wal"):
        # The newest rows are in the log, which SQLite reads only where it can write.
        copy = os.path.join(reading.stack.enter_context(tempfile.TemporaryDirectory()), "copy")
        with open(copy, "wb") as file:
            file.writelines(block for block, _ in reading.source.blocks(1 << 20))
        if path:
            shutil.copyfile(f"{path}-wal", f"{copy}-wal")
        path, mode = copy, "mode=rw"
    connection = sqlite3.connect(f"{Path(path).absolute().as_uri()}?{mode}", uri=True)
    connection.text_factory = lambda data: data.decode(reading.layout.encoding or "utf-8")
    return reading.stack.enter_context(contextlib.closing(connection))


@contextlib.contextmanager
def _naming_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise TableError(
            f"SQLite cannot read this ({error}). Query it with sqlite3, or export it again."
        ) from None
    except UnicodeError:
        raise TableError("The database's text is not UTF-8. Pass encoding=, such as 'gb18030'.") from None


def _read_rows(connection: Any, table: str, limit: int | None, height: int | None) -> list[RawTable]:
    connection.set_progress_handler(limit and (lambda: True), _MAX_SAMPLE_STEPS)
    with _naming_errors():
        cursor = connection.execute(f"SELECT * FROM {table} LIMIT ?", [limit or -1])
        rows = cursor.fetchall()
    names = [each[0] for each in cursor.description]
    found = RawTable.of_frame(pd.DataFrame(rows, columns=names, dtype=object))
    if len(rows) == limit and height != limit:
        found.rows_estimated = height or limit
    return [found]


def read_statistics(reading: Reading) -> list[Sheet]:
    """Read a file of Stata, SPSS or SAS. Coded columns get their labels, unless `value_labels` is False."""
    import pyreadstat

    start, file = reading.source.start, reading.source.seekable
    read = {
        "stata": pyreadstat.read_dta,
        "spss": pyreadstat.read_sav if start.startswith(b"$FL") else pyreadstat.read_por,
        "sas": pyreadstat.read_xport if start.startswith(b"HEADER") else pyreadstat.read_sas7bdat,
    }[str(reading.format)]
    options = {"encoding": reading.layout.encoding} if reading.layout.encoding else {}
    try:
        frame, details = read(file, row_limit=reading.rows or 0, dates_as_pandas_datetime=True, **options)
        if is_cut := len(frame) == reading.rows:
            details = read(file, metadataonly=True, **options)[1]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise TableError(
            f"This {str(reading.format).upper()} file cannot be read ({error}). "
            "Pass encoding=, such as 'gb18030', or export it again."
        ) from None
    table = RawTable.of_frame(frame)
    table.rows_estimated = (details.number_rows or len(frame)) if is_cut else None
    for name, cells in table.columns.items():
        if details.readstat_variable_types[name] == "float" and cells.dtype == np.float64:
            cells = pd.Series(cells.to_numpy(np.float32).astype(str).astype(float))  # 5.1, not 5.0999999.
        if cells.dtype == np.float64:
            table.columns[name] = as_series(cells.to_numpy(copy=True), may_be_whole=True)
        if reading.layout.value_labels and (labels := details.variable_value_labels.get(name)):
            table.columns[name] = _apply_labels(name, table.columns[name], labels, table.notes)
    if described := [f"{name}: {text}" for name, text in details.column_names_to_labels.items() if text]:
        table.notes.append(Note("variable_labels", f"The columns are described as {quote(described, 200)}."))
    return [Sheet(lambda: [table])]


def _apply_labels(name: str, cells: Any, labels: dict[Any, str], notes: list[Note]) -> Any:
    """Replace codes by labels if every code has its own. Otherwise, as with 99 for "refused", only warn."""
    codes = set(cells.dropna())
    if codes <= labels.keys() and len(set(labels.values())) == len(labels):
        message = f"{name!r}: replaced codes by their labels."
        notes.append(Note("value_labels", message, name, fix=[{"value_labels": False}]))
        return pd.Series(pd.Categorical(cells.map(labels), [labels[code] for code in labels]))
    if used := [
        f"{str(code).removesuffix('.0')} = {label}" for code, label in labels.items() if code in codes
    ]:
        message = f"{name!r} keeps its codes, since only some have labels: {quote(used, 8)}."
        notes.append(Note("value_labels", message, name, is_warning=True))
    return cells
