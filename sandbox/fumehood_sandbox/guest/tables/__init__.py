"""Provides `load_table`, which reads tables as people save them.

`formats` reads a file's cells, `layout` finds the table among them, and `columns` gives each column a type.
`loading` runs these steps for one file, and `stacking` for several. The worker imports this module when it
starts, so the others are imported only at the first call.
"""

from typing import Any

_MAX_PRINTED_NOTES = 12


def load_table(path: Any, **options: Any) -> Any:
    """Read a table, as people save it, into a DataFrame.

    `path` is a CSV, TSV, xlsx, xls, ods, Parquet, JSON or JSON Lines file. The files of a folder, a glob or a
    list are stacked, with a column that names each row's file.

    Titles, footnotes and total rows are set aside, and numbers and dates are typed. Each decision is printed;
    a clean file prints nothing. Afterwards `load_table.notes` has them all, `load_table.set_aside` the rows
    left out, and `load_table.sheets` a workbook's sheets. If the file can be read in two ways, a TableError
    (a ValueError) names the argument that settles it.

    Where the table is (rows count from 1, as in a spreadsheet):
        sheet: a name, or a position from 0. In JSON, the key that holds the rows.
        header_row: the row with the names, a list of rows to join, or 0 for none.
        names: a name for each column.
        keep_rows, drop_rows: rows that are data, or are not.
        keep_totals: True keeps total and subtotal rows.
        fill_merged: True repeats every merged cell down its rows, False none. By default, all but amounts.
        long_rows: "skip" or "keep" rows with more cells than the header.
        formulas: "missing" or "text", for formulas with no saved result.
        drop_overlap: True sets aside rows that repeat an earlier file's.
        encoding, sep, quotechar: as in pandas; "" for no separator or no quotes.
        format: "csv", "workbook", "json" or "parquet".

    What the columns hold (one value, or a dict by column name):
        dtype: "text", "number", "date", "bool" or a pandas dtype.
        decimal, thousands: "." or ",".
        dayfirst, yearfirst, first_year, date_format: how dates are written.
        na_values, keep_default_na: how missing values are written.
        percent: "fraction" (12% is 0.12) or "points" (12).
        strip: whether spaces around text are removed.
    """
    from .loading import load
    from .stacking import is_many, stack

    vars(load_table).update(notes=[], set_aside=None, sheets=[])
    loaded = stack(path, **options) if is_many(path) else load(path, **options)
    # Not in `frame.attrs`, which pandas would copy at every step and write into Parquet files.
    vars(load_table).update(notes=loaded.notes, set_aside=loaded.set_aside, sheets=loaded.sheets)
    notes = loaded.notes
    if len(notes) > _MAX_PRINTED_NOTES:
        notes = sorted(notes, key=lambda note: not note.is_warning)
    for note in notes[:_MAX_PRINTED_NOTES]:
        print(f"load_table: {note}")
    if rest := notes[_MAX_PRINTED_NOTES:]:
        warnings = sum(note.is_warning for note in rest)
        print(f"load_table: {len(rest):,} more in load_table.notes, {warnings:,} of them warnings.")
    return loaded.frame


PREDEFINED = {"load_table": load_table}
"""The functions that every cell has without an import."""
