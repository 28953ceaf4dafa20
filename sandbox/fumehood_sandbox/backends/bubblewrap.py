"""Runs each sandbox in Linux namespaces of its own, with no daemon."""

import contextlib
import functools
import math
import os
import secrets
import signal
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.files.datasets import Dataset
from fumehood_sandbox.guest import trees
from fumehood_sandbox.guest.confinement.presets import PROGRAM_LIST
from fumehood_sandbox.guest.frames import CHUNK
from fumehood_sandbox.guest.layout import DATASETS, HOME, INPUTS, SCRATCH, WORK, WORK_ALIAS
from fumehood_sandbox.image.builds import FONT_LINK, ROOT, TIME_ZONE
from fumehood_sandbox.image.environment import Environment, ensure_environment
from fumehood_sandbox.image.system_packages import HostPackages, find_packages, require
from fumehood_sandbox.policy import Limits, SandboxPolicy

from . import cgroups
from .base import NOBODY, STDERR_TAIL, Confinement, close_in_forks, writable_mounts
from .payload import PYTHON_ARGUMENTS

# Programs and libraries only: the rest of /usr and /etc may hold the user's own things.
_SYSTEM_PATHS = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share/zoneinfo"),
    *("/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
)
# Above the ranges that systemd and the default /etc/subuid hand out.
_SPARE_IDS = range(0x7800_0000, 0x7FFE_0000)
_PARTIAL = {
    "memory": "limited for each process, not in total",
    "swap": "not prevented",
    "cpus": "limited to whole cores, which code can change",
    "processes": "limited by a count that may include this user's other processes",
}


class Bubblewrap:
    """The backend that uses bubblewrap, with cgroups where this user may create them."""

    name = "bubblewrap"

    def __init__(self, policy: SandboxPolicy, *, install: bool = False) -> None:
        self._policy = policy
        self._program = require("bwrap", package="bubblewrap", install=install)
        _check_works(self._program)

    def prepare(self, *, rebuild: bool = False) -> str:
        find_packages(self._policy.sandbox.system_packages)
        return str(ensure_environment(self._policy.sandbox, rebuild=rebuild).mounts[-1][0])

    def start(self, inputs: Path, limits: Limits, datasets: Sequence[Dataset] = ()) -> "BubblewrapProcess":
        environment = ensure_environment(self._policy.sandbox)
        packages = find_packages(self._policy.sandbox.system_packages)
        user, isolation, become_user = _choose_user()
        on_disk = [*_dataset_mounts(datasets), *(_scratch_mount(inputs.parent) if limits.scratch else ())]
        group = cgroups.create(limits)
        command = [*group.prefix, self._program, *isolation, *_system_mounts(), "--dir", "/mnt", *on_disk]
        command += _package_mounts(packages)
        etc = _write_etc(inputs.parent, user, packages)
        command += _sandbox_mounts(environment, inputs, etc, group, limits)
        command += ["--", *become_user, environment.python, *PYTHON_ARGUMENTS]
        return BubblewrapProcess(command, group, _confinement(group, limits), inputs.parent / "stderr")

    def sweep(self) -> None:
        cgroups.sweep()

    def close(self) -> None:
        """Do nothing, since there is no connection."""


class BubblewrapProcess:
    """A sandbox that runs as a child process, with a socket for its stdin and stdout."""

    def __init__(
        self, command: list[str], group: cgroups.Cgroup, confinement: Confinement, log: Path
    ) -> None:
        self.confinement = confinement
        self._group, self._log = group, log
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        close_in_forks(self._socket)
        try:
            with theirs, log.open("wb") as stderr:
                # In its own session it has no terminal, and the user's Ctrl-C does not reach it.
                end = theirs.fileno()
                self._process = subprocess.Popen(
                    command, stdin=end, stdout=end, stderr=stderr, start_new_session=True
                )
        except OSError as error:
            self._socket.close()
            group.remove()
            raise SandboxError(f"Cannot start bubblewrap: {error}.") from None

    def send(self, data: bytes) -> None:
        self._socket.sendall(data, socket.MSG_NOSIGNAL)

    def receive(self) -> bytes:
        return self._socket.recv(CHUNK)

    def publish(self, names: list[str]) -> None:
        """Do nothing, since the staging folder is mounted in the sandbox."""

    def stderr_tail(self) -> str:
        return self._log.read_text(errors="replace")[-STDERR_TAIL:]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._socket.close()
        self._group.remove()


def _choose_user() -> tuple[int, list[str], list[str]]:
    """Return the sandbox's user id, bubblewrap's isolation flags, and the command that becomes the user."""
    flags = [f"--unshare-{kind}" for kind in ("net", "pid", "ipc", "uts", "cgroup-try")]
    flags += ["--as-pid-1", "--hostname", "sandbox", "--clearenv", "--cap-drop", "ALL"]
    if os.geteuid() != 0:
        return NOBODY, [*flags, "--unshare-user", "--uid", str(NOBODY), "--gid", str(NOBODY)], []
    # Root in a user namespace is still root to the host's files. So root only makes the mounts, and the
    # sandbox runs as a user of its own, which also gives it a process count of its own.
    user = secrets.choice(_SPARE_IDS) if _all_ids_exist() else NOBODY
    for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"):
        flags += ["--cap-add", capability]
    drop = [f"--reuid={user}", f"--regid={user}", "--clear-groups", "--inh-caps=-all", "--bounding-set=-all"]
    return user, flags, ["/usr/bin/setpriv", *drop, "--no-new-privs"]


