"""Reads the text of a document that a cell wrote, so that the host can check the numbers in it."""

import importlib
import itertools
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from . import reading
from .names import natural_key, suffix_of

_MAX_CHARS = 100_000
_MAX_ROWS = 1000
_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_SLIDE_PART = re.compile(r"ppt/(slides/slide|notesSlides/notesSlide|charts/chart)\d*\.xml")


def read_deliverable(path: str) -> dict[str, str]:
    """Return `text`, the start of a document, with the cells of a table's row joined by ` | `."""
    read_lines = {".xlsx": _workbook_lines, ".pptx": _slide_lines}.get(suffix_of(path))
    try:
        text = "\n".join(read_lines(path)) if read_lines else reading.read(path, _MAX_CHARS).text
    except Exception:  # A reader may fail in any way on a damaged file.
        return {}
    return {"text": text[:_MAX_CHARS].encode(errors="replace").decode()}


def _workbook_lines(path: str) -> Iterator[str]:
    workbook = importlib.import_module("openpyxl").load_workbook(path, read_only=True, data_only=True)
    for sheet in workbook.worksheets:
        for row in itertools.islice(sheet.values, _MAX_ROWS):
            yield " | ".join(str(value) for value in row if value is not None)


def _slide_lines(path: str) -> Iterator[str]:
    """Yield the paragraphs, the tables' rows and the charts' points of the slides and their notes."""
    etree = importlib.import_module("lxml.etree")
    with zipfile.ZipFile(path) as archive:
        for name in sorted(filter(_SLIDE_PART.fullmatch, archive.namelist()), key=natural_key):
            for element in etree.fromstring(archive.read(name)).iter(f"{_DRAWING}p", "{*}tr", "{*}ser"):
                if element.tag == f"{_DRAWING}tr":
                    yield " | ".join(map(_text, element.iter("{*}tc")))
                elif element.tag != f"{_DRAWING}p":
                    labels = _points(element, "cat")
                    yield from (
                        f"{labels.get(at, '')} | {each}" for at, each in _points(element, "val").items()
                    )
                elif next(element.iterancestors("{*}tc"), None) is None:
                    yield _text(element)


def _text(element: Any) -> str:
    parts = element.iter(f"{_DRAWING}t", f"{_DRAWING}br", f"{_DRAWING}p")
    return "".join(part.text or " " for part in parts).strip()


def _points(series: Any, axis: str) -> dict[str, str]:
    return {point.get("idx"): point.findtext("{*}v") for point in series.iterfind(f"{{*}}{axis}//{{*}}pt")}
