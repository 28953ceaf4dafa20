"""The rich results of `run_code`: pictures, documents, and the data of tables and charts."""

import base64
import json
import os
from unittest import mock

import pytest
from e2b_code_interpreter import Sandbox

IMPORTS = """
import datetime, numpy as np, pandas as pd, matplotlib.pyplot as plt
table = pd.DataFrame({'new': [1, 2], 'old': [3, 4]}, index=pd.Index(['a', 'b'], name='shop'))
"""


@pytest.fixture(scope="module")
def box(server):
    """One sandbox for the whole module, with the libraries imported."""
    url = f"{server.url}/e2b"
    variables = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_DOMAIN": "localhost"}
    with mock.patch.dict(os.environ, variables, E2B_API_KEY=server.key("results")):
        sandbox = Sandbox.create(timeout=1800)
    with sandbox:
        assert sandbox.run_code(IMPORTS).error is None
        yield sandbox


def results(box, code):
    execution = box.run_code(code)
    assert (execution.error, execution.logs.stderr) == (None, [])
    return execution.results


def chart(box, code):
    (result,) = results(box, f"{code};")
    assert base64.b64decode(result.png).startswith(b"\x89PNG")
    return result.chart


def rows(chart):
    return [tuple(vars(element).values()) for element in chart.elements]


def test_displays_come_in_order_each_in_its_own_member(box):
    code = """
from IPython.display import HTML, JSON, SVG, Javascript, Latex, Markdown
class Report:
    def _repr_pdf_(self): return b'%PDF-1.7'
    def _repr_mimebundle_(self, **_): return {'text/x-own': 'mine'}
display(HTML('<b>a</b>'), Markdown('*b*'), Latex('$c$'), SVG('<svg/>'), Javascript('d()'), JSON({'e': 1}))
Report()
"""
    *shown, main = results(box, code)
    members = ("html", "markdown", "latex", "svg", "javascript", "json")
    assert [result[member] for result, member in zip(shown, members, strict=True)] == [
        *("<b>a</b>", "*b*", "$c$", "<svg/>", "d()"),
        {"e": 1},
    ]
    assert [result.is_main_result for result in (*shown, main)] == [False] * 6 + [True]
    assert (base64.b64decode(main.pdf), main.extra) == (b"%PDF-1.7", {"text/x-own": "mine"})


def test_a_last_expression_comes_once_and_before_the_figure_that_the_cell_left_open(box):
    line, figure = results(box, "plt.plot([1, 2])")
    assert (line.is_main_result, line.formats(), "Line2D" in line.text) == (True, ["text"], True)
    assert (figure.is_main_result, figure.formats()) == (False, ["text", "png", "chart"])
    (figure,) = results(box, "figure, axes = plt.subplots(); axes.plot([1, 2]); figure")
    assert (figure.is_main_result, figure.chart.type) == (True, "line")


@pytest.mark.parametrize("then", ["plt.close()", "plt.show()", "pass"])
def test_a_saved_figure_is_a_result_once(box, then):
    assert chart(box, f"plt.plot([1, 2]); plt.savefig('/home/user/a.png'); {then}").type == "line"


def test_pillow_and_plotly_give_pictures_and_figures(box):
    shown, main = results(box, "from PIL import Image\nimage = Image.new('RGB', (4, 4))\nimage.show()\nimage")
    assert base64.b64decode(shown.png).startswith(b"\x89PNG")
    assert base64.b64decode(main.jpeg).startswith(b"\xff\xd8")
    (figure,) = results(box, "import plotly.graph_objects as go\ngo.Figure(go.Bar(x=['a'], y=[3])).show()")
    assert figure.extra["application/vnd.plotly.v1+json"]["data"][0]["y"] == [3]


def test_lists_and_dicts_come_as_json(box):
    code = "{'n': np.arange(2), 3: (np.float32(0.5), float('nan')), 'on': datetime.date(2025, 1, 2)}"
    assert results(box, code)[0].json == {"n": [0, 1], "3": [0.5, None], "on": "2025-01-02"}
    assert results(box, "list(range(5000))")[0].json == list(range(5000))
    for code in ("[object()]", "loop = []; loop.append(loop); loop", "[10**5000 > 1, {1}]"):
        (result,) = results(box, code)
        assert (result.json, result.text[0]) == (None, "[")


def test_a_dataframe_comes_with_all_its_rows(box):
    code = (
        "pd.DataFrame({'n': range(5000), 'at': pd.to_datetime(['2025-01-02 03:00', None] * 2500), 7: np.nan})"
    )
    (result,) = results(box, code)
    assert result.data == {
        "n": [*range(5000)],
        "at": ["2025-01-02T03:00:00", None] * 2500,
        "7": [None] * 5000,
    }
    assert ("<table" in result.html, "5000 rows" in result.text, result.extra) == (True, True, {})
    assert results(box, "pd.concat({'x': table}, axis=1)")[0].data == {"x / new": [1, 2], "x / old": [3, 4]}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("pd.DataFrame({'n': range(3_000_000)})", "1,000,000 values"),
        ("pd.DataFrame({'text': ['x' * 10_000] * 2000})", "16 MiB"),
        ("pd.DataFrame([[1, 2]], columns=['a', 'a'])", "'a' is used twice"),
        ("plt.plot(np.zeros(600_000));", "1,000,000 values"),
    ],
)
def test_data_that_cannot_come_whole_is_left_out_with_a_note(box, code, reason):
    execution = box.run_code(code)
    (result,) = execution.results
    assert (result.data, result.chart, bool(result.html or result.png)) == (None, None, True)
    assert reason in "".join(execution.logs.stderr)


