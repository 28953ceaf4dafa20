"""Sharing conversations and reports, and keeping them under another role."""

import base64
import contextlib
import itertools
import sqlite3
import threading

import pytest

from conversing import DONE, Talk, audited, listed, until, used
from fumehood import Policy
from fumehood.models.scripted import Call, Reply
from fumehood.policy.caller import Caller
from fumehood.projects import members, shares
from fumehood.projects.projects import Projects
from fumehood_sandbox.errors import UsageError
from serving import refusal

NAMES = (f"person-{number}" for number in itertools.count())
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PAY = Reply(calls=[Call("sql_query", {"sql": "SELECT amount FROM pay"})])


def tables(**lists):
    return {"databases": {"settings": {"shop": {"tables": lists}}}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "CREATE TABLE orders (amount); INSERT INTO orders VALUES (4321);"
            "CREATE TABLE pay (amount); INSERT INTO pay VALUES (98765);"
        )
    return path


@pytest.fixture(scope="module")
def server(make_server, model, shop):
    with make_server(
        model=model.section,
        databases={"shop": {"url": str(shop), "writable": True}},
        tools={"allow": ["sql_*"], "direct": ["sql_query"], "waive_approval": ["sql_execute"]},
        roles={
            "intern": tables(allow=["orders"]) | {"files": {"deny": ["pay*"]}},
            "analyst": {},
            "watched": {"tools": {"require_approval": ["run_code"]}},
            "cramped": {"quotas": {"storage": "50KiB"}},
        },
        server={"warm_sandboxes": 0},
    ) as server:
        yield server


@pytest.fixture
def person(server, model):
    def make(role=None):
        client = server.client(name := next(NAMES), role)
        client.name = name
        return client

    model.script.clear()
    return make


def share(talk, reader=None, **body):
    reply = talk.client.post(f"{talk.path}/shares", json=({"person": reader.name} if reader else {}) | body)
    assert reply.status_code == 201, reply.text
    return reply.json()


def shared(client, **params):
    return client.get("/v1/shared", params=params).json()["conversations"]


def run(talk, code):
    reply = talk.client.post(f"{talk.path}/run", json={"code": code})
    assert reply.status_code == 200, reply.text
    return reply.json()


def copy(talk, client):
    reply = client.post(f"{talk.path}/branch")
    assert reply.status_code == 201, reply.text
    return Talk(client, talk.model, reply.json()["id"])


def give_role(server, talk, role):
    server.revoke(name := talk.client.name)
    talk.client = server.client(name, role)
    talk.client.name = name


def test_a_home_gets_no_database_before_the_first_share(server, model, person):
    talk, other = Talk(person(), model), person()
    assert talk.get("/shares").json() == {"shares": []} and shared(other) == []
    assert other.get(talk.path).status_code == talk.client.delete(f"{talk.path}/shares/x").status_code == 404
    assert talk.client.delete(talk.path).status_code == 204
    assert not (server.home / "projects.db").exists()


def test_a_share_is_listed_changed_audited_and_deleted_with_its_conversation(server, model, person):
    talk, ann = Talk(person(), model), person()
    talk.client.patch(talk.path, json={"title": "三月"})
    first, second = share(talk, ann), share(talk, ann, access="continue")
    assert talk.get("/shares").json() == {"shares": [second]} and first["id"] == second["id"]
    (entry,) = shared(ann)
    assert (entry["title"], entry["owner"], entry["access"]) == (
        "三月",
        f"key:{talk.client.name}",
        "continue",
    )
    assert listed(ann) == shared(talk.client) == shared(ann, offset=1) == []
    assert ann.get(f"/page/conversations/{talk.id}").json()["access"] == "continue"
    talk.client.delete(f"{talk.path}/shares/{first['id']}")
    assert shared(ann) == [] and ann.get(talk.path).status_code == 404
    actions = [each["action"] for each in audited(server, "share") if each["conversation"] == talk.id]
    assert actions == ["share", "share", "view", "unshare"]

    share(talk, ann)
    talk.client.delete(talk.path)
    assert used(talk.client)["storage"] == 0
    with contextlib.closing(sqlite3.connect(server.home / "projects.db")) as database:
        assert not database.execute("SELECT * FROM shares WHERE conversation = ?", [talk.id]).fetchall()


def test_a_bad_share_is_refused(model, person):
    talk, ann = Talk(person(), model), person()
    ann.post("/v1/projects", json={"name": ann.name})
    for body, expected in [
        ({}, (422, "invalid")),
        ({"person": ann.name, "project": ann.name}, (422, "invalid")),
        ({"person": "nobody\0"}, (400, "invalid")),
        ({"person": talk.client.name}, (400, "invalid")),
        ({"project": ann.name}, (404, "not_found")),
        ({"person": ann.name, "part": "report", "access": "continue"}, (400, "invalid")),
        ({"person": ann.name, "part": "report"}, (409, "empty")),
    ]:
        assert refusal(talk.client.post(f"{talk.path}/shares", json=body)) == expected, body
    assert talk.get("/shares").json() == {"shares": []}


