"""A project's files, uploads and sources over HTTP."""

import contextlib
import hashlib
import itertools
import json
import os
import signal
import socket
import sqlite3
from types import SimpleNamespace
from unittest import mock

import pytest

from fumehood import Policy
from fumehood.policy.caller import Caller, local_user
from fumehood.projects.library import Library
from fumehood.projects.projects import Projects
from serving import refusal
from support import eventually

MiB = 2**20
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(make_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "exports").mkdir()
    (folder / "exports/2025.csv").write_text("a\n1\n")
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database:
        many = "".join(f"CREATE TABLE t{number:02} (a TEXT);" for number in range(20))
        database.executescript(f"CREATE TABLE orders (id INTEGER); CREATE TABLE pay (x REAL); {many}")
    roles = {
        "intern": {
            "files": {"deny": ["salar*"]},
            "datasets": {"deny": ["exports"]},
            "databases": {"settings": {"shop": {"tables": {"deny": ["pay"]}}}},
        },
        "small": {"quotas": {"storage": 1000, "upload": 700, "sandboxes": 1}},
        "no_sql": {"tools": {"deny": ["sql_*"]}},
    }
    databases = {
        "shop": {"url": str(folder / "shop.db"), "notes": {"orders.id": "The order's number."}},
        "gone": {"url": str(folder / "gone.db")},
    }
    datasets = {"exports": {"path": str(folder / "exports"), "description": "Yearly exports."}}
    sections = {"tools": {"allow": ["run_code", "sql_*"]}, "server": {"quotas": {"rate": "10000/minute"}}}
    with make_server(roles=roles, databases=databases, datasets=datasets, **sections) as server:
        server.sources = folder
        yield server


@pytest.fixture
def team(server):
    """A new project with its `owner`. `join` adds a member, and returns their client."""
    number = next(_numbers)
    owner = server.client(f"owner{number}")
    id = owner.post("/v1/projects", json={"name": f"team {number}"}).json()["id"]

    def join(level="editor", role=None):
        client = server.client(name := f"member{next(_numbers)}", role)
        assert owner.put(f"/v1/projects/{id}/members/key:{name}", json={"level": level}).is_success
        return client

    return SimpleNamespace(id=id, url=f"/v1/projects/{id}", owner=owner, join=join)


def begin(client, team, name, size, fingerprint="1"):
    return client.post(f"{team.url}/uploads", json={"name": name, "size": size, "fingerprint": fingerprint})


def send(client, team, upload, offset, piece):
    headers = {"Upload-Offset": str(offset)}
    return client.patch(f"{team.url}/uploads/{upload['id']}", content=piece, headers=headers)


@contextlib.contextmanager
def unfinished_piece(server, client, team, upload, offset, part):
    """Announce the rest of an upload, send only `part`, and wait until the server has that."""
    path = f"{team.url}/uploads/{upload['id']}"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = (
            f"PATCH {path} HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\n"
            f"Authorization: Bearer {client.token}\r\n"
            f"Upload-Offset: {offset}\r\nContent-Length: {upload['size'] - offset}\r\n\r\n"
        )
        connection.sendall(head.encode() + part)
        eventually(lambda: client.get(path).json()["offset"] == offset + len(part))
        yield connection


def audited(server, team):
    records = map(json.loads, (server.home / "audit.jsonl").read_text().splitlines())
    return [(each["kind"], each.get("action")) for each in records if each.get("project") == team.id]


