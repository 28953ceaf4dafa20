"""Works out the labels of a printed number: its row and column, its key, or the words before it.

Text is read only around the numbers that an answer might rest on, so a long output costs little.
"""

import functools
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, takewhile
from operator import attrgetter
from typing import NamedTuple

from .labels import YEAR, Axis, Label, Position
from .numerals import Numeral
from .tables import ASSIGNMENT, INDEX_NAMES, SERIES_FOOTER, PrintedTable, find_table

_AFTER_NAME = re.compile(r"[.)] |[月年日号点班岁周、]")
_OUTER_KEY = re.compile(r"^.*\{|^[A-Z]\w+\(")
_START = attrgetter("start")
_LIST_KEY = re.compile(r"\w\W{0,3}\[\s*\Z")
_COLON = re.compile("[:：]")
_WRAPPER = re.compile(r"\b(?:np\.\w+|Decimal|Timestamp|Period|array)\(([^()\n]{0,200})\)")
_RECORD = re.compile(r".+?(?:[}\]),],? (?=[(\[{])|[}\]],|\),(?=\()|[;；]|\Z)")
_END_OF_NAME = re.compile(r"[:：=]| -+>? ")
_PUNCTUATION = " \t,，、;；:：=|()（）[]{}'\"*#>-"
_MAX_LABEL_CHARS = 120


class PrintedText:
    """Printed text, read as tables where its lines are aligned or delimited, and else as keys and values."""

    def __init__(self, text: str, numbers: Sequence[Numeral], code: str) -> None:
        self._text, self._numbers, self._code = text, numbers, code
        self._lines = text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self._tables: dict[int, PrintedTable | None] = {}

    def position(self, offset: int) -> Position:
        """Return the labels of the number at an offset."""
        line = bisect_right(self._starts, offset) - 1
        if table := self._table_at(line):
            return table.position(line, offset - self._starts[line])
        name = self._lines[line][max(offset - self._starts[line] - 30, 0) :][:60]
        # An item of a list such as 120,345 has the labels of the whole.
        whole = self._numbers[max((at := bisect_right(self._numbers, offset, key=_START)) - 1, 0) : at]
        offset = whole[0].start if whole and whole[0].start <= offset < whole[0].end else offset
        return self._keyed.get(offset) or Position(context=name, is_in_name=True)

    def headings(self) -> list[tuple[int, str]]:
        """Return the offset and text of each line that titles what follows it."""
        lines = enumerate(line.strip(_PUNCTUATION) for line in self._lines)
        return [
            (self._starts[at], text)
            for at, text in lines
            if 0 < len(text) <= _MAX_LABEL_CHARS and self._is_heading(at)
        ]

    def _is_heading(self, at: int) -> bool:
        line = self._lines[at]
        if self._values_in(*self._starts[at : at + 2]) and not self._is_above_indent(at):
            return False
        if not any(map(str.isalnum, line)):
            return False
        is_of_series = SERIES_FOOTER.fullmatch(line) or (
            INDEX_NAMES.fullmatch(line) and self._table_at(at + 1)
        )
        return not (is_of_series or self._table_at(at))

    def _is_above_indent(self, at: int) -> bool:
        """Tell whether a line such as "Shop 2" stands above indented lines, or ends in a colon."""
        line, below = [*self._lines[at : at + 2], "", ""][:2]
        is_above = (
            below.startswith("  ")
            and not line.startswith(" ")
            and len(line.split()) < 3
            and not ASSIGNMENT.search(line)
        )
        return is_above or line.endswith((":", "：", "==", "--"))

    def _table_at(self, line: int) -> PrintedTable | None:
        if line not in self._tables and line < len(self._lines):
            span, table = find_table(self._lines, line, self._code)
            self._tables.update(dict.fromkeys(span, table))
        return self._tables.get(line)

    def _values_in(self, start: int, end: int) -> list[Numeral]:
        """Return the numbers in a span, but not those that are part of a name, as in `Class 1: 0.6`."""
        first, last = (bisect_right(self._numbers, at - 1, key=_START) for at in (start, end))
        colon = _COLON.search(self._text, start, end)
        is_name = colon and last > first and self._numbers[last - 1].end > colon.end()
        name_end = (
            colon.start()
            if colon and is_name and not re.search(r"[,，;=|]|\S  ", self._text[start : colon.start()])
            else 0
        )
        return [
            each
            for each in self._numbers[first:last]
            if each.start >= name_end
            and not (each.start == start and last > first + 1 and _AFTER_NAME.match(self._text, each.end))
            and not (YEAR.fullmatch(each.digits) and self._is_year(each, end))
        ]

    def _is_year(self, numeral: Numeral, end: int) -> bool:
        before = self._text[max(numeral.start - 2, 0) : numeral.start].rstrip()
        is_assigned = before.endswith((":", "=", "：", "/"))
        return not is_assigned and bool(self._text[numeral.end : end].strip())

    @functools.cached_property
    def _keyed(self) -> dict[int, Position]:
        """The positions of the numbers outside tables, by offset."""
        text = _WRAPPER.sub(lambda found: f"{found[1]} ".rjust(len(found[0])), self._text)
        positions: dict[int, Position] = {}
        records: list[_Record] = []
        for at, line in enumerate([*self._lines, ""]):
            spans = (
                ()
                if self._table_at(at) or self._is_above_indent(at)
                else _RECORD.finditer(text, self._starts[at], self._starts[at] + len(line))
            )
            found = [_Record.read(text, *each.span(), self._values_in(*each.span())) for each in spans]
            records += [each for each in found if each.offsets]
            if not any(each.offsets for each in found):
                positions |= _label_records(records, self._code)
                records = []
        return positions


