"""The typed items of a cell's output, and how they are made from printed text and MIME bundles."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .guest.layout import PLOTLY_TYPE
from .guest.terminal import REDRAW, rows_of

Stream = Literal["stdout", "stderr"]
Value = str | int | float | bool | None


@dataclass(frozen=True)
class TextItem:
    """Text that a cell printed or displayed, or the value of its last expression."""

    stream: Literal["stdout", "stderr", "display", "result"]
    text: str
    is_progress: bool = False
    """Whether this is one line that was redrawn, such as a progress bar. `text` is its final state."""
    display: int | None = None
    """The position in `Result.displays` of its other forms, such as HTML, if it has any."""
    type: Literal["text"] = "text"


@dataclass(frozen=True, kw_only=True)
class TableItem:
    """A table that a cell displayed or ended with. Of a large one, it holds the first and the last part."""

    columns: list[str]
    """The names, with those of the index first. The levels of a name are joined by ` / `."""
    types: list[str]
    """The type of each column, as its library names it."""
    index_columns: int = 0
    """How many of the leading columns are the index. An index that only counts from 0 is left out."""
    rows: list[list[Value]]
    """The values. A missing one is None. Dates, decimals, infinities and integers past 2**53 are text."""
    total_rows: int
    total_columns: int
    """The number of columns in the whole table, without the index."""
    row_gap: int | None = None
    """The position in `rows` before which rows are left out, if any are."""
    column_gap: int | None = None
    """The position in `columns` before which columns are left out, if any are."""
    formatted: list[list[str]] | None = None
    """The values of `rows` as text, if the code chose a format, as with a `Styler`."""
    caption: str = ""
    text: str
    """The table as a model reads it."""
    is_result: bool = False
    """Whether this is the value of the last expression."""
    display: int | None = None
    """The position in `Result.displays` of its other forms, such as HTML, if it has any."""
    type: Literal["table"] = "table"


@dataclass(frozen=True)
class ChartItem:
    """A chart or another picture that a cell showed. One that was only saved has `texts` but no `data`."""

    data: Mapping[str, Any]
    """The content by MIME type, as in `Result.displays`.

    A Plotly chart has its figure under `application/vnd.plotly.v1+json`, and what it holds as `text/plain`.
    """
    texts: list[str] = field(default_factory=list)
    """The strings that are drawn in it, such as its title and labels, where they are known."""
    display: int | None = None
    """Its position in `Result.displays`."""
    type: Literal["chart"] = "chart"


@dataclass(frozen=True)
class FileItem:
    """A file that a cell created or changed. Files are collected when the cell ends, so they come last."""

    name: str
    size: int
    type: Literal["file"] = "file"


Item = TextItem | TableItem | ChartItem | FileItem
"""Any item of a cell's output. Tell them apart by their class or by `type`."""


def printed_items(chunks: Sequence[tuple[Stream, str]]) -> list[TextItem]:
    """Return the items for pieces of printed text. A line that was redrawn stays where it began."""
    placed: list[tuple[int, Stream, str, bool]] = []
    for stream in {stream for stream, _ in chunks}:
        texts = {at: text for at, (each, text) in enumerate(chunks) if each == stream}
        placed += [
            (at, stream, text, is_redrawn) for at, text, is_redrawn in _as_on_a_terminal(texts) if text
        ]
    placed.sort(key=lambda piece: piece[0])
    items = []
    for (stream, is_redrawn), run in itertools.groupby(placed, lambda piece: (piece[1], piece[3])):
        lines = [piece[2] for piece in run]
        items += [TextItem(stream, text, is_redrawn) for text in (lines if is_redrawn else ["".join(lines)])]
    return items


