"""Sends the worker's state to the host, and takes it back. `runtime.transfer` is the other end."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

from .. import snapshots
from ..frames import Frame, frame, to_json
from ..layout import INPUTS
from .channel import Channel
from .shell import Shell

_PIECE = 2**20


class _Stopped(BaseException):
    """The host ended the transfer. No `except Exception` may take this for one variable's fault."""


class StateTransfer:
    """Saves and loads the shell's state, through the host's named pipe if it is here, or else the channel."""

    def __init__(self, shell: Shell, channel: Channel) -> None:
        self._shell, self._channel = shell, channel
        self._call: int | None = None
        self._descriptor: int | None = None
        self._unread = memoryview(b"")

    def save_state(self, pipe: str | None) -> dict[str, str]:
        """Send the state, and return the reason for each variable that could not be kept."""
        with self._connected(pipe, os.O_WRONLY):
            if self._descriptor is None:
                self._begin_call()
            with io.BufferedWriter(_Sink(self)) as stream:
                skipped = snapshots.save(self._shell, stream)
            if self._descriptor is None:
                self._continue_call()
        return skipped

    def load_state(self, pipe: str | None, size: int) -> dict[str, str]:
        """Load a state of `size` bytes, and return the reason for each variable that did not come back."""
        with self._connected(pipe, os.O_RDONLY), io.BufferedReader(_Source(self, size)) as stream:
            skipped = snapshots.load(self._shell, stream)
            while stream.read(_PIECE):  # The host finds damage only at the end.
                pass
        return skipped

    def send(self, data: memoryview) -> int:
        """Send some of the data, and return how many bytes that was."""
        if self._descriptor is None:
            self._continue_call(piece := bytes(data[: 4 * _PIECE]))
            return len(piece)
        try:
            return os.write(self._descriptor, data)
        except BrokenPipeError:
            raise _Stopped from None

    def receive(self, buffer: memoryview) -> int:
        """Fill some of the buffer, and return how many bytes that was."""
        if self._descriptor is not None and not self._unread:
            return os.readv(self._descriptor, [buffer])
        if not self._unread:
            self._unread = memoryview(self._continue_call() if self._call else self._begin_call())
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    @contextlib.contextmanager
    def _connected(self, pipe: str | None, mode: int) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            # Behind a virtual machine the pipe has no other end, so opening fails or reading finds its end.
            with contextlib.suppress(OSError):
                descriptor = os.open(f"{INPUTS}/{pipe}", mode | os.O_NONBLOCK)
                cleanup.callback(os.close, descriptor)
                os.set_blocking(descriptor, True)
                if mode == os.O_RDONLY:
                    self._unread = memoryview(os.read(descriptor, 1))
                if mode == os.O_WRONLY or self._unread:
                    self._descriptor = descriptor
            try:
                yield
            except _Stopped:
                raise ValueError("The host stopped the transfer.") from None

    def _begin_call(self) -> bytes:
        return self._request(frame("call", to_json({"name": "state", "arguments": {}})))

    def _continue_call(self, data: bytes = b"") -> bytes:
        return self._request(frame("call", data, more_of=self._call))

    def _request(self, request: Frame) -> bytes:
        reply = self._channel.request(request)
        if reply is None or "error" in reply.fields or reply.fields.get("cancelled"):
            raise _Stopped
        self._call = reply.fields.get("more_of")
        return reply.body


class _Sink(io.RawIOBase):
    """The stream to which the state is written."""

    def __init__(self, transfer: StateTransfer) -> None:
        self._transfer = transfer

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._transfer.send(memoryview(data).cast("B")) if len(data) else 0


class _Source(io.RawIOBase):
    """The stream from which a state of a known size is read."""

    def __init__(self, transfer: StateTransfer, size: int) -> None:
        self._transfer, self._left = transfer, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (room := memoryview(buffer).cast("B")[: self._left]):
            return 0
        if not (size := self._transfer.receive(room)):
            raise _Stopped
        self._left -= size
        return size
