"""The shipped Dockerfile, Compose file and Caddyfile, running together. One module, since they start once."""

import contextlib
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from deployment.stack import DOMAIN, KEY, MIRROR_PASSWORD
from fumehood import Policy
from fumehood_sandbox.backends.docker import LABEL, SCRATCH_LABEL
from fumehood_sandbox.units import parse_duration
from serving import events, refusal
from support import eventually

FORGED = {"X-Forwarded-User": "forged"}


@pytest.fixture(scope="module", autouse=True)
def first_key(stack):
    """Read at once, since a log goes with its container."""
    return KEY.search(stack.log())[0]


@pytest.fixture
def client(stack, first_key):
    return stack.client(first_key)


@contextlib.contextmanager
def opened(client):
    reply = client.post("/v1/sandboxes")
    assert reply.status_code == 201, reply.text
    yield (path := f"/v1/sandboxes/{reply.json()['id']}")
    client.delete(path)


def run(client, path, code):
    result = client.post(f"{path}/run", json={"code": code}).json()
    assert result.get("ok"), result
    return result


def until_printed(stream, text):
    assert any(event["type"] == "stdout" and text in event["text"] for event in stream)


def scratch_folders(stack):
    return set(stack.container("server").exec_run(["ls", "/var/lib/fumehood/run"]).output.decode().split())


def sandboxes(stack, folders):
    """Their containers, in whatever state."""
    found = stack.engine.api.containers(all=True, filters={"label": SCRATCH_LABEL})
    return [each for each in found if each["Labels"][SCRATCH_LABEL] in folders]


def volumes(containers):
    return {mount["Name"] for each in containers for mount in each["Mounts"] if mount["Type"] == "volume"}


def test_the_server_is_confined_and_reports_its_health(stack):
    server = stack.container("server")
    status = server.exec_run(["cat", "/proc/self/status"]).output.decode()
    assert "Uid:\t10001" in status and "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    assert server.exec_run(["cat", "/proc/1/comm"]).output == b"docker-init\n"
    assert b"Read-only file system" in server.exec_run(["touch", "/var/tmp/new"]).output
    assert server.exec_run(["touch", "/tmp/new"]).exit_code == 0
    assert [port["HostIp"] for port in server.ports["8000/tcp"]] == ["127.0.0.1"]
    assert server.exec_run(server.attrs["Config"]["Healthcheck"]["Test"][1:]).exit_code == 0


def test_the_image_does_not_record_the_mirror(stack):
    server = stack.container("server")
    assert MIRROR_PASSWORD in str(server.attrs["Config"]["Env"])
    assert MIRROR_PASSWORD not in f"{server.image.attrs} {server.image.history()}"


def test_a_stop_leaves_time_to_drain(stack, monkeypatch):
    monkeypatch.setenv("DOMAIN", DOMAIN)
    monkeypatch.setenv("PROXY_ADDRESS", "127.0.0.1")
    drain = Policy.load(stack.folder / "policy.toml").server.drain_timeout
    proxy = parse_duration((stack.folder / "Caddyfile").read_text().partition("grace_period")[2].split()[0])
    for service in ("server", "proxy"):
        assert drain < proxy < stack.container(service).attrs["Config"]["StopTimeout"]


def test_keys_are_added_and_revoked_while_it_runs(stack, client):
    assert client.get("/v1/me").json()["name"].endswith("admin")
    guest = stack.client(stack.fumehood("keys", "add", "visitor", "--role", "guest").strip())
    assert guest.get("/v1/me").json()["role"] == "guest"
    stack.fumehood("keys", "revoke", "visitor")
    assert eventually(lambda: guest.get("/v1/me").status_code == 401)


def test_a_large_file_goes_in_and_comes_out_and_events_are_not_held_back(client):
    content = os.urandom(40 * 2**20)
    with opened(client) as path:
        assert client.put(f"{path}/files/销售.bin", content=content).status_code == 201
        code = "import hashlib, shutil; print(hashlib.file_digest(open('销售.bin', 'rb'), 'md5').hexdigest())"
        result = run(client, path, f"{code}; shutil.copyfile('销售.bin', 'copy.bin')")
        assert result["stdout"].strip() == hashlib.md5(content).hexdigest()
        assert client.get(f"{path}/files/copy.bin").content == content

        # The cell cannot end by itself, so a proxy that buffered would deliver nothing before its timeout.
        cell = {"code": "print('early', flush=True)\nimport time\ntime.sleep(600)", "stream": True}
        with client.stream("POST", f"{path}/run", json=cell, timeout=60) as reply:
            until_printed(events(reply), "early")
        # The hang-up passes through the proxy as well, and stops the cell.
        assert client.post(f"{path}/run", json={"code": "6 * 7"}, timeout=60).json()["text"] == "42"


def test_a_library_s_file_reaches_a_sandbox_with_no_copy_and_cannot_be_changed(stack, client):
    client.post("/v1/projects", json={"name": "finance"})
    sha256 = client.put("/v1/projects/finance/files/a.bin", content=b"4711").json()["sha256"]
    path = f"/v1/conversations/{client.post('/v1/conversations', json={'project': 'finance'}).json()['id']}"
    stored = stack.container("server").exec_run(["stat", "-c", "%i", f"/var/lib/fumehood/contents/{sha256}"])
    assert run(client, path, "import os; os.stat('a.bin').st_ino")["text"] == stored.output.decode().strip()
    refused = client.post(f"{path}/run", json={"code": "open(os.path.realpath('a.bin'), 'a')"}).json()
    assert refused["error"]["name"] in ("OSError", "PermissionError")
    assert (client.delete(path).status_code, client.delete("/v1/projects/finance").status_code) == (204, 204)


