"""Work that goes on without its connection, and the clients that pick it up."""

import itertools
import shutil
import time
from pathlib import Path

import pytest

from conversing import DONE, ENDLESS, KEY, Talk, events_with_ids, until, used
from fumehood.models.scripted import Reply
from serving import refusal
from support import eventually

NAMES = (f"analyst-{number}" for number in itertools.count())
SAMPLE = Path(__file__).parents[1] / "records" / "failure" / "failure.json"
WATCHED = {"tools": {"require_approval": ["run_code", "get_current_time"]}}


@pytest.fixture(scope="module")
def server(make_server, model):
    with make_server(
        model=model.section,
        roles={"watched": WATCHED, "single": {"quotas": {"sandboxes": 1}}},
        tools={"allow": ["get_current_time"]},
        server={"warm_sandboxes": 0, "max_sandboxes": 3},
    ) as server:
        yield server


@pytest.fixture
def begin(server, model):
    model.script.clear()
    return lambda role=None: Talk(server.client(next(NAMES), role), model)


def answer(talk, approval, approved=True):
    return talk.client.post(f"/v1/approvals/{approval['id']}", json={"approved": approved})


def revoke(server, talk):
    """Revoke the key of a talk, and give its owner a new one."""
    name = talk.client.get("/v1/me").json()["name"].removeprefix("key:")
    server.revoke(name)
    talk.client = server.client(name)


def test_a_question_outlasts_its_connection_and_clients_pick_it_up_with_no_gap_or_double(begin, model):
    talk = begin("watched")
    assert talk.get("/events").status_code == 204
    model.script += [Reply(code="for n in range(6): print(str(n) * 9000, flush=True)"), DONE]
    body = {"question": "Count.", "stream": True, "background": True}
    with talk.client.stream("POST", f"{talk.path}/ask", json=body) as reply:
        stream = events_with_ids(reply)
        before = [next(stream), until(stream, "code")]
    assert before[0] | {"event_id": ""} == {
        "type": "accepted",
        "work": "question",
        "turn": 0,
        "question": "Count.",
        "event_id": "",
    }

    with talk.follow() as whole, talk.follow(before[1]["event_id"]) as rest, talk.follow("old-1") as other:
        approval = next(rest)
        assert talk.client.get("/v1/conversations").json()["conversations"][0]["activity"] == "waiting"
        assert answer(talk, approval).status_code == 204
        assert refusal(answer(talk, approval, False)) == (404, "not_found")
        whole, rest, other = list(whole), list(rest), list(other)
    assert whole == other == [*before, approval, *rest]
    assert (rest[0]["type"], rest[0]["approved"]) == ("approval_ended", True)
    assert (rest[-1]["answer"]["text"], rest[-1]["answer"]["stopped_by"]) == ("Done.", None)

    assert (talk.get("/events").status_code, talk.finish()["failure"]) == (204, None)
    with talk.follow(rest[-3]["event_id"]) as late:
        assert list(late) == rest[-2:]
    ended = talk.client.get(f"{talk.path}/events", headers={"Last-Event-ID": rest[-1]["event_id"]})
    assert ended.status_code == 204


def test_without_a_stream_it_is_accepted_at_once_and_its_value_can_be_fetched(begin):
    talk = begin()
    talk.ask(DONE)
    accepted = talk.start(Reply(code="6 * 7"), Reply(text="[42]"), output={"type": "array"})
    assert (accepted["work"], accepted["turn"]) == ("question", 1)
    assert "42" in talk.finish()["turns"][1]["answer"]["text"]
    with talk.follow(accepted["last_event_id"]) as stream:
        assert until(stream, "answer")["answer"]["value"] == [42]


def test_work_that_is_tied_to_a_connection_can_be_followed_and_still_ends_with_that(begin, model):
    talk = begin()
    model.script.append(Reply(code=ENDLESS))
    with talk.client.stream("POST", f"{talk.path}/ask", json={"question": "?", "stream": True}) as reply:
        lines = reply.iter_lines()
        assert [line.partition(":")[0] for line in itertools.islice(lines, 3)] == ["event", "data", ""]
        with talk.follow() as stream:
            until(stream, "stdout")
        with talk.follow() as stream:
            until(stream, "stdout")
            assert talk.get().json()["activity"] == "working"
            reply.close()
            assert until(stream, "answer")["answer"]["stopped_by"] == "disconnect"
    assert talk.turns[0]["answer"]["stopped_by"] == "disconnect"


