"""Turns a report into the nodes of a document, and checks every number in its words against the outputs."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from fumehood.evidence import Flag
from fumehood.store.conversation import Cell, Conversation, StoredFile
from fumehood.store.report import AnswerBlock, Block, ChartBlock, Report, TableBlock, TextBlock, key_of
from fumehood.store.tables import first_rows
from fumehood_sandbox.errors import FileError
from fumehood_sandbox.guest.layout import PLOTLY_TYPE

from .. import charts, prose, tables
from ..attachments import MAX_BYTES, PICTURES, Attachment, suffix_of
from ..labels import labels_for
from ..report import flag_notices, limit_notices
from ..text import one_line
from .appendix import Evidence
from .draft import pictures_of
from .nodes import Document, Figure, Line, Listing, Node, Paragraph, Span, Table, text_of

_MAX_PICTURE_BYTES = 20 * 2**20
_MAX_TABLE_CELLS = 10_000
_MAX_CELLS = 30_000
_MIN_ROWS = 10
_MAX_START = 10**6
_NUMBER = re.compile(
    r"(?i)[-+−(~≈约]?\s?(?:[A-Z]{0,3}[$€£¥₹￥]\s?)?[-+−]?(?:\d[\d,. ']*|\.\d+)(?:e[-+]?\d+)?"
    r"\s?(?:[%‰x×kmb]|bn|pp|[万亿]?元?)\)?"
)
_BLANK = {"", "-", "–", "—", "…", "n/a", "nan", "inf", "-inf"}
_EMPHASIS = {"strong": "bold", "em": "italic", "s": "struck"}


def compose(conversation: Conversation, report: Report) -> Document:
    """Return the document for a report. Its figures have no content yet."""
    return _Composer(conversation, report).document()


def add_pictures(document: Document, conversation: Conversation, drawn: Mapping[str, bytes] | None) -> None:
    """Give each figure its content and its fallback.

    For paper, `drawn` has the pictures that stand for interactive charts. With None, they stay interactive.
    """
    labels, room, outlines = document.labels, MAX_BYTES, charts.outlines(conversation.cells)
    for figure in document.figures():
        file = pictures_of(conversation.turns[figure.turn])[one_line(figure.name)]
        if file.size <= min(room, _MAX_PICTURE_BYTES):
            with contextlib.suppress(FileError), conversation.open(file) as stored:
                figure.content, room = stored.read(file.size), room - file.size
        figure.fallback = [Paragraph("note", [Span(labels["no_picture"].format(one_line(figure.name)))])]
        if (outline := outlines.get(figure.content or b"")) and outline.rows:
            rows = _plain_rows(tables.outline_rows(outline))
            figure.fallback = [Table(rows, _aligns(rows), note=tables.outline_note(outline, labels))]
        if figure.media == PLOTLY_TYPE and drawn is not None:
            figure.content, figure.media = drawn.get(figure.key), "image/png"


class _Composer:
    """Composes one document. It numbers the figures and the tables as they come."""

    def __init__(self, conversation: Conversation, report: Report) -> None:
        self._conversation, self._report = conversation, report
        self._labels = labels_for([*(turn.question for turn in conversation.turns), *report.texts()])
        self._evidence = Evidence(conversation, self._labels)
        self._cells = {cell.number: cell for cell in conversation.cells}
        self._figure_numbers, self._table_numbers = itertools.count(1), itertools.count(1)
        self._cells_left = _MAX_CELLS
        self._flags: list[Flag] = []
        """Those of the block in hand."""
        self._pictures: dict[Attachment, tuple[int, StoredFile]] = {}
        """The turn and the file of each picture that a text may show."""

    def document(self) -> Document:
        """Return the whole document."""
        title = self._line(self._report.title, is_linked=False) or [Span(self._labels["report"])]
        blocks, unverified = [], [[flag.text for flag in self._flags]]
        for block in self._report.blocks:
            self._flags = []
            nodes = list(self._block(block)) or [Paragraph("note", [Span(self._labels["missing"])])] * bool(
                key_of(block)
            )
            flags = list(dict.fromkeys(self._flags))
            blocks.append([*nodes, *itertools.starmap(_notice, flag_notices((), flags, self._labels))])
            unverified.append([flag.text for flag in flags])
        appendix = list(self._evidence.appendix()) if self._report.appendix else []
        date = one_line(self._conversation.updated[:10])
        return Document(self._labels, title, date, blocks, appendix, unverified)

    def _block(self, block: Block) -> Iterator[Node]:
        turns = self._conversation.turns
        match block:
            case TextBlock():
                yield from self._section(block.heading, block.text, len(turns) - 1)
            case AnswerBlock() if block.turn < len(turns) and (answer := turns[block.turn].answer):
                yield from self._section(
                    block.heading, answer.text if block.text is None else block.text, block.turn
                )
                yield from itertools.starmap(_notice, limit_notices(answer, self._labels))
            case ChartBlock() if block.turn < len(turns) and (
                file := pictures_of(turns[block.turn]).get(block.name)
            ):
                yield self._figure(block.turn, file, self._line(block.caption, block.turn))
            case TableBlock() if block.cell in self._cells:
                yield from self._shown_table(self._cells[block.cell], block)

    def _section(self, heading: str, text: str, turn: int) -> Iterator[Node]:
        if spans := self._line(heading, turn, is_linked=False):
            yield Paragraph("heading", spans)
        named: dict[str, Attachment] = {}
        for at, each in enumerate(self._conversation.turns[: turn + 1]):
            named |= {file.name: Attachment(0, one_line(file.name), file.size) for file in each.files}
            for file in pictures_of(each).values():
                named[file.name].content = b""
                self._pictures[named[file.name]] = at, file
        tokens = prose.parse(text, self._marks(text, turn), named.get)
        yield from self._nodes(SyntaxTreeNode([*itertools.chain(*prose.split_sections(tokens))]))
        if not tokens and not spans:
            yield Paragraph("body", [])

    def _marks(self, text: str, turn: int | None, *, is_linked: bool = True) -> list[prose.Mark]:
        marks, flags = self._evidence.check(text, turn, is_linked=is_linked)
        self._flags += flags
        return marks

    def _line(self, text: str, turn: int | None = None, *, is_linked: bool = True) -> Line:
        """Return a title, a heading or a caption. It is not Markdown, but its numbers are checked too."""
        text, spans, at = one_line(text), [], 0
        for mark in self._marks(text, turn, is_linked=is_linked):
            if mark.start >= at:
                spans += [Span(text[at : mark.start]), self._number(text[mark.start : mark.end], mark)]
                at = mark.end
        return [span for span in [*spans, Span(text[at:])] if span.text]

    def _number(self, text: str, mark: prose.Mark) -> Span:
        if mark.origin == "unsupported":
            return Span(self._labels["marked"].format(text), "unverified")
        return Span(text, step=mark.step if self._report.appendix else None)

    def _references(self, spans: Sequence[Span], *steps: int | None) -> Line:
        """Return the names of the steps to which some spans link, as in ` [2, 5]`."""
        cited = sorted(set(filter(None, [*steps, *(span.step for span in spans)])))
        if not (cited and self._report.appendix):
            return []
        named = [
            Span(text, "reference", step=link)
            for step in cited
            for text, link in ((", ", None), (str(step), step))
        ]
        return [Span("\u00a0[", "reference"), *named[1:], Span("]", "reference")]

    def _nodes(self, parent: SyntaxTreeNode, is_quoted: bool = False) -> Iterator[Node]:
        for node in parent.children:
            tokens = _inline_tokens(node)
            match node.type:
                case "paragraph":
                    if text_of(spans := self._spans(tokens)):
                        yield Paragraph("quote" if is_quoted else "body", spans + self._references(spans))
                case "heading":
                    yield Paragraph("subheading", self._spans(tokens))
                case "fence":
                    *spans, last = self._spans(tokens) or [Span("")]
                    yield Paragraph("output", [*spans, replace(last, text=last.text.rstrip("\n"))])
                case "bullet_list" | "ordered_list":
                    start = min(int(node.attrs.get("start", 1)), _MAX_START) if node.tag == "ol" else None
                    yield Listing(start, [list(self._nodes(item, is_quoted)) for item in node.children])
                case "table":
                    yield self._written_table(node)
                case "hr":
                    yield Paragraph("rule", [])
                case _:
                    yield from self._nodes(node, is_quoted=True)
            for token in filter(lambda token: token.type == "picture", tokens):
                turn, file = self._pictures[token.meta["attachment"]]
                yield self._figure(turn, file, self._line(token.content, turn))

    def _spans(self, tokens: Sequence[Token]) -> Line:
        spans, depths = [], dict.fromkeys(_EMPHASIS.values(), 0)
        for token in tokens:
            if token.tag in _EMPHASIS:
                depths[_EMPHASIS[token.tag]] += token.nesting
                continue
            if token.type == "number":
                span = self._number(token.content, token.meta["mark"])
            else:
                text = {"hardbreak": "\n", "picture": ""}.get(token.type, token.content.expandtabs(4))
                span = Span(text, "code" if token.type == "code_inline" else "")
            bold, italic, struck = map(bool, depths.values())
            spans += [replace(span, bold=bold, italic=italic, struck=struck)] * bool(span.text)
        return spans

    def _written_table(self, node: SyntaxTreeNode) -> Table:
        cells = [row.children for group in node.children for row in group.children]
        rows = [[self._spans(_inline_tokens(cell)) for cell in row] for row in cells]
        given = [str(cell.attrs.get("style", "")).removeprefix("text-align:") for cell in cells[0]]
        aligns = [own or guessed for own, guessed in zip(given, _aligns(rows), strict=True)]
        references = self._references([span for row in rows for cell in row for span in cell])
        return Table(rows, aligns, self._caption("table", [], references))

    def _shown_table(self, cell: Cell, block: TableBlock) -> Iterator[Table]:
        item = first_rows(self._conversation, cell, block.item) if block.item < len(cell.outputs) else None
        if not (item and item.columns):
            return
        most = max(min(self._cells_left, _MAX_TABLE_CELLS) // len(item.columns), _MIN_ROWS)
        texts, note = tables.for_readers(item, most, self._labels)
        self._cells_left -= len(texts) * len(item.columns)
        rows, caption = _plain_rows(texts), self._line(block.caption)
        references = self._references(caption, self._evidence.cite(cell))
        yield Table(rows, _aligns(rows), self._caption("table", caption, references), note)

    def _figure(self, turn: int, file: StoredFile, caption: Line) -> Figure:
        made = self._conversation.turns[turn]
        if made.answer:
            self._flags += [flag for flag in made.answer.flags if file.name in (flag.file or "").split(", ")]
        caption = self._caption(
            "figure", caption, self._references(caption, self._evidence.cite_file(made, file))
        )
        key = key_of(ChartBlock(turn=turn, name=one_line(file.name)))
        return Figure(key, turn, file.name, PICTURES[suffix_of(file.name)], caption)

    def _caption(self, kind: str, words: Line, references: Line) -> Line:
        number = next(self._table_numbers if kind == "table" else self._figure_numbers)
        return [
            Span(self._labels[kind].format(number), bold=True),
            *[Span("\u2002")] * bool(words),
            *words,
            *references,
        ]


def _inline_tokens(node: SyntaxTreeNode) -> list[Token]:
    """Return the inline tokens of a paragraph, a heading, a table's cell or a fence. Others have none."""
    holder = node.children[0] if node.children and node.children[0].type == "inline" else node
    return list(holder.token.children or ()) if holder.token else []


def _notice(title: str, text: str) -> Paragraph:
    return Paragraph("notice", [Span(title, bold=True), Span(f" {text}")])


def _plain_rows(rows: Sequence[Sequence[str]]) -> list[list[Line]]:
    return [[[Span(text)] for text in row] for row in rows]


def _aligns(rows: Sequence[Sequence[Line]]) -> list[str]:
    """Return `right` for each column that holds only numbers, and `left` for the others."""
    aligns = []
    for _, *cells in zip(*rows, strict=True):
        texts = [text_of(cell) for cell in cells if not any(span.style == "unverified" for span in cell)]
        filled = [text for text in texts if text.lower() not in _BLANK]
        is_numeric = all(len(text) < 40 and _NUMBER.fullmatch(text) for text in filled)
        aligns.append("right" if is_numeric and (filled or len(texts) < len(cells)) else "left")
    return aligns
