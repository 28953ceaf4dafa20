"""The token that cancels a question, a cell or a tool call."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

LONGEST_WAIT = 0.25 if sys.platform == "win32" else 3600.0
"""Seconds that one blocking wait may last. On Windows, Ctrl-C is noticed only between waits."""


class CancellationToken(threading.Event):
    """An event that is set once to cancel some work, and that calls back those who wait for it.

    Setting it takes no lock, so it is safe in a signal handler.
    """

    def __init__(self) -> None:
        super().__init__()
        self._is_set = False
        self._callbacks: dict[object, Callable[[], object]] = {}

    def is_set(self) -> bool:
        """Return whether the work is cancelled."""
        return self._is_set

    def set(self) -> None:
        """Cancel the work, and run each callback once."""
        self._is_set = True
        for key in list(self._callbacks):
            self._run(key)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the token is set or `timeout` has passed, and return whether it is set."""
        (signal := threading.Lock()).acquire()
        with self.on_cancel(signal.release):
            signal.acquire(timeout=-1 if timeout is None else max(timeout, 0))
        return self._is_set

    @contextlib.contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Run `callback` if the token is set before or during the `with` block.

        It runs on the thread that sets the token, perhaps in a signal handler or just after the block has
        ended. So it must be quick and must not block: set a token, or put an item on a `SimpleQueue`.
        """
        self._callbacks[key := object()] = callback
        try:
            if self._is_set:
                self._run(key)
            yield
        finally:
            self._callbacks.pop(key, None)

    @contextlib.contextmanager
    def with_timeout(self, seconds: float) -> Iterator["CancellationToken"]:
        """Provide a second token, which is set when this one is, or after `seconds`."""
        token = CancellationToken()
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), token.set)
        timer.daemon = True
        timer.start()
        try:
            with self.on_cancel(token.set):
                yield token
        finally:
            timer.cancel()

    def _run(self, key: object) -> None:
        if callback := self._callbacks.pop(key, None):
            callback()
