"""The guard, in front of a real server. A client at 127.0.0.1 stands for the sign-on proxy."""

import asyncio
import json
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
import pytest
from starlette.responses import Response

from conversing import DONE, ENDLESS, Talk, audited, until
from fumehood import Policy
from fumehood.models.scripted import Reply
from fumehood.server.auth.keys import Keys
from fumehood.server.auth.middleware import MAX_BODY, AuthMiddleware
from serving import events, refusal
from support import eventually

USER = "X-Forwarded-User"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(make_server, model):
    proxy = {
        "trusted": ["127.0.0.1"],
        "user_header": USER,
        "role": "guest",
        "roles": {"王芳": "analyst", "Boss": "analyst"},
    }
    settings = {"hosts": ["https://Data.Example/", "数据.example", "odd.example:8443"], "proxy": proxy}
    with make_server(model=model.section, server=settings, roles={"guest": {}, "analyst": {}}) as server:
        yield server


@pytest.fixture(scope="module")
def nobody(server):
    return server.client()


@pytest.fixture(scope="module")
def ann(server):
    return server.client("ann")


@pytest.fixture(scope="module")
def box(ann):
    return f"/v1/sandboxes/{ann.post('/v1/sandboxes').json()['id']}"


def revoke(server, name):
    with mock.patch.dict("os.environ", FUMEHOOD_HOME=str(server.home)):
        Keys().revoke(name)


def who(client, headers=None):
    me = client.get("/v1/me", headers=headers).json()
    return me["name"], me["role"]


