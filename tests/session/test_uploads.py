"""Uploads that code can change, and that a later upload can replace."""

import asyncio

import pytest

from fumehood import FileError, Sandbox
from fumehood_sandbox.result import File
from support import ok


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy(files={"deny": ["**/hr/**"]})) as box:
        yield box


def test_code_can_change_one_and_an_upload_can_replace_it(box):
    assert box.upload(b"1", name="a/n.txt", writable=True) == [File("a/n.txt", 1)]
    ok(box, "with open('a/n.txt', 'a') as file: file.write('2')")
    assert box.download("a/n.txt") == b"12"
    asyncio.run(box.aupload(b"3", name="a/n.txt", writable=True))
    with box.fork() as other:
        assert ok(other, "open('a/n.txt', 'r+').read()").text == "'3'"


def test_the_default_is_read_only_and_its_errors_name_the_option(box):
    box.upload(b"old", name="input.txt")
    assert "writable" in box.run("open('input.txt', 'w')").notes[0]
    with pytest.raises(FileError, match="writable set to true"):
        box.upload(b"new", name="input.txt")
    box.upload(b"new", name="input.txt", writable=True)
    with box.fork() as other:
        for each in (box, other):
            assert ok(each, "open('input.txt', 'r+').read()").text == "'new'"
            assert each.download("input.txt") == b"new"


def test_a_snapshot_does_not_open_once_the_uploads_path_is_denied(box, make_policy, tmp_path):
    (tmp_path / "later.txt").write_text("1")
    box.upload(tmp_path / "later.txt", name="renamed.txt", writable=True)
    saved = box.snapshot(tmp_path / "saved")
    with pytest.raises(FileError, match=r"files\.deny"):
        Sandbox(make_policy(files={"deny": ["**/later.txt"]}), snapshot=saved)


def test_a_hosts_path_passes_the_file_rules_and_the_original_stays(box, tmp_path):
    for name in ("open/a.txt", "open/deep/b.txt", "hr/pay.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("host")
    files = box.upload(tmp_path / "open", writable=True)
    assert [file.name for file in files] == ["open/a.txt", "open/deep/b.txt"]
    ok(box, "open('open/a.txt', 'w').close()")
    assert (tmp_path / "open/a.txt").read_text() == "host"
    with pytest.raises(FileError, match=r"files\.deny"):
        box.upload(tmp_path / "hr/pay.txt", name="plain.txt", writable=True)
    with pytest.raises(FileError, match="cannot name a file"):
        box.upload(b"", name="../up.txt", writable=True)
