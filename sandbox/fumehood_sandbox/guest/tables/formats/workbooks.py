"""Reads one sheet of a workbook into a grid, with calamine."""

import io
import posixpath
import re
import zipfile
from typing import Any
from xml.etree import ElementTree

import python_calamine as calamine

from ..grid import Grid
from ..report import Note, TableError

_COVER_SHEET = re.compile(
    r"(?i)notes?|read ?me|cover|about|info|contents|instructions|.{0,4}说明|封面|目录|备注"
)


def read_workbook(
    path: str, sheet: str | int | None, rows: int | None, notes: list[Note]
) -> tuple[Grid, list[str], str]:
    """Return a sheet's grid, the names of all sheets, and the name of the sheet that was read."""
    try:
        # From an open file, calamine goes by the content and not by the extension.
        with open(path, "rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            listed = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
            names = [each.name for each in listed]
            if sheet is None:
                chosen = _first_table(book, listed, notes)
            else:
                chosen = book.get_sheet_by_name(find_sheet(names, sheet))
            cells: list[list[Any]] = chosen.to_python(skip_empty_area=False, nrows=rows and max(rows, 1000))
            merged = [(*first, *last) for first, last in chosen.merged_cell_ranges or ()]
    except calamine.PasswordError:
        raise TableError("The workbook has a password. Save a copy without one.") from None
    except calamine.CalamineError as error:
        raise TableError(f"This is no workbook, or a damaged one ({error}). Save it again as xlsx.") from None
    height = chosen.end[0] + 1 if chosen.end else 0
    is_cut = height > len(cells)
    formulas = _restore_unread_cells(path, chosen.name, cells, len(cells) if is_cut else None)
    grid = Grid.of_values(cells, merged=merged, formulas=formulas, rows_estimated=height if is_cut else None)
    return grid, names, chosen.name


def find_sheet(names: list[str], wanted: str | int) -> str:
    """Return the name of the sheet at a position, or with a name that matches apart from case and padding."""
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return names[wanted]
    alike = [name for name in names if name.strip().casefold() == str(wanted).strip().casefold()]
    if alike:
        return str(wanted) if wanted in alike else alike[0]
    raise TableError(f"There is no sheet {wanted!r}. Pass sheet= with one of {names}.")


def _first_table(book: Any, listed: list[Any], notes: list[Note]) -> Any:
    def is_unlikely(each: Any) -> tuple[bool, bool]:
        return each.visible != calamine.SheetVisibleEnum.Visible, bool(_COVER_SHEET.fullmatch(each.name))

    chosen, empty = None, set()
    for each in sorted(listed, key=is_unlikely):
        if chosen and chosen.start and any(is_unlikely(each)):
            break
        sheet = book.get_sheet_by_name(each.name)
        if sheet.start is None:
            empty.add(each.name)
        if chosen is None or chosen.start is None:
            chosen = sheet
        if sum(len(row) - row.count("") > 1 for row in sheet.to_python(nrows=50)) > 1:
            chosen = sheet
            break
    if chosen is None:
        raise TableError("The workbook has no sheet with cells.")
    if others := [each.name for each in listed if each.name not in (chosen.name, *empty)]:
        message = f"Read only the sheet {chosen.name!r}, of {len(listed)}."
        notes.append(Note("sheet", message, is_warning=True, fix=[{"sheet": name} for name in others[:20]]))
    return chosen


def _restore_unread_cells(
    path: str, sheet: str, cells: list[list[Any]], height: int | None
) -> list[tuple[int, int]]:
    """Fill in the xlsx errors and uncalculated formulas that calamine omits. Return the formulas' places."""
    xml, is_stale = _sheet_xml(path, sheet)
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
            elif formula is not None and (result or cell.get("t") != "str"):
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


def _sheet_xml(path: str, sheet: str) -> tuple[bytes, bool]:
    """Return an xlsx sheet's XML, and whether the workbook asks to be calculated again."""
    try:
        with zipfile.ZipFile(path) as archive:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
            link = next(value for key, value in entry.items() if key.endswith("}id"))
            target = next(each.get("Target", "") for each in links if each.get("Id") == link)
            is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
            return archive.read(posixpath.join("/xl", target).lstrip("/")), is_stale
    except (zipfile.BadZipFile, KeyError, StopIteration):  # xls, xlsb or ods
        return b"", False


def _column_number(reference: str) -> int:
    number = 0
    for letter in reference.rstrip("0123456789"):
        number = number * 26 + ord(letter) - ord("A") + 1
    return number
