"""A conversation in a project: its files, its sources and the shared catalogue."""

import contextlib
import sqlite3
import subprocess
import sys

import pytest

from chatting import audited
from fumehood import Policy, SandboxPool, UsageError
from fumehood.agent import recorder
from fumehood.agent.conversation import ActiveConversation
from fumehood.agent.profiles import catalog
from fumehood.agent.projects import describe_files
from fumehood.agent.replay import inputs
from fumehood.agent.replay.replay import Replay
from fumehood.models.scripted import Reply
from fumehood.policy import base_policy, policy_within
from fumehood.policy.caller import Caller, local_user
from fumehood.projects.errors import NotFoundError
from fumehood.projects.library import Library
from fumehood.projects.members import set_member
from fumehood.projects.projects import Projects
from fumehood.projects.sources import choose_sources
from fumehood.store import ConversationStore
from fumehood.store.conversation import ProjectLink
from fumehood_sandbox import paths
from fumehood_sandbox.files import staging
from fumehood_sandbox.files.rules import FileRules
from support import load

SALES = b"region,amount\nnorthumbria,120\nwessex,80\n"
READ = "print(open('sales.csv').read())"
DONE = Reply(text="Done.")


@pytest.fixture
def projects(make_policy):
    with Projects(make_policy()) as projects:
        yield projects


@pytest.fixture
def project(projects):
    project = projects.create(Caller(local_user()), "财务")
    Library(project).add(SALES, "sales.csv")
    return project


@pytest.fixture
def sources(tmp_path):
    """The sections of a policy with two datasets and two databases."""
    sections = {"datasets": {}, "databases": {}}
    for name in ("chosen", "other"):
        (folder := tmp_path / name).mkdir()
        (folder / "rows.csv").write_text("n\n1\n")
        with contextlib.closing(sqlite3.connect(path := tmp_path / f"{name}.db")) as database:
            database.execute("CREATE TABLE t (n)")
        sections["datasets"][name] = {"path": str(folder)}
        sections["databases"][name] = {"url": f"sqlite:///{path}", "password": f"password-of-{name}"}
    return sections


@pytest.fixture
def never_read(monkeypatch):
    """Fails the test if the host copies an input, or hashes one."""

    def refuse(*_):
        pytest.fail("A file was copied or hashed.")

    monkeypatch.setattr(staging, "_copy", refuse)
    monkeypatch.setattr(inputs, "sha256_of", refuse)
    monkeypatch.setattr(recorder.Recorder, "_hash", refuse)
    monkeypatch.setattr(catalog, "_MAX_HASHED_FILE", 0)


def readings():
    return sum(each["name"] == "profile" for each in audited("task"))


def cached():
    return b"".join(path.read_bytes() for path in (paths.home() / "catalogs" / "projects").glob("*"))


def test_a_policy_within_sources_keeps_all_else(sources, tmp_path):
    roles = {"analyst": {"datasets": {"deny": ["other"]}, "databases": {"deny": ["other"]}}}
    policy = Policy(**sources, roles=roles)
    within = policy_within(policy, ["chosen", "gone"], ["chosen"])
    assert (list(within.datasets), list(within.databases)) == (["chosen"], ["chosen"])
    assert (within.fingerprint, within.secrets()) == (policy.fingerprint, policy.secrets())
    assert "password-of-other" in within.secrets()
    assert within.ruling_on_database("chosen").allowed
    assert not within.ruling_on_database("other").allowed
    assert within.confinement() != policy.confinement()
    assert policy_within(policy, policy.datasets, ()).confinement() == policy.confinement()

    file = tmp_path / "other" / "rows.csv"
    assert not FileRules(within).refusal(file, file, file.stat())
    both = ["chosen", "other"]
    for narrowed in (policy_within(policy.for_role("analyst"), both, both), within.for_role("analyst")):
        assert (narrowed.role, base_policy(narrowed)) == ("analyst", policy)
        assert (list(narrowed.datasets), list(narrowed.databases)) == (["chosen"], ["chosen"])
        assert "this role may not read" in FileRules(narrowed).refusal(file, file, file.stat())


def test_a_conversation_keeps_its_files_and_never_copies_or_hashes_them(
    chat, projects, project, never_read, make_policy
):
    with chat.open(project="财务") as agent:
        chat.ask("text = open('sales.csv').read()")
        with agent.branch(before=0) as branch:
            assert branch.run(READ).stdout.strip() == SALES.decode().strip()
    stored, [file] = load(chat.id), Library(project).files()
    assert stored.project == load(branch.conversation_id).project == ProjectLink(id=project.id)
    assert [(each.name, each.version, each.sha256) for each in stored.inputs] == [
        ("sales.csv", 1, file.sha256)
    ]
    assert "northumbria" in stored.turns[0].profile
    assert (stored.folder / "contents" / file.sha256).samefile(project.contents.path(file.sha256))

    Library(project).add(b"region,amount\nmercia,1\n", "sales.csv")
    Library(project).add(b"new", "new.txt")
    projects.delete(project)
    assert not project.contents.path(file.sha256).exists()
    assert chat.wake("import os; print(text == open('sales.csv').read(), os.listdir())") == (
        "True ['sales.csv']",
        "",
    )
    assert not cached()
    with contextlib.closing(Replay(load(chat.id), make_policy())) as replay:
        list(replay.run())
        assert replay.is_same


