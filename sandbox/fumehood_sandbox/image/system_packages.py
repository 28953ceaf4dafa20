"""Finds programs and packages on the host, installs a program with apt, or says how to install it."""

import functools
import os
import shutil
import sys
from dataclasses import dataclass

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice

from . import dpkg
from .builds import failure, run

_INSTALLERS = {"dnf": "dnf install", "zypper": "zypper install", "pacman": "pacman -S", "apk": "apk add"}
_APT_OPTIONS = ("-y", "-oDPkg::Lock::Timeout=120", "-oAcquire::http::Timeout=15", "-oAcquire::Retries=1")
_DPKG_STATUS = "/var/lib/dpkg/status"
_FONTS = ("/etc/fonts", "/usr/share/fontconfig", "/usr/share/fonts/truetype/dejavu")
# Nothing else of /etc is shown. The host's settings may hold secrets, as R's Renviron.site often does.
_ALSO_NEEDED = {"r-base-core": ("/etc/R/Renviron", "/etc/R/ldpaths"), "nodejs": ("/usr/share/nodejs",)}
# Many packages put a file in these, and a program does not need it to run.
_DESKTOP_FOLDERS = {"applications", "bash-completion", "icons", "menu", "metainfo", "pixmaps", "texmf"}


@dataclass(frozen=True)
class HostPackages:
    """What a bubblewrap sandbox needs in order to use packages that are installed on the host."""

    programs: tuple[str, ...] = ()
    """The programs that may start."""
    paths: tuple[str, ...] = ()
    """The files and folders to mount, besides the host's programs and libraries."""


def find_packages(packages: tuple[str, ...]) -> HostPackages:
    """Look up `sandbox.system_packages` on the host. Raise SandboxError if one is not installed."""
    if not packages:
        return HostPackages()
    if not os.path.exists(_DPKG_STATUS):
        raise SandboxError(
            "With bubblewrap, sandbox.system_packages are this machine's own, so it must run Debian or "
            'Ubuntu. Set sandbox.backend = "docker".'
        )
    return _find_packages(packages, os.stat(_DPKG_STATUS).st_mtime_ns)


@functools.lru_cache(maxsize=8)
def _find_packages(packages: tuple[str, ...], _last_change: int) -> HostPackages:
    if missing := [name for name in packages if not dpkg.is_installed(name)]:
        raise SandboxError(
            f"With bubblewrap, sandbox.system_packages are this machine's own, and it lacks "
            f"{', '.join(missing)}. {_advice(' '.join(missing))}"
        )
    by_package = dpkg.files_of(packages)
    files = [path for paths in by_package.values() for path in paths]
    data = {path.split("/")[3] for path in files if path.startswith("/usr/share/")} - _DESKTOP_FOLDERS
    needed = [path for name in by_package for path in _ALSO_NEEDED.get(name, ())]
    paths = {*_FONTS, *needed, *(f"/usr/share/{name}" for name in data)}
    return HostPackages(tuple(dpkg.programs(files)), tuple(sorted(filter(os.path.exists, paths))))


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
