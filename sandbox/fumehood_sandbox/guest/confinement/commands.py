"""Enforces `commands.allow`, the list of programs that a cell may start.

Landlock refuses to execute any other file. But it has to allow the dynamic loader, which will run any file
that it is given. So seccomp also asks the supervisor before each exec, and again when the C library starts in
the new process, at which point no race can change which file is running.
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
from collections.abc import Callable
from itertools import chain

from .. import processes
from ..linux import libc
from . import landlock, presets, seccomp

_MAX_REFUSALS = 10
_NOTIF_RECV, _NOTIF_SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_FLAG_CONTINUE = 1
_AT_BASE = 7
_MULTI_CALL = ("busybox", "toybox", "coreutils")
_MULTI_CALL_LINKS = 50


class CommandGuard:
    """Limits the programs that this process, and so every process in the sandbox, may start."""

    def __init__(self, allow: list[str]) -> None:
        self.found: list[str] | None = None
        """The allowed programs and presets that are installed, or None if every program is allowed."""
        self.gap: str | None = None
        """A description of the weaker protection, if the list cannot be enforced in full."""
        self.listener: int | None = None
        self._refused: dict[str, dict[str, str]] = {}
        if "*" in allow:
            return
        paths = {entry: found for entry in allow if (found := _find(entry))}
        programs = list(filter(os.path.isfile, chain(["/proc/self/exe", "/bin/sh"], *paths.values())))
        self.found, self._allowed = list(paths), {_file_id(os.stat(path)) for path in programs}
        grants = [(os.path.realpath(path), landlock.EXECUTE) for path in (*programs, *_dynamic_loader())]
        has_landlock = landlock.restrict(landlock.EXECUTE, grants)
        has_filter, self.listener, why_unwatched = seccomp.watch_programs()
        self.gap = _describe_gap(has_landlock, has_filter, why_unwatched, programs)

    def answer(self, reporter_for: Callable[[int], Callable[[str], None] | None] = lambda pid: None) -> None:
        """Answer one seccomp notification: let the waiting process continue, or refuse it.

        `reporter_for` returns what takes a process's refusals, or None if they are the cell's.
        """
        assert self.listener is not None
        with contextlib.suppress(OSError):  # It may have been killed since it asked.
            notification = fcntl.ioctl(self.listener, _NOTIF_RECV, bytes(_NOTIFICATION.size))
            request_id, pid, _, call, _, _, address, *_ = _NOTIFICATION.unpack(notification)
            is_exec, report = seccomp.is_exec(call), reporter_for(pid)  # The check may kill the process.
            refused = self._check_exec(pid, address) if is_exec else self._check_new_process(pid)
            if refused and report:
                report(refused)
            elif refused:
                self._record(refused, "reported" if is_exec and _reports_refusal(pid) else "silent")
            error, flags = (-errno.EACCES, 0) if refused else (0, _FLAG_CONTINUE)
            fcntl.ioctl(self.listener, _NOTIF_SEND, struct.pack("=QqiI", request_id, 0, error, flags))

    def take_refused(self) -> list[str]:
        """Return the refusals since the last call, each as `reported:PATH` or `silent:PATH`."""
        refused, self._refused = self._refused, {}
        return [f"{kind}:{path}" for kind, paths in refused.items() for path in paths.values()]

    def _record(self, path: str, kind: str) -> None:
        if len(paths := self._refused.setdefault(kind, {})) < _MAX_REFUSALS:
            path = path.encode(errors="replace").decode()[:200]
            paths.setdefault(os.path.basename(path), path)  # A search of PATH finds it in several folders.

    def _check_exec(self, pid: int, address: int) -> str | None:
        """Return the path of an exec that must be refused. A doubtful one is left to Landlock."""
        try:
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                path = os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])
            # These would name the supervisor's own files.
            if path.startswith(("/proc/", "/dev/fd/")):
                return None
            status = os.stat(os.path.join(f"/proc/{pid}/cwd", path))
        except (OSError, OverflowError):
            return None
        return path if stat.S_ISREG(status.st_mode) and _file_id(status) not in self._allowed else None

    def _check_new_process(self, pid: int) -> str | None:
        """Kill a new process that runs an unlisted program, and return that program's name."""
        name = "a program that hides its file"
        with contextlib.suppress(OSError):
            if _file_id(os.stat(f"/proc/{pid}/exe")) in self._allowed:
                return None
            name = os.readlink(f"/proc/{pid}/exe")
        processes.send_signal([pid], signal.SIGKILL)
        return name


def _find(entry: str) -> list[str]:
    """Return the paths of the installed programs that an entry of the list stands for."""
    names = presets.SHELL_PROGRAMS if entry == presets.SHELL else [entry]
    if entry == presets.SYSTEM_PACKAGES and os.path.exists(presets.PROGRAM_LIST):
        with open(presets.PROGRAM_LIST) as listing:
            names = listing.read().splitlines()
    return [path for name in names if (path := shutil.which(name))]


def _reports_refusal(pid: int) -> bool:
    """Return whether code will hear of this process's refusal.

    Python raises an error, and the tool `run_command`, which starts a process group, returns a note.
    """
    try:
        return os.path.samefile(f"/proc/{pid}/exe", "/proc/self/exe") or os.getpgid(pid) != os.getsid(pid)
    except OSError:
        return False


def _file_id(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _dynamic_loader() -> list[str]:
    libc.getauxval.restype = ctypes.c_ulong
    start = libc.getauxval(_AT_BASE)
    with open("/proc/self/maps") as maps:
        return [
            line.split(maxsplit=5)[5].strip() for line in maps if int(line.partition("-")[0], 16) == start
        ]


def _describe_gap(
    has_landlock: bool, has_filter: bool, why_unwatched: str, programs: list[str]
) -> str | None:
    if not has_landlock and why_unwatched:
        return f"not limited, as the kernel has no Landlock, and {why_unwatched}"
    if not has_landlock:
        return "checked at each start, but with no Landlock determined code can get past"
    if why_unwatched:
        ways = "the dynamic loader" if has_filter else "the dynamic loader or a memfd"
        return f"limited, but {ways} can start others, as {why_unwatched}"
    for path in map(os.path.realpath, programs):
        if os.path.basename(path) in _MULTI_CALL or os.stat(path).st_nlink >= _MULTI_CALL_LINKS:
            return f"limited, but {path} holds many programs in one file, and all of them can start"
    return None
