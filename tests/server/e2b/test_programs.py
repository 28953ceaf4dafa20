"""Whole programs that were written for E2B: the manual's, a typical analysis, and smolagents."""

import base64
import io
import random
import re
import shutil
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox
from PIL import Image
from smolagents import AgentError, ChatMessage, CodeAgent, Model, tool

from sandbox.image.wheel_mirror import add_wheel, serve
from server.e2b.test_commands import OWN_CACHE

CHECKOUT = Path(__file__).parents[3]
PAGE = (CHECKOUT / "docs/guide/e2b.md").read_text("utf-8")

pytestmark = pytest.mark.usefixtures("client")


def test_the_manuals_example_prints_what_its_comments_say(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "examples", "examples")
    (program,) = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    exec(program, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)
    with Image.open("revenue.png") as picture:
        assert picture.width > 100


def test_an_uploaded_table_is_charted_at_the_path_that_the_upload_returns():
    sandbox = Sandbox.create()
    with (CHECKOUT / "examples/sales.csv").open("rb") as file:
        uploaded = sandbox.files.write("dataset.csv", file)
    code = f"""
import matplotlib.pyplot as plt, pandas as pd
sales = pd.read_csv({uploaded.path!r}, parse_dates=['date'])
monthly = sales.groupby(sales.date.dt.month).units.sum()
plt.figure(figsize=(8, 4))
plt.plot(monthly.index, monthly.values, marker='o')
plt.title('Units by month')
plt.tight_layout()
plt.savefig('/home/user/units.png')
display(plt.gcf())
"""
    streamed = []
    execution = sandbox.run_code(code, on_result=streamed.append)
    assert (execution.error, streamed) == (None, execution.results)
    (drawn,) = [result for result in execution.results if result.png]
    assert Image.open(io.BytesIO(base64.b64decode(drawn.png))).format == "PNG"
    assert (drawn.chart.title, len(drawn.chart.elements[0].points)) == ("Units by month", 12)
    assert sandbox.files.read("units.png", format="bytes").startswith(b"\x89PNG")


class Scripted(Model):
    """Answers each step of a smolagents run with the next piece of code."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, messages, **_):
        return ChatMessage(role="assistant", content=f"<code>\n{next(self.steps)}\n</code>")


@tool
def with_tax(amount: float) -> float:
    """Add tax to an amount.

    Args:
        amount: The amount before tax.
    """
    return amount * 1.25


def agent_with(*steps, tools=(), imports=None):
    options = {"executor_type": "e2b", "additional_authorized_imports": imports, "verbosity_level": -1}
    return CodeAgent(list(tools), Scripted(*steps), **options)


def test_smolagents_runs_with_tools_variables_and_errors():
    """The policy allows no packages, and the libraries that smolagents installs are there already."""
    steps = (
        "total = with_tax(sum(prices))\nprint('total', total)",
        "total / 0",
        "final_answer({'total': total})",
    )
    with agent_with(*steps, tools=[with_tax], imports=["pandas"]) as agent:
        assert agent.run("Add up the prices.", additional_args={"prices": [3, 5]}) == {"total": 10}
        first, second = agent.memory.steps[1:3]
        assert "total 10.0" in first.observations
        assert "ZeroDivisionError" in str(second.error)


def test_smolagents_gets_a_large_image_as_its_answer():
    noise = "PIL.Image.frombytes('RGB', (1000, 1000), random.Random(0).randbytes(3_000_000))"
    with agent_with("import PIL.Image\nPIL.Image.new('L', (3, 2))", f"final_answer({noise})") as agent:
        assert agent.run("Draw noise.").to_raw().tobytes() == random.Random(0).randbytes(3_000_000)
        assert agent.memory.steps[1].action_output.size == (3, 2)


def test_smolagents_installs_only_the_imports_that_the_policy_allows(make_server, point_at, tmp_path):
    for name in ("allowed", "other"):
        add_wheel(tmp_path, name)
    with serve(tmp_path) as index:
        server = make_server(sandbox={"package_index": index}, packages={"allow": ["allowed"]})
        server.program = ("-c", OWN_CACHE.format(str(tmp_path / "cache")) + server.program[1])
        with server:
            point_at(server)
            with agent_with("import allowed\nfinal_answer(allowed.NAME)", imports=["allowed"]) as agent:
                assert agent.run("Say its name.") == "allowed"
            with pytest.raises(AgentError, match=r"packages\.allow"):
                agent_with(imports=["other"])
