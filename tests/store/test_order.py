"""The order and the data of a cell's output, from the sandbox to the record, the model and the reports."""

import os
import re
from pathlib import Path

import pytest

from fumehood import Agent, Finished, Policy, Result, TextItem
from fumehood.cli import main
from fumehood.export import export
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.privacy.redaction import Redactor
from fumehood.store.conversation import RecordError
from fumehood.store.reader import read_conversation

SAMPLE = Path(__file__).parents[1] / "records" / "ordered-output"
KEY = "sk-planted-0123456789"
CODE = """\
import sys, time, pandas as pd
a = pd.DataFrame({"地区": ["<b>北</b>"], "sales": [1200.5]})
print("2024:"); display(a)
for n in range(3): print(f"\\r{n} at {time.time()}", end="", file=sys.stderr)
print("2025:"); display(a.assign(sales=3417.25))
display({"image/png": "AAAA", "application/vnd.fumehood.chart+json": {"texts": ["Sales"]}}, raw=True)
open("n.txt", "w").write("1")
a.set_index("地区").sales"""


@pytest.fixture
def ask(make_policy, own_home):
    def ask(code):
        with (
            ScriptedServer([Reply(code=code), Reply(text="Done.")]) as server,
            Agent(model="m", base_url=server.base_url, api_key=KEY, policy=make_policy()) as agent,
        ):
            (result,) = [event.result for event in agent.stream("Go.") if isinstance(event, Finished)]
        folder = Path(os.environ["FUMEHOOD_HOME"], "conversations", agent.conversation_id)
        return result, folder

    return ask


def test_a_stored_cell_has_the_same_outputs_and_replays_the_same(ask, capsys):
    result, folder = ask(CODE)
    assert " ".join(item.type for item in result.outputs) == "text table text text table chart table file"
    assert read_conversation(folder).cells[0].outputs == result.outputs
    line = next(line for line in (folder / "record.jsonl").read_text().splitlines() if '"stdout"' in line)
    assert (line.count("2024:"), line.count("AAAA")) == (1, 1)
    assert main(["replay", folder.name]) == 0, capsys.readouterr()


def test_a_secret_is_hidden_in_the_record_and_the_order_still_fits(ask):
    code = f"import pandas as pd; k = {KEY!r}\nprint(k); display(pd.DataFrame({{k: [k]}})); print('after')"
    _, folder = ask(code)
    first, table, last = read_conversation(folder).cells[0].outputs
    assert KEY not in (folder / "record.jsonl").read_text()
    assert (first.text, table.rows, last.text) == ("[redacted]\n", [["[redacted]"]], "after\n")


def test_redaction_covers_rows_and_the_texts_of_charts():
    redactor = Redactor(Policy(privacy={"redact": [r"3417\.25|Sales|北"]}))
    result = redactor.result(read_conversation(SAMPLE).cells[0].result)
    assert result.outputs[4].rows == [["<b>[redacted]</b>", "[redacted]"]]
    assert result.outputs[5].texts == ["[redacted]"]
    assert not re.search("3417|Sales|北", repr(result.outputs) + result.for_model())


def test_redaction_finds_a_secret_that_lies_across_two_items():
    items = [TextItem("stdout", "ID-12"), TextItem("stderr", "warning"), TextItem("stdout", "34")]
    result = Result(status="ok", stdout="ID-1234", stderr="warning", outputs=items)
    hidden = Redactor(Policy(privacy={"redact": [r"ID-\d{4}"]})).result(result)
    assert hidden.for_model() == "[redacted]\n[stderr]\nwarning"


def test_the_frozen_sample_opens_whole():
    label, first, progress, _, second, chart, value, file = read_conversation(SAMPLE).cells[0].outputs
    assert (label.text, progress.is_progress, chart.texts, file.name) == ("2024:\n", True, ["Sales"], "n.txt")
    assert (first.rows, second.rows) == ([["<b>北</b>", 1200.5]], [["<b>北</b>", 3417.25]])
    assert (value.columns, value.index_columns, value.is_result) == (["地区", "sales"], 1, True)


def test_an_order_that_names_a_missing_display_is_damage(tmp_path):
    record = (SAMPLE / "record.jsonl").read_text().replace('"display": 1', '"display": 9')
    (tmp_path / "record.jsonl").write_text(record)
    with pytest.raises(RecordError, match="is damaged"):
        read_conversation(tmp_path)


@pytest.mark.parametrize("format", ["html", "markdown", "notebook"])
def test_a_report_has_each_label_before_its_table(format):
    text = export(read_conversation(SAMPLE), format).content.decode()
    assert re.search(r"2024:.*1200\.5.*2025:.*3417\.25", text[text.rindex("set_index") :], re.DOTALL)
    assert format != "html" or ("1 row × 2 columns" in text and "<b>北" not in text)
