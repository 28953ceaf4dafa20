"""The outputs that can serve as evidence, each with an index of the numbers in it."""

import functools
import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple, Self

from fumehood_sandbox.items import TableItem, chart_summary
from fumehood_sandbox.result import Result

from . import incidental
from .labels import Axis, Label, Position
from .layouts import PrintedText
from .numerals import POWERS, Numeral, numerals, plain
from .tables import Table
from .terms import words

QUESTION = "question"
"""The id of the source that holds the user's questions."""
PROFILE = "profile"
"""The id of a source that holds the profiles of attached files."""

_YEAR_OF_DATE = re.compile(r"\b(?:19|20)\d\d(?=[-/]\d)")
_CORNER = re.compile(r"(\w+)  +\S[^\n]*\n\S[^\n]* \n")
_MAX_LINE_CHARS = 200
_ROUNDED_IN_TEXT = re.compile(r"-?\d\.\d+e\+\d+|\[\d+ rows x \d+ columns\]|Length: \d+|\d+ rows")
_SCALES = {
    3: r"thousand|千|\b1e\+?0?3\b|/ ?1[_,]?000\b",
    4: r"[万萬]|\b1e\+?0?4\b|/ ?10[_,]?000\b",
    6: r"million|百万|\b1e\+?0?6\b|\b1[_,]?000[_,]?000\b|10 ?\*\* ?6|[$_(]m\b",
    8: r"[亿億]|\b1e\+?0?8\b|\b100[_,]?000[_,]?000\b",
    9: r"billion|\b1e\+?0?9\b|\b1(?:[_,]?000){3}\b|10 ?\*\* ?9|[$_(]bn?\b",
}


@dataclass(frozen=True)
class Source:
    """The output of a cell or a direct tool call, under the call's id; or the profile of some files."""

    id: str
    code: str
    """The Python code that the model wrote, or the arguments of its call as a Python literal."""
    output: str
    items: Mapping[int, str | TableItem] = field(default_factory=dict, hash=False)
    """The texts and tables that `output` joins, by their position in the cell's outputs."""

    @functools.cached_property
    def numbers(self) -> "NumberIndex":
        """Return the index of the output's numbers. It is built once, however many answers follow."""
        return NumberIndex(self.items or {0: self.output}, self.code)

    @classmethod
    def from_cell(cls, id: str, code: str, result: Result) -> Self:
        """Build a source from the text and the tables that a cell showed, and the error that it raised."""
        items: dict[int, str | TableItem] = {}
        for at, item in enumerate(result.outputs):
            if item.type == "table":
                items[at] = item
            elif item.type == "text" and not item.is_progress:
                items[at] = item.text
            elif item.type == "chart" and (summary := chart_summary(item.data)):
                # The first line holds the titles, whose numbers are checked and so are no evidence.
                titles, _, values = summary.partition("\n")
                items[at] = re.sub(r"\d", " ", titles) + f"\n{values}"
        # With any other status, the message is fumehood's own and only quotes a limit.
        if result.error and result.status == "error":
            items[len(result.outputs)] = result.error.message
        return cls(id, code, "\n".join(getattr(each, "text", each) for each in items.values()), items)

    @classmethod
    def from_call(cls, id: str, tool: str, arguments: str, output: str) -> Self:
        """Build a source from a direct tool call. Its arguments count as typed, as tools may echo them."""
        try:
            given = json.loads(arguments, strict=False)
            given = json.loads(given, strict=False) if isinstance(given, str) else given
            return cls(id, str(given["expression"]) if tool == "calculate" else repr(given), output)
        except (ValueError, TypeError, KeyError, RecursionError):
            return cls(id, repr(arguments), output)


class Place(NamedTuple):
    """Where a number is printed: the position of an output, and offsets in its text."""

    item: int
    start: int
    end: int


class PrintedNumber(NamedTuple):
    """A number in an output, and every place where it appears."""

    size: Decimal
    sign: str
    power: int
    """The unit's power of ten. A positive power is already applied to `size`; that of % or ‰ is not."""
    is_whole: bool
    is_money: bool
    places: list[Place]


class _TextOutput:
    """Printed text and its numbers."""

    def __init__(self, text: str, code: str) -> None:
        self.text, self._plain, self._code = text, plain(text), code
        self._numerals = list(numerals(incidental.hide_in_output(self._plain)))

    def numerals(self) -> Iterator[Numeral]:
        for numeral in self._numerals:
            yield numeral
            if " " in numeral.digits or ("," in numeral.digits and _may_be_list(numeral, self._plain)):
                yield from numeral.parts()
        for year in _YEAR_OF_DATE.finditer(self._plain):
            yield Numeral(*year.span(), year[0], "", 0, "")

    @functools.cached_property
    def _layout(self) -> PrintedText:
        return PrintedText(incidental.hide_notes(self._plain).replace("\0", " "), self._numerals, self._code)

    def position(self, offset: int) -> Position:
        return self._layout.position(offset)

    def headings(self) -> list[tuple[int, str]]:
        return self._layout.headings()

    def cell_at(self, offset: int) -> tuple[int, int] | None:
        return None


