"""Makes a checkpoint: a sleeping fork of the worker, which wakes and takes over if the worker dies.

A checkpoint drops its descriptors, which would keep pipes, locks and deleted files alive. Native thread pools
would hang in a fork, which has no threads, so they are paused while it is made.
"""

import contextlib
import ctypes
import fcntl
import functools
import itertools
import mmap
import os
import random
import re
import signal
import stat
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..linux import set_oom_score
from . import queries, spilling
from .threads import is_library_busy

_WAKE_SIGNAL, _NUDGE_SIGNAL = signal.SIGUSR1, signal.SIGURG
_BUSY_SECONDS, _PAUSE_SECONDS = 0.3, 2.0
_PAUSING_THREAD = "fumehood-checkpoint"
_CLONE, _SET_TID_ADDRESS = {"x86_64": (56, 218), "aarch64": (220, 96)}.get(os.uname().machine, (0, 0))
_AS_SIBLING = 0x8000 | int(signal.SIGCHLD)
_CLONE_ARGUMENTS = [ctypes.c_long(value) for value in (_CLONE, _AS_SIBLING, 0, 0, 0, 0)]

# Calls through PyDLL keep the interpreter's lock.
_libc = ctypes.PyDLL(None)
_fork, _vfork, _syscall, _set_mask = _libc.fork, _libc.vfork, _libc.syscall, _libc.pthread_sigmask
_ALL_SIGNALS = b"\xff" * 128
_checkpoint_pid = ctypes.c_int.from_buffer(mmap.mmap(-1, 4))

_OMP_PAUSE_HARD = 2


class WakeState(NamedTuple):
    """What a woken checkpoint has to repair: lost threads, dropped descriptors and paused pools."""

    threads: list[threading.Thread]
    dropped: "DroppedDescriptors"
    pools: "PausedThreadPools"


def take(control: int) -> int | WakeState:
    """Make a checkpoint, and return its PID, or 0 on failure. A checkpoint that wakes returns a WakeState.

    The checkpoint is never the worker's child, so that a cell's `os.wait()` finds only its own children.
    Whatever could hang is given up after a while, with a TimeoutError, and the worker goes on unharmed.
    """
    if not _CLONE:
        return 0
    _wait_for_libraries()
    pools, threads = PausedThreadPools(), threading.enumerate()
    outcome: int | DroppedDescriptors = 0
    mask = ctypes.create_string_buffer(len(_ALL_SIGNALS))
    _set_mask(int(signal.SIG_BLOCK), _ALL_SIGNALS, mask)
    try:
        descriptors = _open_descriptors() - {control}
        # With no thread to hold a lock and no file to let go of, one system call makes a sibling.
        if not descriptors and os.stat("/proc/self/task").st_nlink == 3:
            outcome = _syscall(*_CLONE_ARGUMENTS) or DroppedDescriptors(set())
        else:
            outcome = _fork_orphan(descriptors)
        if isinstance(outcome, DroppedDescriptors):
            _sleep_until_woken()
            return WakeState(threads, outcome, pools)
        return max(int(outcome), 0)
    finally:
        if not isinstance(outcome, DroppedDescriptors):
            pools.resume()
        _set_mask(int(signal.SIG_SETMASK), mask, None)


def _wait_for_libraries() -> None:
    """Wait until no background thread is using a native pool, since pausing that would block both."""
    if len(sys._current_exceptions()) == 1:  # noqa: SLF001 (a documented function)
        return
    deadline = time.monotonic() + _BUSY_SECONDS
    while is_library_busy():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)


@contextlib.contextmanager
def _abortable(nudges: int) -> Iterator[None]:
    """Raise TimeoutError in a wait that lasts for so many of the signals that the supervisor repeats.

    Signals that come during one system call count as one, so a fork that is merely slow is not aborted.
    """
    count = itertools.count(1)

    def on_nudge(*_: object) -> None:
        if next(count) >= nudges:
            raise TimeoutError("The checkpoint could not wait for this.")

    previous = signal.signal(_NUDGE_SIGNAL, on_nudge)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {_NUDGE_SIGNAL})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, {_NUDGE_SIGNAL})
        signal.signal(_NUDGE_SIGNAL, previous or signal.SIG_DFL)