def test_a_file_is_uploaded_read_in_a_sandbox_downloaded_and_deleted(server, team):
    owner, url = team.owner, f"{team.url}/files/月报/sales.csv"
    first = owner.put(url, content="地区,amount\neast,1\n".encode())
    assert (first.status_code, first.json()["version"]) == (201, 1)
    eventually(lambda: owner.get(f"{team.url}/files").json()["files"][0]["columns"])
    same = owner.put(url, content="地区,amount\neast,1\n".encode()).json()
    assert (same["version"], list(same["columns"][""])) == (1, ["地区", "amount"])
    assert owner.put(url, content=iter([b"<script>", b"</script>"])).json()["version"] == 2
    versions = owner.get(f"{team.url}/versions/月报/sales.csv").json()["versions"]
    assert [each["version"] for each in versions] == [2, 1]
    latest = owner.get(url)
    assert (latest.content, latest.headers["content-type"]) == (
        b"<script></script>",
        "application/octet-stream",
    )
    assert latest.headers["content-disposition"] == "attachment; filename*=UTF-8''sales.csv"
    assert owner.get(url, params={"version": 1}).content.endswith(b"east,1\n")
    assert refusal(owner.get(url, params={"version": 10**30})) == (404, "not_found")
    assert owner.delete(url).status_code == 204
    assert owner.get(f"{team.url}/files").json() == {"files": []}
    assert not (server.home / "contents" / same["sha256"]).exists()
    expected = [*[("file", "add")] * 2, *[("download", "file")] * 2, ("deletion", "file")]
    assert audited(server, team)[1:] == expected


def test_a_cut_off_upload_goes_on_after_a_lost_connection_and_after_a_crash(server, team):
    owner, content = team.owner, os.urandom(28 * MiB)
    upload = begin(owner, team, "large.bin", len(content)).json()
    with unfinished_piece(server, owner, team, upload, 0, content[:1001]):
        pass
    with unfinished_piece(server, owner, team, upload, 1001, content[1001:MiB]):
        server.stop(signal.SIGKILL)
    server.start()
    assert begin(owner, team, "large.bin", len(content)).json() == upload | {"offset": MiB}
    stale = send(owner, team, upload, 1001, b"late")
    assert (*refusal(stale), stale.headers["upload-offset"]) == (409, "offset", str(MiB))
    ended = send(owner, team, upload, MiB, content[MiB:]).json()
    assert ended["file"]["sha256"] == hashlib.sha256(content).hexdigest()
    assert owner.get(f"{team.url}/uploads/{upload['id']}").json()["file"]["version"] == 1
    assert owner.get(f"{team.url}/files/large.bin").content == content
    assert owner.get(f"{team.url}/uploads").json() == {"uploads": []}
    assert not (server.home / f"contents/drafts/{upload['id']}.upload").exists()


def test_pieces_that_hang_block_nothing_and_cannot_write_later(server, team):
    owner = team.owner
    upload = begin(owner, team, "a.bin", 12).json()
    with contextlib.ExitStack() as stack:
        hung = [
            stack.enter_context(unfinished_piece(server, owner, team, upload, offset, b"ab"))
            for offset in (0, 2, 4)
        ]
        assert send(owner, team, upload, 6, b"cd").json()["offset"] == 8
        hung[-1].sendall(b"XXXX")
        assert hung[-1].recv(12) == b"HTTP/1.1 409"
        assert refusal(send(owner, team, upload, 8, b"too long")) == (400, "invalid")
        assert send(owner, team, upload, 8, b"efgh").json()["file"]
    assert owner.get(f"{team.url}/files/a.bin").content == b"abababcdefgh"
    empty = begin(owner, team, "empty.bin", 0).json()
    assert send(owner, team, empty, 0, b"").json()["file"]["size"] == 0


def test_an_upload_is_checked_when_it_begins_and_holds_its_room(team):
    small = team.join(role="small")
    assert refusal(begin(small, team, "a.bin", 701)) == (413, "upload")
    assert refusal(begin(team.owner, team, "a.bin", 10**30)) == (413, "upload")
    assert refusal(begin(small, team, ".env", 1)) == (403, "denied")
    assert refusal(begin(small, team, "../a", 1)) == (400, "invalid")
    assert refusal(begin(small, team, "a.bin", -1)) == (422, "invalid")
    upload = begin(small, team, "a.bin", 600).json()
    assert begin(small, team, "a.bin", 600).json() == upload
    assert refusal(begin(small, team, "a.bin", 600, "changed")) == (413, "storage")
    assert refusal(small.put(f"{team.url}/files/b.bin", content=b"1" * 401)) == (413, "storage")
    assert small.put(f"{team.url}/files/b.bin", content=b"1" * 400).status_code == 201
    assert refusal(send(team.owner, team, upload, 0, b"1")) == (404, "not_found")
    assert refusal(small.get(f"{team.url}/uploads/%00")) == (404, "not_found")
    assert small.delete(f"{team.url}/uploads/{upload['id']}").status_code == 204
    upload = begin(small, team, "c.bin", 600).json()
    assert send(small, team, upload, 0, b"2" * 600).json()["file"]
    assert refusal(begin(small, team, "d.bin", 1)) == (413, "storage")
    small.delete(f"{team.url}/files/c.bin")
    assert begin(small, team, "d.bin", 600).status_code == 201


