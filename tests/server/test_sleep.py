"""Snapshots, forks and sleep, on real servers that are filled, stopped, killed and given other policies."""

import json
import os
import shutil
import signal
import time
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from conversing import ENDLESS, audited, until, used
from serving import events, refusal
from support import eventually

SAMPLE = Path(__file__).parents[1] / "release/version-1/sandboxes"
HANGS = """
class Hangs:
    def __reduce__(self):
        while True: pass
stuck = Hangs()
"""


class Box:
    """One sandbox of a client."""

    def __init__(self, client, reply=None):
        reply = reply or client.post("/v1/sandboxes")
        assert reply.status_code == 201, reply.text
        self.client, self.id = client, reply.json()["id"]
        self.path = f"/v1/sandboxes/{self.id}"

    def post(self, action, **body):
        return self.client.post(f"{self.path}/{action}", json=body or None)

    def run(self, code):
        reply = self.post("run", code=code)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def value(self, code):
        """Return the text of a cell that has nothing to report."""
        result = self.run(code)
        assert (result["status"], result["state"], result["notes"]) == ("ok", "kept", []), result
        return result["text"]

    def put(self, name, content):
        assert self.client.put(f"{self.path}/files/{name}", content=content).status_code == 201

    def summary(self):
        return self.client.get(self.path).json()

    def folder(self, server):
        return server.home / "sandboxes" / self.id

    def wait_saved(self, server):
        eventually((self.folder(server) / "current").exists, 60)


