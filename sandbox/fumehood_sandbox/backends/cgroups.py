"""Puts a bubblewrap sandbox into cgroups, as far as this user is allowed to."""

import contextlib
import errno
import functools
import os
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from fumehood_sandbox.files import cleanup
from fumehood_sandbox.policy import Limits

from .base import CPU_PERIOD

_ROOT = Path("/sys/fs/cgroup")
_V1_LIMITS = {"memory": "memory", "pids": "processes", "cpu": "cpus"}
_V2_LIMITS = {"memory.max": "memory", "memory.swap.max": "swap", "pids.max": "processes", "cpu.max": "cpus"}
_JOIN_SCRIPT = 'while [ "$1" != -- ]; do echo 0 > "$1/tasks" || exit; shift; done; shift; exec "$@"'
_SHOW_SCRIPT = 'cd "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)" && pwd && grep -H . "$@"'


@dataclass
class Cgroup:
    """The cgroups of one sandbox. `enforces` names only the limits that were really set."""

    enforces: set[str] = field(default_factory=set)
    prefix: list[str] = field(default_factory=list)
    """The start of a command line, which runs the rest inside the group."""
    views: dict[str, Path] = field(default_factory=dict)
    """The folders to mount, by their path in the sandbox, where the guest and libraries read limits."""
    created: list[Path] = field(default_factory=list)

    def remove(self) -> None:
        """Remove the groups that were created for the sandbox."""
        for folder in self.created:
            _remove(folder)


def create(limits: Limits) -> Cgroup:
    """Create the cgroups that enforce as many of the limits as possible."""
    return _create_v2(limits) if (_ROOT / "cgroup.controllers").exists() else _create_v1(limits)


def sweep() -> None:
    """Remove the v1 groups whose owners have died."""
    for parent in _own_groups().values():
        for folder in parent.glob("fumehood-*"):
            if cleanup.is_abandoned(folder.name):
                _remove(folder)


def _remove(folder: Path) -> None:
    # The kernel lets go of a group a moment after its last process ends.
    for _ in range(200):
        try:
            folder.rmdir()
        except OSError as error:
            if error.errno == errno.EBUSY:
                time.sleep(0.005)
                continue
        break


def _create_v1(limits: Limits) -> Cgroup:
    """Create a group for each controller below this process's own, so that outer limits still hold."""
    settings = {
        "memory": {"memory.limit_in_bytes": limits.memory, "memory.swappiness": 0},
        "pids": {"pids.max": limits.processes},
        "cpu": {"cpu.cfs_period_us": CPU_PERIOD, "cpu.cfs_quota_us": round(limits.cpus * CPU_PERIOD)},
    }
    group, name = Cgroup(), cleanup.new_name()
    for controller, parent in _own_groups().items():
        folder = parent / name
        with contextlib.suppress(OSError):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            group.created.append(folder)
            for setting, value in settings[controller].items():
                (folder / setting).write_text(str(value))
            group.enforces.add(_V1_LIMITS[controller])
            group.views[f"{_ROOT}/{controller}"] = folder
            if controller == "memory":
                (folder / "memory.memsw.limit_in_bytes").write_text(str(limits.memory))
                group.enforces.add("swap")
    group.prefix = ["/bin/sh", "-c", _JOIN_SCRIPT, "sh", *map(str, group.views.values()), "--"]
    return group


def _own_groups() -> dict[str, Path]:
    groups = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _V1_LIMITS.keys() & controllers.split(","):
                folder = _ROOT / controller / path.lstrip("/")
                if (folder / "tasks").exists():
                    groups[controller] = folder
    return groups


def _create_v2(limits: Limits) -> Cgroup:
    """Ask systemd for a scope, since the tree of cgroup v2 belongs to it."""
    properties = (
        f"MemoryMax={limits.memory}",
        "MemorySwapMax=0",
        f"TasksMax={limits.processes}",
        f"CPUQuota={round(limits.cpus * 100)}%",
    )
    # Newer releases stop a whole scope when one process runs out of memory; older ones lack the setting.
    for attempt in ((*properties, "OOMPolicy=continue"), properties):
        if tried := _try_scope(attempt):
            name = cleanup.new_name()
            command, parent, enforced = tried
            views = {str(_ROOT): parent / f"{name}.scope"}
            return Cgroup(set(enforced), [*command, f"--unit={name}", "--"], views)
    return Cgroup()


@functools.cache
def _try_scope(properties: tuple[str, ...]) -> tuple[list[str], Path, list[str]] | None:
    """Start a trial scope. Return the command, the folder of its scopes, and the limits that it got."""
    if not (program := shutil.which("systemd-run")):
        return None
    command = [program, "--scope", "--quiet", "--collect", "--no-ask-password"]
    command += ["--system" if os.geteuid() == 0 else "--user", *(f"--property={each}" for each in properties)]
    try:
        # On stdin, because systemd-run may expand variables in its arguments.
        trial = subprocess.run(
            [*command, "/bin/sh", "-s", *_V2_LIMITS],
            input=_SHOW_SCRIPT,
            capture_output=True,
            text=True,
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not trial.stdout:
        return None
    folder, *lines = trial.stdout.splitlines()
    values = dict(line.split(":", 1) for line in lines)
    enforced = [_V2_LIMITS[name] for name, value in values.items() if value[0].isdigit()]
    return command, Path(folder).parent, enforced
