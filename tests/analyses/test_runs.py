"""Runs saved analyses in real sandboxes, and keeps the runs."""

import hashlib
import sqlite3
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import update

from analysing import DECEMBER, NOVEMBER, REPORT, SCRIPT
from fumehood import UsageError
from fumehood.analyses import records
from fumehood.analyses import runs as runs_module
from fumehood.analyses.checks import Baseline
from fumehood.analyses.definition import read_definition
from fumehood.analyses.execution import Execution, Launch, execute
from fumehood.analyses.runs import Runs, expire_runs
from fumehood.analyses.saved import Analyses
from fumehood.audit import log_path
from fumehood.policy.caller import Caller
from fumehood.projects.errors import ForbiddenError, NotFoundError
from fumehood.projects.library import Library
from fumehood.projects.members import set_member
from fumehood.projects.projects import Projects
from fumehood.projects.provenance import Provenance, SourceFile
from fumehood.projects.sources import choose_sources
from fumehood.projects.tables import RunRow
from fumehood_sandbox.errors import SandboxError

ANN, BOB = Caller("key:ann"), Caller("key:bob", "clerk")
ROLES = {"clerk": {"files": {"deny": ["secret*"]}}}
MONTH = {"name": "month", "type": "month", "default": "2025-11"}
ONLY_DECEMBER = DECEMBER.replace(NOVEMBER.partition(b"\n")[2], b"")
IN_DECEMBER = {"month": "Dec 2025"}


def define(script=SCRIPT, report=REPORT, parameters=(MONTH,), columns=("date", "amount", "refund")):
    inputs = [{"name": "sales.csv", "columns": columns}] if columns else []
    return read_definition({"script": script, "report": report, "parameters": parameters, "inputs": inputs})


def save(project, definition, baseline=None):
    if not baseline:
        proof = execute(project, definition)
        assert proof.problems == []
        baseline = proof.baseline
    with project.changing() as session:
        return Analyses(project).add(session, "monthly", definition, baseline, Provenance())


@pytest.fixture
def start(make_policy):
    """Return a function that makes a project with November's file, and gives it to Ann and to Bob."""

    def make(**sections):
        make.projects = projects = Projects(make_policy(roles=ROLES, **sections))
        set_member(project := projects.create(ANN, "finance"), BOB.name, "viewer")
        Library(project).add(NOVEMBER, "sales.csv")
        return project, projects.open(BOB, "finance")

    yield make
    make.projects.close()


def test_decembers_file_never_passes_for_november(start, tmp_path):
    project, _ = start()
    script = SCRIPT.replace("assert", "# assert") + "\nrows.to_csv('rows.csv')\nprint('done')\nrows"
    save(project, define(script))
    runs = Runs(project)

    Library(project).add(ONLY_DECEMBER, "sales.csv")
    stopped = runs.run("monthly")
    assert (stopped.status, stopped.report, stopped.figures, stopped.files) == ("stopped", "", {}, [])
    assert stopped.problems[0].message.startswith("sales.csv has no rows for month = 2025-11.")
    assert (stopped.inputs[0].version, runs.cell("monthly", stopped.id)) == (2, None)

    Library(project).add(DECEMBER, "sales.csv")
    stale = runs.run("monthly")
    assert stale.notices == [
        "This run is for 2025-11, but sales.csv goes on to 2025-12.",
        "The inputs changed, but no figure did. Check that the parameters fit the new data.",
    ]
    assert stale.changes.since is None

    export = "销售报表\r\n\r\n" + DECEMBER.decode().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    (path := tmp_path / "export.txt").write_bytes(export.encode("utf-16"))
    good = runs.run("monthly", parameters=IN_DECEMBER, files={"sales.csv": path})
    assert good.report.endswith("Revenue in 2025-12 was 2,040.25, from 4 orders.")
    assert (good.inputs[0].file, good.inputs[0].sha256) == (
        path.name,
        hashlib.sha256(path.read_bytes()).hexdigest(),
    )
    assert (good.changes.since, good.changes.figures[0].difference, good.notices) == (stale.id, 789.75, [])
    assert runs.get("monthly", good.id) == good
    assert [item.type for item in runs.cell("monthly", good.id).outputs] == ["text", "table"]
    with runs.open_file("monthly", good.id, "rows.csv") as file:
        assert b"2025-12-30" in file.read()
    log = log_path(project.policy).read_text()
    assert good.inputs[0].sha256 in log
    assert "2040.25" not in log


