"""Enforces `limits.scratch`. No backend has a disk quota that works everywhere, so the supervisor measures.

Reading the disk's free space costs one system call, and whatever code does to fill the disk shows there. When
the disk has filled by as much as this sandbox has left, the supervisor pauses every process and counts what
they hold. seccomp refuses fallocate, so space cannot be taken faster than it is written.
"""

import contextlib
import math
import os
import re
import signal
import stat
import time
from collections.abc import Iterator

from .. import processes, trees
from ..layout import MIN_SCRATCH_FILE, SCRATCH

# The next look comes before code that writes this fast could use up what is left.
_BYTES_PER_SECOND = 4 * 2**30
_MIN_SECONDS, _MAX_SECONDS = 0.01, 1.0
_WALKING_SHARE = 0.02
_CREATE_SECONDS = 60
_DELETED_MAPPING = re.compile(rf" (\d+) +{SCRATCH}/.* \(deleted\)$".encode(), re.MULTILINE)
_IN_FLIGHT = re.compile(rb"^scm_fds: [1-9]", re.MULTILINE)


def wait_for_folder() -> None:
    """Wait for the scratch folder, which a Docker engine creates while the guest starts."""
    deadline = time.monotonic() + _CREATE_SECONDS
    while not os.access(SCRATCH, os.W_OK):
        if time.monotonic() > deadline:
            raise SystemExit(f"{SCRATCH} cannot be written to. Set limits.scratch = 0 to do without it.")
        time.sleep(0.002)


def find_gaps(has_seccomp: bool) -> list[str]:
    """Return the ways in which scratch space is less than capped and apart from memory."""
    with open("/proc/self/mounts") as file:
        kinds = {fields[1]: fields[2] for fields in map(str.split, file)}
    gaps = {
        "it is held in memory, as the host's folder is": (
            kinds.get(SCRATCH, kinds.get(os.path.dirname(SCRATCH))) in ("tmpfs", "ramfs")
        ),
        "fallocate can pass its cap for a moment": not has_seccomp,
        "deleted files are not counted, as the disk hides its free space": not os.statvfs(SCRATCH).f_blocks,
    }
    return [gap for gap, applies in gaps.items() if applies]


class ScratchMonitor:
    """Tells the supervisor when code holds more scratch space than the limit, and frees it afterwards."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.due: float | None = None
        """The `time.monotonic()` at which `tick` next has work, or None."""
        self._cell_began = math.inf
        self._is_over = False
        if limit:
            self._folder = os.open(SCRATCH, os.O_RDONLY)
            self._counted = self._listed = 0
            self._at_count = self._lowest = self._disk_use()
            self.due = self._walk_at = time.monotonic()

    def tick(self) -> bool:
        """Take a look if one is due, and return whether the limit has been passed."""
        return self.due is not None and time.monotonic() >= self.due and self._look()

    def on_cell_start(self) -> None:
        """Note the time, so that a cell too short to have written much is not delayed by a look."""
        self._cell_began = time.monotonic()

    def ran_out_during_cell(self) -> bool:
        """Return whether the cell that has just ended has passed the limit."""
        return (
            self.due is not None and time.monotonic() - self._cell_began > _MIN_SECONDS / 2 and self._look()
        )

    def on_worker_exit(self) -> None:
        """Empty the folder if the limit was passed.

        Only the checkpoint may be running. It is killed if it holds too much by itself.
        """
        if self._is_over:
            trees.empty(SCRATCH)
            self._is_over, self._listed = False, 0
            if self._count() > self._limit:
                processes.kill(processes.running())

    def close(self) -> None:
        """Free the space before the sandbox ends, in case the host has died and cannot."""
        if self._limit and os.listdir(self._folder):
            processes.kill_all_but(set())
            trees.empty(SCRATCH)

    def _disk_use(self) -> tuple[int, int]:
        """Return the bytes and the files in use on the whole disk, by anyone."""
        disk = os.fstatvfs(self._folder)
        return (disk.f_blocks - disk.f_bfree) * disk.f_frsize, disk.f_files - disk.f_ffree

    def _look(self) -> bool:
        size, files = self._disk_use()
        self._lowest = min(self._lowest[0], size), min(self._lowest[1], files)
        most = self._counted + size - self._lowest[0] + (files - self._lowest[1]) * MIN_SCRATCH_FILE
        # Space that others free hides growth, so the files are also listed now and then.
        if (began := time.monotonic()) >= self._walk_at:
            self._listed, _ = _add_up(_named_files(unlock=False), self._limit)
            self._walk_at = began + (time.monotonic() - began) / _WALKING_SHARE
        if (most := max(most, self._listed)) > self._limit:
            with _paused():
                most = self._count()
        self._is_over |= most > self._limit
        seconds = min(max((self._limit - most) / _BYTES_PER_SECOND, _MIN_SECONDS), _MAX_SECONDS)
        self.due = time.monotonic() + seconds
        return most > self._limit

    def _count(self) -> int:
        """Return the bytes that files hold, with or without a name."""
        disk = self._disk_use()
        held, is_complete = _add_up(_all_files(), self._limit)
        if not is_complete:  # Code that hides its files answers for all the growth of the disk.
            held = max(held, self._counted + disk[0] - self._at_count[0])
        if held <= self._limit:
            self._counted, self._listed, self._at_count, self._lowest = held, 0, disk, disk
        return held


@contextlib.contextmanager
def _paused() -> Iterator[None]:
    """Stop every other process for the block, so that none can move a file out of the count's way."""
    stopped = {pid for pid in processes.running() if _state(f"/proc/{pid}") == b"T"}
    processes.send_signal([-1], signal.SIGSTOP)
    try:
        yield
    finally:
        processes.send_signal(processes.running() - stopped, signal.SIGCONT)


