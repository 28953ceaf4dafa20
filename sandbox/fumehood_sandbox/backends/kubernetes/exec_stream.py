"""The stdin and stdout of a process in a pod. It reads only when asked, so a fast writer has to wait."""

import contextlib
import socket
import threading
from concurrent.futures import Future
from typing import Any

import websocket

from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest.frames import CHUNK

from ..base import keep_from_forks
from ..shared_socket import SharedSocket
from .cluster import Cluster
from .manifest import PORTER

_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"
_KEPT_STDERR = 4000
_OPEN_SECONDS = 30
# A selector raises ValueError for a socket that another thread has closed.
_BROKEN = (websocket.WebSocketException, OSError, ValueError)


class ExecStream:
    def __init__(self, opened: websocket.WebSocket) -> None:
        assert opened.sock
        keep_from_forks(opened.sock)
        self._websocket, self._socket = opened, opened.sock
        self.connection = _Connection(opened.sock)
        shared: Any = self.connection
        opened.sock = shared
        self._stderr = b""

    def send(self, data: bytes) -> None:
        """Even with no data a message goes out, which shows proxies that the stream is in use."""
        try:
            for at in range(0, len(data) or 1, CHUNK):
                self._websocket.send_binary(_STDIN + data[at : at + CHUNK])
        except _BROKEN as error:
            raise BrokenPipeError(str(error)) from None

    def receive(self) -> bytes:
        """More of stdout. Empty once it has ended."""
        with contextlib.suppress(*_BROKEN):
            while (message := self._websocket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                channel, data = message[1][:1], message[1][1:]
                if channel == _STDOUT and data:
                    return bytes(data)
                if channel == _STDERR:
                    self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
        return b""

    def receive_line(self) -> str | None:
        """For a process that writes one line and then waits. None if it has ended."""
        line = b""
        while not line.endswith(b"\n"):
            if not (more := self.receive()):
                return None
            line += more
        return line.decode(errors="replace").strip()

    def last_words(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        """The process then finds its stdin closed."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self.connection.close()


class _Connection(SharedSocket):
    """With what else the websocket library asks of a socket."""

    def gettimeout(self) -> float:
        return 0  # So the library leaves all waiting to this class.

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class Opening:
    """An exec in the porter's container. It opens on a thread, since the client gives that no time limit."""

    def __init__(self, cluster: Cluster, pod: str, command: list[str]) -> None:
        self._opened: Future[ExecStream] = Future()
        threading.Thread(
            target=self._open, args=(cluster, pod, command), name="fumehood-exec", daemon=True
        ).start()

    def stream(self) -> ExecStream:
        try:
            return self._opened.result(_OPEN_SECONDS)
        except TimeoutError:
            raise SandboxError(
                f"Kubernetes opened no stream to the sandbox's pod within {_OPEN_SECONDS} s. Check that "
                "the API server reaches the node, and that any proxy before it passes websockets."
            ) from None

    def close(self) -> None:
        """Now, or as soon as it has opened."""
        self._opened.add_done_callback(lambda opened: None if opened.exception() else opened.result().close())

    def _open(self, cluster: Cluster, pod: str, command: list[str]) -> None:
        try:
            self._opened.set_result(ExecStream(cluster.execute(pod, PORTER, command)))
        except Exception as error:
            self._opened.set_exception(error)
