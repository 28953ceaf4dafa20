"""Calculates a workbook, and writes the values beside its formulas. Every other byte of its parts is kept.

Only openpyxl and XlsxWriter wrote these parts, so patterns can read them.
"""

import functools
import importlib
import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from html import escape, unescape
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from .review import Columns, Review, Unsupported, column_number

_MAX_FORMULAS = 100_000  # The engine's own limit.
_MAX_REASONS, _MAX_NAMED = 5, 3
_FORMULA_CELL = re.compile(
    r'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"(?P<attributes>[^>]*)>'
    r"(?P<element><f(?P<options>[^>/]*)>(?P<formula>[^<]*)</f>)(?:<v ?/>|<v ?>(?P<value>[^<]*)</v>)?</c>"
)
_TYPE = re.compile(r' t="\w+"')
_AREA = r"\$?([A-Z]+)\$?(\d+)(?::\$?([A-Z]+)\$?(\d+))?"
_ZERO_CELL = re.compile(r'(<c r="([A-Z]+)(\d+)"(?: s="\d+")?>)<v>0</v>')
_SERIES = re.compile(rf"<c:f>(?P<sheet>[^<]+)!(?P<area>{_AREA})</c:f><c:(?P<kind>num|str)Cache>.*?Cache>")
_ZERO_POINT = re.compile(r'<c:pt idx="(\d+)"><c:v>0</c:v></c:pt>')
_RELATIONSHIP = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"

_Match = re.Match[str]
_Span = tuple[range, range]


class _Place(NamedTuple):
    sheet: str
    column: int
    row: int


_Values = dict[_Place, _Match | None]
"""For each formula, the engine's cell, or None if it gets no value."""


def store_values(path: str) -> dict[str, str]:
    """Replace the file with one that has the values. Return `report`, on the formulas that have none."""
    book = _Workbook(Path(path).read_bytes())
    book.clear_zeros()
    _replace(path, book.with_values({}))  # First, in case this process is stopped.
    if sum(xml.count("</f>") for xml in book.sheets.values()) > _MAX_FORMULAS:
        return {"report": f"No formula has a value, since there are more than {_MAX_FORMULAS:,}."}
    try:
        calculation = _Calculation(book)
    except Exception as error:  # The engine refuses a whole workbook, and has no class for that.
        reason = "some formulas refer to each other in a circle" if "#CIRC" in str(error) else str(error)
        return {"report": f"No formula has a value: {reason.rpartition('Unsupported feature: ')[2][:200]}."}
    _replace(path, book.with_values(calculation.values))
    return {"report": calculation.report()}


class _Workbook:
    """An archive, with the XML of its `sheets` by title, and the meanings of its `names` and tables."""

    def __init__(self, data: bytes) -> None:
        self._archive = archive = zipfile.ZipFile(io.BytesIO(data))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        parts = {link.get("Id"): "xl/" + link.attrib["Target"].removeprefix("/xl/") for link in links}
        root = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheets = root.iterfind(".//{*}sheet")
        self._titles = {parts[sheet.get(_RELATIONSHIP)]: sheet.attrib["name"] for sheet in sheets}
        self.sheets = {title: archive.read(part).decode() for part, title in self._titles.items()}
        self.names = defaultdict[str, list[str]](list)
        for name in root.iterfind(".//{*}definedName"):
            self.names[name.attrib["name"].lower()].append(name.text or "")
        self._tables = defaultdict[str, dict[str, _Span | None]](dict)
        for part, title in self._titles.items():
            if "<tablePart " in self.sheets[title]:
                targets = archive.read(part.replace("worksheets/", "worksheets/_rels/") + ".rels").decode()
                for file in re.findall(r"tables/\w+\.xml", targets):
                    table = ElementTree.fromstring(archive.read(f"xl/{file}")).attrib
                    quoted = title.replace("'", "''")
                    self.names[table["displayName"].lower()].append(f"'{quoted}'!{table['ref']}")
                    self._tables[title][table["displayName"]] = _span(table["ref"])

    def table_at(self, place: _Place) -> str:
        """Return the name of the table that a cell is in, or ""."""
        tables = self._tables[place.sheet].items()
        return next((name for name, at in tables if at and place.column in at[0] and place.row in at[1]), "")

    def formulas(self) -> Iterator[tuple[_Place, _Match]]:
        """Yield each cell that has a formula."""
        for title, xml in self.sheets.items():
            yield from ((_place(title, cell), cell) for cell in _FORMULA_CELL.finditer(xml))

    def clear_zeros(self) -> None:
        """Remove the zeros that XlsxWriter stores as a formula's value, and in an array's other cells."""
        for title, xml in self.sheets.items():
            if spans := [span for options in re.findall(r"<f ([^>]*)>", xml) if (span := _span(options))]:
                xml = _ZERO_CELL.sub(functools.partial(_without_zero, spans), xml)
            self.sheets[title] = xml.replace("</f><v>0</v>", "</f>")

    def with_values(self, values: _Values) -> bytes:
        """Return the archive, with these values in its cells and in its charts."""

        def with_value(place: _Place, cell: _Match) -> str:
            if not (found := values.get(place)):
                return cell[0]
            attributes = _TYPE.sub("", cell["attributes"]) + "".join(_TYPE.findall(found["attributes"]))
            return _cell(cell, attributes, f"{cell['element']}<v>{found['value'] or ''}</v>")

        every = functools.cache(lambda: {place: values.get(place) for place, _ in self.formulas()})
        return self.rewritten(with_value, lambda series: _with_points(series, every()))

    def rewritten(
        self, cell: Callable[[_Place, _Match], str], series: Callable[[_Match], str] | None = None
    ) -> bytes:
        """Return the archive, with each formula's `cell` and each chart's `series` replaced."""

        def content(part: str) -> str | bytes:
            if title := self._titles.get(part):
                return _FORMULA_CELL.sub(lambda found: cell(_place(title, found), found), self.sheets[title])
            data = self._archive.read(part)
            return (
                _SERIES.sub(series, data.decode()) if series and part.startswith("xl/charts/chart") else data
            )

        with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
            for part in self._archive.namelist():
                archive.writestr(zipfile.ZipInfo(part), content(part), zipfile.ZIP_DEFLATED)
        return written.getvalue()


