"""`make bench-checking`, with a scripted model."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from fumehood.models.scripted import Reply, ScriptedServer

pytestmark = pytest.mark.usefixtures("make_policy")


def attempt(value):
    return [Reply(code=f"print(len(open('t.csv').read()) * {value} // 4)"), Reply(text=f"@answer[{value}]")]


@pytest.fixture
def checking(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    module = importlib.import_module("checking")
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/t.csv").write_text("a\n1\n")
    rows = (
        {"id": n, "question": f"Question {'ABCDE'[n]}?", "file_name": "t.csv", "answer": 412}
        for n in range(5)
    )
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def run(replies, *arguments):
        with ScriptedServer(replies) as server:
            folders = ["--data", str(tmp_path), "--out", str(tmp_path / "out")]
            model = ["--model", "tiny", "--base-url", server.base_url]
            monkeypatch.setattr(sys, "argv", ["checking", *folders, *model, *arguments])
            return module.main()

    run.share = module.share
    return run


def test_a_run_is_resumed_after_a_kill_and_gives_the_table(checking, tmp_path, capsys):
    right, wrong, why = attempt(412), attempt(977), Reply(text="They differ.")
    assert checking([*right, *right, *wrong, *right, why], "--count", "2") is None
    path = tmp_path / "out/seed-1.jsonl"
    path.write_bytes(path.read_bytes() + b'{"id": "half a li')
    assert checking([*wrong, *wrong, *right, right[0], Reply(text="No idea.")], "--count", "4") is None
    capsys.readouterr()
    assert checking([], "--report") is None
    printed = capsys.readouterr().out
    assert "| Disagrees | 1 | 0 | 0 |\n| Agrees | 1 | 1 | 0 |\n| Could not compare | 0 | 1 | 0 |" in printed
    assert "4 of 5 questions" in printed and "Wrong, where the check agrees | 1 of 2" in printed
    _, *results = map(json.loads, path.read_text().splitlines())
    assert len({each["id"] for each in results}) == 4
    assert (results[1]["first"], results[1]["check"]["answer"]) == ("@answer[977]", "@answer[412]")
    with pytest.raises(SystemExit, match="another model"):
        checking([], "--model", "other")


def test_the_interval_is_wilsons(checking):
    assert checking.share(8, 10) == "8 of 10 (80%; 49% to 94%)"
    assert checking.share(0, 5) == "0 of 5 (0%; 0% to 43%)"
