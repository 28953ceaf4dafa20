"""schemathesis sends generated requests to every route of the OpenAPI description."""

import itertools
import subprocess
import sys
from pathlib import Path

import tomli_w

from fumehood.models.scripted import Reply, ScriptedServer

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_generated_request_meets_a_server_error(make_server, tmp_path):
    with (
        ScriptedServer(itertools.repeat(Reply(text="Done."))) as model,
        make_server(
            model={"name": "scripted", "base_url": model.base_url},
            limits={"cell_timeout": "0.5s"},
            server={"warm_sandboxes": 0, "quotas": {"sandboxes": 3, "rate": "999999/min"}},
        ) as server,
    ):
        client = server.client("fuzzer")
        # Real ids, so that the requests get past a 404.
        operations = [
            {
                "include-path-regex": f"^/v1/{kind}/",
                "parameters": {"path.id": client.post(f"/v1/{kind}").json()["id"]},
            }
            for kind in ("sandboxes", "conversations")
        ]
        (tmp_path / "schemathesis.toml").write_text(tomli_w.dumps({"operations": operations}))
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/v1/openapi.json"),
            *("--header", f"Authorization: Bearer {client.token}", "--checks", CHECKS),
            *("--phases", "coverage,fuzzing", "--max-examples", "15", "--seed", "1"),
            *("--suppress-health-check", "all", "--generation-database", "none", "--request-timeout", "90"),
        ]
        # Last, since they would use up the quota, and leave nothing to work on.
        for choice in ("exclude", "include"):
            last = [f"--{choice}-operation-id-regex", "^(delete_|create_sandbox)"]
            finished = subprocess.run([*command, *last], cwd=tmp_path, capture_output=True, text=True)
            assert finished.returncode == 0, finished.stdout + finished.stderr
        metrics = client.get("/v1/metrics").text
    assert 'fumehood_calls_total{origin="api",outcome="ok",tool="run_code"}' in metrics
    assert model.requests
    assert 'status="5' not in metrics
