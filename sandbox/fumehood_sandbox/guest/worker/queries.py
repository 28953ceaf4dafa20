"""Keeps track of DuckDB's connections, and interrupts their queries, which SIGINT alone does not stop."""

import contextlib
import functools
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

_SIGNAL = signal.SIGURG
_GRACE_SECONDS = 0.1

_connections: weakref.WeakSet[Any] = weakref.WeakSet()
forget = _connections.discard


def watch_duckdb(module: Any) -> None:
    """Wrap the functions that make connections, so that a checkpoint and a stop can find every one."""

    def remembering(connect: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(connect)
        def connect_and_remember(*args: Any, **kwargs: Any) -> Any:
            connection = connect(*args, **kwargs)
            _connections.add(connection)
            return connection

        return connect_and_remember

    for owner in (module, module.DuckDBPyConnection):
        for name in ("connect", "cursor", "duplicate"):
            if hasattr(owner, name):
                setattr(owner, name, remembering(getattr(owner, name)))
    interrupter.start()


def connections() -> set[Any]:
    """Return every connection and cursor, of which some may be closed."""
    default = getattr(sys.modules.get("duckdb"), "default_connection", None)
    return {*_connections, default()} if default else set()


def interrupt() -> None:
    """Interrupt every query."""
    for connection in connections():
        with contextlib.suppress(sys.modules["duckdb"].Error):
            connection.interrupt()


def undo_interrupted() -> None:
    """Roll the interrupted statements back and free their memory, which DuckDB leaves to the next one."""
    for connection in connections():
        with contextlib.suppress(sys.modules["duckdb"].Error):
            connection.execute("SELECT 1").fetchall()


class Interrupter:
    """A thread that interrupts the queries of a cell which is being stopped, and does not react.

    Python handles a signal in the main thread, which DuckDB may keep for minutes. So the supervisor also
    signals this thread. It runs only during a cell, because any thread slows a checkpoint down.
    """

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread, if DuckDB has been imported."""
        if self._thread or "duckdb" not in sys.modules:
            return
        # The thread inherits this mask. Otherwise it could take the SIGINT that must wake the main thread.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {_SIGNAL, signal.SIGINT})
        self._thread = threading.Thread(target=self._watch, name="fumehood-interrupter", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # At the limit of threads. A query that does not stop is then rolled back.
            self._thread = None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """End the thread."""
        thread, self._thread = self._thread, None
        if thread and thread.ident and thread.is_alive():
            signal.pthread_kill(thread.ident, _SIGNAL)
            thread.join()

    def _watch(self) -> None:
        # It ends only on a signal, so that `stop` never signals a thread that is gone.
        while signal.sigwait({_SIGNAL}) and self._thread:
            if signal.sigtimedwait({_SIGNAL}, _GRACE_SECONDS) and not self._thread:
                return
            with contextlib.suppress(RuntimeError):  # Another thread made a connection just then.
                interrupt()


interrupter = Interrupter()
