"""Reads the labels of a table's cells, and finds the tables in printed text."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from .labels import NAMING_COLUMN, YEAR, Axis, Label, Position, are_typed

SERIES_FOOTER = re.compile(r"(?:Freq: [\w-]+, )?(?:Name: (.*?), )?(?:Length: \d+, )?dtype: .*")
INDEX_NAMES = re.compile(r"\w+(?: {2,}\w+)* *")
"""The line that pandas prints above a Series."""
ASSIGNMENT = re.compile(r"[^\W\d]\"?[:=：] *[-+$¥]?\d")

_VALUE = re.compile(
    r"\(?[-+]?(?:[$€£¥] *)?-?[\d.][\d,.]*(?:e[-+]?\d+|/[\d,]+)? ?[%)kKMB万亿元起人次条件单个套家名笔台]{0,2}"
)
_EMPTY = re.compile(r"|nan|nat|<na>|null|none|-?inf|[-.·…>]+", re.IGNORECASE)
_RULE = re.compile(r"(?=.*?[-=─]{2})[-=_+|:─│┌┐└┘├┤┬┴┼ ]+")
_DUCKDB_TYPES = re.compile(
    r"│(?: +(?:varchar|double|float|u?int\d+|boolean|date|(?:timest|decimal|enum)\S*) +│)+"
)
_WORDS_AND_VALUE = re.compile(r"[\u4e00-\u9fff]\d")
_NOT_CSV = re.compile(r", |\s\s|[:=]\s|[{\[]")
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d{3}(?!\d))")
_MAX_HEADER_LINES = 4

_Cells = dict[int, list[tuple[int, str]]]
"""The offset and the text of each cell, by the number of its line."""


class Table:
    """Rows of text under headings. The columns that hold no amounts label the rows."""

    def __init__(
        self,
        headings: Sequence[str],
        rows: Sequence[Sequence[str]],
        index_columns: int,
        pivot: str,
        code: str,
    ) -> None:
        """`pivot` names the column whose values are the headings, if any. `code` printed the table."""
        self._headings, self._rows = headings, rows
        columns = list(zip(*rows, strict=False))[: len(headings)]
        named = [
            at
            for at, cells in enumerate(columns)
            if at < index_columns
            or NAMING_COLUMN.fullmatch(headings[at])
            or (at == 0 and (all(map(YEAR.fullmatch, cells[:2])) or _count_up(cells)))
            or not _are_values(cells)
        ]
        amounts = [at for at in range(len(columns)) if at not in named]
        names = {at: headings[at] for at in named}
        # A transposed table has the code's measures as rows, and the name of its headings in the corner.
        if (
            named == [0]
            and are_typed(columns[0], code)
            and not are_typed(headings[1:], code)
            and len(amounts) > 1
        ):
            pivot, names[0] = pivot or names[0], ""
        values = columns[amounts[0]] if amounts else ()
        self._axes = {at: Axis(name, columns[at], values, code, are_rows=True) for at, name in names.items()}
        self._columns = Axis(pivot, (headings[at] for at in amounts), (rows[0][at] for at in amounts), code)

    def position(self, row: int, column: int) -> Position:
        """Return the labels of a cell."""
        cells = self._rows[row]
        labels = [Label(axis, cells[at]) for at, axis in self._axes.items() if at != column]
        # Where each row is a measure, as in a single record, it is a column's numbers that belong together.
        is_record = bool(labels) and not any(label.axis.names_things for label in labels)
        group = (self, "column", column) if is_record else (self, "row", row)
        if column not in self._axes:
            names = " ".join(self._headings[at] for at in self._axes)
            return Position((*labels, Label(self._columns, self._headings[column])), names, group)
        if not _VALUE.fullmatch(cells[column]):
            return Position(context=cells[column], is_in_name=True)
        return Position((), " ".join([self._headings[column], *(each.text for each in labels)]), group)


class PrintedTable:
    """A table whose lines are aligned, as pandas prints them, or divided by bars, tabs or commas."""

    def __init__(self, cells: _Cells, above: str, below: str, code: str) -> None:
        """`above` and `below` are the lines around it, which name the columns of a Series."""
        self._cells = cells
        rows = [[text.strip() for _, text in line] for line in cells.values()]
        lines = list(cells)
        is_ruled_off = len(lines) > 2 and lines[1] - lines[0] > lines[2] - lines[1]
        count = _count_header_lines(rows) or int(is_ruled_off)
        header, body = rows[:count], rows[count:]
        self._row_of = {line: at - count for at, line in enumerate(cells)}
        # pandas leaves the corner blank above an index, or puts the index's names on a line of their own.
        index, pivot = int(not header or not header[0][0]), ""
        if len(header) > 1 and not header[-1][-1]:
            index, pivot, header[-2][0] = max(sum(map(bool, header[-1])), 1), header[-2][0], ""
        header[:-2] = [row[:index] + _filled(row[index:]) for row in header[:-2]]
        columns = list(zip(*body, strict=True))
        outer = max(index, next((at for at, each in enumerate(columns) if _are_values(each)), 0))
        body = list(map(list, zip(*map(_filled, columns[:outer]), *columns[outer:], strict=True)))
        headings = [" ".join(filter(None, each)) for each in zip(*header, strict=True)]
        if not header:
            names, footer = (
                above.split() if INDEX_NAMES.fullmatch(above) else [],
                SERIES_FOOTER.fullmatch(below),
            )
            headings = [*[*names, *[""] * len(columns)][: len(columns) - 1], (footer and footer[1]) or ""]
        self._table = Table(headings, body, index, pivot, code)

    def position(self, line: int, offset: int) -> Position:
        """Return the labels of the cell at an offset in one of the lines."""
        if self._row_of.get(line, -1) < 0:
            return Position(row=self)
        column = bisect_right(self._cells[line], offset, key=lambda cell: cell[0]) - 1
        return self._table.position(self._row_of[line], max(column, 0))


def find_table(lines: Sequence[str], at: int, code: str) -> tuple[range, PrintedTable | None]:
    """Return the lines that have the same layout as this one, and their table if they are one."""
    if _RULE.fullmatch(lines[at]):
        return range(at, at + 1), None
    separator = next((each for each in "│|\t" if each in lines[at]), "")
    if not separator and "," in lines[at] and not _NOT_CSV.search(lines[at]):
        separator = ","
    span = range(_reach(lines, at, -1, separator), _reach(lines, at, 1, separator) + 1)
    if not separator and len(span) > 3 and _is_stray(lines[span[-1]], lines[span.start : span[-1]]):
        span = range(at, at + 1) if at == span[-1] else span[:-1]
    filled = ((line, lines[line]) for line in span if lines[line].strip())
    rows = {
        line: text for line, text in filled if not (_RULE.fullmatch(text) or _DUCKDB_TYPES.fullmatch(text))
    }
    if len(rows) < 2 or any(map(ASSIGNMENT.search, rows.values())):
        return span, None
    cells = _divided_cells(rows, separator) if separator else _aligned_cells(rows)
    last = cells[max(cells)] if cells else []
    if len(last) < 2 or not any(_VALUE.fullmatch(text.strip()) for _, text in last):
        return span, None
    above, below = (lines[line] if 0 <= line < len(lines) else "" for line in (span.start - 1, span.stop))
    # Lines that are not padded can be equally long by chance, among others of the same kind.
    is_like_a_row = (
        len(each.split()) == len(last) and _VALUE.fullmatch(each.split()[-1]) for each in (above, below)
    )
    if not separator and len(last) > 2 and len(rows) < 4 and any(is_like_a_row):
        return span, None
    shape, *others = set(map(_shape, rows.values()))
    if not (separator or others) and shape.strip("0") and shape in (_shape(above), _shape(below)):
        return span, None
    return span, PrintedTable(cells, above, below, code)


def _shape(line: str) -> str:
    """Return what follows a line's name, with a 0 for each number."""
    return re.sub(r"^\D*|[\s,\]]", "", re.sub(r"-?\d[\d,.]*", "0", line))