class _Record(NamedTuple):
    """A line, or one dict or tuple in a line, with the words before and after each of its numbers."""

    offsets: list[int]
    values: list[str]
    keys: list[str]
    text: str
    is_dict: bool

    @classmethod
    def read(cls, text: str, start: int, end: int, values: list[Numeral]) -> "_Record":
        edges = [start, *(edge for each in values for edge in (each.start, each.end)), end]
        gaps = [
            text[first:last][-_MAX_LABEL_CHARS:] for first, last in zip(edges[::2], edges[1::2], strict=True)
        ]
        keys = [gaps[0]]
        for gap in gaps[1:]:
            # In "57 orders, mean 3.2", the words before the comma belong to the number before them.
            unit, key = [*re.split(r"[,，|()（）]|\s{2,}", gap, maxsplit=1), ""][:2]
            if _END_OF_NAME.search(unit) or (unit == gap and len(keys) < len(values)):
                unit, key = "", gap
            keys[-1:] = [f"{keys[-1]} {unit}", key]
        # The items of a list share its key.
        for at in range(1, len(keys)):
            keys[at] = keys[at - 1] if _LIST_KEY.search(keys[at - 1]) and not keys[at].strip() else keys[at]
        keys = [" ".join(key.strip(_PUNCTUATION).replace("'", "").replace('"', "").split()) for key in keys]
        return cls(
            [each.start for each in values],
            [text[each.start : each.end] for each in values],
            keys[: len(values)],
            " ".join(gaps)[:_MAX_LABEL_CHARS],
            any(gap.rstrip().endswith(("':", '":')) for gap in gaps),
        )


def _label_records(records: list[_Record], code: str) -> dict[int, Position]:
    """Label the numbers of neighbouring records. Those with the same keys after the first are a table."""
    shapes: dict[tuple[str, ...], list[_Record]] = defaultdict(list)
    for record in records:
        shapes[tuple(record.keys[1:])].append(record)
    # A record that only lacks the last values, such as a first month's growth, is a row too.
    widest = max(shapes, key=lambda keys: len(shapes[keys]) * bool(keys), default=())
    for keys in [keys for keys in shapes if keys != widest and keys == widest[: len(keys)]]:
        ending = shapes[widest][0].keys[0][-2:]
        if len(shapes[keys]) < len(shapes[widest]) and all(
            each.keys[0].endswith(ending) for each in shapes[keys]
        ):
            shapes[widest] += shapes.pop(keys)
    positions, loose = {}, []
    for keys, alike in shapes.items():
        if not keys or len(alike) == 1:
            loose += alike
            continue
        words = [re.split(r"(?<=[\s:：,，{])", record.keys[0])[::-1] for record in alike]
        shared = [each[0] for each in takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False))]
        names = ["".join(each[len(shared) :][::-1]).strip(_PUNCTUATION) for each in words]
        headings = ["".join(shared[::-1]).strip(_PUNCTUATION), *keys]
        rows = Axis("", names, (each.values[0] for each in alike), "", are_rows=True)
        columns = Axis("", headings, alike[0].values, code)
        for record, name in zip(alike, names, strict=True):
            for offset, heading in zip(record.offsets, headings, strict=False):
                positions[offset] = Position(
                    (Label(rows, name), Label(columns, heading)), "", record.offsets[0]
                )
    for is_dict in (True, False):
        positions |= _label_by_keys([record for record in loose if record.is_dict == is_dict], code)
    return positions


def _label_by_keys(records: list[_Record], code: str) -> dict[int, Position]:
    """Label each number of some records by its own key, among all their keys."""
    keys = [[_OUTER_KEY.sub("", key) for key in record.keys] for record in records]
    values = [value for record in records for value in record.values]
    are_rows = len(values) == len(records) or records[0].is_dict
    axis = Axis("", (key for each in keys for key in each), values, code, are_rows=are_rows)
    return {
        offset: Position((Label(axis, key),), record.text, record.offsets[0] if axis.names_things else axis)
        for record, each in zip(records, keys, strict=True)
        for offset, key in zip(record.offsets, each, strict=True)
    }
