"""Creates a sandbox's container, with the same confinement in Docker's terms and in Podman's."""

import contextlib
import posixpath
import tarfile
from dataclasses import dataclass
from typing import Any

import docker
from docker.types import LogConfig, Mount

from fumehood_sandbox.guest.confinement.container import PODMAN_UPLOADS
from fumehood_sandbox.guest.layout import SCRATCH, WORK
from fumehood_sandbox.image.engine import environment_of
from fumehood_sandbox.policy import Limits

from ..base import CPU_PERIOD, NOBODY, writable_mounts
from .container import ABOVE_SCRATCH, remove
from .engine import ask_podman

_USER = f"{NOBODY}:{NOBODY}"
_HOSTNAME = "sandbox"
_HOSTS = b"127.0.0.1 localhost\n::1 localhost\n"
_TMPFS = ("noexec", "nosuid", "nodev")
# Under no-new-privileges, AppArmor lets a snap's engine start no program. So there a bare Python sets that
# flag, and then starts the real one. With -S it has run none of the image's start-up files.
_SET_NO_NEW_PRIVILEGES = """\
import ctypes, os, sys
if (os.geteuid(), os.getegid()) != (os.getuid(), os.getgid()):
    sys.exit("The image's python3 must not be setuid or setgid.")
if ctypes.CDLL(None).prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    sys.exit("The kernel cannot keep the sandbox from gaining privileges.")
os.execvp("python3", ["python3", *sys.argv[1:]])
"""
SNAP_ENTRYPOINT = ["python3", "-I", "-S", "-c", _SET_NO_NEW_PRIVILEGES]


@dataclass(frozen=True)
class Specification:
    """What differs from one sandbox's container to the next."""

    name: str
    labels: dict[str, str]
    image: str
    arguments: list[str]
    """The arguments of python3."""
    mounts: list[Mount]
    """The inputs and the datasets."""
    limits: Limits
    runtime: str | None


def cgroup_limits(limits: Limits) -> dict[str, int]:
    """Return the limits in the units of a cgroup."""
    return {"memory": limits.memory, "cpus": round(limits.cpus * CPU_PERIOD), "processes": limits.processes}


def create_on_docker(client: docker.DockerClient, wanted: Specification, *, is_snap: bool) -> str:
    """Create the container on Docker's engine, and return its id."""
    api, mounts, cgroup = client.api, list(wanted.mounts), cgroup_limits(wanted.limits)
    if wanted.limits.scratch:
        # The engine removes this volume with the container, even after fumehood has died. Its top
        # belongs to root, so it is mounted one level up, and `Container` makes a writable folder in it.
        mounts.append(Mount(ABOVE_SCRATCH, None, type="volume", no_copy=True))
    mounted = {mount["Target"] for mount in mounts}
    # An image's own volumes would be writable space on the engine's disk, with no limit.
    volumes = (client.images.get(wanted.image).attrs.get("Config") or {}).get("Volumes") or {}
    tmpfs = {path: "ro" for path in volumes if path not in mounted} | {
        path: ",".join(["rw", *_TMPFS, f"uid={NOBODY}", f"gid={NOBODY}", f"size={size}"])
        for path, size in writable_mounts(wanted.limits.writable).items()
    }
    host_config = api.create_host_config(
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=[] if is_snap else ["no-new-privileges"],
        ipc_mode="private",
        init=False,
        mem_limit=cgroup["memory"],
        memswap_limit=cgroup["memory"],
        cpu_period=CPU_PERIOD,
        cpu_quota=cgroup["cpus"],
        pids_limit=cgroup["processes"],
        tmpfs=tmpfs,
        mounts=mounts,
        log_config=LogConfig(type="none"),  # Or every frame is written to the engine's disk.
        auto_remove=True,
        runtime=wanted.runtime,
    )
    created = api.create_container(
        wanted.image,
        name=wanted.name,
        labels=wanted.labels,
        entrypoint=SNAP_ENTRYPOINT if is_snap else ["python3"],
        command=wanted.arguments,
        user=_USER,
        hostname=_HOSTNAME,
        working_dir=WORK,
        healthcheck={"test": ["NONE"]},
        # Together these close the container's stdin when our connection ends.
        stdin_open=True,
        detach=False,
        use_config_proxy=False,  # The client's proxy addresses may hold credentials.
        host_config=host_config,
    )
    return str(created["Id"])


