"""Checks the confinement from inside a pod, where the cluster's settings decide how much of it holds."""

import os
import sys
from pathlib import Path

from ..layout import SCRATCH, WORK

_WRITABLE = (WORK, "/tmp", "/dev/shm")
_CGROUP = Path("/sys/fs/cgroup")


def require_isolation(has_seccomp: bool) -> None:
    """Exit if code could reach the network or write to the node. No user code or data has arrived yet."""
    if not has_seccomp:
        sys.exit(
            "A pod has a network, and here seccomp cannot close it off. "
            "Use x86_64 or arm64 nodes, and a runtime that lets a process filter its own system calls."
        )
    for path in _mount_points():
        if os.path.isfile(path) and os.access(path, os.W_OK):
            sys.exit(
                f"Code could write to {path}, a file of the node's. "
                "Use an image in which only root can enter /root (chmod 700 /root)."
            )


def find_gaps(disk: int, programs_are_limited: bool) -> dict[str, str]:
    """Return the protections that are only partial, each with a description of what holds."""
    found = {}
    volumes = [os.statvfs(folder) for folder in _WRITABLE]
    others = [
        path
        for path in _mount_points() - {*_WRITABLE, SCRATCH, "/dev/mqueue"}
        if os.path.isdir(path) and os.access(path, os.W_OK)
    ]
    if others:
        folders = ", ".join(sorted(others))
        found["disk"] = f"not limited in {folders}, which the image or the cluster adds"[:1000]
    elif sum(volume.f_blocks * volume.f_frsize for volume in volumes) > disk:
        found["disk"] = "limited only by memory and by eviction, as the node does not size memory volumes"
    if not programs_are_limited and not all(volume.f_flag & os.ST_NOEXEC for volume in volumes):
        found["noexec"] = "a program that code writes can start, as a pod's volumes cannot be mounted noexec"
    return found | memory_gaps(_CGROUP, Path("/proc/swaps"))


def memory_gaps(cgroup: Path, swaps: Path) -> dict[str, str]:
    """Return the gaps in rollback and swap that the node's cgroup settings leave."""
    found = {}
    if _read(cgroup / "memory.oom.group") == "1":
        found["rollback"] = (
            "running out of memory ends the whole sandbox, as the kubelet's singleProcessOOMKill is off"
        )
    with_swap = _read(cgroup / "memory/memory.memsw.limit_in_bytes")
    is_forbidden = _read(cgroup / "memory.swap.max") == "0" or (
        with_swap and with_swap == _read(cgroup / "memory/memory.limit_in_bytes")
    )
    if len(_read(swaps).splitlines()) > 1 and not is_forbidden:
        found["swap"] = "not prevented, as the node has swap and lets pods use it"
    return found


def _mount_points() -> set[str]:
    return {line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
