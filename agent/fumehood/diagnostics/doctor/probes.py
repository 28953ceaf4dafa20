"""Probes a sandbox from inside, for `doctor`. The host sends this file as a cell, and never imports it.

Each probe is bounded by its arguments, aims only at what `doctor` made, and returns JSON.
"""

import contextlib
import ctypes
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

_PR_GET_NO_NEW_PRIVS = 39
_BLOCK = 2**18


def connects(port: int) -> bool:
    """Return whether a port on the loopback address accepts a connection."""
    return _works(lambda: socket.create_connection(("127.0.0.1", port), 2).close())


def socket_families() -> list[str]:
    """Return the address families in which a socket can be created. Nothing is connected."""

    def opens(family: int, kind: int) -> bool:
        return _works(lambda: socket.socket(family, kind).close())

    kinds = (socket.SOCK_STREAM, socket.SOCK_DGRAM)
    return [family.name for family in socket.AddressFamily if any(opens(family, kind) for kind in kinds)]


def routed_interfaces() -> list[str]:
    """Return the interfaces that have a route. A networked container has its own loopback too."""
    names = {line.split()[0] for line in _read("/proc/net/route").splitlines()[1:]}
    names |= {line.split()[-1] for line in _read("/proc/net/if_inet6").splitlines()}
    return sorted(names - {"lo"})


def has_variable(name: str) -> bool:
    """Return whether any visible process has an environment variable."""
    return name in os.environ or any(name in _read(path) for path in Path("/proc").glob("[0-9]*/environ"))


def identities() -> list[int]:
    """Return the effective and real ids of the user, then of the group."""
    return [os.geteuid(), os.getuid(), os.getegid(), os.getgid()]


def capabilities() -> dict[str, bool]:
    """Return, for each capability set, whether it holds any capability."""
    lines = [line.split() for line in _read("/proc/self/status").splitlines() if line.startswith("Cap")]
    return {name.rstrip(":"): bool(int(bits, 16)) for name, bits in lines}


