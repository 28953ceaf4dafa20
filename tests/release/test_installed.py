"""A wheel and a git URL, each installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from fumehood.models.scripted import Reply, ScriptedServer
from fumehood_sandbox.package_index import PackageIndex

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture
def source(tmp_path):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path / "source"
    for name in ("agent", "sandbox", "images", "policies"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        call(*git, *arguments)
    return folder


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_builds_the_image_and_answers(kind, source, tmp_path, make_policy):
    requirement = f"git+{source.as_uri()}"
    if kind == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    # With pip's own settings, but much sooner.
    index = PackageIndex(None)
    uv_pip = [uv.find_uv_bin(), "pip", "install", "--no-config", "--system-certs", *index.options]
    call(*uv_pip, "--python", tmp_path / "venv", requirement, env=index.variables)
    shutil.rmtree(source)

    (tmp_path / "sales.csv").write_text("amount\n40\n2\n")
    (tmp_path / "agent.py").write_text("raise SystemExit('a file of the user must not shadow ours')")
    place = {
        "cwd": tmp_path,
        "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    }
    fumehood = tmp_path / "venv/bin/fumehood"
    call(fumehood, "image", "build", **place)
    cell = Reply(code="import pandas as pd; df = pd.read_csv('sales.csv'); df.plot(); int(df.amount.sum())")
    with ScriptedServer([cell, Reply(text="It is 42.")]) as server:
        endpoint = ["--model", "scripted", "--base-url", server.base_url]
        answer = json.loads(call(fumehood, "ask", "Total?", "sales.csv", "--json", *endpoint, **place))
    assert server.requests[1]["messages"][-1]["content"].endswith("42")
    assert answer["text"] == "It is 42."
    assert (tmp_path / answer["saved"]["figure-1.png"]).read_bytes()[1:4] == b"PNG"
