"""Carries inputs to a pod, on a stream of their own. `inside/receiver.py` is the other end."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from fumehood_sandbox.errors import FileError, SandboxError
from fumehood_sandbox.guest.frames import CHUNK
from fumehood_sandbox.guest.layout import INPUTS

from . import inside
from .exec_stream import ExecStream, Opening

_STALL_SECONDS = 120


class Delivery:
    def __init__(self, execute: Callable[[list[str]], Opening], staged: Path) -> None:
        self._staged = staged
        self._open = functools.partial(execute, inside.command("receiver", INPUTS))
        # Ahead of need, since an exec takes longer than a pooled sandbox's whole first cell.
        self._opening = self._open()

    @property
    def stream(self) -> ExecStream:
        return self._opening.stream()

    def deliver(self, names: list[str]) -> None:
        if not names:
            return
        if (problem := self._try(names)) is None:
            self._opening = self._open()
            problem = self._try(names)
        if problem is None:
            raise SandboxError("The sandbox's pod did not take the inputs: the stream broke. Try again.")
        if problem:
            raise FileError(f"The sandbox's node cannot store {problem}.")

    def close(self) -> None:
        self._opening.close()

    def _try(self, names: list[str]) -> str | None:
        """What the receiver found wrong. None if the stream is broken."""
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
