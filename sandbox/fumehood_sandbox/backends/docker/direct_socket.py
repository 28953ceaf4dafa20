"""Connects the host to a local container directly, which saves every frame two trips through the engine."""

import contextlib
import os
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from fumehood_sandbox.guest.layout import INPUTS

from ..base import close_in_forks

# Runs ahead of the bootstrap. It fails to connect under a runtime with a kernel of its own, such as gVisor.
_PRELUDE = """\
import _socket, os
direct = _socket.socket(_socket.AF_UNIX)
failed = direct.connect_ex("{path}")
os.write(1, b"0" if failed else b"1")
if not failed:
    os.dup2(direct.fileno(), 0), os.dup2(direct.fileno(), 1)
direct.close()
"""


class DirectSocket:
    """Listens in the folder of inputs for one connection, which the guest makes before all else."""

    def __init__(self, inputs: Path) -> None:
        self._path = inputs / f".stream-{secrets.token_hex(8)}"
        self.prelude = _PRELUDE.format(path=f"{INPUTS}/{self._path.name}")
        self._listener = socket.socket(socket.AF_UNIX)
        self._stream: socket.socket | None = None
        self._settled = threading.Event()
        folder = os.open(inputs, os.O_RDONLY)
        with contextlib.suppress(OSError):  # The guest then finds no socket.
            self._listener.bind(f"/proc/self/fd/{folder}/{self._path.name}")  # An address has 107 bytes.
            self._path.chmod(0o666)
            self._listener.listen(1)
        os.close(folder)

    def settle(self, receive: Callable[[], bytes]) -> None:
        """Read the prelude's answer with `receive`, accept any connection, and stop listening."""
        if not self._settled.is_set():
            try:
                if receive() == b"1":
                    self._listener.setblocking(False)
                    self._stream, _ = self._listener.accept()
                    self._stream.settimeout(None)
                    close_in_forks(self._stream)
            finally:
                self._stop_listening()

    def stream(self) -> socket.socket | None:
        """Wait for `settle`, and return the connection, or None if frames must go through the engine."""
        if not self._stream:
            self._settled.wait()
        return self._stream

    def close(self) -> None:
        """Close the connection, and wake whoever waits on it."""
        self._stop_listening()
        if self._stream:
            with contextlib.suppress(OSError):
                self._stream.shutdown(socket.SHUT_RDWR)
            self._stream.close()

    def _stop_listening(self) -> None:
        self._listener.close()
        self._path.unlink(missing_ok=True)
        self._settled.set()