def _fork_orphan(descriptors: set[int]) -> "int | DroppedDescriptors":
    """Fork twice. The worker continues once the middle process has dropped the descriptors and ended."""
    _checkpoint_pid.value = 0
    # Python's own fork handlers are slow, and are needed only if another thread may hold one of its locks.
    is_only_thread = len(sys._current_exceptions()) == 1  # noqa: SLF001 (a documented function)
    child = _fork() if is_only_thread else _fork_with_handlers()
    if child == 0:
        with contextlib.suppress(BaseException):
            dropped, middle = DroppedDescriptors(descriptors), os.getpid()
            # A second fork would copy the page tables again. After vfork the child borrows this
            # process's memory and stack; it kills its suspended parent, and so keeps them.
            _syscall(ctypes.c_long(_SET_TID_ADDRESS), None)  # Or that death would clear our thread's id.
            if _vfork() == 0:
                _checkpoint_pid.value = os.getpid()
                os.kill(middle, signal.SIGKILL)
                return dropped
        os._exit(0)
    if child > 0:
        with contextlib.suppress(ChildProcessError):  # A cell may have set SIGCHLD to be ignored.
            try:
                with contextlib.nullcontext() if is_only_thread else _abortable(nudges=6):
                    os.waitpid(child, 0)
            except TimeoutError:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
                raise
    return _checkpoint_pid.value


def _sleep_until_woken() -> None:
    try:
        set_oom_score(500)
        os.setpgid(0, 0)
        while signal.sigwaitinfo({_WAKE_SIGNAL}).si_pid != 1:
            pass
        # A proper fork renews what the C library and Python know about their process and threads.
        if _fork_with_handlers():
            os._exit(0)
        os.setsid()
        set_oom_score(1000)
        while signal.sigtimedwait(signal.valid_signals(), 0):
            pass
    except BaseException:
        os._exit(1)


def _fork_with_handlers() -> int:
    state = random.getstate()
    try:
        # Python 3.12 warns of forking beside threads. It skips a fork handler that raises.
        with warnings.catch_warnings(action="ignore"), _abortable(nudges=3):
            pid = os.fork()
    except OSError:
        return -1
    if pid == 0:
        random.setstate(state)  # One of the handlers has seeded it anew.
    return pid


class _OpenFile(NamedTuple):
    """What is needed to open a file again as it was."""

    path: str
    status: os.stat_result
    flags: int
    position: int
    lock: int


def _open_descriptors() -> set[int]:
    """Return the open descriptors, except the standard three and the fonts, which matplotlib reopens."""
    found = set()
    for name in os.listdir("/proc/self/fd"):
        try:
            if not os.readlink(f"/proc/self/fd/{name}").endswith((".ttf", ".ttc", ".otf")):
                found.add(int(name))
        except OSError:  # The listing's own descriptor.
            continue
    return found - {0, 1, 2}


class DroppedDescriptors:
    """Replaces descriptors with placeholders, which keep the numbers taken and fail on every use."""

    def __init__(self, descriptors: set[int]) -> None:
        self.dead: set[int] = set()
        self._files: dict[int, _OpenFile] = {}
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if not stat.S_ISCHR(status.st_mode) or os.isatty(descriptor):
                    self.dead.add(descriptor)
                if status.st_nlink and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                    self._files[descriptor] = _describe_file(descriptor, status)
        if self.dead:
            placeholder = os.open(os.devnull, os.O_PATH)
            for descriptor in self.dead:
                os.dup2(placeholder, descriptor, inheritable=False)
            os.close(placeholder)

    def reopen(self, is_wanted: Callable[[str], bool]) -> None:
        """Reopen regular files at their old positions, unless they were deleted or replaced."""
        for descriptor, file in self._files.items():
            if descriptor not in self.dead or not is_wanted(file.path):
                continue
            with contextlib.suppress(OSError):
                if not os.path.samestat(os.stat(file.path), file.status):
                    continue
                opened = os.open(file.path, file.flags)
                os.dup2(opened, descriptor, inheritable=False)
                os.close(opened)
                self.dead.remove(descriptor)
                os.lseek(descriptor, file.position, os.SEEK_SET)
                if file.lock:
                    fcntl.flock(descriptor, file.lock | fcntl.LOCK_NB)


