import json
from pathlib import Path

import pytest

from fumehood.export import charts
from fumehood.models.scripted import Reply
from support import load

BAR = "import plotly.express as px\nfig = px.bar(load_table('sales.csv'), x='region', y='amount', title={})\n"
GO = "import plotly.graph_objects as go\n"
DONE = Reply(text="Done.")


def test_a_shown_chart_is_a_file_and_evidence(start, sales):
    shown, clash = BAR.format("'Sales'") + "fig.show()", "open('figure-1.plotly.json', 'w').close()"
    agent, server = start(
        Reply(code=shown), Reply(text="华东 sold 125."), Reply(code=clash), DONE, files=[sales]
    )
    answer = agent.ask("Chart it.")
    assert [file.name for file in answer.files] == ["figure-1.plotly.json"]
    content = agent.download("figure-1.plotly.json")
    assert json.loads(content)["layout"]["title"]["text"] == "Sales"
    assert "Bar chart: Sales" in server.requests[-1]["messages"][-1]["content"]
    assert (answer.unsupported, answer.flags, len(answer.evidence)) == ([], [], 1)
    rows = [["华东", "125"], ["华北", "80"]]
    assert charts.outlines(load().cells) == {content: ("Sales", ["region", "amount"], rows, 2)}

    agent.ask("Take its name.")
    assert agent.download("figure-2.plotly.json") == content


@pytest.mark.parametrize(
    ("how", "name"), [("show()", "figure-1.plotly.json"), ("write_html('a.html')", "a.html")]
)
def test_a_number_typed_into_a_title_is_flagged(start, sales, how, name):
    title = "f'Up 37.4% to {load_table(\"sales.csv\").amount.sum()}'"
    agent, _ = start(Reply(code=f"{BAR.format(title)}fig.{how}"), DONE, DONE, files=[sales])
    assert [(flag.text, flag.file) for flag in agent.ask("Chart it.").flags] == [("37.4%", name)]


@pytest.mark.parametrize(
    "code",
    [
        "px.bar(x=['a'], y=[123.4])",
        "fig = go.Figure()\nfig.add_trace(go.Bar(x=['a'], y=[123.4]))\nfig.show()",
        "go.Figure(go.Bar(x=['a'], y=[1])).update_layout(title='Total 123.4')",
    ],
)
def test_a_number_typed_into_a_chart_is_no_evidence(start, code):
    imports, claim = "import plotly.express as px, plotly.graph_objects as go\n", Reply(text="It is 123.4.")
    agent, _ = start(Reply(code=imports + code), claim, claim)
    assert [claim for claim in agent.ask("How much?").evidence if claim.source] == []


@pytest.mark.parametrize(
    ("privacy", "hidden"), [({}, False), ({"share": "schema"}, True), ({"redact": [r"ID-\d+"]}, True)]
)
def test_the_model_reads_a_chart_only_as_privacy_allows(start, privacy, hidden):
    code = GO + "id = f'ID-{71 * 73}'\ngo.Figure(go.Bar(x=[id], y=[1]), {'title': id})"
    agent, server = start(Reply(code=code), DONE, sections={"privacy": privacy})
    (file,) = agent.ask("Chart it.").files
    assert b"ID-5183" in agent.download(file.name)
    assert ("5183" not in json.dumps(server.requests)) == hidden


def test_a_secret_in_a_chart_reaches_neither_the_model_nor_the_record(start):
    code = GO + "key = 'sk-hunter' + 'TWO'\ngo.Figure(go.Bar(x=[key], y=[1], name=key))"
    agent, server = start(Reply(code=code), DONE, sections={"model": {"api_key": "sk-hunterTWO"}})
    agent.ask("Chart it.")
    assert "[redacted]" in server.requests[-1]["messages"][-1]["content"]
    assert "hunterTWO" not in json.dumps(server.requests) + (load().folder / "record.jsonl").read_text()


def test_the_frozen_sample_opens():
    conversation = load(str(Path(__file__).parents[1] / "records" / "plotly"))
    (turn,) = conversation.turns
    with conversation.open(turn.files[0]) as file:
        assert charts.outlines(conversation.cells)[file.read()].rows == [["华东", "120"], ["West", "80"]]
    assert "Bar chart: Sales" in turn.cells[0].result.for_model()
