"""The exec streams to a pod's sidecar: one carries the guest's frames, and one the input files."""

import contextlib
import functools
import json
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import websocket

from fumehood_sandbox.errors import FileError, SandboxError
from fumehood_sandbox.guest.frames import CHUNK
from fumehood_sandbox.guest.layout import INPUTS

from ..base import STDERR_TAIL, close_in_forks
from ..shared_socket import SharedSocket
from . import inside
from .cluster import Cluster
from .manifest import SIDECAR

_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"
_OPEN_SECONDS = 30
# A selector raises ValueError for a socket that another thread has closed.
_BROKEN = (websocket.WebSocketException, OSError, ValueError)

_STALL_SECONDS = 120


class ExecStream:
    """The stdin and stdout of a process in a pod. It reads only on demand, so a fast writer must wait."""

    def __init__(self, opened: websocket.WebSocket) -> None:
        assert opened.sock
        close_in_forks(opened.sock)
        self._websocket, self._socket = opened, opened.sock
        self.connection = SharedSocket(opened.sock)
        shared: Any = self.connection
        opened.sock = shared
        self._stderr = b""

    def send(self, data: bytes) -> None:
        """Write to stdin. Empty data still sends a message, which shows proxies that the stream is in use."""
        try:
            for at in range(0, len(data) or 1, CHUNK):
                self._websocket.send_binary(_STDIN + data[at : at + CHUNK])
        except _BROKEN as error:
            raise BrokenPipeError(str(error)) from None

    def receive(self) -> bytes:
        """Wait for more of stdout, and return b"" once it has ended."""
        with contextlib.suppress(*_BROKEN):
            while (message := self._websocket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                channel, data = message[1][:1], message[1][1:]
                if channel == _STDOUT and data:
                    return bytes(data)
                if channel == _STDERR:
                    self._stderr = (self._stderr + data)[-STDERR_TAIL:]
        return b""

    def receive_line(self) -> str | None:
        """Read from a process that writes one line and then waits. Return None if it has ended."""
        line = b""
        while not line.endswith(b"\n"):
            if not (more := self.receive()):
                return None
            line += more
        return line.decode(errors="replace").strip()

    def stderr_tail(self) -> str:
        """Return the end of stderr."""
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        """Close the stream, and with it the process's stdin."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self.connection.close()


class PendingExec:
    """An exec that is opening in the sidecar, on a thread because the client has no timeout for it."""

    def __init__(self, cluster: Cluster, pod: str, command: list[str]) -> None:
        self._opened: Future[ExecStream] = Future()
        threading.Thread(
            target=self._open, args=(cluster, pod, command), name="fumehood-exec", daemon=True
        ).start()

    def stream(self) -> ExecStream:
        """Wait until the exec has opened, and return its stream."""
        try:
            return self._opened.result(_OPEN_SECONDS)
        except TimeoutError:
            raise SandboxError(
                f"Kubernetes opened no stream to the sandbox's pod within {_OPEN_SECONDS} s. Check that "
                "the API server reaches the node, and that any proxy before it passes websockets."
            ) from None

    def close(self) -> None:
        """Close the stream now, or as soon as it has opened."""
        self._opened.add_done_callback(lambda opened: None if opened.exception() else opened.result().close())

    def _open(self, cluster: Cluster, pod: str, command: list[str]) -> None:
        try:
            self._opened.set_result(ExecStream(cluster.execute(pod, SIDECAR, command)))
        except Exception as error:
            self._opened.set_exception(error)


class InputSender:
    """Sends input files to a pod, on a stream of their own. `inside/receiver.py` is the other end."""

    def __init__(self, execute: Callable[[list[str]], PendingExec], staged: Path) -> None:
        self._staged = staged
        self._open = functools.partial(execute, inside.command("receiver", INPUTS))
        # Opened in advance, since an exec takes longer than a pooled sandbox's whole first cell.
        self._pending = self._open()

    @property
    def stream(self) -> ExecStream:
        """The stream to the receiver."""
        return self._pending.stream()

    def deliver(self, names: list[str]) -> None:
        """Send these staged files. If the stream is broken, open another and try once more."""
        if not names:
            return
        if (problem := self._try_deliver(names)) is None:
            self._pending = self._open()
            problem = self._try_deliver(names)
        if problem is None:
            raise SandboxError("The sandbox's pod did not take the inputs: the stream broke. Try again.")
        if problem:
            raise FileError(f"The sandbox's node cannot store {problem}.")

    def close(self) -> None:
        """Close the stream to the receiver."""
        self._pending.close()

    def _try_deliver(self, names: list[str]) -> str | None:
        """Send the files. Return the receiver's problem, "" if it had none, or None if the stream broke."""
        answer = None
        try:
            with contextlib.suppress(BrokenPipeError, SandboxError):
                stream = self.stream
                stream.connection.patience = _STALL_SECONDS
                for batch in self._batches(names):
                    stream.send(batch)
                answer = stream.receive_line()
        finally:
            if answer is None:  # After Ctrl-C too: the receiver is left in the middle of a file.
                self.close()
        return answer

    def _batches(self, names: list[str]) -> Iterator[bytes]:
        batch = b""
        for name in names:
            status = (self._staged / name).stat()
            batch += json.dumps([name, status.st_size, status.st_mtime]).encode() + b"\n"
            with open(self._staged / name, "rb") as file:
                while True:
                    if len(batch) >= CHUNK:
                        yield batch
                        batch = b""
                    if not (data := file.read(CHUNK - len(batch))):
                        break
                    batch += data
        yield batch + b"\n"
