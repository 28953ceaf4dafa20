"""The installation into .venv, and the download of the libraries that overlaps with the base image."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from fumehood_sandbox.image import libraries
from fumehood_sandbox.policy import SandboxSection
from sandbox.image.wheel_mirror import PASSWORD

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def install(tmp_path, mirror):
    """Runs scripts/install.py in a Python that can import only uv, with the mirror as pip's index."""
    (only_uv := tmp_path / "only-uv").mkdir()
    (only_uv / "uv.py").write_text(f"def find_uv_bin(): return {uv.find_uv_bin()!r}")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")} | {
        "PYTHONPATH": f"{only_uv}{os.pathsep}{CHECKOUT / 'sandbox'}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": mirror,
        "UV_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, "-S", CHECKOUT / "scripts/install.py", "--target", tmp_path / "out"]
    return lambda package: subprocess.run([*command, package], env=variables, capture_output=True, text=True)


def test_setup_uses_pips_index_and_shows_progress_on_stderr(install, tmp_path):
    done = install("alpha")
    assert (done.returncode, done.stdout) == (0, "")
    assert "Installed 2 packages" in done.stderr
    assert (tmp_path / "out/beta.py").exists() and (tmp_path / "cache").is_dir()


def test_a_failed_setup_names_the_package_and_no_password(install):
    done = install("gamma")
    assert done.returncode and "gamma" in done.stderr and PASSWORD not in done.stderr


def test_a_failed_prefetch_leaves_the_error_to_the_real_installation(tmp_path, mirror, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_CACHE", str(tmp_path / "cache"))
    with libraries.prefetching(tmp_path / "out", SandboxSection(package_index=mirror)) as prefetch:
        prefetch(libraries.TargetPython("3.13.99", "x86_64-manylinux_2_40"))
    assert (tmp_path / "cache/downloads").is_dir() and not list(tmp_path.glob("out/*.dist-info"))