def _is_stray(line: str, above: Sequence[str]) -> bool:
    """Tell whether a line runs across a gap between the columns above it, and so is as long by chance."""
    return any(" " not in line[slice(*gap.span())] for gap in re.finditer("(?<=x)  +(?=x)", _ink(above)))


def _ink(lines: Iterable[str]) -> str:
    """Return a line that is blank where all these lines are."""
    return "".join(" " if set(column) == {" "} else "x" for column in zip(*filter(None, lines), strict=True))


def _reach(lines: Sequence[str], at: int, step: int, separator: str) -> int:
    """Return the last line in one direction with the same layout. An empty line may come before a row."""
    edge = at
    while 0 <= (line := edge + step) < len(lines):
        if not lines[line] and 0 < line < len(lines) - 1 and re.search(r"\d\.\d", lines[line + 1]):
            line += step
        text = lines[line]
        if separator:
            is_alike = text.count(separator) == lines[at].count(separator) or bool(_RULE.fullmatch(text))
        else:
            is_alike = len(text) == len(lines[at]) and not (
                text.startswith("==") or SERIES_FOOTER.fullmatch(text)
            )
        if not is_alike or ASSIGNMENT.search(text) or (separator == "," and _NOT_CSV.search(text)):
            break
        edge = line
    return edge


