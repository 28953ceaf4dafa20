"""A running sandbox's container: its byte stream, the upload of its inputs, and its removal."""

import contextlib
import posixpath
import socket
import struct
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docker
import docker.errors

from fumehood_sandbox.guest.frames import CHUNK
from fumehood_sandbox.guest.layout import SCRATCH

from ..base import STDERR_TAIL, Confinement, ProcessLost, close_in_forks
from ..shared_socket import for_two_threads
from .direct_socket import DirectSocket
from .engine import ENGINE_ERRORS, QUICK_TIMEOUT, as_sandbox_error, ask_podman

_PACKET_HEADER = struct.Struct("!BxxxI")
_STDERR = 2
ABOVE_SCRATCH, _SCRATCH_NAME = posixpath.split(SCRATCH)


class Container:
    """A sandbox's container. Its inputs are bind-mounted, or else go by `upload`: (from, to)."""

    def __init__(
        self,
        api: docker.APIClient,
        confinement: Confinement,
        container: str,
        *,
        needs_scratch: bool,
        upload: tuple[Path, str] | None = None,
        direct: DirectSocket | None = None,
    ) -> None:
        self.confinement = confinement
        self._api, self._id, self._upload = api, container, upload
        self._needs_scratch, self._direct = needs_scratch, direct
        self._buffer, self._stderr = bytearray(), b""
        with contextlib.ExitStack() as undo:
            undo.callback(remove, api, container)
            # Attach first, or early output is lost.
            # Unless its keys are empty, Podman detaches when the bytes of Ctrl-P and Ctrl-Q pass.
            streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
            self._attach(api.attach_socket(container, params=streams))
            undo.callback(self._detach)
            api.start(container)
            undo.pop_all()

    def send(self, data: bytes) -> None:
        if stream := self._direct and self._direct.stream():
            stream.sendall(data, socket.MSG_NOSIGNAL)
            return
        rest = memoryview(data)
        while rest:
            rest = rest[self._channel.send(bytes(rest[:CHUNK])) :]

    def receive(self) -> bytes:
        if self._needs_scratch:  # Here, so that it happens while Python starts.
            self._needs_scratch = False
            self._make_scratch()
        if self._direct:
            self._direct.settle(self._receive_from_engine)
            if stream := self._direct.stream():
                with contextlib.suppress(ConnectionResetError):
                    if data := stream.recv(CHUNK):
                        return data
        # After a direct connection has ended, this collects the guest's stderr.
        return self._receive_from_engine()

    def _receive_from_engine(self) -> bytes:
        # The engine wraps stdout and stderr in packets, which are not message boundaries.
        stdout = bytearray()
        while not stdout:
            if not (data := self._channel.recv(CHUNK)):
                break
            self._buffer += data
            while len(self._buffer) >= _PACKET_HEADER.size:
                stream, size = _PACKET_HEADER.unpack_from(self._buffer)
                end = _PACKET_HEADER.size + size
                if len(self._buffer) < end:
                    break
                if stream == _STDERR:
                    self._stderr = (self._stderr + self._buffer[_PACKET_HEADER.size : end])[-STDERR_TAIL:]
                else:
                    stdout += self._buffer[_PACKET_HEADER.size : end]
                del self._buffer[:end]
        return bytes(stdout)

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def runtime_name(self) -> str:
        """Ask the engine which runtime runs this container, such as runc or runsc."""
        name = self._api.inspect_container(self._id)["HostConfig"]["Runtime"]
        if name == "oci":  # Podman calls every runtime that.
            name = ask_podman(self._api, "GET", f"containers/{self._id}/json")["OCIRuntime"]
        return str(name)

    def engine_kernel(self) -> str:
        """Ask the engine for the kernel version of its host."""
        return str(self._api.info()["KernelVersion"])

    def publish(self, names: list[str]) -> None:
        if self._upload and names:
            source, target = self._upload
            with as_sandbox_error("take the inputs"):
                self._api.put_archive(self._id, target, _tar_stream(source, names))

    def close(self) -> None:
        if self._direct:
            self._direct.close()
        self._detach()
        remove(self._api, self._id)

    def _make_scratch(self) -> None:
        folder = tarfile.TarInfo(_SCRATCH_NAME)
        folder.type, folder.mode = tarfile.DIRTYPE, 0o1777
        try:
            self._api.put_archive(self._id, ABOVE_SCRATCH, folder.tobuf() + bytes(2 * tarfile.BLOCKSIZE))
        except docker.errors.APIError as error:
            # A guest that has ended by itself has left its reason in the stream.
            with contextlib.suppress(docker.errors.NotFound):
                if self._api.inspect_container(self._id)["State"]["Running"]:
                    raise ProcessLost(
                        f"Docker could not make {SCRATCH} ({error.explanation}). "
                        "Set limits.scratch = 0 to do without it"
                    ) from None

    def _attach(self, attached: Any) -> None:
        # The SDK returns a file around the socket for unix and TCP, and a socket or its like for the rest.
        self._attached = attached
        self._socket = getattr(attached, "_sock", attached)
        if isinstance(self._socket, socket.socket):
            close_in_forks(self._socket)
        self._socket.settimeout(None)
        self._channel = for_two_threads(self._socket)

    def _detach(self) -> None:
        if isinstance(self._socket, socket.socket):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        for part in (getattr(self._attached, "_response", None), self._attached, self._socket):
            with contextlib.suppress(OSError, ValueError):
                if part is not None:
                    part.close()


def remove(api: docker.APIClient, container: str) -> None:
    """Remove a container with its volumes, even if it runs."""
    # With the engine gone there is nothing left to end; the next start sweeps up.
    with contextlib.suppress(*ENGINE_ERRORS):
        try:
            api.remove_container(container, force=True, v=True)
        except docker.errors.APIError as error:
            if error.status_code == 409:  # The engine is removing it already.
                api.wait(container, timeout=QUICK_TIMEOUT, condition="removed")


def _tar_stream(folder: Path, names: list[str]) -> Iterator[bytes]:
    """Yield a tar archive of staged files. `tarfile` only writes to a file, and the SDK wants an iterator."""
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