class _TableOutput(_TextOutput):
    """A table that came as data. Its text has one cell on each line, to be searched like any other."""

    def __init__(self, table: TableItem, code: str) -> None:
        self._width = len(table.columns)
        rows = [["" if cell is None else " ".join(str(cell).split()) for cell in row] for row in table.rows]
        cells = [cell for row in rows for cell in row]
        self._starts = list(accumulate((len(cell) + 1 for cell in cells), initial=0))
        # pandas prints the name of a pivot table's headings in its corner.
        corner = _CORNER.match(table.text)
        pivot = (
            corner[1]
            if corner and table.index_columns and corner[1] not in table.columns[table.index_columns :]
            else ""
        )
        self._table = functools.cache(lambda: Table(table.columns, rows, table.index_columns, pivot, code))
        super().__init__("\n".join([*cells, *table.columns, *_ROUNDED_IN_TEXT.findall(table.text)]), code)

    def position(self, offset: int) -> Position:
        cell = self.cell_at(offset)
        return self._table().position(*cell) if cell else Position(context="rows columns count", row=self)

    def headings(self) -> list[tuple[int, str]]:
        return []

    def cell_at(self, offset: int) -> tuple[int, int] | None:
        at = bisect_right(self._starts, offset) - 1
        return divmod(at, self._width) if at < len(self._starts) - 1 else None


class NumberIndex:
    """The numbers in the outputs of one source, sorted by absolute value."""

    def __init__(self, items: Mapping[int, str | TableItem], code: str) -> None:
        self._outputs = {
            at: _TextOutput(item, code) if isinstance(item, str) else _TableOutput(item, code)
            for at, item in items.items()
        }
        places = defaultdict(list)
        for at, output in self._outputs.items():
            for each in output.numerals():
                places[each[2:]].append(Place(at, each.start, each.end))
        numbers = (n for form, where in places.items() for n in _printed_values(Numeral(0, 0, *form), where))
        self._numbers = sorted(numbers, key=attrgetter("size"))

    def __len__(self) -> int:
        return len(self._numbers)

    def between(self, low: Decimal, high: Decimal) -> Iterator[PrintedNumber]:
        """Yield the numbers whose absolute value is from `low` to `high`, inclusive."""
        for index in range(bisect_left(self._numbers, low, key=attrgetter("size")), len(self._numbers)):
            if self._numbers[index].size > high:
                return
            yield self._numbers[index]

    def position(self, place: Place) -> Position:
        """Return the labels of the number at a place, with the last heading that was printed above it."""
        position = self._outputs[place.item].position(place.start)
        starts, labels = self._headings
        above = bisect_right(starts, place[:2])
        return position._replace(labels=position.labels + tuple(labels[max(above - 1, 0) : above]))

    def cell_at(self, place: Place) -> tuple[int, int] | None:
        """Return the row and the column of a place, if it is in a table that came as data."""
        return self._outputs[place.item].cell_at(place.start)

    def split_line(self, place: Place) -> tuple[str, str, str]:
        """Return the number at a place as it is printed, between the two other parts of its line or cell."""
        text, start = self._outputs[place.item].text, max(place.start - _MAX_LINE_CHARS, 0)
        before, after = text[start : place.start], text[place.end : place.end + _MAX_LINE_CHARS]
        return before.rpartition("\n")[2], text[place.start : place.end], after.partition("\n")[0]

    @functools.cached_property
    def _headings(self) -> tuple[list[tuple[int, int]], list[Label]]:
        found = {(at, start): text for at, each in self._outputs.items() for start, text in each.headings()}
        axis = Axis("", found.values(), (), "", are_rows=all(len(words(text)) < 4 for text in found.values()))
        return list(found), [Label(axis, text) for text in found.values()]


def mentions_scale(text: str, power: int) -> bool:
    """Tell whether the text suggests that figures are already divided by 10**power, as "in millions" does."""
    return power in _SCALES and bool(re.search(_SCALES[power], text, re.IGNORECASE))


def _may_be_list(numeral: Numeral, text: str) -> bool:
    """Tell whether `120,345` may be two numbers, as it is in a line of CSV or of compact JSON."""
    after = text[numeral.end : numeral.end + 2]
    is_after_item = text[numeral.start - 1 : numeral.start] in (",", "[")
    is_before_item = after[:1] == "," and bool(after[1:].strip())
    return is_after_item or is_before_item or not numeral.has_groups_of_three()


def _printed_values(numeral: Numeral, places: list[Place]) -> Iterator[PrintedNumber]:
    power, sign = POWERS.get(numeral.unit, 0), numeral.sign or "+"
    is_whole = numeral.digits.isdigit() and not numeral.exponent
    for size in numeral.values():
        yield PrintedNumber(size, sign, min(power, 0), is_whole, numeral.is_money, places)
        if power > 0:
            yield PrintedNumber(size.scaleb(power), sign, power, is_whole, numeral.is_money, places)
