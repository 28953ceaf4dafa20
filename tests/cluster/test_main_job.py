"""`fumehood ask` on pods, under the shipped account."""

import os
import subprocess
import sys

import pytest
import tomli_w

from cluster.kubectl import pods
from fumehood.models.scripted import Reply, ScriptedServer
from support import sandbox_on

pytestmark = pytest.mark.kubernetes

ANALYSIS = """
import pandas as pd, matplotlib.pyplot as plt
sales = pd.read_csv("销售.csv")
sales.plot.bar(x="region"); plt.savefig("chart.png"); plt.close()
print(sales.revenue.sum())
"""


def test_a_question_gets_its_answer_and_its_chart_from_a_pod(tmp_path):
    (tmp_path / "销售.csv").write_text("region,revenue\nNorth,120\nEast,345\n")
    (tmp_path / "policy.toml").write_text(tomli_w.dumps({"sandbox": sandbox_on("kubernetes")}))
    before = pods()
    with ScriptedServer([Reply(code=ANALYSIS), Reply(text="总额是 465。")]) as model:
        done = subprocess.run(
            [sys.executable, "-m", "fumehood", "ask", "总额是多少？", "销售.csv", "--policy", "policy.toml"],
            cwd=tmp_path,
            env=os.environ
            | {"FUMEHOOD_MODEL": "scripted", "OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "none"}
            # So that nothing but a pod can have run it.
            | {"DOCKER_HOST": f"unix://{tmp_path}/none", "PATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stdout) == (0, "总额是 465。\n"), done.stderr
    assert "465" in model.requests[1]["messages"][-1]["content"]
    (chart,) = tmp_path.glob("fumehood-out/*/chart.png")
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert pods() <= before
