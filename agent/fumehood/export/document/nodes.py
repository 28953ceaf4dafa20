"""A report's content, ready to lay out. It holds only plain text, so no format has markup to trust."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

PAGE_WIDTH = 476
"""The width of the text on a page, in points."""
_TEXT_SIZE = 9
_SMALLER_SIZES = (8, 7.5, 7)
_CHAR_WIDTH = 4.7
_CELL_PADDING = 11
_NARROWEST_TEXT = 16
_WIDEST_TEXT = 60
_WIDEST_WORD = 26
_MAX_REPEATED = 2
_SHORT_ROWS = 13
_WORD = re.compile(r"[^\s\u2e80-\uffef]+")


@dataclass(frozen=True)
class Span:
    """A run of text in one style."""

    text: str
    style: Literal["", "code", "unverified", "reference"] = ""
    """`unverified` is a number that no output supports, and `reference` the name of a step."""
    bold: bool = False
    italic: bool = False
    struck: bool = False
    step: int | None = None
    """The step of the appendix to which it links."""


Line = list[Span]


@dataclass
class Paragraph:
    """A paragraph of any kind. Its text may have line breaks."""

    kind: Literal["body", "heading", "subheading", "quote", "code", "output", "note", "notice", "rule"]
    spans: Line
    step: int | None = None
    """The step that it begins, for links to lead to."""
    type: Literal["paragraph"] = "paragraph"


@dataclass
class Listing:
    """A list with bullets, or one that counts from `start`."""

    start: int | None
    items: list[list["Node"]]
    type: Literal["listing"] = "listing"


@dataclass
class Table:
    """A table, whose first row is its heading."""

    rows: list[list[Line]]
    aligns: list[str]
    """For each column `left`, `right` or `center`."""
    caption: Line = field(default_factory=list)
    note: str = ""
    widths: list[float] = field(default_factory=list)
    """The width of each column in points, once `fitted` has set them."""
    size: float = _TEXT_SIZE
    """The size of its text in points."""
    is_short: bool = False
    """Whether it is best kept on one page, once `fitted` has decided."""
    type: Literal["table"] = "table"


@dataclass
class Figure:
    """A picture or an interactive chart, which is one of a turn's files."""

    key: str
    turn: int
    name: str
    media: str
    caption: Line
    content: bytes | None = None
    fallback: list["Node"] = field(default_factory=list)
    """What stands in its place where it cannot be drawn."""
    size: tuple[float, float] = (0, 0)
    """Its width and height on a page, in points."""
    type: Literal["figure"] = "figure"


Node = Paragraph | Listing | Table | Figure


@dataclass
class Document:
    """All that a report shows."""

    labels: Mapping[str, str]
    title: Line
    date: str
    blocks: list[list[Node]]
    """The nodes of each of the report's blocks."""
    appendix: list[Node]
    unverified: list[list[str]]
    """For the title and then for each block, the numbers that no output supports."""

    def figures(self) -> Iterator[Figure]:
        """Yield every figure, in order."""
        return (node for nodes in self.blocks for node in _walk(nodes) if isinstance(node, Figure))


def text_of(spans: Sequence[Span]) -> str:
    """Return the text of some spans, without references."""
    return "".join(span.text for span in spans if span.style != "reference").strip()


def _walk(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Listing):
            yield from (each for item in node.items for each in _walk(item))


def fitted(table: Table, continued: str) -> Iterator[Table]:
    """Yield a table with its widths set. One that is too wide for a page has smaller text, or comes in parts.

    Each part repeats the leading columns that name the rows. `continued` is the caption of the later parts.
    """
    columns = [[text_of(cell) for cell in column] for column in zip(*table.rows, strict=True)]
    least, best = zip(*map(_widths, columns, table.aligns), strict=True)
    sizes = (size for size in (_TEXT_SIZE, *_SMALLER_SIZES) if sum(least) * size / _TEXT_SIZE <= PAGE_WIDTH)
    scale = (size := next(sizes, _SMALLER_SIZES[0])) / _TEXT_SIZE
    least, best = (tuple(width * scale for width in widths) for widths in (least, best))
    names = next((at for at, align in enumerate(table.aligns) if align != "left"), 1)
    repeated = list(range(min(max(names, 1), _MAX_REPEATED)))
    groups = [repeated.copy()]
    for at in range(len(repeated), len(columns)):
        if sum(least[each] for each in groups[-1]) + least[at] > PAGE_WIDTH:
            groups.append(repeated.copy())
        groups[-1].append(at)
    for group in groups:
        low, high = (sum(widths[at] for at in group) for widths in (least, best))
        if high > PAGE_WIDTH:
            widths = [least[at] + (best[at] - least[at]) * (PAGE_WIDTH - low) / (high - low) for at in group]
        else:
            widths = [best[at] * min(PAGE_WIDTH / high, 2.5) for at in group]
        yield replace(
            table,
            rows=[[row[at] for at in group] for row in table.rows],
            aligns=[table.aligns[at] for at in group],
            caption=table.caption if group is groups[0] else [Span(continued, italic=True)],
            note=table.note if group is groups[-1] else "",
            widths=widths,
            size=size,
            is_short=len(table.rows) <= _SHORT_ROWS
            and max(map(_length, itertools.chain(*columns))) <= _WIDEST_TEXT,
        )


def _widths(column: Sequence[str], align: str) -> tuple[float, float]:
    """Return the least and the best width of a column. Only text and headings may wrap."""
    head, *body = lengths = list(map(_length, column))
    word = max((len(word) for text in column for word in _WORD.findall(text)), default=1)
    whole = max(body, default=0) if align == "right" else min(max(body, default=0), _NARROWEST_TEXT)
    least = min(max(word + 1, whole, min(head, 8)), _WIDEST_WORD)
    best = max(least, min(max(lengths) + 1, _WIDEST_TEXT))
    return least * _CHAR_WIDTH + _CELL_PADDING, best * _CHAR_WIDTH + _CELL_PADDING


def _length(text: str) -> int:
    """Return the width of a text in digits. A Chinese character takes two."""
    return len(text) + (not text.isascii() and sum(unicodedata.east_asian_width(c) in "WF" for c in text))
