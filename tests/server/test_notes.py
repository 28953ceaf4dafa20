"""A project's notes over HTTP."""

import itertools
from types import SimpleNamespace

import pytest

from conversing import DONE, Model, Talk
from fumehood.models.scripted import Reply

_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(make_server):
    sections = {
        "roles": {"intern": {"files": {"deny": ["salar*"]}}},
        "server": {"quotas": {"rate": "9999/minute"}},
    }
    with Model() as model, make_server(model=model.section, **sections) as server:
        server.model = model
        yield server


@pytest.fixture
def team(server):
    """A new project with its `owner`. `join` adds a member, and returns their client."""
    owner = server.client(f"owner{next(_numbers)}")
    id = owner.post("/v1/projects", json={"name": f"team {next(_numbers)}"}).json()["id"]

    def join(level, role=None):
        client = server.client(name := f"member{next(_numbers)}", role)
        assert owner.put(f"/v1/projects/{id}/members/key:{name}", json={"level": level}).is_success
        return client

    def talk(client):
        return Talk(client, server.model, client.post("/v1/conversations", json={"project": id}).json()["id"])

    return SimpleNamespace(id=id, url=f"/v1/projects/{id}/notes", owner=owner, join=join, talk=talk)


def test_an_editor_changes_notes_and_a_viewer_reads_them(team):
    editor, viewer = team.join("editor"), team.join("viewer")
    made = team.owner.post(team.url, json={"text": "# Revenue\n\n<b>All</b> **sales**."})
    assert made.status_code == 201
    assert set(made.json()) == {"id", "title", "text", "kind", "version", "author", "created", "missing"}
    url, edit = f"{team.url}/{made.json()['id']}", {"text": "No refunds.", "version": 1}
    assert [client.put(url, json=edit).status_code for client in (viewer, editor, editor)] == [403, 200, 409]
    assert viewer.get(team.url).json()["notes"] == [viewer.get(url).json()]
    assert [each["version"] for each in viewer.get(f"{url}/history").json()["versions"]] == [2, 1]
    first = viewer.get(f"/page{url.removeprefix('/v1')}/history").json()["versions"][1]
    assert {"type": "open", "tag": "strong"} in first["prose"] and "'tag': 'b'" not in str(first)
    assert team.owner.post(team.url, json={"text": " "}).status_code == 400

    archive = viewer.get(f"{team.url}.zip").content
    assert [client.delete(url).status_code for client in (viewer, editor, editor)] == [403, 204, 404]
    assert viewer.post(f"{team.url}/import", content=archive).status_code == 403
    assert editor.post(f"{team.url}/import", content=b"no zip").status_code == 400
    imported = editor.post(f"{team.url}/import", content=archive).json()
    assert imported == {"added": ["Revenue"], "changed": [], "unchanged": []}


def test_a_proposal_that_a_person_saves_reaches_only_those_who_may_read_its_sources(team, server):
    team.owner.post(team.url, json={"text": "# Bonus\n\nIt is unknown."})
    talk, intern = team.talk(team.owner), team.join("editor", "intern")
    talk.put("salaries.csv", b"pay\n900\n")
    reply = Reply(text="I see.\n<proposed_note>\n# Bonus\nIt is a tenth of `pay`.\n</proposed_note>")
    (proposal,) = talk.ask(reply, question="That is wrong.").json()["proposed_notes"]
    turn = team.owner.get(f"/page/conversations/{talk.id}").json()["turns"][0]
    assert turn["proposed_notes"] == [proposal] and turn["given_notes"][0]["title"] == "Bonus"
    assert talk.turns[0]["answer"]["proposed_notes"] == [proposal]
    assert "Bonus (version 1)" in talk.get("/export", format="html").text
    assert intern.get(team.url).json()["notes"][0]["text"] == "It is unknown."

    saving = proposal | {"conversation": talk.id}
    assert intern.post(team.url, json=saving).status_code == 404
    assert team.owner.post(team.url, json=saving).json()["version"] == 2
    assert intern.get(team.url).json()["notes"] == []
    assert (
        team.talk(intern).ask(DONE).json()["given_notes"] == [] and "tenth" not in server.model.last_question
    )
    assert team.talk(team.owner).ask(DONE).json()["given_notes"] and "tenth" in server.model.last_question
