"""Drafts, saved analyses and repairs over HTTP."""

import threading

import httpx2
import pytest

from analysing import DECEMBER, DRAFT, answered, save_analysis
from conversing import audited, used
from fumehood.models.scripted import Reply
from serving import refusal
from support import eventually


@pytest.fixture(scope="module")
def server(make_server, model):
    roles = {"sales": {"files": {"deny": ["**/sales.csv"]}}, "thrifty": {"quotas": {"daily_tokens": 100}}}
    with make_server(model=model.section, roles=roles) as server:
        yield server


def project_of(client, name):
    assert client.post("/v1/projects", json={"name": name}).status_code == 201
    return f"/v1/projects/{name}"


def test_from_a_conversation_to_a_run_and_back(server, model):
    ann, bob, eve = server.client("ann"), server.client("bob"), server.client("eve", "sales")
    path = project_of(ann, "finance")
    ann.put(f"{path}/members/bob", json={"level": "viewer"})
    ann.put(f"{path}/members/eve", json={"level": "editor"})
    saved = save_analysis(ann, model, "finance")
    assert saved["definition"]["inputs"] == [{"name": "sales.csv", "columns": ["date", "amount", "refund"]}]
    assert bob.get(f"{path}/analyses").json() == {"analyses": [saved | {"last_run": None}]}
    assert bob.get(f"{path}/analyses/monthly/versions").json() == {"versions": [saved]}
    assert refusal(bob.get(f"{path}/analyses/monthly?version=2")) == (404, "not_found")
    page = bob.get("/page/projects/finance/analyses/monthly").json()
    assert ["string", '"sales.csv"'] in page["code"] and page["versions"][0]["author"] == "key:ann"

    assert eve.get(f"{path}/analyses").json() == {"analyses": []}
    assert refusal(eve.delete(f"{path}/analyses/monthly")) == (404, "not_found")
    assert refusal(bob.delete(f"{path}/analyses/monthly")) == (403, "forbidden")

    ann.put(f"{path}/files/new.csv", content=DECEMBER.replace(b"amount", b"net"))
    given = {"parameters": {"month": "2025-12"}, "files": {"sales.csv": "new.csv"}}
    run = bob.post(f"{path}/analyses/monthly/runs", json=given).json()
    assert ann.get(f"{path}/analyses").json()["analyses"][0]["last_run"]["status"] == "stopped"
    repair = f"{path}/analyses/monthly/runs/{run['id']}/repair"
    assert [refusal(each.post(repair))[0] for each in (bob, eve)] == [403, 404]
    start = ann.post(repair).json()
    assert run["problems"][0]["message"] in start["question"]
    assert b"net" in ann.get(f"/v1/conversations/{start['conversation']}/files/sales.csv").content
    assert ann.get(f"{path}/drafts").json() == {"drafts": [], "drafting": []}

    assert ann.delete(f"{path}/analyses/monthly").status_code == 204
    assert [each["action"] for each in audited(server, "analysis")] == ["draft", "save"]
    assert audited(server, "deletion")[-1]["analysis"] == saved["id"]


def test_a_draft_outlasts_its_connection_but_not_its_conversation(server, model):
    cat, dan = server.client("cat"), server.client("dan")
    path, talk = project_of(cat, "shop"), answered(cat, model)
    cat.put(f"{path}/members/dan", json={"level": "editor"})
    body, before = {"conversation": talk.id}, used(cat)["daily_tokens"]
    assert refusal(dan.post(f"{path}/drafts", json=body)) == (404, "not_found")
    model.script.append(Reply(status=400, error="No."))
    assert refusal(cat.post(f"{path}/drafts", json=body)) == (502, "model")

    model.script.extend([held := threading.Event(), DRAFT])
    with pytest.raises(httpx2.ReadTimeout):
        cat.post(f"{path}/drafts", json=body, timeout=1)
    eventually(lambda: cat.get(f"{path}/drafts").json()["drafting"] == [talk.id], 60)
    assert refusal(cat.post(f"{path}/drafts", json=body)) == (409, "busy")
    held.set()
    eventually(lambda: not cat.get(f"{path}/drafts").json()["drafting"], 90)
    [draft] = cat.get(f"{path}/drafts").json()["drafts"]
    assert draft["reproduced"] and used(cat)["daily_tokens"] > before
    address = f"{path}/drafts/{draft['id']}"
    assert refusal(dan.get(address)) == (404, "not_found")

    for change in ({"report": "Nothing."}, {"script": "\0"}, {"inputs": [{"name": "other.csv"}]}, {"x": 1}):
        assert refusal(cat.put(address, json={"definition": draft["definition"] | change})) == (
            400,
            "invalid",
        )
    report = "November had {revenue:,.2f} from {orders} orders."
    edited = cat.put(address, json={"definition": draft["definition"] | {"report": report}}).json()
    page = cat.get(address.replace("/v1", "/page"), headers={"Fumehood-Language": "zh"}).json()
    assert page["problems"][0]["message"].startswith("报告中写了固定的时间：November")
    assert "1,250.50" in str(page["prose"])
    for seen, status in [(draft, 409), (edited, 400)]:
        saving = {"draft": draft["id"], "digest": seen["digest"], "name": "monthly"}
        assert cat.post(f"{path}/analyses", json=saving).status_code == status
    assert cat.get(f"{path}/files").json() == {"files": []}

    assert cat.delete(talk.path).status_code == 204
    assert refusal(cat.get(address)) == (404, "not_found")


def test_drafting_needs_tokens(server, model):
    fay = server.client("fay", "thrifty")
    path, id = project_of(fay, "thrift"), fay.post("/v1/conversations").json()["id"]
    model.script.append(Reply(text="Hello.", usage=(100, 1)))
    fay.post(f"/v1/conversations/{id}/ask", json={"question": "Hello."})
    assert refusal(fay.post(f"{path}/drafts", json={"conversation": id})) == (429, "daily_tokens")
