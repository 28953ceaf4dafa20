"""Reads the value of a parameter as people type it, and refuses what could mean two things."""

import contextlib
import re
import unicodedata
from datetime import date, datetime, time, timedelta
from typing import Literal

Value = str | int | float | bool
Kind = Literal["text", "number", "integer", "month", "date", "boolean"]

MAX_TEXT_CHARS = 1000
_MAX_NUMBER = 2**53
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_RELATIVE = {
    "month": {
        **dict.fromkeys(["this-month", "本月", "这个月"], "this-month"),
        **dict.fromkeys(["last-month", "上月", "上个月"], "last-month"),
    },
    "date": {"today": "today", "今天": "today", "yesterday": "yesterday", "昨天": "yesterday"},
}
_TRUTH = {
    **dict.fromkeys(["true", "yes", "on", "1", "是"], True),
    **dict.fromkeys(["false", "no", "off", "0", "否"], False),
}
_NUMBER = re.compile(r"[+-]?(?:\d*\.?\d+|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?)(?:e[+-]?\d{1,2})?", re.ASCII)
_SEPARATORS = re.compile(r"[-/.,\s年]+|月份?|[日号]|(?<=\d)(?:st|nd|rd|th)\b")
_EXAMPLES = {
    "number": "{} is not a number. Write it as 1234.5.",
    "integer": "{} is not a whole number. Write it as 1234.",
    "month": "{} is not a month. Write it as 2025-12, this-month or last-month.",
    "date": "{} is not a date. Write it as 2025-12-31, today or yesterday.",
    "boolean": "{} is neither true nor false.",
    "text": "{} is not one line of text with 1 to 1,000 characters.",
}


def read_value(kind: Kind, given: object) -> Value:
    """Return a value in its stored form, in which `last-month` and the like remain. Raises ValueError."""
    if isinstance(given, datetime) and given.time() == time():
        given = given.date()
    is_huge = isinstance(given, int | float) and not abs(given) <= _MAX_NUMBER
    is_simple = isinstance(given, str | int | float | date) and not is_huge
    text = str(given).strip() if is_simple else ""
    value: Value | None = None
    if 0 < len(text) <= MAX_TEXT_CHARS:
        folded = unicodedata.normalize("NFKC", text).lower()
        if kind == "text":
            is_line = not any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in text)
            value = text if is_line and not isinstance(given, bool) else None
        elif kind == "boolean":
            value = _TRUTH.get(folded)
        elif kind in ("number", "integer"):
            value = _number(folded, is_whole=kind == "integer")
        elif not isinstance(given, float):  # As a number, 2025.10 is 2025.1.
            relative = _RELATIVE[kind].get(re.sub(r"[\s_]+", "-", folded))
            value = relative or (_date(folded) if kind == "date" else _month(folded, given))
    if value is None:
        raise ValueError(_EXAMPLES[kind].format(f"{given!r:.60}" if is_simple else "It"))
    return value


def resolve(kind: Kind, value: Value, now: datetime) -> Value:
    """Return the month or the day that a value such as `last-month` stands for, and any other as it is."""
    today = now.date()
    days = {
        ("month", "this-month"): today,
        ("month", "last-month"): today - timedelta(today.day),
        ("date", "today"): today,
        ("date", "yesterday"): today - timedelta(1),
    }
    day = days.get((kind, str(value)))
    return day.isoformat()[: 7 if kind == "month" else 10] if day else value


def _number(text: str, *, is_whole: bool) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    if not is_whole and re.fullmatch(r"[+-]?\d+,\d+", text):
        raise ValueError(f"{text} can be read in two ways. Write it with no comma, as 1234.5.")
    number = float(text.replace(",", ""))
    if abs(number) > _MAX_NUMBER:
        return None
    return int(number) if number.is_integer() else None if is_whole else number


def _parts(text: str) -> tuple[list[str], int | None]:
    """Return the numbers in a date, and the month that it names in words. Other words give no numbers."""
    parts = list(filter(None, _SEPARATORS.split(text)))
    numbers = [part for part in parts if re.fullmatch(r"[0-9]{1,8}", part)]
    words = [part for part in parts if part not in numbers]
    named = [at for at, name in enumerate(_MONTHS, 1) for word in words if word[2:] and name.startswith(word)]
    return (numbers, next(iter(named), None)) if len(words) == len(named) <= 1 else ([], None)


def _month(text: str, given: object) -> str | None:
    if isinstance(given, date):
        return given.isoformat()[:7]
    numbers, named = _parts(re.sub(r"^((?:19|20)\d\d)(\d\d)$", r"\1-\2", text))
    numbers = sorted([*numbers, str(named)] if named else numbers, key=len)
    day = len(numbers) == 2 and _day(numbers[1], numbers[0], "1")
    return day[:7] if day else None


def _date(text: str) -> str | None:
    numbers, named = _parts(re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", text))
    if named and len(numbers) == 2:
        day, year = sorted(numbers, key=len)
        return _day(year, str(named), day)
    if named or len(numbers) != 3:
        return None
    first, second, last = numbers
    readings = {_day(first, second, last), _day(last, first, second), _day(last, second, first)}
    if len(days := sorted(filter(None, readings))) > 1:
        raise ValueError(f"{text} can be read in two ways. Write either {days[0]} or {days[1]}.")
    return days[0] if days else None


def _day(year: str, month: str, day: str) -> str | None:
    with contextlib.suppress(ValueError):
        if len(year) == 4 and year[0] != "0" and len(month) <= 2 and len(day) <= 2:
            return date(int(year), int(month), int(day)).isoformat()
    return None