def test_the_proxy_passes_host_and_origin_on(stack, client):
    assert "<html" in client.get("/").text
    assert client.get("/v1/me", headers={"Origin": stack.origin}).status_code == 200
    assert refusal(client.get("/v1/me", headers={"Origin": "https://other.test"})) == (403, "origin")
    plain = httpx2.get(f"http://127.0.0.1:{stack.http_port}/", headers={"Host": DOMAIN}, trust_env=False)
    assert plain.headers["Location"] == f"https://{DOMAIN}/"


def test_mcp_works_through_the_proxy(stack, client):
    def send(caller, method, id=1, **parameters):
        message = {"jsonrpc": "2.0", "method": method, "params": parameters} | ({"id": id} if id else {})
        return caller.post("/mcp", json=message, headers={"Accept": "application/json, text/event-stream"})

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    assert send(stack.client(), "initialize", **hello).status_code == 401
    client.headers["Mcp-Session-Id"] = send(client, "initialize", **hello).headers["Mcp-Session-Id"]
    send(client, "notifications/initialized", id=None)
    assert "5535" in send(client, "tools/call", name="calculate", arguments={"expression": "123 * 45"}).text


def test_only_the_sign_on_service_names_a_person(stack, first_key):
    def me(client, cookie=None):
        return client.get("/v1/me", headers=FORGED | ({} if cookie is None else {"Cookie": cookie}))

    assert me(stack.client()).status_code == 401
    # The published port is on the proxy's network too, but arrives from the gateway's address.
    assert me(stack.local_client()).status_code == 401
    stack.set(ACCESS="sign-on")
    try:
        stack.compose("up", "-d", "proxy")
        stack.wait()
        assert me(stack.client(), "session=signed").json()["name"].endswith("signed")
        assert me(stack.client()).headers["Location"] == "/login"
        assert me(stack.client(), "session=").status_code == 401
        assert me(stack.client("fh_wrong")).status_code == 401
        assert me(stack.client(first_key)).json()["name"].endswith("admin")
    finally:
        stack.set(ACCESS="keys")
        stack.compose("up", "-d", "proxy")
        stack.wait()


def test_down_drains_and_leaves_no_sandbox_and_up_brings_conversations_back(stack, client):
    conversation = f"/v1/conversations/{client.post('/v1/conversations').json()['id']}"
    client.put(f"{conversation}/files/note.txt", content=b"4711")
    answer = client.post(f"{conversation}/ask", json={"question": "What does it say?"}).json()
    assert (answer["text"], answer["unsupported"]) == ("It says 4711.", [])

    wait = "print('early', flush=True)\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.05)"
    earlier = scratch_folders(stack)
    with opened(client) as path, ThreadPoolExecutor() as threads:
        (working,) = sandboxes(stack, scratch_folders(stack) - earlier)
        folders, server = scratch_folders(stack), stack.container("server")
        inputs = volumes(sandboxes(stack, folders))
        with client.stream("POST", f"{path}/run", json={"code": wait, "stream": True}) as reply:
            until_printed(stream := events(reply), "early")
            down = threads.submit(stack.compose, "down")
            eventually(lambda: b"Waiting up to" in server.logs(), 60)
            stack.engine.containers.get(working["Id"]).exec_run(["touch", "/mnt/data/go"])
            assert list(stream)[-1]["result"]["status"] == "ok"
        down.result()
        assert sandboxes(stack, folders) == []
        assert len(inputs) >= 2 and not inputs & {volume.name for volume in stack.engine.volumes.list()}
        stack.compose("up", "-d")
        stack.wait()

    assert not KEY.search(stack.log())
    assert [turn["question"] for turn in client.get(conversation).json()["turns"]] == ["What does it say?"]
    assert client.get(f"{conversation}/files/note.txt").content == b"4711"
    assert client.delete(conversation).status_code == 204


def test_nothing_outlasts_a_kill(stack, client):
    with opened(client) as path:
        # Another container on the same volume must tell that this server lives.
        stack.compose("run", "--rm", "-T", "server", "fumehood", "run", "-c", "1")
        folders = scratch_folders(stack)
        (running,) = sandboxes(stack, folders)
        run(client, path, "import subprocess; subprocess.Popen(['tail', '-f', '/dev/null'])")
        # What a kill between a sandbox's creation and its start would leave.
        labels = {name: running["Labels"][name] for name in (LABEL, SCRATCH_LABEL)}
        unstarted = stack.engine.api.create_container(running["Image"], labels=labels)["Id"]

        stack.container("server").kill()
        eventually(lambda: [each["Id"] for each in sandboxes(stack, folders)] == [unstarted])
        stack.compose("up", "-d", "--force-recreate", "server")
        stack.wait()
    assert sandboxes(stack, folders) == [] and not folders & scratch_folders(stack)
