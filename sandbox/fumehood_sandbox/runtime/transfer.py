"""Moves a snapshot's state between the worker and the host. `guest.worker.transfer` is the other end.

Where the sandbox shares the host's kernel, the bytes take a named pipe among the inputs, which is several
times faster. Elsewhere the worker finds no such pipe, and they travel on the stream as a tool's reply does.
"""

import contextlib
import os
import secrets
import selectors
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from fumehood_sandbox.errors import SnapshotError
from fumehood_sandbox.files.snapshots import PIECE

from .cancellation import CancellationToken
from .cell import GRACE_SECONDS, HostCell
from .hooks import GuestCall, ToolFailure, ToolReply
from .runner import Runner

# The time limit grows by this much for each byte of memory, so that a low one does not rule out large states.
_SECONDS_PER_BYTE = 10 / 2**30
_CHECK_SECONDS = 0.02


def pull(runner: Runner, write: Callable[[bytes], None], cancel: CancellationToken) -> Any:
    """Have the worker save its state, pass the bytes to `write`, and return the worker's report."""

    def from_stream(call: GuestCall) -> Iterable[bytes]:
        while data := call.ask_worker(b""):
            write(data)
        return ()

    def from_pipe(pipe: "_Pipe", cell: HostCell) -> None:
        while pipe.wait(selectors.EVENT_READ, cell) and (data := os.read(pipe.descriptor, PIECE)):
            write(data)

    return _transfer(runner, "save_state", {}, from_stream, from_pipe, cancel)


def push(runner: Runner, read: Callable[[], Iterable[bytes]], size: int, cancel: CancellationToken) -> Any:
    """Have the worker load the state that `read` yields, and return the worker's report."""

    def to_pipe(pipe: "_Pipe", cell: HostCell) -> None:
        for piece in read():
            data = memoryview(piece)
            while data:
                if not pipe.wait(selectors.EVENT_WRITE, cell):
                    return
                data = data[os.write(pipe.descriptor, data) :]

    return _transfer(runner, "load_state", {"size": size}, lambda _: read(), to_pipe, cancel)


def _transfer(
    runner: Runner,
    task: str,
    arguments: dict[str, Any],
    on_stream: Callable[[GuestCall], Iterable[bytes]],
    on_pipe: Callable[["_Pipe", HostCell], None],
    cancel: CancellationToken,
) -> Any:
    failures: list[Exception] = []
    in_use = threading.Lock()

    def handle(call: GuestCall) -> ToolReply:
        return ToolReply("json", reply_to(call))

    def reply_to(call: GuestCall) -> Iterator[bytes]:
        with in_use:
            try:
                yield from on_stream(call)
            except (SnapshotError, OSError) as error:  # This is another thread; the caller raises it.
                failures.append(error)
                raise ToolFailure("The host stopped the transfer.") from None

    def pump(cell: HostCell) -> None:
        try:
            on_pipe(pipe, cell)
        except BaseException:
            pipe.close()  # The worker may be waiting on it.
            raise

    limits = runner.policy.limits
    with contextlib.closing(_Pipe(runner.staged, is_for_reading=task == "save_state")) as pipe:
        try:
            return runner.perform(
                task,
                {**arguments, "pipe": pipe.name},
                cancel,
                timeout=limits.cell_timeout + limits.memory * _SECONDS_PER_BYTE,
                on_call=handle,
                meanwhile=pump if pipe.name else None,
            )
        finally:
            with in_use:
                if failures:
                    raise failures[0]


class _Pipe:
    """A named pipe in the folder of inputs. Its `name` is None if this system cannot make one."""

    def __init__(self, folder: Path, *, is_for_reading: bool) -> None:
        self.name: str | None = None
        self._cleanup = contextlib.ExitStack()
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                os.mkfifo(path := folder / f".snapshot-{secrets.token_hex(8)}")
                self._cleanup.callback(path.unlink, missing_ok=True)
                path.chmod(0o622 if is_for_reading else 0o644)
                # Opened for writing alone, it would have to wait for its reader.
                self.descriptor = os.open(
                    path, (os.O_RDONLY if is_for_reading else os.O_RDWR) | os.O_NONBLOCK
                )
                self._cleanup.callback(os.close, self.descriptor)
                self.name = path.name
                fcntl.fcntl(self.descriptor, fcntl.F_SETPIPE_SZ, PIECE)

    def wait(self, event: int, cell: HostCell) -> bool:
        """Wait until the pipe is ready, and return True. Return False once the cell has no use for it."""
        deadline = time.monotonic() + cell.timeout + GRACE_SECONDS
        with selectors.PollSelector() as selector:
            selector.register(self.descriptor, event)
            while not (cell.outcome or cell.cancelled.is_set() or time.monotonic() > deadline):
                if selector.select(_CHECK_SECONDS):
                    return True
            return bool(cell.outcome and selector.select(0))

    def close(self) -> None:
        """Close the pipe, and delete it."""
        self._cleanup.close()
