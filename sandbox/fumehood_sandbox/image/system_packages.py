"""Finds a program on the host, installs it with apt, or says how to install it."""

import os
import shutil
import sys

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice

from .builds import failure, run

_INSTALLERS = {"dnf": "dnf install", "zypper": "zypper install", "pacman": "pacman -S", "apk": "apk add"}
_APT_OPTIONS = ("-y", "-oDPkg::Lock::Timeout=120", "-oAcquire::http::Timeout=15", "-oAcquire::Retries=1")


def require(program: str, *, package: str, install: bool = False) -> str:
    """Return a program's path. With `install`, apt installs a missing program if that needs no password."""
    if path := shutil.which(program):
        return path
    advice = _advice(package)
    prefix = _as_root() if install and shutil.which("apt-get") else None
    if prefix is None:
        raise SandboxError(f"{program} is not installed. {advice}")

    notice(f"Installing the system package {package} with apt-get, because {program} is missing.")
    apt = [*prefix, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", *_APT_OPTIONS]
    # One dead third-party repository fails the update, while the system's own lists arrive all the same.
    run([*apt, "update"])
    result = run([*apt, "install", "--no-remove", package])
    if path := shutil.which(program):
        return path
    raise failure(f"apt-get did not install {program}", result.stdout + result.stderr, advice)


def _is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def _as_root() -> list[str] | None:
    """Return the prefix that runs a command as root, or None if that would take a password."""
    if _is_root():
        return []
    if shutil.which("sudo") and run(["sudo", "-n", "true"]).returncode == 0:
        return ["sudo", "-n"]
    return None


def _advice(package: str) -> str:
    sudo = "" if _is_root() else "sudo "
    if shutil.which("apt-get"):
        return f"Run: {sudo}apt-get update; {sudo}apt-get install {package}"
    for installer, command in _INSTALLERS.items():
        if shutil.which(installer):
            return f"Run: {sudo}{command} {package}"
    return f"Install the system package {package}."
