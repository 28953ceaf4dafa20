"""What a conversation outlasts, and what ends it."""

import json
import os
import signal
import time

import pytest

from conversing import DONE, ENDLESS, Model, Talk, audited, listed, until, used
from fumehood.models.scripted import Reply
from fumehood.server.conversations.manager import MAX_CONVERSATIONS
from serving import refusal
from support import eventually

DAY = 86_400


@pytest.fixture
def model():
    with Model() as model:
        yield model


def plant(server, number, caller, *, age=0, rest=""):
    folder = server.home / "conversations" / f"{number:012x}"
    folder.mkdir(parents=True)
    head = {"kind": "conversation", "version": 1, "id": folder.name, "caller": caller, "time": "2026-01-01"}
    (record := folder / "record.jsonl").write_text(f"{json.dumps(head)}\n{rest}")
    os.utime(record, (time.time() - age,) * 2)
    return folder


def test_a_kill_a_drain_and_an_expiry_lose_nothing(make_server, model):
    settings = {"warm_sandboxes": 0, "idle_timeout": "2s", "drain_timeout": "0.1s"}
    with make_server(model=model.section, server=settings) as server:
        talk = Talk(server.client("ann"), model)
        unasked = Talk(talk.client, model)
        unasked.put("first.txt", b"before any question")
        talk.run("x = 42")
        talk.put("later.txt", b"between questions")
        tokens = used(talk.client)["daily_tokens"]
        server.stop(signal.SIGKILL)

        server.start()
        assert used(talk.client)["daily_tokens"] == tokens > 0
        assert unasked.get("/files/first.txt").text == "before any question"
        assert (listed(talk.client), used(talk.client)["sandboxes"]) == ([talk.id, unasked.id], 0)
        assert talk.run("x, open('later.txt').read()")["text"] == "(42, 'between questions')"

        eventually(lambda: used(talk.client)["sandboxes"] == 0, 60)
        with talk.stream(Reply(code=f"print(x)\n{ENDLESS}")) as stream:
            until(stream, "waking")
            assert until(stream, "stdout")["text"].startswith("42")
            assert server.stop() == 0
            assert until(stream, "answer")["answer"]["limit"] == "cancelled"
        last = (server.home / "conversations" / talk.id / "record.jsonl").read_text().splitlines()[-1]
        assert json.loads(last)["limit"] == "cancelled"


def test_retention_and_the_number_of_conversations_on_a_server_with_no_model(make_server, model):
    server = make_server(server={"warm_sandboxes": 0})
    old = [plant(server, 1, "key:ann", age=91 * DAY), plant(server, 2, "user:bo", age=91 * DAY, rest="{\n")]
    kept = [plant(server, 3, "ann", age=900 * DAY), plant(server, 4, None, age=900 * DAY)]
    kept += [plant(server, 10 + each, "key:ann", age=89 * DAY) for each in range(MAX_CONVERSATIONS - 1)]
    with server:
        assert not any(folder.exists() for folder in old)
        assert all(folder.exists() for folder in kept)
        deletions = {(each["caller"], each["reason"]) for each in audited(server, "deletion")}
        assert deletions == {("key:ann", "retention"), ("user:bo", "retention")}

        talk = Talk(server.client("ann"), model)
        assert refusal(talk.client.post("/v1/conversations")) == (429, "conversations")
        assert listed(talk.client, limit=1) == [talk.id]
        assert talk.put("a.csv", b"1").status_code == 201
        reply = talk.client.post(f"{talk.path}/ask", json={"question": "?", "stream": True})
        assert refusal(reply) == (503, "model")
        assert "fumehood setup" not in reply.text


def test_with_storing_off_a_conversation_lasts_while_it_is_used(make_server, model):
    settings = {"warm_sandboxes": 0, "idle_timeout": "4s"}
    server = make_server(model=model.section, agent={"store": False}, server=settings)
    plant(server, 1, "key:ann", age=91 * DAY)
    with server:
        talk = Talk(server.client("ann"), model)
        talk.put("a.txt", b"confidential")
        assert talk.run("print(open('a.txt').read())")["stdout"] == "confidential\n"
        assert "confidential" in talk.get("/export").text
        assert list((server.home / "conversations").iterdir()) == []
        eventually(lambda: talk.get().status_code == 404, 60)

        other = Talk(talk.client, model)
        other.put("a.txt", b"confidential")
        assert other.ask(DONE).status_code == 200
    files = [path for path in server.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"confidential" in path.read_bytes()] == []


def test_descriptions_are_cached_for_each_owner_and_go_with_the_conversation(make_server, model):
    def holders():
        return [path for path in server.home.glob("catalogs/*") if b"confidential" in path.read_bytes()]

    with make_server(model=model.section, server={"warm_sandboxes": 0}) as server:
        talks = [Talk(server.client(name), model) for name in ("ann", "bo")]
        for talk in talks:
            talk.put("a.csv", b"note,n\nconfidential,1\n")
            assert talk.ask(DONE).status_code == 200
        assert len(holders()) == 2
        assert talks[0].client.delete(talks[0].path).status_code == 204
        assert len(holders()) == 1
