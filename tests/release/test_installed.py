"""A wheel and a git URL, each installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import tomli_w
import uv
from mcp import StdioServerParameters, stdio_client
from mcp_client import over_http, over_stdio

from fumehood.models.scripted import Reply, ScriptedServer
from fumehood_sandbox.image.package_index import PackageIndex
from serving import ANY_PARTIAL

CHECKOUT = Path(__file__).parents[2]
STATIC = CHECKOUT / "agent/fumehood/server/page/static"
NOT_IN_THE_BASE = {"fastapi", "kubernetes", "matplotlib", "mcp", "numpy", "pandas", "psycopg", "pyarrow"}
NO_DATABASE = "postgresql:///shop?host=/nonexistent"
CELL = "import pandas as pd; df = pd.read_csv('sales.csv'); df.plot(); int(df.amount.sum())"


def call(*command, status=0, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == status and "Traceback" not in finished.stderr, finished.stderr
    return finished.stderr if status else finished.stdout


class Copy:
    """A new virtual environment, and a user's folder to work in."""

    def __init__(self, folder, source, backend):
        self.folder, self.source, self.program = folder, source, folder / "venv/bin/fumehood"
        call(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
        (folder / "sales.csv").write_text("amount\n40\n2\n")
        (folder / "agent.py").write_text("raise SystemExit('a file of the user must not shadow ours')")
        served = {
            "sandbox": {"backend": backend},
            "server": {"accept_partial": ANY_PARTIAL, "warm_sandboxes": 0},
        }
        (folder / "served.toml").write_text(tomli_w.dumps(served))
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        variables["KUBECONFIG"] = str(folder / "no-cluster")
        self.place = {"cwd": folder, "env": variables}

    def install(self, extras=""):
        # With pip's own settings, but much sooner.
        index = PackageIndex(None)
        uv_pip = [uv.find_uv_bin(), "pip", "install", "--no-config", "--system-certs", *index.options]
        requirement = f"fumehood{extras} @ {self.source}"
        call(*uv_pip, "--python", self.folder / "venv", requirement, env=index.variables)
        (self.packages,) = self.folder.glob("venv/lib/*/site-packages")

    def run(self, *arguments, status=0):
        return call(self.program, *arguments, status=status, **self.place)


@pytest.fixture
def source(tmp_path):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path / "source"
    for name in ("agent", "sandbox", "images", "policies"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        call(*git, *arguments)
    return folder


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_does_the_main_jobs(kind, source, tmp_path, make_policy):
    address = f"git+{source.as_uri()}"
    if kind == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        address = next(tmp_path.glob("*.whl")).as_uri()
    copy = Copy(tmp_path, address, make_policy().sandbox.backend)
    copy.install()
    check_the_base(copy)
    check_asking(copy)
    # One extra each, so that neither hides what the other lacks.
    copy.install("[mcp]" if kind == "git" else "[server]")
    check_mcp_on_stdio(copy)
    copy.install("[server]")
    shutil.rmtree(source)
    check_the_server(copy)


def check_the_base(copy):
    assert all((copy.packages / name / "py.typed").exists() for name in ("fumehood", "fumehood_sandbox"))
    assert NOT_IN_THE_BASE.isdisjoint(path.name for path in copy.packages.iterdir())
    assert "fumehood[server]" in copy.run("serve", status=2)
    assert "fumehood[mcp]" in copy.run("mcp", status=2)
    assert "fumehood[postgres]" in copy.run("tools", "call", "sql_tables", "--db", NO_DATABASE, status=2)
    (copy.folder / "cluster.toml").write_text('sandbox = { backend = "kubernetes", image = "any" }')
    assert "fumehood[kubernetes]" in copy.run("run", "-c", "1", "--policy", "cluster.toml", status=3)
    copy.run("policy", "init", "--template", "team")
    assert (copy.folder / "policy.toml").read_bytes() == (CHECKOUT / "policies/team.toml").read_bytes()


def check_asking(copy):
    copy.run("image", "build")
    with ScriptedServer([Reply(code=CELL), Reply(text="It is 42.")]) as model:
        endpoint = ["--model", "scripted", "--base-url", model.base_url]
        answer = json.loads(copy.run("ask", "Total?", "sales.csv", "--json", *endpoint))
    assert model.requests[1]["messages"][-1]["content"].endswith("42")
    assert answer["text"] == "It is 42."
    assert (copy.folder / answer["saved"]["figure-1.png"]).read_bytes()[1:4] == b"PNG"
    assert "data:image/png" in copy.run("export", "-o", "-")


def check_mcp_on_stdio(copy):
    command = StdioServerParameters(command=str(copy.program), args=["mcp", "-f", "sales.csv"], **copy.place)
    cell = {"code": "print(open('sales.csv').read().split())"}
    with (copy.folder / "mcp.log").open("w") as log:
        result = over_stdio(stdio_client(command, log), lambda mcp: mcp.call_tool("run_code", cell))
    assert "['amount', '40', '2']" in result.content[0].text


def check_the_server(copy):
    command = [copy.program, "serve", "--port", "0", "--policy", "served.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **copy.place) as server:
        try:
            links = (re.search(r"(http://\S+)/#token=(\S+)", line) for line in server.stdout)
            url, key = next(filter(None, links)).groups()
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as browser:
                assert "/static/main.js" in browser.get("/").text
                for path in [*STATIC.glob("*.js"), *STATIC.glob("*.css")]:
                    assert browser.get(f"/static/{path.name}").content == path.read_bytes(), path.name
            result = over_http(url, key, lambda mcp: mcp.call_tool("run_code", {"code": "6 * 7"}))
            assert result.content[0].text.startswith("42")
        finally:
            server.terminate()
    assert server.returncode == 0