def test_other_callers_get_none_of_the_data(box, server):
    headers = {"Authorization": f"Bearer {box.connection_config.api_key}"}
    code = "display(table, [1]); plt.plot([1]); plt.savefig('a.png'); plt.close(); plt.plot([2]); {'a': 1}"
    reply = server.client().post(f"/v1/sandboxes/{box.sandbox_id}/run", json={"code": code}, headers=headers)
    assert [sorted(each) for each in reply.json()["displays"]] == [
        ["text/html", "text/plain"],
        ["text/plain"],
        ["image/png", "text/plain"],
    ]


def test_a_line_chart_has_its_labels_units_scales_and_points(box):
    code = "plt.plot([1, 2], [10, np.nan], label='a'); plt.plot([1, 2], [5, 5]); plt.axhline(7)"
    line = chart(
        box, f"{code}; plt.yscale('log'); plt.gca().set(title='T', xlabel='t (s)', ylabel='v [m/s]')"
    )
    assert (line.type, line.title, line.x_label, line.x_unit, line.y_unit) == (
        "line",
        "T",
        "t (s)",
        "s",
        "m/s",
    )
    assert (line.x_scale, line.y_scale, len(line.x_ticks)) == ("linear", "log", len(line.x_tick_labels))
    assert rows(line) == [("a", [(1, 10), (2, None)]), ("Line 1", [(1, 5), (2, 5)])]
    assert json.loads(json.dumps(line.to_dict()))["type"] == "line"


@pytest.mark.parametrize(
    ("code", "scale", "places"),
    [
        ("plt.plot(['a', 'b'], [1, 2])", "categorical", ["a", "b"]),
        ("plt.plot([1, 2]); plt.xticks([0, 1], ['a', 'b'])", "categorical", ["a", "b"]),
        ("plt.errorbar([3, 4], [1, 2], 0.1, capsize=2)", "linear", [3, 4]),
        ("plt.plot(np.array(['2025-01-01', '2025-02-01'], 'M8[ns]'), [1, 2])", "datetime", None),
        ("table.new.set_axis(pd.period_range('2025-01', periods=2, freq='M')).plot()", "datetime", None),
    ],
)
def test_points_are_numbers_categories_or_dates(box, code, scale, places):
    line, places = chart(box, code), places or ["2025-01-01T00:00:00", "2025-02-01T00:00:00"]
    assert (line.x_scale, [each.points for each in line.elements]) == (
        scale,
        [[(places[0], 1), (places[1], 2)]],
    )


@pytest.mark.parametrize("draw", ["bar()", "barh()", "bar(stacked=True)"])
def test_bars_have_their_category_group_and_value(box, draw):
    bars = chart(box, f"table.plot.{draw}")
    assert (bars.type, bars.x_label) == ("bar", "shop")
    assert rows(bars) == [("a", 1, "new"), ("b", 2, "new"), ("a", 3, "old"), ("b", 4, "old")]


def test_bars_on_a_numeric_axis_are_labelled_by_their_place(box):
    assert rows(chart(box, "plt.bar([2024, 2025], [3, 3])")) == [
        ("2024", 3, "Group 0"),
        ("2025", 3, "Group 0"),
    ]
    assert rows(chart(box, "plt.hist([1, 2, 3], bins=2, label='n')")) == [("1.5", 1, "n"), ("2.5", 2, "n")]


@pytest.mark.parametrize(
    "options", ["showmeans=True", "patch_artist=True, notch=True, orientation='horizontal'"]
)
def test_boxes_have_their_quartiles_and_outliers(box, options):
    boxes = chart(box, f"plt.boxplot([[1, 2, 3, 4, 50], [2, 2, 2]], tick_labels=['a', 'b'], {options})")
    assert (boxes.type, rows(boxes)) == (
        "box_and_whisker",
        [("a", 1, 2, 3, 4, 4, [50]), ("b", 2, 2, 2, 2, 2, [])],
    )


def test_several_plots_make_a_superchart(box):
    code = """
figure, (a, b, c, d) = plt.subplots(1, 4)
figure.suptitle('All')
figure.colorbar(a.scatter([1, 2], [3, 4], c=[0, 1], label='dots'))
b.pie([1, 3], labels=['x', 'y'], autopct='%d', shadow=True)
c.imshow([[1]])
d.bar(['p', 'q'], [1, 2]); d.plot(['p', 'q'], [2, 1])"""
    whole = chart(box, code)
    assert (whole.type, whole.title) == ("superchart", "All")
    assert [(each.type, rows(each)) for each in whole.elements] == [
        ("scatter", [("dots", [(1, 3), (2, 4)])]),
        ("pie", [("x", 90, 1), ("y", 270, 1)]),
        ("unknown", []),
        ("unknown", []),
    ]
