"""Lays out a table's data as the rows of text that the page and the reports show."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape

from fumehood_sandbox.items import TableItem, Value

from .charts import Outline
from .labels import Labels
from .text import one_line

_MAX_DECIMALS = 6
_MAX_DIGITS = 15
_MAX_CELL_CHARS = 200
_GAP = "…"
_DECIMAL = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")
_NOT_AMOUNTS = re.compile(
    r"(?i:(?:\b|_)(?:id|no|number|code|key|sku|zip|phone|year|month|date|period)|code)\W*$|[a-z]I[dD]$|[号码]$|年份|日期|^年?月份?$"
)


@dataclass(frozen=True)
class GridCell:
    """One cell as it is shown."""

    text: str
    head: bool = False
    """Whether it names a column or a row."""
    row: int | None = None
    """Its position in the item's `rows`. A column's name, a row's number and a gap have none."""
    column: int | None = None
    """Its position in the item's `columns`."""
    title: str | None = None
    """The whole value, if `text` is rounded or cut. For a column's name, the column's type."""


def grid(table: TableItem) -> list[list[GridCell]]:
    """Return the heading and then the rows, with a mark where rows or columns are left out."""
    columns = [_column(table, at) for at in range(len(table.columns))]
    if table.column_gap is not None:
        columns.insert(table.column_gap, [GridCell(_GAP, at == 0) for at in range(len(table.rows) + 1)])
    if not table.index_columns:
        gap = len(table.rows) if table.row_gap is None else table.row_gap
        numbers = [*range(gap), *range(table.total_rows - len(table.rows) + gap, table.total_rows)]
        columns.insert(0, [GridCell(str(number), True) for number in ("", *numbers)])
    rows = [list(row) for row in zip(*columns, strict=True)]
    if table.row_gap is not None:
        rows.insert(table.row_gap + 1, [GridCell(_GAP)] * len(columns))
    return rows


def to_html(table: TableItem, labels: Labels) -> str:
    """Return the table as HTML in which all text is escaped, with its full size below it."""

    def row(cells: list[GridCell]) -> str:
        tagged = (("th" if cell.head else "td", escape(cell.text)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for tag, text in tagged)}</tr>"

    head, *body = map(row, grid(table))
    rows = labels["one_row" if table.total_rows == 1 else "rows"].format(table.total_rows)
    columns = labels["one_column" if table.total_columns == 1 else "columns"].format(table.total_columns)
    note = escape(" · ".join(filter(None, [one_line(table.caption), f"{rows} × {columns}"])))
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table><p>{note}</p>"


def for_readers(table: TableItem, most: int, labels: Labels) -> tuple[list[list[str]], str]:
    """Return a table's heading and at most `most` rows as a document shows them, and what is left out."""
    if len(table.rows) > most:
        table = replace(table, rows=table.rows[: min(most, table.row_gap or most)], row_gap=None)
    elif table.row_gap == len(table.rows):
        table = replace(table, row_gap=None)
    columns = (_for_readers(name, [row[at] for row in table.rows]) for at, name in enumerate(table.columns))
    formatted = table.formatted or [list(row) for row in zip(*columns, strict=True)]
    rows = grid(replace(table, formatted=formatted[: len(table.rows)]))
    notes, shown = [], len(table.columns) - table.index_columns
    if len(table.rows) < table.total_rows:
        which = "first_rows" if table.row_gap is None else "some_rows"
        notes.append(labels[which].format(len(table.rows), table.total_rows))
    if shown < table.total_columns:
        notes.append(labels["some_columns"].format(shown, table.total_columns))
    # The numbers of the rows mean nothing to a reader. An index stays, since it may hold years or ids.
    return [[cell.text for cell in row[not table.index_columns :]] for row in rows], " ".join(notes)


def outline_rows(outline: Outline) -> list[list[str]]:
    """Return the heading and the rows of a chart's data, with its numbers as a document shows them."""
    values = [[float(text) if _DECIMAL.fullmatch(text) else text for text in row] for row in outline.rows]
    columns = map(_for_readers, outline.columns, zip(*values, strict=True))
    return [outline.columns, *map(list, zip(*columns, strict=True))]


def _for_readers(name: str, values: Sequence[Value]) -> list[str]:
    """Return a column's values with thousands separated, and with no more decimals than a reader needs."""
    sizes = [abs(v) for v in values if isinstance(v, int | float) and not isinstance(v, bool) and v]
    if not all(1e-4 <= size < 10**_MAX_DIGITS for size in sizes):
        return ["" if value is None else text for value, text in zip(values, _formatted(values), strict=True)]
    needed = max((len(f"{size:.6f}".partition(".")[2].rstrip("0")) for size in sizes), default=0)
    # A typical value keeps three digits, and none is rounded to zero.
    digits = (
        [2, 2 - math.floor(math.log10(statistics.median(sizes))), -math.floor(math.log10(min(sizes)))]
        if sizes
        else [0]
    )
    decimals = min(needed, max(digits))
    is_name = not needed and (_NOT_AMOUNTS.search(name) or all(1900 <= size <= 2100 for size in sizes))

    def text(value: Value) -> str:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return f"{value:{'' if is_name else ','}.{decimals}f}"
        return "" if value is None else str(value).removesuffix(" 00:00:00").removesuffix("T00:00:00")

    return list(map(text, values))


def outline_note(outline: Outline, labels: Labels) -> str:
    """Return the words that go with a chart's data where the chart cannot be drawn."""
    shown, total = len(outline.rows), outline.total_rows
    rest = labels["first_rows"].format(shown, total) if shown < total else ""
    return " · ".join(filter(None, [outline.title, f"{labels['chart_data']} {rest}".strip()]))


def _column(table: TableItem, at: int) -> list[GridCell]:
    values = [row[at] for row in table.rows]
    texts = [row[at] for row in table.formatted] if table.formatted else _formatted(values)
    cells = [GridCell(_shortened(table.columns[at]), True, None, at, one_line(table.types[at]))]
    for row, (value, text) in enumerate(zip(values, map(_shortened, texts), strict=True)):
        whole = one_line(str(value))
        title = None if value is None or text.startswith(whole) else whole
        cells.append(GridCell(text, at < table.index_columns, row, at, title))
    return cells


def _shortened(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= _MAX_CELL_CHARS else f"{text[: _MAX_CELL_CHARS - 1]}…"


def _formatted(values: Sequence[Value]) -> list[str]:
    """Return a column's values as text. Its floats share one number of decimals, so that they line up."""
    plain = {v for v in values if isinstance(v, float) and (v == 0 or 1e-4 <= abs(v) < 10**_MAX_DIGITS)}
    needed = (f"{v:.{min(_MAX_DECIMALS, _MAX_DIGITS - len(str(int(abs(v)))))}f}" for v in plain)
    decimals = max([1, *(len(text.partition(".")[2].rstrip("0")) for text in needed)])

    def text(value: Value) -> str:
        if isinstance(value, float):
            return f"{value:.{decimals}f}" if value in plain else f"{value:.{_MAX_DECIMALS}e}"
        return "NaN" if value is None else str(value)

    return list(map(text, values))