def create_on_podman(client: docker.DockerClient, wanted: Specification) -> str:
    """Create the container on Podman, and return its id.

    This uses Podman's own API. Its imitation of Docker's adds writable folders and the host's settings,
    and reads a comma in a path as the start of an option.
    """
    api, body = client.api, _podman_body(wanted) | {"env": environment_of(client, wanted.image)}
    container = str(ask_podman(api, "POST", "containers/create", body)["Id"])
    with contextlib.ExitStack() as undo:
        undo.callback(remove, api, container)
        hosts = tarfile.TarInfo("hosts")
        hosts.size = len(_HOSTS)
        api.put_archive(container, "/etc", hosts.tobuf() + _HOSTS.ljust(3 * tarfile.BLOCKSIZE, b"\0"))
        undo.pop_all()
    return container


def _podman_body(wanted: Specification) -> dict[str, Any]:
    """Return the request. It states every protection, since containers.conf can change any default."""
    cgroup = cgroup_limits(wanted.limits)
    # U gives a tmpfs to the container's user.
    mounts = [
        _tmpfs(path, "U", f"size={size}") for path, size in writable_mounts(wanted.limits.writable).items()
    ]
    volumes: list[dict[str, Any]] = (
        [{"Dest": SCRATCH, "Options": ["nocopy", "noexec"]}] if wanted.limits.scratch else []
    )
    for mount in wanted.mounts:
        kind, source, target = mount["Type"], mount["Source"], mount["Target"]
        if kind == "volume":
            # Podman gives a volume and its files to the container's user. So code sees it read-only, and
            # uploads go to a second mount, in a folder that only root can enter.
            mounts.append(_tmpfs(posixpath.dirname(PODMAN_UPLOADS), "mode=700", "size=4096"))
            volumes += [
                {"Name": wanted.name, "IsAnonymous": True, "Dest": path, "Options": ["nocopy", access]}
                for path, access in ((target, "ro"), (PODMAN_UPLOADS, "rw"))
            ]
        elif kind == "tmpfs":
            mounts.append(_tmpfs(target, "ro"))
        else:
            mounts.append({"type": kind, "source": source, "destination": target, "options": ["rbind", "ro"]})
    return {
        "name": wanted.name,
        "labels": wanted.labels,
        "image": wanted.image,
        "entrypoint": ["python3"],
        "command": wanted.arguments,
        "user": _USER,
        "hostname": _HOSTNAME,
        "work_dir": WORK,
        "stdin": True,
        "remove": True,
        "stop_timeout": 0,  # Or a forced removal first waits 10 s for SIGTERM to work.
        "init": False,
        "systemd": "false",
        "sdnotifyMode": "ignore",
        "healthconfig": {"Test": ["NONE"]},
        "log_configuration": {"driver": "none"},
        # The environment is the image's alone.
        "unsetenvall": True,
        "env_host": False,
        "httpproxy": False,
        "netns": {"nsmode": "none"},
        **{name: {"nsmode": "private"} for name in ("pidns", "ipcns", "utsns", "cgroupns")},
        "use_image_hosts": True,  # Podman 4 would copy the host's /etc/hosts.
        "privileged": False,
        "cap_drop": ["ALL"],
        "no_new_privileges": True,
        "read_only_filesystem": True,
        "read_write_tmpfs": False,
        "image_volume_mode": "ignore",
        "mounts": mounts,
        "volumes": volumes,
        # Podman puts the host's subscription keys and a description of itself there.
        "mask": ["/run"],
        "resource_limits": {
            "memory": {"limit": cgroup["memory"], "swap": cgroup["memory"]},
            "cpu": {"period": CPU_PERIOD, "quota": cgroup["cpus"]},
            "pids": {"limit": cgroup["processes"]},
        },
    }


def _tmpfs(path: str, *options: str) -> dict[str, Any]:
    # By default Podman fills a tmpfs with what it covers, which may be a dataset's withheld folder.
    return {
        "type": "tmpfs",
        "source": "tmpfs",
        "destination": path,
        "options": [*_TMPFS, "notmpcopyup", *options],
    }
