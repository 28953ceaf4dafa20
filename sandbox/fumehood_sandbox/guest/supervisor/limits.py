"""Tracks a running cell against its limits on time and memory."""

import os
import signal
import time

from .. import processes

# After an interrupt: when to repeat it (`os.system` swallows the first), and when to kill the worker.
_REPEAT_AFTER = (0.0, 0.4, 0.8)
_KILL_AFTER = 1.1
# How long the worker then has to end the cell's threads and pools. It gives up by itself after a second.
_CLEAN_UP_SECONDS = 4.0

# For cgroup v2, then v1.
_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
_STATISTICS = ("/sys/fs/cgroup/memory.stat", "/sys/fs/cgroup/memory/memory.stat")
_SAMPLE_SECONDS = 0.02
# Less than this, or than a hundredth of the limit, leaves no room for the code that is running.
_MIN_SPARE_BYTES = 12 * 2**20
_KILL_PAUSE_SECONDS = 1.0
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


class CellClock:
    """Times a cell, and schedules the interrupts and the kill that stop it."""

    def __init__(self, seconds: float) -> None:
        self.stopped_by: str | None = None
        self._deadline = time.monotonic() + seconds
        self._paused_at: float | None = None
        self._steps: list[tuple[float, str]] = []

    @property
    def due(self) -> float | None:
        """The `time.monotonic()` at which `step` next has work, or None."""
        if self.stopped_by:
            return self._steps[0][0] if self._steps else None
        return self._deadline if self._paused_at is None else None

    def restart(self, seconds: float) -> None:
        """Set the deadline to `seconds` from now. A stop that was put off begins now."""
        self._deadline = time.monotonic() + seconds
        if self.stopped_by:
            self._schedule_stop(0)

    def pause(self) -> None:
        """Stop counting time, as while the cell waits for a tool."""
        self._paused_at = self._paused_at or time.monotonic()

    def resume(self) -> None:
        """Count time again, and move the deadline by the length of the pause."""
        if self._paused_at is not None:
            self._deadline += time.monotonic() - self._paused_at
            self._paused_at = None

    def stop(self, reason: str, *, after: float = 0) -> None:
        """Begin to stop the cell, now or after some seconds, unless that has already begun."""
        if not self.stopped_by:
            self.stopped_by = reason
            self._schedule_stop(after)

    def await_clean_up(self) -> None:
        """Send no more interrupts, and put the kill off while the worker ends what the cell started."""
        self._steps = [(time.monotonic() + _CLEAN_UP_SECONDS, "kill")]

    def step(self) -> str | None:
        """Return "interrupt" or "kill" if one is due, or else None."""
        if self.due is None or time.monotonic() < self.due:
            return None
        self.stop("timeout")
        return self._steps.pop(0)[1]

    def _schedule_stop(self, after: float) -> None:
        start = time.monotonic() + after
        self._steps = [(start + delay, "interrupt") for delay in _REPEAT_AFTER]
        self._steps.append((start + _KILL_AFTER, "kill"))


class MemoryMonitor:
    """Watches the sandbox's cgroup: whether memory ran out, and how much the checkpoint held."""

    def __init__(self, limit: int) -> None:
        self._full = limit - max(_MIN_SPARE_BYTES, limit // 100)
        self._own_kills = 0
        self._major_faults: int | None = None
        self._events, self._statistics = _open_first(_EVENTS), _open_first(_STATISTICS)
        self._kills = self._count_kills()
        self._checkpoint, self._watched_at = 0, 0.0
        self.due: float | None = None
        self.held = 0
        """The bytes that only the checkpoint kept in memory, at the last sample."""

    def ran_out(self) -> bool:
        """Return whether the kernel has killed a process for lack of memory since the last call."""
        before, self._kills = self._kills, self._count_kills()
        return self._kills > before

    def ran_out_during_cell(self) -> bool:
        """Return `ran_out()`, but skip the read if the cell was too short to fill the memory."""
        return time.monotonic() - self._watched_at > _SAMPLE_SECONDS / 4 and self.ran_out()

    def watch(self, checkpoint: int) -> None:
        """Start to sample the memory of the checkpoint with this PID, or stop if it is 0."""
        self._checkpoint, self.held, self._watched_at = checkpoint, 0, time.monotonic()
        self._major_faults = None
        self.due = time.monotonic() + _SAMPLE_SECONDS if checkpoint and self._statistics else None

    def tick(self) -> None:
        """Take a sample if one is due. Once the worker has died, `held` can no longer be measured."""
        if self.due is None or time.monotonic() < self.due:
            return
        if self._is_thrashing():
            self._kill_largest()
            return
        # Read on both sides, so that growing or shrinking meanwhile can only lower the figure.
        total = _read_counter(self._statistics, b"anon", b"rss")
        others = sum(map(_anonymous_bytes, {1, *processes.running()} - {self._checkpoint}))
        total = min(total, _read_counter(self._statistics, b"anon", b"rss"))
        if self._count_kills() == self._kills:
            self.held = max(total - others, 0)
        self.due = time.monotonic() + _SAMPLE_SECONDS

    def _is_thrashing(self) -> bool:
        """Return whether the memory is so full that code is being read from disk again.

        The kernel counts dropping that code as progress, and may not kill anything for minutes. The
        supervisor would soon be too slow to answer the host.
        """
        before, self._major_faults = self._major_faults, _read_counter(self._statistics, b"pgmajfault")
        if before is None or before == self._major_faults:
            return False
        used = _read_counter(self._statistics, b"anon", b"rss") + _read_counter(self._statistics, b"shmem")
        return used > self._full

    def _kill_largest(self) -> None:
        """Kill the process that the kernel would have chosen."""
        if candidates := processes.running() - {self._checkpoint}:
            processes.send_signal([max(candidates, key=_anonymous_bytes)], signal.SIGKILL)
            self._own_kills += 1
        self.due = time.monotonic() + _KILL_PAUSE_SECONDS

    def _count_kills(self) -> int:
        return _read_counter(self._events, b"oom_kill") + self._own_kills


def _open_first(paths: tuple[str, ...]) -> int | None:
    return next((os.open(path, os.O_RDONLY) for path in paths if os.access(path, os.R_OK)), None)


def _read_counter(descriptor: int | None, *names: bytes) -> int:
    words = os.pread(descriptor, 8192, 0).split() if descriptor else []
    return next((int(words[words.index(name) + 1]) for name in names if name in words), 0)


def _anonymous_bytes(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, file_backed, *_ = file.read().split()
    except (OSError, ValueError):
        return 0
    return (int(resident) - int(file_backed)) * _PAGE_SIZE
