"""A project's files, their uploads in pieces, and its choice of sources."""

import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from fumehood import FileDeniedError, FileError, Policy, UsageError
from fumehood.policy.caller import Caller
from fumehood.projects import library as library_module
from fumehood.projects.errors import ConflictError, ForbiddenError, NotFoundError, QuotaError
from fumehood.projects.library import Library
from fumehood.projects.members import remove_member, set_member
from fumehood.projects.projects import Projects
from fumehood.projects.sources import choose_sources, sources_of
from fumehood.projects.tables import utc_now
from fumehood.projects.uploads import OffsetError, Uploads, expire_uploads
from fumehood.store.catalog_cache import project_cache

ANN, BOB, INTERN = Caller("key:ann"), Caller("key:bob"), Caller("key:ian", "intern")


@pytest.fixture
def opened():
    """Return a function that makes a project under a policy, and returns a function that opens it."""
    made = []

    def make(room=None, **sections):
        sections.setdefault("roles", {"intern": {}})
        made.append(projects := Projects(Policy(**sections), room))
        project = projects.create(ANN, "finance")
        for member in (BOB, INTERN):
            set_member(project, member.name, "editor")

        def open_as(caller=ANN):
            return projects.open(caller, "finance")

        open_as.projects = projects
        return open_as

    yield make
    for projects in made:
        projects.close()


def listed(library):
    return [(file.name, file.version) for file in library.files()]


def stored(project):
    return sorted(path.read_bytes() for path in project.contents.folder.glob("?" * 64))


def drafts(project):
    return list(project.contents.drafts.iterdir())


def test_content_is_stored_once_and_a_name_has_versions(opened, storage):
    project = opened(storage=storage)()
    library = Library(project)
    [first] = library.add(b"november", "sales.csv")
    assert library.add(b"november", "sales.csv") == [first]
    library.add(b"december", "SALES.csv")
    library.add(b"november", "old/销售.csv")
    assert listed(library) == [("old/销售.csv", 1), ("sales.csv", 2)]
    assert [file.version for file in library.versions("Sales.csv")] == [2, 1]
    with library.open("sales.csv", 1) as file:
        assert file.read() == b"november"
    assert (stored(project), drafts(project)) == ([b"december", b"november"], [])
    library.set_columns(first.sha256, {"": {"a\0\ud800": "int"}})
    assert [file.columns for file in library.files()] == [{"": {"a\0\ud800": "int"}}, None]


def test_a_deleted_versions_number_is_never_used_again(opened, storage):
    project = opened(storage=storage)()
    library = Library(project)
    for content in (b"1", b"2", b"3"):
        [file] = library.add(content, "a.csv")
    project_cache(project.id).put({"key": "a value from the data"}, file.sha256)
    library.add(b"1", "other.csv")
    library.remove("a.csv", 3)
    assert (library.get("a.csv").version, stored(project)) == (2, [b"1", b"2"])
    assert not list(project.contents.folder.parent.glob("catalogs/projects/*"))
    with pytest.raises(NotFoundError, match=r"no version 3\. Its latest is 2"):
        library.get("a.csv", 3)
    library.remove("a.csv")
    assert (listed(library), stored(project)) == ([("other.csv", 1)], [b"1"])
    assert library.add(b"4", "A.csv")[0].version == 4
    library.remove("a.csv")
    assert library.add(b"5", "a.csv/inside.csv")[0].version == 1


