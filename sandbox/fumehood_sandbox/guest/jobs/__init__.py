"""Jobs, which work beside the cells: each is one process that handles one file request or keeps one program.

A job has a cell's rights, and code can kill it or take it over. So the supervisor only relays its frames, and
the host validates them. See docs/internals/sandbox.md.

To a job:    `data` and `close` carry its input, `more` and `noted` let it go on, `stop` and `bye` end it.
From a job:  `started`, then `data`, `stdout`, `stderr`, `more` and `changing`, and last `result`.
"""

import socket
from collections import deque

from ..frames import CHUNK, Decoder, Frame, frame, to_json

WINDOW = 8 * CHUNK
"""How much either side may send before the other has taken any, as counted by `cost`."""
_OVERHEAD = 128


def cost(data: bytes) -> int:
    """Return the room that a piece takes. Tiny pieces count for more, since each is an object in memory."""
    return len(data) + _OVERHEAD


def backlog_limit(output: int) -> int:
    """Return how much of a program's output waits for a reader, given `limits.output`."""
    return max(output, WINDOW)


class Backlog:
    """Pieces of output that wait for a reader. Past its limit, the oldest are dropped and counted."""

    def __init__(self, limit: int) -> None:
        self.room, self.dropped = limit, 0
        self._pieces: deque[Frame] = deque()

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, piece: Frame) -> None:
        """Add a piece, and drop old ones to make room."""
        self._pieces.append(piece)
        self.room -= cost(piece.body)
        while self.room < 0:
            self.dropped += len(self.take().body)

    def take(self) -> Frame:
        """Remove the oldest piece, and return it."""
        piece = self._pieces.popleft()
        self.room += cost(piece.body)
        return piece


class JobChannel:
    """A job's end of its socket to the supervisor. It blocks."""

    def __init__(self, descriptor: int, marker: bytes) -> None:
        self.socket, self._marker = socket.socket(fileno=descriptor), marker
        self._decoder = Decoder(marker)
        self.received: deque[Frame] = deque()

    def send(self, kind: str, body: bytes = b"") -> None:
        """Send a frame. Only its kind and its body reach the host."""
        self.socket.sendall(frame(kind, body).encode(self._marker))

    def report(self, kind: str, /, **facts: object) -> None:
        """Send a frame whose body is these facts, as JSON."""
        self.send(kind, to_json(facts))

    def acknowledge(self, piece: bytes) -> None:
        """Let the host send as much again."""
        self.send("more", b"%d" % cost(piece))

    def read(self) -> None:
        """Wait for more bytes, and add the frames that they complete to `received`."""
        if not (data := self.socket.recv(CHUNK)):
            raise SystemExit
        self.received.extend(self._decoder.feed(data))

    def receive(self) -> Frame:
        """Wait for the next frame, and return it."""
        while not self.received:
            self.read()
        return self.received.popleft()

    def finish(self, **facts: object) -> None:
        """Send the result, and wait until the supervisor has it, since an exit could overtake it."""
        self.report("result", **facts)
        while self.receive().kind != "bye":
            pass