def test_an_upload_needs_no_sandbox_to_spare(team):
    small = team.join(role="small")
    sandbox = small.post("/v1/sandboxes").json()["id"]
    assert small.put(f"{team.url}/files/a.csv", content=b"a\n1\n").json()["columns"] is None
    assert small.get(f"{team.url}/files/a.csv").content == b"a\n1\n"
    assert small.delete(f"/v1/sandboxes/{sandbox}").status_code == 204


def test_levels_and_roles_decide_who_reads_and_changes_files(server, team):
    team.owner.put(f"{team.url}/files/salaries.bin", content=b"secret")
    with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(server.home)), Projects(Policy()) as projects:
        Library(projects.open(Caller(local_user()), team.id)).add(server.sources / "exports/2025.csv")
    intern, viewer, stranger = team.join(role="intern"), team.join("viewer"), server.client("stranger")
    listing = intern.get(f"{team.url}/files")
    assert listing.json() == {"files": []}  # One is denied by its name, and one came from a denied dataset.
    for name, place in itertools.product(("salaries.bin", "2025.csv"), ("files", "versions")):
        assert refusal(intern.get(f"{team.url}/{place}/{name}")) == (404, "not_found")
        assert refusal(stranger.get(f"{team.url}/{place}/{name}")) == (404, "not_found")
        seen = viewer.get(f"{team.url}/{place}/{name}")
        assert seen.is_success
        assert str(server.sources) not in seen.text
    assert refusal(intern.delete(f"{team.url}/files/2025.csv")) == (404, "not_found")
    assert refusal(intern.put(f"{team.url}/files/2025.csv", content=b"1")) == (409, "conflict")
    assert refusal(viewer.put(f"{team.url}/files/a.bin", content=b"1")) == (403, "forbidden")
    assert refusal(viewer.delete(f"{team.url}/files/2025.csv")) == (403, "forbidden")
    assert refusal(begin(viewer, team, "a.bin", 1)) == (403, "forbidden")


def test_sources_are_chosen_and_a_database_is_listed_through_the_gate(server, team):
    owner, intern, shop = team.owner, team.join(role="intern"), f"{team.url}/databases/shop"
    assert refusal(owner.get(shop)) == (404, "not_found")
    choice = {"datasets": ["exports"], "databases": ["shop", "gone"]}
    assert refusal(intern.put(f"{team.url}/sources", json=choice)) == (403, "forbidden")
    [dataset] = owner.put(f"{team.url}/sources", json=choice).json()["datasets"]
    assert dataset == {"name": "exports", "chosen": True, "description": "Yearly exports."} | {
        "files": 1,
        "size": 4,
        "patterns": ["2025.csv"],
    }
    assert intern.get(f"{team.url}/sources").json()["datasets"] == []
    tables = intern.get(shop).json()["tables"]
    assert [each["name"] for each in tables[:2]] == ["orders", "t00"]
    assert tables[0]["columns"] == [{"name": "id", "type": "INTEGER", "description": "The order's number."}]
    assert tables[20]["columns"] is None
    assert intern.get(shop, params={"table": "t19"}).json()["tables"][0]["columns"][0]["name"] == "a"
    assert refusal(intern.get(shop, params={"table": "pay"})) == (404, "not_found")
    assert owner.get(shop, params={"table": "pay"}).is_success
    assert '"sql_schema"' in (server.home / "audit.jsonl").read_text()
    assert refusal(team.join(role="no_sql").get(shop)) == (403, "forbidden")
    broken = owner.get(f"{team.url}/databases/gone")
    assert refusal(broken) == (503, "unavailable")
    assert str(server.sources) not in broken.text
