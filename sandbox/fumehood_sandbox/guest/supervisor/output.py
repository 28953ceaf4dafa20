"""Collects what the sandbox's processes print: the head is streamed, the tail kept, the middle counted."""

import contextlib
import os
import select
import time
from collections import deque

from ..frames import CHUNK, Frame, frame

# Prints closer together than this share a frame.
_BATCH_SECONDS = 0.02
_PIPE_CAPACITY = 2**20


class Printed:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        pipes = {"stdout": os.pipe(), "stderr": os.pipe()}
        self.readers = {reader: stream for stream, (reader, _) in pipes.items()}
        self.writers = [writer for _, writer in pipes.values()]
        for reader in self.readers:
            os.set_blocking(reader, False)
        self._reset()

    def _reset(self) -> None:
        self._head_room = self._limit // 2
        self._head: list[tuple[str, bytearray]] = []
        self._tail: deque[tuple[str, bytearray]] = deque()
        self._tail_room = self._limit - self._head_room
        self._dropped = dict.fromkeys(self.readers.values(), 0)
        self._sent_at = 0.0

    @property
    def due(self) -> float | None:
        """When the text that waits should be sent."""
        return self._sent_at + _BATCH_SECONDS if self._head else None

    def read(self) -> None:
        # One read empties a pipe. A loop would never end beside an endless writer.
        for reader in select.select(self.readers, [], [], 0)[0]:
            with contextlib.suppress(BlockingIOError):
                self._add(self.readers[reader], os.read(reader, _PIPE_CAPACITY))

    def take_head(self) -> list[Frame]:
        pieces, self._head = self._head, []
        self._sent_at = time.monotonic()
        return [part for piece in pieces for part in _frames(*piece)]

    def take_rest(self) -> list[Frame]:
        """All that is left of this cell's output. The next cell starts with a whole allowance."""
        self.read()
        if self._head_room == self._limit // 2 and not self._tail:
            return []
        frames = self.take_head()
        frames += [
            frame("dropped", stream=stream, size=size) for stream, size in self._dropped.items() if size
        ]
        frames += [part for piece in self._tail for part in _frames(*piece)]
        self._reset()
        return frames

    def _add(self, stream: str, data: bytes) -> None:
        head, tail = data[: self._head_room], data[self._head_room :]
        self._head_room -= len(head)
        self._tail_room -= len(tail)
        for pieces, part in ((self._head, head), (self._tail, tail)):
            if part and pieces and pieces[-1][0] == stream:
                pieces[-1][1].extend(part)
            elif part:
                pieces.append((stream, bytearray(part)))
        while self._tail_room < 0:
            oldest_stream, oldest = self._tail[0]
            cut = min(len(oldest), -self._tail_room)
            del oldest[:cut]
            self._dropped[oldest_stream] += cut
            self._tail_room += cut
            if not oldest:
                self._tail.popleft()


def _frames(stream: str, data: bytearray) -> list[Frame]:
    return [frame("output", bytes(data[at : at + CHUNK]), stream=stream) for at in range(0, len(data), CHUNK)]
