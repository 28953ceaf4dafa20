"""Tests `fumehood knowledge`."""

import shutil
from pathlib import Path

import pytest

from fumehood_sandbox import paths


def listed(command):
    return [Path(entry["source"]).name for entry in command("list", "--json").json["documents"]]


def test_load_list_and_search(write, command):
    folder = write({"a.md": "# Tea\n\x1b]0;x\x07 costs 5", "bad.txt": b"\xff", "c.png": "", "~$a.docx": ""})
    done = command("load", "docs")
    assert done.status == 1
    assert done.out == "Loaded 1 document (1 passage), 1 of other types skipped, 1 failed.\n"
    assert f"[1/2] {folder / 'a.md'}: 1 passage" in done.err and "bad.txt: It is not UTF-8" in done.err
    assert str(folder / "a.md") in command("list").out
    found = command("search", "tea", "costs").out
    assert found.startswith(f"1.00  {folder / 'a.md'}, Tea, characters 0-20\n") and "\x1b" not in found
    assert command("search", "coffee", "--json").json == {"passages": []}


def test_filters_recursion_and_chunks(write, command):
    write({"a.md": "word " * 40, "b.txt": "b", "c.log": "c", "inner/d.md": "d", ".hidden/e.md": "e"})
    command("load", "docs", "--ext", "*.MD,log", "--no-recursive", "--chunk-size", 100, "--overlap", 50)
    assert listed(command) == ["a.md", "c.log"]
    spans = [(hit["start"], hit["end"]) for hit in command("search", "word", "--json").json["passages"]]
    assert sorted(spans) == [(0, 99), (50, 149), (100, 199)]
    command("load", "docs")
    assert listed(command) == ["a.md", "b.txt", "c.log", "d.md"]


def test_reload_follows_the_folder(write, command):
    folder = write(dict.fromkeys(["same.txt", "changed.txt", "gone.txt", "deleted.txt", "broken.txt"], "old"))
    command("load", "docs", "--encoding", "gbk")
    assert command("delete", "docs/deleted.txt").status == 0
    write({"changed.txt": "new", "added.txt": "新的".encode("gbk"), "broken.txt": b"\xff"})
    (folder / "gone.txt").unlink()
    report = command("reload", "--json").json
    assert sorted(report["loaded"]) == [str(folder / "added.txt"), str(folder / "changed.txt")]
    assert (report["removed"], report["unchanged"], len(report["failed"])) == (
        [str(folder / "gone.txt")],
        1,
        1,
    )
    old = command("search", "old", "--json").json["passages"]
    assert sorted(Path(hit["source"]).name for hit in old) == ["broken.txt", "same.txt"]
    shutil.rmtree(folder)
    assert command("reload").status == 1 and len(listed(command)) == 4


def test_delete_is_all_or_nothing_and_leaves_no_text(write, command):
    write({"a/x.txt": "quokka", "ab/y.txt": "y"})
    command("load", "docs")
    index = paths.home() / "knowledge/default.db"
    assert "nope is not loaded" in command("delete", "docs/a", "nope").err and b"quokka" in index.read_bytes()
    command("delete", "docs/a/")
    assert listed(command) == ["y.txt"] and b"quokka" not in index.read_bytes()
    command("delete", "--all")
    command("reload")
    assert listed(command) == []


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["delete"], 2, "Say what to delete"),
        (["list", "--limit", "3"], 2, "belongs to `knowledge search`"),
        (["search", "a", "--threshold", "nan"], 2, "from 0 to 1"),
        (["load", "docs", "--overlap", "900"], 2, "half of the chunk size"),
        (["load", "docs", "--encoding", "hex"], 2, "not an encoding"),
        (["load", "docs", "--ext", "pdf"], 1, "no file that ends in .pdf"),
        (["load", "docs/a.xlsx"], 1, "not a supported type"),
        (["load", "docs/.env"], 1, "list of secrets"),
        (["load", "missing"], 1, "No such file"),
        (["load", "\udcff"], 1, "cannot name a document"),
        (["search", "a"], 1, "No documents are loaded"),
    ],
)
def test_mistakes_are_explained(write, command, words, status, cause):
    write({"a.xlsx": "a", ".env": "a"})
    done = command(*words)
    assert done.status == status and cause in done.err