def status_of(server, head):
    """For what a client library would not send."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        with connection.makefile("rb") as reply:
            return int(reply.readline().split()[1])


def test_the_first_start_prints_a_key(server, nobody):
    token = server.greeting.strip().partition("#token=")[2]
    assert who(nobody, {"Authorization": f"bearer  {token}"}) == ("key:admin", None)


def test_every_route_needs_a_key(nobody, ann):
    paths = nobody.get("/v1/openapi.json").json()["paths"]
    routes = [(method, re.sub("{.*?}", "x", path)) for path in paths for method in paths[path]]
    routes.remove(("get", "/v1/health"))
    assert len(routes) > 10
    others = [
        ("post", "/mcp"),
        ("get", "/unknown"),
        ("post", "/"),
        ("put", "/static/x"),
        ("post", "/v1/health"),
    ]
    for method, path in [*routes, *others, ("options", "/v1/me"), ("get", "/v1/health/"), ("get", "/static")]:
        reply = nobody.request(method, path)
        assert refusal(reply) == (401, "unauthorized"), path
        assert reply.headers["WWW-Authenticate"] == "Bearer"
        assert ann.request(method, path).status_code != 401, path


def test_a_few_paths_need_none(server, nobody):
    assert nobody.get("/v1/health").status_code == 200
    for path in ("/", "/static/none.js", "/v1/openapi.json"):
        assert {nobody.get(path).status_code, nobody.head(path).status_code} <= {200, 404, 405}
    assert status_of(server, "GET /static/../v1/me HTTP/1.1\r\nHost: localhost") == 404


def test_wrong_keys_leave_no_trace_and_lock_no_one_out(server, nobody, ann):
    files = [server.log, *server.home.glob("*.json*")]
    before = [file.read_bytes() for file in files]
    wrong = [b"Bearer", b"Bearer fh_\xff", f"Basic {ann.token}", f"Bearer {ann.token}x"]
    for value in [*wrong, *(f"Bearer fh_{number}" for number in range(200))]:
        assert refusal(nobody.get("/v1/me", headers={"Authorization": value})) == (401, "unauthorized")
    assert nobody.get("/v1/me", params={"token": ann.token}).status_code == 401
    assert [file.read_bytes() for file in files] == before
    assert who(ann) == ("key:ann", None)


def test_keys_change_without_a_restart(server):
    old = server.client("rotated", "analyst")
    box = old.post("/v1/sandboxes").json()["id"]
    revoke(server, "rotated")
    assert refusal(old.get("/v1/me")) == (401, "unauthorized")
    assert server.client("rotated", "analyst").delete(f"/v1/sandboxes/{box}").status_code == 204


def test_a_role_that_the_policy_lacks_is_refused(server):
    reply = server.client("lost", "gone").get("/v1/me")
    assert refusal(reply) == (403, "role") and "[roles.gone]" in reply.text


def test_a_damaged_key_file_lets_no_key_in(server, ann, nobody):
    path = server.home / "keys.json"
    sound = path.read_bytes()
    try:
        path.write_bytes(sound[:-20])
        for reply in (ann.get("/v1/me"), ann.get("/v1/me")):
            assert refusal(reply) == (503, "unavailable") and str(server.home) not in reply.text
        assert server.log.read_text().count("keys.json is damaged") == 1
    finally:
        path.write_bytes(sound)
    assert who(ann) == ("key:ann", None)


def test_revoking_a_key_stops_its_running_work(server, ann, box):
    client, endless = server.client("leaver"), "print('begun', flush=True)\nimport time; time.sleep(600)"
    first, second = (f"/v1/sandboxes/{client.post('/v1/sandboxes').json()['id']}/run" for _ in range(2))
    with ThreadPoolExecutor() as threads:
        plain = threads.submit(client.post, first, json={"code": f"{endless} # plain"})
        control = threads.submit(ann.post, f"{box}/run", json={"code": "import time; time.sleep(2.5)"})
        eventually(lambda: "# plain" in (server.home / "audit.jsonl").read_text())
        with client.stream("POST", second, json={"code": endless, "stream": True}) as reply:
            stream = events(reply)
            next(event for event in stream if event["type"] == "stdout")
            revoke(server, "leaver")
            *_, last = stream
        assert (last["type"], last["error"]["code"]) == ("error", "unauthorized")
        assert refusal(plain.result()) == (401, "unauthorized")
        assert control.result().json()["status"] == "ok"
    successor = server.client("leaver")
    for run in (first, second):  # Both cells have stopped, or these would wait.
        assert successor.post(run, json={"code": "1 + 1"}).json()["text"] == "2"


def test_revoking_a_key_stops_its_question_and_keeps_its_conversation(server, model):
    talk = Talk(server.client("asker"), model)
    with talk.stream(Reply(code=ENDLESS)) as stream:
        until(stream, "stdout")
        revoke(server, "asker")
        assert list(stream)[-1]["error"]["code"] == "unauthorized"
    talk.client = server.client("asker")
    assert talk.ask(DONE).json()["text"] == "Done."
    assert len(talk.turns) == 2


def test_revoking_a_key_stops_its_mcp_call(server):
    client, headers = server.client("agent"), {"Accept": "application/json, text/event-stream"}

    def send(method, params, **id):
        return client.post(
            "/mcp", json={"jsonrpc": "2.0", "method": method, "params": params, **id}, headers=headers
        )

    def records(kind):
        return [record for record in audited(server, kind) if record["caller"] == "key:agent"]

    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    headers["Mcp-Session-Id"] = send("initialize", hello, id=1).headers["Mcp-Session-Id"]
    send("notifications/initialized", {})
    with ThreadPoolExecutor() as threads:
        call = threads.submit(send, "tools/call", {"name": "run_code", "arguments": {"code": ENDLESS}}, id=2)
        eventually(lambda: records("cell"), 60)
        revoke(server, "agent")
        assert "was revoked" in call.result().text
    assert eventually(lambda: records("result"))[0]["outcome"] == "cancelled"


@pytest.mark.parametrize(
    "host",
    ["localhost", "LOCALHOST.:1", "192.0.2.7:80", "[::1]:8000", "data.example", "xn--vxup8b.example:8"],
)
def test_known_hosts(ann, host):
    assert ann.get("/v1/me", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "x.data.example", "127.0.0.1.example"]
)
def test_other_hosts(ann, host):
    for path in ("/", "/v1/health", "/v1/me"):
        reply = ann.get(path, headers={"Host": host, "X-Forwarded-Host": "localhost"})
        assert refusal(reply) == (403, "host") and "server.hosts" in reply.text


@pytest.mark.parametrize(
    "host", ["", "*", "a b", "x@localhost", "localhost:x", "http://localhost", "[::1", "é" * 400]
)
def test_malformed_hosts(server, host):
    assert status_of(server, f"GET /v1/health HTTP/1.1\r\nHost: {host}") == 400


def test_host_must_be_given_once(server):
    assert status_of(server, "GET /v1/health HTTP/1.0") == 400
    assert status_of(server, "GET /v1/health HTTP/1.1\r\nHost: localhost\r\nHost: localhost") == 400
    assert status_of(server, "GET /v1/health HTTP/1.1\r\nHost: localhost") == 200


@pytest.mark.parametrize(
    ("host", "origin", "site", "status"),
    [
        ("localhost:8000", "http://localhost:8000", None, 200),
        ("[::1]:8000", "http://[::1]:8000", None, 200),
        ("localhost:8000", "http://localhost:3000", None, 403),
        ("localhost:8000", "http://localhost", None, 403),
        ("localhost:8000", "http://127.0.0.1:8000", None, 403),
        ("localhost:8000", "http://192.0.2.7:8000", None, 403),
        ("localhost:8000", "null", None, 403),
        ("localhost:8000", "localhost:8000", None, 403),
        ("localhost:8000", "", None, 403),
        ("data.example", "https://data.example", "same-origin", 200),
        ("data.example:443", "https://data.example", None, 200),
        ("data.example", "https://other.example", None, 403),
        ("data.example", "http://data.example", "cross-site", 403),
        ("data.example:8443", "https://data.example", None, 403),
        # The proxy dropped the port.
        ("odd.example", "https://odd.example:8443", None, 200),
        ("data.example", "https://data.example:8443", "same-origin", 200),
        ("data.example", "https://data.example:8443", None, 403),
        # The proxy gave its own Host.
        ("127.0.0.1:8000", "https://data.example", None, 200),
        ("127.0.0.1:8000", "https://other.example", "same-origin", 403),
    ],
)
def test_origins(ann, host, origin, site, status):
    headers = {"Host": host, "Origin": origin} | ({"Sec-Fetch-Site": site} if site else {})
    reply = ann.get("/v1/me", headers=headers)
    assert reply.status_code == status
    assert status == 200 or refusal(reply) == (403, "origin")
    assert not any(name.startswith("access-control") for name in reply.headers)


def test_another_site_may_link_to_the_page_but_not_use_the_sign_on(nobody):
    for site, status in {"cross-site": 403, "same-site": 403, "same-origin": 200, "none": 200}.items():
        headers = {USER: "ann", "Sec-Fetch-Site": site}
        assert nobody.get("/v1/me", headers=headers).status_code == status
        assert nobody.get("/", headers=headers).status_code != 403


def test_sign_on_names_the_caller_and_the_role(nobody):
    assert who(nobody, {USER: "ann@example.com"}) == ("user:ann@example.com", "guest")
    assert who(nobody, {USER: "王芳".encode()}) == ("user:王芳", "analyst")
    assert who(nobody, {USER: "Boss"}) == ("user:Boss", "analyst")
    assert refusal(nobody.get("/v1/me", headers={USER: "boss"})) == (403, "role")


def test_a_person_cannot_pass_for_a_key(nobody, ann, box):
    assert ann.get(box).status_code == 200
    for name in ("ann", "key:ann"):
        assert refusal(nobody.get(box, headers={USER: name})) == (404, "not_found")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_sign_on_is_believed_only_from_the_proxy(server, ann):
    transport = httpx2.HTTPTransport(local_address="127.0.0.2")
    with httpx2.Client(base_url=server.url, transport=transport, trust_env=False) as elsewhere:
        reply = elsewhere.get("/v1/me", headers={USER: "ann", "X-Forwarded-For": "127.0.0.1"})
        assert refusal(reply) == (401, "unauthorized") and "came from 127.0.0.2" in reply.text
        assert who(elsewhere, {"Authorization": ann.headers["Authorization"]}) == ("key:ann", None)


@pytest.mark.parametrize(
    "values",
    [["a", "b"], ["a", "a"], ["a, b"], [""], ["(null)"], ["{user}"], [b"\xff"], ["a\tb"], ["a" * 255]],
)
def test_sign_on_must_name_one_person(nobody, values):
    reply = nobody.get("/v1/me", headers=[(USER, value) for value in values])
    assert refusal(reply) == (401, "unauthorized") and USER in reply.text


def test_our_key_wins_and_the_proxys_own_is_ignored(nobody, ann):
    ours, theirs = ("Authorization", f"Bearer {ann.token}"), ("Authorization", "Bearer eyJhbGciOi.e30.x")
    assert who(nobody, [(USER, "bob"), theirs, ours])[0] == "key:ann"
    assert who(nobody, [(USER, "bob"), theirs])[0] == "user:bob"
    assert who(nobody, {USER: "bob", "Authorization": "Basic Ym9iOng="})[0] == "user:bob"
    assert nobody.get("/v1/me", headers={USER: "bob", "Authorization": "Bearer fh_old"}).status_code == 401


def test_replies_have_safe_headers(nobody, ann, box):
    ann.put(f"{box}/files/page.html", content=b"<b>hello</b>")
    stream = ann.post(f"{box}/run", json={"code": "1", "stream": True})
    for reply in (nobody.get("/v1/me"), ann.get("/unknown"), ann.get(f"{box}/files/page.html"), stream):
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Cache-Control"] == "no-store"
        assert reply.headers["Referrer-Policy"] == "same-origin"
        assert (
            reply.headers["Content-Security-Policy"] == "default-src 'none'; frame-ancestors 'none'; sandbox"
        )


def test_a_route_keeps_its_own_headers():
    guard = AuthMiddleware(Response(headers={"Cache-Control": "no-cache"}), policy=Policy(), host="127.0.0.1")

    async def fetch():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guard)) as client:
            return (await client.get("http://localhost/")).headers

    headers = asyncio.run(fetch())
    assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-cache", "nosniff")


def test_the_largest_cell_fits_however_it_is_escaped(ann, box):
    body = json.dumps({"code": "#" + "\x01" * (4 * 2**20 - 1)})
    assert len(body) > 24 * 2**20 - 100
    assert ann.post(f"{box}/run", content=body, headers=JSON).status_code == 200


def test_an_announced_body_is_refused_before_it_is_sent(server, ann, box):
    head = f"POST {box}/run HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {ann.token}"
    assert status_of(server, f"{head}\r\nContent-Length: {MAX_BODY + 1}") == 413


@pytest.mark.parametrize("path", ["{box}/run", "/v1/tools/calculate", "/mcp"])
def test_a_chunked_body_is_capped(ann, box, path):
    headers = JSON | {"Accept": "application/json, text/event-stream"}
    reply = ann.post(path.format(box=box), content=iter([b" " * 2**20] * 26), headers=headers)
    assert reply.status_code == 413
    assert path == "/mcp" or refusal(reply) == (413, "too_large")
    assert who(ann) == ("key:ann", None)


def test_uploads_are_not_under_that_cap(ann, box):
    assert ann.put(f"{box}/files/big.bin", content=bytes(MAX_BODY + 1)).json()["size"] == MAX_BODY + 1
