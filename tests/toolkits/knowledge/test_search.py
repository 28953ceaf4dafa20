"""Keywords, scores, and hybrid ranking against a mock endpoint."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import Policy, PolicyError

KEY = "sk-embeddings-0123456789"
NOTES = {
    "leave.txt": "Employees get fifteen days of paid leave.",
    "cars.txt": "A company car is not offered near the café.",
    "年假.txt": "员工每年有十五天带薪年\n假，由ＨＲ部门在２０２４年审批。",
    "猫.txt": "办公室里可以养猫。GPU服务器在三楼。",
    "假货.txt": "去年发现的假货已经退款。",
}


def names(hits):
    return [Path(hit["source"]).stem for hit in hits]


@pytest.fixture
def call(write, tools):
    write(NOTES)
    call = tools()
    call("load", sources="docs")
    return call


def test_chinese_works_as_english_does(call):
    only = {
        **dict.fromkeys(["employee", "ＬＥＡＶＩＮＧ", "What is the leave?"], "leave"),
        **dict.fromkeys(["年假", "hr", "2024"], "年假"),
        **dict.fromkeys(["猫", "gpu", "ＧＰＵ服务器"], "猫"),
        "cafe": "cars",
    }
    assert {query: names(call("search", query=query)) for query in only} == {q: [n] for q, n in only.items()}
    assert names(call("search", query="员工的年假有多少天？"))[0] == "年假"
    assert names(call("search", query="我能带猫吗"))[0] == "猫"
    assert call("search", query="付款") == call("search", query="zebra") == []


def test_a_query_is_text(call):
    assert names(call("search", query='"leave" NOT (terms:paid* ^ -')) == ["leave", "cars"]
    assert names(call("search", query="NEAR")) == ["cars"]
    assert "Give a query" in call("search", query="a" * 2001).error

    @settings(max_examples=30)
    @given(st.text(max_size=20))
    def anything(text):
        assert "猫" in names(call("search", query=f"{text} gpu"))

    anything()


def test_the_score_is_the_share_of_the_query_that_is_found(write, tools):
    write({"a.txt": "red green", "b.txt": "blue black"})
    call = tools()
    call("load", sources="docs")
    assert [hit["score"] for hit in call("search", query="red green")] == [1]
    assert [hit["score"] for hit in call("search", query="red blue")] == [0.5, 0.5]
    assert len(call("search", query="red blue", limit=1, threshold=0.5)) == 1
    assert call("search", query="red blue", threshold=0.51) == []


def model(*topics):
    """One dimension for each topic's words. The reply is out of order, as the API allows."""

    def answer(path, body):
        vectors = [
            [sum(word in text for word in topic.split()) for topic in topics] for text in body["input"]
        ]
        data = [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        return 200, "application/json", json.dumps({"data": data[::-1]}).encode()

    return answer


@pytest.fixture
def hybrid(server, tools):
    server.answer = model("leave holiday", "car vehicle", "sentence")
    endpoint = {"base_url": f"{server.url}/v1", "model": "small", "api_key": KEY}
    return lambda privacy=(), **changed: tools(
        knowledge={"embeddings": endpoint | changed}, privacy=dict(privacy)
    )


def test_hybrid_ranking_finds_other_words(write, server, hybrid, tools):
    write({"a.md": "# One\nA car for 13912345678.\n# Two\nPaid leave."})
    call = hybrid(privacy={"redact": [r"139\d{8}"]})
    call("load", sources="docs")
    assert [(hit["heading"], hit["score"]) for hit in call("search", query="holiday")] == [("Two", 0.5)]
    assert call("search", query="holiday", keywords_only=True) == []
    assert call("search", query="leave")[0]["score"] == 1
    assert f"Bearer {KEY}" in server.requests[0][0].values()
    assert "A car for [redacted]" in str(server.requests)
    marked = {name for name, tool in call.definitions.items() if tool.sends_data}
    assert marked == {"knowledge_load", "knowledge_reload", "knowledge_search"}
    assert not any(tool.sends_data for tool in tools().definitions.values())


def test_vectors_of_two_models_are_never_mixed(call, server, hybrid):
    assert "has no embeddings" in hybrid()("search", query="holiday").error
    assert len(hybrid()("reload")["loaded"]) == len(NOTES)
    assert "was embedded by small" in hybrid(model="large")("search", query="holiday").error
    server.answer = model("sentence", "car vehicle", "leave holiday")
    assert "another model named small" in hybrid()("search", query="holiday").error
    hybrid()("reload")
    assert names(hybrid()("search", query="holiday")) == ["leave"]


def test_a_failing_endpoint_is_reported(call, server, hybrid):
    for reply, cause in [
        ((401, "application/json", KEY.encode()), "knowledge.embeddings.api_key"),
        ((404, "text/plain", f"no model for {KEY}".encode()), "HTTP 404 (no model for ***)"),
        ((200, "text/html", b"<html>"), "one vector"),
        ((200, "application/json", b'{"data": [{"embedding": [NaN]}]}'), "one vector"),
    ]:
        server.answer = lambda *_, reply=reply: reply
        assert cause in hybrid()("reload").error
    server.shutdown()
    server.server_close()
    assert "cannot be reached" in hybrid()("search", query="leave").error
    assert names(hybrid()("search", query="leave", keywords_only=True)) == ["leave"]


def test_the_key_is_one_of_the_policys_secrets():
    embeddings = {"base_url": "http://localhost/v1", "model": "small", "api_key": KEY}
    policy = Policy(knowledge={"embeddings": embeddings})
    assert KEY in policy.secrets() and KEY not in repr(policy)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"collection": "../other"}, "knowledge.collection"),
        ({"chunk_size": 100, "overlap": 51}, "half of the chunk size"),
        ({"embeddings": {"base_url": "localhost:1", "model": "m"}}, "not an address"),
        ({"embeddings": {"base_url": "http://localhost"}}, "knowledge.embeddings.model"),
    ],
)
def test_a_bad_section_is_refused(section, cause):
    with pytest.raises(PolicyError, match=cause):
        Policy(knowledge=section)
