"""Parses plain text, Markdown, HTML, PDF and Word documents into blocks of text."""

import codecs
import importlib
import io
import re
import zipfile
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple

_MAX_TITLE_CHARS = 120

_ENCODING_ADVICE = (
    'Name its encoding, such as "gbk" or "utf-16-le" (--encoding, or encoding=), or save it as UTF-8.'
)
_BOMS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Files that declare one of these encodings are in practice written in its superset.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030"}
_CHARSET = re.compile(rb"<meta[^<>]{0,200}charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
_HASHES = re.compile(r" {0,3}(#{1,6})[ \t\u3000]+(\S.*)")
_UNDERLINE = re.compile(r" {0,3}(=+|-{2,})\s*$")
_FRONT_MATTER = re.compile(r"---\n.{0,5000}?\n---\n", re.DOTALL)
_HIDDEN_HTML_TAGS = frozenset({"script", "style", "template", "svg", "noscript"})
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCK_TAGS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "div", "dl", "dt", "figcaption"),
    *("footer", "form", "header", "hr", "li", "main", "nav", "ol", "option", "p", "pre", "section"),
    *("summary", "table", "title", "tr", "ul", *_HEADING_LEVELS),
}

_MAX_NAMED_PAGES = 10

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_MAX_UNPACKED = 512 * 2**20
# A fallback repeats the text box before it, for older programs.
_HIDDEN_WORD_TAGS = {"del", "moveFrom", "Fallback", "pPr", "rt"}
_WORD_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_WORD_NOTES = ("/word/footnotes.xml", "/word/endnotes.xml")
_HEADING_STYLE = re.compile(r"heading ([1-9])", re.IGNORECASE)
_BODY_LEVEL = 9


class DocumentError(Exception):
    """A document cannot be read. The message gives the cause and the fix; the host adds the file's name."""


class Block(NamedTuple):
    """A paragraph, line or heading. Joined with no separator, the blocks are the document's text."""

    text: str
    level: int = 0
    """The level of a heading, where 1 is the highest, or 0 for body text."""
    title: str = ""
    page: int | None = None


def _heading(text: str, level: int, title: str | None = None) -> Block:
    """Build the block for a heading. Its title is `text` unless `title` is given."""
    return Block(text, level, " ".join((text if title is None else title).split())[:_MAX_TITLE_CHARS])


def _decode(data: bytes, encoding: str | None) -> str:
    """Decode text by its BOM, as UTF-8, or last by `encoding`, which could silently garble UTF-8."""
    marked = next((name for mark, name in _BOMS.items() if data.startswith(mark)), None)
    for name in [marked] if marked else filter(None, ["utf-8-sig", encoding]):
        try:
            name = codecs.lookup(name).name
            if name in ("utf-16", "utf-32") and not marked:
                continue  # Without a mark, nearly any bytes pass for it.
            text = data.decode(_SUPERSETS.get(name, name))
        except (UnicodeError, LookupError):
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    tried = marked or " or ".join(filter(None, ["UTF-8", encoding]))
    zeros = ": it has zero bytes, as UTF-16 and binary files do" if b"\0" in data and not marked else ""
    raise DocumentError(f"It is not {tried} text{zeros}. {_ENCODING_ADVICE}")


def parse_plain(data: bytes, encoding: str | None) -> Iterator[Block]:
    """Yield the whole text as one block."""
    yield Block(_decode(data, encoding))


def parse_markdown(data: bytes, encoding: str | None) -> Iterator[Block]:
    """Yield each line as a block, marking the headings that are outside code fences."""
    text = _decode(data, encoding)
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
            yield _heading(
                line, len(hashes[1]), hashes[2].rstrip().rstrip("#") if " #" in line else hashes[2]
            )
        elif stands_alone and at + 1 < len(lines) and (underline := _UNDERLINE.match(lines[at + 1])):
            yield _heading(line, 1 if underline[1][0] == "=" else 2)
        else:
            yield Block(line)


def parse_html(data: bytes, encoding: str | None) -> Iterator[Block]:
    """Yield the visible paragraphs, table rows and headings of a page."""
    declared = _CHARSET.search(data[:4096])
    page = _HtmlTextParser()
    page.feed(_decode(data, encoding or (declared[1].decode() if declared else None)))
    page.close()
    page.end_block()
    yield from page.blocks


