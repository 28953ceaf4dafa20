"""Reads the sheets of a workbook into grids, with calamine."""

import contextlib
import functools
import io
import posixpath
import re
import zipfile
import zlib
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from ..grid import Grid
from ..report import TableError
from . import Reading, Sheet

# Office keeps an encrypted document in a stream of this name. In xls, a FILEPASS record follows the first.
_ENCRYPTED = re.compile(
    "EncryptedPackage".encode("utf-16-le") + rb"|\x09\x08\x10\0\0\x06\x05\0.{12}(\x86\0\0\0)?\x2f\0",
    re.DOTALL,
)
_XLS_1904 = b"\x22\0\x02\0\x01\0\x0e\0\x02\0"  # The record DATEMODE, set to 1, and the one after it.


def read_workbook(reading: Reading) -> list[Sheet]:
    """Return the sheets of an xlsx, xlsb, xls or ods file. Hidden ones are unlikely to be meant."""
    data = reading.source.read()[0]
    book = reading.stack.enter_context(_open(data))
    listed = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    read = functools.partial(_read_sheet, book, data, reading.rows)
    visible = calamine.SheetVisibleEnum.Visible
    return [
        Sheet(functools.partial(read, each.name), each.name, 2 * (each.visible != visible)) for each in listed
    ]


def _open(data: bytes, is_repacked: bool = False) -> Any:
    try:
        # From an open file, calamine goes by the content and not by the extension.
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    except calamine.CalamineError as error:
        problem = f"This is no workbook, or a damaged one ({error}). Save it again as xlsx."
    is_encrypted = _ENCRYPTED.search(data)
    if data.startswith(b"PK") and not is_repacked:
        # calamine refuses a zip whose two lists of entries differ, though only in their times.
        with contextlib.suppress(zipfile.BadZipFile, zlib.error, OSError, RuntimeError):
            with (
                zipfile.ZipFile(io.BytesIO(data)) as old,
                zipfile.ZipFile(packed := io.BytesIO(), "w") as new,
            ):
                for name in dict.fromkeys(old.namelist()):
                    new.writestr(name, old.read(name))
            return _open(packed.getvalue(), is_repacked=True)
    if is_encrypted or b"manifest:encryption-data" in data:
        problem = "The file is encrypted with a password. Save a copy without one."
    elif "WordDocument".encode("utf-16-le") in data:
        problem = "This is a Word document in the old format. Save it as docx."
    raise TableError(problem)


def _read_sheet(book: Any, data: bytes, rows: int | None, name: str) -> list[Grid]:
    xml, settings = _sheet_xml(data, name)
    try:
        sheet = book.get_sheet_by_name(name)
        cells: list[list[Any]] = sheet.to_python(skip_empty_area=False, nrows=rows and max(rows, 1000))
    except calamine.CalamineError as error:
        raise TableError(f"The sheet {name!r} is damaged ({error}). Save the workbook again.") from None
    height = sheet.end[0] + 1 if sheet.end else 0
    is_cut = height > len(cells)
    is_stale = settings.get("fullCalcOnLoad") in ("1", "true")
    formulas = _restore_unread_cells(xml, is_stale, cells, len(cells) if is_cut else None)
    grid = Grid.of_values(cells, formulas=formulas, rows_estimated=height if is_cut else None)
    grid.merged = [(*first, *last) for first, last in sheet.merged_cell_ranges or ()]
    grid.is_1904 = settings.get("date1904") in ("1", "true") or (not xml and _XLS_1904 in data)
    return [grid]


def _restore_unread_cells(
    xml: bytes, is_stale: bool, cells: list[list[Any]], height: int | None
) -> list[tuple[int, int]]:
    """Fill in the xlsx errors and uncalculated formulas that calamine omits. Return the formulas' places."""
    if not re.search(rb'[<:]f[ >/]|t="e"', xml):
        return []
    errors, formulas = {}, {}
    row = 0
    for _, line in ElementTree.iterparse(io.BytesIO(xml)):
        if not line.tag.endswith("}row"):
            continue
        row, column = int(line.get("r", row + 1)), 0
        if height and row > height:
            break
        for cell in line:
            column = _column_number(cell.get("r", "")) or column + 1
            formula, result = cell.findtext("{*}f"), cell.findtext("{*}v")
            if cell.get("t") == "e" and result:
                errors[row - 1, column - 1] = result
            elif formula is not None and (result != "" or cell.get("t") != "str"):
                formulas[row - 1, column - 1] = (f"={formula or '...'}", result)
        line.clear()
    # XlsxWriter saves 0 as every result, and asks the spreadsheet to calculate on opening.
    is_stale = is_stale and all(result in ("0", "", None) for _, result in formulas.values())
    unsolved = {place: formula for place, (formula, result) in formulas.items() if is_stale or not result}
    for (row, column), text in (errors | unsolved).items():
        cells += [[] for _ in range(row + 1 - len(cells))]
        cells[row] += [""] * (column + 1 - len(cells[row]))
        cells[row][column] = text
    return list(unsolved)


def _sheet_xml(data: bytes, sheet: str) -> tuple[bytes, dict[str, str]]:
    """Return an xlsx sheet's XML, and the workbook's settings for dates and calculation."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
            link = next(value for key, value in entry.items() if key.endswith("}id"))
            target = next(each.get("Target", "") for each in links if each.get("Id") == link)
            found = [*book.iterfind("{*}calcPr"), *book.iterfind("{*}workbookPr")]
            settings = {key: value for each in found for key, value in each.items()}
            return archive.read(posixpath.join("/xl", target).lstrip("/")), settings
    except (zipfile.BadZipFile, KeyError, StopIteration):  # xls, xlsb or ods
        return b"", {}


def _column_number(reference: str) -> int:
    number = 0
    for letter in reference.rstrip("0123456789"):
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
