import ast
import json
import os
import subprocess
import sys

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread
from nbclient import NotebookClient

from export.made import Page, answer, cell, conversation, failed, hostile, stored
from fumehood.export import export
from fumehood.export.formats.script import runnable_code
from fumehood.store.conversation import CodeCall, DirectCall, ModelText, Turn

BREAK_OUT = '"""\'\'\'\\\r\nopen("escaped", "w")\ropen("escaped", "w")\x0c\x00\n# coding: utf-7\n```'
CHECKS = """\
import sys
assert "fumehood_sandbox" not in sys.modules and "undone" not in globals()
assert tools.get_rate("EUR") == 1.5 and tools.get_rate(code="EUR") == 2.5
for call in (lambda: tools.get_rate("USD"), tools.send_mail):
    try:
        call()
    except ToolError as error:
        print(type(error).__name__, error)
'合计'; total + before + waited + int(shell[0]), 'done'  # the last expression"""


@pytest.fixture
def analysis(tmp_path):
    (tmp_path / "sales.csv").write_text("region;amount\nEast;1,5\nWest;2,5\n")
    rates = [stored(tmp_path, "", reply).sha256 for reply in (b"1.5", b"2.5")]
    calls = (
        *(CodeCall(tool="get_rate", arguments='{"code": "EUR"}', reply=reply) for reply in rates),
        CodeCall(tool="send_mail", arguments="{}", error="refused", denied=True),
    )
    steps = (
        ModelText(text=BREAK_OUT),
        cell("table = load_table('/mnt/data/sales.csv')\ntotal = float(table.amount.sum())\ndisplay(table)"),
        cell("print('listed', list_tables('/mnt/data/sales.csv')[0].columns[-1])"),
        cell("print('found', find_files('sales')[0], 'East' in read_document('sales.csv'))"),
        failed("before = 10\nopen('escaped', 'w')\nopen('escaped', 'a')", 2),
        failed("undone = 1\nwhile True: pass", 2, status="timeout", state="rolled_back"),
        cell("open('escaped', 'w')", status="unfinished"),
        cell("before += 10\nif before:\n    exit()\nopen('escaped', 'w')"),
        cell("%matplotlib inline\nshell = !echo 1000"),
        cell("import asyncio\nwaited = await asyncio.sleep(0, 100)"),
        cell("from __future__ import annotations\ndef f(x: Unknown): pass"),
        cell("import matplotlib.pyplot as plt\nplt.plot([1, 2]);", stdout=BREAK_OUT),
        cell("plt.bar(['a'], [1])\nplt.show()\nplt.savefig('shown.png')"),
        DirectCall(id="c", tool="calculate", arguments=BREAK_OUT, ok=True, output=BREAK_OUT),
        cell(CHECKS, calls=calls),
    )
    return conversation(tmp_path, Turn(question=BREAK_OUT, steps=steps, answer=answer(BREAK_OUT)))


def check_run(printed, folder):
    assert "(1124.0, 'done')" in printed and "East" in printed and "listed amount" in printed
    assert "ToolError No call of get_rate" in printed and "ToolDenied refused" in printed
    assert "found sales.csv True" in printed
    assert not (folder / "escaped").exists()


def test_the_script_saves_interactive_charts_and_needs_no_guide(tmp_path):
    code = "import plotly.graph_objects as go\nguide('slides')\nfig = go.Figure(go.Bar(x=['East'], y=[1]))"
    made = conversation(tmp_path, Turn(question="Plot.", steps=(cell(f"{code}\nfig.show()"), cell("fig"))))
    (tmp_path / "analysis.py").write_bytes(export(made, "script").content)
    subprocess.run(
        [sys.executable, "analysis.py"], cwd=tmp_path, check=True, capture_output=True, timeout=120
    )
    assert all('"East"' in (tmp_path / f"figure-{n}.html").read_text("utf-8") for n in (1, 2))


def test_the_script_runs(analysis, tmp_path):
    (tmp_path / "figure-1.png").write_text("mine")
    (tmp_path / "analysis.py").write_bytes(script := export(analysis, "script").content)
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    command = [sys.executable, "analysis.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    check_run(done.stdout, tmp_path)
    assert b"UNCONFINED" in script[:200]
    assert (tmp_path / "figure-1.png").read_text() == "mine"
    assert (tmp_path / "figure-2.png").read_bytes().startswith(b"\x89PNG")
    assert imread(tmp_path / "shown.png").min() < 1, "the chart that was saved after show() is blank"


def test_the_notebook_runs(analysis, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook = nbformat.reads(export(analysis, "notebook").content.decode(), 4)
    nbformat.validate(notebook)
    assert "UNCONFINED" in notebook.cells[0].source
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for each in notebook.cells for output in each.get("outputs", ())]
    check_run(
        "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs), tmp_path
    )
    assert any("image/png" in output.get("data", ()) for output in outputs)


def test_recorded_outputs_are_included_and_inert(tmp_path):
    notebook = json.loads(export(hostile(tmp_path, "http://listener.test"), "notebook").content)
    nbformat.validate(notebook)
    outputs = [output for each in notebook["cells"] for output in each.get("outputs", ())]
    assert {each["output_type"] for each in outputs} == {"stream", "display_data", "execute_result", "error"}
    assert {kind for each in outputs for kind in each.get("data", ())} == {"text/plain", "text/html"}
    page = Page("".join(each.get("data", {}).get("text/html", "") for each in outputs))
    assert page.names <= {"table", "tbody", "tr", "td", "img"}
    assert [address.partition(";")[0] for address in page.values("src")] == ["data:image/svg+xml"]
    assert not any("<" in line for each in notebook["cells"][2:3] for line in each["source"])


@pytest.mark.parametrize(
    ("code", "line", "kept"),
    [
        ("a = 1\nfor x in y:\n    b()\nc = 2", 3, "a = 1"),
        ("a = 1\nb = 2; c()", 2, "a = 1"),
        ("a = (1,\n2); c()", 2, ""),
        ("%time a = 1\r\nb()", 2, "%time a = 1"),
        ("%%time\na = 1\nb()", 3, ""),
        ("a = 1\nb(", 2, ""),
        ("a = 1\nb()", 99, "a = 1"),
    ],
)
def test_only_completed_statements_run(code, line, kept):
    assert runnable_code(failed(code, line)).code == kept


@settings(max_examples=40)
@given(st.text("\n\r\x0b\x0c\x00\x85\u2028\ud800\"'\\#x= "))
def test_no_text_leaves_its_comment(tmp_path_factory, text):
    def statements(words):
        steps = (ModelText(text=words), cell(words, status="denied"), cell("x = 1", stdout=words))
        turn = Turn(question=words, steps=steps, answer=answer(words))
        return ast.dump(
            ast.parse(export(conversation(tmp_path_factory.getbasetemp(), turn), "script").content)
        )

    assert statements(text) == statements("plain")
