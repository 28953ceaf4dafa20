"""OpenAI's files and containers, through its SDK."""

import asyncio
import json
import os
import time

import httpx2
import openai
import pytest

from fumehood.server.openai import container_routes, file_routes

SALES = ("sales.csv", b"region,amount\neast,1\nwest,2\n")


@pytest.fixture(scope="module")
def server(make_server):
    roles = {
        "intern": {
            "files": {"deny": ["*.xlsx"]},
            "quotas": {"sandboxes": 2, "upload": "1MiB", "storage": "2MiB"},
        }
    }
    with make_server(roles=roles) as server:
        yield server


@pytest.fixture
def client(connect, server):
    return connect(server)


def run(client, container, code):
    """Run a cell in the container, through the server's own API."""
    url = client.base_url.join(f"/v1/sandboxes/sb_{container.id.removeprefix('cntr_')}/run")
    headers = {"Authorization": f"Bearer {client.api_key}"}
    result = httpx2.post(url, json={"code": code}, headers=headers, trust_env=False, timeout=120).json()
    assert result["ok"], result
    return result["text"]


def contents(client, container):
    files = client.containers.files
    return {
        file.path: files.content.retrieve(file.id, container_id=container.id).read()
        for file in files.list(container.id)
    }


def audited(server, **fields):
    records = map(json.loads, (server.home / "audit.jsonl").read_text("utf-8").splitlines())
    return [record for record in records if fields.items() <= record.items()]


@pytest.mark.works(
    "openai.files.create",
    note="A file lasts for `server.retention` at most. The purposes of batches and fine-tuning are refused.",
)
@pytest.mark.works("openai.files.retrieve", "openai.files.content", "openai.files.retrieve_content")
@pytest.mark.works("openai.files.wait_for_processing", "openai.files.delete")
def test_a_file_is_stored_read_and_deleted(client, server):
    content = "地区,金额\n华东,1\n".encode()
    file = client.files.create(file=("C:\\报表/销售 2025.csv", content), purpose="user_data")
    assert (file.filename, file.bytes, file.purpose) == ("销售 2025.csv", len(content), "user_data")
    assert client.files.retrieve(file.id) == client.files.wait_for_processing(file.id) == file
    assert client.files.content(file.id).read() == content
    with pytest.deprecated_call():
        assert client.files.retrieve_content(file.id) == content.decode()
    assert client.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError, match="Upload it again"):
        client.files.retrieve(file.id)
    assert not [
        path for path in server.home.glob("contents/?*") if path.is_file() and path.read_bytes() == content
    ]
    kinds = [record["kind"] for record in audited(server, file=file.id)]
    assert kinds == ["input", "download", "download", "deletion"]
    with pytest.raises(openai.BadRequestError, match="purpose"):
        client.files.create(file=SALES, purpose="fine-tune")


@pytest.mark.works("openai.files.list")
def test_files_are_listed_in_pages(client):
    purposes = ["assistants", "user_data", "user_data", "user_data", "user_data"]
    ids = [client.files.create(file=SALES, purpose=purpose).id for purpose in purposes]
    assert [file.id for file in client.files.list(limit=2)] == ids[::-1]
    assert [file.id for file in client.files.list(limit=3, order="asc", purpose="user_data")] == ids[1:]
    for file in client.files.list():
        client.files.delete(file.id)
    assert not client.files.list().data


def test_a_file_expires(client):
    file = client.files.create(
        file=SALES, purpose="user_data", expires_after={"anchor": "created_at", "seconds": 1}
    )
    assert file.expires_at - file.created_at <= 1
    time.sleep(1.1)
    with pytest.raises(openai.NotFoundError):
        client.files.content(file.id)


