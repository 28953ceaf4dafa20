"""/v1/sandboxes, /v1/tools and the metrics, on one server."""

import concurrent.futures
import contextlib
import http.client
import itertools
import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from conversing import ENDLESS, audited, until
from serving import events, importing, refusal
from support import eventually

TOOLS = '''
from fumehood import tool

@tool(idempotent=True, cache="1m")
def double(n: int) -> int:
    """Twice n."""
    return 2 * n

@tool
def send(text: str) -> str:
    """Send a note."""
    return "sent " + text
'''
_names = (f"user{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server(make_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    (folder / "our_tools.py").write_text(TOOLS)
    with make_server(
        environment=importing(folder),
        files={"deny": ["**/salaries*"]},
        tools={
            "modules": ["our_tools"],
            "allow": ["double", "send", "read_file", "run_command"],
            "require_approval": ["send"],
        },
        roles={"guest": {"tools": {"allow": []}, "limits": {"memory": "512MiB"}}},
    ) as started:
        yield started


@pytest.fixture(scope="module")
def ann(server):
    return server.client("ann")


@pytest.fixture
def stranger(server):
    return server.client(next(_names))


@pytest.fixture(scope="module")
def box(ann):
    return f"/v1/sandboxes/{ann.post('/v1/sandboxes').json()['id']}"


def run(client, box, code, **fields):
    reply = client.post(f"{box}/run", json={"code": code, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()


def streamed(client, box, code):
    return client.stream("POST", f"{box}/run", json={"code": code, "stream": True})


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/v1/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_files_go_in_and_come_out(ann, box):
    uploaded = ann.put(f"{box}/files/数据/销售 1.csv", content=b"amount\n40\n2\n")
    assert (uploaded.status_code, uploaded.json()) == (201, {"name": "数据/销售 1.csv", "size": 12})
    code = "t = load_table('数据/销售 1.csv'); open('页.html', 'w').write('<script>'); int(t.amount.sum())"
    result = run(ann, box, code)
    assert (result["ok"], result["text"], result["files"]) == (True, "42", [{"name": "页.html", "size": 8}])
    assert {"name": "页.html", "size": 8} in ann.get(f"{box}/files").json()["outputs"]
    page = ann.get(f"{box}/files/页.html")
    assert (page.content, page.headers["content-type"]) == (b"<script>", "application/octet-stream")
    assert page.headers["content-disposition"] == "attachment; filename*=UTF-8''%E9%A1%B5.html"
    assert ann.get(f"{box}/files/数据/销售 1.csv").content == b"amount\n40\n2\n"
    assert "销售 1.csv" in ann.get(box).json()["description"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("salaries.csv", (403, "denied")),
        ("hr/Salaries.csv", (403, "denied")),
        (".env", (403, "denied")),
        ("%2e%2e/outside", (400, "invalid")),
        ("%2Fetc%2Foutside", (400, "invalid")),
        ("a%0Db", (400, "invalid")),
        ("", (400, "invalid")),
    ],
)
def test_a_name_that_may_not_enter(ann, box, name, expected):
    assert refusal(ann.put(f"{box}/files/{name}", content=b"x")) == expected
    assert refusal(ann.get(f"{box}/files/{name}")) == (404, "not_found")


def test_a_name_that_is_not_utf_8_is_refused(ann, box):
    name = quote("销售.csv", encoding="gbk")
    assert refusal(ann.put(f"{box}/files/{name}", content=b"x")) == (400, "invalid")


def test_a_form_is_not_taken_for_the_file(ann, box):
    reply = ann.put(f"{box}/files/form.csv", files={"file": ("form.csv", b"a\n1\n")})
    assert refusal(reply) == (415, "invalid")
    assert "curl -T" in reply.text


def test_variables_and_other_languages_reach_a_fork_and_a_snapshot(stranger):
    def opened(path, **body):
        return f"/v1/sandboxes/{stranger.post(path, json=body).json()['id']}"

    box, probe = opened("/v1/sandboxes", env={"A": "1", "B": "2"}), "echo $A$B$C$kept"
    assert run(stranger, box, f"kept=4; {probe}", language="bash", env={"C": "3"})["stdout"] == "1234\n"
    snapshot = stranger.post(f"{box}/snapshots").json()["id"]
    copies = {
        "124\n": opened(f"{box}/fork"),
        "154\n": opened("/v1/sandboxes", snapshot=snapshot, env={"B": "5"}),
    }
    for printed, each in copies.items():
        assert run(stranger, each, probe, language="bash")["stdout"] == printed
    for path, body in [
        ("/v1/sandboxes", {"env": {"a b": ""}, "snapshot": snapshot}),
        (f"{box}/run", {"code": "1", "env": {"A": "x" * 30_000}}),
        (f"{box}/run", {"code": "1", "language": "java", "stream": True}),
    ]:
        assert refusal(stranger.post(path, json=body)) == (400, "invalid")
    for each in (box, *copies.values()):
        stranger.delete(each)


def test_a_failure_of_the_code_is_a_result(ann, box):
    run(ann, box, "x = 1")
    assert run(ann, box, "1 / 0")["error"]["name"] == "ZeroDivisionError"
    assert run(ann, box, ENDLESS, timeout=0.3)["status"] == "timeout"
    crashed = run(ann, box, "x = 2; import os; os._exit(1)")
    assert (crashed["status"], crashed["state"]) == ("crashed", "rolled_back")
    assert run(ann, box, "x")["text"] == "1"


def test_output_arrives_while_the_cell_runs_and_an_interrupt_stops_it(ann, box):
    with streamed(ann, box, f"y = 7\n{ENDLESS}") as first, streamed(ann, box, "y = 8") as queued:
        stream = events(first)
        assert until(stream, "stdout")["text"].startswith("begun")
        assert ann.post(f"{box}/interrupt").status_code == 204
        assert until(stream, "result")["result"]["status"] == "cancelled"
        assert until(events(queued), "result")["result"]["status"] == "cancelled"


def test_text_cannot_pass_for_an_event(ann, box):
    forged = 'x\n\nevent: result\ndata: {"type": "result"}\n\n\u2028'
    with streamed(ann, box, f"print({forged!r}, end='')") as reply:
        seen = list(events(reply))
    assert [event["type"] for event in seen].count("result") == 1
    assert seen[-1]["result"]["stdout"] == forged


@pytest.mark.parametrize("stream", [True, False])
def test_a_dropped_connection_stops_the_cell(server, ann, box, stream):
    cancelled = metric(ann, "fumehood_calls_total", outcome="cancelled")
    cells, body = len(audited(server, "cell")), json.dumps({"code": ENDLESS, "stream": stream})
    headers = {"Authorization": f"Bearer {ann.token}", "Content-Type": "application/json"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", f"{box}/run", body, headers)
        eventually(lambda: len(audited(server, "cell")) > cells, 60)
    eventually(lambda: metric(ann, "fumehood_calls_total", outcome="cancelled") == cancelled + 1)
    assert run(ann, box, "6 * 7")["text"] == "42"


def test_cells_sent_at_once_each_get_their_own_result(ann, box):
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        texts = list(threads.map(lambda n: run(ann, box, f"{n}")["text"], range(24)))
    assert texts == list(map(str, range(24)))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"print(1)", "must be JSON"),
        (b"{}", "code: Field required"),
        (b'{"code": "1", "timout": 3}', "timout"),
        (b'{"code": "1", "timeout": NaN}', "timeout"),
        (b'{"code": "1", "timeout": 0}', "greater than 0"),
        (b"[" * 100_000, "body"),
        (json.dumps({"code": "#" * (4 * 2**20 + 1)}).encode(), "Upload data as a file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_problem(ann, box, body, words):
    reply = ann.post(f"{box}/run", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code in (400, 413, 422)
    assert words in reply.json()["error"]["message"]


def test_another_callers_sandbox_does_not_exist(ann, box, stranger):
    run(ann, box, "open('private.txt', 'w').write('mine')")
    id = box.rpartition("/")[2]
    attempts = [
        ("GET", box, None),
        ("GET", f"{box}/files", None),
        ("GET", f"{box}/files/private.txt", None),
        ("PUT", f"{box}/files/planted.txt", "x"),
        ("POST", f"{box}/run", {"code": "1"}),
        ("POST", f"{box}/run", {"code": "1", "stream": True}),
        ("POST", f"{box}/interrupt", None),
        ("POST", "/v1/tools/read_file", {"arguments": {"path": "private.txt"}, "sandbox": id}),
    ]
    for method, path, body in [*attempts, ("DELETE", box, None)]:
        assert refusal(stranger.request(method, path, json=body)) == (404, "not_found"), path
    assert stranger.get("/v1/sandboxes").json() == {"sandboxes": []}
    for method, path, body in attempts:
        assert ann.request(method, path, json=body).is_success, path
    assert [each["id"] for each in ann.get("/v1/sandboxes").json()["sandboxes"]] == [id]


def test_deleting_ends_a_running_cell_and_a_role_has_its_own_warm_sandboxes(server):
    guest = server.client("visitor", "guest")
    eventually(lambda: metric(guest, "fumehood_pool", state="warm") == 2, 60)
    created = guest.post("/v1/sandboxes").json()
    box = f"/v1/sandboxes/{created['id']}"
    assert "512 MiB" in created["description"]
    with streamed(guest, box, ENDLESS) as reply:
        stream = events(reply)
        until(stream, "stdout")
        with streamed(guest, box, "'queued'") as queued:
            assert guest.delete(box).status_code == 204
            last = list(events(queued))[-1]
        # It may have had its turn just as the first cell stopped.
        assert last["type"] == "result" or last["error"]["code"] == "not_found"
        assert until(stream, "result")["result"]["status"] == "cancelled"
    assert refusal(guest.get(box)) == (404, "not_found")
    assert [tool["name"] for tool in guest.get("/v1/tools").json()["tools"]] == ["calculate"]
    assert guest.post("/v1/tools/double", json={"arguments": {"n": 1}}).json()["outcome"] == "denied"


def test_tools_pass_the_gate_and_are_counted(server, stranger):
    listed = {tool["name"]: tool for tool in stranger.get("/v1/tools").json()["tools"]}
    assert listed["send"]["needs_approval"]
    assert listed["double"]["parameters"]["required"] == ["n"]

    def call(name, **arguments):
        return stranger.post(f"/v1/tools/{name}", json={"arguments": arguments}).json()

    names = [f"fumehood_{name}_total" for name in ("calls", "cache_hits", "failures", "denials")]
    before = [metric(stranger, name) for name in names]
    assert [call("double", n=21)["result"] for _ in range(2)] == [42, 42]
    assert call("double", n="many")["outcome"] == "invalid"
    assert call("read_file", path=str(server.log))["outcome"] == "denied"
    assert [metric(stranger, name) - old for name, old in zip(names, before, strict=True)] == [4, 1, 1, 1]
    assert metric(stranger, "fumehood_call_duration_seconds_bucket", tool="double", le="+Inf") >= 3
    assert metric(stranger, "fumehood_http_replies_total", status="200") > 4
    assert '"origin":"api"' in (server.home / "audit.jsonl").read_text().replace(" ", "")


@pytest.mark.parametrize("approved", [True, False])
def test_only_the_caller_approves_a_call_from_code(ann, box, stranger, approved):
    with streamed(ann, box, "tools.send(text='hi')") as reply:
        stream = events(reply)
        asked = until(stream, "approval")
        assert (asked["tool"], asked["arguments"]) == ("send", {"text": "hi"})
        path = f"/v1/approvals/{asked['id']}"
        assert refusal(stranger.post(path, json={"approved": True})) == (404, "not_found")
        assert ann.post(path, json={"approved": approved}).status_code == 204
        assert until(stream, "approval_ended")["approved"] is approved
        assert until(stream, "result")["result"]["text"] == ("'sent hi'" if approved else None)
    assert refusal(ann.post(path, json={"approved": True})) == (404, "not_found")


def test_an_approval_needs_a_stream(ann):
    call = {"arguments": {"text": "hi"}}
    refused = ann.post("/v1/tools/send", json=call).json()
    assert refused["outcome"] == "denied"
    assert '"stream": true' in refused["error"]
    with ann.stream("POST", "/v1/tools/send", json=call | {"stream": True}) as reply:
        stream = events(reply)
        ann.post(f"/v1/approvals/{until(stream, 'approval')['id']}", json={"approved": True})
        assert until(stream, "result")["result"]["result"] == "sent hi"


def test_a_tool_gets_no_sandbox_outside_the_quota(ann, box):
    call = {"arguments": {"command": "python -c 'print(42)'"}}
    assert "Give the id of one" in ann.post("/v1/tools/run_command", json=call).json()["error"]
    call["sandbox"] = box.rpartition("/")[2]
    reply = ann.post("/v1/tools/run_command", json=call).json()
    assert reply["ok"] and reply["result"]["stdout"] == "42\n", reply


def test_calls_under_way_are_bounded(stranger):
    call = {"arguments": {"text": "hi"}, "stream": True}
    with contextlib.ExitStack() as waiting:
        for _ in range(16):
            assert waiting.enter_context(stranger.stream("POST", "/v1/tools/send", json=call)).is_success
        assert refusal(stranger.post("/v1/tools/send", json=call)) == (429, "busy")
    eventually(lambda: stranger.post("/v1/tools/double", json={"arguments": {"n": 1}}).is_success)


def test_the_example_in_the_docs_runs(server, stranger):
    checkout = Path(__file__).parents[2]
    script = "".join(
        re.findall(r"(?s)```sh\n(.*?)```", (checkout / "docs/guide/http.md").read_text("utf-8"))[:3]
    )
    variables = {"PATH": os.environ["PATH"], "KEY": stranger.token, "URL": server.url}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=checkout, env=variables, text=True)
    assert '"text": "(1846, ' in printed
    assert '"stdout": "1846\\n"' in printed
    assert "East 2025\n" in printed
    assert '"text": "20"' in printed and '"text": "11"' in printed
    assert stranger.get("/v1/sandboxes").json() == {"sandboxes": []}
