"""A connection that one thread reads while another writes to it, which OpenSSL does not allow by itself."""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


class SharedSocket:
    def __init__(self, connection: socket.socket) -> None:
        self.patience: float | None = None
        """Seconds that a call may wait before it raises TimeoutError."""
        self._connection = connection
        self._lock = threading.Lock()
        connection.setblocking(False)

    def recv(self, size: int) -> bytes:
        return self._when_ready(lambda: self._connection.recv(size), selectors.EVENT_READ)

    def send(self, data: bytes) -> int:
        return self._when_ready(lambda: self._connection.send(data), selectors.EVENT_WRITE)

    def _when_ready(self, operation: Callable[[], _T], event: int) -> _T:
        began = time.monotonic()
        while self.patience is None or time.monotonic() < began + self.patience:
            try:
                with self._lock:
                    return operation()
            except ssl.SSLWantReadError:
                awaited = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                awaited = selectors.EVENT_WRITE
            except BlockingIOError:
                awaited = event
            with selectors.DefaultSelector() as selector:
                selector.register(self._connection, awaited)
                selector.select(1)  # The other thread may have taken what this one waits for.
        raise TimeoutError("timed out")
