"""The index as stored data."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood_sandbox import paths

PROBE_OF_VERSION_1 = "Which model turns this sentence into numbers?"
# Stores documents as a load does. With "stall", it stops inside the transaction of a second version.
WRITER = """
import sys
from pathlib import Path
from fumehood.toolkits.knowledge.index import Document, Index
from fumehood.toolkits.knowledge.passages import Passage

class Stalling(list):
    def __getitem__(self, at):
        if at == len(self) - 1:
            print("writing", flush=True)
            sys.stdin.read()
        return bytes(10_000)

def put(source, word, count, vectors=()):
    fields = dict(origin="url", real=None, size=1, sha256="", chunk_size=50, overlap=0, encoding=None)
    document = Document(source=source, characters=1, loaded="", **fields)
    index.put(document, [Passage(word, at, None, None) for at in range(count)], vectors)

print("ready", flush=True)
sys.stdin.readline()
index = Index(Path(sys.argv[1]))
for number in range(10):
    put(f"{sys.argv[2]}{number}", "first", 1), put("contested", "both", 3)
if sys.argv[2] == "stall":
    put("stall0", "second", 500, Stalling(range(500)))
"""


@pytest.fixture
def path():
    (folder := paths.home() / "knowledge").mkdir()
    return folder / "default.db"


def writer(path, name):
    command = [sys.executable, "-c", WRITER, path, name]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_concurrent_writers_and_a_kill_leave_it_whole(path, tools):
    with writer(path, "other") as other, writer(path, "stall") as stalled:
        assert other.stdout.readline() == stalled.stdout.readline() == "ready\n"
        for process in (other, stalled):
            print(file=process.stdin, flush=True)
        assert stalled.stdout.readline() == "writing\n"
        stalled.kill()
    assert other.returncode == 0
    call = tools()
    found = {word: len(call("search", query=word, limit=100)) for word in ("first", "both", "second")}
    assert found == {"first": 20, "both": 3, "second": 0}
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_version_1_opens(path, tools, write, server):
    """Never make this file again: every later release must read it as it is."""
    shutil.copy(Path(__file__).parents[2] / "knowledge" / "version-1.db", path)
    call = tools()
    [hit] = call("search", query="年假")
    assert (hit["source"], hit["heading"], hit["start"]) == ("/srv/handbook/leave.md", "Leave > 年假", 48)
    assert hit["text"] == "## 年假\n\n员工每年有十五天带薪年假。"

    def embed(_, body):
        vector = "[0, 0, 1]" if body["input"] == [PROBE_OF_VERSION_1] else "[0, 1, 0]"
        return 200, "application/json", f'{{"data": [{{"embedding": {vector}}}]}}'.encode()

    server.answer = embed
    hybrid = tools(knowledge={"embeddings": {"base_url": server.url, "model": "small"}})
    assert {hit["source"] for hit in hybrid("search", query="parcel")} == {"https://example.com/terms.pdf"}
    assert call("search", query="refunded")[0]["page"] == 2
    write({"new.txt": "refund"})
    call("load", sources="docs")
    assert call("delete", sources="/srv/handbook") == {"deleted": ["/srv/handbook/leave.md"]}
    assert len(call("search", query="refunded")) == 2


def test_a_newer_or_foreign_file_is_refused_and_left_alone(path, command):
    command("list")
    assert path.stat().st_mode & 0o077 == 0
    for change, cause in (
        ("user_version = 2", "Upgrade fumehood"),
        ("application_id = 0", "not a knowledge index"),
    ):
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA {change}")
        before = path.read_bytes()
        assert cause in command("delete", "--all").err and path.read_bytes() == before
    path.write_text("not a database" * 100)
    assert "load the documents again" in command("list").err