def test_a_folder_is_added_through_the_file_rules_and_whole_or_not_at_all(opened, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name in ("a.csv", ".env", unicodedata.normalize("NFD", "café.csv")):
        (folder / name).write_text(name)
    project = opened()()
    library = Library(project)
    added = library.add(folder)
    assert [file.name for file in added] == ["data/a.csv", "data/café.csv"]
    assert added[0].path == str(folder / "a.csv")
    for source, name in [(folder / ".env", "harmless.csv"), (folder / "a.csv", "id_rsa")]:
        with pytest.raises(FileDeniedError, match="list of secrets"):
            library.add(source, name)
    with pytest.raises(FileError, match="Cannot read"):
        library.add(folder / "missing.csv")
    (folder / "a.csv").write_text("changed")
    (folder / "café.csv").write_text("its composed twin")
    with pytest.raises(ConflictError, match="count as the same name"):
        library.add(folder)
    assert (library.files(), drafts(project)) == (added, [])


@pytest.mark.parametrize("name", ["", "../a", "/a", "a\\b", "a\0", "\ud800", "x" * 256, 7])
def test_a_bad_name_is_refused_and_finds_nothing(opened, name):
    library = Library(opened()())
    with pytest.raises(FileError, match="cannot name a file"):
        library.add(b"1", name)
    with pytest.raises(NotFoundError):
        library.get(name)


def test_the_library_always_fits_a_sandbox(opened, monkeypatch):
    roles = {"intern": {"files": {"max_total_size": 7}}}
    open_as = opened(files={"max_count": 3, "max_total_size": 10}, roles=roles)
    library = Library(open_as())
    library.add(b"12345678", "a")
    library.add(b"1", "a")
    library.add(b"12345", "Data/b")
    for name in ("A/inside", "data"):
        with pytest.raises(ConflictError, match="both a file and the folder"):
            library.add(b"", name)
    with pytest.raises(FileDeniedError, match=r"would pass files\.max_total_size"):
        library.add(b"12345", "c")
    with pytest.raises(FileDeniedError, match=r"would pass roles\.intern\.files\.max_total_size"):
        Library(open_as(INTERN)).add(b"12", "c")
    with pytest.raises(FileDeniedError, match=r"files\.max_total_size"):
        library.remove("a", 2)  # The larger first version would come back.
    library.add(b"", "c")
    with pytest.raises(FileDeniedError, match=r"files\.max_count \(3\)"):
        library.add(b"", "d")
    monkeypatch.setattr(library_module, "MAX_VERSIONS", 2)
    with pytest.raises(UsageError, match="a has 2 versions"):
        library.add(b"3", "a")
    assert b"3" not in stored(open_as())


def test_a_role_neither_sees_nor_changes_what_its_rules_deny(opened, tmp_path):
    (tmp_path / "hr").mkdir()
    (tmp_path / "hr/staff.csv").write_text("1")
    rules = {"deny": ["salar*", str(tmp_path / "hr")], "max_size": 5}
    open_as = opened(roles={"intern": {"files": rules}})
    full, narrow = Library(open_as()), Library(open_as(INTERN))
    full.add(b"1", "salaries.csv")
    full.add(tmp_path / "hr/staff.csv", "renamed.csv")
    for name, contents in {"grown.csv": [b"1", b"too large"], "shrunk.csv": [b"too large", b"1"]}.items():
        for content in contents:
            full.add(content, name)
    assert listed(narrow) == [("shrunk.csv", 2)]
    assert [file.version for file in narrow.versions("shrunk.csv")] == [2]
    for name in ("salaries.csv", "renamed.csv", "grown.csv", "shrunk.csv"):
        for use in (narrow.get, narrow.open, narrow.remove):
            with pytest.raises(NotFoundError):
                use(name, 1)
    for name in ("renamed.csv", "GROWN.csv", "grown.csv/inside"):
        with pytest.raises(ConflictError, match="is in use"):
            narrow.add(b"2", name)
    narrow.remove("shrunk.csv")
    assert listed(full) == [("grown.csv", 2), ("renamed.csv", 1), ("salaries.csv", 1), ("shrunk.csv", 1)]


def test_a_file_that_the_policy_comes_to_deny_takes_no_place_and_an_owner_can_delete_it(opened):
    Library(opened()()).add(b"1", "old.csv")
    with Projects(Policy(files={"deny": ["old.*"], "max_count": 1})) as stricter:
        owner, editor = (Library(stricter.open(caller, "finance")) for caller in (ANN, BOB))
        editor.add(b"2", "new.csv")
        for use in (owner.open, editor.remove):
            with pytest.raises(NotFoundError):
                use("old.csv")
        owner.remove("old.csv")
        assert stored(stricter) == [b"2"]


def test_only_new_content_needs_room_and_only_an_editor_adds(opened):
    room = [3]
    open_as = opened(room=lambda _: room[0])
    Library(open_as()).add(b"123", "a")
    room[0] = 0
    Library(open_as()).add(b"123", "b")
    with pytest.raises(QuotaError):
        Library(open_as()).add(b"4", "c")
    room[0], before = 3, Library(open_as(BOB))
    set_member(open_as(), BOB.name, "viewer")
    for change in (lambda: before.add(b"4", "c"), lambda: before.remove("a")):
        with pytest.raises(ForbiddenError):
            change()
    assert (stored(open_as()), drafts(open_as())) == ([b"123"], [])


def test_files_added_at_once_get_a_version_each(opened, storage):
    project = opened(storage=storage)()
    with ThreadPoolExecutor(4) as pool:
        added = pool.map(lambda n: Library(project).add(b"%d" % n, "a.csv")[0].version, range(8))
    assert sorted(added) == list(range(1, 9))


def test_of_pieces_for_one_place_only_one_gets_in_and_the_file_is_moved(opened, storage):
    open_as = opened(storage=storage)
    uploads = Uploads(project := open_as())
    upload = uploads.begin("a.csv", 6, "\0\ud800")

    def send(piece):
        try:
            return uploads.append(upload, piece) and piece
        except OffsetError as error:
            return error.offset

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(send, [b"aaa", b"bbb", b"ccc", b"ddd"]))
    [winner] = [each for each in outcomes if each != 3]
    resumed = uploads.begin("a.csv", 6, "\0\ud800")
    assert (resumed.id, resumed.offset) == (upload.id, 3)
    with pytest.raises(UsageError, match="passes the upload's size"):
        uploads.append(resumed, b"long")
    with pytest.raises(OffsetError):
        uploads.finish(upload.id)
    for use in (Uploads(open_as(BOB)).get, Uploads(open_as(BOB)).cancel):
        with pytest.raises(NotFoundError):
            use(upload.id)
    uploads.append(resumed, b"end")
    inode = drafts(project)[0].stat().st_ino
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(uploads.finish, [upload.id] * 2)
    assert first == second == uploads.get(upload.id)
    assert project.contents.path(first.file.sha256).stat().st_ino == inode
    assert (stored(project), drafts(project), uploads.all()) == ([winner + b"end"], [], [])


