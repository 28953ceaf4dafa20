"""The worker's connection to the supervisor."""

import os
import select
import threading
from collections import deque

from ..frames import CHUNK, Decoder, Frame, frame
from .interrupts import Interrupts


class Channel:
    """Sends and receives frames on a blocking socket. An interrupt never cuts a frame in two."""

    def __init__(self, descriptor: int, marker: bytes, interrupts: Interrupts) -> None:
        self.descriptor = descriptor
        self._marker = marker
        self._interrupts = interrupts
        self._decoder = Decoder(marker)
        self._received: deque[Frame] = deque()
        self._lock = threading.RLock()
        self._cell_pid: int | None = None

    def reset(self) -> None:
        """Discard what was sent to the dead worker. A checkpoint calls this when it takes over."""
        self._decoder, self._lock = Decoder(self._marker), threading.RLock()
        self._received.clear()
        os.set_blocking(self.descriptor, True)
        while select.select([self.descriptor], [], [], 0)[0] and os.read(self.descriptor, CHUNK):
            pass

    def begin_cell(self) -> None:
        """Allow `request` from this process until `end_cell`."""
        self._cell_pid = os.getpid()

    def end_cell(self, report: bytes, kind: str = "done") -> None:
        """Send the cell's report, and refuse further requests."""
        with self._lock:
            self._cell_pid = None
            self.send(frame(kind, report))

    def request(self, message: Frame) -> Frame | None:
        """Send a frame from any thread and return the reply, or None between cells or in a fork."""
        if self._cell_pid != os.getpid():
            return None
        with self._lock:
            if self._cell_pid is None:
                return None
            number = int.from_bytes(os.urandom(6))  # A counter would be rolled back, and repeat.
            self.send(message._replace(fields={**message.fields, "id": number}))
            # Replies to requests that were interrupted may come first.
            while (reply := self.receive()).fields.get("id") != number:
                pass
            return reply

    def send(self, message: Frame) -> None:
        """Send a frame."""
        data = memoryview(message.encode(self._marker))
        with self._lock, self._interrupts.deferred():
            while data:
                data = data[os.write(self.descriptor, data) :]

    def receive(self) -> Frame:
        """Wait for the next frame. Exit if the supervisor has closed the socket."""
        while not self._received:
            select.select([self.descriptor], [], [])
            with self._interrupts.deferred():
                if not (data := os.read(self.descriptor, CHUNK)):
                    os._exit(0)
                self._received.extend(self._decoder.feed(data))
        return self._received.popleft()