def test_only_an_editors_acceptance_lasts(start):
    project, viewer = start()
    save(project, define())
    Library(project).add(ONLY_DECEMBER.replace(b".", b""), "sales.csv")
    assert Runs(viewer).run("monthly", parameters=IN_DECEMBER, accept=True).status == "ok"
    [problem] = Runs(project).run("monthly", parameters=IN_DECEMBER).problems
    assert "Check the unit" in problem.message
    assert Runs(project).run("monthly", parameters=IN_DECEMBER, accept=[problem.id]).status == "ok"
    later = Runs(viewer).run("monthly", parameters=IN_DECEMBER)
    assert (later.status, later.accepted) == ("ok", [problem])

    Library(project).add(DECEMBER.replace(b"amount", b"Amount (EUR)"), "sales.csv")
    stopped = Runs(project).run("monthly", accept=True)
    assert [each.message for each in stopped.problems] == [
        "sales.csv has no column 'amount'. Did you mean 'Amount (EUR)'?"
    ]
    assert Runs(project).cell("monthly", stopped.id).error.name == "KeyError"

    Library(project).remove("sales.csv")
    Library(project).add(DECEMBER, "sales-12.csv")
    [problem] = Runs(project).run("monthly", accept=True).problems
    assert problem.message == "The input sales.csv is not in the library. Did you mean 'sales-12.csv'?"


def test_parameters_are_data_in_restricted_python_too(start):
    project, _ = start(python={"restricted": True})
    text = "'\"); import os #{x} *"
    script = "import pandas as pd\nrows = len(load_table('sales.csv')) + len(pd.read_csv('sales.csv'))\n"
    script += "size = len(who) + len(load_table.notes[:0])"
    definition = define(script, "{rows} {size}", [{"name": "who", "default": "x"}])
    execution = execute(project, definition, parameters={"who": text})
    assert execution.report == f"8 {len(text)}\n\nwho: " + text.replace("*", "\\*")
    [problem] = execute(project, define("import os\nx = os.getpid()", "{x}", ())).problems
    assert (problem.kind, "Restricted" in problem.message) == ("script", True)


def test_a_database_is_checked_and_only_read_if_the_project_chose_it(start, tmp_path):
    database = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
    database.executescript("CREATE TABLE sales (month, amount); INSERT INTO sales VALUES ('2025-11', 5)")
    project, _ = start(
        tools={"allow": ["sql_query", "run_code"]},
        databases={"shop": {"url": f"sqlite:///{tmp_path / 'shop.db'}"}},
    )
    script = (
        "x = tools.sql_query('SELECT amount FROM sales WHERE month = :m', params={'m': month}).amount.sum()"
    )
    definition = define(script, "{x}", columns=())
    assert "has no database" in execute(project, definition).problems[0].message
    choose_sources(project, None, ["shop"])
    project = start.projects.open(ANN, "finance")
    proof = execute(project, definition)
    assert (proof.figures, proof.provenance.tools) == ({"x": 5}, ("sql_query",))
    empty = execute(project, definition, parameters=IN_DECEMBER, baseline=proof.baseline)
    assert empty.problems[0].message == "The query of tools.sql_query gave no rows."
    database.execute("ALTER TABLE sales RENAME amount TO total")
    database.close()
    [problem] = execute(project, definition, baseline=proof.baseline, accept=True).problems
    assert (problem.kind, "amount" in problem.message) == ("missing_column", True)


def test_a_file_that_duckdb_reads_is_checked_too_and_an_assert_stops_the_run(start):
    project, _ = start()
    script = (
        "import duckdb\nx = duckdb.sql(\"SELECT sum(amount) FROM 'sales.csv'\").fetchone()[0]\nassert x > 0"
    )
    save(project, define(script, "{x}", ()))
    Library(project).add(NOVEMBER.replace(b"h,", b"h,-"), "sales.csv")
    signs, assertion = Runs(project).run("monthly").problems
    assert "Check the signs" in signs.message
    assert (assertion.kind, assertion.message) == ("assertion", "A check of the script failed: assert x > 0")


def test_a_run_can_be_cancelled_and_needs_approval_like_any_cell(start):
    project, _ = start(tools={"require_approval": ["run_code"]})
    save(project, define("x = 1\nwhile True: pass", "{x}", (), ()), Baseline())
    assert Runs(project).run("monthly").status == "failed"
    launch = Launch(approver=lambda request: launch.cancel.set() or True)
    assert Runs(project).run("monthly", launch=launch).status == "interrupted"


