"""Questions that carry their own answer, over several files; transcripts; comparing runs."""

import json
from pathlib import Path

import pytest

from fumehood import FileError
from fumehood.cli import main
from fumehood.evaluation import questions, scoring
from fumehood.models.scripted import Reply, ScriptedServer


def write(folder, *rows):
    (folder / "labels.jsonl").unlink(missing_ok=True)
    lines = [
        json.dumps({"id": id, "question": "Say it.", "files": ["sales.csv"]} | row)
        for id, row in enumerate(rows, 1)
    ]
    (folder / "questions.jsonl").write_text("\n".join(lines))
    return str(folder)


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        ({"answer": 1234.5}, ["1,234.50", "$1234.52"], ["1234.6", "many"]),
        ({"answer": 42}, ["42.0"], ["41.6"]),
        ({"answer": 42, "tolerance": 0.5}, ["41.6"], ["41"]),
        ({"answer": "New York"}, ['"new  york"'], ["York"]),
        ({"answer": "007"}, ["007"], ["7"]),
        (
            {"answer": ["华东", "a, b", 3]},
            ['3.0, "a, b"，华东', "['华东', 'a, b', 3]"],
            ["华东, 3", "华东, 华东, 3"],
        ),
        ({"answer": [2, 1], "ordered": True}, ["2, 1"], ["1, 2"]),
    ],
)
def test_numbers_texts_and_lists_are_scored(quiz, row, right, wrong):
    label = questions.load(write(quiz, row)).labels["1"]
    verdicts = [scoring.score(scoring.values_in(f"So: @answer[{given}]"), label) for given in right + wrong]
    assert [each["answer"] for each in verdicts] == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"answer": {"a": 1}}, "a number, a text, or a list"),
        ({"answer": 1, "tolerance": "small"}, "must be a number"),
        ({"answer": 1, "files": [".."]}, "is not a file in"),
    ],
)
def test_a_bad_row_is_named(quiz, row, problem):
    with pytest.raises(FileError, match=f"Line 1 of .*{problem}"):
        questions.load(write(quiz, row))


def test_the_answers_cannot_be_attached(quiz):
    with pytest.raises(FileError, match="must not see"):
        questions.load(write(quiz, {"answer": 1, "files": ["."]}), tables=str(quiz))


def test_two_runs_over_a_folder_keep_transcripts_and_are_compared(quiz, make_policy, capsys):
    (quiz / "tables/notes").mkdir()
    (quiz / "tables/notes/rate.txt").write_text("17")
    write(quiz, {"files": ["sales.csv", "notes/"], "answer": 17}, {"id": "../Two", "answer": "华东"})
    Path("policy.toml").write_text(f'sandbox.backend = "{make_policy().sandbox.backend}"\n')
    read = Reply(code="print(open('notes/rate.txt').read(), '```')")
    for name, second in [("old", "华北"), ("new", "华东")]:
        with ScriptedServer([read, Reply(text="@answer[17]"), Reply(text=f"@answer[{second}]")]) as server:
            where = ["--model", name, "--base-url", server.base_url, "--policy", "policy.toml", "--jobs", "1"]
            assert main(["eval", str(quiz), *where, "--results", f"{name}.jsonl"]) == 0
    transcript = Path("new-transcripts/1.md").read_text()
    assert read.code in transcript and "````text\n17 ```\n````" in transcript
    assert len(list(Path("new-transcripts").iterdir())) == 2

    capsys.readouterr()
    assert main(["eval", "old.jsonl", "--compare", "new.jsonl"]) == 0
    assert "id ../Two: wrong (华北) -> right (华东)  [better]" in capsys.readouterr().out
    assert main(["eval", "new.jsonl", "--compare", "old.jsonl", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["better"], report["worse"], report["first"]["right"], report["chance"]) == (0, 1, 2, 1)
    assert main(["eval", "new.jsonl", "--compare", "policy.toml"]) == 2