def gauge(client, name):
    families = text_string_to_metric_families(client.get("/v1/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return {"".join(sample.labels.values()): sample.value for sample in samples}


def change_policy(server, **sections):
    server.policy.write_text(tomli_w.dumps(tomllib.loads(server.policy.read_text()) | sections))


def change_libraries(snapshot):
    with zipfile.ZipFile(snapshot) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    manifest["libraries"]["pandas"] = "0.1"
    with zipfile.ZipFile(snapshot, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


@pytest.fixture(scope="module")
def server(make_server):
    roles = {"small": {"quotas": {"storage": "1MiB"}}, "single": {"quotas": {"sandboxes": 1}}}
    with make_server(server={"max_sandboxes": 2}, roles=roles) as server:
        yield server


@pytest.fixture
def client(server, request):
    client = server.client(request.node.name, getattr(request, "param", None))
    yield client
    for kind in ("sandboxes", "snapshots"):
        for each in client.get(f"/v1/{kind}").json()[kind]:
            assert client.delete(f"/v1/{kind}/{each['id']}").status_code == 204
            assert not (server.home / "sandboxes" / each["id"]).exists()
    assert used(client)["storage"] == 0


def test_a_snapshot_and_a_fork_are_independent_and_their_owners_alone(server, client):
    box = Box(client)
    box.put("in.txt", b"input")
    box.run("x = [1]; lazy = (n for n in x); open('out.txt', 'w').write('output')")
    before, taken = used(client)["storage"], box.post("snapshots").json()
    assert (taken["sandbox"], taken["skipped"]) == (box.id, ["lazy"])
    assert used(client)["storage"] >= before + taken["size"] > before
    box.run("x.append(2); del lazy")
    fork = Box(client, box.post("fork"))
    assert fork.value("x.append(3); x, open('in.txt').read(), open('out.txt').read()") == (
        "([1, 2, 3], 'input', 'output')"
    )
    assert box.value("x") == "[1, 2]"

    stranger, path = server.client("stranger"), f"/v1/snapshots/{taken['id']}"
    attempts = [
        ("GET", path, None),
        ("DELETE", path, None),
        ("POST", "/v1/sandboxes", {"snapshot": taken["id"]}),
        ("POST", f"{box.path}/fork", None),
        ("POST", f"{box.path}/snapshots", None),
    ]
    for method, url, body in attempts:
        assert refusal(stranger.request(method, url, json=body)) == (404, "not_found")
    assert stranger.get("/v1/snapshots").json() == {"snapshots": []}
    for wrong in (box.id, f"../sandboxes/{taken['id']}", ""):
        assert refusal(client.post("/v1/sandboxes", json={"snapshot": wrong})) == (404, "not_found")

    client.delete(box.path)
    assert client.get("/v1/snapshots").json() == {"snapshots": [taken]}
    opened = Box(client, client.post("/v1/sandboxes", json={"snapshot": taken["id"]}))
    assert client.delete(path).status_code == 204
    result = opened.run("x, open('in.txt').read()")
    assert result["text"] == "([1], 'input')" and "lazy" in result["notes"][0]
    assert taken["id"] in {each.get("snapshot") for each in audited(server, "copy")}
    assert taken["id"] in {each.get("snapshot") for each in audited(server, "deletion")}


def test_environment_variables_bash_and_writable_uploads_survive_sleep(client):
    box = Box(client, client.post("/v1/sandboxes", json={"env": {"A": "1"}}))
    box.put("b.txt?writable=true", b"2")
    assert box.post("run", code="c=3", language="bash").json()["ok"]
    for _ in range(2):
        Box(client)
    assert box.summary()["asleep"]
    assert box.post("run", code="echo $A$c >> b.txt; cat b.txt", language="bash").json()["stdout"] == "213\n"


def test_a_full_server_puts_the_longest_idle_to_sleep_and_requests_wake_it_once(server, client):
    boxes = []
    for number in range(3):
        boxes.append(Box(client))
        boxes[-1].run(f"import random; seen = [{number}]; secret = random.random()")
    first, secret = boxes[0], boxes[2].value("secret")
    assert first.post("interrupt").status_code == 204
    assert refusal(server.client("prober").post(f"{first.path}/run", json={"code": "1"})) == (
        404,
        "not_found",
    )
    assert [each["asleep"] for each in client.get("/v1/sandboxes").json()["sandboxes"]] == [
        True,
        False,
        False,
    ]
    assert "Libraries" in first.summary()["description"]
    assert gauge(client, "fumehood_sandboxes") == {"awake": 2, "asleep": 1}

    with ThreadPoolExecutor(8) as threads:
        counts = list(threads.map(first.value, ["seen.append(0); len(seen)"] * 8))
    assert sorted(map(int, counts)) == list(range(2, 10))
    assert [each["sandbox_id"] for each in audited(server, "wake")].count(first.id) == 1
    assert [boxes[1].value("seen"), boxes[2].value("secret")] == ["[1]", secret]


@pytest.mark.parametrize("client", ["single"], indirect=True)
def test_the_quota_counts_those_awake_and_never_keeps_one_from_waking(server, client):
    (first := Box(client)).run("x = 1")
    assert refusal(first.post("fork")) == (429, "sandboxes")
    crowd = server.client("crowd")
    for box in [Box(crowd), Box(crowd)]:
        crowd.delete(box.path)
    second = Box(client)
    assert first.value("x") == "1"
    assert second.summary()["asleep"] and len(client.get("/v1/sandboxes").json()["sandboxes"]) == 2


@pytest.mark.parametrize("client", ["small"], indirect=True)
def test_a_sandbox_that_does_not_fit_the_quota_says_so_and_is_not_evicted(server, client):
    (large := Box(client)).run("import os; data = os.urandom(2_000_000)")
    reply = large.post("snapshots")
    assert refusal(reply) == (413, "storage") and "roles.small.quotas.storage" in reply.text
    others = [Box(client), Box(client)]
    assert [box.summary()["asleep"] for box in (large, *others)] == [False, True, False]
    assert "quotas.storage" in large.summary()["save_error"]
    result = large.run("size = len(data); del data; size")
    assert result["text"] == "2000000" and "could not be saved" in result["notes"][0]
    statuses = [large.post("snapshots").status_code for _ in range(16)]
    assert statuses[0] == 201 and statuses[-1] == 413
    assert large.summary()["save_error"] is None


def test_a_request_stops_a_save_that_hangs_and_an_input_is_stored_once(server, client):
    box = Box(client)
    box.put("large.bin", bytes(2**20))
    box.wait_saved(server)
    (stored,) = box.folder(server).glob("input-*")
    written = stored.stat().st_ctime_ns
    saves = len(audited(server, "task"))
    box.run(f"x = 1{HANGS}")
    eventually(lambda: len(audited(server, "task")) > saves, 60)
    assert box.value("del stuck; x") == "1"
    box.wait_saved(server)
    assert stored.stat().st_ctime_ns == written
    assert (box.folder(server) / "state.snapshot").stat().st_size < 2**19


def test_sandboxes_outlast_sigterm_and_a_kill_and_lost_cells_are_reported(make_server):
    with make_server(server={"warm_sandboxes": 0, "drain_timeout": "0.1s"}) as server:
        client = server.client("ann")
        quiet, busy = Box(client), Box(client)
        quiet.put("in.txt", b"input")
        quiet.run("x = 'quiet'")
        snapshot = quiet.post("snapshots").json()
        code = f"x = 'busy'\n{ENDLESS}"
        with client.stream("POST", f"{busy.path}/run", json={"code": code, "stream": True}) as reply:
            until(events(reply), "stdout")
            assert server.stop() == 0
        assert list((server.home / "run").iterdir()) == []

        server.start()
        assert quiet.summary()["asleep"] and client.get("/v1/snapshots").json() == {"snapshots": [snapshot]}
        assert (quiet.value("x += '!'; x"), busy.value("x")) == ("'quiet!'", "'busy'")
        quiet.wait_saved(server), busy.wait_saved(server)
        empty = Box(client)
        busy.run(f"x = 'later'{HANGS}")  # So that no save can come before the kill.
        server.stop(signal.SIGKILL)

        server.start()
        assert quiet.value("x, open('in.txt').read()") == "('quiet!', 'input')"
        assert empty.value("1") == "1"
        busy.put("between.txt", b"")  # The note must outlast another sleep, until a cell reports it.
        server.stop()
        server.start()
        result = busy.run("x")
        assert (result["text"], result["state"]) == ("'busy'", "rolled_back")
        assert ["was not saved" in note for note in result["notes"]] == [True]
        assert busy.value("x") == "'busy'"


def test_what_wakes_after_damage_an_upgrade_or_a_stricter_policy(make_server):
    settings = {"warm_sandboxes": 0, "quotas": {"sandboxes": 9}}
    with make_server(server=settings, roles={"guest": {}}) as server:
        client, demoted = server.client("ann"), server.client("bob")
        (upgraded := Box(client)).put("in.txt", b"input")
        upgraded.run("x = 1; open('out.txt', 'w').write('output')")
        damaged, denied, expired = (Box(client, upgraded.post("fork")) for _ in range(3))
        denied.put("salaries.csv", b"1")
        old, forbidden = (box.post("snapshots").json()["id"] for box in (upgraded, denied))
        (wider := Box(demoted)).put("private.txt", b"1")
        server.stop()
        (state := damaged.folder(server) / "state.snapshot").unlink()  # It is linked to the others.
        state.write_bytes(b"PK damaged")
        for id in (upgraded.id, old):
            change_libraries(server.home / "sandboxes" / id / "state.snapshot")
        os.utime(expired.folder(server) / "record.json", (time.time() - 91 * 86400,) * 2)
        change_policy(server, files={"deny": ["**/salaries*"]})
        keys = json.loads((server.home / "keys.json").read_text())
        next(key for key in keys["keys"] if key["name"] == "bob")["role"] = "guest"
        (server.home / "keys.json").write_text(json.dumps(keys))
        server.start()

        result = upgraded.run("'x' in dir(), open('in.txt').read(), open('out.txt').read()")
        assert (result["text"], result["state"]) == ("(False, 'input', 'output')", "lost")
        assert "other libraries" in result["notes"][0]
        result = damaged.run("import os; os.listdir()")
        assert (result["text"], result["state"]) == ("['in.txt']", "lost") and "damaged" in result["notes"][0]
        assert gauge(client, "fumehood_sleep_failures_total")["wake"] == 2

        reply = client.post("/v1/sandboxes", json={"snapshot": old})
        assert refusal(reply) == (409, "damaged") and str(server.home) not in reply.text
        files = Box(client, client.post("/v1/sandboxes", json={"snapshot": old, "variables": False}))
        assert client.get(f"{files.path}/files/out.txt").text == "output"

        for reply in (
            denied.post("run", code="x"),
            client.get(f"{denied.path}/files/out.txt"),
            client.post("/v1/sandboxes", json={"snapshot": forbidden, "variables": False}),
        ):
            assert refusal(reply) == (403, "denied") and "files.deny" in reply.text
        assert refusal(demoted.get(f"{wider.path}/files/private.txt")) == (403, "role")
        assert "private.txt" not in demoted.get("/v1/sandboxes").text
        assert client.delete(denied.path).status_code == demoted.delete(wider.path).status_code == 204

        assert refusal(client.get(expired.path)) == (404, "not_found") and not expired.folder(server).exists()
        reasons = {each.get("sandbox_id"): each["reason"] for each in audited(server, "deletion")}
        assert reasons[expired.id] == "retention"


def test_with_storing_off_nothing_outlasts_the_server_or_being_idle(make_server):
    settings = {"warm_sandboxes": 0, "max_sandboxes": 1, "idle_timeout": "8s"}
    with make_server(agent={"store": False}, server=settings) as server:
        box = Box(client := server.client("ann"))
        box.run("x = 'confi' + 'dential'")
        fork = Box(client, box.post("fork"))
        assert fork.value("x") == "'confidential'" and box.summary()["asleep"]
        assert list((server.home / "sandboxes").iterdir()) == []
        eventually(lambda: client.get(box.path).status_code == 404, 60)
    files = [path for path in server.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"confidential" in path.read_bytes()] == []


def test_an_idle_sandbox_whose_save_hangs_still_sleeps_and_wakes_with_the_reason(make_server):
    limits = {"cell_timeout": "3s", "memory": "256MiB"}
    with make_server(server={"warm_sandboxes": 0, "idle_timeout": "2s"}, limits=limits) as server:
        (box := Box(server.client("ann"))).run("x = 1")
        box.wait_saved(server)
        box.run(f"x = 2{HANGS}")
        eventually(lambda: box.summary()["asleep"], 90)
        result = box.run("x")
        assert (result["text"], result["state"]) == ("1", "rolled_back")
        assert box.summary()["save_error"] in result["notes"][0]
        assert "could not be saved" in (log := server.log.read_text()) and "while True" not in log


def test_the_frozen_sample_opens(make_server):
    server = make_server(server={"warm_sandboxes": 0})
    # With a new time of change, or the retention would delete it.
    shutil.copytree(SAMPLE, server.home / "sandboxes", copy_function=shutil.copyfile)
    with server:
        client = server.client("ann")
        (box,), (snapshot,) = (client.get(f"/v1/{kind}").json()[kind] for kind in ("sandboxes", "snapshots"))
        assert box["asleep"] and (snapshot["sandbox"], snapshot["skipped"]) == (box["id"], ["lazy"])
        opened = client.post("/v1/sandboxes", json={"snapshot": snapshot["id"], "variables": False}).json()
        # The variables need the libraries of their day, but the files must come back with any.
        for id in (box["id"], opened["id"]):
            texts = [client.get(f"/v1/sandboxes/{id}/files/{name}").text for name in ("in.txt", "out.txt")]
            assert texts == ["input", "output"]
