"""A column of the grid: its values as text, their order, and which of them pass a filter."""

import contextlib
import datetime
import functools
import re
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
_COMPARISONS = {"=": "equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
# A number as code or a model writes it. With a zero in front, it is a code.
_NUMBER = (
    r"^(\(?)([-+−]?)(?:[A-Z]{0,3}[$€£¥₹￥] ?)?([-−]?)"
    r"((?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*|0)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?|inf)"
    r" ?(%|pp|k|K|M|B|bn|万|亿|)元?\)?$"
)
_POWERS = {"k": 3, "K": 3, "万": 4, "M": 6, "亿": 8, "B": 9, "bn": 9}
_DATE = r"^[0-9]{4}-[0-9]{2}(-[0-9]{2}([ T][0-9:.+-]*)?)?$"
_START_OF_DATE = re.compile(r"\d{4}(-\d\d(-\d\d( \d\d(:\d\d(:\d\d[\d.]*)?)?)?)?)?")
_BLANKS = ("", "-", "–", "—", "n/a", "N/A", "NaN")
_FLOAT_DIGITS = 15
_EXACT = pa.decimal256(76, 30)
_SAMPLE = 100


def to_plain(values: Any) -> Any:
    """Return an Arrow array or a pandas Series as an array of numbers, times, booleans or else text."""
    if isinstance(values, pd.Series):
        if isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.categories.dtype.kind in "iufM":
            values = values.astype(object)
        # Arrow would guess one type for mixed objects, and turn a time into a date.
        if values.dtype != object and not isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
            with contextlib.suppress(pa.ArrowException, TypeError):
                if not isinstance((array := pa.array(values)).type, pa.DictionaryType):
                    return to_plain(array)
        return _as_text(values.tolist(), values.isna().to_numpy(bool))
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_dictionary(kind := values.type):
        return to_plain(values.dictionary).take(values.indices)
    if pa.types.is_floating(kind):
        values = values.cast(pa.float32()) if kind == pa.float16() else values
        return pc.if_else(pc.is_nan(values), None, values)
    if kind in (pa.string(), TEXT, pa.string_view(), pa.null()):
        return values.cast(TEXT)
    if pa.types.is_interval(kind):
        return _as_text([each and _interval(*each) for each in values.to_pylist()])
    is_plain = _is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_temporal(kind)
    return values if is_plain else _as_text(values.to_pylist())


def joined(*parts: Any, separator: str = "") -> Any:
    """Join texts and arrays of text, row by row."""
    values = (pa.scalar(each, TEXT) if isinstance(each, str) else each for each in (*parts, separator))
    return pc.binary_join_element_wise(*values)


def _interval(months: int, days: int, nanoseconds: int) -> str:
    return f"{months} months " * bool(months) + str(pd.Timedelta(days=days) + pd.Timedelta(nanoseconds))


def _as_text(values: list[Any], is_missing: Any = None) -> Any:
    texts = [None if value is None else str(value) for value in values]
    try:
        return pa.array(texts, TEXT, is_missing)
    except UnicodeError:
        return pa.array([text and text.encode(errors="replace") for text in texts], TEXT, is_missing)


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _parse_number(text: str) -> Decimal | None:
    if not (found := re.match(_NUMBER, text)):
        return None
    bracket, before, after, digits, unit = found.groups()
    number = Decimal(digits.replace(",", ""))
    number = number.scaleb(_POWERS[unit]) if unit in _POWERS else number
    return number.copy_negate() if bracket or after or before in ("-", "−") else number


class Column:
    """Plain values with a name. Text that is all numbers, or all dates, is sorted and compared as such."""

    def __init__(self, name: str, type: str, values: Any) -> None:
        self.name, self.type, self._values = name, type, values
        self._shown = _for_display(values) if pa.types.is_timestamp(values.type) else values
        self.kind, self.is_free_text = self._find_kind(), values.type == TEXT

    def __len__(self) -> int:
        return len(self._values)

    def text(self, positions: Any = None) -> Any:
        """Return the values at these positions, or all, as text that loses nothing."""
        return self._all_text if positions is None else _text_of(self._shown.take(positions))

    def is_missing(self) -> Any:
        """Return whether each value is missing or blank."""
        return self.key.is_null()

    def contains(self, text: str) -> Any:
        """Return whether each value holds this text, in any case."""
        if _is_number(self._values.type) and not re.fullmatch(r"[-+.\deEinf]+", text):
            return pa.repeat(False, len(self._values))  # This saves writing out every number.
        return pc.match_substring(self._lower_text, _lower(text)).fill_null(False)

    def compare(self, operator: str, value: str) -> Any:
        """Return whether each value compares so with `value`. A missing one differs from any value."""
        if operator == "!=":
            return pc.invert(self.compare("=", value))
        if self.kind == "number":
            left, right = self._beside_number(value.strip())
        elif self.kind == "date":
            if not _START_OF_DATE.fullmatch(right := value.strip().replace("/", "-").replace("T", " ")):
                raise ValueError(f"{self.name!r:.60} holds dates. Write one as 2025-03-31, 2025-03 or 2025.")
            # A day takes in all its hours, and a month all its days.
            dates = pc.if_else(self.is_missing(), None, pc.replace_substring(self.text(), "T", " "))
            left = pc.utf8_slice_codeunits(dates, 0, len(right))
        elif pa.types.is_duration(self._values.type):
            left, right = self.key, pd.Timedelta(value)
        else:
            left, right = pc.if_else(self.is_missing(), None, self._lower_text), _lower(value)
        return getattr(pc, _COMPARISONS[operator])(left, right).fill_null(False)

    @functools.cached_property
    def key(self) -> Any:
        """The values by which the rows are sorted."""
        if (values := self._values).type != TEXT:
            return values
        if self.kind != "number":
            blanks = pa.array(_BLANKS if self.kind == "date" else [""], TEXT)
            return pc.if_else(pc.is_in(values, blanks), None, self._lower_text)
        texts = (encoded := values.dictionary_encode()).dictionary.to_pylist()
        numbers = list(map(_parse_number, texts))
        if max(map(len, texts)) > _FLOAT_DIGITS:
            with contextlib.suppress(pa.ArrowException, TypeError):
                return pa.array(numbers, _EXACT).take(encoded.indices)
        floats = [None if number is None else float(number) for number in numbers]
        return pa.array(floats, pa.float64()).take(encoded.indices)

    @functools.cached_property
    def _all_text(self) -> Any:
        return _text_of(self._shown)

    @functools.cached_property
    def _lower_text(self) -> Any:
        return self.text() if _is_number(self._values.type) else pc.utf8_lower(self.text())

    def _beside_number(self, text: str) -> tuple[Any, Any]:
        """Return the values and a number in one type, which holds both exactly."""
        if (number := _parse_number(text)) is None:
            raise ValueError(
                f"{self.name!r:.60} holds numbers, and {text!r:.60} is none. Write one as 1250.5."
            )
        if pa.types.is_floating(self.key.type):
            return self.key, pa.scalar(float(number), self.key.type)
        with contextlib.suppress(pa.ArrowException, TypeError):
            return self.key.cast(_EXACT), pa.scalar(number, _EXACT)
        return self.key.cast(pa.float64(), safe=False), float(number)

    def _find_kind(self) -> str:
        kind = self._values.type
        if kind != TEXT:
            is_date = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
            return "number" if _is_number(kind) else "date" if is_date else "text"

        def all_match(values: Any, pattern: str) -> bool | None:
            filled = values.filter(pc.invert(pc.is_in(values, pa.array(_BLANKS, TEXT))))
            answer: bool | None = pc.all(pc.match_substring_regex(filled, pattern)).as_py()
            return answer

        for name, pattern in (("number", _NUMBER), ("date", _DATE)):
            if all_match(self._values[:_SAMPLE], pattern) is not False and all_match(self._values, pattern):
                return name
        return "text"


def _lower(text: str) -> str:
    return str(pc.utf8_lower(pa.scalar(text, TEXT)).as_py())


def _for_display(times: Any) -> Any:
    """Return times by their own zone's clock, and without the parts that are zero in all of them."""
    if times.type.tz:
        zoned = times.to_pandas()
        local = zoned.dt.tz_localize(None)
        offsets = pa.array(local - zoned.dt.tz_convert(None)).dictionary_encode()
        names = [
            datetime.timezone(each).tzname(None)[3:] or "+00:00" for each in offsets.dictionary.to_pylist()
        ]
        if (shown := _for_display(pa.array(local))).type == pa.date32():
            return shown
        return joined(shown.cast(TEXT), pa.array(names, TEXT).take(offsets.indices))
    for kind in (pa.date32(), *map(pa.timestamp, ("s", "ms", "us"))):
        with contextlib.suppress(pa.ArrowException):
            if (short := times.cast(kind)).cast(times.type).equals(times):
                return short
    return times


def _text_of(values: Any) -> Any:
    if pa.types.is_boolean(values.type):
        return pc.if_else(values, "True", "False").cast(TEXT)
    if pa.types.is_duration(values.type):
        return to_plain(values.to_pandas().astype(object))
    text = values.cast(TEXT)
    if pa.types.is_time(values.type):
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if not pa.types.is_floating(values.type):
        return text
    # Arrow writes an exponent from ten billion on, which is still an amount of money.
    is_large = pc.match_substring(text, "e+").fill_null(False)
    plain = [repr(float(each)).removesuffix(".0") for each in text.filter(is_large).to_pylist()]
    return pc.replace_with_mask(text, is_large, pa.array(plain, TEXT)) if plain else text
