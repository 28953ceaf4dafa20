"""Columns get their types from all their cells, and whatever is ambiguous is reported."""

from datetime import date, datetime, time

import pandas as pd
import pytest

from fumehood_sandbox.guest.tables.columns.conversion import convert
from fumehood_sandbox.guest.tables.report import TableError


def typed(cells, *, beside=None, separator=",", **options):
    """Convert a column, given as "a|b|c" or as a workbook's cells. Return its values, and notes by kind."""
    raw = (
        pd.Series(cells.split("|"), dtype="str") if isinstance(cells, str) else pd.Series(cells, dtype=object)
    )
    frame = pd.DataFrame({"x": raw})
    if beside:
        frame["y"] = pd.Series(beside.split("|"), dtype="str")
    frame, notes = convert(frame, separator=separator, **options)
    values = [None if pd.isna(value) else value for value in frame["x"]]
    return values, {note.kind: note for note in notes if note.column == "x"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,5|1,234", [1.5, 1.234]),
        ("1.234,5|2.000", [1234.5, 2000]),
        ("1,234,567|1,234", [1234567, 1234]),
        ("1 234,5|2\xa0000|3\u202f000", [1234.5, 2000, 3000]),
        ("1'234.50|2’000", [1234.5, 2000]),
        ("1,23,456|12,34,56,789", [123456, 123456789]),
        ("Rs.100|₹.5|₹2.", [100, 0.5, 2]),
        ("987|1,200", [987, 1200]),
        ("89,684|12,481", [89684, 12481]),
        ("$2,089M|$275M|$1.5B", [2_089_000_000, 275_000_000, 1_500_000_000]),
        ("1.2M|350K|17", [1_200_000, 350_000, 17]),
        ("£5m|£1.25bn|£3 million", [5_000_000, 1_250_000_000, 3_000_000]),
        ("520|'-47|'+15", [520, -47, 15]),
        ("$1,234|($5)|-$6|$-7|$(8)", [1234, -5, -6, -7, -8]),
        ("1.234,56 €|EUR 2,00", [1234.56, 2]),
        ("7%|12,5 %|(3)%|0", [0.07, 0.125, -0.03, 0]),
        ("−5|12-|１２３．５", [-5, -12, 123.5]),
        ("3.5万|1.2亿元|¥800", [35000, 120_000_000, 800]),
        ("1|n.a.|-|#DIV/0!|", [1, None, None, None, None]),
        ("1,5E+03|2", [1500, 2]),
        ("WAHR|falsch|", [True, False, None]),
        (" a |b\xa0", ["a", "b"]),
        ("007|12", ["007", "12"]),
        ('="007"|="012"', ["007", "012"]),
        ("110101199003071234|11010119900307123X", ["110101199003071234", "11010119900307123X"]),
        ("+8613800138000|+8613800138001", ["+8613800138000", "+8613800138001"]),
        ("192.168.100.200|172.217.160.110", ["192.168.100.200", "172.217.160.110"]),
        ("NA|EMEA|APAC|N/A", ["NA", "EMEA", "APAC", None]),
        ("None|Mild|Severe", [None, "Mild", "Severe"]),
    ],
)
def test_a_spelling_is_read_and_a_change_is_reported(cells, expected):
    values, notes = typed(cells)
    assert values == expected
    assert notes or cells.startswith("WAHR")


@pytest.mark.parametrize(
    "cells", ["1|-2|", "1.5|2e3|inf", "1.234|5.678", "yes|no", "1.2.10|1.3.11", "2025-03-04|", "a|-", "|"]
)
def test_clean_columns_give_no_note(cells):
    assert typed(cells)[1] == {}


@pytest.mark.parametrize(
    "spelling",
    [
        *("2025-03-14", "2025/3/14", "14/03/2025", "3/14/2025", "14.03.2025", "14.03.25", "14-Mar-25"),
        *("March 14th, 2025", "Fri, 14 Mar 2025", "14. März 2025", "14 de marzo de 2025", "14MAR2025"),
        *(
            "2025年3月14日",
            "２０２５年０３月１４日 星期五",
            "3/14/2025 12:00:00 AM",
            "2025年3月14日 上午12:00",
        ),
    ],
)
def test_date_spellings(spelling):
    assert typed(spelling)[0] == [datetime(2025, 3, 14)]


