"""Renders the output of a step as shapes for the page: text, tables, charts and files, in order."""

from collections.abc import Callable, Iterator
from html.parser import HTMLParser
from typing import Any

from fumehood.export import tables
from fumehood.export.attachments import sanitized_table
from fumehood.export.text import one_line, visible
from fumehood.store.conversation import Cell, DirectCall
from fumehood.store.tables import stored_table
from fumehood_sandbox.items import ChartItem, Item, TableItem, chart_summary, is_picture

Shape = dict[str, Any]

# Of the tables in one step. Laying out more cells would freeze the page, so the rest are plain text.
_MAX_CELLS = 8000
_HTML_CHARS_PER_CELL = 18
# Characters of base64 in one step. Further charts are only named there, and shown with the turn's files.
_MAX_INLINE_CHARTS = 2**20
_MAX_SPAN = 1000


def render_outputs(
    step: Cell | DirectCall, shorten: Callable[[str], str] = str, most: int | None = None
) -> Iterator[Shape]:
    """Yield a step's items, each with its position as `item`, and then its error.

    Of more than `most` items, the middle ones are left out.
    """
    if isinstance(step, DirectCall):
        yield from _text("stdout" if step.ok else "error", step.output, shorten)
        return
    items, renderer = list(enumerate(step.outputs)), _ItemRenderer(step, shorten)
    if most and len(items) > most:
        del items[most // 2 : -(most // 2)]
    for position, item in items:
        for shape in renderer.render(item):
            yield {**shape, "item": position, **_for_grid(step, position)}
    if error := step.error:
        yield from _text("error", error.traceback or f"{error.name}: {error.message}", shorten)


def _for_grid(cell: Cell, position: int) -> Shape:
    """Return what makes a shape a table that opens in the grid, if it is one. It may have only its text."""
    item, stored = cell.outputs[position], stored_table(cell, position)
    if item.type == "table":
        return {"type": "table", "cell": cell.number, "size": [item.total_rows, item.total_columns]}
    if stored:
        # Polars' own note only repeats the size.
        return {"type": "table", "cell": cell.number, "size": [stored.total_rows, None], "note": ""}
    return {}


def _text(kind: str, text: str, shorten: Callable[[str], str]) -> Iterator[Shape]:
    if shown := shorten(visible(text).rstrip()):
        yield {"type": kind, "text": shown}


class _ItemRenderer:
    """Renders the items of one cell, within what the page can lay out quickly."""

    def __init__(self, cell: Cell, shorten: Callable[[str], str]) -> None:
        self._displays, self._shorten = cell.displays, shorten
        self._cells_left, self._chart_room = _MAX_CELLS, _MAX_INLINE_CHARTS

    def render(self, item: Item) -> Iterator[Shape]:
        """Yield the item's shape, unless there is nothing to see."""
        if item.type == "file":
            yield {"type": "file", "name": one_line(item.name), "size": item.size}
        elif item.type == "chart" and (summary := chart_summary(item.data)):
            # Evidence points into the summary. The chart itself comes with the turn's files.
            yield from _text("stdout", summary, self._shorten)
        elif item.type == "chart":
            yield from [self._chart(item)] if item.data else []
        elif item.type == "table":
            table = self._table(item)
            yield from [table] if table else _text("stdout", item.text, self._shorten)
        elif not is_picture(bundle := {} if item.display is None else self._displays[item.display]):
            table = self._html_table(str(bundle["text/html"])) if "text/html" in bundle else None
            kind = "stderr" if item.stream == "stderr" else "stdout"
            yield from [table] if table else _text(kind, item.text, self._shorten)

    def _chart(self, chart: ChartItem) -> Shape:
        shape: Shape = {"type": "chart", "texts": [one_line(text) for text in chart.texts]}
        for media in ("image/png", "image/jpeg", "image/gif"):
            if isinstance(content := chart.data.get(media), str) and len(content) <= self._chart_room:
                self._chart_room -= len(content)
                return shape | {"media": media, "base64": content}
        return shape

    def _table(self, table: TableItem) -> Shape | None:
        if (cells := (len(table.rows) + 1) * (len(table.columns) + 1)) > self._cells_left:
            return None
        self._cells_left -= cells
        rows = [
            {
                "head": at == 0,
                "cells": [{k: v for k, v in vars(cell).items() if v is not None} for cell in row],
            }
            for at, row in enumerate(tables.grid(table))
        ]
        return {"type": "table", "rows": rows, "note": one_line(table.caption)}

    def _html_table(self, html: str) -> Shape | None:
        """Return a table that came only as HTML, as from statsmodels or in an older record."""
        cells = len(html) // _HTML_CHARS_PER_CELL
        if cells > self._cells_left or not (table := render_table(html)):
            return None
        self._cells_left -= cells
        return {"type": "table", **table}


def render_table(html: object) -> Shape | None:
    """Return the rows of a DataFrame's HTML and the text around them, or None if it has no rows."""
    reader = _TableReader()
    reader.feed(sanitized_table({"text/html": html}) or "")
    reader.close()
    rows = [row for row in reader.rows if row["cells"]]
    return {"rows": rows, "note": " ".join(reader.note.split())} if rows else None


class _TableReader(HTMLParser):
    """Collects the rows of an HTML table, and any text outside its cells."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Shape] = []
        self.note = ""
        self._cell: Shape | None = None
        self._is_head = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("thead", "tbody", "tfoot"):
            self._is_head = tag == "thead"
        elif tag == "tr":
            self.rows.append({"head": self._is_head, "cells": []})
        elif tag in ("th", "td") and self.rows:
            spans = {name: _span(value or "") for name, value in attrs}
            self._cell = {"head": tag == "th", "text": "", **spans}
            self.rows[-1]["cells"].append(self._cell)
        elif tag in ("br", "p"):
            self.handle_data(" ")
        elif tag == "sup":
            self.handle_data("^")  # Otherwise 10 squared would read 102.

    def handle_endtag(self, tag: str) -> None:
        if tag in ("th", "td"):
            self._cell = None

    def handle_data(self, data: str) -> None:
        # Invisible characters are escaped again, since the parser decodes `&#8238;`.
        if self._cell is None:
            self.note += visible(data)
        else:
            self._cell["text"] += visible(data)


def _span(text: str) -> int:
    return min(int(text[:9]), _MAX_SPAN) if text.isdecimal() else 1
