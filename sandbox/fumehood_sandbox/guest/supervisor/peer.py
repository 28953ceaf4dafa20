"""The supervisor's connections to the host, the worker and the jobs."""

import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..frames import CHUNK, Decoder, Frame
from ..linux import set_dumpable, set_oom_score


class Peer:
    """Sends and receives frames without blocking, so that a slow peer cannot delay a timeout."""

    def __init__(self, incoming: int, outgoing: int, marker: bytes) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self.open = True
        self._marker = marker
        self._decoder = Decoder(marker)
        self._queued: deque[Iterator[Frame]] = deque()
        self._unsent = memoryview(b"")
        os.set_blocking(incoming, False)
        os.set_blocking(outgoing, False)

    @property
    def has_unsent(self) -> bool:
        """Whether `flush` has more to write."""
        return bool(self._unsent or self._queued)

    def receive(self) -> Iterable[Frame]:
        """Return the frames that have arrived, and clear `open` at the end of the stream."""
        try:
            data = os.read(self.incoming, CHUNK)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        self.open = self.open and bool(data)
        return self._decoder.feed(data)

    def send(self, frame: Frame) -> None:
        """Queue a frame for `flush`."""
        self.send_all([frame])

    def send_all(self, frames: Iterable[Frame]) -> None:
        """Queue frames lazily. They are made only as fast as the peer reads, so no file is held whole."""
        self._queued.append(iter(frames))

    def flush(self) -> None:
        """Write one batch. Small frames travel together, and a large file leaves time for other work."""
        if not self._unsent:
            batch = bytearray()
            while self._queued and len(batch) < CHUNK:
                if frame := next(self._queued[0], None):
                    batch += frame.encode(self._marker)
                else:
                    self._queued.popleft()
            self._unsent = memoryview(batch)
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self.outgoing, self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self.open = False

    def reset(self) -> None:
        """Discard unsent and unread data, because a new process has taken over the other end."""
        self.open = True
        self._decoder = Decoder(self._marker)
        self._queued.clear()
        self._unsent = memoryview(b"")
        try:
            while os.read(self.incoming, CHUNK):
                pass
        except OSError:
            pass


def fork_peer(serve: Callable[[int, bytes], object], outputs: Sequence[int] = ()) -> tuple[int, Peer]:
    """Fork a process that has only a cell's rights, and return its PID and the connection to it.

    It runs `serve` with its end of the socket and the marker. `outputs` become its stdout and stderr.
    """
    # A cell can write to the worker's socket. Without this marker, what it writes is no frame.
    marker = os.urandom(8)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if pid := os.fork():
            return pid, Peer(descriptor := ours.detach(), descriptor, marker)
        try:
            ours.close()
            _leave_supervisor(control := theirs.detach(), outputs)
            serve(control, marker)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        finally:
            os._exit(70)


def _leave_supervisor(control: int, outputs: Sequence[int]) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    # Nothing of the supervisor's stays open, least of all the stream to the host.
    outputs = outputs or [os.open(os.devnull, os.O_WRONLY)] * 2
    for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(source, target)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != control:
            os.closerange(descriptor, descriptor + 1)
    set_dumpable(True)
    set_oom_score(1000)
