"""Lists, signals and reaps the sandbox's processes. As PID 1, the supervisor sees no others."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterable

from .linux import syscall

_EXIT_SECONDS = 0.5
_TGKILL = {"x86_64": 234, "aarch64": 131}.get(os.uname().machine, 0)


def running() -> set[int]:
    """Return the PIDs of all processes except the supervisor."""
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1}


def families(roots: set[int]) -> set[int]:
    """Return these leaders of sessions, and the processes that are in their sessions or below those."""
    return _families(roots, running())


def outside(roots: set[int]) -> set[int]:
    """Return the PIDs of all processes except the supervisor and the `families` of `roots`."""
    pids = running()
    return pids - _families(roots, pids) if roots else pids


def root_of(pid: int, roots: set[int]) -> int | None:
    """Return the one of `roots` to whose family a process or a thread belongs, if there is one."""
    while roots and pid > 1:
        parent, session = _parent_and_session(pid)
        if session in roots:
            return session
        pid = parent
    return None


def _families(roots: set[int], pids: set[int]) -> set[int]:
    # No process can join another's session or choose its parent, so a cell's cannot pass for one of these.
    children: dict[int, list[int]] = {}
    pending, found = list(roots & pids), set()
    for pid in pids:
        parent, session = _parent_and_session(pid)
        children.setdefault(parent, []).append(pid)
        pending += [pid] * (session in roots)
    while pending:
        found.add(pid := pending.pop())
        pending += children.pop(pid, [])
    return found


def _parent_and_session(pid: int) -> tuple[int, int]:
    fields = _status(pid)
    return (int(fields[1]), int(fields[3])) if fields else (0, 0)


def threads_of(pid: int) -> set[int]:
    """Return the ids of a process's threads."""
    try:
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError):
        return set()


def send_signal(pids: Iterable[int], number: int) -> None:
    """Send a signal to each process, ignoring those that have ended."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def signal_threads(pid: int, number: int) -> None:
    """Send a signal to each thread of a process."""
    for thread in threads_of(pid) if _TGKILL else ():
        with contextlib.suppress(OSError):
            syscall(_TGKILL, pid, thread, number)


def kill_all_but(spared: set[int]) -> None:
    """Kill every process except the supervisor and those in `spared`."""
    kill_found(lambda: running() - spared)


def kill_found(find: Callable[[], set[int]]) -> None:
    """Kill the processes that `find` returns while none can start another."""
    if not find():
        return
    # Stop everything with one call first, or a fork bomb would replace each victim.
    send_signal([-1], signal.SIGSTOP)
    victims = find()
    send_signal(victims, signal.SIGKILL)
    send_signal([-1], signal.SIGCONT)
    _wait_for_exit(victims)


def kill(pids: Iterable[int]) -> None:
    """Kill the processes, and wait until their memory is free."""
    victims = set(pids)
    send_signal(victims, signal.SIGKILL)
    _wait_for_exit(victims)


def _wait_for_exit(victims: set[int]) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    while (victims := {pid for pid in victims if state(pid) != "Z"}) and time.monotonic() < deadline:
        time.sleep(0.001)


def reap() -> dict[int, int]:
    """Collect the processes that have ended, and return their exit codes by PID (negative for a signal)."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def state(pid: int) -> str:
    """Return the kernel's letter for the state of a process or a thread, which is Z once it has ended."""
    fields = _status(pid)
    return fields[0].decode() if fields else "Z"


def _status(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat that follow the name, or none if the process has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b") ")[2].split(maxsplit=4)
    except OSError:
        return []