def _divided_cells(rows: dict[int, str], separator: str) -> _Cells:
    if separator == "," and not any(map(_SEPARATING_COMMA.search, rows.values())):
        return {}
    sign = re.escape(separator)
    piece = re.compile(rf'(?:^|(?<={sign}))(?:"[^"]*"|[^{sign}]*)')
    cells = {line: [(each.start(), each[0]) for each in piece.finditer(text)] for line, text in rows.items()}
    if all(text.strip().startswith(separator) and text.strip().endswith(separator) for text in rows.values()):
        cells = {line: each[1:-1] for line, each in cells.items()}
    return cells if len(set(map(len, cells.values()))) == 1 else {}


def _aligned_cells(rows: dict[int, str]) -> _Cells:
    """Cut lines where all of them are blank. Words that stand over no cell join the next heading."""
    lines = list(rows.values())
    filled = _ink(lines)
    runs = (
        run
        for run in re.finditer("x+", filled)
        if any(line[slice(*run.span())].strip(" $€£¥") for line in lines[1:])
    )
    edges = [0, *[run.end() for run in runs][:-1], len(filled)]
    # Sentences of one pattern can be equally long too, but they repeat their words.
    columns = [{line[start:end].strip() for line in lines} for start, end in pairwise(edges)]
    if any(len(texts) == 1 and any(map(str.isalpha, min(texts))) for texts in columns):
        return {}
    if any(all(map(_WORDS_AND_VALUE.search, texts)) for texts in columns[1:]):
        return {}
    return {at: [(start, text[start:end]) for start, end in pairwise(edges)] for at, text in rows.items()}


def _count_header_lines(rows: list[list[str]]) -> int:
    for at, row in enumerate(rows[: _MAX_HEADER_LINES + 1]):
        if at and not row[-1] and row[0] and not any(map(_VALUE.fullmatch, row)) and rows[-1][-1]:
            return at + 1
    if not rows[0][0] and rows[1][0]:
        return 1
    has_amount = (any(_VALUE.fullmatch(cell) and not YEAR.fullmatch(cell) for cell in row) for row in rows)
    count = next((at for at, found in enumerate(has_amount) if found), 0)
    return count if count <= _MAX_HEADER_LINES else 1


def _are_values(cells: Iterable[str]) -> bool:
    filled = [cell for cell in cells if not _EMPTY.fullmatch(cell)]
    return sum(bool(_VALUE.fullmatch(cell)) for cell in filled) * 2 > len(filled)


def _count_up(cells: Sequence[str]) -> bool:
    """Tell whether a column counts up by one, as hours or sizes do."""
    is_whole = len(cells) > 3 and all(cell.isdecimal() and len(cell) < 5 for cell in cells)
    return is_whole and all(int(after) - int(before) == 1 for before, after in pairwise(cells))


def _filled(cells: Iterable[str]) -> list[str]:
    """Repeat each label over the blanks after it, as pandas leaves them in a MultiIndex."""
    return list(accumulate(cells, lambda last, cell: cell or last, initial=""))[1:]