class _HtmlTextParser(HTMLParser):
    """Collects a page's text as blocks. It builds no tree, so deep nesting cannot make it drop text."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self._pieces: list[str] = []
        self._level = 0
        self._hidden: list[str] = []
        self._preformatted = self._in_row = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _HIDDEN_HTML_TAGS:
            self._hidden.append(tag)
        elif tag in ("td", "th"):
            self._pieces.append(" | " if self._in_row else "")
            self._in_row = True
        else:
            self._break_at(tag)
            self._level = _HEADING_LEVELS.get(tag, self._level)
            self._preformatted |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if self._hidden[-1:] == [tag]:
            self._hidden.pop()
        else:
            self._break_at(tag)
            self._preformatted &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self._pieces.append(data)

    def end_block(self) -> None:
        """Turn the text collected so far into a block."""
        text = "".join(self._pieces)
        text = text.strip("\n") if self._preformatted else " ".join(text.split())
        if text:
            self.blocks.append(_heading(f"{text}\n\n", self._level) if self._level else Block(f"{text}\n\n"))
        self._pieces, self._level, self._in_row = [], 0, False

    def _break_at(self, tag: str) -> None:
        if tag not in _BLOCK_TAGS:
            return
        if (self._in_row and tag in ("p", "div", "br")) or (self._level and tag == "br"):
            self._pieces.append(" ")
        else:
            self.end_block()


def parse_pdf(data: bytes, warnings: list[str]) -> Iterator[Block]:
    """Yield a block for each page that has text, and add a warning about the other pages."""
    pypdf = importlib.import_module("pypdf")
    without_text, pages = [], 0
    try:
        for pages, page in enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1):
            if text := _page_text(page):
                yield Block(f"{text}\n\n", page=pages)
            else:
                without_text.append(pages)
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise DocumentError("It is encrypted. Save a copy without a password or restrictions.") from None
    if len(without_text) == pages:
        raise DocumentError("It has no readable text, as happens with a scan. Run it through OCR first.")
    if without_text:
        named = ", ".join(map(str, without_text[:_MAX_NAMED_PAGES]))
        more = len(without_text) - _MAX_NAMED_PAGES
        named += f" and {more} more" if more > 0 else ""
        warnings.append(f"Pages with no readable text (blank, or in need of OCR) were left out: {named}.")


def _page_text(page: Any) -> str:
    """Return a page's text, or "" if over a tenth of it is glyph numbers that only look like characters."""
    garbled = 0

    def count(text: str, _matrix: object, _text_matrix: object, font: Any, _size: object) -> None:
        nonlocal garbled
        if font and font.get("/Encoding") in ("/Identity-H", "/Identity-V") and "/ToUnicode" not in font:
            garbled += len(text.strip())

    text: str = page.extract_text(visitor_text=count).strip()
    return "" if garbled * 10 > len(text) else text


def parse_word(data: bytes) -> Iterator[Block]:
    """Yield the paragraphs, table rows and notes, as they read with all tracked changes accepted."""
    if data.startswith(_COMPOUND_FILE):
        raise DocumentError(
            "It is encrypted, or in the old .doc format. Save it as .docx without a password."
        )
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > _MAX_UNPACKED:
            raise DocumentError(
                f"It unpacks to {size >> 20:,} MiB, over {_MAX_UNPACKED >> 20} MiB. Split it."
            )
    docx = importlib.import_module("docx")
    document = docx.Document(io.BytesIO(data))
    levels = {style.style_id: _level_of_style(style) for style in document.styles}
    yield from _word_blocks(document.element.body, levels)
    for part in document.part.package.iter_parts():
        if part.partname in _WORD_NOTES and (notes := list(_word_blocks(docx.oxml.parse_xml(part.blob), {}))):
            yield _heading("Notes\n\n", 1)
            yield from notes


def _word_blocks(parent: Any, levels: dict[str, int]) -> Iterator[Block]:
    for element in parent:
        name = _tag(element)
        if name == "tr":
            cells = (" ".join(word_text(cell).split()) for cell in element if _tag(cell) in ("tc", "sdt"))
            yield Block(" | ".join(cells) + "\n\n")
        elif name == "p" and (text := word_text(element).strip()):
            style = element.find(f"{_W}pPr/{_W}pStyle")
            level = _outline_level(element) or (0 if style is None else levels.get(style.get(f"{_W}val"), 0))
            yield _heading(f"{text}\n\n", level) if level else Block(f"{text}\n\n")
        elif name not in _HIDDEN_WORD_TAGS:
            yield from _word_blocks(element, levels)


def word_text(element: Any) -> str:
    """Return the text in an element of a Word document, with all tracked changes accepted."""
    name = _tag(element)
    if name == "t":
        return element.text or ""
    if name in _HIDDEN_WORD_TAGS:
        return ""
    return _WORD_CHARACTERS.get(name) or "".join(map(word_text, element)) + ("\n" if name == "p" else "")


def _tag(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _level_of_style(style: Any) -> int:
    # Word stores its own styles under their English names, whatever its language.
    named = _HEADING_STYLE.fullmatch(style.name or "")
    return int(named[1]) if named else _outline_level(style.element)


def _outline_level(element: Any) -> int:
    outline = element.find(f"{_W}pPr/{_W}outlineLvl")
    level = _BODY_LEVEL if outline is None else int(outline.get(f"{_W}val"))
    return level + 1 if level < _BODY_LEVEL else 0
