"""Marks what a process leaves on the machine, so that a later one can sweep it once the owner is dead."""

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

_NAME = re.compile(r"fumehood-(\w{8})-(\w{8})-(\w{8})-(\d+)-\w+")
# Ends the name of a scratch folder that its owner keeps locked. Those of earlier releases have no lock.
_LOCKED = "_l"
_locks: dict[Path, int] = {}


def new_name() -> str:
    """A unique name that says which process, on which machine, owns the thing."""
    return "-".join(["fumehood", *_place(), str(os.getpid()), secrets.token_hex(6)])


def is_abandoned(name: str) -> bool:
    """Whether the owner is provably dead. One on another machine never is."""
    if not (match := _NAME.fullmatch(name)):
        return False
    machine, boot, namespace = _place()
    # A PID says nothing across containers, and comes round again in a restarted one. A lock ends with its
    # holder, in whichever container of this kernel.
    if match[2] == boot and name.endswith(_LOCKED) and _is_unlocked(_scratch_root() / name):
        return True
    if match[1] != machine or match[2] != boot:
        return match[1] == machine
    try:
        return match[3] == namespace and psutil.Process(int(match[4])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def new_scratch() -> Path:
    """The place of a private folder on disk for one sandbox's inputs and outputs."""
    return _scratch_root() / (new_name() + _LOCKED)


def make_scratch(folder: Path) -> None:
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_locked(folder)
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {folder.parent}: {error.strerror}. Set FUMEHOOD_HOME to a folder of your own."
        ) from None


def remove_scratch(folder: Path) -> None:
    def retry_writable(function: Callable[[str], object], path: str, _error: object) -> None:
        # Windows does not delete a read-only file.
        with contextlib.suppress(OSError, TypeError):
            os.chmod(path, stat.S_IRWXU)
            function(path)

    shutil.rmtree(folder, onerror=retry_writable)
    if (lock := _locks.pop(folder, None)) is not None:
        os.close(lock)


def sweep_scratch() -> None:
    for folder in _scratch_root().glob("fumehood-*"):
        if is_abandoned(folder.name):
            remove_scratch(folder)


def _make_locked(folder: Path) -> None:
    if sys.platform == "linux":
        import fcntl

        # Under another name until it is locked, or a sweep could take it meanwhile.
        draft = folder.with_name(folder.name.removesuffix(_LOCKED))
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
def _place() -> tuple[str, str, str]:
    """The machine, its boot and the PID namespace. A PID means something only within all three."""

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
