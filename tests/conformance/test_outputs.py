"""A cell's output is one list of items, in the order in which they happened."""

import json

import pytest

from fumehood import FileItem, TextItem
from support import ok, run

PANDAS = "import sys, numpy as np, pandas as pd\n"


def brief(result):
    return [(item.stream, item.text) if item.type == "text" else item.type for item in result.outputs]


def test_each_label_comes_before_its_table(box):
    result = ok(
        box,
        PANDAS + "a, b = pd.DataFrame({'n': [11]}), pd.DataFrame({'n': [22]})\n"
        'print("2024:"); display(a); print("2025:"); display(b)',
    )
    assert brief(result) == [("stdout", "2024:\n"), "table", ("stdout", "2025:\n"), "table"]
    assert result.for_model() == "2024:\n    n\n0  11\n2025:\n    n\n0  22"
    assert result.stdout == "2024:\n2025:\n"
    assert [set(bundle) for bundle in result.displays] == [{"text/plain", "text/html"}] * 2
    assert [item.display for item in result.outputs] == [None, 0, None, 1]


def test_streams_children_displays_the_result_and_files_keep_their_order(box):
    result = ok(
        box,
        """
        import subprocess, sys
        print("one", file=sys.stderr); print("two"); print("three", file=sys.stderr); print("four")
        display([5])
        subprocess.run([sys.executable, "-c", "print('six')"])
        print("seven", file=sys.stderr)
        open("ordered.txt", "w").write("12345678")
        """,
    )
    assert brief(result) == [
        *[("stderr", "one\n"), ("stdout", "two\n"), ("stderr", "three\n"), ("stdout", "four\n")],
        *[("display", "[5]"), ("stdout", "six\n"), ("stderr", "seven\n"), ("result", "8"), "file"],
    ]
    assert result.outputs[-1] == FileItem("ordered.txt", 8)
    assert result.for_model().startswith("[stderr]\none\n[stdout]\ntwo\n[stderr]\nthree\n")


def test_the_order_holds_past_the_limit_on_output(open_box):
    box = open_box(limits={"output": "4KiB"})
    code = "print('x' * 3000); display(1); print('y' * 9000); print('A'); display(2); print('B'); display(3)"
    result = ok(box, code)
    assert [text.rstrip()[-1] for _, text in brief(result)] == ["]", "1", "A", "2", "B", "3"]
    assert result.dropped and len(result.displays) == 3


@pytest.mark.parametrize(
    "redraw",
    [
        "f'\\r{i}/200000 done'",
        "f'{i}/200000 done\\r'",
        "f'\\x1b[2K\\x1b[1G\\x1b[32m{i}/200000\\x1b[0m done'",
        "'\\b' * 20 + f'{i}/200000 done'",
    ],
)
def test_megabytes_of_progress_are_one_line_and_use_up_no_limit(open_box, redraw):
    box = open_box(limits={"output": "8KiB"})
    code = f"""
        import sys
        print('start')
        for batch in range(0, 200_000, 1000):
            sys.stderr.write(''.join({redraw} for i in range(batch, batch + 1000)))
        print('answer 42')
        """
    result = ok(box, code)
    assert result.outputs == [
        TextItem("stdout", "start\n"),
        TextItem("stderr", "199999/200000 done", is_progress=True),
        TextItem("stdout", "answer 42\n"),
    ]
    assert (result.stderr, result.dropped) == ("199999/200000 done", 0)
    assert result.for_model() == "start\n[stderr]\n199999/200000 done\n[stdout]\nanswer 42"


def test_progress_is_streamed_while_the_cell_runs(box):
    events = box.stream("import time\nfor i in range(1001): print(f'第{i}步', end='\\r')\ntime.sleep(50)")
    assert any("第1000步" in event.text for event in events)
    events.close()


def test_a_cell_that_is_stopped_keeps_the_last_state_of_its_progress(box):
    result = run(
        box, "import time\nfor i in range(999): print(f'\\r{i}%', end='')\ntime.sleep(50)", timeout=1
    )
    assert (result.status, result.outputs) == ("timeout", [TextItem("stdout", "998%", is_progress=True)])


def test_windows_line_ends_are_no_progress(box):
    result = ok(box, "import csv, sys; csv.writer(sys.stdout).writerows([['a' * 300, 1]] * 300)")
    assert result.outputs == [TextItem("stdout", f"{'a' * 300},1\r\n" * 300)]