def test_an_owner_needs_no_database(server, model, person):
    talk, ann = Talk(person("intern"), model), person()
    share(talk, ann)
    whole = (database := server.home / "projects.db").read_bytes()
    database.write_bytes(b"damaged" * 1000)
    try:
        assert talk.put("a.csv", b"1").status_code == 201 and talk.get("/files/a.csv").text == "1"
        assert refusal(ann.get(talk.path)) == (503, "unavailable")
        assert talk.client.delete(talk.path).status_code == 204
    finally:
        database.write_bytes(whole)
    assert shared(ann) == []


def test_a_copy_runs_its_cells_repeats_no_change_and_keeps_its_sources(server, model, person, shop):
    talk, ann, intern, cramped = Talk(person("analyst"), model), person(), person("intern"), person("cramped")
    talk.put("big.bin", bytes(60_000))
    run(talk, "n = tools.sql_execute('INSERT INTO pay VALUES (1)')['rows_affected'] + 41")
    assert (server.home / "conversations" / talk.id / "snapshot").exists()
    for reader in (ann, intern, cramped):
        share(talk, reader, access="continue")
    assert refusal(intern.post(f"{talk.path}/branch")) == (404, "not_found")
    assert refusal(cramped.post(f"{talk.path}/branch")) == (413, "storage")

    mine = copy(talk, ann)
    assert not list((server.home / "conversations" / mine.id).glob("*/latest"))
    assert listed(ann) == [mine.id] and used(ann)["storage"] > 60_000
    assert talk.client.get(mine.path).status_code == 404
    talk.client.delete(talk.path)
    assert run(mine, "n")["text"] == "42"
    assert (audited(server, "cell")[-1]["caller"], audited(server, "cell")[-1]["role"]) == (
        f"key:{ann.name}",
        None,
    )
    with contextlib.closing(sqlite3.connect(shop)) as database:
        assert database.execute("SELECT count(*) FROM pay").fetchone() == (2,)

    share(mine, intern)
    assert intern.get(mine.path).status_code == 404 and shared(intern) == []
    give_role(server, mine, "intern")
    assert refusal(mine.get()) == (403, "role")
    assert mine.client.delete(
        f"{mine.path}/shares/{mine.get('/shares').json()['shares'][0]['id']}"
    ).is_success


def test_a_stream_ends_when_it_is_unshared_or_reads_what_the_reader_may_not(model, person):
    talk, ann, intern = Talk(person("watched"), model), person(), person("intern")
    to_ann, _ = share(talk, ann), share(talk, intern)
    talk.start(Reply(code="print('open')"), go := threading.Event(), PAY, Reply(text="It is 98765."))
    with Talk(ann, model, talk.id).follow() as anns, Talk(intern, model, talk.id).follow() as interns:
        with talk.follow() as own:
            approval = f"/v1/approvals/{until(own, 'approval')['id']}"
        assert ann.post(approval, json={"approved": True}).status_code == 404
        talk.client.post(approval, json={"approved": True})
        assert until(anns, "result")["result"]["stdout"] == "open\n"
        talk.client.delete(f"{talk.path}/shares/{to_ann['id']}")
        unshared = [next(anns)]
        go.set()
        seen = list(interns)
    assert unshared[-1]["error"]["code"] == seen[-1]["error"]["code"] == "not_found"
    assert "98765" not in str(seen) and "approval" not in str(seen) and "open" in str(seen)
    assert "98765" in str(talk.finish()) and intern.get(talk.path).status_code == 404


def test_what_a_check_has_read_counts_too(model, person):
    talk, intern = Talk(person(), model), person("intern")
    talk.ask(Reply(text="I cannot tell."))
    share(talk, intern)
    model.script.append(Reply(text="Nor can I."))
    assert talk.client.post(f"{talk.path}/check").is_success and intern.get(talk.path).is_success
    model.script.extend([PAY, Reply(text="It is 98765."), DONE])
    talk.client.post(f"{talk.path}/check")
    assert "98765" in talk.get().text and intern.get(talk.path).status_code == 404