def _as_on_a_terminal(chunks: Mapping[int, str]) -> Iterator[tuple[int, str, bool]]:
    """Yield one stream's final text in pieces, each with the key of its chunk and whether it was redrawn."""
    whole, keys = "".join(chunks.values()), list(chunks)
    if not any(code in whole for code in "\r\b\x1b") or not REDRAW.search(whole):
        yield from ((key, text, False) for key, text in chunks.items())
        return
    ends = list(itertools.accumulate(map(len, chunks.values())))
    for row in rows_of(whole):
        done, is_progress = 0, row.is_redrawn and not row.text.isspace()
        while done < len(row.text):
            at = min(bisect.bisect_right(ends, row.start + done), len(ends) - 1)
            end = len(row.text) if row.is_redrawn or at == len(ends) - 1 else ends[at] - row.start
            yield keys[at], row.text[done:end], is_progress
            done = end


def is_picture(bundle: Mapping[str, Any]) -> bool:
    """Return whether a MIME bundle holds a picture, or a Plotly chart."""
    return any(kind.startswith("image/") or kind == PLOTLY_TYPE for kind in bundle)


def chart_summary(bundle: Mapping[str, Any]) -> str:
    """Return what a Plotly chart holds, in words and numbers. It is empty for any other MIME bundle."""
    return str(bundle.get("text/plain", "")) if PLOTLY_TYPE in bundle else ""


def display_item(
    bundle: Mapping[str, Any], at: int, table: Mapping[str, Any] | None = None, texts: Iterable[str] = ()
) -> TextItem | TableItem | ChartItem:
    """Return the item for the display at this position. `table` has the fields of its data, if any."""
    if is_picture(bundle):
        return ChartItem(bundle, list(texts), at)
    text = str(bundle.get("text/markdown") or bundle.get("text/plain", ""))
    return TableItem(**table, text=text, display=at) if table else TextItem("display", text, display=at)


def result_item(
    text: str, displays: Sequence[Mapping[str, Any]], at: int | None, table: Mapping[str, Any] | None = None
) -> TextItem | TableItem:
    """Return the item for the last expression, whose other forms are the display at `at`, if any."""
    if table:
        return TableItem(**table, text=text, is_result=True, display=at)
    markdown = None if at is None else displays[at].get("text/markdown")
    return TextItem("result", str(markdown or text), display=at)


def derive_items(
    stdout: str, stderr: str, displays: Sequence[Mapping[str, Any]], text: str | None
) -> list[Item]:
    """Return the items for output whose order is not known: stdout, stderr, the displays, the result."""
    same = [at for at, bundle in enumerate(displays) if text is not None and bundle.get("text/plain") == text]
    own = same[-1] if same else None
    return [
        *printed_items([("stdout", stdout), ("stderr", stderr)]),
        *(display_item(each, at) for at, each in enumerate(displays) if at != own or is_picture(each)),
        *([] if text is None else [result_item(text, displays, own)]),
    ]


def is_result(item: Item) -> bool:
    """Return whether an item is the value of the cell's last expression."""
    return item.is_result if item.type == "table" else item.type == "text" and item.stream == "result"


def printed_text(items: Iterable[Item], stream: Stream) -> str:
    """Return all that the items hold of one stream."""
    return "".join(item.text for item in items if item.type == "text" and item.stream == stream)


def map_texts(item: Item, change: Callable[[str], str]) -> Item:
    """Return the item with `change` applied to each text in it, and to each number of a table as text."""

    def value(old: Value) -> Value:
        return old if old is None or (new := change(str(old))) == str(old) else new

    match item:
        case TextItem():
            return replace(item, text=change(item.text))
        case ChartItem():
            words = {kind: change(str(each)) for kind, each in item.data.items() if kind.startswith("text/")}
            return replace(item, data={**item.data, **words}, texts=list(map(change, item.texts)))
        case TableItem():
            return replace(
                item,
                columns=list(map(change, item.columns)),
                types=list(map(change, item.types)),
                rows=[list(map(value, row)) for row in item.rows],
                formatted=item.formatted and [list(map(change, row)) for row in item.formatted],
                caption=change(item.caption),
                text=change(item.text),
            )
    return item
