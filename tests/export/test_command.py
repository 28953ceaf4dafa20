"""Tests `fumehood export`."""

import json
from pathlib import Path

import docx
import pypdf
import pytest

from export.made import PNG, stored
from fumehood import cli
from fumehood.store.conversation import RECORD
from fumehood_sandbox import paths

ID = "0123456789ab"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def recorded():
    (folder := paths.home() / "conversations" / ID).mkdir(parents=True)
    entries = [
        {"kind": "conversation", "version": 1, "id": ID, "time": "2026-03-04T05:06:07Z", "caller": ""},
        {"kind": "question", "question": "多少？"},
        {"kind": "answer", "text": "见图。", "usage": {}, "files": [vars(stored(folder, "a.png", PNG))]},
    ]
    (folder / RECORD).write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def listing():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def test_the_default_is_a_new_report_of_the_last_conversation(recorded, capsys):
    assert cli.main(["export"]) == cli.main(["export", ID[:4]]) == 0
    assert capsys.readouterr().out == f"Saved report-{ID}.html\nSaved report-{ID}-2.html\n"
    assert "见图。" in Path(f"report-{ID}.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "files", "start"),
    [
        (["-o", "a.HTML"], ["a.HTML"], "<!doctype"),
        (["-o", "new/a.md"], ["new/a.md", "new/a_files/1-a.png"], "# 多少"),
        (["-o", "a.ipynb"], ["a.ipynb"], "{"),
        (["-o", "a", "--format", "script"], ["a.py"], "#!"),
        (["-o", "new/"], [f"new/report-{ID}.html"], "<!doctype"),
    ],
)
def test_the_format_follows_the_name(recorded, arguments, files, start):
    assert cli.main(["export", *arguments]) == 0
    assert listing() == files and Path(files[0]).read_text("utf-8").startswith(start)


def test_pdf_and_word_hold_the_document_and_html_can(recorded):
    for arguments in (["-o", "a.pdf"], ["-o", "a", "--format", "word"], ["-o", "a.html", "--document"]):
        assert cli.main(["export", *arguments]) == 0
    assert "见图。" in pypdf.PdfReader("a.pdf").pages[0].extract_text()
    assert "见图。" in [each.text for each in docx.Document("a.docx").paragraphs]
    assert "图 1" in Path("a.html").read_text("utf-8")


@pytest.mark.parametrize("mine", ["a.md", "a_files/1-a.png"])
def test_nothing_is_replaced_without_force(recorded, capsys, mine):
    Path("a_files").mkdir()
    Path(mine).write_text("mine")
    assert cli.main(["export", "-o", "a.md"]) == 2
    assert "--force" in capsys.readouterr().err
    assert listing() == [mine] and Path(mine).read_text() == "mine"
    assert cli.main(["export", "-o", "a.md", "--force"]) == 0
    assert listing() == ["a.md", "a_files/1-a.png"] and Path(mine).read_bytes() != b"mine"


def test_stdout(recorded, capsys):
    assert cli.main(["export", "-o", "-", "--format", "notebook"]) == 0
    assert json.loads(capsys.readouterr().out)["nbformat"] == 4 and not listing()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ffff"], "fumehood history"),
        (["-o", "a.odt"], ".pdf, .docx"),
        (["-o", "a.md", "--document"], "html, pdf or word"),
        (["-o", "a.py", "--format", "html"], "use .html"),
        (["-o", ""], "-o is empty"),
        (["-o", "x" * 300], "Choose another -o"),
        (["-o", "-", "--format", "markdown"], "Give -o FILE"),
    ],
)
def test_mistakes_name_their_fix(recorded, capsys, arguments, message):
    assert cli.main(["export", *arguments]) == 2
    assert message in capsys.readouterr().err and not listing()
