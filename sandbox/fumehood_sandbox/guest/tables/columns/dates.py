"""Parses dates as people write them.

Understood: ISO 8601; year, day or month first, with slashes, dashes or dots; 2025年3月4日; month names in
English, German, French, Spanish, Portuguese, Italian and Dutch; a weekday; a time, with AM, PM, 上午 or 下午;
Z, UTC, GMT or an offset. One column may mix these spellings. Times are kept to the microsecond.

A single offset is kept, and several become UTC. A column in which only some times have a zone stays text,
with a warning, as does one with zone names such as CST, which mean different things around the world.
Months (2025-03) and times of day are dates only with `date_format`. Digits alone, whether 20250304 or a
spreadsheet's day number such as 45720, are numbers unless `dtype` is "date"; day numbers under a name such as
"date" get a warning.

Where nothing else settles it, 03.04.2025 with dots has the day first. Two-digit years lie in 1969 to 2068,
or in the past for dates of birth. They come last, unless the first field varies less than the last, which
makes 25/03/14 ambiguous.
"""

import re
from datetime import UTC, date, timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..report import Note, TableError, column_warning
from . import plain
from .cells import as_array, distinct, examples, mask, matches, present
from .conventions import FilePart, ParsedColumn, series_of
from .options import ColumnOptions

_MONTH_NAMES = (
    "jan january januar jänner janv janvier ene enero janeiro gen gennaio januari",
    "feb february februar févr fév février febrero fev fevereiro febbraio februari",
    "mar march mär mrz märz mars marzo março mrt maart",
    "apr april avr avril abr abril aprile",
    "may mai mayo maio mag maggio mei",
    "jun june juni juin junio junho giu giugno",
    "jul july juli juil juillet julio julho lug luglio",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set setembro settembre",
    "oct october okt oktober octobre octubre out outubro ott ottobre",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dezembro dicembre",
)
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_TIME = (
    r"(?: *\(?(?:星期|周)[一二三四五六日天]\)?)?"
    r"(?:(?:t|,? +(?:at )?|日 *)(?P<half>上午|下午)? *(?P<hour>\d\d?)[:时点](?P<minute>\d\d)分?"
    r"(?::?(?P<second>\d\d)秒?(?:[.,](?P<fraction>\d{1,9}))?)? *(?P<meridiem>[ap]\.?m\.?|上午|下午)? *"
    r"(?P<zone>z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?(?: utc)?)?"
)
_ORDINAL = "(?:st|nd|rd|th|er)?"
_NAME = "(?P<name>[a-zäçéû]{3,10})"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_SHAPES = (
    r"(?P<year>\d{4})(?:[-/]|\. ?)(?P<month>\d\d?)(?:[-/]|\. ?)(?P<day>\d\d?)\.?",
    rf"{_YEAR} *[年년] *(?P<month>\d\d?) *[月월] *(?P<day>\d\d?) *[日号일]?",
    rf"(?P<day>\d\d?){_ORDINAL}\.?[-/ ]?(?:de |of )?{_NAME}\.?,?[-/ ]?(?:de )?{_YEAR}",
    rf"{_NAME}\.?[-/ ](?P<day>\d\d?){_ORDINAL}(?:, ?|[-/ ]){_YEAR}",
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ](?P<day>\d\d?)",
    r"(?P<first>\d\d?)[-/](?P<middle>\d\d?)[-/]" + _YEAR,
    r"(?P<first>\d\d?)\. ?(?P<middle>\d\d?)\. ?(?P<year>\d{4})",
    # Stricter, since 1.2.10 is usually a version.
    r"(?P<first>\d\d)\.(?P<middle>\d\d)\.(?P<year>\d\d)",
)
_ANY_SHAPE = re.sub(r"\?P<\w+>", "?:", "|".join(_SHAPES).replace(_NAME, f"(?:{'|'.join(_MONTHS)})"))
RESEMBLES = re.compile(rf"(?i){_WEEKDAY}(?:{_ANY_SHAPE})(?:$|[ ,(t上下星周]|\d\d?[:时点])")
"""Matches a cell that starts like a date."""
_NUMERIC = ("year", "month", "day", "first", "middle", "hour", "minute", "second", "zone_hour", "zone_minute")
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?:date|day|datum|fecha)(?![a-z]))|[a-z]Date|日期|时间")
_BIRTH_NAME = re.compile(r"(?i)birth|(?<![a-z])(?:dob|born)(?![a-z])|geburt|naissance|nacimiento|出生|生日")
_DAY_ZERO = np.datetime64("1899-12-30", "us")
_SERIAL = r"^\d{5}(?:\.\d+)?$"
_NO_DATE = np.datetime64("NaT", "us")