def test_times_and_zones():
    assert typed("2025年3月4日下午3:05|2025-03-04T01:02:03.5")[0] == [
        datetime(2025, 3, 4, 15, 5),
        datetime(2025, 3, 4, 1, 2, 3, 500000),
    ]
    assert str(typed("2025-03-04T01:00+08:00")[0][0]) == "2025-03-04 01:00:00+08:00"
    values, notes = typed("2025-03-04T01:00+08:00|2025-03-04 01:00 -0530")
    assert [str(value) for value in values] == ["2025-03-03 17:00:00+00:00", "2025-03-04 06:30:00+00:00"]
    assert notes["time_zones"].is_warning


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        ("03/04/2025|05/04/2025", ","),
        ("13/04/2025|04/13/2025|03/04/2025", ","),
        ("25/03/14|25/03/15", ","),
        ("1,234 €", ","),
        ("1,234|5,678", ";"),
        ("1.234|5.678", ";"),
        ("1.200|987", ","),
        ("1,5|2.5|1,234", ","),
    ],
)
def test_ambiguity_is_refused_and_each_fix_settles_it(cells, separator):
    with pytest.raises(TableError, match=r"'x' is ambiguous: .* may be .* or .* Pass \w+=\{'x'"):
        typed(cells, separator=separator)
    values, notes = typed(cells, separator=separator, lenient=True)
    assert values == cells.split("|")
    (note,) = notes.values()
    first, second = (typed(cells, separator=separator, dtype=note.kind[10:], **fix)[0] for fix in note.fix)
    assert first != second


def test_other_columns_settle_an_ambiguous_one():
    assert typed("1,234", beside="2.5")[0] == [1234]
    assert typed("1,234", beside="2,5")[0] == [1.234]
    assert typed("1.234", beside="2,5", separator=";")[0] == [1234]
    assert typed("03/04/2025", beside="13/04/2025")[0] == [datetime(2025, 4, 3)]


@pytest.mark.parametrize(
    ("usual", "odd", "first"),
    [
        ("12", "007", "12"),
        ("12", "0x1F", "12"),
        ("12", "pending", "12"),
        ("12", "1234567890123456789", "12"),
        ("12", "1.5", 12.0),
        ("1,234", "1,5", 1.234),
        ("03/04/2025", "04/13/2025", pd.Timestamp(2025, 3, 4)),
        ("2025-03-04", "2025-02-30", "2025-03-04"),
    ],
)
def test_one_cell_among_thousands_counts(usual, odd, first):
    values, notes = typed("|".join([usual] * 4321 + [odd] + [usual] * 3000))
    assert values[0] == first
    assert values[4321] is not None
    assert notes or odd == "1.5"


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("1|2|pending", "stray_values"),
        ("1|2|3+", "bounds"),
        ("4K|8K", "multiplier"),
        ("2025-03-04 10:00 CST|2025-03-05 10:00 CST", "stray_values"),
        ("$1|€2", "mixed_currencies"),
        ("5%|0.3", "mixed_units"),
        ("2025-03-04T10:00Z|2025-03-04T10:00", "mixed_zones"),
    ],
)
def test_a_mixed_column_stays_text_with_a_warning_whose_fix_works(cells, kind):
    values, notes = typed(cells)
    assert values == cells.split("|")
    assert notes[kind].is_warning
    values, notes = typed(cells, **notes[kind].fix[0])
    assert not any(isinstance(value, str) for value in values)
    assert any(note.is_warning for note in notes.values())


@pytest.mark.parametrize("cells", ["1|2|3+", "1|2|<3", "1|≥ 2|3以上", "~1|2|3 or more"])
def test_the_fix_for_bounds_loses_no_value(cells):
    assert typed(cells, **typed(cells)[1]["bounds"].fix[0])[0] == [1, 2, 3]


@pytest.mark.parametrize("cells", ["10²|2|3", "(1|2|3", "1-2|3|4", "5m|6|7"])
def test_no_fix_is_offered_that_would_blank_numbers(cells):
    values, notes = typed(cells)
    assert values == cells.split("|")
    assert notes["stray_values"].is_warning and not notes["stray_values"].fix


