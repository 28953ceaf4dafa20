"""Locks an open file against other processes. The system releases the lock when its holder dies.

A lock file beside the log would cost several times as much as a record, and would not move with the log.
"""

import errno
import os
import sys
import time

TIMEOUT_SECONDS = 30.0

if sys.platform == "win32":
    import msvcrt

    # Windows keeps readers out of a locked range, so the range is one that no log reaches.
    _FAR_BYTE = 2**40

    def try_lock(descriptor: int) -> None:
        """Take the lock, or raise BlockingIOError or PermissionError if it is held."""
        os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def unlock(descriptor: int) -> None:
        """Release the lock."""
        os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def try_lock(descriptor: int) -> None:
        """Take the lock, or raise BlockingIOError or PermissionError if it is held."""
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def unlock(descriptor: int) -> None:
        """Release the lock."""
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def lock(descriptor: int) -> None:
    """Wait for the lock. It polls, so that a suspended holder causes an error and not a hang."""
    began = time.monotonic()
    while True:
        try:
            return try_lock(descriptor)
        except (BlockingIOError, PermissionError):
            waited = time.monotonic() - began
            if waited > TIMEOUT_SECONDS:
                raise OSError(errno.EBUSY, "another process keeps it locked") from None
            time.sleep(0.0001 if waited < 1 else 0.005)
