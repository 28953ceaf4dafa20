"""The paragraphs, tables and notes of a Word document, as they read with all changes accepted."""

import importlib
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from .blocks import Block, Unreadable, heading

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_MAX_UNPACKED = 512 * 2**20
# A fallback repeats the text box before it, for older programs.
_UNSEEN = {"del", "moveFrom", "Fallback", "pPr", "rt"}
_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOTES = ("/word/footnotes.xml", "/word/endnotes.xml")
_HEADING_STYLE = re.compile(r"heading ([1-9])", re.IGNORECASE)
_BODY_LEVEL = 9


def word(data: bytes) -> Iterator[Block]:
    if data.startswith(_COMPOUND_FILE):
        raise Unreadable("It is encrypted, or in the old .doc format. Save it as .docx without a password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > _MAX_UNPACKED:
            raise Unreadable(f"It unpacks to {size >> 20:,} MiB, over {_MAX_UNPACKED >> 20} MiB. Split it.")
    docx = importlib.import_module("docx")
    document = docx.Document(io.BytesIO(data))
    levels = {style.style_id: _level_of_style(style) for style in document.styles}
    yield from _blocks(document.element.body, levels)
    for part in document.part.package.iter_parts():
        if part.partname in _NOTES and (notes := list(_blocks(docx.oxml.parse_xml(part.blob), {}))):
            yield heading("Notes\n\n", 1)
            yield from notes


def _blocks(parent: Any, levels: dict[str, int]) -> Iterator[Block]:
    for element in parent:
        name = _name(element)
        if name == "tr":
            cells = (" ".join(_text(cell).split()) for cell in element if _name(cell) in ("tc", "sdt"))
            yield Block(" | ".join(cells) + "\n\n")
        elif name == "p" and (text := _text(element).strip()):
            style = element.find(f"{_W}pPr/{_W}pStyle")
            level = _outline_level(element) or (0 if style is None else levels.get(style.get(f"{_W}val"), 0))
            yield heading(f"{text}\n\n", level) if level else Block(f"{text}\n\n")
        elif name not in _UNSEEN:
            yield from _blocks(element, levels)


def _text(element: Any) -> str:
    name = _name(element)
    if name == "t":
        return element.text or ""
    if name in _UNSEEN:
        return ""
    return _SIGNS.get(name) or "".join(map(_text, element)) + ("\n" if name == "p" else "")


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _level_of_style(style: Any) -> int:
    # Word stores its own styles under their English names, whatever its language.
    named = _HEADING_STYLE.fullmatch(style.name or "")
    return int(named[1]) if named else _outline_level(style.element)


def _outline_level(element: Any) -> int:
    outline = element.find(f"{_W}pPr/{_W}outlineLvl")
    level = _BODY_LEVEL if outline is None else int(outline.get(f"{_W}val"))
    return level + 1 if level < _BODY_LEVEL else 0
