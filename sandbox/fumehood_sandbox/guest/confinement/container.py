"""Checks a container from inside, since an engine may drop a limit or add a mount and not say so."""

import os
import re
import sys
from pathlib import Path

from ..layout import DATASETS, INPUTS, SCRATCH, WORK

NOT_LIMITED = "not limited, as the engine has no cgroup for it"
PODMAN_UPLOADS = "/var/lib/fumehood/inputs"
_DEVICES = "core|fd|full|mqueue|null|ptmx|pts|random|shm|stderr|stdin|stdout|tty|urandom|zero"
# What the backend asks for, and what Podman makes for the container itself. Code cannot see into /run.
_EXPECTED = (
    f"/|/tmp|{WORK}|{INPUTS}|{SCRATCH}|{PODMAN_UPLOADS}|{os.path.dirname(PODMAN_UPLOADS)}"
    f"|({DATASETS}|/proc|/sys|/run)(/.*)?|/dev(/({_DEVICES}))?|/usr/share/zoneinfo/.*"
    "|/etc/(crypto-policies/.*|group|hostname|hosts|localtime|passwd|resolv.conf)"
)


def refuse_additions() -> None:
    """On Podman, exit if its settings have added a mount or a device. A request cannot decline those."""
    with open("/proc/self/mounts", errors="replace") as file:
        paths = {line.split(" ")[1] for line in file}
    if "/run/.containerenv" in paths:
        paths.update(f"/dev/{name}" for name in os.listdir("/dev"))
        if added := sorted(path for path in paths if not re.fullmatch(_EXPECTED, path)):
            sys.exit(
                f"Podman added {', '.join(added)} to the sandbox. "
                "Remove that from the volumes or devices in containers.conf, or from mounts.conf."
            )


def find_gaps(limits: dict[str, int], root: Path = Path("/")) -> dict[str, str]:
    """Return those of `limits` that the kernel does not hold this process to, under cgroup v2 or v1.

    `limits` has the bytes of `memory`, the quota of `cpus` and the number of `processes`.
    """
    top = root / "sys/fs/cgroup"
    # Without a cgroup namespace, v2 shows the host's whole tree.
    _, _, own = (root / "proc/self/cgroup").read_text().rpartition("0::/")

    def at_most(limit: int, name: str, version_1: str, limit_1: int | None = None) -> bool:
        for path, highest in ((top / own.strip() / name, limit), (top / version_1, limit_1 or limit)):
            if path.exists():
                value = path.read_text().split()[0]
                return value.isdigit() and int(value) <= highest
        return False

    holds = {
        "memory": at_most(limits["memory"], "memory.max", "memory/memory.limit_in_bytes"),
        # v1 limits memory and swap together.
        "swap": at_most(0, "memory.swap.max", "memory/memory.memsw.limit_in_bytes", limits["memory"]),
        "cpus": at_most(limits["cpus"], "cpu.max", "cpu/cpu.cfs_quota_us"),
        "processes": at_most(limits["processes"], "pids.max", "pids/pids.max"),
    }
    return {name: NOT_LIMITED for name, is_held in holds.items() if not is_held}
