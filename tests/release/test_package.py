"""What importing costs, and where it works."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ELSEWHERE = Path(__file__).with_name("import_elsewhere.py")


def test_importing_loads_nothing_heavy():
    heavy = {"docker", "fastapi", "kubernetes", "mcp", "openai", "pydantic", "rich"}
    probe = f"import sys, fumehood.cli; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_the_host_imports_without_what_only_linux_has(platform, tmp_path):
    # The controls: each needs something that both platforms lack, or that Windows does.
    (tmp_path / "linux_only.py").write_text("from os import memfd_create")
    (tmp_path / "unix_only.py").write_text("import fcntl")
    command = [sys.executable, ELSEWHERE, platform, "linux_only", "unix_only"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path))
    controls = {"linux_only", "unix_only"} if platform == "win32" else {"linux_only"}
    assert report["failed"].keys() == controls, report["failed"]
    assert {"fumehood.server.app", "fumehood_sandbox.backends.docker"} <= set(report["imported"])
