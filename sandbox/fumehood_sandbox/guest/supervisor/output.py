"""Collects what a cell's processes print, within `limits.output`."""

import codecs
import contextlib
import os
import re
import select
import time
from collections import deque

from ..frames import CHUNK, Frame, frame
from ..layout import MAX_PREVIEW_BYTES
from ..terminal import MAX_WIDTH, REDRAW, ROW_CHANGE, Line

# Prints closer together than this share a frame.
_BATCH_SECONDS = 0.02
_PREVIEW_SECONDS = 0.1
_PIPE_CAPACITY = 2**20
# A line that is redrawn passes unchanged up to this many bytes. From then on, only its state counts.
_UNTHINNED_BYTES = 256
_REDRAW = re.compile(REDRAW.pattern.encode())
_ROW_CHANGE = re.compile(ROW_CHANGE.pattern.encode())
_UNFINISHED_CODE = re.compile(rb"\x1b(?:\[[0-9;?]{0,40})?\Z")
_DISPLAY = "display"


class OutputBuffer:
    """Reads stdout and stderr. It streams the head, keeps the tail and counts the middle."""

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
        """Pieces of each stream, and an empty one in the place of each display."""
        self._tail_room = self._limit - self._head_room
        self._dropped = dict.fromkeys(self.readers.values(), 0)
        self._displays_in_gap = 0
        self._progress = {stream: _ProgressFilter() for stream in self.readers.values()}
        self._preview_room = MAX_PREVIEW_BYTES
        self._sent_at = 0.0
        self._is_used = False

    @property
    def due(self) -> float | None:
        """The `time.monotonic()` at which the waiting text should be sent, or None."""
        if self._head:
            return self._sent_at + _BATCH_SECONDS
        is_waiting = self._is_used and any(each.has_news for each in self._progress.values())
        return self._sent_at + _PREVIEW_SECONDS if is_waiting else None

    def read(self) -> None:
        """Read what is waiting in the pipes of stdout and stderr."""
        # One read empties a pipe. A loop would never end beside an endless writer.
        for reader in select.select(self.readers, [], [], 0)[0]:
            with contextlib.suppress(BlockingIOError):
                stream, self._is_used = self.readers[reader], True
                self._add(stream, self._progress[stream].feed(os.read(reader, _PIPE_CAPACITY)))

    def mark_display(self) -> bool:
        """Note that a display comes here, and return whether it will overtake text that is held back."""
        self.read()
        self._end_lines()
        if self._tail:
            self._tail.append((_DISPLAY, bytearray()))
        return bool(self._tail)

    def take_head(self) -> list[Frame]:
        """Return frames for the part of the head that has not been sent yet, and for any progress."""
        pieces, self._head = self._head, []
        self._sent_at = time.monotonic()
        frames = [part for piece in pieces for part in _output_frames(*piece)]
        for stream, progress in self._progress.items():
            if (state := progress.take_news()) and not self._tail and len(state) <= self._preview_room:
                self._preview_room -= len(state)
                frames.append(frame("output", state, stream=stream, is_preview=True))
        return frames

    def take_rest(self) -> list[Frame]:
        """Return frames for the rest of this cell's output, and reset the limit for the next cell."""
        self.read()
        if not self._is_used:
            return []
        self._end_lines()
        frames = self.take_head()
        frames += [
            frame("dropped", stream=stream, size=size) for stream, size in self._dropped.items() if size
        ]
        frames += [frame("place")] * self._displays_in_gap
        frames += [part for piece in self._tail for part in _output_frames(*piece)]
        self._reset()
        return frames

    def _end_lines(self) -> None:
        for stream, progress in self._progress.items():
            if state := progress.end_line():
                self._add(stream, state)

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
            if oldest_stream == _DISPLAY:
                self._displays_in_gap += 1
            else:
                cut = min(len(oldest), -self._tail_room)
                del oldest[:cut]
                self._dropped[oldest_stream] += cut
                self._tail_room += cut
            if not oldest:
                self._tail.popleft()


class _ProgressFilter:
    """Thins out one stream: the many redraws of a line become one, which leaves a terminal the same."""

    def __init__(self) -> None:
        self.has_news = False
        self._passed = b""
        """What has been passed on of the current line, as far as a redraw can reach."""
        self._line: Line | None = None
        """The current line, while its redraws are held back."""
        self._unfinished = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, data: bytes) -> bytes:
        """Return what is to be passed on now."""
        data, self._unfinished = self._unfinished + data, b""
        if code := _UNFINISHED_CODE.search(data, max(len(data) - 50, 0)):
            data, self._unfinished = data[: code.start()], code[0]
        recent = self._passed + data
        if not self._line and not _has_redraw(recent):
            self._passed = recent[recent.rfind(b"\n") + 1 :][-MAX_WIDTH - 1 :]
            return data
        pieces = enumerate(_ROW_CHANGE.split(data))
        return b"".join(self._release() + piece if at % 2 else self._write(piece) for at, piece in pieces)

    def take_news(self) -> bytes:
        """Return the redraw for the held line, if that has changed since the last call."""
        has_news, self.has_news = self.has_news, False
        return self._redraw() if has_news else b""

    def end_line(self) -> bytes:
        """Return all that is held back, and begin a new line."""
        unfinished, self._unfinished = self._unfinished, b""
        return self._release() + unfinished

    def _write(self, data: bytes) -> bytes:
        if self._line:
            self._line.write(self._decoder.decode(data))
            self.has_news = True
            return self._release() if self._line.is_full else b""
        whole = self._passed + data
        # A carriage return at the end may yet be part of a line end, so it is looked at the next time.
        code = _REDRAW.search(whole.rstrip(b"\r"), max(len(self._passed.rstrip(b"\r")), _UNTHINNED_BYTES))
        if not code or code.start() > MAX_WIDTH:
            self._passed = whole[: MAX_WIDTH + 1]
            return data
        passing = whole[len(self._passed) : code.start()]
        self._line = Line()
        return passing + self._write(whole)

    def _release(self) -> bytes:
        redraw = self._redraw()
        self._passed, self._line, self.has_news = b"", None, False
        self._decoder.reset()
        return redraw

    def _redraw(self) -> bytes:
        return f"\r{self._line.text}\x1b[K".encode() if self._line else b""


def _has_redraw(data: bytes) -> bool:
    """Return whether text redraws a line. Plain text, with either kind of line end, needs no slow search."""
    if b"\x1b" in data or b"\b" in data:
        return bool(_REDRAW.search(data.rstrip(b"\r")))
    return b"\r" in data and data.count(b"\r", 0, -1) != data.count(b"\r\n")


def _output_frames(stream: str, data: bytearray) -> list[Frame]:
    if stream == _DISPLAY:
        return [frame("place")]
    return [frame("output", bytes(data[at : at + CHUNK]), stream=stream) for at in range(0, len(data), CHUNK)]
