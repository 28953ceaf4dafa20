"""Finds or installs the test cluster's programs. Nothing is installed outside the checkout."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import docker

from fumehood import SandboxError
from fumehood_sandbox.image import builds, system_packages
from fumehood_sandbox.log import notice

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "cni-plugins")
PREFIX = CHECKOUT / ".cache" / "cluster" / builds.content_key(*PACKAGES)
BIN = PREFIX / "bin"
# Docker brings the first three. They are never installed from here: that would start or restart services.
_SYSTEM_PACKAGES = {
    "containerd": "containerd",
    "ctr": "containerd",
    "runc": "runc",
    "ip": "iproute2",
    "unshare": "util-linux",
    "nsenter": "util-linux",
}


def require():
    """Install Kubernetes if needed. Raise one error that names every missing prerequisite."""
    if missing := list(_missing()):
        raise SandboxError("\n  ".join(["The test cluster cannot start here.", *missing]))
    with builds.exclusive("test-cluster"):
        if not _installed():
            notice(f"Installing Kubernetes from conda-forge into {PREFIX}, once (about 750 MB).")
            shutil.rmtree(PREFIX, ignore_errors=True)
            run(
                "micromamba", "create", "-qy", "-p", PREFIX, "--override-channels", "-cconda-forge", *PACKAGES
            )
            (PREFIX / "complete").touch()


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise builds.failure(f"This failed: {' '.join(done.args)}", done.stdout + done.stderr)
    return done.stdout


def _installed():
    return (PREFIX / "complete").exists()


def _missing():
    if sys.platform != "linux":
        yield "It needs Linux."
        return
    if os.geteuid():
        yield "It needs root, for its namespaces and cgroups."
    if not _installed() and not shutil.which("micromamba"):
        yield "It needs micromamba on PATH, to install Kubernetes from conda-forge."
    try:
        with contextlib.closing(docker.from_env()) as engine:
            engine.ping()
    except (docker.errors.DockerException, OSError):
        yield "It needs a Docker engine, to build the images. Check `docker info`."
    for program, package in _SYSTEM_PACKAGES.items():
        try:
            system_packages.require(program, package=package)
        except SandboxError as error:
            yield str(error)
