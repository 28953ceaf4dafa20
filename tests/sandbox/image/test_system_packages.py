"""apt is a script on a PATH of the test's own, so nothing is installed."""

import os
import shutil

import pytest

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.image import bootstrap
from fumehood_sandbox.image.system_packages import require


@pytest.fixture
def program(tmp_path, monkeypatch):
    for name in ("env", "cp"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 0)

    def program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return program


@pytest.fixture
def apt(program, tmp_path):
    """Its update fails, as with a dead third-party repository, and its install works."""
    program("apt-get", f'case "$*" in *update) exit 100;; *" bubblewrap") cp "$0" {tmp_path}/bwrap;; esac')


def test_apt_does_not_run_unasked(apt):
    with pytest.raises(SandboxError, match=r"Run: .*apt-get install bubblewrap"):
        require("bwrap", package="bubblewrap")
    assert shutil.which("bwrap") is None


def test_a_missing_package_is_installed_once_and_announced(apt, tmp_path, caplog):
    for _ in range(2):
        assert require("bwrap", package="bubblewrap", install=True) == str(tmp_path / "bwrap")
    assert caplog.text.count("Installing the system package bubblewrap") == 1


def test_sudo_is_used_only_without_a_password(apt, program, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    program("sudo", "exit 1")
    with pytest.raises(SandboxError, match="sudo apt-get install bubblewrap"):
        require("bwrap", package="bubblewrap", install=True)
    program("sudo", 'shift; [ "$1" = true ] || exec "$@"')
    assert require("bwrap", package="bubblewrap", install=True) == str(tmp_path / "bwrap")


def test_a_failed_install_shows_why(program):
    program("apt-get", "echo 'E: Unable to locate package' >&2; exit 100")
    with pytest.raises(SandboxError, match="Unable to locate"):
        require("bwrap", package="bubblewrap", install=True)


def test_another_system_gets_its_own_command(program):
    program("dnf", "exit 1")
    with pytest.raises(SandboxError, match="Run: dnf install bubblewrap"):
        require("bwrap", package="bubblewrap", install=True)


def test_a_base_is_bootstrapped_from_the_systems_own_sources(program):
    rows = [
        "/etc/apt/sources.list.d/acme.list:1\tfile:/third-party/\tbookworm\tmain",
        "/etc/apt/sources.list.d/debian.sources:1\tfile:/system/\tbookworm\tmain",
        "/etc/apt/sources.list.d/debian.sources:1\tfile:/system/\tbookworm-backports\tmain",
        "/etc/apt/sources.list.d/debian.sources:2\tfile:/security/\tbookworm-security\tmain",
    ]
    program("apt-get", "\n".join(f"echo '{row}'" for row in rows))
    assert bootstrap.system_sources("bookworm", "none").splitlines() == [
        "deb file:/system/ bookworm main",
        "deb file:/security/ bookworm-security main",
    ]
    with pytest.raises(SandboxError, match=r"sandbox\.base_image"):
        bootstrap.system_sources("trixie", "none")
