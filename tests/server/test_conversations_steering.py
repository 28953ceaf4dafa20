"""Own cells, checks, branches, titles, search and suggestions, over HTTP."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from conversing import DONE, ENDLESS, Talk, audited, listed, until, used
from fumehood.models.scripted import Reply
from serving import events, refusal
from support import eventually

NAMES = (f"analyst-{number}" for number in itertools.count())
SALES = b"region,amount\n" + b"east,10\nwest,32\nnorth,7\n" * 9


@pytest.fixture(scope="module")
def server(make_server, model):
    roles = {
        "single": {"quotas": {"sandboxes": 1}},
        "blind": {"files": {"deny": ["a.csv"]}},
        "frugal": {"quotas": {"daily_tokens": 1000}},
        "cramped": {"quotas": {"storage": "100KiB"}},
        "watched": {"tools": {"require_approval": ["run_code"]}},
    }
    settings = {"warm_sandboxes": 0, "max_sandboxes": 4}
    with make_server(model=model.section, roles=roles, server=settings) as server:
        yield server


@pytest.fixture
def begin(server, model):
    model.script.clear()
    return lambda role=None: Talk(server.client(next(NAMES), role), model)


def post(talk, route, **body):
    return talk.client.post(f"{talk.path}/{route}", json=body)


def branch(talk, **at):
    reply = post(talk, "branch", **at)
    assert reply.status_code == 201, reply.text
    return Talk(talk.client, talk.model, reply.json()["id"])


def test_an_edited_cell_is_a_turn_of_which_the_model_learns(begin, server, model):
    talk = begin()
    talk.run("rate = 2")
    assert (
        refusal(post(talk, "run", code=" "))
        == refusal(post(talk, "run", code="1", edits=2))
        == (400, "invalid")
    )
    result = post(talk, "run", code="rate = 3; rate * 14", edits=1).json()
    assert (result["ok"], result["text"], result["stopped_by"]) == (True, "42", None)
    assert audited(server, "cell")[-1]["author"] == "user"
    assert [(turn["author"], turn["edits"]) for turn in talk.turns] == [("model", None), ("user", 1)]
    assert talk.run("rate")["text"] == "3"
    assert "rate = 3" in model.last_question

    assert post(talk, "run", code=ENDLESS, background=True).json()["turn"] == 3
    with talk.follow() as stream:
        assert next(stream).items() >= {"work": "cell", "turn": 3, "code": ENDLESS}.items()
        until(stream, "stdout")
        assert refusal(post(talk, "check")) == refusal(talk.ask()) == (409, "busy")
        post(talk, "interrupt")
        assert list(stream)[-1]["result"]["stopped_by"] == talk.turns[-1]["stopped_by"] == "user"


def test_an_own_cell_passes_the_gate_and_needs_neither_tokens_nor_a_model(begin, make_server, model):
    watched, frugal = begin("watched"), begin("frugal")
    assert post(watched, "run", code="1").json()["status"] == "denied"
    frugal.ask(Reply(text="Done.", usage=(900, 100)))
    assert refusal(post(frugal, "check")) == (429, "daily_tokens")
    assert post(frugal, "run", code="6 * 7").json()["text"] == "42"
    with make_server(server={"warm_sandboxes": 0}) as bare:
        talk = Talk(bare.client("ann"), model)
        assert post(talk, "run", code="6 * 7").json()["text"] == "42"
        assert refusal(talk.ask()) == (503, "model")


def test_a_check_is_streamed_stored_and_counted(begin, server, model):
    talk = begin()
    assert refusal(talk.client.post(f"{talk.path}/check")) == (400, "invalid")
    talk.ask(Reply(code="print('total', 6 * 7)"), Reply(text="The total is 42."), question="The total?")
    before = used(talk.client)["daily_tokens"]
    model.script += [Reply(code="print('total', 40 + 2)"), Reply(text="The total is 42.")]
    with talk.client.stream("POST", f"{talk.path}/check", json={"stream": True}) as reply:
        first, *_, last = events(reply)
    assert first == {"type": "accepted", "work": "check", "turn": 0}
    assert (last["check"]["agrees"], last["check"].pop("stopped_by")) == (True, None)
    assert [turn["check"] for turn in talk.turns] == [last["check"]]
    assert used(talk.client)["daily_tokens"] > before
    assert audited(server, "check")[-1]["conversation"] == talk.id

    model.script.append(Reply(code=ENDLESS))
    post(talk, "check", background=True)
    with talk.follow() as stream:
        until(stream, "stdout")
        assert used(talk.client)["sandboxes"] == 2
        post(talk, "interrupt")
        assert until(stream, "check")["check"]["stopped_by"] == "user"
    assert talk.turns[0]["check"] == last["check"]
    eventually(lambda: used(talk.client)["sandboxes"] == 1)

    single = begin("single")
    single.ask(DONE)
    assert refusal(post(single, "check")) == (429, "sandboxes")
    assert single.ask(DONE).status_code == 200


def test_a_branch_has_the_variables_of_its_turn_and_outlasts_its_origin(begin, server):
    talk = begin()
    assert refusal(post(talk, "branch")) == (400, "invalid")
    talk.run("x = 1")
    talk.put("a.txt", b"with the second")
    talk.run("x = 2")
    talk.start(Reply(code=ENDLESS))
    with talk.follow() as stream:
        until(stream, "stdout")
    for wrong in ({"turn": 2}, {"turn": -1}, {"before": 3}, {"turn": 0, "before": 0}):
        assert refusal(post(talk, "branch", **wrong)) == (400, "invalid")
    after, before, latest = branch(talk, turn=0), branch(talk, before=1), branch(talk)
    assert audited(server, "branch")[-1]["source"] == talk.id
    talk.client.delete(talk.path)

    assert after.get().json()["origin"] == {"conversation": talk.id, "turns": 1}
    code = "import os; x, os.listdir()"
    assert [post(each, "run", code=code).json()["text"] for each in (after, before, latest)] == [
        *["(1, [])", "(1, ['a.txt'])", "(2, ['a.txt'])"]
    ]


def test_a_branch_counts_as_storage(begin):
    talk = begin("cramped")
    talk.put("a.bin", bytes(60 * 1024))
    talk.ask(DONE)
    assert refusal(post(talk, "branch")) == (413, "storage")
    assert listed(talk.client) == [talk.id]


def test_titles_and_search_are_for_the_owner_whose_role_may_read_it(begin, server, model):
    talk, stranger = Talk(server.client("mover", "watched"), model), begin()
    other = Talk(talk.client, model)
    talk.put("a.csv", b"n\n1\n")
    talk.ask(Reply(text="华东最高。"), question="Revenue by region?")

    def rename(client, title):
        return client.patch(talk.path, json={"title": title})

    assert rename(talk.client, " March\n<b>review</b> ").json()["title"] == "March <b>review</b>"
    assert audited(server, "rename")[-1]["conversation"] == talk.id
    assert refusal(rename(talk.client, "x" * 201)) == (400, "invalid")
    assert refusal(rename(stranger.client, "Mine")) == (404, "not_found")
    for words in ("march REVENUE", "华东"):
        assert (listed(talk.client, search=words), listed(stranger.client, search=words)) == ([talk.id], [])
    assert listed(talk.client, search="march april") == listed(talk.client, search="华东", offset=1) == []
    assert listed(talk.client, search=" ") == [talk.id, other.id]
    assert rename(talk.client, "").json()["title"] == "Revenue by region?"

    server.revoke("mover")
    moved = server.client("mover", "blind")
    assert listed(moved, search="华东") == []
    assert refusal(rename(moved, "Mine")) == refusal(moved.get(f"{talk.path}/events")) == (403, "role")


def test_suggestions_save_the_first_question_its_reading_and_go_with_the_file(begin, server):
    def is_cached(word):
        return any(word in path.read_bytes() for path in server.home.glob("catalogs/*"))

    talk = begin()
    assert talk.get("/suggestions").json() == {"questions": []}
    talk.put("wrong.csv", b"note,n\nconfidential,1\n")
    assert talk.get("/suggestions").json()["questions"] and is_cached(b"confidential")
    talk.client.delete(f"{talk.path}/files/wrong.csv")
    assert not is_cached(b"confidential")

    talk.put("sales.csv", SALES)
    assert {"amount", "region"} <= set(talk.get("/suggestions").json()["questions"][0].rstrip("?").split())
    readings = len(audited(server, "task"))
    assert not talk.get("/suggestions", language="zh").json()["questions"][0].isascii()
    assert refusal(talk.get("/suggestions", language="fr")) == (422, "invalid")
    assert used(talk.client)["sandboxes"] == 0
    talk.ask(DONE)
    assert "amount" in talk.model.last_question and len(audited(server, "task")) == readings
    assert talk.get("/suggestions").json() == {"questions": []}


@pytest.mark.parametrize("then", ["ask", "upload", "remove", "delete"])
def test_suggestions_make_way_for_whatever_comes_next(begin, server, then):
    talk = begin("single")
    talk.put("sales.csv", SALES)
    readings = len(audited(server, "task"))
    with ThreadPoolExecutor() as threads:
        suggesting = threads.submit(talk.get, "/suggestions")
        eventually(lambda: len(audited(server, "task")) > readings, 60)
        reply = {
            "ask": lambda: talk.ask(DONE),
            "upload": lambda: talk.put("more.csv", SALES),
            "remove": lambda: talk.client.delete(f"{talk.path}/files/sales.csv"),
            "delete": lambda: talk.client.delete(talk.path),
        }[then]()
    assert reply.is_success and suggesting.result().is_success
