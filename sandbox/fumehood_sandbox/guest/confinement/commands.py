"""Enforces `commands.allow`.

Landlock refuses every other file. It has to let the dynamic loader run, which would then run any file that
it is given. So the kernel also asks the supervisor before each start, and once more as the C library comes
up in the new process, when no race can change which file that is.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import signal
import stat
import struct

from .. import processes
from ..linux import libc
from . import landlock, seccomp

_MAX_REFUSALS = 10
_RECEIVE, _ANSWER = 0xC0502100, 0xC0182101
_QUESTION = struct.Struct("=QIIiIQ6Q")
_CARRY_ON = 1
_LOADER_ADDRESS = 7
_MULTI_CALL = ("busybox", "toybox", "coreutils")
_MULTI_CALL_LINKS = 50


class Commands:
    """Confines this process, and so all others in the sandbox."""

    def __init__(self, allow: list[str]) -> None:
        self.found: list[str] | None = None
        """The allowed programs that exist here. None if any may start."""
        self.gap: str | None = None
        """What holds instead, if the list cannot be enforced in full."""
        self.listener: int | None = None
        self._refused: dict[str, str] = {}
        if "*" in allow:
            return
        paths = {name: path for name in allow if (path := shutil.which(name))}
        programs = list(filter(os.path.isfile, ["/proc/self/exe", "/bin/sh", *paths.values()]))
        self.found, self._allowed = list(paths), {_identity(os.stat(path)) for path in programs}
        has_landlock = landlock.execute_only([*programs, *_loader()])
        has_filter, self.listener = seccomp.watch_programs()
        self.gap = _gap(has_landlock, has_filter, self.listener is not None, programs)

    def answer(self) -> None:
        """Let the process that is waiting on the listener go on, or refuse it."""
        assert self.listener is not None
        with contextlib.suppress(OSError):  # It may have been killed since it asked.
            question = fcntl.ioctl(self.listener, _RECEIVE, bytes(_QUESTION.size))
            ticket, pid, _, call, _, _, address, *_ = _QUESTION.unpack(question)
            refused = self._about_to_start(pid, address) if seccomp.is_exec(call) else self._started(pid)
            if refused and len(self._refused) < _MAX_REFUSALS:
                # A search of PATH finds one program in several folders.
                path = refused.encode(errors="replace").decode()[:200]
                self._refused.setdefault(os.path.basename(path), path)
            error, flags = (-errno.EACCES, 0) if refused else (0, _CARRY_ON)
            fcntl.ioctl(self.listener, _ANSWER, struct.pack("=QqiI", ticket, 0, error, flags))

    def take_refused(self) -> list[str]:
        refused, self._refused = list(self._refused.values()), {}
        return refused

    def _about_to_start(self, pid: int, address: int) -> str | None:
        """The path, if it is refused. In doubt the call goes on to Landlock."""
        try:
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                path = os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
            # These would name the supervisor's own files.
            if path.startswith(("/proc/", "/dev/fd/")):
                return None
            status = os.stat(os.path.join(f"/proc/{pid}/cwd", path))
        except (OSError, OverflowError):
            return None
        return path if stat.S_ISREG(status.st_mode) and _identity(status) not in self._allowed else None

    def _started(self, pid: int) -> str | None:
        name = "a program that hides its file"
        with contextlib.suppress(OSError):
            if _identity(os.stat(f"/proc/{pid}/exe")) in self._allowed:
                return None
            name = os.readlink(f"/proc/{pid}/exe")
        processes.send([pid], signal.SIGKILL)
        return name


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _loader() -> list[str]:
    libc.getauxval.restype = ctypes.c_ulong
    start = libc.getauxval(_LOADER_ADDRESS)
    with open("/proc/self/maps") as maps:
        return [
            line.split(maxsplit=5)[5].strip() for line in maps if int(line.partition("-")[0], 16) == start
        ]


def _gap(has_landlock: bool, has_filter: bool, is_watched: bool, programs: list[str]) -> str | None:
    if not has_landlock and not is_watched:
        return "not limited, as the kernel has no Landlock"
    if not has_landlock:
        return "checked at each start, but with no Landlock determined code can get past"
    if not is_watched:
        ways = "the dynamic loader" if has_filter else "the dynamic loader or a memfd"
        return f"limited, but {ways} can start others, as the kernel has no seccomp notifications"
    for path in map(os.path.realpath, programs):
        if os.path.basename(path) in _MULTI_CALL or os.stat(path).st_nlink >= _MULTI_CALL_LINKS:
            return f"limited, but {path} holds many programs in one file, and all of them can start"
    return None
