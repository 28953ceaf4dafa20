"""The text layer of a PDF, page by page."""

import importlib
import io
from collections.abc import Iterator
from typing import Any

from .blocks import Block, Unreadable

_NAMED_PAGES = 10


def pdf(data: bytes, warnings: list[str]) -> Iterator[Block]:
    pypdf = importlib.import_module("pypdf")
    without_text, pages = [], 0
    try:
        for pages, page in enumerate(pypdf.PdfReader(io.BytesIO(data)).pages, 1):
            if text := _text_of(page):
                yield Block(f"{text}\n\n", page=pages)
            else:
                without_text.append(pages)
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise Unreadable("It is encrypted. Save a copy without a password or restrictions.") from None
    if len(without_text) == pages:
        raise Unreadable("It has no readable text, as happens with a scan. Run it through OCR first.")
    if without_text:
        named = ", ".join(map(str, without_text[:_NAMED_PAGES]))
        more = len(without_text) - _NAMED_PAGES
        named += f" and {more} more" if more > 0 else ""
        warnings.append(f"Pages with no readable text (blank, or in need of OCR) were left out: {named}.")


def _text_of(page: Any) -> str:
    """Nothing, if over a tenth of the page would be glyph numbers that pass for characters."""
    garbled = 0

    def count(text: str, _matrix: object, _text_matrix: object, font: Any, _size: object) -> None:
        nonlocal garbled
        if font and font.get("/Encoding") in ("/Identity-H", "/Identity-V") and "/ToUnicode" not in font:
            garbled += len(text.strip())

    text: str = page.extract_text(visitor_text=count).strip()
    return "" if garbled * 10 > len(text) else text
