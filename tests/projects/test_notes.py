"""A project's notes: their history, their files, their sources, and the choice among many."""

import contextlib
import io
import sqlite3
import zipfile

import pytest

from fumehood import FileError, Policy, UsageError
from fumehood.policy.caller import Caller
from fumehood.projects import notes as module
from fumehood.projects.errors import ConflictError, ForbiddenError, NotFoundError, QuotaError
from fumehood.projects.library import Library
from fumehood.projects.members import set_member
from fumehood.projects.notes import Imported, Notes, columns
from fumehood.projects.notes.ranking import relevant
from fumehood.projects.projects import Projects
from fumehood.projects.sources import choose_sources

ANN, INTERN = Caller("key:ann"), Caller("key:ian", "intern")
ROLES = {"intern": {"files": {"deny": ["salar*"]}}}


@pytest.fixture
def projects():
    with Projects(Policy(roles=ROLES)) as projects:
        yield projects


@pytest.fixture
def project(projects):
    return projects.create(ANN, "finance")


def add_table(project, name, *names):
    (file,) = Library(project).add(",".join(names).encode(), name)
    Library(project).set_columns(file.sha256, {"": dict.fromkeys(names, "text")})


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.md").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(folder):
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


def test_a_note_keeps_its_history_until_it_is_deleted(storage):
    with Projects(Policy(storage=storage)) as projects:
        set_member(project := projects.create(ANN, "finance"), "key:bob", "editor")
        set_member(project, "key:eve", "viewer")
        ann, bob, eve = (Notes(projects.open(Caller(f"key:{n}"), "finance")) for n in ("ann", "bob", "eve"))
        first = ann.save("# Revenue\r\n\r\nAll\0 sales\ud800.\u202e")
        assert (first.title, first.text, first.kind) == ("Revenue", "All sales.", "definition")
        assert ann.save("# Revenue\nAll sales.") == first
        second = bob.save("Sales less refunds.", key=first.id, version=1, kind="trap")
        assert eve.history("REVENUE") == [second, first] and eve.all() == [second]
        assert (second.title, second.version, second.author) == ("Revenue", 2, "key:bob")
        with pytest.raises(ConflictError, match="meanwhile"):
            ann.save("Mine.", key=first.id, version=1)
        with pytest.raises(ConflictError, match="already a note titled Revenue"):
            ann.save("# revenue\nAnother.")
        for change in (lambda: eve.save("No."), lambda: eve.delete(first.id)):
            with pytest.raises(ForbiddenError):
                change()
        assert projects.stored_bytes()["key:bob"] > 0
        ann.delete(first.id)
        assert projects.stored_bytes().total() == 0
        for key in (first.id, "\0", "\ud800"):
            with pytest.raises(NotFoundError):
                ann.history(key)


@pytest.mark.parametrize(
    ("text", "title", "kind"),
    [
        ("Revenue excludes refunds. Always.", "Revenue excludes refunds", "definition"),
        ("收入不含退款。财年从四月开始。", "收入不含退款", "definition"),
        ("word " * 30, ("word " * 10).strip(), "definition"),
        ("```python\ndef net(x):\n    return x\n```", "net", "helper"),
        ("？", "？", "definition"),
    ],
)
def test_text_alone_makes_a_note(project, text, title, kind):
    note = Notes(project).save(text)
    assert (note.title, note.kind) == (title, kind)


def test_bad_notes_and_those_past_a_limit_are_refused(project, monkeypatch):
    for text, more, problem in [
        (" \0", {}, "empty"),
        (None, {}, "must be text"),
        ("x" * 4001, {}, "4,000"),
        ("x", {"title": "t" * 81}, "80"),
        ("x", {"kind": "poem"}, "kind is"),
    ]:
        with pytest.raises(UsageError, match=problem):
            Notes(project).save(text, **more)
    with Projects(Policy(), room=lambda _: 10) as tight, pytest.raises(QuotaError):
        Notes(tight.open(ANN, "finance")).save("Too much.")
    monkeypatch.setattr(module, "MAX_NOTES", 1)
    Notes(project).save("One.")
    with pytest.raises(UsageError, match="may have 1 notes"):
        Notes(project).save("Two.")


