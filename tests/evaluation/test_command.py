"""Tests `fumehood eval`."""

import json
import os
from pathlib import Path

import pytest

from fumehood import Policy
from fumehood.cli import main
from fumehood.evaluation.evaluator import deny_files
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood_sandbox.files.rules import FileRules

TOTAL = """import csv, os
print(os.listdir("/mnt/inputs"), sum(int(row["amount"]) for row in csv.DictReader(open("sales.csv"))))"""
REFUSAL = Reply(status=400, error="Not this one.")
ALIVE = Reply(text="OK")
WRONG_KEY = Reply(status=401)


@pytest.fixture
def evaluate(quiz, make_policy, capsys, monkeypatch):
    monkeypatch.setattr(
        "fumehood.evaluation.evaluator._MAX_WARM_SANDBOXES", 0
    )  # Spare sandboxes only cost time here.
    Path("policy.toml").write_text(f'[sandbox]\nbackend = "{make_policy().sandbox.backend}"\n')

    def run(replies, *arguments):
        with ScriptedServer(replies) as server:
            where = ["--model", "tiny", "--base-url", server.base_url, "--policy", "policy.toml"]
            status = main(["eval", str(quiz), *where, *arguments])
        return status, *capsys.readouterr(), server.requests

    return run


def test_a_run_stops_when_the_endpoint_dies_and_goes_on_from_there(evaluate):
    first = [Reply(code=TOTAL, usage=(100, 10)), Reply(text="@total[205.0]", usage=(200, 20))]
    status, out, err, requests = evaluate([*first, REFUSAL, ALIVE, *[WRONG_KEY] * 2], "--jobs", "1")
    assert (status, out, len(requests)) == (3, "", 6)
    assert "[2/3] id 2: error" in err and "Not this one" in err
    assert "[1/3] id 1: right" in err and "2 of 3 questions to go" in err and "API key" in err
    assert "Use all rows." in json.dumps(requests[0]) and "205" not in requests[0]["messages"][-1]["content"]
    assert requests[1]["messages"][-1]["content"] == "['sales.csv'] 205"

    # Both are asked at once, and neither gets its answer, though each is sent back for running no code.
    status, out, err, requests = evaluate([Reply(text="@region[华东]", usage=(30, 3))] * 4, "--json")
    report = json.loads(out)
    assert (status, len(requests)) == (0, 4) and "1 of 3 questions are already done" in err
    assert "68.3333" not in json.dumps(requests)
    assert [each["verdict"] for each in report["outcomes"]] == ["right", "wrong", "unanswered"]
    assert (report["accuracy"], report["parts_right"], report["parts"]) == (1 / 3, 2, 4)
    assert (report["steps"], report["input_tokens"], report["output_tokens"]) == (6, 420, 42)
    assert 0 < report["sandbox_share"] < 1

    status, out, err, requests = evaluate([])
    assert (status, requests) == (0, [])
    assert "33.3% (1 of 3)" in out and "easy     50.0% (1 of 2)" in out and "1 wrong, 1 unanswered" in out

    status, out, err, requests = evaluate([], "--model", "huge", "--results", report["results"])
    assert (status, requests) == (2, []) and "model tiny, not huge" in err

    stored = [file for file in Path(os.environ["FUMEHOOD_HOME"]).rglob("*") if file.is_file()]
    assert not any(b"total amount" in file.read_bytes() for file in stored)


def test_nothing_is_scored_if_every_question_is_refused(evaluate):
    status, out, err, _ = evaluate([REFUSAL, ALIVE], "--limit", "1")
    assert (status, out) == (3, "") and "failed on every question" in err


def test_tools_cannot_read_the_labels_below_a_root(quiz):
    def refusal(policy, name):
        return FileRules(policy).refusal(quiz / name, (quiz / name).resolve(), (quiz / name).stat())

    policy = Policy(files={"roots": [str(quiz)]}, roles={"guest": {}})
    guarded = deny_files(policy, [quiz / "labels.jsonl"]).for_role("guest")
    assert refusal(policy, "labels.jsonl") is None
    assert "files.deny" in refusal(guarded, "labels.jsonl")
    assert refusal(guarded, "tables/sales.csv") is None
