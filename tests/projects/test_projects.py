"""Projects and their members, on SQLite and on PostgreSQL."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from fumehood import Policy, UsageError
from fumehood.policy.caller import Caller, local_user
from fumehood.projects.errors import ConflictError, ForbiddenError, NotFoundError
from fumehood.projects.members import Member, members_of, remove_member, set_member
from fumehood.projects.projects import Projects
from fumehood.projects.tables import FileRow, Row

ANN, BOB, EVE = Caller("key:ann"), Caller("key:bob"), Caller("key:eve")


@pytest.fixture
def projects(storage):
    with Projects(Policy(storage=storage)) as projects:
        yield projects


def add_file(project, name, content):
    with project.contents.received(io.BytesIO(content)) as new:
        row = FileRow(project_id=project.id, name=name, version=1, sha256=new.sha256, size=new.size)
        row.author = project.caller.name
        with project.contents.keeping([new]), project.changing() as session:
            session.add(row)
    return project.contents.path(new.sha256)


def test_a_project_is_found_by_its_id_or_by_its_name_however_that_is_typed(projects):
    made = projects.create(ANN, "  Finance   财务 ")
    assert (made.name, made.level) == ("Finance 财务", "owner")
    assert {projects.open(ANN, name).id for name in (made.id, "finance 财务", "ＦＩＮＡＮＣＥ　财务")} == {
        made.id
    }
    with pytest.raises(ConflictError, match="already a project named FINANCE 财务"):
        projects.create(BOB, "FINANCE 财务")
    set_member(projects.create(EVE, made.id), ANN.name, "owner")
    assert projects.open(ANN, made.id).name == "Finance 财务"


@pytest.mark.parametrize("name", ["", " ", "..", "a/b", "a\\b", "x" * 81, "a\0b", "\ud800", None])
def test_a_bad_name_is_refused_and_finds_nothing(storage, name):
    with Projects(Policy(storage=storage)) as projects:
        with pytest.raises(UsageError, match="cannot be a name"):
            projects.create(ANN, name)
        with pytest.raises(NotFoundError):
            projects.open(ANN, name)


def test_a_stranger_cannot_tell_a_project_from_none_but_the_home_s_user_owns_all(projects):
    def refusal():
        with pytest.raises(NotFoundError) as refused:
            projects.open(EVE, "finance")
        return str(refused.value)

    before = refusal()
    projects.create(ANN, "finance")
    assert (refusal(), projects.of(EVE)) == (before, [])
    assert [each.level for each in projects.of(Caller(local_user()))] == ["owner"]


def test_only_an_owner_manages_and_one_always_remains(projects):
    owned = projects.create(ANN, "finance")
    set_member(owned, BOB.name, "editor")
    edited = projects.open(BOB, "finance", "editor")
    for action in (
        lambda: set_member(edited, BOB.name, "owner"),
        lambda: remove_member(edited, ANN.name),
        lambda: projects.rename(edited, "mine"),
        lambda: projects.delete(edited),
    ):
        with pytest.raises(ForbiddenError, match="Only an owner of finance"):
            action()
    for action in (lambda: set_member(owned, ANN.name, "viewer"), lambda: remove_member(owned, ANN.name)):
        with pytest.raises(ConflictError, match="needs an owner"):
            action()
    assert members_of(owned) == [Member(ANN.name, "owner"), Member(BOB.name, "editor")]
    remove_member(edited, BOB.name)
    with pytest.raises(NotFoundError), edited.changing():
        pass


def test_two_owners_who_leave_at_once_do_not_both_go(projects):
    def leave(project):
        try:
            return remove_member(project, project.caller.name)
        except ConflictError:
            return "stays"

    with ThreadPoolExecutor(2) as threads:
        for number in range(8):
            set_member(made := projects.create(ANN, f"p{number}"), BOB.name, "owner")
            assert set(threads.map(leave, [made, projects.open(BOB, made.id)])) == {None, "stays"}


def test_a_content_is_stored_and_counted_once_and_goes_with_the_last_project_that_has_it(projects):
    first, second = projects.create(ANN, "first"), projects.create(ANN, "second")
    (path,) = {add_file(project, "sales.csv", b"a,b\n1,2\n") for project in (first, second)}
    assert projects.stored_bytes()[ANN.name] == 8
    projects.delete(first)
    assert path.read_bytes() == b"a,b\n1,2\n"
    projects.delete(second)
    assert not path.exists()
    with projects.database.reading() as session:
        assert not any(
            session.scalar(select(func.count()).select_from(t))
            for t in Row.metadata.sorted_tables
            if t.name != "identity"
        )
