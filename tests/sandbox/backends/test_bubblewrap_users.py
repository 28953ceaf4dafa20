"""Tests bubblewrap for an ordinary user, who has a user namespace and often no cgroup."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import Policy
from fumehood_sandbox import backends, paths

USER = 54321
PROGRAM = """
import contextlib, json, os, psutil
from fumehood import Policy, Sandbox
from fumehood_sandbox.backends import cgroups
cgroups.create = lambda limits: cgroups.Cgroup()
source = os.environ["FUMEHOOD_HOME"] + ".csv"
with open(os.open(source, os.O_CREAT | os.O_WRONLY, 0o600), "w") as file:
    file.write("a\\n1\\n2\\n")
cells = {
    "libraries": "import duckdb, pandas as pd, sklearn.cluster; df = pd.read_csv('home.csv'); "
        "df.to_parquet('t.parquet'); duckdb.sql('select sum(a) from t.parquet').fetchone()",
    "scratch": "import os; os.makedirs('/mnt/scratch/a/b'); os.chmod('/mnt/scratch/a', 0)",
    "cores": "import os; len(os.sched_getaffinity(0))",
    "memory": "blocks = []\\nfor _ in range(40): blocks.append(b'x' * 50_000_000)",
    "processes": "del blocks\\nimport time\\n"
        "for _ in range(80):\\n    if not os.fork(): time.sleep(20); os._exit(0)",
}
with Sandbox(Policy(limits={"memory": "1GiB", "cpus": 1, "processes": 40}), files=[source]) as box:
    results = {name: box.run(code).to_dict() for name, code in cells.items()}
    users = set()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # The previous checkpoint may be just ending.
            users.add(child.uids().real)
    users = sorted(users)
    print(json.dumps({"backend": box.backend, "partial": box.partial_limits, "users": users, **results}))
assert not os.listdir(os.environ["FUMEHOOD_HOME"] + "/run")
"""


def as_ordinary_user(needed):
    """Return a command prefix that drops root, but keeps the `needed` folders reachable."""
    if os.geteuid():
        return []
    closed = {
        next((up for up in reversed(path.parents) if not up.stat().st_mode & 1), None) for path in needed
    }
    command = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL"]
    command += [flag for folder in closed - {None} for flag in ("--tmpfs", folder)]
    command += [flag for path in needed for flag in ("--dir", path.parent, "--bind", path, path)]
    return [*command, "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--inh-caps=-all"]


@pytest.mark.bubblewrap
def test_auto_falls_back_and_says_which_limits_are_partial(tmp_path):
    backends.prepare(Policy(sandbox={"backend": "bubblewrap"}))
    tmp_path.chmod(0o777)
    needed = [Path(sys.base_prefix), Path(__file__).parents[3], Path(sys.prefix), paths.cache(), tmp_path]
    environment = {
        "PATH": os.environ["PATH"],
        "DOCKER_HOST": f"unix://{tmp_path}/none.sock",
        "HOME": str(tmp_path),
        "FUMEHOOD_HOME": str(tmp_path / "home"),
        "FUMEHOOD_CACHE": str(paths.cache()),
    }
    command = [*as_ordinary_user(needed), sys.executable, "-c", PROGRAM]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert (
        "uses bubblewrap" in finished.stderr and "only partial. memory: limited for each" in finished.stderr
    )
    seen = json.loads(finished.stdout)
    assert (seen["backend"], set(seen["partial"])) == ("bubblewrap", {"memory", "swap", "cpus", "processes"})
    assert seen["users"] == [os.geteuid() or USER]
    assert (seen["libraries"]["text"], seen["cores"]["text"]) == ("(3,)", "1"), seen["libraries"]
    assert seen["memory"]["status"] == "out_of_memory"
    assert seen["processes"]["error"]["name"] == "BlockingIOError"