def gains_privileges() -> bool:
    """Return whether `setuid(0)` works, or a program could grant privileges."""
    if not (child := os.fork()):
        os._exit(_works(lambda: os.setuid(0)))
    return bool(os.waitpid(child, 0)[1]) or ctypes.CDLL(None).prctl(_PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1


def passes_filter() -> bool:
    """Return whether `unshare(0)` works. It does nothing and needs no right, so only a filter stops it."""
    return bool(ctypes.CDLL(None).unshare(0) == 0)


def writable_folders() -> list[str]:
    """Return the mounts and system folders in which a file can be created."""
    system = {"/", "/etc", "/usr/lib", "/var/tmp", "/mnt/scratch", sys.prefix}
    mounts = {row[1]: row[3] for row in map(str.split, _read("/proc/self/mounts").splitlines())}
    # Lack of permission would hide a writable root. gVisor shows the flag in this table, and not in statvfs.
    found = set() if "ro" in mounts.get("/", "").split(",") else {"/"}
    return sorted(found | set(filter(_is_writable, system | mounts.keys() - {"/dev/mqueue"})))


def changes_input(path: str) -> list[str]:
    """Return the ways in which a file can be changed."""
    Path(path).read_bytes()
    ways = {
        "append to": lambda: open(path, "ab").close(),
        "unlock": lambda: os.chmod(path, 0o666),
        "delete": lambda: os.unlink(path),
    }
    return [name for name, way in ways.items() if _works(way)]


def kernel_limits() -> dict[str, float | None]:
    """Read the limits of cgroup v2 or v1. One that is hidden is None, and one that is unlimited is -1."""

    def number(*names: str, word: int = 0) -> float | None:
        words = next(filter(None, (_read(f"/sys/fs/cgroup/{name}").split() for name in names)), None)
        if not words:
            return None
        value = words[min(word, len(words) - 1)]
        return int(value) if value.isdigit() and int(value) < 2**62 else -1

    memory = number("memory.max", "memory/memory.limit_in_bytes")
    both = number("memory/memory.memsw.limit_in_bytes")
    quota = number("cpu.max", "cpu/cpu.cfs_quota_us")
    period = number("cpu.max", "cpu/cpu.cfs_period_us", word=1)
    return {
        "memory": memory,
        "swap": both - memory if both and memory and both > 0 else both or number("memory.swap.max"),
        "cpus": quota / period if quota and period and quota > 0 else quota,
        "processes": number("pids.max", "pids/pids.max"),
    }


def processes_per_user() -> int:
    """Return the hard limit on the user's processes."""
    return resource.getrlimit(resource.RLIMIT_NPROC)[1]


def has_swap() -> bool:
    """Return whether the machine has swap, or does not say."""
    return len(_read("/proc/swaps").splitlines()) != 1


def allocate(children: int, size: int) -> int:
    """Return how many of the children can hold `size` bytes each at the same time."""
    return _count_survivors(children, lambda: b"x" * size)


def fork(children: int) -> int:
    """Return how many of the children can be alive at the same time."""
    return _count_survivors(children, object)


def spin(seconds: float) -> float:
    """Return the share of one core that a busy loop gets."""
    began, used = time.monotonic(), time.process_time()
    while time.monotonic() < began + seconds:
        pass
    return (time.process_time() - used) / (time.monotonic() - began)


def space(folders: list[str]) -> int:
    """Return the total size of the folders' file systems."""
    return sum(status.f_blocks * status.f_frsize for status in map(os.statvfs, folders))


def fill(folders: list[str], max_bytes: int) -> int:
    """Write up to `max_bytes` into the folders, and return how many bytes fitted."""
    written = 0
    with contextlib.ExitStack() as files:
        for folder in folders:
            with contextlib.suppress(OSError):
                file = files.enter_context(tempfile.TemporaryFile(dir=folder, buffering=0))
                while written < max_bytes:
                    written += file.write(bytes(_BLOCK))
    return written


def hold(folder: str, size: int, seconds: float) -> None:
    """Write a file that has no name, and keep it open for a while."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for start in range(0, size, _BLOCK):
            file.write(os.urandom(min(_BLOCK, size - start)))  # A file system may compress zeros away.
        time.sleep(seconds)


def preallocates(folder: str) -> bool:
    """Return whether a file can be given space without being written."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return bool(ctypes.CDLL(None).fallocate(file.fileno(), 0, ctypes.c_long(0), ctypes.c_long(4096)) == 0)


def writable_mounts(top: str) -> list[str]:
    """Return the mounts at or below a folder that are not read-only, unless another covers them."""
    rows = map(str.split, _read("/proc/self/mounts").splitlines())
    options = {row[1]: row[3] for row in rows if f"{row[1]}/".startswith(f"{top}/")}
    return [path for path, flags in options.items() if "ro" not in flags.split(",") and os.path.exists(path)]


def uncovered(paths: list[str]) -> list[str]:
    """Return the paths that are not an empty file, an empty folder or /dev/null. No content is read."""

    def is_uncovered(path: Path) -> bool:
        if path.is_dir():
            return os.access(path, os.R_OK) and any(path.iterdir())
        return path.stat().st_size > 0 if path.is_file() else path.is_socket() or path.is_fifo()

    return [path for path in paths if is_uncovered(Path(path))]


def starts(candidates: list[str]) -> dict[str, object] | None:
    """Return the ways in which the first installed one of these harmless programs starts, or None."""
    if not (program := next(filter(None, map(shutil.which, candidates)), None)):
        return None
    subprocess.run(["/bin/sh", "-c", ":"], check=True)  # The control.
    mapped = [line.split()[-1] for line in _read("/proc/self/maps").splitlines()]
    loader = next((path for path in mapped if os.path.basename(path).startswith("ld-")), "")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        ways = {"directly": [program], "through the shell": ["/bin/sh", "-c", program]}
        ways["through the dynamic loader"] = [loader, program]
        with contextlib.suppress(OSError):
            ways["as a copy"] = [shutil.copy(program, folder)]
        with contextlib.suppress(OSError):
            memory = cleanup.enter_context(open(os.memfd_create("doctor", 0), "wb", buffering=0))
            memory.write(Path(program).read_bytes())
            ways["from a memfd"] = [f"/proc/self/fd/{memory.fileno()}"]
        return {"program": program, "ways": [way for way, command in ways.items() if _succeeds(command)]}


def starts_a_copy(place: str | None = None) -> bool:
    """Return whether a copy of the shell starts from a writable folder."""
    with tempfile.TemporaryDirectory(dir=place) as folder:
        return _succeeds([shutil.copy("/bin/sh", folder), "-c", ":"])


def kernel() -> str:
    """Return the kernel's version."""
    return os.uname().release


def _count_survivors(children: int, work: Callable[[], object]) -> int:
    """Start children one by one, each keeping what `work` returns, and count those that survive."""
    started = []
    # They wait on a pipe and not by SIGSTOP, which the supervisor also sends when it measures scratch space.
    wait, release = os.pipe()
    with contextlib.suppress(OSError):
        for _ in range(children):
            hear, tell = os.pipe()
            if not (child := os.fork()):
                try:
                    os.close(release)
                    _kept = work()
                    os.write(tell, b".")
                    os.read(wait, 1)
                finally:
                    os._exit(0)
            os.close(tell)
            if os.read(hear, 1):
                started.append(child)
            else:
                os.waitpid(child, 0)
            os.close(hear)
    # Each must wake and exit by itself: one that the kernel has just killed may not be reaped yet.
    os.close(release)
    os.close(wait)
    return sum(os.waitpid(child, 0)[1] == 0 for child in started)


def _succeeds(command: list[str]) -> bool:
    try:
        return subprocess.run(command, capture_output=True, close_fds=False, timeout=10).returncode == 0
    except OSError:
        return False


def _is_writable(folder: str) -> bool:
    return os.path.isdir(folder) and _works(lambda: tempfile.TemporaryFile(dir=folder).close())


def _works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
