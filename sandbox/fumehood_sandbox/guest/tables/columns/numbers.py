"""Parses numbers as people write them.

Understood: a decimal point or comma; groups marked by commas, dots, spaces or apostrophes, also the Indian
1,23,456 and the Chinese 1,2345,6789; a minus before or after, or brackets; full-width characters; a currency
before or after; % and ‰ (12% is 0.12); 千, 万 and 亿; K, M, B, bn, million and the like; the apostrophe with
which exports protect a minus.

Identifiers stay text: whole numbers with a leading zero or more than 15 digits, telephone numbers with a
plus, and IP addresses. So do columns that mix currencies, or percentages with plain numbers, with a warning;
those with bounds such as 3+ or <5; and those in which a lone M or K may be a unit.

Where nothing else settles 1,234 or 1.234, these defaults do:

- A comma marks thousands, unless the amount is in euros or semicolons separate the file's columns.
- Even then it does after a leading $, £, ¥ or ₹, before 元, 万 or 亿, and among whole numbers below 1,000 if
  there are three or more values such as 1,234, or one that ends in a zero: three fixed decimals would have
  been written 987,000. With dots, the last of these makes the column ambiguous.
- Otherwise a dot is a decimal point, as in pandas, unless semicolons separate the file's columns.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..report import Note, column_warning, quote
from . import plain
from .cells import distinct, examples, mask, matches, present, sample, share
from .conventions import FilePart, ParsedColumn
from .options import ColumnOptions

_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|TWD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|TRY"
    "|AED|SAR|THB|IDR|MYR|VND|ILS"
)
_CURRENCY = (
    rf"(?:US|HK|NT|NZ|AU|CA|CN|JP|[ACRS])?[$¢-¥֏৳฿៛₠-₿]|{_CODES}"
    r"|kr\.?|zł|Kč|Rs\.?|Fr\.|人民币|[美欧日港]?元|円"
)
_SAME_CURRENCY = [
    {"$", "US$", "USD", "美元"},
    {"€", "EUR", "欧元"},
    {"£", "GBP"},
    {"¥", "CN¥", "CNY", "RMB", "元", "人民币"},
    {"¥", "JP¥", "JPY", "円", "日元"},
    {"₹", "INR", "Rs", "Rs."},
]
_POWERS = {"%": -2, "‰": -3, "千": 3, "万": 4, "萬": 4, "百万": 6, "千万": 7, "亿": 8, "億": 8, "万亿": 12}
_POWERS |= {
    word: power
    for power, words in {
        3: "K k thousand Thousand",
        6: "M m MM mn Mio. million Million",
        9: "B bn Bn Mrd. billion Billion",
        12: "T trillion Trillion",
    }.items()
    for word in words.split()
}
_CORE = r"\d(?:[\d.,'’ ]*\d)?"
_WRITTEN = (
    rf"^(?P<least>[<>]=?|[≤≥~≈约])? *(?:'?(?P<a>[-+])|(?P<open>\(?)) *(?P<before>{_CURRENCY})?"
    r" *(?P<b>[-+(]?) *"
    rf"(?P<lead>[.,]?){_CORE}(?P<trail>\.?)(?:[eE]\+?(?P<exponent>-?\d{{1,3}}))? *"
    rf"(?P<unit>{'|'.join(map(re.escape, _POWERS))})?(?P<c>[-)]?) *(?P<after>{_CURRENCY}|%)? *(?P<d>[-)]?)"
    r"(?P<most>\+|及?以[上下]| ?or (?:more|less))?$"
)
_DIGITS = {
    ".": r"^(?:\d*|[1-9]\d{0,2}(?:(?:,\d{3})+|(?:[ '’]\d{3})+)|[1-9]\d?(?:,\d\d)+,\d{3}"
    r"|[1-9]\d{0,3}(?:,\d{4}){2,})(?:\.\d*)?$",
    ",": r"^(?:\d*|[1-9]\d{0,2}(?:(?:\.\d{3})+|(?:[ '’]\d{3})+))(?:,\d+)?$",
}
_INFINITE = r"(?i)^[-+]?inf(?:inity)?$"
_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d)$")
_CODE_NAME = re.compile(
    r"(?i)(?<![a-z])(sku|id|code|no|model|part|seat|room|unit|apt|class|size)(?![a-z])|号|码|班"
)
_ROUNDED = re.compile(r"\d[.,]\d{4,5}E\+1[1-9]$")
RESEMBLES = re.compile(f"{_WRITTEN}|[-+]?(?i:inf(?:inity)?)$")
"""Matches a cell that looks like a number."""


def read_plain(text: Any, sampled: list[str], kind: Any, parts: list[FilePart]) -> ParsedColumn | None:
    """Parse a column quickly if every cell is a number as programs write them. Otherwise return None."""
    if kind == pa.int64() and (values := plain.cast(text, kind)) is not None:
        return ParsedColumn("number", {"": values})
    if (values := plain.cast(text, pa.float64())) is None:
        return None
    if parts[0].name is None and plain.proves_point(sampled):
        return ParsedColumn("number", {".": values})
    undotted = np.where(mask(pc.match_substring(text, ".")), np.nan, values)
    grouped = np.where(matches(text, plain.ONE_DOTTED_GROUP), np.round(values * 1000), undotted)
    return ParsedColumn(
        "number",
        {".": values, ",": grouped},
        lambda chosen: as_series(chosen, np.array_equal(chosen, grouped) and (grouped != values).any()),
        lambda part: _default_mark(text[part.rows], part),
    )


def find_identifiers(name: Any, text: Any) -> Note | None:
    """Return a note if a column of digits holds identifiers, such as postcodes, rather than numbers."""
    values, rows = distinct(text)
    found = matches(values, plain.IDENTIFIER)[rows]
    if _CODE_NAME.search(str(name)):
        found |= matches(values, r"^\d+[A-Za-z]$")[rows]
    if not found.any():
        if share(sample(text), _ADDRESS) < 1:
            return None
        found = present(text)
    elif matches(values, r"^-?[\d,.]*[.,]\d+$")[rows].sum() > found.sum():
        return None
    message = f"{name!r} stays text: it holds identifiers such as {examples(text, found)}."
    widths = np.asarray(pc.fill_null(pc.utf8_length(values), 0))[rows]
    short = matches(values, r"^\d+$")[rows] & (widths < widths[found].min())
    if short.any():
        message += f" Some are shorter, and may have lost leading zeros: {examples(text, short)}."
    return Note("identifier", message, str(name), bool(short.any()), [{"dtype": {name: "number"}}])


def warn_of_rounded_ids(name: Any, sampled: list[str]) -> list[Note]:
    """Warn of values such as 1.10101E+17, which is how a spreadsheet truncates a long identifier."""
    rounded = list(filter(_ROUNDED.match, sampled))
    if not rounded or not all(re.search(r"^\d+$|E\+1[1-9]$", cell) for cell in sampled):
        return []
    message = (
        f"{name!r}: if {quote(dict.fromkeys(rounded))} were identifiers, a spreadsheet has cut their digits."
    )
    return [column_warning("rounded_identifier", name, message, {"dtype": {name: "text"}})]


def read(name: Any, text: Any, stored: Any, options: ColumnOptions) -> ParsedColumn:
    """Parse each distinct cell under both decimal marks. `stored` marks cells that were numbers already."""
    written, rows = distinct(text)
    # What surrounds the digits is slow to parse and has few forms, so each form is parsed once.
    forms, form = distinct(pc.replace_substring_regex(written, _CORE, "0", max_replacements=1))
    around = {key: values.take(form) for key, values in _surroundings(forms, options).items()}
    core = pc.struct_field(pc.extract_regex(written, f"(?P<core>{_CORE})"), "core")
    digits = _join(around["lead"], core, around["trail"])
    sign = np.where(mask(around["is_negative"]), -1.0, 1.0)
    infinite = matches(forms, _INFINITE)[form]
    values = {}
    for mark, pattern in _DIGITS.items():
        bare = pc.if_else(pa.array(mask(around["is_number"]) & matches(digits, pattern)), digits, None)
        for grouping in ".,'’ ".replace(mark, ""):
            bare = pc.replace_substring(bare, grouping, "")
        # Scaling in the text keeps 7% at exactly 0.07.
        bare = _join(pc.replace_substring(bare, ",", "."), "e", around["scale"])
        each = sign * np.asarray(pc.cast(bare, pa.float64()))
        each[infinite] = np.asarray(pc.cast(written.filter(pa.array(infinite)), pa.float64()))
        values[mark] = each[rows]
    values[","][stored] = values["."][stored]

    power = np.asarray(around["power"])
    has_fraction = matches(digits, r"[.,](?:\d{0,2}|\d{4,})$") & (power <= 0)
    may_be_whole = not (has_fraction | (power < 0)).any()
    reading = ParsedColumn("number", values, lambda chosen: as_series(chosen, may_be_whole))
    reading.default = lambda part: _default_mark(text[part.rows], part)
    readable = reading.readable()
    decorated = readable & (~mask(around["is_bare"]) | matches(core, "[ '’]"))[rows]
    percentages = readable & mask(around["is_percent"])[rows]
    if percentages.any():
        _note_percentages(reading, name, text, percentages, options)
    elif decorated.any():
        row = int(np.argmax(decorated))
        shown = quote([text[row].as_py()])
        message = f"{name!r}: read values such as {shown} as numbers, with their signs and multipliers."
        reading.notes.append(Note("number_format", message, str(name), fix=[{"dtype": {name: "text"}}]))
    fix = {"dtype": {name: "number"}}
    if (bounds := readable & mask(around["is_bound"])[rows]).any():
        message = f"has bounds such as {examples(text, bounds)}; as numbers, each counts as its limit"
        reading.obstacle = column_warning("bounds", name, message, fix)
    letters = set(pc.unique(around["letter"]).to_pylist()) - {""}
    if len({letter.upper() for letter in letters}) == 1 and not matches(around["currency"], ".").any():
        message = f"has a letter in {examples(text, decorated)}, which as a number is a multiplier"
        reading.obstacle = column_warning("multiplier", name, message, fix)
    currencies = pc.if_else(pa.array(readable), around["currency"].take(rows), "")
    _note_currencies(reading, name, currencies, is_scaled=bool((power > 0).any()))
    return reading


def _surroundings(forms: Any, options: ColumnOptions) -> dict[str, Any]:
    """Parse the sign, currency and unit of forms such as "($0)", in which 0 stands for all the digits."""
    found = pc.extract_regex(forms, _WRITTEN)
    piece = {field.name: pc.fill_null(pc.struct_field(found, field.name), "") for field in found.type}
    signs = _join(piece["a"], piece["open"], piece["b"], piece["c"], piece["d"])
    # A percent sign may follow the bracket, where currencies go.
    late_percent = pc.equal(piece["after"], "%")
    units = pc.if_else(late_percent, "%", piece["unit"])
    powers = {**_POWERS, "%": 0} if options.percent == "points" else _POWERS
    power = pa.array(list(powers.values())).take(pc.index_in(units, pa.array(list(powers)))).fill_null(0)
    exponent = pc.cast(pc.if_else(pc.equal(piece["exponent"], ""), "0", piece["exponent"]), pa.int64())
    currency = _join(piece["before"], pc.if_else(late_percent, "", piece["after"]))
    is_unit = matches(units, "^(m|MM|T)$") & ~matches(currency, ".")  # Metres, millimetres and tons.
    return {
        "is_bound": pc.not_equal(_join(piece["least"], piece["most"]), ""),
        "letter": pc.if_else(pc.match_substring_regex(units, "^[KkMB]$"), units, ""),
        "is_number": pa.array(present(found) & ~is_unit & matches(signs, r"^(?:[-+]?|\(\))$")),
        "is_negative": pc.match_substring_regex(signs, "[-(]"),
        "is_percent": pc.match_substring_regex(units, "[%‰]"),
        "is_bare": pc.match_substring_regex(forms, rf"^[-+]?[0.,]+(?:[eE][-+]?\d+)?$|{_INFINITE}"),
        "currency": currency,
        "power": power,
        "scale": pc.cast(pc.add(power, exponent), pa.string()),
        "lead": piece["lead"],
        "trail": piece["trail"],
    }


def _note_percentages(
    reading: ParsedColumn, name: Any, text: Any, percents: Any, options: ColumnOptions
) -> None:
    is_fraction = options.percent == "fraction"
    message = f"{name!r}: read percentages as {'fractions (12% is 0.12)' if is_fraction else 'points'}."
    other = {"percent": {name: "points" if is_fraction else "fraction"}}
    reading.notes.append(Note("percent", message, str(name), fix=[other]))
    bare = reading.readable() & ~percents & (reading.values["."] != 0) & (reading.values[","] != 0)
    if bare.any():
        mix = f"percentages ({examples(text, percents)}) with plain numbers ({examples(text, bare)})"
        fix = {"dtype": {name: "number"}}
        reading.obstacle = column_warning("mixed_units", name, f"mixes {mix}", fix, fix | other)


def _note_currencies(reading: ParsedColumn, name: Any, currencies: Any, is_scaled: bool) -> None:
    seen = set(pc.unique(currencies).to_pylist()) - {""}
    if len(seen) > 1 and not any(seen <= same for same in _SAME_CURRENCY):
        message = f"mixes currencies ({quote(sorted(seen), 6)}), which must not be added up"
        reading.obstacle = column_warning("mixed_currencies", name, message, {"dtype": {name: "number"}})
        reading.currencies = pc.if_else(pc.equal(currencies, ""), None, currencies)
    elif seen:
        reading.notes = [note for note in reading.notes if note.kind != "number_format"]
        scaled = ", with their multipliers" * is_scaled
        message = f"{name!r}: read as amounts in {' or '.join(sorted(seen))}{scaled}."
        reading.notes.append(Note("currency", message, str(name), fix=[{"dtype": {name: "text"}}]))


def _grouped(text: Any) -> tuple[Any, bool]:
    """Return the cells with a comma or a dot, and whether the other cells show that it marks thousands."""
    grouped = text.filter(pa.array(matches(text, r"\d[,，.．]\d")))
    return grouped, bool(
        matches(text, r"^\D*[1-9]\d{0,2}\D*$").any()
        and not matches(text, r"\d{4}").any()
        and (pc.count_distinct(grouped).as_py() >= 3 or matches(grouped, r"0\D*$").any())
    )


def is_thin(text: Any) -> bool:
    """Tell whether the column has commas, and nothing in it suggests that they mark thousands."""
    grouped, has_thousands = _grouped(text)
    is_money = matches(grouped, r"^[-(]?(?:US|HK|NT)?[$£¥￥₹]|[元万亿]").any()
    return bool(matches(grouped, "[,，]").any()) and not is_money and not has_thousands


def _default_mark(text: Any, part: FilePart) -> str | None:
    """Return the decimal mark by the defaults in the module's docstring, or None if none applies."""
    grouped, has_thousands = _grouped(text)
    is_european = part.separator == ";" or matches(grouped, "€|EUR").any()
    if matches(grouped, r"\d[,，]\d").any():
        return None if matches(grouped, r"\d[.．]\d").any() or (is_european and is_thin(text)) else "."
    # Programs that write 12.345 beside 12 also write 12.34, never 12.340.
    if has_thousands and (matches(grouped, r"0\D*$").any() or part.separator != ","):
        return None
    return None if is_european else "."


def _join(*pieces: Any) -> Any:
    return pc.binary_join_element_wise(*pieces, "")


def as_series(values: Any, may_be_whole: bool) -> Any:
    """Wrap floats in a Series, as integers if `may_be_whole` is set and all are whole."""
    is_whole = may_be_whole and (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return pd.Series(values.astype(np.int64) if is_whole else values, copy=False)
