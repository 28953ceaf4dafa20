"""Keeps what Python writes to stdout and to stderr in order, though they are two pipes."""

import contextlib
import fcntl
import termios
import time
from typing import Any

_MAX_SWITCHES = 500
_MAX_WAIT_SECONDS = 0.05
_POLL_SECONDS = 0.00005
_EMPTY = bytes(4)


class StreamOrder:
    """Makes a write to one stream wait until the supervisor has read the other.

    Only the stream that was not written last has its `write` replaced, so a run of prints costs nothing.
    """

    def __init__(self, stdout: Any, stderr: Any) -> None:
        self._stdout, self._stderr = stdout, stderr
        self._switches_left = 0

    def begin_cell(self) -> None:
        """Renew the allowance of waits, which keeps a loop that alternates between the streams quick."""
        if self._switches_left <= 0:
            self._intercept(self._stdout, self._stderr)
            self._intercept(self._stderr, self._stdout)
        self._switches_left = _MAX_SWITCHES

    def _intercept(self, stream: Any, other: Any) -> None:
        def write(text: str) -> Any:
            # Code may have kept this function, and call it when it is no longer in place.
            if vars(stream).get("write") is write:
                vars(stream).pop("write", None)
                self._switches_left -= 1
                if not _wait_until_read(other):
                    self._switches_left -= _MAX_SWITCHES // 10
                if self._switches_left > 0:
                    self._intercept(other, stream)
            return type(stream).write(stream, text)

        vars(stream).setdefault("write", write)


def _wait_until_read(stream: Any) -> bool:
    """Wait until a pipe is empty. Return False if that takes too long, as beside an endless writer."""
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    with contextlib.suppress(OSError, ValueError):  # The cell may have closed or replaced it.
        while fcntl.ioctl(stream.fileno(), termios.FIONREAD, _EMPTY) != _EMPTY:
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
    return True
