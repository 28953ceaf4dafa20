"""Turns a page of a document into blocks of text, tables and pictures, for the page's preview."""

import base64
import contextlib
import importlib
import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from ..catalog.names import suffix_of
from ..catalog.reading import read_start
from ..layout import INPUTS
from ..tables.formats.sources import check_expansion

_Block = dict[str, Any]
_MAX_LINES = 5000
_MAX_CHARS = 200_000
_MAX_BLOCKS = 3000
_MAX_TABLE_CELLS = 2000
_MAX_BYTES = 12 * 2**20
_PIXELS = 1600


def preview(name: str, page: int) -> dict[str, Any]:
    """Return the number of `pages`, the `blocks` of one from 0, and whether those are only its start."""
    path, suffix = f"{INPUTS}/{name}", suffix_of(name)
    read = {".pdf": _pdf_page, ".docx": _word_document, ".pptx": _slide}.get(suffix, _text)
    try:
        if suffix in (".docx", ".pptx"):
            with zipfile.ZipFile(path) as archive:
                check_expansion(os.path.getsize(path), sum(each.file_size for each in archive.infolist()))
        pages, blocks = read(path, page)
        kept, is_cut = _within_limits(blocks)
    except ImportError as error:
        raise ValueError(f"The sandbox's image lacks {error.name}. Download the file instead.") from None
    except Exception as error:  # A reader may fail in any way on a damaged file.
        cause = str(error).replace(path, os.path.basename(path))[:200].rstrip(".")
        raise ValueError(f"This file cannot be shown ({cause}). Download it instead.") from None
    return {"pages": pages, "blocks": kept, "is_cut": is_cut}


def _within_limits(blocks: Iterable[_Block | None]) -> tuple[list[_Block], bool]:
    """Return the blocks that fit, and whether anything is left out. None marks a place where something is."""
    kept, size, is_cut = list[_Block](), 0, False
    for block in blocks:
        if (size := size + len(str(block))) > _MAX_BYTES or len(kept) == _MAX_BLOCKS:
            return kept, True
        kept += [block] if block else []
        is_cut = is_cut or block is None
    return kept, is_cut


def _text(path: str, _page: int) -> tuple[int, Iterable[_Block | None]]:
    data = read_start(path, _MAX_LINES + 1) if os.path.getsize(path) else b""
    if b"\0" in data[:_MAX_CHARS]:
        raise ValueError("it is not text")
    text = data.decode().removeprefix("\ufeff")
    start = "".join(text[:_MAX_CHARS].splitlines(keepends=True)[:_MAX_LINES])
    return 1, [{"type": "source", "text": start}, *[None] * (start != text)]


def _pdf_page(path: str, number: int) -> tuple[int, Iterable[_Block]]:
    with contextlib.closing(importlib.import_module("pypdfium2").PdfDocument(path)) as document:
        if number >= len(document):
            return len(document), []
        document.init_forms()  # Or what was typed into a form would not show.
        page = document[number]
        picture = page.render(scale=_PIXELS / max(page.get_size())).to_pil()
        return len(document), [_picture(picture, page.get_textpage().get_text_bounded()[:_MAX_CHARS])]


def _word_document(path: str, _page: int) -> tuple[int, Iterable[_Block | None]]:
    from ..documents.parsers import word_text

    document = importlib.import_module("docx").Document(path)

    def blocks(parent: Any) -> Iterator[_Block | None]:
        for element in parent:
            if element.tag.endswith("}tbl"):
                yield from _table(
                    [" ".join(word_text(cell).split()) for cell in row.tc_lst] for row in element.tr_lst
                )
            elif element.tag.endswith("}p"):
                style = document.part.get_style(element.style, 1).name or ""
                is_item = style.startswith("List") or bool(element.xpath("w:pPr/w:numPr"))
                kind = "heading" if style.startswith(("Heading", "Title")) else "item" if is_item else "text"
                yield from _words(kind, word_text(element))
                for id in element.xpath(".//a:blip/@r:embed"):
                    yield _embedded(document.part.related_parts[id].blob)
            else:  # A content control, such as a table of contents, wraps its paragraphs.
                yield from blocks(element)

    return 1, blocks(document.element.body)


def _slide(path: str, number: int) -> tuple[int, Iterable[_Block | None]]:
    slides = importlib.import_module("pptx").Presentation(path).slides

    def blocks(shapes: Any, title: Any) -> Iterator[_Block | None]:
        for shape in sorted(shapes, key=lambda each: (each != title, each.top or 0, each.left or 0)):
            if shape.has_text_frame:
                paragraphs = [each.text.replace("\v", "\n") for each in shape.text_frame.paragraphs]
                kind = "heading" if shape == title else "item" if len(paragraphs) > 1 else "text"
                yield from (block for text in paragraphs for block in _words(kind, text))
            elif getattr(shape, "has_table", False):
                yield from _table([cell.text for cell in row.cells] for row in shape.table.rows)
            elif getattr(shape, "has_chart", False):
                yield from _chart(shape.chart)
            elif hasattr(shape, "shapes"):
                yield from blocks(shape.shapes, None)
            elif hasattr(type(shape), "image"):
                yield _embedded(shape.part.related_part(id).blob) if (id := shape.element.blip_rId) else None

    if number >= len(slides):
        return len(slides), []
    slide = slides[number]
    notes = slide.has_notes_slide and slide.notes_slide.notes_text_frame
    return len(slides), [
        *blocks(slide.shapes, slide.shapes.title),
        *_words("notes", notes.text if notes else ""),
    ]


def _chart(chart: Any) -> Iterator[_Block | None]:
    """Yield a slide's own chart as its title and the table of its values."""
    title = chart.chart_title.text_frame.text if chart.has_title else ""
    yield {"type": "chart", "text": title}
    for plot in chart.plots:
        series = [
            [each.name, *("" if v is None else f"{v:.15g}" for v in each.values)] for each in plot.series
        ]
        labels = ["", *plot.categories]
        height = max(map(len, series), default=0)
        yield from _table(
            [each[at] if at < len(each) else "" for each in (labels, *series)] for at in range(height)
        )


def _words(kind: str, text: str) -> Iterator[_Block]:
    if text.strip():
        yield {"type": kind, "text": text.strip()}


def _table(rows: Iterable[list[str]]) -> Iterator[_Block | None]:
    kept, cells = list[list[str]](), 0
    for row in rows:
        if (cells := cells + len(row)) > _MAX_TABLE_CELLS:
            yield None
            break
        kept.append(row)
    yield {"type": "table", "rows": kept}


def _embedded(content: bytes) -> _Block | None:
    try:
        picture = importlib.import_module("PIL.Image").open(io.BytesIO(content))
        picture.thumbnail((_PIXELS, _PIXELS))
        return _picture(picture.convert("RGBA"), "")
    except (OSError, ValueError):  # Such as a Windows metafile.
        return None


def _picture(picture: Any, text: str) -> _Block:
    picture.save(content := io.BytesIO(), "PNG", compress_level=3)
    return {"type": "picture", "base64": base64.b64encode(content.getvalue()).decode(), "text": text}
