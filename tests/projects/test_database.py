"""The database of projects: its migrations, and what happens when it cannot be used."""

import contextlib
import stat
import subprocess
import sys

import pytest
import tomli_w
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from fumehood import Policy, PolicyError
from fumehood.policy.caller import Caller
from fumehood.projects.database import Database
from fumehood.projects.errors import StorageError
from fumehood.projects.library import Library
from fumehood.projects.projects import Projects
from fumehood.projects.tables import Row
from fumehood_sandbox import paths

ANN = Caller("key:ann")


def test_the_revisions_make_exactly_the_tables_that_the_code_uses(storage):
    with contextlib.closing(Database(Policy(storage=storage))) as database, database.reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Row.metadata) == []


def test_several_processes_may_be_the_first_at_once(storage, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(tomli_w.dumps({"storage": storage}))
    command = [sys.executable, "-m", "fumehood", "project", "new", "--policy", policy]
    processes = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    with Projects(Policy.load(policy)) as projects:
        assert len(projects.stored_bytes()) == 1


def test_a_later_release_s_database_is_refused_and_left_as_it_is(storage):
    with Projects(Policy(storage=storage)) as projects, projects.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '99'"))
    for _ in range(2):
        with Projects(Policy(storage=storage)) as projects, pytest.raises(StorageError, match=r"99.*Upgrade"):
            projects.of(ANN)


def test_a_home_gets_a_private_file_only_once_something_is_stored():
    with Projects(Policy()) as projects:
        assert (projects.of(ANN), projects.stored_bytes(), list(paths.home().iterdir())) == ([], {}, [])
        projects.create(ANN, "finance")
    assert stat.S_IMODE((paths.home() / "projects.db").stat().st_mode) == 0o600


def test_a_damaged_file_is_named_and_kept():
    (file := paths.home() / "projects.db").write_bytes(b"not a database" * 100)
    with Projects(Policy()) as projects, pytest.raises(StorageError, match=r"projects\.db cannot be used"):
        projects.create(ANN, "finance")
    assert file.read_bytes() == b"not a database" * 100


def test_the_password_is_a_secret_and_in_no_error(new_database):
    url = new_database("postgres").url.replace("fumehood-admin", "wrong@pass/word")
    policy = Policy(storage={"database": url})
    assert "wrong@pass/word" in policy.secrets()
    with Projects(policy) as projects, pytest.raises(StorageError, match=r"storage\.database") as refused:
        projects.of(ANN)
    assert "pass/word" not in f"{refused.value}{policy!r}"
    with pytest.raises(PolicyError, match="postgresql://USER"):
        Policy(storage={"database": "mysql://ann:secret@127.0.0.1/shop"})


def test_a_command_with_another_database_cannot_delete_the_contents(new_database):
    with Projects(Policy(storage={"database": new_database("postgres").url})) as served:
        library = Library(served.create(ANN, "finance"))
        library.add(b"a,b\n1,2\n", "sales.csv")
        with Projects(Policy()) as other:
            with pytest.raises(StorageError, match="files of another database"):
                Library(project := other.create(ANN, "scratch")).add(b"x\n1\n", "x.csv")
            other.delete(project)
        with library.open("sales.csv") as content:
            assert content.read() == b"a,b\n1,2\n"
