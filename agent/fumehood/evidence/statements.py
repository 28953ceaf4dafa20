"""Finds the numbers that an answer states, and works out which printed values would support each one."""

import functools
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from . import incidental
from .labels import NAMING_COLUMN, YEAR
from .numerals import POWERS, Numeral, last_place, numerals, plain

_words = functools.partial(re.compile, flags=re.IGNORECASE | re.ASCII)

_SMALL = 100
_CONTEXT_CHARS = 120
_ALSO_MEASURES = ("m", "mm", "t")  # "5m" may be metres as well as millions.
_GAP = r"[ *`]*\Z"
_ABOUT = _words(
    rf"(?:\b(?:about(?: every)?|around|roughly|approx(?:imately|\.)?|some|circa)|[~～≈]|约为?|大概){_GAP}"
)
_OVER = _words(rf"(?:\b(?:over|more than|above|at least|exceed(?:s|ed|ing)?)|>|超过?了?|逾|高于|突破){_GAP}")
_UNDER = _words(
    rf"(?:\b(?:nearly|almost|under|less than|fewer than|below|close to)|<|近|不到|不足|低于){_GAP}"
)
_ABOUT_EARLIER = _words(r"(?:\b(?:about|around|roughly)|约)[ *$£€¥]*[\d,]+00\b")
_ABOUT_AFTER = _words(r"[元个人件笔 *]{0,3}(?:左右|上下|or so)")
_OVER_AFTER = _words(r"\+(?!\d)|[多余]|[元个人件笔]?以上")
_DIRECTION = _words(
    r"\b(?:(?P<up>ros?e|ris(?:e|ing)|(?<!-)gr[eo]w(?!th)|increas|gain|up\b(?! to)|climb|jump|higher|positive)"
    r"|f[ae]ll|drop|declin|decreas|down|los[set]|earl(?:y|ier)|lower|less\b|fewer|shr[aiu]nk|negative|minus|deficit|reduc|dip"
    r"|contract|slip|slid|plung|below|short|behind|under|miss|cut\b|refund|differ|gap\b|inverse|outflow|cost|var\b|risk|sav)"
    r"|(?P<rise>增长(?!率)|增加|上[升涨]|提[高升]|高出|正相关)|[降跌减亏负低少缩差退↓▼]|提前|结余|下滑|回落|回撤|损失|落后|流出"
)
_COMPARATIVE = _words(r"[ *]*(?:[a-z]+ )?(?!per |over |after )[a-z]{3,}er\b")
_PLAIN_VALUE = _words(r"(?:\b(?:is|was|are|were|of|at|made|earned)|[:：=|\[(（为是])[ *`]*(?:about |约)?\Z")
_SENTENCE_END = re.compile(r"[.!?]\s|[。！？\n]")
_RANGE = _words(r" ?(?:[-~～—至到]|to|and|or) ?")
_DECIMAL_COMMA = re.compile(r"\d,\d\d?(?![\d,])")
_COUNTED_BEFORE = _words(rf"(?:\b(?:is|was|are|were|total(?:s|l?ed| of)?)|[=:：为是共计达有]){_GAP}")
_COUNTED_AFTER = _words(
    r"[ *]*(?:(?:rows|records|orders|units|customers|items|people|users)\b"
    r"|[个条元件笔人行次台家名位张套单份辆户])"
)
_OF_TIME = _words(r"year|date|period|年|日期|时间")
_HEADING_UNIT = _words(
    r"%|percent|万亿|[百千]万|[万亿]|千(?=元)|thousand|million|billion|(?<=[($€£¥ ])(?:k|m|mn|bn?)(?=\)|$)"
    r"|(?<=\()[km](?=(?:t|g|m|wh?)\))"
)
_UNIT_OF_TABLE = _words(
    r"单位[^\d\n]{0,3}?([万亿千%])|[（(]([万亿])\W{0,2}[）)]|\bin (thousand|million|billion|percent)"
)
_INTERVAL = _words(r"(?:%|percent|百分点)[^\n]*(?:\bCI\b|interval|区间)[^\n]{0,25}\Z")
# An amount in one of these may have been printed in the unit that is a thousandth of it.
_LARGER_UNIT = re.compile(
    r"[ *]*(?:(?:[kMGT]Wh?|[kMGT]B|km|kg|tonnes?|tons?|seconds?)\b|吨|公里|千米|公斤|[兆千]瓦|秒)"
)
_MYRIADS = ("万亿", "亿", "千万", "万", "千")
_TABLE_RULE = re.compile(r"[ |:]*+-[ |:-]*")
_TABLE_CELL = re.compile(r"(?:\\.|[^|])+")
_MAX_HEADING_CHARS = 100


