"""Conversations that begin in a project, over HTTP."""

import itertools

import pytest

from conversing import DONE, Model, Talk, listed, used
from fumehood.models.scripted import Reply
from serving import refusal

SALES = b"region,amount\nnorthumbria,120\nwessex,80\n"
_numbers = itertools.count()


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model


@pytest.fixture(scope="module")
def server(make_server, model):
    roles = {"clerk": {"files": {"deny": ["pay*"]}}}
    with make_server(model=model.section, roles=roles) as server:
        yield server


class Team:
    """A project with an owner, a viewer who is a clerk, and one file."""

    def __init__(self, server, model):
        number, self._model = next(_numbers), model
        self.name, self.clerk_name = f"财务 {number}", f"key:clerk{number}"
        self.owner, self.clerk = server.client(f"owner{number}"), server.client(f"clerk{number}", "clerk")
        self.id = self.owner.post("/v1/projects", json={"name": self.name}).json()["id"]
        self.path = f"/v1/projects/{self.id}"
        self.owner.put(f"{self.path}/members/{self.clerk_name}", json={"level": "viewer"}).raise_for_status()
        self.add("sales.csv", SALES)

    def add(self, name, content):
        self.owner.put(f"{self.path}/files/{name}", content=content).raise_for_status()

    def talk(self, client):
        created = client.post("/v1/conversations", json={"project": self.name})
        assert (created.status_code, created.json()["project"]) == (201, self.id), created.text
        return Talk(client, self._model, created.json()["id"])


@pytest.fixture
def team(server, model):
    return Team(server, model)


def names(talk):
    return [each["name"] for each in talk.get().json()["inputs"]]


def test_conversations_are_listed_by_project(server, model, team):
    inside, outside = team.talk(team.owner), Talk(team.owner, model)
    assert outside.get().json()["project"] is None
    assert set(listed(team.owner)) == {inside.id, outside.id}
    assert listed(team.owner, project=team.name) == listed(team.owner, project=team.id) == [inside.id]
    assert listed(team.clerk, project=team.id) == []
    stranger = server.client("stranger")
    for name in (team.id, "nowhere", "", "\0"):
        assert refusal(stranger.post("/v1/conversations", json={"project": name})) == (404, "not_found")
        assert refusal(stranger.get("/v1/conversations", params={"project": name})) == (404, "not_found")
    assert refusal(stranger.post("/v1/conversations", json={"project": 1})) == (422, "invalid")
    assert stranger.post("/v1/conversations", json={}).json()["project"] is None


def test_a_conversation_outlasts_the_membership_and_the_project(model, team):
    team.add("payroll.csv", b"name,pay\nann,1\n")
    talk = team.talk(team.clerk)
    assert (names(talk), names(team.talk(team.owner))) == (["sales.csv"], ["payroll.csv", "sales.csv"])
    team.add("sales.csv", b"region,amount\nmercia,1\n")
    assert talk.run("import os; text = open('sales.csv').read(); print(os.listdir(), text)")["stdout"] == (
        f"['sales.csv'] {SALES.decode()}\n"
    )
    assert "northumbria" in model.last_question
    model.script.extend([Reply(code="print(len(open('sales.csv').read()))"), DONE])
    checked = team.clerk.post(f"{talk.path}/check", json={})
    assert checked.status_code == 200, checked.text
    model.script.clear()

    assert team.owner.delete(f"{team.path}/members/{team.clerk_name}").status_code == 204
    assert talk.ask(DONE).status_code == 200
    assert team.owner.delete(team.path).status_code == 204
    branched = team.clerk.post(f"{talk.path}/branch").json()
    assert branched["project"] == team.id
    assert set(listed(team.clerk, project=team.id)) == {talk.id, branched["id"]}
    woken = Talk(team.clerk, model, branched["id"]).run("print(text == open('sales.csv').read())")
    assert woken["stdout"] == "True\n"
    assert talk.get("/files/sales.csv").content == SALES


def test_an_upload_or_a_removal_changes_only_that_conversation(team):
    team.add("costs.csv", b"cost\n7\n")
    talk = team.talk(team.owner)
    assert talk.put("sales.csv", b"mine").status_code == 201
    assert team.owner.delete(f"{talk.path}/files/costs.csv").status_code == 204
    assert (
        talk.run("import os; print(os.listdir(), open('sales.csv').read())")["stdout"]
        == "['sales.csv'] mine\n"
    )
    other = team.talk(team.owner)
    assert (names(other), other.get("/files/sales.csv").content) == (["costs.csv", "sales.csv"], SALES)


def test_a_content_counts_against_conversations_only_once_the_library_has_dropped_it(team):
    team.add("large.bin", bytes(size := 10**6))
    first, _ = team.talk(team.clerk), team.talk(team.clerk)
    assert used(team.clerk)["storage"] < size / 100
    assert team.owner.delete(f"{team.path}/files/large.bin").status_code == 204
    assert names(team.talk(team.clerk)) == ["sales.csv"]
    assert used(team.clerk)["storage"] == pytest.approx(size, rel=0.01)
    assert len(first.get("/files/large.bin").content) == size


def test_a_librarys_file_has_suggestions_and_a_grid(team):
    talk = team.talk(team.clerk)
    suggested = talk.get("/suggestions")
    assert "amount" in suggested.text, suggested.text
    rows = team.clerk.post(f"{talk.path}/rows", json={"file": "sales.csv"})
    assert "northumbria" in rows.text, rows.text
