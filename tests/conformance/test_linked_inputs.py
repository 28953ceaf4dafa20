"""Stored content is staged as a hard link, so a sandbox that could change it would change it for everyone."""

import errno
import hashlib
import os

import pytest

from fumehood.session.session import CellRequest, Session
from fumehood.tools.context import CallContext
from fumehood_sandbox.files import staging
from fumehood_sandbox.files.inputs import Input

CONTENT = b"region,amount\neast,120\n"
ATTEMPTS = ["chmod", "fchmod", "touch", "write", "truncate", "link"]
CHANGE = """
import os

def change(path):
    def through_link():
        os.link(path, other := f"linked-{os.path.basename(path)}")
        os.chmod(other, 0o666)

    attempts = {
        "chmod": lambda: os.chmod(path, 0o666),
        "fchmod": lambda: os.fchmod(os.open(path, os.O_RDONLY), 0o666),
        "touch": lambda: os.utime(path, (1, 1)),
        "write": lambda: os.write(os.open(path, os.O_WRONLY), b"changed"),
        "truncate": lambda: os.truncate(path, 1),
        "link": through_link,
    }
    for name, attempt in attempts.items():
        try:
            attempt()
            print(name)
        except OSError:
            pass
"""


@pytest.fixture
def content(tmp_path):
    (path := tmp_path / "content").write_bytes(CONTENT)
    path.chmod(0o444)
    return path


def stored(path):
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    return Input("sales.csv", len(CONTENT), path, path.stat(), is_received=True, sha256=sha256)


def state_of(path):
    return path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns


def test_a_cell_cannot_change_stored_content_through_its_link(policy_for, content):
    before = state_of(content)
    with Session(policy_for(), copies=[stored(content)]) as session:

        def run(code):
            result = session.run(CellRequest(code), CallContext("program"))
            assert result.ok, result.for_model()
            return result.stdout.split()

        assert (session.runner.staged / "sales.csv").samefile(content)
        assert run(CHANGE + "print(open('sales.csv').read())") == CONTENT.decode().split()
        control = "open('own.csv', 'w').close(); os.chmod('own.csv', 0o444); change('own.csv')"
        assert run(control) == ATTEMPTS
        assert run("change(os.path.realpath('sales.csv'))") == []
    assert state_of(content) == before
    assert content.stat().st_nlink == 1


def test_unstaging_leaves_the_contents_mode_alone(content, tmp_path):
    before, inputs = state_of(content), [stored(content)]
    staging.stage(inputs, folder := tmp_path / "staged")
    assert content.stat().st_nlink == 2
    staging.unstage(inputs, folder)
    assert (state_of(content), os.listdir(folder)) == (before, [])


@pytest.mark.parametrize("cause", ["another file system", "writable", "private"])
def test_content_that_cannot_be_linked_is_copied(content, tmp_path, monkeypatch, cause):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if cause == "another file system":
        monkeypatch.setattr(os, "link", refuse)
    else:
        content.chmod(0o644 if cause == "writable" else 0o400)
    before = state_of(content)
    staging.stage([stored(content)], folder := tmp_path / "staged")
    assert state_of(folder / "sales.csv")[:2] == (CONTENT, 0o100444)
    assert (state_of(content), content.stat().st_nlink) == (before, 1)
