"""Names containers and scratch folders after their process, so that they can be removed once it has died."""

import contextlib
import functools
import hashlib
import os
import re
import secrets
import shutil
import socket
import stat
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from fumehood_sandbox import paths
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest import trees

_NAME = re.compile(r"fumehood-(\w{8})-(\w{8})-(\w{8})-(\d+)-\w+")
# This suffix marks a scratch folder that its owner keeps locked. Earlier releases took no lock.
_LOCKED_SUFFIX = "_l"
_locks: dict[Path, int] = {}


def new_name() -> str:
    """Return a unique name that identifies this process and this machine as the owner."""
    return "-".join(["fumehood", *_pid_scope(), str(os.getpid()), secrets.token_hex(6)])


def is_abandoned(name: str) -> bool:
    """Return whether the owner of a name is certainly dead. An owner on another machine counts as alive."""
    if not (match := _NAME.fullmatch(name)):
        return False
    machine, boot, namespace = _pid_scope()
    # A PID means nothing in another container, and is reused in a restarted one. A lock is released when its
    # holder dies, in whichever container on this kernel that was.
    if match[2] == boot and name.endswith(_LOCKED_SUFFIX) and _is_unlocked(_scratch_root() / name):
        return True
    if match[1] != machine or match[2] != boot:
        return match[1] == machine
    try:
        return match[3] == namespace and psutil.Process(int(match[4])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def new_scratch() -> Path:
    """Return a new path for a private scratch folder, which `make_scratch` then creates."""
    return _scratch_root() / (new_name() + _LOCKED_SUFFIX)


def make_scratch(folder: Path) -> None:
    """Create a scratch folder, and keep it locked until it is removed or this process ends."""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_locked(folder)
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {folder.parent}: {error.strerror}. Set FUMEHOOD_HOME to a folder of your own."
        ) from None


def remove_scratch(folder: Path) -> None:
    """Remove a scratch folder with all that it holds, and release its lock."""

    def retry_writable(function: Callable[[str], object], path: str, _error: object) -> None:
        # Windows does not delete a read-only file. Elsewhere a file may share its mode with stored content.
        with contextlib.suppress(OSError, TypeError):
            if os.name == "nt" or stat.S_ISDIR(os.lstat(path).st_mode):
                os.chmod(path, stat.S_IRWXU)
            function(path)

    if sys.platform == "linux":
        trees.empty(str(folder))  # Under bubblewrap, code has made some of it.
    shutil.rmtree(folder, onerror=retry_writable)
    if (lock := _locks.pop(folder, None)) is not None:
        os.close(lock)


def sweep_scratch() -> None:
    """Remove the scratch folders of processes that have died."""
    for folder in _scratch_root().glob("fumehood-*"):
        if is_abandoned(folder.name):
            remove_scratch(folder)


def _make_locked(folder: Path) -> None:
    # filelock does not serve here: it has no shared flock, which lets several sweeps test a folder at once.
    if sys.platform == "linux":
        import fcntl

        # The folder has another name until it is locked, or a sweep could remove it meanwhile.
        draft = folder.with_name(folder.name.removesuffix(_LOCKED_SUFFIX))
        draft.mkdir(mode=0o700)
        _locks[folder] = os.open(draft, os.O_RDONLY)
        with contextlib.suppress(OSError):  # Where there are no locks, a sweep cannot get one either.
            fcntl.flock(_locks[folder], fcntl.LOCK_EX)
        draft.rename(folder)
    else:
        folder.mkdir(mode=0o700)


def _is_unlocked(folder: Path) -> bool:
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, probe := os.open(folder, os.O_RDONLY))
            fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    return False


def _scratch_root() -> Path:
    return paths.home().absolute() / "run"


@functools.cache
def _pid_scope() -> tuple[str, str, str]:
    """Return hashes of the machine, its boot and the PID namespace, within which a PID is unique."""

    def read(path: str, reader: Callable[[Path], object] = Path.read_bytes) -> str:
        try:
            return str(reader(Path(path)))
        except OSError:
            return ""

    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    return (
        digest(socket.gethostname() + read("/etc/machine-id")),
        digest(read("/proc/sys/kernel/random/boot_id")),
        digest(read("/proc/self/ns/pid", Path.readlink)),
    )
