"""A definition, its parameters as people type them, and the filling in of its report."""

from datetime import date, datetime

import pytest

from fumehood import UsageError
from fumehood.analyses.definition import read_definition
from fumehood.analyses.figures import Table, fill
from fumehood.export import prose

NOW = datetime(2026, 1, 1, 7)
MONTH = {"name": "month", "type": "month", "default": "Nov 2025"}


def define(**fields):
    return read_definition({"script": "x = month", "parameters": [MONTH], "report": "{x}", **fields})


def read(kind, given, **fields):
    default = {"month": "2025-01", "date": "2025-01-01"}.get(kind, "1")
    definition = define(parameters=[{"name": "month", "type": kind, "default": default, **fields}])
    return definition.values({"month": given}, NOW)["month"]


@pytest.mark.parametrize(
    ("kind", "spellings", "value"),
    [
        ("month", ["2025-12", "2025/12", " Dec 2025", "december, 2025", "2025年12月", "12/2025"], "2025-12"),
        (
            "month",
            ["２０２５．１２", 202512, "last-month", "Last month", "上个月", date(2025, 12, 9)],
            "2025-12",
        ),
        ("month", ["this-month", "2026-1", "2026年1月份"], "2026-01"),
        (
            "date",
            ["2025-12-31", "31/12/2025", "12/31/2025", "Dec 31st, 2025", "31 December 2025"],
            "2025-12-31",
        ),
        ("date", ["2025年12月31日", "20251231", "yesterday", datetime(2025, 12, 31)], "2025-12-31"),
        ("date", ["today", "1/1/2026"], "2026-01-01"),
        ("number", ["1234.5", "1,234.5", 1234.5, "1.2345e3"], 1234.5),
        ("integer", ["1,200", 1200.0, "+1200"], 1200),
        ("boolean", ["No", False, 0, "否"], False),
        ("text", ["last-month", " last-month "], "last-month"),
    ],
)
def test_values_are_read_as_people_type_them(kind, spellings, value):
    for given in spellings:
        assert (read(kind, given), type(read(kind, given))) == (value, type(value)), given


@pytest.mark.parametrize(
    ("kind", "spellings", "message"),
    [
        ("date", ["01/02/2025"], "Write either 2025-01-02 or 2025-02-01"),
        ("date", ["2025-02-30", "1/2/25", "2025-12", "this-month", "Dec 2025", None], "is not a date"),
        (
            "month",
            ["2025-13", "12", "Dec", "Dec 25", "25-12", 2025.10, "2025-12-01", "ju 2025"],
            "not a month",
        ),
        ("number", ["1,234"], "can be read in two ways"),
        ("number", ["1,5", "nan", float("inf"), "", [1], 10**5000, "1e99", True], "is not a number"),
        ("integer", ["1.5"], "is not a whole number"),
        ("text", ["a\nb", "\0", "\ud800", "x" * 1001, {}, ""], "is not one line"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_doubtful_value_is_refused(kind, spellings, message):
    for given in spellings:
        with pytest.raises(UsageError, match=f"The parameter month is not valid.*{message}"):
            read(kind, given)


def test_defaults_choices_and_unknown_names():
    assert define().values() == {"month": "2025-11"}
    assert read("text", "east", choices=["1", "East"]) == "East"
    with pytest.raises(UsageError, match="must be one of: 1, East"):
        read("text", "West", choices=["1", "East"])
    with pytest.raises(UsageError, match=r"no parameter 'mnoth'\. Its parameters are: month"):
        define().values({"mnoth": "2025-12"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"script": 'month = "2025-11"\nx = month'}, "Line 1 of the script overwrites the parameter month"),
        ({"script": 'year, month = 2025, "2025-11"\nx = month'}, "overwrites the parameter"),
        ({"script": 'x = df[df.month == "2025-11"]'}, "never uses the parameter month"),
        ({"script": "%pip install x"}, "Line 1 of the script is not plain Python"),
        ({"script": "x = month" + "+1" * 20_000}, "nested too deeply"),
        ({"script": "#" * 50_001}, "at most 50000"),
        ({"script": "x = month # \0"}, "cannot be stored"),
        ({"report": "{x.__class__}"}, "cannot fill in"),
        ({"report": "{x[0]}"}, "cannot fill in"),
        ({"report": "{x!r}"}, "cannot fill in"),
        ({"report": "{x:999999999}"}, "cannot use the format"),
        ({"report": "{x:{month}}"}, "cannot use the format"),
        ({"report": "{x"}, "stray brace"),
        ({"report": "Revenue in {month} was 1,250.50."}, "must name 1 to 100 variables"),
        ({"parameters": [MONTH, MONTH]}, "month is listed twice"),
        ({"parameters": [MONTH | {"name": "x; import os"}]}, "cannot name a parameter"),
        ({"parameters": [MONTH | {"default": "soon"}]}, "'soon' is not a month"),
        ({"inputs": [{"name": "../sales.csv"}]}, "cannot name an input"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_definition_is_refused(fields, message):
    with pytest.raises(UsageError, match=message):
        define(**fields)


@pytest.mark.parametrize("script", ["month = pd.Period(month)\nx = 1", "x = df.query('m == @month')"])
def test_a_script_may_convert_a_parameter_or_name_it_in_a_query(script):
    assert define(script=script).figures == ("x",)


def test_a_report_is_filled_in():
    values = {"sum": 0.1 + 0.2, "big": 1234567.0, "share": 0.256, "day": "2025-12-09", "month": "2025-12"}
    report = "{sum} {big:,} {big:,d} {big:,.2f} {share:+.1%} {day:%d %b} {month:%Y年%m月} {{x}}"
    assert fill(report, values) == "0.3 1,234,567 1,234,567 1,234,567.00 +25.6% 09 Dec 2025年12月 {x}"
    with pytest.raises(ValueError, match="does not fit the value of day"):
        fill("{day:,.2f}", values)
    table = Table(columns=["year", "sum"], rows=[[2024, 1500], [2025, None]], total_rows=3)
    assert fill("By year: {t:,.1f}", {"t": table}).splitlines()[2:] == [
        *("| year | sum |", "| --: | --: |", "| 2024 | 1,500.0 |", "| 2025 |  |", "", "… (2 / 3)")
    ]


@pytest.mark.parametrize(
    "text",
    ["# a", "- a", "1. a", "> a", "---", "**a** _b_ c_d", "![a](b) <i>&amp;", "a|b\\", "`a` ~~b~~", "{x}"],
)
def test_values_from_data_stay_text(text):
    table = Table(columns=[text], rows=[[text]], total_rows=1)
    tokens = prose.parse(fill("{x}{t}", {"x": text, "t": table}))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert tokens[0].type == "paragraph_open"
    assert list(map(prose.plain, inline)) == [text] * 3
    assert {token.type for children in inline for token in children} == {"text"}