def test_an_upload_that_is_refused_at_its_end_can_end_later(opened):
    project = opened(files={"max_count": 1})()
    uploads = Uploads(project)
    upload = uploads.append(uploads.begin("a.csv", 3, "x"), b"abc")
    Library(project).add(b"1", "b.csv")
    with pytest.raises(FileDeniedError, match="max_count"):
        uploads.finish(upload.id)
    Library(project).remove("b.csv")
    assert uploads.finish(upload.id).file.size == 3


def test_untouched_uploads_and_stray_drafts_expire(opened, storage):
    open_as = opened(storage=storage)
    uploads, folder = Uploads(open_as()), open_as().contents.drafts
    _, written, resumed = (uploads.begin(name, 9, "x") for name in ("idle", "written", "resumed"))
    for name in ("crashed.part", "unnamed.upload"):
        (folder / name).touch()
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    oldest = utc_now()
    uploads.append(written, b"1")
    os.utime(folder / f"{written.id}.upload", (soon := (oldest + timedelta(seconds=1)).timestamp(), soon))
    uploads.begin("resumed", 9, "x")
    (folder / "writing.part").touch()
    expire_uploads(open_as.projects, oldest)
    assert [each.name for each in uploads.all()] == ["written", "resumed"]
    assert {path.stem for path in folder.iterdir()} == {written.id, resumed.id, "writing"}
    assert open_as.projects.stored_bytes()[ANN.name] == 18


def test_a_removed_member_and_a_deleted_project_leave_no_partial_file(opened):
    open_as = opened()
    project, uploads = open_as(), Uploads(open_as(BOB))
    theirs, own = uploads.begin("a", 9, "x"), Uploads(project).begin("a", 9, "x")
    remove_member(project, BOB.name)
    with pytest.raises(NotFoundError):
        uploads.append(theirs, b"late")
    assert [path.stem for path in drafts(project)] == [own.id]
    open_as.projects.delete(project)
    assert drafts(project) == []


def test_an_owner_chooses_only_among_the_sources_of_their_role(opened, storage, tmp_path):
    for name in ("open/part-1.csv", "open/part-2.csv", "open/.env", "hr/staff.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("123")
    open_as = opened(
        storage=storage,
        datasets={name: {"path": str(tmp_path / name)} for name in ("open", "hr")},
        databases={"shop": {"url": str(tmp_path / "shop.db")}},
        roles={"intern": {"datasets": {"deny": ["hr"]}}},
    )
    assert (open_as().datasets, open_as().databases) == ((), ())
    with pytest.raises(ForbiddenError):
        choose_sources(open_as(INTERN), ["open"])
    set_member(open_as(), INTERN.name, "owner")
    with pytest.raises(NotFoundError, match=r"no 'hr' under datasets\. Choose among open\."):
        choose_sources(open_as(INTERN), ["hr"])
    choose_sources(open_as(), ["hr"], ["shop"])
    choose_sources(open_as(INTERN), ["open"])
    assert (open_as().datasets, open_as().databases) == (("hr", "open"), ("shop",))
    [seen] = sources_of(open_as(INTERN)).datasets
    assert (seen.name, seen.files, seen.size, seen.patterns) == ("open", 2, 6, ["part-[0-9]*.csv"])
    choose_sources(open_as(INTERN), [], [])
    assert (open_as().datasets, open_as().databases) == (("hr",), ())