@pytest.fixture
def pretend(monkeypatch):
    """Stands in for the sandbox where only the keeping of runs is tested. Its figure is the month."""

    def execute(project, definition, *, parameters, files, keep, **_):
        if parameters["month"] == "2000-01":
            raise SandboxError("Docker at /var/secret is down.")
        with open(__file__, "rb") as content:
            keep("out.txt", content)
        read = [SourceFile(name=file.name, size=file.size) for file in (files or {}).values()]
        figures = {"revenue": int(parameters["month"][5:])}
        return Execution(Baseline(parameters=parameters, figures=figures), Provenance(files=read), report="R")

    monkeypatch.setattr(runs_module, "execute", execute)


def test_runs_are_paged_hidden_by_role_deleted_and_expired(start, storage, pretend):
    project, viewer = start(storage=storage)
    save(project, define(), Baseline(figures={"revenue": 11}))
    Library(project).add(DECEMBER, "secret.csv")
    runs, bobs = Runs(project), Runs(viewer)
    first = runs.run("monthly", parameters={"month": "2025-01"})
    hidden = runs.run("monthly", parameters={"month": "2025-02"}, files={"sales.csv": "secret.csv"})
    last = runs.run("monthly", parameters={"month": "2025-03"})
    failed = bobs.run("monthly", parameters={"month": "2000-01"})
    assert (failed.status, "secret" in failed.problems[0].message) == ("failed", False)

    assert (first.changes.figures[0].old, last.changes.since) == (11, hidden.id)
    assert bobs.get("monthly", last.id).changes.figures[0].old == 1
    page = bobs.all("monthly", limit=2)
    assert [run.id for run in page.runs] == [failed.id, last.id]
    rest = bobs.all("monthly", before=page.next, limit=2)
    assert ([run.id for run in rest.runs], rest.next) == ([first.id], None)
    for action in (bobs.get, bobs.delete, bobs.cell, lambda *run: bobs.open_file(*run, "out.txt")):
        with pytest.raises(NotFoundError, match="has no run"):
            action("monthly", hidden.id)
    with pytest.raises(ForbiddenError):
        bobs.delete("monthly", first.id)
    with pytest.raises(UsageError, match="no input 'other'"):
        runs.run("monthly", files={"other": "sales.csv"})

    assert expire_runs(start.projects, first.created) == 0
    assert expire_runs(start.projects, datetime.now(UTC)) == 3
    assert [run.id for run in runs.all("monthly").runs] == [last.id]
    contents = len(list(project.contents.folder.iterdir()))
    runs.delete("monthly", last.id)
    assert len(list(project.contents.folder.iterdir())) == contents - 1


def test_a_claimed_run_counts_from_its_due_time_and_never_stays_running(start, storage, pretend):
    project, _ = start(storage=storage)
    saved, runs = save(project, define(), Baseline()), Runs(project)
    due = datetime(2026, 1, 1, 7, tzinfo=timezone(timedelta(hours=8)))
    with project.changing() as session:
        done, lost, unfit = (
            runs.claim(session, saved, parameters, "schedule", due=due)
            for parameters in ({"month": "last-month"}, {}, {"year": 1})
        )
    assert runs.carry_out(done).parameters == {"month": "2025-12"}
    assert "no parameter 'year'" in runs.carry_out(unfit).problems[0].message
    assert (runs.get("monthly", lost).status, runs.get("monthly", lost).ended) == ("running", None)
    with project.changing() as session:
        session.execute(update(RunRow).values(ended=datetime.now(UTC) - timedelta(minutes=3)))
    statuses = [runs.get("monthly", id).status for id in (done, lost, unfit)]
    assert statuses == ["ok", "interrupted", "failed"]


def test_outputs_are_capped_and_count_against_the_quota(start, pretend, monkeypatch):
    project, _ = start()
    save(project, define(), Baseline())
    before = start.projects.stored_bytes()[ANN.name]
    Runs(project).run("monthly")
    assert start.projects.stored_bytes()[ANN.name] > before + 5000
    with Projects(project.policy, lambda caller: 5000) as tight:
        run = Runs(tight.open(ANN, "finance")).run("monthly")
    assert (run.status, run.report, run.problems[0].kind) == ("failed", "", "storage")
    monkeypatch.setattr(records, "MAX_FILES", 0)
    assert "Have the script write less" in Runs(project).run("monthly").problems[0].message
    assert list(project.contents.drafts.iterdir()) == []


def test_without_storing_only_the_caller_gets_the_results(start, pretend):
    project, _ = start(agent={"store": False})
    save(project, define(), Baseline())
    run = Runs(project).run("monthly")
    kept = Runs(project).get("monthly", run.id)
    assert (run.report, kept.status, kept.report, kept.figures) == ("R", "ok", "", {})
    assert "agent.store" in kept.notices[0]
