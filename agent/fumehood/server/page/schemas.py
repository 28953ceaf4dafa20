"""Markdown, code and tables as flat JSON, from which the page builds elements. No HTML crosses over."""

from collections.abc import Callable, Iterator, Sequence
from html.parser import HTMLParser
from typing import Any

from markdown_it.token import Token
from pygments import token as syntax
from pygments.lexers.python import PythonLexer

from fumehood.export.attachments import Attachment, sanitized_table
from fumehood.export.text import visible

Shape = dict[str, Any]

_MAX_HIGHLIGHTED = 20_000
_MAX_SPAN = 1000
_KINDS = {
    syntax.Comment: "comment",
    syntax.String: "string",
    syntax.Number: "literal",
    syntax.Keyword.Constant: "literal",
    syntax.Keyword: "keyword",
    syntax.Operator.Word: "keyword",
    syntax.Name.Builtin: "name",
    syntax.Name.Function: "name",
    syntax.Name.Class: "name",
}


def prose(
    tokens: Sequence[Token], describe: Callable[[Attachment], Shape] = lambda _: {}
) -> Iterator[Shape | str]:
    """Text, and shapes of type `open`, `close`, `code`, `number`, `file` and `picture`."""
    for token in tokens:
        match token.type:
            case "text":
                yield token.content
            case "code_inline":
                yield {"type": "code", "text": token.content}
            case "number":
                yield {"type": "number", "text": token.content, **vars(token.meta["mark"])}
            case "file" | "picture":
                yield {"type": token.type, "text": token.content, "file": describe(token.meta["attachment"])}
            case "inline":
                yield from prose(token.children or (), describe)
            case "fence":
                yield from [{"type": "open", "tag": "pre"}, *prose(token.children or ()), {"type": "close"}]
            case _ if token.tag and not token.hidden:
                if token.nesting >= 0:
                    yield _opening(token)
                if token.nesting <= 0:
                    yield {"type": "close"}


def _opening(token: Token) -> Shape:
    shape: Shape = {"type": "open", "tag": token.tag}
    if "start" in token.attrs:
        shape["start"] = int(token.attrs["start"])
    if "style" in token.attrs:
        shape["align"] = str(token.attrs["style"]).removeprefix("text-align:")
    return shape


def code(text: str) -> list[tuple[str, str]]:
    """Runs of Python, each after its kind."""
    text = visible(text).strip("\n")
    if len(text) > _MAX_HIGHLIGHTED:
        return [("", text)]
    runs: list[tuple[str, str]] = []
    for found, piece in PythonLexer(ensurenl=False).get_tokens(text):
        kind = next((kind for family, kind in _KINDS.items() if syntax.is_token_subtype(found, family)), "")
        runs.append((kind, runs.pop()[1] + piece if runs and runs[-1][0] == kind else piece))
    return runs


def table(html: object) -> Shape | None:
    """The rows of a DataFrame's HTML, and the words around them, such as its size."""
    reader = _TableReader()
    reader.feed(sanitized_table({"text/html": html}) or "")
    reader.close()
    rows = [row for row in reader.rows if row["cells"]]
    return {"rows": rows, "note": " ".join(reader.note.split())} if rows else None


class _TableReader(HTMLParser):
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
            self.handle_data("^")  # Or 10 squared would read 102.

    def handle_endtag(self, tag: str) -> None:
        if tag in ("th", "td"):
            self._cell = None

    def handle_data(self, data: str) -> None:
        # Again, since the parser decodes `&#8238;`.
        if self._cell is None:
            self.note += visible(data)
        else:
            self._cell["text"] += visible(data)


def _span(text: str) -> int:
    return min(int(text[:9]), _MAX_SPAN) if text.isdecimal() else 1
