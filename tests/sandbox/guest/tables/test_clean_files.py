"""The quick reader of clean CSV files gives what the general steps give, or leaves the file to them."""

import csv
import io
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood_sandbox.guest.tables import load_table
from fumehood_sandbox.guest.tables.formats import clean
from fumehood_sandbox.guest.tables.formats.sources import Source
from fumehood_sandbox.guest.tables.loading import load
from fumehood_sandbox.guest.tables.report import TableError

COLUMNS = [
    ["1", "-20", "300"],
    ["1.5", "2.25", "3"],
    ["1.234", "5.678"],
    ["2025-03-04", "2025-03-05 10:00:00"],
    ["2025-03-04T10:00:00Z"],
    ["East", "华东", "a, b", 'two\n"lines"'],
    ["1,234", "5,678"],
    ["true", "false"],
]
ODD = [
    "",
    " ",
    "007",
    " 007",
    "0x1F",
    "nan",
    "N/A",
    "1" * 17,
    " 5",
    "2.5",
    "Total",
    "合计",
    "Mean",
    "Note:",
    "e\u0301",
    "c0",
]


def outcome(path, **options):
    try:
        loaded = load(path, **options)
    except TableError as error:
        return str(error)
    return loaded.frame.to_csv(), list(loaded.frame.dtypes), loaded.notes, loaded.set_aside.to_csv()


@settings(max_examples=150, deadline=None)
@given(data=st.data(), sep=st.sampled_from(",;\t"), block=st.sampled_from([60, 150, 1 << 20]))
def test_both_readers_agree(tmp_path_factory, data, sep, block):
    kinds = data.draw(st.lists(st.sampled_from(COLUMNS), min_size=2, max_size=5))
    rows = data.draw(st.lists(st.tuples(*map(st.sampled_from, kinds)).map(list), min_size=1, max_size=12))
    for odd in data.draw(st.lists(st.sampled_from(ODD), max_size=3)):
        data.draw(st.sampled_from(rows))[data.draw(st.integers(0, len(kinds) - 1))] = odd
    csv.writer(text := io.StringIO(), delimiter=sep).writerows([[f"c{n}" for n in range(len(kinds))], *rows])
    path = tmp_path_factory.getbasetemp() / "either.csv"
    path.write_bytes(text.getvalue().encode())
    with mock.patch.multiple(clean, _BLOCK=block, _SMALL_BLOCK=data.draw(st.sampled_from([0, 999]))):
        assert outcome(path) == outcome(path, format="csv")


def test_a_clean_file_of_several_blocks_takes_the_quick_way(tmp_path):
    frame = pd.DataFrame(
        {"n": range(90_000), "day": pd.Timestamp(2025, 3, 4), "text": '两行, "甲"\n乙', "x": 1.5}
    )
    frame.loc[50_000, "x"] = None
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert clean.read_clean(Source.of_path(path), lambda name: False).columns["n"].dtype == "int64"
    assert load(path).frame.equals(frame)


@pytest.mark.parametrize("odd", ["007", '"007"', " 007", "0x1F", "1" * 17])
@pytest.mark.parametrize("row", ["{},x", "x,{}"])
def test_an_identifier_in_any_later_row_keeps_its_column_text(read, odd, row):
    for place in range(10, 22):
        rows = [row.format(odd if at == place else 12) for at in range(30)]
        with mock.patch.multiple(clean, _BLOCK=40, _SMALL_BLOCK=0):
            assert odd.strip(' "') in read("\n".join(["a,b", *rows])).frame.to_numpy()


def test_usecols_and_nrows(read, tmp_path):
    content = "Sales\nday,area,n\n03/04/2025,East,1\n05/04/2025,West,2\n,Total,3\n"
    assert read(content, usecols=["n", "area"]).frame.to_dict("list") == {
        "area": ["East", "West"],
        "n": [1, 2],
    }
    assert read(content, usecols=[2], nrows=9, dayfirst={"day": True}).frame.to_dict("list") == {"n": [1, 2]}
    assert read(content, usecols=lambda name: name == "n", nrows=0).frame.shape == (0, 1)
    assert load_table([tmp_path / "table.csv"], usecols=["n"], nrows=1).to_numpy().tolist() == [
        [1, "table.csv"]
    ]
    for options, words in [
        ({"usecols": ["x"]}, "'day', 'area'"),
        ({"usecols": "n"}, "list"),
        ({"nrows": -1}, "whole"),
    ]:
        with pytest.raises(TableError, match=words):
            read(content, **options)


def test_nrows_reads_only_the_start_unless_the_rest_must_settle_something(read):
    rows = "03/04/2025,1\n" * 40_000
    assert len(read(f'day,n\n{rows}"never closed\n1,2\n', nrows=3, dayfirst=True).frame) == 3
    assert read(f"day,n\n{rows}13/04/2025,2\n", nrows=1).frame["day"][0].month == 4