def test_an_export_is_stable_and_an_import_changes_only_what_differs(projects, project, tmp_path):
    notes, folder = Notes(project), tmp_path / "notes"
    for text in (
        "# Net revenue\n\nNo refunds.",
        "# ../财年\n\n---\n# 四月",
        "# README\n\nRead me.",
        "#1 rule. A",
        "#1 rule. B",
    ):
        notes.save(text)
    written = notes.export_to(folder).written
    assert written == ["1-rule-2.md", "1-rule.md", "net-revenue.md", "note-readme.md", "财年.md"]
    files = read(folder)
    assert (
        files["net-revenue.md"] == "---\nformat: 1\nkind: definition\n---\n\n# Net revenue\n\nNo refunds.\n"
    )
    assert len(notes.import_from(folder).unchanged) == 5 and notes.export_zip() == notes.export_zip()

    copy = Notes(projects.create(ANN, "copy"))
    assert len(copy.import_zip(notes.export_zip()).added) == 5
    copy.export_to(tmp_path / "copy")
    assert read(tmp_path / "copy") == files

    write(folder, **{"net-revenue": "# Revenue\n\nNo refunds or tax."})
    (folder / "财年.md").rename(folder / "year.md")
    report = notes.import_from(folder)
    assert (report.added, report.changed) == ([], ["Revenue"]) and notes.get("Revenue").version == 2
    notes.delete("README")
    assert notes.export_to(folder).others == ["note-readme.md"]
    assert "net-revenue.md" in read(folder) and len(notes.import_from(folder).added) == 1


def test_files_written_by_hand_are_imported(project, tmp_path):
    folder = write(
        tmp_path / "notes",
        bom="\ufeff# Revenue\r\n\r\nNo refunds.\r\n",
        wide="# 财年\n\n从四月开始。".encode("utf-16"),
        bare="Amounts are in cents.",
        front='---\ntitle: "Returns"\nKind: Trap\ntags:\n  - a\n---\nThey are negative.',
        README="# About these notes",
    )
    assert Notes(project).import_from(folder) == Imported(
        ["Amounts are in cents", "Revenue", "Returns", "财年"]
    )
    assert (Notes(project).get("Revenue").text, Notes(project).get("Returns").kind) == ("No refunds.", "trap")
    assert Notes(project).export_to(folder).written == ["bare.md", "bom.md", "front.md", "wide.md"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("收入".encode("gbk"), "UTF-8"),
        ("", "empty"),
        ("---\nformat: 2\n---\nNew.", "Upgrade"),
        ("---\nsources: [1]\n---\nOdd.", "damaged"),
        ("# Good\n\nAgain.", "same name or title"),
        ("x" * 300_000, "256 KiB"),
    ],
    ids=range(6),
)
def test_one_bad_file_stops_the_whole_import(project, tmp_path, content, problem):
    with pytest.raises(UsageError, match=problem):
        Notes(project).import_from(write(tmp_path / "notes", a="# Good\n\nFine.", b=content))
    assert Notes(project).all() == []


def test_what_is_no_folder_or_zip_of_notes_is_refused(project, tmp_path):
    with pytest.raises(FileError, match="Name a folder"):
        Notes(project).import_from(tmp_path / "absent")
    (write(tmp_path / "notes") / "link.md").symlink_to(write(tmp_path, secret="Secret.") / "secret.md")
    with pytest.raises(UsageError, match="is a link"):
        Notes(project).import_from(tmp_path / "notes")
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.md", "x" * 2**20)
    for content, problem in [
        (b"text", "not a zip"),
        (bomb.getvalue(), "256 KiB"),
        (bytes(9 * 2**20), "8 MiB"),
    ]:
        with pytest.raises(UsageError, match=problem):
            Notes(project).import_zip(content)


