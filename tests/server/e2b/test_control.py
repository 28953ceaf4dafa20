"""Creating, finding, copying and killing sandboxes with E2B's SDKs."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import e2b
import pytest
from e2b import SandboxException, SandboxNotFoundException, SandboxQuery, SandboxState


def ids(paginator):
    return [each.sandbox_id for each in paginator.next_items()]


@pytest.mark.works("e2b.Sandbox.create", "e2b.Sandbox.kill", "e2b.Sandbox.is_running")
def test_a_sandbox_runs_until_it_is_killed(Sandbox, client, value):
    with Sandbox.create(envs={"REGION": "东 $x"}) as sandbox:
        assert sandbox.is_running()
        assert value(client, sandbox, "import os; print(os.environ['REGION'])") == "东 $x"
    assert not sandbox.is_running()
    assert sandbox.kill() is False
    assert client.get("/v1/sandboxes").json() == {"sandboxes": []}
    for call in (sandbox.get_info, sandbox.connect, sandbox.pause, sandbox.fork, sandbox.create_snapshot):
        with pytest.raises(SandboxNotFoundException):
            call()


@pytest.mark.works("e2b.Sandbox.get_info", "e2b.Sandbox.connect", "e2b.Sandbox.set_timeout")
def test_set_timeout_sets_the_end_and_connect_only_puts_it_off(Sandbox):
    sandbox = Sandbox.create(timeout=1000, metadata={"job": "7"}, cpu_count=1, memory_mb=512)
    info = sandbox.get_info()
    assert (info.state, info.metadata, info.template_id) == ("running", {"job": "7"}, "code-interpreter-v1")
    assert (info.cpu_count, info.memory_mb, info.allow_internet_access) == (2, 2048, False)
    assert round((info.end_at - info.started_at).total_seconds()) == 1000
    assert Sandbox.connect(sandbox.sandbox_id, timeout=500).is_running()
    assert sandbox.get_info().end_at == info.end_at
    sandbox.set_timeout(500)
    assert sandbox.get_info().end_at < info.end_at
    sandbox.connect(timeout=2000)
    assert sandbox.get_info().end_at > info.end_at


@pytest.mark.works("e2b.Sandbox.list", "e2b.SandboxPaginator.next_items")
def test_listing_with_filters_and_pages(Sandbox, client):
    odd = {"a b&=%20": "c+ü", "empty": ""}
    client.post("/v1/sandboxes")  # This one is not E2B's.
    first, second = Sandbox.create(metadata=odd | {"n": "1"}), Sandbox.create("base", metadata={"n": "2"})
    between, third = datetime.now(UTC), Sandbox.create(metadata=odd)
    second.pause()
    one, two, three = (each.sandbox_id for each in (first, second, third))
    assert ids(Sandbox.list()) == [three, two, one]
    assert ids(Sandbox.list(SandboxQuery(metadata=odd), order="asc")) == [one, three]
    assert ids(Sandbox.list(SandboxQuery(metadata=odd | {"n": "2"}))) == []
    assert ids(Sandbox.list(SandboxQuery(state=[SandboxState.PAUSED]))) == [two]
    assert ids(Sandbox.list(SandboxQuery(template="base"))) == [two]
    assert ids(Sandbox.list(SandboxQuery(started_after=between))) == [three]
    pages = Sandbox.list(limit=2)
    assert (ids(pages), pages.has_next) == ([three, two], True)
    second.kill()
    assert (ids(pages), pages.has_next) == ([one], False)


@pytest.mark.works("e2b.Sandbox.fork", note="Commands that are running are not copied.")
def test_forks_are_independent(sandbox, client, value):
    value(client, sandbox, "x = [1]; open('a.txt', 'w').write('kept')")
    first, second = sandbox.fork(count=2, timeout=900)
    value(client, first, "x.append(2)")
    sandbox.kill()
    assert [value(client, each, "print(x, open('a.txt').read())") for each in (first, second)] == [
        "[1, 2] kept",
        "[1] kept",
    ]
    info = second.get_info()
    assert second.is_running() and round((info.end_at - info.started_at).total_seconds()) == 900


@pytest.mark.works(
    "e2b.Sandbox.create_snapshot",
    "e2b.Sandbox.list_snapshots",
    "e2b.Sandbox.delete_snapshot",
    "e2b.SnapshotPaginator.next_items",
)
def test_a_snapshot_serves_as_a_template(Sandbox, sandbox, client, value):
    value(client, sandbox, "x = 1")
    plain = sandbox.create_snapshot()
    value(client, sandbox, "x = 2")
    named = sandbox.create_snapshot("prepared")
    assert (plain.names, named.names) == ([], ["prepared"])
    assert sandbox.list_snapshots().next_items() == [named, plain]
    assert Sandbox.list_snapshots(name="prepared").next_items() == [named]
    sandbox.kill()
    copies = [Sandbox.create(template) for template in (plain.snapshot_id, "prepared")]
    assert [value(client, each, "print(x)") for each in copies] == ["1", "2"]
    assert copies[0].list_snapshots().next_items() == []
    assert [Sandbox.delete_snapshot(plain.snapshot_id) for _ in range(2)] == [True, False]
    assert Sandbox.delete_snapshot("prepared")
    assert client.get("/v1/snapshots").json() == {"snapshots": []}


@pytest.mark.works("e2b.Sandbox.get_metrics", note="The list is always empty, since no samples are taken.")
def test_there_are_no_metrics(sandbox):
    assert sandbox.get_metrics() == []


def test_a_repeated_idempotency_key_opens_one_sandbox(client):
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(lambda key: e2b.Sandbox.create(idempotency_key=key), ["a", "a", "b"]))
    assert made[0].sandbox_id == made[1].sandbox_id != made[2].sandbox_id
    assert all(each.is_running() for each in made)


def test_bad_input_names_its_fix_and_opens_nothing(client):
    cases = [
        ({"metadata": {"a": "x" * 20_000}}, "metadata.*16 KiB"),
        ({"metadata": {"a": 1}}, "metadata.a.*string"),
        ({"timeout": -1}, "timeout"),
        ({"envs": {"A=B": "c"}}, "cannot name an environment variable"),
        ({"cpu_count": 64}, "limits.cpus"),
        ({"memory_mb": 65536}, "limits.memory"),
    ]
    for options, message in cases:
        with pytest.raises(SandboxException, match=f"400: .*{message}"):
            e2b.Sandbox.create(**options)
    body, kind = rb'{"metadata": {"a": "\ud800"}}', {"Content-Type": "application/json"}
    assert client.post("/e2b/v2/sandboxes", content=body, headers=kind).status_code == 400
    assert client.get("/v1/sandboxes").json() == {"sandboxes": []}


def test_the_routes_are_not_in_the_schema(client):
    assert not [path for path in client.get("/v1/openapi.json").json()["paths"] if "e2b" in path]
