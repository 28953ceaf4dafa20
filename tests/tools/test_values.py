"""Tests the encoding of tools' results, by decoding them with the sandbox's own code."""

import dataclasses
import datetime as dt
import enum
import itertools
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

from fumehood import ToolError
from fumehood.tools.values import Table, plain, reply
from fumehood_sandbox.guest.tool_values import decode

DAY, MOMENT = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 9, tzinfo=dt.UTC)


def hide(text):
    return text.replace("s3cret", "***").replace("t0ken", "***")


def received(value, redact=None):
    answer = reply(value, redact)
    return decode(answer.format, iter(answer.chunks))


def test_values_become_json():
    class Price(BaseModel):
        amount: Decimal

    point = dataclasses.make_dataclass("Point", ["day"])(DAY)
    colour = enum.Enum("Colour", {"RED": "red"}).RED
    values = [Price(amount="0.10"), point, colour, {2, 1}, b"\xff", np.int64(3), np.nan, -np.inf, {1: pd.NaT}]
    expected = [
        {"amount": "0.10"},
        {"day": "2024-01-31"},
        "red",
        [1, 2],
        "/w==",
        3,
        None,
        "-inf",
        {"1": None},
    ]
    assert plain(values) == received(values) == expected
    assert received(7**9000) == 7**9000


def test_what_cannot_be_sent_is_an_error():
    loop = []
    loop.append(loop)
    for value in (object(), 1j, loop, {1: "a", "1": "b"}, Table(["a"], [[1, 2]]), Table(["a"], [{"a": 1}])):
        with pytest.raises(ToolError):
            received(value)


def test_a_table_keeps_its_types_even_if_they_show_late():
    last = [2**60 + 1, Decimal("0.10"), DAY, MOMENT, dt.timedelta(seconds=1.5), b"\xff", np.inf, "中"]
    frame = received(Table(list("abcdefga"), itertools.chain([[None] * 8] * 5000, [last])))
    assert (frame.shape, frame.iloc[-1].tolist()) == ((5001, 8), last)
    assert received(Table(["a"], [])).columns.tolist() == ["a"]


def test_rows_are_read_lazily_and_released():
    drawn = []

    def rows():
        try:
            for number in range(100_000):
                drawn.append(number)
                yield [number]
        finally:
            drawn.append("closed")

    chunks = reply(Table(["n"], rows())).chunks
    next(chunks), next(chunks), chunks.close()
    assert len(drawn) < 5000
    assert drawn[-1] == "closed"


@pytest.mark.parametrize("has_arrow", [True, False])
def test_a_dataframe_keeps_an_index_that_means_something(has_arrow, monkeypatch):
    frame = pd.DataFrame({"city": ["a", "a", "b"], "n": [1, 2, 4], "at": [MOMENT, None, MOMENT]})
    with monkeypatch.context() as patch:
        if not has_arrow:
            patch.setitem(sys.modules, "pyarrow", None)
        answers = [reply(frame[frame.n > 1]), reply(frame.groupby("city").n.sum())]
    assert {answer.format for answer in answers} == {"arrow" if has_arrow else "table"}
    kept, totals = (decode(answer.format, iter(answer.chunks)) for answer in answers)
    assert (list(kept), kept["at"].tolist()) == (["city", "n", "at"], [pd.NaT, MOMENT])
    assert totals.values.tolist() == [["a", 3], ["b", 4]]


def test_series_and_arrow_tables():
    assert received(pd.DataFrame({"mixed": [1, "a"]})).mixed.tolist() == [1, "a"]
    table = pa.table({"n": [1, None, 3]})
    assert plain(table) == {"columns": ["n"], "rows": [[1], [None], [3]]}
    assert len(list(reply(table.to_reader(max_chunksize=1)).chunks)) == 4
    assert received(table.to_reader(max_chunksize=1)).n.sum() == 4


@pytest.mark.parametrize(
    "value",
    [
        {"s3cret": ["a s3cret"]},
        Table(["s3cret"], [[{"key": "s3cret"}]]),
        pd.DataFrame({"s3cret": pd.Categorical(["a"], ["a", "s3cret"])}),
        pa.table({"a": [["s3cret"]], "b": [{"c": "s3cret"}], "d": [b"s3cret"]}, metadata={"url": "s3cret"}),
    ],
)
def test_every_text_is_redacted(value):
    assert b"s3cret" in b"".join(reply(value).chunks)
    assert b"s3cret" not in b"".join(reply(value, hide).chunks)
    assert len(received(value, hide)) == 1


def test_keys_that_are_redacted_to_the_same_text_both_survive():
    assert list(received({"s3cret": 1, "t0ken": 2}, hide).values()) == [1, 2]
