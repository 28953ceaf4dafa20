"""A checkpoint's open files. Held open, they would keep pipes, locks and deleted files alive."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Collection
from typing import NamedTuple


class _File(NamedTuple):
    path: str
    status: os.stat_result
    flags: int
    position: int
    lock: int


def open_descriptors() -> set[int]:
    """Beyond the standard three, and the fonts that matplotlib keeps open and reopens after any fork."""
    found = set()
    for name in os.listdir("/proc/self/fd"):
        try:
            if not os.readlink(f"/proc/self/fd/{name}").endswith((".ttf", ".ttc", ".otf")):
                found.add(int(name))
        except OSError:  # The listing's own descriptor.
            continue
    return found - {0, 1, 2}


class Dropped:
    """Replaces descriptors by ones on which every use fails at once, and that keep their numbers taken."""

    def __init__(self, descriptors: set[int]) -> None:
        self.dead: set[int] = set()
        self._files: dict[int, _File] = {}
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if not stat.S_ISCHR(status.st_mode) or os.isatty(descriptor):
                    self.dead.add(descriptor)
                if status.st_nlink and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                    self._files[descriptor] = _describe(descriptor, status)
        if self.dead:
            useless = os.open(os.devnull, os.O_PATH)
            for descriptor in self.dead:
                os.dup2(useless, descriptor, inheritable=False)
            os.close(useless)

    def reopen(self, *, but: Collection[str]) -> None:
        """Open ordinary files again where they were, unless they have been deleted or replaced."""
        for descriptor, file in self._files.items():
            with contextlib.suppress(OSError):
                if file.path in but or not os.path.samestat(os.stat(file.path), file.status):
                    continue
                opened = os.open(file.path, file.flags)
                os.dup2(opened, descriptor, inheritable=False)
                os.close(opened)
                self.dead.remove(descriptor)
                os.lseek(descriptor, file.position, os.SEEK_SET)
                if file.lock:
                    fcntl.flock(descriptor, file.lock | fcntl.LOCK_NB)


def _describe(descriptor: int, status: os.stat_result) -> _File:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb", buffering=0) as file:
        details = file.read()
    lock = (fcntl.LOCK_EX if b" WRITE " in details else fcntl.LOCK_SH) if b"FLOCK" in details else 0
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    return _File(
        path, status, fcntl.fcntl(descriptor, fcntl.F_GETFL), os.lseek(descriptor, 0, os.SEEK_CUR), lock
    )
