"""Each quota, as a caller meets it on a real server."""

import json
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from conversing import Talk, used
from fumehood.models.scripted import Reply
from serving import refusal
from support import eventually

ROLES = {
    "single": {"quotas": {"sandboxes": 1}},
    "slow": {"quotas": {"rate": "3/h"}},
    "bursty": {"quotas": {"rate": "1/500ms"}},
    "frugal": {"quotas": {"daily_tokens": 1000}},
    "small": {"quotas": {"upload": 1000, "storage": 2500}},
}


@pytest.fixture(scope="module")
def server(make_server, model):
    proxy = {"trusted": ["127.0.0.1"], "user_header": "X-User", "role": "slow"}
    settings = {"max_sandboxes": 3, "quotas": {"sandboxes": 2, "upload": "2MiB"}, "proxy": proxy}
    tools = {"allow": ["write_file", "list_files", "knowledge_load"]}
    with make_server(model=model.section, server=settings, roles=ROLES, tools=tools) as server:
        yield server


@pytest.fixture
def caller(server, request):
    """Makes clients, whose sandboxes end with the test."""
    made = []

    def make(role=None):
        made.append(server.client(f"{request.node.name} {len(made)}", role))
        return made[-1]

    yield make
    for client in made:
        for box in client.get("/v1/sandboxes").json().get("sandboxes", ()):
            client.delete(f"/v1/sandboxes/{box['id']}")


def opened(client):
    return f"/v1/sandboxes/{client.post('/v1/sandboxes').json()['id']}"


