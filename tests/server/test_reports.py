"""Tests the routes of a conversation's report."""

import io
from concurrent.futures import ThreadPoolExecutor

import docx
import pytest

from conversing import ENDLESS, Talk, audited, until, used
from fumehood.models.scripted import Reply
from serving import refusal

CELL = "import pandas as pd\nprint('revenue', 4000 + 210.5)\npd.DataFrame({'n': range(1000, 1270)})"


@pytest.fixture(scope="module")
def server(make_server, model):
    roles = {"small": {"quotas": {"storage": "50KiB"}, "files": {"deny": ["pay.csv"]}}}
    with make_server(model=model.section, roles=roles) as server:
        yield server


@pytest.fixture
def talk(server, model, request):
    return Talk(server.client(request.node.name[-30:].strip("_")), model)


def save(talk, text, revision=None):
    report = {"title": "Review", "blocks": [{"type": "text", "text": text}]}
    return talk.client.put(f"{talk.path}/report", json={"report": report, "revision": revision})


def export(talk, **body):
    return talk.client.post(f"{talk.path}/report/export", json=body)


def test_a_draft_is_edited_checked_and_exported_with_a_whole_table(server, talk):
    assert export(talk).status_code == 409
    talk.ask(Reply(code=CELL), Reply(text="Revenue was $4,210.50."), question="What was revenue?")
    found = talk.get("/report").json()
    assert (found["revision"], found["unverified"], found["report"]) == (None, [], found["draft"])
    said, table = found["choices"]
    assert (said["text"], table["rows"]) == ("Revenue was $4,210.50.", 270)
    report = {"title": "Q1", "blocks": [table["block"], said["block"] | {"text": "Revenue was $4,900."}]}
    revision = talk.client.put(f"{talk.path}/report", json={"report": report}).json()["revision"]
    found = talk.get("/report").json()
    assert (found["revision"], found["unverified"], found["report"]["title"]) == (revision, ["$4,900"], "Q1")
    word = docx.Document(io.BytesIO(export(talk, format="word").content))
    assert [cell.text for cell in word.tables[0].columns[0].cells[1:]] == [
        f"{n:,}" for n in range(1000, 1270)
    ]
    assert "Revenue was $4,900 (unverified)." in [each.text for each in word.paragraphs]
    assert "4,210.50" in export(talk, report=found["draft"]).text and "4,900" not in talk.get("/export").text
    assert [each["revision"] for each in audited(server, "report") if each["conversation"] == talk.id] == [
        revision
    ]
    assert f"report-{talk.id}.docx" in [each["name"] for each in audited(server, "download")]


def test_of_two_saves_from_one_revision_only_one_succeeds(talk):
    first = save(talk, "first").json()["revision"]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda text: save(talk, text, first), "abcd"))
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409, 409]
    [winner] = [text for text, reply in zip("abcd", replies, strict=True) if reply.is_success]
    assert talk.get("/report").json()["report"]["blocks"][0]["text"] == winner
    assert save(talk, winner, first).is_success  # As when the reply was lost.
    assert save(talk, "other").json()["error"]["code"] == "report_changed"


def test_it_is_saved_while_a_question_runs(talk):
    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        assert save(talk, "Meanwhile").is_success and "Meanwhile" in export(talk).text
        talk.client.post(f"{talk.path}/interrupt")
    assert talk.get("/report").json()["report"]["title"] == "Review"


def test_it_counts_in_the_quota_and_goes_with_its_conversation(server, model):
    talk = Talk(server.client("frugal", role="small"), model)
    before, revision = used(talk.client)["storage"], save(talk, "a " * 15_000).json()["revision"]
    assert used(talk.client)["storage"] - before > 30_000
    assert save(talk, "a " * 30_000, revision).status_code == 413
    assert save(Talk(talk.client, model), "b " * 15_000).status_code == 413
    assert talk.get("/report").json()["revision"] == revision
    talk.client.delete(talk.path)
    assert used(talk.client)["storage"] < 1000 and not (server.home / "conversations" / talk.id).exists()


def test_only_an_owner_whose_role_may_read_it_reaches_it(server, model):
    talk = Talk(server.client("owner"), model)
    talk.put("pay.csv", b"n\n1\n")
    save(talk, "private")
    server.revoke("owner")
    for client, status in ((server.client("stranger"), 404), (server.client("owner", role="small"), 403)):
        talk.client = client
        previewed = client.post(f"/page/conversations/{talk.id}/report", json={})
        assert {
            each.status_code for each in (talk.get("/report"), save(talk, ""), export(talk), previewed)
        } == {status}


def test_a_bad_report_is_refused_with_the_reason(server, talk):
    for blocks, reason in [
        ([{"type": "answer", "turn": 3}], "no such answer"),
        ([{"type": "chart", "turn": 0, "name": "../record.jsonl"}], "no such chart"),
        ([{"type": "table", "cell": 1, "item": 0}] * 2, "twice"),
        ([{"type": "text", "text": "a" * 150_000}] * 2, "200,000 characters"),
        ([{"type": "text"}] * 201, "at most 200"),
        ([{"type": "text", "txt": "a"}], "txt"),
    ]:
        body = {"report": {"blocks": blocks}}
        for reply in (talk.client.put(f"{talk.path}/report", json=body), export(talk, **body)):
            assert refusal(reply) == (422, "invalid") and reason in reply.text
    save(talk, "a")
    (server.home / "conversations" / talk.id / "report" / "report.json").write_text("{")
    assert (reply := talk.get("/report")).status_code == 503 and str(server.home) not in reply.text