class _Calculation:
    """The sound `values` of a workbook's formulas, and the reason why each other formula has none."""

    def __init__(self, book: _Workbook) -> None:
        self._texts, self._problems = dict[_Place, str](), dict[_Place, str]()
        self._readers = defaultdict[Columns, list[_Place]](list)
        self._unknown = set[Columns]()
        for place, cell in book.formulas():
            self._review(place, cell, book)
        engine = importlib.import_module("formualizer")
        calculated = engine.recalculate_xlsx_bytes(book.rewritten(self._for_engine))["bytes"]
        cells = dict(_Workbook(calculated).formulas())
        for place in self._texts:
            if (value := cells[place]["value"]) == "#VALUE!":  # Perhaps only in this engine.
                self._give_up(place, "gives #VALUE!; are its dates or numbers stored as text?")
            elif 't="e"' in cells[place]["attributes"]:
                self._problems[place] = f"gives {value}"
        self._give_up_dependents()
        self.values: _Values = {place: cell for place, cell in cells.items() if place not in self._problems}

    def report(self) -> str:
        """Name the formulas that have no value, by reason."""
        cells = defaultdict[str, list[str]](list)
        for place, reason in self._problems.items():
            cells[reason].append(f"{place.sheet}!{_letters(place.column)}{place.row}")
        parts = []
        for reason, names in list(cells.items())[:_MAX_REASONS]:
            more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
            parts.append(f"{', '.join(names[:_MAX_NAMED])}{more}: {reason}.".replace("?.", "?"))
        advice = "These formulas were saved with no value, so a preview shows none. Correct them if you can."
        return " ".join([*parts, advice]) if parts else ""

    def _review(self, place: _Place, cell: _Match, book: _Workbook) -> None:
        span, is_array = _span(cell["options"]), "array" in cell["options"]
        try:
            if "dataTable" in cell["options"]:
                raise Unsupported("is a data table, which is not calculated here")
            if span:
                raise Unsupported("fills several cells, which is not calculated here")
            formula, table = unescape(cell["formula"]), book.table_at(place)
            review = Review(formula, book.names, sheet=place.sheet, table=table, is_array=is_array)
        except (Unsupported, RecursionError) as error:
            reason = str(error) if isinstance(error, Unsupported) else "is nested too deeply"
            self._give_up(place, reason, len(span[0]) if span else 1)
            return
        self._texts[place] = review.text
        for columns in review.reads:
            self._readers[columns].append(place)

    def _for_engine(self, place: _Place, cell: _Match) -> str:
        return _cell(cell, "", f"<f>{escape(self._texts.get(place, 'NA()'), quote=False)}</f>")

    def _give_up(self, place: _Place, reason: str, width: int = 1) -> None:
        self._problems[place] = reason
        self._unknown.add(Columns(place.sheet.lower(), place.column, place.column + width - 1))

    def _give_up_dependents(self) -> None:
        """Give up each formula that reads an unknown column, however indirectly, as IFERROR hides errors."""
        done = set[Columns]()
        while pending := self._unknown - done:
            done |= pending
            for sheet, first, last in sorted(pending):
                for read in list(self._readers):
                    if read.sheet == sheet and read.first <= last and first <= read.last:
                        for place in self._readers.pop(read):
                            own = self._problems.get(place, "gives #N/A")  # As an unknown cell does.
                            self._give_up(
                                place, own.replace("gives #N/A", "may depend on a cell with no value")
                            )


def _place(sheet: str, cell: _Match) -> _Place:
    return _Place(sheet, column_number(cell["column"]), int(cell["row"]))


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column else ""


def _cell(original: _Match, attributes: str, content: str) -> str:
    return f'<c r="{original["column"]}{original["row"]}"{attributes}>{content}</c>'


def _span(text: str) -> _Span | None:
    """Return the columns and rows of the area in a text, if it has more than one cell."""
    if not (ends := re.search(_AREA, text)) or not ends[3] or ends.group(1, 2) == ends.group(3, 4):
        return None
    return range(column_number(ends[1]), column_number(ends[3]) + 1), range(int(ends[2]), int(ends[4]) + 1)


def _without_zero(spans: list[_Span], cell: _Match) -> str:
    is_inside = any(column_number(cell[2]) in across and int(cell[3]) in down for across, down in spans)
    return cell[1] if is_inside else cell[0]


def _with_points(series: _Match, values: _Values) -> str:
    """Correct a chart's copy of some cells, in which XlsxWriter has a zero for each formula."""
    sheet = unescape(series["sheet"]).strip("'").replace("''", "'")
    column, row, is_down = column_number(series[3]), int(series[4]), series[3] == series[5]

    def with_value(point: _Match) -> str:
        step = int(point[1])
        place = _Place(sheet, column, row + step) if is_down else _Place(sheet, column + step, row)
        if place not in values:
            return point[0]
        if not (found := values[place]) or (series["kind"] == "num" and 't="str"' in found["attributes"]):
            return ""
        return f'<c:pt idx="{step}"><c:v>{found["value"] or ""}</c:v></c:pt>'

    return _ZERO_POINT.sub(with_value, series[0])


def _replace(path: str, data: bytes) -> None:
    Path(f"{path}.new").write_bytes(data)
    os.replace(f"{path}.new", path)
