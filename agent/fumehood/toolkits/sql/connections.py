"""Limits the open connections to each database, and stops statements that are cancelled or time out."""

import atexit
import collections
import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator

from fumehood_sandbox.runtime.cancellation import LONGEST_WAIT, CancellationToken

from .drivers.base import DatabaseConnection

_REPEAT_SECONDS = 0.25

_lock = threading.RLock()  # Reentrant, since the garbage collector may release an abandoned query's slot.
_open: collections.Counter[Hashable] = collections.Counter()
_waiting: list[CancellationToken] = []
"""The tokens to set when a slot is next released."""
_running: set[Callable[[], None]] = set()
"""For each open connection, the function that stops its statement."""


class NoFreeConnectionError(Exception):
    """The call was cancelled or timed out while it waited for a connection."""


@contextlib.contextmanager
def slot(database: Hashable, limit: int, cancelled: CancellationToken, deadline: float) -> Iterator[None]:
    """Hold one of this process's `limit` slots for a database, or raise NoFreeConnectionError."""
    while True:
        with _lock:
            _waiting.append(released := CancellationToken())
            if _open[database] < limit:
                _open[database] += 1
                break
        if cancelled.is_set() or time.monotonic() >= deadline:
            raise NoFreeConnectionError
        _wait_for_either(released, cancelled, deadline)
    try:
        yield
    finally:
        with _lock:
            _open[database] -= 1
            while _waiting:
                _waiting.pop().set()


@contextlib.contextmanager
def interruptible(
    connection: DatabaseConnection, cancelled: CancellationToken, deadline: float
) -> Iterator[None]:
    """Stop the connection's statements once the call is cancelled or the deadline has passed."""
    ended, stopping = CancellationToken(), threading.Lock()

    def stop() -> None:
        with stopping, contextlib.suppress(connection.driver_error):
            if not ended.is_set():
                connection.cancel()

    def stop_when_due() -> None:
        _wait_for_either(ended, cancelled, deadline)
        while not ended.is_set():
            stop()  # Repeatedly, since a request that reaches the server before its statement is lost.
            ended.wait(_REPEAT_SECONDS)

    threading.Thread(target=stop_when_due, name="fumehood-sql", daemon=True).start()
    _running.add(stop)
    try:
        yield
    finally:
        with stopping:  # A request that is under way must not meet a closed connection.
            ended.set()
        _running.discard(stop)


def _wait_for_either(first: CancellationToken, second: CancellationToken, deadline: float) -> None:
    either = CancellationToken()
    with first.on_cancel(either.set), second.on_cancel(either.set):
        while not either.is_set() and (seconds := deadline - time.monotonic()) > 0:
            either.wait(min(seconds, LONGEST_WAIT))


@atexit.register
def _stop_all() -> None:
    # After Ctrl-C, the command may exit before the threads above have stopped their statements.
    for stop in list(_running):
        stop()