def _describe_file(descriptor: int, status: os.stat_result) -> _OpenFile:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb", buffering=0) as file:
        details = file.read()
    lock = (fcntl.LOCK_EX if b" WRITE " in details else fcntl.LOCK_SH) if b"FLOCK" in details else 0
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    return _OpenFile(path, status, flags, os.lseek(descriptor, 0, os.SEEK_CUR), lock)


class PausedThreadPools:
    """Stops the threads of OpenMP and DuckDB. OpenMP restarts its own when it needs them."""

    def __init__(self) -> None:
        for library in _openmp_libraries(len(sys.modules)):
            library.omp_pause_resource_all(_OMP_PAUSE_HARD)
        self._paused: list[tuple[Any, Any, int]] = []
        self._refused: list[Any] = []
        self._spill_folders: dict[Any, str] = {}
        self._spilled: spilling.Spilled = {}
        self._duckdb: Any = sys.modules.get("duckdb")
        if self._duckdb:
            self._pause_duckdb()
            self._spilled = spilling.list_spilled()

    def _pause_duckdb(self) -> None:
        """Pause from another thread, because DuckDB waits for a running query and cannot be aborted."""
        if any(thread.name == _PAUSING_THREAD for thread in threading.enumerate()):
            raise TimeoutError
        connections, first = queries.connections(), threading.Lock()

        def pause_all() -> None:
            for connection in connections:
                self._pause(connection)
            if not first.acquire(blocking=False):  # The checkpoint was given up meanwhile.
                self.resume()

        thread = threading.Thread(target=pause_all, name=_PAUSING_THREAD, daemon=True)
        thread.start()
        thread.join(_PAUSE_SECONDS)
        if first.acquire(blocking=False):
            raise TimeoutError
        thread.join()

    def _pause(self, connection: Any) -> None:
        try:
            # On a cursor, so that the connection's pending result and transaction stay as they are.
            cursor = connection.cursor()
            queries.forget(cursor)
            settings = "SELECT current_setting('threads'), current_setting('temp_directory')"
            threads, self._spill_folders[connection] = cursor.execute(settings).fetchone()
            if threads > 1:
                cursor.execute("SET threads = 1")
            self._paused.append((connection, cursor, threads))
        except self._duckdb.ConnectionException:
            queries.forget(connection)
        except self._duckdb.Error:
            self._refused.append(connection)

    def resume(self) -> None:
        """Restart DuckDB's threads."""
        while self._paused:
            _, cursor, threads = self._paused.pop()
            with contextlib.suppress(self._duckdb.Error), cursor:
                if threads > 1:
                    cursor.execute(f"SET threads = {threads}")

    def close_stale_databases(self, dropped: DroppedDescriptors) -> tuple[list[Any], set[str]]:
        """Close the databases that cannot be used after a rollback, and return them and their files.

        The failed cell may have written to a database's file. Continuing from older memory would corrupt it.
        """
        intact = spilling.delete_changed(self._spilled)
        # First, since any query may have to spill.
        dropped.reopen(lambda path: os.path.dirname(path) in intact)
        closed, files = list(self._refused), set()
        for connection, cursor, _ in self._paused:
            folder = self._spill_folders[connection]
            query = "SELECT path FROM duckdb_databases() WHERE path IS NOT NULL AND NOT readonly"
            query += "" if folder in intact else " UNION ALL SELECT path FROM duckdb_temporary_files()"
            try:
                paths = [path for (path,) in cursor.execute(query).fetchall()]
            except self._duckdb.Error:
                paths = [folder]
            if paths or (folder in self._spilled and folder not in intact):
                with contextlib.suppress(self._duckdb.Error):
                    cursor.execute("PRAGMA disable_checkpoint_on_shutdown")
                closed.append(connection)
                files |= {os.path.realpath(path) + suffix for path in paths for suffix in ("", ".wal")}
        for connection in closed:
            with contextlib.suppress(self._duckdb.Error):
                connection.close()
        return closed, files


@functools.lru_cache(maxsize=1)
def _openmp_libraries(_modules_loaded: int) -> list[ctypes.CDLL]:
    """Return the loaded OpenMP libraries. The argument makes the cache expire after an import."""
    with open("/proc/self/maps") as maps:
        lines = [line for line in maps if "omp" in line]
    paths = {match[1] for line in lines if (match := re.search(r" (/\S*/lib[gi]?omp[^/\s]*)$", line))}
    return [library for library in map(ctypes.CDLL, paths) if hasattr(library, "omp_pause_resource_all")]