def test_a_file_from_the_host_outlasts_its_original(chat, project, tmp_path):
    (path := tmp_path / "costs.csv").write_text("cost\n7\n")
    Library(project).add(path)
    with chat.open(project=project.id):
        chat.ask("costs = open('costs.csv').read()")
    path.unlink()
    assert chat.wake("print(costs == open('costs.csv').read())") == ("True", "")
    denied = {"files": {"deny": [str(path)]}}
    output, notes = chat.wake("import os; print(os.listdir(), 'costs' in dir())", denied)
    assert output == "['sales.csv'] False"
    assert "costs.csv is no longer there" in notes


def test_own_files_join_the_librarys_and_replace_them(start, project, sales, tmp_path):
    Library(project).add(b"cost\n7\n", "costs.csv")
    agent, _ = start(DONE, project=project.name, files=[sales])
    assert "华东" in agent.run(READ).stdout
    agent.ask("What is here?")
    assert {each.name: each.version for each in load().inputs} == {"costs.csv": 1, "sales.csv": None}
    assert not cached()  # A member's own file was in the sandbox that read the library's.


def test_an_unstored_conversation_has_the_library_and_can_branch(start, project, never_read):
    agent, _ = start(project=project.name, store=False)
    agent.run("text = open('sales.csv').read()")
    with agent.branch() as branch:
        assert branch.run("print(text == open('sales.csv').read() != '')").stdout == "True\n"
    assert ConversationStore().ids() == []


def test_only_the_chosen_sources_are_usable_and_they_stay(chat, make_policy, sources):
    for database in sources["databases"].values():
        del database["password"]
    sources["tools"] = {"allow": ["sql_query"]}
    code = """
import os
print(os.listdir('/mnt/datasets'))
for name in ('chosen', 'other'):
    try:
        print(len(tools.sql_query('SELECT n FROM t', database=name)))
    except Exception as error:
        print(error)
"""
    with Projects(make_policy(**sources)) as projects:
        project = projects.create(Caller(local_user()), "finance")
        choose_sources(project, ["chosen"], ["chosen"])
        with (
            SandboxPool(make_policy(**sources), size=0) as pool,
            chat.open(sources, project="finance", pool=pool),
        ):
            chat.ask(code)
        first = load().cells[-1].stdout.strip()
        assert first.startswith("['chosen']\n0\n")
        assert "not among the project's sources" in first
        choose_sources(project, ["other"], ["other"])
        projects.create(Caller(local_user()), "bare")
    assert chat.wake(code, sources) == (first, "")
    chat.id = None
    with chat.open(sources, project="bare") as agent:
        assert "An owner can choose one" in agent.run("tools.sql_query('SELECT 1')").error.message
    policy = make_policy(**sources)
    with ActiveConversation(
        policy, record=False, needs_model=False, project="bare", databases=["other"]
    ) as own:
        assert list(own.session.policy.databases) == ["other"]


def test_a_wrong_project_is_refused_before_any_sandbox(start, projects, project):
    for name in ("nowhere", ""):
        with pytest.raises(NotFoundError, match="You have no project"):
            start(project=name)
    with pytest.raises(NotFoundError, match="You have no project"):
        start(project=project.name, caller="key:stranger")
    with pytest.raises(UsageError, match="project must be the name or the id"):
        start(project=project)
    other = projects.create(Caller(local_user()), "other")
    for link in (None, ProjectLink(id=other.id)):
        with contextlib.closing(ConversationStore().writer()) as writer:
            writer.create(local_user(), project=link)
        with pytest.raises(UsageError, match="did not begin in the project '财务'"):
            start(resume=writer.id, project=project.name)
    assert not audited("start")


def test_members_share_the_catalogue_until_the_file_is_removed(start, project, never_read):
    library = Library(project)
    library.add(b"\x00", "model.bin")
    describe_files(project, library.files())
    assert library.get("model.bin").columns == {}
    assert list(library.get("sales.csv").columns[""]) == ["region", "amount"]
    set_member(project, "key:ann", "viewer")
    before = readings()
    agent, model = start(DONE, project=project.name, caller="key:ann")
    agent.ask("What is here?")
    assert "northumbria" in str(model.requests)
    assert readings() == before

    agent, model = start(DONE, project=project.name, sections={"privacy": {"share": "schema"}})
    agent.ask("What is here?")
    assert "amount" in str(model.requests)
    assert "northumbria" not in str(model.requests)

    assert b"northumbria" in cached()
    library.remove("sales.csv")
    assert b"northumbria" not in cached()


def test_a_first_question_fills_the_catalogue_unless_a_cell_came_first(start, project):
    agent, _ = start(DONE, project=project.name)
    agent.run("1")
    agent.ask("What is here?")
    assert (cached(), Library(project).get("sales.csv").columns) == (b"", None)

    set_member(project, "key:ann", "viewer")
    start(DONE, project=project.name, caller="key:ann")[0].ask("What is here?")
    assert b"northumbria" in cached()
    assert list(Library(project).get("sales.csv").columns[""]) == ["region", "amount"]


def test_a_file_that_was_removed_meanwhile_is_not_cached(start, project):
    agent, model = start(DONE, project=project.name)
    Library(project).remove("sales.csv")
    agent.ask("What is here?")
    assert "northumbria" in str(model.requests)
    assert not cached()
    with load().open_content(load().inputs[0].sha256, "sales.csv") as content:
        assert content.read() == SALES


def test_an_agent_needs_no_orm_outside_a_project():
    code = "import sys; from fumehood import Agent; sys.exit('sqlalchemy.orm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