def test_a_lone_comma_marks_thousands_and_is_a_warning_unless_commas_separate_the_cells():
    for separator, is_warning in ((",", False), ("\t", True)):
        values, notes = typed("89,684|12,481", separator=separator)
        assert (values, notes["decimal_mark"].is_warning) == ([89684, 12481], is_warning)
        assert typed("89,684", separator=separator, **notes["decimal_mark"].fix[0])[0] == [89.684]


def test_two_digit_years_of_birth_are_past_and_other_far_ones_a_warning():
    cells = ["03/25/61", "11/30/55", "07/14/88"]
    frame, notes = convert(pd.DataFrame({"dob": cells, "due": cells}))
    assert frame["dob"].dt.year.tolist() == [1961, 1955, 1988]
    assert [note.column for note in notes if note.is_warning] == ["due"]


def test_codes_that_end_in_a_letter_are_not_multiplied():
    assert convert(pd.DataFrame({"SKU": ["100K", "200M"]}))[0]["SKU"].tolist() == ["100K", "200M"]


def test_mixed_currencies_as_numbers_keep_their_currency():
    frame, _ = convert(pd.DataFrame({"paid": ["$1", "2 €"]}), dtype="number")
    assert frame.to_dict("list") == {"paid": [1, 2], "paid currency": ["$", "€"]}


def test_workbook_cells():
    assert typed([1.234, "2,5", None, 3])[0] == [1.234, 2.5, None, 3]
    assert typed([1.234, "n/a"], decimal=",")[0] == [1.234, None]
    assert typed([date(2025, 3, 4), "13/04/2025"])[0] == [datetime(2025, 3, 4), datetime(2025, 4, 13)]
    assert typed([12.0, "007"])[0] == ["12", "007"]
    assert typed([2**60 + 1, None])[0] == [2**60 + 1, None]
    assert typed([time(1), ""])[0] == [time(1), None]
    assert typed([True, None])[0] == [True, None]
    assert typed([1.5, 2.5, "ask"])[1]["stray_values"].is_warning


def test_what_a_spreadsheet_did_to_dates_and_identifiers_is_pointed_out():
    raw = pd.DataFrame({"Order date": ["45720", "45721.5"], "pay": ["45720", "45721"]}, dtype="str")
    (note,) = convert(raw, separator=",")[1]
    dates = convert(raw, **note.fix[0])[0]["Order date"]
    assert list(dates) == [datetime(2025, 3, 4), datetime(2025, 3, 5, 12)]
    assert typed("20250304|4 Mar 2025", dtype="date")[0] == [datetime(2025, 3, 4)] * 2
    assert typed("1.10101E+17|12")[1]["rounded_identifier"].is_warning


def test_overrides():
    assert typed("007| 1", dtype=str)[0] == ["007", " 1"]
    assert typed("007|1", dtype={"x": "int32"})[0] == [7, 1]
    assert typed("是|no", dtype="bool")[0] == [True, False]
    assert typed("1.234", thousands=".")[0] == [1234]
    assert typed("12%", percent="points")[0] == [12]
    assert typed("1|-999|tbd", na_values=[-999, "tbd"])[0] == [1, None, None]
    assert typed("None|a", keep_default_na=False)[0] == ["None", "a"]
    assert typed("NA|DE", na_values="NA")[0] == [None, "DE"]
    assert typed("20250304", date_format="%Y%m%d")[0] == [datetime(2025, 3, 4)]
    assert typed("1|2", date_format="%Y%m%d")[0] == [1, 2]
    assert typed("14-Mar-55", first_year=1930)[0] == [datetime(1955, 3, 14)]
    assert typed("13/04/2025", dayfirst=False)[1]["stray_values"].is_warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decimal": ";"}, "decimal must be"),
        ({"decimal": ",", "thousands": ","}, "must differ"),
        ({"dayfirst": {"when": True}}, "not a column. The columns are 'x'"),
        ({"dtype": "money"}, "dtype must be"),
        ({"dtype": int}, "values would change"),
        ({"date_format": "%Q"}, "cannot be used"),
    ],
)
def test_a_bad_override_is_named(options, message):
    with pytest.raises(TableError, match=message):
        typed("1.5", **options)


def test_spellings_that_would_split_a_group_are_kept_and_named():
    values, notes = typed("Online|Store|ONLINE|Store")
    assert values[2] == "ONLINE" and "'Online', 'ONLINE'" in notes["spellings"].message
    assert typed("Online|Store|a|A")[1] == {}
