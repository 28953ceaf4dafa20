"""Appends records to a log that other threads and processes append to as well."""

import contextlib
import errno
import hashlib
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from fumehood_sandbox.errors import FumehoodError

from . import chain, locking

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_TAIL_SIZES = (512, 2**16, 4 * chain.MAX_LINE)


class AuditError(FumehoodError):
    """The audit log cannot be written or read."""


class _Appender:
    """The process's one writer. It opens the log for each write, so it can be rotated even on Windows."""

    def __init__(self) -> None:
        self.thread_lock = threading.RLock()
        self._is_writing = False
        self._nested: deque[tuple[Path, Sequence[bytes]]] = deque()
        self._last_write: tuple[object, str] = (None, chain.NO_HASH)
        """The file's identity and last hash after our last write. While they hold, the tail is not read."""

    def append(self, path: Path, records: Sequence[bytes]) -> None:
        """Append records, each a JSON object without its braces, and return once the system has them all."""
        with self.thread_lock:
            if self._is_writing:
                # A finalizer or signal handler broke into this thread's write, and would wait for it forever.
                self._nested.append((path, records))
                return
            try:
                self._is_writing = True
                self._write(path, records)
            except OSError as error:
                raise AuditError(
                    f"Cannot write the audit log {path}: {error.strerror}. Nothing may run unrecorded. "
                    "Fix that, or set audit.path in the policy to another file."
                ) from None
            finally:
                self._is_writing = False
            while self._nested:
                self.append(*self._nested.popleft())

    def _write(self, path: Path, records: Sequence[bytes]) -> None:
        try:
            descriptor = os.open(path, _FLAGS, 0o600)
        except FileNotFoundError:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, _FLAGS, 0o600)
        try:
            locking.lock(descriptor)
            try:
                self._extend(descriptor, records)
            finally:
                locking.unlock(descriptor)
        finally:
            os.close(descriptor)

    def _extend(self, descriptor: int, records: Sequence[bytes]) -> None:
        status, (last_identity, head), lines = os.fstat(descriptor), self._last_write, []
        if _identity(status) != last_identity:
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            head, torn, has_newline = _read_tail(descriptor, status.st_size)
            if not has_newline:
                lines.append(b"\n")
            if torn:
                digest = hashlib.sha256(torn).hexdigest().encode()
                records = [b'"kind":"torn","size":%d,"sha256":"%b"' % (len(torn), digest), *records]
            if sys.platform != "win32" and not status.st_size and status.st_mode & stat.S_IRWXO:
                with contextlib.suppress(PermissionError):  # Made by `touch`, or by a rotation.
                    os.fchmod(descriptor, 0o600)
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        for members in records:
            line, head = chain.seal_record(time, members, head)
            lines.append(line)
        unwritten = b"".join(lines)
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        self._last_write = _identity(os.fstat(descriptor)), head


def _identity(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _read_tail(descriptor: int, size: int) -> tuple[str, bytes, bool]:
    """Return the last hash, any torn lines after it, and whether the file ends with a newline."""
    if not size:
        return chain.NO_HASH, b"", True
    for wanted in _TAIL_SIZES:
        start = os.lseek(descriptor, max(size - wanted, 0), os.SEEK_SET)
        tail = os.read(descriptor, wanted)
        lines = tail.splitlines()
        whole, seal = len(lines), None
        while whole and not (seal := chain.seal_of(lines[whole - 1])):
            whole -= 1
        if seal or not start:
            if not all(map(chain.could_be_torn, lines[whole:])):
                break
            return seal.hash if seal else chain.NO_HASH, b"\n".join(lines[whole:]), tail.endswith(b"\n")
    raise OSError(errno.EINVAL, "it ends with something other than audit records, so it must be moved away")


_appender = _Appender()
append = _appender.append

if hasattr(os, "register_at_fork"):
    # A child made in mid-write would inherit both locks, and no thread to release them.
    os.register_at_fork(
        before=_appender.thread_lock.acquire,
        after_in_parent=_appender.thread_lock.release,
        after_in_child=_appender.thread_lock.release,
    )