def _all_ids_exist() -> bool:
    return Path("/proc/self/uid_map").read_text().split() == ["0", "0", "4294967295"]


def _system_mounts() -> list[str]:
    flags = ["--dir", "/usr", "--dir", "/usr/share", "--dir", "/etc"]
    for path in filter(os.path.exists, _SYSTEM_PATHS):
        is_alias = os.path.islink(path) and os.path.realpath(path) in _SYSTEM_PATHS
        flags += ["--symlink", os.path.realpath(path), path] if is_alias else ["--ro-bind", path, path]
    return [*flags, "--proc", "/proc", "--dev", "/dev"]


def _package_mounts(packages: HostPackages) -> list[str]:
    if packages == HostPackages():
        return []
    # A folder that bubblewrap makes on the way to a mount is closed to the sandbox's user.
    parents = sorted({str(parent) for path in (*packages.paths, FONT_LINK) for parent in Path(path).parents})
    flags = [flag for parent in parents for flag in ("--dir", parent)]
    flags += [flag for path in packages.paths for flag in ("--ro-bind", path, path)]
    return [*flags, "--symlink", f"{ROOT}/fonts", FONT_LINK, "--setenv", "TZ", TIME_ZONE]


def _sandbox_mounts(
    environment: Environment, inputs: Path, etc: Path, group: cgroups.Cgroup, limits: Limits
) -> list[str]:
    flags = ["--dir", os.path.dirname(WORK_ALIAS), "--symlink", WORK, WORK_ALIAS]
    mounts = [*environment.mounts, (inputs, INPUTS), *((file, f"/etc/{file.name}") for file in etc.iterdir())]
    for source, target in [*mounts, *((folder, target) for target, folder in group.views.items())]:
        flags += ["--dir", os.path.dirname(target), "--ro-bind", str(source), target]
    for path in environment.hidden:
        flags += ["--tmpfs", path, "--remount-ro", path]
    for path, size in writable_mounts(limits.writable).items():
        flags += ["--perms", "1777", "--size", str(size), "--tmpfs", path]
    search_path = f"{os.path.dirname(environment.python)}:/usr/bin:/bin"
    for name, value in {**environment.variables, "PATH": search_path}.items():
        flags += ["--setenv", name, value]
    # Both are large writable tmpfs mounts otherwise.
    return [*flags, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORK]


def _dataset_mounts(datasets: Sequence[Dataset]) -> list[str]:
    flags = []
    for dataset in datasets:
        flags += ["--dir", DATASETS, "--dir", dataset.folder, "--ro-bind", str(dataset.path), dataset.target]
        for each in dataset.withheld:
            path = f"{dataset.folder}/{each.name}"
            empty_folder = ["--tmpfs", path, "--remount-ro", path]
            flags += empty_folder if each.is_folder else ["--ro-bind", os.devnull, path]
    return flags


def _scratch_mount(private: Path) -> list[str]:
    """Make an empty folder for scratch space. The private folder above it keeps other users out."""
    folder = private / "scratch"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o1777)
    trees.empty(str(folder))  # A lost sandbox may have left files.
    return ["--bind", str(folder), SCRATCH]


def _write_etc(scratch: Path, user: int, packages: HostPackages) -> Path:
    etc = scratch / "etc"
    etc.mkdir(exist_ok=True)
    for name, content in {
        "passwd": f"sandbox:x:{user}:{user}::{HOME}:/bin/sh\n",
        "group": f"sandbox:x:{user}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        os.path.basename(PROGRAM_LIST): "\n".join(packages.programs),
    }.items():
        (etc / name).write_text(content)
        (etc / name).chmod(0o644)
    return etc


def _confinement(group: cgroups.Cgroup, limits: Limits) -> Confinement:
    partial = {limit: instead for limit, instead in _PARTIAL.items() if limit not in group.enforces}
    rlimits = {}
    if "memory" in partial:
        rlimits["RLIMIT_DATA"] = limits.memory
    if "processes" in partial:
        rlimits["RLIMIT_NPROC"] = limits.processes
    cores = sorted(os.sched_getaffinity(0)) if "cpus" in partial else []
    chosen = secrets.SystemRandom().sample(cores, min(math.ceil(limits.cpus), len(cores)))
    return Confinement(partial, rlimits, chosen)


@functools.cache
def _check_works(program: str) -> None:
    """Raise SandboxError if bubblewrap cannot work on this machine, before anything is built."""
    _, isolation, become_user = _choose_user()
    command = [
        program,
        *isolation,
        *_system_mounts(),
        "--size",
        "4096",
        "--tmpfs",
        "/tmp",
        "--",
        *become_user,
    ]
    trial = subprocess.run([*command, "/bin/true"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if "Unknown option" in trial.stderr:
        raise SandboxError("This bubblewrap cannot limit disk space. Install 0.7 or later, or Docker.")
    if trial.returncode:
        raise SandboxError(
            f"bubblewrap cannot make a sandbox here ({trial.stderr.strip()}). It needs user namespaces, "
            "which containers and Ubuntu's AppArmor rules may forbid. Allow them, or install Docker."
        )
