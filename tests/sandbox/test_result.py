from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood_sandbox.items import ChartItem, FileItem, TextItem
from fumehood_sandbox.result import CellError, File, Result, head_and_tail


def test_a_flood_of_prints_does_not_hide_the_error():
    error = CellError("KeyError", "'region'", "Traceback\nKeyError: 'region'")
    text = Result(status="error", stdout="first\n" + "x" * 10**6 + "\nlast", error=error).for_model()
    assert text.startswith("first") and "characters cut" in text and "last" in text
    assert text.endswith("[error]\nTraceback\nKeyError: 'region'")


@given(st.lists(st.integers(0, 3000), min_size=3, max_size=3), st.integers(0, 3000))
def test_the_budget_holds(sizes, budget):
    stdout, stderr, text = ("x" * size for size in sizes)
    assert (
        len(Result(status="ok", stdout=stdout, stderr=stderr, text=text).for_model(max_chars=budget))
        <= budget
    )


def test_short_text_is_left_alone():
    assert head_and_tail("abc", 3) == "abc"


def test_a_result_made_from_fields_has_outputs():
    chart, table = {"image/png": "AAAA"}, {"text/plain": "t", "text/html": "<table>"}
    fields = {"stdout": "o\n", "stderr": "e\n", "displays": [chart, table], "files": [File("f", 1)]}
    result = Result(status="ok", text="t", **fields)
    assert result.outputs == [
        TextItem("stdout", "o\n"),
        TextItem("stderr", "e\n"),
        ChartItem(chart, display=0),
        TextItem("result", "t", display=1),
        FileItem("f", 1),
    ]
    assert (
        result.for_model() == "o\n[stderr]\ne\n[an image was shown to the user]\nt\n[files written] f (1 B)"
    )


def test_a_field_that_is_replaced_reaches_the_outputs_and_the_model():
    ordered = [TextItem("stderr", "first"), TextItem("stdout", "secret")]
    result = Result(status="ok", stdout="secret", stderr="first", outputs=ordered)
    assert replace(result, notes=["n"]).outputs == ordered
    assert replace(result, stdout="hidden").for_model() == "hidden\n[stderr]\nfirst"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("abcdef\rXY", [("XYcdef", True)]),
        ("a\n1%\r2%\r\nb\n", [("a\n", False), ("2%\n", True), ("b\n", False)]),
        ("a\r\nb\r\r\n", [("a\r\nb\r\r\n", False)]),
        ("10%\b\b\b20%\n", [("20%\n", True)]),
        ("a long line\r\x1b[Kshort", [("short", True)]),
        ("50%\r   \r", []),
        ("\x1b[31m\x1b[Kred\x1b[m\x1b[K\n", [("\x1b[31m\x1b[Kred\x1b[m\x1b[K\n", False)]),
        ("\router 0\n\rinner 0\x1b[A\n\rinner 9\x1b[A\router 1", [("outer 1\n", True), ("inner 9", True)]),
    ],
)
def test_control_codes_act_as_on_a_terminal(printed, shown):
    assert [(item.text, item.is_progress) for item in Result(status="ok", stdout=printed).outputs] == shown


@pytest.mark.parametrize("count", [2, 1000])
def test_no_number_of_items_crowds_out_the_error(count):
    items = [TextItem("stdout", "x" * 9000), TextItem("display", "the table")] * count
    error = CellError("KeyError", "", "frame\n" * 300 + "KeyError")
    text = Result(status="error", outputs=items, error=error).for_model()
    assert len(text) <= 8000 and text.endswith(f"the table\n[error]\n{error.traceback}")
    assert count > 2 or text.count("the table") == 2
