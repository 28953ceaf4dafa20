"""Reads the sandbox's cgroup, to tell whether and why memory ran out."""

import os
import time

from .. import processes

# For cgroup v2, then v1.
_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_STATISTICS = ("/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory/memory.stat")
_SAMPLE_SECONDS = 0.02
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Memory:
    def __init__(self) -> None:
        self._events, self._statistics = _open_first(_EVENTS), _open_first(_STATISTICS)
        self._kills = self._count_kills()
        self._checkpoint, self._watched_at = 0, 0.0
        self.due: float | None = None
        self.held = 0
        """Bytes that only the checkpoint kept alive, when last seen."""

    def ran_out(self) -> bool:
        """Whether the kernel killed a process for lack of memory since the last call."""
        before, self._kills = self._kills, self._count_kills()
        return self._kills > before

    def ran_out_lately(self) -> bool:
        """Like `ran_out`, but spares the look after a cell that was too short to fill any memory."""
        return time.monotonic() - self._watched_at > _SAMPLE_SECONDS / 4 and self.ran_out()

    def watch(self, checkpoint: int) -> None:
        """Sample what this checkpoint holds; 0 stops. After the worker's death it can no longer be told."""
        self._checkpoint, self.held, self._watched_at = checkpoint, 0, time.monotonic()
        self.due = time.monotonic() + _SAMPLE_SECONDS if checkpoint and self._statistics else None

    def tick(self) -> None:
        if self.due is None or time.monotonic() < self.due:
            return
        # Read on both sides, so that growing or shrinking meanwhile can only lower the figure.
        total = _field(self._statistics, b"anon", b"rss")
        others = sum(map(_anonymous, {1, *processes.running()} - {self._checkpoint}))
        total = min(total, _field(self._statistics, b"anon", b"rss"))
        if self._count_kills() == self._kills:
            self.held = max(total - others, 0)
        self.due = time.monotonic() + _SAMPLE_SECONDS

    def _count_kills(self) -> int:
        return _field(self._events, b"oom_kill")


def _open_first(paths: tuple[str, ...]) -> int | None:
    return next((os.open(path, os.O_RDONLY) for path in paths if os.access(path, os.R_OK)), None)


def _field(descriptor: int | None, *names: bytes) -> int:
    words = os.pread(descriptor, 8192, 0).split() if descriptor else []
    return next((int(words[words.index(name) + 1]) for name in names if name in words), 0)


def _anonymous(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, file_backed, *_ = file.read().split()
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(file_backed)) * _PAGE
