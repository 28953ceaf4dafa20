"""Renders a model's Markdown so that nothing in it is lost, or controls the terminal."""

import re
from dataclasses import dataclass
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.style import Style
from rich.table import Table

from .text import printable

CODE_THEME = "ansi_dark"
UNSUPPORTED_MARK = "[?]"
"""The mark that follows a number which was not found in any output."""
_MARK_STYLE = Style(color="yellow", bold=True)
_PRODUCT = re.compile(r"(?<=[\d)])\*(?=[\d(])")
# CommonMark does not embolden **显示器（Monitor）**和. An invisible letter beside the bracket makes it do so.
_CJK = r"[\u3040-\u9fff\uac00-\ud7af]"
_BOLD_BY_PUNCTUATION = re.compile(rf"(?<=[^\w\s*])(?=\*\*{_CJK})|(?<={_CJK}\*\*)(?=[^\w\s*])")
_INVISIBLE = "\u200b"


@dataclass(frozen=True)
class Prose:
    """Markdown text that rich can draw."""

    text: str
    only_end: bool = False
    """Whether to draw only the last lines that fit. A live display cannot redraw what has scrolled away."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        markdown = _Markdown("", code_theme=CODE_THEME, hyperlinks=False)
        markdown.parsed = _PARSER.parse(_BOLD_BY_PUNCTUATION.sub(_INVISIBLE, printable(self.text)))
        for token in (child for block in markdown.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"
        lines = console.render_lines(markdown, options, pad=False, new_lines=True)
        for line in lines[-max(console.height - 2, 1) :] if self.only_end else lines:
            for text, style, _ in line:
                # Again, because the parser decodes `&#13;` and the `%1b` of a link.
                for piece in re.split(
                    f"({re.escape(UNSUPPORTED_MARK)})", printable(text).replace(_INVISIBLE, "")
                ):
                    yield Segment(piece, _MARK_STYLE if piece == UNSUPPORTED_MARK else style)


def _multiplication(state: StateInline, silent: bool) -> bool:
    """Keep a `*` between numbers as text. Read as emphasis, 2*3*4 would become 234."""
    if not _PRODUCT.match(state.src, state.pos):
        return False
    if not silent:
        state.pending += "*"
    state.pos += 1
    return True


# With HTML on, rich would drop anything that looks like a tag, such as <NA>.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.inline.ruler.before("emphasis", "multiplication", _multiplication)


class _FoldingTable(TableElement):
    """A table that wraps wide cells."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # The default cuts the last digits off a wide number.
            yield table


class _Markdown(Markdown):
    """rich's Markdown, with tables that wrap."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _FoldingTable}
