"""Reads the tables of web pages, web archives, Word documents and XML, including Excel's XML of 2003."""

import email
import email.policy
import functools
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import lxml.etree
import lxml.html

from ..grid import Grid, as_superscript, check_size, join_continued
from ..report import TableError
from . import Reading, Sheet
from .decoding import read_text
from .records import of_records

_SHEET = "{urn:schemas-microsoft-com:office:spreadsheet}"
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = (
    "//script|//style|//del|//td//*[@hidden]|//sup[contains(@class, 'reference')]"
    "|//td//*[contains(translate(@style, ' ', ''), 'display:none')]"
)


class _Cells:
    """Collects the cells of a table in which some span several rows or columns."""

    def __init__(self) -> None:
        self.rows: list[list[Any]] = []
        self.merged: list[tuple[int, int, int, int]] = []
        self._covered_until: dict[int, int] = {}
        self._width = self._added = 0

    def add(self, value: Any, across: int = 1, down: int = 1, column: int = 0) -> None:
        """Add a cell to the last row, at the first free place from `column` on."""
        top, row = len(self.rows) - 1, self.rows[-1]
        left = max(column, len(row))
        while self._covered_until.get(left, -1) >= top:
            left += 1
        self._width, self._added = max(self._width, left + across), self._added + 1
        check_size(self._width, len(self.rows), self._added)
        row += [*[None] * (left - len(row)), value, *[None] * (across - 1)]
        if across > 1 or down > 1:
            self.merged.append((top, left, top + down - 1, left + across - 1))
            self._covered_until |= dict.fromkeys(range(left, left + across), top + down - 1)


def _number(text: str | None, default: int) -> int:
    return int(text) if text and text.strip().isdecimal() and len(text) < 9 else default


def _tidy(pieces: Iterable[str]) -> str:
    return " ".join("".join(pieces).split())


def read_html(reading: Reading) -> list[Sheet]:
    """Read the tables of a web page, or of every page of a web archive (MHTML)."""
    data = read_text(reading, None).utf8[:]
    pages = [data]
    if not data.lstrip().startswith(b"<"):
        parts = email.message_from_bytes(reading.source.read()[0], policy=email.policy.default).walk()
        pages = [_decode_part(part) for part in parts if part.get_content_type() == "text/html"]
    grids = join_continued([grid for page in pages if page.strip() for grid in _html_tables(page)])
    if not grids:
        raise TableError(
            "This web page has no <table>. If Excel saved it, load a sheet from the folder beside it."
        )
    return [Sheet(lambda: grids)]


def _decode_part(part: Any) -> bytes:
    data = part.get_payload(decode=True)
    charset = part.get_content_charset("utf-8")
    try:
        return bytes(data.decode({"gb2312": "gb18030", "us-ascii": "utf-8"}.get(charset, charset)).encode())
    except (LookupError, UnicodeError):
        raise TableError(
            f"This web archive is not {charset} text, as it says. Save it again as xlsx."
        ) from None


def _html_tables(page: bytes) -> Iterator[Grid]:
    root = lxml.etree.fromstring(page, lxml.html.HTMLParser(encoding="utf-8", huge_tree=True))
    if root is None:
        return
    for unseen in root.xpath(_UNSEEN):
        unseen.drop_tree()
    for raised in root.xpath("//sup"):
        raised.text, raised[:] = as_superscript(raised.text_content()), []
    for block in root.iter("br", "p", "div", "li"):
        block.tail = f" {block.tail or ''}"
    title = ""
    for element in root.iter("table", *_HEADINGS):
        if element.tag != "table":
            title = _tidy(element.itertext())
            continue
        cells = _Cells()
        for row in element.xpath("tr|*/tr[not(parent::tfoot or parent::table)]") + element.xpath("tfoot/tr"):
            cells.rows.append([])
            for cell in row.iterchildren("td", "th"):
                # A cell that holds a table is there for the page's layout.
                text = "" if len(cell) and cell.find(".//table") is not None else _tidy(cell.itertext())
                across, down = _number(cell.get("colspan"), 1), _number(cell.get("rowspan"), 1)
                cells.add(text, min(across, 1000) or 1, down or 1)
        if any(map(any, cells.rows)):
            above = _tidy(element.xpath("preceding-sibling::*[1][not(self::table or .//table)]//text()"))
            caption = _tidy(element.xpath("caption//text()")) or (above if 0 < len(above) < 80 else title)
            yield Grid.of_values(cells.rows, merged=cells.merged, separator="", title=caption)
            title = ""


def read_word(reading: Reading) -> list[Sheet]:
    """Read the tables of a docx file. Each takes the paragraph above it as its title."""
    try:
        with zipfile.ZipFile(reading.source.seekable) as archive:
            root = _parse_xml(archive.read("word/document.xml"))
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, KeyError) as error:
        raise TableError(f"The Word document is damaged ({error}). Save it again.") from None
    for style in root.iterfind(f".//{_WORD}r/*/{_WORD}vertAlign[@{_WORD}val='superscript']"):
        for raised in style.getparent().itersiblings(f"{_WORD}t"):
            raised.text = as_superscript(raised.text or "")
    grids = join_continued([_word_table(table) for table in root.iter(f"{_WORD}tbl")])
    if not grids:
        raise TableError("This Word document has no table. Read its text with python-docx.")
    return [Sheet(lambda: grids)]


def _word_text(paragraphs: Iterable[Any]) -> str:
    pieces = (
        each
        for paragraph in paragraphs
        for each in paragraph.iter(*(_WORD + t for t in ("p", "t", "br", "tab")))
    )
    return _tidy(piece.text or " " for piece in pieces)


