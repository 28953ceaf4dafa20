"""Reads the text of a document that a cell wrote, so that the host can check the numbers in it."""

import importlib
import itertools
import zipfile
from collections.abc import Iterator

from . import reading
from .names import suffix_of

_MAX_CHARS = 100_000
_MAX_ROWS = 1000
_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"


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
    etree = importlib.import_module("lxml.etree")
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.startswith("ppt/slides/slide"):
                for paragraph in etree.fromstring(archive.read(name)).iter(f"{_DRAWING}p"):
                    yield "".join(run.text or "" for run in paragraph.iter(f"{_DRAWING}t"))