@dataclass(frozen=True)
class Interpretation:
    """One way to understand a stated number: a value from `low` to `high`, times 10**power."""

    value: Decimal
    low: Decimal
    high: Decimal
    power: int


@dataclass(frozen=True)
class StatedNumber:
    """A number in an answer, with its offsets and every way to understand it."""

    start: int
    end: int
    readings: tuple[Interpretation, ...]
    signs: str
    """The signs that the printed value may have: "+", "-" or both."""
    is_money: bool = False
    is_rough: bool = False
    """Whether a word such as "about" or "over" comes with it."""
    parts: tuple["StatedNumber", ...] = ()
    """The items, if the same characters can also be read as a list."""

    @property
    def is_small(self) -> bool:
        """Whether it is whole and so small that some output is likely to hold it by chance."""
        return all(
            each.value < _SMALL and last_place(each.value) == 1 and each.power <= 0 for each in self.readings
        )


def stated_numbers(answer: str) -> Iterator[StatedNumber]:
    """Yield the numbers in an answer that need evidence."""
    text = plain(answer)
    parser = _AnswerParser(text)
    found = _join_myriads(numerals(incidental.hide_in_answer(text)))
    for numeral, following in zip(found, [*found[1:], None], strict=False):
        # In "1.2 to 1.5 million" the unit is said once.
        is_range = following and _RANGE.fullmatch(text, numeral.end, following.start)
        shared = following.unit if following and is_range else ""
        whole = parser.read(numeral, shared)
        is_bare = numeral.digits[0] == text[numeral.start]
        is_in_list = text.endswith(("[", ")", ","), 0, numeral.start) or text.startswith("]", numeral.end)
        may_be_list = is_bare and (" " in numeral.digits or is_in_list or not numeral.has_groups_of_three())
        items = numeral.parts() if may_be_list else []
        parts = tuple(filter(None, (parser.read(item, "") for item in items)))
        yield from [replace(whole, parts=parts)] if whole else parts


class _AnswerParser:
    """Interprets each numeral in an answer by the words and the table headings around it."""

    def __init__(self, text: str) -> None:
        self._text, self._tables = text, MarkdownTables(text)
        self._table_units = {"".join(each).lower() for each in _UNIT_OF_TABLE.findall(text)}
        self._decimal_comma = bool(_DECIMAL_COMMA.search(text))

    def read(self, numeral: Numeral, shared_unit: str) -> StatedNumber | None:
        """Interpret a numeral, or return None if it states no quantity."""
        before = _SENTENCE_END.split(self._text[max(numeral.start - _CONTEXT_CHARS, 0) : numeral.start])[-1]
        after = _SENTENCE_END.split(self._text[numeral.end : numeral.end + _CONTEXT_CHARS])[0]
        column, row = self._tables.headings_at(numeral.start)
        values = numeral.values(decimal_comma=self._decimal_comma)
        if not values or _is_name(numeral, before, after, column):
            return None
        powers = [POWERS.get(numeral.unit, 0)]
        if numeral.unit in _ALSO_MEASURES and not numeral.is_money:
            powers.append(0)
        elif not numeral.unit:
            heading = _HEADING_UNIT.search(column) or _HEADING_UNIT.search(row)
            units = [shared_unit, heading and heading[0].lower(), *(self._table_units if column else ())]
            units.append("%" if _INTERVAL.search(before) else "")
            powers += [POWERS[unit] for unit in units if unit]
        hedge = _hedge(before, self._text[numeral.start : numeral.end], after)
        readings = tuple(Interpretation(v, *_bounds(v, hedge), power) for v in values for power in powers)
        if _LARGER_UNIT.match(after):
            readings += tuple(
                Interpretation(each.value * 1000, each.low * 1000, each.high * 1000, 0) for each in readings
            )
        signs = numeral.sign or ("+-" if _may_be_negative(f"{column} {before}", after) else "+")
        return StatedNumber(
            numeral.start,
            numeral.end,
            readings,
            signs,
            numeral.is_money or after.lstrip(" *").startswith("元"),
            bool(hedge),
        )


def _is_name(numeral: Numeral, before: str, after: str, column: str) -> bool:
    """Tell whether a numeral is a year, or a table cell that only names its row."""
    if not numeral.digits.isdigit() or numeral.end - numeral.start > len(numeral.digits):
        return False
    if NAMING_COLUMN.fullmatch(column):
        return True
    if not YEAR.fullmatch(numeral.digits):
        return False
    is_counted = (_COUNTED_BEFORE.search(before) and not re.match(" [a-z]", after)) or _COUNTED_AFTER.match(
        after
    )
    is_table_value = column and before.rstrip(" *").endswith("|")
    return not (is_counted or is_table_value) or bool(_OF_TIME.search(before[-20:]))


