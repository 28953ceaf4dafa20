"""Snapshots and forks as a whole. `test_snapshot_state.py` covers each kind of variable."""

import os
import threading
from unittest import mock

import pytest

from fumehood import FileError, Sandbox, SandboxPool, UsageError
from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import SnapshotError
from fumehood_sandbox.runtime.cancellation import CancellationToken
from support import rewrite_snapshot

SET_UP = """
import os, random
secret = random.random()
blob = os.urandom(9_000_000)
rows = open('sales.csv').read()
os.makedirs('out')
open('out/random.bin', 'wb').write(os.urandom(100_000))
numbers = (n for n in range(3))
"""
FACTS = "import zlib; secret, zlib.crc32(blob), rows, zlib.crc32(open('out/random.bin', 'rb').read())"


def run(session, code):
    return session.run(CellRequest(code), CallContext("program"))


@pytest.fixture(params=["pipe", "stream"])
def route(request, monkeypatch):
    """A remote engine or a pod has no named pipe in common with the host."""
    if request.param == "stream":
        monkeypatch.setattr(os, "mkfifo", mock.Mock(side_effect=OSError))


def test_a_snapshot_brings_back_variables_and_files(policy_for, tmp_path, route):
    (sales := tmp_path / "sales.csv").write_text("a,b\n1,2\n")
    with Sandbox(policy_for(), files=[sales]) as box:
        assert box.run(SET_UP).ok
        facts, content = box.run(FACTS).text, box.download("out/random.bin")
        saved = box.snapshot(tmp_path / "state.snapshot")
        after = box.run("next(numbers), os.listdir('/mnt/inputs')")
        assert (after.text, after.notes, after.files) == ("(0, ['sales.csv'])", [], [])
    assert (saved.skipped, saved.size) == (["numbers"], saved.path.stat().st_size)
    assert saved.path.stat().st_mode & 0o077 == 0
    sales.unlink()

    with Sandbox(policy_for(), snapshot=saved) as box:
        assert [file.name for file in (*box.inputs, *box.outputs)] == ["sales.csv", "out/random.bin"]
        assert box.download("out/random.bin") == content
        first = box.run(FACTS)
        assert (first.text, first.state, first.files) == (facts, "kept", [])
        assert "numbers" in first.notes[0]
        assert box.run("1").notes == []
        assert "cell 5" in box.run("1 / 0").error.traceback.lower()
        assert box.run("os._exit(1)").state == "rolled_back"
        assert box.run(FACTS).text == facts


def test_a_fork_is_independent_and_comes_from_the_same_pool(policy_for):
    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    with SandboxPool(policy_for(), size=1, max_sandboxes=2) as pool, pool.acquire(tools=[double]) as box:
        box.upload(b"old", name="data.txt")
        box.upload(b"kept", name="other.txt")
        box.run("import os; xs = [1]; os.remove('data.txt'); open('data.txt', 'w').write('new')")
        with box.fork() as other:
            assert pool.counts()["in_use"] == 2
            assert other.run("xs.append(tools.double(2)); open('made', 'w').close(); xs").text == "[1, 4]"
            assert other.run("open('data.txt').read(), open('other.txt').read()").text == "('new', 'kept')"
            assert box.run("xs, os.path.exists('made')").text == "([1], False)"
            box.close()
            assert other.run("xs, open('other.txt').read()").text == "([1, 4], 'kept')"


def test_a_snapshot_that_fails_costs_neither_the_state_nor_the_older_file(policy_for, tmp_path, route):
    path, cancel = tmp_path / "state.snapshot", CancellationToken()
    hostile = "class Odd:\n    def __reduce__(self):\n        {}\nodd = Odd()"
    with Session(policy_for()) as session:
        run(session, "import os, time; x = 1")
        older = session.snapshot(path).path.read_bytes()
        run(session, "x = 2; big = os.urandom(20_000_000)")
        with pytest.raises(SnapshotError, match="larger than"):
            session.snapshot(path, max_size=2**20)
        with pytest.raises(SnapshotError, match="Check its folder"):
            session.snapshot(tmp_path / "missing" / "state.snapshot")

        run(session, hostile.format("time.sleep(30)"))
        threading.Timer(0.5, cancel.set).start()
        with pytest.raises(SnapshotError, match="cancelled"):
            session.snapshot(path, cancel=cancel)
        result = run(session, hostile.format("os._exit(3)"))
        assert (result.state, result.notes) == ("kept", [])

        with pytest.raises(SnapshotError, match="could not be saved"):
            session.snapshot(path)
        result = run(session, "x, len(big)")
        assert (result.text, result.state) == ("(2, 20000000)", "rolled_back")
        assert "during a snapshot" in result.notes[0]
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == older


def test_a_damaged_snapshot_is_refused_and_leaves_a_clean_sandbox(policy_for, tmp_path, route):
    with Sandbox(policy_for()) as box:
        box.run("import os; x = 1; blob = os.urandom(3_000_000); open('f', 'wb').write(os.urandom(200_000))")
        saved = box.snapshot(tmp_path / "good")
    data = saved.path.read_bytes()
    with Session(policy_for()) as session:
        for at in (100, 2_000_000, len(data) - 100_000):  # The pickle's start, the blob, and the file.
            (bad := tmp_path / "bad").write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            with pytest.raises(SnapshotError, match="bad is damaged"):
                session.restore(bad)
        result = run(session, "import os; 'x' in globals(), os.listdir()")
        assert (result.text, result.state, result.notes) == ("(False, [])", "kept", [])


def test_other_libraries_are_named_and_the_files_can_still_come_back(policy_for, tmp_path):
    with Sandbox(policy_for()) as box:
        box.upload(b"in", name="in.txt")
        box.run("x = 1; open('out.txt', 'w').write('out')")
        saved = box.snapshot(tmp_path / "good")
    old = rewrite_snapshot(saved, tmp_path / "old", libraries={"pandas": "0.25.0"})
    with Session(policy_for()) as session:
        with pytest.raises(FileError, match=r"other libraries: pandas 0\.25\.0, where this sandbox has \d"):
            session.restore(old)
        session.restore(old, with_variables=False)
        result = run(session, "'x' in globals(), open('in.txt').read(), open('out.txt').read()")
        assert result.text == "(False, 'in', 'out')"
        with pytest.raises(UsageError, match="before the first cell"):
            session.restore(saved)


def test_a_large_state_needs_no_second_copy(policy_for, tmp_path):
    policy = policy_for(limits={"memory": "450MiB"})
    with Sandbox(policy) as box:
        assert box.run("import numpy as np; a = np.arange(36_000_000)").ok
        saved = box.snapshot(tmp_path / "large")
    with Sandbox(policy, snapshot=saved) as box:
        assert box.run("int(a[-1]), a.flags.writeable").text == "(35999999, True)"
    saved.path.unlink()