@pytest.mark.works(
    "openai.containers.create",
    note="Without `expires_after` an idle container only sleeps. Network access and skills are refused.",
)
@pytest.mark.works("openai.containers.retrieve", "openai.containers.list", "openai.containers.delete")
def test_a_container_starts_with_its_files(client):
    first, same_name = (
        client.files.create(file=("a.csv", text), purpose="user_data") for text in (b"1", b"2")
    )
    container = client.containers.create(
        name="work", file_ids=[first.id, same_name.id, first.id], memory_limit="1g"
    )
    other = client.containers.create(name="other")
    assert contents(client, container) == {"/mnt/data/a.csv": b"1", f"/mnt/data/{same_name.id}-a.csv": b"2"}
    assert client.containers.retrieve(container.id).status == "running"
    assert [each.name for each in client.containers.list(limit=1)] == ["other", "work"]
    assert [each.id for each in client.containers.list(name="other")] == [other.id]
    client.containers.delete(container.id)
    with pytest.raises(openai.NotFoundError, match="Create a new one"):
        client.containers.retrieve(container.id)


@pytest.mark.works(
    "openai.containers.files.create", note="A file keeps its name, and replaces one of the same name."
)
@pytest.mark.works("openai.containers.files.list", "openai.containers.files.retrieve")
@pytest.mark.works("openai.containers.files.delete", "openai.containers.files.content.retrieve")
def test_code_changes_and_writes_a_containers_files(client):
    container, files = client.containers.create(name="work"), client.containers.files
    sent = files.create(container.id, file=SALES)
    copied = files.create(
        container.id, file_id=client.files.create(file=("b.txt", b"b"), purpose="user_data").id
    )
    run(client, container, f"print('x', file=open({sent.path!r}, 'a')); open('made.txt', 'w').write('m')")
    sources = {file.path: file.source for file in files.list(container.id, limit=1)}
    assert sources == {sent.path: "user", copied.path: "user", "/mnt/data/made.txt": "assistant"}
    assert files.retrieve(sent.id, container_id=container.id).bytes == sent.bytes + 2
    files.delete(copied.id, container_id=container.id)
    files.create(container.id, file=("made.txt", b"new"))
    assert contents(client, container) == {sent.path: SALES[1] + b"x\n", "/mnt/data/made.txt": b"new"}
    assert run(client, container, "import os; sorted(os.listdir())") == "['made.txt', 'sales.csv']"
    with pytest.raises(openai.NotFoundError, match="List its files"):
        files.retrieve(copied.id, container_id=container.id)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"network_policy": {"type": "allowlist", "allowed_domains": ["localhost"]}}, "always offline"),
        ({"skills": [{"type": "skill_reference", "skill_id": "a"}]}, "does not offer skills"),
        ({"memory_limit": "64g"}, "limits.memory"),
        ({"file_ids": ["file-0"]}, "no file"),
    ],
)
def test_a_refused_container_leaves_nothing(client, asked, said):
    with pytest.raises(openai.APIStatusError, match=said):
        client.containers.create(name="work", **asked)
    assert not client.containers.list().data


def test_the_rest_of_the_api_is_refused_by_name(client):
    with pytest.raises(openai.BadRequestError, match="does not offer POST /openai/v1/chat/completions"):
        client.chat.completions.create(model="any", messages=[])


def test_idle_containers_make_way_for_new_ones(connect, server):
    client = connect(server, role="intern")
    first = client.containers.create(name="first")
    run(client, first, "kept = 7")
    for _ in range(2):
        client.containers.create(name="later")
    assert run(client, first, "kept") == "7"


def test_the_roles_rules_and_quotas_hold(connect, server):
    client = connect(server, role="intern")
    container = client.containers.create(name="work")
    uploads = [
        lambda file: client.files.create(file=file, purpose="user_data"),
        lambda file: client.containers.files.create(container.id, file=file),
    ]
    for upload in uploads:
        with pytest.raises(openai.PermissionDeniedError, match=r"roles\.intern\.files\.deny"):
            upload(("pay.xlsx", b"1"))
        with pytest.raises(openai.APIStatusError, match=r"roles\.intern\.quotas\.upload"):
            upload(("large.csv", bytes(2**20 + 1)))
        upload(("fits.csv", bytes(800_000)))
    for upload in uploads:
        with pytest.raises(openai.APIStatusError, match=r"roles\.intern\.quotas\.storage"):
            upload(("more.csv", bytes(800_000)))


