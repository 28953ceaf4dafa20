"""Projects, as an MCP client has them."""

import subprocess
import sys

import pytest

from analysing import DECEMBER, NOVEMBER, save_analysis
from conversing import Model

NOTE = "Revenue excludes refunds."


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model


def test_a_client_gets_files_notes_and_analyses_but_can_change_none(make_server, connect, model):
    with make_server(model=model.section) as server, connect(server) as ann, connect(server) as eve:
        before = set(ann.tools())
        ann.http.post("/v1/projects", json={"name": "finance"})
        ann.http.post("/v1/projects/finance/notes", json={"text": NOTE})
        save_analysis(ann.http, model, "finance")
        ann.http.put("/v1/projects/finance/files/sales.csv", content=DECEMBER)
        assert set(ann.tools()) - before == {"open_project", "run_saved_analysis"}

        opened = ann.call("open_project")
        assert all(part in opened.text for part in (NOTE, "sales.csv", "monthly (month: month = 2025-11)"))
        assert "9" in ann.call("run_code", code="len(load_table('sales.csv'))", sandbox=opened.handle).text
        assert not ann.call("open_project", project="FINANCE", sandbox=opened.handle).failed
        assert (
            "2,040.25"
            in ann.call("run_saved_analysis", analysis="monthly", parameters={"month": "2025-12"}).text
        )
        empty = ann.call("run_saved_analysis", analysis="monthly", parameters={"month": "2026-01"})
        assert (empty.failed, empty.text.startswith("[stopped]")) == (True, True)

        assert set(eve.tools()) == before
        eve.http.post("/v1/projects", json={"name": "own"})
        for tool, arguments in (("open_project", {}), ("run_saved_analysis", {"analysis": "monthly"})):
            assert (
                eve.call(tool, project="finance", **arguments).text == "[error] Give project as one of: own."
            )

        # The same home, under a policy that shows a model no value.
        server.stop()
        server.policy.write_text(f'{server.policy.read_text()}\n[privacy]\nshare = "schema"\n')
        server.start()
        with connect(server, headers=dict(ann.http.headers)) as private:
            reply = private.call("run_saved_analysis", analysis="monthly", parameters={"month": "2025-12"})
            assert (reply.failed, "040" in reply.text.partition("Run ")[2][12:]) == (False, False)
            assert "2025-11" not in private.call("open_project").text


def test_on_stdio_only_the_named_project_is_offered(command, launch, tmp_path):
    (sales := tmp_path / "sales.csv").write_bytes(NOVEMBER)
    parameters = command("--project", "finance")
    for words in (["new", "finance"], ["new", "other"], ["add", "finance", sales], ["note", "finance", NOTE]):
        subprocess.run([sys.executable, "-m", "fumehood", "project", *words], env=parameters.env, check=True)
    with launch(parameters) as peer:
        assert NOTE in peer.call("open_project").text
        assert "(4, 4)" in peer.call("run_code", code="load_table('sales.csv').shape").text
        assert peer.call("open_project", project="other").failed
    with launch(parameters.model_copy(update={"args": parameters.args[:-2]})) as peer:
        assert "open_project" not in peer.tools()
