"""The two streams to a container: its attached stdin and stdout, and an archive of inputs."""

import contextlib
import socket
import ssl
import struct
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fumehood_sandbox.guest.frames import CHUNK

from .base import keep_from_forks
from .shared_socket import SharedSocket

_HEADER = struct.Struct("!BxxxI")
_STDERR = 2
_KEPT_STDERR = 4000


class AttachStream:
    def __init__(self, attached: Any) -> None:
        # The SDK returns a file around the socket for unix and TCP, and a socket or its like for the rest.
        self._attached = attached
        self._socket = getattr(attached, "_sock", attached)
        if isinstance(self._socket, socket.socket):
            keep_from_forks(self._socket)
        self._socket.settimeout(None)
        self._channel = (
            SharedSocket(self._socket) if isinstance(self._socket, ssl.SSLSocket) else self._socket
        )
        self._buffer = bytearray()
        self._stderr = b""

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._channel.send(bytes(rest[:CHUNK])) :]

    def receive(self) -> bytes:
        """More of stdout. The engine wraps both outputs in packets, which are not message boundaries."""
        stdout = bytearray()
        while not stdout:
            if not (data := self._channel.recv(CHUNK)):
                break
            self._buffer += data
            while len(self._buffer) >= _HEADER.size:
                stream, size = _HEADER.unpack_from(self._buffer)
                end = _HEADER.size + size
                if len(self._buffer) < end:
                    break
                if stream == _STDERR:
                    self._stderr = (self._stderr + self._buffer[_HEADER.size : end])[-_KEPT_STDERR:]
                else:
                    stdout += self._buffer[_HEADER.size : end]
                del self._buffer[:end]
        return bytes(stdout)

    def last_words(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        if isinstance(self._socket, socket.socket):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        for part in (getattr(self._attached, "_response", None), self._attached, self._socket):
            with contextlib.suppress(OSError, ValueError):
                if part is not None:
                    part.close()


def archive(folder: Path, names: list[str]) -> Iterator[bytes]:
    """A tar stream of staged files. `tarfile` can only push; the engine's client pulls."""
    for name in names:
        status = (folder / name).stat()
        member = tarfile.TarInfo(name)
        member.size, member.mtime, member.mode = status.st_size, int(status.st_mtime), 0o444
        yield member.tobuf(encoding="utf-8")
        with open(folder / name, "rb") as file:
            while data := file.read(CHUNK):
                yield data
        if padding := -member.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)
