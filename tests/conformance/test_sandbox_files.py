"""Reading and changing a sandbox's files from outside, beside its cells."""

import errno
import hashlib
import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import FileDeniedError, Sandbox
from fumehood.audit import log_path
from fumehood.session.files import SandboxFileError, SandboxFiles
from support import eventually, ok


class Stream:
    """Content whose size is not known ahead. It may fail after its last piece."""

    def __init__(self, pieces, error=None):
        self.pieces, self.error = iter(pieces), error

    def read(self, _):
        piece = next(self.pieces, b"")
        if self.error and not piece:
            raise self.error
        return piece


def files_of(box):
    return SandboxFiles(box._session)


def write(box, path, content):
    return files_of(box).write(path, io.BytesIO(content))


def read(box, path):
    with files_of(box).open(path) as file:
        return file.read()


def failure(action, *arguments):
    with pytest.raises(SandboxFileError) as caught:
        action(*arguments)
    return caught.value.errno


def outputs(box):
    return {file.name: box.download(file.name) for file in box.outputs}


def test_files_are_written_listed_moved_and_removed(open_box):
    box = open_box()
    files, runner = files_of(box), box._session.runner
    entry = write(box, "/home/user/a/b/一.txt", b"one")
    assert (entry.name, entry.path, entry.size, entry.is_folder) == (
        "一.txt",
        "/home/user/a/b/一.txt",
        3,
        False,
    )
    assert outputs(box) == {"a/b/一.txt": b"one"}
    assert ok(box, "1").files == []
    assert [file.name for file in ok(box, "open('a/b/一.txt', 'a').write('+')").files] == ["a/b/一.txt"]
    assert read(box, "a/b/一.txt") == b"one+"

    revision = runner.revision
    assert files.make_dir("a/empty").is_folder and runner.revision > revision
    assert [each.name for each in files.list("a")] == ["b", "empty"]
    assert [each.path for each in files.list(".", 3)][-2:] == ["/mnt/data/a/b/一.txt", "/mnt/data/a/empty"]
    assert files.move("a", "c/d").is_folder
    assert outputs(box) == {"c/d/b/一.txt": b"one+"}
    files.move("c/d/b/一.txt", "/tmp/away")
    assert (outputs(box), read(box, "/tmp/away")) == ({}, b"one+")
    write(box, "c/nothing", b"")
    assert outputs(box) == {"c/nothing": b""}
    files.remove("c")
    assert (files.list("."), box.outputs) == ([], [])

    write(box, "file", b"kept")
    assert failure(files.stat, "c") == failure(files.remove, "c") == failure(files.open, "c") == errno.ENOENT
    assert failure(files.make_dir, "file") == errno.EEXIST
    assert failure(files.list, "file") == failure(write, box, "file/below", b"") == errno.ENOTDIR
    assert failure(files.open, ".") == failure(write, box, ".", b"") == errno.EISDIR
    for path in ("a\0", "a\\b", "\ud800", "x" * 5000):
        assert failure(write, box, path, b"") == errno.EINVAL
    for path in ("/", "/mnt", "/mnt/data", "/home/user", "/etc/passwd"):
        failure(files.remove, path)
    failure(write, box, "/usr/new", b"")
    assert read(box, "file") == b"kept"


def test_files_work_while_a_cell_runs_and_are_not_its_own(open_box):
    box = open_box()
    code = "import os, time\nopen('mine', 'w').write('1')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    with ThreadPoolExecutor(21) as threads:
        cell = threads.submit(box.run, code)
        eventually(lambda: files_of(box).list("."))
        list(threads.map(lambda n: write(box, f"many/{n}", b"%d" % n), range(40)))
        write(box, "go", b"")
    assert [file.name for file in cell.result().files] == ["mine"]
    assert len(box.outputs) == 42 and box.download("many/39") == b"39"


def test_a_replaced_input_stays_replaced(open_box, policy_for, tmp_path):
    box = open_box()
    for name in ("data", "gone", "folder/moved", "place/below"):
        box.upload(b"old", name=name)
    files = files_of(box)
    assert (files.stat("data").size, files.stat("data").link_target, read(box, "data")) == (3, None, b"old")
    write(box, "data", b"newer")
    files.remove("gone")
    files.move("folder", "elsewhere")
    files.remove("place")
    write(box, "place", b"a file")
    expected = {"data": b"newer", "elsewhere/moved": b"old", "place": b"a file"}
    assert outputs(box) == expected
    with box.fork() as fork, Sandbox(policy_for(), snapshot=box.snapshot(tmp_path / "state")) as woken:
        for other in (fork, woken):
            assert outputs(other) == expected
            assert ok(other, "open('/mnt/inputs/data').read()").text == "'old'"
            assert [each.name for each in files_of(other).list(".")] == ["data", "elsewhere", "place"]
    box._session.runner.process.close()
    eventually(lambda: box._session.runner.has_ended)
    assert {name: read(box, name) for name in expected} == expected


