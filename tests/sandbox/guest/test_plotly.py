"""Tests that a Plotly figure arrives once however the code shows it, and what a model is told of it."""

import json

import pytest

from fumehood import Sandbox
from fumehood_sandbox.guest.layout import PLOTLY_TYPE
from fumehood_sandbox.guest.plotly_figures import Outline, outline, summary
from support import ok

PRELUDE = """
import sys
assert "plotly" not in sys.modules
import numpy as np, pandas as pd, plotly.express as px, plotly.graph_objects as go, plotly.io as pio
df = pd.DataFrame({"region": ["华东", "West"] * 2, "year": list("AABB"), "units": [1200.5, 830, 4, 70000]})
fig = px.bar(df, x="region", y="units", color="year", title="<b>Units</b><br>by region")
"""


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy()) as sandbox:
        ok(sandbox, PRELUDE)
        yield sandbox


def told(box, code):
    """The lines that a model reads of a chart, with single spaces."""
    first, *lines = ok(box, code).for_model().splitlines()
    assert first == "[an interactive chart was shown to the user]"
    return [" ".join(line.split()) for line in lines]


@pytest.mark.parametrize(
    "code",
    [
        "fig",
        "fig.show()",
        "display(fig)",
        "fig.show()\nfig",
        "import io\nfig.write_html(io.StringIO(), include_plotlyjs=False)\nfig",
        "fig.show(renderer='browser', config={'plotlyServerURL': 'x'})",
        "pio.renderers.default = 'notebook'\npio.show(fig.to_dict())",
        "from plotly.offline import init_notebook_mode, iplot\ninit_notebook_mode()\niplot(fig)",
    ],
)
def test_a_figure_is_one_chart(box, code):
    result = ok(box, code)
    (chart,) = result.outputs
    assert chart.data.keys() == {"text/plain", PLOTLY_TYPE}
    assert chart.data[PLOTLY_TYPE].keys() == {"data", "layout"}
    assert {"Units by region", "华东", "units", "B"} <= set(chart.texts)
    assert len(json.dumps(result.to_dict())) < 30_000
    assert (result.text, result.notes) == (None, [])


def test_charts_keep_their_place_in_the_output(box):
    result = ok(box, "print(1)\nfig.show()\nprint(2)\ngo.Figure(fig).update_layout(title='Other')")
    assert [item.type for item in result.outputs] == ["text", "chart", "text", "chart"]


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        (
            "fig",
            [
                "Bar chart: Units by region; x axis: region; y axis: units",
                *("region A B", "华东 1200.5 4", "West 830 70000"),
            ],
        ),
        ("px.bar(df, y='region', x='units')", ["region units", "华东 1204.5", "West 70830"]),
        ("px.pie(df, names='year', values='units')", ["Pie chart", "year units", "A 2030.5", "B 70004"]),
        ("px.histogram(df, x='year')", ["year count", "A 2", "B 2"]),
        ("px.histogram(df, x='year', y='units', histfunc='avg')", ["A 1015.25", "B 35002"]),
        ("px.imshow(np.array([[1, 2], [3, 400]]), x=['p', 'q'])", ["0 q 2", "1 p 3", "1 q 400"]),
        ("go.Figure(go.Scatter(y=np.array([0.1, np.nan], 'f4')))", ["Line chart", "y", "0.1", "NaN"]),
        ("go.Figure(go.Bar(x=['a'], y=[1234567890123.25]))", ["a 1234567890123.25"]),
        (
            "px.line(x=pd.date_range('2025-01-01', periods=300), y=(np.arange(300) - 100) ** 2)",
            [
                "line: 300 values; x from 2025-01-01 to 2025-10-27; "
                "y from 0 (at 2025-04-11) to 39601 (at 2025-10-27)"
            ],
        ),
    ],
)
def test_the_model_reads_what_is_drawn(box, code, lines):
    assert told(box, code)[-len(lines) :] == lines


def test_the_summary_of_many_series_is_short(box):
    lines = told(box, "go.Figure([go.Scatter(y=np.arange(50), name=f's{n}') for n in range(200)])")
    assert (len(lines), lines[-1]) == (14, "and 188 more series")


@pytest.mark.parametrize(
    ("code", "charts", "note"),
    [
        ("go.Figure(go.Scatter(y=np.random.rand(1_000_000)))", 0, "the limit is 10 MiB. Aggregate or sample"),
        ("go.Figure()", 0, "has no data"),
        ("px.choropleth(locations=['FRA'], color=[1])", 1, "drawn offline"),
        ("px.scatter_map(lat=[1], lon=[2])", 1, "drawn offline"),
        ("go.Figure(fig).add_layout_image(source='logo.png')", 1, "drawn offline"),
    ],
)
def test_the_model_is_told_what_the_user_will_not_see(box, code, charts, note):
    result = ok(box, code)
    assert len(result.displays) == charts
    assert note in " ".join(result.notes)


def test_a_written_page_is_a_download(box):
    result = ok(box, "fig.write_html('chart.html')")
    assert b"Plotly.newPlot" in box.download("chart.html")
    assert (result.displays, "Units by region" in result.outputs[0].texts) == ([], True)
    assert "fig.show()" in result.notes[0]


def test_a_figure_from_a_snapshot_is_shown(box):
    with box.fork() as other:
        assert told(other, "fig") == told(box, "fig")


@pytest.mark.parametrize(
    "figure",
    [
        {"data": 5},
        {"data": [None]},
        {"data": [{"y": {"dtype": "f8", "bdata": "AA=="}}]},
        {"data": [{"z": {"dtype": "u1", "bdata": "AA==", "shape": "0, 9"}}]},
        {"data": [{"type": "sankey", "link": {"source": ["x"]}}]},
        {"data": [], "layout": []},
    ],
)
def test_a_malformed_figure_has_no_data(figure):
    assert outline(figure, 5) == Outline("", [], [], 0)
    assert "could not be read" in summary(figure)