def _hedge(before: str, written: str, after: str) -> str:
    # One "about" serves a whole list of round numbers.
    is_listed = written.endswith("00") and _ABOUT_EARLIER.search(before)
    before = before[-24:]
    if _OVER.search(before) or _OVER_AFTER.match(after) or "多" in written:
        return "over"
    if _UNDER.search(before):
        return "under"
    return "about" if is_listed or _ABOUT.search(before) or _ABOUT_AFTER.match(after) else ""


def _bounds(value: Decimal, hedge: str) -> tuple[Decimal, Decimal]:
    step = last_place(value)
    half = step * Decimal("0.5")
    # Final zeros are digits in "120 orders", but only fill places in "about 120" and in "35,000".
    rough = last_place(value.normalize()) if step == 1 and value else step
    if hedge == "over":
        return value - half, value + max(step, min(rough, value * Decimal("0.25")))
    if hedge == "under":
        return value - max(step, min(rough, value * Decimal("0.25"))), value + half
    if hedge or 1000 <= rough < value * Decimal("0.1") or 10 <= rough < value * Decimal("0.01"):
        half = max(half, min(rough * Decimal("0.5"), value * Decimal("0.1")))
    return value - half, value + half


def _may_be_negative(before: str, after: str) -> bool:
    """Tell whether a number may stand for a negative one, as in "fell 3%", "(3%)" or "3 days sooner".

    It may not if the words say that it rose, or if it is given as a plain value, as in "growth is 3%".
    """
    if before.endswith("(") and after.startswith(")"):
        return True
    words = [
        *list(_DIRECTION.finditer(before))[-1:],
        *list(_DIRECTION.finditer(re.split("[,，;；]", after)[0]))[:1],
    ]
    if len(words) == 2 and words[1].start() <= len(" * "):
        words.reverse()
    if words:
        return not words[0].lastgroup
    if _COMPARATIVE.match(after):
        return True
    return bool(re.search(r"[^\W\d]{2}", before + after)) and not _PLAIN_VALUE.search(before)


def _join_myriads(found: Iterator[Numeral]) -> list[Numeral]:
    """Join the pieces of Chinese numbers such as 1亿2000万."""
    result: list[Numeral] = []
    for numeral in found:
        if result and (joined := _joined(result[-1], numeral)):
            result[-1] = joined
        else:
            result.append(numeral)
    return result


def _joined(first: Numeral, second: Numeral) -> Numeral | None:
    is_adjacent = first.end == second.start
    if not (is_adjacent and first.unit in _MYRIADS and (first.digits + second.digits).isdigit()):
        return None
    # 3万5 is 3.5万.
    is_short = not second.unit and len(second.digits) == 1
    places = 1 if is_short else POWERS[first.unit] - POWERS.get(second.unit, 0)
    if len(second.digits) > places or second.unit not in (*_MYRIADS, ""):
        return None
    if is_short:
        return first._replace(end=second.end, digits=f"{first.digits}.{second.digits}")
    return first._replace(end=second.end, digits=first.digits + second.digits.zfill(places), unit=second.unit)


class MarkdownTables:
    """The Markdown tables in an answer, whose headings give the unit and meaning of their cells."""

    def __init__(self, text: str) -> None:
        self._cells: list[tuple[int, int, slice, slice]] = []
        self._text = text
        headings: list[slice] = []
        offset, previous = 0, ""
        for line in text.split("\n"):
            if "|" not in line:
                headings = []
            elif _TABLE_RULE.fullmatch(line.strip()):
                headings = [_heading(cell, offset - len(previous) - 1) for cell in _cells(previous)]
            elif headings and (cells := _cells(line)):
                self._cells += [
                    (offset + cell.start(), offset + cell.end(), heading, _heading(cells[0], offset))
                    for cell, heading in zip(cells, headings, strict=False)
                ]
            offset, previous = offset + len(line) + 1, line

    def headings_at(self, offset: int) -> tuple[str, str]:
        """Return the column's and the row's heading at an offset. Both are empty outside a table."""
        column, row = self.spans_at(offset) or (slice(0), slice(0))
        return self._text[column].strip(" *\r"), self._text[row].strip(" *\r")

    def spans_at(self, offset: int) -> tuple[slice, slice] | None:
        """Return where the column's and the row's heading are, or None outside a table."""
        index = bisect_right(self._cells, offset, key=lambda cell: cell[0]) - 1
        return self._cells[index][2:] if index >= 0 and offset < self._cells[index][1] else None


def _cells(line: str) -> list[re.Match[str]]:
    return list(_TABLE_CELL.finditer(line, len(line) - len(line.lstrip())))


def _heading(cell: re.Match[str], offset: int) -> slice:
    return slice(offset + cell.start(), offset + min(cell.end(), cell.start() + _MAX_HEADING_CHARS))
