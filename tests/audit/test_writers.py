"""Threads, processes, kills, full disks and rotation leave a chain that verifies."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.audit import AuditError, locking, writing
from support import eventually

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")

PRELUDE = """
import os, signal, sys, threading
from fumehood import Policy
from fumehood.audit import AuditError, AuditTrail
from fumehood.policy.caller import Caller
trail = AuditTrail(Policy(audit={"path": sys.argv[1]}), Caller("child"), lambda value: value)
"""


@pytest.fixture
def start(path):
    children = []

    def run(code):
        command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code), str(path)]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield run
    for child in children:
        with child:
            child.kill()


def test_threads_and_processes_share_a_log_that_is_being_rotated(start, trail, path, check):
    code = """
        stop = threading.Thread(target=sys.stdin.read); stop.start()
        trail.record("tool"); count = 1; print(flush=True)
        while stop.is_alive():
            trail.record("tool"); count += 1; stop.join(0.0002)
        print(count)
    """
    children = [start(code) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    for turn in range(3):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: trail.record("tool", number=number), range(200)))
        eventually(lambda turn=turn: moved(path, path.with_suffix(f".{turn}")))
    written = 600 + sum(int(child.communicate()[0]) for child in children)
    found = [check(file) for file in path.parent.iterdir()]
    assert {(each.problem, each.torn) for each in found} == {(None, 0)}
    assert sum(each.records for each in found) == written


def moved(path, target):
    try:
        return path.rename(target)
    except PermissionError:  # Windows, during a write.
        return None


@posix
def test_a_child_forked_while_another_thread_writes(start, check):
    child = start("""
        writer = threading.Thread(target=lambda: [trail.record("tool") for _ in range(2000)]); writer.start()
        for _ in range(10):
            if not os.fork():
                signal.alarm(20); trail.record("tool"); os._exit(0)
        assert not any(os.wait()[1] for _ in range(10))
    """)
    assert child.wait(60) == 0
    assert (check().problem, check().records) == (None, 2010)


@posix
def test_a_full_disk_and_a_kill_in_mid_write(start, trail, path, check):
    """A limit on file size makes the kernel stop a write half way, as a full disk does."""
    child = start("""
        import resource
        def allow(more):
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sys.argv[1]) + more, -1))
        trail.record("tool"); allow(40)
        try:
            trail.record("tool")
        except AuditError as error:
            print(error, flush=True)
        allow(10_000); trail.record("tool"); allow(100)
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        trail.record("tool")
    """)
    assert f"Cannot write the audit log {path}: File too large" in child.communicate()[0]
    assert child.returncode == -signal.SIGKILL
    left = path.read_bytes()
    assert (check().problem, check().torn_lines) == (None, [2, 5])
    trail.record("tool")
    assert path.read_bytes().startswith(left)
    assert (check().problem, check().torn_lines, check().records) == (None, [2, 5], 5)


def test_a_write_can_stop_at_any_byte_and_so_can_its_repair(trail, path, check):
    trail.record("tool", arguments="销")
    first = path.read_bytes()
    for before in (b"", first + first[:30]):
        path.write_bytes(before)
        trail.record("tool", arguments="销")
        whole = path.read_bytes()
        for end in range(len(before), len(whole)):
            path.write_bytes(whole[:end])
            assert check().problem is None, end
            trail.record("close")
            assert check().problem is None, end
            assert path.read_bytes().startswith(whole[:end])


def test_zeros_left_by_a_power_cut_count_as_a_torn_line(trail, path, check):
    trail.record("tool")
    path.write_bytes(path.read_bytes() + bytes(70_000))
    trail.record("tool")
    assert (check().problem, check().torn_lines) == (None, [2])


def test_a_record_made_during_another_does_not_deadlock(trail, records, check, monkeypatch):
    """This happens when the garbage collector closes a forgotten sandbox."""
    lock, pending = locking.lock, ["close"]
    monkeypatch.setattr(locking, "lock", lambda file: (lock(file), pending and trail.record(pending.pop())))
    trail.record("tool")
    assert [record["kind"] for record in records()] == ["tool", "close"]
    assert check().problem is None


def test_the_tail_is_read_only_after_another_writer(trail, monkeypatch):
    trail.record("tool")
    monkeypatch.setattr(writing, "_read_tail", lambda *_: pytest.fail("it was read"))
    trail.record("tool")


def test_a_lock_that_is_never_released_is_an_error(trail, path, monkeypatch):
    trail.record("tool")
    monkeypatch.setattr(locking, "TIMEOUT_SECONDS", 0.01)
    with path.open("rb") as holder, pytest.raises(AuditError, match="another process keeps it locked"):
        locking.lock(holder.fileno())
        trail.record("tool")


def test_another_kind_of_file_is_left_alone(trail, path, make_trail):
    path.parent.mkdir()
    path.write_text("region,units\nnorth,3\n")
    with pytest.raises(AuditError, match="something other than audit records"):
        trail.record("tool")
    assert path.read_text() == "region,units\nnorth,3\n"
    for unwritable in (path / "below-a-file", path.parent, os.devnull):
        with pytest.raises(AuditError, match=r"set audit\.path"):
            make_trail(audit={"path": str(unwritable)}).record("tool")