def test_a_table_has_its_values_undamaged(box):
    result = ok(
        box,
        PANDAS + "from decimal import Decimal\n"
        "pd.DataFrame({'地区': ['北', None], 'x': [0.1 + 0.2, np.nan], 'id': [2**62 + 1, 7],"
        " 'price': [Decimal('0.10'), Decimal('12345678901234567890.12')], 'far': [np.inf, -1.0],"
        " 'day': pd.to_datetime(['2025-01-31', None]), 'n': pd.array([None, 3]), 'ok': [True, False]})",
    )
    (table,) = result.outputs
    assert table.columns == ["地区", "x", "id", "price", "far", "day", "n", "ok"]
    assert table.types[1:3] == ["float64", "int64"]
    assert table.rows == [
        ["北", 0.30000000000000004, "4611686018427387905", "0.10", "inf", "2025-01-31", None, True],
        [None, None, 7, "12345678901234567890.12", -1.0, None, 3, False],
    ]
    assert (table.index_columns, table.total_rows, table.total_columns) == (0, 2, 8)
    assert table.is_result and table.text == result.text == result.for_model()
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["outputs"][0]["rows"] == table.rows


def test_a_large_table_holds_what_its_text_shows_and_its_full_size(box):
    (table,) = ok(box, PANDAS + "pd.DataFrame(np.arange(100_000).reshape(1000, 100))").outputs
    assert (table.total_rows, table.total_columns, table.row_gap, table.column_gap) == (1000, 100, 5, 25)
    assert [row[0] for row in table.rows] == [0, 100, 200, 300, 400, 99500, 99600, 99700, 99800, 99900]
    assert table.rows[0] == [*range(25), *range(75, 100)]


@pytest.mark.parametrize(
    ("code", "columns", "index_columns", "rows"),
    [
        ("df.groupby('k').v.sum()", ["k", "v"], 1, [["a", 1.5], ["b", 2.0]]),
        ("pd.Series([4, 5])", [""], 0, [[4], [5]]),
        ("df.tail(1)", ["", "k", "y", "v"], 1, [[1, "b", 2025, 2.0]]),
        ("df.head(0)", ["k", "y", "v"], 0, []),
        ("df.head(1)[['v', 'v']]", ["v", "v"], 0, [[1.5, 1.5]]),
        (
            "pd.DataFrame({'t': pd.to_datetime(['2025-01-01 08:30']).as_unit('ns')})",
            ["t"],
            0,
            [["2025-01-01 08:30:00"]],
        ),
        (
            "df.groupby(['k', 'y']).agg(['sum'])",
            ["k", "y", "v / sum"],
            2,
            [["a", 2024, 1.5], ["b", 2025, 2.0]],
        ),
        ("import pyarrow; pyarrow.table({'n': [1, None]})", ["n"], 0, [[1], [None]]),
    ],
)
def test_other_tables_are_data_too(box, code, columns, index_columns, rows):
    start = PANDAS + "df = pd.DataFrame({'k': ['a', 'b'], 'y': [2024, 2025], 'v': [1.5, 2.0]})\n"
    (table,) = ok(box, start + code).outputs
    assert (table.columns, table.index_columns, table.rows) == (columns, index_columns, rows)


def test_a_series_as_the_result_is_still_no_display(box):
    result = ok(box, PANDAS + "pd.Series([4, 5])")
    assert (result.displays, result.text) == ([], "0    4\n1    5\ndtype: int64")


def test_a_styler_gives_its_formats_and_not_what_it_hides(box):
    frame = "pd.DataFrame({'id': [991, 992], 'share': [0.1234, 0.5]}, index=['a', 'b'])"
    style = ".style.format('{:.1%}').hide(['id'], axis=1).set_caption('Shares')"
    (table,) = ok(box, PANDAS + frame + style).outputs
    assert (table.rows, table.formatted) == ([["a", 0.1234], ["b", 0.5]], [["a", "12.3%"], ["b", "50.0%"]])
    assert table.text.split() == ["Shares", "share", "a", "12.3%", "b", "50.0%"]


def test_the_texts_of_a_chart_move_to_its_item(box):
    bundle = {"image/png": "AAAA", "application/vnd.fumehood.chart+json": {"texts": ["Sales", "42%"]}}
    result = ok(box, f"display({bundle!r}, raw=True)")
    assert (result.outputs[0].texts, result.displays) == (["Sales", "42%"], [{"image/png": "AAAA"}])


@pytest.mark.parametrize(
    "data",
    [
        "[",
        '{"columns": ["a"], "types": ["b"], "rows": [[1, 2]], "total_rows": 1, "total_columns": 1}',
        '{"columns": ["a"], "types": ["b"], "rows": [[1e999]], "total_rows": 1, "total_columns": 1}',
    ],
)
def test_a_table_with_malformed_data_is_text(box, data):
    bundle = {"text/plain": "shown", "application/vnd.fumehood.table+json": data}
    assert ok(box, f"display({bundle!r}, raw=True)").outputs == [TextItem("display", "shown", display=0)]
