"""Datasets are mounted with no copy, and expose only what the file rules allow."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from fumehood import FileDeniedError, FileError, Policy, Sandbox, SandboxError, SandboxPool
from support import ok, run, sandbox_on, unconfined

TOP = "/mnt/datasets/sales"
READ_ALL = """
    import os
    for folder, folders, names in os.walk({top!r}):
        print(*folders)
        for name in names:
            try:
                print(name, os.read(os.open(os.path.join(folder, name), os.O_RDONLY | os.O_NONBLOCK), 99))
            except OSError as error:
                print(name, error.strerror)
"""


@pytest.fixture
def declare(backend, request):
    """Makes a folder of files, and returns its section. On Kubernetes a claim holds the same folder."""
    made = []

    def declare(folder, files=(), **settings):
        write(folder, dict(files))
        if backend == "kubernetes":
            from cluster.kubectl import claim_for

            made.append(claim := claim_for(folder if folder.is_dir() else folder.parent))
            name = claim.__enter__()
            settings["claim"] = name if folder.is_dir() else f"{name}/{folder.name}"
        return {"path": str(folder), **settings}

    yield declare
    for claim in made:
        claim.__exit__(None, None, None)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    for path in [folder, *folder.rglob("*")]:
        if not path.is_symlink():  # Writable to all, so that only the mount keeps code from writing.
            path.chmod(0o777 if path.is_dir() else 0o666)


def test_a_dataset_is_read_in_place_and_cannot_be_changed(open_box, declare, tmp_path):
    data, single = tmp_path / "data", tmp_path / "rates.csv"
    single.write_text("rate\n2\n")
    parts = {f"orders/year={year}/part-0.csv": f"n\n{year}\n" for year in (2024, 2025)}
    datasets = {"sales": declare(data, parts, description="One row an order."), "rates": declare(single)}
    box = open_box(datasets=datasets, files={"max_size": 1, "max_count": 1, "roots": []})
    query = f"""
        import duckdb
        duckdb.sql("SELECT sum(n * rate) FROM '{TOP}/orders/*/*.csv', '/mnt/datasets/rates/rates.csv'").fetchone()
    """
    result = ok(box, query)
    assert (result.text, result.files) == ("(8098,)", [])
    with (data / "orders/year=2025/part-0.csv").open("a") as file:
        file.write("1\n")
    assert ok(box, query).text == "(8100,)"

    changes = """
        import os
        old, new = {top!r} + "/orders/year=2024/part-0.csv", {top!r} + "/new"
        for change in "open(old, 'a')", "open(new, 'x')", "os.utime(old)", "os.mkdir(new + 'er')", "os.remove(old)":
            try:
                eval(change), print("changed")
            except OSError:
                pass
    """
    assert ok(box, changes.format(top=TOP)).stdout == ""
    assert "Datasets are read-only" in run(box, f"open('{TOP}/new', 'w')").for_model()
    assert unconfined(changes.format(top=str(data))).count("changed") == 5

    assert f"'{TOP}/orders/year=*/part-[0-9]*.csv' (2 files, 14 B)" in box.describe()
    assert "One row an order." in box.describe() and "2024" not in box.describe().partition(TOP)[2]
    log = Path(os.environ["FUMEHOOD_HOME"], "audit.jsonl").read_text().splitlines()
    records = [each for each in map(json.loads, log) if each["kind"] == "dataset"]
    assert [(each["name"], each["source"], each["files"]) for each in records] == [
        ("sales", str(data), 2),
        ("rates", str(single), 1),
    ]


def test_what_the_rules_deny_is_not_exposed_now_or_later(backend, declare, tmp_path, monkeypatch):
    data = tmp_path / "data"
    denied = [".env", "deep/er/id_rsa", "pay.xlsx", "hr/CANARY.csv", "home/keys", "inner/a.csv", "a b,c.key"]
    section = declare(data, {"open.csv": "public", **dict.fromkeys(denied, "CANARY")})
    monkeypatch.setenv("FUMEHOOD_HOME", str(data / "home"))
    (tmp_path / "outside").write_text("CANARY")
    for name, target in {
        "out": "../outside",
        "far": tmp_path / "outside",
        "in": ".env",
        "ok": "open.csv",
    }.items():
        (data / name).symlink_to(target)
    tables = {
        "sandbox": sandbox_on(backend),
        "files": {"deny": ["*.xlsx"]},
        "datasets.sales": section,
        "datasets.inner": {"path": "inner"},
        "roles.guest": {"files.deny": ["hr/"], "datasets.deny": ["inner"]},
    }
    lines = [
        line
        for name, keys in tables.items()
        for line in (f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()))
    ]
    write(data, {"policy.toml": "\n".join(["# CANARY", *lines])})
    os.link(data / "policy.toml", data / "alias.csv")
    os.mkfifo(data / "pipe")
    monkeypatch.chdir(data)  # A socket's path must be short.
    with socket.socket(socket.AF_UNIX) as listener, open(data / "pipe", "r+b", buffering=0) as pipe:
        listener.bind("socket"), listener.listen(), pipe.write(b"CANARY")
        os.chmod("socket", 0o777), os.chmod("pipe", 0o666)
        connects = (
            "import os, socket; os.chdir({!r}); print(socket.socket(socket.AF_UNIX).connect_ex('socket'))"
        )
        with Sandbox(Policy.load(data / "policy.toml"), role="guest") as box:
            seen = ok(box, READ_ALL.format(top=TOP)).stdout
            assert "CANARY" not in seen and "open.csv b'public'" in seen and "ok b'public'" in seen
            assert ok(box, connects.format(TOP)).stdout != "0\n"
            assert "pay" not in box.describe()
            assert "The file rules withhold" in run(box, f"open('{TOP}/pay.xlsx')").for_model()
            with pytest.raises(FileDeniedError, match="belongs to the dataset inner"):
                box.upload(data / "inner/a.csv")

            # Renaming a file over a covered one takes the cover off.
            write(data, {"later.pem": "CANARY", "draft": "CANARY"})
            (data / "draft").replace(data / ".env")
            if "datasets" not in box._session.runner.partial:
                seen = ok(box, READ_ALL.format(top=TOP)).stdout
                assert "CANARY" not in seen and "later.pem Permission denied" in seen
        assert unconfined(connects.format(str(data))) == "0\n"
        assert unconfined(READ_ALL.format(top=str(data))).count("CANARY") >= len(denied) + 7


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")
def test_a_mount_inside_a_dataset_is_covered(policy_for, declare, tmp_path):
    section = declare(data := tmp_path / "data", {"open.csv": "public", "other disk/under": ""})
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", data / "other disk"]).returncode:
        pytest.skip("this root cannot mount")
    try:
        write(data, {"other disk/a.csv": "CANARY"})
        with Sandbox(policy_for(datasets={"sales": section})) as box:
            assert "CANARY" not in ok(box, READ_ALL.format(top=TOP)).stdout
            assert not run(box, f"open('{TOP}/other disk/new', 'w')").ok
        assert "CANARY" in unconfined(READ_ALL.format(top=str(data)))
    finally:
        subprocess.run(["umount", "--lazy", data / "other disk"], check=True)


def test_a_pool_gives_each_role_its_own_view_as_it_is_now(policy_for, declare, tmp_path):
    data = tmp_path / "data"
    policy = policy_for(
        datasets={"sales": declare(data, {"a.csv": "first", "pay.csv": "CANARY"})},
        roles={"none": {"datasets": {"allow": []}}, "some": {"files": {"deny": ["pay.*"]}}},
    )
    with SandboxPool(policy, size=1) as pool:
        pool.wait_ready()
        with pool.acquire(role="none") as box:
            assert ok(box, "import os; os.path.exists('/mnt/datasets')").text == "False"
            assert "datasets" not in box.describe()
        with pool.acquire(role="some") as box:
            seen = ok(box, READ_ALL.format(top=TOP)).stdout
            assert "first" in seen and "CANARY" not in seen
        pool.wait_ready()
        write(data, {"b.csv": "second", ".env": "SECRET"})
        with pool.acquire() as box:
            result = ok(box, READ_ALL.format(top=TOP))
            assert all(word in result.stdout for word in ("first", "second", "CANARY"))
            assert "SECRET" not in result.stdout and (result.state, result.notes) == ("kept", [])


def test_a_live_dataset_shows_new_files_and_an_unreadable_file_is_reported(open_box, declare, tmp_path):
    section = declare(
        data := tmp_path / "data", {"a.csv": "first", "closed.csv": "", ".env": "CANARY"}, live=True
    )
    (data / "closed.csv").chmod(0)
    box = open_box(datasets={"sales": section})
    assert "may not read 'closed.csv'. Run chmod" in box._session.runner.partial["dataset sales"]
    write(data, {"b.csv": "second"})
    seen = ok(box, READ_ALL.format(top=TOP)).stdout
    assert "second" in seen and "CANARY" not in seen


def test_a_dataset_that_cannot_be_used_names_the_fix(open_box, declare, tmp_path, backend):
    section = declare(data := tmp_path / "data", {"a.csv": "1"})
    with pytest.raises(FileError, match=r"must see the data at datasets\.sales\.path"):
        open_box(datasets={"sales": section | {"path": str(tmp_path / "missing")}})
    if backend != "bubblewrap":
        # As when the server has an empty folder where the engine or the claim has the data.
        (empty := tmp_path / "empty").mkdir()
        with pytest.raises(SandboxError, match="is not what fumehood checked"):
            open_box(datasets={"sales": section | {"path": str(empty), "engine_path": str(data)}})
        with pytest.raises(SandboxError, match=r"engine_path|claim must be bound"):
            open_box(
                datasets={"sales": section | {"engine_path": str(tmp_path / "missing"), "claim": "missing"}}
            )
    (data / "a.csv").chmod(0)
    with pytest.raises(SandboxError, match=r"may not read 'a\.csv'\. Run chmod -R o\+rX"):
        open_box(datasets={"sales": section})