@pytest.mark.parametrize(
    "sent",
    [
        {"json": {"file": "x"}},
        {"content": b"[" * 100_000},
        {"files": {"other": ("a.csv", b"1")}, "data": {"purpose": "user_data"}},
        {"files": {"file": ("..", b"1")}, "data": {"purpose": "user_data"}},
        {"content": b"broken", "headers": {"Content-Type": "multipart/form-data; boundary=a"}},
        {"content": b"broken", "headers": {"Content-Type": "multipart/form-data"}},
    ],
)
def test_a_malformed_upload_is_refused(connect, server, sent):
    http = server.client(f"raw{time.monotonic_ns()}")
    container = connect(server, key=http.token).containers.create(name="work")
    for path in ("files", f"containers/{container.id}/files"):
        reply = http.post(f"/openai/v1/{path}", **sent)
        assert reply.status_code in (400, 415)
        assert reply.json()["error"]["type"] == "invalid_request_error"


def test_nobody_else_reaches_any_route(connect, server, client):
    file = client.files.create(file=SALES, purpose="user_data")
    container = client.containers.create(name="work", file_ids=[file.id])
    inside = client.containers.files.list(container.id).data[0]
    stranger, revoked = server.client("stranger"), server.client("revoked")
    server.revoke("revoked")
    for router, id in ((file_routes.router, file.id), (container_routes.router, container.id)):
        for route in router.routes:
            request = (*route.methods, route.path.format(id=id, file_id=inside.id))
            assert server.client().request(*request).status_code == 401
            assert revoked.request(*request).json()["error"]["type"] == "authentication_error"
            reply = stranger.request(*request, json={"file_id": file.id})
            assert reply.status_code == 404 if "{id}" in route.path else id not in reply.text
    with pytest.raises(openai.NotFoundError):
        connect(server).containers.create(name="theirs", file_ids=[file.id])
    assert contents(client, container) == {inside.path: SALES[1]}


def test_the_async_client_works(server):
    async def upload_and_read():
        options = {"api_key": server.key("async"), "http_client": httpx2.AsyncClient(trust_env=False)}
        async with openai.AsyncOpenAI(
            base_url=f"{server.url}/openai/v1", _strict_response_validation=True, **options
        ) as client:
            file = await client.files.create(file=SALES, purpose="assistants")
            container = await client.containers.create(name="work", file_ids=[file.id])
            return [each.bytes async for each in client.containers.files.list(container.id)]

    assert asyncio.run(upload_and_read()) == [len(SALES[1])]


def test_a_restart_keeps_what_has_not_expired(connect, make_server):
    with make_server() as server:
        client = connect(server)
        file = client.files.create(file=SALES, purpose="user_data")
        brief = {"anchor": "created_at", "seconds": 1}
        expired_file = client.files.create(file=("old.csv", b"old"), purpose="user_data", expires_after=brief)
        kept, expired = (
            client.containers.create(
                name=name, file_ids=[file.id], expires_after={"anchor": "last_active_at", "minutes": 20}
            )
            for name in ("kept", "expired")
        )
        server.stop()
        folder = server.home / "sandboxes" / expired.id.replace("cntr_", "sb_")
        os.utime(folder / "record.json", (time.time() - 21 * 60,) * 2)
        time.sleep(1)
        server.start()
        client = connect(server, key=client.api_key)
        assert [each.id for each in client.containers.list()] == [kept.id]
        assert [each.source for each in client.containers.files.list(kept.id)] == ["user"]
        assert client.files.content(file.id).read() == SALES[1]
        assert not folder.exists()
        assert audited(server, kind="deletion", file=expired_file.id, reason="retention")
