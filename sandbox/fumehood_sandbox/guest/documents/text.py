"""Plain text, Markdown and HTML."""

import codecs
import re
from collections.abc import Iterator
from html.parser import HTMLParser

from .blocks import Block, Unreadable, heading

_ADVICE = 'Name its encoding, such as "gbk" or "utf-16-le" (--encoding, or encoding=), or save it as UTF-8.'
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Files that go by the first name are written in the second, its superset.
_MEANT = {"gb2312": "gb18030", "gbk": "gb18030"}
_CHARSET = re.compile(rb"<meta[^<>]{0,200}charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
_HASHES = re.compile(r" {0,3}(#{1,6})[ \t\u3000]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(=+|-{2,})\s*$")
_FRONT_MATTER = re.compile(r"---\n.{0,5000}?\n---\n", re.DOTALL)
_UNSEEN = frozenset({"script", "style", "template", "svg", "noscript"})
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BREAKS = frozenset(
    {
        *(
            "address",
            "article",
            "aside",
            "blockquote",
            "br",
            "caption",
            "dd",
            "div",
            "dl",
            "dt",
            "figcaption",
        ),
        *("footer", "form", "header", "hr", "li", "main", "nav", "ol", "option", "p", "pre", "section"),
        *("summary", "table", "title", "tr", "ul", *_LEVELS),
    }
)


def decoded(data: bytes, encoding: str | None) -> str:
    """`encoding` is for a file that is not UTF-8. Applied to one that is, it would garble it unnoticed."""
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    for name in [marked] if marked else filter(None, ["utf-8-sig", encoding]):
        try:
            name = codecs.lookup(name).name
            if name in ("utf-16", "utf-32") and not marked:
                continue  # Without a mark, nearly any bytes pass for it.
            text = data.decode(_MEANT.get(name, name))
        except (UnicodeError, LookupError):
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    tried = marked or " or ".join(filter(None, ["UTF-8", encoding]))
    zeros = ": it has zero bytes, as UTF-16 and binary files do" if b"\0" in data and not marked else ""
    raise Unreadable(f"It is not {tried} text{zeros}. {_ADVICE}")


def plain(data: bytes, encoding: str | None) -> Iterator[Block]:
    yield Block(decoded(data, encoding))


def markdown(data: bytes, encoding: str | None) -> Iterator[Block]:
    text = decoded(data, encoding)
    if front := _FRONT_MATTER.match(text):
        yield Block(front[0])
    lines = re.findall(r"[^\n]*\n|[^\n]+", text[front.end() if front else 0 :])
    fence = ""
    for at, line in enumerate(lines):
        marker = _FENCE.match(line)
        stands_alone = line.strip() and not (at and lines[at - 1].strip())
        if fence:
            fence = "" if marker and marker[1].startswith(fence) else fence
            yield Block(line)
        elif marker:
            fence = marker[1]
            yield Block(line)
        elif hashes := _HASHES.match(line):
            yield heading(line, len(hashes[1]), hashes[2].rstrip().rstrip("#") if " #" in line else hashes[2])
        elif stands_alone and at + 1 < len(lines) and (underline := _UNDERLINE.match(lines[at + 1])):
            yield heading(line, 1 if underline[1][0] == "=" else 2)
        else:
            yield Block(line)


def html(data: bytes, encoding: str | None) -> Iterator[Block]:
    declared = _CHARSET.search(data[:4096])
    page = _Page()
    page.feed(decoded(data, encoding or (declared[1].decode() if declared else None)))
    page.close()
    page.end_block()
    yield from page.blocks


class _Page(HTMLParser):
    """It builds no tree, so no depth of nesting makes it drop text."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self._pieces: list[str] = []
        self._level = 0
        self._unseen: list[str] = []
        self._preformatted = self._in_row = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN:
            self._unseen.append(tag)
        elif tag in ("td", "th"):
            self._pieces.append(" | " if self._in_row else "")
            self._in_row = True
        else:
            self._part_at(tag)
            self._level = _LEVELS.get(tag, self._level)
            self._preformatted |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if self._unseen[-1:] == [tag]:
            self._unseen.pop()
        else:
            self._part_at(tag)
            self._preformatted &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._pieces.append(data)

    def end_block(self) -> None:
        text = "".join(self._pieces)
        text = text.strip("\n") if self._preformatted else " ".join(text.split())
        if text:
            self.blocks.append(heading(f"{text}\n\n", self._level) if self._level else Block(f"{text}\n\n"))
        self._pieces, self._level, self._in_row = [], 0, False

    def _part_at(self, tag: str) -> None:
        if tag not in _BREAKS:
            return
        if (self._in_row and tag in ("p", "div", "br")) or (self._level and tag == "br"):
            self._pieces.append(" ")
        else:
            self.end_block()
