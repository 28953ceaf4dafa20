"""The `Connection` to a started guest. Threads do the I/O, so that Ctrl-C can never cut a frame in two."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Protocol

from fumehood_sandbox.backends.base import Process, ProcessLost
from fumehood_sandbox.errors import SandboxError
from fumehood_sandbox.guest.frames import Decoder, Frame, ProtocolError

_ANSWER_SECONDS = 120
_ATOMIC_WRITE = 4096


class FrameListener(Protocol):
    """Receives the frames that answer no request."""

    def on_frame(self, message: Frame) -> None:
        """Handle a frame, or raise `ProtocolError` if it is not valid here."""

    def on_disconnect(self, reason: str) -> bool:
        """Handle the loss of the guest, and return whether a result will report it."""


class CellListener(FrameListener, Protocol):
    """Receives the frames of the running cell."""

    def on_outputs(self, names: list[str]) -> None:
        """Count these outputs as the cell's. They were sent for a program while the cell ran."""


class JobListener(FrameListener, Protocol):
    """Receives the frames of the jobs."""

    def wants(self, message: Frame) -> bool:
        """Return whether this frame is for the jobs, and not for the cell."""


class Connection:
    """Sends frames to one guest and receives its frames, after sending it the `payload` that it runs."""

    def __init__(self, process: Process, payload: bytes) -> None:
        self.process = process
        self.ended: str | None = None
        """Why the guest is gone."""
        self.loss_reported = False
        self._listener: CellListener | None = None
        self._jobs: JobListener | None = None
        self._awaited = {"hello", "ready"}
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._closing = threading.Lock()
        self._closed_for: str | None = None
        self._answers: queue.Queue[Frame | None] = queue.Queue()
        self._unsent: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._unsent.put([payload])
        self._reader = threading.Thread(target=self._read, name="fumehood-reader", daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, name="fumehood-writer", daemon=True).start()

    def send(self, frames: Iterable[Frame]) -> None:
        """Queue frames, to be taken as fast as the guest reads. Never blocks; safe in a signal handler."""
        self._unsent.put(map(Frame.encode, frames))

    def send_now(self, message: Frame) -> None:
        """Send a small frame without the hop to the writer's thread. The guest must be waiting for it."""
        data = message.encode()
        if len(data) <= _ATOMIC_WRITE and self._writing.acquire(blocking=False):
            try:
                with contextlib.suppress(Exception):  # The reader learns of a dead guest too.
                    self.process.send(data)
            finally:
                self._writing.release()
        else:
            self._unsent.put([data])

    def listen(self, listener: CellListener) -> None:
        """Pass further frames to `listener`, and tell it at once if the guest is gone."""
        with self._lock:
            self._listener, ended = listener, self.ended
        if ended:
            self.loss_reported = listener.on_disconnect(ended)

    def job_listener(self, make: Callable[[], JobListener]) -> JobListener:
        """Return the listener for jobs, which `make` makes on first use. Until then, their frames are bad."""
        with self._lock:
            self._jobs = self._jobs or make()
            return self._jobs

    def credit_cell(self, names: list[str]) -> None:
        """Count these outputs as the running cell's."""
        if self._listener:
            self._listener.on_outputs(names)

    def ask(self, frames: Iterable[Frame], answer: str) -> Frame:
        """Send frames, and return the guest's reply of the kind `answer`."""
        self._awaited.add(answer)
        self.send(frames)
        try:
            return self.expect(answer)
        except BaseException:
            # The answer would be taken for the next question's.
            self.close("a request to it was interrupted")
            raise

    def expect(self, kind: str) -> Frame:
        """Return the next awaited frame. If none of this kind comes, close and raise `SandboxError`."""
        with contextlib.suppress(queue.Empty):
            answer = self._answers.get(timeout=_ANSWER_SECONDS)
            if answer and answer.kind == kind:
                return answer
        self.close("it stopped answering")
        raise SandboxError(f"The sandbox failed: {self.ended}. {self.process.stderr_tail()}".strip())

    def close(self, reason: str) -> None:
        """End the guest. The first `reason` given is the one reported."""
        with self._closing:
            if self._closed_for is None:
                self._closed_for = reason
                self._unsent.put(None)
                self.process.close()
        if threading.current_thread() is not self._reader:
            self._reader.join(5)

    def _read(self) -> None:
        decoder, reason = Decoder(), "it ended by itself, or was stopped from outside"
        try:
            while data := self._receive():
                for message in decoder.feed(data):
                    self._route(message)
        except ProcessLost as lost:
            reason = str(lost)
        except ProtocolError as error:
            reason = f"it sent {error}"
        except OSError as error:
            reason = f"the host could not store its output ({error.strerror})"
        finally:
            with self._lock:
                self.ended, listener = self._closed_for or reason, self._listener
            self._answers.put(None)
            if self._jobs:
                self._jobs.on_disconnect(self.ended)
            if listener:
                self.loss_reported = listener.on_disconnect(self.ended)

    def _receive(self) -> bytes:
        try:
            return self.process.receive()
        except ProcessLost:
            raise
        except Exception:  # Each of the engine's transports has errors of its own.
            return b""

    def _route(self, message: Frame) -> None:
        if message.kind in self._awaited:
            self._awaited.remove(message.kind)
            self._answers.put(message)
        elif self._jobs and self._jobs.wants(message):
            self._jobs.on_frame(message)
        elif self._listener:
            self._listener.on_frame(message)
        else:
            raise ProtocolError("a frame that nobody asked for")

    def _write(self) -> None:
        try:
            for data in itertools.chain.from_iterable(iter(self._unsent.get, None)):
                with self._writing:
                    self.process.send(data)
        except Exception:
            self.close("it ended by itself, or was stopped from outside")
