"""Finds the image to build on, and asks it which Python it has."""

import json
import platform
import re
from collections.abc import Callable
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice

from . import bootstrap, engine
from .builds import exclusive, failure
from .engine import build_container, image_id, pull
from .libraries import TargetPython

_ADVICE = "sandbox.base_image must be a Linux image with /bin/sh, and Python 3.11 or newer as python3."
_PROBE = "import json, platform as p; print(json.dumps([p.python_version(), p.machine(), *p.libc_ver()]))"
# The versions of glibc 2 for which uv knows a platform.
_GLIBC_MINORS = (17, 28, *range(31, 41))


def default_base(
    client: DockerClient,
    official: str,
    *,
    refresh: bool,
    prefetch: Callable[[TargetPython], None] = lambda _: None,
) -> str:
    """Return the official image, or a base bootstrapped on this machine if no registry has it.

    Before a slow pull or bootstrap, `prefetch` is called with the Python that the base will probably have.
    """

    def prefetch_for(name: str, machine: str, libc: str, libc_version: str) -> None:
        if version := re.search(r"python:?(3\.\d+)", name):
            # Some wheels ask for a recent patch release.
            prefetch(TargetPython(f"{version[1]}.99", wheel_platform(machine, libc, libc_version)))

    with exclusive(bootstrap.REPOSITORY):
        if not refresh and image_id(client, official):
            return official
        if not refresh and image_id(client, bootstrap.TAG):
            notice(f"Building on {bootstrap.TAG}, the base that was bootstrapped on this machine.")
            return bootstrap.TAG
        problem = pull(
            client, official, lambda: prefetch_for(official, engine.machine(client), "glibc", "2.40")
        )
        if image_id(client, official):
            if problem:
                notice(f"Cannot pull {official} ({problem}). Building on the engine's copy.")
            return official
        notice(f"Cannot pull {official} ({problem}). Bootstrapping a base locally instead.")
        prefetch_for(Path("/usr/bin/python3").resolve().name, platform.machine(), *platform.libc_ver())
        return bootstrap.bootstrap(client)


def inspect_python(client: DockerClient, base: str) -> TargetPython:
    """Check that an image can serve as a base, and return the Python that it has."""
    if volumes := client.images.get(base).attrs["Config"].get("Volumes"):
        raise SandboxError(
            f"{base} declares a volume ({', '.join(volumes)}), which code could fill without limit. "
            "Name an image without one as sandbox.base_image."
        )
    with build_container(client, base, ["python3", "-c", _PROBE]) as container:
        try:
            container.start()
        except APIError as error:
            raise failure(f"Python does not start in {base}", str(error.explanation), _ADVICE) from error
        if container.wait()["StatusCode"]:
            raise failure(
                f"Python does not run in {base}", container.logs().decode(errors="replace"), _ADVICE
            )
        version, machine, libc, libc_version = json.loads(container.logs(stderr=False).splitlines()[-1])
    if tuple(map(int, version.split(".")[:2])) < (3, 11):
        raise SandboxError(f"{base} has Python {version}. {_ADVICE}")
    return TargetPython(version, wheel_platform(machine, libc, libc_version))


def wheel_platform(machine: str, libc: str, libc_version: str) -> str:
    """Return uv's name for the platform with this processor and C library."""
    if libc != "glibc":
        return f"{machine}-unknown-linux-musl"
    minor = int(libc_version.split(".")[1])
    return f"{machine}-manylinux_2_{max((known for known in _GLIBC_MINORS if known <= minor), default=17)}"
