"""Saved analyses that run by themselves, in a real server."""

import contextlib
import os
import signal
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from sqlalchemy import update

from analysing import DECEMBER, NOVEMBER, save_analysis
from fumehood import Policy
from fumehood.projects.database import Database
from fumehood.projects.tables import RunRow, ScheduleRow
from serving import refusal
from support import eventually

PROJECT = "/v1/projects/finance"
ANALYSIS = f"{PROJECT}/analyses/monthly"
YEARLY = {"cron": "0 7 1 12 *", "timezone": "Asia/Shanghai", "parameters": {"month": "last-month"}}


@contextlib.contextmanager
def team(make_server, model, **settings):
    """Provide a server on which Ann has saved an analysis, and Bob is an editor."""
    roles = {"intern": {"files": {"deny": ["**/sales*"]}}, "junior": {"files": {"deny": ["pay.csv"]}}}
    with make_server(model=model.section, roles=roles, **settings) as server:
        ann, bob = server.client("ann"), server.client("bob")
        ann.post("/v1/projects", json={"name": "finance"})
        ann.put(f"{PROJECT}/members/bob", json={"level": "editor"})
        save_analysis(ann, model, "finance")
        yield server, ann, bob


def change_rows(server, kind, storage=(), **values):
    with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(server.home)):
        database = Database(Policy(storage=dict(storage)))
    with contextlib.closing(database), database.writing() as session:
        session.execute(update(kind).values(**values))


def ended_runs(client, count):
    def look():
        runs = client.get(f"{ANALYSIS}/runs").json()["runs"]
        return len(runs) >= count and all(run["status"] != "running" for run in runs) and runs[::-1]

    return eventually(look, 120)


def test_each_due_time_runs_once_across_restarts(make_server, model, storage):
    with team(make_server, model, storage=storage) as (server, ann, bob):
        added = bob.post(f"{ANALYSIS}/schedules", json=YEARLY).json()
        assert (added["author"], added["next_due"][4:]) == ("key:bob", "-11-30T23:00:00Z")
        server.stop()
        change_rows(server, ScheduleRow, storage, next_due=datetime(2025, 11, 30, 23, tzinfo=UTC))
        missed = datetime.fromisoformat(added["next_due"]).year - 2025
        server.start()
        runs = ended_runs(ann, missed)
        # It was still November in UTC, but December in Shanghai.
        assert [run["parameters"]["month"] for run in runs] == [f"{2025 + n}-11" for n in range(missed)]
        assert [runs[0][key] for key in ("author", "trigger", "status")] == ["key:bob", "schedule", "ok"]
        assert runs[0]["figures"]["revenue"] == 1250.5
        assert ann.get(f"{ANALYSIS}/schedules").json()["schedules"] == [added]

        # A schedule on files is looked at after the others, so its run shows that they had their turn.
        bob.post(f"{ANALYSIS}/schedules", json={"cron": None, "parameters": {"month": "2025-12"}})
        server.stop(signal.SIGKILL)
        server.start()
        ann.put(f"{PROJECT}/files/sales.csv", content=DECEMBER)
        *earlier, last = ended_runs(ann, missed + 1)
        assert earlier == runs
        assert (last["trigger"], last["inputs"][0]["version"], last["figures"]["revenue"]) == (
            "file",
            2,
            2040.25,
        )


def test_a_run_that_lost_its_process_is_repeated_and_stays_in_the_list(make_server, model):
    with team(make_server, model) as (server, ann, _):
        ann.post(f"{ANALYSIS}/schedules", json={"cron": None})
        ann.put(f"{PROJECT}/files/sales.csv", content=DECEMBER)
        ended_runs(ann, 1)
        change_rows(server, RunRow, status="running", ended=datetime.now(UTC) - timedelta(hours=1))
        assert [run["status"] for run in ended_runs(ann, 2)] == ["interrupted", "ok"]


