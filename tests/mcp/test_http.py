import asyncio
import json
import re
import signal
import socket

import pytest
from mcp import types

from fumehood.mcp.sessions import MAX_SESSIONS
from support import eventually

ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
YES = {"approval": {"action": "accept", "content": {"approve": True}}}


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def open_session(http):
    reply = http.post("/mcp", json=message("initialize", **HELLO), headers=ACCEPT)
    return ACCEPT | {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}


def ping(http, session):
    return http.post("/mcp", json=message("ping"), headers=session).status_code


def new_call(tool, arguments, **more):
    """A request in the newest protocol, from a client that can ask its user."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    }
    headers = ACCEPT | {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": tool}
    return {
        "json": message("tools/call", name=tool, arguments=arguments, _meta=meta, **more),
        "headers": headers,
    }


def result_of(http, request):
    reply = http.post("/mcp", **request)
    is_stream = "event-stream" in reply.headers["content-type"]
    return json.loads(reply.text.rpartition("data: ")[2] if is_stream else reply.text)["result"]


def has_begun(server, marker):
    return lambda: any(marker in log.read_text() for log in server.home.rglob("*.jsonl"))


def test_requests_are_authenticated_first(server):
    hello, http = message("initialize", **HELLO), server.client("guarded")
    assert server.client().post("/mcp", json=hello, headers=ACCEPT).status_code == 401
    for foreign in ({"Origin": "http://elsewhere.invalid"}, {"Host": "elsewhere.invalid"}):
        assert 400 <= http.post("/mcp", json=hello, headers=ACCEPT | foreign).status_code < 500
    assert http.post("/mcp", json=hello, headers=ACCEPT).status_code == 200


def test_a_handle_is_a_sandbox_of_the_api_and_its_owners_alone(server, connect):
    with connect(server) as owner, connect(server, "old") as other:
        handle = owner.call("run_code", code="secret = 41").handle
        assert owner.http.put(f"/v1/sandboxes/{handle}/files/one.txt", content=b"1").status_code == 201
        code = "secret + int(open('one.txt').read())"
        calls = {
            "run_code": {"code": code},
            "read_file": {"path": "one.txt"},
            "download_file": {"name": "one.txt"},
        }
        snapshot = re.search(r"sn_\w+", owner.call("snapshot_sandbox", sandbox=handle).text)[0]
        for tool in ("open_snapshot", "delete_snapshot"):
            assert "no snapshot" in other.call(tool, snapshot=snapshot).text
        assert snapshot not in other.call("list_snapshots", sandbox=handle).text
        assert snapshot not in owner.call("list_snapshots", sandbox="sb_0").text  # People may share a key.
        calls |= {"fork_sandbox": {}, "snapshot_sandbox": {}, "close_sandbox": {}}
        for tool, arguments in calls.items():
            theirs, unknown = (other.call(tool, sandbox=each, **arguments) for each in (handle, "sb_0"))
            assert theirs.failed
            assert theirs.text.replace(handle, "sb_0") == unknown.text
        assert owner.call("run_code", code=code, sandbox=handle).text.startswith("42")
        assert "needs sandbox" in owner.call("list_sandbox_files").text
        owner.http.delete(f"/v1/sandboxes/{handle}")
        assert "no sandbox" in owner.call("run_code", code=code, sandbox=handle).text


def test_quotas_hold_but_forgotten_sandboxes_make_way(server, connect):
    with connect(server, role="small") as peer:
        kept = peer.http.post("/v1/sandboxes").json()["id"]
        first, second = (peer.call("run_code", code="1").handle for _ in range(2))
        assert first != second
        assert {each["id"] for each in peer.http.get("/v1/sandboxes").json()["sandboxes"]} == {kept, second}
        assert "quotas.upload" in peer.call("upload_file", name="a", content="x" * 2000, sandbox=kept).text
        assert not peer.call("run_code", code="open('big', 'w').write('x' * 3000)", sandbox=kept).failed
        assert "quotas.storage" in peer.call("run_code", code="1", sandbox=kept).text
        assert "quotas.storage" in peer.call("upload_file", name="a", content="x", sandbox=kept).text
        peer.call("close_sandbox", sandbox=kept)
        assert not peer.call("run_code", code="1", sandbox=second).failed


def test_forgotten_sandboxes_sleep_and_take_at_most_half_of_the_storage(server, connect):
    with connect(server, role="forgetful") as peer:
        handles = [peer.call("run_code", code=f"x = {number}").handle for number in range(4)]
        assert "no sandbox" in peer.call("run_code", code="x", sandbox=handles[0]).text
        assert peer.call("run_code", code="x", sandbox=handles[1]).text.startswith("1\n")


def test_a_role_narrows_the_tools(server, connect):
    with connect(server, role="guest") as peer:
        assert not {"publish", "run_code"} & peer.tools().keys()
        assert peer.call("whoami").text == "guest by mcp"
        assert "is denied" in peer.call("publish", path="x", text="x").text
        assert "is denied" in peer.call("run_code", code="1").text


@pytest.mark.parametrize("era", ["new", "old"])
def test_a_client_that_cannot_ask_is_told_so(server, connect, tmp_path, era):
    with connect(server, era) as peer:
        reply = peer.call("publish", path=str(tmp_path / "published"), text="x")
    assert reply.failed
    assert "does not support elicitation" in reply.text
    assert not (tmp_path / "published").exists()


def test_an_answer_counts_only_for_the_call_that_asked(server, tmp_path):
    owner, other, target = server.client("asked"), server.client("bystander"), tmp_path / "published"
    arguments = {"path": str(target), "text": "x"}
    # An answer that is sent ahead of the question is none.
    state = result_of(owner, new_call("publish", arguments, inputResponses=YES))["requestState"]
    answer = {"requestState": state, "inputResponses": YES}
    assert result_of(other, new_call("publish", arguments, **answer))["isError"]
    assert result_of(owner, new_call("publish", arguments | {"text": "y"}, **answer))["isError"]
    assert not target.exists()
    assert not result_of(owner, new_call("publish", arguments, **answer))["isError"]
    assert result_of(owner, new_call("publish", arguments, **answer))["isError"]
    assert target.read_text() == "x"


def test_work_that_its_client_has_left_stops(server):
    http = server.client("leaver")
    box = http.post("/v1/sandboxes").json()["id"]

    def cell(code):
        return {"code": code, "sandbox": box}

    def text_of(code):
        return result_of(http, new_call("run_code", cell(code)))["content"][0]["text"]

    text_of("import time; kept = 7")
    assert "requestState" in result_of(http, new_call("run_code", cell("tools.publish('x', 'x')")))
    assert text_of("kept").startswith("7\n")

    for era in ("new", "old"):
        arguments = cell(f"time.sleep(55); kept = 'left in the {era}'")
        request = new_call("run_code", arguments)
        if era == "old":
            request = {"json": message("tools/call", name="run_code", arguments=arguments)}
            request["headers"] = open_session(http)
        built = http.build_request("POST", "/mcp", **request)
        head = "".join(f"{name}: {value}\r\n" for name, value in built.headers.items())
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + built.content)
            eventually(has_begun(server, f"left in the {era}"))
        assert text_of("kept").startswith("7\n")


def test_the_api_interrupts_a_call(server, connect):
    with connect(server) as peer:
        peer.run("import time")
        running = peer.begin("run_code", code="time.sleep(55)  # to be interrupted", sandbox=peer.handle)
        eventually(has_begun(server, "to be interrupted"))
        peer.http.post(f"/v1/sandboxes/{peer.handle}/interrupt")
        assert "[cancelled]" in running.result().content[0].text


def test_a_session_is_its_owners_alone(server):
    owner, other = server.client("holder"), server.client("stranger")
    session = open_session(owner)
    assert ping(other, session) == other.delete("/mcp", headers=session).status_code == 404
    assert ping(owner, session) == 200
    assert owner.get("/mcp", headers=session).status_code == 405
    assert owner.delete("/mcp", headers=session).status_code == 200
    assert ping(owner, session) == 404


def test_sessions_do_not_pile_up(server):
    http = server.client("forgetful")
    used, forgotten, *rest = (open_session(http) for _ in range(MAX_SESSIONS))
    assert ping(http, used) == 200
    newest = open_session(http)
    assert [ping(http, each) for each in (forgotten, used, rest[0], newest)] == [404, 200, 200, 200]


def test_late_answers_are_refused_and_running_calls_drain(make_server, connect):
    """This is one test, since the second part stops the server."""
    settings = {"approval_timeout": "0.2s", "drain_timeout": "10m", "warm_sandboxes": 0}
    with make_server(server=settings, tools={"require_approval": ["calculate"]}) as server:
        for era in ("new", "old"):
            check_that_a_late_answer_approves_nothing(server, connect, era)
        check_that_sigterm_lets_calls_finish_and_waits_for_no_session(server, connect)


def check_that_a_late_answer_approves_nothing(server, connect, era):
    async def dawdle(*_):
        await asyncio.sleep(1)
        return types.ElicitResult(**YES["approval"])

    with connect(server, era, asks=dawdle) as peer:
        reply = peer.call("calculate", expression="6 * 7")
    assert reply.failed
    assert "too late" in reply.text or "nobody answered" in reply.text


def check_that_sigterm_lets_calls_finish_and_waits_for_no_session(server, connect):
    with connect(server, "old") as old, connect(server, "new") as new:
        open_session(server.client("idle"))
        running = []
        for peer in (old, new):
            peer.tools()  # Or the client would ask for them after its call, when the server has gone.
            peer.run("import time")
        for number, peer in enumerate((old, new)):
            running.append(
                peer.begin("run_code", code=f"time.sleep(2); 'drained {number}'", sandbox=peer.handle)
            )
        eventually(lambda: has_begun(server, "drained 0")() and has_begun(server, "drained 1")())
        assert server.stop(signal.SIGTERM) == 0
        assert [each.result().content[0].text[:11] for each in running] == ["'drained 0'", "'drained 1'"]
