"""Finds and parses written numbers, in answers and outputs alike."""

import decimal
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
"""A decimal context that never rounds. Do not divide in it: 1/3 would never end."""

POWERS = {
    **dict.fromkeys(["%", "percent", "per cent", "pct", "percentage point", "percentage points"], -2),
    **dict.fromkeys(["pp", "个百分点", "百分点", "百分之"], -2),
    **dict.fromkeys(["bp", "bps", "basis point", "basis points", "个基点"], -4),
    "成": -1,
    "‰": -3,
    **dict.fromkeys(["k", "thousand", "千"], 3),
    **dict.fromkeys(["m", "mm", "mn", "mio", "million", "millions", "百万"], 6),
    **dict.fromkeys(["b", "bn", "billion", "billions", "十亿"], 9),
    **dict.fromkeys(["t", "tn", "trillion", "万亿"], 12),
    **dict.fromkeys(["万", "萬"], 4),
    **dict.fromkeys(["十万", "lakh"], 5),
    **dict.fromkeys(["千万", "crore"], 7),
    **dict.fromkeys(["亿", "億"], 8),
    "百亿": 10,
    "千亿": 11,
}
"""The power of ten that each unit stands for."""

# One character for one, so that offsets stay. The full-width comma is punctuation, and is kept.
_PLAIN = str.maketrans("０１２３４５６７８９．％＋－−–‑＄￥’\u00a0\u202f\u2009", "0123456789.%+----$¥'   ")
_WIDE_GROUP = re.compile(r"(?<=[０-９])，(?=[０-９]{3}(?![０-９]))")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_UNITS = "|".join(map(re.escape, sorted(POWERS.keys() - {"百分之"}, key=len, reverse=True)))
_NUMERAL = re.compile(
    rf"""
    (?=[-+$€£¥₹.\d百负UHRCE])
    (?P<sign>(?<![\w%)万亿千元-])[-+]|负(?=\d))?
    (?P<prefix>(?:US|HK)?[$€£¥₹]\ ?|(?<![A-Za-z])(?:USD|RMB|CNY|EUR)|百分之|(?<!\w)(?<!\d\.))
    (?P<late_sign>(?<=[$€£¥₹])-)?
    (?P<digits>\d{{1,3}}(?:[ ']\d{{3}}(?!\d|,\d{{3}}(?!\d)))++(?:[.,]\d+)?|\d++(?:[.,]\d++)*+|(?<!\.)\.\d++)
    (?:[eE](?P<exponent>[-+]?\d{{1,3}})(?!\w)
      |\ ?(?:[×x*]|\\times)\ ?10(?:\^[{{(]?(?P<power>[-+]?\d{{1,3}})[}})]?|(?P<raised>⁻?[⁰¹²³⁴-⁹]{{1,3}})))?
    (?:\ ?\\?(?P<over>多)?(?P<unit>(?i:{_UNITS}))(?:(?<![A-Za-z])|(?![A-Za-z]|-[A-Za-z]))
      (?<!\ [a-z])(?!(?<=千)[克米瓦卡]|(?<=成)[本交功员人年绩品]))?
    (?P<tail>(?<=\d)[A-Za-z_]\w*+)?
    """,
    re.VERBOSE | re.ASCII,
)
_MEASURE = re.compile(
    r"x|[kmcn]?[gml]|lbs?|oz|ft|mi|mph|[mn]?s|secs?|mins?|h|hrs?|days?|yrs?|[kmgt]i?b|[km]?wh?"
    r"|pts?|pcs|usd|rmb|eur|(?-i:[dy]|k?[NV]|[kM]?Pa|[kMG]?Hz)",
    re.IGNORECASE,
)
_DECIMAL_AND_UNIT = re.compile(r"\d+\.\d+[A-Za-z]{1,3}")
_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?")
_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?")
_NO_GROUPS = str.maketrans("", "", ", '")
_TO_POINT = str.maketrans(",", ".", ". '")


class Numeral(NamedTuple):
    """A number as it is written, split into its parts, with its offsets in the text."""

    start: int
    end: int
    digits: str
    sign: str
    exponent: int
    unit: str
    is_money: bool = False

    def values(self, *, decimal_comma: bool = False) -> list[Decimal]:
        """Return the possible values, without sign or unit. A `Decimal` keeps the written precision."""
        spellings = [self.digits.translate(_NO_GROUPS)] if _POINT.fullmatch(self.digits) else []
        if (decimal_comma or not spellings) and _COMMA.fullmatch(self.digits):
            spellings.append(self.digits.translate(_TO_POINT))
        return [Decimal(f"{each}e{self.exponent}") for each in spellings]

    def has_groups_of_three(self) -> bool:
        """Tell whether exactly three digits follow each comma."""
        return all(len(group.partition(".")[0]) == 3 for group in self.digits.split(",")[1:])

    def parts(self) -> list["Numeral"]:
        """Return the items if the digits are read as a list, such as `120,80,5`; or [] if they cannot be."""
        parts = [piece for piece in re.finditer("[^, ]+", self.digits) if piece[0].count(".") < 2]
        if len(parts) < 2:
            return []
        items = [Numeral(self.start + p.start(), self.start + p.end(), p[0], "", 0, "") for p in parts]
        items[0] = items[0]._replace(sign=self.sign)
        items[-1] = items[-1]._replace(end=self.end, exponent=self.exponent, unit=self.unit)
        return items


def plain(text: str) -> str:
    """Replace full-width digits and typographic signs by plain ones, keeping the text's length."""
    return text if text.isascii() else _WIDE_GROUP.sub(",", text).translate(_PLAIN)


def numerals(text: str) -> Iterator[Numeral]:
    """Yield the numbers in `plain` text, except those inside a word such as `Q1`, `2nd` or `int64`."""
    for found in _NUMERAL.finditer(text):
        sign, prefix, late_sign, digits, exponent, power, raised, _, unit, tail = found.groups("")
        # A name such as 5G has no decimals, so 16.6p is an amount whatever its unit.
        if tail and not (_MEASURE.fullmatch(tail) or _DECIMAL_AND_UNIT.fullmatch(digits + tail)):
            continue
        yield Numeral(
            found.start(),
            found.end() - len(tail),
            digits,
            (sign or late_sign).replace("负", "-"),
            int(exponent or power or raised.translate(_SUPERSCRIPTS) or 0),
            prefix if prefix == "百分之" else unit.lower(),
            prefix not in ("", "百分之"),
        )


def last_place(value: Decimal) -> Decimal:
    """Return the place value of the last written digit, such as 0.01 for 3.50."""
    return Decimal((0, (1,), int(value.as_tuple().exponent)))
