"""Times E2B's own SDK against a server on loopback. Figures are seconds."""

import collections
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from e2b_code_interpreter import Sandbox

from fumehood_sandbox import paths
from measure import SALES, run, warm_box
from work import FIRST_RESULT, TRIVIAL, time_cells

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving import Server


def first_result_and_cells(policy):
    """Cells take turns with the library's, so that a slow minute of the machine hits both."""
    samples = collections.defaultdict(list)
    with (
        tempfile.TemporaryDirectory(dir=paths.cache()) as folder,
        Server(folder, policy.sandbox.backend, server={"warm_sandboxes": 2}) as server,
    ):
        http, address = server.client("program"), f"{server.url}/e2b"
        variables = {"E2B_API_URL": address, "E2B_SANDBOX_URL": address, "E2B_DOMAIN": "localhost"}
        with mock.patch.dict(os.environ, variables, E2B_API_KEY=http.token):
            for _ in range(9):
                _wait_for_full_pool(http)
                began = time.perf_counter()
                with Sandbox.create() as sandbox:
                    sandbox.files.write(SALES.name, SALES.read_bytes())
                    logs = sandbox.run_code(FIRST_RESULT).logs
                    samples["first_result"].append(time.perf_counter() - began)
                    assert logs.stdout[0].startswith("("), logs
            with warm_box(policy) as box, Sandbox.create() as sandbox:
                _wait_for_full_pool(http)
                sides = {
                    "cell": lambda code: run(box, code).text,
                    "sdk_cell": lambda code: sandbox.run_code(code).text,
                }
                for _ in range(10):
                    for name, side in sides.items():
                        samples[name] += time_cells(side, TRIVIAL, 10, 0.05)
    return {name: statistics.median(times) for name, times in samples.items()}


def _wait_for_full_pool(http):
    while 'fumehood_pool{state="warm"} 2.0' not in http.get("/v1/metrics").raise_for_status().text:
        time.sleep(0.1)
    time.sleep(0.3)