def _word_table(table: Any) -> Grid:
    def setting(element: Any, name: str) -> str | None:
        found = element.find(f"*/{_WORD}{name}")
        return None if found is None else str(found.get(f"{_WORD}val", ""))

    def children(parent: Any, tag: str) -> list[Any]:
        """Return the rows or cells, also those within content controls, but not those of nested tables."""
        return [each for each in parent.iter(_WORD + tag) if next(each.iterancestors(parent.tag)) is parent]

    cells, tops = _Cells(), dict[int, tuple[int, int]]()
    ranges = {}
    for place, row in enumerate(children(table, "tr")):
        cells.rows.append([])
        left = _number(setting(row, "gridBefore"), 0)
        for cell in children(row, "tc"):
            across = min(_number(setting(cell, "gridSpan"), 1), 1000) or 1
            if setting(cell, "vMerge") not in ("", "continue") or left not in tops:
                tops[left] = (place, left)
            text = _word_text(children(cell, "p")) if tops[left][0] == place else None
            ranges[tops[left]] = (place, left + across - 1)
            cells.add(text, across, column=left)
            left += across
    merged = [(*first, *last) for first, last in ranges.items() if first != last]
    above = table.itersiblings(f"{_WORD}p", f"{_WORD}tbl", preceding=True)
    title = next(
        (text for each in above if (text := _word_text([each]) if each.tag != table.tag else " ")), ""
    )
    return Grid.of_values(cells.rows, merged=merged, separator="", title=title.strip())


def read_xml(reading: Reading) -> list[Sheet]:
    """Read a workbook in Excel's XML of 2003, or else the repeated elements of any XML as rows."""
    root = _parse_xml(read_text(reading, None).utf8[:], "utf-8")
    if root.tag == f"{_SHEET}Workbook":
        sheets = root.iterfind(f"{_SHEET}Worksheet")
        return [Sheet(functools.partial(_xml_sheet, each), each.get(f"{_SHEET}Name", "")) for each in sheets]
    if "opendocument" in root.tag:
        raise TableError("This is a flat OpenDocument file. Save it as ods, xlsx or docx.")
    groups: dict[str, list[Any]] = {}
    for parent in root.iter("{*}*"):
        records = [child for child in parent if len(child) or child.attrib]
        for tag, times in Counter(child.tag for child in records).items():
            if times > 1 or (parent is root and len(root) == 1 and not any(map(len, root[0]))):
                groups.setdefault(tag.rpartition("}")[2], [])
    for element in root.iterdescendants("{*}*"):
        if (name := element.tag.rpartition("}")[2]) in groups:
            groups[name].append(element)
    if not groups:
        raise TableError("This XML has no repeated elements that could be rows. Read it with lxml.")

    def read(elements: list[Any]) -> list[Any]:
        table = of_records([_xml_record(element) for element in elements])
        table.separator = ""
        return [table]

    def rank(elements: list[Any]) -> int:
        """Prefer the longest list that is not part of another one's rows."""
        is_inner = any(each.tag.rpartition("}")[2] in groups for each in elements[0].iterancestors())
        return 0 if is_inner else -len(elements)

    return [Sheet(functools.partial(read, each), name, rank(each)) for name, each in groups.items()]


def _parse_xml(data: bytes, encoding: str | None = None) -> Any:
    parser = lxml.etree.XMLParser(
        encoding=encoding, resolve_entities=False, remove_comments=True, remove_pis=True
    )
    try:
        root = lxml.etree.fromstring(data.lstrip(), parser)
    except lxml.etree.XMLSyntaxError as error:
        raise TableError(f"The XML is damaged ({error.msg}). Export it again.") from None
    if next(root.iter(lxml.etree.Entity), None) is not None:
        raise TableError("The XML uses entities of its own, which are not expanded. Export it without them.")
    return root


def _xml_record(element: Any) -> dict[str, Any]:
    record: dict[str, Any] = {key.rpartition("}")[2]: value for key, value in element.items()}
    repeats = Counter(child.tag for child in element)
    for child in element:
        name = child.tag.rpartition("}")[2]
        value = _xml_record(child) if len(child) or child.attrib else child.text
        if repeats[child.tag] > 1:
            record.setdefault(f"{name}_2" if isinstance(record.get(name), str) else name, []).append(value)
        else:
            record[f"{name}_2" if name in record else name] = value
    return record | ({"text": element.text} if (element.text or "").strip() else {})


def _xml_sheet(sheet: Any) -> list[Grid]:
    cells = _Cells()
    for row in sheet.iterfind(f"{_SHEET}Table/{_SHEET}Row"):
        number = min(_number(row.get(f"{_SHEET}Index"), 0), 1 << 20)
        cells.rows += [[] for _ in range(max(number - len(cells.rows), 1))]
        for cell in row.iterfind(f"{_SHEET}Cell"):
            index, across, down = (
                _number(cell.get(_SHEET + key), 0) for key in ("Index", "MergeAcross", "MergeDown")
            )
            cells.add(_xml_value(cell.find(f"{_SHEET}Data")), across + 1, down + 1, index - 1)
    return [Grid.of_values(cells.rows, merged=cells.merged)]


def _xml_value(data: Any) -> Any:
    text = "" if data is None else "".join(data.itertext())
    kinds: dict[str, Any] = {
        "Number": float,
        "DateTime": datetime.fromisoformat,
        "Boolean": lambda text: text == "1",
    }
    try:
        return text and kinds.get(data.get(f"{_SHEET}Type"), str)(text)
    except ValueError:
        return text
