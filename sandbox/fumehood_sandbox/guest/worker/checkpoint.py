"""A checkpoint is a dormant fork of the worker. If the worker dies, it wakes and becomes the worker."""

import contextlib
import ctypes
import mmap
import os
import random
import signal
import sys
import threading
import warnings
from typing import NamedTuple

from ..linux import set_oom_score
from .descriptors import Dropped, open_descriptors
from .thread_pools import Paused

WAKE = signal.SIGUSR1
_CLONE, _SET_TID_ADDRESS = {"x86_64": (56, 218), "aarch64": (220, 96)}.get(os.uname().machine, (0, 0))
_AS_SIBLING = 0x8000 | int(signal.SIGCHLD)
_CLONE_ARGUMENTS = [ctypes.c_long(value) for value in (_CLONE, _AS_SIBLING, 0, 0, 0, 0)]

# Calls through PyDLL keep the interpreter's lock.
_libc = ctypes.PyDLL(None)
_fork, _vfork, _syscall, _set_mask = _libc.fork, _libc.vfork, _libc.syscall, _libc.pthread_sigmask
_ALL_SIGNALS = b"\xff" * 128
_checkpoint_pid = ctypes.c_int.from_buffer(mmap.mmap(-1, 4))


class Awakening(NamedTuple):
    """What a woken checkpoint has to put right."""

    threads: list[threading.Thread]
    dropped: Dropped
    pools: Paused


def take(control: int) -> int | Awakening:
    """Returns the checkpoint's PID, or 0 for none. Returns again in the checkpoint, if that wakes.

    The checkpoint is never the worker's child, so that a cell's `os.wait()` finds only its own.
    """
    if not _CLONE:
        return 0
    pools, threads = Paused(), threading.enumerate()
    descriptors = open_descriptors() - {control}
    mask = ctypes.create_string_buffer(len(_ALL_SIGNALS))
    _set_mask(int(signal.SIG_BLOCK), _ALL_SIGNALS, mask)
    try:
        # With no thread to hold a lock and no file to let go of, one system call makes a sibling.
        is_simple = not descriptors and os.stat("/proc/self/task").st_nlink == 3
        outcome = (_syscall(*_CLONE_ARGUMENTS) or Dropped(set())) if is_simple else _fork_orphan(descriptors)
        if isinstance(outcome, Dropped):
            _lie_dormant()
            return Awakening(threads, outcome, pools)
        pools.resume()
        return max(int(outcome), 0)
    finally:
        _set_mask(int(signal.SIG_SETMASK), mask, None)


def _fork_orphan(descriptors: set[int]) -> int | Dropped:
    """Fork twice. The worker goes on once the process in the middle has dropped the descriptors and ended."""
    _checkpoint_pid.value = 0
    # Python's own fork handlers are slow, and are needed only if another thread may hold one of its locks.
    child = _fork() if len(sys._current_exceptions()) == 1 else _fork_with_handlers()
    if child == 0:
        with contextlib.suppress(BaseException):
            dropped, middle = Dropped(descriptors), os.getpid()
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
            os.waitpid(child, 0)
    return _checkpoint_pid.value


def _lie_dormant() -> None:
    try:
        set_oom_score(500)
        os.setpgid(0, 0)
        while signal.sigwaitinfo({WAKE}).si_pid != 1:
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
        with warnings.catch_warnings(action="ignore"):  # Python 3.12 warns of forking beside threads.
            pid = os.fork()
    except OSError:
        return -1
    if pid == 0:
        random.setstate(state)  # One of the handlers has seeded it anew.
    return pid
