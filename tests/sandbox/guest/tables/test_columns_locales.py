"""A known table, saved in some locale, loads as that table or not at all."""

import csv
from datetime import date

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood_sandbox.guest.tables.columns.conversion import convert
from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError

# Separator, decimal mark, thousands mark, amount, date.
LOCALES = [
    (",", ".", ",", "${}", "%m/%d/%Y"),
    (",", ".", ",", "£{}", "%d/%m/%Y"),
    (",", ".", "", "{}", "%d-%b-%y"),
    (";", ",", ".", "{} €", "%d.%m.%Y"),
    (";", ",", ".", "{}", "%d-%m-%y"),
    (";", ",", "\u202f", "{}\xa0€", "%d/%m/%Y"),
    (";", ".", "'", "CHF {}", "%d.%m.%y"),
    ("\t", ".", ",", "{}元", "%Y年%m月%d日"),
    ("\t", ".", ",", "{}", "%B %d, %Y"),
]
ROWS = st.tuples(st.dates(date(1970, 1, 1), date(2035, 1, 1)), st.integers(-(10**9), 10**9))


@settings(max_examples=60)
@given(rows=st.lists(ROWS, min_size=1, max_size=6), locale=st.sampled_from(LOCALES), places=st.integers(0, 3))
def test_a_table_comes_back_or_is_refused(tmp_path_factory, rows, locale, places):
    separator, decimal, thousands, amount, day = locale
    marks = str.maketrans({".": decimal, ",": thousands})
    expected = [(pd.Timestamp(when), number / 10**places) for when, number in rows]
    path = tmp_path_factory.getbasetemp() / "locale.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["day", "paid"])
        for when, paid in expected:
            writer.writerow([when.strftime(day), amount.format(f"{paid:,.{places}f}".translate(marks))])
    try:
        frame = load(path, sep=separator).frame
    except TableError as error:
        assert "ambiguous" in str(error)
        frame = load(path, sep=separator, decimal=decimal, dayfirst=not day.startswith("%m")).frame
    assert list(frame.itertuples(index=False, name=None)) == expected


@settings(max_examples=40)
@given(st.lists(st.text("0129.,-/ e%($万:", max_size=8), min_size=1, max_size=4))
def test_no_cell_vanishes_unreported(cells):
    frame, notes = convert(pd.DataFrame({"x": pd.Series(cells, dtype="str")}), lenient=True)
    lost = [cell for cell, value in zip(cells, frame["x"], strict=True) if pd.isna(value) and cell.strip()]
    assert bool(lost) == any(note.kind == "missing" for note in notes)