def _add_up(files: Iterator[os.stat_result | None], limit: int) -> tuple[int, bool]:
    """Add up sizes until they pass the limit, and say if all were known. None stands for an unknown one."""
    total, is_complete, seen = 0, True, set()
    for status in files:
        if status is None:
            is_complete = False
            continue
        total += max(0 if status.st_ino in seen else status.st_blocks * 512, MIN_SCRATCH_FILE)
        seen.add(status.st_ino)
        if total > limit:
            break
    return total, is_complete


def _named_files(*, unlock: bool) -> Iterator[os.stat_result | None]:
    try:
        yield from (status for _, _, status in trees.walk(SCRATCH, unlock=unlock))
    except OSError:
        yield None


def _all_files() -> Iterator[os.stat_result | None]:
    yield from _named_files(unlock=True)
    deleted: dict[int, os.stat_result] = {}
    mapped: set[int] = set()
    for pid in processes.running():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            # A thread can have descriptors of its own, and can outlive the first thread.
            for task in (f"/proc/{pid}/task/{each}" for each in os.listdir(f"/proc/{pid}/task")):
                try:
                    yield from _find_deleted(task, deleted)
                    mapped.update(map(int, _DELETED_MAPPING.findall(_read(f"{task}/maps"))))
                except OSError:  # It has ended, or has made itself undumpable.
                    if _state(task) not in b"ZX":
                        yield None
    yield from deleted.values()
    if mapped - deleted.keys():  # A mapping does not show its file's size.
        yield None


def _find_deleted(task: str, deleted: dict[int, os.stat_result]) -> Iterator[None]:
    """Add a thread's deleted scratch files to `deleted`, and yield for each socket that carries files."""
    for number in os.listdir(f"{task}/fd"):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(link := f"{task}/fd/{number}")
            if stat.S_ISSOCK(status.st_mode) and _IN_FLIGHT.search(_read(f"{task}/fdinfo/{number}")):
                yield None
            elif not status.st_nlink and os.readlink(link).startswith(f"{SCRATCH}/"):
                deleted[status.st_ino] = status


def _state(task: str) -> bytes:
    try:
        return _read(f"{task}/stat").rpartition(b") ")[2][:1]
    except OSError:
        return b"X"


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
