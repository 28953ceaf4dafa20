"""The routes of runs."""

import contextlib
import http.client
import json
import os
import time
from unittest import mock

import pytest

from analysing import DECEMBER, NOVEMBER, REPORT, SCRIPT
from fumehood import Policy
from fumehood.analyses.checks import Baseline
from fumehood.analyses.definition import read_definition
from fumehood.analyses.saved import Analyses
from fumehood.policy.caller import Caller
from fumehood.projects.library import Library
from fumehood.projects.projects import Projects
from fumehood.projects.provenance import Provenance
from serving import refusal

PROJECT = "/v1/projects/finance"
MONTHLY, SLOW = (f"{PROJECT}/analyses/{name}/runs" for name in ("monthly", "slow"))
SHOWING = """
import plotly.graph_objects as go
by_region = rows.groupby("region")["amount"].sum()
by_region.to_csv("地区.csv")
go.Figure(go.Bar(y=by_region)).show()
rows"""
DEFINITIONS = {
    "monthly": {
        "script": SCRIPT + SHOWING,
        "report": REPORT + "{by_region:,.2f}",
        "parameters": [{"name": "month", "type": "month", "default": "2025-11"}],
        "inputs": [{"name": "sales.csv", "columns": ["amount"]}],
    },
    "slow": {
        "script": "import time\ntime.sleep(seconds)\nx = 1",
        "report": "{x}",
        "parameters": [{"name": "seconds", "type": "integer", "default": 2}],
    },
}


@pytest.fixture(scope="module")
def server(make_server):
    with make_server(server={"warm_sandboxes": 0, "quotas": {"sandboxes": 1}}) as server:
        server.ann, server.bob = server.client("ann"), server.client("bob")
        server.ann.post("/v1/projects", json={"name": "finance"})
        server.ann.put(f"{PROJECT}/members/bob", json={"level": "viewer"})
        with mock.patch.dict(os.environ, FUMEHOOD_HOME=str(server.home)), Projects(Policy()) as projects:
            project = projects.open(Caller("key:ann"), "finance")
            for content in (DECEMBER, NOVEMBER):
                Library(project).add(content, "sales.csv")
            with project.changing() as session:
                for name, definition in DEFINITIONS.items():
                    Analyses(project).add(
                        session, name, read_definition(definition), Baseline(), Provenance()
                    )
        yield server


def latest(client, path, *statuses):
    """Wait until the latest run has one of these statuses, and return it."""
    for _ in range(1200):
        if (runs := client.get(path).json()["runs"]) and runs[0]["status"] in statuses:
            return runs[0]
        time.sleep(0.1)
    raise AssertionError(runs)


def test_a_viewer_runs_an_analysis_on_another_version_and_reads_the_run(server):
    body = {
        "parameters": {"month": "2025年12月"},
        "files": {"sales.csv": {"name": "sales.csv", "version": 1}},
    }
    reply = server.bob.post(MONTHLY, json=body)
    run = reply.json()
    assert (reply.status_code, run["status"], run["author"]) == (201, "ok", "key:bob"), run
    assert run["figures"]["by_region"]["rows"] == [["North", 1200], ["South", 840.25]]
    path = f"{MONTHLY}/{run['id']}"
    assert server.ann.get(path).json() == run
    assert b"North,1200" in server.ann.get(f"{path}/files/地区.csv").content
    assert refusal(server.ann.get(f"{path}/files/other.csv")) == (404, "not_found")

    page = server.ann.get(path.replace("/v1", "/page")).json()
    assert {"Revenue in 2025-12 was 2,040.25, from 4 orders.", "1,200.00"} <= set(map(str, page["prose"]))
    assert [each["name"] for each in page["charts"] + page["downloads"]] == [
        "figure-1.plotly.json",
        "地区.csv",
    ]
    [table] = [each for each in page["step"]["outputs"] if each["type"] == "table"]
    assert (len(table["rows"]), "cell" in table) == (5, False)
    assert server.bob.delete(path).status_code == 204
    assert refusal(server.ann.get(path)) == (404, "not_found")


def test_a_stopped_run_is_kept_and_shown_in_chinese(server):
    run = server.ann.post(MONTHLY, json={"parameters": {"month": "2025-12"}}).json()
    assert (run["status"], run["report"]) == ("stopped", "")
    path = f"{MONTHLY}/{run['id']}"
    page = server.ann.get(path.replace("/v1", "/page"), headers={"Fumehood-Language": "zh"}).json()
    assert page["problems"][0]["message"].startswith("脚本中的检查未通过：There are no sales in this month")
    assert [each["type"] for each in page["step"]["outputs"] if each["type"] != "note"] == ["error"]
    assert refusal(server.bob.delete(path)) == (403, "forbidden")


def test_a_bad_request_makes_no_run(server):
    before = server.ann.get(MONTHLY).json()
    for body, expected in [
        ({"parameters": {"month": "12/25"}}, 400),
        ({"files": {"other.csv": "sales.csv"}}, 400),
        ({"files": {"sales.csv": str(server.policy)}}, 404),
        ({"accept": "yes"}, 422),
    ]:
        assert server.ann.post(MONTHLY, json=body).status_code == expected, body
    assert server.ann.get(MONTHLY).json() == before
    assert refusal(server.ann.get(MONTHLY, params={"limit": 101})) == (400, "invalid")
    assert refusal(server.client("eve").post(MONTHLY)) == (404, "not_found")


def test_a_run_holds_a_sandbox_outlives_its_connection_and_ends_with_the_server(server):
    def start_and_leave(client, seconds):
        headers = {"Authorization": f"Bearer {client.token}", "Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("POST", SLOW, json.dumps({"parameters": {"seconds": seconds}}), headers)
            latest(client, SLOW, "running")

    start_and_leave(server.bob, 2)
    assert latest(server.bob, SLOW, "ok", "failed", "interrupted")["figures"] == {"x": 1}

    start_and_leave(server.ann, 600)
    assert refusal(server.ann.post(SLOW)) == (429, "sandboxes")
    server.stop()
    server.start()
    assert server.ann.get(SLOW).json()["runs"][0]["status"] == "interrupted"