def begun_upload(server, client, path, size):
    """A connection on which the body has been announced, but not sent."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = f"PUT {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {client.token}\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {size}\r\n\r\n".encode())
    return connection


def test_a_role_lowers_only_what_it_names(caller):
    base, small = (caller(role).get("/v1/me").json()["quotas"] for role in (None, "small"))
    assert base["upload"] == 2 * 2**20
    assert small == base | {"upload": 1000, "storage": 2500}


def test_the_rate_is_for_each_caller(server, caller):
    client, other = caller("slow"), caller("slow")
    assert [client.get("/v1/me").status_code for _ in range(4)] == [200, 200, 200, 429]
    reply = client.post("/v1/sandboxes")
    assert refusal(reply) == (429, "rate") and "3/h (roles.slow.quotas.rate)" in reply.text
    assert 3000 < int(reply.headers["Retry-After"]) <= 3600
    assert client.get("/v1/health").status_code == other.get("/v1/me").status_code == 200
    proxy = server.client()
    statuses = [proxy.get("/v1/me", headers={"X-User": name}).status_code for name in "aaaab"]
    assert statuses == [200, 200, 200, 429, 200]


def test_waiting_as_told_is_enough(caller):
    client = caller("bursty")
    eventually(lambda: client.get("/v1/me").status_code == 429)
    time.sleep(int(client.get("/v1/me").headers.get("Retry-After", 1)))
    assert client.get("/v1/me").status_code == 200


def test_sandboxes_of_a_caller_and_of_the_server(caller):
    single, plain = caller("single"), caller()
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(single.post, ["/v1/sandboxes"] * 4))
    made, refused, *_ = replies = sorted(replies, key=lambda reply: reply.status_code)
    assert [reply.status_code for reply in replies] == [201, 429, 429, 429]
    assert refusal(refused) == (429, "sandboxes") and "roles.single.quotas.sandboxes" in refused.text
    assert int(refused.headers["Retry-After"]) > 0

    opened(plain), opened(plain)
    assert "server.quotas.sandboxes" in plain.post("/v1/sandboxes").text
    assert (late := caller()).post("/v1/sandboxes").status_code == 201
    assert single.get(f"/v1/sandboxes/{made.json()['id']}").json()["asleep"]
    assert [used(client)["sandboxes"] for client in (single, plain, late)] == [0, 2, 1]


@pytest.mark.parametrize(
    ("role", "limit", "key"),
    [(None, 2 * 2**20, "server.quotas.upload"), ("small", 1000, "roles.small.quotas.upload")],
)
def test_uploads(server, caller, role, limit, key):
    box = opened(client := caller(role))
    for content in (bytes(limit + 1), iter([bytes(limit), b"x"])):
        reply = client.put(f"{box}/files/over", content=content)
        assert refusal(reply) == (413, "upload") and key in reply.text
    with begun_upload(server, client, f"{box}/files/over", 10**12) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert client.put(f"{box}/files/announced", content=bytes(limit)).status_code == 201
    assert client.put(f"{box}/files/chunked", content=iter([bytes(limit)])).status_code == 201
    assert {file["name"] for file in client.get(f"{box}/files").json()["inputs"]} == {"announced", "chunked"}


def test_the_refusal_reaches_a_client_that_reads_only_after_it_has_sent_all(server, caller, model):
    talk, headers = Talk(client := caller(), model), {"Authorization": f"Bearer {client.token}"}
    request = urllib.request.Request(f"{server.url}{talk.path}/files/a", bytes(2**24), headers, method="PUT")
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    with refused.value as reply:
        assert (reply.status, json.load(reply)["error"]["code"]) == (413, "upload")


def test_storage_spans_a_callers_sandboxes(caller):
    client, other = caller("small"), caller("small")
    first, second = opened(client), opened(client)
    for box in (first, second):
        assert client.put(f"{box}/files/a", content=bytes(1000)).status_code == 201
    for content in (bytes(501), iter([bytes(501)])):
        reply = client.put(f"{second}/files/b", content=content)
        assert refusal(reply) == (413, "storage") and "roles.small.quotas.storage" in reply.text
    assert (used(client)["storage"], used(other)["storage"]) == (2000, 0)
    assert client.put(f"{second}/files/b", content=bytes(500)).status_code == 201
    client.delete(first)
    assert client.put(f"{second}/files/c", content=bytes(1000)).status_code == 201


def test_outputs_and_unfinished_uploads_count_as_storage(server, caller):
    box = opened(client := caller("small"))
    client.post(f"{box}/run", json={"code": "open('out', 'w').write('x' * 1000)"})
    assert used(client)["storage"] == 1000
    with begun_upload(server, client, f"{box}/files/slow", 1000) as connection:
        assert connection.recv(12) == b"HTTP/1.1 100"
        assert refusal(client.put(f"{box}/files/a", content=bytes(1000))) == (413, "storage")
    eventually(lambda: client.put(f"{box}/files/a", content=bytes(1000)).status_code == 201)


def test_a_tool_cannot_write_on_past_the_storage(caller):
    box = opened(client := caller("small")).rpartition("/")[2]

    def call(tool, **arguments):
        return client.post(f"/v1/tools/{tool}", json={"sandbox": box, "arguments": arguments})

    assert call("write_file", name="first", text="x" * 2500).json()["ok"]
    assert refusal(call("write_file", name="second", text="x")) == (413, "storage")
    assert call("list_files").json()["ok"]


def test_daily_tokens(server, model):
    talk, costly = Talk(server.client("spender", "frugal"), model), Reply(text="Done.", usage=(900, 100))
    assert talk.ask(costly).status_code == 200
    reply = talk.ask()
    assert refusal(reply) == (429, "daily_tokens") and "roles.frugal.quotas.daily_tokens" in reply.text
    assert 0 < int(reply.headers["Retry-After"]) <= 86_400
    assert used(server.client("saver", "frugal"))["daily_tokens"] == 0


@pytest.mark.parametrize(("role", "is_loaded"), [(None, True), ("single", False)])
def test_the_sandbox_that_parses_documents_counts_toward_the_quota(caller, role, is_loaded):
    client = caller(role)
    box = client.post("/v1/sandboxes").json()["id"]
    client.put(f"/v1/sandboxes/{box}/files/notes.txt", content=b"Refunds are excluded.")
    call = {"arguments": {"sources": "notes.txt"}, "sandbox": box}
    result = client.post("/v1/tools/knowledge_load", json=call).json()
    assert result["ok"] == is_loaded
    assert is_loaded or "quotas.sandboxes" in result["error"]
    eventually(lambda: client.get("/v1/me").json()["used"]["sandboxes"] == 1)
