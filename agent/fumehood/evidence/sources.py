"""The outputs that can serve as evidence, each with an index of the numbers in it."""

import functools
import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple, Self

from fumehood_sandbox.result import Result

from . import incidental
from .numerals import POWERS, Numeral, numerals, plain

QUESTION = "question"
"""The id of the source that holds the user's questions."""
PROFILE = "profile"
"""The id of a source that holds the profiles of attached files."""

_YEAR_OF_DATE = re.compile(r"\b(?:19|20)\d\d(?=[-/]\d)")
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

    @functools.cached_property
    def numbers(self) -> "NumberIndex":
        """Return the index of the output's numbers. It is built once, however many answers follow."""
        return NumberIndex(self.output)

    @classmethod
    def from_cell(cls, id: str, code: str, result: Result) -> Self:
        """Build a source from all the text that a cell printed, displayed or raised."""
        displays = [each for each in result.displays if not any(kind.startswith("image/") for kind in each)]
        texts = [str(each.get("text/markdown") or each.get("text/plain", "")) for each in displays]
        shown = [text for text in texts if text != result.text]
        # With any other status, the message is fumehood's own and only quotes a limit.
        error = result.error.message if result.error and result.status == "error" else ""
        outputs = [result.stdout, result.stderr, *shown, result.text, error]
        return cls(id, code, "\n".join(filter(None, outputs)))

    @classmethod
    def from_call(cls, id: str, tool: str, arguments: str, output: str) -> Self:
        """Build a source from a direct tool call. Its arguments count as typed, as tools may echo them."""
        try:
            given = json.loads(arguments, strict=False)
            given = json.loads(given, strict=False) if isinstance(given, str) else given
            return cls(id, str(given["expression"]) if tool == "calculate" else repr(given), output)
        except (ValueError, TypeError, KeyError, RecursionError):
            return cls(id, repr(arguments), output)


class PrintedNumber(NamedTuple):
    """A number in an output, and how many times it appears there."""

    size: Decimal
    sign: str
    power: int
    """The unit's power of ten. A positive power is already applied to `size`; that of % or ‰ is not."""
    is_whole: bool
    times: int


class NumberIndex:
    """The numbers in one output, sorted by absolute value."""

    def __init__(self, text: str) -> None:
        text = plain(text)
        counts = Counter(each[2:6] for each in _numerals_and_parts(incidental.hide_in_output(text)))
        counts.update((year, "", 0, "") for year in _YEAR_OF_DATE.findall(text))
        numbers = (n for form, times in counts.items() for n in _printed_values(Numeral(0, 0, *form), times))
        self._numbers = sorted(numbers, key=attrgetter("size"))

    def between(self, low: Decimal, high: Decimal) -> Iterator[PrintedNumber]:
        """Yield the numbers whose absolute value is from `low` to `high`, inclusive."""
        for index in range(bisect_left(self._numbers, low, key=attrgetter("size")), len(self._numbers)):
            if self._numbers[index].size > high:
                return
            yield self._numbers[index]


def mentions_scale(text: str, power: int) -> bool:
    """Tell whether the text suggests that figures are already divided by 10**power, as "in millions" does."""
    return power in _SCALES and bool(re.search(_SCALES[power], text, re.IGNORECASE))


def _numerals_and_parts(text: str) -> Iterator[Numeral]:
    for numeral in numerals(text):
        yield numeral
        if " " in numeral.digits or ("," in numeral.digits and _may_be_list(numeral, text)):
            yield from numeral.parts()


def _may_be_list(numeral: Numeral, text: str) -> bool:
    """Tell whether `120,345` may be two numbers, as it is in a line of CSV or of compact JSON."""
    after = text[numeral.end : numeral.end + 2]
    is_after_item = text[numeral.start - 1 : numeral.start] in (",", "[")
    is_before_item = after[:1] == "," and bool(after[1:].strip())
    return is_after_item or is_before_item or not numeral.has_groups_of_three()


def _printed_values(numeral: Numeral, times: int) -> Iterator[PrintedNumber]:
    power, sign = POWERS.get(numeral.unit, 0), numeral.sign or "+"
    is_whole = numeral.digits.isdigit() and not numeral.exponent
    for size in numeral.values():
        yield PrintedNumber(size, sign, min(power, 0), is_whole, times)
        if power > 0:
            yield PrintedNumber(size.scaleb(power), sign, power, is_whole, times)
