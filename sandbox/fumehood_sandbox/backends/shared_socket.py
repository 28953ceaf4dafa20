"""Makes a TLS socket or a Windows named pipe safe to use from two threads."""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def for_two_threads(connection: Any) -> Any:
    """Return a connection to the Docker engine in a form that one thread can read while another writes."""
    if isinstance(connection, ssl.SSLSocket):
        return SharedSocket(connection)
    # The class can be imported only on Windows.
    return SharedPipe(connection) if type(connection).__name__ == "NpipeSocket" else connection


class SharedPipe:
    """The Docker SDK's named pipe, whose own `recv` may take the end of a write for the end of its read."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe

    def recv(self, size: int) -> bytes:
        """Wait for data, and return up to `size` bytes, or none if the pipe has ended."""
        buffer = bytearray(size)
        try:
            count = self._pipe.recv_into(buffer)  # This read is overlapped, with an event of its own.
        except Exception:  # Windows reports the end as an error, and pywin32's is not an OSError.
            return b""
        return bytes(buffer[:count])

    def send(self, data: bytes) -> int:
        """Send some of the data, and return how many bytes were sent."""
        try:
            return int(self._pipe.send(data))
        except Exception as error:
            raise BrokenPipeError(str(error)) from error


class SharedSocket:
    """A socket that one thread reads while another writes, which OpenSSL alone does not allow."""

    def __init__(self, connection: socket.socket) -> None:
        self.patience: float | None = None
        """The seconds that a call may wait before it raises TimeoutError, or None for no limit."""
        self._connection = connection
        self._lock = threading.Lock()
        connection.setblocking(False)

    def recv(self, size: int) -> bytes:
        """Wait for data, and return up to `size` bytes."""
        return self._when_ready(lambda: self._connection.recv(size), selectors.EVENT_READ)

    def send(self, data: bytes) -> int:
        """Send some of the data, and return how many bytes were sent."""
        return self._when_ready(lambda: self._connection.send(data), selectors.EVENT_WRITE)

    def gettimeout(self) -> float:
        """Return 0, so that the websocket library leaves all waiting to this class."""
        return 0

    def close(self) -> None:
        """Close the socket, once no other thread is using it."""
        with self._lock:
            self._connection.close()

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
