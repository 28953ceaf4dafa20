"""Provides `load_table` and `list_tables`, which read tables as people save them.

`formats` reads a file's cells, `layout` finds the tables among them, `selection` picks one, and `columns`
gives each column a type. `loading` runs these steps for one file, and `stacking` for several. The worker
imports this module when it starts, so the others are imported only at the first call.
"""

from typing import Any


def load_table(path: Any, **options: Any) -> Any:
    """Read a table, as people save it, into a DataFrame.

    `path` is CSV or other text, a workbook, Parquet, JSON, XML, a web page, PDF, Word, SQLite, Stata, SPSS or
    SAS, or a zip of these. The files of a folder, a glob or a list are stacked, with a column that names each
    row's file. Of several tables in one file the likeliest is read; `list_tables(path)` names them all.

    Titles, footnotes and total rows are set aside, and numbers and dates are typed. Routine decisions are
    printed on one line, and each warning on its own; a clean file prints nothing. Afterwards
    `load_table.notes` has them all, `load_table.set_aside` the rows left out, and `load_table.sheets` a
    workbook's sheets. If no reading is far likelier than another, a TableError (a ValueError) names the
    argument that settles it.

    Where the table is (rows count from 1, as in a spreadsheet):
        member: a file in an archive, or a pattern such as "*.csv" to stack several.
        sheet: a name, or a position from 0. In JSON, the key that holds the rows.
        table: a title or name, or a number from 1; 0 reads a whole sheet as one table.
        usecols: the columns to keep, by name or by position from 0. nrows: how many rows of data to keep.
        header_row: the row with the names, a list of rows to join, or 0 for none.
        names: a name for each column.
        row_names: True if the header has no name for the first column, as R writes it.
        keep_rows, drop_rows: rows that are data, or are not.
        keep_totals: True keeps total and subtotal rows.
        fill_merged: True repeats every merged cell down its rows, False none. By default, all but amounts.
        long_rows: "skip" or "keep" rows with more cells than the header.
        formulas: "missing" or "text", for formulas with no saved result.
        value_labels: False keeps the codes of Stata and SPSS.
        drop_overlap: True sets aside rows that repeat an earlier file's.
        encoding, sep, quotechar: as in pandas; " " for aligned text, "" for no separator or no quotes.
        format: "csv", "workbook", "json", "parquet", "html" or "xml".

    What the columns hold (one value, or a dict by column name):
        dtype: "text", "number", "date", "bool" or a pandas dtype.
        decimal, thousands: "." or ",".
        dayfirst, yearfirst, first_year, date_format: how dates are written.
        na_values, keep_default_na: how missing values are written.
        percent: "fraction" (12% is 0.12) or "points" (12).
        strip: whether spaces around text are removed.
    """
    from .printing import load_and_print

    return load_and_print(path, options, vars(load_table))


def list_tables(path: Any) -> Any:
    """List every table in a file, such as a workbook, a CSV of several tables, a PDF, a database or a zip.

    Each entry has a `title`, its number of `rows`, the names of its `columns`, and the `arguments` with which
    `load_table(path, **entry.arguments)` loads it.
    """
    from .listing import find_tables

    return find_tables(path)


PREDEFINED = {"load_table": load_table, "list_tables": list_tables}
"""The functions that every cell has without an import."""
