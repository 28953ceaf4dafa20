"""Simulates what differs on Windows: shares, code pages and named pipes. None of it runs on Windows."""

import importlib.util
import io
import sqlite3
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath
from unittest import mock

import docker
import pytest

from fumehood import cli
from fumehood.toolkits.sql.drivers.sqlite import _file_uri
from fumehood_sandbox.backends.shared_socket import for_two_threads


def test_sqlite_opens_a_file_on_a_share(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "销售 100%#.db")) as database:
        database.execute("CREATE TABLE t AS SELECT 7")
    share = PureWindowsPath(f"/{file}")  # Its server is the first folder, and Linux reads // as /.
    with pytest.raises(sqlite3.OperationalError, match="invalid uri authority"):
        sqlite3.connect(f"file:{share.as_posix()}", uri=True)
    for path in (share, file):
        with closing(sqlite3.connect(f"{_file_uri(path)}?mode=ro", uri=True)) as database:
            assert database.execute("SELECT * FROM t").fetchall() == [(7,)]
    assert _file_uri(PureWindowsPath(r"C:\my data\shop.db")) == "file:///C:/my%20data/shop.db"


@pytest.mark.parametrize(("chosen", "written"), [("", "华东".encode()), ("cp1252", rb"\u534e\u4e1c")])
def test_redirected_output_is_utf_8_unless_the_user_chose_otherwise(monkeypatch, chosen, written):
    streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    with mock.patch.multiple(sys, platform="win32", **streams):
        cli._prepare_streams()
    for stream in streams.values():
        print("华东", end="", file=stream, flush=True)
        assert stream.buffer.getvalue() == written


class PipeError(Exception):
    """Like pywin32's error, it is not an OSError."""


@pytest.fixture
def pipe():
    """The SDK's own NpipeSocket, over a stand-in for pywin32 whose pipe gives `hello` and then ends."""
    win32, pending = mock.Mock(), [b"hello"]

    def read(_handle, buffer, overlapped=None):
        assert overlapped, "the read is not overlapped"
        if not pending:
            raise PipeError(109, "ReadFile", "The pipe has been ended.")
        buffer[:5] = pending.pop()
        return 0, buffer

    win32.configure_mock(ReadFile=read, **{"GetOverlappedResult.return_value": 5})
    win32.WriteFile.side_effect = [None, PipeError(232, "WriteFile", "The pipe is being closed.")]
    names = ("pywintypes", "win32api", "win32event", "win32file", "win32pipe")
    spec = importlib.util.spec_from_file_location(
        "pipe", Path(docker.__file__).parent / "transport/npipesocket.py"
    )
    with mock.patch.dict(sys.modules, dict.fromkeys(names, win32)):
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.NpipeSocket(mock.Mock())


def test_a_named_pipe_is_read_overlapped_and_ends_like_a_socket(pipe):
    with pytest.raises(AssertionError, match="not overlapped"):
        pipe.recv(100)
    shared = for_two_threads(pipe)
    assert (shared.send(b"there"), shared.recv(100), shared.recv(100)) == (5, b"hello", b"")
    with pytest.raises(BrokenPipeError):
        shared.send(b"more")
    pipe.close()
    assert shared.recv(100) == b""