def test_a_note_is_hidden_with_the_file_that_it_names_whatever_is_edited_or_imported(
    projects, project, tmp_path
):
    other = projects.create(ANN, "other")
    for each in (project, other):
        set_member(each, INTERN.name, "editor")
    add_table(project, "salaries.csv", "pay")
    note = Notes(project).save("# Top pay\n\nSee Salaries.csv.")
    Notes(project).import_from(write(tmp_path / "edited", any="# Top pay\n\nIt is 900."))
    Notes(other).import_zip(Notes(project).export_zip())
    assert Notes(project).get(note.id).text == Notes(other).get("Top pay").text == "It is 900."

    intern = Notes(projects.open(INTERN, "finance"))
    assert intern.all() == Notes(projects.open(INTERN, "other")).all() == []
    for attempt in (intern.history, intern.delete, lambda key: intern.save("Mine.", key=key)):
        with pytest.raises(NotFoundError):
            attempt(note.id)
    assert intern.import_from(write(tmp_path / "own", **{"top-pay": "# Top pay\n\nMine."})).added
    assert Notes(project).get(note.id).version == 2
    assert intern.export_to(tmp_path / "own").written == ["top-pay.md"]
    assert len(Notes(project).import_zip(Notes(project).export_zip()).unchanged) == 2


def test_a_note_is_marked_once_a_column_that_it_names_has_gone(project):
    def missing():
        return Notes(project).get("Rule").missing

    add_table(project, "orders.csv", "amount", "net_sum", "status", "Region", "退款金额")
    Notes(project).save(
        "# Rule\n\nAdd `amount` and net_sum by `Region`, whatever the status. 减去退款金额。`x`"
    )
    Library(project).add(b"unread", "orders.csv")
    assert missing() == ()
    add_table(project, "orders.csv", "total", "REGION")
    assert missing() == ("amount", "net_sum", "退款金额")
    add_table(project, "more.csv", "Amount")
    Library(project).remove("orders.csv")
    assert missing() == ("Region", "net_sum", "退款金额")


def test_a_database_s_column_counts_too_unless_the_database_is_away(tmp_path):
    def missing_after(script):
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.executescript(script)
        columns._read_columns.cache_clear()
        return [note.missing for note in Notes(projects.open(ANN, "finance")).all()]

    file = tmp_path / "shop.db"
    with Projects(Policy(databases={"shop": {"url": str(file)}}, tools={"allow": ["sql_*"]})) as projects:
        choose_sources(projects.create(ANN, "finance"), databases=["shop"])
        missing_after("CREATE TABLE orders (net_sum, region)")
        Notes(projects.open(ANN, "finance")).save("Add net_sum by `region`, as in `sum_up`.")
        assert missing_after("ALTER TABLE orders RENAME region TO REGION") == [()]
        assert missing_after("ALTER TABLE orders RENAME net_sum TO total") == [("net_sum",)]
        file.unlink()
        columns._read_columns.cache_clear()
        assert Notes(projects.open(ANN, "finance")).all()[0].missing == ()


def test_the_relevant_notes_are_found_by_words_abbreviations_mentions_and_files(project):
    for title, text in {
        "Revenue": "The sum of `amount`, without refunds.",
        "Fiscal year": "It starts in April, so FY2025 ends in March 2025.",
        "Gross margin": "Revenue less `cost`, as a share.",
        "Active customer": "One with 3 orders in orders.csv.",
        "Late delivery": "One that takes more than 5 `days`.",
        "净收入": "金额之和，不含退款。",
        "大客户": "订单总金额超过一万元的客户。",
    }.items():
        Notes(project).save(text, title=title)
    Notes(project).save("# Twins\n\nstaff.csv has each row twice.", kind="trap")

    def found(question, *files, strict=True):
        return [note.title for note in relevant(Notes(project).all(), question, files, [], strict=strict)]

    assert found("What was the gross margin in FY2024?") == ["Gross margin", "Fiscal year", "Revenue"]
    assert found("How many deliveries were late?", "orders.csv") == ["Late delivery"]
    assert found("How many deliveries were late?", "orders.csv", strict=False)[1] == "Active customer"
    assert found("十二月的净收入是多少？", "data/staff.csv") == ["净收入", "Twins"]
    assert found("Hello!") == []


def test_a_title_that_was_only_the_first_words_follows_an_edit(project):
    notes = Notes(project)
    untitled, titled = notes.save("The year starts in April."), notes.save("# Year\nIt starts in April.")
    assert notes.save("The year starts in July.", key=untitled.id).title == "The year starts in July"
    assert notes.save("It starts in July.", key=titled.id).title == "Year"