def test_a_shared_report_is_what_was_saved_with_its_pictures_and_no_appendix(model, person):
    talk, ann = Talk(person(), model), person()
    code = f"open('{{}}.png', 'wb').write({PNG!r})\nprint(1234)  # my-code"
    talk.ask(Reply(code=code.replace("{}", "first", 1)), Reply(text="Revenue was 1234."), question="Revenue?")
    share(talk, ann, part="report")
    talk.ask(Reply(code=code.replace("{}", "later", 1)), Reply(text="Profit was 1234."), question="Profit?")
    talk.client.patch(talk.path, json={"title": "my-title"})

    page, export = f"/page/conversations/{talk.id}", f"{talk.path}/report/export"
    replies = [
        *map(ann.get, [page, f"{page}/report", f"{talk.path}/report", "/v1/shared"]),
        ann.post(export, json={}),
    ]
    text = "".join(reply.raise_for_status().text for reply in replies)
    assert "Revenue was" in text and not [word for word in ("Profit", "my-code", "my-title") if word in text]
    assert "my-code" in talk.client.post(export, json={}).text
    assert ann.get(f"{talk.path}/files/first.png?turn=0").content == PNG
    assert refusal(ann.get(f"{talk.path}/files/later.png?turn=1")) == (403, "forbidden")
    own = {"report": {"blocks": [{"type": "answer", "turn": 1}]}}
    assert refusal(ann.post(export, json=own)) == (403, "forbidden")


def test_a_readers_grid_is_their_own_sandbox_and_ends_with_the_share(model, person):
    talk, ann = Talk(person(), model), person()
    talk.put("a.csv", b"n\n7\n")
    made = share(talk, ann)
    assert ann.post(f"{talk.path}/rows", json={"file": "a.csv"}).json()["rows"] == [["7"]]
    assert (used(ann)["sandboxes"], used(talk.client)["sandboxes"]) == (1, 0)
    talk.client.delete(f"{talk.path}/shares/{made['id']}")
    assert used(ann)["sandboxes"] == 0


def test_a_widened_role_keeps_its_conversations_and_a_narrowed_one_what_it_may_read(server, model, person):
    talk = Talk(person("intern"), model)
    code = "import secrets\nmark = secrets.token_hex()\ntools.sql_query('SELECT amount FROM orders')\nmark"
    mark = run(talk, code)["text"]
    talk.client.patch(talk.path, json={"title": "March"})

    give_role(server, talk, "analyst")
    assert listed(talk.client, search="march") == [talk.id]
    early = copy(talk, talk.client)
    assert run(early, "mark")["text"] == run(talk, "mark")["text"] == mark
    assert "98765" in run(talk, "print(tools.sql_query('SELECT amount FROM pay'))")["stdout"]

    give_role(server, talk, "intern")
    assert refusal(talk.get()) == refusal(talk.client.post(f"{talk.path}/branch")) == (403, "role")
    assert listed(talk.client, search="march") == [early.id]
    early.client = talk.client
    assert run(early, "tools.sql_query('SELECT amount FROM pay')")["status"] == "denied"


def test_a_role_that_no_longer_exists_is_no_obstacle(server, model, person):
    talk = Talk(person("intern"), model)
    run(talk, "x = tools.sql_query('SELECT amount FROM orders') is not None")
    old = copy(talk, talk.client)
    record = server.home / "conversations" / old.id / "record.jsonl"
    record.write_text(record.read_text().replace('"intern"', '"gone"'))
    give_role(server, old, "analyst")
    assert run(old, "x")["text"] == "True"


def test_nothing_is_shared_that_is_not_stored(make_server, model):
    with make_server(agent={"store": False}, server={"warm_sandboxes": 0}) as server:
        talk = Talk(server.client("ann"), model)
        assert refusal(talk.client.post(f"{talk.path}/shares", json={"person": "bob"})) == (409, "not_stored")


def test_shares_follow_membership_in_each_database(storage, monkeypatch):
    ann, bob, eve = (Caller(f"key:{name}") for name in ("ann", "bob", "eve"))
    with Projects(Policy(storage=storage)) as projects:
        project = projects.create(ann, "finance")
        members.set_member(project, bob.name, "viewer")
        bobs = shares.Shares(projects, bob, "0123456789ab")
        bobs.add(projects.open(bob, "finance"), "conversation", "read")
        to_eve = bobs.add(eve.name, "report", "read")
        assert [each.project_name for each in bobs.all()] == ["finance", None]
        assert [row.id for row in shares.shared_with(projects, eve, "0123456789ab")] == [to_eve.id]
        assert len(shares.shared_with(projects, ann)) == 1 and not shares.shared_with(projects, ann, "other")
        monkeypatch.setattr(shares, "MAX_SHARES", 2)
        with pytest.raises(UsageError, match="may have 2 shares"):
            bobs.add(ann.name, "report", "read")

        members.remove_member(project, bob.name)
        assert (shares.shared_with(projects, ann), bobs.all()) == ([], [to_eve])
        shares.forget_shares(projects, "0123456789ab")
        assert bobs.all() == []
