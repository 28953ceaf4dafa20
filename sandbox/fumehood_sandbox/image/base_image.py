"""Finds the image to build on, and asks it which wheels it takes."""

import json

from docker import DockerClient
from docker.errors import APIError
from docker.types import LogConfig

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.log import notice

from . import bootstrap
from .builds import exclusive, failure
from .engine import image_id, pull
from .libraries import Target

ADVICE = "sandbox.base_image must be a Linux image with /bin/sh, and Python 3.11 or newer as python3."
PROBE = "import json, platform as p; print(json.dumps([p.python_version(), p.machine(), *p.libc_ver()]))"
# The versions of glibc 2 for which uv knows a platform.
GLIBC_MINORS = (17, 28, *range(31, 41))


def default_base(client: DockerClient, official: str, *, refresh: bool) -> str:
    with exclusive(bootstrap.REPOSITORY):
        if not refresh and image_id(client, official):
            return official
        if not refresh and image_id(client, bootstrap.TAG):
            notice(f"Building on {bootstrap.TAG}, the base that was bootstrapped on this machine.")
            return bootstrap.TAG
        problem = pull(client, official)
        if image_id(client, official):
            if problem:
                notice(f"Cannot pull {official} ({problem}). Building on the engine's copy.")
            return official
        notice(f"No registry has {official} for us ({problem}). Bootstrapping a base locally instead.")
        return bootstrap.bootstrap(client)


def examine(client: DockerClient, base: str) -> Target:
    if volumes := client.images.get(base).attrs["Config"].get("Volumes"):
        raise SandboxError(
            f"{base} declares a volume ({', '.join(volumes)}), which code could fill without limit. "
            "Name an image without one as sandbox.base_image."
        )
    container = client.containers.create(
        base,
        entrypoint=["python3", "-c", PROBE],
        network_mode="none",
        log_config=LogConfig(type="json-file"),
        use_config_proxy=False,
    )
    try:
        container.start()
        if container.wait()["StatusCode"]:
            raise failure(f"Python does not run in {base}", container.logs().decode(errors="replace"), ADVICE)
        version, machine, libc, libc_version = json.loads(container.logs(stderr=False).splitlines()[-1])
    except APIError as error:
        raise failure(f"Python does not start in {base}", str(error.explanation), ADVICE) from error
    finally:
        container.remove(force=True)
    if tuple(map(int, version.split(".")[:2])) < (3, 11):
        raise SandboxError(f"{base} has Python {version}. {ADVICE}")
    return Target(version, wheel_platform(machine, libc, libc_version))


def wheel_platform(machine: str, libc: str, libc_version: str) -> str:
    if libc != "glibc":
        return f"{machine}-unknown-linux-musl"
    minor = int(libc_version.split(".")[1])
    return f"{machine}-manylinux_2_{max((known for known in GLIBC_MINORS if known <= minor), default=17)}"