def test_a_schedule_has_its_author_s_present_rights(make_server, model):
    def becomes_due(version):
        change_rows(server, ScheduleRow, problem=None)
        ann.put(f"{PROJECT}/files/sales.csv", content=NOVEMBER + b"2025-11-28,North,%d.00,0\n" % version)

    def problem():
        return ann.get(f"{ANALYSIS}/schedules").json()["schedules"][0]["problem"]

    with team(make_server, model) as (server, ann, bob):
        bob.post(f"{ANALYSIS}/schedules", json={"cron": None})
        losses = [
            lambda: ann.put(f"{PROJECT}/members/bob", json={"level": "viewer"}),
            lambda: (ann.put(f"{PROJECT}/members/bob", json={"level": "editor"}), server.revoke("bob")),
            lambda: server.key("bob", "intern"),
        ]
        for version, lose in enumerate(losses, 102):
            lose()
            becomes_due(version)
            assert "may no longer schedule" in eventually(problem, 120)
        assert ann.get(f"{ANALYSIS}/runs").json()["runs"] == []
        server.revoke("bob")
        server.key("bob")
        becomes_due(200)
        assert [(run["author"], run["figures"]["revenue"]) for run in ended_runs(ann, 1)] == [
            ("key:bob", 1450.5)
        ]
        assert problem() is None

        for wrong, advice in [
            ({"cron": "monthly"}, "as in 0 7 1 * *"),
            ({"cron": "* * * * * *"}, "as in 0 7 1 * *"),
            ({"cron": "0 0 31 2 *"}, "names no time"),
            ({"cron": ""}, "names no time"),
            (YEARLY | {"timezone": "../../etc/passwd"}, "not a time zone"),
            (YEARLY | {"parameters": {"mnth": "2025-12"}}, "month"),
        ]:
            reply = ann.post(f"{ANALYSIS}/schedules", json=wrong)
            assert refusal(reply) == (400, "invalid")
            assert advice in reply.text
        (schedule,) = ann.get(f"{ANALYSIS}/schedules").json()["schedules"]
        assert ann.delete(f"{ANALYSIS}/schedules/{schedule['id']}").status_code == 204
        assert refusal(ann.delete(f"{ANALYSIS}/schedules/{schedule['id']}")) == (404, "not_found")
        assert len(ended_runs(ann, 1)) == 1


def test_another_role_s_new_version_does_not_run_with_the_schedule_s_rights(make_server, model):
    with team(make_server, model) as (server, ann, bob):
        junior = server.client("joe", "junior")
        ann.put(f"{PROJECT}/members/joe", json={"level": "editor"})
        ann.post(f"{ANALYSIS}/schedules", json={"cron": None})
        save_analysis(bob, model, "finance")
        ann.put(f"{PROJECT}/files/sales.csv", content=DECEMBER)
        assert [run["version"] for run in ended_runs(ann, 1)] == [2]

        save_analysis(junior, model, "finance")
        ann.put(f"{PROJECT}/files/sales.csv", content=NOVEMBER)
        problem = eventually(lambda: ann.get(f"{ANALYSIS}/schedules").json()["schedules"][0]["problem"], 120)
        assert "Read the new version" in problem and len(ended_runs(ann, 1)) == 1


@pytest.mark.parametrize(
    ("cron", "after", "times"),
    [
        ("30 2 * * *", "2026-03-28T02:00Z", ["03-29 01:00", "03-30 00:30"]),  # 02:30 does not exist.
        ("30 2 * * *", "2026-10-24T02:00Z", ["10-25 00:30", "10-26 01:30"]),  # 02:30 comes twice.
        ("30 2 * * *", "2026-10-25T01:10Z", ["10-26 01:30", "10-27 01:30"]),
    ],
)
def test_a_change_of_the_clocks_neither_drops_nor_repeats_a_time(cron, after, times):
    from fumehood.analyses.schedules import _times

    due = _times(ScheduleRow(cron=cron, timezone="Europe/Berlin"), datetime.fromisoformat(after))
    assert [f"{next(due).astimezone(UTC):%m-%d %H:%M}" for _ in times] == times
