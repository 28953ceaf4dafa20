"""Puts a bubblewrap sandbox into control groups, where this user may. A limit counts only once it is set."""

import contextlib
import functools
import os
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from fumehood_sandbox.files import cleanup
from fumehood_sandbox.policy import Limits

_ROOT = Path("/sys/fs/cgroup")
_CPU_PERIOD = 100_000
_V1_LIMITS = {"memory": "memory", "pids": "processes", "cpu": "cpus"}
_V2_LIMITS = {"memory.max": "memory", "memory.swap.max": "swap", "pids.max": "processes", "cpu.max": "cpus"}
_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1/tasks" || exit; shift; done; shift; exec "$@"'
_SHOW = 'cd "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)" && pwd && grep -H . "$@"'


@dataclass
class Cgroup:
    enforces: set[str] = field(default_factory=set)
    prefix: list[str] = field(default_factory=list)
    """Runs the command that follows it inside the group."""
    views: dict[str, Path] = field(default_factory=dict)
    """Folders to show inside, where the guest and its libraries read the limits."""
    made: list[Path] = field(default_factory=list)

    def remove(self) -> None:
        for folder in self.made:
            # The kernel lets go of a group a moment after its last process ends.
            for _ in range(200):
                with contextlib.suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                time.sleep(0.005)


def create(limits: Limits) -> Cgroup:
    return _scope(limits) if (_ROOT / "cgroup.controllers").exists() else _hierarchies(limits)


def sweep() -> None:
    for parent in _own_groups().values():
        for folder in parent.glob("fumehood-*"):
            if cleanup.is_abandoned(folder.name):
                with contextlib.suppress(OSError):
                    folder.rmdir()


def _hierarchies(limits: Limits) -> Cgroup:
    """cgroup v1: a group below this process's own for each controller, so that outer limits still hold."""
    settings = {
        "memory": {"memory.limit_in_bytes": limits.memory, "memory.swappiness": 0},
        "pids": {"pids.max": limits.processes},
        "cpu": {"cpu.cfs_period_us": _CPU_PERIOD, "cpu.cfs_quota_us": round(limits.cpus * _CPU_PERIOD)},
    }
    group, name = Cgroup(), cleanup.new_name()
    for controller, parent in _own_groups().items():
        folder = parent / name
        with contextlib.suppress(OSError):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            group.made.append(folder)
            for setting, value in settings[controller].items():
                (folder / setting).write_text(str(value))
            group.enforces.add(_V1_LIMITS[controller])
            group.views[f"{_ROOT}/{controller}"] = folder
            if controller == "memory":
                (folder / "memory.memsw.limit_in_bytes").write_text(str(limits.memory))
                group.enforces.add("swap")
    group.prefix = ["/bin/sh", "-c", _JOIN, "sh", *map(str, group.views.values()), "--"]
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


def _scope(limits: Limits) -> Cgroup:
    """cgroup v2, whose tree belongs to systemd: ask it for a scope."""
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
            return Cgroup(
                set(enforced), [*command, f"--unit={name}", "--"], {str(_ROOT): parent / f"{name}.scope"}
            )
    return Cgroup()


@functools.cache
def _try_scope(properties: tuple[str, ...]) -> tuple[list[str], Path, list[str]] | None:
    """The command, where its scopes appear, and the limits that a trial scope really had."""
    if not (program := shutil.which("systemd-run")):
        return None
    command = [program, "--scope", "--quiet", "--collect", "--no-ask-password"]
    command += ["--system" if os.geteuid() == 0 else "--user", *(f"--property={each}" for each in properties)]
    try:
        # On stdin, because systemd-run may expand variables in its arguments.
        trial = subprocess.run(
            [*command, "/bin/sh", "-s", *_V2_LIMITS], input=_SHOW, capture_output=True, text=True, timeout=20
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not trial.stdout:
        return None
    folder, *lines = trial.stdout.splitlines()
    values = dict(line.split(":", 1) for line in lines)
    return (
        command,
        Path(folder).parent,
        [_V2_LIMITS[name] for name, value in values.items() if value[0].isdigit()],
    )