def test_a_large_file_is_never_whole_in_the_hosts_memory(box):
    piece, digest = bytes(range(256)) * 1024, hashlib.sha256()
    write(box, "large", b"")
    tracemalloc.start()
    try:
        files_of(box).write("large", Stream([piece] * 128))
        with files_of(box).open("large") as file:
            ok(box, "import time; time.sleep(0.3)")  # Time enough to send it all, if nothing held it back.
            while data := file.read(2**16):
                digest.update(data)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
    assert digest.digest() == hashlib.sha256(piece * 128).digest()
    for _ in range(20):  # More than may be open at once.
        files_of(box).open("large").close()
    files_of(box).remove("large")


def test_a_failed_write_leaves_the_old_file(open_box):
    box = open_box(limits={"disk": "4MiB"})
    write(box, "file", b"old")
    with pytest.raises(SandboxFileError, match=r"limits\.disk") as caught:
        write(box, "file", bytes(8 * 2**20))
    assert caught.value.errno == errno.ENOSPC
    with pytest.raises(ConnectionError):
        files_of(box).write("file", Stream([b"new"], ConnectionError()))
    assert (read(box, "file"), outputs(box)) == (b"old", {"file": b"old"})
    assert ok(box, "import os; os.listdir()").text == "['file']"


def test_odd_files_hang_nothing(open_box):
    box = open_box()
    files = files_of(box)
    ok(
        box,
        """
        import os
        os.mkfifo('fifo'); os.symlink('loop', 'loop'); os.symlink('.', 'here'); os.symlink('/proc/1/environ', 'spy')
        open(b'\\xff\\n', 'w').close(); os.utime('fifo', (2**40, 2**40))
        open('/tmp/sparse', 'w').truncate(2**40)
        os.mkdir('/tmp/wide'); os.chdir('/tmp/wide')
        for n in range(10_000): open(f'{n:0250}', 'w').close()
        os.chdir('/tmp')
        for _ in range(3000): os.mkdir('d'); os.chdir('d')
        os.chdir('/mnt/data')
        """,
    )
    assert failure(files.open, "fifo") == failure(files.open, "/dev/zero") == errno.EINVAL
    assert failure(files.open, "loop") == errno.ELOOP
    assert failure(files.open, "/tmp/sparse") == errno.EFBIG
    assert len(read(box, "/proc/self/pagemap")) == 2**20
    # Only the supervisor may read this.
    assert failure(files.open, "spy") == errno.EACCES and b"PATH" in read(box, "/proc/self/environ")
    listed = {each.name: each.link_target for each in files.list(".", 100)}
    assert listed == {"fifo": None, "here": ".", "loop": "loop", "spy": "/proc/1/environ", "?\n": None}
    assert failure(files.list, "/tmp/wide") == failure(files.list, "/tmp/d", 10**9) == errno.E2BIG
    files.remove("/tmp/d")
    assert failure(files.stat, "/tmp/d") == errno.ENOENT
    write(box, "fifo", b"plain")
    assert read(box, "here/fifo") == b"plain"


def test_writes_pass_the_file_rules_and_are_audited(open_box):
    box = open_box(files={"deny": ["private"], "max_size": 10, "max_total_size": 15, "max_count": 3})
    files = files_of(box)
    ok(box, "import os; os.mkdir('private'); os.symlink('private', 'public')")
    write(box, "a", bytes(10))
    write(box, "a", bytes(10))
    for path, content, rule in [
        (".env", [], "secrets"),
        ("/tmp/id_rsa", [], "secrets"),
        ("public/x", [], "files.deny"),
        ("a", [bytes(6)] * 2, "files.max_size"),
        ("b", [bytes(6)], "files.max_total_size"),
    ]:
        with pytest.raises(FileDeniedError, match=rule):
            files.write(path, Stream(content))
    write(box, "b", b"")
    write(box, "c", b"")
    with pytest.raises(FileDeniedError, match="max_count"):
        write(box, "d", b"")
    assert read(box, "/home/user/a") == bytes(10)
    files.move("b", "d")
    files.remove("d")
    records = map(json.loads, log_path(box._session.policy).read_text().splitlines())
    assert [(each["kind"], each["name"]) for each in records if "name" in each] == [
        *[("input", name) for name in "aabc"],
        *[("download", "a"), ("move", "d"), ("deletion", "d")],
    ]


def test_a_caller_who_may_not_run_code_reaches_only_the_working_folder(open_box, box):
    denied = open_box(tools={"deny": ["run_code"]})
    denied.upload(b"input", name="in")
    write(denied, "/home/user/out", b"written")
    assert (read(denied, "in"), read(denied, "out")) == (b"input", b"written")
    assert failure(files_of(denied).open, "/etc/passwd") == errno.EACCES and read(box, "/etc/passwd")
    assert failure(files_of(denied).list, "/mnt") == failure(write, denied, "/tmp/a", b"") == errno.EACCES
