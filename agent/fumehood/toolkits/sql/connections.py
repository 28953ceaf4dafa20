"""The cap on a database's connections, and the watch that stops a statement which nobody waits for."""

import atexit
import collections
import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator

from .drivers.base import Session

_POLL_SECONDS = 0.02
_REPEAT_SECONDS = 0.25

_open: collections.Counter[Hashable] = collections.Counter()
_changed = threading.Condition()
_watches: set["_Watch"] = set()


@contextlib.contextmanager
def slot(database: Hashable, cap: int, check: Callable[[], None]) -> Iterator[None]:
    """Waits until fewer than `cap` are held in this process. `check` raises to give up."""
    with _changed:
        while _open[database] >= cap:
            check()
            _changed.wait(_POLL_SECONDS)
        _open[database] += 1
    try:
        yield
    finally:
        with _changed:
            _open[database] -= 1
            _changed.notify_all()


class _Watch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._ended = threading.Event()
        self._cancelling = threading.Lock()

    def run(self, is_over: Callable[[], bool]) -> None:
        pause = _POLL_SECONDS
        while not self._ended.wait(pause):
            if is_over():
                # Again and again, since a request that overtakes its statement is lost.
                self.cancel()
                pause = _REPEAT_SECONDS

    def cancel(self) -> None:
        with self._cancelling, contextlib.suppress(self._session.driver_error):
            if not self._ended.is_set():
                self._session.cancel()

    def end(self) -> None:
        """Waits for a cancellation under way, which must not meet a closed connection."""
        with self._cancelling:
            self._ended.set()


@contextlib.contextmanager
def watched(session: Session, cancelled: threading.Event, deadline: float) -> Iterator[None]:
    def is_over() -> bool:
        return cancelled.is_set() or time.monotonic() >= deadline

    watch = _Watch(session)
    threading.Thread(target=watch.run, args=(is_over,), name="fumehood-sql", daemon=True).start()
    _watches.add(watch)
    try:
        yield
    finally:
        watch.end()
        _watches.discard(watch)


@atexit.register
def _cancel_all() -> None:
    # After Ctrl-C, a command exits before its watch has looked again.
    for watch in list(_watches):
        watch.cancel()
