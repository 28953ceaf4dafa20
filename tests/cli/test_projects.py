"""`fumehood project` and `fumehood analysis`, as a person types them."""

import json
import re
from pathlib import Path

import pytest
import tomli_w

from analysing import ANSWERING, DECEMBER, DRAFT, NOVEMBER, QUESTION, draft_reply
from fumehood.models.scripted import Reply

NOTE = "Revenue excludes rows whose `refund` is 1."


@pytest.fixture
def done(fumehood, make_policy, monkeypatch, workplace):
    """Run a command that must succeed, and return its stdout."""
    policy = {"sandbox": {"backend": make_policy().sandbox.backend}, "datasets": {"stock": {"path": "stock"}}}
    Path("stock").mkdir()
    Path("policy.toml").write_text(tomli_w.dumps(policy))
    Path("sales.csv").write_bytes(NOVEMBER)
    monkeypatch.setenv("FUMEHOOD_POLICY", str(workplace / "policy.toml"))

    def run(*arguments, **options):
        result = fumehood(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run("project", "new", "finance")
    return run


def test_teach_once_and_run_again_next_month(done, fumehood, model):
    assert done("project", "add", "finance", "sales.csv").startswith("sales.csv, version 1")
    done("project", "note", "finance", NOTE, "--title", "Revenue")
    server = model(*ANSWERING, DRAFT, Reply(text="The column is now `total`."))
    answer = json.loads(done("ask", QUESTION, "--project", "finance", "--json"))
    assert [note["title"] for note in answer["given_notes"]] == ["Revenue"]
    assert NOTE in json.dumps(server.requests[0])

    save = ("analysis", "save", answer["conversation_id"], "--project", "finance", "--name", "monthly")
    unseen = fumehood(*save)
    assert (unseen.returncode, 'rows["amount"].sum()' in unseen.stderr) == (1, True)
    assert "Analyses" not in done("project", "show", "finance")
    draft = re.search(r"--draft (\w+)", unseen.stderr)[1]
    assert done(*save, "--draft", draft, stdin="y\n") == "Saved finance/monthly, version 1\n"

    german = b"Umsatz 2025\n\n" + DECEMBER.replace(b"amount", b"Amount ").replace(b"date", b"DATE")
    Path("Dezember.CSV").write_bytes(b"\xef\xbb\xbf" + german.replace(b",", b";").replace(b"\n", b"\r\n"))
    run = ("analysis", "run", "Finance/Monthly", "--file", "sales.csv=Dezember.CSV")
    december = fumehood(*run, "--set", "month=Dec 2025")
    assert (december.returncode, len(server.requests)) == (0, 3), december.stderr
    assert "Revenue in 2025-12 was 2,040.25, from 4 orders." in december.stdout
    assert "revenue: 1,250.5 -> 2,040.25 (+63.2%)" in december.stderr
    assert "goes on to 2025-12" in done(*run)

    Path("sales.csv").write_bytes(DECEMBER.replace(b"amount", b"total").replace(b"refund", b"returned"))
    assert (
        "Revenue names a column that has gone: refund"
        in fumehood("project", "add", "finance", "sales.csv").stderr
    )
    stopped = fumehood("analysis", "run", "finance/monthly", "--set", "month=2025-12")
    assert (stopped.returncode, stopped.stdout) == (1, "")
    assert "amount" in stopped.stderr and "fumehood analysis repair finance/monthly" in stopped.stderr
    assert "now `total`" in done("analysis", "repair", "finance/monthly")

    assert "0 7 1 * * in UTC" in done("analysis", "schedule", "finance/monthly", "--cron", "0 7 1 * *")
    shown = json.loads(done("analysis", "show", "finance/monthly", "--json"))
    assert ([run["status"] for run in shown["runs"]], len(shown["schedules"])) == (["stopped", "ok", "ok"], 1)
    assert done("analysis", "unschedule", "finance/monthly").startswith("Deleted: Runs at")
    done("analysis", "delete", "finance/monthly")
    assert "Analyses" not in done("project", "show", "finance")


def test_a_draft_that_does_not_reproduce_is_not_offered(done, fumehood, model):
    wrong = draft_reply(
        script='df = load_table("sales.csv")\nrevenue = df["amount"].sum()\norders = len(month)'
    )
    model(*ANSWERING, *[wrong] * 6)
    done("ask", QUESTION, "sales.csv")
    result = fumehood("analysis", "save", "last", "--project", "finance", "--name", "monthly", stdin="y\n")
    assert (result.returncode, "1,250.50 is not reproduced" in result.stderr) == (1, True), result.stderr
    assert "[y/N]" not in result.stderr


def test_chat_saves_a_proposed_note_only_when_told_to(done, model):
    model(*[Reply(text=f"I will.\n<proposed_note>\n# Revenue\n{NOTE}\n</proposed_note>")] * 2)
    done("chat", "--project", "finance", stdin="Leave refunds out.\n")
    assert "Notes" not in done("project", "show", "finance")
    done("chat", "--project", "finance", stdin="Leave refunds out.\n/note\n/note Amounts are in euros.\n")
    notes = json.loads(done("project", "show", "finance", "--json"))["notes"]
    assert [note["text"] for note in notes] == ["Amounts are in euros.", NOTE]


def test_notes_sources_and_members_are_managed(done):
    done("project", "note", "finance", "-", stdin="\ufeff# 财年\r\n财年从四月开始。\r\n")
    done("project", "export", "finance", "notes")
    (file,) = Path("notes").iterdir()
    file.write_text(file.read_text("utf-8").replace("四月", "七月"), "utf-8")
    assert done("project", "import", "finance", "notes") == "0 added, 1 changed, 0 unchanged\n"
    assert done("project", "sources", "finance", "stock") == "chosen  dataset stock\n"
    done("keys", "add", "bob")
    done("project", "member", "finance", "Bob", "Editor")
    done("project", "rename", "finance", "财务")
    shown = done("project", "show", "财务")
    assert all(part in shown for part in ("财年: 财年从七月开始。", "Datasets\n  stock", "key:bob, editor"))
    done("project", "forget", "财务", "财年")
    done("project", "member", "财务", "bob", "none")
    done("project", "sources", "财务", "none")
    assert done("project", "show", "财务").count("\n") == 2
    done("project", "delete", "财务")
    assert json.loads(done("project", "list", "--json")) == {"projects": []}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("project note finance Revenue excludes refunds", "in quotes"),
        ("project add finance", "project add NAME FILE..."),
        ("project show finance", "You have no project 'finance'"),
        ("analysis run monthly", "PROJECT/NAME"),
        ("analysis save last --name monthly", "--project PROJECT"),
        ("analysis run finance/monthly --cron x", "--cron does not go with"),
    ],
)
def test_a_mistake_names_its_fix(refusal, arguments, advice):
    assert advice in refusal(2, *arguments.split())