def test_the_user_a_revoked_key_and_deletion_stop_it_and_are_named(begin, server):
    talk = begin()
    talk.start(Reply(code=ENDLESS))
    with talk.follow() as stream:
        until(stream, "stdout")
        assert talk.client.post(f"{talk.path}/interrupt").status_code == 204
        assert until(stream, "answer")["answer"]["stopped_by"] == "user"

    talk.start(Reply(code=ENDLESS))
    with talk.follow() as stream:
        until(stream, "stdout")
    revoke(server, talk)
    assert [turn["answer"]["stopped_by"] for turn in talk.finish()["turns"]] == ["user", "revoked_key"]

    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        revoke(server, talk)
        assert until(stream, "error")["error"]["code"] == "unauthorized"
    assert talk.finish()["turns"][-1]["answer"]["stopped_by"] == "revoked_key"

    talk.start(Reply(code=ENDLESS))
    with talk.follow() as stream:
        until(stream, "stdout")
        assert talk.client.delete(talk.path).status_code == 204
        assert until(stream, "answer")["answer"]["stopped_by"] == "deletion"
    assert used(talk.client)["sandboxes"] == 0


def test_refusals_keep_their_status_and_others_see_nothing(begin, model):
    talk, body = begin("single"), {"question": "?", "background": True}
    talk.start(Reply(code=ENDLESS))
    other = Talk(talk.client, model)
    assert refusal(talk.client.post(f"{talk.path}/ask", json=body)) == (409, "busy")
    assert refusal(other.client.post(f"{other.path}/ask", json=body)) == (429, "sandboxes")
    assert (other.get("/events").status_code, other.finish()["failure"]) == (204, None)
    assert refusal(begin().client.get(f"{talk.path}/events")) == (404, "not_found")
    talk.client.delete(talk.path)


def test_a_failure_while_nobody_listens_is_there_for_whoever_comes_back(begin, server):
    talk = begin()
    talk.start(Reply(status=400, error="The model is overloaded."), question=f"Is {KEY} right?")
    failure = talk.finish()["failure"]
    assert "The model is overloaded" in failure.pop("message") and failure.pop("time")
    assert failure == {
        "work": "question",
        "turn": 0,
        "text": "Is [redacted] right?",
        "code": "model",
        "stopped_by": None,
    }
    talk.ask(DONE)
    assert talk.get().json()["failure"] is None

    shutil.copy(SAMPLE, server.home / "conversations" / talk.id)
    assert talk.get().json()["failure"]["stopped_by"] == "shutdown"


def test_a_question_that_is_stopped_before_it_has_a_turn_is_not_lost(begin, server):
    talk = begin()
    talk.put("a.csv", b"quick")
    talk.run("while open('a.csv').read() == 'slow': pass")
    talk.put("a.csv", b"slow")
    talk.start(question="And now?")
    revoke(server, talk)
    conversation = talk.finish()
    expected = {"turn": 1, "text": "And now?", "code": "cancelled", "stopped_by": "revoked_key"}
    assert (len(conversation["turns"]), conversation["failure"].items() >= expected.items()) == (1, True)


def test_waiting_for_a_person_uses_none_of_the_questions_time_and_has_a_bound(make_server, model):
    settings = {"approval_timeout": "0.2s", "idle_timeout": "1s", "background_approval_timeout": "15s"}
    with make_server(
        model=model.section,
        agent={"max_time": "5s"},
        tools={"allow": ["get_current_time"], "require_approval": ["get_current_time"]},
        server={"warm_sandboxes": 0, **settings},
    ) as server:
        talk = Talk(server.client("ann"), model)
        talk.ask(DONE)  # Loads the model's client.
        talk.start(*(Reply(code=f"{name} = tools.get_current_time()") for name in "abc"), DONE)
        eventually(lambda: talk.get().json()["activity"] == "waiting", 60)
        time.sleep(7)  # Longer than every other limit.
        with talk.follow() as stream:
            assert answer(talk, until(stream, "approval")).status_code == 204
        turn = talk.finish()["turns"][-1]
    assert [step["status"] for step in turn["steps"]] == ["ok", "denied", "denied"]
    assert "nobody answered" in turn["steps"][1]["error"]["message"]
    assert (turn["answer"]["text"], turn["answer"]["limit"]) == ("Done.", None)


def test_a_shutdown_lets_it_finish_or_else_says_that_it_stopped_it(make_server, model):
    model.script.clear()
    with make_server(model=model.section, server={"warm_sandboxes": 0, "drain_timeout": "6s"}) as server:
        endless = Talk(server.client("ann"), model)
        brief = Talk(endless.client, model)
        for talk, code in [(endless, ENDLESS), (brief, "import time; print(1, flush=True); time.sleep(1)")]:
            talk.start(Reply(code=code))
            with talk.follow() as stream:
                until(stream, "stdout")
                model.script.extend([DONE] * (talk is brief))
        assert server.stop() == 0
        server.start()
        assert brief.turns[0]["answer"]["text"] == "Done."
        assert endless.turns[0]["answer"]["stopped_by"] == "shutdown"