def read_plain(text: Any, kind: Any) -> ParsedColumn | None:
    """Parse a column quickly if every cell is ISO 8601, without a zone or in UTC. Otherwise return None."""
    values = plain.cast(text, kind)
    finish = _in_zone(UTC) if kind.tz else series_of
    return None if values is None else ParsedColumn("date", {"": values}, finish)


def read_format(text: Any, date_format: str) -> ParsedColumn:
    """Parse a column with a `strptime` format."""
    try:
        dates = pd.to_datetime(pd.Series(as_array(text)), format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise TableError(f"date_format={date_format!r} cannot be used: {error}") from None
    values = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return ParsedColumn("date", {"": values}, _in_zone(UTC) if "%z" in date_format.lower() else pd.Series)


def read(name: Any, text: Any, options: ColumnOptions, parts: list[FilePart]) -> ParsedColumn:
    """Parse each distinct cell with the day first, the month first and, if possible, the year first."""
    written, rows = distinct(text)
    if options.dtype is not None:
        written = _digits_to_iso(written)
    fields = _parse_fields(pc.utf8_lower(written))
    year, first, middle = fields["year"], fields["first"], fields["middle"]
    is_open, is_short = first >= 0, fields["is_short"]
    clock, offset = _clock(fields)
    start = options.first_year or (date.today().year - 99 if _BIRTH_NAME.search(str(name)) else 1969)

    def build(year: Any, month: Any, day: Any) -> Any:
        year = np.where(is_short, start + (year - start) % 100, year)
        month, day = np.where(is_open, month, fields["month"]), np.where(is_open, day, fields["day"])
        return _days(year, month, day) + clock

    each = {"day": build(year, middle, first), "month": build(year, first, middle)}
    either_end = is_open & is_short
    if either_end.any() and options.yearfirst is not False:
        year_first = build(np.where(either_end, first, year), middle, np.where(either_end, year, first))
        fits_last = ~np.isnat(each["day"]) | ~np.isnat(each["month"])
        fits_first = ~np.isnat(year_first)
        varies_less = len(set(first[either_end])) < len(set(year[either_end]))
        is_possible = fits_first[fits_last].all() and (varies_less or not fits_last[fits_first].all())
        if options.yearfirst or is_possible:
            each["year"] = year_first
    if not is_open.any():
        each = {"": each["day"]}
    reading = ParsedColumn("date", {convention: values[rows] for convention, values in each.items()})
    for part in (part for part in parts if part.is_1904):
        for values in reading.values.values():
            values[part.rows][matches(text[part.rows], _SERIAL)] += np.timedelta64(1462, "D")
    if "year" not in each:
        reading.default = lambda part: None if matches(text[part.rows], r"^\d\d?[-/]").any() else "day"

    readable = reading.readable()
    if (short := readable & is_short[rows]).any():
        message = f"{name!r}: read two-digit years ({examples(text, short)}) as {start} to {start + 99}."
        is_far = any((days > np.datetime64(str(date.today().year + 10))).any() for days in each.values())
        fix: list[dict[str, Any]] = [{"first_year": {name: 1930}}]
        fix += [{"yearfirst": {name: True}}] if either_end.any() and not options.yearfirst else []
        reading.notes.append(Note("two_digit_year", message, str(name), is_far, fix))
    _apply_zones(reading, name, text, readable & fields["has_zone"][rows], offset[rows])
    return reading


def warn_of_day_numbers(name: Any, values: Any) -> list[Note]:
    """Warn if a numeric column with a name like "date" seems to hold a spreadsheet's day numbers."""
    if not _DATE_NAME.search(str(name)) or values.dtype.kind not in "if":
        return []
    if not 20_000 < (values := pd.Series(values)).min() <= values.max() < 60_000:
        return []
    day = str(_DAY_ZERO + np.timedelta64(int(values.min()), "D"))[:10]
    message = f"{name!r} is read as numbers, but may be spreadsheet dates: {values.min():g} would be {day}."
    return [column_warning("day_numbers", name, message, {"dtype": {name: "date"}})]


def _digits_to_iso(written: Any) -> Any:
    """Rewrite compact dates such as 20250304, and day numbers such as 45720.5, in ISO form."""
    is_serial = pc.match_substring_regex(written, _SERIAL).fill_null(False)
    days = np.asarray(pc.cast(pc.if_else(is_serial, written, "0"), pa.float64()))
    moments = pa.array(_DAY_ZERO + np.round(days * 86400).astype("timedelta64[s]")).cast(pa.string())
    written = pc.replace_substring_regex(written, r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    return pc.if_else(is_serial, moments, written)


def _parse_fields(written: Any) -> dict[str, Any]:
    """Parse each cell's fields into arrays of numbers, with -1 where a cell lacks the field."""
    size = len(written)
    fields = {key: np.full(size, -1) for key in (*_NUMERIC, "fraction")}
    fields |= {key: np.zeros(size, bool) for key in ("is_short", "is_am", "is_pm", "is_west", "has_zone")}
    waiting = np.flatnonzero(present(written))
    for shape in _SHAPES:
        if not len(waiting):
            break
        rest = written.take(waiting)
        if not matches(rest, shape).any():
            continue
        found = pc.extract_regex(rest, f"^{_WEEKDAY}{shape}{_TIME}$")
        places, waiting = waiting[present(found)], waiting[~present(found)]
        found = found.drop_null()
        group = {field.name: found.field(field.name) for field in found.type}
        for key in group.keys() & _NUMERIC:
            fields[key][places] = pc.cast(pc.if_else(pc.equal(group[key], ""), "-1", group[key]), pa.int64())
        if "name" in group:
            known = pc.index_in(group["name"], pa.array(list(_MONTHS)))
            fields["month"][places] = pa.array(list(_MONTHS.values())).take(known).fill_null(-1)
        fields["fraction"][places] = pc.cast(pc.utf8_rpad(group["fraction"], 9, "0"), pa.int64())
        half = pc.binary_join_element_wise(group["half"], group["meridiem"], "")
        fields["is_short"][places] = mask(pc.equal(pc.utf8_length(group["year"]), 2))
        fields["is_am"][places] = matches(half, "^[a上]")
        fields["is_pm"][places] = matches(half, "^[p下]")
        fields["is_west"][places] = matches(group["sign"], "-")
        fields["has_zone"][places] = matches(group["zone"], ".") | matches(group["sign"], ".")
    return fields


def _days(year: Any, month: Any, day: Any) -> Any:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(exists, days.astype("datetime64[us]"), _NO_DATE)


def _clock(fields: dict[str, Any]) -> tuple[Any, Any]:
    """Return the time since midnight UTC (NaT if it is invalid), and the zone's offset in minutes."""
    hour, minute, second, nanosecond, zone_hour, zone_minute = (
        np.maximum(fields[key], 0)
        for key in ("hour", "minute", "second", "fraction", "zone_hour", "zone_minute")
    )
    hour = np.where(fields["is_am"] & (hour == 12), 0, hour) + 12 * (fields["is_pm"] & (hour < 12))
    offset = np.where(fields["is_west"], -1, 1) * (zone_hour * 60 + zone_minute)
    seconds = hour * 3600 + minute * 60 + second
    exists = (seconds <= 24 * 3600) & (minute < 60) & (second < 60) & (zone_hour < 15) & (zone_minute < 60)
    clock = ((seconds - offset * 60) * 10**6 + nanosecond // 1000).astype("timedelta64[us]")
    return np.where(exists, clock, np.timedelta64("NaT", "us")), offset


def _apply_zones(reading: ParsedColumn, name: Any, text: Any, zoned: Any, offset: Any) -> None:
    if not zoned.any():
        return
    offsets = np.unique(offset[zoned])
    if (local := reading.readable() & ~zoned).any():
        mix = f"times with a zone ({examples(text, zoned)}) and without ({examples(text, local)})"
        message = f"mixes {mix}; as dates, those without count as UTC"
        reading.obstacle = column_warning("mixed_zones", name, message, {"dtype": {name: "date"}})
    elif len(offsets) == 1:
        reading.finish = _in_zone(timezone(timedelta(minutes=int(offsets[0]))))
        return
    else:
        message = f"{name!r} has {len(offsets)} different offsets: converted to UTC, so a day may differ."
        reading.notes.append(column_warning("time_zones", name, message, {"dtype": {name: "text"}}))
    reading.finish = _in_zone(UTC)


def _in_zone(zone: timezone) -> Any:
    return lambda values: pd.Series(values).dt.tz_localize(UTC).dt.tz_convert(zone)
