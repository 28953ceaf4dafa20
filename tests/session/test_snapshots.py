"""Who may load a snapshot, under which policy, and what a bad file gives."""

import asyncio
import json
import random
import zipfile

import pytest

from fumehood import FileError, Sandbox, Snapshot, ToolContext, UsageError
from fumehood_sandbox import paths
from support import ok, rewrite_snapshot


def salary() -> int:
    """Return a salary."""
    return 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "pay.csv").write_text("n\n1\n")
    (folder / "lake").mkdir()
    (folder / "lake" / "a.csv").write_text("n\n2\n")
    return folder


@pytest.fixture(scope="module")
def saved(make_policy, folder):
    """A second generation, which has itself called no tool and was offered none."""
    policy = make_policy(datasets={"lake": {"path": str(folder / "lake")}})
    with Sandbox(policy, files=[folder / "pay.csv"], tools=[salary], caller="ann") as box:
        ok(box, "x = tools.salary()")
        first = box.snapshot(folder / "first")
    with Sandbox(policy, snapshot=first, caller="ann") as box:
        return box.snapshot(folder / "second")


@pytest.fixture
def reopen(make_policy, folder, saved):
    def reopen(snapshot=saved, caller="ann", role=None, **sections):
        policy = make_policy(**{"datasets": {"lake": {"path": str(folder / "lake")}}} | sections)
        return Sandbox(policy, snapshot=snapshot, caller=caller, role=role)

    return reopen


def records(kind):
    lines = (paths.home() / "audit.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["kind"] == kind]


def test_a_change_that_withholds_nothing_is_allowed_and_a_fork_keeps_the_role(reopen, saved, tmp_path):
    assert isinstance(saved, Snapshot)
    roles = {"guest": {"limits": {"cell_timeout": 9}}}
    with reopen(role="guest", roles=roles) as box, box.fork() as other:
        assert ok(other, "x, open('pay.csv').read()").text == r"(7, 'n\n1\n')"
        size = asyncio.run(other.asnapshot(tmp_path / "third")).size
    assert [(each["caller"], each["role"]) for each in records("restore")] == [("ann", "guest")] * 2
    assert (records("snapshot")[-1]["name"], records("snapshot")[-1]["size"]) == ("third", size)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"caller": "bob"}, "it belongs to 'ann'"),
        ({"files": {"deny": ["pay.*"]}}, "its input pay.csv is denied"),
        ({"files": {"roots": []}}, "its input pay.csv is denied"),
        ({"tools": {"deny": ["salary"]}}, "it used salary, and it is denied now"),
        ({"tools": {"deny": ["run_code"]}}, "run_code is denied"),
        ({"privacy": {"redact": ["7"]}}, "privacy.redact has a new pattern"),
        ({"python": {"restricted": True}}, r"\[python\] is not as it was"),
        ({"datasets": {}}, r"it could read \[datasets.lake\]"),
        ({"files": {"deny": ["a.csv"]}}, r"\[files\] is not as it was"),
        ({"role": "guest", "roles": {"guest": {"datasets": {"allow": []}}}}, r"\[datasets.lake\]"),
    ],
)
def test_what_is_no_longer_allowed_does_not_come_back(reopen, change, why):
    with pytest.raises(FileError, match=f"second is denied: .*{why}"):
        reopen(**change)
    assert [each["what"] for each in records("denial")] == ["snapshot"]
    assert not records("start")


def test_a_file_that_is_no_snapshot_is_refused_before_a_sandbox_starts(reopen, saved, tmp_path):
    data, bad = saved.path.read_bytes(), tmp_path / "bad"
    for size in (0, *random.Random(1).sample(range(len(data)), 20)):
        bad.write_bytes(data[:size])
        with pytest.raises(FileError, match="bad is damaged, or is not a snapshot"):
            reopen(bad)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(bad, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    for path, message in [
        (bad, "is damaged"),
        (tmp_path / "missing", "There is no snapshot"),
        (tmp_path, "There is no snapshot"),
        (b"bytes", "needs the path of a file"),
        (rewrite_snapshot(saved, tmp_path / "later", version=2, owner=[]), "Upgrade fumehood"),
        (rewrite_snapshot(saved, tmp_path / "odd", permissions={}), "is damaged"),
        (
            rewrite_snapshot(saved, tmp_path / "up", inputs=[{"name": "../x", "size": 4}]),
            "cannot name a file",
        ),
    ]:
        with pytest.raises(UsageError, match=message):
            reopen(path)
    assert not (paths.home() / "audit.jsonl").exists()


def test_a_tool_cannot_take_a_snapshot_of_the_cell_that_waits_for_it(make_policy, tmp_path):
    def save(context: ToolContext) -> str:
        """Take a snapshot."""
        with pytest.raises(UsageError) as raised:
            context.sandbox.snapshot(tmp_path / "state")
        return str(raised.value)

    with Sandbox(make_policy(), tools=[save]) as box:
        assert "cannot take a snapshot" in ok(box, "tools.save()").text
