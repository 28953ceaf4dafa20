"""What the server prepares for the page, from conversations built by hand."""

import base64
import re
from importlib import resources

import pytest

from export.made import PNG, answer, cell, conversation, hostile, stored
from fumehood.evidence import Source, trace
from fumehood.server.page.evidence import locate
from fumehood.server.page.outputs import render_table
from fumehood.server.page.rendering import render_code, render_step, render_turns
from fumehood.server.responses import Json
from fumehood.store.conversation import Turn


@pytest.mark.parametrize(
    ("said", "code", "printed", "marked"),
    [
        ("It is 1,230.", "x", "total 11230 1230 12300", "1230"),
        ("It grew 91.2%.", "x", "a 0.5\nb 0.911946 0.3", "0.911946"),
        ("It fell 13.6%.", "x", "South -13.64", "-13.64"),
        ("It is about 5,000.", "x", "mean 4987.2", "4987.2"),
        ("It is 45.7.", "x", "45.68 45.7 45.72", "45.7"),
        ("共 4.2万元。", "x", "合计：４２０００", "４２０００"),
        ("It is 3.4 million.", "x / 1e6", "sum 3.41", "3.41"),
        ("It is 345.", "x", "a,120,345,7", "345"),
        ("It is 4,321.", "x", "\n".join(map(str, range(1000, 9000))), "4321"),
    ],
    ids=lambda value: value[:20],
)
def test_the_printed_number_is_found_by_the_rules_that_traced_it(tmp_path, said, code, printed, marked):
    (claim,) = trace(said, [], [Source("a", code, printed)])
    turn = Turn(
        question="?", steps=(cell(code, stdout=printed),), answer=answer(said, {claim.text: claim.source})
    )
    place = locate(conversation(tmp_path, turn), 0, claim.start)
    assert place["number"] == marked
    assert place["before"] + place["number"] + place["after"] in f"\n{printed}\n"


def test_there_is_no_evidence_for_what_is_not_a_traced_number(tmp_path):
    record = conversation(tmp_path, Turn(question="?", answer=answer("It is 77.", {"77": None})))
    assert [locate(record, *place) for place in [(0, 6), (0, 0), (1, 6)]] == [None] * 3


def test_later_turns_keep_their_step_numbers_and_reach_earlier_files(tmp_path):
    first = Turn(
        question="?", steps=(cell("x"),), answer=answer(""), files=(stored(tmp_path, "a.csv", b"1"),)
    )
    second = Turn(question="?", steps=(cell("y", id="b"),), answer=answer("[it](sandbox:/mnt/data/a.csv)"))
    (shown,) = render_turns(conversation(tmp_path, first, second), 1, 2)
    assert shown["steps"][0]["number"] == 2
    assert shown["answer"]["prose"][1]["file"] == {"name": "a.csv", "size": 1, "turn": 0, "media": None}


def test_a_turn_that_was_cut_off_keeps_the_figures_that_it_showed(tmp_path):
    picture = base64.b64encode(PNG).decode()
    turn = Turn(question="?", steps=(cell("plot()", displays=({"image/png": picture},)),))
    (shown,) = render_turns(conversation(tmp_path, turn), 0, 1)
    assert [chart["base64"] for chart in shown["charts"]] == [picture]


def test_a_hostile_record_can_be_sent(tmp_path):
    body = Json(list(render_turns(hostile(tmp_path, "http://127.0.0.1:9"), 0, 1))).body.decode()
    assert set(re.findall(r'"tag": "(\w+)"', body)) <= {"p", "pre", "br"} and '"kept' in body


def test_a_table_keeps_only_text_and_bounded_spans():
    html = '<table id="x"><tr><th rowspan="99999999999" colspan="²">a&#8238;'
    html += '<td onclick="y"><b>10<sup>2</table><p>3 rows'
    head, value = {"head": True, "text": "a\\u202e"}, {"head": False, "text": "10^2"}
    rows = [{"head": False, "cells": [head | {"rowspan": 1000, "colspan": 1}, value]}]
    assert render_table(html) == {"rows": rows, "note": "3 rows"}
    assert render_table("<p>No table</p>") is None


def test_tables_past_a_steps_limit_are_plain_text():
    large = {"text/html": f"<table>{'<tr><td>1</td></tr>' * 3500}</table>", "text/plain": "1"}
    outputs = render_step(cell("x", displays=(large,) * 3))["outputs"]
    assert [output["type"] for output in outputs] == ["table", "table", "stdout"]


def test_highlighting_changes_no_character():
    code = "\tdef f(x):  # 注释\n\n    return f'{x!r:>3}' $ 1e3 '"
    assert "".join(text for _, text in render_code(code)) == code


def test_every_word_that_the_page_says_exists_in_both_languages():
    files = (resources.files("fumehood.server.page") / "static").iterdir()
    scripts = "".join(each.read_text("utf-8") for each in files)
    words = re.findall(r'^  (\w+): \[\s*"(.*)",\s+"(.*)",?\s*\],$', scripts, re.MULTILINE)
    said = set(re.findall(r'\bsay\("(\w+)"', scripts))
    names = [name for name, *_ in words]
    assert len(said) > 50 and said <= set(names)
    assert [name for name in names if names.count(name) > 1] == []
    assert [name for name, english, chinese in words if english.count("{}") != chinese.count("{}")] == []
