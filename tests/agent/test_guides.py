"""Tests that the guides reach the model, that their code works, and that evidence covers what it writes."""

import json
import re

import pytest

from fumehood import Sandbox
from fumehood.agent import prompt
from fumehood.models.scripted import Reply
from fumehood_sandbox.guest.guides import GUIDES, abridged

TABLE = """import pandas as pd, pptx
table = pd.DataFrame({"Region": ["华东", "R&D", "华东"], "Revenue": [1200, 800, 537], "Cost": [7, 8, 9]})"""
DONE = Reply(text="Done.")
FILES = {"workbook": "review.xlsx", "document": "review.docx", "slides": "review.pptx", "pdf": "review.pdf"}
READERS = {
    "workbook": "pd.read_excel('review.xlsx').round(3).to_string()",
    "document": "read_document('review.docx')",
    "slides": "[shape.text for s in pptx.Presentation('review.pptx').slides for shape in s.placeholders]",
    "pdf": "read_document('review.pdf')",
}


def code_of(topic):
    return re.search(r"```python\n(.*?)```", GUIDES[topic], re.DOTALL)[1]


def last_read(server):
    return server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("restricted", [False, True])
def test_the_code_of_each_guide_makes_its_file(make_policy, restricted, tmp_path):
    with Sandbox(make_policy(python={"restricted": restricted})) as box:
        box.run(TABLE)
        for topic in GUIDES:
            result = box.run(code_of(topic))
            assert result.ok, result.for_model()
            assert [file.name for file in result.files] == [FILES[topic]]
            assert (result.notes, result.stderr, result.displays) == ([], "", [])
            text = box.run(f"print({READERS[topic]})").stdout
            assert "华东" in text and "R&D" in text and re.search(r"68\.5%|0\.684", text)
        assert box.snapshot(tmp_path / "state").skipped == []


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"privacy": {"share": "schema"}},
        {"privacy": {"redact": ["email"]}},
        {"model": {"context_window": 8192}},
    ],
)
def test_the_longest_guide_reaches_the_model_whole_and_only_when_it_asks(start, sections):
    topic = max(GUIDES, key=lambda topic: len(GUIDES[topic]))
    agent, server = start(Reply(code=f'guide("{topic}")'), DONE, sections=sections)
    assert agent.ask("Make it.").text == "Done."
    first = json.dumps(server.requests[0])
    assert f'guide(\\"{topic}\\")' in first and "python-pptx" in first and "Presentation()" not in first
    assert GUIDES[topic] in last_read(server) and "Nothing was printed" not in last_read(server)


def test_a_guide_is_found_by_other_names_and_abridged_for_people(make_policy):
    with Sandbox(make_policy()) as box:
        [note] = box.run("guide('Excel')").notes
        assert abridged(note) == 'The model read the guide "workbook".'
        assert "make the file" in prompt.after_cell("Make it.", "", [note])
        assert "'slides'" in box.run("guide('poster')").notes[0]
        assert box.run("guide = 3").ok
        with box.fork() as other:
            assert other.run("guide").text == "3"


def test_the_numbers_of_a_guide_are_no_evidence(start):
    assert "13.333" in GUIDES["slides"]
    agent, _ = start(Reply(code="print(guide('slides'))"), *[Reply(text="Growth was 13.333.")] * 2)
    assert agent.ask("How much?").unsupported == ["13.333"]


def test_only_typed_numbers_are_flagged_in_the_files(start, tmp_path):
    typed = """
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from reportlab.platypus import Paragraph, SimpleDocTemplate
ppt, area = pptx.Presentation(), [pptx.util.Inches(2)] * 4
slide = ppt.slides.add_slide(ppt.slide_layouts[5])
slide.shapes.title.text = "Margin rose 41.7%"
slide.notes_slide.notes_text_frame.text = "Churn was 6.3%"
slide.shapes.add_table(1, 2, *area).table.cell(0, 1).text = "9,871"
data = CategoryChartData()
data.categories = ["East"]
data.add_series("Revenue", [4519])
slide.shapes.add_chart(XL_CHART_TYPE.PIE, *area, data)
ppt.save("typed.pptx")
SimpleDocTemplate("typed.pdf").build([Paragraph("华东增长了23.9%。")])"""
    rows = [f"{'东南西北'[n % 4]}区,{n * 37 % 1100},{n}" for n in range(60)]
    (data := tmp_path / "sales.csv").write_text("\n".join(["Region,Revenue,Cost", *rows]), "utf-8")
    load = "import pptx; table = load_table('sales.csv')"
    cells = [Reply(code=code) for code in (load, *map(code_of, GUIDES))]
    agent, _ = start(*cells, DONE, Reply(code=typed), DONE, DONE, files=[data])
    assert agent.ask("Make them.").flags == []
    assert {(flag.file, flag.text) for flag in agent.ask("More.").flags} == {
        *(("typed.pptx", number) for number in ("41.7%", "6.3%", "9,871", "4519")),
        ("typed.pdf", "23.9%"),
    }
