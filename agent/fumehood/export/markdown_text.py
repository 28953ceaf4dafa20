"""Writes tokens out as Markdown again. Viewers act on raw HTML and fetch pictures, so all text is escaped."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from fumehood.utils import markdown

from .attachments import Attachment
from .labels import Labels
from .prose import plain
from .text import one_line, visible

_ACTIVE = re.compile(r"[`*\[\]|~#${}]|(?<![^\W_])_|_(?![^\W_])|!$|:(?=//)|(?<=www)\.|^ *[-+=:](?!\d)")
# Entities where a backslash would not do: not every viewer lets it escape `<`, and Jupyter reads \\( as TeX.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\\": "&bsol;", "\n": " ", "\t": " "})
_NUMBERING = re.compile(r"^( *\d+)([.)])(?!\S)")
_EMPHASIS = {"strong": "**", "em": "*", "s": "~~"}
_RULES = {"text-align:right": "--:", "text-align:center": ":-:"}


def escaped(text: str) -> str:
    text = _ACTIVE.sub(
        lambda active: f"{active[0][:-1]}\\{active[0][-1]}", visible(text).translate(_ENTITIES)
    )
    return _NUMBERING.sub(r"\1\\\2", text)


def fenced(text: str, language: str = "text") -> str:
    return markdown.block(visible(text).rstrip(), language)


def code_span(text: str) -> str:
    # Viewers disagree on where a span with these ends, and what falls outside it would be live.
    if re.search(r"[`|<\[$]", text) or not text.strip():
        return escaped(text)
    return f"`{one_line(text)}`"


@dataclass(frozen=True)
class Writer:
    labels: Labels
    place: Callable[[Attachment], str | None]
    """Where a file is, as a quoted relative address."""
    level: int = 2
    """That of the section headings."""

    def blocks(self, tokens: Sequence[Token]) -> str:
        return self._blocks(SyntaxTreeNode(tokens))

    def step_link(self, text: str, step: int) -> str:
        return f"[{escaped(text)}](#{self.labels['step'].format(step).lower().replace(' ', '-')})"

    def inline(self, tokens: Sequence[Token]) -> str:
        shown = [(token, piece) for token in tokens if (piece := self._piece(token))]
        pieces = [" ", *(piece for _, piece in shown), " "]
        for at, (token, piece) in enumerate(shown, 1):
            before, after = pieces[at - 1][-1], pieces[at + 1][0]
            # Code spans that touch would merge, and stars between a letter and punctuation stay stars.
            if before == piece[0] == "`" or (token.nesting > 0 and before.isalnum() and not after.isalnum()):
                pieces[at] = f" {piece}"
            elif token.nesting < 0 and after.isalnum() and not before.isalnum():
                pieces[at] = f"{piece} "
        return "".join(pieces).strip()

    def _piece(self, token: Token) -> str:
        match token.type:
            case "number" if token.meta["mark"].step:
                return self.step_link(token.content, token.meta["mark"].step)
            case "number" if token.meta["mark"].origin == "unsupported":
                return f"{escaped(token.content)} (⚠ {self.labels['unverified']})"
            case "file" | "picture" if place := self.place(token.meta["attachment"]):
                return f"{'!' * (token.type == 'picture')}[{escaped(token.content)}]({place})"
            case "code_inline":
                return code_span(token.content)
            case "hardbreak":
                return "  \n"
        return _EMPHASIS.get(token.tag) or escaped(token.content)

    def _blocks(self, parent: SyntaxTreeNode) -> str:
        return "\n\n".join(map(self._block, parent.children))

    def _block(self, node: SyntaxTreeNode) -> str:
        match node.type:
            case "inline":
                return self.inline(node.to_tokens()[0].children or ())
            case "heading":
                level = self.level + (not node.meta.get("is_section"))
                return f"{'#' * level} {one_line(self._blocks(node))}"
            case "fence":
                pieces = node.to_tokens()[0].children or []
                flagged = [each for each in pieces if each.meta and each.meta["mark"].origin == "unsupported"]
                return "\n\n".join(filter(None, [fenced(plain(pieces)), " ".join(map(self._piece, flagged))]))
            case "blockquote":
                return textwrap.indent(self._blocks(node), "> ", lambda line: True)
            case "bullet_list" | "ordered_list":
                return self._list(node)
            case "table":
                return self._table(node)
            case "hr":
                return "___"
        return self._blocks(node)

    def _list(self, node: SyntaxTreeNode) -> str:
        items = []
        for number, item in enumerate(node.children, min(int(node.attrs.get("start", 1)), 10**8)):
            bullet = f"{number}. " if node.type == "ordered_list" else "- "
            items.append(bullet + textwrap.indent(self._blocks(item), " " * len(bullet)).lstrip())
        return "\n".join(items)

    def _table(self, node: SyntaxTreeNode) -> str:
        head, *body = (row.children for group in node.children for row in group.children)
        rules = [_RULES.get(str(cell.attrs.get("style")), "---") for cell in head]
        rows = [[self._blocks(cell) for cell in row] for row in (head, *body)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rules, *rows[1:]))
